//! Following the few SQL statements that change what the relay knows: DEALLOCATE, DISCARD and RESET.
//!
//! The text says that one may run, and so the requests behind it wait. The command tags say that it has.

use std::collections::VecDeque;

use super::incoming::Incoming;
use super::ledger::{Ledger, Serial};
use super::restore::Restore;
use crate::handover::records;
use crate::sql::{self, Dialect, Effect, Scanner, Step};

/// The most statements, and the most portals, whose steps are remembered. The oldest make way.
const MAX_LISTED: usize = 256;

/// The serial of a Parse or Close, and the steps that it gives to a name.
type Change = (Serial, Box<[u8]>, Vec<Step>);

#[derive(Debug, Default)]
pub(super) struct Watch {
    /// Only where statements do not follow their client, which otherwise know their own steps.
    statements: Listing,
    /// To `statements`, not yet confirmed.
    changes: VecDeque<Change>,
    portals: Listing,
    /// Reads a Query that is too long to wait for.
    scanner: Option<(Serial, Box<Scanner>)>,
    running: Option<Running>,
    pub(super) restore: Restore,
}

#[derive(Debug, Default)]
struct Listing(Vec<(Box<[u8]>, Vec<Step>)>);

impl Listing {
    fn get(&self, wanted: &[u8]) -> &[Step] {
        self.0.iter().find(|(name, _)| **name == *wanted).map_or(&[], |(_, steps)| steps)
    }

    fn set(&mut self, changed: &[u8], steps: Vec<Step>) {
        self.0.retain(|(name, _)| **name != *changed);
        if !steps.is_empty() {
            self.0.drain(..self.0.len().saturating_sub(MAX_LISTED - 1));
            self.0.push((changed.into(), steps));
        }
    }
}

#[derive(Debug)]
struct Running {
    serial: Serial,
    steps: Vec<Step>,
    /// How many of its tags were of the kinds that ordinals count.
    counted: u32,
}

impl Watch {
    /// Between transactions.
    pub(super) fn into_record(mut self) -> Vec<(records::Bytes, Vec<records::Step>)> {
        self.rest();
        self.statements
            .0
            .into_iter()
            .map(|(name, steps)| (name.into(), steps.iter().map(Step::record).collect()))
            .collect()
    }

    pub(super) fn restore(record: Vec<(records::Bytes, Vec<records::Step>)>) -> Option<Box<Self>> {
        let mut watch = None::<Box<Self>>;
        for (name, steps) in record {
            watch
                .get_or_insert_default()
                .statements
                .set(&name, steps.into_iter().map(Step::restore).collect());
        }
        watch
    }

    /// `None` while that hangs on an earlier batch.
    pub(super) fn steps_of_statement(&mut self, name: &[u8], ledger: &Ledger) -> Option<&[Step]> {
        self.confirm_before(ledger.first_serial());
        match self.change_to(name) {
            Some((serial, _, steps)) => ledger.is_in_open_batch(*serial).then_some(steps),
            None => Some(self.statements.get(name)),
        }
    }

    pub(super) fn steps_of_portal(&self, name: &[u8]) -> &[Step] {
        self.portals.get(name)
    }

    /// The next request is a Parse or, with no steps, a Close. It counts once the server has confirmed it.
    pub(super) fn redefine(&mut self, name: &[u8], steps: Vec<Step>, ledger: &Ledger) {
        self.confirm_before(ledger.first_serial());
        let is_known = !self.statements.get(name).is_empty() || self.change_to(name).is_some();
        if is_known || !steps.is_empty() {
            self.changes.push_back((ledger.next_serial(), name.into(), steps));
        }
    }

    fn change_to(&self, wanted: &[u8]) -> Option<&Change> {
        self.changes.iter().rev().find(|(_, name, _)| **name == *wanted)
    }

    fn confirm_before(&mut self, end: Serial) {
        while let Some((_, name, steps)) = self.changes.pop_front_if(|(serial, ..)| *serial < end) {
            self.statements.set(&name, steps);
        }
    }

    /// After an error, drops the changes of the request that failed and of all up to `next`, which are skipped.
    pub(super) fn abandon(&mut self, failed: Serial, next: Serial) {
        self.confirm_before(failed);
        self.changes.retain(|(serial, ..)| *serial >= next);
    }

    pub(super) fn bound(&mut self, portal: &[u8], steps: Vec<Step>) {
        self.portals.set(portal, steps);
    }

    pub(super) fn start_scanning(&mut self, serial: Serial, query: &Incoming<'_>, dialect: Dialect) {
        let mut scanner = Scanner::new(dialect);
        scanner.feed(query.body);
        self.scanner = Some((serial, Box::new(scanner)));
    }

    /// Reads on in a long Query, if one is passing. Returns its steps at its end.
    pub(super) fn scan(&mut self, bytes: &[u8], is_last: bool) -> Option<(Serial, Vec<Step>)> {
        self.scanner.as_mut()?.1.feed(bytes);
        self.scanner.take_if(|_| is_last).map(|(serial, scanner)| (serial, scanner.finish()))
    }

    pub(super) fn start(&mut self, serial: Serial, steps: Vec<Step>) {
        self.running = Some(Running { serial, steps, counted: 0 });
    }

    pub(super) fn is_running(&self, ledger: &Ledger) -> bool {
        self.running.as_ref().is_some_and(|running| running.serial >= ledger.first_serial())
    }

    /// The effects of the command that has just completed, as part of the request with this serial.
    pub(super) fn completed(&mut self, serial: Serial, command: &[u8]) -> Vec<Effect> {
        let Some(running) = self.running.as_mut().filter(|running| running.serial == serial) else {
            return Vec::new();
        };
        let ordinal = running.counted;
        running.counted += u32::from(sql::is_counted(command));
        let fits = |effect: &Effect| match effect {
            Effect::Set(_) => command == b"SET",
            Effect::Reset { .. } => matches!(command, b"SET" | b"RESET"),
            Effect::ResetAll => command == b"RESET",
            Effect::DiscardAll => command == b"DISCARD ALL",
            Effect::Deallocate(_) => command == b"DEALLOCATE",
            Effect::DeallocateAll | Effect::Hint(_) => false,
        };
        let steps = running.steps.iter().filter(|step| step.ordinal == ordinal && fits(&step.effect));
        steps.map(|step| step.effect.clone()).collect()
    }

    /// Nothing is owed and no transaction is open. Returns whether there is nothing left to remember.
    pub(super) fn rest(&mut self) -> bool {
        self.portals.0.clear();
        for (_, name, steps) in std::mem::take(&mut self.changes) {
            self.statements.set(&name, steps);
        }
        self.statements.0.is_empty() && self.scanner.is_none()
    }
}
