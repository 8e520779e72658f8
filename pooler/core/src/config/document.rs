//! What a configuration file says, in either format, before any key is understood.

use std::collections::BTreeSet;

use super::error::{ConfigError, Location, quoted, suggestion};

#[derive(Default)]
pub(super) struct Document {
    pub(super) globals: Vec<Assignment>,
    pub(super) entries: Vec<Entry>,
    pub(super) is_ini: bool,
    /// The environment variables that it takes values from.
    pub(super) variables: BTreeSet<String>,
}

impl Document {
    /// Where a global setting got its value.
    pub(super) fn location(&self, key: &str) -> Option<&Location> {
        self.globals.iter().rfind(|assignment| assignment.key == key).map(|assignment| &assignment.at)
    }
}

/// One database, user, peer or port.
pub(super) struct Entry {
    pub(super) at: Location,
    pub(super) list: List,
    pub(super) name: String,
    pub(super) assignments: Vec<Assignment>,
}

pub(super) struct Assignment {
    pub(super) at: Location,
    /// In lower case.
    pub(super) key: String,
    pub(super) value: Value,
    /// The key comes straight after a password without quotes, and may be the rest of it.
    pub(super) may_be_secret: bool,
}

impl Assignment {
    pub(super) fn new(at: &Location, key: &str, value: Value) -> Self {
        // PgBouncer's older name.
        let key = if key.eq_ignore_ascii_case("reserve_pool") { "reserve_pool_size" } else { key };
        Self { at: at.clone(), key: key.to_ascii_lowercase(), value, may_be_secret: false }
    }
}

pub(super) enum Value {
    Text(String),
    /// A TOML number or boolean. It is not taken for text, because its spelling is lost.
    Literal(String),
    Strings(Vec<String>),
    Integers(Vec<String>),
    /// A TOML value that no setting takes.
    Other,
}

#[derive(Clone, Copy)]
pub(super) enum Section {
    Global,
    List(List),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum List {
    Databases,
    Users,
    Peers,
    Ports,
}

impl List {
    pub(super) fn section(self) -> &'static str {
        match self {
            Self::Databases => "databases",
            Self::Users => "users",
            Self::Peers => "peers",
            Self::Ports => "ports",
        }
    }

    /// How messages name an entry of this list.
    pub(super) fn subject(self, name: &str) -> String {
        let noun = match self {
            Self::Databases => "database",
            Self::Users => "user",
            Self::Peers => "peer",
            Self::Ports => "port",
        };
        format!("{noun} {}: ", quoted(name))
    }
}

impl Section {
    const ALL: [(&str, Self); 6] = [
        ("pgbouncer", Self::Global),
        ("pgshoal", Self::Global),
        ("databases", Self::List(List::Databases)),
        ("users", Self::List(List::Users)),
        ("peers", Self::List(List::Peers)),
        ("ports", Self::List(List::Ports)),
    ];

    pub(super) fn named(at: &Location, name: &str) -> Result<Self, ConfigError> {
        let found = Self::ALL.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|&(_, section)| section).ok_or_else(|| {
            at.error(format_args!(
                "unknown section {}, expected pgbouncer, pgshoal, databases, users, peers or ports{}",
                quoted(name),
                suggestion(name, Self::ALL.iter().map(|&(known, _)| known))
            ))
        })
    }
}
