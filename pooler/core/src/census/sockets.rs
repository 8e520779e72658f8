//! One connection, as the console lists it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::config::Replication;
use crate::ids::WorkerId;
use crate::time::Instant;

/// What the system knows of a socket besides its peer's address.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum NearEnd {
    #[default]
    Unknown,
    Tcp(SocketAddr),
    Unix {
        peer_pid: u32,
        /// The number at the end of the socket's name.
        port: Option<u16>,
    },
}

impl NearEnd {
    /// The one that a client has come through.
    pub(crate) fn port(self) -> Option<u16> {
        match self {
            Self::Unknown => None,
            Self::Tcp(address) => Some(address.port()),
            Self::Unix { port, .. } => port,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Listing {
    Clients,
    Servers,
    /// Both, and unfinished logins.
    Sockets,
    /// The clients that hold a server.
    Checkouts,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SocketState {
    ClientLogin,
    /// With no server, and asking for none.
    ClientIdle,
    ClientWaiting,
    /// With a server, or on the console.
    ClientActive,
    /// It brought a cancel, and waits for the outcome.
    ClientCancel,
    ServerLogin,
    ServerIdle,
    /// Idle for longer than `server_check_delay`.
    ServerUsed,
    /// Running a statement of the pooler's.
    ServerTested,
    ServerActive,
    ServerBeingCancelled,
    /// It carries a cancel.
    ServerCancel,
    /// Closed on our side. It counts against the limits until its backend has gone.
    ServerClosing,
}

/// What a client does with the server that it holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    Running,
    IdleInTransaction,
    /// Only in session mode, or in the middle of a batch.
    Idle,
}

#[derive(Debug, Clone)]
pub(crate) struct SocketRow {
    /// Shared with no other open connection of the node.
    pub(crate) id: u64,
    pub(crate) worker: WorkerId,
    pub(crate) state: SocketState,
    /// Empty while it is not known.
    pub(crate) user: String,
    pub(crate) database: String,
    pub(crate) replication: Option<Replication>,
    /// An IP address or a host name, and a port. `None` on a Unix socket.
    pub(crate) remote: Option<(String, u16)>,
    pub(crate) near_end: NearEnd,
    pub(crate) connected: Instant,
    pub(crate) last_request: Instant,
    pub(crate) wait: Duration,
    pub(crate) close_needed: bool,
    /// Of the client that it is or serves.
    pub(crate) pins: crate::relay::Pins,
    /// The id of the server that it holds, or of the client that it serves.
    pub(crate) link: Option<u64>,
    /// Of the server that it is or holds.
    pub(crate) backend_pid: Option<u32>,
    pub(crate) tls: Option<Arc<str>>,
    pub(crate) application_name: String,
    pub(crate) prepared_statements: u32,
    /// Read, and not yet passed on.
    pub(crate) held_bytes: u32,
    /// For a client that holds a server: for how long, and how long its transaction or request has lasted.
    pub(crate) checkout: Option<(Activity, Duration, Option<Duration>)>,
}
