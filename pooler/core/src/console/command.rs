//! What the console, or a signal, asks the node to do.

use std::fmt;

use super::syntax::is_in_word;
use crate::config::Confidential;
use crate::mail::Shutdown;

/// Without a database, a command means all of them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    Pause(Option<String>),
    Resume(Option<String>),
    Disable(String),
    Enable(String),
    Reconnect(Option<String>),
    WaitClose(Option<String>),
    Kill(Option<String>),
    KillClient(u64),
    CancelClient(u64),
    /// By its `peer_id`.
    Reclaim(u16),
    Reload,
    Set {
        key: String,
        value: Confidential,
    },
    /// `None` means at once.
    Shutdown(Option<Shutdown>),
}

impl Command {
    /// The command tag of its answer.
    pub(super) fn verb(&self) -> &'static str {
        match self {
            Self::Pause(_) => "PAUSE",
            Self::Resume(_) => "RESUME",
            Self::Disable(_) => "DISABLE",
            Self::Enable(_) => "ENABLE",
            Self::Reconnect(_) => "RECONNECT",
            Self::WaitClose(_) => "WAIT_CLOSE",
            Self::Kill(_) => "KILL",
            Self::KillClient(_) => "KILL_CLIENT",
            Self::CancelClient(_) => "CANCEL_CLIENT",
            Self::Reclaim(_) => "RECLAIM",
            Self::Reload => "RELOAD",
            Self::Set { .. } => "SET",
            Self::Shutdown(_) => "SHUTDOWN",
        }
    }
}

/// As it is typed, but without the value of a `SET`, which may be a secret.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.verb())?;
        let name = match self {
            Self::Pause(name)
            | Self::Resume(name)
            | Self::Reconnect(name)
            | Self::WaitClose(name)
            | Self::Kill(name) => name.as_deref(),
            Self::Disable(name) | Self::Enable(name) | Self::Set { key: name, .. } => Some(name.as_str()),
            Self::KillClient(id) | Self::CancelClient(id) => return write!(f, " {id}"),
            Self::Reclaim(peer) => return write!(f, " {peer}"),
            Self::Shutdown(Some(Shutdown::WaitForClients)) => Some("WAIT_FOR_CLIENTS"),
            Self::Shutdown(Some(Shutdown::WaitForServers)) => Some("WAIT_FOR_SERVERS"),
            Self::Shutdown(None) | Self::Reload => None,
        };
        match name {
            None => Ok(()),
            Some(name) if !name.is_empty() && name.chars().all(is_in_word) => write!(f, " {name}"),
            Some(name) => write!(f, " \"{}\"", name.replace('"', "\"\"")),
        }
    }
}
