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
    Reload,
    Set {
        key: String,
        value: Confidential,
    },
    /// `None` means at once.
    Shutdown(Option<Shutdown>),
}
