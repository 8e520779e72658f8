//! How far a standby is behind: for how long the primary has had WAL that the standby has not replayed.
//!
//! This needs no privilege and no agreement between clocks, and an idle primary adds nothing to it. A standby's own
//! view would not do: one that is cut off has replayed all that it knows of.

use std::collections::VecDeque;
use std::time::Duration;

use super::Reading;
use crate::time::Instant;

const MAX_SAMPLES: usize = 1024;
const WAL_PAGE_BYTES: u64 = 8192;
/// A record that carries a few whole pages.
const LONG_RECORD_BYTES: u64 = 4 * WAL_PAGE_BYTES;
/// An answer is out of date after this many intervals.
const FRESH_INTERVALS: u32 = 3;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Lag {
    Known(Duration),
    /// With a bound, if it is known to have been current that long ago.
    Unknown {
        at_most: Option<Duration>,
        cause: String,
    },
}

impl Lag {
    pub(super) fn unknown(cause: impl Into<String>) -> Self {
        Self::Unknown { at_most: None, cause: cause.into() }
    }

    /// By `replica_lag_query`.
    pub(super) fn stated(now: Instant, standby: &Reading, interval: Duration) -> Self {
        let age = now - standby.asked;
        match &standby.stated_lag {
            Some(Ok(lag)) if age <= interval * FRESH_INTERVALS => Self::Known(*lag),
            Some(Ok(lag)) => {
                Self::Unknown { at_most: Some(*lag + age), cause: "it has not answered lately".into() }
            }
            Some(Err(cause)) => Self::unknown(format!("replica_lag_query: {cause}")),
            None => Self::unknown("replica_lag_query has not run yet"),
        }
    }
}

/// Where the primary has been seen, oldest first. It goes on across a failover.
#[derive(Debug, Default)]
pub(super) struct History {
    system: Option<i64>,
    samples: VecDeque<Sample>,
}

#[derive(Debug)]
struct Sample {
    position: u64,
    first_seen: Instant,
    last_seen: Instant,
}

impl History {
    /// Each position comes with when it was first seen and last seen.
    pub(super) fn of(system: Option<i64>, samples: impl Iterator<Item = (u64, Instant, Instant)>) -> Self {
        let sample = |(position, first_seen, last_seen)| Sample { position, first_seen, last_seen };
        let mut samples: Vec<_> = samples.take(MAX_SAMPLES).map(sample).collect();
        samples.sort_by_key(|sample| sample.position);
        Self { system, samples: samples.into() }
    }

    pub(super) fn samples(&self) -> (Option<i64>, impl Iterator<Item = (u64, Instant, Instant)>) {
        (
            self.system,
            self.samples.iter().map(|sample| (sample.position, sample.first_seen, sample.last_seen)),
        )
    }

    pub(super) fn record(&mut self, primary: &Reading) {
        let (Some(position), now) = (primary.position, primary.asked) else { return };
        if self.is_foreign(primary) {
            self.samples.clear();
        }
        self.system = primary.identity.system;
        // A failover may lose the end of the WAL.
        self.samples.truncate(self.samples.partition_point(|sample| sample.position <= position));
        match self.samples.back_mut() {
            Some(last) if last.position == position => last.last_seen = now,
            _ => self.samples.push_back(Sample { position, first_seen: now, last_seen: now }),
        }
        if self.samples.len() > MAX_SAMPLES {
            self.samples.pop_front();
        }
    }

    fn is_foreign(&self, reading: &Reading) -> bool {
        self.system.zip(reading.identity.system).is_some_and(|(ours, theirs)| ours != theirs)
    }

    pub(super) fn lag_of(&self, now: Instant, standby: &Reading, interval: Duration) -> Lag {
        let Some(replayed) = standby.position else {
            return Lag::unknown("it does not show its WAL position");
        };
        if self.samples.is_empty() {
            return Lag::unknown("no primary of the list has shown its WAL position");
        } else if self.is_foreign(standby) {
            return Lag::unknown("it is no standby of the listed primary");
        }
        // Between commits only whole pages are flushed, so an idle primary may rest in the middle of a record.
        let ends_in_torn_record = |position: u64| {
            position.is_multiple_of(WAL_PAGE_BYTES)
                && standby.received >= Some(position)
                && position - replayed <= LONG_RECORD_BYTES
        };
        let reached = self.samples.partition_point(|sample| sample.position <= replayed);
        let torn = self.samples.range(reached..).take_while(|sample| ends_in_torn_record(sample.position));
        let reached = reached + torn.count();
        let fresh_since = now.before(interval * FRESH_INTERVALS);
        let seen = standby.asked.max(fresh_since);
        match (reached.checked_sub(1).map(|last| &self.samples[last]), self.samples.get(reached)) {
            (Some(had), None) if had.last_seen >= fresh_since => Lag::Known(Duration::ZERO),
            (Some(had), None) => {
                Lag::Unknown { at_most: Some(now - had.last_seen), cause: "no primary is in sight".into() }
            }
            // While the primary was out of sight, it may have written at any time.
            (Some(had), Some(lacks)) => Lag::Known(seen - lacks.first_seen.min(had.last_seen + interval)),
            (None, lacks) => match lacks.zip(standby.replay_age) {
                Some((lacks, age)) => Lag::Known(age.max(seen - lacks.first_seen)),
                None => Lag::unknown("it has been behind for as long as it has been watched"),
            },
        }
    }
}
