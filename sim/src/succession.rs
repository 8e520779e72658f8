//! What the world and the `cores` tier tell each other about processes that replace one another.

use std::time::Duration;

use pgshoal_core::config::Config;

use crate::network::WireId;

#[derive(Debug, Default)]
pub(crate) struct Succession {
    /// One that has not been started yet.
    pub(crate) wanted: Option<Box<Newcomer>>,
    /// It is not settled yet which process will be in charge.
    pub(crate) is_open: bool,
    /// One that has been replaced is still there.
    pub(crate) has_elders: bool,
    pub(crate) news: Vec<News>,
}

/// A process that is started with `-R`.
#[derive(Debug)]
pub(crate) struct Newcomer {
    pub(crate) config: Config,
    pub(crate) workers: u16,
    /// From the offer until it is ready.
    pub(crate) start_up: Duration,
    pub(crate) death: Option<Death>,
}

/// It comes after so many frames from the old process, or else after this long, unless the hand-over has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Death {
    pub(crate) of_old_process: bool,
    pub(crate) frames: u64,
    pub(crate) after: Duration,
}

/// Processes are numbered from 0.
#[derive(Debug)]
pub(crate) enum News {
    InCharge(usize),
    Refused(usize, String),
    Died(usize),
    Exited(usize),
    /// What older processes still hold, [`GRACE`] after a hand-over.
    Kept(Vec<WireId>),
}

/// Without faults, what is quiet has moved after this long.
pub(crate) const GRACE: Duration = Duration::from_millis(5);
