//! Members and limits change by rolling reload.

use std::time::Duration;

use super::world::World;
use super::{A_WHILE, TIMEOUT, config, millis};
use crate::census::PeerState;

fn all_busy(nodes: u16, limit: u32) -> World {
    let mut world = World::of(&config(1..=nodes, limit));
    (1..=nodes).for_each(|id| world.set_clients(id, 100));
    world.run_within(limit, A_WHILE);
    world
}

#[test]
fn nodes_that_disagree_say_so_and_keep_to_the_smaller_limit() {
    for (before, after) in [(24, 48), (48, 24)] {
        let mut world = all_busy(2, before);
        world.reload(1, &config(1..=2, after));
        world.run_within(before, TIMEOUT * 2);
        assert_eq!(world.open(), [12, 12]);
        for (state, problem) in [world.opinion(1, 2), world.opinion(2, 1)] {
            assert!(
                state == PeerState::Disagrees && problem.contains("its default pool_size is"),
                "{problem}"
            );
        }
        world.reload(2, &config(1..=2, after));
        world.run_within(after, A_WHILE);
        assert_eq!((world.open(), world.opinion(1, 2).0), (vec![after / 2; 2], PeerState::Up));
    }
}

#[test]
fn a_new_member_grows_only_when_the_others_have_shrunk() {
    let (mut world, config) = (all_busy(2, 48), config(1..=3, 48));
    world.pool(1).longest_transaction = Duration::from_secs(20);
    world.run(millis(100));
    (1..=2).for_each(|id| world.reload(id, &config));
    world.run(millis(100));
    world.start(3, &config);
    world.run_within(48, millis(100));
    world.set_clients(3, 100);
    world.run_within(48, millis(500));
    // It has no share yet, and is lent a turn.
    assert!(world.open()[2] <= 1 && world.opinion(3, 1).0 == PeerState::Changing, "{:?}", world.open());
    world.run_within(48, Duration::from_secs(20));
    assert_eq!((world.open(), world.opinion(3, 1).0), (vec![16; 3], PeerState::Up));
}

#[test]
fn a_node_that_starts_before_it_is_listed_gets_nothing_and_says_why() {
    let (mut world, config) = (all_busy(2, 48), config(1..=3, 48));
    world.start(3, &config);
    world.set_clients(3, 100);
    world.run_within(48 + 4, TIMEOUT * 2);
    assert_eq!(world.open(), [24, 24, 0]);
    let (state, problem) = world.opinion(3, 1);
    assert!(state == PeerState::Disagrees && problem.contains("its members are [1, 2]"), "{problem}");
    for id in 1..=2 {
        world.reload(id, &config);
        world.run_within(48, A_WHILE);
    }
    assert_eq!(world.open(), [16; 3]);
}

#[test]
fn the_share_of_a_member_that_has_left_is_divided_when_all_have_removed_it() {
    let (mut world, config) = (all_busy(3, 48), config(1..=2, 48));
    world.shut_down(3);
    world.reload(1, &config);
    world.run_within(48, millis(500));
    assert_eq!(world.open(), [16, 16]);
    world.reload(2, &config);
    world.run_within(48, millis(500));
    assert_eq!(world.open(), [24, 24]);
}

#[test]
fn a_member_that_is_removed_while_it_runs_gives_up_its_share() {
    let (mut world, config) = (all_busy(3, 48), config(1..=2, 48));
    (1..=2).for_each(|id| world.reload(id, &config));
    world.run_within(48, TIMEOUT * 2);
    assert_eq!(world.open(), [16, 16, 0]);
    world.crash(3);
    world.run_within(48, TIMEOUT + A_WHILE);
    assert_eq!(world.open(), [24, 24]);
}

#[test]
fn what_a_removed_member_lent_to_a_node_out_of_reach_is_waited_for() {
    let mut world = World::of(&config(1..=3, 48));
    world.cuts.extend([(1, 2), (2, 1)]);
    world.set_clients(2, 100);
    world.run(TIMEOUT * 2);
    world.set_clients(1, 24);
    world.cuts.insert((1, 3));
    world.run(millis(100));
    assert_eq!(world.open(), [16, 28, 0]);
    world.shut_down(3);
    world.reload(1, &config(1..=2, 48));
    world.run_within(48, TIMEOUT + A_WHILE);
    assert_eq!(world.open(), [24, 16]);
}
