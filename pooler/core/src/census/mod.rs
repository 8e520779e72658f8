//! What a node and its workers can say of themselves, as plain data for the console and the metrics.

mod fleet;
mod hosts;
mod sockets;
mod stats;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use fleet::{PeerRow, PeerState, PeerStatus, ShareRow};
pub(crate) use hosts::{HostHealth, HostRole, WatchRow, WatchedHost};
pub use sockets::NearEnd;
pub(crate) use sockets::{Activity, Listing, SocketRow, SocketState};
pub(crate) use stats::{BUCKET_MICROS, CancelOutcome, Cancels, Cause, Errors, Histogram, Stats};

use crate::config::{Config, PoolMode, Route};
use crate::ids::PoolId;
use crate::relay::Feature;
use crate::sql::Pin;
use crate::time::Instant;

/// The whole node. Each worker has answered for a moment of its own.
#[derive(Debug, Clone)]
pub struct Census {
    pub(crate) config: Arc<Config>,
    /// By `PAUSE` without a database, or by its signal.
    pub(crate) is_paused: bool,
    pub(crate) is_shutting_down: bool,
    /// Every entry but `*`, the names in use under `*`, and the console's. Sorted by name.
    pub(crate) databases: Vec<DatabaseRow>,
    /// Those with a client or a server. Sorted by name.
    pub(crate) users: Vec<UserRow>,
    /// With the console's. Sorted by database and user.
    pub(crate) pools: Vec<PoolRow>,
    pub(crate) workers: Vec<WorkerRow>,
    /// The limits on servers that pools share, and that a pool in use is under.
    pub(crate) limits: Vec<LimitRow>,
    pub(crate) hosts: Vec<HostRow>,
    /// Sorted by database.
    pub(crate) watches: Vec<WatchRow>,
    /// With how many clients each stands for. Sorted.
    pub(crate) observations: Vec<(Observation, u64)>,
    /// Sorted by id.
    pub(crate) peers: Vec<PeerRow>,
    /// Only with `limit_scope = fleet`.
    pub(crate) shares: Vec<ShareRow>,
    /// Since the start, with databases that have been forgotten.
    pub(crate) totals: Stats,
    pub(crate) errors: Errors,
    pub(crate) cancels: Cancels,
    pub(crate) reloads: Reloads,
    pub(crate) prepared_bytes: usize,
    /// The oldest comes first.
    pub(crate) lingering: Vec<LingeringRow>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct DatabaseRow {
    pub(crate) name: String,
    pub(crate) clients: u32,
    /// As the limits count them: from the connect to the end of the backend.
    pub(crate) servers: u32,
    /// By name. The node's own pause is not in here.
    pub(crate) is_paused: bool,
    pub(crate) is_disabled: bool,
    /// `None` if it has never had a pool.
    pub(crate) stats: Option<DatabaseStats>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct DatabaseStats {
    pub(crate) total: Stats,
    /// What was done in the last whole `stats_period`, and how long that was. Zero before the first.
    pub(crate) recent: Stats,
    pub(crate) period: Duration,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct UserRow {
    pub(crate) name: String,
    /// Who logged in under this name.
    pub(crate) clients: u32,
    pub(crate) servers: u32,
}

/// One database and server user, with its variants and its look-ups.
#[derive(Debug, Clone)]
pub(crate) struct PoolRow {
    pub(crate) database: String,
    pub(crate) user: String,
    pub(crate) mode: PoolMode,
    /// 0 means no limit.
    pub(crate) size: u32,
    pub(crate) counts: PoolCounts,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct PoolCounts {
    /// Every client that is not waiting.
    pub(crate) clients_active: u32,
    pub(crate) clients_waiting: u32,
    /// Cancels that have been sent, and that wait for a connection to be sent on.
    pub(crate) cancels_sent: u32,
    pub(crate) cancels_waiting: u32,
    /// Connections that carry a cancel.
    pub(crate) couriers: u32,
    pub(crate) servers_active: u32,
    pub(crate) servers_being_cancelled: u32,
    pub(crate) servers_idle: u32,
    /// Idle for longer than `server_check_delay`.
    pub(crate) servers_used: u32,
    /// Running a statement of the pooler's.
    pub(crate) servers_tested: u32,
    pub(crate) servers_login: u32,
    pub(crate) servers_closing: u32,
    /// Those of the active ones that are pinned, and for each of `Pin::ALL` how many are for that reason.
    pub(crate) servers_pinned: u32,
    pub(crate) pins: [u32; Pin::ALL.len()],
    /// Clients that listen through the shared connection.
    pub(crate) listeners: u32,
    pub(crate) oldest_wait: Duration,
    /// Of a transaction or a request, and so not of a session that is idle.
    pub(crate) oldest_checkout: Duration,
}

impl PoolCounts {
    pub(crate) fn add(&mut self, other: &Self) {
        self.clients_active += other.clients_active;
        self.clients_waiting += other.clients_waiting;
        self.cancels_sent += other.cancels_sent;
        self.cancels_waiting += other.cancels_waiting;
        self.couriers += other.couriers;
        self.servers_active += other.servers_active;
        self.servers_being_cancelled += other.servers_being_cancelled;
        self.servers_idle += other.servers_idle;
        self.servers_used += other.servers_used;
        self.servers_tested += other.servers_tested;
        self.servers_login += other.servers_login;
        self.servers_closing += other.servers_closing;
        self.servers_pinned += other.servers_pinned;
        self.pins.iter_mut().zip(other.pins).for_each(|(sum, count)| *sum += count);
        self.listeners += other.listeners;
        self.oldest_wait = self.oldest_wait.max(other.oldest_wait);
        self.oldest_checkout = self.oldest_checkout.max(other.oldest_checkout);
    }
}

/// One worker's part of a census. Its counters have what happened since the last one.
#[derive(Debug, Default)]
pub(crate) struct Survey {
    pub(crate) worker: WorkerRow,
    pub(crate) pools: Vec<SurveyedPool>,
    /// The user of each client of the console.
    pub(crate) consoles: Vec<String>,
    /// How many connections each older process relays.
    pub(crate) relays: std::collections::BTreeMap<u32, u32>,
    pub(crate) errors: Errors,
    pub(crate) cancels: Cancels,
}

#[derive(Debug)]
pub(crate) struct SurveyedPool {
    pub(crate) id: PoolId,
    pub(crate) route: Arc<Route>,
    pub(crate) counts: PoolCounts,
    /// Of its oldest checkout, even if that is an idle session.
    pub(crate) held_since: Option<Instant>,
    pub(crate) stats: Option<Box<Stats>>,
}

/// Its place in the list is its id.
#[derive(Debug, Clone, Default)]
pub(crate) struct WorkerRow {
    /// With those of the console.
    pub(crate) clients: u32,
    pub(crate) clients_waiting: u32,
    /// Sockets that have not finished their login.
    pub(crate) logins: u32,
    pub(crate) servers: u32,
    pub(crate) servers_active: u32,
    /// Places in its table of connections, in use or not, and the size of one.
    pub(crate) slots: u32,
    pub(crate) slots_used: u32,
    pub(crate) slot_bytes: u32,
    /// These three count from the start.
    pub(crate) transactions: u64,
    pub(crate) servers_moved_in: u64,
    pub(crate) servers_moved_out: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct LimitRow {
    pub(crate) setting: &'static str,
    /// The database, the user or the server.
    pub(crate) name: String,
    pub(crate) max: u32,
    pub(crate) in_use: u32,
}

/// What `session_state = observe` has seen a client use.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Observation {
    pub(crate) database: String,
    pub(crate) user: String,
    pub(crate) application: String,
    pub(crate) feature: Feature,
}

/// A host name that has been looked up.
#[derive(Debug, Clone)]
pub(crate) struct HostRow {
    pub(crate) name: String,
    pub(crate) ttl: Duration,
    /// Empty after a failure, and until the first answer.
    pub(crate) addresses: Vec<String>,
    pub(crate) is_pending: bool,
}

/// `RELOAD`, `SET` and SIGHUP.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Reloads {
    pub(crate) succeeded: u64,
    pub(crate) failed: u64,
    pub(crate) has_last_failed: bool,
}

/// A process that has been replaced, and has not ended yet.
#[derive(Debug, Clone)]
pub(crate) struct LingeringRow {
    pub(crate) pid: u32,
    pub(crate) version: String,
    /// When it was replaced.
    pub(crate) since: Instant,
    /// If not, it only relays.
    pub(crate) is_handing_over: bool,
    /// These two are those that it has not handed over.
    pub(crate) clients: u32,
    pub(crate) servers: u32,
    /// Connections of ours whose TLS sessions it has.
    pub(crate) relays: u32,
}
