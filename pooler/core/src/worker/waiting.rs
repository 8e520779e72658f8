//! A pool's timer: servers that have been idle too long, and clients that have waited too long.

use std::time::Duration;

use super::closing::Exit;
use super::pools::{Pool, pool_in};
use super::{Timer, Worker};
use crate::census::Cause;
use crate::config::Config;
use crate::ids::PoolId;
use crate::mail::ToNode;
use crate::marks::Mark;
use crate::pool::{Event, Holdup};
use crate::time::{Instant, earliest};
use crate::wire::{ErrorResponse, sqlstate};

/// The node is asked why a client waits this long before the wait times out, and no more often.
const HOLDUP_LEAD: Duration = Duration::from_millis(250);
/// Servers are offered one at a time.
const OFFER_RETRY: Duration = Duration::from_millis(10);

pub(super) struct Waits {
    /// Those who began to wait by then have had their notice.
    notified_until: Instant,
    /// The node is not asked again before this.
    next_inquiry: Instant,
    /// With the time that it came.
    pub(super) holdup: Option<(Holdup, Instant)>,
    pub(super) no_host: Option<(String, Instant)>,
    pub(super) last_timeout: Option<Instant>,
}

impl Waits {
    pub(super) fn new() -> Self {
        Self {
            notified_until: Instant::ORIGIN,
            next_inquiry: Instant::ORIGIN,
            holdup: None,
            no_host: None,
            last_timeout: None,
        }
    }
}

impl Pool {
    /// When something must next be done about a waiter.
    #[inline]
    pub(super) fn deadline(&self, config: &Config) -> Option<Instant> {
        let (_, oldest) = self.queue.first_waiter()?;
        let timeout = self.terms.route.query_wait_timeout.map(|timeout| oldest + timeout);
        let notice =
            config.query_wait_notify.filter(|_| self.terms.route.is_for_clients()).and_then(|patience| {
                let until = self.waits.notified_until;
                Some(
                    if oldest > until { oldest } else { self.queue.waiters_after(until).next()?.1 }
                        + patience,
                )
            });
        earliest(earliest(self.queue.deadline(), notice), earliest(timeout, self.inquiry_time()))
    }

    #[inline]
    fn inquiry_time(&self) -> Option<Instant> {
        let ((_, oldest), timeout) = self.queue.first_waiter().zip(self.terms.route.query_wait_timeout)?;
        Some((oldest + timeout.saturating_sub(HOLDUP_LEAD).max(timeout / 2)).max(self.waits.next_inquiry))
    }

    /// Adds the likely cause to a timeout.
    pub(super) fn explain(&self, now: Instant, timeout: ErrorResponse) -> ErrorResponse {
        let holdup = self.waits.holdup.as_ref().filter(|(_, time)| now - *time < 4 * HOLDUP_LEAD);
        let no_host = self.waits.no_host.as_ref().filter(|(_, time)| now - *time < 4 * HOLDUP_LEAD);
        if let Some((reasons, _)) = no_host.filter(|_| !self.terms.is_paused) {
            return timeout.with_detail(reasons);
        }
        match (&self.trouble, holdup) {
            _ if self.terms.is_paused => timeout.with_detail("The database is paused."),
            (Some(trouble), _) => {
                timeout.with_detail(format_args!("The last attempt to connect failed: {trouble}"))
            }
            (None, Some((Holdup { limit, held_since: Some(since) }, _))) => {
                timeout.with_detail(format_args!(
                    "{limit} is full. The oldest transaction or session has held its server for {:.3} s.",
                    (now - *since).as_secs_f64()
                ))
            }
            (None, Some((Holdup { limit, .. }, _))) => timeout.with_detail(format_args!("{limit} is full.")),
            (None, None) => timeout,
        }
    }
}

impl Worker {
    pub(super) fn sweep_pool(&mut self, now: Instant, id: PoolId) {
        self.pool(id).armed = None;
        self.expire_servers(now, id);
        self.expire_waiters(now, id);
        self.notify_waiters(now, id);
        let pool = pool_in(&mut self.pools, id);
        self.timers.wake_by(Timer::Pool(id), &mut pool.armed, pool.queue.next_expiry());
        if pool.inquiry_time().is_some_and(|time| time <= now) {
            self.ask_holdup(now, id);
        }
        self.to_settle.push(id);
    }

    pub(super) fn ask_holdup(&mut self, now: Instant, id: PoolId) {
        let waits = &mut self.pool(id).waits;
        if waits.next_inquiry <= now {
            waits.next_inquiry = now + HOLDUP_LEAD;
            self.tell_node(ToNode::AskHoldup(id));
        }
    }

    fn expire_servers(&mut self, now: Instant, id: PoolId) {
        for server in self.pool(id).queue.expired_servers(now) {
            let is_old = self.conns.server(server).backend.expires <= now;
            if is_old || self.pool(id).terms.route.min_pool_size == 0 {
                self.marks.hit(Mark::ServerExpired);
                self.retire(
                    now,
                    server,
                    &if is_old { "server_lifetime" } else { "server_idle_timeout" },
                    Exit::Quiet,
                );
            } else if self.pool(id).queue.try_offer(server, now + OFFER_RETRY) {
                // Only the broker knows whether the minimum needs it.
                self.offer(id, server, Event::Unused);
            }
        }
    }

    fn expire_waiters(&mut self, now: Instant, id: PoolId) {
        let Some(timeout) = self.pool(id).terms.route.query_wait_timeout else { return };
        while let Some((client, _)) =
            self.pool(id).queue.first_waiter().filter(|&(_, since)| since + timeout <= now)
        {
            self.marks.hit(Mark::WaiterTimedOut);
            self.pool(id).waits.last_timeout = Some(now);
            let error = self
                .pool(id)
                .explain(now, ErrorResponse::new(sqlstate::TOO_MANY_CONNECTIONS, "query_wait_timeout"));
            self.dismiss(now, client, Cause::QueryWaitTimeout, &error);
        }
    }

    fn notify_waiters(&mut self, now: Instant, id: PoolId) {
        let pool = pool_in(&mut self.pools, id);
        let Some(patience) = self.config.query_wait_notify.filter(|_| pool.terms.route.is_for_clients())
        else {
            return;
        };
        let message = "No server connection available in postgres backend, client being queued";
        let waiters = pool.queue.waiters_after(pool.waits.notified_until);
        for (client, since) in waiters.take_while(|&(_, since)| since + patience <= now) {
            pool.waits.notified_until = since;
            // libpq takes no notice before its login has ended.
            if self.conns.client(client).ungreeted.is_none() {
                self.outbox
                    .send(client, |out| ErrorResponse::new(sqlstate::SUCCESS, message).encode_notice(out));
            }
        }
    }
}
