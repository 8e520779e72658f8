//! Following the few SQL statements that change what the relay knows: DEALLOCATE, DISCARD and RESET.
//!
//! The text says that one may run, and so the requests behind it wait. The command tags say that it has.

use super::incoming::Incoming;
use super::ledger::{Ledger, Serial};
use super::restore::Restore;
use crate::sql::{self, Dialect, Effect, Scanner, Step};

/// The most statements, and the most portals, whose steps are remembered. The oldest make way.
const MAX_LISTED: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Watch {
    /// Only where statements do not follow their client, which otherwise know their own steps.
    statements: Listing,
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
    pub(super) fn steps_of_statement(&self, name: &[u8]) -> &[Step] {
        self.statements.get(name)
    }

    pub(super) fn steps_of_portal(&self, name: &[u8]) -> &[Step] {
        self.portals.get(name)
    }

    /// A Parse of a name that is taken fails. Steps that are kept in error cost only a wait, as no tag fits them.
    pub(super) fn parsed(&mut self, name: &[u8], steps: Vec<Step>) {
        if name.is_empty() || !steps.is_empty() {
            self.statements.set(name, steps);
        }
    }

    pub(super) fn closed(&mut self, name: &[u8]) {
        self.statements.set(name, Vec::new());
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
            Effect::DeallocateAll => false,
        };
        let steps = running.steps.iter().filter(|step| step.ordinal == ordinal && fits(&step.effect));
        steps.map(|step| step.effect.clone()).collect()
    }

    /// Nothing is owed and no transaction is open. Returns whether there is nothing left to remember.
    pub(super) fn rest(&mut self) -> bool {
        self.portals.0.clear();
        self.statements.0.is_empty() && self.scanner.is_none()
    }
}
