//! Framing and messages of the PostgreSQL protocol.
//!
//! See "Message Formats" in the PostgreSQL manual. Nothing here allocates from a declared length.

pub(crate) mod encode;
mod error_response;
mod reader;

pub(crate) use error_response::{ErrorResponse, is_fatal, sqlstate};
pub(crate) use reader::Reader;

use crate::mutant::planted;

/// A tag and a length that counts itself.
pub(crate) const HEADER_BYTES: usize = 5;
/// `NAMEDATALEN - 1`. PostgreSQL ignores the rest of a name.
pub(crate) const MAX_NAME_BYTES: usize = 63;

/// Bytes that break the protocol's syntax.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum WireError {
    #[error("invalid length {length} of message type '{}'", tag.escape_ascii())]
    Length { tag: u8, length: u32 },
    #[error("unexpected message type '{}'", .0.escape_ascii())]
    Unexpected(u8),
    #[error("invalid message format")]
    Format,
    #[error("cannot follow the requests that were pipelined behind a failed COPY")]
    Ambiguous,
    #[error("a message of type '{}' is longer than max_packet_size", .0.escape_ascii())]
    AboveMaxPacketSize(u8),
    #[error("PQexec disallowed (disable_pqexec)")]
    SimpleQuery,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) tag: u8,
    pub(crate) body_len: u32,
}

impl Header {
    /// The header at the start of `input`, or `None` if it is not all there yet.
    #[inline]
    pub(crate) fn parse(input: &[u8]) -> Result<Option<Self>, WireError> {
        let Some(&[tag, a, b, c, d]) = input.first_chunk() else { return Ok(None) };
        match u32::from_be_bytes([a, b, c, d]) {
            length @ 4..=0x7fff_ffff => Ok(Some(Self { tag, body_len: length - 4 })),
            length if planted!(TrustMessageLength) => Ok(Some(Self { tag, body_len: length - 4 })),
            length => Err(WireError::Length { tag, length }),
        }
    }

    #[inline]
    pub(crate) fn at_most(self, max_body_bytes: u32) -> Result<Self, WireError> {
        if self.body_len > max_body_bytes {
            return Err(WireError::Length { tag: self.tag, length: self.body_len + 4 });
        }
        Ok(self)
    }
}

/// A whole message, borrowed from the bytes that were read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Message<'a> {
    pub(crate) tag: u8,
    pub(crate) body: &'a [u8],
}

impl<'a> Message<'a> {
    /// The message at the start of `input`, or `None` if it is not all there yet. A body that is too long is
    /// refused from its header alone.
    pub(crate) fn parse(input: &'a [u8], max_body_bytes: u32) -> Result<Option<Self>, WireError> {
        let Some(header) = Header::parse(input)? else { return Ok(None) };
        let body = input[HEADER_BYTES..].get(..header.at_most(max_body_bytes)?.body_len as usize);
        Ok(body.map(|body| Self { tag: header.tag, body }))
    }

    pub(crate) fn wire_len(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }
}
