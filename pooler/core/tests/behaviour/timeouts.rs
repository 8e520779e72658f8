//! Each timeout ends its own phase, and no other.

use crate::rig::wire::{message, query};
use crate::rig::{Rig, SocketId};
use crate::stage::{ROW, TICK, seconds};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    Idle,
    Queued,
    Running,
    RunningInTransaction,
    IdleInTransaction,
    IdleInSession,
}

impl Phase {
    const ALL: [Self; 6] = [
        Self::Idle,
        Self::Queued,
        Self::Running,
        Self::RunningInTransaction,
        Self::IdleInTransaction,
        Self::IdleInSession,
    ];

    /// A client of `u0` that has just entered this phase, a second after its login.
    fn enter(self, lines: &str) -> (Rig, SocketId) {
        let mode = if self == Self::IdleInSession { "session" } else { "transaction" };
        let mut rig = Rig::start(&format!("default_pool_size = 1\npool_mode = {mode}\n{lines}"));
        let client = rig.client("d", "u0");
        rig.run_for(seconds(1));
        assert_eq!(rig.select(client), ROW);
        match self {
            Self::Idle | Self::IdleInSession | Self::Running => {}
            Self::IdleInTransaction | Self::RunningInTransaction => _ = rig.ask(client, "BEGIN"),
            Self::Queued => {
                rig.drive_node(|node, now| node.command(now, pgshoal_core::Command::Pause(None)));
                rig.settle();
            }
        }
        if matches!(self, Self::Queued | Self::Running | Self::RunningInTransaction) {
            rig.set_stuck(true);
            assert_eq!(rig.ask(client, "SELECT"), "");
        }
        (rig, client)
    }
}

const TIMEOUTS: [(&str, &[Phase], &str); 5] = [
    ("client_idle_timeout", &[Phase::Idle], "57P05: client_idle_timeout"),
    ("query_wait_timeout", &[Phase::Queued], "53300: query_wait_timeout: The database is paused."),
    ("query_timeout", &[Phase::Running, Phase::RunningInTransaction], "57014: query timeout"),
    ("idle_transaction_timeout", &[Phase::IdleInTransaction], "25P03: idle transaction timeout"),
    (
        "transaction_timeout",
        &[Phase::Running, Phase::RunningInTransaction, Phase::IdleInTransaction],
        "25P04: transaction timeout",
    ),
];

#[test]
fn each_ends_its_own_phases_and_a_users_own_comes_first() {
    for (key, phases, error) in TIMEOUTS {
        for lines in [
            format!("{key} = 5\n[users]\nu1 = {key}=2"),
            format!("{key} = 2\n[users]\nu0 = {key}=5"),
            format!("{key} = 0\n[users]\nu0 = {key}=5"),
        ] {
            for phase in Phase::ALL {
                let (mut rig, client) = phase.enter(&lines);
                let is_ended = phases.contains(&phase);
                let heard = rig.heard_after(client, seconds(if is_ended { 5 } else { 100 }));
                assert_eq!(heard, if is_ended { error } else { "" }, "{phase:?} under {lines}");
                assert_eq!(rig.sockets[client].is_finished, is_ended);
            }
        }
    }
}

#[test]
fn a_reload_sets_and_lifts_each_for_a_phase_that_has_begun() {
    for (key, phases, error) in TIMEOUTS {
        let (mut rig, client) = phases[0].enter("");
        rig.run_for(seconds(2));
        rig.reload(&format!("{key} = 5"));
        assert_eq!(rig.heard_after(client, seconds(3)), error);

        let (mut rig, client) = phases[0].enter(&format!("{key} = 5"));
        rig.reload(&format!("{key} = 0"));
        assert_eq!(rig.heard_after(client, seconds(500)), "");
    }
}

#[test]
fn under_a_forced_user_only_the_idle_timeout_is_the_clients_own() {
    for (key, phases, error) in TIMEOUTS {
        let lines = format!("[databases]\nd = host=192.0.2.1 user=u1\n[users]\nu0 = {key}=3\nu1 = {key}=5");
        let (mut rig, client) = phases[0].enter(&lines);
        assert_eq!(rig.heard_after(client, seconds(if key == "client_idle_timeout" { 3 } else { 5 })), error);
    }
}

#[test]
fn a_database_has_its_own_query_wait_timeout_and_a_user_can_turn_it_off() {
    let lines = "query_wait_timeout = 2\n[databases]\nd = host=192.0.2.1 query_wait_timeout=5\n";
    let (mut rig, client) = Phase::Queued.enter(lines);
    assert!(rig.heard_after(client, seconds(5)).starts_with("53300"));
    let (mut rig, client) = Phase::Queued.enter(&format!("{lines}[users]\nu0 = query_wait_timeout=0"));
    assert_eq!(rig.heard_after(client, seconds(500)), "");
}

#[test]
fn work_restarts_every_clock_but_that_of_the_transaction() {
    let mut rig = Rig::start(
        "client_idle_timeout = 2\nquery_timeout = 2\nidle_transaction_timeout = 2\ntransaction_timeout = 10",
    );
    let client = rig.client("d", "u0");
    let sync = message(b'S', b"");
    let requests =
        [vec![query("SELECT"); 12], vec![sync; 12], vec![query("BEGIN")], vec![query("SELECT"); 9]];
    for request in requests.concat() {
        rig.run_for(seconds(1));
        rig.write(client, &request);
        assert!(rig.await_news(client).ends_with('Z'));
    }
    assert_eq!(rig.heard_after(client, seconds(1)), "25P04: transaction timeout");
    rig.settle();
    assert_eq!(rig.server(rig.server_ids()[0]).backend.queries.last().unwrap(), "ROLLBACK");
}

#[test]
fn the_time_in_the_queue_does_not_count_against_the_query() {
    let mut rig = Rig::start("default_pool_size = 1\nquery_timeout = 2\nclient_idle_timeout = 2");
    let (holder, waiter) = (rig.holder("d", "u0"), rig.client("d", "u0"));
    rig.ask(waiter, "SELECT");
    rig.run_for(seconds(30));
    rig.write(holder, &query("COMMIT"));
    rig.run_server(rig.server_ids()[0]);
    rig.set_stuck(true);
    assert_eq!(rig.heard_after(waiter, seconds(2)), "57014: query timeout");
}

#[test]
fn each_wait_gets_one_notice() {
    const NOTICE: &str = "00000: No server connection available in postgres backend, client being queued";
    let mut rig = Rig::start("default_pool_size = 1\nquery_wait_notify = 3");
    let [holder, first, _, second] = [(); 4].map(|()| rig.client("d", "u0"));
    for _ in 0..2 {
        rig.run_for(seconds(1));
        rig.write(holder, &query("BEGIN"));
        rig.await_news(holder);
        rig.ask(first, "SELECT");
        rig.run_for(seconds(1));
        rig.ask(second, "SELECT");
        assert_eq!(rig.heard_after(first, seconds(2)), NOTICE);
        assert_eq!(rig.heard_after(second, seconds(1)), NOTICE);
        rig.run_for(seconds(20));
        rig.commit(&[holder]);
        assert_eq!([rig.await_news(first), rig.await_news(second)], [ROW; 2]);
    }
}

#[test]
fn a_timeout_in_the_queue_names_the_limit_and_the_oldest_holder() {
    for (setting, database, user, limit) in [
        ("default_pool_size", "d", "u0", "pool_size (2)"),
        ("max_db_connections", "d", "u1", "max_db_connections (2) of \"d\""),
        ("max_user_connections", "e", "u0", "max_user_connections (2) of \"u0\""),
        ("max_server_connections", "e", "u1", "max_server_connections (2) of \"192.0.2.1:5432\""),
    ] {
        for (timeout, span, age) in [("3", seconds(3), "18.000"), ("0.02", 20 * TICK, "15.020")] {
            let mut rig = Rig::start(&format!("{setting} = 2\nquery_wait_timeout = {timeout}"));
            let waiter = rig.client(database, user);
            rig.run_for(seconds(1));
            rig.holder("d", "u0");
            let began = rig.now;
            rig.run_for(seconds(10));
            rig.holder("d", "u0");
            rig.run_for(began + seconds(15) - rig.now);
            rig.ask(waiter, "SELECT");
            let holder = format!("The oldest transaction or session has held its server for {age} s.");
            assert_eq!(
                rig.heard_after(waiter, span),
                format!("53300: query_wait_timeout: {limit} is full. {holder}")
            );
        }
    }
}

#[test]
fn a_login_that_waits_for_a_server_is_told_why_at_whichever_timeout_comes_first() {
    for (key, error) in [
        ("client_login_timeout", "57014: client_login_timeout"),
        ("query_wait_timeout", "53300: query_wait_timeout"),
    ] {
        let mut rig = Rig::start(&format!("max_db_connections = 1\n{key} = 5"));
        rig.holder("d", "u0");
        let login = rig.knock("d", "u1");
        let heard = rig.heard_after(login, seconds(5));
        assert!(heard.starts_with(&format!("{error}: max_db_connections (1) of \"d\" is full.")), "{heard}");
    }
}
