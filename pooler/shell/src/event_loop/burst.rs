//! Short writes that wait for the end of a turn, or for enough company.
//!
//! Made one after the other, they find the kernel's send path in the processor's caches, and wake each peer once.

use std::ops::Range;

use pgshoal_core::ConnId;

/// The first write waits for at most this many others to be decided, which takes microseconds each.
const MAX_WRITES: usize = 64;
/// A longer write gains less than its copy would cost.
const MAX_WRITE_BYTES: usize = 1024;

pub(super) struct Burst {
    writes: Vec<(ConnId, Range<usize>)>,
    bytes: Vec<u8>,
}

impl Burst {
    pub(super) fn new() -> Self {
        Self {
            writes: Vec::with_capacity(MAX_WRITES),
            bytes: Vec::with_capacity(MAX_WRITES * MAX_WRITE_BYTES),
        }
    }

    /// False if the write has to be made now, behind those that are in here.
    #[inline]
    pub(super) fn try_add(&mut self, id: ConnId, bytes: &[u8]) -> bool {
        let fits = bytes.len() <= MAX_WRITE_BYTES && self.writes.len() < MAX_WRITES;
        if fits {
            self.writes.push((id, self.bytes.len()..self.bytes.len() + bytes.len()));
            self.bytes.extend_from_slice(bytes);
        }
        fits
    }

    #[inline]
    pub(super) fn drain(&mut self, mut write: impl FnMut(ConnId, &[u8])) {
        self.writes.drain(..).for_each(|(id, range)| write(id, &self.bytes[range]));
        self.bytes.clear();
    }
}
