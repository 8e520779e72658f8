//! A fleet that is set up wrongly says so.

use super::budget::POOL;
use super::load::hold;
use super::{Fleet, LIMIT, Node, SECRET, Wiring, one_budget};
use crate::support::refusal_to_start;

#[track_caller]
fn wait_for_error(node: &Node, text: &str) {
    pgshoal_tests::wait_until(&format!("node {} logs the error {text:?}", node.id), || {
        node.process().log().lines().any(|line| line.contains("ERROR") && line.contains(text))
    });
}

#[test]
fn a_node_with_no_secret_does_not_start_and_one_with_another_gets_nothing() {
    let mut fleet = Fleet::plan(2, Wiring::Tcp, |ini| one_budget(ini).set("verbose", 2));
    fleet.node(2).edit(|ini| ini.without("pgbouncer", "peer_secret"));
    assert!(refusal_to_start(&mut fleet.node(2).command()).contains("fleet needs a peer_secret"));

    fleet.node(2).edit(|ini| ini.set("peer_secret", format!("not {SECRET}")));
    fleet.nodes.iter_mut().for_each(Node::start);
    let _clients = hold(&fleet.node(2).address(), LIMIT);
    fleet.nodes.iter().for_each(|node| wait_for_error(node, "peer_secret"));
    fleet.node(2).wait_for_row(POOL, "borrowed=0,in_use=1,demand=12");

    let answer = fleet.node(2).console().run(&format!("SET peer_secret = '{SECRET}'"));
    assert_eq!(answer.tagged(b'C').next().unwrap().strings(), ["SET peer_secret=<secret>"]);
    fleet.wait_for_backends_of(2, 11);
    for node in &fleet.nodes {
        let shown = format!("{} {:?} {:?}", node.process().log(), node.show("CONFIG"), node.show("BUDGET"));
        assert!(!shown.contains(SECRET), "{shown}");
    }
}

#[test]
fn two_nodes_with_one_id_are_named_by_themselves_and_by_their_peer() {
    let mut fleet = Fleet::plan(3, Wiring::Tcp, |ini| one_budget(ini).without("peers", "3"));
    fleet.node(3).edit(|ini| ini.set("peer_id", 2));
    fleet.nodes.iter_mut().for_each(Node::start);
    wait_for_error(fleet.node(1), "two nodes share its peer_id");
    fleet.node(1).wait_for_row(2, "state=duplicate");
    [2, 3].into_iter().for_each(|id| wait_for_error(fleet.node(id), "shares our peer_id"));
}

#[test]
fn nodes_that_disagree_say_so_and_keep_to_the_smaller_limit() {
    let mut fleet = Fleet::of_three(|ini| ini);
    fleet.node(1).reload(|ini| ini.set("default_pool_size", 2 * LIMIT));
    for (id, peer, sizes) in [(1, 2, "12, and ours 24"), (2, 1, "24, and ours 12"), (3, 1, "24, and ours 12")]
    {
        fleet.node(id).wait_for_row(peer, "state=disagrees");
        wait_for_error(fleet.node(id), &format!("its default pool_size is {sizes}"));
    }
    let _clients = hold(&fleet.node(1).address(), 2 * LIMIT);
    fleet.node(1).wait_for_row(POOL, "total=24,home=4,ceiling=10,in_use=10");
    [2, 3].into_iter().for_each(|id| fleet.node(id).reload(|ini| ini.set("default_pool_size", 2 * LIMIT)));
    fleet.wait_for_backends_of(1, 20);
    fleet.node(2).process().wait_for_log("the trouble with this peer is over");
}

#[test]
fn a_peer_that_shares_no_limits_and_one_behind_the_shared_port_are_explained() {
    let mut fleet = Fleet::plan(2, Wiring::SharedPort, |ini| ini);
    let shared = fleet.node(2).entry(Wiring::Tcp);
    fleet.node(1).edit(one_budget);
    fleet.nodes.iter_mut().for_each(Node::start);
    wait_for_error(fleet.node(1), "is it a pgshoal with limit_scope = fleet?");
    fleet.node(2).kill();
    fleet.node(1).reload(|ini| ini.entry("peers", "2", &shared));
    fleet.node(1).process().wait_for_log("with this process; with so_reuseport");
    wait_for_error(fleet.node(1), "its address leads to this node");
}
