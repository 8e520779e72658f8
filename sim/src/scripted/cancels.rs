use std::time::Duration;

use pgshoal_core::Mark;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::pair::{HOUR, MS, Pair};
use crate::postgres::Options;
use crate::postgres::Statement::{Begin, Echo, Rollback, Sleep, Write};
use crate::scenario::micros;
use crate::wire;

fn slow_to_cancel(workers: u16, settings: &str, delay: Duration) -> Pair {
    Pair::with_postgres(workers, settings, Options { cancel_delay: delay..delay, ..Options::default() })
}

#[test]
fn a_late_cancel_keeps_its_server_from_the_next_client() {
    let mut pair = slow_to_cancel(2, "", 50 * MS);
    let (first, next) = (pair.log_in(0), pair.log_in(1));
    pair.query(first, &[Sleep(10 * MS)]);
    pair.run_for(MS);
    let key = pair.key(first);
    let requester = pair.cancel(1, &key);
    pair.query(next, &[Sleep(100 * MS)]);
    pair.run_for(40 * MS);
    assert_eq!((pair.heard(first), pair.heard(requester)), ("TDCZ".into(), String::new()));
    pair.run_for(200 * MS);
    assert_eq!((pair.heard(next), pair.heard(requester)), ("TDCZ".into(), ".".into()));
    assert_eq!((pair.marks(Mark::ServerHeldForCancel), pair.logins().len()), (1, 1));
}

#[test]
fn a_server_whose_cancel_is_never_confirmed_is_closed() {
    let mut pair = slow_to_cancel(1, "cancel_wait_timeout = 0.1", 500 * MS);
    let (first, next) = (pair.log_in(0), pair.log_in(0));
    pair.query(first, &[Sleep(10 * MS)]);
    pair.run_for(MS);
    let key = pair.key(first);
    pair.cancel(0, &key);
    pair.query(next, &[Sleep(1000 * MS)]);
    pair.run_for(2000 * MS);
    assert_eq!((pair.heard(next), pair.logins().len()), ("TDCZ".into(), 2));
}

#[test]
fn a_queued_batch_is_refused_up_to_its_sync_and_the_next_one_runs() {
    let mut pair = Pair::new(1, "");
    let (holder, queued) = (pair.log_in(0), pair.log_in(0));
    pair.ask(holder, &[Begin]);
    pair.execute(queued, &Write);
    pair.run_for(MS);
    let key = pair.key(queued);
    pair.cancel(0, &key);
    pair.run_for(MS);
    assert_eq!(pair.heard(queued), "E(57014)");
    pair.execute(queued, &Write);
    pair.send(queued, wire::sync);
    pair.query(queued, &[Echo]);
    pair.ask(holder, &[Rollback]);
    assert_eq!((pair.heard(queued), pair.committed_writes()), ("ZTDCZ".into(), 0));
}

#[test]
fn what_is_pipelined_behind_a_cancelled_request_and_a_batch_that_needs_no_server_still_runs() {
    let mut pair = Pair::new(1, "prepare_wait_timeout = 0.01");
    let (holder, queued) = (pair.log_in(0), pair.log_in(0));
    pair.ask(holder, &[Begin]);
    for name in ["first", "second"] {
        let sql = pair.sql(queued, &Echo);
        pair.send(queued, |out| wire::parse(out, name, &sql));
        pair.send(queued, wire::sync);
        pair.query(queued, &[Echo]);
    }
    pair.run_for(12 * MS);
    let key = pair.key(queued);
    pair.cancel(0, &key);
    pair.run_for(MS);
    assert_eq!(pair.heard(queued), "1ZE(57014)Z1Z");
    pair.ask(holder, &[Rollback]);
    assert_eq!(pair.heard(queued), "TDCZ");
}

#[test]
fn cancelling_a_queued_begin_does_not_commit_what_was_pipelined_behind_it() {
    let mut pair = Pair::new(1, "");
    let (holder, queued) = (pair.log_in(0), pair.log_in(0));
    pair.ask(holder, &[Begin]);
    pair.ask(queued, &[Begin, Write]);
    let key = pair.key(queued);
    pair.cancel(0, &key);
    pair.run_for(MS);
    pair.ask(holder, &[Rollback]);
    assert_eq!((pair.heard(queued), pair.committed_writes()), ("E(57014)ZE(57014).".into(), 0));
}

#[test]
fn a_cancel_during_the_replay_of_settings_spares_the_replay() {
    let mut pair =
        Pair::with_postgres(1, "", Options { running_time: MS * 20..MS * 20, ..Options::default() });
    let client = pair.log_in_with(0, &[("application_name", "report")]);
    pair.ask(client, &[HOUR]);
    let key = pair.key(client);
    pair.cancel(0, &key);
    pair.run_for(100 * MS);
    assert_eq!((pair.heard(client), pair.cancelled()), ("E(57014)Z".into(), vec![]));
    assert_eq!(pair.marks(Mark::CancelDuringReplay), 1);
}

#[derive(Clone, Debug)]
enum Key {
    Right,
    FlippedBit(usize),
    Resized(usize),
    OfDepartedClient,
}

fn keys() -> impl Strategy<Value = Key> {
    let wrong = prop_oneof![
        (0..62usize).prop_map(Key::FlippedBit),
        (9..40usize).prop_map(Key::Resized),
        Just(Key::OfDepartedClient)
    ];
    prop_oneof![Just(Key::Right), wrong]
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// The sender's query runs from 0 to 4 ms, or waits for the bystander's first. The bystander always has one.
    #[test]
    fn a_cancel_hits_its_sender_or_nobody(
        (workers, owner, other, landing) in (1..5u16).prop_flat_map(|n| (Just(n), 0..n, 0..n, 0..n)),
        key in keys(),
        hops in 0..4u8,
        peer_id in prop_oneof![Just(0u16), 1..16384u16],
        is_queued: bool,
        (sent_after, cancel_delay, mail_delay) in (0..4000u64, 0..3000u64, 0..100u64),
    ) {
        let mut pair = slow_to_cancel(workers, &format!("peer_id = {peer_id}"), Duration::from_micros(cancel_delay));
        let (departed, sender, bystander) = (pair.log_in(owner), pair.log_in(owner), pair.log_in(other));
        pair.close(departed);
        pair.run_for(MS);
        let mut bytes = pair.key(if matches!(key, Key::OfDepartedClient) { departed } else { sender });
        bytes[7] = (bytes[7] & !3) | hops;
        match key {
            Key::FlippedBit(bit) => bytes[bit / 8] ^= 0x80 >> (bit % 8),
            Key::Resized(length) => bytes.resize(length, 0),
            Key::Right | Key::OfDepartedClient => {}
        }
        pair.weather.mail_delay = micros(0..mail_delay);
        for client in if is_queued { [bystander, sender] } else { [sender, bystander] } {
            pair.query(client, &[Sleep(if client == sender { 4 * MS } else { 30 * MS })]);
            pair.run_for(MS);
        }
        pair.run_for(Duration::from_micros(sent_after));
        let requester = pair.cancel(landing, &bytes);
        pair.run_for(100 * MS);

        prop_assert_eq!((pair.heard(bystander), pair.heard(requester)), ("TDCZ".into(), ".".into()));
        let heard = pair.heard(sender);
        match key {
            Key::Right if is_queued => prop_assert_eq!(heard, "E(57014)Z"),
            Key::Right => prop_assert!(["TDCZ", "TE(57014)Z"].contains(&&*heard), "{heard}"),
            _ => prop_assert_eq!(heard, "TDCZ"),
        }
        prop_assert_eq!(pair.logins().len(), 1);
    }
}
