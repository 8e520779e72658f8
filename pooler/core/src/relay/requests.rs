//! The client's side of the relay.

use super::ledger::{Fate, FollowUp, Request};
use super::{Pipe, Relay, Sink};
use crate::config::PoolMode;
use crate::marks::{Mark, Marks};
use crate::mutant::planted;
use crate::wire::{ErrorResponse, HEADER_BYTES, Header, WireError, encode, sqlstate};

// PostgreSQL's own limits: PQ_LARGE_MESSAGE_LIMIT and PQ_SMALL_MESSAGE_LIMIT, less the length word.
const MAX_LARGE_BODY_BYTES: u32 = 0x3fff_fffe - 4;
const MAX_SMALL_BODY_BYTES: u32 = 10_000 - 4;

const FENCE_PORTAL: &str = "pgshoal_fence";

/// Why the relay consumed no more of a client's input.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum RequestStop {
    NeedsInput,
    /// The next message is a request for the next checkout.
    NeedsServer,
    /// The next message is Terminate.
    Terminate,
    /// A BEGIN was refused, and the next message was pipelined behind it. It would commit on its own.
    LostBegin,
}

enum Kind {
    Request(Request),
    Flush,
    CopyData,
    Terminate,
}

#[inline]
fn classify(input: &[u8]) -> Result<Option<(Header, Kind)>, WireError> {
    let Some(header) = Header::parse(input)? else { return Ok(None) };
    let (kind, max_body_bytes) = match header.tag {
        b'Q' => (Kind::Request(Request::Query), MAX_LARGE_BODY_BYTES),
        b'P' => (Kind::Request(Request::Parse), MAX_LARGE_BODY_BYTES),
        b'B' => (Kind::Request(Request::Bind), MAX_LARGE_BODY_BYTES),
        b'F' => (Kind::Request(Request::FunctionCall), MAX_LARGE_BODY_BYTES),
        b'D' => (Kind::Request(Request::Describe), MAX_SMALL_BODY_BYTES),
        b'E' => (Kind::Request(Request::Execute), MAX_SMALL_BODY_BYTES),
        b'C' => (Kind::Request(Request::Close), MAX_SMALL_BODY_BYTES),
        b'f' => (Kind::Request(Request::CopyEnd), MAX_SMALL_BODY_BYTES),
        b'd' => (Kind::CopyData, MAX_LARGE_BODY_BYTES),
        // A body on one of these would draw replies that the ledger does not expect.
        b'S' => (Kind::Request(Request::Sync), 0),
        b'c' => (Kind::Request(Request::CopyEnd), 0),
        b'H' => (Kind::Flush, 0),
        b'X' => (Kind::Terminate, 0),
        other => return Err(WireError::Unexpected(other)),
    };
    Ok(Some((header.at_most(max_body_bytes)?, kind)))
}

impl Relay {
    /// Relays requests to the client's server. With `yielding`, it stops before a new pipelined batch, so that
    /// a client that never pauses still lets others have a turn.
    #[inline]
    pub(crate) fn send_requests(
        &mut self,
        to_server: &mut Pipe<'_, impl Sink>,
        yielding: bool,
        marks: &mut Marks,
    ) -> Result<RequestStop, WireError> {
        let mut input = to_server.advance(&mut self.requests);
        while let Some((header, kind)) = classify(input)? {
            let mut follow_up = FollowUp::Nothing;
            let fate = match kind {
                Kind::Terminate => return Ok(RequestStop::Terminate),
                // In statement mode, what is behind a forbidden BEGIN must not run.
                Kind::Request(Request::Query | Request::Parse)
                    if (yielding || self.mode == PoolMode::Statement)
                        && self.ledger.ends_at_ready()
                        && !self.ledger.in_transaction() =>
                {
                    return Ok(RequestStop::NeedsServer);
                }
                // The tail of a COPY that has already failed.
                Kind::CopyData | Kind::Request(Request::CopyEnd) if !self.ledger.is_owed() => Fate::Drop,
                Kind::CopyData | Kind::Flush => Fate::Forward,
                Kind::Request(request) => {
                    follow_up = self.ledger.request(request);
                    Fate::Forward
                }
            };
            input = to_server.take(&mut self.requests, header, fate);
            if follow_up == FollowUp::Fence {
                marks.hit(Mark::CopyFenced);
                to_server.inject(|out| {
                    encode::close_portal(out, FENCE_PORTAL);
                    encode::sync(out);
                });
            }
        }
        self.ledger.give_up_on_syncs_in_copy();
        Ok(RequestStop::NeedsInput)
    }

    /// Consumes what needs no server. With `cancelling`, the first request is refused as PostgreSQL refuses a
    /// cancelled one.
    #[inline]
    pub(crate) fn skim_requests(
        &mut self,
        to_client: &mut Pipe<'_, impl Sink>,
        mut cancelling: bool,
    ) -> Result<RequestStop, WireError> {
        let mut input = to_client.advance(&mut self.requests);
        while let Some((header, kind)) = classify(input)? {
            let mut refused = false;
            match kind {
                Kind::Terminate => return Ok(RequestStop::Terminate),
                Kind::Flush | Kind::CopyData | Kind::Request(Request::CopyEnd) => {}
                Kind::Request(Request::Sync) if cancelling || self.ledger.is_skipping() => {
                    self.ledger.set_skipping(false);
                    to_client.inject(encode::ready_and_idle);
                }
                Kind::Request(_) if self.ledger.is_skipping() => refused = true,
                Kind::Request(_) if self.has_lost_begin && !planted!(RunBehindCancelledBegin) => {
                    return Ok(RequestStop::LostBegin);
                }
                Kind::Request(_) if !cancelling => return Ok(RequestStop::NeedsServer),
                Kind::Request(request) => {
                    (cancelling, refused) = (false, true);
                    let error = ErrorResponse::new(
                        sqlstate::QUERY_CANCELED,
                        "canceling statement due to user request",
                    );
                    to_client.inject(|out| error.encode_error(out));
                    match request {
                        Request::Query | Request::FunctionCall => to_client.inject(encode::ready_and_idle),
                        _ => self.ledger.set_skipping(true),
                    }
                }
            }
            let rest = to_client.take(&mut self.requests, header, Fate::Drop);
            self.has_lost_begin |= refused && may_begin_transaction(&input[..input.len() - rest.len()]);
            input = rest;
        }
        // With nothing behind it, the client is waiting to hear how its request went.
        self.has_lost_begin &=
            !input.is_empty() || self.ledger.is_skipping() || !self.requests.is_between_messages();
        Ok(RequestStop::NeedsInput)
    }

    /// Whether the input that is still held back ends in an orderly goodbye.
    pub(crate) fn has_terminate(&self, unread: &[u8]) -> bool {
        self.requests.tags(unread).any(|tag| tag == b'X')
    }
}

/// Whether a word that opens a transaction stands where a statement could start.
fn may_begin_transaction(message: &[u8]) -> bool {
    let body = message.get(HEADER_BYTES..).unwrap_or_default();
    body.split(|byte| b"\0;/\n\r".contains(byte)).any(|statement| {
        let mut words =
            statement.trim_ascii_start().split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_');
        words
            .next()
            .is_some_and(|word| word.eq_ignore_ascii_case(b"begin") || word.eq_ignore_ascii_case(b"start"))
    })
}
