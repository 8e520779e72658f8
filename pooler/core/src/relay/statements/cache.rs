//! The statements that one server holds for its clients.
//!
//! Each Parse gets a new name, and enters here only when the server has confirmed it. An entry may leave at
//! any time: its name is closed before the next Parse.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Interner;
use super::allowance::Allowance;
use super::statement::Statement;
use crate::handover::records;
use crate::marks::{Mark, Marks};
use crate::mutant::planted;

const PREFIX: &[u8; 8] = b"pgshoal_";
const NAME_BYTES: usize = PREFIX.len() + 16;

/// The name of a statement on a server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::relay) struct ServerName(u64);

impl ServerName {
    #[inline]
    pub(in crate::relay) fn spelled(self) -> [u8; NAME_BYTES] {
        let mut name = [0; NAME_BYTES];
        let (prefix, digits) = name.split_at_mut(PREFIX.len());
        prefix.copy_from_slice(PREFIX);
        for (place, digit) in digits.iter_mut().rev().enumerate() {
            *digit = b"0123456789abcdef"[(self.0 >> (4 * place)) as usize & 0xf];
        }
        name
    }

    /// What comes before and after the first such name in `text`.
    pub(super) fn split(text: &[u8]) -> Option<(&[u8], &[u8])> {
        let is_name = |word: &[u8]| {
            word.strip_prefix(PREFIX).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
        };
        let start = text.windows(NAME_BYTES).position(is_name)?;
        Some((&text[..start], &text[start + NAME_BYTES..]))
    }
}

#[derive(Debug)]
struct Entry {
    statement: Arc<Statement>,
    name: ServerName,
    epoch: u64,
    last_used: u64,
}

#[derive(Debug)]
pub(crate) struct ServerStatements {
    pub(in crate::relay) allowance: Arc<Allowance>,
    by_key: BTreeMap<u64, Entry>,
    bytes: usize,
    uses: u64,
    uses_when_settled: u64,
    last_number: u64,
    /// Names that the server may still know, and that nobody will use.
    pub(super) dead: Vec<ServerName>,
    /// Empty statements that stood in for a client's, under the client's own name.
    pub(super) stand_ins: Vec<Box<[u8]>>,
    /// Changes whenever the server changes hands, and with it perhaps the unnamed statement.
    pub(super) tenure: u64,
}

impl ServerStatements {
    /// `random` keeps our names apart from any that a client chooses, and tenures from other servers'.
    pub(crate) fn new(allowance: Arc<Allowance>, random: u64) -> Self {
        Self {
            allowance,
            by_key: BTreeMap::new(),
            bytes: 0,
            uses: 0,
            uses_when_settled: 0,
            last_number: random,
            dead: Vec::new(),
            stand_ins: Vec::new(),
            tenure: random,
        }
    }

    pub(in crate::relay) fn into_record(self) -> records::ServerStatements {
        let mut entries: Vec<_> = self.by_key.into_values().collect();
        entries.sort_by_key(|entry| entry.last_used);
        records::ServerStatements {
            held: entries.iter().map(|entry| (entry.name.0, entry.statement.record(), entry.epoch)).collect(),
            dead: self.dead.iter().map(|name| name.0).collect(),
            stand_ins: self.stand_ins.into_iter().map(Into::into).collect(),
            last_name: self.last_number,
            tenure: self.tenure,
        }
    }

    pub(in crate::relay) fn restore(record: records::ServerStatements, interner: &mut Interner) -> Self {
        let mut statements = Self::new(interner.allowance.clone(), record.last_name);
        (statements.tenure, statements.dead) =
            (record.tenure, record.dead.into_iter().map(ServerName).collect());
        statements.stand_ins =
            record.stand_ins.into_iter().filter(|name| !name.contains(&0)).map(Into::into).collect();
        for (name, statement, epoch) in record.held {
            match statement.is_provisional {
                // It was filed by an id that its client no longer has.
                true => statements.dead.push(ServerName(name)),
                false => statements.insert(interner.restore(statement, 0), ServerName(name), epoch),
            }
        }
        statements.settle();
        statements
    }

    #[inline]
    pub(crate) fn change_hands(&mut self) {
        self.tenure = self.tenure.wrapping_add(1);
    }

    #[inline]
    pub(in crate::relay) fn has_stand_ins(&self) -> bool {
        !self.stand_ins.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.by_key.len()
    }

    pub(super) fn new_name(&mut self) -> ServerName {
        self.last_number = self.last_number.wrapping_add(1);
        ServerName(self.last_number)
    }

    /// Finds a statement like `wanted`, which then becomes that very one: the next look-up compares no text.
    #[inline]
    pub(super) fn find(&mut self, wanted: &mut Arc<Statement>, epoch: u64) -> Option<ServerName> {
        let entry = self.by_key.get_mut(&wanted.key).filter(|entry| entry.epoch >= epoch)?;
        if !Arc::ptr_eq(&entry.statement, wanted) {
            if !entry.statement.is_like(wanted) {
                return None;
            }
            // Always keeping the same one of two copies ends with a single copy for all clients and servers.
            match Arc::as_ptr(wanted) < Arc::as_ptr(&entry.statement) {
                true => entry.statement = wanted.clone(),
                false => *wanted = entry.statement.clone(),
            }
        }
        self.uses += 1;
        entry.last_used = self.uses;
        Some(entry.name)
    }

    pub(super) fn insert(&mut self, statement: Arc<Statement>, name: ServerName, epoch: u64) {
        self.remove(statement.key);
        self.uses += 1;
        self.bytes += statement.definition.weight();
        self.by_key.insert(statement.key, Entry { statement, name, epoch, last_used: self.uses });
    }

    pub(super) fn remove(&mut self, key: u64) -> Option<Arc<Statement>> {
        let Entry { statement, name, .. } = self.by_key.remove(&key)?;
        self.bytes -= statement.definition.weight();
        self.dead.push(name);
        Some(statement)
    }

    /// The server owes nothing, and has reported every change of its settings.
    #[inline]
    pub(in crate::relay) fn settle(&mut self) {
        self.uses_when_settled = self.uses;
    }

    /// The settings by which literals are read have changed. A statement that was used meanwhile may have been
    /// read again under them, as PostgreSQL does whenever a plan has become invalid.
    pub(in crate::relay) fn distrust_recent_literals(&mut self) {
        let is_suspect = |entry: &Entry| {
            entry.last_used > self.uses_when_settled && entry.statement.definition.has_literals
        };
        let suspects: Vec<_> =
            self.by_key.iter().filter(|(_, entry)| is_suspect(entry)).map(|(&key, _)| key).collect();
        suspects.into_iter().for_each(|key| drop(self.remove(key)));
    }

    /// Evicts until `count` more statements of `bytes` in all fit, or nothing is left.
    pub(super) fn make_room(&mut self, count: usize, bytes: usize, marks: &mut Marks) {
        while (self.by_key.len() + count > self.allowance.server_statements()
            || self.bytes + bytes > self.allowance.server_bytes())
            && !planted!(NeverEvictStatements)
            && let Some((&key, _)) = self.by_key.iter().min_by_key(|(_, entry)| entry.last_used)
        {
            marks.hit(Mark::StatementEvicted);
            self.remove(key);
        }
    }

    /// The server may have lost any of them.
    pub(super) fn distrust_all(&mut self) {
        self.dead.extend(std::mem::take(&mut self.by_key).into_values().map(|entry| entry.name));
        self.bytes = 0;
    }

    /// The server has dropped them all.
    pub(in crate::relay) fn clear(&mut self) {
        if !planted!(KeepDeallocatedStatements) {
            self.distrust_all();
            self.dead.clear();
        }
    }
}
