//! Turning a run into something that a person can read.

mod html;
mod summary;

use std::fmt;

pub(crate) use summary::Verdict;

use crate::scenario::Scenario;
use crate::sweep;
use crate::trace::{Entry, Party};
use crate::world::{Outcome, Violation};

const PAGE_EVENTS: usize = 40;
/// A run that passed has no culprits to follow, so its diagram shows how it began.
const PASSING_EVENTS: usize = 400;
const MAX_SHRINK_RUNS: usize = 100;

/// One run, cut down to what matters.
pub(crate) struct Story {
    pub(crate) replay: String,
    pub(crate) violation: Option<Violation>,
    setting: Vec<String>,
    events: Vec<Entry>,
}

impl Story {
    pub(crate) fn of(original: &Scenario, replay: String) -> Self {
        let scenario = shrink(original);
        let cast = format!(
            "workers: {}; applications: {} of {}; faults: {} of {}; tasks of the operator: {} of {}",
            scenario.workers,
            scenario.applications.len(),
            original.applications.len(),
            scenario.faults.len(),
            original.faults.len(),
            scenario.tasks.len(),
            original.tasks.len()
        );
        let ini = scenario.ini.as_deref().unwrap_or_default();
        let mut story = Self::told(replay, sweep::run(&scenario, true), cast, ini);
        story.setting.extend(scenario.entrance.describe());
        story
    }

    /// `outcome` is that of a run that was recorded.
    pub(crate) fn told(replay: String, outcome: Outcome, cast: String, ini: &str) -> Self {
        let mut events = outcome.trace;
        match &outcome.violation {
            Some(violation) => {
                let concerns = |party| {
                    matches!(party, Party::Faults | Party::Operator)
                        || violation.involved.is_empty()
                        || violation.involved.contains(&party)
                };
                events
                    .retain(|entry| entry.at <= violation.at && (concerns(entry.from) || concerns(entry.to)));
                events.drain(..events.len().saturating_sub(PAGE_EVENTS));
            }
            None => events.truncate(PASSING_EVENTS),
        }
        let config = ini.lines().filter(|line| !line.starts_with('['));
        let config: Vec<_> = config.map(|line| line.replace(" = ", "=")).collect();
        let setting = [cast].into_iter().chain(config.chunks(4).map(|chunk| chunk.join("; "))).collect();
        Self { replay, violation: outcome.violation, setting, events }
    }

    pub(crate) fn event_lines(&self) -> impl Iterator<Item = String> + '_ {
        self.events.iter().map(|Entry { at, from, to, text }| {
            let who = if from == to { from.to_string() } else { format!("{from} -> {to}") };
            format!("{:>9.3} ms  {who:<22} {text}", at.as_secs_f64() * 1000.0)
        })
    }
}

/// Takes applications, faults and the operator's tasks out of a failing run for as long as it breaks the same promise.
fn shrink(original: &Scenario) -> Scenario {
    let broken =
        |scenario: &Scenario| sweep::run(scenario, false).violation.map(|violation| violation.promise);
    let (mut smallest, promise) = (original.clone(), broken(original));
    let (mut next, mut failures_in_a_row) = (0, 0);
    for _ in 0..MAX_SHRINK_RUNS {
        let parts = smallest.faults.len() + smallest.tasks.len() + smallest.applications.len();
        if promise.is_none() || failures_in_a_row >= parts {
            break;
        }
        let mut candidate = smallest.clone();
        next %= parts;
        match next.checked_sub(candidate.faults.len()) {
            Some(task) if task < candidate.tasks.len() => drop(candidate.tasks.remove(task)),
            Some(rest) => drop(candidate.applications.remove(rest - candidate.tasks.len())),
            None => drop(candidate.faults.remove(next)),
        }
        if broken(&candidate) == promise {
            (smallest, failures_in_a_row) = (candidate, 0);
        } else {
            (next, failures_in_a_row) = (next + 1, failures_in_a_row + 1);
        }
    }
    smallest
}

impl fmt::Display for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Violation { promise, at, what, .. }) = &self.violation {
            writeln!(f, "BROKEN: {promise}\n  at {at:.3?}: {what}")?;
        }
        writeln!(f, "replay: {}\n", self.replay)?;
        self.setting.iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        writeln!(f)?;
        self.event_lines().try_for_each(|line| writeln!(f, "{line}"))
    }
}
