//! Who gets which server. Each worker has a [`Queue`] for each pool and serves its own waiters from its own
//! idle servers. The node's one [`Broker`] counts permits and decides what to open, move and evict.
//!
//! A worker hears of the others through one value, its *horizon*: it may serve those who began to wait by
//! that time. With a free server and no such waiter it offers the server to the broker. A horizon that is out
//! of date is always too early, which costs an offer and never fairness.

mod broker;
mod hosts;
mod queue;
mod roster;
mod spread;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use broker::{Broker, Membership};
pub(crate) use queue::{Queue, Step};

use crate::config::{Address, ProtocolVersion, Route};
use crate::ids::{Permit, WorkerId};
use crate::login::Learned;
use crate::relay::{Greeting, PinGauge};
use crate::time::Instant;
use crate::watch::{Fate, Finding};
use crate::wire::ErrorResponse;

/// Connects that one pool makes at once, while they succeed.
const MAX_PARALLEL_CONNECTS: u32 = 8;

/// The waiters of one pool on one worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Demand {
    oldest: Instant,
    count: u32,
}

/// From a worker to the broker. Every report carries the worker's present demand.
#[derive(Debug)]
pub(crate) struct Report {
    demand: Option<Demand>,
    event: Event,
}

#[derive(Debug)]
pub(crate) enum Event {
    DemandChanged,
    /// Answers each horizon, after any offer that it caused.
    HorizonHeeded,
    Offer(Permit),
    /// An offer of a server that has passed `server_idle_timeout`, and may be needed for `min_pool_size`.
    Unused(Permit),
    /// With the address that answered.
    Opened(Permit, Arc<Greeting>, Address),
    /// The connection is closing, and `Closed` follows.
    OpenFailed(Permit, Failure),
    /// A server has said that it is no longer a standby.
    Promoted(Arc<Greeting>),
    /// By a monitor.
    Found(Finding),
    Adopted(Permit),
    Closing(Permit),
    Closed(Permit),
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) error: ErrorResponse,
    /// Waiters should sit it out: the server is starting up, or the fault is our own.
    pub(crate) is_transient: bool,
    /// The version that was asked for, if that may have been the cause.
    pub(crate) suspect: Option<ProtocolVersion>,
}

impl Failure {
    fn is_of_absent_server(&self) -> bool {
        self.error.has_code(crate::wire::sqlstate::CONNECTION_FAILURE)
            || self.error.field(b'C').starts_with(b"57P")
    }

    /// The server may only have refused 3.2, and is to be asked for 3.0 at once.
    pub(crate) fn calls_for_fallback(&self) -> bool {
        self.is_transient && self.suspect == Some(ProtocolVersion::V3_2)
    }
}

/// What the configuration and the console have decided for a pool.
#[derive(Debug, Clone)]
pub(crate) struct Terms {
    pub(crate) route: Arc<Route>,
    /// The servers that are to be closed at their next release.
    pub(crate) stale: Arc<BTreeSet<Permit>>,
    /// Those of them whose host has stopped fitting, and that are not simply waited for.
    pub(crate) dropped: Arc<BTreeMap<Permit, Fate>>,
    /// Those of them that are only above a limit. `server_fast_close` closes no client for that.
    pub(crate) excess: Arc<BTreeSet<Permit>>,
    pub(crate) pins: Arc<PinGauge>,
    /// It opens no server, and keeps none that is released.
    pub(crate) is_paused: bool,
    /// The configuration has no such pool any more. Its clients are closed between transactions.
    pub(crate) is_retired: bool,
}

#[derive(Debug)]
pub(crate) struct Opening {
    pub(crate) permit: Permit,
    pub(crate) version: ProtocolVersion,
    pub(crate) learned: Learned,
    pub(crate) address: Address,
    /// Which of a name's addresses to begin with.
    pub(crate) turn: usize,
    pub(crate) expected: Option<Expected>,
}

/// What its monitor has found at a host. Another address of the name may be another server.
#[derive(Debug)]
pub(crate) struct Expected {
    pub(crate) address: Address,
    pub(crate) is_standby: bool,
}

/// Why a pool's clients wait.
#[derive(Debug, Clone)]
pub(crate) struct Holdup {
    /// The limit that is full, in words.
    pub(crate) limit: String,
    /// Of the oldest checkout under that limit.
    pub(crate) held_since: Option<Instant>,
}

/// From the broker to a worker.
#[derive(Debug)]
pub(crate) enum Order {
    /// For a pool that has servers with no client.
    Enter(Membership),
    /// They count for servers and clients that are there already from `ToWorker::Enforce` on.
    Terms(Terms),
    /// That is also when its present clients are dropped.
    Kill,
    Holdup(Holdup),
    /// Its clients wait because no host fits, for these reasons.
    NoHost(String),
    /// No server is left that its greeting is true of.
    HostLost,
    /// It has left a primary that had been made read-only.
    Demoted,
    /// For a monitor's pool.
    Examine,
    Open(Box<Opening>),
    Horizon(Instant),
    /// The answer to an offer, with the horizon from now on.
    Verdict(Permit, Verdict, Option<Instant>),
    /// The pool has its first server, so logins that waited for one can go on.
    Greeting(Arc<Greeting>),
    /// A connect failed. Those who were waiting at `hopeless_by` get the error.
    Trouble {
        error: ErrorResponse,
        hopeless_by: Option<Instant>,
        /// If not, the server may come back changed, and its greeting is void.
        has_server: bool,
    },
    /// The pool has neither clients nor servers.
    Forget,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Keep,
    MoveTo(WorkerId),
    /// Another pool needs the slot.
    Evict,
    Close(&'static str),
}
