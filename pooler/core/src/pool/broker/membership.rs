//! Pools come and go with their clients and servers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Broker, Pool};
use crate::budget::{Account, Scope};
use crate::config::{ProtocolVersion, Route, Variant};
use crate::ids::{PoolId, WorkerId};
use crate::login::Learned;
use crate::mutant::planted;
use crate::pool::hosts::Hosts;
use crate::pool::roster::Roster;
use crate::pool::{Order, Terms};
use crate::relay::{Greeting, PinGauge};
use crate::time::Instant;

/// What a worker must know to serve a client of a pool.
#[derive(Debug)]
pub(crate) struct Membership {
    pub(crate) pool: PoolId,
    pub(crate) terms: Terms,
    /// `None` before the first server, and while connects fail.
    pub(crate) greeting: Option<Arc<Greeting>>,
    pub(crate) has_server: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    database: String,
    /// `None` for the entry's own user, so that a pool and its clients outlast a change of that user.
    user: Option<String>,
    variant: Variant,
}

impl Name {
    pub(super) fn of(route: &Route) -> Self {
        let user = (!route.is_forced && !planted!(SharePoolBetweenUsers)).then(|| route.user.clone());
        let variant =
            if planted!(SharePoolBetweenVariants) { Variant::default() } else { route.variant.clone() };
        Self { database: route.database.clone(), user, variant }
    }
}

impl Pool {
    pub(super) fn terms(&self) -> Terms {
        let (route, stale) = (self.route.clone(), self.stale.clone());
        Terms {
            route,
            stale,
            dropped: self.dropped.clone(),
            excess: self.excess.clone(),
            pins: self.pins.clone(),
            is_paused: self.roster.is_paused,
            is_retired: self.is_retired,
        }
    }

    pub(super) fn membership(&mut self, worker: WorkerId) -> Membership {
        self.roster.share(worker);
        let (greeting, has_server) =
            (self.greeting.clone(), self.roster.has_server() || self.roster.has_server_elsewhere());
        Membership { pool: self.id, terms: self.terms(), greeting, has_server }
    }

    /// Takes in what the login with the serial `taught` has shown, unless a later one has shown something.
    pub(super) fn learn(&mut self, learned: Learned, taught: u64) {
        if taught >= self.taught && !learned.is_empty() {
            self.learned.update(learned);
            self.taught = taught;
        }
    }
}

impl Broker {
    pub(crate) fn join(&mut self, worker: WorkerId, route: Route, learned: Learned) -> Membership {
        self.serial += 1;
        self.join_knowing(worker, route, learned, self.serial)
    }

    /// For a login that joins no pool.
    pub(crate) fn teach(&mut self, route: &Route, learned: Learned) {
        if let Some(id) = self.by_name.get(&Name::of(route)) {
            self.serial += 1;
            self.pools[id.index()].learn(learned, self.serial);
        }
    }

    fn join_knowing(&mut self, worker: WorkerId, route: Route, learned: Learned, taught: u64) -> Membership {
        let id = self.find_or_create(route);
        let pool = &mut self.pools[id.index()];
        pool.clients += 1;
        pool.learn(learned, taught);
        pool.membership(worker)
    }

    /// Makes the pool of the one connection that the listeners of another pool share, if that is still there.
    pub(crate) fn join_as_hub(
        &mut self,
        worker: WorkerId,
        of: PoolId,
        encoding: &[u8],
    ) -> Option<Membership> {
        let pool = self.pools.get(of.index()).filter(|pool| pool.id == of && !pool.roster.is_paused)?;
        let mut route =
            self.config.own_route(&pool.route.database, &pool.route.user, crate::config::Purpose::Hub)?;
        route
            .variant
            .parameters
            .extend((!encoding.is_empty()).then(|| ("client_encoding".into(), encoding.into())));
        let variant = Variant { target: pool.route.variant.target, ..route.variant.clone() };
        Some(self.join_knowing(worker, route.with_variant(variant), pool.learned.clone(), pool.taught))
    }

    pub(crate) fn has_room(&self, id: PoolId) -> bool {
        self.budget.has_room(&self.pools[id.index()].account)
    }

    /// Makes the pools that keep a minimum with no client: those of entries that name their user.
    pub(super) fn house_residents(&mut self, workers: u16) {
        for (index, route) in self.config.clone().resident_routes().enumerate() {
            let id = self.find_or_create(route);
            let pool = &mut self.pools[id.index()];
            pool.is_resident = true;
            if pool.roster.shares.is_empty() {
                let worker = WorkerId((index % usize::from(workers)) as u16);
                self.orders.push_back((worker, id, Order::Enter(pool.membership(worker))));
                self.revised.push(id);
            }
        }
    }

    pub(super) fn find_or_create(&mut self, route: Route) -> PoolId {
        let name = (!route.is_private()).then(|| Name::of(&route));
        if let Some(&id) = name.as_ref().and_then(|name| self.by_name.get(name)) {
            return id;
        }
        self.serial += 1;
        let id = PoolId { index: self.pools.vacant_key() as u32, generation: self.serial as u32 };
        let pins = name.as_ref().and_then(|name| self.pins_of_sibling(name)).unwrap_or_default();
        self.by_name.extend(name.map(|name| (name, id)));
        let mut roster = Roster::default();
        roster.resize(&route, self.config.reserve_pool_timeout);
        roster.is_paused = self.pauses.covers(&route.database);
        let account = self.enrol(id, &route);
        pins.set_max(route.max_pins);
        self.pools.insert(Box::new(Pool {
            id,
            clients: 0,
            roster,
            hosts: Hosts::new(&route),
            account,
            leases: BTreeMap::new(),
            stale: Arc::default(),
            dropped: Arc::default(),
            excess: Arc::default(),
            monitor: None,
            pins,
            is_retired: false,
            is_resident: false,
            route: Arc::new(route),
            greeting: None,
            learned: Learned::default(),
            taught: 0,
            version: ProtocolVersion::V3_2,
            earmarked_until: None,
            protected_until: None,
            next_spare: Instant::ORIGIN,
            hunger: None,
            armed: None,
        }));
        self.guide_proof(id);
        id
    }

    /// Variants share `pool_size`, and so the limit on pins too.
    fn pins_of_sibling(&self, name: &Name) -> Option<Arc<PinGauge>> {
        let first =
            Name { database: name.database.clone(), user: name.user.clone(), variant: Variant::default() };
        let (next, id) = self.by_name.range(&first..).next()?;
        let is_sibling = (&next.database, &next.user, next.variant.purpose)
            == (&name.database, &name.user, name.variant.purpose);
        is_sibling.then(|| self.pools[id.index()].pins.clone())
    }

    /// Enters a pool under its host names and its limits.
    pub(super) fn enrol(&mut self, id: PoolId, route: &Route) -> Account {
        for name in route.addresses.iter().filter_map(|address| address.name()) {
            self.by_host.entry(name.into()).or_default().insert(id);
        }
        self.join_watch(id, route);
        let mut shared = vec![
            (Scope::Database(route.database.clone()), route.max_db_connections),
            (Scope::User(route.user.clone()), route.max_user_connections),
        ];
        if route.is_for_clients() && !planted!(GiveVariantsTheirOwnSize) {
            shared.push((Scope::Pool(route.database.clone(), route.user.clone()), route.pool_size));
            shared.push((
                Scope::Reserve(route.database.clone(), route.user.clone()),
                route.largest_size() - route.pool_size,
            ));
        }
        let hosts = route.addresses.iter().map(|address| address.server_name()).map(|name| {
            let max = self.server_limits.get(&name).copied().unwrap_or(self.config.max_server_connections);
            (Scope::Server(name), if planted!(IgnoreServerLimit) { 0 } else { max })
        });
        self.budget.open_account(id, shared, hosts.collect())
    }

    pub(super) fn strike_from_hosts(&mut self, id: PoolId, route: &Route) {
        self.leave_watch(id, route);
        for name in route.addresses.iter().filter_map(|address| address.name()) {
            if self.by_host.get_mut(name).is_some_and(|pools| pools.remove(&id) && pools.is_empty()) {
                self.by_host.remove(name);
            }
        }
    }

    pub(crate) fn uses_host(&self, name: &str) -> bool {
        self.by_host.contains_key(name)
    }

    /// Of a pool that has a client.
    pub(crate) fn route(&self, id: PoolId) -> &Route {
        &self.pools[id.index()].route
    }

    pub(crate) fn leave(&mut self, now: Instant, id: PoolId) {
        self.pools[id.index()].clients -= 1;
        self.forget_if_unused(now, id);
    }

    /// Clients choose the names of pools, so none is kept longer than it is used.
    pub(super) fn forget_if_unused(&mut self, now: Instant, id: PoolId) {
        let pool = &self.pools[id.index()];
        if pool.clients > 0 || pool.roster.permits() > 0 || pool.is_resident {
            return;
        }
        let mut pool = self.pools.remove(id.index());
        if !pool.route.is_private() && !pool.is_retired {
            self.by_name.remove(&Name::of(&pool.route));
        }
        self.strike_from_hosts(id, &pool.route);
        self.timers.set(id, &mut pool.armed, None);
        self.budget.close_account(pool.account);
        self.orders.extend(pool.roster.shares.keys().map(|&worker| (worker, id, Order::Forget)));
        if pool.earmarked_until.is_some() {
            self.review_blocked(now);
        }
    }
}
