//! The client's side of the relay, while it has no server.

use std::sync::Arc;

use super::incoming::{Incoming, Kind, may_begin_transaction, text_of};
use super::ledger::{Fate, Request};
use super::statements::{Allowance, Statements};
use super::{Pipe, Relay, RequestStop, Sink};
use crate::mutant::planted;
use crate::wire::{ErrorResponse, HEADER_BYTES, WireError, encode};

impl Relay {
    /// Consumes what needs no server. With `cancelling`, the first request is refused as PostgreSQL refuses a
    /// cancelled one.
    #[inline]
    pub(crate) fn skim_requests(
        &mut self,
        to_client: &mut Pipe<'_, impl Sink>,
        allowance: &Arc<Allowance>,
        mut cancelling: bool,
    ) -> Result<RequestStop, WireError> {
        let mut input = to_client.advance(&mut self.requests);
        while let Some(message) = self.next_request(input, allowance)? {
            let mut refused = false;
            match message.kind {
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
                    to_client.inject(|out| ErrorResponse::cancelled().encode_error(out));
                    match request {
                        Request::Query | Request::FunctionCall => to_client.inject(encode::ready_and_idle),
                        _ => self.ledger.set_skipping(true),
                    }
                }
            }
            self.has_lost_begin |= refused && self.may_begin_transaction(&message);
            input = to_client.take(&mut self.requests, message.header, Fate::Drop);
            self.taken(&message);
        }
        // With nothing behind it, the client is waiting to hear how its request went.
        self.has_lost_begin &=
            !input.is_empty() || self.ledger.is_skipping() || !self.requests.is_between_messages();
        Ok(RequestStop::NeedsInput)
    }

    fn may_begin_transaction(&mut self, message: &Incoming<'_>) -> bool {
        match (message.header.tag, message.statement(), &mut self.statements) {
            (b'B', Some(mention), Some(statements)) => statements.may_begin_transaction(mention.name),
            _ => may_begin_transaction(message.body),
        }
    }

    /// Whether `input` begins with a whole batch that only prepares and closes.
    #[inline]
    pub(crate) fn can_answer_locally(&self, mut input: &[u8]) -> bool {
        while let Ok(Some(message)) = Incoming::parse(input)
            && message.is_whole()
            && is_sound_preparation(&message)
            && self.check_length(message.header).is_ok()
        {
            if message.kind == Kind::Request(Request::Sync) {
                return self.statements_follow && !planted!(NeverAnswerLocally);
            }
            input = &input[HEADER_BYTES + message.body.len()..];
        }
        false
    }

    /// Answers the batch that [`Self::can_answer_locally`] has found.
    pub(crate) fn answer_locally(&mut self, to_client: &mut Pipe<'_, impl Sink>, allowance: &Arc<Allowance>) {
        let mut has_failed = false;
        while let Ok(Some(message)) = Incoming::parse(to_client.rest()) {
            to_client.take(&mut self.requests, message.header, Fate::Drop);
            let statements = Statements::of(&mut self.statements, allowance);
            let reply = match (message.header.tag, message.statement()) {
                (b'S', _) => return to_client.inject(encode::ready_and_idle),
                _ if has_failed => Ok(None),
                (b'P', Some(mention)) => {
                    statements.parse_locally(&message, &mention, &self.settings).map(|()| Some(b'1'))
                }
                (_, mention) => {
                    mention.into_iter().for_each(|mention| statements.close_locally(mention.name));
                    Ok(Some(b'3'))
                }
            };
            has_failed |= reply.is_err();
            to_client.inject(|out| match reply {
                Ok(tag) => tag.into_iter().for_each(|tag| encode::message(out, tag, |_| {})),
                Err(error) => error.encode_error(out),
            });
            self.taken(&message);
        }
    }
}

/// A Parse, Close or Sync that no server would find malformed.
#[inline]
fn is_sound_preparation(message: &Incoming<'_>) -> bool {
    match (message.header.tag, message.body) {
        (b'S', []) => true,
        (b'C', [b'S' | b'P', name @ .., 0]) => !name.contains(&0),
        (b'P', _) => message.statement().is_some_and(|mention| {
            let definition = message.definition(&mention);
            matches!(
                &definition[text_of(definition).len()..],
                [0, high, low, types @ ..] if types.len() == 4 * usize::from(u16::from_be_bytes([*high, *low]))
            )
        }),
        _ => false,
    }
}
