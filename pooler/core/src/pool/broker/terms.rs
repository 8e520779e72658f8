//! What a reload, the console and DNS change for pools that exist.
//!
//! Each change only sends the new terms. The node then has its workers enforce them, and only after that calls
//! [`Broker::review_revised`], so that no connect is made half under the old configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use super::membership::Name;
use super::{Broker, Lease, Pool};
use crate::budget::Scope;
use crate::config::{Address, Config, Purpose, Route};
use crate::ids::PoolId;
use crate::login::Learned;
use crate::mutant::planted;
use crate::pool::Order;
use crate::pool::hosts::Hosts;
use crate::time::Instant;

#[derive(Debug, Clone, Default)]
pub(crate) struct Pauses {
    pub(crate) all: bool,
    pub(crate) databases: BTreeSet<String>,
}

impl Pauses {
    pub(crate) fn covers(&self, database: &str) -> bool {
        self.all || self.databases.contains(database)
    }
}

impl Pool {
    /// `None` means all databases.
    fn is_of(&self, database: Option<&str>) -> bool {
        database.is_none_or(|database| database == self.route.database)
    }

    /// Returns how many servers were not stale before, or only for a limit.
    pub(super) fn condemn(&mut self, is_stale: impl Fn(&Lease) -> bool) -> usize {
        let before = self.stale.len() - self.excess.len();
        let permits = self.leases.iter().filter(|(_, lease)| is_stale(lease)).map(|(&permit, _)| permit);
        Arc::make_mut(&mut self.stale).extend(permits);
        Arc::make_mut(&mut self.excess).retain(|permit| !is_stale(&self.leases[permit]));
        self.stale.len() - self.excess.len() - before
    }
}

impl Broker {
    fn pools_of(&self, database: Option<&str>) -> Vec<PoolId> {
        self.pools.iter().filter(|(_, pool)| pool.is_of(database)).map(|(_, pool)| pool.id).collect()
    }

    pub(super) fn announce(&mut self, id: PoolId) {
        let pool = &self.pools[id.index()];
        self.orders.extend(pool.roster.shares.keys().map(|&worker| (worker, id, Order::Terms(pool.terms()))));
        self.revised.push(id);
    }

    pub(crate) fn review_revised(&mut self, now: Instant) {
        let mut revised = std::mem::take(&mut self.revised);
        revised.sort();
        revised.dedup();
        // One may have lost its last permit since.
        revised.retain(|&id| self.route_if_known(id).is_some());
        // The line for shared limits goes first, or a slot would go to whichever pool is reviewed first.
        self.budget.ease_all();
        self.review_blocked(now);
        revised.iter().for_each(|&id| self.review(now, id));
        revised.iter().for_each(|&id| self.forget_if_unused(now, id));
    }

    pub(crate) fn reconfigure(&mut self, config: Arc<Config>, workers: u16) {
        (self.server_limits, self.config) = (config.server_limits(), config);
        self.review_all_watches();
        for id in self.pools_of(None) {
            let pool = &mut self.pools[id.index()];
            pool.is_resident = false;
            match self.config.revise(&pool.route) {
                _ if pool.is_retired => continue,
                Some(route) => self.reroute(id, route),
                None => self.retire(id),
            }
            self.announce(id);
        }
        self.fit_to_limits();
        if !self.is_winding_down {
            self.house_residents(workers);
        }
    }

    /// Condemns what a lowered limit leaves no room for, where no horizon would close it.
    pub(crate) fn fit_to_limits(&mut self) {
        // In a fleet the shares are not known yet.
        if !self.config.is_fleet() {
            self.pools_of(None).into_iter().for_each(|id| self.condemn_excess(id));
        }
        self.thin_out_hubs();
    }

    /// Listeners' connections are never released, so together they must leave a slot of a limit that has been lowered.
    fn thin_out_hubs(&mut self) {
        let mut kept = BTreeMap::<Scope, u32>::new();
        for id in self.pools_of(None) {
            let pool = &mut self.pools[id.index()];
            if pool.route.variant.purpose != Purpose::Hub || !pool.stale.is_empty() {
                continue;
            }
            let has_other_hosts =
                |scope: &Scope| matches!(scope, Scope::Server(_)) && pool.route.addresses.len() > 1;
            let claims = pool.leases.values().map(|lease| &lease.claim).filter(|claim| !claim.is_leaving());
            let caps = claims.flat_map(|claim| self.budget.caps_of(claim));
            let caps: Vec<_> = caps.filter(|(scope, _)| !has_other_hosts(scope)).collect();
            if caps.iter().all(|(scope, max)| kept.get(scope).unwrap_or(&0) + 1 < *max) {
                caps.into_iter().for_each(|(scope, _)| *kept.entry(scope).or_default() += 1);
            } else {
                pool.condemn(|_| true);
                self.announce(id);
            }
        }
    }

    fn reroute(&mut self, id: PoolId, route: Route) {
        let old = self.pools[id.index()].route.clone();
        self.strike_from_hosts(id, &old);
        let account = self.enrol(id, &route);
        let pool = &mut self.pools[id.index()];
        let waiting_since = pool.account.waiting_since();
        self.budget.close_account(std::mem::replace(&mut pool.account, account));
        self.budget.set_waiting(&mut pool.account, waiting_since);
        pool.leases.values_mut().for_each(|lease| self.budget.fold_reserve(&pool.account, &mut lease.claim));
        pool.earmarked_until = None;
        if !route.has_target_of(&old) && !planted!(KeepServersOfOldTarget) {
            pool.condemn(|_| true);
            pool.greeting = None;
        }
        if route.addresses != old.addresses && route.target.is_some() {
            let place =
                |host| route.addresses.iter().position(|address| Some(address) == old.addresses.get(host));
            pool.leases
                .values_mut()
                .for_each(|lease| lease.host = place(lease.host).unwrap_or(super::steering::UNLISTED));
        }
        if (&route.addresses, route.host_choice, route.target)
            != (&old.addresses, old.host_choice, old.target)
        {
            pool.hosts = Hosts::new(&route);
        }
        if route.user != old.user {
            pool.learned = Learned::default();
        }
        // Whoever reloads has often just mended what made connects fail.
        pool.roster.end_backoff();
        pool.next_spare = Instant::ORIGIN;
        pool.roster.resize(&route, self.config.reserve_pool_timeout);
        pool.pins.set_max(route.max_pins);
        pool.route = Arc::new(route);
    }

    pub(super) fn retire(&mut self, id: PoolId) {
        let pool = &mut self.pools[id.index()];
        if !pool.route.is_private() {
            self.by_name.remove(&Name::of(&pool.route));
        }
        (pool.is_retired, pool.roster.is_paused) = (true, true);
        pool.condemn(|_| true);
    }

    pub(crate) fn wind_down(&mut self) {
        self.is_winding_down = true;
        for (_, pool) in self.pools.iter_mut().filter(|(_, pool)| pool.is_resident) {
            pool.is_resident = false;
            self.revised.push(pool.id);
        }
    }

    pub(crate) fn pauses(&self) -> &Pauses {
        &self.pauses
    }

    pub(crate) fn set_paused(&mut self, database: Option<&str>, is_paused: bool) {
        match database {
            None => self.pauses.all = is_paused,
            Some(database) if is_paused => _ = self.pauses.databases.insert(database.into()),
            Some(database) => _ = self.pauses.databases.remove(database),
        }
        self.apply_pauses(database);
    }

    pub(crate) fn set_each_paused(&mut self, databases: &BTreeSet<String>, is_paused: bool) {
        match is_paused {
            true => self.pauses.databases.extend(databases.iter().cloned()),
            false => self.pauses.databases.retain(|name| !databases.contains(name)),
        }
        self.apply_pauses(None);
    }

    fn apply_pauses(&mut self, database: Option<&str>) {
        self.review_all_watches();
        for id in self.pools_of(database) {
            let pool = &mut self.pools[id.index()];
            pool.roster.is_paused = pool.is_retired || self.pauses.covers(&pool.route.database);
            self.announce(id);
        }
    }

    /// The database of each pool that takes clients.
    pub(crate) fn databases(&self) -> impl Iterator<Item = &str> {
        self.pools.iter().filter(|(_, pool)| !pool.is_retired).map(|(_, pool)| &*pool.route.database)
    }

    /// The caller has paused them.
    pub(crate) fn kill(&mut self, database: Option<&str>) {
        for id in self.pools_of(database) {
            let workers = self.pools[id.index()].roster.shares.keys();
            self.orders.extend(workers.map(|&worker| (worker, id, Order::Kill)));
        }
    }

    /// Has servers closed at their next release: all of a database, or only those that TLS settings concern.
    pub(crate) fn recycle(&mut self, database: Option<&str>, only_tcp: bool) {
        for id in self.pools_of(database) {
            let is_unix = |lease: &Lease| matches!(lease.answered, Some(Address::Unix(_)));
            self.pools[id.index()].condemn(|lease| !(only_tcp && is_unix(lease)));
            self.announce(id);
        }
    }

    /// Does so for the servers of `name` whose address is no longer among its own. Returns how many.
    pub(crate) fn recycle_strays(&mut self, name: &str, addresses: &[IpAddr]) -> usize {
        let mut strays = 0;
        for id in self.by_host.get(name).cloned().unwrap_or_default() {
            let route = self.pools[id.index()].route.clone();
            let count = self.pools[id.index()].condemn(|lease| match &lease.answered {
                Some(Address::Tcp { host, .. }) => {
                    route.addresses.get(lease.host).and_then(Address::name) == Some(name)
                        && host.parse().is_ok_and(|address: IpAddr| !addresses.contains(&address))
                }
                _ => false,
            });
            if count > 0 {
                self.announce(id);
            }
            strays += count;
        }
        strays
    }

    /// The pools that have servers, or stale ones.
    pub(crate) fn pools_with_servers(&self, database: Option<&str>, only_stale: bool) -> Vec<PoolId> {
        self.pools_of(database).into_iter().filter(|&id| self.has_servers(id, only_stale)).collect()
    }

    pub(crate) fn has_servers(&self, id: PoolId, only_stale: bool) -> bool {
        let pool = self.pools.get(id.index()).filter(|pool| pool.id == id);
        pool.is_some_and(|pool| {
            if only_stale { pool.stale.len() > pool.excess.len() } else { pool.roster.permits() > 0 }
        })
    }
}
