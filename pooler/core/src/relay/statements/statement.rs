//! A prepared statement apart from any name: what makes two of them interchangeable.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::allowance::{Allowance, Charge};
use crate::mutant::planted;
use crate::relay::Settings;
use crate::relay::incoming::text_of;
use crate::sql::{self, Dialect, Step};
use crate::wire::{Reader, WireError};

/// What a name and a statement take beside their text, roughly.
pub(super) const OVERHEAD_BYTES: usize = 256;

/// A Parse as the client sent it, after the name.
#[derive(Debug)]
pub(super) struct Definition {
    pub(super) bytes: Box<[u8]>,
    digest: u64,
    pub(super) steps: Vec<Step>,
    pub(super) has_literals: bool,
    _charge: Charge,
}

impl Definition {
    pub(super) fn new(bytes: &[u8], dialect: Dialect, allowance: &Arc<Allowance>) -> Arc<Self> {
        let text = text_of(bytes);
        Arc::new(Self {
            bytes: bytes.into(),
            digest: digest(bytes),
            steps: sql::scan_one(text, dialect),
            has_literals: sql::has_literals(text, dialect),
            _charge: Charge::new(allowance, bytes.len()),
        })
    }

    pub(super) fn weight(&self) -> usize {
        self.bytes.len() + OVERHEAD_BYTES
    }

    /// Where a server files it. Two that collide only take turns there.
    pub(super) fn key(&self, context: &Settings) -> u64 {
        if planted!(ShareAcrossSettings) { self.digest } else { digest((self.digest, context)) }
    }
}

/// How a server described a statement.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Shape {
    /// The body of ParameterDescription, which is also how a Parse ends.
    pub(super) parameters: Vec<u8>,
    pub(super) rows: u64,
}

impl Shape {
    /// Takes in one reply to a Describe. Returns whether it was the last.
    pub(super) fn learn(&mut self, tag: u8, body: &[u8]) -> Result<bool, WireError> {
        match tag {
            b't' => body.clone_into(&mut self.parameters),
            _ => self.rows = digest_of_columns(body)?,
        }
        Ok(tag != b't')
    }

    /// Whether a client that was told this shape may run `definition` now that it has that one.
    pub(super) fn admits(&self, present: &Self, definition: &[u8]) -> bool {
        self.rows == present.rows || sql::borrows_its_result(text_of(definition))
    }

    /// `definition` with the parameter types that were inferred the first time, for which its client encodes
    /// its values.
    pub(super) fn pin_types<'a>(&'a self, definition: &'a [u8]) -> [&'a [u8]; 3] {
        [text_of(definition), b"\0", &self.parameters]
    }
}

/// Of what PostgreSQL compares too: names, types and their modifiers, but not where a column comes from.
/// It is FNV-1a, since it must be the same in the process that takes over.
fn digest_of_columns(row_description: &[u8]) -> Result<u64, WireError> {
    let (mut reader, mut digest) = (Reader::new(row_description), 0xcbf2_9ce4_8422_2325_u64);
    if let Ok(&[high, low]) = reader.bytes(2) {
        for _ in 0..u16::from_be_bytes([high, low]) {
            let column = reader.c_string()?.iter().chain(&[0]).chain(&reader.bytes(18)?[6..16]);
            digest = column
                .fold(digest, |digest, &byte| (digest ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3));
        }
    }
    Ok(digest)
}

pub(super) fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[derive(Debug)]
pub(super) struct Statement {
    pub(super) definition: Arc<Definition>,
    /// The settings under which it was parsed.
    pub(super) context: Settings,
    /// If it has literals, the settings by which they would be read again where it is used.
    pub(super) reading: Option<Settings>,
    /// `None` until a server has described it.
    pub(super) shape: Option<Shape>,
    pub(super) key: u64,
    /// A command ahead of its Parse may have changed `context`, which only the end of that batch tells.
    pub(super) is_provisional: bool,
}

impl Statement {
    pub(super) fn new(definition: Arc<Definition>, context: Settings, shape: Option<Shape>) -> Arc<Self> {
        let reading = definition.has_literals.then(|| context.reading());
        Arc::new(Self {
            key: definition.key(&context),
            definition,
            context,
            reading,
            shape,
            is_provisional: false,
        })
    }

    /// A client that has changed its settings since its Parse shares only with those that have done the same.
    pub(super) fn used_under(
        reading: &Settings,
        definition: Arc<Definition>,
        context: Settings,
        shape: Option<Shape>,
    ) -> Arc<Self> {
        if !definition.has_literals || *reading == context.reading() {
            return Self::new(definition, context, shape);
        }
        let (key, reading) = (digest((definition.key(&context), reading)), Some(reading.clone()));
        Arc::new(Self { key, definition, context, reading, shape, is_provisional: false })
    }

    #[inline]
    pub(super) fn is_used_under(&self, reading: &Settings) -> bool {
        self.reading.as_ref().is_none_or(|own| own == reading) || planted!(ShareAcrossSettings)
    }

    /// It is filed apart, by its client's `id` for it, so that nobody takes it for another.
    pub(super) fn provisional(
        id: u32,
        definition: Arc<Definition>,
        context: Settings,
        shape: Option<Shape>,
    ) -> Arc<Self> {
        Arc::new(Self {
            key: digest((id, definition.digest)),
            definition,
            context,
            reading: None,
            shape,
            is_provisional: true,
        })
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.key == other.key
            && self.definition.bytes == other.definition.bytes
            && ((&self.context, &self.reading) == (&other.context, &other.reading)
                || planted!(ShareAcrossSettings))
            && self.shape == other.shape
    }
}
