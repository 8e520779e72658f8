//! The client's side of the relay, while it has a server.

use std::sync::Arc;

use super::incoming::{HEAD_BYTES, Incoming, Kind};
use super::ledger::{Fate, FollowUp, Request};
use super::statements::{Allowance, Statements, Treatment};
use super::upstream::{ServerSession, Upstream};
use super::{Pipe, Relay, Sink};
use crate::config::PoolMode;
use crate::marks::{Mark, Marks};
use crate::wire::{WireError, encode};

const FENCE_PORTAL: &[u8] = b"pgshoal_fence";

/// Why the relay consumed no more of a client's input.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum RequestStop {
    NeedsInput,
    /// The next message is a request for the next checkout.
    NeedsServer,
    /// What becomes of the next message depends on replies that are on their way.
    NeedsReplies,
    /// The next message is Terminate.
    Terminate,
    /// A BEGIN was refused, and the next message was pipelined behind it. It would commit on its own.
    LostBegin,
}

impl Relay {
    /// Relays requests to the client's server. With `yielding`, it stops before a new pipelined batch, so that
    /// a client that never pauses still lets others have a turn.
    #[inline]
    pub(crate) fn send_requests(
        &mut self,
        to_server: &mut Pipe<'_, impl Sink>,
        server: &mut ServerSession,
        yielding: bool,
        marks: &mut Marks,
    ) -> Result<RequestStop, WireError> {
        let mut input = self.resume_request(to_server, server);
        while let Some(message) = self.next_request(input, &server.statements.allowance)? {
            let request = match message.kind {
                Kind::Terminate => return Ok(RequestStop::Terminate),
                // The tail of a COPY that has already failed.
                Kind::CopyData | Kind::Request(Request::CopyEnd) if !self.ledger.is_owed() => {
                    input = to_server.take(&mut self.requests, message.header, Fate::Drop);
                    continue;
                }
                Kind::CopyData | Kind::Flush => {
                    input = to_server.take(&mut self.requests, message.header, Fate::Forward);
                    if message.kind == Kind::CopyData {
                        input = to_server.forward_all(message.header.tag, self.max_message_bytes);
                    }
                    continue;
                }
                Kind::Request(request) => request,
            };
            // In statement mode, what is behind a forbidden BEGIN must not run.
            if (yielding || self.mode == PoolMode::Statement) && self.may_part_before(request) {
                return Ok(RequestStop::NeedsServer);
            }
            let treatment = self.treat(request, &message, server, marks)?;
            if let Treatment::Wait = treatment {
                if self.ledger.awaits_copy_data() {
                    return Err(WireError::Unexpected(message.header.tag));
                }
                Upstream { ledger: &mut self.ledger, server, marks }.flush();
            }
            if server.has_injected() {
                to_server.inject(|out| server.take_injected(out));
            }
            let mut follow_up = FollowUp::Nothing;
            input = match treatment {
                Treatment::Wait => return Ok(RequestStop::NeedsReplies),
                Treatment::Replaced => to_server.take(&mut self.requests, message.header, Fate::Drop),
                Treatment::Unchanged => {
                    follow_up = self.ledger.request(request, 0);
                    to_server.take(&mut self.requests, message.header, Fate::Forward)
                }
                Treatment::Renamed(name, at, id) => {
                    follow_up = self.ledger.request(request, id);
                    to_server.take_spliced(&mut self.requests, message.header, at, &name.spelled())
                }
            };
            self.taken(&message);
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

    /// Passes on what there is of a message that began earlier, and returns the input that follows it.
    #[inline]
    fn resume_request<'a>(
        &mut self,
        to_server: &mut Pipe<'a, impl Sink>,
        server: &ServerSession,
    ) -> &'a [u8] {
        let before = to_server.rest();
        let after = to_server.advance(&mut self.requests);
        if let Some(watch) = &mut self.watch
            && let Some((serial, steps)) =
                watch.scan(&before[..before.len() - after.len()], self.requests.is_between_messages())
        {
            self.note_hints(serial, &steps, server);
            self.watch_request(serial, steps, server);
        }
        after
    }

    /// The next message, once there is enough of it. A Parse must be whole if it is to be kept.
    #[inline]
    pub(super) fn next_request<'a>(
        &mut self,
        input: &'a [u8],
        allowance: &Arc<Allowance>,
    ) -> Result<Option<Incoming<'a>>, WireError> {
        let Some(message) = Incoming::parse(input)? else { return Ok(None) };
        self.check_length(message.header)?;
        if self.refuses_queries && message.header.tag == b'Q' {
            return Err(WireError::SimpleQuery);
        }
        Ok(Some(message).filter(|message| {
            message.is_whole()
                || message.kind != Kind::Request(Request::Parse)
                || !self.statements_follow
                || !Statements::of(&mut self.statements, allowance).collect(message.header.body_len as usize)
        }))
    }

    #[inline]
    pub(super) fn taken(&mut self, message: &Incoming<'_>) {
        if message.body.len() >= HEAD_BYTES
            && let Some(statements) = &mut self.statements
        {
            statements.stop_collecting();
        }
    }

    /// Whether the checkout can end ahead of this request, once all that is owed has come.
    fn may_part_before(&self, request: Request) -> bool {
        let starts_afresh = match request {
            Request::Query | Request::Parse => true,
            Request::Sync | Request::CopyEnd => false,
            _ => self.statements_follow || self.is_for_session(),
        };
        starts_afresh && self.ledger.ends_at_ready() && !self.ledger.in_transaction()
    }

    /// Whether the input that is still held back ends in an orderly goodbye.
    pub(crate) fn has_terminate(&self, unread: &[u8]) -> bool {
        self.requests.tags(unread).any(|tag| tag == b'X')
    }
}
