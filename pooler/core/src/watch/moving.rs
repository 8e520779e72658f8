//! Taking a watch to another process. A host that is down cannot be asked again for its timeline, nor a primary for
//! when it had which WAL.

use std::time::Duration;

use super::exam::Identity;
use super::{Health, History, Host, KeepingUp, Reading, Watch};
use crate::handover::records;
use crate::time::Instant;
use crate::wire::ErrorResponse;

impl Watch {
    pub(crate) fn record(&self) -> records::Watch {
        let (system, positions) = self.history.samples();
        records::Watch {
            hosts: self.hosts.iter().map(Host::record).collect(),
            system,
            positions: positions
                .map(|(position, first, last)| (position, first.nanos(), last.nanos()))
                .collect(),
            began: self.began.map(Instant::nanos),
            is_settled: self.is_settled,
            has_been_up: self.has_been_up,
        }
    }

    pub(crate) fn restore(record: records::Watch) -> Self {
        let sample =
            |(position, first, last)| (position, Instant::from_nanos(first), Instant::from_nanos(last));
        Self {
            hosts: record.hosts.into_iter().map(Host::restore).collect(),
            history: History::of(record.system, record.positions.into_iter().map(sample)),
            began: record.began.map(Instant::from_nanos),
            is_settled: record.is_settled,
            has_been_up: record.has_been_up,
        }
    }
}

impl Host {
    fn record(&self) -> records::Host {
        let health = match &self.health {
            Health::Unexamined => records::Health::Unexamined,
            Health::Up => records::Health::Up,
            Health::Unreachable { since, is_lost, cause } => {
                records::Health::Unreachable { since: since.nanos(), is_lost: *is_lost, cause: cause.clone() }
            }
            Health::Closed(cause) => records::Health::Closed(cause.clone()),
            Health::Refusing { error, was_up } => {
                records::Health::Refusing { error: error.record(), was_up: *was_up }
            }
        };
        let keeping_up = match self.keeping_up {
            KeepingUp::NotYet => records::KeepingUp::NotYet,
            KeepingUp::Yes => records::KeepingUp::Yes,
            KeepingUp::No => records::KeepingUp::No,
            KeepingUp::AgainSince(since) => records::KeepingUp::AgainSince(since.nanos()),
        };
        records::Host {
            listed: self.listed.clone().into(),
            health,
            last: self.last.as_ref().map(|(reading, heard)| (reading.record(), heard.nanos())),
            earlier: self.earlier.map(|(position, heard)| (position, heard.nanos())),
            former: self.former.as_ref().map(Reading::record),
            promoted: self.promoted.map(Instant::nanos),
            astray: self.astray,
            keeping_up,
        }
    }

    /// Its lag is left to the next review.
    fn restore(record: records::Host) -> Self {
        let health = match record.health {
            records::Health::Unexamined => Health::Unexamined,
            records::Health::Up => Health::Up,
            records::Health::Unreachable { since, is_lost, cause } => {
                Health::Unreachable { since: Instant::from_nanos(since), is_lost, cause }
            }
            records::Health::Closed(cause) => Health::Closed(cause),
            records::Health::Refusing { error, was_up } => {
                Health::Refusing { error: ErrorResponse::parse(&error), was_up }
            }
        };
        let keeping_up = match record.keeping_up {
            records::KeepingUp::NotYet => KeepingUp::NotYet,
            records::KeepingUp::Yes => KeepingUp::Yes,
            records::KeepingUp::No => KeepingUp::No,
            records::KeepingUp::AgainSince(since) => KeepingUp::AgainSince(Instant::from_nanos(since)),
        };
        Self {
            health,
            last: record.last.map(|(reading, heard)| (Reading::restore(reading), Instant::from_nanos(heard))),
            earlier: record.earlier.map(|(position, heard)| (position, Instant::from_nanos(heard))),
            former: record.former.map(Reading::restore),
            promoted: record.promoted.map(Instant::from_nanos),
            astray: record.astray,
            keeping_up,
            ..Self::new(record.listed.into())
        }
    }
}

impl Reading {
    fn record(&self) -> records::Reading {
        let nanos = |span| Instant::after_origin(span).nanos();
        records::Reading {
            address: self.address.clone().into(),
            asked: self.asked.nanos(),
            system: self.identity.system,
            started: self.identity.started.clone(),
            control_timeline: self.identity.timeline,
            is_standby: self.is_standby,
            is_read_only: self.is_read_only,
            timeline: self.timeline,
            position: self.position,
            received: self.received,
            replay_age: self.replay_age.map(nanos),
            stated_lag: self.stated_lag.clone().map(|lag| lag.map(nanos)),
        }
    }

    fn restore(record: records::Reading) -> Self {
        Self {
            address: record.address.into(),
            asked: Instant::from_nanos(record.asked),
            identity: Identity {
                system: record.system,
                started: record.started,
                timeline: record.control_timeline,
            },
            is_standby: record.is_standby,
            is_read_only: record.is_read_only,
            timeline: record.timeline,
            position: record.position,
            received: record.received,
            replay_age: record.replay_age.map(Duration::from_nanos),
            stated_lag: record.stated_lag.map(|lag| lag.map(Duration::from_nanos)),
        }
    }
}
