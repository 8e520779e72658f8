//! What the loss of a node or a link costs, and what a node without the secret or the right id gets.

use std::time::Duration;

use super::world::{World, event_of};
use super::{A_WHILE, TIMEOUT, config, millis};
use crate::census::PeerState;
use crate::config::Config;
use crate::fleet::Action;

/// Of 36, with shares of 12 and floors of 3.
fn with_the_first_busy(timeout: Option<Duration>) -> (World, Config) {
    let config = Config { peer_loss_timeout: timeout, ..config(1..=3, 36) };
    let mut world = World::of(&config);
    world.set_clients(1, 100);
    world.run_within(36, A_WHILE);
    assert_eq!(world.open(), [30, 0, 0]);
    (world, config)
}

fn make_busy(world: &mut World, ids: &[u16]) {
    ids.iter().for_each(|&id| world.set_clients(id, 100));
}

#[test]
fn survivors_have_their_floors_until_the_timeout_and_their_home_shares_after_it() {
    let (mut world, _) = with_the_first_busy(Some(TIMEOUT));
    world.crash(1);
    make_busy(&mut world, &[2, 3]);
    world.run(TIMEOUT * 3 / 4);
    assert_eq!((world.open(), world.opinion(2, 1).0), (vec![3, 3], PeerState::Silent));
    world.run(TIMEOUT / 4 + millis(20));
    assert_eq!((world.open(), world.opinion(2, 1).0), (vec![12, 12], PeerState::Lost));
}

#[test]
fn a_borrower_that_is_cut_off_lets_go_before_its_lenders_take_back() {
    let (mut world, _) = with_the_first_busy(Some(TIMEOUT));
    world.isolate(1);
    make_busy(&mut world, &[2, 3]);
    world.run_within(36, TIMEOUT / 2 + millis(100));
    assert_eq!(world.open(), [12, 3, 3]);
    world.run_within(36, TIMEOUT / 2);
    assert_eq!(world.open(), [12, 12, 12]);
    world.cuts.clear();
    [2, 3].into_iter().for_each(|id| world.set_clients(id, 0));
    world.run_within(36, A_WHILE * 2);
    assert_eq!(world.open(), [30, 3, 3]);
}

#[test]
fn a_lender_serves_itself_before_others_while_a_silent_node_holds_part_of_its_share() {
    let mut world = World::of(&config(1..=3, 36));
    make_busy(&mut world, &[1, 2]);
    world.run(A_WHILE);
    world.crash(1);
    world.set_clients(3, 7);
    world.run(TIMEOUT / 2);
    assert_eq!(world.open()[1], 7);
}

#[test]
fn a_loan_that_was_taken_back_is_not_confirmed_while_its_permits_are_in_use() {
    let (mut world, _) = with_the_first_busy(Some(TIMEOUT));
    world.host(1).frozen_until = world.now + TIMEOUT + A_WHILE;
    for id in [2, 3] {
        world.pool(id).longest_transaction = Duration::from_secs(1_000_000);
        world.set_clients(id, 12);
    }
    world.run(TIMEOUT + millis(100));
    [2, 3].into_iter().for_each(|id| world.set_clients(id, 0));
    world.pool(1).longest_transaction = Duration::from_secs(1);
    world.run(A_WHILE * 2);
    assert_eq!(world.open(), [12, 12, 12]);
}

#[test]
fn an_answer_that_has_waited_for_a_frozen_borrower_is_of_no_use() {
    let config = config(1..=2, 24);
    let mut world = World::of(&config);
    world.start(1, &Config { peer_loss_timeout: None, ..config });
    world.set_clients(1, 100);
    world.run(A_WHILE);
    while world.host(1).fleet.peers[&2].lender.awaited.is_none() {
        world.run(millis(1));
    }
    world.host(1).frozen_until = world.now + TIMEOUT + millis(500);
    world.run(A_WHILE);
    world.isolate(1);
    world.set_clients(2, 100);
    world.run(TIMEOUT - A_WHILE + millis(600));
    assert_eq!(world.open(), [12, 12]);
}

#[test]
fn a_restarted_borrower_ends_its_loans_and_a_restarted_lender_keeps_them() {
    let (mut world, config) = with_the_first_busy(Some(TIMEOUT));
    let connects = world.pool(1).connects;
    world.start(2, &config);
    world.run_within(36, TIMEOUT * 2);
    assert_eq!((world.open(), world.pool(1).connects), (vec![30, 0, 0], connects));
    make_busy(&mut world, &[2, 3]);
    world.start(1, &config);
    world.set_clients(1, 100);
    world.run_within(36, millis(300));
    assert_eq!(world.open(), [12, 12, 12]);
}

#[test]
fn a_node_that_starts_alone_uses_its_floor_until_the_timeout() {
    let (mut world, config) = with_the_first_busy(Some(TIMEOUT));
    world.isolate(2);
    world.start(2, &config);
    world.set_clients(2, 100);
    world.run_within(36, TIMEOUT - millis(20));
    assert_eq!(world.open()[1], 3);
    world.run_within(36, millis(40));
    assert_eq!(world.open()[1], 12);
}

#[test]
fn without_a_timeout_only_reclaim_or_a_restart_ends_a_loan() {
    let (mut world, config) = with_the_first_busy(None);
    assert_eq!(world.reclaim(2, 1), Err("peer 1 is still answering".into()));
    assert_eq!(world.reclaim(2, 9), Err("no such peer: 9".into()));
    world.isolate(1);
    make_busy(&mut world, &[2, 3]);
    world.run_within(36, Duration::from_secs(100));
    assert_eq!(world.open(), [30, 3, 3]);
    world.crash(1);
    assert_eq!(world.reclaim(2, 1), Ok(()));
    world.run(A_WHILE);
    assert_eq!(world.open(), [12, 3]);
    world.cuts.clear();
    world.start(1, &config);
    world.set_clients(1, 100);
    world.run_within(36, Duration::from_secs(8));
    assert_eq!(world.open(), [12, 12, 12]);
}

#[test]
fn a_node_that_shuts_down_hands_back_at_once() {
    let (mut world, _) = with_the_first_busy(None);
    world.shut_down(1);
    make_busy(&mut world, &[2, 3]);
    world.run(millis(50));
    assert_eq!((world.open(), world.opinion(2, 1).0), (vec![12, 12], PeerState::Left));
}

#[test]
fn a_shorter_timeout_does_not_cut_short_a_loan_whose_borrower_has_not_heard_of_it() {
    for before in [None, Some(TIMEOUT * 8)] {
        let (mut world, _) = with_the_first_busy(before);
        for id in [2, 3] {
            world.cuts.insert((id, 1));
            world.reload(id, &config(1..=3, 36));
            world.set_clients(id, 100);
        }
        world.run_within(36, TIMEOUT * 3);
        assert_eq!(world.open(), [30, 3, 3]);
        world.cuts.clear();
        [2, 3].into_iter().for_each(|id| world.set_clients(id, 0));
        world.run_within(36, TIMEOUT * 3);
        world.crash(1);
        make_busy(&mut world, &[2, 3]);
        world.run(TIMEOUT + millis(20));
        assert_eq!(world.open(), [12, 12]);
    }
}

#[test]
fn a_recorded_session_is_worth_nothing_on_a_new_link_or_on_its_own() {
    let config = config(1..=2, 24);
    let mut world = World::of(&config);
    world.recording = Some(Vec::new());
    world.start(1, &config);
    world.run(A_WHILE);
    // They say that node 1 holds nothing.
    let recorded = world.recording.take().unwrap().into_iter().filter(|(from, ..)| *from == 1);
    let recorded: Vec<_> = recorded.map(|(.., bytes)| bytes).collect();
    let requests: Vec<_> = recorded.iter().filter(|bytes| bytes[12] == b'R' && bytes.len() > 40).collect();
    let proof = recorded.iter().find(|bytes| bytes[12] == b'P' && bytes.len() == 45).unwrap();
    world.set_clients(1, 100);
    world.run(A_WHILE);
    let (seat, now, lender) = (world.new_seat(), world.now, world.host(2));
    let (clock, fleet) = (lender.clock(now), &mut lender.fleet);
    let own_link = fleet.peers[&1].borrower.contact.link.unwrap();
    requests.iter().for_each(|bytes| fleet.handle_link(clock, own_link, event_of(bytes, false)));
    assert!(fleet.poll_action().is_none());
    let opening = recorded.iter().find(|bytes| bytes.len() == 35).unwrap();
    fleet.handle_link(clock, seat, event_of(opening, true));
    [proof].iter().chain(&requests).for_each(|bytes| fleet.handle_link(clock, seat, event_of(bytes, false)));
    let actions: Vec<_> = std::iter::from_fn(|| fleet.poll_action()).collect();
    assert!(
        matches!(actions[..], [Action::Send(..), Action::Close(closed)] if closed == seat),
        "{actions:?}"
    );
    assert_eq!(fleet.status_of(clock, 1).unwrap().lent, 9);
}

/// Over ten seconds.
fn frames_sent(world: &mut World) -> u64 {
    world.traffic.clear();
    world.run(Duration::from_secs(10));
    world.traffic.values().map(|&(frames, _)| frames).max().unwrap()
}

#[test]
fn a_node_with_another_secret_is_lent_nothing_and_told_why() {
    let config = config(1..=2, 24);
    let mut world = World::of(&config);
    world.start(2, &Config { peer_secret: "sixteen other bytes".to_owned().into(), ..config });
    world.set_clients(2, 100);
    assert!(frames_sent(&mut world) < 120);
    assert_eq!(world.open(), [0, 12]);
    let (state, problem) = world.opinion(2, 1);
    assert!(state == PeerState::Lost && problem.contains("peer_secret"), "{state:?}: {problem}");
}

#[test]
fn two_nodes_with_one_id_are_named_and_lent_nothing_until_one_goes() {
    let config = config(1..=2, 24);
    let mut world = World::of(&config);
    world.start_at(9, Config { peer_id: 2, ..config });
    make_busy(&mut world, &[2, 9]);
    world.run(A_WHILE * 2);
    assert!(frames_sent(&mut world) < 200);
    assert_eq!(world.open(), [0, 12, 12]);
    assert_eq!(world.opinion(1, 2), (PeerState::Duplicate, "two nodes share its peer_id".into()));
    let mut have_heard = [false; 2];
    world.watch(A_WHILE, |world| {
        have_heard =
            [0, 1].map(|at| have_heard[at] || world.opinion([2, 9][at], 1).0 == PeerState::Duplicate);
    });
    assert_eq!(have_heard, [true; 2]);
    world.crash(9);
    world.run(Duration::from_secs(7));
    assert_eq!((world.open(), world.opinion(1, 2).0), (vec![0, 21], PeerState::Up));
}

#[test]
fn an_address_that_leads_to_another_node_is_named() {
    let mut config = config(1..=3, 24);
    config.peers.get_mut(&3).unwrap().port = 2;
    let world = World::of(&config);
    assert_eq!(
        world.opinion(1, 3),
        (PeerState::OneWay, "its address is answered by a node with peer_id 2".into())
    );
    assert!(world.opinion(2, 3).1.contains("leads to this node"));
}
