//! A fleet's checkers. They judge by what clients sent and heard, what the database saw, and what passed between
//! the nodes. Only the check for leaks asks a node.

mod cancels;
mod limits;

use std::collections::BTreeMap;
use std::time::Duration;

pub(super) use cancels::Cancels;
use limits::Backend;

use super::process::Life;
use super::scenario::{Limits, NodeId, Scenario};
use super::world::{Act, World};
use crate::database::Sight;
use crate::network::{Side, WireId};
use crate::postgres::{Event, SessionId};
use crate::trace::{Party, Trace};
use crate::world::{Promise, Tally, Violation};

pub(super) struct Judge {
    pub(super) violation: Option<Violation>,
    pub(super) tally: Tally,
    pub(super) trace: Trace,
    /// By the hub's wire: the process that dialled, and its own wire.
    diallers: Vec<(usize, WireId)>,
    backends: BTreeMap<SessionId, Backend>,
    /// How many backends of the busy pools have ended.
    pub(super) closed: u64,
    /// All that are in some node's file, or may not have been left yet.
    limits: Vec<Limits>,
    /// For each node that was started before its peers listed it: how many nodes it listed.
    pub(super) hasty_joins: Vec<u32>,
    /// By a lender's process and a borrower: the earliest that the lender can have heard its last request.
    heard: BTreeMap<(usize, NodeId), Duration>,
    /// By process: the last time that a lender's timeout for it ran out.
    written_off: BTreeMap<usize, Duration>,
    /// How often each key may still be forwarded.
    hops: BTreeMap<Vec<u8>, u32>,
}

impl Judge {
    pub(super) fn new(scenario: &Scenario, record: bool) -> Self {
        let (violation, tally, diallers, backends, hasty_joins, heard, written_off, hops) =
            Default::default();
        let (trace, limits) = (Trace::new(record), vec![scenario.limits]);
        Self {
            violation,
            tally,
            trace,
            diallers,
            backends,
            closed: 0,
            limits,
            hasty_joins,
            heard,
            written_off,
            hops,
        }
    }

    pub(super) fn dialled(&mut self, hub_wire: WireId, process: usize, wire: WireId) {
        assert_eq!(hub_wire.0 as usize, self.diallers.len(), "the hub has no other wires");
        self.diallers.push((process, wire));
    }
}

impl World {
    pub(super) fn violate(&mut self, promise: Promise, involved: Vec<Party>, what: String) {
        self.judge.violation.get_or_insert(Violation { promise, at: self.now, what, involved });
    }

    pub(super) fn pool_name(&self, pool: usize) -> String {
        format!("{}/{}", self.scenario.pools[pool].database, self.scenario.pools[pool].user)
    }

    pub(super) fn database_saw(&mut self, sight: Sight) {
        match sight {
            Sight::Model(Event::LoggedIn { session, user, database, .. }) => {
                let pool =
                    self.scenario.pools.iter().position(|it| it.user == &*user && *it.database == *database);
                self.backend_began(session, pool.expect("the database admits only to the scenario's pools"));
            }
            Sight::Model(Event::Gone { session }) => self.backend_ended(session),
            Sight::Model(Event::Started { session, tag: Some(tag), .. }) => {
                // The database tells of a statement that takes no time only after its end.
                let is_over = self.database.model.is_idle(session);
                self.judge.backends.entry(session).and_modify(|backend| backend.work(self.now, is_over));
                self.clients.present.entry(tag.client).and_modify(|client| client.has_server = true);
            }
            Sight::Idle(session) => _ = self.judge.backends.entry(session).and_modify(|it| it.rest(self.now)),
            Sight::Model(Event::CancelHit { tag: Some(tag), .. }) => self.query_cancelled(tag),
            _ => {}
        }
    }

    /// What is left that should not be, once the clients have gone and again once the nodes should have.
    pub(super) fn find_leak(&self) -> Option<String> {
        if let Some(id) = self.clients.present.keys().next() {
            return Some(format!("client {id} has not had its answer"));
        }
        for (index, process) in self.processes.iter().enumerate() {
            let (node, census) = (process.node, &process.census);
            let backends = self.judge.backends.values().filter(|backend| backend.process == index).count();
            let is_open = |wire: &WireId| {
                !process.net.is_closed(*wire, Side::Pooler) && process.net.is_established(*wire, Side::Pooler)
            };
            // A link to each peer, and one from it.
            let sockets = backends + 2 * (process.members.len() - 1);
            let held = || {
                [
                    census.clients,
                    census.permits,
                    census.connections,
                    process.net.ids().filter(is_open).count(),
                ]
            };
            match process.life {
                Life::Exited | Life::Crashed if backends > 0 => {
                    return Some(format!("{backends} backends have outlived node {node}"));
                }
                Life::Exited | Life::Crashed => {}
                _ if self.act == Act::ShuttingDown => return Some(format!("node {node} has not exited")),
                _ if held() != [0, backends, sockets, sockets] => {
                    let [clients, permits, connections, open] = held();
                    return Some(format!(
                        "node {node} has {clients} clients, {permits} permits for {backends} backends, and \
                         {connections} connections on {open} sockets where {sockets} are needed"
                    ));
                }
                _ => {}
            }
        }
        None
    }
}
