//! How long a client's requests, transactions and pauses last, for the statistics and the timeouts.
//!
//! A client's timer is only ever moved earlier, and looks again when it fires. So a busy client costs one
//! insertion for each period of its shortest timeout, and one with no timeout costs none.

use std::sync::Arc;
use std::time::Duration;

use super::Worker;
use super::client::{Client, Link};
use super::parting::Lifespan;
use crate::census::{Activity, Cause, Stats};
use crate::config::{Config, Route};
use crate::ids::ConnId;
use crate::marks::Mark;
use crate::mutant::planted;
use crate::relay::{Relay, Tally};
use crate::time::Instant;
use crate::wire::{ErrorResponse, sqlstate};

pub(super) struct Pace {
    pub(super) activity: Activity,
    /// When that began, or the last request of a pipeline ended.
    pub(super) since: Instant,
    /// When the transaction began, unless the client is idle.
    began: Instant,
    is_logged: bool,
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        Self { activity: Activity::Idle, since: now, began: now, is_logged: false }
    }

    pub(super) fn transaction_began(&self) -> Option<Instant> {
        (self.activity != Activity::Idle).then_some(self.began)
    }

    #[inline]
    pub(super) fn note_requests(&mut self, now: Instant, relay: &Relay) {
        if self.activity != Activity::Running && relay.is_owed() {
            if self.activity == Activity::Idle {
                (self.began, self.is_logged) = (now, false);
            }
            (self.activity, self.since) = (Activity::Running, now);
        }
    }

    #[inline]
    pub(super) fn note_replies(&mut self, now: Instant, relay: &Relay, tally: Tally, stats: &mut Stats) {
        stats.client_parses += u64::from(tally.client_parses);
        stats.server_parses += u64::from(tally.server_parses);
        stats.binds += u64::from(tally.binds);
        stats.pin_refusals += u64::from(tally.pin_refusals);
        if tally.queries > 0 {
            stats.queries.observe(now - std::mem::replace(&mut self.since, now), tally.queries);
        }
        if tally.transactions > 0 {
            stats.transactions.observe(now - std::mem::replace(&mut self.began, now), tally.transactions);
            self.is_logged = false;
        }
        // A notice for an idle client does not restart its clock.
        if self.activity == Activity::Running && !relay.is_owed() {
            self.activity = if relay.has_work_open() { Activity::IdleInTransaction } else { Activity::Idle };
            self.since = now;
        }
    }
}

pub(super) struct Timeouts {
    query: Option<Duration>,
    transaction: Option<Duration>,
    idle_transaction: Option<Duration>,
    idle: Option<Duration>,
    long_checkout: Option<Duration>,
    lifespan: Option<Lifespan>,
}

impl Timeouts {
    /// `None` if the client has none. As in PgBouncer, those of work on a server are the server user's.
    pub(super) fn of(
        config: &Config,
        route: &Route,
        login_user: &str,
        (greeted, serial): (Instant, u64),
    ) -> Option<Arc<Self>> {
        // A replication stream is one request that never ends.
        if route.is_private() {
            return None;
        }
        let (own, at_login) = (config.user_settings.get(&route.user), config.user_settings.get(login_user));
        let timeouts = Self {
            query: own.and_then(|own| own.query_timeout).or(config.query_timeout),
            transaction: own.and_then(|own| own.transaction_timeout).or(config.transaction_timeout),
            idle_transaction: own
                .and_then(|own| own.idle_transaction_timeout)
                .or(config.idle_transaction_timeout),
            idle: at_login.and_then(|own| own.client_idle_timeout).or(config.client_idle_timeout),
            long_checkout: config.log_long_checkout,
            lifespan: config.client_lifetime.map(|lifetime| Lifespan::new(greeted, serial, lifetime)),
        };
        let Self { query, transaction, idle_transaction, idle, long_checkout, lifespan } = timeouts;
        let first = query.or(transaction).or(idle_transaction).or(idle).or(long_checkout);
        (first.is_some() || lifespan.is_some()).then(|| Arc::new(timeouts))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Alarm {
    LongCheckout,
    Query,
    IdleTransaction,
    Transaction,
    Idle,
    Lifetime,
}

impl Client {
    #[inline]
    fn next_alarm(&self) -> Option<(Instant, Alarm)> {
        let lifespan = self.timeouts.as_deref()?.lifespan.filter(|_| self.ungreeted.is_none());
        let end = lifespan
            .and_then(|lifespan| lifespan.next_step(self.parting))
            .map(|time| (time, Alarm::Lifetime));
        self.alarm_of_phase().into_iter().chain(end).min()
    }

    #[inline]
    fn alarm_of_phase(&self) -> Option<(Instant, Alarm)> {
        let (timeouts, Pace { activity, since, began, is_logged }) = (self.timeouts.as_deref()?, &self.pace);
        let after = |start: Instant, timeout: Option<Duration>, alarm| {
            timeout.map(|timeout| (start + timeout, alarm))
        };
        let own = match (self.link, activity) {
            (Link::Free, _) if self.ungreeted.is_none() => return after(*since, timeouts.idle, Alarm::Idle),
            (Link::Serving { .. }, Activity::Idle) if !self.relay.pins().is_empty() => {
                return after(*since, timeouts.idle, Alarm::Idle);
            }
            (Link::Serving { .. }, Activity::Running) if !planted!(TimeQueriesAsIdle) => {
                after(*since, timeouts.query, Alarm::Query)
            }
            (Link::Serving { .. }, Activity::IdleInTransaction | Activity::Running) => {
                after(*since, timeouts.idle_transaction, Alarm::IdleTransaction)
            }
            _ => return None,
        };
        let long = after(*began, timeouts.long_checkout.filter(|_| !is_logged), Alarm::LongCheckout);
        [own, after(*began, timeouts.transaction, Alarm::Transaction), long].into_iter().flatten().min()
    }
}

impl Worker {
    /// For whenever what a client is doing may have changed.
    #[inline]
    pub(super) fn watch_clock(&mut self, id: ConnId) {
        if let Some((deadline, _)) = self.conns.client(id).next_alarm() {
            self.wake_by(id, deadline);
        }
    }

    pub(super) fn check_clock(&mut self, now: Instant, id: ConnId) {
        let due = self.conns.client(id).next_alarm().filter(|&(deadline, _)| deadline <= now);
        let (cause, code, message) = match due.map(|(_, alarm)| alarm) {
            None => return self.watch_clock(id),
            Some(Alarm::LongCheckout) => {
                self.log_long_checkout(now, id);
                return self.watch_clock(id);
            }
            Some(Alarm::Lifetime) => return self.outlive(now, id),
            Some(Alarm::Query) => (Cause::QueryTimeout, sqlstate::QUERY_CANCELED, "query timeout"),
            Some(Alarm::Transaction) => {
                (Cause::TransactionTimeout, sqlstate::TRANSACTION_TIMEOUT, "transaction timeout")
            }
            Some(Alarm::IdleTransaction) => (
                Cause::IdleTransactionTimeout,
                sqlstate::IDLE_IN_TRANSACTION_TIMEOUT,
                "idle transaction timeout",
            ),
            Some(Alarm::Idle) => {
                (Cause::ClientIdleTimeout, sqlstate::IDLE_SESSION_TIMEOUT, "client_idle_timeout")
            }
        };
        self.marks.hit(Mark::ClientTimedOut);
        self.dismiss(now, id, cause, &ErrorResponse::new(code, message));
    }

    fn log_long_checkout(&mut self, now: Instant, id: ConnId) {
        let serial = self.conns.live(id).birth.serial;
        let Link::Serving { server, .. } = self.conns.client(id).link else {
            unreachable!("it holds a server")
        };
        let pid = self.conns.server(server).backend.target.pid();
        let (pool, client) = self.pool_and_client(id);
        client.pace.is_logged = true;
        tracing::warn!(
            id = serial,
            client = %client.visitor.peer,
            database = &*pool.terms.route.database,
            user = &*client.visitor.user,
            application = client.relay.settings.application_name(),
            pid,
            state = if client.pace.activity == Activity::Running { "running" } else { "idle in transaction" },
            "a transaction has held its server for {:.3} s (log_long_checkout)",
            (now - client.pace.began).as_secs_f64()
        );
    }
}
