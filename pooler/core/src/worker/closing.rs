//! Closing a server. Its backend runs on after its socket is closed, so we half-close, cancel what it is
//! doing, and keep its permit until EOF.

use std::fmt;
use std::time::Duration;

use super::server::{Backend, CancelTarget};
use super::{Output, Role, Worker};
use crate::ids::{ConnId, Permit, PoolId};
use crate::marks::Mark;
use crate::mutant::planted;
use crate::pool::Event;
use crate::relay::Backlog;
use crate::time::Instant;
use crate::wire::encode;

/// How often an abandoned query is cancelled: a cancel that overtakes its query is ignored.
const CANCEL_INTERVAL: Duration = Duration::from_millis(500);
/// How long an abandoned pipeline may take to end by itself, which lets us see its backend go.
const PIPELINE_GRACE: Duration = Duration::from_millis(5);

pub(super) struct Closing {
    pub(super) pool: PoolId,
    permit: Permit,
    give_up: Instant,
    pub(super) courier: Option<ConnId>,
    pub(super) target: Option<CancelTarget>,
    backlog: Backlog,
}

/// The state in which a server is closed.
pub(super) enum Exit {
    Quiet,
    Busy(Backlog),
    Gone,
}

impl Exit {
    /// It broke the protocol or did not answer, so anything may be running.
    pub(super) const CONFUSED: Self = Self::Busy(Backlog::Pipeline);
}

impl Worker {
    /// Begins to close a server that no client holds.
    pub(super) fn retire(&mut self, now: Instant, id: ConnId, reason: &dyn fmt::Display, exit: Exit) {
        if self.config.log_disconnections {
            self.log_server(id, format_args!("server disconnected: {reason}"));
        }
        let Backend { pool, permit, .. } = *self.conns.server(id).backend;
        self.pool(pool).queue.remove_server(id);
        self.report(pool, Event::Closing(permit));
        self.to_settle.push(pool);
        let Role::Server(server) = self.begin_closing(now, id, pool, permit) else { unreachable!() };
        let closing = self.conns.closing(id);
        (closing.courier, closing.target) = (server.courier, Some(server.backend.target));
        match exit {
            Exit::Gone => return,
            Exit::Quiet => self.outbox.send(id, encode::terminate),
            Exit::Busy(backlog) => {
                closing.backlog = backlog;
                if planted!(SyncAbandonedBatch) {
                    self.outbox.send(id, encode::sync);
                }
            }
        }
        if planted!(FreePermitBeforeEof) {
            return self.finish_closing(id);
        }
        self.outbox.push(Output::Finish(id));
        self.keep_pressing(now, id);
    }

    pub(super) fn begin_closing(&mut self, now: Instant, id: ConnId, pool: PoolId, permit: Permit) -> Role {
        let give_up = now + self.config.server_close_timeout;
        let closing =
            Closing { pool, permit, give_up, courier: None, target: None, backlog: Backlog::Nothing };
        let before = self.conns.replace_role(id, Role::Closing(Box::new(closing)));
        self.update_flow(now, id);
        self.arm(id, give_up);
        before
    }

    /// A pipeline is never cancelled. If that hit a BEGIN, the requests behind it would commit.
    fn keep_pressing(&mut self, now: Instant, id: ConnId) {
        let &mut Closing { give_up, backlog, courier, .. } = self.conns.closing(id);
        let pause = match backlog {
            Backlog::Nothing => return,
            Backlog::Pipeline => PIPELINE_GRACE,
            Backlog::OneRequest => CANCEL_INTERVAL,
        };
        if backlog == Backlog::OneRequest && courier.is_none() {
            self.marks.hit(Mark::AbandonedQueryCancelled);
            self.send_courier(now, id, Vec::new());
        }
        self.arm(id, give_up.min(now + pause));
    }

    pub(super) fn press_closing(&mut self, now: Instant, id: ConnId) {
        let closing = self.conns.closing(id);
        if closing.give_up <= now {
            self.marks.hit(Mark::ServerCloseTimedOut);
            return self.finish_closing(id);
        }
        // A backend that cannot write a reply exits before it starts the next request, as it would have if the
        // client had been its own. The price is that we cannot see it go, and so count it until the timeout.
        if closing.backlog == Backlog::Pipeline && !planted!(DrainAbandonedPipeline) {
            closing.backlog = Backlog::OneRequest;
            self.marks.hit(Mark::AbandonedPipelineSevered);
            self.outbox.push(Output::Reset(id));
        }
        self.keep_pressing(now, id);
    }

    pub(super) fn finish_closing(&mut self, id: ConnId) {
        self.end_cancels(id);
        let Role::Closing(closing) = self.close(id) else { unreachable!() };
        self.report(closing.pool, Event::Closed(closing.permit));
    }
}
