//! Settings follow their client, and reach nobody else.

use pgshoal_tests::request::*;
use pgshoal_tests::{Client, Postgres, wait_until};

use super::{start, wait_for_pins};
use crate::support::script::{Place, Script, assert_everywhere};
use crate::support::{BACKEND_PID, Rig, enqueue, expect_fatal, superuser};

const ROLES: &str = "drop role if exists ann, bob; create role ann; create role bob; grant bob to ann";

/// Twice over, a stranger reads the default and then the client reads its own value.
#[track_caller]
fn assert_own(place: &Place, client: &mut Client, expression: &str, [default, own]: [&str; 2]) {
    let (mut stranger, sql) = (place.connect(), format!("select {expression}"));
    for _ in 0..2 {
        assert_eq!(stranger.value(&sql), default, "a stranger's {expression}");
        assert_eq!(client.value(&sql), own, "the client's {expression}");
    }
}

/// A custom setting that another client has set may read as empty.
fn setting(name: &str) -> String {
    format!("coalesce(current_setting('{name}', true), '')")
}

fn every_way_of_setting(place: &Place) {
    let long = format!("select 1 /* {} */; set work_mem = '9MB'", "x".repeat(100_000));
    for (sql, name, values) in [
        ("set work_mem = '9MB'", "work_mem", ["4MB", "9MB"]),
        ("/* ; */ SET SESSION \"Work_Mem\" TO 9216", "work_mem", ["4MB", "9MB"]),
        ("select 'set work_mem = 1;'; set work_mem = '9MB'; select 2", "work_mem", ["4MB", "9MB"]),
        (&long, "work_mem", ["4MB", "9MB"]),
        ("set search_path = \"a b\", \"$user\"", "search_path", ["\"$user\", public", "\"a b\", \"$user\""]),
        ("set schema 'a'", "search_path", ["\"$user\", public", "a"]),
        ("select pg_catalog.set_config('search_path', '', false)", "search_path", ["\"$user\", public", ""]),
        ("set time zone 'Asia/Tokyo'", "timezone", ["UTC", "Asia/Tokyo"]),
        ("set xml option document", "xmloption", ["content", "document"]),
        ("set app.tenant = 'it''s é'", "app.tenant", ["", "it's é"]),
        ("select set_config('App.Tenant', lower('X'), false)", "app.tenant", ["", "x"]),
        ("select set_config('app.tenant', 'x', true)", "app.tenant", ["", ""]),
        ("begin; set local work_mem = '9MB'; commit", "work_mem", ["4MB", "4MB"]),
        ("set session characteristics as transaction read only", "transaction_read_only", ["off", "on"]),
        (
            "set session characteristics as transaction isolation level serializable, deferrable",
            "transaction_isolation",
            ["read committed", "serializable"],
        ),
    ] {
        let mut client = place.connect();
        client.run(sql);
        assert_own(place, &mut client, &setting(name), values);
    }
}

fn bound_names_and_values(place: &Place) {
    let mut client = place.connect();
    client.prepare("s", "select set_config($1, $2, $3)");
    assert_eq!(client.outcome("s", &["app.first", "1", "f"]), "1");
    assert_eq!(client.outcome("s", &["work_mem", "9MB", "f"]), "9MB");
    assert_eq!(client.outcome("s", &["app.first", "local", "t"]), "local");
    let unnamed = parse("", "select set_config($2::text, $1, false)");
    client.expect(&[unnamed, run_statement("", &["2", "app.second"]), sync()], "1 2 D(2) C Z");
    client.expect(&[extended("set app.third = 3"), sync()], "1 2 C Z");
    let all = ["app.first", "app.second", "app.third", "work_mem"].map(setting).join(" || ");
    assert_own(place, &mut client, &all, ["4MB", "1239MB"]);
}

fn rollbacks_and_savepoints(place: &Place) {
    for (script, own) in [
        ("begin | set work_mem = '9MB' | rollback", "5MB"),
        ("begin | set work_mem = '9MB' | select 1/0 | commit", "5MB"),
        ("set work_mem = '9MB'; select 1/0", "5MB"),
        ("set work_mem = '9MB'; commit; select 1/0", "9MB"),
        ("set work_mem = 'nonsense'", "5MB"),
        ("begin | reset work_mem | rollback", "5MB"),
        ("begin | set work_mem = '8MB' | set local work_mem = '9MB' | commit", "8MB"),
        (
            "begin | set work_mem = '7MB' | savepoint a | set work_mem = '8MB' | savepoint b \
             | set work_mem = '9MB' | rollback to a | commit",
            "7MB",
        ),
    ] {
        let mut client = place.connect();
        client.run("set work_mem = '5MB'");
        script.split('|').for_each(|sql| drop(client.query(sql)));
        assert_own(place, &mut client, &setting("work_mem"), ["4MB", own]);
    }
}

fn resets(place: &Place) {
    let both = format!("{} || {}", setting("work_mem"), setting("app.tenant"));
    for (sql, own, own_after_startup) in [
        ("reset work_mem", "4MBx", "6MBx"),
        ("set work_mem to default", "4MBx", "6MBx"),
        ("reset app.tenant", "9MB", "9MB"),
        ("reset all", "4MB", "6MB"),
        ("discard all", "4MB", "6MB"),
        ("discard plans", "9MBx", "9MBx"),
    ] {
        let with_startup = place.connect_with("options", "-c work_mem=6MB");
        for (mut client, own) in [(place.connect(), own), (with_startup, own_after_startup)] {
            client.run("set work_mem = '9MB'; set app.tenant = x");
            client.run(sql);
            assert_own(place, &mut client, &both, ["4MB", own]);
        }
    }
}

fn roles(place: &Place) {
    let mut client = place.connect();
    client.run(ROLES);
    let who = "session_user || ' ' || current_user || ' ' || current_setting('track_functions')";
    for (sql, own) in [
        ("set track_functions = 'all'; set role ann", "postgres ann all"),
        ("begin; set role bob; rollback", "postgres ann all"),
        ("reset role", "postgres postgres all"),
        ("select set_config('role', 'bob', false)", "postgres bob all"),
        ("set session authorization ann", "ann ann all"),
        ("set role bob", "ann bob all"),
        ("set role none", "ann ann all"),
        ("reset session authorization", "postgres postgres all"),
        ("set role ann; reset all", "postgres ann all"),
        ("discard all", "postgres postgres none"),
    ] {
        client.run(sql);
        let is_reset = sql.ends_with("reset all");
        // Only a superuser's RESET ALL takes back a superuser's setting.
        let (who, default, own) = match is_reset {
            true => ("current_user", "postgres", "ann"),
            false => (who, "postgres postgres none", own),
        };
        assert_own(place, &mut client, who, [default, own]);
    }
}

fn a_value_outlives_its_encoding(place: &Place) {
    let mut client = place.connect();
    client.run("set app.name = 'é'");
    client.run("set client_encoding = latin1");
    assert_own(place, &mut client, &format!("ascii({})", setting("app.name")), ["0", "233"]);
}

fn a_client_that_leaves_takes_its_settings_along(place: &Place) {
    for last in ["set work_mem = '9MB'", "set work_mem = '9MB'; commit; begin"] {
        let mut client = place.connect();
        client.send(&[query(last), terminate()].concat());
        assert_eq!(client.read_to_end().error(), None);
        assert_eq!(place.connect().value("show work_mem"), "4MB");
    }
}

fn what_a_do_block_sets(place: &Place) {
    place.connect().run(ROLES);
    for (body, name, values) in [
        ("perform set_config('app.tenant', 'x', false)", "app.tenant", ["", "x"]),
        ("if true then set app.tenant = 'x'; end if", "app.tenant", ["", "x"]),
        ("null; set work_mem = '9MB'", "work_mem", ["4MB", "9MB"]),
        ("execute format('set role %I', 'ann')", "role", ["none", "ann"]),
        ("execute 'set search_path = ' || 'a'", "search_path", ["\"$user\", public", "a"]),
    ] {
        let mut client = place.connect();
        client.run(&format!("do $body$ begin {body}; end $body$"));
        assert_own(place, &mut client, &setting(name), values);
    }
}

/// Until its library is loaded, such a setting reads as empty after a reset, which is no value for it afterwards.
#[test]
fn a_client_outlives_the_reset_of_an_extensions_setting() {
    let rig = Rig::pool_of_one();
    let (mut client, mut stranger) = (rig.connect(), rig.connect());
    client.run("set plpgsql.check_asserts = off; set app.tenant = 'x'");
    client.run("reset plpgsql.check_asserts");
    stranger.run("do $$ begin end $$");
    assert_eq!(client.value("show plpgsql.check_asserts"), "on");
    assert_eq!(client.value("show app.tenant"), "x");
}

#[test]
fn a_reset_that_no_probe_follows_is_not_taken_for_the_next_clients_settings() {
    let mut rig = Rig::pool_of_one();
    rig.observer.run(ROLES);
    let (mut leaver, mut next) = (rig.connect(), rig.connect());
    [&mut next, &mut leaver].into_iter().for_each(|client| drop(client.run("set role ann")));
    leaver.send(&[query("discard all"), query("begin")].concat());
    assert_eq!([(); 2].map(|()| leaver.read_reply().status()), [Some('I'), Some('T')]);
    leaver.terminate();
    assert_eq!(next.value("select current_user"), "ann");

    let [mut first, mut second] = [(); 2].map(|()| rig.connect_with("app.tenant", "x"));
    first.run("reset all; commit; begin");
    first.run("rollback");
    assert_eq!(second.value("show app.tenant"), "x");
}

#[test]
fn a_startup_role_that_a_reset_brings_back_is_its_clients_alone() {
    let mut rig = Rig::pool_of_one();
    rig.observer.run(ROLES);
    let (mut client, mut stranger) = (rig.connect_with("role", "ann"), rig.connect());
    client.run("set role none");
    client.run("discard all");
    assert_eq!(stranger.value("select current_user"), "postgres");
    assert_eq!(client.value("select current_user"), "ann");
}

#[test]
fn settings_are_as_on_postgresql_and_pin_nobody() {
    assert_everywhere(&[
        every_way_of_setting,
        bound_names_and_values,
        rollbacks_and_savepoints,
        resets,
        roles,
        a_value_outlives_its_encoding,
        a_client_that_leaves_takes_its_settings_along,
        what_a_do_block_sets,
    ]);
}

#[test]
fn an_unknown_name_or_a_failed_probe_pins_and_the_server_is_reset_afterwards() {
    let (mut rig, mut admin) = start(1, |pooler| pooler);
    rig.observer.run(ROLES);
    // That role may not read the setting.
    let unreadable = "set dynamic_library_path = '/nowhere'; set work_mem = '9MB'; set role ann";
    for (sql, reason) in [
        ("select set_config('work' || '_mem', '9MB', false)", "unknown_setting"),
        (unreadable, "failed_probe"),
    ] {
        let (mut client, mut next) = (rig.connect(), rig.connect());
        let backend = client.value(BACKEND_PID);
        client.run(sql);
        wait_for_pins(&mut admin, &[reason]);
        enqueue(&mut next, "select pg_backend_pid(), current_user, current_setting('work_mem')");
        assert_eq!(client.value("show work_mem"), "9MB");
        client.terminate();
        assert_eq!(next.read_reply().rows(), [[&backend, "postgres", "4MB"]]);

        next.run(sql);
        wait_for_pins(&mut admin, &[reason]);
        next.run("discard all");
        wait_for_pins(&mut admin, &[]);
    }
}

#[test]
fn a_failed_replay_closes_its_client_before_anything_of_its_own_runs() {
    let mut rig = Rig::pool_of_one();
    rig.observer.run(ROLES);
    let (mut client, mut stranger) = (rig.connect(), rig.connect());
    client.run("set role ann");
    assert_eq!(stranger.value("select current_user"), "postgres");
    rig.observer.run("drop role ann");
    client.send(&query("insert into items values (1)"));
    assert!(expect_fatal(&mut client, "22023").contains("ann"));
    assert_eq!(stranger.value("select count(*) from items"), "0");
}

#[test]
fn equal_settings_cost_no_statement_and_a_server_that_matches_is_preferred() {
    let postgres = Postgres::builder().set("log_statement", "all").start();
    let mut rig =
        Rig::on(postgres, |pooler| super::with_admin(pooler).set("default_pool_size", 2).set("workers", 1));
    let mut admin = rig.connect_as("admin", "pgbouncer");
    let mut clients = rig.connect_many(4);
    for (index, client) in clients.iter_mut().enumerate() {
        client.run(&format!("set app.tenant = {}; set work_mem = '9MB'", index % 2));
    }
    // Each of two servers is left with one of the two tenants.
    for sql in ["begin", "commit"] {
        clients[..2].iter_mut().for_each(|client| drop(client.run(sql)));
    }
    clients[2..].iter_mut().for_each(|client| drop(client.run("")));
    wait_for_pins(&mut admin, &[]);

    let before = rig.postgres.process().log().len();
    for index in [0, 1, 2, 3, 3, 0, 2, 1] {
        assert_eq!(clients[index].value("show app.tenant"), (index % 2).to_string());
    }
    let log = rig.postgres.process().log().split_off(before);
    assert_eq!((log.lines().count(), log.matches("show app.tenant").count()), (8, 8), "{log}");
}

#[test]
fn a_default_that_the_server_reloads_is_nobodys_own() {
    const NAME: &str = "default_transaction_read_only";
    let mut rig = Rig::start(|pooler| pooler.set("workers", 1));
    let (mut plain, mut replayed, mut reader) = (rig.connect(), rig.connect(), rig.connect());
    replayed.run("set work_mem = '9MB'");
    reader.run(&format!("set {NAME} = on"));
    let mut reload = |value: &str| {
        rig.observer.run(&format!("alter system set {NAME} = {value}"));
        rig.observer.run("select pg_reload_conf()");
        // The postmaster has signalled all backends before it starts another.
        wait_until("the reload", || rig.postgres.connect().value(&format!("show {NAME}")) == value);
    };
    let show = format!("show {NAME}");
    // The server tells of it in a client's own reply, and then in a replay.
    plain.run("");
    for hearer in [&mut plain, &mut replayed] {
        for value in ["on", "off"] {
            reload(value);
            assert_eq!(hearer.value(&show), value);
            assert_eq!(hearer.parameters()[NAME], value);
            assert_eq!(hearer.value(&show), value);
            assert_eq!(superuser().connect(&rig.pooler.address()).parameters()[NAME], value);
            assert_eq!(reader.value(&show), "on");
            superuser().connect(&rig.pooler.address()).run("");
        }
    }
}

#[test]
fn a_cancel_reaches_a_request_that_waits_behind_a_probe() {
    let mut rig = Rig::pool_of_one();
    let mut client = rig.connect();
    // The probe of a first SET reads this view.
    rig.observer.run("begin; lock pg_settings");
    client.run("set work_mem = '9MB'");
    enqueue(&mut client, "insert into items values (1)");
    client.cancel();
    rig.observer.run("commit");
    assert_eq!(client.read_reply().error_code(), "57014");
    assert_eq!(client.value("select current_setting('work_mem') || count(*) from items"), "9MB0");

    let mut leaver = rig.connect();
    rig.observer.run("begin; lock pg_settings");
    leaver.run("set lock_timeout = '1h'; select pg_advisory_lock(5)");
    leaver.send(&terminate());
    leaver.socket().shutdown(std::net::Shutdown::Write).unwrap();
    rig.observer.run("commit");
    let left = "select current_setting('lock_timeout'), count(*) from pg_locks where locktype = 'advisory'";
    assert_eq!(client.run(left).rows(), [["0", "0"]]);
}
