//! Capacity follows demand, and the limit holds.

use std::time::Instant;

use pgshoal_tests::{Pooler, wait_until};

use super::load::{Load, Watch, hold};
use super::{Fleet, LIMIT, Node, Wiring, one_budget};
use crate::metrics::Endpoint;

pub(super) const POOL: &str = "postgres/app";

#[test]
fn the_busy_node_gets_three_quarters_and_the_budget_follows_the_load() {
    let mut fleet = Fleet::of_three(|ini| ini);
    let watch = Watch::start(&mut fleet, LIMIT);
    for id in [1, 2, 3, 1] {
        let (began, load) = (Instant::now(), Load::on(&fleet.node(id).address(), 2 * LIMIT));
        wait_until("the busy node has 75%", || fleet.backends_of(id) >= LIMIT * 3 / 4);
        eprintln!("node {id} had 75% after {:?}", began.elapsed());
        load.wait_for_transactions(50);
        load.finish();
    }
    watch.assert_held(&mut fleet);
}

#[test]
fn equal_demand_gives_equal_shares_on_connections_that_stay() {
    let mut fleet = Fleet::of_three(|ini| ini);
    let watch = Watch::start(&mut fleet, LIMIT);
    let mut loads = vec![Load::on(&fleet.node(1).address(), LIMIT)];
    fleet.wait_for_backends_of(1, 10);
    loads.extend([2, 3].map(|id| Load::on(&fleet.node(id).address(), LIMIT)));
    for id in 1..=3 {
        fleet.node(id).wait_for_row(POOL, "lent=0,borrowed=0,in_use=4");
        fleet.wait_for_backends_of(id, 4);
    }
    let pids = "select array_agg(pid order by pid) from pg_stat_activity where usename = 'app'";
    let before = fleet.observer.value(pids);
    loads.iter().for_each(|load| load.wait_for_transactions(60));
    assert_eq!(fleet.observer.value(pids), before);
    watch.wait_until_full();
    loads.into_iter().for_each(Load::finish);
    watch.assert_held(&mut fleet);
}

#[test]
fn each_cap_holds_for_the_whole_fleet_and_shows_in_the_console_and_the_metrics() {
    for cap in ["max_db_connections", "max_user_connections", "max_server_connections"] {
        let mut fleet =
            Fleet::plan(3, Wiring::Unix, |ini| one_budget(ini).set("default_pool_size", 0).set(cap, LIMIT));
        let endpoint = Endpoint::reserve();
        fleet.node(1).edit(|ini| endpoint.insert(ini));
        fleet.nodes.iter_mut().for_each(Node::start);
        let _clients = hold(&fleet.node(1).address(), 15);
        fleet.wait_for_backends_of(1, 10);
        let name = fleet.node(1).show("BUDGET").pop().unwrap()["name"].clone();
        fleet
            .node(1)
            .wait_for_row(&name, &format!("kind={cap},total=12,home=4,borrowed=6,ceiling=10,in_use=10"));
        fleet.node(1).wait_for_row(2, "state=up,lent=0,borrowed=3");
        fleet.node(2).wait_for_row(&name, "home=4,lent=3,borrowed=0,ceiling=1,in_use=0,demand=0");
        let scrape = endpoint.wait_for("pgshoal_peers", "state=up", 2.);
        let of = |what| scrape.sum(&format!("pgshoal_budget_{what}"), &format!("setting={cap}"));
        assert_eq!(["limit", "home", "lent", "borrowed", "in_use"].map(of), [12., 4., 0., 6., 10.]);
        assert_eq!(scrape.sum("pgshoal_peer_borrowed", "peer=3"), 3.);
    }
}

#[test]
fn a_limit_of_one_serves_three_nodes_in_turn() {
    let mut fleet = Fleet::of_three(|ini| ini.set("default_pool_size", 1));
    fleet.node(1).process().wait_for_log("default_pool_size = 1 is less than the 3 nodes");
    let watch = Watch::start(&mut fleet, 1);
    let loads = [1, 2, 3].map(|id| Load::on(&fleet.node(id).address(), 2));
    loads.iter().for_each(|load| load.wait_for_transactions(2));
    watch.wait_until_full();
    loads.into_iter().for_each(Load::finish);
    watch.assert_held(&mut fleet);
}

#[test]
fn a_node_joins_and_leaves_under_load() {
    let mut fleet = Fleet::of_three(|ini| ini);
    let watch = Watch::start(&mut fleet, LIMIT);
    let loads = [1, 2, 3].map(|id| Load::on(&fleet.node(id).address(), 6));
    watch.wait_until_full();

    fleet.nodes.push(Node::new(4, one_budget(Pooler::builder(&fleet.postgres))));
    let entries: Vec<_> =
        fleet.nodes.iter().map(|node| (node.id.to_string(), node.entry(Wiring::Tcp))).collect();
    let list_all = |ini| {
        entries
            .iter()
            .fold(ini, |ini: pgshoal_tests::PoolerBuilder, (id, entry)| ini.entry("peers", id, entry))
    };
    (1..=3).for_each(|id| fleet.node(id).reload(list_all));
    // A new node uses its floor at once.
    (1..=3).for_each(|id| fleet.node(id).wait_for_row(POOL, "home=3,borrowed=0,in_use=3"));
    fleet.node(4).edit(list_all);
    fleet.node(4).start();
    let fourth = Load::on(&fleet.node(4).address(), 6);
    (1..=4).for_each(|id| fleet.wait_for_backends_of(id, 3));
    fleet.wait_until_settled();

    fourth.finish();
    fleet.node(4).shut_down();
    (1..=3).for_each(|id| fleet.node(id).reload(|ini| ini.without("peers", "4")));
    (1..=3).for_each(|id| fleet.wait_for_backends_of(id, 4));
    fleet.wait_until_settled();
    loads.into_iter().for_each(Load::finish);
    watch.assert_held(&mut fleet);
}

#[test]
fn loans_survive_an_upgrade_of_the_borrower_and_of_the_lenders() {
    let mut fleet = Fleet::of_three(|ini| ini);
    let watch = Watch::start(&mut fleet, LIMIT);
    let load = Load::on(&fleet.node(1).address(), 2 * LIMIT);
    fleet.wait_for_backends_of(1, 10);
    let pids = "select array_agg(pid order by pid) from pg_stat_activity where usename = 'app'";
    let before = fleet.observer.value(pids);
    for id in [1, 2, 3, 1] {
        assert!(fleet.node(id).upgrade().wait_for_exit().success());
        fleet.wait_until_settled();
        fleet.node(1).wait_for_row(POOL, "borrowed=6,in_use=10");
        fleet.node(2).wait_for_row(POOL, "lent=3");
        load.wait_for_transactions(20);
    }
    assert_eq!(fleet.observer.value(pids), before);
    load.finish();
    let load = Load::on(&fleet.node(2).address(), 2 * LIMIT);
    fleet.wait_for_backends_of(2, 10);
    load.finish();
    watch.assert_held(&mut fleet);
}
