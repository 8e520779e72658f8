//! Who keeps the nodes running, and changes their limits and members one node at a time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use pgshoal_core::{Command, Shutdown};

use super::process::Process;
use super::scenario::{Change, Limits, NodeId, Scenario, millis};
use super::world::{Act, World};
use crate::rng::Rng;
use crate::trace::Party;

/// How often `RECLAIM` is tried on a node that is down, per tick and where no timeout would do it.
const RECLAIM_CHANCE: f64 = 0.1;

#[derive(Clone, Debug)]
struct File {
    limits: Limits,
    members: BTreeSet<NodeId>,
}

enum Step {
    Pause(Duration),
    /// With slow transactions, so that no node can shrink at once.
    LoadEverywhere,
    /// Writes the node's file, and has it reloaded if the node is up.
    Write(NodeId, File),
    Start {
        node: NodeId,
        is_hasty: bool,
    },
    Stop(NodeId, Option<Shutdown>),
    /// Until the node has taken its signals.
    AwaitSignals(NodeId),
    AwaitEnd(NodeId),
    /// A new node uses its floor until it has heard from a peer. So the others get the time to shrink to their new
    /// shares, unless that floor is 0 or the node is sure to hear from them before its first client.
    AwaitRoom(NodeId),
}

pub(super) struct Operator {
    files: BTreeMap<NodeId, File>,
    /// Those that are started again whenever they are down.
    wanted: BTreeSet<NodeId>,
    /// What all nodes have in the end.
    last: File,
    highest_id: NodeId,
    steps: VecDeque<Step>,
    rests_until: Duration,
}

impl Operator {
    pub(super) fn new(scenario: &Scenario) -> Self {
        let wanted: BTreeSet<_> = (1..=scenario.nodes).collect();
        let last = File { limits: scenario.limits, members: wanted.clone() };
        let files = wanted.iter().map(|&node| (node, last.clone())).collect();
        let (steps, rests_until) = Default::default();
        let mut operator = Self { files, wanted, last, highest_id: scenario.nodes, steps, rests_until };
        for &(change, seed) in &scenario.changes {
            operator.plan(change, &mut Rng::new(seed), scenario.duration / 2);
        }
        operator
    }

    fn plan(&mut self, change: Change, rng: &mut Rng, longest_pause: Duration) {
        self.steps.push_back(Step::Pause(rng.duration(&(millis(200)..longest_pause))));
        let mut reloaded: Vec<_> = self.last.members.iter().copied().collect();
        let mut afterwards = Vec::new();
        match change {
            Change::Limits(limits) => self.last.limits = limits,
            Change::Join | Change::HastyJoin => {
                self.highest_id += 1;
                let (node, is_hasty) = (self.highest_id, matches!(change, Change::HastyJoin));
                self.last.members.insert(node);
                self.steps.push_back(Step::Write(node, self.last.clone()));
                match is_hasty {
                    true => self.steps.push_back(Step::Start { node, is_hasty }),
                    false => {
                        let start = [Step::AwaitRoom(node), Step::Start { node, is_hasty }];
                        afterwards
                            .extend(start.into_iter().chain([Step::Pause(millis(40)), Step::LoadEverywhere]));
                    }
                }
            }
            Change::Leave if reloaded.len() <= 2 => return,
            Change::Leave => {
                let node = reloaded.remove(rng.below(reloaded.len() as u64) as usize);
                self.last.members.remove(&node);
                let mode = *rng.pick(&[None, Some(Shutdown::WaitForClients), Some(Shutdown::WaitForServers)]);
                self.steps.extend([Step::Stop(node, mode), Step::AwaitEnd(node)]);
            }
        }
        let longest = millis(*rng.pick(&[1, 1, 300, 1200])) / reloaded.len() as u32;
        let is_rolling = longest > millis(1);
        // The nodes that are reloaded last are slow to shrink.
        let slow = if is_rolling { 1 } else { reloaded.len() };
        while !reloaded.is_empty() {
            if reloaded.len() == slow {
                self.steps.extend([Step::LoadEverywhere, Step::Pause(millis(160))]);
            }
            let node = reloaded.swap_remove(rng.below(reloaded.len() as u64) as usize);
            self.steps.push_back(Step::Write(node, self.last.clone()));
            if is_rolling && !reloaded.is_empty() {
                self.steps
                    .extend([Step::AwaitSignals(node), Step::Pause(rng.duration(&(millis(0)..longest)))]);
            }
        }
        self.steps.extend(self.last.members.iter().map(|&node| Step::AwaitSignals(node)));
        self.steps.extend(afterwards.into_iter().chain([Step::Pause(millis(300))]));
    }

    pub(super) fn is_done(&self) -> bool {
        self.steps.is_empty()
    }

    /// Those that should be running now.
    pub(super) fn members(&self) -> Vec<NodeId> {
        self.wanted.iter().copied().collect()
    }

    /// With those that have left or are yet to join.
    pub(super) fn all_nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        1..=self.highest_id
    }

    pub(super) fn last_limits(&self) -> Limits {
        self.last.limits
    }

    pub(super) fn dismiss_all(&mut self) -> BTreeSet<NodeId> {
        std::mem::take(&mut self.wanted)
    }
}

impl World {
    pub(super) fn operate(&mut self) {
        while self.now >= self.operator.rests_until
            && let Some(step) = self.operator.steps.pop_front()
        {
            if !self.take_step(&step) {
                self.operator.steps.push_front(step);
                break;
            }
        }
        for node in self.operator.members() {
            if self.process_of(node).is_none() && !self.faults.keeps_down(node) {
                self.start(node);
            }
        }
        if self.scenario.loss_timeout.is_none() && self.act == Act::Storm && self.rng.chance(RECLAIM_CHANCE) {
            let nodes: Vec<_> = self.latest.keys().copied().collect();
            let suspect = *self.rng.pick(&nodes);
            if self.process_of(suspect).is_none() {
                self.reclaim(suspect);
            }
        }
    }

    /// Returns whether it is done.
    fn take_step(&mut self, step: &Step) -> bool {
        match *step {
            Step::Pause(time) => self.operator.rests_until = self.now + time,
            Step::Write(node, ref file) => {
                self.note(Party::Operator, || {
                    format!("node {node} gets {:?}, {:?}", file.members, file.limits)
                });
                self.operator.files.insert(node, file.clone());
                self.judge.allow(file.limits);
                self.faults.last_trouble = self.faults.last_trouble.max(self.now);
                if let Some(process) = self.process_of(node).map(|index| &mut self.processes[index]) {
                    process.weather.file = Some(self.scenario.config(node, file.limits, &file.members));
                    process.members.clone_from(&file.members);
                    self.signal(node, Command::Reload);
                }
            }
            Step::Start { node, is_hasty } => {
                self.operator.wanted.insert(node);
                self.judge
                    .hasty_joins
                    .extend(is_hasty.then(|| self.operator.files[&node].members.len() as u32));
            }
            Step::Stop(node, mode) => {
                self.note(Party::Operator, || format!("node {node} leaves"));
                self.operator.wanted.remove(&node);
                match mode {
                    Some(mode) => self.stop(node, mode),
                    None => self.kill(node),
                }
            }
            Step::AwaitSignals(node) => {
                return self.process_of(node).is_none_or(|it| self.processes[it].weather.signals.is_empty());
            }
            Step::AwaitEnd(node) => return self.process_of(node).is_none(),
            Step::AwaitRoom(node) => {
                let File { limits, members } = &self.operator.files[&node];
                let has_floor = limits.sizes().any(|size| size.div_ceil(members.len() as u32) >= 4);
                self.clients.load.retain(|spot, _| spot.0 != node);
                return !has_floor || self.has_calmed_down() || self.is_past_faults();
            }
            Step::LoadEverywhere => {
                self.load_everywhere();
                self.clients.slow_until = self.now + millis(200);
            }
        }
        true
    }

    fn start(&mut self, node: NodeId) {
        self.note(Party::Node(node), || "starts".into());
        let File { limits, members } = &self.operator.files[&node];
        let config = self.scenario.config(node, *limits, members);
        self.latest.insert(node, self.processes.len());
        self.processes.push(Process::new(&self.scenario, self.now, config, self.rng.fork()));
        self.faults.last_trouble = self.faults.last_trouble.max(self.now);
    }

    /// On every console that answers at once, since the word is only true now.
    pub(super) fn reclaim(&mut self, peer: NodeId) {
        for node in self.operator.members().into_iter().filter(|&node| node != peer) {
            if self.running(node).is_some_and(|index| self.processes[index].thaws_at <= self.now) {
                self.signal(node, Command::Reclaim(peer));
            }
        }
    }
}
