//! Fleets: whole nodes that share one budget and forward each other's cancels.
//!
//! Each process has a [`Network`](crate::network::Network) and a clock of its own, and runs in the same shell as a
//! single node does. The world stands at the far side of all those networks, and passes bytes between them.

mod checks;
mod clients;
mod faults;
mod operator;
mod process;
mod scenario;
mod switch;
mod tiers;
mod trials;
mod world;

use pgshoal_core::Mark;
pub(crate) use scenario::{DEFAULT_DURATION, Scenario, Shape};

use crate::report::Story;
use crate::scenario::Tier;
use crate::world::Outcome;

/// Those that no single node reaches.
pub(crate) const MARKS: &[Mark] = &[
    Mark::CancelForwarded,
    Mark::LoanGranted,
    Mark::LoanRecalled,
    Mark::LoanLapsed,
    Mark::PeerLost,
    Mark::PeerRestarted,
    Mark::PlanChanged,
];

pub(crate) fn run(scenario: &Scenario, record: bool) -> Outcome {
    let world = world::World::new(scenario, record);
    match scenario.tier {
        Tier::Cores => tiers::run_cores(world),
        Tier::Turmoil => tiers::run_turmoil(world),
    }
}

pub(crate) fn story(original: &Scenario, replay: String) -> Story {
    let scenario = shrink(original);
    let cast = format!(
        "nodes: {}; faults: {} of {}; changes: {} of {}; loads: {} of {}; trial: {:?}",
        scenario.nodes,
        scenario.faults.len(),
        original.faults.len(),
        scenario.changes.len(),
        original.changes.len(),
        scenario.shifts.len(),
        original.shifts.len(),
        scenario.trial,
    );
    Story::told(replay, run(&scenario, true), cast, &scenario.settings(scenario.limits))
}

/// Takes faults, changes and loads out of a failing run for as long as it breaks the same promise.
fn shrink(original: &Scenario) -> Scenario {
    let broken = |scenario: &Scenario| run(scenario, false).violation.map(|violation| violation.promise);
    let mut smallest = original.clone();
    let Some(promise) = broken(original) else { return smallest };
    let mut try_without = |remove: &dyn Fn(&mut Scenario)| {
        let mut candidate = smallest.clone();
        remove(&mut candidate);
        if broken(&candidate) == Some(promise) {
            smallest = candidate;
        }
    };
    (0..original.faults.len()).rev().for_each(|index| try_without(&|it| _ = it.faults.remove(index)));
    (0..original.changes.len()).rev().for_each(|index| try_without(&|it| _ = it.changes.remove(index)));
    (0..original.shifts.len()).rev().for_each(|index| try_without(&|it| _ = it.shifts.remove(index)));
    smallest
}
