//! A logged-in server between checkouts: cleaning it, putting it in the pool, and coping with its loss.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::client::Link;
use super::closing::Exit;
use super::pools::pool_in;
use super::{Input, Role, Timer, Worker};
use crate::census::Cause;
use crate::config::{Address, Config, Purpose, Route};
use crate::ids::{ConnId, Permit, PoolId};
use crate::mail::{MovingServer, ToNode};
use crate::marks::Mark;
use crate::mutant::planted;
use crate::pool::Event;
use crate::relay::{Errand, Probe, ServerSession, Settings};
use crate::time::Instant;
use crate::wire::{ErrorResponse, encode, sqlstate};

const JUST_AFTER: Duration = Duration::from_millis(2);

/// All that is known of a logged-in server connection. It holds nothing that belongs to one worker.
pub(crate) struct Backend {
    pub(super) pool: PoolId,
    pub(super) permit: Permit,
    pub(super) target: CancelTarget,
    pub(super) session: ServerSession,
    pub(super) tls: Option<Arc<str>>,
    /// The share of `server_lifetime` that it lives for, and when that ends.
    pub(super) longevity: f64,
    pub(super) expires: Instant,
    pub(super) opened: Instant,
    /// When a client last released it.
    pub(super) last_used: Option<Instant>,
    /// The id of the last client that has used it.
    pub(super) last_client: Option<u64>,
    /// To be closed at its next release.
    pub(super) is_stale: bool,
}

/// A new server is not checked for this long, or a check that always fails would let nobody through.
const FRESH: Duration = Duration::from_secs(1);

impl Backend {
    pub(super) fn set_lifetime(&mut self, lifetime: Duration) {
        self.expires = self.opened + lifetime.mul_f64(self.longevity);
    }

    #[inline]
    pub(super) fn needs_check(&self, now: Instant, config: &Config) -> bool {
        let delay = config.server_check_delay;
        let trusted_until =
            self.last_used.map_or_else(|| self.opened + delay.max(FRESH), |used| used + delay);
        now >= trusted_until && !config.server_check_query.is_empty()
    }

    #[inline]
    pub(super) fn idle_expiry(&self, idle_since: Instant, config: &Config, route: &Route) -> Instant {
        // A monitor is always in use.
        let timeout = config.server_idle_timeout.filter(|_| route.variant.purpose != Purpose::Monitor);
        timeout.map_or(self.expires, |timeout| self.expires.min(idle_since + timeout))
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backend").field("permit", &self.permit).finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub(super) struct CancelTarget {
    pub(super) address: Address,
    /// The name that its certificate was checked against, if it is reached over TLS.
    pub(super) tls_host: Option<String>,
    /// Some proxies give none.
    pub(super) key: Option<Vec<u8>>,
}

impl CancelTarget {
    pub(super) fn pid(&self) -> Option<u32> {
        self.key.as_ref()?.first_chunk().map(|pid| u32::from_be_bytes(*pid))
    }
}

pub(super) struct Server {
    pub(super) backend: Box<Backend>,
    pub(super) usage: Use,
    /// While a cancel is on its way here, nobody else gets this server.
    pub(super) courier: Option<ConnId>,
    pub(super) needs_rollback: bool,
    pub(super) needs_reset: bool,
    /// A client has left state that no replay would undo.
    pub(super) needs_cleaning: bool,
    /// As of the last probe of this checkout.
    pub(super) was_pinned: bool,
    /// While it was probed, its client has cancelled the request that waits.
    pub(super) is_next_cancelled: bool,
    /// To be closed at the end of this checkout.
    pub(super) is_unfit: bool,
}

pub(super) enum Use {
    Idle,
    Offered,
    Serving {
        client: ConnId,
    },
    Errand(Errand, Chore),
    Hub(ConnId),
    /// Released, and waiting for its cancel to be confirmed.
    Held,
}

pub(super) enum Chore {
    /// `client` is `None` if it has left or cancelled meanwhile.
    Replay {
        wanted: Settings,
        resets: usize,
        client: Option<ConnId>,
    },
    /// `server_check_query`, or the reset on a handover, before this client gets it.
    Check {
        client: Option<ConnId>,
    },
    /// `client` is `None` if it has left meanwhile.
    Probe {
        probe: Box<Probe>,
        client: Option<ConnId>,
        attempt: u8,
    },
    Rollback,
    Reset,
    /// A question of a monitor.
    Exam,
    /// `inquirer` is `None` if it has given up meanwhile.
    Lookup {
        inquirer: Option<ConnId>,
    },
}

impl Use {
    /// The client whose link leads here.
    pub(super) fn client(&self) -> Option<ConnId> {
        match *self {
            Self::Serving { client } => Some(client),
            Self::Errand(
                _,
                Chore::Replay { client, .. } | Chore::Check { client } | Chore::Probe { client, .. },
            ) => client,
            _ => None,
        }
    }
}

impl Worker {
    pub(super) fn adopt(
        &mut self,
        now: Instant,
        MovingServer { backend, birth, unread }: MovingServer,
    ) -> ConnId {
        let permit = backend.permit;
        self.counts.worker.servers_moved_in += 1;
        let id = self.conns.readmit(birth, idle_role(backend));
        self.conns.live(id).unread = unread;
        self.take_in(now, id, Event::Adopted(permit));
        id
    }

    /// The server may be closing when this returns.
    pub(super) fn take_in(&mut self, now: Instant, id: ConnId, event: Event) {
        let backend = &mut self.conns.server(id).backend;
        let pool = backend.pool;
        let terms = &pool_in(&mut self.pools, pool).terms;
        backend.set_lifetime(terms.route.server_lifetime);
        if terms.stale.contains(&backend.permit) && !planted!(AdoptStaleServer) {
            backend.is_stale = true;
            self.marks.hit(Mark::StaleServerArrived);
        }
        if terms.route.spreads() {
            pool_in(&mut self.pools, pool).queue.locate(id, &backend.target.address);
        }
        if self.pool(pool).queue.first_waiter().is_none() {
            let was_too_late =
                self.pool(pool).waits.last_timeout.is_some_and(|timeout| now - timeout < JUST_AFTER);
            self.marks.hit(if was_too_late {
                Mark::WaiterTimedOutAsServed
            } else {
                Mark::ServerArrivedForNobody
            });
        }
        self.pool(pool).trouble = None;
        let report = self.pool(pool).queue.add_server(event);
        self.tell_node(ToNode::Report(pool, report));
        self.make_idle(now, id);
    }

    #[inline]
    pub(super) fn read_server(&mut self, now: Instant, id: ConnId, input: Input<'_>) -> usize {
        let server = self.conns.server(id);
        let session = &mut server.backend.session;
        let failure = match &mut server.usage {
            &mut Use::Serving { client } => return self.relay_replies(now, id, client, input),
            &mut Use::Hub(hub) => return self.read_hub(now, hub, id, input.bytes),
            Use::Errand(errand, _) => match errand.read(input.bytes, session) {
                Ok((consumed, outcome)) => {
                    self.pass_on_notifications(id);
                    outcome.into_iter().for_each(|outcome| self.finish_errand(now, id, outcome));
                    return consumed;
                }
                Err(error) => error.to_string(),
            },
            Use::Idle | Use::Offered | Use::Held => match session.settings.read_idle(input.bytes) {
                Ok(consumed) => return consumed,
                Err(reason) => reason,
            },
        };
        let exit = if matches!(server.usage, Use::Errand(..)) { Exit::CONFUSED } else { Exit::Quiet };
        self.lose_server(now, id, &failure, exit);
        input.bytes.len()
    }

    /// Takes a released server one step closer to the pool.
    #[inline]
    pub(super) fn tend(&mut self, now: Instant, id: ConnId) {
        let server = self.conns.server(id);
        (server.usage, server.was_pinned) = (Use::Held, false);
        // Cleaning would undo that query too.
        let mut has_connect_query =
            || pool_in(&mut self.pools, server.backend.pool).terms.route.connect_query.is_some();
        if server.is_unfit || (server.needs_cleaning && has_connect_query()) {
            self.retire(now, id, &"it is not fit for another client", Exit::Quiet);
        } else if server.backend.is_stale {
            self.make_idle(now, id);
        } else if server.backend.expires <= now {
            self.marks.hit(Mark::ServerExpired);
            self.retire(now, id, &"server_lifetime", Exit::Quiet);
        } else if server.courier.is_some() && planted!(ReleaseDuringCancel) {
            server.courier = None;
            self.tend(now, id);
        } else if server.courier.is_some() {
            self.marks.hit(Mark::ServerHeldForCancel);
            if pool_in(&mut self.pools, server.backend.pool).queue.is_wanted_elsewhere() {
                self.marks.hit(Mark::ServerWantedDuringCancel);
            }
        } else if std::mem::take(&mut server.needs_rollback) {
            self.marks.hit(Mark::AbandonedTransactionRolledBack);
            self.outbox.send(id, |out| encode::query(out, "ROLLBACK"));
            self.start_errand(now, id, Chore::Rollback);
        } else if std::mem::take(&mut server.needs_cleaning) && !planted!(SkipCleaning) {
            self.marks.hit(Mark::ServerCleaned);
            self.outbox.send(id, |out| encode::query(out, "DISCARD ALL"));
            self.start_errand(now, id, Chore::Reset);
        } else if std::mem::take(&mut server.needs_reset) && !self.config.server_reset_query.is_empty() {
            self.outbox.send(id, |out| encode::query(out, &self.config.server_reset_query));
            self.start_errand(now, id, Chore::Reset);
        } else {
            self.make_idle(now, id);
        }
    }

    #[inline]
    pub(super) fn make_idle(&mut self, now: Instant, id: ConnId) {
        if self.stopping | self.vacating.is_some() {
            return match self.stopping {
                true => self.retire(now, id, &"the pooler is shutting down", Exit::Quiet),
                false => self.part_with_server(now, id),
            };
        }
        let server = self.conns.server(id);
        let pool = pool_in(&mut self.pools, server.backend.pool);
        if server.backend.is_stale {
            self.marks.hit(Mark::StaleServerClosed);
            let reason = match pool.terms.route.target {
                Some(_) => "the hosts in use, its settings or its address have changed, or RECONNECT",
                None => "its settings or its address have changed, or RECONNECT",
            };
            return self.retire(now, id, &reason, Exit::Quiet);
        } else if pool.terms.is_paused {
            self.marks.hit(Mark::ServerClosedForPause);
            return self.retire(now, id, &"the database is paused", Exit::Quiet);
        }
        server.usage = Use::Idle;
        let expires = server.backend.idle_expiry(now, &self.config, &pool.terms.route);
        pool.queue.push_idle(id, expires);
        pool.exhausted_until = None;
        self.timers.wake_by(Timer::Pool(pool.id), &mut pool.armed, Some(expires));
        self.to_settle.push(pool.id);
    }

    /// The errand's messages have been written.
    pub(super) fn start_errand(&mut self, now: Instant, id: ConnId, chore: Chore) {
        let server = self.conns.server(id);
        server.usage = Use::Errand(Errand::default(), chore);
        server.backend.session.statements.change_hands();
        self.arm(id, self.config.server_connect_timeout.map(|timeout| now + timeout));
    }

    fn finish_errand(&mut self, now: Instant, id: ConnId, outcome: Result<(), ErrorResponse>) {
        self.arm(id, None);
        let server = self.conns.server(id);
        let Use::Errand(errand, chore) = &server.usage else { unreachable!() };
        match (chore, outcome) {
            (&Chore::Replay { ref wanted, client, .. }, Ok(())) => {
                server.backend.session.settings.replayed(wanted);
                match client {
                    Some(client) => self.replay_succeeded(now, client, id),
                    None => self.tend(now, id),
                }
            }
            // An earlier client's setting cannot be undone. That is no strike against this one.
            (&Chore::Replay { client, resets, .. }, Err(error)) if errand.completed_statements() < resets => {
                client.into_iter().for_each(|client| self.conns.client(client).is_retrying = false);
                self.lose_server(now, id, &error, Exit::Quiet);
            }
            // The client's own value was refused. The replay was rolled back, so the server is as it was.
            (&Chore::Replay { ref wanted, client, .. }, Err(error))
                if !error.has_code(sqlstate::QUERY_CANCELED) =>
            {
                let name =
                    server.backend.session.settings.refused_in_replay(wanted, errand.completed_statements());
                if let Some((client, name)) = client.zip(name)
                    && let state = self.conns.client(client)
                    && state.ungreeted.is_none()
                    && state.relay.drop_blank_setting(&name)
                {
                    return self.resume_preparing(now, client, id);
                }
                self.marks.hit(Mark::ReplayRefused);
                client.into_iter().for_each(|client| self.dismiss(now, client, Cause::Settings, &error));
                self.tend(now, id);
            }
            (Chore::Exam, _) => self.continue_exam(now, id),
            (Chore::Probe { .. }, _) => self.finish_probe(now, id),
            (Chore::Lookup { .. }, _) => {
                if let Use::Errand(errand, Chore::Lookup { inquirer: Some(inquirer) }) =
                    std::mem::replace(&mut server.usage, Use::Held)
                {
                    self.finish_lookup(inquirer, &errand);
                }
                self.tend(now, id);
            }
            (_, Err(error)) => self.lose_server(now, id, &error, Exit::Quiet),
            (&Chore::Check { client }, Ok(())) => {
                server.backend.last_used = Some(now);
                let Some(client) = client else { return self.tend(now, id) };
                self.resume_preparing(now, client, id);
            }
            (Chore::Rollback, Ok(())) => self.tend(now, id),
            (Chore::Reset, Ok(())) => {
                server.backend.session.settings.doubt_unreported();
                self.tend(now, id);
            }
        }
    }

    fn resume_preparing(&mut self, now: Instant, client: ConnId, id: ConnId) {
        let queued_since = self.conns.client(client).link.queued_since().unwrap_or(now);
        if self.prepare(now, client, id, queued_since) {
            self.to_reread.push_back(client);
        }
    }

    pub(super) fn time_out_errand(&mut self, now: Instant, id: ConnId) {
        if let Use::Errand(_, Chore::Exam) = self.conns.server(id).usage {
            return self.time_out_exam(now, id);
        }
        self.lose_server(now, id, &"no answer within server_connect_timeout", Exit::CONFUSED);
    }

    pub(super) fn hang_up_server(&mut self, now: Instant, id: ConnId) {
        let reason = "server closed the connection unexpectedly";
        match self.conns.live(id).role {
            Role::Connecting(_) => self.hang_up_connecting(now, id, reason),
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
        let pool = self.conns.server(id).backend.pool;
        // In a failover, one server after another is found dead.
        let is_forgiven = matches!(exit, Exit::Gone) && self.pool(pool).terms.route.target.is_some();
        self.end_cancels(id);
        self.retire(now, id, reason, exit);
        let error = ErrorResponse::new(sqlstate::CONNECTION_FAILURE, reason);
        match usage {
            Use::Hub(hub) => self.close_hub(now, hub, reason),
            Use::Serving { client } | Use::Errand(_, Chore::Probe { client: Some(client), .. }) => {
                self.marks.hit(Mark::ServerLostInUse);
                self.conns.client(client).link = Link::Free;
                let error = self.loss_error(client, reason);
                self.dismiss(now, client, Cause::ServerLost, &error);
            }
            // None of the client's bytes were sent, so another server can take its place.
            Use::Errand(errand, Chore::Replay { client: Some(id), .. }) => {
                self.marks.hit(Mark::ReplayInterrupted);
                let client = self.conns.client(id);
                let Link::Preparing { queued_since, .. } = std::mem::replace(&mut client.link, Link::Free)
                else {
                    unreachable!("a replay's client is being prepared");
                };
                match !is_forgiven && std::mem::replace(&mut client.is_retrying, true) {
                    true => self.dismiss(now, id, Cause::ServerLost, errand.error().unwrap_or(&error)),
                    false => {
                        self.enqueue(id, queued_since);
                        self.dismiss_if_draining(now, id);
                    }
                }
            }
            // That is what the check is for, so it is no strike against the client.
            Use::Errand(_, Chore::Check { client: Some(id) }) => {
                let queued_since = self.conns.client(id).link.queued_since();
                self.enqueue(id, queued_since.expect("a check's client is being prepared"));
                self.dismiss_if_draining(now, id);
            }
            Use::Errand(errand, Chore::Lookup { inquirer: Some(id) }) => {
                self.lose_lookup(id, errand.error().unwrap_or(&error))
            }
            Use::Errand(_, Chore::Exam) => self.lose_exam(pool, reason.to_string()),
            Use::Offered => self.marks.hit(Mark::ServerLostWhileOffered),
            _ => {}
        }
    }

    pub(super) fn log_server(&mut self, id: ConnId, event: fmt::Arguments<'_>) {
        let backend = &self.conns.server(id).backend;
        let route = &pool_in(&mut self.pools, backend.pool).terms.route;
        let pid = backend.target.pid();
        tracing::info!(server = %backend.target.address, pid, database = &*route.database, user = &*route.user, "{event}");
    }
}

pub(super) fn idle_role(backend: Box<Backend>) -> Role {
    let usage = Use::Held;
    Role::Server(Box::new(Server {
        backend,
        usage,
        courier: None,
        needs_rollback: false,
        needs_reset: false,
        needs_cleaning: false,
        was_pinned: false,
        is_next_cancelled: false,
        is_unfit: false,
    }))
}
