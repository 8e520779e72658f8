//! The admin console: the conversation with one of its clients.
//!
//! `syntax` reads a command, `views` turns what the node says of itself into tables, and `session` speaks the
//! protocol. Whatever changes the node is only asked for here.

mod answer;
mod command;
mod prepared;
mod session;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod views;

use std::fmt;

pub use command::Command;
pub(crate) use session::Session;

use crate::census::{Census, Listing, SocketRow};
use crate::config::{AuthType, Config};
use crate::wire::{ErrorResponse, encode, sqlstate};

/// The user that the owner of the process logs in as.
const OWNER: &str = "pgbouncer";
/// The release whose console this is. Tools choose their queries by it.
pub(crate) const PGBOUNCER_VERSION: &str = "1.26.1";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rank {
    Admin,
    Stats,
}

/// Who is at the console, under which configuration.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) config: &'a Config,
    /// `None` if a reload has taken the user off both lists.
    pub(crate) rank: Option<Rank>,
}

/// What a session cannot do by itself. It consumes no input until it has had the reply.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Census,
    /// Answered by any number of pages, and then by `Done`.
    Listing(Listing),
    Command(Command),
    Terminate,
}

#[derive(Debug)]
pub(crate) enum Reply {
    Census(Box<Census>),
    Page(Vec<SocketRow>),
    Done {
        warnings: Vec<String>,
    },
    /// It may answer any request.
    Failed(ErrorResponse),
}

/// `is_owner` if the client came over the Unix socket with the uid of the process.
pub(crate) fn rank_of(config: &Config, user: &str, is_owner: bool) -> Option<Rank> {
    let is_among = |users: &[String]| users.iter().any(|listed| listed == user);
    if needs_no_password(user, is_owner) || is_among(&config.admin_users) {
        return Some(Rank::Admin);
    }
    (config.auth_type == AuthType::Any || is_among(&config.stats_users)).then_some(Rank::Stats)
}

/// Whoever has the uid of the process could read its files and signal it anyway.
pub(crate) fn needs_no_password(user: &str, is_owner: bool) -> bool {
    is_owner && user == OWNER
}

/// The ParameterStatus messages of the greeting.
pub(crate) fn encode_parameters(out: &mut Vec<u8>) {
    for (name, value) in [
        ("pgbouncer.version", PGBOUNCER_VERSION),
        ("pgshoal.version", env!("CARGO_PKG_VERSION")),
        ("server_version", &format!("{PGBOUNCER_VERSION}/bouncer")),
        ("client_encoding", "UTF8"),
        ("server_encoding", "UTF8"),
        ("DateStyle", "ISO"),
        ("TimeZone", "GMT"),
        ("integer_datetimes", "on"),
        ("standard_conforming_strings", "on"),
        ("is_superuser", "on"),
    ] {
        encode::parameter_status(out, name, value.as_bytes());
    }
}

/// With the code that PgBouncer gives all of its own errors.
fn refusal(message: impl fmt::Display) -> ErrorResponse {
    ErrorResponse::new(sqlstate::PROTOCOL_VIOLATION, message)
}
