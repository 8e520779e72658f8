//! Recognising a client's next message, and how much of it must be there before anything is decided.

use std::ops::Range;

use super::ledger::Request;
use crate::wire::{HEADER_BYTES, Header, MAX_NAME_BYTES, WireError};

// PostgreSQL's own limits: PQ_LARGE_MESSAGE_LIMIT and PQ_SMALL_MESSAGE_LIMIT, less the length word.
const MAX_LARGE_BODY_BYTES: u32 = 0x3fff_fffe - 4;
const MAX_SMALL_BODY_BYTES: u32 = 10_000 - 4;

/// A request is looked at once it is whole, or once this much of its body is there.
pub(super) const HEAD_BYTES: usize = 16 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Request(Request),
    Flush,
    CopyData,
    Terminate,
}

#[derive(Clone, Copy)]
pub(super) struct Incoming<'a> {
    pub(super) header: Header,
    pub(super) kind: Kind,
    /// As much of it as has been read.
    pub(super) body: &'a [u8],
}

/// Where a message names a prepared statement.
pub(super) struct Mention<'a> {
    /// The part of the name that counts. It is empty for the unnamed statement.
    pub(super) name: &'a [u8],
    /// In the body, without the terminator.
    pub(super) at: Range<usize>,
}

impl<'a> Incoming<'a> {
    #[inline]
    pub(super) fn parse(input: &'a [u8]) -> Result<Option<Self>, WireError> {
        let Some(header) = Header::parse(input)? else { return Ok(None) };
        let (kind, max_body_bytes) = match header.tag {
            b'Q' => (Kind::Request(Request::Query), MAX_LARGE_BODY_BYTES),
            b'P' => (Kind::Request(Request::Parse), MAX_LARGE_BODY_BYTES),
            b'B' => (Kind::Request(Request::Bind), MAX_LARGE_BODY_BYTES),
            b'F' => (Kind::Request(Request::FunctionCall), MAX_LARGE_BODY_BYTES),
            b'D' => (Kind::Request(Request::Describe), MAX_SMALL_BODY_BYTES),
            b'E' => (Kind::Request(Request::Execute), MAX_SMALL_BODY_BYTES),
            b'C' => (Kind::Request(Request::Close), MAX_SMALL_BODY_BYTES),
            b'S' => (Kind::Request(Request::Sync), MAX_SMALL_BODY_BYTES),
            b'c' | b'f' => (Kind::Request(Request::CopyEnd), MAX_SMALL_BODY_BYTES),
            b'd' => (Kind::CopyData, MAX_LARGE_BODY_BYTES),
            b'H' if header.body_len == 0 => (Kind::Flush, 0),
            b'H' => (Kind::Request(Request::BadFlush), MAX_SMALL_BODY_BYTES),
            b'X' => (Kind::Terminate, MAX_SMALL_BODY_BYTES),
            other => return Err(WireError::Unexpected(other)),
        };
        let length = header.at_most(max_body_bytes)?.body_len as usize;
        let body = &input[HEADER_BYTES..];
        let body = &body[..length.min(body.len())];
        let is_ready = body.len() >= length.min(HEAD_BYTES) || !matches!(kind, Kind::Request(_));
        Ok(is_ready.then_some(Self { header, kind, body }))
    }

    #[inline]
    pub(super) fn is_whole(&self) -> bool {
        self.body.len() == self.header.body_len as usize
    }

    /// `None` also if the name does not end within `body`, or if a Describe or Close goes on behind it.
    #[inline]
    pub(super) fn statement(&self) -> Option<Mention<'a>> {
        let start = match (self.header.tag, self.body.first()?) {
            (b'P', _) => 0,
            (b'B', _) => self.string_at(0)?.len() + 1,
            (b'D' | b'C', b'S') => 1,
            _ => return None,
        };
        let name = self.string_at(start)?;
        let at = start..start + name.len();
        let has_surplus = matches!(self.header.tag, b'D' | b'C') && at.end + 1 < self.body.len();
        (!has_surplus).then(|| Mention { name: significant(name), at })
    }

    /// The portal of a Bind or an Execute.
    pub(super) fn portal(&self) -> &'a [u8] {
        significant(self.string_at(0).unwrap_or_default())
    }

    /// What follows the name in a Parse: the text, and then the parameter types.
    #[inline]
    pub(super) fn definition(&self, mention: &Mention<'_>) -> &'a [u8] {
        &self.body[mention.at.end + 1..]
    }

    #[inline]
    fn string_at(&self, start: usize) -> Option<&'a [u8]> {
        let rest = &self.body[start..];
        Some(&rest[..rest.iter().position(|&byte| byte == 0)?])
    }
}

#[inline]
fn significant(name: &[u8]) -> &[u8] {
    &name[..name.len().min(MAX_NAME_BYTES)]
}

/// The SQL at the start of a Query's body or of a definition.
#[inline]
pub(super) fn text_of(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

/// Whether a word that opens a transaction stands where a statement could start.
pub(super) fn may_begin_transaction(bytes: &[u8]) -> bool {
    bytes.split(|byte| b"\0;/\n\r".contains(byte)).any(|statement| {
        let mut words =
            statement.trim_ascii_start().split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_');
        words
            .next()
            .is_some_and(|word| word.eq_ignore_ascii_case(b"begin") || word.eq_ignore_ascii_case(b"start"))
    })
}
