//! One worker's queue. The broker is tested with whole workers, in `tests/limits.rs`.

use std::time::Duration;

use super::{Event, Queue, Step};
use crate::config::{Config, Database, PoolMode};
use crate::ids::ConnId;
use crate::time::Instant;

fn at(millis: u64) -> Instant {
    Instant::after_origin(Duration::from_millis(millis))
}

fn conn(index: u32) -> ConnId {
    ConnId { index, generation: 1 }
}

/// A queue of a pool of three, whose servers are all in use.
fn queue(servers: u32, round_robin: bool) -> Queue {
    let databases = [("d".into(), Database::default())].into();
    let config =
        Config { databases, default_pool_size: 3, pool_mode: PoolMode::Transaction, ..Config::default() };
    let mut queue = Queue::new(&config.route("d", "u").unwrap(), round_robin);
    (0..servers).for_each(|_| drop(queue.add_server(Event::DemandChanged)));
    queue
}

#[test]
fn the_server_released_last_is_used_first_unless_round_robin_is_on() {
    for (round_robin, expected) in [(false, 11), (true, 10)] {
        let mut queue = queue(2, round_robin);
        [10, 11].into_iter().for_each(|server| queue.push_idle(conn(server), at(999)));
        assert_eq!(queue.try_checkout(at(0)), Some(conn(expected)));
    }
}

#[test]
fn waiters_are_served_in_the_order_in_which_they_began_to_wait() {
    let mut queue = queue(1, false);
    for (client, since) in [(1, 5), (2, 5), (3, 5), (4, 7), (5, 2)] {
        queue.push_waiter(conn(client), at(since));
    }
    queue.remove_waiter(conn(2), at(5));
    for client in [5, 1, 3, 4] {
        queue.push_idle(conn(10), at(999));
        assert_eq!(queue.try_checkout(at(8)), None, "a newcomer overtakes nobody");
        assert_eq!(queue.poll_step(), Some(Step::Serve { client: conn(client), server: conn(10) }));
    }
}

#[test]
fn past_the_horizon_servers_are_offered_one_at_a_time() {
    let mut queue = queue(3, false);
    queue.set_horizon(Some(at(5)));
    queue.push_waiter(conn(1), at(5));
    queue.push_waiter(conn(2), at(6));
    [10, 11, 12].into_iter().for_each(|server| queue.push_idle(conn(server), at(999)));
    assert_eq!(queue.poll_step(), Some(Step::Serve { client: conn(1), server: conn(12) }));
    assert_eq!(queue.poll_step(), Some(Step::Offer(conn(11))));
    assert_eq!(queue.poll_step(), None);
    assert_eq!(queue.take_offered(), conn(11));
    assert_eq!(queue.poll_step(), Some(Step::Offer(conn(10))));
}

#[test]
fn a_waiter_is_reported_at_once_with_no_server_soon_with_some_and_never_with_all() {
    for (servers, at_once, soon) in [(0, true, true), (1, false, true), (3, false, false)] {
        let mut queue = queue(servers, false);
        queue.push_waiter(conn(1), at(0));
        assert_eq!(queue.is_report_due(at(0)), at_once, "with {servers}");
        assert_eq!(queue.is_report_due(queue.deadline().unwrap_or(at(999))), soon, "with {servers}");
    }
}

#[test]
fn demand_that_was_reported_is_withdrawn() {
    let mut queue = queue(0, false);
    queue.push_waiter(conn(1), at(0));
    assert!(queue.report(Event::DemandChanged).demand.is_some());
    assert!(!queue.is_report_due(at(50)));
    queue.remove_waiter(conn(1), at(0));
    assert!(queue.is_report_due(at(50)));
    assert_eq!(queue.report(Event::DemandChanged).demand, None);
}
