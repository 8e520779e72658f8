//! Asking a server what a client has left in its session. Every name is qualified, as the probe runs under that
//! client's `search_path`.

use std::collections::{BTreeMap, BTreeSet};

use super::Pins;
use crate::mutant::planted;
use crate::relay::upstream::OWN_NAME;
use crate::relay::{Errand, ServerSettings};
use crate::sql::{self, Effect, Hint, Pin};
use crate::wire::{Reader, encode};

const VALUE: &str = "SELECT pg_catalog.current_setting($1, true)";
/// It costs the server some twenty times as much as the one above.
const SOURCES: &str = "SELECT pg_catalog.lower(name), source FROM pg_catalog.pg_settings WHERE pg_catalog.lower(name) \
    OPERATOR(pg_catalog.=) ANY (pg_catalog.string_to_array($1, ','))";
const LOCKS: &str = "SELECT EXISTS (SELECT FROM pg_catalog.pg_locks WHERE locktype OPERATOR(pg_catalog.=) 'advisory' \
    AND pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid())";
/// 2615 is `pg_namespace`.
const TEMPORARY: &str = "SELECT EXISTS (SELECT FROM pg_catalog.pg_depend WHERE refclassid OPERATOR(pg_catalog.=) 2615 \
    AND refobjid OPERATOR(pg_catalog.=) pg_catalog.pg_my_temp_schema())";
const CURSORS: &str = "SELECT EXISTS (SELECT FROM pg_catalog.pg_cursors WHERE is_holdable)";
const PREPARED: &str = "SELECT EXISTS (SELECT FROM pg_catalog.pg_prepared_statements WHERE from_sql)";
const CHANNELS: &str = "SELECT EXISTS (SELECT FROM pg_catalog.pg_listening_channels())";

/// Of the names and values that follow one client.
const MAX_CARRIED_BYTES: usize = 64 * 1024;

#[derive(Debug, Default)]
pub(crate) struct Probe {
    names: Vec<Box<[u8]>>,
    /// Whether to ask which of them the session has set. A value alone does not tell, and one that the client
    /// may not set must not be replayed.
    asks_sources: bool,
    /// Reported settings whose new values may be the server's defaults.
    reported: Vec<Box<[u8]>>,
    pub(super) pins: Pins,
    unlistens: bool,
    /// Something is suspected that it cannot ask about.
    pub(crate) is_partial: bool,
}

fn question(pin: Pin) -> Option<&'static str> {
    match pin {
        Pin::AdvisoryLock => Some(LOCKS),
        Pin::Temporary => Some(TEMPORARY),
        Pin::Cursor => Some(CURSORS),
        Pin::Prepare => Some(PREPARED),
        Pin::Listen => Some(CHANNELS),
        Pin::Load | Pin::Setting | Pin::FailedProbe => None,
    }
}

/// What a name that a client has set comes to.
pub(super) enum Carriage<'a> {
    By(&'a [u8]),
    /// The server reports it, or it ends with its transaction.
    Needless,
    Impossible,
}

pub(super) fn carriage<'a>(name: &'a [u8], server: &ServerSettings) -> Carriage<'a> {
    match name {
        // Setting it clears the role.
        b"session_authorization" => Carriage::By(b"role"),
        b"sort_mem" => Carriage::By(b"work_mem"),
        b"vacuum_mem" => Carriage::By(b"maintenance_work_mem"),
        // The first cannot be read, and the second cannot be set once a server has used a temporary table.
        b"seed" | b"temp_buffers" => Carriage::Impossible,
        b"" | b"transaction_isolation" | b"transaction_read_only" | b"transaction_deferrable" => {
            Carriage::Needless
        }
        _ if server.is_reported(name) || name.contains(&0) || name.contains(&b',') => Carriage::Needless,
        _ => Carriage::By(name),
    }
}

impl Probe {
    /// With `names`, those that the server carries already are asked for too.
    pub(super) fn new(
        names: Option<&BTreeSet<Box<[u8]>>>,
        has_reset: bool,
        mut pins: Pins,
        unlistens: bool,
        server: &ServerSettings,
    ) -> Self {
        let carried =
            names.into_iter().flat_map(|names| names.iter().map(|name| &**name).chain(server.unreported()));
        let names: Vec<Box<[u8]>> = carried.collect::<BTreeSet<_>>().into_iter().map(Box::from).collect();
        let asks_sources =
            names.iter().any(|name| **name != *b"role" && (has_reset || !server.is_settable(name)));
        let is_partial = pins.has(Pin::Setting);
        Pin::ALL.into_iter().filter(|&pin| question(pin).is_none()).for_each(|pin| pins.set(pin, false));
        Self {
            names,
            asks_sources,
            reported: Vec::new(),
            pins,
            is_partial,
            unlistens: unlistens && !planted!(KeepPooledServerListening),
        }
    }

    pub(super) fn with_reported(self, reported: Vec<Box<[u8]>>) -> Self {
        Self { asks_sources: self.asks_sources || !reported.is_empty(), reported, ..self }
    }

    /// For the settings that a text of our own has made.
    pub(crate) fn after(sql: &str, server: &ServerSettings) -> Self {
        let steps = sql::scan(sql.as_bytes(), server.dialect());
        let names = steps.iter().filter_map(|step| match &step.effect {
            Effect::Hint(Hint::Setting(name)) => match carriage(name, server) {
                Carriage::By(name) => Some(name.into()),
                _ => None,
            },
            _ => None,
        });
        Self::new(Some(&names.collect()), true, Pins::default(), false, server)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.names.is_empty() && self.reported.is_empty() && self.pins.is_empty() && !self.unlistens
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let mut run = |sql: &str, calls: &mut dyn Iterator<Item = Option<&[u8]>>| {
            // An unnamed statement would be there for the client to bind. An earlier one may have failed.
            encode::close_statement(out, OWN_NAME);
            encode::parse(out, OWN_NAME, &[sql.as_bytes(), encode::NO_TYPES]);
            for parameter in calls {
                encode::bind(out, b"", OWN_NAME, &[parameter][..usize::from(parameter.is_some())]);
                encode::execute(out, b"");
            }
        };
        if self.unlistens {
            run("UNLISTEN *", &mut [None].into_iter());
        }
        self.pins.iter().filter_map(question).for_each(|sql| run(sql, &mut [None].into_iter()));
        if !self.names.is_empty() {
            run(VALUE, &mut self.names.iter().map(|name| Some(&**name)));
        }
        if self.asks_sources {
            run(SOURCES, &mut [Some(&*[&*self.names, &self.reported].concat().join(&b","[..]))].into_iter());
        }
        encode::close_statement(out, OWN_NAME);
        encode::sync(out);
    }

    /// Takes the server's answers into its settings, and returns the pins that hold. `None` if they are of no use.
    pub(crate) fn read(&self, errand: &Errand, server: &mut ServerSettings) -> Option<Pins> {
        let mut rows =
            errand.kept_rows().filter(|_| errand.error().is_none())?.iter().map(|row| columns(row));
        let mut held = Pins::default();
        for pin in self.pins.iter() {
            held.set(pin, rows.next()??[0]? == b"t");
        }
        let values =
            self.names.iter().map(|name| Some((&**name, rows.next()??[0]))).collect::<Option<Vec<_>>>()?;
        let sources = rows.map(|row| Some((row?[0]?, row?[1]?))).collect::<Option<BTreeMap<_, _>>>()?;
        let is_set = |name: &[u8], value: &[u8]| match sources.get(name) {
            _ if name == b"role" => value != b"none",
            Some(&source) => source == b"session",
            // A custom setting is not listed, and an empty one is still not the same as none.
            None => !self.asks_sources || name.contains(&b'.'),
        };
        let set: Vec<_> = values
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .filter(|(name, value)| is_set(name, value))
            .collect();
        if set.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_CARRIED_BYTES {
            return None;
        }
        if !self.names.is_empty() {
            server.probed(&set);
        }
        let is_default = |name: &[u8]| sources.get(name).is_some_and(|&source| source != b"session");
        self.reported.iter().filter(|name| is_default(name)).for_each(|name| server.adopt_default(name));
        Some(held)
    }
}

/// The first two of a DataRow.
fn columns(row: &[u8]) -> Option<[Option<&[u8]>; 2]> {
    let (&[_, count], rest) = row.split_first_chunk()?;
    let (mut reader, mut values) = (Reader::new(rest), [None; 2]);
    for value in values.iter_mut().take(count.into()) {
        *value = match reader.u32().ok()? {
            u32::MAX => None,
            length => Some(reader.bytes(length as usize).ok()?),
        };
    }
    Some(values)
}
