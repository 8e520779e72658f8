//! A pool as one worker sees it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::client::Client;
use super::waiting::Waits;
use super::{Timer, Worker};
use crate::census::Stats;
use crate::ids::{ConnId, PoolId};
use crate::mail::ToNode;
use crate::pool::{Event, Membership, Queue, Terms};
use crate::relay::{Channel, Greeting, Settings};
use crate::time::Instant;
use crate::wire::ErrorResponse;

/// Sets of startup settings that a pool remembers to be valid.
const MAX_CHECKED_SETTINGS: usize = 32;

/// The clients of one worker, by channel.
pub(super) type Listeners = BTreeMap<Channel, BTreeSet<ConnId>>;

pub(super) struct Pool {
    pub(super) id: PoolId,
    pub(super) terms: Terms,
    /// Its clients are dropped when the terms are next enforced.
    pub(super) is_killed: bool,
    pub(super) queue: Queue,
    pub(super) waits: Waits,
    pub(super) listeners: Listeners,
    pub(super) greeting: Option<Arc<Greeting>>,
    /// A login may be among its waiters.
    pub(super) has_logins: bool,
    /// Why the last connect failed, until one succeeds.
    pub(super) trouble: Option<ErrorResponse>,
    /// As a client spelled them and as the server did, without `application_name`.
    checked: VecDeque<(Settings, Settings)>,
    /// A Parse has waited here in vain, and no server has come free since.
    pub(super) exhausted_until: Option<Instant>,
    /// Since the last survey.
    pub(super) stats: Stats,
    /// Of a monitor's connection.
    pub(super) exam: Option<Box<crate::watch::Exam>>,
    pub(super) armed: Option<Instant>,
}

impl Pool {
    pub(super) fn checked_form_of(&self, wanted: &Settings) -> Option<Settings> {
        let key = wanted.without_application_name();
        let (_, checked) = self.checked.iter().find(|(asked, _)| *asked == key)?;
        Some(checked.with_application_name_of(wanted))
    }

    pub(super) fn remember_checked(&mut self, wanted: &Settings, checked: &Settings) {
        let key = wanted.without_application_name();
        self.checked.retain(|(asked, _)| *asked != key);
        self.checked.truncate(MAX_CHECKED_SETTINGS - 1);
        self.checked.push_front((key, checked.without_application_name()));
    }

    pub(super) fn take_terms(&mut self, terms: Terms) {
        if !terms.route.has_target_of(&self.terms.route) {
            (self.greeting, self.trouble) = (None, None);
            self.checked.clear();
        }
        self.queue.has_dropped_servers = !terms.dropped.is_empty();
        self.terms = terms;
    }

    pub(super) fn lose_host(&mut self) {
        (self.greeting, self.trouble) = (None, None);
        self.checked.clear();
    }
}

impl Worker {
    #[inline]
    #[track_caller]
    pub(super) fn pool(&mut self, id: PoolId) -> &mut Pool {
        pool_in(&mut self.pools, id)
    }

    #[inline]
    pub(super) fn pool_and_client(&mut self, id: ConnId) -> (&mut Pool, &mut Client) {
        let client = self.conns.client(id);
        (pool_in(&mut self.pools, client.pool), client)
    }

    pub(super) fn enter_pool(&mut self, Membership { pool: id, terms, greeting, .. }: Membership) {
        if self.pools.len() <= id.index() {
            self.pools.resize_with(id.index() + 1, || None);
        }
        self.pools[id.index()].get_or_insert_with(|| {
            Box::new(Pool {
                id,
                queue: Queue::new(&terms.route, self.config.server_round_robin),
                terms,
                is_killed: false,
                waits: Waits::new(),
                listeners: Listeners::new(),
                greeting: None,
                has_logins: false,
                trouble: None,
                checked: VecDeque::new(),
                exhausted_until: None,
                stats: Stats::default(),
                exam: None,
                armed: None,
            })
        });
        self.pool(id).greeting = greeting;
    }

    pub(super) fn forget_pool(&mut self, id: PoolId) {
        let mut pool = self.pools[id.index()].take().expect("a pool is forgotten once");
        self.timers.set(Timer::Pool(id), &mut pool.armed, None);
        self.counts.worker.transactions += pool.stats.transactions.count();
        self.tell_node(ToNode::Spent(pool.terms.route, Box::new(pool.stats)));
    }

    pub(super) fn report(&mut self, pool: PoolId, event: Event) {
        let report = self.pool(pool).queue.report(event);
        self.tell_node(ToNode::Report(pool, report));
    }
}

#[inline]
#[track_caller]
pub(super) fn pool_in(pools: &mut [Option<Box<Pool>>], id: PoolId) -> &mut Pool {
    pools[id.index()].as_deref_mut().filter(|pool| pool.id == id).expect("a pool outlives its connections")
}
