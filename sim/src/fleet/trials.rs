//! Promise 3 for a fleet. Once all has healed, the load is placed so that it is known who must get what.

use std::time::Duration;

use super::clients::LONGEST_SHORT_QUERY;
use super::faults::TRIAL_FAULT;
use super::scenario::{FaultKind, NodeId, Trial, millis};
use super::world::{Act, World};
use crate::world::Promise;

/// The time in which the budget must follow the load.
const FOLLOWING: Duration = millis(2000);
/// How long equal demand is watched for churn.
const WATCH: Duration = millis(1000);
/// For a node to recall its share from peers that answer, and to open its servers.
const RECALL: Duration = millis(600);
/// What one node's pool may take of a limit that is too small for all, before the next has its turn.
const TURN: Duration = millis(700);
/// Longer than any trial.
const FOR_GOOD: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// This node alone is busy, and so many others have been before it.
    Busy(NodeId, u8),
    Evening,
    /// With the number of servers that have been closed so far.
    Even(u64),
    Crowded,
    Without(NodeId),
}

impl World {
    pub(super) fn end_storm(&mut self) {
        self.clients.load.clear();
        if self.scenario.loss_timeout.is_none() {
            let gone: Vec<_> =
                self.operator.all_nodes().filter(|&it| self.process_of(it).is_none()).collect();
            gone.into_iter().for_each(|node| self.reclaim(node));
        }
        self.faults.last_trouble = self.now;
        self.begin(Act::Healing);
    }

    pub(super) fn begin_trial(&mut self) {
        self.end_changes();
        let members = self.operator.members();
        let (stage, pools) = match self.scenario.trial {
            Trial::Skew | Trial::Loss(_) => return self.make_busy(None, 0),
            Trial::Equal => (Stage::Evening, 1),
            Trial::Crowd => (Stage::Crowded, self.scenario.busy_pools),
        };
        let clients = self.crowd(members.len()) + self.rng.below(3) as u32;
        self.set_load(&members, pools, clients);
        self.clients.served.clear();
        self.begin(Act::Trial(stage));
    }

    fn make_busy(&mut self, except: Option<NodeId>, turn: u8) {
        let others: Vec<_> = self.operator.members().into_iter().filter(|&it| Some(it) != except).collect();
        let node = *self.rng.pick(&others);
        self.set_load(&[node], 1, self.crowd(1));
        self.begin(Act::Trial(Stage::Busy(node, turn)));
    }

    fn end_trial(&mut self) {
        self.heal_fault(TRIAL_FAULT);
        self.clients.load.clear();
        self.begin(Act::Settling);
    }

    pub(super) fn hold_trial(&mut self, stage: Stage) {
        let (members, limits) = (self.operator.members(), self.operator.last_limits());
        let (nodes, elapsed) = (members.len() as u32, self.now - self.act_began);
        let home = limits.tightest() / nodes;
        match stage {
            Stage::Busy(node, turn) => {
                // The others keep their floors, a quarter of their shares.
                let floors = |size: u32| (size / 4).min((nodes - 1) * (size.div_ceil(nodes) / 4));
                let due = limits.sizes().map(|size| size - floors(size)).fold(u32::MAX, u32::min);
                if self.expect_servers(&[node], due, FOLLOWING, "the only busy node") {
                    match self.scenario.trial {
                        Trial::Loss(kind) => self.lose(node, kind),
                        _ if turn == 0 => self.make_busy(Some(node), 1),
                        _ => self.end_trial(),
                    }
                }
            }
            Stage::Evening | Stage::Crowded if home == 0 || stage == Stage::Crowded => self.expect_service(),
            Stage::Evening | Stage::Crowded => {
                if elapsed >= FOLLOWING
                    && self.expect_servers(&members, home, FOLLOWING, "under equal demand")
                {
                    // Its peers must refuse, since it answers.
                    self.reclaim(members[0]);
                    self.begin(Act::Trial(Stage::Even(self.judge.closed)));
                }
            }
            Stage::Even(closed) if self.judge.closed > closed => {
                let what = format!("a server was closed after {FOLLOWING:?} of equal demand on all nodes");
                self.violate(Promise::Capacity, Vec::new(), what);
            }
            Stage::Even(_) if elapsed >= WATCH => self.end_trial(),
            Stage::Even(_) => {}
            Stage::Without(lost) => self.expect_survival(lost, home),
        }
    }

    /// Returns whether each of the nodes has that many servers in the first pool.
    fn expect_servers(&mut self, nodes: &[NodeId], due: u32, within: Duration, why: &str) -> bool {
        let counts = nodes.iter().map(|&node| (node, self.backends_of(node, Some(0))));
        let Some((node, has)) = counts.min_by_key(|&(_, has)| has).filter(|&(_, has)| has < due as usize)
        else {
            return true;
        };
        if self.now >= self.act_began + within {
            let what = format!("node {node}, {why}, has {has} servers and not {due} after {within:.1?}");
            self.violate(Promise::Capacity, Vec::new(), what);
        }
        false
    }

    fn expect_service(&mut self) {
        let (load, served) = (&self.clients.load, &self.clients.served);
        let Some(&(node, pool)) = load.keys().find(|spot| !served.contains(spot)) else {
            return self.end_trial();
        };
        let within = FOLLOWING + TURN * load.len() as u32;
        if self.now >= self.act_began + within {
            let what = format!("node {node} has served nobody in {} for {within:.1?}", self.pool_name(pool));
            self.violate(Promise::Capacity, Vec::new(), what);
        }
    }

    fn lose(&mut self, node: NodeId, kind: FaultKind) {
        // Without a timeout only the operator can end a loan, and must be sure that the borrower is dead.
        let is_alive = matches!(kind, FaultKind::Freeze | FaultKind::Partition);
        let kind = if is_alive && self.scenario.loss_timeout.is_none() { FaultKind::Kill } else { kind };
        let members = self.operator.members();
        let others = members.iter().copied().filter(|&other| other != node).collect();
        self.inflict(TRIAL_FAULT, (kind, FOR_GOOD), node, others);
        self.set_load(&members, 1, self.crowd(members.len()));
        self.begin(Act::Trial(Stage::Without(node)));
    }

    fn expect_survival(&mut self, lost: NodeId, home: u32) {
        let (kind, beat) = (self.scenario.trial, self.scenario.beat());
        let wait = match self.scenario.loss_timeout {
            // It hands back what it holds.
            _ if kind == Trial::Loss(FaultKind::Shutdown) => LONGEST_SHORT_QUERY * 2,
            Some(timeout) => self.scenario.at_most(timeout),
            None if kind == Trial::Loss(FaultKind::PowerLoss) => beat * 3,
            None => Duration::ZERO,
        } + self.scenario.slack();
        if self.now < self.act_began + wait {
            return;
        }
        if self.scenario.loss_timeout.is_none() && kind != Trial::Loss(FaultKind::Shutdown) {
            self.reclaim(lost);
        }
        let is_running =
            |node: &NodeId| self.running(*node).is_some_and(|it| self.processes[it].thaws_at <= self.now);
        let survivors: Vec<_> = self.operator.members().into_iter().filter(is_running).collect();
        let has_shares =
            self.expect_servers(&survivors, home, wait + RECALL, &format!("a survivor of node {lost}"));
        // By then a node that is cut off must have closed what it had borrowed.
        if has_shares && self.now >= self.act_began + wait + LONGEST_SHORT_QUERY * 2 {
            self.end_trial();
        }
    }
}
