//! How many servers the pools can ask for under each cap.
//!
//! It counts the users that the configuration names, and never walks every pair of database and user. A pool
//! with no size counts for nothing under a cap, since the cap is then meant to be its size.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::document::List;
use crate::config::{Address, Config, Database, UserSettings};

pub(super) struct Demand {
    pub(super) databases: Vec<Capped>,
    pub(super) users: Vec<Capped>,
    pub(super) servers: Vec<Capped>,
    /// The servers of all pools together. A member of a fleet can borrow nearly all of a limit.
    pub(super) total: u64,
}

/// The pools under one cap.
pub(super) struct Capped {
    pub(super) subject: String,
    pub(super) key: &'static str,
    pub(super) cap: u64,
    pub(super) largest: u64,
    pub(super) minimum: u64,
}

#[derive(Clone, Copy, Default)]
struct Load {
    largest: u64,
    minimum: u64,
}

impl Load {
    fn add(&mut self, other: Self) {
        self.largest = self.largest.saturating_add(other.largest);
        self.minimum = self.minimum.saturating_add(other.minimum);
    }
}

impl Demand {
    pub(super) fn of(config: &Config) -> Self {
        let crowd = Crowd::of(config);
        let mut databases = Vec::new();
        let mut by_user: BTreeMap<&str, Load> = BTreeMap::new();
        let mut by_server: BTreeMap<Address, (Load, Option<u64>)> = BTreeMap::new();
        let (mut total, mut shared_entries, mut shared_sizes) = (Load::default(), 0, 0);

        for (name, entry) in &config.databases {
            let minimum = entry.min_pool_size.unwrap_or(config.min_pool_size).into();
            let user = entry.user.as_ref().and_then(|user| config.user_settings.get(user));
            let size = pool_size(config, entry, user);
            let largest = match entry.user {
                Some(_) => size.min(user_cap(config, user).unwrap_or(u64::MAX)),
                None => crowd.servers_in(size),
            };
            let cap = cap(entry.max_db_connections, config.max_db_connections);
            let load = Load { largest, minimum };
            databases.extend(capped(config, List::Databases.subject(name), "max_db_connections", cap, load));

            // Only the pool of a forced user keeps its minimum with no client.
            let within = |count: u64| count.min(cap.unwrap_or(u64::MAX));
            let minimum = if entry.user.is_some() { within(minimum) } else { 0 };
            match &entry.user {
                Some(user) => by_user.entry(user).or_default().add(Load { largest: within(size), minimum }),
                None => (shared_entries, shared_sizes) = (shared_entries + 1, shared_sizes + within(size)),
            }
            total.add(Load { largest: within(if size == 0 { u64::MAX } else { largest }), minimum });
            let addresses = config.addresses_of(entry);
            let share = |count: u64| count / addresses.len() as u64;
            for address in &addresses {
                let (load, own_cap) = by_server.entry(address.clone()).or_default();
                load.add(Load { largest: share(within(largest)), minimum: share(minimum) });
                *own_cap = own_cap.iter().copied().chain(self::cap(entry.max_server_connections, 0)).min();
            }
        }

        for &name in &crowd.names {
            let own_size = config.user_settings.get(name).and_then(|user| user.pool_size);
            let largest = own_size.map_or(shared_sizes, |size| u64::from(size) * shared_entries);
            by_user.entry(name).or_default().add(Load { largest, minimum: 0 });
        }
        let users = by_user.into_iter().filter_map(|(name, load)| {
            let user = config.user_settings.get(name);
            // A cap on one user by name is there to hold that user below the size of the pools.
            let is_throttled = user.is_some_and(|user| user.max_user_connections > 0);
            let load = Load { largest: if is_throttled { 0 } else { load.largest }, ..load };
            let cap = user_cap(config, user);
            capped(config, List::Users.subject(name), "max_user_connections", cap, load)
        });
        let server_caps = by_server.values().map(|(_, own)| own.or(cap(0, config.max_server_connections)));
        let all_caps = server_caps.sum::<Option<u64>>().unwrap_or(u64::MAX);
        let servers = by_server.into_iter().filter_map(|(address, (load, own))| {
            let cap = own.or(cap(0, config.max_server_connections));
            capped(config, format!("server {:?}: ", address.to_string()), "max_server_connections", cap, load)
        });
        let minimum = total.minimum.div_ceil(config.sharers().into());
        let total = total.largest.min(u64::from(config.max_client_conn) + minimum).min(all_caps);
        Self { databases, users: users.collect(), servers: servers.collect(), total }
    }
}

/// The users who get a pool each in an entry without `user`.
struct Crowd<'a> {
    names: Vec<&'a str>,
    /// The sum over those who have a pool size of their own.
    fixed: u64,
    /// The caps of the others in rising order, each with the sum of those before it.
    caps: Vec<(u64, u64)>,
}

impl<'a> Crowd<'a> {
    fn of(config: &'a Config) -> Self {
        // These are in `auth_file` for the console or for `auth_query`, and may never open a pool.
        let staff: BTreeSet<_> =
            config.admin_users.iter().chain(&config.stats_users).chain([&config.auth_user]).collect();
        let known: BTreeSet<_> = config.users.keys().chain(config.user_settings.keys()).collect();
        let names: Vec<_> = known.difference(&staff).map(|name| name.as_str()).collect();

        let (mut fixed, mut caps) = (0, Vec::new());
        for user in names.iter().map(|&name| config.user_settings.get(name)) {
            let cap = user_cap(config, user).unwrap_or(u32::MAX.into());
            match user.and_then(|user| user.pool_size) {
                Some(_) => fixed += pool_size(config, &Database::default(), user).min(cap),
                None => caps.push(cap),
            }
        }
        caps.sort_unstable();
        // The last is no user's: it holds the whole sum.
        let caps = caps.into_iter().chain([u64::MAX]).scan(0u64, |sum, cap| {
            let before = std::mem::replace(sum, sum.saturating_add(cap));
            Some((cap, before))
        });
        Self { names, fixed, caps: caps.collect() }
    }

    /// With no known user there is still one pool.
    fn servers_in(&self, size: u64) -> u64 {
        if self.names.is_empty() {
            return size;
        }
        let held_back = self.caps.partition_point(|&(cap, _)| cap < size);
        let held = self.caps.get(held_back).map_or(0, |&(_, before)| before);
        self.fixed + held + size * (self.caps.len() - 1 - held_back) as u64
    }
}

/// With the reserve.
fn pool_size(config: &Config, entry: &Database, user: Option<&UserSettings>) -> u64 {
    let size = user.and_then(|user| user.pool_size).or(entry.pool_size).unwrap_or(config.default_pool_size);
    let reserve = user.and_then(|user| user.reserve_pool_size).or(entry.reserve_pool_size);
    if size == 0 { 0 } else { u64::from(size) + u64::from(reserve.unwrap_or(config.reserve_pool_size)) }
}

fn cap(own: u32, global: u32) -> Option<u64> {
    [own, global].into_iter().find(|&cap| cap > 0).map(u64::from)
}

fn user_cap(config: &Config, user: Option<&UserSettings>) -> Option<u64> {
    cap(user.map_or(0, |user| user.max_user_connections), config.max_user_connections)
}

/// `None` with no cap.
fn capped(
    config: &Config,
    subject: String,
    key: &'static str,
    cap: Option<u64>,
    load: Load,
) -> Option<Capped> {
    // Fewer clients than the cap can never fill it.
    let clients = u64::from(config.max_client_conn) * u64::from(config.sharers());
    let largest = if clients > cap? { load.largest } else { 0 };
    Some(Capped { subject, key, cap: cap?, largest, minimum: load.minimum })
}
