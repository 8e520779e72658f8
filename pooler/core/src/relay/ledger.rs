//! The replies that a client is owed, in order. It alone says when a server may be released.
//!
//! The rules are those of "Message Flow" in the PostgreSQL manual, checked against versions 15 and 18.

use std::collections::VecDeque;

use crate::mutant::planted;
use crate::wire::WireError;

/// Above this a client is not read. One read may add to it.
pub(super) const MAX_ENTRIES: usize = 16_384;
/// Entries that an idle client's ledger keeps room for.
const RETAINED_ENTRIES: usize = 32;

/// A client message that the server will act on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Request {
    Parse,
    Bind,
    Describe,
    Execute,
    Close,
    Sync,
    Query,
    FunctionCall,
    /// A Flush with a body, which can only fail.
    BadFlush,
    /// CopyDone or CopyFail. It is owed nothing, but marks where the server stops ignoring Sync.
    CopyEnd,
}

impl Request {
    pub(super) fn owes_ready(self) -> bool {
        matches!(self, Self::Sync | Self::Query | Self::FunctionCall)
    }
}

/// What becomes of a message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Fate {
    #[default]
    Forward,
    Drop,
}

/// Who sent a request, and so who hears its replies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Client,
    /// Ours, inside a batch of the client's. The client hears only an error, which fails its batch.
    Own,
    /// Ours, in a batch of our own.
    Aside,
    /// Ours, behind a COPY.
    Fence,
}

/// The place of a request among all that were sent for one client.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Serial(u64);

impl Serial {
    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) serial: Serial,
    pub(super) request: Request,
    pub(super) origin: Origin,
    /// The id of the statement whose name was replaced, or 0.
    pub(super) subject: u32,
}

/// Empty space for entries. A server keeps it for its clients, so that an idle one needs none.
#[derive(Debug, Default)]
pub(super) struct Room(VecDeque<Entry>);

impl Entry {
    #[inline]
    fn fate_of_replies(&self) -> Fate {
        match self.origin {
            Origin::Client => Fate::Forward,
            Origin::Fence if planted!(ForwardFenceReplies) => Fate::Forward,
            _ => Fate::Drop,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Normal,
    /// An extended-protocol message failed, and the Sync that ends the skipping has not been sent.
    Skipping,
    CopyIn,
    /// A replication stream, which ends when the client has sent CopyDone.
    CopyBoth,
    /// A COPY failed with this many Syncs behind it. The server answers those that it had not yet read, and
    /// nothing tells how many those are. A fence behind the client's next Sync will.
    Doubt(u32),
    /// The first entry is a fence: any ReadyForQuery before its CloseComplete is the client's.
    Fenced,
    /// Other requests came before a fence could. Everything is forwarded and the server is never reused.
    Blind,
}

/// What the caller must do after forwarding a request.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub(super) enum FollowUp {
    Nothing,
    /// Send a Close and a Sync of our own. They are already in the ledger.
    Fence,
}

/// What a server may still have to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Backlog {
    Nothing,
    /// One Query or batch.
    OneRequest,
    /// More SQL waits behind the first ReadyForQuery.
    Pipeline,
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    entries: VecDeque<Entry>,
    next_serial: Serial,
    /// The first request behind the last Sync.
    batch_start: Serial,
    phase: Phase,
    /// The server may keep the replies to the last request to itself.
    is_unflushed: bool,
    /// The server has answered extended-protocol messages since its last ReadyForQuery.
    batch_open: bool,
    /// A Sync of ours has gone out in the middle of a batch of the client's, which has had no ReadyForQuery since.
    pub(super) has_split_batch: bool,
    in_transaction: bool,
    executed_since_sync: bool,
    we_executed_since_sync: bool,
    tainted: bool,
}

impl Ledger {
    #[inline]
    pub(super) fn request(&mut self, request: Request, subject: u32) -> FollowUp {
        let fence = match (self.phase, request) {
            (Phase::Doubt(_), Request::Sync) => {
                self.phase = Phase::Fenced;
                return self.push_fence();
            }
            (Phase::Blind, _) | (Phase::Doubt(_), Request::CopyEnd) => return FollowUp::Nothing,
            (Phase::Doubt(_), _) => {
                self.go_blind();
                return FollowUp::Nothing;
            }
            (Phase::Skipping, Request::Sync) => {
                self.phase = Phase::Normal;
                false
            }
            (Phase::Skipping, _) => return FollowUp::Nothing,
            (_, Request::Sync) => self.ends_with_synced_copy(),
            _ => false,
        };
        self.push(request, Origin::Client, subject);
        if fence { self.push_fence() } else { FollowUp::Nothing }
    }

    /// Enters a request as it is. For our own, [`Self::can_inject`] must hold.
    #[inline]
    pub(super) fn push(&mut self, request: Request, origin: Origin, subject: u32) -> Serial {
        let serial = self.next_serial;
        self.next_serial = serial.next();
        match request {
            Request::Execute if origin == Origin::Client => self.executed_since_sync = true,
            Request::Execute => self.we_executed_since_sync = true,
            Request::Sync => {
                (self.executed_since_sync, self.we_executed_since_sync) = (false, false);
                self.batch_start = self.next_serial;
            }
            // After this sequence PostgreSQL 18 can report "idle" with the transaction still open.
            Request::Query | Request::FunctionCall => self.tainted |= self.executed_since_sync,
            _ => {}
        }
        self.is_unflushed = !request.owes_ready();
        self.entries.push_back(Entry { serial, request, origin, subject });
        serial
    }

    /// Execute, one or more Syncs, the end of a COPY: as libpq sends it.
    fn ends_with_synced_copy(&self) -> bool {
        let mut tail = self.entries.iter().rev().map(|entry| entry.request);
        tail.next() == Some(Request::CopyEnd)
            && tail.next() == Some(Request::Sync)
            && tail.find(|&request| request != Request::Sync) == Some(Request::Execute)
    }

    fn push_fence(&mut self) -> FollowUp {
        self.push(Request::Close, Origin::Fence, 0);
        self.push(Request::Sync, Origin::Fence, 0);
        FollowUp::Fence
    }

    fn go_blind(&mut self) {
        tracing::warn!(
            "a client's replies cannot be counted after its COPY, so it keeps its server until it leaves"
        );
        self.phase = Phase::Blind;
        self.entries.clear();
    }

    /// Accounts for any server message but ReadyForQuery and the asynchronous ones.
    #[inline]
    pub(super) fn reply(&mut self, tag: u8) -> Result<Fate, WireError> {
        use Request::{Bind, Close, Describe, Execute, FunctionCall, Parse, Query};
        let Some(&entry @ Entry { request, .. }) = self.entries.front() else {
            return match (self.phase, tag) {
                (Phase::Blind, _) => Ok(Fate::Forward),
                // Only a FATAL comes unasked. The client has heard it, and stays to hear the end.
                (_, b'E') => {
                    self.phase = Phase::Blind;
                    Ok(Fate::Forward)
                }
                _ => Err(WireError::Unexpected(tag)),
            };
        };
        match (request, tag) {
            (Query | Execute, b'D' | b'd' | b'c' | b'H') | (Query, b'T' | b'I') => {}
            (Describe, b't') | (FunctionCall, b'V') => {}
            (Query | Execute, b'G') => {
                self.phase = Phase::CopyIn;
                self.give_up_on_syncs_in_copy();
            }
            (Query, b'W') => self.phase = Phase::CopyBoth,
            (Query | Execute, b'C') => {
                match self.phase {
                    Phase::CopyIn => self.finish_copy()?,
                    Phase::CopyBoth => self.phase = Phase::Normal,
                    _ => {}
                }
                if request == Execute {
                    self.settle_front();
                }
            }
            (Parse, b'1')
            | (Bind, b'2')
            | (Close, b'3')
            | (Describe, b'T' | b'n')
            | (Execute, b'I' | b's') => {
                self.settle_front();
            }
            (_, b'E') => {
                self.fail(request)?;
                return Ok(Fate::Forward);
            }
            _ => return Err(WireError::Unexpected(tag)),
        }
        Ok(entry.fate_of_replies())
    }

    #[inline]
    pub(super) fn ready(&mut self, status: u8) -> Result<Fate, WireError> {
        self.in_transaction = match status {
            b'I' => false,
            b'T' | b'E' => true,
            _ => return Err(WireError::Format),
        };
        let mut fate = Fate::Forward;
        match (self.phase, self.entries.front()) {
            (Phase::Blind | Phase::Fenced, _) => {}
            (Phase::Doubt(1), _) => self.phase = Phase::Normal,
            (Phase::Doubt(syncs), _) => self.phase = Phase::Doubt(syncs - 1),
            (Phase::Normal, Some(entry)) if entry.request.owes_ready() => {
                fate = entry.fate_of_replies();
                self.settle_front();
            }
            _ => return Err(WireError::Unexpected(b'Z')),
        }
        self.batch_open = false;
        self.has_split_batch &= fate != Fate::Forward;
        Ok(fate)
    }

    #[inline]
    fn settle_front(&mut self) {
        self.entries.pop_front();
        // Outside a COPY the server ignores these.
        while self.entries.front().is_some_and(|entry| entry.request == Request::CopyEnd) {
            self.entries.pop_front();
        }
        self.phase = Phase::Normal;
        self.batch_open = true;
    }

    fn syncs_inside_copy(&self) -> usize {
        self.entries.iter().skip(1).take_while(|entry| entry.request == Request::Sync).count()
    }

    /// A COPY that succeeded has read, and ignored, every Sync up to its end.
    fn finish_copy(&mut self) -> Result<(), WireError> {
        let end = 1 + self.syncs_inside_copy();
        if self.entries.get(end).is_none_or(|entry| entry.request != Request::CopyEnd) {
            return Err(WireError::Unexpected(b'C'));
        }
        self.entries.drain(1..=end);
        self.phase = Phase::Normal;
        Ok(())
    }

    fn fail(&mut self, failed: Request) -> Result<(), WireError> {
        if self.phase == Phase::CopyIn && self.syncs_inside_copy() > 0 {
            return self.doubt(failed);
        }
        self.phase = Phase::Normal;
        if failed.owes_ready() {
            return Ok(());
        }
        // The server drops everything up to Sync, even a simple Query.
        self.batch_open = true;
        match self.entries.iter().position(|entry| entry.request == Request::Sync) {
            Some(sync) => drop(self.entries.drain(..sync)),
            None => {
                self.entries.clear();
                self.phase = Phase::Skipping;
            }
        }
        Ok(())
    }

    fn doubt(&mut self, failed: Request) -> Result<(), WireError> {
        let syncs = self.syncs_inside_copy();
        let ignorable = |entry: &&Entry| matches!(entry.request, Request::Sync | Request::CopyEnd);
        let end = 1 + self.entries.iter().skip(1).take_while(ignorable).count();
        let is_sync = |entry: &Entry| entry.request == Request::Sync;
        self.batch_open = true;
        match (failed, self.entries.get(end)) {
            (Request::Execute, Some(next)) if next.origin == Origin::Fence => {
                self.entries.drain(..end);
                self.phase = Phase::Fenced;
            }
            (Request::Execute, None) if !self.entries.iter().skip(1 + syncs).any(is_sync) => {
                self.entries.clear();
                self.phase = Phase::Doubt(u32::try_from(syncs).unwrap_or(u32::MAX));
            }
            // The replies to later requests of ours could not be told from the client's.
            _ if self.entries.iter().any(|entry| entry.origin != Origin::Client) => {
                return Err(WireError::Ambiguous);
            }
            _ => self.go_blind(),
        }
        Ok(())
    }

    /// Syncs inside a COPY are answered by nothing, so a client that is paused for them would wait for good.
    #[inline]
    pub(super) fn give_up_on_syncs_in_copy(&mut self) {
        if self.is_full() && self.phase == Phase::CopyIn && 1 + self.syncs_inside_copy() == self.entries.len()
        {
            self.go_blind();
        }
    }

    pub(super) fn taint(&mut self) {
        self.tainted = true;
    }

    /// With no server: a batch was refused, and is dropped up to its Sync.
    pub(super) fn set_skipping(&mut self, skipping: bool) {
        self.phase = if skipping { Phase::Skipping } else { Phase::Normal };
    }

    #[inline]
    pub(super) fn first(&self) -> Option<Entry> {
        self.entries.front().copied()
    }

    /// All requests before this one have been answered or skipped.
    #[inline]
    pub(super) fn first_serial(&self) -> Serial {
        self.entries.front().map_or(self.next_serial, |entry| entry.serial)
    }

    #[inline]
    pub(super) fn next_serial(&self) -> Serial {
        self.next_serial
    }

    /// If that request fails, the next one is skipped.
    #[inline]
    pub(super) fn is_in_open_batch(&self, serial: Serial) -> bool {
        serial >= self.batch_start
    }

    /// A Sync now would end a batch of the client's.
    pub(super) fn has_open_batch(&self) -> bool {
        let mut requests = self.entries.iter().rev().map(|entry| entry.request);
        match requests
            .find(|request| !matches!(request, Request::Query | Request::FunctionCall | Request::CopyEnd))
        {
            Some(request) => request != Request::Sync,
            None => self.batch_open && self.entries.is_empty(),
        }
    }

    /// The open batch is a transaction to the server only because of statements of ours.
    #[inline]
    pub(super) fn have_only_we_executed(&self) -> bool {
        self.we_executed_since_sync && !self.executed_since_sync
    }

    /// The server will act on the next request, and its replies can be told from others.
    #[inline]
    pub(super) fn can_inject(&self) -> bool {
        !matches!(self.phase, Phase::Skipping | Phase::Doubt(_) | Phase::Blind)
    }

    pub(super) fn take_unflushed(&mut self) -> bool {
        std::mem::take(&mut self.is_unflushed)
    }

    /// Nothing more will come until the client has ended its COPY.
    pub(super) fn awaits_copy_data(&self) -> bool {
        matches!(self.phase, Phase::CopyIn | Phase::CopyBoth)
            && !self.entries.iter().rev().any(|entry| entry.request == Request::CopyEnd)
    }

    pub(super) fn is_skipping(&self) -> bool {
        self.phase == Phase::Skipping
    }

    /// Nothing is owed and no batch is open. A transaction block may be.
    #[inline]
    pub(super) fn is_settled(&self) -> bool {
        self.entries.is_empty() && self.phase == Phase::Normal && !self.batch_open
    }

    #[inline]
    pub(super) fn in_transaction(&self) -> bool {
        self.in_transaction
    }

    /// The server may be working on something, or waiting for COPY data.
    #[inline]
    pub(super) fn is_owed(&self) -> bool {
        !self.entries.is_empty() || self.phase == Phase::Blind
    }

    /// A ReadyForQuery will come even if the client sends nothing more.
    pub(super) fn awaits_ready(&self) -> bool {
        self.entries.iter().rev().any(|entry| entry.request.owes_ready()) && !self.awaits_copy_data()
    }

    /// The last request ended a batch, so all that is owed will come by itself.
    #[inline]
    pub(super) fn ends_at_ready(&self) -> bool {
        self.phase == Phase::Normal && self.entries.back().is_some_and(|entry| entry.request.owes_ready())
    }

    /// Nothing is owed but the end of the client's last request.
    pub(super) fn owes_only_ready(&self) -> bool {
        self.ends_at_ready() && self.entries.len() == 1 && self.entries[0].origin == Origin::Client
    }

    /// Whether SQL of the client's has been sent behind this request.
    pub(super) fn has_requests_after(&self, serial: Serial) -> bool {
        let runs_sql = |entry: &Entry| matches!(entry.request, Request::Execute | Request::Query);
        self.entries
            .iter()
            .any(|entry| entry.serial > serial && entry.origin == Origin::Client && runs_sql(entry))
    }

    pub(super) fn backlog(&self) -> Backlog {
        let requests =
            || self.entries.iter().filter(|entry| entry.origin == Origin::Client).map(|entry| entry.request);
        let runs_sql = |request| matches!(request, Request::Execute | Request::Query | Request::FunctionCall);
        if self.phase == Phase::Blind
            || requests().skip_while(|request| !request.owes_ready()).skip(1).any(runs_sql)
        {
            Backlog::Pipeline
        } else if self.entries.is_empty() {
            Backlog::Nothing
        } else {
            Backlog::OneRequest
        }
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.entries.len() > MAX_ENTRIES
    }

    #[inline]
    pub(super) fn borrow_room(&mut self, room: &mut Room) {
        if self.entries.capacity() == 0 {
            std::mem::swap(&mut self.entries, &mut room.0);
        }
    }

    #[inline]
    pub(super) fn return_room(&mut self, room: &mut Room) {
        if self.entries.is_empty() {
            room.0 = std::mem::take(&mut self.entries);
        }
    }

    /// Ends a checkout. Returns whether its server is unfit for anyone else.
    #[inline]
    pub(super) fn finish_checkout(&mut self) -> bool {
        if self.entries.capacity() > RETAINED_ENTRIES {
            self.entries = VecDeque::new();
        }
        (self.executed_since_sync, self.we_executed_since_sync) = (false, false);
        std::mem::take(&mut self.tainted)
    }
}
