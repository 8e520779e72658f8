//! What is done to servers between clients, and how long the console remembers pools.

use pgshoal_core::Command;

use crate::rig::Rig;
use crate::stage::{ROW, TICK, seconds};

#[test]
fn a_server_is_checked_only_after_its_delay() {
    for (lines, expected) in [
        ("", &["first", "second", "", "third"][..]),
        ("server_check_query = check", &["first", "second", "check", "third"]),
        ("server_check_query =", &["first", "second", "third"]),
        (
            "server_check_query = check\nserver_check_delay = 0",
            &["first", "check", "second", "check", "third"],
        ),
    ] {
        let mut rig = Rig::start(lines);
        let client = rig.client("d", "u0");
        for (pause, sql) in [(TICK, "first"), (seconds(29), "second"), (seconds(30), "third")] {
            rig.run_for(pause);
            assert_eq!(rig.ask(client, sql), ROW);
        }
        assert_eq!(rig.server(rig.server_ids()[0]).backend.queries, expected);
    }
}

#[test]
fn a_server_that_fails_its_check_or_is_silent_is_replaced_unnoticed() {
    let mut rig = Rig::start("server_check_query = FAIL");
    let holders = rig.holders(3);
    rig.commit(&holders);
    rig.run_for(seconds(30));
    assert_eq!((rig.select(holders[0]).as_str(), rig.network.dialled.len()), (ROW, 4));

    let mut rig = Rig::start("");
    let client = rig.client("d", "u0");
    rig.run_for(seconds(30));
    rig.set_stuck(true);
    rig.ask(client, "SELECT");
    assert_eq!(rig.heard_after(client, seconds(15)), ROW);
}

#[test]
fn connect_query_runs_once_on_each_server_before_any_client() {
    for sql in ["setup", "FAIL"] {
        let mut rig = Rig::start(&format!("[databases]\nd = host=192.0.2.1 connect_query={sql}"));
        let holders = rig.holders(2);
        rig.commit(&holders);
        for id in rig.server_ids() {
            assert_eq!(rig.server(id).backend.queries, [sql, "BEGIN", "COMMIT"]);
        }
    }
    let mut rig = Rig::start("[databases]\nd = host=192.0.2.1 connect_query=BEGIN");
    let client = rig.knock("d", "u0");
    assert!(rig.await_news(client).starts_with("08006: connect_query must not leave a transaction open"));
}

#[test]
fn a_database_has_its_own_server_lifetime() {
    let mut rig = Rig::start("[databases]\nd = host=192.0.2.1 server_lifetime=10\ne = host=192.0.2.2");
    rig.client("d", "u0");
    rig.client("e", "u0");
    rig.run_for(seconds(9) - TICK);
    assert_eq!(rig.hosts().len(), 2);
    rig.run_for(seconds(1) + TICK);
    assert_eq!(rig.hosts(), ["192.0.2.2"]);
}

#[test]
fn server_fast_close_ends_a_session_between_transactions() {
    const FAREWELL: &str =
        "57P01: terminating connection because its server is due to be closed (server_fast_close)";
    for (setting, farewell) in [(1, FAREWELL), (0, "")] {
        let mut rig = Rig::start(&format!("pool_mode = session\nserver_fast_close = {setting}"));
        let (holders, unlinked) = (rig.holders(2), rig.client("d", "u0"));
        rig.commit(&holders[..1]);
        rig.drive_node(|node, now| node.command(now, Command::Reconnect(None)));
        rig.settle();
        assert_eq!(rig.heard(holders[0]), farewell);
        assert_eq!(rig.ask(holders[1], "SELECT"), ROW);
        assert_eq!(rig.ask(holders[1], "COMMIT"), format!("CZ{farewell}"));
        assert_eq!(rig.hosts().len(), if setting == 1 { 0 } else { 2 });
        assert_eq!(rig.select(unlinked), ROW);
    }
}

#[test]
fn server_fast_close_spares_a_login_that_has_only_borrowed_the_server() {
    let mut rig = Rig::start("pool_mode = session\nserver_fast_close = 1");
    rig.client("d", "u0");
    rig.set_stuck(true);
    let login = rig.connect(0, "d", "u0", "work_mem\x00100\0");
    rig.settle();
    rig.drive_node(|node, now| node.command(now, Command::Reconnect(None)));
    rig.settle();
    assert_eq!(rig.heard(login), "");
    rig.set_stuck(false);
    assert!(rig.heard(login).ends_with("KZ") && !rig.sockets[login].is_finished);
}

#[test]
fn pools_and_databases_are_forgotten_only_when_unused_and_not_paused() {
    let mut rig = Rig::start(
        "server_idle_timeout = 1\npool_idle_timeout = 100\nautodb_idle_timeout = 200\n\
         [databases]\n* = host=192.0.2.1\nnamed = host=192.0.2.1",
    );
    rig.client("busy", "u0");
    for database in ["gone", "named", "paused"] {
        let client = rig.client(database, "u0");
        rig.hang_up(client);
    }
    rig.drive_node(|node, now| node.command(now, Command::Pause(Some("paused".into()))));
    rig.run_for(seconds(99));
    assert_eq!(rig.listed("POOLS"), ["busy", "gone", "named", "paused"]);
    rig.run_for(seconds(3));
    assert_eq!(rig.listed("POOLS"), ["busy"]);
    assert_eq!(rig.listed("DATABASES"), ["busy", "gone", "named", "paused"]);
    rig.run_for(seconds(100));
    assert_eq!(rig.listed("DATABASES"), ["busy", "named", "paused"]);
    let login = rig.knock("paused", "u0");
    assert_eq!(rig.await_news(login), "");
}
