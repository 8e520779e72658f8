//! Reading sockets, and giving the core what they had.
//!
//! A system call leaves little of the core in the processor's caches. So the sockets of a turn are read first, and
//! the core then takes their bytes in a row. No socket may leave the worker in between: see `Worker::may_part`.

use std::collections::VecDeque;
use std::task::Poll;

use pgshoal_core::{ConnId, Instant, Output};

use super::slots::Io;
use super::{EventLoop, READ_BYTES, Read};
use crate::platform::Platform;

/// Past either, what has been read is dealt with first.
const MAX_AHEAD: usize = 64;
const MAX_AHEAD_BYTES: usize = 16 * 1024;
/// The most that one socket gets done before the others have had their turn.
const READS_PER_TURN: usize = 4;

/// The kernel copies large reads markedly faster to the start of a cache line.
#[repr(align(64))]
struct Buffer([u8; MAX_AHEAD_BYTES + 2 * READ_BYTES]);

/// The room that a read takes up.
fn span(read: &Read) -> usize {
    read.length().next_multiple_of(align_of::<Buffer>())
}

pub(super) struct Intake {
    /// It has room for a whole read behind those that are ahead.
    buffer: Box<Buffer>,
    ahead: VecDeque<(ConnId, Read)>,
    ahead_bytes: usize,
    /// Where the bytes that the core was last given begin.
    lent_at: usize,
}

impl Intake {
    pub(super) fn new() -> Self {
        let buffer = Box::new(Buffer([0; _]));
        Self { buffer, ahead: VecDeque::with_capacity(MAX_AHEAD), ahead_bytes: 0, lent_at: 0 }
    }

    #[inline]
    fn room(&mut self) -> &mut [u8] {
        &mut self.buffer.0[self.ahead_bytes..][..READ_BYTES]
    }

    #[inline]
    pub(super) fn lent(&self) -> &[u8] {
        &self.buffer.0[self.lent_at..]
    }

    /// Whether this would take a socket away from bytes that were read from it.
    pub(super) fn would_be_lost_by(&self, output: &Output<'_>) -> bool {
        let is_ahead = |id: &ConnId| self.ahead.iter().any(|(ahead, _)| ahead == id);
        match output {
            Output::Move(id, ..) | Output::StartTls(id, _) => is_ahead(id),
            Output::HandOver(departure) => departure.conns().iter().any(is_ahead),
            _ => false,
        }
    }
}

impl<P: Platform> EventLoop<P> {
    /// False if there is more to do for this slot than to read it.
    #[inline]
    pub(super) fn try_read_ahead(&mut self, index: usize) -> bool {
        let Some(slot) = self.slots.at(index).filter(|_| !self.core.may_part()) else { return false };
        let Some((id, Io::Open(socket))) = &mut slot.tenant else { return false };
        if socket.needs_flush() {
            return false;
        }
        slot.source.bell.answer();
        let intake = &mut self.intake;
        if let Poll::Ready(read) = socket.poll_read(&mut slot.source.context(), intake.room()) {
            intake.ahead_bytes += span(&read);
            intake.ahead.push_back((*id, read));
        }
        if intake.ahead.len() == MAX_AHEAD || intake.ahead_bytes > MAX_AHEAD_BYTES {
            self.catch_up();
        }
        true
    }

    #[inline]
    pub(super) fn catch_up(&mut self) {
        if self.intake.ahead.is_empty() {
            return;
        }
        let (now, mut start) = (self.platform.now(), 0);
        while let Some((id, read)) = self.intake.ahead.pop_front() {
            let length = span(&read);
            // An earlier one may have made the core close it.
            if self.slots.socket(id).is_some() {
                self.hand_in(now, id, start, read);
                self.read_up_to(READS_PER_TURN - 1, now, id);
            }
            start += length;
        }
        self.intake.ahead_bytes = 0;
    }

    pub(super) fn read(&mut self, now: Instant, id: ConnId) {
        self.read_up_to(READS_PER_TURN, now, id);
    }

    /// After a short read tokio knows that the socket is empty, so the last poll makes no system call.
    #[inline]
    fn read_up_to(&mut self, reads: usize, now: Instant, id: ConnId) {
        for _ in 0..reads {
            let Some((socket, source)) = self.slots.socket(id) else { return };
            let Poll::Ready(read) = socket.poll_read(&mut source.context(), self.intake.room()) else {
                return;
            };
            self.hand_in(now, id, self.intake.ahead_bytes, read);
        }
        self.slots.at(id.index()).into_iter().for_each(|slot| slot.source.bell.ring());
    }

    #[inline]
    fn hand_in(&mut self, now: Instant, id: ConnId, start: usize, read: Read) {
        match read {
            Read::Bytes(length) => {
                self.intake.lent_at = start;
                self.core.handle_bytes(now, id, &self.intake.lent()[..length]);
            }
            Read::Eof => self.core.handle_eof(now, id),
            Read::Failed => {
                self.slots.remove(id);
                self.core.handle_reset(now, id);
            }
        }
        self.carry_out(now);
    }
}
