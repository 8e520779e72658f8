//! What moves, when, and with what.

use pgshoal_core::{Command, Shutdown};

use super::line::{Line, OWNER};
use crate::rig::network::Fault;
use crate::rig::wire::{message, query, startup};
use crate::stage::{ROW, TICK, seconds};

const ONE: &str = "default_pool_size = 1\n";
const CANCELLED: &str = "57014: canceling statement due to user requestZ";

pub(super) fn prepare(name: &str, sql: &str) -> Vec<u8> {
    [message(b'P', format!("{name}\0{sql}\0\0\0").as_bytes()), message(b'S', b"")].concat()
}

pub(super) fn execute(name: &str) -> Vec<u8> {
    let bind = message(b'B', format!("\0{name}\0\0\0\0\0\0\0").as_bytes());
    [bind, message(b'E', b"\0\0\0\0\0"), message(b'S', b"")].concat()
}

#[test]
fn idle_clients_and_servers_move_and_nothing_is_reopened() {
    let mut line = Line::start(ONE);
    let clients: Vec<_> = (0..600).map(|_| line.knock("d", "u0")).collect();
    line.run_for(TICK);
    clients.iter().for_each(|&client| assert!(line.heard(client).ends_with('Z')));
    for old in 0..3 {
        line.replace(ONE);
        assert!(line.has_finished(old) && line.processes[old].rig.node.is_empty());
        assert_eq!(line.processes[old + 1].rig.node.clients(), 600);
    }
    clients.iter().step_by(50).for_each(|&client| assert_eq!(line.ask(client, "SELECT"), ROW));
    assert_eq!(line.network.dialled.len(), 1);
}

#[test]
fn a_transaction_stays_until_it_ends_and_counts_meanwhile() {
    let mut line = Line::start(ONE);
    let holder = line.holder();
    line.replace(ONE);
    let newcomer = line.client();
    assert_eq!(line.ask(newcomer, "SELECT"), "");
    assert_eq!((line.ask(holder, "SELECT").as_str(), line.holder_of(holder)), (ROW, Some(0)));
    assert!(!line.has_finished(0));

    assert_eq!((line.ask(holder, "COMMIT").as_str(), line.holder_of(holder)), ("CZ", Some(1)));
    assert_eq!(line.heard(newcomer), ROW);
    assert!(line.has_finished(0));
    assert_eq!(line.network.dialled.len(), 1);
}

#[test]
fn shared_limits_and_client_limits_count_what_the_old_process_holds() {
    let lines = "max_user_connections = 1\nmax_client_conn = 2\n";
    let mut line = Line::start(lines);
    let holder = line.holder();
    line.replace(lines);
    let other = line.knock("e", "u0");
    let third = line.knock("d", "u0");
    line.run_for(seconds(1));
    assert_eq!(line.heard(other), "");
    assert_eq!(line.heard(third), "53300: no more connections allowed (max_client_conn)");

    line.with(0, |rig| rig.hang_up(holder));
    line.run_for(seconds(1));
    assert!(line.heard(other).ends_with('Z'));
    assert_eq!((line.most_servers, line.processes[1].rig.node.clients()), (1, 1));
}

#[test]
fn waiters_keep_their_order_and_their_time() {
    let lines = "default_pool_size = 1\nquery_wait_timeout = 10\n";
    let mut line = Line::start(lines);
    let (holder, clients) = (line.holder(), [(); 4].map(|()| line.client()));
    line.ask(clients[3], "too late");
    line.run_for(seconds(5));
    [2, 0, 1].into_iter().for_each(|number| drop(line.ask(clients[number], &number.to_string())));
    line.replace(lines);
    line.run_for(seconds(5));
    assert!(line.heard(clients[3]).starts_with("53300: query_wait_timeout"));
    line.ask(holder, "COMMIT");
    assert_eq!(line.queries(), ["BEGIN", "COMMIT", "2", "0", "1"]);
}

#[test]
fn statements_follow_on_both_sides() {
    let mut line = Line::start(ONE);
    let client = line.client();
    assert_eq!(
        [prepare("s", "SELECT 1"), prepare("", "SELECT 2")].map(|batch| line.say(client, &batch)),
        ["1Z", "1Z"]
    );
    line.replace(ONE);
    assert_eq!(line.say(client, &[execute("s"), execute("")].concat()), "2DCZ2DCZ");
    let parsed =
        |line: &Line| line.sockets[line.servers()[0]].server.as_ref().unwrap().backend.parsed.clone();
    assert_eq!(parsed(&line), ["SELECT 1", "SELECT 2"], "the server has both already");

    line.command(1, Command::Reconnect(None));
    assert_eq!(line.say(client, &[execute("s"), execute("")].concat()), "2DCZ2DCZ");
    assert_eq!(parsed(&line), ["SELECT 1", "SELECT 2"], "a new one gets them");
}

#[test]
fn a_session_or_a_pin_moves_with_its_server() {
    for (lines, sql) in [("pool_mode = session\n", "SELECT"), ("", "CREATE TEMP TABLE t ()")] {
        let lines = format!("{ONE}{lines}");
        let mut line = Line::start(&lines);
        let (tied, other) = (line.client(), line.client());
        assert_eq!(line.ask(tied, sql), ROW);
        line.replace(&lines);
        assert!(line.has_finished(0));
        assert_eq!(line.ask(other, "SELECT"), "");
        assert_eq!(line.ask(tied, "SELECT"), ROW);
        assert_eq!(line.heard(other), "");

        line.with(1, |rig| rig.hang_up(tied));
        line.run_for(TICK * 10);
        assert_eq!(line.heard(other), ROW);
        assert!(line.queries().contains(&"DISCARD ALL"));
    }
}

#[test]
fn a_pipeline_that_never_pauses_is_brought_to_a_quiet_point() {
    for lines in ["", "pool_mode = session\n"] {
        let mut line = Line::start(lines);
        let client = line.client();
        line.set_stuck(true);
        line.write(client, &query("SELECT"));
        line.replace(lines);
        line.run_for(TICK * 10);
        line.write(client, &query("SELECT"));
        line.are_links_slow = true;
        line.set_stuck(false);
        line.settle();
        assert_eq!((line.heard(client).as_str(), line.holder_of(client)), (ROW, None));
        line.are_links_slow = false;
        assert_eq!(line.say(client, b""), ROW);
    }
}

#[test]
fn a_login_that_is_under_way_ends_in_the_new_process() {
    let mut line = Line::start(ONE);
    let holder = line.holder();
    let waiting = line.with(0, |rig| rig.connect(0, "d", "u0", "work_mem\x001MB\0"));
    let packet = startup("d", "u0", "");
    let slow = line.with(0, |rig| rig.accept(1, OWNER, &packet[..9]));
    line.replace(ONE);
    line.ask(holder, "COMMIT");
    assert!(line.heard(waiting).ends_with("KZ") && !line.has_finished(0));
    assert!(line.say(slow, &packet[9..]).ends_with("KZ"));
    assert!(line.has_finished(0) && line.holder_of(slow) == Some(1));
}

#[test]
fn a_login_in_the_old_process_is_looked_up_by_the_new_one() {
    let lines = "auth_type = plain\nauth_user = u0\nauth_query = SECRET\nmax_db_connections = 1\n";
    for is_queued in [false, true] {
        let mut line = Line::start(lines);
        let (holder, packet) = (line.knock("d", "known"), startup("d", "known", ""));
        line.settle();
        assert!(line.say(holder, &message(b'p', b"secret\0")).ends_with("KZ"));
        assert_eq!(line.ask(holder, "BEGIN"), "CZ");
        let (first, rest) = packet.split_at(if is_queued { packet.len() } else { 9 });
        let client = line.with(0, |rig| rig.accept(1, OWNER, first));
        line.replace(lines);
        assert_eq!(line.say(client, rest), "");
        assert_eq!([line.ask(holder, "COMMIT"), line.heard(client)], ["CZ", "R"]);
        assert!(line.say(client, &message(b'p', b"secret\0")).ends_with("KZ"));
        assert!(line.has_finished(0) && line.most_servers == 1);
    }
}

#[test]
fn a_cancel_finds_its_client_in_any_process_of_a_chain() {
    let mut line = Line::start(ONE);
    let (running, queued) = (line.client(), line.client());
    line.set_stuck(true);
    line.ask(running, "SELECT");
    line.replace(ONE);
    line.replace(ONE);
    for at in 0..3 {
        assert_eq!(line.ask(queued, "SELECT"), "");
        let cancels = [running, queued].map(|client| line.cancel_at(at, client));
        line.settle();
        assert_eq!((line.heard(queued).as_str(), line.network.cancelled.len()), (CANCELLED, at + 1));
        assert!(cancels.iter().all(|&cancel| line.sockets[cancel].is_closed));
    }
    assert!(!line.has_finished(0) && !line.has_finished(1));
    line.set_stuck(false);
    assert_eq!(line.say(running, b""), ROW);
    assert!(line.has_finished(0) && line.has_finished(1) && line.holder_of(running) == Some(2));
}

#[test]
fn a_cancel_waits_for_a_client_that_is_between_processes() {
    for at in 0..2 {
        let mut line = Line::start(ONE);
        let (_holder, queued) = (line.holder(), line.client());
        line.ask(queued, "SELECT");
        line.begin_replacing(ONE, 1);
        line.are_links_slow = true;
        let cancel = line.cancel_at(at, queued);
        line.settle();
        assert!(!line.sockets[cancel].is_closed && line.holder_of(queued).is_none());
        line.are_links_slow = false;
        assert_eq!(line.say(queued, b""), CANCELLED);
        assert!(line.sockets[cancel].is_closed);
    }
}

#[test]
fn another_configuration_counts_as_a_reload() {
    let mut line = Line::start("[databases]\nd = host=192.0.2.1\ngone = host=192.0.2.1\n");
    let (client, homeless, holder) = (line.client(), line.client_of("gone"), line.holder());
    line.replace("[databases]\nd = host=192.0.2.2\n");
    assert!(line.heard(homeless).starts_with("57P01: terminating connection because a reload has removed"));
    assert_eq!((line.ask(client, "SELECT").as_str(), line.ask(holder, "COMMIT").as_str()), (ROW, "CZ"));
    let hosts: Vec<_> =
        line.servers().iter().map(|&id| &line.sockets[id].server.as_ref().unwrap().host).collect();
    assert_eq!(hosts, ["192.0.2.2"]);
}

#[test]
fn pauses_and_consoles_move_and_commands_cover_the_old_process() {
    let lines = "admin_users = u0\n";
    let mut line = Line::start(lines);
    let (console, holder, paused) = (line.client_of("pgbouncer"), line.holder(), line.client_of("p"));
    assert_eq!(line.say(console, &prepare("s", "RESUME p")), "1Z");
    assert_eq!([line.ask(console, "PAUSE p"), line.ask(console, "DISABLE x")], ["CZ", "CZ"]);
    line.replace(lines);
    let refused = line.knock("x", "u0");
    assert_eq!(line.ask(paused, "SELECT"), "");
    assert_eq!(line.heard(refused), "57P03: database \"x\" is disabled");
    assert_eq!((line.say(console, &execute("s")).as_str(), line.heard(paused).as_str()), ("2CZ", ROW));

    assert_eq!(line.ask(console, "PAUSE d"), "");
    line.command(1, Command::Kill(Some("d".into())));
    assert!(line.heard(holder).starts_with("57P01: terminating connection due to administrator command"));
    assert_eq!(line.say(console, b""), "CZ");
}

#[test]
fn a_shutdown_of_either_process_waits_for_the_old_one_s_transaction() {
    for stopped in 0..2 {
        let mut line = Line::start("");
        let holder = line.holder();
        line.replace("");
        line.command(stopped, Command::Shutdown(Some(Shutdown::WaitForServers)));
        assert!(!line.processes[0].has_listeners && !line.processes[1].rig.workers[0].is_finished());
        let heard = line.ask(holder, "COMMIT");
        assert_eq!(
            heard,
            ["CZ", "CZ57P01: terminating connection because the pooler is shutting down"][stopped]
        );
        assert!(line.has_finished(0));
    }
}

#[test]
fn the_new_process_s_shutdown_timeout_ends_the_old_one_s_transaction() {
    let mut line = Line::start("");
    let holder = line.holder();
    line.replace("shutdown_timeout = 2\n");
    line.command(1, Command::Shutdown(Some(Shutdown::WaitForClients)));
    line.run_for(seconds(4));
    assert!(line.heard(holder).ends_with("shutdown_timeout has passed"));
    assert!(line.has_finished(0) && line.processes[1].rig.workers[0].is_finished());
}

#[test]
fn the_new_process_counts_on_from_the_old_one_s_statistics() {
    let mut line = Line::start("");
    let client = line.client();
    (0..3).for_each(|_| drop(line.ask(client, "SELECT")));
    line.sockets[client].has_tls = true;
    line.replace("");
    line.replace("");
    line.ask(client, "SELECT");
    let census = line.with(2, |rig| {
        rig.drive_node(|node, now| _ = node.ask_census(now));
        rig.settle();
        rig.node.poll_request()
    });
    let Some(pgshoal_core::NodeRequest::Census(_, census)) = census else { panic!("no census") };
    let page = pgshoal_core::Exporter::default().render(&census);
    let counts = page.lines().filter(|line| line.starts_with("pgshoal_transaction_duration_seconds_count"));
    assert_eq!(counts.map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()).sum::<u32>(), 4);
    let census = format!("{census:?}");
    assert_eq!(census.matches("LingeringRow").count(), 1, "only the first process relays");
    assert!(census.contains("LingeringRow { pid: 100,") && census.contains("relays: 1"));
}

#[test]
fn a_command_is_answered_only_once_every_older_process_has_acted_on_it() {
    let lines = "admin_users = u0\n";
    let mut line = Line::start(lines);
    let (holder, console) = (line.holder(), line.client_of("pgbouncer"));
    (0..2).for_each(|_| line.replace(lines));
    line.are_links_slow = true;
    assert_eq!(line.ask(console, "KILL d"), "");
    line.are_links_slow = false;
    assert_eq!(line.say(console, b""), "CZ");
    assert!(line.heard(holder).starts_with("57P01"));
}

#[test]
fn a_stale_server_whose_cancel_is_on_its_way_is_closed_and_not_handed_over() {
    let mut line = Line::start(ONE);
    let holder = line.holder();
    line.command(0, Command::Reconnect(None));
    line.replace(ONE);
    line.set_stuck(true);
    line.ask(holder, "COMMIT");
    line.network.keeps_cancels_open = true;
    line.cancel_at(1, holder);
    line.settle();
    line.set_stuck(false);
    assert_eq!(line.say(holder, b""), "CZ");
    assert_eq!(line.holder_of(holder), Some(1));
}

#[test]
fn the_name_of_an_inherited_server_is_still_looked_up() {
    let lines = "dns_max_ttl = 1\n[databases]\nd = host=db";
    let mut line = Line::start(lines);
    line.network.names.insert("db", vec!["192.0.2.1"]);
    let client = line.client();
    line.replace(lines);
    line.network.names.insert("db", vec!["192.0.2.2"]);
    line.run_for(seconds(2));
    assert_eq!(line.ask(client, "SELECT"), ROW);
    assert_eq!(line.network.dialled, ["192.0.2.1", "192.0.2.2"]);
}

#[test]
fn the_old_process_calls_off_its_connects() {
    let mut line = Line::start(ONE);
    line.network.faults.insert("192.0.2.1", Fault::Silent);
    let client = line.knock("d", "u0");
    line.run_for(TICK);
    line.replace("default_pool_size = 1\n[databases]\nd = host=192.0.2.2");
    line.run_for(TICK);
    assert!(line.has_finished(0) && line.heard(client).ends_with('Z'));
}
