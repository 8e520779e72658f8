//! The scanner, as its fuzz target sees it.

use super::{Dialect, Effect, Scanner, Step, borrows_its_result, has_literals, scan};

/// A dialect is a `client_encoding`, and whether strings conform to the standard.
#[derive(Debug, PartialEq, Eq)]
pub struct Reading(Vec<Step>);

impl Reading {
    pub fn of_text(sql: &[u8], dialect: (&str, bool)) -> Self {
        std::hint::black_box((has_literals(sql, named(dialect)), borrows_its_result(sql)));
        Self(scan(sql, named(dialect)))
    }

    pub fn of_pieces<'a>(pieces: impl IntoIterator<Item = &'a [u8]>, dialect: (&str, bool)) -> Self {
        let mut scanner = Scanner::new(named(dialect));
        pieces.into_iter().for_each(|piece| scanner.feed(piece));
        Self(scanner.finish())
    }

    pub fn has_hints_of(&self, other: &Self) -> bool {
        let is_hint = |step: &&Step| matches!(step.effect, Effect::Hint(_));
        self.0.iter().filter(is_hint).eq(other.0.iter().filter(is_hint))
    }
}

fn named((encoding, is_standard): (&str, bool)) -> Dialect {
    Dialect::new(encoding.as_bytes(), if is_standard { b"on" } else { b"off" })
}
