//! The channels of a client that listens through its pool's shared connection.
//!
//! That connection subscribes before the client's `LISTEN` is passed on, so that nothing is missed. The command
//! tags then tell whether it has committed, and until that is known its notifications are held back.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::changes::{Change, Changes};
use crate::relay::ledger::Serial;

pub(crate) type Channel = Box<[u8]>;

/// Of one client.
pub(super) const MAX_CHANNELS: usize = 4096;
/// Notifications that wait for a transaction to end, or for their client to read.
const MAX_BACKLOG_BYTES: usize = 4 << 20;

#[derive(Debug, Default)]
pub(crate) struct Channels {
    committed: BTreeSet<Channel>,
    /// Those for which its worker has it down, which are the committed ones and those that may become so.
    pub(crate) enrolled: BTreeSet<Channel>,
    /// The shared connection has confirmed one of them.
    pub(crate) is_connected: bool,
    pub(super) changes: Changes,
    backlog: VecDeque<Arc<Notification>>,
    backlog_bytes: usize,
    /// It came from another process, and had those up to this number then.
    had_until: u64,
}

#[derive(Debug)]
pub(crate) struct Notification {
    pub(crate) channel: Channel,
    /// The whole message.
    pub(crate) bytes: Box<[u8]>,
    /// Counts from 1 on the worker of its hub.
    pub(crate) number: u64,
}

impl Channels {
    pub(super) fn is_unused(&self) -> bool {
        self.enrolled.is_empty() && self.changes.is_empty()
    }

    /// A `LISTEN` has run, and its transaction is open.
    pub(super) fn is_tentative(&self) -> bool {
        let is_new =
            |change: &Change| matches!(change, Change::Listen(channel) if !self.committed.contains(channel));
        self.changes.uncommitted().any(is_new)
    }

    /// For the end of a transaction, when its changes have taken effect and no reply may have said so yet.
    pub(super) fn includes(&self, channel: &[u8]) -> bool {
        self.changes.standing().fold(self.committed.contains(channel), |is_in, change| match change {
            Change::Listen(named) => is_in || **named == *channel,
            Change::Unlisten(named) => is_in && named.as_deref().is_some_and(|named| named != channel),
        })
    }

    /// Returns false for a `LISTEN` or `UNLISTEN` that was not foreseen.
    pub(super) fn completed(&mut self, serial: Serial, command: &[u8]) -> bool {
        match command {
            b"LISTEN" | b"UNLISTEN" => return self.changes.changed(serial, command == b"LISTEN"),
            b"DISCARD ALL" => self.committed.clear(),
            _ => {
                let changes = self.changes.completed(serial, command);
                self.commit(changes);
            }
        }
        true
    }

    /// The server is outside any transaction.
    pub(super) fn idle(&mut self, next: Serial) {
        let changes = self.changes.idle(next);
        self.commit(changes);
    }

    fn commit(&mut self, changes: Vec<Change>) {
        for change in changes {
            match change {
                Change::Listen(channel) => _ = self.committed.insert(channel),
                Change::Unlisten(Some(channel)) => _ = self.committed.remove(&channel),
                Change::Unlisten(None) => self.committed.clear(),
            }
        }
    }

    pub(super) fn has_surplus(&self) -> bool {
        self.enrolled.len() > self.committed.len()
    }

    /// Between transactions, strikes off the channels that it does not listen to, and returns them.
    pub(crate) fn take_surplus(&mut self) -> Vec<Channel> {
        self.is_connected &= !self.committed.is_empty();
        self.enrolled.extract_if(.., |channel| !self.committed.contains(channel)).collect()
    }

    /// Strikes off all channels, and returns them. What has come can still be delivered.
    pub(crate) fn take_all(&mut self) -> Vec<Channel> {
        self.is_connected = false;
        std::mem::take(&mut self.enrolled).into_iter().collect()
    }

    /// Returns false if the client has fallen too far behind.
    pub(crate) fn hold(&mut self, notification: &Arc<Notification>) -> bool {
        if notification.number <= self.had_until {
            return true;
        }
        self.backlog_bytes += notification.bytes.len();
        self.backlog.push_back(notification.clone());
        self.backlog_bytes <= MAX_BACKLOG_BYTES
    }

    /// No change is under way, or waits to be made known.
    pub(super) fn is_settled(&self) -> bool {
        self.changes.is_empty() && !self.has_surplus()
    }

    pub(super) fn into_parts(self) -> (BTreeSet<Channel>, VecDeque<Arc<Notification>>) {
        (self.committed, self.backlog)
    }

    /// For a client that comes from another process.
    pub(super) fn resume(&mut self, channels: BTreeSet<Channel>) {
        (self.is_connected, self.enrolled, self.committed) =
            (!channels.is_empty(), channels.clone(), channels);
    }

    /// Takes all that were meant for it up to the number `last`. Returns false if it has fallen too far behind.
    pub(crate) fn catch_up(&mut self, missed: &[Arc<Notification>], last: u64) -> bool {
        let has_room = missed.iter().all(|notification| self.hold(notification));
        self.had_until = last;
        has_room
    }

    pub(crate) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// For when no commit can be on its way: what has come for other channels is older than their `LISTEN`.
    pub(super) fn drop_premature(&mut self) {
        self.backlog.retain(|held| self.committed.contains(&held.channel));
        self.backlog_bytes = self.backlog.iter().map(|held| held.bytes.len()).sum();
    }

    /// Between transactions.
    pub(crate) fn deliver(&mut self, out: &mut Vec<u8>) {
        self.drop_premature();
        self.backlog.drain(..).for_each(|held| out.extend_from_slice(&held.bytes));
        self.backlog.shrink_to(4);
        self.backlog_bytes = 0;
    }
}
