//! The hosts that monitors watch.

use std::time::Duration;

use crate::config::TargetSessionAttrs;

#[derive(Debug, Clone)]
pub(crate) struct WatchRow {
    pub(crate) database: String,
    /// What its pools ask for.
    pub(crate) targets: Vec<TargetSessionAttrs>,
    /// In the order of its entry.
    pub(crate) hosts: Vec<WatchedHost>,
}

#[derive(Debug, Clone)]
pub(crate) struct WatchedHost {
    pub(crate) host: String,
    /// Where it last answered.
    pub(crate) address: Option<String>,
    pub(crate) role: HostRole,
    pub(crate) health: HostHealth,
    pub(crate) timeline: Option<u32>,
    /// `None` means unknown. A primary has none.
    pub(crate) lag: Option<Duration>,
    /// Since its last answer.
    pub(crate) silence: Option<Duration>,
    /// Why it is not used, or else what its monitor lacks.
    pub(crate) problem: Option<String>,
    /// Whether it is used, or why not, in one word.
    pub(crate) state: &'static str,
    pub(crate) used_for: Vec<TargetSessionAttrs>,
    /// Without its monitor.
    pub(crate) servers: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HostRole {
    Primary,
    ReadOnlyPrimary,
    Standby,
    Unknown,
}

impl HostRole {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Primary => "primary",
            Self::ReadOnlyPrimary => "read_only_primary",
            Self::Standby => "standby",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HostHealth {
    Unexamined,
    Up,
    Unreachable,
    Closed,
    Refusing,
}

impl HostHealth {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Unexamined => "unexamined",
            Self::Up => "up",
            Self::Unreachable => "unreachable",
            Self::Closed => "closed",
            Self::Refusing => "refusing",
        }
    }
}
