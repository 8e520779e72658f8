//! Promise 7, for a client's timeouts: each fires only in its phase, not early, and not never.

use std::time::Duration;

use pgshoal_core::config::{Config, UserSettings};

use super::{Client, Judge, Promise};
use crate::network::Network;
use crate::postgres::{Outcome, SessionId, Tag};
use crate::trace::Party;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Timeout {
    Query,
    Transaction,
    IdleTransaction,
    Idle,
}

impl Timeout {
    pub(super) const ALL: [Self; 4] = [Self::Query, Self::Transaction, Self::IdleTransaction, Self::Idle];

    /// As in the error.
    pub(super) fn text(self) -> &'static str {
        ["query timeout", "transaction timeout", "idle transaction timeout", "client_idle_timeout"]
            [self as usize]
    }

    fn under(self, config: &Config, user: &str) -> Option<Duration> {
        let own = |get: fn(&UserSettings) -> Option<Duration>| config.user_settings.get(user).and_then(get);
        match self {
            Self::Query => own(|it| it.query_timeout).or(config.query_timeout),
            Self::Transaction => own(|it| it.transaction_timeout).or(config.transaction_timeout),
            Self::IdleTransaction => {
                own(|it| it.idle_transaction_timeout).or(config.idle_transaction_timeout)
            }
            Self::Idle => own(|it| it.client_idle_timeout).or(config.client_idle_timeout),
        }
    }
}

/// The earliest times at which the pooler can have started its clocks for a client.
#[derive(Default)]
pub(super) struct Clocks {
    /// Since when a statement of its own has been running on a backend.
    pub(super) running_since: Option<Duration>,
    pub(super) idle_since: Duration,
    /// When it asked for what began the transaction that it is in.
    pub(super) transaction_since: Duration,
}

impl Client {
    /// When it asked for the oldest thing that it is owed.
    pub(super) fn owed_since(&self) -> Option<Duration> {
        let spare = (self.spare_readies > 0).then_some(self.spare_since);
        spare.or(self.awaited.front().map(|awaited| awaited.asked_at))
    }
}

impl Judge {
    fn values_of(&self, id: u32, timeout: Timeout) -> impl Iterator<Item = Option<Duration>> {
        let client = &self.clients[id as usize];
        let applies = move |_: &Duration| client.replication.is_none();
        self.eras_of(id).zip(self.routes_of(id)).map(move |(era, route)| {
            // Those of work on a server are the server user's.
            let user = route.filter(|_| timeout != Timeout::Idle).map_or(&client.login.user, |it| &it.user);
            timeout.under(&era.config, user).filter(applies)
        })
    }

    /// A fault can only lengthen what is measured here, so this holds in every run.
    pub(super) fn has_timed_out(&self, now: Duration, id: u32, timeout: Timeout) -> bool {
        let client = &self.clients[id as usize];
        let Clocks { running_since, idle_since, transaction_since } = client.clocks;
        let (is_in_block, owed_since) = (client.status != b'I', client.owed_since());
        let idle_since = running_since.is_none().then_some(idle_since.max(client.connected_at));
        let since = match timeout {
            Timeout::Query => owed_since,
            Timeout::Transaction if is_in_block => Some(transaction_since),
            Timeout::Transaction => owed_since,
            Timeout::IdleTransaction => idle_since.filter(|_| is_in_block || owed_since.is_some()),
            Timeout::Idle => idle_since.filter(|_| !is_in_block),
        };
        let least = self.values_of(id, timeout).flatten().min();
        since.zip(least).is_some_and(|(since, least)| now - since >= self.at_least(least))
    }

    pub(super) fn judge_running_time(
        &mut self,
        net: &Network,
        now: Duration,
        (session, tag): (SessionId, Tag),
        outcome: Outcome,
    ) {
        let Some(client) = self.clients.get_mut(tag.client as usize) else { return };
        client.clocks.idle_since = now;
        let (since, margin) = (client.clocks.running_since.take(), 5 * self.scenario.slack());
        let Some(since) = since.filter(|&since| now - since > margin && outcome == Outcome::Completed) else {
            return;
        };
        let is_past = |limit: Option<Duration>| limit.is_some_and(|limit| now - since > limit + margin);
        let is_overdue = |timeout: &Timeout| self.values_of(tag.client, *timeout).all(is_past);
        let was_blocked = net.facts(self.clients[tag.client as usize].wire).blocked_until(since).is_some();
        if let Some(timeout) = [Timeout::Query, Timeout::Transaction].into_iter().find(is_overdue)
            && self.is_inside(net, tag.client)
            && !was_blocked
            && !self.is_disturbed
        {
            let involved = [Party::Client(tag.client), Party::Backend(session.0)];
            let what = format_args!("{tag} ran on past the {}", timeout.text());
            self.accuse(now, Promise::Containment, &involved, what);
        }
    }

    /// The notice that a client is queued is no reply to its request.
    pub(super) fn judge_queue_notice(&mut self, now: Duration, id: u32) {
        let client = &self.clients[id as usize];
        let patience = self.eras_of(id).filter_map(|era| era.config.query_wait_notify).min();
        let waited = client.owed_since().map(|since| now - since);
        if !client.is_babbling
            && waited.zip(patience).is_none_or(|(waited, least)| waited < self.at_least(least))
        {
            let what = format_args!("client {id} was told that it is queued before query_wait_notify");
            self.accuse(now, Promise::Replies, &[Party::Client(id)], what);
        }
    }
}
