//! Promises 2 and 3, for how a pool grows and shrinks: its reserve, its minimum, and its tenure of a shared slot.

use std::time::Duration;

use pgshoal_core::config::Purpose;

use super::limits::Limit;
use super::{Backend, Judge, Promise};
use crate::network::Network;
use crate::postgres::SessionId;
use crate::scenario::{Climate, hosts};
use crate::trace::Party;

const TENURE: Duration = Duration::from_millis(100);

impl Judge {
    /// Call it before a client hears anything, and so before its wait ends.
    pub(super) fn watch_long_wait(&mut self, now: Duration, id: u32) {
        if self.scenario.climate == Climate::Orderly && self.has_waited_for_reserve(now, id) {
            self.client(id).waited_long_at = Some(now);
        }
    }

    fn has_waited_for_reserve(&self, now: Duration, id: u32) -> bool {
        let client = &self.clients[id as usize];
        let since = client.owed_since().or(client.greeted_at.is_none().then_some(client.connected_at));
        let (since, timeout) =
            (since.filter(|_| !client.has_left), self.scenario.config.reserve_pool_timeout);
        since.zip(timeout).is_some_and(|(since, timeout)| now - since >= self.at_least(timeout))
    }

    /// Only in an orderly run is every wait plain to see.
    pub(super) fn judge_reserve(&mut self, now: Duration, newest: SessionId) {
        let Backend { pool, dialled_at, .. } = self.backends[&newest];
        if self.scenario.climate != Climate::Orderly {
            return;
        }
        let since = self.decided_since(dialled_at);
        let sizes = self.eras_since(since).map(|era| era.routes[pool].as_ref().map_or(0, |it| it.pool_size));
        let size = sizes.map(|size| if size == 0 { u32::MAX } else { size }).max().unwrap_or_default();
        // Those of a pool that has been removed and added again are not the new one's.
        let own =
            self.backends.values().filter(|it| it.pool == pool && !self.is_condemned(it, Duration::MAX));
        let has_cause = |id: u32| {
            self.may_use(id, pool)
                && (self.clients[id as usize].waited_long_at >= Some(since)
                    || self.has_waited_for_reserve(now, id))
        };
        if own.count() > size as usize && !(0..self.next_client()).any(has_cause) {
            let backend = Party::Backend(newest.0);
            let what = format_args!("{backend} came from the reserve before anybody had waited for that");
            self.accuse(now, Promise::Limits, &[backend], what);
        }
    }

    /// In an orderly run that is left alone, a young server can only have been closed for another pool.
    pub(super) fn judge_tenure(
        &mut self,
        net: &Network,
        now: Duration,
        session: SessionId,
        backend: &Backend,
    ) {
        let lasts = |config: &pgshoal_core::config::Config| {
            config.server_idle_timeout.is_none_or(|timeout| timeout > 2 * TENURE)
        };
        let is_left_alone = self.scenario.climate == Climate::Orderly
            && !self.is_signalled
            && !self.was_meddled_with_since(self.decided_since(backend.dialled_at))
            && !self.was_replaced_since(backend.dialled_at)
            && lasts(&self.era().config)
            && self.era().routes[backend.pool].as_ref().is_some_and(|it| it.server_lifetime > 2 * TENURE)
            && (self.last_move.is_none() || hosts::resolved(&backend.address).is_none())
            && !self.scenario.entrance.looks_up()
            && !self.has_dismissed
            && !self.may_be_past_cleaning(backend);
        let age = net.facts(backend.wire).shut_at.map(|shut| shut.saturating_sub(backend.logged_in_at));
        if let Some(age) = age.filter(|&age| age < self.at_least(TENURE))
            && is_left_alone
            && self.pools[backend.pool].purpose == Purpose::Clients
        {
            let backend = Party::Backend(session.0);
            let what = format_args!("{backend} lost its slot to another pool after {age:.0?}");
            self.accuse(now, Promise::Capacity, &[backend], what);
        }
    }

    /// With no client left: a pool that names its user and shares no limit, and has less than its minimum.
    pub(in crate::world) fn pool_below_minimum(&self) -> Option<usize> {
        (0..self.pools.len()).find(|&pool| {
            let Some(route) = self.era().routes[pool].as_ref() else { return false };
            let is_capped =
                |server| Limit::SHARED.iter().any(|it| it.size(self.era(), pool, server).is_some());
            let is_kept = route.is_forced
                && self.era().config.databases.contains_key(&route.database)
                && route.server_lifetime > 2 * TENURE
                && !route.addresses.iter().any(is_capped);
            let minimum = if route.pool_size == 0 {
                route.min_pool_size
            } else {
                route.min_pool_size.min(route.pool_size)
            };
            is_kept && self.backends.values().filter(|it| it.pool == pool).count() < minimum as usize
        })
    }

    pub(in crate::world) fn misses_minimum(&mut self, now: Duration, pool: usize) {
        let database = self.scenario.databases[self.pools[pool].database].clone();
        self.accuse(now, Promise::Capacity, &[], format_args!("{database} stays below its min_pool_size"));
    }
}
