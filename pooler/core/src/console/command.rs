//! What the console, or a signal, asks the node to do.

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
