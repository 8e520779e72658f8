//! Names for things that come and go. Where a slot is reused, a generation keeps a late event off its next
//! tenant.

/// A worker of this node, counted from 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub u16);

/// In a [`Seat`] these stand for the process that this one has replaced, and for the one that replaces it.
impl WorkerId {
    pub(crate) const OLDER: Self = Self(u16::MAX - 1);
    pub(crate) const NEWER: Self = Self(u16::MAX);

    pub(crate) fn is_abroad(self) -> bool {
        self >= Self::OLDER
    }
}

/// One socket of one worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId {
    pub(crate) index: u32,
    pub(crate) generation: u32,
}

impl ConnId {
    /// Small and dense, and shared with no other open connection of the worker.
    #[inline]
    pub fn index(self) -> usize {
        self.index as usize
    }
}

/// A socket as the rest of the node knows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seat {
    pub(crate) worker: WorkerId,
    pub(crate) conn: ConnId,
}

/// A pool, by the same name on every worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PoolId {
    pub(crate) index: u32,
    pub(crate) generation: u32,
}

impl PoolId {
    /// The one that has its listeners' hub.
    pub(crate) fn hub_worker(self, workers: u16) -> WorkerId {
        WorkerId((self.index % u32::from(workers)) as u16)
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.index as usize
    }
}

/// The right to hold one server connection, under every limit that applies to its pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Permit(pub(crate) u64);
