//! Following the primary.

use std::time::Duration;

use crate::cluster::{A, B, C, ini};
use crate::rig::Rig;
use crate::rig::network::Fault;
use crate::rig::wire::{message, query, startup};
use crate::stage::{ROW, TICK, seconds};

const INTERVAL: Duration = Duration::from_millis(500);
const DROPPED: &str = "the server's host no longer fits target_session_attrs";
/// A ParameterStatus comes ahead of the row.
const WRITABLE_AGAIN: &str = "STDCZ";
const SENT_AWAY: &str =
    "57P01: terminating connection because its server no longer fits target_session_attrs";

#[test]
fn a_waiter_runs_once_on_the_new_primary_within_a_tenth_of_a_second() {
    let mut rig = Rig::cluster("primary", "");
    let (idle, waiter) = (rig.client("d", "u0"), rig.client("d", "u0"));
    let (open, committing) = (rig.holder("d", "u0"), rig.holder("d", "u0"));
    rig.write(committing, &query("COMMIT"));
    rig.crash(A);
    assert_eq!(rig.heard(open), "08006: server closed the connection unexpectedly: No commit was under way.");
    assert!(rig.heard(committing).starts_with("08007"));
    assert_eq!(rig.ask(waiter, "INSERT"), "");
    rig.run_for(seconds(60));
    rig.promote(C, 2);
    rig.run_for(Duration::from_millis(100));
    assert_eq!((rig.heard(waiter).as_str(), rig.hosts_that_ran("INSERT")), (ROW, vec![C]));
    assert_eq!((rig.host_of(idle).as_str(), rig.hosts_that_ran("COMMIT").len()), (C, 0));
}

#[test]
fn a_frozen_primary_that_fills_every_limit_is_left_within_an_interval_of_the_promotion() {
    for phase in (0..500).step_by(99) {
        let mut rig = Rig::cluster("primary pool_size=2 max_db_connections=5", "max_user_connections = 5");
        let (waiter, holders) = (rig.client("d", "u0"), rig.holders(2));
        rig.member(A).is_frozen = true;
        assert_eq!((rig.ask(holders[0], "COMMIT"), rig.ask(waiter, "INSERT")), Default::default());
        rig.run_for(Duration::from_millis(phase));
        rig.promote(B, 2);
        rig.run_for(INTERVAL);
        assert_eq!((rig.heard(waiter).as_str(), rig.hosts_that_ran("INSERT")), (ROW, vec![B]));
        assert!(rig.heard(holders[0]).starts_with(&format!("08007: {DROPPED}")));
        assert!(rig.heard(holders[1]).starts_with(&format!("08006: {DROPPED}")));
    }
}

#[test]
fn a_silent_host_gets_no_work_after_one_timeout_and_loses_its_clients_after_two() {
    let mut rig = Rig::cluster("primary", "");
    let (waiter, holders) = (rig.client("d", "u0"), rig.holders(2));
    rig.commit(&holders[1..]);
    rig.member(A).is_frozen = true;
    rig.run_for(INTERVAL + seconds(5));
    assert_eq!(rig.ask(waiter, "INSERT"), "");
    assert_eq!(rig.heard(holders[0]), "");
    rig.run_for(seconds(5));
    assert!(rig.heard(holders[0]).starts_with("08006"));
    rig.member(A).is_frozen = false;
    assert_eq!((rig.await_news(waiter).as_str(), rig.hosts_that_ran("INSERT")), (ROW, vec![A]));
}

#[test]
fn a_stall_that_passes_breaks_no_transaction() {
    let mut rig = Rig::cluster("primary", "");
    let holder = rig.holder("d", "u0");
    rig.member(A).is_frozen = true;
    rig.run_for(seconds(8));
    rig.member(A).is_frozen = false;
    rig.run_for(seconds(60));
    rig.commit(&[holder]);
}

#[test]
fn a_waiter_whose_server_was_being_checked_goes_to_the_new_primary() {
    let mut rig = Rig::cluster("primary", "server_check_delay = 1");
    let client = rig.client("d", "u0");
    rig.run_for(seconds(2));
    rig.member(A).is_frozen = true;
    assert_eq!(rig.ask(client, "INSERT"), "");
    rig.promote(B, 2);
    assert_eq!(rig.await_news(client), ROW);
    rig.member(A).is_frozen = false;
    rig.settle();
    assert_eq!(rig.hosts_that_ran("INSERT"), [B]);
}

#[test]
fn two_primaries_on_one_timeline_hold_writes_and_the_client_is_told_why() {
    let mut rig = Rig::cluster("read-write query_wait_timeout=10", "");
    let client = rig.client("d", "u0");
    rig.crash(A);
    [B, C].into_iter().for_each(|host| rig.promote(host, 2));
    rig.run_for(INTERVAL);
    rig.write(client, &query("INSERT"));
    let rival = "and no timeline tells which is the newer";
    assert_eq!(
        rig.heard_after(client, seconds(10)),
        format!(
            "53300: query_wait_timeout: No host fits target_session_attrs=read-write: {A}:5432 is unreachable: refused; \
             {B}:5432 is a primary, as is {C}:5432, {rival}; {C}:5432 is a primary, as is {B}:5432, {rival}."
        )
    );
    assert_eq!(rig.hosts_that_ran("INSERT").len(), 0);
}

#[test]
fn a_primary_that_turns_read_only_finishes_transactions_and_then_sends_sessions_away() {
    let mut rig = Rig::cluster("read-write", "[users]\nu1 = pool_mode=session");
    let (holder, busy_session, idle_session) =
        (rig.holder("d", "u0"), rig.holder("d", "u1"), rig.holder("d", "u1"));
    rig.commit(&[idle_session]);
    rig.member(A).is_read_only = true;
    rig.run_for(INTERVAL);
    assert_eq!(rig.heard(idle_session), SENT_AWAY);
    assert_eq!(rig.ask(busy_session, "COMMIT"), format!("CZ{SENT_AWAY}"));
    rig.commit(&[holder]);
    assert_eq!((rig.ask(holder, "INSERT").as_str(), rig.pooled().len()), ("", 0));
    rig.promote(B, 2);
    assert_eq!((rig.await_news(holder).as_str(), rig.hosts_that_ran("INSERT")), (WRITABLE_AGAIN, vec![B]));
}

#[test]
fn a_new_server_is_refused_if_it_has_changed_since_the_monitor_looked() {
    let mut rig = Rig::cluster("primary", "");
    let (client, _holder) = (rig.client("d", "u0"), rig.holder("d", "u0"));
    rig.member(A).is_standby = true;
    assert_eq!(rig.ask(client, "INSERT"), "");
    rig.run_for(seconds(1));
    assert_eq!((rig.heard(client).as_str(), rig.hosts_that_ran("INSERT").len()), ("", 0));
}

#[test]
fn a_restart_is_sat_out_even_by_a_login() {
    let mut rig = Rig::cluster("primary", "");
    let client = rig.client("d", "u0");
    rig.crash(A);
    let (newcomer, heard) = (rig.knock("d", "u1"), rig.ask(client, "INSERT"));
    rig.run_for(seconds(10));
    rig.network.faults.clear();
    rig.member(A).refusal = Some("57P03");
    rig.run_for(seconds(10));
    assert_eq!(heard + &rig.heard(client) + &rig.heard(newcomer), "");
    rig.member(A).refusal = None;
    assert_eq!(rig.await_news(client), ROW);
    assert!(rig.await_news(newcomer).ends_with("KZ"));
}

fn with_name(addresses: &[&'static str]) -> Rig {
    let mut rig = Rig::cluster("any", "");
    rig.reload("[databases]\nd = host=db.test target_session_attrs=read-write");
    rig.network.names.insert("db.test", addresses.into());
    rig
}

#[test]
fn a_name_whose_server_turns_read_only_is_looked_up_until_it_has_moved() {
    let mut rig = with_name(&[A]);
    let client = rig.client("d", "u0");
    rig.member(A).is_read_only = true;
    rig.run_for(INTERVAL);
    assert_eq!((rig.network.lookups.get(), rig.ask(client, "INSERT").as_str()), (2, ""));
    rig.run_for(seconds(3));
    rig.promote(B, 2);
    rig.network.names.insert("db.test", vec![B]);
    assert_eq!((rig.await_news(client).as_str(), rig.hosts_that_ran("INSERT")), (WRITABLE_AGAIN, vec![B]));
}

#[test]
fn a_name_that_leaves_a_silent_server_takes_the_pool_along() {
    let mut rig = with_name(&[A]);
    let (client, holder) = (rig.client("d", "u0"), rig.holder("d", "u0"));
    rig.member(A).is_frozen = true;
    rig.run_for(seconds(6));
    assert_eq!(rig.ask(client, "INSERT"), "");
    rig.promote(B, 2);
    rig.network.names.insert("db.test", vec![B]);
    assert_eq!(rig.await_news(client), ROW);
    assert!(rig.heard(holder).starts_with("08006"));
}

#[test]
fn among_the_addresses_of_a_name_only_the_primarys_gets_work() {
    let mut rig = with_name(&[B, C, A]);
    rig.holders(3);
    assert_eq!(rig.pooled(), [A, A, A]);
}

#[test]
fn monitors_get_and_keep_their_slots_under_a_full_limit() {
    let mut rig = Rig::cluster("primary max_db_connections=5", "");
    let (holders, waiter) = (rig.holders(2), rig.client("d", "u0"));
    assert_eq!(rig.ask(waiter, "BEGIN"), "");
    rig.crash(B);
    rig.run_for(seconds(20));
    assert_eq!((rig.heard(waiter).as_str(), rig.hosts().len()), ("", 4));
    rig.network.faults.clear();
    rig.run_for(INTERVAL);
    assert_eq!((rig.monitors().len(), rig.hosts().len()), (3, 5));
    rig.commit(&holders[..1]);
    assert_eq!(rig.await_news(waiter), "CZ");
}

#[test]
fn a_monitor_that_is_killed_and_then_refused_disturbs_nobody() {
    let mut rig = Rig::cluster("primary", "");
    let (client, server) = (rig.client("d", "u0"), rig.server_ids()[3]);
    rig.member(A).refusal = Some("53300");
    rig.monitors().into_iter().for_each(|monitor| rig.hang_up(monitor));
    rig.run_for(seconds(20));
    assert_eq!((rig.host_of(client).as_str(), rig.server_ids()[0]), (A, server));
}

#[test]
fn a_client_hears_at_once_that_no_monitor_can_log_in() {
    let mut rig = Rig::cluster("primary", "");
    rig.member(A).refusal = Some("28P01");
    rig.network.faults.extend([(B, Fault::Refusing), (C, Fault::Refusing)]);
    let client = rig.knock("d", "u0");
    assert_eq!(rig.heard(client), "28P01: no");
    rig.run_for(TICK);
    assert!(rig.node.is_empty());
}

#[test]
fn a_refusal_of_a_former_user_does_not_delay_the_monitor_of_the_present_one() {
    let mut rig = Rig::cluster("primary user=u1", "");
    rig.client("d", "u0");
    rig.reload(&ini("primary user=u2", ""));
    rig.client("d", "u0");
    rig.run_for(INTERVAL * 2);
    let monitor = rig.monitors().into_iter().find(|&id| rig.server(id).host == B).unwrap();
    rig.member(B).refusal = Some("28P01");
    rig.hang_up(monitor);
    rig.run_for(INTERVAL);
    let servers = rig.sockets.iter().flat_map(|socket| &socket.server);
    let users: Vec<_> = servers.filter(|server| server.host == B).map(|server| &*server.user).collect();
    assert_eq!(users, ["u1", "u1", "u2"]);
}

#[test]
fn a_pause_closes_the_monitors_and_no_work_follows_it_before_they_have_looked() {
    let mut rig = Rig::cluster("primary", "admin_users = u0");
    let (client, console) = (rig.client("d", "u0"), rig.client("pgbouncer", "u0"));
    assert_eq!((rig.ask(console, "PAUSE d").as_str(), rig.hosts().len()), ("CZ", 0));
    rig.write(client, &query("INSERT"));
    rig.promote(C, 2);
    rig.member(C).is_frozen = true;
    rig.run_for(seconds(10));
    assert_eq!(rig.ask(console, "RESUME d"), "CZ");
    rig.run_for(INTERVAL);
    rig.member(C).is_frozen = false;
    assert_eq!((rig.await_news(client).as_str(), rig.hosts_that_ran("INSERT")), (ROW, vec![C]));
}

#[test]
fn a_reload_keeps_the_monitors_that_it_can_and_one_without_a_target_keeps_none() {
    let mut rig = Rig::cluster("primary", "");
    let client = rig.client("d", "u0");
    let servers = rig.server_ids();
    rig.reload(&ini("primary pool_size=7", ""));
    assert_eq!(rig.server_ids(), servers);
    let mut kept = rig.monitors();
    kept.retain(|&id| rig.server(id).host != B);
    rig.reload(&format!("[databases]\nd = host={C},{A} target_session_attrs=standby"));
    assert_eq!((rig.host_of(client).as_str(), rig.monitors()), (C, kept));
    rig.reload(&ini("primary monitor_user=u2", ""));
    assert_eq!(rig.host_of(client), A);
    assert!(rig.monitors().into_iter().map(|id| rig.server(id).user.clone()).eq(["u2"; 3]));
    rig.reload(&format!("[databases]\nd = host={B}"));
    assert_eq!((rig.host_of(client).as_str(), rig.hosts()), (B, vec![B]));
}

#[test]
fn monitors_go_with_the_last_pool_and_the_timelines_stay() {
    let mut rig = Rig::cluster("primary", "server_idle_timeout = 5");
    rig.promote(B, 2);
    let client = rig.client("d", "u0");
    rig.write(client, &message(b'X', b""));
    rig.run_for(seconds(6));
    assert!(rig.node.is_empty() && rig.hosts().is_empty());
    rig.crash(B);
    let (client, console) = (rig.knock("d", "u0"), {
        rig.reload(&ini("primary", "admin_users = u0"));
        rig.client("pgbouncer", "u0")
    });
    assert_eq!(rig.await_news(client), "");
    assert_eq!(rig.ask(console, "RECONNECT d"), "CZ");
    assert!(rig.await_news(client).ends_with("KZ"));
}

#[test]
fn a_monitor_is_not_closed_for_being_idle() {
    let mut rig = Rig::cluster("primary", "server_idle_timeout = 0.1");
    rig.client("d", "u0");
    let monitors = rig.monitors();
    rig.run_for(seconds(5));
    rig.reload(&ini("primary", "server_idle_timeout = 0.1"));
    rig.run_for(TICK);
    assert_eq!((monitors.len(), rig.monitors()), (3, monitors));
}

#[test]
fn a_silent_host_loses_its_clients_even_if_they_leave_its_monitor_no_slot() {
    let mut rig = Rig::cluster("primary", "max_server_connections = 2\nserver_close_timeout = 60");
    let holder = rig.holder("d", "u0");
    rig.member(A).is_frozen = true;
    rig.run_for(INTERVAL + seconds(14));
    assert_eq!(rig.heard(holder), "");
    rig.run_for(INTERVAL + seconds(1));
    assert!(rig.heard(holder).starts_with("08006"));
}

#[test]
fn a_transaction_that_outlasts_its_pool_is_still_cut_off_from_a_deposed_primary() {
    let mut rig = Rig::cluster("primary", "");
    let holder = rig.holder("d", "u0");
    rig.reload(&ini("primary user=u1", ""));
    rig.member(A).is_frozen = true;
    assert_eq!(rig.ask(holder, "COMMIT"), "");
    rig.promote(B, 2);
    rig.run_for(INTERVAL);
    assert!(rig.heard(holder).starts_with(&format!("08007: {DROPPED}")));
    rig.member(A).is_frozen = false;
    rig.run_for(seconds(60));
    assert!(rig.node.is_empty() && rig.hosts().is_empty());
}

#[test]
fn a_proof_that_waits_for_a_deposed_primary_goes_to_the_new_one() {
    let mut rig = Rig::cluster("primary", "");
    rig.client("d", "u0");
    let tls = "client_tls_sslmode = allow\nclient_tls_cert_file = cert\nclient_tls_key_file = key";
    rig.reload(&ini("primary", &format!("auth_type = passthrough\n{tls}")));
    rig.member(A).is_frozen = true;
    let stranger = rig.accept_tls(0);
    rig.write(stranger, &startup("d", "stranger", ""));
    rig.settle();
    rig.write(stranger, &message(b'p', b"secret\0"));
    rig.promote(B, 2);
    rig.run_for(INTERVAL + TICK);
    let servers = rig.sockets.iter().flat_map(|socket| &socket.server);
    let hosts: Vec<_> =
        servers.filter(|server| server.user == "stranger").map(|server| &*server.host).collect();
    assert_eq!(hosts, [A, B]);
}
