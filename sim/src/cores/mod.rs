//! The `cores` tier: the production cores on an event queue that jumps to the next deadline.

mod shell;

use std::time::Duration;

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
    let mut shell = Shell::new(&scenario.config, scenario.workers, scenario.drift, scenario.pooler_rng());
    let (mut now, mut steps) = (Duration::ZERO, 0);
    let panic = crate::panics::catch(|| {
        while !world.is_over() {
            deliver(&mut net, now);
            world.step(&mut net, now);
            shell.step(&mut net, now, &mut world.weather);
            world.judge_buffer(now, std::mem::take(&mut shell.largest_buffer));
            if world.wants_census() {
                world.judge_census(&net, now, &shell.census());
            }
            let next = next_event(&net, now, [shell.next_deadline(&world.weather), world.next_deadline()]);
            let next = next.expect("the world has a deadline until it is over");
            steps = if next > now { 0 } else { steps + 1 };
            assert!(steps < MAX_STEPS_PER_INSTANT, "the pooler is spinning");
            now = next;
        }
    });
    world.finish(&net, now, panic, shell.census().marks)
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
