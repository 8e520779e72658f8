//! The `LISTEN` and `UNLISTEN` of a transaction, and which of them its savepoints leave standing.
//!
//! A request's text says what may run, and the command tags say what has.

use std::collections::VecDeque;

use super::channels::{Channel, MAX_CHANNELS};
use crate::mutant::planted;
use crate::relay::ledger::Serial;
use crate::sql::Turn;

/// Of changes that have not committed, and of the savepoints behind them.
const MAX_LISTED: usize = 2 * MAX_CHANNELS;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Change {
    Listen(Channel),
    Unlisten(Option<Channel>),
}

#[derive(Debug, Default)]
pub(super) struct Changes {
    /// These two go by the request that has them, until their tags come.
    sent: VecDeque<(Serial, Change)>,
    turns: VecDeque<(Serial, Turn)>,
    run: Vec<Change>,
    /// Those since the first change, each with how many changes are older.
    savepoints: Vec<(Box<[u8]>, usize)>,
    /// After an error, the end of the transaction alone commits nothing.
    has_failed: bool,
    /// What the unnamed statement is, and the portal that was bound last.
    pub(super) parsed: Option<Turn>,
    pub(super) bound: Option<(Box<[u8]>, Turn)>,
}

impl Changes {
    pub(super) fn is_empty(&self) -> bool {
        self.sent.is_empty() && self.run.is_empty()
    }

    pub(super) fn has_room_for(&self, changes: usize) -> bool {
        self.sent.len() + self.run.len() + changes <= MAX_LISTED
    }

    pub(super) fn send(&mut self, serial: Serial, change: Change) {
        self.sent.push_back((serial, change));
    }

    pub(super) fn send_turns(&mut self, serial: Serial, turns: Vec<Turn>) {
        if self.turns.len() + turns.len() <= MAX_LISTED {
            self.turns.extend(turns.into_iter().map(|turn| (serial, turn)));
        }
    }

    pub(super) fn uncommitted(&self) -> impl Iterator<Item = &Change> {
        self.run.iter()
    }

    /// Those that the end of the transaction would commit.
    pub(super) fn standing(&self) -> impl Iterator<Item = &Change> {
        self.run.iter().filter(|_| !self.has_failed)
    }

    /// Takes in a `LISTEN` or `UNLISTEN` that has run. Returns whether it was foreseen.
    pub(super) fn changed(&mut self, serial: Serial, is_listen: bool) -> bool {
        self.forget_before(serial);
        let fits = |(sent, change): &mut (Serial, Change)| {
            *sent == serial && matches!(change, Change::Listen(_)) == is_listen
        };
        let Some((_, change)) = self.sent.pop_front_if(fits) else { return false };
        self.has_failed &= !self.run.is_empty();
        self.run.push(change);
        true
    }

    /// Takes in the tag of any other command, and returns what it has committed.
    pub(super) fn completed(&mut self, serial: Serial, command: &[u8]) -> Vec<Change> {
        self.forget_before(serial);
        let fits = |(sent, turn): &mut (Serial, Turn)| {
            *sent == serial
                && matches!(
                    (command, turn),
                    (b"SAVEPOINT", Turn::Savepoint(_))
                        | (b"RELEASE", Turn::Release(_))
                        | (b"ROLLBACK", Turn::RollBackTo(_) | Turn::RollBack | Turn::Commit)
                        | (b"COMMIT", Turn::Commit)
                )
        };
        match (command, self.turns.pop_front_if(fits).map(|(_, turn)| turn)) {
            (b"COMMIT", _) => return self.end(),
            (b"ROLLBACK", _) if planted!(KeepRolledBackListen) => {}
            (_, Some(Turn::RollBack | Turn::Commit)) => drop(self.end()),
            (_, Some(Turn::Savepoint(name))) => self.save(name),
            (_, Some(Turn::Release(name))) => self.savepoints.truncate(self.find(&name).unwrap_or(0)),
            (_, Some(Turn::RollBackTo(name))) => self.roll_back_to(self.find(&name)),
            // Where the text was not seen, the newest savepoint is the best guess.
            (b"SAVEPOINT", None) => self.save(Box::default()),
            (b"RELEASE", None) => drop(self.savepoints.pop()),
            (b"ROLLBACK", None) => {
                self.roll_back_to(self.savepoints.len().checked_sub(1));
                self.fail();
            }
            _ => {}
        }
        Vec::new()
    }

    pub(super) fn fail(&mut self) {
        self.has_failed = true;
    }

    /// The server is outside any transaction. Returns what has committed.
    pub(super) fn idle(&mut self, next: Serial) -> Vec<Change> {
        self.forget_before(next);
        let has_failed = self.has_failed;
        Some(self.end()).filter(|_| !has_failed).unwrap_or_default()
    }

    fn end(&mut self) -> Vec<Change> {
        (self.savepoints, self.has_failed) = (Vec::new(), false);
        std::mem::take(&mut self.run)
    }

    fn forget_before(&mut self, serial: Serial) {
        while self.sent.pop_front_if(|(sent, _)| *sent < serial).is_some() {}
        while self.turns.pop_front_if(|(sent, _)| *sent < serial).is_some() {}
    }

    /// Past the limit, the newest stands for all that could not be listed.
    fn save(&mut self, name: Box<[u8]>) {
        if self.savepoints.len() == MAX_LISTED {
            self.savepoints[MAX_LISTED - 1] = (Box::default(), self.run.len());
        } else if !self.run.is_empty() {
            self.savepoints.push((name, self.run.len()));
        }
    }

    /// `None` for one that is older than all changes.
    fn find(&self, wanted: &[u8]) -> Option<usize> {
        let named = |wanted: &[u8]| self.savepoints.iter().rposition(|(name, _)| **name == *wanted);
        named(wanted).or_else(|| named(b""))
    }

    fn roll_back_to(&mut self, savepoint: Option<usize>) {
        self.run.truncate(savepoint.map_or(0, |at| self.savepoints[at].1));
        self.savepoints.truncate(savepoint.map_or(0, |at| at + 1));
    }
}
