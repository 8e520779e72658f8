//! What becomes of servers and their clients when a watched host stops fitting its pool.
//!
//! No request is ever sent a second time. A client goes back into the queue only if none of its bytes has left.

use std::fmt::Display;

use super::closing::Exit;
use super::connecting::Connecting;
use super::enforcing::Farewell;
use super::pools::pool_in;
use super::server::{Chore, Use};
use super::{Role, Worker};
use crate::config::TargetSessionAttrs;
use crate::ids::{ConnId, PoolId};
use crate::marks::Mark;
use crate::mutant::planted;
use crate::pool::Failure;
use crate::relay::Greeting;
use crate::time::Instant;
use crate::watch::Fate;
use crate::wire::{ErrorResponse, sqlstate};

const DROPPED: &str = "the server's host no longer fits target_session_attrs";

impl Connecting {
    /// A server may have changed since its monitor last looked, and a role may be read-only by itself.
    pub(super) fn misfit(&self, greeting: &Greeting) -> Option<Failure> {
        let expected = self.order.expected.as_ref().filter(|_| !planted!(SkipGreetingCheck))?;
        let problem = match greeting.standby_status() {
            Some(true) if !expected.is_standby => "has become a standby",
            Some(false) if expected.is_standby => "is no standby any more",
            _ if self.route.target == Some(TargetSessionAttrs::ReadWrite) && greeting.is_read_only() => {
                "is read-only"
            }
            _ => return None,
        };
        let error = ErrorResponse::new(
            sqlstate::CONNECTION_FAILURE,
            format_args!("server {} {problem}", self.order.address),
        );
        Some(Failure { error, is_transient: true, suspect: None })
    }
}

impl Worker {
    fn fate_of(&mut self, server: ConnId) -> Option<Fate> {
        let backend = &self.conns.server(server).backend;
        pool_in(&mut self.pools, backend.pool).terms.dropped.get(&backend.permit).copied()
    }

    /// For a server that is not idle. It may be closing when this returns.
    pub(super) fn enforce_fate(&mut self, now: Instant, id: ConnId) {
        let Some(fate) = self.fate_of(id) else { return };
        let exit = match self.conns.server(id).usage {
            Use::Errand(
                _,
                Chore::Replay { client: Some(client), .. } | Chore::Check { client: Some(client) },
            ) => {
                self.marks.hit(Mark::WaiterQueuedAgain);
                self.conns.client(client).is_retrying = false;
                Exit::Quiet
            }
            _ if fate < Fate::Cut => return,
            Use::Serving { client } => {
                self.marks.hit(Mark::TransactionCutOff);
                Exit::Busy(self.conns.client(client).relay.backlog())
            }
            Use::Errand(..) => Exit::Quiet,
            Use::Idle | Use::Offered | Use::Held | Use::Hub(_) => return,
        };
        self.lose_server(now, id, &DROPPED, exit);
    }

    /// A session or a pin cannot move, so it ends with its transaction. Returns whether it will.
    pub(super) fn end_stay_on_dropped_host(&mut self, id: ConnId) -> bool {
        let Some((server, _)) = self.conns.client(id).link.checkout() else {
            return false;
        };
        let is_dropped = self.fate_of(server).is_some();
        let client = self.conns.client(id);
        let must_go = is_dropped && (client.relay.is_for_session() || !client.relay.pins().is_empty());
        if must_go {
            self.marks.hit(Mark::SessionOnDroppedHost);
            client.farewell.get_or_insert(Farewell::HostDropped);
        }
        must_go
    }

    pub(super) fn doubt_read_only(&mut self, pool: PoolId) {
        for id in self.conns.ids() {
            if let Some(Role::Client(client)) = self.conns.role(id)
                && client.pool == pool
            {
                client.relay.doubt_read_only();
            }
        }
    }

    /// What a client is told when the server that it holds is lost.
    pub(super) fn loss_error(&mut self, id: ConnId, reason: &dyn Display) -> ErrorResponse {
        let (pool, client) = self.pool_and_client(id);
        let error = ErrorResponse::new(sqlstate::CONNECTION_FAILURE, reason);
        if pool.terms.route.target.is_none() {
            error
        } else if client.relay.is_owed() && !planted!(DenyLostCommit) {
            self.marks.hit(Mark::OutcomeUnknown);
            ErrorResponse::new(sqlstate::TRANSACTION_RESOLUTION_UNKNOWN, reason)
                .with_detail("A request had been sent. If it was to commit, it may have done so.")
        } else {
            error.with_detail("No commit was under way.")
        }
    }
}
