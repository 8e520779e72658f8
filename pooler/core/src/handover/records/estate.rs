//! What a node knows beside its connections.

use serde::{Deserialize, Serialize};

use super::{Address, Bytes, Greeting, Learned, Nanos, PoolName, Time};

#[derive(Serialize, Deserialize)]
pub(crate) struct Estate {
    pub(crate) process: Process,
    /// Those before it, which may still relay TLS. The oldest comes first.
    pub(crate) forebears: Vec<Process>,
    /// Every pool that has a permit.
    pub(crate) pools: Vec<Pool>,
    /// Servers are stale if it differs from the reader's own.
    pub(crate) server_security: String,
    pub(crate) clients_by_database: Vec<(String, u32)>,
    pub(crate) clients_by_user: Vec<(String, u32)>,
    pub(crate) is_paused: bool,
    pub(crate) paused: Vec<String>,
    /// Those of `paused` that a `KILL` without a name has paused.
    pub(crate) killed: Vec<String>,
    pub(crate) disabled: Vec<String>,
    /// Of prepared statements.
    pub(crate) epoch: u64,
    pub(crate) statistics: Statistics,
    pub(crate) fleet: Option<Fleet>,
}

#[derive(Serialize, Deserialize, Clone)]
pub(crate) struct Process {
    pub(crate) pid: u32,
    pub(crate) version: String,
    pub(crate) replaced: Time,
}

#[derive(Serialize, Deserialize, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Elder {
    pub(crate) pid: u32,
    pub(crate) clients: u32,
    pub(crate) servers: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Pool {
    pub(crate) name: PoolName,
    pub(crate) target: Target,
    pub(crate) is_retired: bool,
    pub(crate) learned: Learned,
    pub(crate) greeting: Option<Greeting>,
    pub(crate) permits: Vec<Permit>,
    /// Places taken under `max_pinned_connections`. Of pools that share that limit, the first has them all.
    pub(crate) places: u32,
}

/// What a server was opened with.
#[derive(Serialize, Deserialize, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) addresses: Vec<Address>,
    pub(crate) dbname: String,
    pub(crate) startup_parameters: Vec<(String, String)>,
    pub(crate) connect_query: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Permit {
    pub(crate) number: u64,
    pub(crate) limits: Vec<Limit>,
    /// Its place among the addresses.
    pub(crate) host: u32,
    pub(crate) answered: Option<Address>,
    pub(crate) is_stale: bool,
}

#[derive(Serialize, Deserialize, Clone)]
pub(crate) enum Limit {
    Database(String),
    User(String),
    Pool(String, String),
    Reserve(String, String),
    Server(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Statistics {
    pub(crate) totals: Work,
    pub(crate) databases: Vec<(String, Work)>,
    /// These two go by the labels of their metrics.
    pub(crate) errors: Vec<(String, u64)>,
    pub(crate) cancels: Vec<(String, u64)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Work {
    /// Waits, transactions and queries: the buckets of each, and its microseconds.
    pub(crate) times: [(Vec<u64>, u64); 3],
    /// Bytes received and sent, Parses of clients and on servers, Binds, and logins.
    pub(crate) counts: [u64; 6],
    /// Probes, failed probes, pins and refused pins.
    pub(crate) state_counts: [u64; 4],
}

#[derive(Serialize, Deserialize, Clone)]
pub(crate) struct Fleet {
    pub(crate) incarnation: u64,
    /// As in version 1 of the fleet's protocol.
    pub(crate) plans: Bytes,
    pub(crate) peer_loss_timeout: Option<Nanos>,
    pub(crate) orphans_until: Time,
    pub(crate) knows_its_loans: bool,
    pub(crate) demand: Vec<(Limit, u32)>,
    pub(crate) peers: Vec<FleetPeer>,
}

#[derive(Serialize, Deserialize, Clone)]
pub(crate) struct FleetPeer {
    pub(crate) id: u16,
    pub(crate) host: String,
    /// `None` for a Unix socket.
    pub(crate) port: Option<u16>,
    pub(crate) has_left: bool,
    pub(crate) as_lender: Contact,
    pub(crate) has_acknowledged_plan: bool,
    pub(crate) good_until: Option<Time>,
    /// What is held, and the part of it that is usable.
    pub(crate) borrowed: Vec<(Limit, [u32; 2])>,
    pub(crate) as_borrower: Contact,
    pub(crate) incarnations: Vec<u64>,
    pub(crate) is_accounted_for: bool,
    /// What it holds, wants, and was granted.
    pub(crate) lent: Vec<(Limit, [u32; 3])>,
}

#[derive(Serialize, Deserialize, Clone)]
pub(crate) struct Contact {
    pub(crate) plans: Bytes,
    pub(crate) heard: Time,
    pub(crate) expires: Option<Time>,
    pub(crate) is_lost: bool,
    /// The `peer_loss_timeout` by which the loans on this link go.
    pub(crate) timeout: Option<Nanos>,
}
