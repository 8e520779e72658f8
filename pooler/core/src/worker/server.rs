//! A server connection between checkouts: opening it, cleaning it, and closing it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::checkout::pool_in;
use super::client::Link;
use super::{Input, Output, Role, Timer, Worker};
use crate::config::Address;
use crate::ids::{ConnId, Permit, PoolId};
use crate::login::{ScramKeys, ServerLogin, ServerWelcome};
use crate::mail::{MovingServer, ToNode};
use crate::marks::Mark;
use crate::pool::{Event, Failure};
use crate::relay::{Errand, Greeting, ServerSettings, Settings, Stream};
use crate::time::{Instant, earliest};
use crate::wire::{ErrorResponse, encode, sqlstate};

/// Servers that were opened together expire up to this share of `server_lifetime` apart.
const LIFETIME_STAGGER: f64 = 0.1;
/// How often an abandoned query is cancelled: a cancel that overtakes its query is ignored.
const CANCEL_INTERVAL: Duration = Duration::from_millis(500);

/// Why a socket could not be opened.
#[derive(Debug, Clone)]
pub struct ConnectError {
    pub reason: String,
    /// We ran out of descriptors or memory. That says nothing about the server.
    pub is_local: bool,
}

/// All that is known of a logged-in server connection. It holds nothing that belongs to one worker.
pub(crate) struct Backend {
    pub(super) pool: PoolId,
    pub(super) permit: Permit,
    pub(super) target: CancelTarget,
    pub(super) settings: ServerSettings,
    pub(super) expires: Instant,
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backend").field("permit", &self.permit).finish_non_exhaustive()
    }
}

pub(super) struct CancelTarget {
    pub(super) address: Address,
    /// Some proxies give none.
    pub(super) key: Option<Vec<u8>>,
}

pub(super) struct Connecting {
    pool: PoolId,
    permit: Permit,
    scram_keys: Option<ScramKeys>,
    /// Once the socket is open.
    login: Option<(Address, ServerLogin)>,
}

pub(super) struct Server {
    pub(super) backend: Box<Backend>,
    pub(super) usage: Use,
    /// While a cancel is on its way here, nobody else gets this server.
    pub(super) courier: Option<ConnId>,
    pub(super) needs_rollback: bool,
    pub(super) needs_reset: bool,
    /// To be closed at the end of this checkout.
    pub(super) is_unfit: bool,
}

pub(super) enum Use {
    Idle,
    Offered,
    Serving {
        client: ConnId,
        last_tag: u8,
    },
    Errand(Errand, Chore),
    /// Released, and waiting for its cancel to be confirmed.
    Held,
}

pub(super) enum Chore {
    /// `client` is `None` if it has left or cancelled meanwhile.
    Replay {
        wanted: Settings,
        client: Option<ConnId>,
    },
    Rollback,
    Reset,
}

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
    pub(super) fn connect(
        &mut self,
        now: Instant,
        pool: PoolId,
        permit: Permit,
        scram_keys: Option<ScramKeys>,
    ) {
        let id = self.conns.insert(Role::Connecting(Box::new(Connecting {
            pool,
            permit,
            scram_keys,
            login: None,
        })));
        let address = self.pool(pool).route.address.clone();
        self.outbox.push(Output::Connect(id, address));
        self.arm(id, self.config.server_connect_timeout.map(|timeout| now + timeout));
    }

    pub(super) fn start_server_login(&mut self, id: ConnId, address: Address) {
        let connecting = self.conns.connecting(id);
        let route = &pool_in(&mut self.pools, connecting.pool).route;
        let (secret, keys) = (route.secret.clone(), connecting.scram_keys.take());
        let start = |out: &mut Vec<u8>| {
            ServerLogin::start(&route.user, &route.dbname, &route.startup_parameters, secret, keys, out)
        };
        connecting.login = Some((address, self.outbox.send(id, start)));
    }

    pub(super) fn read_server_login(&mut self, now: Instant, id: ConnId, input: &[u8]) -> usize {
        let Some((_, login)) = &mut self.conns.connecting(id).login else { return input.len() };
        match self.outbox.send(id, |out| login.handle_bytes(input, &mut self.entropy, out)) {
            Ok(progress) => {
                if let Some(welcome) = progress.outcome {
                    self.finish_server_login(now, id, welcome);
                }
                progress.consumed
            }
            Err(error) => {
                let is_transient = error.has_code(sqlstate::CANNOT_CONNECT_NOW);
                self.fail_connect(now, id, Failure { error, is_transient });
                input.len()
            }
        }
    }

    fn finish_server_login(&mut self, now: Instant, id: ConnId, welcome: ServerWelcome) {
        self.arm(id, None);
        let connecting = self.conns.connecting(id);
        let (pool, permit) = (connecting.pool, connecting.permit);
        let (address, _) = connecting.login.take().expect("the socket is open");
        let greeting = Arc::new(Greeting::new(welcome.parameters));
        let backend = Backend {
            pool,
            permit,
            target: CancelTarget { address, key: welcome.cancel_key },
            settings: ServerSettings::new(greeting.clone()),
            expires: now
                + self.config.server_lifetime.mul_f64(1.0 - LIFETIME_STAGGER * self.entropy.fraction()),
        };
        self.conns.replace_role(id, idle_role(Box::new(backend)));
        if self.config.log_connections {
            self.log_server(id, format_args!("server connected"));
        }
        self.learn_greeting(now, pool, greeting.clone());
        self.take_in(now, id, Event::Opened(permit, greeting));
    }

    pub(super) fn adopt(&mut self, now: Instant, MovingServer { backend, unread }: MovingServer) -> ConnId {
        let (pool, permit) = (backend.pool, backend.permit);
        let id = self.conns.insert(idle_role(backend));
        self.conns.live(id).unread = unread;
        if self.pool(pool).queue.first_waiter().is_none() {
            self.marks.hit(Mark::ServerArrivedForNobody);
        }
        self.take_in(now, id, Event::Adopted(permit));
        id
    }

    fn take_in(&mut self, now: Instant, id: ConnId, event: Event) {
        let pool = self.conns.server(id).backend.pool;
        self.pool(pool).trouble = None;
        let report = self.pool(pool).queue.add_server(event);
        self.tell_node(ToNode::Report(pool, report));
        self.make_idle(now, id);
    }

    pub(super) fn fail_to_reach(&mut self, now: Instant, id: ConnId, error: &ConnectError) {
        let pool = self.conns.connecting(id).pool;
        let address = &self.pool(pool).route.address;
        let message = format_args!("could not connect to server {address}: {}", error.reason);
        let failure = Failure {
            error: ErrorResponse::new(sqlstate::CONNECTION_FAILURE, message),
            is_transient: error.is_local,
        };
        self.fail_connect(now, id, failure);
    }

    pub(super) fn give_up_connect(&mut self, now: Instant, id: ConnId) {
        self.fail_to_reach(
            now,
            id,
            &ConnectError { reason: "the pooler is shutting down".into(), is_local: true },
        );
    }

    pub(super) fn time_out_connect(&mut self, now: Instant, id: ConnId) {
        self.marks.hit(Mark::ConnectTimedOut);
        self.fail_to_reach(
            now,
            id,
            &ConnectError { reason: "server_connect_timeout".into(), is_local: false },
        );
    }

    fn fail_connect(&mut self, now: Instant, id: ConnId, failure: Failure) {
        self.marks.hit(Mark::ConnectFailed);
        let connecting = self.conns.connecting(id);
        let (pool, permit, is_open) = (connecting.pool, connecting.permit, connecting.login.is_some());
        let route = &self.pool(pool).route;
        let (database, user) = (&*route.database, &*route.user);
        tracing::warn!(server = %route.address, database, user, "server login failed: {}", failure.error);
        self.report(pool, Event::OpenFailed(permit, failure));
        self.begin_closing(now, id, pool, permit);
        match is_open {
            true => self.outbox.push(Output::Finish(id)),
            false => self.finish_closing(id),
        }
    }

    #[inline]
    pub(super) fn read_server(&mut self, now: Instant, id: ConnId, input: Input<'_>) -> usize {
        let server = self.conns.server(id);
        let settings = &mut server.backend.settings;
        let failure = match &mut server.usage {
            &mut Use::Serving { client, .. } => return self.relay_replies(now, id, client, input),
            Use::Errand(errand, _) => match errand.read(input.bytes, settings) {
                Ok((consumed, outcome)) => {
                    outcome.into_iter().for_each(|outcome| self.finish_errand(now, id, outcome));
                    return consumed;
                }
                Err(error) => error.to_string(),
            },
            Use::Idle | Use::Offered | Use::Held => match settings.read_idle(input.bytes) {
                Ok(consumed) => return consumed,
                Err(reason) => reason,
            },
        };
        let exit = if matches!(server.usage, Use::Errand(..)) { Exit::Confused } else { Exit::Quiet };
        self.lose_server(now, id, &failure, exit);
        input.bytes.len()
    }

    /// Takes a released server one step closer to the pool.
    #[inline]
    pub(super) fn tend(&mut self, now: Instant, id: ConnId) {
        let server = self.conns.server(id);
        server.usage = Use::Held;
        if server.is_unfit {
            self.retire(now, id, &"its state is in doubt", Exit::Quiet);
        } else if server.backend.expires <= now {
            self.marks.hit(Mark::ServerExpired);
            self.retire(now, id, &"server_lifetime", Exit::Quiet);
        } else if server.courier.is_some() {
            self.marks.hit(Mark::ServerHeldForCancel);
            if pool_in(&mut self.pools, server.backend.pool).queue.is_wanted_elsewhere() {
                self.marks.hit(Mark::ServerWantedDuringCancel);
            }
        } else if std::mem::take(&mut server.needs_rollback) {
            self.marks.hit(Mark::AbandonedTransactionRolledBack);
            self.outbox.send(id, |out| encode::query(out, "ROLLBACK"));
            self.start_errand(now, id, Chore::Rollback);
        } else if std::mem::take(&mut server.needs_reset) && !self.config.server_reset_query.is_empty() {
            self.outbox.send(id, |out| encode::query(out, &self.config.server_reset_query));
            self.start_errand(now, id, Chore::Reset);
        } else {
            self.make_idle(now, id);
        }
    }

    #[inline]
    pub(super) fn make_idle(&mut self, now: Instant, id: ConnId) {
        if self.stopping {
            return self.retire(now, id, &"the pooler is shutting down", Exit::Quiet);
        }
        let server = self.conns.server(id);
        server.usage = Use::Idle;
        let expires = server.backend.expires;
        let expires = self.config.server_idle_timeout.map_or(expires, |timeout| expires.min(now + timeout));
        let pool = pool_in(&mut self.pools, server.backend.pool);
        pool.queue.push_idle(id, expires);
        self.timers.wake_by(Timer::Pool(pool.id), &mut pool.armed, Some(expires));
        self.to_settle.push(pool.id);
    }

    /// The errand's messages have been written.
    pub(super) fn start_errand(&mut self, now: Instant, id: ConnId, chore: Chore) {
        self.conns.server(id).usage = Use::Errand(Errand::default(), chore);
        self.arm(id, self.config.server_connect_timeout.map(|timeout| now + timeout));
    }

    fn finish_errand(&mut self, now: Instant, id: ConnId, outcome: Result<(), ErrorResponse>) {
        self.arm(id, None);
        let server = self.conns.server(id);
        let Use::Errand(_, chore) = &server.usage else { unreachable!() };
        match (chore, outcome) {
            (&Chore::Replay { ref wanted, client }, Ok(())) => {
                server.backend.settings.replayed(wanted);
                match client {
                    Some(client) => self.replay_succeeded(now, client, id),
                    None => self.tend(now, id),
                }
            }
            // The client's own value was refused. The replay was rolled back, so the server is as it was.
            (&Chore::Replay { client, .. }, Err(error)) if !error.has_code(sqlstate::QUERY_CANCELED) => {
                self.marks.hit(Mark::ReplayRefused);
                client.into_iter().for_each(|client| self.dismiss(now, client, &error));
                self.tend(now, id);
            }
            (_, Err(error)) => self.lose_server(now, id, &error, Exit::Quiet),
            (Chore::Rollback, Ok(())) => self.tend(now, id),
            (Chore::Reset, Ok(())) => {
                server.backend.settings.doubt_unreported();
                self.tend(now, id);
            }
        }
    }

    pub(super) fn time_out_errand(&mut self, now: Instant, id: ConnId) {
        self.lose_server(now, id, &"no answer within server_connect_timeout", Exit::Confused);
    }

    pub(super) fn hang_up_server(&mut self, now: Instant, id: ConnId) {
        let reason = "server closed the connection unexpectedly";
        match self.conns.live(id).role {
            Role::Connecting(_) => {
                self.fail_to_reach(now, id, &ConnectError { reason: reason.into(), is_local: false })
            }
            Role::Server(_) => self.lose_server(now, id, &reason, Exit::Gone),
            _ => {}
        }
        if self.conns.get(id).is_some() {
            self.finish_closing(id);
        }
    }

    /// Closes a server that has failed, and deals with the client that had it.
    pub(super) fn lose_server(&mut self, now: Instant, id: ConnId, reason: &dyn fmt::Display, exit: Exit) {
        let usage = std::mem::replace(&mut self.conns.server(id).usage, Use::Held);
        self.end_cancels(id);
        self.retire(now, id, reason, exit);
        let error = ErrorResponse::new(sqlstate::CONNECTION_FAILURE, reason);
        match usage {
            Use::Serving { client, last_tag } => {
                self.marks.hit(Mark::ServerLostInUse);
                self.conns.client(client).link = Link::Free;
                // A server's own last word is the true error, and one is enough.
                match last_tag {
                    b'E' => self.dismiss_silently(now, client, &error),
                    _ => self.dismiss(now, client, &error),
                }
            }
            // None of the client's bytes were sent, so another server can take its place.
            Use::Errand(errand, Chore::Replay { client: Some(id), .. }) => {
                self.marks.hit(Mark::ReplayInterrupted);
                let client = self.conns.client(id);
                let Link::Preparing { queued_since, .. } = std::mem::replace(&mut client.link, Link::Free)
                else {
                    unreachable!("a replay's client is being prepared");
                };
                match std::mem::replace(&mut client.is_retrying, true) {
                    true => self.dismiss(now, id, errand.error().unwrap_or(&error)),
                    false => {
                        self.enqueue(id, queued_since);
                        self.dismiss_if_draining(now, id);
                    }
                }
            }
            Use::Offered => self.marks.hit(Mark::ServerLostWhileOffered),
            _ => {}
        }
    }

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
            Exit::Abandoned { outstanding_batches, replies } => (outstanding_batches, Some(replies)),
            Exit::Confused => (usize::MAX, None),
        };
        self.outbox.push(Output::Finish(id));
        self.cancel_abandoned(now, id);
    }

    fn begin_closing(&mut self, now: Instant, id: ConnId, pool: PoolId, permit: Permit) -> Role {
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
        self.arm(id, give_up.min(now + CANCEL_INTERVAL));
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
        self.arm(id, earliest(Some(give_up), Some(now + CANCEL_INTERVAL)));
    }

    fn finish_closing(&mut self, id: ConnId) {
        self.end_cancels(id);
        let Role::Closing(closing) = self.close(id) else { unreachable!() };
        self.report(closing.pool, Event::Closed(closing.permit));
    }

    fn log_server(&mut self, id: ConnId, event: fmt::Arguments<'_>) {
        let backend = &self.conns.server(id).backend;
        let route = &pool_in(&mut self.pools, backend.pool).route;
        let pid =
            backend.target.key.as_ref().and_then(|key| key.first_chunk()).map(|pid| u32::from_be_bytes(*pid));
        tracing::info!(server = %backend.target.address, pid, database = &*route.database, user = &*route.user, "{event}");
    }
}

fn idle_role(backend: Box<Backend>) -> Role {
    let usage = Use::Held;
    Role::Server(Box::new(Server {
        backend,
        usage,
        courier: None,
        needs_rollback: false,
        needs_reset: false,
        is_unfit: false,
    }))
}
