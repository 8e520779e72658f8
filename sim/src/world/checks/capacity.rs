//! Promise 3: nobody waits long beside what could serve them, or behind someone who came much later. After
//! the faults have healed, everybody is served.

use std::time::Duration;

use pgshoal_core::config::PoolMode;

use super::limits::Limit;
use super::{Backend, Judge, Promise};
use crate::network::{Network, Side};
use crate::postgres::SessionId;
use crate::scenario::Climate;
use crate::trace::Party;
use crate::world::script::Request;

const PROMISED: Duration = Duration::from_millis(10);

pub(super) struct Waits {
    /// In order of arrival. Only orderly runs have any.
    waiters: Vec<Waiter>,
    /// By pool: since when it could have opened a server and was opening none.
    permit_free_since: Vec<Option<Duration>>,
    last_progress: Duration,
    pub(super) last_input: Duration,
}

struct Waiter {
    client: u32,
    pool: usize,
    since: Duration,
    overtaken: Option<(u32, Duration)>,
    /// After this long it must be answered without a server.
    patience: Option<Duration>,
}

impl Waits {
    pub(super) fn new(pools: usize) -> Self {
        Self {
            waiters: Vec::new(),
            permit_free_since: vec![None; pools],
            last_progress: Duration::ZERO,
            last_input: Duration::ZERO,
        }
    }

    pub(super) fn forget_waiters(&mut self) {
        self.waiters.clear();
    }
}

impl Judge {
    pub(super) fn begin_wait(&mut self, now: Duration, id: u32, request: &Request) {
        let client = &self.clients[id as usize];
        if self.scenario.climate == Climate::Orderly
            && client.mode != PoolMode::Session
            && client.status == b'I'
            && !client.may_be_pinned()
            && !self.was_meddled_with_since(now)
            && let Some(pool) = self.pool_in(self.era(), id)
        {
            let patience = self.scenario.config.prepare_wait_timeout.filter(|_| request.only_prepares());
            self.waits.waiters.push(Waiter { client: id, pool, since: now, overtaken: None, patience });
        }
    }

    pub(super) fn end_wait(&mut self, now: Duration, id: u32, is_served: bool) {
        let waiters = &mut self.waits.waiters;
        let Some(position) = waiters.iter().position(|waiter| waiter.client == id) else { return };
        let served = waiters.remove(position);
        let margin = PROMISED + self.scenario.slack() / 4;
        for waiter in waiters
            .iter_mut()
            .filter(|waiter| waiter.pool == served.pool && waiter.since + margin < served.since)
        {
            waiter.overtaken = waiter.overtaken.or(is_served.then_some((id, now)));
        }
    }

    pub(super) fn set_idle(&mut self, session: SessionId, since: Option<Duration>) {
        self.backends.get_mut(&session).into_iter().for_each(|backend| backend.idle_since = since);
    }

    /// For a client that is about to leave. A backend that it pins has been of no use to others so far.
    pub(super) fn end_pin(&mut self, now: Duration, id: u32) {
        let pinned = self.backends.iter().filter(|(_, it)| it.last_client == Some(id) && self.is_pinned(it));
        for session in pinned.filter_map(|(&session, it)| it.idle_since.map(|_| session)).collect::<Vec<_>>()
        {
            self.set_idle(session, Some(now));
        }
    }

    /// Looks at the state that has lasted until `now`.
    pub(in crate::world) fn watch_waits(&mut self, net: &Network, now: Duration) {
        if self.waits.waiters.is_empty() || self.is_signalled {
            return self.waits.permit_free_since.fill(None);
        }
        let slack = self.scenario.slack();
        for pool in 0..self.pools.len() {
            let is_free = self.waits.waiters.iter().any(|waiter| waiter.pool == pool)
                && self.has_free_permit(net, pool);
            let free_since = &mut self.waits.permit_free_since[pool];
            *free_since = free_since.or(Some(now)).filter(|_| is_free);
        }
        for index in 0..self.waits.waiters.len() {
            let Waiter { client, pool, since, overtaken, patience } = self.waits.waiters[index];
            let is_long = |free_since: Duration| now > since.max(free_since) + PROMISED + slack;
            let waiter = Party::Client(client);
            let idle = self.backends.iter().find(|(_, backend)| {
                backend.pool == pool && backend.idle_since.is_some_and(is_long) && !self.is_pinned(backend)
            });
            if let Some(backend) = idle.map(|(session, _)| Party::Backend(session.0)) {
                self.accuse(
                    now,
                    Promise::Capacity,
                    &[waiter, backend],
                    format_args!("{waiter} waited over 10 ms beside idle {backend}"),
                );
            } else if self.waits.permit_free_since[pool].is_some_and(is_long) {
                self.accuse(
                    now,
                    Promise::Capacity,
                    &[waiter],
                    format_args!("{waiter} waited over 10 ms beside a free permit"),
                );
            } else if patience.is_some_and(|patience| now > since + patience + slack) {
                let what = format_args!("{waiter} only prepared, and waited past prepare_wait_timeout");
                self.accuse(now, Promise::Capacity, &[waiter], what);
            } else if let Some((later, _)) = overtaken.filter(|&(_, at)| now > at + slack) {
                let later = Party::Client(later);
                self.accuse(
                    now,
                    Promise::Capacity,
                    &[waiter, later],
                    format_args!("{waiter} was overtaken by {later}, which came over 10 ms later"),
                );
            }
        }
    }

    fn has_free_permit(&self, net: &Network, pool: usize) -> bool {
        let Some(route) = &self.era().routes[pool] else { return false };
        // A pool keeps its size through a change of its entry's `user`, and the old user's servers count against it.
        let of_former_user = |it: &&Backend| {
            self.pools[it.pool].database == self.pools[pool].database && self.era().routes[it.pool].is_none()
        };
        let former = self.backends.values().filter(of_former_user).count();
        let has_room_at = |server| {
            let counted =
                |limit| self.backends.values().filter(|it| self.shares(limit, (pool, server), it)).count();
            let has_room = |limit: Limit| {
                limit.size(self.era(), pool, server).is_none_or(|max| counted(limit) < max as usize)
            };
            Limit::SHARED.into_iter().all(has_room)
                && (route.pool_size == 0 || counted(Limit::Pool) + former < route.pool_size as usize)
        };
        // Under two shared limits, a free slot may be kept for a pool that is waiting for its other one.
        let shares_two = |pool: usize| {
            let mut servers = self.era().routes[pool].iter().flat_map(|route| &route.addresses);
            servers.any(|server| {
                Limit::SHARED.iter().filter_map(|it| it.size(self.era(), pool, server)).count() > 1
            })
        };
        let is_connecting = || {
            let servers =
                net.ids().filter(|&wire| net.is_to_server(wire) && !net.is_closed(wire, Side::Pooler));
            servers.count() > self.backends.len()
        };
        route.addresses.iter().any(has_room_at) && !(0..self.pools.len()).any(shares_two) && !is_connecting()
    }

    pub(in crate::world) fn faults_healed(&mut self, now: Duration) {
        self.trace.note(now, Party::Faults, Party::Faults, || "all faults are over".into());
        self.clients_busy_until(now);
    }

    /// Until then, a waiter may be waiting for somebody's work.
    pub(in crate::world) fn clients_busy_until(&mut self, time: Duration) {
        self.waits.last_progress = self.waits.last_progress.max(time);
    }

    pub(in crate::world) fn expect_progress(&mut self, now: Duration) {
        // A long request is work for as long as it is flowing to its server.
        if self.clients.iter().any(|client| {
            client.awaited.iter().any(|awaited| awaited.request.is_flood && !awaited.has_replies)
        }) {
            self.clients_busy_until(self.waits.last_input);
        }
        let config = &self.scenario.config;
        // A permit that a closing server holds is needed before the connect can start.
        let connect = config.server_connect_timeout.unwrap_or_default().max(config.server_close_timeout);
        let bound =
            self.scenario.drift.world_span(connect + config.server_login_retry) + self.scenario.slack();
        // A monitor may have been refused, or be waiting for its host, and a standby be on probation.
        let watching =
            self.scenario.failover.as_ref().map(|it| Duration::from_secs(2) + it.timeout + it.interval * 8);
        let bound = bound + watching.unwrap_or_default();
        if now > self.waits.last_progress + bound {
            let what = format_args!("after the faults had healed, nobody was served for {bound:.0?}");
            self.accuse(now, Promise::Capacity, &[], what);
        }
    }
}
