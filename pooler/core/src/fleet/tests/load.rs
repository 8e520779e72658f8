//! What the protocol costs a large fleet. `docs/fleet-protocol.md` has the figures.

use std::time::Duration;

use super::world::World;
use super::{config, millis, pool_scope};
use crate::config::Config;

const NODES: u16 = 64;
const POOLS: usize = 1000;
const SECONDS: u32 = 5;

#[test]
#[ignore = "a measurement"]
#[expect(clippy::disallowed_types, reason = "it times the core from outside")]
fn messages_and_time_at_64_nodes_and_1000_pools() {
    println!(
        "pool_size, busy nodes: servers | frames/s, kB/s, balances/s, ms per balance (of node 1, of node 2)"
    );
    for (pool_size, busy) in [(256, 0), (256, 1), (256, NODES), (20, NODES)] {
        let timeout = Config::default().peer_loss_timeout;
        let config = Config { peer_loss_timeout: timeout, ..config(1..=NODES, pool_size) };
        let pools = (0..POOLS).map(|number| vec![pool_scope(&format!("tenant_{number:03}"))]);
        let mut world = World::with_pools(&config, pools.collect());
        world.pace = millis(250);
        (1..=busy).for_each(|id| world.set_clients(id, pool_size));
        world.run(Duration::from_secs(4));
        world.traffic.clear();
        world.hosts.values_mut().for_each(|host| host.balances = 0);
        world.run(Duration::from_secs(SECONDS.into()));
        print!("{pool_size}, {busy}: {}", world.open().iter().sum::<u32>());
        for id in [1, 2] {
            let ((frames, bytes), now, host) = (world.traffic[&id], world.now, world.host(id));
            let [frames, kilobytes, balances] =
                [frames, bytes / 1000, host.balances].map(|sum| sum / u64::from(SECONDS));
            let times = (0..9).map(|_| {
                let start = std::time::Instant::now();
                host.balance(now);
                start.elapsed()
            });
            print!(" | {frames}, {kilobytes}, {balances}, {:.1}", times.min().unwrap().as_secs_f64() * 1e3);
        }
        println!();
    }
}
