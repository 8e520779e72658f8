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
use crate::relay::Stream;
use crate::time::Instant;
use crate::wire::encode;

/// How often an abandoned query is cancelled: a cancel that overtakes its query is ignored.
const CANCEL_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Closing {
    pool: PoolId,
    permit: Permit,
    give_up: Instant,
    pub(super) courier: Option<ConnId>,
    pub(super) target: Option<CancelTarget>,
    /// Queries or batches that the backend may still be running, at most.
    outstanding_batches: usize,
    /// `None` when its replies make no sense any more.
    replies: Option<Stream>,
}

/// The state in which a server is closed.
pub(super) enum Exit {
    Quiet,
    Abandoned {
        outstanding_batches: usize,
        replies: Stream,
    },
    /// It broke the protocol or did not answer, so anything may be running.
    Confused,
    Gone,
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
        (closing.outstanding_batches, closing.replies) = match exit {
            Exit::Gone => return,
            Exit::Quiet => {
                self.outbox.send(id, encode::terminate);
                (0, None)
            }
            Exit::Abandoned { outstanding_batches, replies } => {
                if planted!(SyncAbandonedBatch) {
                    self.outbox.send(id, encode::sync);
                }
                (outstanding_batches, Some(replies))
            }
            Exit::Confused => (usize::MAX, None),
        };
        if planted!(FreePermitBeforeEof) {
            return self.finish_closing(id);
        }
        self.outbox.push(Output::Finish(id));
        self.cancel_abandoned(now, id);
    }

    pub(super) fn begin_closing(&mut self, now: Instant, id: ConnId, pool: PoolId, permit: Permit) -> Role {
        let give_up = now + self.config.server_close_timeout;
        let closing = Closing {
            pool,
            permit,
            give_up,
            courier: None,
            target: None,
            outstanding_batches: 0,
            replies: None,
        };
        let before = self.conns.replace_role(id, Role::Closing(Box::new(closing)));
        self.update_flow(now, id);
        self.press_again(now, id, give_up);
        before
    }

    pub(super) fn read_closing(&mut self, now: Instant, id: ConnId, input: &[u8]) -> usize {
        let closing = self.conns.closing(id);
        let mut finished = 0;
        let consumed = (closing.replies.as_mut())
            .and_then(|replies| replies.skip(input, |tag| finished += usize::from(tag == b'Z')));
        match consumed {
            None => closing.replies = None,
            Some(_) if finished > 0 => {
                closing.outstanding_batches = closing.outstanding_batches.saturating_sub(finished);
                self.cancel_abandoned(now, id);
            }
            Some(_) => {}
        }
        consumed.unwrap_or(input.len())
    }

    /// Only the last request may be cancelled. Were an earlier one a BEGIN, those behind it would commit.
    fn cancel_abandoned(&mut self, now: Instant, id: ConnId) {
        let closing = self.conns.closing(id);
        if closing.outstanding_batches == 1 && closing.courier.is_none() {
            self.marks.hit(Mark::AbandonedQueryCancelled);
            self.send_courier(now, id, Vec::new());
        }
    }

    pub(super) fn press_closing(&mut self, now: Instant, id: ConnId) {
        let closing = self.conns.closing(id);
        let give_up = closing.give_up;
        if give_up <= now {
            self.marks.hit(Mark::ServerCloseTimedOut);
            return self.finish_closing(id);
        }
        // A backend that cannot write its reply exits before it starts the next request, which makes a cancel
        // safe. The price is that we cannot see it go, and so count it until the timeout.
        if closing.outstanding_batches > 1 {
            closing.outstanding_batches = 1;
            self.marks.hit(Mark::AbandonedPipelineSevered);
            self.outbox.push(Output::Reset(id));
        }
        self.cancel_abandoned(now, id);
        self.press_again(now, id, give_up);
    }

    fn press_again(&mut self, now: Instant, id: ConnId, give_up: Instant) {
        let interval =
            CANCEL_INTERVAL.min(self.config.server_close_timeout / 4).max(Duration::from_millis(1));
        self.arm(id, give_up.min(now + interval));
    }

    pub(super) fn finish_closing(&mut self, id: ConnId) {
        self.end_cancels(id);
        let Role::Closing(closing) = self.close(id) else { unreachable!() };
        self.report(closing.pool, Event::Closed(closing.permit));
    }
}
