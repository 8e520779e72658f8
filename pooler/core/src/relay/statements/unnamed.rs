//! The unnamed statement, which outlives Sync and dies at the next unnamed Parse or simple Query.
//!
//! Most clients replace it for each request, so following it allocates nothing.

use std::collections::VecDeque;

use super::statement::Shape;
use super::{Statements, Treatment};
use crate::handover::records;
use crate::marks::Mark;
use crate::mutant::planted;
use crate::relay::incoming::{HEAD_BYTES, Incoming, Mention, text_of};
use crate::relay::ledger::{Origin, Serial};
use crate::relay::upstream::Upstream;
use crate::sql::Dialect;
use crate::sql::{self, Step};
use crate::wire::{ErrorResponse, WireError, sqlstate};

/// A longer statement is kept only until it has been bound, and a pipeline waits while this much is unconfirmed.
const MAX_KEPT_BYTES: usize = 1 << 20;
const RETAINED_BYTES: usize = 8 * 1024;
const RETAINED_CHANGES: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Unnamed {
    /// The definition of `current`, and behind it those of `changes`.
    definitions: VecDeque<u8>,
    current: Option<Version>,
    changes: VecDeque<(Serial, Change)>,
    /// What the client was told of `current`, if `is_described`.
    shape: Shape,
    is_described: bool,
    is_bound: bool,
    /// The server that has `current` is in this tenure.
    tenure: u64,
    is_on_server: bool,
    /// The last Parse that was sent in this checkout.
    last_parse: Option<Serial>,
}

#[derive(Debug)]
struct Version {
    /// 0 if it was too long to keep.
    length: usize,
    steps: Vec<Step>,
}

#[derive(Debug)]
enum Change {
    Define(Version),
    /// By a Query or a Close.
    Drop,
    /// The client's own Describe.
    Describe,
    /// Our Parse of `current` on another server.
    Fetch,
    /// Our Describe behind that, and what it has said so far.
    Check(Shape),
}

impl Statements {
    #[inline]
    pub(super) fn treat_unnamed(
        &mut self,
        message: &Incoming<'_>,
        mention: &Mention<'_>,
        upstream: &mut Upstream<'_>,
    ) -> Treatment {
        let serial = upstream.ledger.next_serial();
        match message.header.tag {
            b'P' => {
                let definition = message.definition(mention);
                let is_kept = message.body.len() < HEAD_BYTES || self.admit_whole(message).is_ok();
                let kept = if is_kept { definition } else { &[] };
                let unnamed = &mut self.unnamed;
                if unnamed.definitions.len() + kept.len() > MAX_KEPT_BYTES && !unnamed.changes.is_empty() {
                    return Treatment::Wait;
                }
                let steps = sql::scan_one(text_of(definition), upstream.server.dialect());
                self.has_steps |= !steps.is_empty();
                unnamed.definitions.extend(kept);
                unnamed.changes.push_back((serial, Change::Define(Version { length: kept.len(), steps })));
                (unnamed.last_parse, unnamed.is_bound) = (Some(serial), false);
                Treatment::Unchanged
            }
            b'C' => {
                self.drop_unnamed(serial);
                Treatment::Unchanged
            }
            tag => match self.fetched.take() {
                Some(Err(error)) => {
                    self.refuse_fetched(tag, &error, Some(&self.unnamed.shape.clone()), upstream)
                }
                _ => match self.unnamed.provide(upstream) {
                    Ok(true) => {
                        self.unnamed.note_use(tag, upstream.ledger.next_serial());
                        Treatment::Unchanged
                    }
                    Ok(false) => Treatment::Wait,
                    Err(error) => self.refuse(&error, upstream),
                },
            },
        }
    }

    /// The request with this serial is a Query or closes it.
    #[inline]
    pub(in crate::relay) fn drop_unnamed(&mut self, serial: Serial) {
        if self.unnamed.current.is_some() || !self.unnamed.changes.is_empty() {
            self.unnamed.changes.push_back((serial, Change::Drop));
        }
    }
}

impl Unnamed {
    /// Sees to it that the server has this client's statement, or none if the client has none. Returns false
    /// while that is not certain.
    #[inline]
    fn provide(&mut self, upstream: &mut Upstream<'_>) -> Result<bool, ErrorResponse> {
        if self.last_parse.is_some_and(|serial| upstream.ledger.is_in_open_batch(serial)) {
            return Ok(!self.is_being_checked());
        }
        if !self.changes.is_empty() {
            return Ok(false);
        }
        if self.is_on_server || planted!(BindStrangersUnnamed) {
            return Ok(true);
        }
        let Some(Version { length, .. }) = self.current else {
            upstream.close(Origin::Own, b"");
            return Ok(true);
        };
        if length == 0 {
            let message = "the unnamed statement is too large to be used again after its transaction";
            return Err(ErrorResponse::new(sqlstate::PROGRAM_LIMIT_EXCEEDED, message));
        }
        upstream.marks.hit(Mark::UnnamedStatementFetched);
        let definition = &*self.definitions.make_contiguous();
        let serial = match self.is_described {
            true => upstream.parse(Origin::Own, b"", &self.shape.pin_types(definition)),
            false => upstream.parse(Origin::Own, b"", &[definition]),
        };
        self.last_parse = Some(serial);
        self.changes.push_back((serial, Change::Fetch));
        if self.is_described {
            self.changes.push_back((upstream.describe(b""), Change::Check(Shape::default())));
        }
        Ok(!self.is_described)
    }

    #[inline]
    fn note_use(&mut self, tag: u8, serial: Serial) {
        match tag {
            b'B' => self.is_bound = true,
            _ => self.changes.push_back((serial, Change::Describe)),
        }
    }

    #[inline]
    pub(super) fn is_being_checked(&self) -> bool {
        matches!(self.changes.back(), Some((_, Change::Check(_))))
    }

    #[inline]
    pub(super) fn awaits(&self, serial: Serial) -> bool {
        self.changes.front().is_some_and(|&(first, _)| first == serial)
    }

    /// At the end of a check, returns whether the statement still has the shape that its client was told.
    pub(super) fn confirm(&mut self, tag: u8, body: &[u8]) -> Result<Option<bool>, WireError> {
        let is_last = match &mut self.changes[0].1 {
            Change::Describe => self.shape.learn(tag, body)?,
            Change::Check(shape) if tag != b't' => shape.learn(tag, body)?,
            Change::Check(_) => false,
            // A Query describes its rows too.
            Change::Drop => tag == b'3',
            Change::Define(_) | Change::Fetch => true,
        };
        match self.changes.pop_front_if(|_| is_last).map(|(_, change)| change) {
            Some(Change::Define(version)) => {
                self.replace(Some(version));
                self.is_on_server = true;
            }
            Some(Change::Drop) => self.replace(None),
            Some(Change::Describe) => self.is_described = true,
            Some(Change::Fetch) => self.is_on_server = !self.is_described,
            Some(Change::Check(shape)) => {
                self.is_on_server = self.shape.admits(&shape, self.definitions.make_contiguous());
                return Ok(Some(self.is_on_server));
            }
            None => {}
        }
        Ok(None)
    }

    #[inline]
    pub(super) fn ready(&mut self, serial: Serial) {
        if self.changes.pop_front_if(|(first, _)| *first == serial).is_some() {
            self.replace(None);
        }
    }

    /// `version`'s definition is the next in `definitions`.
    fn replace(&mut self, version: Option<Version>) {
        self.definitions.drain(..self.current_length());
        (self.current, self.is_described, self.is_on_server) = (version, false, false);
    }

    fn current_length(&self) -> usize {
        self.current.as_ref().map_or(0, |version| version.length)
    }

    pub(super) fn abandon(&mut self, failed: Serial, next: Serial) {
        while let Some((serial, change)) = self.changes.pop_front_if(|(serial, _)| *serial < next) {
            let Change::Define(Version { length, .. }) = change else { continue };
            // A Parse drops the old statement before it can fail.
            if serial == failed {
                self.replace(None);
            }
            let start = self.current_length();
            self.definitions.drain(start..start + length);
        }
    }

    /// With no server, and so with nothing unconfirmed.
    pub(super) fn define_locally(&mut self, defined: Option<(&[u8], Vec<Step>)>) {
        self.definitions.extend(defined.as_ref().map_or(&[][..], |(definition, _)| definition));
        self.replace(defined.map(|(definition, steps)| Version { length: definition.len(), steps }));
        self.is_bound = false;
    }

    /// With nothing unconfirmed.
    pub(super) fn into_record(mut self) -> Option<records::Unnamed> {
        self.current.as_ref()?;
        let (shape, tenure) =
            (self.is_described.then(|| self.shape.record()), self.is_on_server.then_some(self.tenure));
        Some(records::Unnamed { definition: self.definition().into(), shape, tenure })
    }

    pub(super) fn restore(
        records::Unnamed { definition, shape, tenure }: records::Unnamed,
        dialect: Dialect,
    ) -> Self {
        let mut unnamed = Self::default();
        unnamed.define_locally(Some((&definition, sql::scan_one(text_of(&definition), dialect))));
        (unnamed.is_described, unnamed.shape) =
            (shape.is_some(), shape.map(Shape::restore).unwrap_or_default());
        (unnamed.is_on_server, unnamed.tenure) = (tenure.is_some(), tenure.unwrap_or(0));
        unnamed
    }

    pub(super) fn can_pass_blindly(&mut self, tag: u8) -> bool {
        self.is_on_server |= tag == b'P';
        self.is_on_server || tag == b'C'
    }

    /// Of the statement that a Bind would get now.
    pub(super) fn steps(&self) -> &[Step] {
        let coming = self.changes.iter().rev().find_map(|(_, change)| match change {
            Change::Define(version) => Some(Some(version)),
            Change::Drop => Some(None),
            _ => None,
        });
        coming.unwrap_or(self.current.as_ref()).map_or(&[], |version| &version.steps)
    }

    pub(super) fn definition(&mut self) -> &[u8] {
        let length = self.current_length();
        &self.definitions.make_contiguous()[..length]
    }

    /// A checkout begins, of a server that was last in this tenure.
    #[inline]
    pub(super) fn meet(&mut self, tenure: u64) {
        self.is_on_server &= self.tenure == tenure;
        self.tenure = tenure.wrapping_add(1);
    }

    /// A checkout ends.
    #[inline]
    pub(super) fn tidy(&mut self) {
        self.last_parse = None;
        if let Some(version) = self.current.as_mut().filter(|version| version.length > MAX_KEPT_BYTES)
            && self.is_bound
        {
            self.definitions.drain(..std::mem::take(&mut version.length));
        }
        self.is_bound = false;
        self.definitions.shrink_to(RETAINED_BYTES.max(2 * self.definitions.len()));
        self.changes.shrink_to(RETAINED_CHANGES);
    }

    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.definitions.capacity()
    }
}
