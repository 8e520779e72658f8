//! Capacity follows demand.

use std::time::Duration;

use super::world::World;
use super::{A_WHILE, config, millis, pool_scope};
use crate::budget::Scope;
use crate::config::Config;
use crate::fleet::plan::Plan;

#[test]
fn home_shares_add_up_and_a_new_member_raises_none() {
    for (total, database) in (1..40).flat_map(|total| ["a", "b", "c"].map(|database| (total, database))) {
        let shares = |members: &[u16]| {
            let plan = Plan::of(&Config { peer_id: members[0], ..config(members.iter().copied(), total) });
            members.iter().map(|&id| plan.shares(&pool_scope(database)).unwrap().of(id)).collect::<Vec<_>>()
        };
        let members = [3, 1, 700, 2, 65535, 9, 4, 5];
        for count in 1..members.len() {
            let (before, after) = (shares(&members[..count]), shares(&members[..=count]));
            assert_eq!(after.iter().sum::<u32>(), total);
            assert!(after.iter().max().unwrap() - after.iter().min().unwrap() <= 1, "{after:?}");
            assert!(before.iter().zip(&after).all(|(before, after)| after <= before), "{before:?} {after:?}");
        }
    }
}

#[test]
fn the_remainders_of_many_limits_are_spread_evenly() {
    let plan = Plan::of(&Config { peer_id: 1, ..config(1..=4, 1) });
    for id in 1..=4 {
        let share = |number| plan.shares(&pool_scope(&format!("db{number}"))).unwrap().of(id);
        assert!((200..300).contains(&(0..1000).map(share).sum::<u32>()));
    }
}

#[test]
fn the_busy_one_of_three_has_three_quarters_within_two_seconds_wherever_the_load_moves() {
    for limit in (12..=25).chain([100]) {
        let mut world = World::of(&config(1..=3, limit));
        for busy in [1, 2, 3, 1] {
            (1..=3).for_each(|id| world.set_clients(id, if id == busy { 200 } else { 0 }));
            world.run_within(limit, Duration::from_secs(2));
            assert!(world.open()[usize::from(busy) - 1] * 4 >= limit * 3, "{:?} of {limit}", world.open());
        }
    }
}

#[test]
fn equal_demand_gives_equal_shares_without_churn() {
    for (nodes, busy) in [(3, 3), (4, 4), (3, 2), (4, 2), (5, 3), (8, 3)] {
        for limit in [12, 13, 14, 20, 23, 50] {
            let mut world = World::of(&config(1..=nodes, limit));
            for id in 1..=busy {
                world.set_clients(id, 100);
                world.run_within(limit, millis(700));
            }
            world.run_within(limit, A_WHILE);
            let (open, connects) = (world.open(), world.each(|pool| pool.connects));
            let shares = &open[..busy.into()];
            let floors = u32::from(nodes - busy) * (limit.div_ceil(nodes.into()) / 4);
            assert!(shares.iter().sum::<u32>() >= limit - floors, "{open:?} of {limit}");
            assert!(shares.iter().max().unwrap() - shares.iter().min().unwrap() <= 1, "{open:?} of {limit}");
            world.run_within(limit, A_WHILE * 2);
            assert_eq!((world.open(), world.each(|pool| pool.connects)), (open, connects));
        }
    }
}

#[test]
fn a_node_that_needs_little_keeps_that_and_lends_the_rest() {
    let mut world = World::of(&config(1..=3, 36));
    [(1, 100), (2, 5)].into_iter().for_each(|(id, clients)| world.set_clients(id, clients));
    world.run_within(36, A_WHILE);
    assert_eq!(world.open(), [28, 5, 0]);
}

fn assert_all_are_served(world: &mut World, limit: u32, within: Duration) {
    for _ in 0..3 {
        let before = world.each(|pool| pool.transactions);
        world.run_within(limit, within);
        let after = world.each(|pool| pool.transactions);
        assert!(before.iter().zip(&after).all(|(before, after)| before < after), "{before:?} {after:?}");
    }
}

#[test]
fn a_limit_smaller_than_the_fleet_serves_every_node() {
    for (nodes, limit, clients) in
        [(2, 1, 1), (3, 1, 5), (3, 2, 5), (5, 2, 1), (5, 3, 5), (8, 1, 2), (8, 7, 9)]
    {
        let mut world = World::of(&config(1..=nodes, limit));
        (1..=nodes).for_each(|id| world.set_clients(id, clients));
        assert_all_are_served(&mut world, limit, millis(700) * nodes.into());
    }
}

/// All grow hungry at the same moment, so that lenders differ on who was first.
#[test]
fn two_such_limits_at_once_serve_every_node() {
    for (nodes, limit) in [(2, 1), (3, 1), (5, 2)] {
        for (database, latency) in [("a", 1), ("b", 1), ("c", 10), ("d", 10), ("e", 30), ("f", 3)] {
            let config = Config { max_user_connections: limit, ..config(1..=nodes, limit) };
            let mut world =
                World::with_pools(&config, vec![vec![pool_scope(database), Scope::User("app".into())]]);
            world.latency = millis(latency);
            (1..=nodes).for_each(|id| world.set_clients(id, 3));
            assert_all_are_served(&mut world, limit, millis(2000) * nodes.into());
        }
    }
}

#[test]
fn a_node_that_is_shutting_down_hands_back_the_loans_that_its_clients_no_longer_need() {
    for (is_winding_down, kept) in [(false, [20, 20]), (true, [12, 8])] {
        let mut world = World::of(&config(1..=3, 24));
        world.set_clients(1, 20);
        world.run_within(24, A_WHILE);
        if is_winding_down {
            world.host(1).fleet.wind_down();
        }
        let open = [12, 2].map(|clients| {
            world.set_clients(1, clients);
            world.run_within(24, A_WHILE);
            world.open()[0]
        });
        assert_eq!(open, kept);
    }
}
