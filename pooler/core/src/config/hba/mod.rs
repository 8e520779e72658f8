//! `auth_hba_file`: how a client must prove who it is, by where it comes from and what it asks for.
//!
//! The first line that matches decides, as in PostgreSQL. So a line that we cannot honour is an error: to skip
//! it would hand its clients to a later one.

mod line;
mod rule;

use std::net::IpAddr;

pub use rule::{ClientCert, Method, Rule};

use super::error::{ConfigError, Location};
use super::ident::Idents;
use super::records::read_records;
use super::route::Replication;
use super::text::ReadFile;
use line::Line;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Hba {
    lines: Vec<Line>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attempt<'a> {
    /// `None` for a Unix socket.
    pub address: Option<IpAddr>,
    pub is_tls: bool,
    pub database: &'a str,
    pub user: &'a str,
    pub replication: Option<Replication>,
}

/// Each `map` that the file names must be in `idents`.
pub fn parse_hba(path: &str, read: ReadFile<'_>, idents: &Idents) -> Result<Hba, ConfigError> {
    let records = read_records("auth_hba_file", path, read)?;
    // As in PostgreSQL. It is what a file looks like in the middle of being written.
    if records.is_empty() {
        return Err(Location::file(path).error("auth_hba_file: no rules; to refuse everyone, use reject"));
    }
    let lines =
        records.iter().map(|record| Line::parse(record, idents).map_err(|cause| record.at.error(cause)));
    Ok(Hba { lines: lines.collect::<Result<_, _>>()? })
}

impl Hba {
    pub fn find(&self, attempt: &Attempt<'_>) -> Option<&Rule> {
        self.lines.iter().find(|line| line.matches(attempt)).map(|line| &line.rule)
    }

    /// The rules that admit clients from the internet with no proof at all.
    pub(super) fn open_to_the_world(&self) -> impl Iterator<Item = &Rule> {
        let public = self.lines.iter().filter(|line| line.matches_public_addresses()).map(|line| &line.rule);
        public.filter(|rule| rule.method == Method::Trust && rule.client_cert.is_none())
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.lines.iter().map(|line| &line.rule)
    }
}
