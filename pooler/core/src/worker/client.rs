//! An admitted client: reading its requests, holding it back, and seeing it out.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::admission::Visitor;
use super::enforcing::Farewell;
use super::greeting::Ungreeted;
use super::pace::{Pace, Timeouts};
use super::parting::Parting;
use super::pools::pool_in;
use super::server::{Server, Use};
use super::{Input, Output, Role, Timer, Worker};
use crate::cancel::KeyId;
use crate::census::Cause;
use crate::ids::{ConnId, PoolId};
use crate::mail::{Shutdown, ToNode};
use crate::marks::Mark;
use crate::mutant::planted;
use crate::relay::{Backlog, Pipe, Relay, RequestStop};
use crate::time::Instant;
use crate::wire::{ErrorResponse, WireError, sqlstate};

/// A client is not read while this much of its input waits for a server. One read may add to it.
const MAX_HELD_BYTES: usize = 32 * 1024;
/// How often a client that is not being read is checked for having hung up.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// How long a client that pipelines without pause keeps a server that others are waiting for.
const PIPELINE_TURN: Duration = Duration::from_millis(5);
/// How long a dismissed client has to close its end, and how long in all if it is slow to read.
pub(super) const LINGER: Duration = Duration::from_secs(1);
const LINGER_WHILE_BLOCKED: Duration = Duration::from_secs(30);

pub(super) struct Client {
    pub(super) pool: PoolId,
    pub(super) key: KeyId,
    pub(super) relay: Relay,
    pub(super) link: Link,
    pub(super) ungreeted: Option<Box<Ungreeted>>,
    /// A server was lost under its settings once already for this request.
    pub(super) is_retrying: bool,
    /// Its socket has failed behind a Terminate. As on PostgreSQL, it lasts until its next reply.
    pub(super) is_deaf: bool,
    /// Why it is closed as soon as it is between transactions.
    pub(super) farewell: Option<Farewell>,
    pub(super) parting: Option<Parting>,
    /// Its lifetime begins at its greeting, or a slow login would leave it none.
    pub(super) greeted: Instant,
    pub(super) pace: Pace,
    pub(super) timeouts: Option<Arc<Timeouts>>,
    pub(super) visitor: Visitor,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Link {
    Free,
    Queued {
        since: Instant,
    },
    /// Its server is being checked, or given its settings. None of its own bytes has been sent.
    Preparing {
        server: ConnId,
        queued_since: Instant,
    },
    Serving {
        server: ConnId,
        since: Instant,
    },
    /// It is between transactions, and its server is being asked what it has left there.
    Probing {
        server: ConnId,
        since: Instant,
    },
}

impl Link {
    pub(super) fn queued_since(self) -> Option<Instant> {
        match self {
            Self::Queued { since } | Self::Preparing { queued_since: since, .. } => Some(since),
            Self::Free | Self::Serving { .. } | Self::Probing { .. } => None,
        }
    }

    /// The server that it holds, and since when.
    pub(super) fn checkout(self) -> Option<(ConnId, Instant)> {
        match self {
            Self::Serving { server, since } | Self::Probing { server, since } => Some((server, since)),
            Self::Free | Self::Queued { .. } | Self::Preparing { .. } => None,
        }
    }
}

impl Worker {
    #[inline]
    pub(super) fn read_client(&mut self, now: Instant, id: ConnId, input: Input<'_>) -> usize {
        let is_blocked = self.conns.live(id).blocked;
        let client = self.conns.client(id);
        match client.link {
            Link::Serving { .. } => self.relay_requests(now, id, input),
            // A client that is not reading its replies gets no server to hold up.
            Link::Free if client.ungreeted.is_none() && !is_blocked => {
                self.read_free_client(now, id, input, false)
            }
            Link::Queued { since } if client.ungreeted.is_none() => {
                self.read_queued_client(now, id, since, input)
            }
            _ => 0,
        }
    }

    #[inline]
    pub(super) fn read_free_client(
        &mut self,
        now: Instant,
        id: ConnId,
        input: Input<'_>,
        cancelling: bool,
    ) -> usize {
        let mut pipe = Pipe::new(input.bytes, self.outbox.towards(id, input));
        let stop = self.conns.client(id).relay.skim_requests(&mut pipe, &self.allowance, cancelling);
        let consumed = pipe.finish();
        match stop {
            Ok(RequestStop::NeedsInput | RequestStop::NeedsReplies) => {
                // Some drivers keep a connection alive with a bare Sync.
                self.note_idle(now, id);
                consumed
            }
            Ok(RequestStop::NeedsServer) if self.request_server(now, id) => {
                consumed + self.relay_requests(now, id, input.after(consumed))
            }
            Ok(RequestStop::NeedsServer) => match self.conns.client(id).link {
                Link::Queued { since } => {
                    consumed + self.read_queued_client(now, id, since, input.after(consumed))
                }
                _ => consumed,
            },
            Ok(RequestStop::Terminate) => self.see_off(now, id, input),
            Ok(RequestStop::LostBegin) => {
                let message =
                    "a BEGIN was canceled, and the requests pipelined behind it cannot run without it";
                self.dismiss(
                    now,
                    id,
                    Cause::Protocol,
                    &ErrorResponse::new(sqlstate::QUERY_CANCELED, message),
                );
                input.bytes.len()
            }
            Err(error) => self.reject(now, id, error, input),
        }
    }

    /// A client may prepare on the very thread whose other connections hold all servers, as pgbench does. So
    /// a batch that only prepares does not wait for long.
    #[inline]
    fn read_queued_client(&mut self, now: Instant, id: ConnId, since: Instant, input: Input<'_>) -> usize {
        let client = self.conns.client(id);
        let pool = client.pool;
        let can_answer = |_: &_| client.relay.can_answer_locally(input.bytes);
        let Some(patience) = self.config.prepare_wait_timeout.filter(can_answer) else { return 0 };
        let exhausted_until = &mut self.pool(pool).exhausted_until;
        if now >= since + patience {
            *exhausted_until = Some(now + patience);
        } else if exhausted_until.is_none_or(|until| until <= now) {
            self.wake_by(id, since + patience);
            return 0;
        }
        self.marks.hit(Mark::ParseAnsweredLocally);
        self.unlink(now, id);
        let mut pipe = Pipe::new(input.bytes, self.outbox.towards(id, input));
        self.conns.client(id).relay.answer_locally(&mut pipe, &self.allowance);
        let consumed = pipe.finish();
        self.note_idle(now, id);
        consumed
    }

    /// We have answered a client that has no server.
    pub(super) fn note_idle(&mut self, now: Instant, id: ConnId) {
        let client = self.conns.client(id);
        client.pace = Pace::new(now);
        if client.parting.is_some() {
            self.wake_by(id, now);
        }
        self.deliver_notifications(id);
        self.watch_clock(id);
    }

    #[inline]
    fn relay_requests(&mut self, now: Instant, id: ConnId, input: Input<'_>) -> usize {
        let &mut Client { pool, link: Link::Serving { server, since }, .. } = self.conns.client(id) else {
            unreachable!("only a client with a server relays");
        };
        if self.conns.server(server).courier.is_some_and(|courier| self.conns.courier(courier).holds_requests)
        {
            return 0;
        }
        let yielding = now - since > PIPELINE_TURN && self.is_wanted_back(id, server);
        if yielding && self.can_leave(id) {
            return 0;
        }
        let (Client { relay, is_deaf, pace, timeouts, .. }, Server { backend, .. }) =
            self.conns.pair(id, server);
        let mut pipe = Pipe::new(input.bytes, self.outbox.towards(server, input));
        let stop = relay.send_requests(&mut pipe, &mut backend.session, yielding, &mut self.marks);
        let consumed = pipe.finish();
        pool_in(&mut self.pools, pool).stats.received_bytes += consumed as u64;
        pace.note_requests(now, relay);
        let (is_timed, has_state) = (timeouts.is_some(), relay.state.is_some());
        match stop {
            Err(error) => return self.reject(now, id, error, input),
            Ok(_) if *is_deaf && relay.backlog() == Backlog::Pipeline => {
                self.drop_client(now, id, format_args!("client left before its replies"));
                return input.bytes.len();
            }
            // As on PostgreSQL, requests that came before Terminate still run.
            Ok(RequestStop::Terminate) if relay.awaits_ready() => {
                self.marks.hit(Mark::TerminateBehindRequests)
            }
            Ok(RequestStop::Terminate) => return self.see_off(now, id, input),
            Ok(RequestStop::NeedsServer) => self.marks.hit(Mark::PipelineYielded),
            // The last reply came while a message was half sent.
            Ok(RequestStop::NeedsInput) if relay.can_release() => {
                self.release(now, id);
                return consumed;
            }
            Ok(RequestStop::NeedsInput | RequestStop::NeedsReplies | RequestStop::LostBegin) => {}
        }
        if has_state {
            self.serve_state(id, server);
        }
        if is_timed {
            self.watch_clock(id);
        }
        consumed
    }

    /// Whether a client that pipelines must let go of its server at the next chance.
    fn is_wanted_back(&mut self, id: ConnId, server: ConnId) -> bool {
        if self.vacating.is_some() {
            return true;
        }
        let is_closing =
            self.conns.server(server).backend.is_stale || self.shutdown == Some(Shutdown::WaitForServers);
        let (pool, client) = self.pool_and_client(id);
        let is_closing = is_closing || client.parting.is_some();
        let has_news = client.relay.has_notifications() || client.farewell == Some(Farewell::Deaf);
        !client.relay.is_for_session()
            && (pool.queue.is_contended() || pool.terms.is_paused || is_closing || has_news)
    }

    /// Returns the length of the input, all of which is void now.
    fn see_off(&mut self, now: Instant, id: ConnId, input: Input<'_>) -> usize {
        self.depart(now, id, format_args!("client closed the connection"));
        self.linger(now, id);
        input.bytes.len()
    }

    /// Returns the length of the input, all of which is void now.
    fn reject(&mut self, now: Instant, id: ConnId, error: WireError, input: Input<'_>) -> usize {
        self.dismiss(now, id, Cause::Protocol, &ErrorResponse::new(sqlstate::PROTOCOL_VIOLATION, error));
        input.bytes.len()
    }

    pub(super) fn hang_up_client(&mut self, now: Instant, id: ConnId, is_reset: bool) {
        let conn = self.conns.live(id);
        let Role::Client(client) = &mut conn.role else { unreachable!() };
        if !client.relay.has_terminate(&conn.unread) {
            self.drop_client(now, id, format_args!("client vanished"));
        } else if is_reset {
            client.is_deaf = true;
            // Its unwritten replies went with the socket.
            self.unblock(now, id);
        }
    }

    pub(super) fn drop_client(&mut self, now: Instant, id: ConnId, reason: fmt::Arguments<'_>) {
        self.depart(now, id, reason);
        self.close(id);
    }

    /// Closes a client with a FATAL error.
    pub(super) fn dismiss(&mut self, now: Instant, id: ConnId, cause: Cause, error: &ErrorResponse) {
        self.counts.errors.count(cause);
        if self.conns.client(id).relay.can_interject() {
            self.outbox.send(id, |out| error.encode_fatal(out));
        }
        if self.config.log_pooler_errors {
            let (pool, Client { visitor, .. }) = self.pool_and_client(id);
            let (database, user) = (&*pool.terms.route.database, &*visitor.user);
            let detail = Some(String::from_utf8_lossy(error.field(b'D'))).filter(|detail| !detail.is_empty());
            let detail = detail.as_deref().filter(|_| cause == Cause::QueryWaitTimeout);
            tracing::warn!(client = %visitor.peer, database, user, detail, "client closed: {error}");
            self.leave(now, id);
        } else {
            self.depart(now, id, format_args!("{error}"));
        }
        self.linger(now, id);
    }

    pub(super) fn depart(&mut self, now: Instant, id: ConnId, reason: fmt::Arguments<'_>) {
        if self.config.log_disconnections {
            self.log_client(id, format_args!("client disconnected: {reason}"));
        }
        self.leave(now, id);
    }

    fn leave(&mut self, now: Instant, id: ConnId) {
        self.unlink(now, id);
        self.strike_all(id);
        let client = self.conns.client(id);
        let leave = ToNode::Leave(client.key, client.pool, std::mem::take(&mut client.visitor.user));
        self.tell_node(leave);
    }

    pub(super) fn linger(&mut self, now: Instant, id: ConnId) {
        self.conns.replace_role(id, Role::Lingering { give_up: now + LINGER_WHILE_BLOCKED });
        self.conns.live(id).unread = Vec::new();
        self.update_flow(now, id);
        self.outbox.push(Output::Finish(id));
        self.arm(id, now + LINGER);
    }

    pub(super) fn log_client(&mut self, id: ConnId, event: fmt::Arguments<'_>) {
        let (pool, client) = self.pool_and_client(id);
        tracing::info!(client = %client.visitor.peer, database = &*pool.terms.route.database, user = &*client.visitor.user, "{event}");
    }

    pub(super) fn time_out_client(&mut self, now: Instant, id: ConnId) {
        let is_paused = self.conns.live(id).paused;
        if is_paused {
            self.outbox.push(Output::Probe(id));
        }
        if self.conns.client(id).ungreeted.is_some() {
            return self.time_out_greeting(now, id);
        }
        if is_paused {
            self.arm(id, now + PROBE_INTERVAL);
        }
        if let Link::Queued { .. } = self.conns.client(id).link {
            self.to_reread.push_back(id);
        }
        self.check_clock(now, id);
        if let Some(Role::Client(_)) = self.conns.role(id) {
            self.part_if_between(now, id);
        }
    }

    /// Reads a connection only while there is somewhere for its bytes to go.
    #[inline]
    pub(super) fn update_flow(&mut self, now: Instant, id: ConnId) {
        let Some(conn) = self.conns.get(id) else { return };
        let is_full = match &conn.role {
            Role::Client(Client { relay, .. }) => {
                (conn.unread.len() >= MAX_HELD_BYTES
                    && conn.unread.len() >= MAX_HELD_BYTES + relay.collecting())
                    || relay.is_full()
            }
            Role::Admission(_) | Role::Stranger { .. } => conn.unread.len() >= MAX_HELD_BYTES,
            Role::Console(console) => {
                conn.unread.len() >= MAX_HELD_BYTES && (conn.blocked || console.is_busy())
            }
            Role::Login(login) => conn.unread.len() >= MAX_HELD_BYTES && login.machine.is_waiting(),
            _ => false,
        };
        let pause = is_full || partner(&conn.role).is_some_and(|partner| self.conns.live(partner).blocked);
        let (conn, pause) = (self.conns.live(id), pause && !planted!(NoBackPressure));
        if pause && matches!(conn.role, Role::Client(_)) {
            self.timers.wake_by(Timer::Conn(id), &mut conn.armed, Some(now + PROBE_INTERVAL));
        }
        if std::mem::replace(&mut conn.paused, pause) != pause {
            self.outbox.push(if pause { Output::Pause(id) } else { Output::Resume(id) });
            if pause {
                self.marks.hit(Mark::ReadingPaused);
            }
        }
    }

    pub(super) fn update_flow_around(&mut self, now: Instant, id: ConnId) {
        if let Some(partner) = partner(&self.conns.live(id).role) {
            self.update_flow(now, partner);
        }
    }
}

/// The connection that this one's bytes are written to.
#[inline]
fn partner(role: &Role) -> Option<ConnId> {
    match role {
        Role::Client(Client { link: Link::Serving { server, .. }, .. }) => Some(*server),
        Role::Server(server) => match **server {
            Server { usage: Use::Serving { client }, .. } => Some(client),
            _ => None,
        },
        _ => None,
    }
}
