//! Who gets in, and what they may do.

use pgshoal_tests::{Login, Postgres, Psql, request};

use super::{at_console, refusal, show, start, with_console};
use crate::support::{Rig, superuser};

#[test]
fn listed_users_get_in_with_their_password_and_the_owner_without_one() {
    let rig = Rig::start(|pooler| {
        let pooler = with_console(pooler).user("admin", "a").user("watcher", "w").user("joe", "j");
        pooler.set("auth_type", "scram-sha-256")
    });
    let (tcp, unix) = (rig.pooler.address(), rig.pooler.unix_address());
    at_console("admin").password("a").connect(&tcp).run("RECONNECT");
    at_console("pgbouncer").connect(&unix).run("RECONNECT");
    let mut watcher = at_console("watcher").password("w").connect(&tcp);
    assert_eq!(show(&mut watcher, "STATE")[0]["value"], "yes");
    assert_eq!(refusal(&mut watcher, "RECONNECT"), "admin access needed");

    assert_eq!(at_console("joe").password("j").try_connect(&tcp).unwrap_err().message, "not allowed");
    for (login, address) in [
        (at_console("admin").password("w"), &unix),
        (at_console("joe"), &tcp),
        (at_console("pgbouncer"), &tcp),
        (Login::new("pgbouncer", "postgres"), &unix),
    ] {
        assert_eq!(login.try_connect(address).unwrap_err().code, "28P01", "{login:?}");
    }
}

#[test]
fn hba_auth_query_and_auth_type_any_apply_to_the_console() {
    let postgres = Postgres::start();
    postgres.connect().run("create role ann login password 'secret'");
    let mut rig = Rig::on(postgres, |pooler| {
        let pooler = pooler.hba("host pgbouncer ann 127.0.0.1/32 scram-sha-256\nlocal all all reject");
        pooler.set("auth_user", "postgres").set("auth_dbname", "postgres").set("admin_users", "ann, postgres")
    });
    let psql = Psql::new(&rig.postgres, rig.pooler.port(), "ann", "pgbouncer");
    assert_eq!(psql.clone().with("password", "secret").run("RECONNECT").as_deref(), Ok("RECONNECT"));
    assert!(psql.with("password", "wrong").run("RECONNECT").unwrap_err().contains("authentication failed"));
    assert_eq!(at_console("postgres").try_connect(&rig.pooler.address()).unwrap_err().code, "28000");
    at_console("pgbouncer").connect(&rig.pooler.unix_address()).run("RECONNECT");

    rig.reconfigure(|pooler| {
        pooler.set("auth_type", "any").database("*", "user=postgres").set("admin_users", "ghost")
    });
    rig.connect_as("ghost", "pgbouncer").run("RECONNECT");
    assert_eq!(refusal(&mut rig.connect_as("stranger", "pgbouncer"), "RECONNECT"), "admin access needed");
}

#[test]
fn a_session_loses_its_rights_with_its_place_on_the_list() {
    let (rig, mut admin) = start(|pooler| pooler);
    let mut watcher = rig.connect_as("watcher", "pgbouncer");
    admin.run("SET stats_users = admin");
    assert_eq!(refusal(&mut watcher, "SHOW CLIENTS"), "not allowed");
    admin.run("SET admin_users = watcher");
    assert_eq!(refusal(&mut admin, "KILL"), "admin access needed");
    watcher.run("RECONNECT");
}

#[test]
fn the_console_is_open_when_max_client_conn_is_reached() {
    let rig = Rig::start(|pooler| with_console(pooler).set("max_client_conn", 3));
    let _clients = rig.connect_many(3);
    assert_eq!(superuser().try_connect(&rig.pooler.address()).unwrap_err().code, "53300");
    let mut admin = rig.connect_as("admin", "pgbouncer");
    assert_eq!(show(&mut rig.connect_as("watcher", "pgbouncer"), "CLIENTS").len(), 5);
    admin.run("SET max_client_conn = 10");
    rig.assert_serves();
}

#[test]
fn a_pipeline_in_the_extended_protocol_is_answered_in_order() {
    let (_rig, mut admin) = start(|pooler| pooler);
    let batches = [
        request::parse("state", "SHOW STATE"),
        request::describe_statement("state"),
        request::extended("PAUSE"),
        request::bind("", "state", &[]),
        request::execute("", 1),
        request::execute("", 1),
        request::extended("PAUSE"),
        request::extended("SHUTDOWN"),
        request::sync(),
        request::parse("", "SHOW WORKERS"),
        request::bind_for_binary_results("", "", &[]),
        request::execute("", 0),
        request::sync(),
    ];
    admin.send(&batches.concat());
    let reply = admin.read_reply();
    assert_eq!(reply.tags(), "1tT12C2DsDC12EZ");
    assert_eq!(reply.rows(), [["active", "no"], ["paused", "yes"]]);
    let ids: Vec<_> = admin.read_reply().rows().into_iter().map(|mut row| row.remove(0)).collect();
    assert_eq!(ids, ["\0\0\0\0", "\0\0\0\x01", "\0\0\0\x02", "\0\0\0\x03"]);

    // Far more answers than one turn or the socket holds.
    admin.send(&request::query("SHOW CONFIG").repeat(1000));
    let first = admin.read_reply();
    (1..1000).for_each(|_| assert_eq!(admin.read_reply(), first));
}
