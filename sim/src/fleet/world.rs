//! Everything around a fleet: clients, the database, the network, faults, an operator and the judge.
//!
//! A run has five acts. The load moves about while faults happen and the operator makes changes. Then all heals.
//! Then the fleet stands a trial. Then it must hold nothing but idle servers. Then it must shut down.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use pgshoal_core::{Marks, Shutdown};

use super::checks::Judge;
use super::clients::Clients;
use super::faults::Faults;
use super::operator::Operator;
use super::process::{Life, Process, WINDOW};
use super::scenario::{NodeId, Scenario, millis};
use super::switch::{End, Switch};
use super::trials::Stage;
use crate::database::Database;
use crate::network::{Conditions, Network, Segment, Side};
use crate::rng::Rng;
use crate::trace::{Digest, Party};
use crate::world::{Outcome, Promise};

const TICK: Duration = millis(20);
/// No node has a reason to take longer over cleaning up or shutting down.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Act {
    Storm,
    Healing,
    Trial(Stage),
    Settling,
    ShuttingDown,
    Over,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cue {
    Tick,
    Shift(u64),
    StartFault(usize),
    HealFault(usize),
    Pump(usize),
    Wake(u32),
    Cancel { client: u32, request: u32 },
}

/// Who is at the world's end of a wire.
#[derive(Clone, Copy, Debug)]
pub(super) enum Holder {
    Relay(usize),
    Client(u32),
    /// With the client whose key it carries, if the key is right.
    Cancel(Option<u32>),
}

pub(super) struct World {
    pub(super) scenario: Scenario,
    /// All that there have been.
    pub(super) processes: Vec<Process>,
    /// The last process of each node.
    pub(super) latest: BTreeMap<NodeId, usize>,
    pub(super) database: Database,
    /// The database's network, on which the world takes the pooler's side.
    pub(super) hub: Network,
    pub(super) holders: BTreeMap<End, Holder>,
    pub(super) switch: Switch,
    pub(super) clients: Clients,
    pub(super) faults: Faults,
    pub(super) operator: Operator,
    pub(super) judge: Judge,
    pub(super) rng: Rng,
    pub(super) now: Duration,
    pub(super) act: Act,
    pub(super) act_began: Duration,
    /// The tier is to bring each process's census up to date.
    pub(super) wants_census: bool,
    cues: BinaryHeap<Reverse<(Duration, Cue)>>,
}

impl World {
    pub(super) fn new(scenario: &Scenario, record: bool) -> Self {
        let mut rng = Rng::new(!scenario.seed).fork();
        let shifts = scenario.shifts.iter().map(|&(at, seed)| (at, Cue::Shift(seed)));
        let faults = scenario.faults.iter().enumerate().flat_map(|(index, fault)| {
            [(fault.at, Cue::StartFault(index)), (fault.at + fault.lasts, Cue::HealFault(index))]
        });
        Self {
            processes: Vec::new(),
            latest: BTreeMap::new(),
            database: Database::new(scenario.postgres.clone()),
            hub: Network::new(Conditions::new(Default::default(), WINDOW, 0.0), rng.fork()),
            holders: BTreeMap::new(),
            switch: Switch::new(rng.fork()),
            clients: Clients::default(),
            faults: Faults::default(),
            operator: Operator::new(scenario),
            judge: Judge::new(scenario, record),
            now: Duration::ZERO,
            act: Act::Storm,
            act_began: Duration::ZERO,
            wants_census: false,
            cues: shifts.chain(faults).chain([(Duration::ZERO, Cue::Tick)]).map(Reverse).collect(),
            scenario: scenario.clone(),
            rng,
        }
    }

    pub(super) fn is_over(&self) -> bool {
        self.act == Act::Over || self.judge.violation.is_some()
    }

    pub(super) fn next_deadline(&self) -> Duration {
        let Reverse((cue, _)) = *self.cues.peek().expect("a tick is always due");
        self.database.model.next_deadline().map_or(cue, |deadline| deadline.min(cue))
    }

    pub(super) fn cue(&mut self, time: Duration, cue: Cue) {
        self.cues.push(Reverse((time, cue)));
    }

    pub(super) fn note(&mut self, party: Party, text: impl FnOnce() -> String) {
        self.judge.trace.note(self.now, party, party, text);
    }

    /// The place of the node's process, if one is alive.
    pub(super) fn process_of(&self, node: NodeId) -> Option<usize> {
        self.latest.get(&node).copied().filter(|&index| self.processes[index].is_alive())
    }

    /// That place, unless the process is shutting down.
    pub(super) fn running(&self, node: NodeId) -> Option<usize> {
        self.process_of(node).filter(|&index| self.processes[index].life == Life::Running)
    }

    pub(super) fn step(&mut self, now: Duration) {
        (self.now, self.wants_census) = (now, false);
        self.database.handle_timeout(&mut self.hub, now);
        while let Some(&Reverse((_, cue))) = self.cues.peek().filter(|Reverse((time, _))| *time <= now) {
            self.cues.pop();
            self.take_cue(cue);
        }
        for index in 0..self.processes.len() {
            if self.processes[index].due <= now {
                self.deliver(index);
            }
        }
        self.serve_database();
    }

    fn take_cue(&mut self, cue: Cue) {
        match cue {
            Cue::Tick => self.tick(),
            Cue::Shift(seed) => self.shift_load(&mut Rng::new(seed)),
            Cue::StartFault(index) => self.start_fault(index),
            Cue::HealFault(index) => self.heal_fault(index),
            Cue::Pump(relay) => self.pump(relay),
            Cue::Wake(client) => self.wake_client(client),
            Cue::Cancel { client, request } => self.send_cancel(client, request),
        }
    }

    fn deliver(&mut self, index: usize) {
        let process = &mut self.processes[index];
        let time = self.now - process.born;
        while let Some(packet) = process.net.depart(time, Side::Pooler) {
            process.knocks.extend((packet.segment == Segment::Open).then_some(packet.wire));
            process.net.arrive(time, packet);
        }
        while let Some(packet) = self.processes[index].net.depart(time, Side::Far) {
            match packet.segment {
                Segment::Open => self.connect(index, packet.wire),
                _ => self.processes[index].net.arrive(time, packet),
            }
        }
        while let Some(wire) = self.processes[index].net.poll_woken(Side::Far) {
            self.serve(End::Process(index, wire));
        }
    }

    fn serve(&mut self, end: End) {
        match self.holders.get(&end) {
            Some(&Holder::Relay(relay)) => self.pump(relay),
            Some(&Holder::Client(client)) => self.serve_client(client),
            Some(&Holder::Cancel(owner)) => self.await_cancel(end, owner),
            None => {}
        }
    }

    /// The hub's wires take no time.
    fn serve_database(&mut self) {
        loop {
            for sight in std::mem::take(&mut self.database.sights) {
                self.database_saw(sight);
            }
            crate::cores::deliver(&mut self.hub, self.now);
            if let Some(wire) = self.hub.poll_woken(Side::Far) {
                self.database.serve(&mut self.hub, self.now, wire);
            } else if let Some(wire) = self.hub.poll_woken(Side::Pooler) {
                self.serve(End::Hub(wire));
            } else {
                return;
            }
        }
    }

    pub(super) fn begin(&mut self, act: Act) {
        (self.act, self.act_began) = (act, self.now);
        self.note(Party::Operator, || format!("{act:?}"));
    }

    fn tick(&mut self) {
        self.cue(self.now + TICK, Cue::Tick);
        self.wants_census = true;
        self.judge.tally.node_time += TICK * self.processes.iter().filter(|it| it.is_alive()).count() as u32;
        self.count_again();
        self.operate();
        match self.act {
            Act::Storm
                if self.now >= self.scenario.duration && self.operator.is_done() && self.is_sound() =>
            {
                self.end_storm();
            }
            Act::Healing if self.has_calmed_down() && self.operator.is_done() => self.begin_trial(),
            Act::Storm | Act::Healing if self.now > self.scenario.duration + PATIENCE * 4 => {
                self.violate(Promise::Capacity, Vec::new(), "the fleet does not come to rest".into());
            }
            Act::Trial(stage) => self.hold_trial(stage),
            Act::Settling if self.find_leak().is_none() => {
                self.begin(Act::ShuttingDown);
                for node in self.operator.dismiss_all() {
                    self.stop(node, Shutdown::WaitForClients);
                }
            }
            Act::ShuttingDown if self.find_leak().is_none() => self.begin(Act::Over),
            Act::Settling | Act::ShuttingDown if self.now > self.act_began + PATIENCE => {
                let leak = self.find_leak().expect("the act would have ended");
                self.violate(Promise::Limits, Vec::new(), format!("{leak}, long after the last client left"));
            }
            _ => {}
        }
        let is_late =
            |it: &&Process| it.life == Life::Stopping && self.now > self.faults.last_trouble + PATIENCE;
        if let Some(node) = self.processes.iter().find(is_late).map(|process| process.node) {
            self.violate(Promise::Limits, vec![Party::Node(node)], format!("node {node} does not shut down"));
        }
        self.keep_load();
    }

    pub(super) fn finish(mut self, now: Duration, panic: Option<String>) -> Outcome {
        self.now = now;
        if let Some(message) = panic {
            self.violate(Promise::Containment, Vec::new(), message);
        }
        let (mut hash, mut marks) = (Digest::default(), Marks::default());
        for process in &self.processes {
            hash.number(process.net.digest.value());
            marks.add(&process.census.marks);
        }
        let Judge { violation, tally, mut trace, .. } = self.judge;
        Outcome { violation, hash: hash.value(), tally, marks, trace: trace.take() }
    }
}
