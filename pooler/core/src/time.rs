//! Time as an argument, and the set of deadlines that each core keeps.

use std::collections::BTreeSet;
use std::ops::{Add, Sub};
use std::time::Duration;

/// A moment on a node's monotonic clock. All workers of a node share its origin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(u64);

impl Instant {
    pub(crate) const ORIGIN: Self = Self(0);

    #[inline]
    pub fn after_origin(elapsed: Duration) -> Self {
        Self(u64::try_from(elapsed.as_nanos()).unwrap_or(u64::MAX))
    }

    /// No earlier than the origin.
    pub(crate) fn before(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(Self::after_origin(span).0))
    }

    pub(crate) fn nanos(self) -> u64 {
        self.0
    }

    pub(crate) fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub fn since_origin(self) -> Duration {
        Duration::from_nanos(self.0)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(Self::after_origin(span).0))
    }
}

/// Zero if `earlier` is in fact later: another worker may have read the clock after us.
impl Sub for Instant {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// The earlier of two deadlines, where `None` is never.
#[inline]
pub(crate) fn earliest(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}

/// Deadlines by owner. Each owner keeps its own entry's time, in the `armed` slot that it passes in.
pub(crate) struct Timers<K>(BTreeSet<(Instant, K)>);

impl<K: Ord + Copy> Timers<K> {
    pub(crate) fn new() -> Self {
        Self(BTreeSet::new())
    }

    pub(crate) fn set(&mut self, owner: K, armed: &mut Option<Instant>, deadline: Option<Instant>) {
        if let Some(old) = std::mem::replace(armed, deadline) {
            self.0.remove(&(old, owner));
        }
        self.0.extend(deadline.map(|deadline| (deadline, owner)));
    }

    /// Only ever makes a deadline earlier, so that a busy owner costs one comparison. It must put up with
    /// being woken early.
    #[inline]
    pub(crate) fn wake_by(&mut self, owner: K, armed: &mut Option<Instant>, deadline: Option<Instant>) {
        if earliest(*armed, deadline) != *armed {
            self.set(owner, armed, deadline);
        }
    }

    #[inline]
    pub(crate) fn next(&self) -> Option<Instant> {
        self.0.first().map(|&(deadline, _)| deadline)
    }

    /// The caller clears the owner's `armed` slot.
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<K> {
        self.next().filter(|&deadline| deadline <= now)?;
        self.0.pop_first().map(|(_, owner)| owner)
    }
}
