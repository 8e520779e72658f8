//! One run of one node, from its start to its end: what a tier needs to run it, and what the world knows of it.

use std::collections::BTreeSet;
use std::time::Duration;

use pgshoal_core::config::Config;

use super::scenario::{NodeId, Scenario};
use crate::network::{Conditions, Network, Side, WireId};
use crate::pooler::{Census, Drift, Weather};
use crate::rng::Rng;

/// No wire of a fleet ever fills.
pub(super) const WINDOW: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    Running,
    Stopping,
    Exited,
    Crashed,
}

pub(super) struct Process {
    pub(super) node: NodeId,
    /// Its network, its weather and its clock count time from here.
    pub(super) born: Duration,
    pub(super) life: Life,
    /// The one that it starts with.
    pub(super) config: Config,
    /// As of the last file that it was told to load.
    pub(super) members: BTreeSet<NodeId>,
    pub(super) workers: u16,
    pub(super) drift: Drift,
    pub(super) rng: Rng,
    pub(super) net: Network,
    pub(super) weather: Weather,
    /// None of it runs before this.
    pub(super) thaws_at: Duration,
    /// The end of the last time that all of it or one worker stood still.
    pub(super) impaired_until: Duration,
    /// Nothing happens on its network before this.
    pub(super) due: Duration,
    /// Connections that have reached its listeners, and that the tier has not been told of.
    pub(super) knocks: Vec<WireId>,
    pub(super) census: Census,
}

impl Process {
    pub(super) fn new(scenario: &Scenario, now: Duration, config: Config, mut rng: Rng) -> Self {
        let workers = *rng.pick(&[1, 2, 2, 3]);
        let conditions = Conditions::new(scenario.latency.clone(), WINDOW, scenario.chop);
        Self {
            node: config.peer_id,
            born: now,
            life: Life::Running,
            members: config.peers.keys().copied().collect(),
            config,
            workers,
            drift: if scenario.has_drift { Drift(rng.range(900..1100) as u32) } else { Drift::NONE },
            net: Network::new(conditions, rng.fork()),
            weather: Weather::calm(workers),
            thaws_at: now,
            impaired_until: Duration::ZERO,
            due: now,
            knocks: Vec::new(),
            census: Census::default(),
            rng,
        }
    }

    pub(super) fn is_alive(&self) -> bool {
        matches!(self.life, Life::Running | Life::Stopping)
    }

    /// Its network, and the time there.
    pub(super) fn touch(&mut self, now: Duration) -> (&mut Network, Duration) {
        self.due = now;
        (&mut self.net, now - self.born)
    }

    /// The kernel picks the worker.
    pub(super) fn dial(&mut self, now: Duration) -> WireId {
        let (worker, rng) = (self.rng.below(self.workers.into()) as u16, self.rng.fork());
        let (net, time) = self.touch(now);
        net.dial_pooler(time, worker, rng)
    }

    /// The kernel closes what it had open.
    pub(super) fn end(&mut self, now: Duration, life: Life) {
        self.life = life;
        let (net, time) = self.touch(now);
        for wire in net.ids() {
            if !net.is_closed(wire, Side::Pooler) {
                net.close(time, wire, Side::Pooler);
            }
        }
    }

    /// How long the world takes over what this process measures as `time`.
    pub(super) fn span(&self, time: Duration) -> Duration {
        self.drift.world_span(time)
    }

    /// `deadline` is that of its program, by its own time.
    pub(super) fn schedule(&mut self, now: Duration, deadline: Option<Duration>) {
        let program = if self.net.has_woken() { Some(Duration::ZERO) } else { deadline };
        let program = program.filter(|_| self.is_alive()).map(|time| time.max(self.thaws_at - self.born));
        let times = [self.net.next_departure(Side::Pooler), self.net.next_departure(Side::Far), program];
        self.due = times.into_iter().flatten().min().map_or(Duration::MAX, |time| now.max(self.born + time));
    }
}
