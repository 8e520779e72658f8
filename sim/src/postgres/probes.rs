//! What the pooler asks of a server to learn what a client has left there, letter for letter.

use super::Holding;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    /// Of the setting that its parameter names, or NULL.
    Value,
    /// Of the settings that its parameter lists.
    Sources,
    Holds(Holding),
    Listens,
}

pub const PROBES: [(Probe, &str); 7] = [
    (Probe::Value, "SELECT pg_catalog.current_setting($1, true)"),
    (
        Probe::Sources,
        "SELECT pg_catalog.lower(name), source FROM pg_catalog.pg_settings WHERE pg_catalog.lower(name) \
         OPERATOR(pg_catalog.=) ANY (pg_catalog.string_to_array($1, ','))",
    ),
    (
        Probe::Holds(Holding::AdvisoryLock),
        "SELECT EXISTS (SELECT FROM pg_catalog.pg_locks WHERE locktype OPERATOR(pg_catalog.=) 'advisory' \
         AND pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid())",
    ),
    (
        Probe::Holds(Holding::TemporaryTable),
        "SELECT EXISTS (SELECT FROM pg_catalog.pg_depend WHERE refclassid OPERATOR(pg_catalog.=) 2615 \
         AND refobjid OPERATOR(pg_catalog.=) pg_catalog.pg_my_temp_schema())",
    ),
    (
        Probe::Holds(Holding::HeldCursor),
        "SELECT EXISTS (SELECT FROM pg_catalog.pg_cursors WHERE is_holdable)",
    ),
    (
        Probe::Holds(Holding::SqlPrepare),
        "SELECT EXISTS (SELECT FROM pg_catalog.pg_prepared_statements WHERE from_sql)",
    ),
    (Probe::Listens, "SELECT EXISTS (SELECT FROM pg_catalog.pg_listening_channels())"),
];

impl Probe {
    pub fn takes_parameter(self) -> bool {
        matches!(self, Self::Value | Self::Sources)
    }

    /// It reads a view that [`GUEST`](super::GUEST) may not.
    pub(super) fn is_restricted(self) -> bool {
        matches!(self, Self::Sources | Self::Holds(Holding::AdvisoryLock))
    }
}
