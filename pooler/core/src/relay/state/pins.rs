//! Sets of pins, and the count of a pool's pinned servers over all workers.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::mutant::planted;
use crate::sql::Pin;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Pins(u8);

impl Pins {
    pub(crate) fn has(self, pin: Pin) -> bool {
        self.0 & 1 << pin as u8 != 0
    }

    pub(crate) fn set(&mut self, pin: Pin, is_on: bool) {
        self.0 = self.0 & !(1 << pin as u8) | u8::from(is_on) << pin as u8;
    }

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Pin> {
        Pin::ALL.into_iter().filter(move |&pin| self.has(pin))
    }

    /// Parted by commas.
    pub(crate) fn labels(self) -> String {
        self.iter().map(Pin::label).collect::<Vec<_>>().join(",")
    }
}

/// Set in a gauge's count, so that no place is taken between the count's reading and the freeze.
const FROZEN: u32 = 1 << 31;

/// It changes only when a pin begins or ends, and so never for an ordinary query.
#[derive(Debug, Default)]
pub(crate) struct PinGauge {
    held: AtomicU32,
    /// 0 means no limit.
    max: AtomicU32,
}

/// One place under `max_pinned_connections`, until this is dropped.
#[derive(Debug)]
pub(crate) struct Slot(Arc<PinGauge>);

/// Or else the limit that has been reached.
pub(crate) type Grant = Result<Slot, u32>;

impl PinGauge {
    pub(crate) fn set_max(&self, max: u32) {
        self.max.store(max, Relaxed);
    }

    pub(crate) fn held(&self) -> u32 {
        self.held.load(Relaxed) & !FROZEN
    }

    /// Leaves the decisions to another process. Returns the places that are taken, or 0 if it was frozen already.
    pub(crate) fn freeze(&self) -> u32 {
        Some(self.held.fetch_or(FROZEN, Relaxed)).filter(|held| held & FROZEN == 0).unwrap_or(0)
    }

    pub(crate) fn thaw(&self) {
        self.held.fetch_and(!FROZEN, Relaxed);
    }

    /// `None` while it is frozen.
    pub(crate) fn try_take(self: &Arc<Self>) -> Option<Grant> {
        let max = self.max.load(Relaxed);
        let has_room = |held| held & FROZEN == 0 && (max == 0 || held < max || planted!(IgnorePinLimit));
        match self.held.fetch_update(Relaxed, Relaxed, |held| has_room(held).then(|| held + 1)) {
            Ok(_) => Some(Ok(Slot(self.clone()))),
            Err(held) => (held & FROZEN == 0).then_some(Err(max)),
        }
    }

    /// For state that is on the server already, where a pin is the only safe course, or for a place that another
    /// process has granted.
    pub(crate) fn take(self: &Arc<Self>) -> Slot {
        self.held.fetch_add(1, Relaxed);
        Slot(self.clone())
    }
}

impl Slot {
    pub(crate) fn is_of(&self, gauge: &Arc<PinGauge>) -> bool {
        Arc::ptr_eq(&self.0, gauge)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.held.fetch_sub(1, Relaxed);
    }
}
