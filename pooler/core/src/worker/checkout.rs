//! A client's tenure of a server: waiting for one, taking it, reading its replies, and letting it go.

use std::collections::VecDeque;
use std::sync::Arc;

use super::client::{Client, Link};
use super::closing::Exit;
use super::server::{Chore, Use};
use super::{Input, Timer, Worker};
use crate::config::{PoolMode, Route};
use crate::ids::{ConnId, PoolId};
use crate::mail::{Shutdown, ToNode};
use crate::marks::Mark;
use crate::mutant::planted;
use crate::pool::{Event, Membership, Queue, Step};
use crate::relay::{Greeting, Pipe, Remains, ReplyStop, Settings};
use crate::time::Instant;
use crate::wire::{ErrorResponse, sqlstate};

/// Sets of startup settings that a pool remembers to be valid.
const MAX_CHECKED_SETTINGS: usize = 32;

/// A pool as one worker sees it.
pub(super) struct Pool {
    pub(super) id: PoolId,
    pub(super) route: Arc<Route>,
    pub(super) queue: Queue,
    pub(super) greeting: Option<Arc<Greeting>>,
    /// Why the last connect failed, until one succeeds.
    pub(super) trouble: Option<ErrorResponse>,
    /// As a client spelled them and as the server did, without `application_name`.
    checked: VecDeque<(Settings, Settings)>,
    pub(super) last_timeout: Option<Instant>,
    /// A Parse has waited here in vain, and no server has come free since.
    pub(super) exhausted_until: Option<Instant>,
    pub(super) armed: Option<Instant>,
}

impl Pool {
    pub(super) fn checked_form_of(&self, wanted: &Settings) -> Option<Settings> {
        let key = wanted.without_application_name();
        let (_, checked) = self.checked.iter().find(|(asked, _)| *asked == key)?;
        Some(checked.with_application_name_of(wanted))
    }

    fn remember_checked(&mut self, wanted: &Settings, checked: &Settings) {
        let key = wanted.without_application_name();
        self.checked.retain(|(asked, _)| *asked != key);
        self.checked.truncate(MAX_CHECKED_SETTINGS - 1);
        self.checked.push_front((key, checked.without_application_name()));
    }

    /// Adds the likely cause to a timeout.
    pub(super) fn explain(&self, timeout: ErrorResponse) -> ErrorResponse {
        match &self.trouble {
            Some(trouble) => {
                timeout.with_detail(format_args!("The last attempt to connect failed: {trouble}"))
            }
            None => timeout,
        }
    }

    #[inline]
    pub(super) fn has_others_waiting(&self) -> bool {
        self.route.pool_mode != PoolMode::Session && self.queue.is_contended()
    }
}

impl Worker {
    #[inline]
    #[track_caller]
    pub(super) fn pool(&mut self, id: PoolId) -> &mut Pool {
        pool_in(&mut self.pools, id)
    }

    pub(super) fn pool_and_client(&mut self, id: ConnId) -> (&mut Pool, &mut Client) {
        let client = self.conns.client(id);
        (pool_in(&mut self.pools, client.pool), client)
    }

    pub(super) fn enter_pool(&mut self, Membership { pool: id, route, greeting, .. }: Membership) {
        if self.pools.len() <= id.index() {
            self.pools.resize_with(id.index() + 1, || None);
        }
        self.pools[id.index()].get_or_insert_with(|| {
            let queue = Queue::new(&route, self.config.server_round_robin);
            Box::new(Pool {
                id,
                route,
                queue,
                greeting: None,
                trouble: None,
                checked: VecDeque::new(),
                last_timeout: None,
                exhausted_until: None,
                armed: None,
            })
        });
        self.pool(id).greeting = greeting;
    }

    pub(super) fn report(&mut self, pool: PoolId, event: Event) {
        let report = self.pool(pool).queue.report(event);
        self.tell_node(ToNode::Report(pool, report));
    }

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
        pool.queue.push_waiter(id, since);
        let pool = pool.id;
        self.to_settle.push(pool);
    }

    /// Matches idle servers with waiters, and keeps the broker and the pool's timer up to date.
    #[inline]
    pub(super) fn settle(&mut self, now: Instant, id: PoolId) {
        while let Some(step) = self.pool(id).queue.poll_step() {
            match step {
                Step::Serve { client, server } if !self.pool(id).route.is_for_clients() => {
                    self.serve_inquirer(now, client, server)
                }
                Step::Serve { client, server } => {
                    let Link::Queued { since } = self.conns.client(client).link else { unreachable!() };
                    if self.assign(now, client, server, since) {
                        self.to_reread.push_back(client);
                    }
                }
                Step::Offer(server) => {
                    let server = self.conns.server(server);
                    server.usage = Use::Offered;
                    let permit = server.backend.permit;
                    self.report(id, Event::Offer(permit));
                }
            }
        }
        if self.pool(id).queue.is_report_due(now) {
            self.report(id, Event::DemandChanged);
        }
        let pool = pool_in(&mut self.pools, id);
        let deadline =
            pool.queue.deadline(self.config.query_wait_timeout.filter(|_| pool.route.is_for_clients()));
        self.timers.wake_by(Timer::Pool(id), &mut pool.armed, deadline);
    }

    /// Returns whether the client can send its request at once.
    #[inline]
    fn assign(&mut self, now: Instant, id: ConnId, server_id: ConnId, queued_since: Instant) -> bool {
        let (client, server) = self.conns.pair(id, server_id);
        assert!(matches!(server.usage, Use::Idle) && server.courier.is_none());
        let settings = &server.backend.session.settings;
        if let Some(ungreeted) = &client.ungreeted {
            client.relay.settings = settings.greeting().settings_for(&ungreeted.startup);
        }
        // Even a replay of nothing makes a standby say whether it still is one.
        let must_ask = client.ungreeted.is_some()
            && settings.greeting().is_of_standby()
            && !pool_in(&mut self.pools, client.pool).route.is_private();
        if (settings.matches(&client.relay.settings) && !must_ask) || planted!(SkipReplay) {
            return self.begin_serving(now, id, server_id);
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
        let settings = &server.backend.session.settings;
        let wanted = std::mem::replace(&mut client.relay.settings, settings.applied().clone());
        match client.ungreeted {
            Some(_) => pool_in(&mut self.pools, client.pool).remember_checked(&wanted, settings.applied()),
            None => self.outbox.send(id, |out| settings.encode_corrections(&wanted, out)),
        }
        if self.begin_serving(now, id, server_id) {
            self.to_reread.push_back(id);
        }
    }

    /// Returns false for a login, which needed the server only to vouch for its settings.
    #[inline]
    fn begin_serving(&mut self, now: Instant, id: ConnId, server_id: ConnId) -> bool {
        let (client, server) = self.conns.pair(id, server_id);
        client.is_retrying = false;
        if client.ungreeted.is_some() {
            client.link = Link::Free;
            let greeting = server.backend.session.settings.greeting().clone();
            let pool = client.pool;
            self.greet(id, &greeting);
            self.notice_promotion(pool, greeting);
            if self.pool(pool).route.is_private() {
                return self.begin_serving(now, id, server_id);
            }
            self.tend(now, server_id);
            self.dismiss_if_draining(now, id);
            return false;
        }
        client.link = Link::Serving { server: server_id, since: now };
        server.usage = Use::Serving { client: id };
        client.relay.begin_checkout(&mut server.backend.session);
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
        let is_deaf = client.is_deaf;
        match stop {
            Err(error) => {
                self.lose_server(now, server_id, &error, Exit::CONFUSED);
                return input.bytes.len();
            }
            Ok(_) if is_deaf => self.drop_client(now, id, format_args!("client left before its replies")),
            Ok(ReplyStop::Released) => self.release(now, id),
            Ok(ReplyStop::NeedsInput) => self.wake_client(now, id),
            Ok(ReplyStop::StartupValuesLost(error)) => self.dismiss(now, id, &error),
            Ok(ReplyStop::ForbiddenTransaction) => {
                let message = "transaction blocks not allowed in statement pooling mode";
                self.dismiss(now, id, &ErrorResponse::new(sqlstate::FEATURE_NOT_SUPPORTED, message));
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
        self.unlink(now, id);
        self.wake_client(now, id);
        self.dismiss_if_draining(now, id);
    }

    #[inline]
    pub(super) fn dismiss_if_draining(&mut self, now: Instant, id: ConnId) {
        if self.shutdown == Some(Shutdown::WaitForServers)
            && matches!(self.conns.client(id).link, Link::Free | Link::Queued { .. })
        {
            let message = "terminating connection because the pooler is shutting down";
            self.dismiss(now, id, &ErrorResponse::new(sqlstate::ADMIN_SHUTDOWN, message));
        }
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
                Use::Errand(_, Chore::Replay { client, .. }) => *client = None,
                _ => unreachable!("a server that is being prepared runs a replay"),
            },
            Link::Serving { server, .. } => {
                let (remains, is_session) =
                    (client.relay.finish_checkout(), pool.route.pool_mode == PoolMode::Session);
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
            Remains::Quiet { in_transaction, tainted } => {
                let server = self.conns.server(id);
                server.needs_rollback = in_transaction && !planted!(SkipRollback);
                server.needs_reset =
                    (is_session || self.config.server_reset_query_always) && !planted!(SkipReset);
                server.is_unfit |= tainted;
                self.tend(now, id);
            }
            Remains::Busy(backlog) => {
                self.retire(now, id, &"its client left in the middle of a request", Exit::Busy(backlog));
            }
        }
    }

    /// Closes the pool's idle servers and waiters whose time is up.
    pub(super) fn sweep_pool(&mut self, now: Instant, id: PoolId) {
        self.pool(id).armed = None;
        for server in self.pool(id).queue.expired_servers(now) {
            let is_old = self.conns.server(server).backend.expires <= now;
            self.marks.hit(Mark::ServerExpired);
            self.retire(
                now,
                server,
                &if is_old { "server_lifetime" } else { "server_idle_timeout" },
                Exit::Quiet,
            );
        }
        if let Some(timeout) = self.config.query_wait_timeout
            && self.pool(id).route.is_for_clients()
        {
            let error = || ErrorResponse::new(sqlstate::TOO_MANY_CONNECTIONS, "query_wait_timeout");
            while let Some((client, _)) =
                self.pool(id).queue.first_waiter().filter(|&(_, since)| since + timeout <= now)
            {
                self.marks.hit(Mark::WaiterTimedOut);
                self.pool(id).last_timeout = Some(now);
                let error = self.pool(id).explain(error());
                self.dismiss(now, client, &error);
            }
        }
        let pool = pool_in(&mut self.pools, id);
        self.timers.wake_by(Timer::Pool(id), &mut pool.armed, pool.queue.next_expiry());
        self.to_settle.push(id);
    }
}

#[inline]
#[track_caller]
pub(super) fn pool_in(pools: &mut [Option<Box<Pool>>], id: PoolId) -> &mut Pool {
    pools[id.index()].as_deref_mut().filter(|pool| pool.id == id).expect("a pool outlives its connections")
}
