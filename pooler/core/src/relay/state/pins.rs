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

/// It changes only when a pin begins or ends, and so never for an ordinary query.
#[derive(Debug, Default)]
pub(crate) struct PinGauge {
    held: AtomicU32,
    /// 0 means no limit.
    max: AtomicU32,
}

/// One place under `max_pinned_connections`, until this is dropped.
#[derive(Debug)]
pub(super) struct Slot(Arc<PinGauge>);

impl PinGauge {
    pub(crate) fn set_max(&self, max: u32) {
        self.max.store(max, Relaxed);
    }

    /// The error is the limit.
    pub(super) fn try_take(self: &Arc<Self>) -> Result<Slot, u32> {
        let max = self.max.load(Relaxed);
        let has_room = |held| max == 0 || held < max || planted!(IgnorePinLimit);
        self.held.fetch_update(Relaxed, Relaxed, |held| has_room(held).then(|| held + 1)).map_err(|_| max)?;
        Ok(Slot(self.clone()))
    }

    /// For state that is on the server already, where a pin is the only safe course.
    pub(super) fn take(self: &Arc<Self>) -> Slot {
        self.held.fetch_add(1, Relaxed);
        Slot(self.clone())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.held.fetch_sub(1, Relaxed);
    }
}
