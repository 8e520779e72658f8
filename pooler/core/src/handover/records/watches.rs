//! What a process has found out about the hosts of a database.

use serde::{Deserialize, Serialize};

use super::{Address, Bytes, Nanos, Time};

#[derive(Serialize, Deserialize)]
pub(crate) struct Watch {
    pub(crate) hosts: Vec<Host>,
    /// Of the primary, as are the positions.
    pub(crate) system: Option<i64>,
    /// Each with when it was first seen and last seen. The lowest comes first.
    pub(crate) positions: Vec<(u64, Time, Time)>,
    pub(crate) began: Option<Time>,
    pub(crate) is_settled: bool,
    pub(crate) has_been_up: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Host {
    pub(crate) listed: Address,
    pub(crate) health: Health,
    pub(crate) last: Option<(Reading, Time)>,
    pub(crate) earlier: Option<(u64, Time)>,
    pub(crate) former: Option<Reading>,
    pub(crate) promoted: Option<Time>,
    pub(crate) astray: Option<u64>,
    pub(crate) keeping_up: KeepingUp,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Health {
    Unexamined,
    Up,
    Unreachable {
        since: Time,
        is_lost: bool,
        cause: String,
    },
    Closed(String),
    /// With the body of an ErrorResponse.
    Refusing {
        error: Bytes,
        was_up: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum KeepingUp {
    NotYet,
    Yes,
    No,
    AgainSince(Time),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reading {
    pub(crate) address: Address,
    pub(crate) asked: Time,
    pub(crate) system: Option<i64>,
    pub(crate) started: Option<String>,
    pub(crate) control_timeline: Option<u32>,
    pub(crate) is_standby: bool,
    pub(crate) is_read_only: bool,
    pub(crate) timeline: Option<u32>,
    pub(crate) position: Option<u64>,
    pub(crate) received: Option<u64>,
    pub(crate) replay_age: Option<Nanos>,
    pub(crate) stated_lag: Option<Result<Nanos, String>>,
}
