//! What happened in a run: always as a hash, and on request as events that a person can read.

use std::fmt;
use std::time::Duration;

/// A quick hash that is ours, so that no upgrade changes it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Digest(u64);

impl Digest {
    pub(crate) fn number(&mut self, number: u64) {
        self.0 = (self.0.rotate_left(23) ^ number).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        words.iter().for_each(|word| self.number(u64::from_le_bytes(*word)));
        self.number(rest.iter().fold(bytes.len() as u64, |word, byte| (word << 8) | u64::from(*byte)));
    }

    pub(crate) fn value(self) -> u64 {
        self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Party {
    Client(u32),
    Operator,
    Pooler,
    /// Of a fleet, by its `peer_id`.
    Node(u16),
    Backend(u32),
    Faults,
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Client(id) => write!(f, "client {id}"),
            Self::Operator => f.write_str("operator"),
            Self::Pooler => f.write_str("pgshoal"),
            Self::Node(id) => write!(f, "node {id}"),
            Self::Backend(id) => write!(f, "backend {id}"),
            Self::Faults => f.write_str("fault"),
        }
    }
}

/// A message, or with `from == to` something that happened in one place.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) at: Duration,
    pub(crate) from: Party,
    pub(crate) to: Party,
    pub(crate) text: String,
}

pub(crate) struct Trace(Option<Vec<Entry>>);

impl Trace {
    pub(crate) fn new(record: bool) -> Self {
        Self(record.then(Vec::new))
    }

    pub(crate) fn note(&mut self, at: Duration, from: Party, to: Party, text: impl FnOnce() -> String) {
        if let Some(entries) = &mut self.0 {
            entries.push(Entry { at, from, to, text: text() });
        }
    }

    pub(crate) fn take(&mut self) -> Vec<Entry> {
        self.0.take().unwrap_or_default()
    }
}
