//! A process dies half-way.

use pgshoal_core::Command;

use super::line::Line;
use crate::rig::wire::query;
use crate::stage::{ROW, TICK, seconds};

const TWO: &str = "default_pool_size = 2\n";

#[test]
fn the_old_process_takes_back_what_a_dead_one_has_not_taken() {
    for lines in [TWO, "default_pool_size = 2\npool_mode = session\n"] {
        let mut line = Line::start(lines);
        let (holder, client) = (line.holder(), line.client());
        assert_eq!(line.ask(client, "SELECT"), ROW);
        line.begin_replacing(lines, 1);
        line.are_links_slow = true;
        line.write(client, &query("SELECT"));
        line.settle();
        line.kill(1);
        line.are_links_slow = false;
        assert_eq!((line.in_charge(), line.say(client, b"").as_str()), (0, ROW));
        assert_eq!((line.ask(holder, "COMMIT").as_str(), line.network.dialled.len()), ("CZ", 2));

        line.replace(lines);
        assert!(line.has_finished(0));
        assert_eq!((line.ask(client, "SELECT").as_str(), line.most_servers), (ROW, 2));
    }
}

#[test]
fn the_old_process_has_the_permits_again_that_died_with_the_new_one() {
    let mut line = Line::start(TWO);
    let (holder, lost) = (line.holder(), line.client());
    line.ask(lost, "SELECT");
    line.replace(TWO);
    line.kill(1);
    let newcomer = line.holder();
    assert!(line.sockets[lost].is_closed && line.holder_of(newcomer) == Some(0));
    assert_eq!((line.ask(holder, "COMMIT").as_str(), line.most_servers), ("CZ", 2));
    assert_eq!(line.processes[0].rig.node.clients(), 2);
}

#[test]
fn the_new_process_has_what_died_with_the_old_one() {
    let lines = "default_pool_size = 1\n";
    let mut line = Line::start(lines);
    let (holder, waiter) = (line.holder(), line.client());
    line.replace(lines);
    assert_eq!(line.ask(waiter, "SELECT"), "");
    line.are_links_slow = true;
    let cancel = line.cancel_at(1, holder);
    line.settle();
    line.kill(0);
    assert_eq!(line.say(waiter, b""), ROW);
    assert!(line.sockets[cancel].is_closed && line.processes[1].rig.node.clients() == 1);
}

#[test]
fn a_process_whose_successor_was_replaced_never_takes_charge_again() {
    let mut line = Line::start("");
    let holder = line.holder();
    line.replace("");
    line.replace("");
    line.kill(1);
    line.run_for(TICK);
    assert_eq!(line.in_charge(), 2);
    assert_eq!(
        line.ask(holder, "COMMIT"),
        "CZ57P01: terminating connection because the pooler is shutting down"
    );
    line.run_for(seconds(2));
    assert!(line.has_finished(0));
}

#[test]
fn a_kill_reaches_a_client_that_a_slow_worker_sends_to_a_dead_process() {
    let mut line = Line::start("");
    let client = line.client();
    line.begin_replacing("", 1);
    line.kill(1);
    line.command(0, Command::Kill(Some("d".into())));
    assert!(line.heard(client).starts_with("57P01: terminating connection due to administrator command"));
}

#[test]
fn the_server_of_a_session_that_breaks_as_it_moves_counts_until_its_backend_has_gone() {
    let lines = "default_pool_size = 1\npool_mode = session\n";
    let mut line = Line::start(lines);
    let (lost, waiter) = (line.holder(), line.client());
    line.ask(lost, "COMMIT");
    let server = line.servers()[0];
    line.sockets[lost].is_brittle = true;
    line.set_stuck(true);
    line.replace(lines);
    assert_eq!((line.ask(waiter, "SELECT").as_str(), line.servers()), ("", vec![server]));
    line.set_stuck(false);
    line.run_for(TICK);
    assert_eq!((line.heard(waiter).as_str(), line.sockets[server].is_closed), (ROW, true));
    assert_eq!(line.processes[1].rig.node.clients(), 1);
}

#[test]
fn a_kill_without_a_name_reaches_a_database_that_has_only_clients_on_their_way() {
    let lines = "server_idle_timeout = 1\n";
    let mut line = Line::start(lines);
    let client = line.client();
    line.run_for(seconds(2));
    line.begin_replacing(lines, 1);
    line.command(1, Command::Kill(None));
    line.settle();
    assert_eq!(line.heard(client), "57P01: terminating connection due to administrator command");
}

#[test]
fn the_old_process_may_die_with_servers_above_the_new_limit_of_their_hosts() {
    let lines =
        |limit| format!("max_server_connections = {limit}\n[databases]\nd = host=192.0.2.1,192.0.2.2\n");
    let mut line = Line::start(&lines(3));
    let _holders = [(); 6].map(|()| line.holder());
    line.replace(&lines(2));
    line.kill(0);
    line.command(1, Command::Reconnect(None));
    let client = line.client();
    assert_eq!(line.ask(client, "SELECT"), ROW);
}
