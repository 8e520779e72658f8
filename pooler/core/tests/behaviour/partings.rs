//! `client_lifetime`, `shutdown_delay` and `shutdown_timeout`.

use std::time::Duration;

use pgshoal_core::{Command, Shutdown, Worker};

use crate::rig::wire::message;
use crate::rig::{Rig, SocketId};
use crate::stage::{ROW, TICK, seconds};

const OUTLIVED: &str = "57P01: terminating connection because it has reached client_lifetime";
const DRAINED: &str = "57P01: terminating connection because the pooler is shutting down";
const CUT_OFF: &str = "57P01: terminating connection because shutdown_timeout has passed";

impl Rig {
    fn shut_down(&mut self, mode: Shutdown) {
        self.drive_node(|node, now| node.command(now, Command::Shutdown(Some(mode))));
        self.settle();
    }

    /// How many of the clients are closed, with `words`, in each of the next spans.
    fn closings<const N: usize>(&mut self, clients: &[SocketId], span: Duration, words: &str) -> [usize; N] {
        [(); N].map(|()| {
            self.run_for(span);
            let heard = clients.iter().map(|&client| self.heard(client)).filter(|heard| !heard.is_empty());
            heard.inspect(|heard| assert_eq!(heard, words)).count()
        })
    }

    fn crowd(&mut self, count: usize) -> Vec<SocketId> {
        (0..count).map(|_| self.client("d", "u0")).collect()
    }
}

#[test]
fn clients_that_came_together_leave_over_the_last_tenth_of_their_lifetime() {
    let mut rig = Rig::start("client_lifetime = 100");
    let clients = rig.crowd(100);
    assert_eq!(rig.closings(&clients, seconds(90) - TICK, OUTLIVED), [0]);
    let counts: [_; 5] = rig.closings(&clients, seconds(2) + TICK, OUTLIVED);
    assert!(
        counts.iter().all(|count| (15..=25).contains(count)) && counts.iter().sum::<usize>() == 100,
        "{counts:?}"
    );
}

#[test]
fn a_transaction_and_a_wait_for_one_outlast_the_lifetime() {
    for mode in ["transaction", "session"] {
        let mut rig = Rig::start(&format!("client_lifetime = 10\ndefault_pool_size = 1\npool_mode = {mode}"));
        let (waiter, holder) = (rig.client("d", "u0"), rig.holder("d", "u0"));
        assert_eq!(rig.ask(waiter, "SELECT"), "");
        rig.run_for(seconds(60));
        assert_eq!(rig.ask(holder, "SELECT"), ROW);
        assert_eq!(rig.ask(holder, "COMMIT"), format!("CZ{OUTLIVED}"));
        assert_eq!(rig.await_news(waiter), format!("{ROW}{OUTLIVED}"));
        assert_eq!(rig.server_ids().len(), 1);
    }
}

#[test]
fn an_idle_session_is_closed_and_its_server_reset() {
    let mut rig = Rig::start("client_lifetime = 10\npool_mode = session");
    let client = rig.client("d", "u0");
    assert_eq!(rig.select(client), ROW);
    assert_eq!(rig.closings(&[client], seconds(5), OUTLIVED), [0, 1]);
    let server = rig.server_ids()[0];
    assert_eq!(rig.server(server).backend.queries.last().unwrap(), "DISCARD ALL");
}

#[test]
fn a_reload_sets_and_lifts_the_lifetime_of_clients_that_are_there() {
    let mut rig = Rig::start("");
    let (idle, holder) = (rig.client("d", "u0"), rig.holder("d", "u0"));
    assert_eq!(rig.closings(&[idle], seconds(100_000), OUTLIVED), [0]);
    rig.reload("client_lifetime = 10");
    assert_eq!(rig.closings(&[idle, holder], TICK, OUTLIVED), [1]);
    rig.reload("");
    rig.commit(&[holder]);
    assert_eq!(rig.closings(&[holder], seconds(100), OUTLIVED), [0]);
}

#[test]
fn without_a_timeout_a_shutdown_closes_nobody() {
    let mut rig = Rig::start("");
    let clients = rig.crowd(4);
    rig.shut_down(Shutdown::WaitForClients);
    assert_eq!(rig.closings(&clients, seconds(100_000), DRAINED), [0]);
    assert_eq!(rig.select(clients[0]), ROW);
}

#[test]
fn a_shutdown_closes_clients_evenly_over_three_quarters_of_its_timeout() {
    let mut rig = Rig::start("shutdown_timeout = 40");
    let clients = rig.crowd(30);
    rig.shut_down(Shutdown::WaitForClients);
    assert_eq!(rig.closings(&clients, seconds(10) - TICK, DRAINED), [10, 10, 10]);
    rig.run_for(seconds(1));
    assert!(rig.workers.iter().all(Worker::is_finished));
}

#[test]
fn only_the_deadline_ends_a_transaction() {
    for mode in [Shutdown::WaitForClients, Shutdown::WaitForServers] {
        let mut rig = Rig::start("shutdown_timeout = 40");
        let holders = rig.holders(2);
        rig.shut_down(mode);
        rig.run_for(seconds(39));
        assert_eq!(rig.ask(holders[0], "COMMIT"), format!("CZ{DRAINED}"));
        // Neither of these moves the deadline.
        rig.shut_down(Shutdown::WaitForServers);
        rig.reload("");
        assert_eq!(rig.heard_after(holders[1], seconds(1)), CUT_OFF);
        rig.run_for(seconds(2));
        assert!(rig.workers.iter().all(Worker::is_finished));
    }
}

#[test]
fn during_the_delay_the_node_is_not_ready_and_serves_as_before() {
    let mut rig = Rig::start("shutdown_delay = 5\nshutdown_timeout = 4");
    rig.shut_down(Shutdown::WaitForClients);
    assert!(rig.node.is_shutting_down());
    rig.run_for(seconds(5) - TICK);
    let holder = rig.holder("d", "u0");
    assert!(rig.workers.iter().all(Worker::is_accepting) && rig.node.poll_request().is_none());
    rig.run_for(TICK);
    assert!(!rig.workers.iter().any(Worker::is_accepting) && rig.node.poll_request().is_some());
    assert_eq!(rig.heard_after(holder, seconds(4)), CUT_OFF);
}

#[test]
fn waiting_only_for_servers_skips_the_delay_or_ends_it() {
    for modes in [&[Shutdown::WaitForServers][..], &[Shutdown::WaitForClients, Shutdown::WaitForServers]] {
        let mut rig = Rig::start("shutdown_delay = 5");
        let (idle, holder) = (rig.client("d", "u0"), rig.holder("d", "u0"));
        modes.iter().for_each(|&mode| rig.shut_down(mode));
        assert_eq!(rig.heard(idle), DRAINED);
        assert_eq!(rig.closings(&[holder], seconds(100), DRAINED), [0]);
    }
}

#[test]
fn a_batch_outlasts_the_lifetime_although_startup_values_are_restored_in_its_middle() {
    let mut rig = Rig::start("client_lifetime = 10");
    let client = rig.connect(0, "d", "u0", "TimeZone\0Asia/Tokyo\0");
    assert!(rig.await_news(client).ends_with('Z'));
    assert_eq!(rig.select(client), ROW);
    let run = |sql| {
        [message(b'P', format!("\0{sql}\0\0\0").as_bytes()), message(b'B', &[0; 8]), message(b'E', &[0; 5])]
            .concat()
    };
    rig.set_stuck(true);
    rig.write(client, &[run("DISCARD ALL"), run("SELECT"), message(b'S', b"")].concat());
    rig.run_for(seconds(11));
    rig.set_stuck(false);
    assert_eq!(rig.heard(client), format!("12C12DCZ{OUTLIVED}"));
}
