//! The configuration as plain data, and its parsers.
//!
//! `ini` and `toml_file` turn text into one `Document`, `overrides` amends it, and `load` applies it to a
//! [`Config`] by the tables in `settings`. No message quotes a line or a setting's value, since either
//! may hold a password.

mod access;
mod advice;
mod auth_file;
mod change;
mod connection_string;
mod convert;
mod document;
mod error;
mod hba;
mod ident;
mod inert;
mod ini;
mod kind;
mod ldap;
mod load;
mod names;
mod network;
mod overrides;
mod pattern;
mod peers;
mod ports;
mod records;
mod route;
mod secret;
mod settings;
mod show;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod tls;
mod toml_file;
mod upstream;
mod watching;

pub use access::{Access, PasswordOrigin, PasswordSource};
pub use advice::Facts;
pub use auth_file::parse_auth_file;
pub use convert::ini_to_toml;
pub use error::ConfigError;
pub use hba::{Attempt, ClientCert, Hba, Method, Rule, parse_hba};
pub use ident::{Idents, parse_idents};
pub use ldap::{LdapMode, LdapOptions, LdapScope, LdapSecurity};
pub use load::Loaded;
pub use network::Network;
pub use overrides::Overrides;
pub use peers::{CancelKeyLength, LimitScope, PeerEntry};
pub(crate) use peers::{MEMBERS_MAX, SHORTEST_PEER_LOSS};
pub use ports::PortEntry;
pub use route::{Address, Purpose, Replication, Route, Variant};
pub use secret::{AuthType, Confidential, ScramVerifier, Secret, Users};
pub(crate) use settings::EMPTY_QUERY;
pub use settings::{
    Config, Database, HostChoice, LogFormat, PoolMode, Process, ProtocolVersion, SessionState,
    TargetSessionAttrs, UserSettings,
};
pub use show::SettingRow;
pub use text::FILE_BYTES_MAX;
pub use tls::{ChannelBinding, Negotiation, SslMode};
pub(crate) use watching::WatchRules;

/// PostgreSQL cuts longer names short, which could make two users or databases into one.
const NAME_BYTES_MAX: usize = 63;
/// The database name that leads to the console.
pub(crate) const CONSOLE_DATABASE: &str = "pgbouncer";
/// The entry that serves every database name without an entry of its own.
pub(crate) const FALLBACK_DATABASE: &str = "*";

fn is_valid_name(name: &str) -> bool {
    (1..=NAME_BYTES_MAX).contains(&name.len()) && !name.contains('\0')
}
