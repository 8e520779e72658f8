//! When the operator has a new process take over.

use std::time::Duration;

use super::{Scenario, Task, Tier};
use crate::rng::Rng;

impl Scenario {
    /// Many fall into a fault, or close to a change of roles.
    pub(super) fn with_replacements(mut self) -> Self {
        if self.tier != Tier::Cores {
            return self;
        }
        let rng = &mut Rng::new(self.seed.rotate_left(48)).fork();
        let mut spells: Vec<_> = self.faults.iter().map(|it| it.at..it.at + it.lasts).collect();
        if let Some(failover) = &self.failover {
            let around = |at: Duration| at.saturating_sub(failover.interval)..at + failover.timeout;
            spells.extend(failover.turns.iter().map(|&(at, ..)| around(at)));
        }
        for _ in 0..*rng.pick(&[0, 0, 0, 0, 1, 2, 4]) {
            let is_aimed = !spells.is_empty() && rng.chance(0.6);
            let span = if is_aimed { rng.pick(&spells).clone() } else { Duration::ZERO..self.duration };
            self.tasks.push(Task {
                at: rng.duration(&span).min(self.duration),
                seed: rng.u64(),
                replaces: true,
            });
        }
        let has_limit = self.config.max_pinned_connections.is_some_and(|max| max > 0);
        self.themes.rivalry = has_limit && self.tasks.iter().any(|task| task.replaces) && rng.chance(0.4);
        self.tasks.sort_by_key(|task| task.at);
        self
    }
}
