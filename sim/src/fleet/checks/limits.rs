//! Promise 2 across nodes. Backends are counted at the database, at each login and each tick, against every limit.
//!
//! Four kinds are left out: those that have outlived `server_close_timeout`, the orphans of a crash, those that a
//! silent node has had no chance to close, and the share of a node that was started before its peers listed it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Judge;
use crate::fleet::process::Life;
use crate::fleet::scenario::{Limits, NodeId, Pool};
use crate::fleet::world::World;
use crate::network::WireId;
use crate::postgres::SessionId;
use crate::trace::Party;
use crate::world::Promise;

pub(super) struct Backend {
    pub(super) process: usize,
    /// On that process's network.
    wire: WireId,
    pool: usize,
    /// When its last transaction began, or else its connect.
    taken_at: Duration,
    /// `None` while that goes on.
    freed_at: Option<Duration>,
}

impl Backend {
    pub(super) fn work(&mut self, now: Duration, is_over: bool) {
        // A COMMIT finds its backend freed at this very time.
        if self.freed_at.is_some_and(|freed_at| freed_at < now || !is_over) {
            self.taken_at = now;
        }
        self.freed_at = is_over.then_some(now);
    }

    pub(super) fn rest(&mut self, now: Duration) {
        self.freed_at.get_or_insert(now);
    }
}

/// A setting, its value, and whether two pools share it.
type Rule = (&'static str, fn(Limits) -> u32, fn(&Pool, &Pool) -> bool);

const RULES: [Rule; 4] = [
    (
        "pool_size and its reserve",
        |it| it.pool + it.reserve,
        |a, b| a.user == b.user && a.database == b.database,
    ),
    ("max_db_connections", |it| it.database, |a, b| a.database == b.database),
    ("max_user_connections", |it| it.user, |a, b| a.user == b.user),
    ("max_server_connections", |it| it.server, |_, _| true),
];

impl Judge {
    /// While limits change, the larger of the old and the new holds.
    pub(in crate::fleet) fn allow(&mut self, limits: Limits) {
        if !self.limits.contains(&limits) {
            self.limits.push(limits);
        }
    }

    /// When the oldest one that is still running began.
    pub(in crate::fleet) fn oldest_transaction(&self) -> Option<Duration> {
        self.backends.values().filter(|it| it.freed_at.is_none()).map(|backend| backend.taken_at).min()
    }
}

impl World {
    /// Those of the node's last process, in one pool or in all.
    pub(in crate::fleet) fn backends_of(&self, node: NodeId, pool: Option<usize>) -> usize {
        let process = self.latest[&node];
        let counts = |it: &&Backend| it.process == process && pool.is_none_or(|pool| pool == it.pool);
        self.judge.backends.values().filter(counts).count()
    }

    pub(super) fn backend_began(&mut self, session: SessionId, pool: usize) {
        let (process, wire) = self.judge.diallers[self.database.wire(session).0 as usize];
        let taken_at = self.processes[process].born + self.processes[process].net.dialled(wire).1;
        self.judge
            .backends
            .insert(session, Backend { process, wire, pool, taken_at, freed_at: Some(self.now) });
        self.narrate(process, pool, "opens", session);
        self.count_backends(pool);
    }

    pub(super) fn backend_ended(&mut self, session: SessionId) {
        if let Some(Backend { process, pool, .. }) = self.judge.backends.remove(&session) {
            self.judge.closed += u64::from(pool < self.scenario.busy_pools);
            self.narrate(process, pool, "loses", session);
        }
    }

    fn narrate(&mut self, process: usize, pool: usize, verb: &str, session: SessionId) {
        let (party, Pool { database, user }) =
            (Party::Node(self.processes[process].node), &self.scenario.pools[pool]);
        let count =
            || self.judge.backends.values().filter(|it| (it.process, it.pool) == (process, pool)).count();
        let text = || format!("{verb} backend {}, and has {} in {database}/{user}", session.0, count());
        self.judge.trace.note(self.now, party, party, text);
    }

    /// A server whose transaction began by `time` has been let go, and its backend has not had the time to exit.
    pub(in crate::fleet) fn is_shedding_since(&self, time: Duration) -> bool {
        let is_just_freed =
            |it: &Backend| it.freed_at.is_some_and(|at| at + self.scenario.slack() > self.now);
        let mut old = self.judge.backends.values().filter(|it| it.taken_at <= time && !self.is_given_up(it));
        old.any(|backend| is_just_freed(backend) || self.shut_at(backend).is_some())
    }

    /// From here on only the last limits hold, and for every node.
    pub(in crate::fleet) fn end_changes(&mut self) {
        self.judge.limits = vec![self.operator.last_limits()];
        self.judge.hasty_joins.clear();
    }

    /// An exception can end without a login.
    pub(in crate::fleet) fn count_again(&mut self) {
        (0..self.scenario.busy_pools).for_each(|pool| self.count_backends(pool));
    }

    /// `asked_at` is when the request reached the lender's machine.
    pub(in crate::fleet) fn lender_answered(&mut self, lender: usize, borrower: NodeId, asked_at: Duration) {
        self.note_silence(lender, borrower);
        self.judge.heard.insert((lender, borrower), asked_at);
    }

    pub(in crate::fleet) fn note_silences(&mut self, lender: usize) {
        self.operator.all_nodes().for_each(|borrower| self.note_silence(lender, borrower));
    }

    fn note_silence(&mut self, lender: usize, borrower: NodeId) {
        let process = &self.processes[lender];
        let (Some(timeout), Some(&silent)) = (self.scenario.loss_timeout, self.latest.get(&borrower)) else {
            return;
        };
        let heard = self.judge.heard.get(&(lender, borrower)).copied().unwrap_or(process.born);
        let expiry = heard + process.span(timeout);
        if expiry > self.now || borrower == process.node {
            return;
        }
        // A node that stood still has had no chance until it runs again.
        let impaired_until = self.processes[silent].impaired_until;
        let until = if impaired_until > heard { impaired_until + self.scenario.slack() } else { expiry };
        let written_off = self.judge.written_off.entry(silent).or_default();
        *written_off = until.max(expiry).max(*written_off);
    }

    fn shut_at(&self, backend: &Backend) -> Option<Duration> {
        let process = &self.processes[backend.process];
        process.net.facts(backend.wire).shut_at.map(|time| process.born + time)
    }

    /// The first two exceptions.
    fn is_given_up(&self, backend: &Backend) -> bool {
        let process = &self.processes[backend.process];
        let close_timeout = process.span(self.scenario.close_timeout) - self.scenario.slack() / 4;
        process.life == Life::Crashed
            || self.shut_at(backend).is_some_and(|time| time + close_timeout <= self.now)
    }

    /// The third: its node has been written off, and has since been frozen or had this server in one transaction.
    fn is_stuck(&self, backend: &Backend) -> bool {
        let Some(&written_off) = self.judge.written_off.get(&backend.process) else { return false };
        let impaired_until = self.processes[backend.process].impaired_until;
        let is_overdue =
            |freed_at: Duration| freed_at.max(impaired_until) + self.scenario.slack() * 2 < self.now;
        backend.taken_at <= written_off
            && (self.shut_at(backend).is_some() || !backend.freed_at.is_some_and(is_overdue))
    }

    fn count_backends(&mut self, pool: usize) {
        for (setting, value, is_shared) in RULES {
            let values = || self.judge.limits.iter().map(|&limits| value(limits));
            let (Some(smallest @ 1..), Some(limit)) = (values().min(), values().max()) else { continue };
            let pools = self.scenario.pools.iter().map(|other| is_shared(&self.scenario.pools[pool], other));
            let is_under: Vec<_> = pools.collect();
            if self.judge.backends.values().filter(|backend| is_under[backend.pool]).count() <= limit as usize
            {
                continue;
            }
            for lender in 0..self.processes.len() {
                if self.processes[lender].is_alive() {
                    self.note_silences(lender);
                }
            }
            let mut holdings = BTreeMap::<usize, (u32, u32)>::new();
            for backend in
                self.judge.backends.values().filter(|it| is_under[it.pool] && !self.is_given_up(it))
            {
                let (open, stuck) = holdings.entry(backend.process).or_default();
                (*open, *stuck) = (*open + 1, *stuck + u32::from(self.is_stuck(backend)));
            }
            // Its floor is all that a silent node is sure to have kept of its share.
            let floor = smallest.saturating_sub(self.scenario.limits.reserve)
                / self.operator.all_nodes().count() as u32
                / 4;
            let counted = |(open, stuck): (u32, u32)| (open - stuck).max(open.min(floor));
            let counts: Vec<_> =
                holdings.iter().map(|(&it, &held)| (self.processes[it].node, counted(held))).collect();
            // The fourth. The reserve is divided apart from the pool, and may round up once more.
            let share = |&nodes: &u32| limit.div_ceil(nodes) + self.scenario.limits.reserve.min(1);
            let hasty: u32 = self.judge.hasty_joins.iter().map(share).sum();
            let total: u32 = counts.iter().map(|(_, count)| count).sum();
            if total > limit + hasty {
                let what = format!(
                    "{total} backends count against {setting} of {}, which is {limit}; by node: {counts:?}",
                    self.pool_name(pool)
                );
                return self.violate(Promise::Limits, Vec::new(), what);
            }
        }
    }
}
