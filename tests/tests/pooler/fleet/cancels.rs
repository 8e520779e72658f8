//! A cancel reaches its owner from wherever it lands.

use std::collections::BTreeSet;

use pgshoal_tests::{CancelKey, Certificate, Client, Reply, Signal, request, wait_until};

use super::{Fleet, Wiring, app, one_budget};
use crate::metrics::Endpoint;

fn key_of_peer(id: u8) -> CancelKey {
    CancelKey(vec![1, id, 0, 2, 3, 4, 5, 0xff])
}

/// For a client of each node under each protocol, through each node. Returns the lengths of the keys of 3.2.
fn cancel_everywhere(fleet: &mut Fleet, rounds: usize) -> BTreeSet<usize> {
    let (count, mut lengths) = (fleet.nodes.len(), BTreeSet::new());
    for (owner, minor) in (0..count).flat_map(|owner| [(owner, 0), (owner, 2)]) {
        let mut client = app().version(3, minor).connect(&fleet.nodes[owner].address());
        lengths.extend((minor == 2).then_some(client.key().0.len()));
        for landing in (0..count).cycle().take(count * rounds) {
            fleet.assert_cancelled(&mut client, |fleet, client| {
                client.key().cancel(&fleet.nodes[landing].address())
            });
            fleet.assert_cancelled(&mut client, |fleet, client| {
                client.key().cancel(&fleet.nodes[landing].unix_address())
            });
        }
    }
    lengths
}

#[test]
fn peers_that_only_forward_give_keys_that_pgbouncer_could_forward_too() {
    let mut fleet = Fleet::start(3, Wiring::Tcp, |ini| ini);
    assert_eq!(cancel_everywhere(&mut fleet, 2), [8].into());
}

#[test]
fn a_fleet_forwards_long_keys_and_does_so_over_unix_sockets() {
    let mut fleet = Fleet::start(3, Wiring::Unix, one_budget);
    assert_eq!(cancel_everywhere(&mut fleet, 2), [36].into());
}

#[test]
fn pgshoal_and_the_pgbouncer_that_is_named_forward_to_each_other() {
    for wiring in [Wiring::Tcp, Wiring::Unix] {
        let mut fleet = Fleet::plan(2, wiring, |ini| ini);
        if !fleet.node(1).start_as_pgbouncer() {
            return;
        }
        fleet.node(2).let_others_in();
        fleet.node(2).start();
        assert_eq!(cancel_everywhere(&mut fleet, 1), [8].into(), "{wiring:?}");
        assert_eq!(fleet.nodes[0].show("PEERS"), fleet.nodes[1].show("PEERS"));
    }
}

#[test]
fn a_cancel_that_wrong_lists_send_in_a_circle_ends_after_three_hops() {
    let mut fleet = Fleet::plan(2, Wiring::Tcp, |ini| ini);
    let endpoints = [Endpoint::reserve(), Endpoint::reserve()];
    for (id, endpoint) in [1, 2].into_iter().zip(&endpoints) {
        let other = fleet.node(3 - id).entry(Wiring::Tcp);
        fleet
            .node(id)
            .edit(|ini| endpoint.insert(ini).entry("peers", "3", &other).set("cancel_wait_timeout", 0));
        fleet.node(id).start();
    }
    key_of_peer(3).cancel(&fleet.node(1).address());
    endpoints[0].wait_for("pgshoal_cancels_total", "outcome=forwarded", 2.);
    let second = endpoints[1].wait_for("pgshoal_cancels_total", "outcome=forwarded", 1.);
    assert_eq!(second.sum("pgshoal_cancels_total", "outcome=unknown_key"), 1.);
}

#[test]
fn peers_get_in_where_clients_need_tls_and_a_proxy_header_and_no_place_is_left() {
    let certificate = Certificate::authority("ours");
    let mut fleet = Fleet::plan(2, Wiring::Tcp, one_budget);
    fleet.node(2).edit(|ini| {
        let ini = ini.client_tls("require", &certificate).set("proxy_protocol_networks", "127.0.0.0/8");
        ini.set("max_client_conn", 1)
    });
    fleet.node(2).start();
    let mut client = fleet.node(2).connect();
    fleet.node(1).start();
    fleet.wait_until_settled();
    fleet.assert_cancelled(&mut client, |fleet, client| client.key().cancel(&fleet.nodes[0].address()));
}

#[test]
fn a_frozen_or_dead_peer_holds_up_only_its_own_cancels() {
    let mut fleet = Fleet::plan(3, Wiring::Tcp, |ini| ini.set("cancel_wait_timeout", 600));
    let narrow = format!("{} pool_size=2", fleet.node(3).entry(Wiring::Tcp));
    fleet.node(1).edit(|ini| ini.entry("peers", "3", &narrow));
    fleet.nodes.iter_mut().for_each(|node| node.start());
    let (mut client, first) = (fleet.node(2).connect(), fleet.node(1).address());
    let pending = |fleet: &Fleet| {
        let row = &fleet.nodes[0].show("PEER_POOLS")[2];
        format!("{} {}", row["cl_active_cancel_req"], row["cl_waiting_cancel_req"])
    };

    fleet.node(3).freeze();
    let mut stuck: Vec<_> = (0..5).map(|_| Client::open(&first)).collect();
    stuck.iter_mut().for_each(|connection| connection.send(&request::cancel_request(&key_of_peer(3).0)));
    wait_until("two are on their way and three wait", || pending(&fleet) == "2 3");
    fleet.assert_cancelled(&mut client, |_, client| client.key().cancel(&first));
    assert_eq!(pending(&fleet), "2 3");

    fleet.node(3).signal(Signal::KILL);
    stuck.iter_mut().for_each(|connection| assert_eq!(connection.read_to_end(), Reply::default()));
    fleet.node(3).kill();
    key_of_peer(3).cancel(&first);
    fleet.node(1).process().wait_for_log("cannot forward a cancel");
    fleet.assert_cancelled(&mut client, |_, client| client.key().cancel(&first));
    wait_until("none is left", || pending(&fleet) == "0 0");
}

#[test]
fn processes_share_a_port_and_outlive_one_that_is_killed() {
    let mut fleet = Fleet::start(3, Wiring::SharedPort, one_budget);
    fleet.wait_until_settled();
    let shared = fleet.node(1).address();
    let serve_until_met = |fleet: &mut Fleet, ids: BTreeSet<u8>| {
        let mut met = BTreeSet::new();
        wait_until("each process has had a client", || {
            let mut client = app().connect(&shared);
            fleet.assert_cancelled(&mut client, |_, client| client.cancel());
            met.insert(client.key().0[1]);
            met == ids
        });
    };
    serve_until_met(&mut fleet, [1, 2, 3].into());
    let mut survivor = fleet.node(2).connect();
    fleet.node(1).kill();
    serve_until_met(&mut fleet, [2, 3].into());
    assert_eq!(survivor.value("select 1"), "1");
    fleet.node(1).start();
    serve_until_met(&mut fleet, [1, 2, 3].into());
}
