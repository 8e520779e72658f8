//! Spreading work over standbys.

use crate::cluster::{A, B, C};
use crate::rig::wire::query;
use crate::rig::{Rig, SocketId};
use crate::stage::{ROW, seconds};

/// All on one worker, which has as many idle servers.
fn clients(rig: &mut Rig, count: usize) -> Vec<SocketId> {
    let clients: Vec<_> = (0..count).map(|_| rig.connect(0, "d", "u0", "")).collect();
    for &client in &clients {
        assert!(rig.await_news(client).ends_with('Z'));
    }
    fill(rig, &clients);
    clients
}

fn fill(rig: &mut Rig, clients: &[SocketId]) {
    for &client in clients {
        rig.write(client, &query("BEGIN"));
        assert_eq!(rig.await_news(client), "CZ");
    }
    rig.commit(clients);
}

#[test]
fn a_transaction_goes_to_the_standby_that_has_fewest_running() {
    let mut rig = Rig::cluster("standby", "");
    let clients = clients(&mut rig, 6);
    assert_eq!(rig.pooled(), [B, B, B, C, C, C]);
    let turns = [(); 4].map(|()| rig.host_of(clients[0]));
    assert!(turns == [B, C, B, C] || turns == [C, B, C, B], "{turns:?}");

    assert_eq!(rig.ask(clients[1], "BEGIN"), "CZ");
    let busy = rig.host_of(clients[1]);
    let allocations = rig.allocations;
    assert!((0..10).all(|_| rig.host_of(clients[0]) != busy));
    assert_eq!(rig.allocations, allocations);
}

#[test]
fn a_standby_that_falls_behind_is_dropped_and_gets_its_share_back() {
    let mut rig = Rig::cluster("standby max_replica_lag=2 pool_size=4", "");
    let clients = clients(&mut rig, 4);
    [A, C].into_iter().for_each(|host| rig.member(host).position = 20);
    rig.run_for(seconds(2));
    assert_eq!(rig.pooled(), [B, B, C, C]);
    rig.run_for(seconds(1));
    fill(&mut rig, &clients);
    assert_eq!(rig.pooled(), [C; 4]);
    rig.member(B).position = 20;
    rig.run_for(seconds(3));
    fill(&mut rig, &clients);
    assert_eq!(rig.pooled(), [B, B, C, C]);
}

#[test]
fn a_long_query_on_a_dropped_standby_finishes_and_holds_no_slot_of_the_pool() {
    let mut rig = Rig::cluster("standby max_replica_lag=1 pool_size=1", "");
    let (waiter, holder) = (rig.client("d", "u0"), rig.holder("d", "u0"));
    assert_eq!(rig.ask(waiter, "SELECT"), "");
    [A, C].into_iter().for_each(|host| rig.member(host).position = 20);
    rig.run_for(seconds(3));
    assert_eq!((rig.heard(waiter).as_str(), rig.pooled()), (ROW, vec![B, C]));

    // Once it is the only one that fits, what it still has counts again.
    rig.member(B).position = 20;
    rig.crash(C);
    rig.run_for(seconds(3));
    assert_eq!((rig.select(waiter).as_str(), rig.pooled()), ("", vec![B]));
    rig.commit(&[holder]);
    assert_eq!(rig.await_news(waiter), ROW);
}

#[test]
fn prefer_standby_goes_to_the_primary_and_back_and_greets_truly() {
    let mut rig = Rig::cluster("prefer-standby", "");
    let says_standby = |rig: &mut Rig| {
        let client = rig.knock("d", "u0");
        rig.run_for(seconds(1));
        rig.take(client).windows(17).any(|bytes| bytes == b"in_hot_standby\0on")
    };
    let client = rig.client("d", "u0");
    assert_eq!((rig.host_of(client).as_str(), says_standby(&mut rig)), (B, true));
    [B, C].into_iter().for_each(|host| rig.crash(host));
    assert_eq!((rig.host_of(client).as_str(), says_standby(&mut rig)), (A, false));
    rig.network.faults.remove(C);
    rig.run_for(seconds(1));
    assert_eq!((says_standby(&mut rig), rig.host_of(client).as_str()), (true, C));
}

#[test]
fn a_standby_that_is_promoted_loses_its_readers() {
    let mut rig = Rig::cluster("standby", "");
    let clients = clients(&mut rig, 2);
    rig.promote(B, 2);
    rig.run_for(seconds(1));
    fill(&mut rig, &clients);
    assert_eq!(rig.pooled(), [C, C]);
}
