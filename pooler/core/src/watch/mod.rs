//! What is known of the hosts of one database, and which of them may have its work.
//!
//! Monitors bring [`Finding`]s. Nothing here promotes or fences a server: it only declines to use one.

mod choice;
mod exam;
mod lag;
mod moving;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use choice::{Fate, Standing};
pub use exam::sql;
pub(crate) use exam::{Exam, Progress, Reading};
use lag::{History, Lag};

use crate::config::{Address, WatchRules};
use crate::mutant::planted;
use crate::time::Instant;
use crate::wire::ErrorResponse;

/// How long the first host to answer waits for the others, one of which may have superseded it.
const FIRST_ROUND: Duration = Duration::from_secs(1);
/// A standby that was dropped for its lag must keep up for this many intervals.
const PROBATION_INTERVALS: u32 = 4;

#[derive(Debug)]
pub(crate) enum Finding {
    Answered(Box<Reading>),
    /// It is silent, or nothing listens.
    Unreachable(String),
    /// It is starting up or shutting down.
    Closed(String),
    /// The server is there, at this address if that is known, and has turned the monitor away.
    Refused(ErrorResponse, Option<Address>),
}

/// Another server than before has answered for a host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    /// The same postmaster, at another address.
    Moved,
    Replaced {
        was_unreachable: bool,
    },
}

#[derive(Debug)]
enum Health {
    Unexamined,
    Up,
    /// It `is_lost` once a later attempt has failed too, a whole timeout on, or could have.
    Unreachable {
        since: Instant,
        is_lost: bool,
        cause: String,
    },
    Closed(String),
    /// Until it restarts it keeps its role, so one that `was_up` stays in use.
    Refusing {
        error: ErrorResponse,
        was_up: bool,
    },
}

#[derive(Debug)]
struct Host {
    listed: Address,
    health: Health,
    /// With when it came. It outlasts the host's health, so that a dead primary still outranks an older one.
    last: Option<(Reading, Instant)>,
    /// The position before that one.
    earlier: Option<(u64, Instant)>,
    /// A server on a later timeline that this name has led to.
    former: Option<Reading>,
    promoted: Option<Instant>,
    /// It was seen at this position, beyond the end of the primary's WAL.
    astray: Option<u64>,
    lag: Lag,
    keeping_up: KeepingUp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum KeepingUp {
    NotYet,
    Yes,
    No,
    AgainSince(Instant),
}

impl Host {
    fn new(listed: Address) -> Self {
        Self {
            listed,
            health: Health::Unexamined,
            last: None,
            earlier: None,
            former: None,
            promoted: None,
            astray: None,
            lag: Lag::unknown("it has not been examined"),
            keeping_up: KeepingUp::NotYet,
        }
    }

    /// The last reading, if there is no ground to doubt it.
    fn reading(&self) -> Option<&Reading> {
        let is_believed = matches!(self.health, Health::Up | Health::Refusing { was_up: true, .. });
        self.last.as_ref().filter(|_| is_believed).map(|(reading, _)| reading)
    }

    fn take_reading(&mut self, now: Instant, new: Reading) -> Option<Change> {
        let was_unreachable =
            matches!(std::mem::replace(&mut self.health, Health::Up), Health::Unreachable { .. });
        self.former.take_if(|former| former.address == new.address);
        let (old, heard) = self.last.replace((new.clone(), now))?;
        self.earlier = old.position.map(|position| (position, heard)).filter(|_| old.is_standby);
        if old.is_standby && !new.is_standby && old.address == new.address {
            self.promoted = Some(now);
        }
        let has_moved = old.address != new.address;
        let change = match old.is_of_same_server(&new) {
            Some(true) => has_moved.then_some(Change::Moved),
            same => (has_moved || same.is_some()).then_some(Change::Replaced { was_unreachable }),
        };
        if has_moved && old.outranks(&new) {
            self.former = Some(old);
        }
        change
    }

    fn judge_lag(&mut self, now: Instant, rules: &WatchRules) {
        let is_within = |max| match self.lag {
            Lag::Known(lag) | Lag::Unknown { at_most: Some(lag), .. } => lag <= max,
            Lag::Unknown { .. } => planted!(TakeUnknownLagForZero),
        };
        self.keeping_up = match (self.keeping_up, rules.max_lag.is_none_or(is_within)) {
            (KeepingUp::NotYet, false) => KeepingUp::NotYet,
            (_, false) => KeepingUp::No,
            (KeepingUp::No, true) if planted!(NeverTakeStandbyBack) => KeepingUp::No,
            (KeepingUp::No, true) => KeepingUp::AgainSince(now),
            (KeepingUp::AgainSince(since), true) if now < since + rules.interval * PROBATION_INTERVALS => {
                return;
            }
            (_, true) => KeepingUp::Yes,
        };
    }
}

#[derive(Debug, Default)]
pub(crate) struct Watch {
    hosts: Vec<Host>,
    history: History,
    /// `None` while no monitor runs.
    began: Option<Instant>,
    is_settled: bool,
    has_been_up: bool,
}

impl Watch {
    /// What is known of a host that stays in the list is kept. One that is new may outrank the others.
    pub(crate) fn list(&mut self, addresses: &[Address]) {
        let mut old = std::mem::take(&mut self.hosts);
        for address in addresses {
            let place = old.iter().position(|host| host.listed == *address);
            self.is_settled &= place.is_some();
            self.began.take_if(|_| place.is_none());
            self.hosts.push(place.map_or_else(|| Host::new(address.clone()), |place| old.remove(place)));
        }
    }

    pub(crate) fn listed(&self) -> impl Iterator<Item = &Address> {
        self.hosts.iter().map(|host| &host.listed)
    }

    /// The monitors have gone. Only timelines are worth remembering.
    pub(crate) fn suspend(&mut self) {
        (self.began, self.is_settled, self.has_been_up) = (None, false, false);
        self.history = History::default();
        for host in &mut self.hosts {
            (host.health, host.keeping_up) = (Health::Unexamined, KeepingUp::NotYet);
        }
    }

    /// For an operator who knows that a later timeline has been given up.
    pub(crate) fn forget_absent(&mut self) {
        for host in &mut self.hosts {
            host.former = None;
            if host.reading().is_none() {
                host.last = None;
            }
        }
    }

    pub(crate) fn hear(
        &mut self,
        now: Instant,
        index: usize,
        finding: Finding,
        rules: &WatchRules,
    ) -> Option<Change> {
        let host = &mut self.hosts[index];
        host.health = match finding {
            Finding::Answered(reading) => {
                self.has_been_up = true;
                let change = host.take_reading(now, *reading);
                self.follow_primary(index);
                return change;
            }
            Finding::Unreachable(cause) => {
                let since = if let Health::Unreachable { since, .. } = host.health { since } else { now };
                Health::Unreachable { since, is_lost: now >= since + rules.timeout, cause }
            }
            Finding::Closed(cause) => Health::Closed(cause),
            Finding::Refused(error, address) => {
                let is_same = |reading: &Reading| address.is_none_or(|address| address == reading.address);
                Health::Refusing { error, was_up: host.reading().is_some_and(is_same) }
            }
        };
        None
    }

    /// Measures the standbys by this host's new reading, if it is the primary.
    fn follow_primary(&mut self, index: usize) {
        let is_sole = self.superseder_of(index).is_none() && self.rival_of(index, |_| true).is_none();
        let Some(primary) = self.hosts[index].reading().filter(|reading| !reading.is_standby && is_sole)
        else {
            return;
        };
        self.history.record(primary);
        let (Some(end), asked) = (primary.position, primary.asked) else { return };
        for host in &mut self.hosts {
            let Some((standby, heard)) = host.last.as_ref().filter(|(reading, _)| reading.is_standby) else {
                continue;
            };
            // Only what was known before the primary was asked can be held against its answer.
            let known = standby.position.map(|position| (position, *heard)).into_iter().chain(host.earlier);
            if let Some((position, _)) = known.into_iter().find(|&(_, heard)| heard < asked) {
                host.astray = (position > end || host.astray == Some(position)).then_some(position);
            }
        }
    }

    /// To be called after each finding and at each interval, before anything is asked.
    pub(crate) fn review(&mut self, now: Instant, rules: &WatchRules) {
        let began = *self.began.get_or_insert(now);
        let has_heard_all = self.hosts.iter().all(|host| !matches!(host.health, Health::Unexamined));
        self.is_settled |= has_heard_all || now >= began + FIRST_ROUND;
        for host in &mut self.hosts {
            // Connections that it does not end may leave no slot for another attempt.
            if let Health::Unreachable { since, is_lost, .. } = &mut host.health {
                *is_lost |= now >= *since + rules.timeout * 2;
            }
            let Some(standby) = host.reading().filter(|reading| reading.is_standby) else {
                (host.lag, host.keeping_up) = (Lag::unknown("it is no standby"), KeepingUp::NotYet);
                continue;
            };
            host.lag = match rules.lag_query {
                Some(_) => Lag::stated(now, standby, rules.interval),
                None if host.astray.is_some() => {
                    Lag::unknown("it has replayed WAL that the primary does not have")
                }
                None => self.history.lag_of(now, standby, rules.interval),
            };
            host.judge_lag(now, rules);
        }
    }

    pub(crate) fn was_read_only(&self, host: usize) -> bool {
        self.hosts[host].last.as_ref().is_some_and(|(last, _)| last.is_read_only)
    }

    pub(crate) fn reading(&self, host: usize) -> Option<&Reading> {
        self.hosts[host].reading()
    }

    /// Why it is no use to wait, if no monitor has got in and a server whose word `counts` has said why.
    pub(crate) fn refusal(&self, counts: impl Fn(&Address) -> bool) -> Option<&ErrorResponse> {
        let is_open = |host: &Host| matches!(host.health, Health::Unexamined | Health::Closed(_));
        if self.has_been_up || self.hosts.iter().any(is_open) {
            return None;
        }
        self.hosts.iter().find_map(|host| match &host.health {
            Health::Refusing { error, .. } if counts(&host.listed) => Some(error),
            _ => None,
        })
    }
}
