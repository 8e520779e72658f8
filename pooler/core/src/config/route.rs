//! Which server, and under which limits, a client's database and user lead to.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use super::kind::is_socket_directory;

use super::settings::{Config, Database, HostChoice, PoolMode, SessionState, TargetSessionAttrs};
use super::{CONSOLE_DATABASE, FALLBACK_DATABASE, is_valid_name};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    Tcp {
        host: String,
        port: u16,
    },
    /// The whole path of the socket. A leading `@` means the abstract namespace.
    Unix(String),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => f.write_str(path),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Replication {
    Physical,
    Logical,
}

/// Whom a pool's servers are for. Those of the pooler's own are outside `pool_size`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    #[default]
    Clients,
    Lookups,
    Proof,
    /// The connection that a pool's listeners share.
    Hub,
    /// The connection that watches one host.
    Monitor,
}

/// What a client needs in its server's startup packet. Clients that differ in this share no server, but they
/// do share `pool_size`. The default is the ordinary pool.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variant {
    pub purpose: Purpose,
    pub replication: Option<Replication>,
    pub parameters: Vec<(String, Vec<u8>)>,
    /// Comes before the entry's.
    pub target: Option<TargetSessionAttrs>,
}

/// Everything about the pool that a client lands in, with defaults resolved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    /// The name that the client asked for.
    pub database: String,
    /// The user on the server: the entry's, or else the client's.
    pub user: String,
    /// The entry names the user, so all its clients share one pool.
    pub is_forced: bool,
    /// Never empty.
    pub addresses: Vec<Address>,
    pub host_choice: HostChoice,
    /// With `None` no host is watched.
    pub target: Option<TargetSessionAttrs>,
    pub dbname: String,
    pub startup_parameters: Vec<(String, String)>,
    pub connect_query: Option<String>,
    pub variant: Variant,
    pub pool_mode: PoolMode,
    pub session_state: SessionState,
    /// Of this node. 0 means no limit.
    pub max_pins: u32,
    /// 0 means no limit, as in the two below.
    pub pool_size: u32,
    pub max_db_connections: u32,
    pub max_user_connections: u32,
    pub min_pool_size: u32,
    pub reserve_pool_size: u32,
    pub server_lifetime: Duration,
    pub query_wait_timeout: Option<Duration>,
}

impl Route {
    pub(crate) fn with_variant(self, variant: Variant) -> Self {
        let pool_mode = if variant.replication.is_some() { PoolMode::Session } else { self.pool_mode };
        let min_pool_size = if variant == Variant::default() { self.min_pool_size } else { 0 };
        Self { target: variant.target.or(self.target), variant, pool_mode, min_pool_size, ..self }
    }

    /// With the reserve. 0 means no limit.
    pub(crate) fn largest_size(&self) -> u32 {
        if self.pool_size == 0 { 0 } else { self.pool_size.saturating_add(self.reserve_pool_size) }
    }

    pub(crate) fn size_in_words(&self) -> String {
        match self.reserve_pool_size {
            0 => format!("pool_size ({})", self.pool_size),
            reserve => format!("pool_size ({}, with a reserve of {reserve})", self.pool_size),
        }
    }

    /// Whether a server that was opened for one is as good as a new one for the other.
    pub(crate) fn has_target_of(&self, other: &Self) -> bool {
        (
            &self.user,
            &self.addresses,
            &self.dbname,
            &self.startup_parameters,
            &self.connect_query,
            self.target,
        ) == (
            &other.user,
            &other.addresses,
            &other.dbname,
            &other.startup_parameters,
            &other.connect_query,
            other.target,
        )
    }

    /// The pool has one client, which holds one server from its login on. That server is never reused.
    #[inline]
    pub(crate) fn is_private(&self) -> bool {
        self.variant.replication.is_some()
            || matches!(self.variant.purpose, Purpose::Proof | Purpose::Hub | Purpose::Monitor)
    }

    /// Its transactions may go to several watched hosts at a time.
    pub(crate) fn spreads(&self) -> bool {
        let is_plural =
            |target| !matches!(target, TargetSessionAttrs::Primary | TargetSessionAttrs::ReadWrite);
        self.target.is_some_and(is_plural)
            && self.addresses.len() > 1
            && self.host_choice == HostChoice::RoundRobin
    }

    #[inline]
    pub(crate) fn is_for_clients(&self) -> bool {
        self.variant.purpose == Purpose::Clients
    }
}

impl Config {
    /// `None` if no entry serves the name, or if PostgreSQL would cut a name short.
    pub fn route(&self, database: &str, user: &str) -> Option<Route> {
        self.route_as(database, self.entry(database)?.user.as_deref().unwrap_or(user))
    }

    pub(crate) fn entry_name(&self, database: &str) -> &str {
        self.databases.get_key_value(database).map_or(FALLBACK_DATABASE, |(name, _)| name)
    }

    pub(crate) fn entry(&self, database: &str) -> Option<&Database> {
        let entry = self.databases.get(database).or_else(|| self.databases.get(FALLBACK_DATABASE));
        entry.filter(|_| database != CONSOLE_DATABASE && is_valid_name(database))
    }

    /// `user` is the one on the server.
    pub(crate) fn route_as(&self, database: &str, user: &str) -> Option<Route> {
        let entry = self.entry(database).filter(|_| is_valid_name(user))?;
        let overrides = self.user_settings.get(user).cloned().unwrap_or_default();

        let pool_size = overrides.pool_size.or(entry.pool_size).unwrap_or(self.default_pool_size);
        let max_pins =
            overrides.max_pinned_connections.or(entry.max_pinned_connections).or(self.max_pinned_connections);
        let max_pins = max_pins.unwrap_or(pool_size - pool_size / 4);
        Some(Route {
            database: database.to_owned(),
            user: user.to_owned(),
            is_forced: entry.user.as_deref() == Some(user),
            addresses: self.addresses_of(entry),
            host_choice: entry.load_balance_hosts.unwrap_or(HostChoice::RoundRobin),
            target: entry.target_session_attrs,
            connect_query: entry.connect_query.clone().filter(|query| !query.is_empty()),
            dbname: entry.dbname.as_deref().unwrap_or(database).to_owned(),
            startup_parameters: startup_parameters(entry),
            variant: Variant::default(),
            pool_mode: overrides.pool_mode.or(entry.pool_mode).unwrap_or(self.pool_mode),
            session_state: overrides.session_state.or(entry.session_state).unwrap_or(self.session_state),
            max_pins: max_pins.div_ceil(self.sharers()),
            pool_size,
            max_db_connections: own_limit(entry.max_db_connections, self.max_db_connections),
            max_user_connections: own_limit(overrides.max_user_connections, self.max_user_connections),
            min_pool_size: entry.min_pool_size.unwrap_or(self.min_pool_size).div_ceil(self.sharers()),
            reserve_pool_size: (overrides.reserve_pool_size.or(entry.reserve_pool_size))
                .or(Some(self.reserve_pool_size))
                .filter(|_| self.reserve_pool_timeout.is_some())
                .unwrap_or(0),
            server_lifetime: entry.server_lifetime.unwrap_or(self.server_lifetime),
            query_wait_timeout: (overrides.query_wait_timeout.or(entry.query_wait_timeout))
                .unwrap_or(self.query_wait_timeout),
        })
    }

    /// The pools that have servers before their first client.
    pub(crate) fn resident_routes(&self) -> impl Iterator<Item = Route> {
        let named = self.databases.iter().filter(|(name, _)| *name != FALLBACK_DATABASE);
        let routes = named.filter_map(|(name, entry)| self.route(name, entry.user.as_deref()?));
        routes.filter(|route| route.min_pool_size > 0)
    }

    /// What a pool of an earlier configuration is now. `None` if its clients would land elsewhere, or nowhere.
    pub(crate) fn revise(&self, old: &Route) -> Option<Route> {
        if old.variant.purpose == Purpose::Monitor {
            return self.monitor_route(&old.database, &old.user, &old.addresses[0]);
        } else if !old.is_for_clients() {
            let route = self.own_route(&old.database, &old.user, old.variant.purpose)?;
            return Some(route.with_variant(old.variant.clone()));
        }
        let route = self.route(&old.database, &old.user)?;
        (route.is_forced == old.is_forced).then(|| route.with_variant(old.variant.clone()))
    }

    /// 0 means no limit.
    pub(crate) fn max_clients_of_database(&self, database: &str) -> u32 {
        let own = self.entry(database).map_or(0, |entry| entry.max_db_client_connections);
        own_limit(own, self.max_db_client_connections)
    }

    /// 0 means no limit.
    pub(crate) fn max_clients_of_user(&self, user: &str) -> u32 {
        let own = self.user_settings.get(user).map_or(0, |user| user.max_user_client_connections);
        own_limit(own, self.max_user_client_connections)
    }

    /// The entries' own `max_server_connections`, by [`Address::server_name`].
    pub(crate) fn server_limits(&self) -> BTreeMap<String, u32> {
        let mut limits = BTreeMap::new();
        for entry in self.databases.values().filter(|entry| entry.max_server_connections > 0) {
            for address in self.addresses_of(entry) {
                let lowest = limits.entry(address.server_name()).or_insert(u32::MAX);
                *lowest = entry.max_server_connections.min(*lowest);
            }
        }
        limits
    }

    /// The Unix socket to listen on, in the form of [`Address::Unix`].
    pub fn unix_socket_path(&self) -> Option<String> {
        (!self.unix_socket_dir.is_empty()).then(|| socket_path(&self.unix_socket_dir, self.listen_port))
    }

    /// That one, and then those of the further ports.
    pub fn unix_socket_paths(&self) -> impl Iterator<Item = String> {
        let ports = self.listen_ports().filter(|_| !self.unix_socket_dir.is_empty());
        ports.map(|port| socket_path(&self.unix_socket_dir, port))
    }

    pub(crate) fn addresses_of(&self, entry: &Database) -> Vec<Address> {
        let ports = entry.port.iter().copied().cycle();
        match &entry.host {
            None => vec![Address::Unix(socket_path(&self.unix_socket_dir, entry.port[0]))],
            Some(hosts) => hosts.split(',').zip(ports).map(|(host, port)| Address::of(host, port)).collect(),
        }
    }
}

impl Address {
    /// The host, if it must be looked up.
    pub(crate) fn name(&self) -> Option<&str> {
        match self {
            Self::Tcp { host, .. } if !host.contains(':') && host.parse::<IpAddr>().is_err() => Some(host),
            _ => None,
        }
    }

    /// The same for the spellings that are known to mean one server.
    pub(crate) fn server_name(&self) -> String {
        match self {
            Self::Tcp { host, port } if matches!(&**host, "127.0.0.1" | "::1") => format!("localhost:{port}"),
            Self::Tcp { .. } => self.to_string().to_ascii_lowercase(),
            Self::Unix(path) => path.clone(),
        }
    }

    pub(super) fn of(host: &str, port: u16) -> Self {
        match is_socket_directory(host) {
            true => Self::Unix(socket_path(host, port)),
            false => Self::Tcp { host: host.to_owned(), port },
        }
    }
}

fn own_limit(own: u32, global: u32) -> u32 {
    if own == 0 { global } else { own }
}

fn socket_path(directory: &str, port: u16) -> String {
    format!("{directory}/.s.PGSQL.{port}")
}

fn startup_parameters(entry: &Database) -> Vec<(String, String)> {
    [
        ("client_encoding", &entry.client_encoding),
        ("datestyle", &entry.datestyle),
        ("timezone", &entry.timezone),
        ("application_name", &entry.application_name),
    ]
    .into_iter()
    .filter_map(|(name, value)| Some((name.to_owned(), value.clone().filter(|value| !value.is_empty())?)))
    .collect()
}
