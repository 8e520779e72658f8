//! Pools come and go with their clients and servers.
//!
//! A roster holds its own pool to `pool_size`. Only while a database and user have a variant do their pools
//! also share that limit in the budget, so that an ordinary pool by itself pays nothing for it.

use std::sync::Arc;

use super::{Broker, Pool};
use crate::budget::Scope;
use crate::config::{ProtocolVersion, Route, Variant};
use crate::ids::{PoolId, WorkerId};
use crate::login::Learned;
use crate::mutant::planted;
use crate::pool::Order;
use crate::pool::roster::Roster;
use crate::relay::Greeting;
use crate::time::Instant;

/// What a worker must know to serve a client of a pool.
#[derive(Debug)]
pub(crate) struct Membership {
    pub(crate) pool: PoolId,
    pub(crate) route: Arc<Route>,
    /// `None` before the first server, and while connects fail.
    pub(crate) greeting: Option<Arc<Greeting>>,
    pub(crate) has_server: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    database: String,
    user: String,
    variant: Variant,
}

impl Name {
    fn ordinary(route: &Route) -> Self {
        let user = if planted!(SharePoolBetweenUsers) { String::new() } else { route.user.clone() };
        Self { database: route.database.clone(), user, variant: Variant::default() }
    }

    fn of(route: &Route) -> Self {
        let variant =
            if planted!(SharePoolBetweenVariants) { Variant::default() } else { route.variant.clone() };
        Self { variant, ..Self::ordinary(route) }
    }
}

fn size_scope(route: &Route) -> Scope {
    Scope::DatabaseAndUser(route.database.clone(), route.user.clone())
}

impl Broker {
    pub(crate) fn join(&mut self, worker: WorkerId, route: Route, learned: Learned) -> Membership {
        let existing = self.by_name.get(&Name::of(&route)).copied().filter(|_| !route.is_private());
        let id = existing.unwrap_or_else(|| self.create(route));
        let pool = &mut self.pools[id.index()];
        pool.clients += 1;
        pool.roster.share(worker);
        pool.learned.update(learned);
        let (route, greeting) = (pool.route.clone(), pool.greeting.clone());
        Membership { pool: id, route, greeting, has_server: pool.roster.has_server() }
    }

    fn create(&mut self, route: Route) -> PoolId {
        self.serial += 1;
        let id = PoolId { index: self.pools.vacant_key() as u32, generation: self.serial as u32 };
        let limits = [
            (Scope::Database(route.database.clone()), route.max_db_connections),
            (Scope::User(route.user.clone()), route.max_user_connections),
        ];
        if !route.is_private() {
            self.by_name.insert(Name::of(&route), id);
        }
        let route = Arc::new(route);
        self.pools.insert(Pool {
            id,
            clients: 0,
            roster: Roster::new(route.pool_size),
            account: self.budget.open_account(id, limits),
            route: route.clone(),
            greeting: None,
            learned: Learned::default(),
            version: ProtocolVersion::V3_2,
            blocked_since: None,
            earmarked_until: None,
            protected_until: None,
            armed: None,
        });
        self.share_pool_size(id, &route);
        id
    }

    fn share_pool_size(&mut self, id: PoolId, route: &Route) {
        let scope = size_scope(route);
        let is_shared = route.variant != Variant::default() || self.budget.is_in_force(&scope);
        if is_shared && route.is_for_clients() && !planted!(GiveVariantsTheirOwnSize) {
            for sharer in self.by_name.get(&Name::ordinary(route)).into_iter().chain([&id]) {
                self.budget.impose(&mut self.pools[sharer.index()].account, scope.clone(), route.pool_size);
            }
        }
    }

    pub(crate) fn leave(&mut self, now: Instant, id: PoolId) {
        self.pools[id.index()].clients -= 1;
        self.forget_if_unused(now, id);
    }

    /// Clients choose the names of pools, so none is kept longer than it is used.
    pub(super) fn forget_if_unused(&mut self, now: Instant, id: PoolId) {
        if self.pools[id.index()].clients > 0 || self.pools[id.index()].roster.permits() > 0 {
            return;
        }
        self.set_blocked(id, None);
        let mut pool = self.pools.remove(id.index());
        if !pool.route.is_private() {
            self.by_name.remove(&Name::of(&pool.route));
        }
        self.timers.set(id, &mut pool.armed, None);
        self.budget.close_account(pool.account);
        if let Some(ordinary) = self.by_name.get(&Name::ordinary(&pool.route)) {
            self.budget.lift_if_unshared(&mut self.pools[ordinary.index()].account, &size_scope(&pool.route));
        }
        self.orders.extend(pool.roster.shares.keys().map(|&worker| (worker, id, Order::Forget)));
        if pool.earmarked_until.is_some() {
            self.review_blocked(now);
        }
    }
}
