//! A client's tenure of a server: waiting for one, taking it, reading its replies, and letting it go.

use super::client::Link;
use super::closing::Exit;
use super::pools::pool_in;
use super::server::{Chore, Use};
use super::{Input, Timer, Worker};
use crate::census::Cause;
use crate::config::{EMPTY_QUERY, Purpose};
use crate::ids::{ConnId, PoolId};
use crate::marks::Mark;
use crate::mutant::planted;
use crate::pool::{Event, Step};
use crate::relay::{Pipe, Remains, ReplyStop};
use crate::time::Instant;
use crate::wire::{ErrorResponse, encode, sqlstate};

impl Worker {
    /// Returns whether the client can send its request at once.
    #[inline]
    pub(super) fn request_server(&mut self, now: Instant, id: ConnId) -> bool {
        let pool = self.conns.client(id).pool;
        match self.pool(pool).queue.try_checkout(now) {
            Some(server) => self.assign(now, id, server, now),
            None => {
                self.enqueue(id, now);
                false
            }
        }
    }

    #[inline]
    pub(super) fn enqueue(&mut self, id: ConnId, since: Instant) {
        let (pool, client) = self.pool_and_client(id);
        client.link = Link::Queued { since };
        pool.has_logins |= client.ungreeted.is_some();
        pool.queue.push_waiter(id, since);
        let pool = pool.id;
        self.to_settle.push(pool);
    }

    /// Matches idle servers with waiters, and keeps the broker and the pool's timer up to date.
    #[inline]
    pub(super) fn settle(&mut self, now: Instant, id: PoolId) {
        while let Some(step) = self.pool(id).queue.poll_step() {
            match step {
                Step::Serve { client, server }
                    if self.pool(id).terms.route.variant.purpose == Purpose::Hub =>
                {
                    self.serve_hub(client, server)
                }
                Step::Serve { client, server } if !self.pool(id).terms.route.is_for_clients() => {
                    self.serve_inquirer(now, client, server)
                }
                Step::Serve { client, server } => {
                    let Link::Queued { since } = self.conns.client(client).link else { unreachable!() };
                    if self.assign(now, client, server, since) {
                        self.to_reread.push_back(client);
                    }
                }
                Step::Offer(server) => self.offer(id, server, Event::Offer),
            }
        }
        if self.pool(id).queue.is_report_due(now) {
            self.report(id, Event::DemandChanged);
        }
        let pool = pool_in(&mut self.pools, id);
        let deadline = pool.deadline(&self.config);
        self.timers.wake_by(Timer::Pool(id), &mut pool.armed, deadline);
    }

    pub(super) fn offer(&mut self, pool: PoolId, server: ConnId, event: fn(crate::ids::Permit) -> Event) {
        let server = self.conns.server(server);
        server.usage = Use::Offered;
        let permit = server.backend.permit;
        self.report(pool, event(permit));
    }

    /// Returns whether the client can send its request at once.
    #[inline]
    fn assign(&mut self, now: Instant, id: ConnId, server_id: ConnId, queued_since: Instant) -> bool {
        let serial = self.conns.live(id).birth.serial;
        let (client, server) = self.conns.pair(id, server_id);
        assert!(matches!(server.usage, Use::Idle) && server.courier.is_none());
        let is_matching = server.backend.session.settings.matches(&client.relay.settings);
        let server_id = if is_matching || client.ungreeted.is_some() {
            server_id
        } else {
            self.find_matching(now, id, server_id)
        };
        let (client, server) = self.conns.pair(id, server_id);
        let is_handover = server.backend.last_client.is_some_and(|last| last != serial);
        // Nothing stands between a session and the statements that clients in another mode have left.
        let begins_session = client.relay.is_for_session() && client.ungreeted.is_none();
        let sql = if (self.config.server_reset_on_handover || begins_session)
            && is_handover
            && !self.config.server_reset_query.is_empty()
        {
            Some(&*self.config.server_reset_query)
        } else if server.backend.needs_check(now, &self.config) {
            Some(&*self.config.server_check_query).filter(|&sql| sql != EMPTY_QUERY)
        } else if is_matching && client.ungreeted.is_none() && !client.relay.is_read_only_in_doubt() {
            return self.begin_serving(now, id, server_id, queued_since);
        } else {
            return self.prepare(now, id, server_id, queued_since);
        };
        self.outbox.send(server_id, |out| encode::query(out, sql.unwrap_or_default()));
        client.link = Link::Preparing { server: server_id, queued_since };
        self.marks.hit(Mark::ServerChecked);
        self.start_errand(now, server_id, Chore::Check { client: Some(id) });
        false
    }

    /// An idle server that has the client's settings already, or else the one that it was given.
    fn find_matching(&mut self, now: Instant, id: ConnId, given: ConnId) -> ConnId {
        let backend = &self.conns.server(given).backend;
        let route = &pool_in(&mut self.pools, backend.pool).terms.route;
        let expires = backend.idle_expiry(backend.last_used.unwrap_or(now), &self.config, route);
        let client = self.conns.client(id);
        let (wanted, pool) = (client.relay.settings.clone(), pool_in(&mut self.pools, client.pool));
        let better = pool
            .queue
            .trade(given, expires, |idle| self.conns.server(idle).backend.session.settings.matches(&wanted));
        if better.is_some() {
            self.marks.hit(Mark::MatchingServerPreferred);
            self.timers.wake_by(Timer::Pool(pool.id), &mut pool.armed, Some(expires));
        }
        better.unwrap_or(given)
    }

    /// Gives a server the client's settings. Returns whether the client can send its request at once.
    #[inline]
    pub(super) fn prepare(
        &mut self,
        now: Instant,
        id: ConnId,
        server_id: ConnId,
        queued_since: Instant,
    ) -> bool {
        let (client, server) = self.conns.pair(id, server_id);
        let settings = &server.backend.session.settings;
        if let Some(ungreeted) = &client.ungreeted {
            client.relay.settings = settings.greeting().settings_for(&ungreeted.startup);
        }
        if client.relay.is_read_only_in_doubt() && client.ungreeted.is_none() {
            self.outbox.send(id, |out| client.relay.shed_read_only(settings.greeting(), out));
        }
        // Even a replay of nothing makes a standby say whether it still is one.
        let must_ask = client.ungreeted.is_some()
            && settings.greeting().is_of_standby()
            && !pool_in(&mut self.pools, client.pool).terms.route.is_private();
        if (settings.matches(&client.relay.settings) && !must_ask) || planted!(SkipReplay) {
            return self.begin_serving(now, id, server_id, queued_since);
        }
        let wanted = client.relay.settings.clone();
        let resets = self.outbox.send(server_id, |out| settings.encode_replay(&wanted, out));
        client.link = Link::Preparing { server: server_id, queued_since };
        self.marks.hit(Mark::SettingsReplayed);
        self.start_errand(now, server_id, Chore::Replay { wanted, resets, client: Some(id) });
        false
    }

    /// The server has the client's settings now, in its own spelling.
    pub(super) fn replay_succeeded(&mut self, now: Instant, id: ConnId, server_id: ConnId) {
        let (client, server) = self.conns.pair(id, server_id);
        let (settings, wanted) = (&mut server.backend.session.settings, client.relay.settings.clone());
        let (greeting, is_greeted) = (settings.greeting().clone(), client.ungreeted.is_none());
        if is_greeted {
            self.outbox.send(id, |out| settings.encode_corrections(&wanted, out));
        }
        if client.relay.follows_state() {
            settings.sort_out_defaults(&wanted, is_greeted);
        }
        client.relay.settings = settings.applied().clone();
        if !is_greeted {
            pool_in(&mut self.pools, client.pool).remember_checked(&wanted, settings.applied());
        }
        self.notice_defaults(server_id, &greeting);
        let queued_since = self.conns.client(id).link.queued_since();
        if self.begin_serving(now, id, server_id, queued_since.unwrap_or(now)) {
            self.to_reread.push_back(id);
        }
    }

    /// Returns false for a login, which needed the server only to vouch for its settings.
    #[inline]
    fn begin_serving(&mut self, now: Instant, id: ConnId, server_id: ConnId, queued_since: Instant) -> bool {
        let serial = self.conns.live(id).birth.serial;
        let (client, server) = self.conns.pair(id, server_id);
        client.is_retrying = false;
        if client.ungreeted.is_some() {
            client.link = Link::Free;
            let greeting = server.backend.session.settings.greeting().clone();
            let pool = client.pool;
            self.greet(now, id, &greeting);
            self.notice_promotion(pool, greeting);
            if self.pool(pool).terms.route.is_private() {
                return self.begin_serving(now, id, server_id, queued_since);
            }
            self.tend(now, server_id);
            self.dismiss_if_draining(now, id);
            return false;
        }
        client.link = Link::Serving { server: server_id, since: now };
        (server.usage, server.backend.last_client) = (Use::Serving { client: id }, Some(serial));
        client.relay.begin_checkout(&mut server.backend.session);
        pool_in(&mut self.pools, client.pool).stats.waits.observe(now - queued_since, 1);
        true
    }

    #[inline]
    pub(super) fn relay_replies(
        &mut self,
        now: Instant,
        server_id: ConnId,
        id: ConnId,
        input: Input<'_>,
    ) -> usize {
        let (client, server) = self.conns.pair(id, server_id);
        let mut pipe = Pipe::new(input.bytes, self.outbox.towards(id, input));
        let session = &mut server.backend.session;
        let stop = client.relay.send_replies(&mut pipe, session, &mut self.marks);
        let consumed = pipe.finish();
        if session.has_injected() {
            self.outbox.send(server_id, |out| session.take_injected(out));
        }
        let stats = &mut pool_in(&mut self.pools, client.pool).stats;
        stats.sent_bytes += consumed as u64;
        client.pace.note_replies(now, &client.relay, std::mem::take(&mut session.tally), stats);
        let (is_deaf, must_leave, has_state) = (
            client.is_deaf,
            client.farewell.is_some() || client.parting.is_some(),
            client.relay.state.is_some(),
        );
        self.watch_clock(id);
        match stop {
            Err(error) => {
                self.lose_server(now, server_id, &error, Exit::CONFUSED);
                return input.bytes.len();
            }
            Ok(_) if is_deaf => self.drop_client(now, id, format_args!("client left before its replies")),
            Ok(ReplyStop::Released) => self.release(now, id),
            Ok(ReplyStop::NeedsInput) => {
                self.wake_client(now, id);
                if has_state {
                    self.serve_state(id, server_id);
                    self.deliver_notifications(id);
                }
                if must_leave {
                    self.dismiss_if_draining(now, id);
                }
            }
            Ok(ReplyStop::StartupValuesLost(error)) => self.dismiss(now, id, Cause::Settings, &error),
            Ok(ReplyStop::ForbiddenTransaction) => {
                let message = "transaction blocks not allowed in statement pooling mode";
                self.dismiss(
                    now,
                    id,
                    Cause::Protocol,
                    &ErrorResponse::new(sqlstate::FEATURE_NOT_SUPPORTED, message),
                );
            }
        }
        consumed
    }

    /// What a client had to wait for may have happened.
    #[inline]
    pub(super) fn wake_client(&mut self, now: Instant, id: ConnId) {
        let conn = self.conns.live(id);
        if !conn.unread.is_empty() {
            self.to_reread.push_back(id);
        } else if conn.paused {
            self.update_flow(now, id);
        }
    }

    /// Ends a checkout where the pool mode does.
    #[inline]
    pub(super) fn release(&mut self, now: Instant, id: ConnId) {
        if self.conns.client(id).relay.state.is_none() || self.account_for_state(now, id) {
            self.let_go(now, id);
        }
    }

    #[inline]
    pub(super) fn let_go(&mut self, now: Instant, id: ConnId) {
        self.unlink(now, id);
        self.watch_clock(id);
        self.wake_client(now, id);
        self.dismiss_if_draining(now, id);
    }

    /// Takes a client out of the queue or off its server, whatever state it leaves that in.
    #[inline]
    pub(super) fn unlink(&mut self, now: Instant, id: ConnId) {
        let (pool, client) = self.pool_and_client(id);
        match std::mem::replace(&mut client.link, Link::Free) {
            Link::Free => {}
            Link::Queued { since } => {
                pool.queue.remove_waiter(id, since);
                let pool = pool.id;
                self.to_settle.push(pool);
            }
            Link::Preparing { server, .. } => match &mut self.conns.server(server).usage {
                Use::Errand(_, Chore::Replay { client, .. } | Chore::Check { client }) => *client = None,
                _ => unreachable!("a server that is being prepared runs a check or a replay"),
            },
            Link::Probing { server, .. } => {
                let Remains::Quiet { tainted, soiled, .. } = client.relay.finish_checkout() else {
                    unreachable!("it was at rest")
                };
                let server = self.conns.server(server);
                let Use::Errand(_, Chore::Probe { client, probe, .. }) = &mut server.usage else {
                    unreachable!("its server is being probed")
                };
                // What no probe can see was only suspected, and counts as a pin.
                server.was_pinned |= probe.is_partial;
                (*client, server.is_unfit, server.needs_cleaning) =
                    (None, server.is_unfit || tainted, soiled || !probe.is_empty());
                (server.needs_reset, server.backend.last_used) =
                    (self.config.server_reset_query_always, Some(now));
            }
            Link::Serving { server, .. } => {
                let (remains, is_session) = (client.relay.finish_checkout(), client.relay.is_for_session());
                let (client, held) = self.conns.pair(id, server);
                client.relay.return_room(&mut held.backend.session);
                self.take_back(now, server, remains, is_session);
            }
        }
    }

    #[inline]
    fn take_back(&mut self, now: Instant, id: ConnId, remains: Remains, is_session: bool) {
        self.conns.server(id).usage = Use::Held;
        self.update_flow(now, id);
        self.end_cancels(id);
        match remains {
            Remains::Quiet { in_transaction, tainted, soiled } => {
                let server = self.conns.server(id);
                server.needs_cleaning = soiled;
                server.needs_rollback = in_transaction && !planted!(SkipRollback);
                server.needs_reset =
                    (is_session || self.config.server_reset_query_always) && !planted!(SkipReset);
                server.is_unfit |= tainted;
                server.backend.last_client.take_if(|_| is_session);
                server.backend.last_used = Some(now);
                self.tend(now, id);
            }
            Remains::Busy(backlog) => {
                self.retire(now, id, &"its client left in the middle of a request", Exit::Busy(backlog));
            }
        }
    }
}
