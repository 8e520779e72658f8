//! What a client has goes with it.

use pgshoal_tests::request::{parse, query, run_statement, sync};
use pgshoal_tests::{Client, Login, wait_until};

use super::Line;
use crate::support::script::Script;
use crate::support::{AT_GATE, BACKEND_PID, INSERT, enqueue, superuser};

#[track_caller]
fn assert_cancellable(line: &mut Line, client: &mut Client) {
    line.block(client);
    client.cancel();
    assert_eq!(client.read_reply().error_code(), "57014");
    line.open_gate();
}

#[test]
fn statements_settings_pins_channels_sessions_and_keys_survive_two_upgrades() {
    let mut line = Line::start(|ini| {
        ini.set("default_pool_size", 8).database("whole", "dbname=postgres pool_mode=session")
    });
    let mut prepared = superuser().version(3, 2).connect(&line.pooler.unix_address());
    prepared.send(&[parse("double", "select $1::int * 2"), sync()].concat());
    prepared.read_reply();
    let mut tuned = line.connect_with("application_name", "tuned");
    tuned.run("set work_mem = '7MB'");
    let (mut pinned, mut listener, mut session) =
        (line.connect(), line.connect(), line.connect_as("postgres", "whole"));
    pinned.run("create temp table mine as select 42 as answer");
    listener.run("listen news");
    session.run("select pg_advisory_lock(7)");
    let backend = session.value(BACKEND_PID);
    let mut console = line.console();
    let mut half_sent = line.connect();

    for (old, settings) in [["workers=3"], ["workers=1"]].into_iter().enumerate() {
        let request = query("select 'whole'");
        half_sent.send(&request[..3]);
        line.upgrade(&settings);
        half_sent.send(&request[3..]);
        assert_eq!(half_sent.read_reply().value(), "whole");
        line.assert_ends_well(old);

        prepared.send(&[run_statement("double", &["21"]), sync()].concat());
        assert_eq!(prepared.read_reply().value(), "42");
        assert_eq!([tuned.value("show work_mem"), tuned.value("show application_name")], ["7MB", "tuned"]);
        assert_eq!(line.connect().value("show work_mem"), "4MB");
        assert_eq!(pinned.value("select answer from mine"), "42");
        assert_eq!(line.connect().query("select from mine").error_code(), "42P01");
        line.observer.run(&format!("notify news, 'after {old}'"));
        assert!(
            listener.read_through(b'A').0.pop().unwrap().body.ends_with(format!("after {old}\0").as_bytes())
        );
        assert_eq!(session.value(BACKEND_PID), backend);
        assert_eq!(line.observer.value("select pg_try_advisory_lock(7)"), "f");
        assert_eq!(console.run("show workers").rows().len(), [3, 1][old]);
        for client in [&mut prepared, &mut tuned, &mut pinned, &mut session] {
            assert_cancellable(&mut line, client);
        }
    }
}

#[test]
fn a_long_transaction_stays_behind_under_the_limits_and_can_be_cancelled_through_a_chain() {
    let mut line = Line::start(|ini| ini.set("default_pool_size", 1).set("max_client_conn", 3));
    let mut slow = line.connect_in_transaction();
    let backend = slow.value(BACKEND_PID);
    slow.run(&format!("{INSERT}; savepoint here"));
    line.block(&mut slow);
    let mut waiting = line.connect();
    enqueue(&mut waiting, BACKEND_PID);

    line.upgrade(&[]);
    line.upgrade(&["workers=3"]);
    let first = line.process(0).pid().to_string();
    line.wait_for_rows("LINGERING", |rows| {
        rows.iter().any(|row| row["pid"] == first && row["clients"] == "1" && row["servers"] == "1")
    });
    let mut third = line.connect();
    enqueue(&mut third, BACKEND_PID);
    let refusal = Login::new("postgres", "postgres").try_connect(&line.pooler.address()).unwrap_err();
    assert_eq!(refusal.code, "53300");

    slow.cancel();
    assert_eq!(slow.read_reply().error_code(), "57014");
    slow.run("rollback to here");
    slow.send(&query(AT_GATE));
    line.wait_at_gate(1);
    line.open_gate();
    assert_eq!(slow.read_reply().value(), "passed");
    assert_eq!((line.process(0).exit_status(), line.backends("true")), (None, 1));

    slow.run("commit");
    assert_eq!([waiting.read_reply().value(), third.read_reply().value()], [backend.as_str(); 2]);
    (0..2).for_each(|old| line.assert_ends_well(old));
    assert_eq!(slow.value("select count(*) from items"), "1");
    line.wait_for_rows("LINGERING", <[_]>::is_empty);
}

#[test]
fn the_limit_on_pins_counts_those_of_both_processes() {
    const PIN: &str = "select pg_advisory_lock_shared(5)";
    let mut line = Line::start(|ini| ini.set("default_pool_size", 5).set("max_pinned_connections", 2));
    let [mut early, mut late, mut last] = [(); 3].map(|()| line.connect_in_transaction());
    early.run(PIN);
    line.upgrade(&[]);
    late.run(PIN);
    let mut newcomer = line.connect();
    newcomer.expect_query(PIN, "E(53400) Z");

    early.run("select pg_advisory_unlock_all(); commit");
    wait_until("the place is free", || newcomer.query(PIN).error().is_none());
    last.expect_query(PIN, "E(53400) Z(E)");
    late.run("commit");
    last.run("rollback");
    line.assert_ends_well(0);
    last.expect_query(PIN, "E(53400) Z");
    assert_eq!(last.value("select count(*) from pg_locks where locktype = 'advisory' and objid = 5"), "2");
}
