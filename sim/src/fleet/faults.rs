//! Starting and healing a fleet's faults.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pgshoal_core::{Command, Shutdown};

use super::process::Life;
use super::scenario::{FaultKind, NodeId, millis};
use super::world::World;
use crate::rng::Rng;
use crate::trace::Party;

/// The number of the fault that a trial brings about.
pub(super) const TRIAL_FAULT: usize = usize::MAX;

/// On the messages from one node to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Hold,
    Delay(Duration),
    Lose,
    Repeat,
}

/// A fault that has not healed.
struct Trouble {
    kind: FaultKind,
    victim: NodeId,
    /// The other side of a fault between nodes.
    others: BTreeSet<NodeId>,
    effect: Option<Effect>,
    /// Whether it hits what the victim sends, and what it is sent.
    directions: [bool; 2],
}

#[derive(Default)]
pub(super) struct Faults {
    troubles: BTreeMap<usize, Trouble>,
    /// The last time that a fault was at work, or that a process began or was told to end.
    pub(super) last_trouble: Duration,
}

impl Faults {
    pub(super) fn effects(&self, from: NodeId, to: NodeId) -> impl Iterator<Item = Effect> + '_ {
        self.troubles.values().filter_map(move |trouble| {
            let is_sent = trouble.directions[0] && trouble.victim == from && trouble.others.contains(&to);
            let is_received = trouble.directions[1] && trouble.victim == to && trouble.others.contains(&from);
            trouble.effect.filter(|_| is_sent || is_received)
        })
    }

    pub(super) fn holds(&self, from: NodeId, to: NodeId) -> bool {
        self.effects(from, to).any(|effect| effect == Effect::Hold)
    }

    pub(super) fn owner_of_address(&self, node: NodeId) -> NodeId {
        let wrong = self.troubles.values().find(|it| it.kind == FaultKind::WrongAddress && it.victim == node);
        wrong.and_then(|trouble| trouble.others.first().copied()).unwrap_or(node)
    }

    pub(super) fn keeps_down(&self, node: NodeId) -> bool {
        let is_fatal = |kind| matches!(kind, FaultKind::Kill | FaultKind::PowerLoss | FaultKind::Shutdown);
        self.troubles.values().any(|trouble| trouble.victim == node && is_fatal(trouble.kind))
    }

    /// Nothing has disturbed the fleet since `time`.
    pub(super) fn is_quiet_since(&self, time: Duration) -> bool {
        self.troubles.is_empty() && self.last_trouble < time
    }
}

impl World {
    pub(super) fn start_fault(&mut self, number: usize) {
        let fault = self.scenario.faults[number].clone();
        let rng = &mut Rng::new(fault.seed);
        let nodes: Vec<_> =
            self.latest.keys().copied().filter(|&node| self.running(node).is_some()).collect();
        let Some(&busiest) = nodes.iter().max_by_key(|&&node| self.backends_of(node, None)) else { return };
        let victim =
            if fault.kind != FaultKind::Restart && rng.chance(0.5) { busiest } else { *rng.pick(&nodes) };
        let share = if fault.kind == FaultKind::PowerLoss { 1.0 } else { *rng.pick(&[0.5, 1.0, 1.0]) };
        let others = self.operator.all_nodes().filter(|&node| node != victim && rng.chance(share)).collect();
        self.inflict(number, (fault.kind, fault.lasts), victim, others);
        // A limit can be passed only if one node wants what another may still be using.
        match rng.below(5) {
            0 | 1 => self.load_everywhere(),
            2 | 3 => self.add_load(victim),
            _ => {}
        }
    }

    pub(super) fn inflict(
        &mut self,
        number: usize,
        (kind, lasts): (FaultKind, Duration),
        victim: NodeId,
        others: BTreeSet<NodeId>,
    ) {
        let (now, index) = (self.now, self.latest[&victim]);
        let mut trouble = Trouble { kind, victim, others, effect: None, directions: [true; 2] };
        let process = &mut self.processes[index];
        match kind {
            FaultKind::Partition => trouble.effect = Some(Effect::Hold),
            FaultKind::OneWayPartition => {
                trouble.effect = Some(Effect::Hold);
                trouble.directions[self.rng.below(2) as usize] = false;
            }
            FaultKind::LateMessages => trouble.effect = Some(Effect::Delay(lasts / 4)),
            FaultKind::LostMessages => trouble.effect = Some(Effect::Lose),
            FaultKind::RepeatedMessages => trouble.effect = Some(Effect::Repeat),
            FaultKind::ResetLinks | FaultKind::WrongAddress => self.reset_links(|nodes, _| {
                nodes.contains(&victim) && nodes.iter().any(|node| trouble.others.contains(node))
            }),
            FaultKind::Kill | FaultKind::Restart => self.kill(victim),
            FaultKind::PowerLoss => {
                trouble.effect = Some(Effect::Hold);
                self.kill(victim);
            }
            FaultKind::Shutdown => {
                let mode = *self.rng.pick(&[Shutdown::WaitForClients, Shutdown::WaitForServers]);
                self.stop(victim, mode);
            }
            FaultKind::Freeze | FaultKind::StalledWorker => {
                process.impaired_until = process.impaired_until.max(now + lasts);
                let worker = self.rng.below(process.workers.into()) as usize;
                let (until, origin) = match kind {
                    FaultKind::Freeze => (&mut process.thaws_at, Duration::ZERO),
                    _ => (&mut process.weather.stalled_until[worker], process.born),
                };
                *until = (now + lasts - origin).max(*until);
                process.touch(now);
            }
            FaultKind::DelayedMail => process.weather.mail_delay.end = millis(2),
        }
        self.note(Party::Faults, || match (trouble.effect, trouble.directions) {
            (None, _) => format!("{kind:?} of node {victim} for {lasts:.0?}"),
            (_, [is_sent, is_received]) => {
                let arrow = [if is_received { "<" } else { "" }, if is_sent { ">" } else { "" }].join("-");
                format!("{kind:?} for {lasts:.0?}: node {victim} {arrow} {:?}", trouble.others)
            }
        });
        self.judge.tally.faults += 1;
        self.faults.troubles.insert(number, trouble);
        self.faults.last_trouble = self.faults.last_trouble.max(now);
    }

    pub(super) fn heal_fault(&mut self, number: usize) {
        let Some(Trouble { kind, victim, effect, .. }) = self.faults.troubles.remove(&number) else { return };
        self.note(Party::Faults, || format!("{kind:?} of node {victim} is over"));
        let aftermath = if let Some(Effect::Delay(longest)) = effect { longest } else { Duration::ZERO };
        self.faults.last_trouble = self.faults.last_trouble.max(self.now + aftermath);
        let process = &mut self.processes[self.latest[&victim]];
        match kind {
            FaultKind::DelayedMail => process.weather.mail_delay.end = Duration::ZERO,
            FaultKind::LostMessages => self.reset_links(|_, is_damaged| is_damaged),
            // Cancels that have gone round in a circle wait for each other until their time is up.
            FaultKind::WrongAddress => self.reset_links(|[from, to], _| from == to),
            // A trial's freeze has no set end.
            FaultKind::Freeze if number == TRIAL_FAULT => {
                (process.thaws_at, process.impaired_until) = (self.now, self.now);
                process.touch(self.now);
            }
            _ => self.release_traffic(),
        }
    }

    pub(super) fn kill(&mut self, node: NodeId) {
        let Some(index) = self.process_of(node) else { return };
        self.note_silences(index);
        self.processes[index].end(self.now, Life::Crashed);
        self.faults.last_trouble = self.faults.last_trouble.max(self.now);
    }

    pub(super) fn stop(&mut self, node: NodeId, mode: Shutdown) {
        let Some(index) = self.running(node) else { return };
        self.signal(node, Command::Shutdown(Some(mode)));
        self.processes[index].life = Life::Stopping;
        self.faults.last_trouble = self.faults.last_trouble.max(self.now);
    }

    pub(super) fn signal(&mut self, node: NodeId, command: Command) {
        let Some(index) = self.process_of(node) else { return };
        self.judge.trace.note(self.now, Party::Operator, Party::Node(node), || format!("{command:?}"));
        self.processes[index].weather.signals.push(command);
        self.processes[index].touch(self.now);
    }

    pub(super) fn is_past_faults(&self) -> bool {
        self.scenario.faults.iter().all(|fault| fault.at + fault.lasts * 5 / 4 < self.now)
    }

    /// No fault is at work or to come, and every member runs.
    pub(super) fn is_sound(&self) -> bool {
        self.is_past_faults() && self.operator.members().iter().all(|&node| self.running(node).is_some())
    }

    /// Every transaction from the time of the last trouble has ended, with its backend if that had to go, and every
    /// link has been made anew.
    pub(super) fn has_calmed_down(&self) -> bool {
        let (rest, troubled) = (self.scenario.beat() + millis(200), self.faults.last_trouble + millis(100));
        self.faults.is_quiet_since(self.now.saturating_sub(rest))
            && self.judge.oldest_transaction().is_none_or(|began| began > troubled)
            && !self.is_shedding_since(troubled)
    }
}
