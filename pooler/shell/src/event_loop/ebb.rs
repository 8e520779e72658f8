//! When a crowd has left, and its memory is to be given back.

use std::time::Duration;

use pgshoal_core::Instant;

/// Fewer connections than this are not worth the trouble.
const SMALLEST_CROWD: usize = 64;
/// Lets the rest of the crowd leave too, and bounds how often the work is done.
const DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Ebb {
    /// The most connections since memory was last given back.
    peak: usize,
    due: Option<Instant>,
}

impl Ebb {
    #[inline]
    pub(super) fn observe(&mut self, connections: usize, now: impl FnOnce() -> Instant) {
        self.peak = self.peak.max(connections);
        if self.due.is_none() && self.peak - connections >= SMALLEST_CROWD.max(self.peak / 4) {
            self.due = Some(now() + DELAY);
        }
    }

    #[inline]
    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }

    pub(super) fn take_due(&mut self, now: Instant, connections: usize) -> bool {
        self.due.take_if(|due| *due <= now).inspect(|_| self.peak = connections).is_some()
    }
}
