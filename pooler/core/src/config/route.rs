//! Which server, and under which limits, a client's database and user lead to.

use std::fmt;

use super::kind::is_socket_directory;

use super::settings::{Config, Database, PoolMode};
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
}

/// What a client needs in its server's startup packet. Clients that differ in this share no server, but they
/// do share `pool_size`. The default is the ordinary pool.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variant {
    pub purpose: Purpose,
    pub replication: Option<Replication>,
    pub parameters: Vec<(String, Vec<u8>)>,
}

/// Everything about the pool that a client lands in, with defaults resolved.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    /// The name that the client asked for.
    pub database: String,
    /// The user on the server: the entry's, or else the client's.
    pub user: String,
    pub address: Address,
    pub dbname: String,

    pub startup_parameters: Vec<(String, String)>,
    pub variant: Variant,
    pub pool_mode: PoolMode,
    /// 0 means no limit, as in the two below.
    pub pool_size: u32,
    pub max_db_connections: u32,
    pub max_user_connections: u32,
}

impl Route {
    pub(crate) fn with_variant(self, variant: Variant) -> Self {
        let pool_mode = if variant.replication.is_some() { PoolMode::Session } else { self.pool_mode };
        Self { variant, pool_mode, ..self }
    }

    /// The pool has one client, which holds one server from its login on. That server is never reused.
    #[inline]
    pub(crate) fn is_private(&self) -> bool {
        self.variant.replication.is_some() || self.variant.purpose == Purpose::Proof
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

    pub(super) fn entry(&self, database: &str) -> Option<&Database> {
        let entry = self.databases.get(database).or_else(|| self.databases.get(FALLBACK_DATABASE));
        entry.filter(|_| database != CONSOLE_DATABASE && is_valid_name(database))
    }

    /// `user` is the one on the server.
    pub(super) fn route_as(&self, database: &str, user: &str) -> Option<Route> {
        let entry = self.entry(database).filter(|_| is_valid_name(user))?;
        let overrides = self.user_settings.get(user).cloned().unwrap_or_default();
        let limit = |own: u32, global: u32| if own == 0 { global } else { own };
        Some(Route {
            database: database.to_owned(),
            user: user.to_owned(),
            address: self.address_of(entry),
            dbname: entry.dbname.as_deref().unwrap_or(database).to_owned(),
            startup_parameters: startup_parameters(entry),
            variant: Variant::default(),
            pool_mode: overrides.pool_mode.or(entry.pool_mode).unwrap_or(self.pool_mode),
            pool_size: overrides.pool_size.or(entry.pool_size).unwrap_or(self.default_pool_size),
            max_db_connections: limit(entry.max_db_connections, self.max_db_connections),
            max_user_connections: limit(overrides.max_user_connections, self.max_user_connections),
        })
    }

    /// The Unix socket to listen on, in the form of [`Address::Unix`].
    pub fn unix_socket_path(&self) -> Option<String> {
        (!self.unix_socket_dir.is_empty()).then(|| socket_path(&self.unix_socket_dir, self.listen_port))
    }

    pub(super) fn address_of(&self, entry: &Database) -> Address {
        match &entry.host {
            None => Address::Unix(socket_path(&self.unix_socket_dir, entry.port)),
            Some(host) if is_socket_directory(host) => Address::Unix(socket_path(host, entry.port)),
            Some(host) => Address::Tcp { host: host.clone(), port: entry.port },
        }
    }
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
