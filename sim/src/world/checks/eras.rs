//! Which configurations the pooler may have been under, and what each says of each pool.
//!
//! From outside, a configuration may be in force from when it was ordered until its successor was confirmed.

use std::rc::Rc;
use std::time::Duration;

use pgshoal_core::config::{Config, Purpose, Route};

use super::Judge;
use crate::entrance::{DEPUTY, LOOKOUT, OWNER, STRANGER};
use crate::scenario::{Climate, Scenario};

const LOOKUP_CONNECTIONS: u32 = 2;

/// Whose backends the database can tell from all others.
#[derive(PartialEq)]
pub(super) struct Pool {
    /// Its place in the scenario's list.
    pub(super) database: usize,
    pub(super) user: String,
    pub(super) purpose: Purpose,
}

pub(super) struct Era {
    pub(super) config: Rc<Config>,
    /// By pool.
    pub(super) routes: Vec<Option<Route>>,
    pub(super) until: Duration,
}

/// Those of clients, and those in which the pooler may listen, look users up and prove passwords.
pub(super) fn possible_pools(
    Scenario { entrance, config, databases, users, tasks, failover, climate, .. }: &Scenario,
) -> Vec<Pool> {
    let mut pools = Vec::new();
    for (database, name) in databases.iter().enumerate() {
        let named = users.iter().map(String::as_str);
        let forced = config.route(name, STRANGER).filter(|route| route.is_forced).map(|route| route.user);
        let later = [OWNER, DEPUTY].into_iter().filter(|_| !tasks.is_empty());
        let served = named.clone().chain(forced.as_deref()).chain(later).map(|user| (user, Purpose::Clients));
        let hubs =
            served.clone().map(|(user, _)| (user, Purpose::Hub)).filter(|_| *climate != Climate::Orderly);
        let proven = named.chain([STRANGER]).filter(|_| entrance.passes_through());
        let lookout = entrance.looks_up().then_some((LOOKOUT, Purpose::Lookups));
        for (user, purpose) in
            served.chain(proven.map(|user| (user, Purpose::Proof))).chain(lookout).chain(hubs)
        {
            let pool = Pool { database, user: user.into(), purpose };
            pools.extend((!pools.contains(&pool)).then_some(pool));
        }
    }
    // A monitor borrows the login of any pool.
    let lenders = pools
        .iter()
        .filter(|pool| failover.is_some() && matches!(pool.purpose, Purpose::Clients | Purpose::Lookups));
    let monitors: Vec<_> =
        lenders.map(|pool| Pool { user: pool.user.clone(), purpose: Purpose::Monitor, ..*pool }).collect();
    pools.extend(monitors);
    pools
}

impl Era {
    pub(super) fn new(config: Rc<Config>, scenario: &Scenario, pools: &[Pool]) -> Self {
        let route = |Pool { database, user, purpose }: &Pool| {
            let route = config.route(&scenario.databases[*database], user)?;
            let own = |pool_size| Route {
                user: user.clone(),
                pool_size,
                reserve_pool_size: 0,
                min_pool_size: 0,
                ..route.clone()
            };
            match purpose {
                Purpose::Lookups => Some(own(LOOKUP_CONNECTIONS)),
                Purpose::Proof | Purpose::Hub | Purpose::Monitor => Some(own(0)),
                Purpose::Clients => (route.user == *user
                    && (route.is_forced || scenario.users.contains(user)))
                .then_some(route),
            }
        };
        Self { routes: pools.iter().map(route).collect(), config, until: Duration::MAX }
    }
}

impl Judge {
    pub(super) fn era(&self) -> &Era {
        self.eras.last().expect("there is one from the start")
    }

    /// Newest first, and never none.
    pub(super) fn eras_since(&self, time: Duration) -> impl Iterator<Item = &Era> + Clone {
        self.eras.iter().rev().take_while(move |era| era.until >= time)
    }

    /// Those since the client came.
    pub(super) fn eras_of(&self, id: u32) -> impl Iterator<Item = &Era> + Clone {
        self.eras_since(self.clients[id as usize].connected_at)
    }

    /// The pool that a client is entitled to: that of the entry's user, or else its own.
    pub(super) fn pool_in(&self, era: &Era, id: u32) -> Option<usize> {
        let client = &self.clients[id as usize];
        self.pools.iter().zip(&era.routes).position(|(pool, route)| {
            (Some(pool.database), pool.purpose) == (client.database, Purpose::Clients)
                && route.as_ref().is_some_and(|route| route.is_forced || pool.user == client.login.user)
        })
    }

    pub(super) fn may_use(&self, id: u32, pool: usize) -> bool {
        self.eras_of(id).any(|era| self.pool_in(era, id) == Some(pool))
    }

    /// One for each era since the client came.
    pub(super) fn routes_of(&self, id: u32) -> impl Iterator<Item = Option<&Route>> + Clone {
        self.eras_of(id).map(move |era| era.routes[self.pool_in(era, id)?].as_ref())
    }

    pub(super) fn may_lack_database(&self, id: u32) -> bool {
        self.routes_of(id).any(|route| route.is_none())
    }

    /// Since it came, its database has gone, or has begun or ceased to force a user.
    pub(super) fn may_be_displaced(&self, id: u32) -> bool {
        let mut forcings = self.routes_of(id).map(|route| route.map(|route| route.is_forced));
        let newest = forcings.next().flatten();
        forcings.any(|forcing| forcing != newest)
    }
}
