//! `LISTEN` through the connection that a pool's listeners share.

use super::line::Line;
use crate::rig::SocketId;
use crate::rig::wire::{message, messages, query};
use crate::stage::{ROW, TICK, seconds};

impl Line {
    pub(super) fn listener(&mut self, channel: &str) -> SocketId {
        let client = self.client();
        assert_eq!(self.ask(client, &format!("LISTEN {channel}")), "CZ");
        client
    }

    pub(super) fn hubs(&self) -> Vec<SocketId> {
        let is_hub = |&id: &SocketId| {
            self.sockets[id]
                .server
                .as_ref()
                .unwrap()
                .backend
                .queries
                .iter()
                .any(|sql| sql.starts_with("LISTEN \""))
        };
        self.servers().into_iter().filter(is_hub).collect()
    }

    pub(super) fn notify(&mut self, channel: &str, payload: &str) {
        let bytes = message(b'A', format!("\0\0\0\0{channel}\0{payload}\0").as_bytes());
        self.hubs().into_iter().for_each(|hub| self.write(hub, &bytes));
    }

    pub(super) fn payloads(&mut self, client: SocketId) -> String {
        let bytes = self.take(client);
        let bodies = messages(&bytes).filter(|&(tag, _)| tag == b'A');
        bodies.map(|(_, body)| str::from_utf8(&body[4..]).unwrap().split('\0').nth(1).unwrap()).collect()
    }
}

#[test]
fn a_listener_in_a_transaction_gets_all_that_three_processes_heard() {
    let mut line = Line::start("");
    let (idle, busy) = (line.listener("c"), line.listener("c"));
    assert_eq!(line.ask(busy, "BEGIN"), "CZ");
    for payload in ["1", "2"] {
        line.notify("c", payload);
        line.replace("");
    }
    line.notify("c", "3");
    line.write(busy, &query("COMMIT"));
    line.run_for(TICK * 10);
    line.notify("c", "4");
    line.run_for(TICK);
    assert_eq!([idle, busy].map(|client| line.payloads(client)), ["1234", "1234"]);
    assert!(line.has_finished(0) && line.has_finished(1) && line.hubs().len() == 1);
}

#[test]
fn a_new_listener_waits_for_the_old_hub_and_shares_it() {
    let mut line = Line::start("");
    let old = line.listener("c");
    line.begin_replacing("", 3);
    line.are_links_slow = true;
    let new = line.client();
    assert_eq!(line.ask(new, "LISTEN c"), "");
    line.are_links_slow = false;
    assert_eq!(line.say(new, b""), "CZ");
    line.notify("c", "1");
    line.run_for(TICK);
    assert_eq!(
        ([old, new].map(|client| line.payloads(client)), line.hubs().len()),
        (["1".into(), "1".into()], 1)
    );

    [old, new].into_iter().for_each(|client| line.with(1, |rig| rig.hang_up(client)));
    line.run_for(seconds(2));
    assert_eq!(line.hubs(), []);
}

#[test]
fn a_listen_that_finds_its_hub_gone_follows_it_and_is_not_pinned() {
    let lines = "session_state = strict\n";
    let mut line = Line::start(lines);
    let (_first, second) = (line.listener("c"), line.client());
    line.begin_replacing(lines, 1);
    line.with(0, |rig| {
        // Only the worker with the hub has heard of the hand-over.
        rig.deliver(0);
        rig.write(second, &query("LISTEN d"));
    });
    assert_eq!(line.say(second, b""), "CZ");
    line.notify("d", "1");
    line.run_for(TICK);
    assert_eq!(line.payloads(second), "1");
}

#[test]
fn a_listener_is_closed_rather_than_left_with_a_gap() {
    for is_flooded in [true, false] {
        let mut line = Line::start("");
        let (client, quiet) = (line.listener("c"), line.listener("q"));
        assert_eq!([line.ask(client, "BEGIN"), line.ask(quiet, "BEGIN")], ["CZ", "CZ"]);
        line.replace("");
        match is_flooded {
            true => (0..600).for_each(|_| line.notify("c", &"x".repeat(7900))),
            false => line.kill(1),
        }
        assert!(
            line.ask(client, "COMMIT")
                .contains("08006: terminating connection because notifications may have been lost")
        );
        assert_eq!(line.ask(quiet, "SELECT") == ROW && line.ask(quiet, "COMMIT") == "CZ", is_flooded);
    }
}

#[test]
fn a_hub_that_arrives_does_not_take_the_only_slot() {
    let mut line = Line::start("");
    let (listener, client) = (line.listener("c"), line.client());
    line.replace("max_db_connections = 1\n");
    assert!(line.heard(listener).starts_with("08006"));
    assert_eq!(line.ask(client, "SELECT"), ROW);
}
