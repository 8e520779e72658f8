//! What the protocol costs a node of a large fleet. `docs/fleet-protocol.md` has the figures.

use std::time::Duration;

use super::world::World;
use super::{config, millis, pool_scope};
use crate::config::Config;

const NODES: u16 = 64;
const POOLS: usize = 1000;
const POOL_SIZE: u32 = 256;
const SECONDS: u64 = 2;

/// Of this thread in user mode, which a busy machine does not inflate.
#[expect(clippy::disallowed_methods, reason = "it times the core from outside")]
fn processor_millis() -> u64 {
    let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').nth(11).unwrap().parse::<u64>().unwrap() * 10
}

#[test]
#[ignore = "a measurement"]
fn messages_and_time_at_64_nodes_and_1000_pools() {
    let timeout = Config::default().peer_loss_timeout;
    let config = Config { peer_loss_timeout: timeout, ..config(1..=NODES, POOL_SIZE) };
    let pools = (0..POOLS).map(|number| vec![pool_scope(&format!("tenant_{number:03}"))]);
    let mut world = World::with_pools(&config, pools.collect());
    world.pace = millis(250);
    report(&mut world, "all are idle", 1);
    world.set_clients(1, POOL_SIZE);
    world.run(millis(3000));
    report(&mut world, "one is busy", 1);
    report(&mut world, "another is busy", 2);
    // Nothing can be lent, so all links carry the same. Those of one node will do, in a fraction of the time.
    world.cuts.extend((2..=NODES).flat_map(|from| (2..=NODES).map(move |to| (from, to))));
    (2..=NODES).for_each(|id| world.set_clients(id, POOL_SIZE));
    world.run(millis(4000));
    report(&mut world, "all are busy", 1);
}

fn report(world: &mut World, case: &str, id: u16) {
    world.traffic.clear();
    world.host(id).balances = 0;
    world.run(Duration::from_secs(SECONDS));
    let ((frames, bytes), now, host) = (world.traffic[&id], world.now, world.host(id));
    let [frames, kilobytes, balances] = [frames, bytes / 1000, host.balances].map(|sum| sum / SECONDS);
    let (start, mut count) = (processor_millis(), 0);
    while processor_millis() - start < 500 {
        host.balance(now);
        count += 1;
    }
    let (each, open) = ((processor_millis() - start) / count, host.pools[0].servers.len());
    println!(
        "{case}: {open} servers a pool; a second has {frames} frames, {kilobytes} kB, {balances} balances of {each} ms"
    );
}
