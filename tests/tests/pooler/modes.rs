//! Session, transaction and statement pooling.

use pgshoal_tests::request::*;

use crate::support::{BACKEND_PID, INSERT, Rig, assert_fatal, enqueue};

fn session_rig(reset_query: Option<&str>) -> Rig {
    Rig::start(|pooler| match reset_query {
        Some(sql) => pooler.without("pgbouncer", "pool_mode").set("server_reset_query", sql),
        None => pooler.without("pgbouncer", "pool_mode"),
    })
}

#[test]
fn a_session_keeps_its_server_and_state_until_it_leaves() {
    let rig = session_rig(None);
    let (mut first, mut second) = (rig.connect(), rig.connect());
    let backend = first.value(BACKEND_PID);
    first.run("create temp table mine (id int); set work_mem = '77MB'; select pg_advisory_lock(5)");
    first.send(&[parse("s", "select current_setting('work_mem')"), sync()].concat());
    first.read_reply();

    let state = "select pg_backend_pid(), to_regclass('mine'), current_setting('work_mem'), \
                 (select count(*) from pg_prepared_statements), \
                 (select count(*) from pg_locks where locktype = 'advisory')";
    enqueue(&mut second, state);
    first.send(&[bind("", "s", &[]), execute("", 0), sync()].concat());
    assert_eq!(first.read_reply().value(), "77MB");
    assert_eq!(first.run(state).rows(), [[&backend, "mine", "77MB", "1", "1"]]);

    first.terminate();
    assert_eq!(second.read_reply().rows(), [[&backend, "NULL", "4MB", "0", "0"]]);
}

#[test]
fn a_session_that_ends_in_a_transaction_is_rolled_back_and_reset() {
    let mut rig = session_rig(None);
    let mut client = rig.connect();
    client.run("set work_mem = '77MB'");
    client.run("begin; insert into items values (1)");
    drop(client);
    assert_eq!(rig.connect().value("show work_mem"), "4MB");
    assert_eq!(rig.items(), 0);
}

#[test]
fn server_reset_query_runs_after_a_session_and_not_after_a_transaction() {
    let mut rig = session_rig(Some(INSERT));
    let mut client = rig.connect();
    assert_eq!(client.value("select count(*) from items"), "0");
    client.terminate();
    let mut client = rig.connect();
    assert_eq!(client.value("select count(*) from items"), "1");

    rig.reconfigure(|pooler| pooler.set("server_reset_query", INSERT));
    for _ in 0..2 {
        assert_eq!(rig.connect().value("select count(*) from items"), "1");
    }
}

#[test]
fn a_server_whose_reset_fails_is_not_reused() {
    let rig = session_rig(Some("select 1/0"));
    let first = rig.connect().value(BACKEND_PID);
    assert_ne!(rig.connect().value(BACKEND_PID), first);
}

#[test]
fn a_session_gets_notifications_while_idle() {
    let mut rig = session_rig(None);
    let mut client = rig.connect();
    client.run("listen news");
    rig.observer.run("notify news, 'extra'");
    let notification = client.read().unwrap();
    assert!(notification.tag == b'A' && notification.body.ends_with(b"news\0extra\0"), "{notification:?}");
}

#[test]
fn a_notification_goes_to_the_listener_and_never_to_the_next_client() {
    let mut rig = Rig::pool_of_one();
    for session_state in ["follow", "off"] {
        rig.reconfigure(|pooler| pooler.set("session_state", session_state));
        let (mut listener, mut stranger) = (rig.connect(), rig.connect());
        assert_eq!(listener.run("listen news; notify news").tags(), "CCAZ");

        rig.observer.run("notify news, 'while the server is idle'");
        assert_eq!(stranger.run("begin").tags(), "CZ");
        rig.observer.run("notify news, 'while the stranger has it'");
        assert_eq!(stranger.run("notify news; commit").tags(), "CCZ");
        assert_eq!(stranger.run("select 1").tags(), "TDCZ");
    }
}

#[test]
fn transactions_share_a_server_one_after_another() {
    let rig = Rig::pool_of_one();
    let (mut first, mut second) = (rig.connect_in_transaction(), rig.connect());
    let backend = first.value(BACKEND_PID);
    first.run(INSERT);
    enqueue(&mut second, "select pg_backend_pid(), count(*) from items");
    first.run(INSERT);
    first.run("commit");
    assert_eq!(second.read_reply().rows(), [[&backend, "2"]]);
}

#[test]
fn statement_mode_shares_a_server_and_refuses_transaction_blocks() {
    let mut rig = Rig::start(|pooler| pooler.set("pool_mode", "statement"));
    let mut bystander = rig.connect();
    assert_eq!(bystander.value(BACKEND_PID), rig.connect().value(BACKEND_PID));
    bystander.run("begin; insert into items values (1); commit");

    let with_work = query("begin; insert into items values (2)");
    let pipelined = [query("begin"), query(INSERT)].concat();
    for block in
        [query("begin"), [extended("begin"), extended(INSERT), sync()].concat(), with_work, pipelined]
    {
        let mut client = rig.connect();
        client.send(&block);
        let reply = client.read_to_end();
        assert_eq!(assert_fatal(&reply, "0A000"), "transaction blocks not allowed in statement pooling mode");
        assert_eq!(bystander.run("select 1").status(), Some('I'));
    }
    assert_eq!(rig.items(), 1);
}

#[test]
fn a_database_has_its_own_pool_mode() {
    let rig = Rig::start(|pooler| {
        let pooler = pooler.database("sessions", "dbname=postgres pool_mode=session pool_size=2");
        pooler.database("transactions", "dbname=postgres")
    });
    let backends = |database| {
        let mut clients = [(); 2].map(|()| rig.connect_as("postgres", database));
        clients.each_mut().map(|client| client.value(BACKEND_PID))
    };
    let [first, second] = backends("sessions");
    assert_ne!(first, second);
    let [first, second] = backends("transactions");
    assert_eq!(first, second);
}
