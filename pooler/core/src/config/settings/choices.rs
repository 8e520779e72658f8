//! The settings whose value is one of a few words.

use crate::config::AuthType;
use crate::config::kind::{Choice, OneOf};

/// When a server goes back to its pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PoolMode {
    Session,
    Transaction,
    Statement,
}

pub(in crate::config) const POOL_MODE: Choice<PoolMode> = Choice {
    options: &[
        ("session", PoolMode::Session),
        ("transaction", PoolMode::Transaction),
        ("statement", PoolMode::Statement),
    ],
};

/// The versions of the wire protocol that differ. They do so only in the length of the cancel key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProtocolVersion {
    V3_0,
    V3_2,
}

pub(super) const PROTOCOL_VERSION: Choice<ProtocolVersion> =
    Choice { options: &[("3.0", ProtocolVersion::V3_0), ("3.2", ProtocolVersion::V3_2)] };

/// Which host of a list a new server connection goes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostChoice {
    RoundRobin,
    /// The same one, until a connect to it fails.
    Sticky,
}

pub(super) const HOST_CHOICE: Choice<HostChoice> =
    Choice { options: &[("round-robin", HostChoice::RoundRobin), ("disable", HostChoice::Sticky)] };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

pub(super) const LOG_FORMAT: Choice<LogFormat> =
    Choice { options: &[("text", LogFormat::Text), ("json", LogFormat::Json)] };

pub(super) const SYSLOG_FACILITY: OneOf = OneOf(&[
    "auth", "authpriv", "daemon", "user", "local0", "local1", "local2", "local3", "local4", "local5",
    "local6", "local7",
]);

pub(super) const AUTH_TYPE: Choice<AuthType> = Choice {
    options: &[
        ("any", AuthType::Any),
        ("trust", AuthType::Trust),
        ("plain", AuthType::Plain),
        ("md5", AuthType::Md5),
        ("scram-sha-256", AuthType::ScramSha256),
        ("cert", AuthType::Cert),
        ("hba", AuthType::Hba),
        ("ldap", AuthType::Ldap),
        ("pam", AuthType::Pam),
        ("passthrough", AuthType::Passthrough),
    ],
};

/// What becomes of the state that a client leaves in its session, where servers are shared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SessionState {
    Follow,
    Strict,
    Observe,
    Off,
}

pub(super) const SESSION_STATE: Choice<SessionState> = Choice {
    options: &[
        ("follow", SessionState::Follow),
        ("strict", SessionState::Strict),
        ("observe", SessionState::Observe),
        ("off", SessionState::Off),
    ],
};

/// Which hosts of a database may have its work. The words are libpq's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TargetSessionAttrs {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

pub(in crate::config) const TARGET_SESSION_ATTRS: Choice<TargetSessionAttrs> = Choice {
    options: &[
        ("any", TargetSessionAttrs::Any),
        ("read-write", TargetSessionAttrs::ReadWrite),
        ("read-only", TargetSessionAttrs::ReadOnly),
        ("primary", TargetSessionAttrs::Primary),
        ("standby", TargetSessionAttrs::Standby),
        ("prefer-standby", TargetSessionAttrs::PreferStandby),
    ],
};

impl TargetSessionAttrs {
    pub(crate) fn named(wanted: &str) -> Option<Self> {
        TARGET_SESSION_ATTRS.options.iter().find(|(name, _)| *name == wanted).map(|&(_, option)| option)
    }

    pub(crate) fn name(self) -> &'static str {
        TARGET_SESSION_ATTRS.options[self as usize].0
    }
}
