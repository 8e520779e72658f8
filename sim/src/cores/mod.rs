//! The `cores` tier: the production cores on an event queue that jumps to the next deadline.

mod lineage;
mod links;
mod shell;

use std::time::Duration;

use lineage::Lineage;
#[cfg(test)]
pub(crate) use shell::Route;
pub(crate) use shell::Shell;

use crate::network::{Network, Side};
use crate::scenario::Scenario;
use crate::world::{Outcome, World};

/// Steps at one instant, above which something is spinning.
pub(crate) const MAX_STEPS_PER_INSTANT: u32 = 100_000;

pub(crate) fn run(scenario: &Scenario, record: bool) -> Outcome {
    let (mut world, mut net) = World::new(scenario, record);
    let mut pooler = Lineage::new(scenario);
    let (mut now, mut steps) = (Duration::ZERO, 0);
    let panic = crate::panics::catch(|| {
        while !world.is_over() {
            deliver(&mut net, now);
            world.step(&mut net, now);
            pooler.step(&mut net, now, &mut world.weather);
            world.follow_processes(&net, now);
            world.judge_buffer(now, std::mem::take(&mut pooler.largest_buffer));
            if world.wants_census() {
                world.judge_census(&net, now, &pooler.census());
            }
            let next =
                next_event(&net, now, [pooler.next_deadline(now, &world.weather), world.next_deadline()]);
            let next = next.expect("the world has a deadline until it is over");
            steps = if next > now { 0 } else { steps + 1 };
            assert!(steps < MAX_STEPS_PER_INSTANT, "the pooler is spinning");
            now = next;
        }
    });
    world.finish(&net, now, panic, pooler.census().marks)
}

/// Packets take no more time than the network gave them.
pub(crate) fn deliver(net: &mut Network, now: Duration) {
    for side in [Side::Pooler, Side::Far] {
        while let Some(packet) = net.depart(now, side) {
            net.arrive(now, packet);
        }
    }
}

pub(crate) fn next_event(net: &Network, now: Duration, deadlines: [Option<Duration>; 2]) -> Option<Duration> {
    if net.has_woken() {
        return Some(now);
    }
    let times = [net.next_departure(Side::Pooler), net.next_departure(Side::Far), deadlines[0], deadlines[1]];
    let next = times.map(|time| time.unwrap_or(Duration::MAX)).into_iter().fold(Duration::MAX, Duration::min);
    (next < Duration::MAX).then(|| next.max(now))
}
