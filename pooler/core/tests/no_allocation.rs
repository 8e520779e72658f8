//! Once its buffers have grown, a worker allocates nothing for a transaction.

mod rig;

use std::time::Duration;

use pgshoal_core::Mark;
use pgshoal_core::config::Config;
use rig::wire::{message, messages, query};
use rig::{Rig, SocketId};

/// Enough for every periodic report and timer of a busy pool to come round several times.
const ROUNDS: usize = 300;

fn extended() -> Vec<u8> {
    let bodies: [&[u8]; 5] = [b"\0SELECT 1\0\0\0", &[0; 8], b"P\0", &[0; 5], b""];
    b"PBDES".iter().zip(bodies).flat_map(|(&tag, body)| message(tag, body)).collect()
}

/// Each client sends each request, all of them before any is answered.
fn round(rig: &mut Rig, clients: &[SocketId], requests: &[Vec<u8>], query_time: Duration) {
    for request in requests {
        clients.iter().for_each(|&client| rig.write(client, request));
        rig.advance(query_time);
        rig.settle();
        for &client in clients {
            assert_eq!(messages(&rig.take(client)).last().map(|(tag, _)| tag), Some(b'Z'));
        }
    }
}

/// Returns how many letters the steady state took.
#[track_caller]
fn assert_steady(config: Config, clients: usize, requests: &[Vec<u8>], query_time: Duration) -> u64 {
    let mut rig = Rig::new(config, 1);
    let clients: Vec<_> = (0..clients).map(|_| rig.log_in(0)).collect();
    (0..ROUNDS).for_each(|_| round(&mut rig, &clients, requests, query_time));
    assert_ne!(rig.allocations, 0, "logging in allocates, so nothing is being counted");
    (rig.allocations, rig.letters_delivered) = (0, 0);
    (0..ROUNDS).for_each(|_| round(&mut rig, &clients, requests, query_time));
    assert_eq!(rig.allocations, 0);
    rig.letters_delivered
}

const QUICK: Duration = Duration::from_micros(100);
const SLOW: Duration = Duration::from_millis(20);

#[test]
fn a_client_that_finds_a_server_costs_no_allocation_and_no_mail() {
    let block = vec![query("BEGIN"), query("SELECT 1"), extended(), query("COMMIT")];
    for requests in [vec![query("SELECT 1")], vec![extended()], vec![query(&"x".repeat(20_000))], block] {
        assert_eq!(assert_steady(rig::config(20), 1, &requests, QUICK), 0);
    }
}

#[test]
fn running_a_prepared_statement_costs_no_allocation() {
    let mut rig = Rig::new(rig::config(2), 1);
    let clients: Vec<_> = (0..20).map(|_| rig.log_in(0)).collect();
    round(&mut rig, &clients, &[[message(b'P', b"s\0SELECT 1\0\0\0"), message(b'S', b"")].concat()], QUICK);
    let run = [[message(b'B', b"\0s\0\0\0\0\0\0\0"), message(b'E', &[0; 5]), message(b'S', b"")].concat()];
    (0..ROUNDS).for_each(|_| round(&mut rig, &clients, &run, QUICK));
    assert_ne!(std::mem::take(&mut rig.allocations), 0, "preparing allocates, so nothing is being counted");
    (0..ROUNDS).for_each(|_| round(&mut rig, &clients, &run, QUICK));
    assert_eq!(rig.allocations, 0);
}

#[test]
fn clients_with_carried_settings_cost_no_allocation() {
    let mut rig = Rig::new(rig::config(2), 1);
    let clients: Vec<_> = (0..20).map(|_| rig.log_in(0)).collect();
    round(&mut rig, &clients, &[query("SET app.tenant = 1")], QUICK);
    let requests = [query("SELECT 1"), extended(), query("UPDATE templates SET set_count = 1; SELECT 1")];
    (0..ROUNDS).for_each(|_| round(&mut rig, &clients, &requests, QUICK));
    assert_ne!(std::mem::take(&mut rig.allocations), 0, "a probe allocates, so nothing is being counted");
    let replays = rig.marks().count(Mark::SettingsReplayed);
    (0..ROUNDS).for_each(|_| round(&mut rig, &clients, &requests, QUICK));
    assert_eq!(rig.allocations, 0);

    let stranger = rig.log_in(0);
    round(&mut rig, &[stranger], &requests, QUICK);
    let marks = rig.workers[0].marks();
    assert_eq!([Mark::StateProbed, Mark::ClientPinned].map(|mark| marks.count(mark)), [20, 0]);
    assert_eq!(marks.count(Mark::SettingsReplayed) - replays, 1, "only the stranger has other settings");
}

#[test]
fn queueing_for_a_full_pool_costs_no_allocation_and_no_mail() {
    for query_time in [QUICK, SLOW] {
        assert_eq!(assert_steady(rig::config(2), 20, &[query("SELECT 1"), extended()], query_time), 0);
    }
}

#[test]
fn queueing_behind_a_shared_limit_costs_mail_but_no_allocation() {
    for query_time in [QUICK, SLOW] {
        let config = Config { max_db_connections: 2, ..rig::config(20) };
        assert_ne!(assert_steady(config, 20, &[query("SELECT 1"), extended()], query_time), 0);
    }
}
