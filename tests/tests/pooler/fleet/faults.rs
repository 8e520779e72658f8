//! Nodes that are killed, frozen and shut down.

use pgshoal_tests::{Signal, wait_until};

use super::budget::POOL;
use super::load::{Load, Watch, hold};
use super::{Fleet, LIMIT, Wiring, one_budget};
use crate::support::Haproxy;

fn balance(fleet: &Fleet) -> Haproxy {
    let servers =
        fleet.nodes.iter().map(|node| format!("server node{} 127.0.0.1:{}\n", node.id, node.port()));
    Haproxy::start(&format!(
        "balance roundrobin\nretries 5\noption redispatch 1\n{}",
        servers.collect::<String>()
    ))
}

#[test]
fn behind_haproxy_the_limit_holds_through_kills_freezes_and_a_rolling_reload() {
    let mut fleet = Fleet::of_three(|ini| ini);
    let (haproxy, watch) = (balance(&fleet), Watch::start(&mut fleet, LIMIT));

    // The borrower is killed, and then a lender, which forgets what it has lent.
    let skewed = hold(&fleet.node(1).address(), LIMIT);
    fleet.wait_for_backends_of(1, 10);
    let load = Load::on(&haproxy.site.address(), 30);
    fleet.node(2).kill();
    fleet.wait_for_backends_of(2, 0);
    fleet.node(2).start();
    fleet.node(2).wait_for_row(POOL, "lent=3,in_use=1");
    fleet.node(1).kill();
    drop(skewed);
    // The backends of a crashed node are outside the limit.
    fleet.wait_for_backends_of(1, 0);
    load.wait_for_transactions(20);
    fleet.node(1).start();
    (1..=3).for_each(|id| fleet.wait_for_backends_of(id, 4));

    fleet.node(3).freeze();
    let direct = Load::on(&fleet.node(1).address(), LIMIT);
    direct.wait_for_transactions(100);
    fleet.node(3).signal(Signal::CONT);
    load.wait_for_transactions(100);
    direct.finish();

    for size in [6, LIMIT] {
        for id in 1..=3 {
            fleet.node(id).reload(|ini| ini.set("default_pool_size", size));
            load.wait_for_transactions(20);
        }
        fleet.wait_until_settled();
        wait_until("the new limit is filled", || fleet.backends("true") == size);
    }
    watch.wait_until_full();
    load.finish();
    watch.assert_held(&mut fleet);
}

#[test]
fn after_the_timeout_survivors_have_their_home_shares_whether_the_borrower_is_frozen_or_dead() {
    for is_dead in [false, true] {
        let mut fleet = Fleet::of_three(|ini| ini.set("peer_loss_timeout", 0.5));
        let busy = Load::on(&fleet.node(1).address(), 2 * LIMIT);
        fleet.wait_for_backends_of(1, 10);
        let busy = if is_dead {
            busy.finish();
            fleet.node(1).kill();
            None
        } else {
            fleet.node(1).freeze();
            Some(busy)
        };
        let loads = [2, 3].map(|id| Load::on(&fleet.node(id).address(), LIMIT));
        for id in [2, 3] {
            fleet.wait_for_backends_of(id, 4);
            fleet.node(id).wait_for_row(1, "state=lost,lent=0");
            fleet.node(id).process().wait_for_log("has been silent for peer_loss_timeout");
        }
        if let Some(busy) = busy {
            fleet.node(1).signal(Signal::CONT);
            fleet.wait_for_backends_of(1, 4);
            fleet.wait_until_settled();
            busy.finish();
        }
        loads.into_iter().for_each(Load::finish);
    }
}

#[test]
fn a_node_that_starts_alone_has_its_floor_until_its_peers_are_written_off() {
    let mut fleet = Fleet::plan(3, Wiring::Tcp, one_budget);
    fleet.node(1).start();
    let _clients = hold(&fleet.node(1).address(), LIMIT);
    fleet.node(1).console().run("RECLAIM 2");
    fleet.node(1).wait_for_row(POOL, "home=4,ceiling=1,in_use=1,demand=12");
    assert!(fleet.node(1).show("BUDGET")[0]["problem"].contains("only its floor"));
    fleet.node(1).process().wait_for_log("until these peers answer, or RECLAIM names them");
    fleet.node(1).console().run("RECLAIM 3");
    fleet.wait_for_backends_of(1, 4);

    fleet.node(1).kill();
    fleet.node(2).edit(|ini| ini.set("peer_loss_timeout", 0.2));
    fleet.node(2).start();
    let _clients = hold(&fleet.node(2).address(), LIMIT);
    fleet.wait_for_backends_of(2, 4);
}

#[test]
fn with_no_timeout_only_reclaim_or_a_restart_ends_a_loan() {
    let mut fleet = Fleet::of_three(|ini| ini);
    let _borrowers = hold(&fleet.node(1).address(), LIMIT);
    fleet.wait_for_backends_of(1, 10);
    let refusal =
        |fleet: &mut Fleet, command| fleet.node(2).console().query(command).error().unwrap().message;
    assert_eq!(refusal(&mut fleet, "RECLAIM 9"), "no such peer: 9");
    assert_eq!(refusal(&mut fleet, "RECLAIM 2"), "peer 2 is this node");
    assert_eq!(refusal(&mut fleet, "RECLAIM 1"), "peer 1 is still answering");

    fleet.node(1).kill();
    let _clients = [2, 3].map(|id| hold(&fleet.node(id).address(), LIMIT));
    for id in [2, 3] {
        fleet.node(id).wait_for_row(1, "state=silent,lent=3");
        fleet.node(id).wait_for_row(POOL, "ceiling=1,in_use=1,demand=12");
    }
    fleet.node(2).console().run("RECLAIM 1");
    fleet.wait_for_backends_of(2, 4);
    fleet.node(2).wait_for_row(1, "state=lost,lent=0");
    assert_eq!(fleet.backends_of(3), 1);
    fleet.node(1).start();
    wait_until("node 3 has its share", || fleet.backends_of(3) >= 4);
}

#[test]
fn a_node_that_shuts_down_hands_back_at_once_and_waits_for_no_peer() {
    let mut fleet = Fleet::of_three(|ini| ini);
    let load = Load::on(&fleet.node(1).address(), 2 * LIMIT);
    fleet.wait_for_backends_of(1, 10);
    load.finish();
    fleet.node(3).freeze();
    fleet.node(1).shut_down();
    fleet.node(2).wait_for_row(1, "state=left,lent=0");
    let _clients = hold(&fleet.node(2).address(), LIMIT);
    fleet.wait_for_backends_of(2, 4);
}
