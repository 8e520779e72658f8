//! A hand-over while hosts are watched.

use super::line::{Line, config};
use crate::cluster::{A, B, C, ini};
use crate::rig::cluster::Member;
use crate::rig::network::Fault;
use crate::stage::{ROW, seconds};

impl Line {
    /// A is the primary.
    fn cluster(lines: &str) -> Self {
        let mut line = Self::start(lines);
        let member =
            |host| (host, Member { is_standby: host != A, timeline: 1, position: 10, ..Member::default() });
        line.network.members.extend([A, B, C].map(member));
        line
    }

    fn hosts_that_ran(&mut self, sql: &str) -> Vec<String> {
        self.with(0, |rig| rig.hosts_that_ran(sql).into_iter().map(String::from).collect())
    }
}

#[test]
fn a_transaction_in_an_older_process_is_cut_off_when_its_primary_is_superseded() {
    for replacements in 1..=2 {
        let lines = ini("primary pool_size=1", "");
        let mut line = Line::cluster(&lines);
        let (waiter, holder) = (line.client(), line.holder());
        (0..replacements).for_each(|_| line.replace(&lines));
        line.with(0, |rig| rig.promote(B, 2));
        line.run_for(seconds(1));
        assert!(line.heard(holder).starts_with("08006: the server's host no longer fits"));
        assert_eq!(
            (line.ask(waiter, "INSERT").as_str(), line.hosts_that_ran("INSERT")),
            (ROW, vec![B.into()])
        );
        line.with(0, |rig| rig.hang_up(holder));
        line.settle();
        assert!(line.has_finished(0));
    }
}

#[test]
fn the_old_process_does_not_take_a_standby_for_lagging_because_it_no_longer_looks() {
    let lines = ini("standby pool_mode=session", "max_replica_lag = 2");
    let mut line = Line::cluster(&lines);
    let session = line.holder();
    line.replace(&lines);
    line.run_for(seconds(60));
    assert_eq!([line.ask(session, "COMMIT"), line.ask(session, "SELECT")], ["CZ", ROW]);
    assert!(line.has_finished(0));
}

#[test]
fn the_new_process_knows_the_timeline_of_a_host_that_is_down() {
    let lines = ini("primary", "");
    let mut line = Line::cluster(&lines);
    let client = line.client();
    line.with(0, |rig| rig.promote(B, 2));
    line.run_for(seconds(1));
    line.with(0, |rig| rig.crash(B));
    line.run_for(seconds(1));
    line.replace(&lines);
    assert_eq!(line.ask(client, "INSERT"), "");
    line.run_for(seconds(5));
    line.network.faults.remove(B);
    line.run_for(seconds(1));
    assert_eq!((line.heard(client).as_str(), line.hosts_that_ran("INSERT")), (ROW, vec![B.into()]));
}

#[test]
fn a_silent_host_does_not_hold_up_the_connects_of_the_new_process() {
    let lines = ini("primary", "");
    let mut line = Line::cluster(&lines);
    let (client, _holder) = (line.client(), line.holder());
    line.network.faults.insert(C, Fault::Silent);
    line.replace(&lines);
    assert_eq!(line.ask(client, "INSERT"), ROW);
}

#[test]
fn a_server_keeps_its_host_when_the_new_process_lists_them_in_another_order() {
    let lines = ini("primary pool_mode=session", "");
    let mut line = Line::cluster(&lines);
    let session = line.client();
    assert_eq!(line.ask(session, "SELECT"), ROW);
    line.replace(&lines.replace(&format!("{A},{B}"), &format!("{B},{A}")));
    line.run_for(seconds(1));
    assert_eq!(line.ask(session, "SELECT"), ROW);
}

#[test]
fn work_is_spread_over_inherited_servers() {
    let lines = ini("standby pool_size=2", "");
    let mut line = Line::cluster(&lines);
    let clients = [line.holder(), line.holder()];
    clients.iter().for_each(|&client| assert_eq!(line.ask(client, "COMMIT"), "CZ"));
    line.begin_replacing(&lines, 1);
    (0..4).for_each(|_| assert_eq!(line.ask(clients[0], "SELECT 1"), ROW));
    let mut hosts = line.hosts_that_ran("SELECT 1");
    hosts.sort();
    assert_eq!(hosts, [B, B, C, C]);
}

#[test]
fn monitors_that_an_older_process_has_dismissed_count_until_they_are_gone() {
    let limits = "max_user_connections = 7\nserver_close_timeout = 60";
    let lines = ini("primary", limits);
    let mut line = Line::cluster(&lines);
    line.holder();
    line.set_stuck(true);
    for lines in [&format!("{limits}\n[databases]\nd = host={A},{B},{C}"), &lines] {
        line.with(0, |rig| rig.reload_to(config(lines)));
    }
    line.run_for(seconds(1));
    line.set_stuck(true);
    assert_eq!(line.servers().len(), 7);
    line.replace(&lines);
    line.run_for(seconds(1));
    assert_eq!(line.servers().len(), 7);
}
