//! The server's side of the relay.

use super::ledger::{Entry, Fate, Origin, Request};
use super::upstream::{ServerSession, Upstream};
use super::{MAX_COLLECTED_BYTES, Pipe, Relay, Sink};
use crate::config::PoolMode;
use crate::marks::Marks;
use crate::mutant::planted;
use crate::sql::Effect;
use crate::wire::{ErrorResponse, HEADER_BYTES, Header, WireError, is_fatal};

/// Why the relay consumed no more of a server's input.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ReplyStop {
    NeedsInput,
    /// The checkout is over. What follows is not for this client.
    Released,
    /// A statement left a transaction open in statement mode. Its ReadyForQuery was held back.
    ForbiddenTransaction,
    /// The client's startup values could not be set again after its RESET.
    StartupValuesLost(ErrorResponse),
}

/// What becomes of an ErrorResponse.
enum Verdict {
    Pass(Fate),
    Replace(Vec<u8>),
    Dismiss(ErrorResponse),
}

impl Relay {
    /// Relays replies to the client. Afterwards the server may have injected messages waiting.
    #[inline]
    pub(crate) fn send_replies(
        &mut self,
        to_client: &mut Pipe<'_, impl Sink>,
        server: &mut ServerSession,
        marks: &mut Marks,
    ) -> Result<ReplyStop, WireError> {
        let mut input = to_client.advance(&mut self.replies);
        while let Some(header) = Header::parse(input)? {
            self.check_length(header)?;
            let body = match self.needs_body(header) {
                true => input[HEADER_BYTES..].get(..header.at_most(MAX_COLLECTED_BYTES)?.body_len as usize),
                false => Some(&[][..]),
            };
            let Some(body) = body else { break };
            let fate = match header.tag {
                // The client has heard those of its own Parse already.
                b'N' if self.ledger.first().is_some_and(|first| first.origin != Origin::Client) => Fate::Drop,
                b'N' => Fate::Forward,
                b'A' => self.notification(body),
                b'S' => self.parameter_status(body, server)?,
                b'C' => self.command_complete(body, server)?,
                b'Z' if self.state.is_some() && body == b"I" && self.holds_ready() => break,
                b'Z' => {
                    let fate = self.ready(body, server, marks)?;
                    if self.mode == PoolMode::Statement && self.ledger.in_transaction() {
                        to_client.take(&mut self.replies, header, Fate::Drop);
                        return Ok(ReplyStop::ForbiddenTransaction);
                    }
                    if fate == Fate::Forward {
                        server.tally.queries += 1;
                        server.tally.transactions += u32::from(!self.ledger.in_transaction());
                    }
                    if self.watch.is_some() {
                        self.end_watch(to_client, server);
                    }
                    if self.has_notifications() && fate == Fate::Forward {
                        to_client.inject(|out| self.deliver_before_ready(out));
                    }
                    fate
                }
                b'E' => match self.error(body, server, marks)? {
                    Verdict::Pass(fate) => fate,
                    Verdict::Replace(replies) => {
                        to_client.inject(|out| out.extend(replies));
                        Fate::Drop
                    }
                    Verdict::Dismiss(error) => {
                        to_client.take(&mut self.replies, header, Fate::Drop);
                        return Ok(ReplyStop::StartupValuesLost(error));
                    }
                },
                tag => self.other_reply(tag, body, server, marks)?,
            };
            let is_ready = header.tag == b'Z';
            self.ends_in_error = header.tag == b'E' && fate == Fate::Forward;
            input = to_client.take(&mut self.replies, header, fate);
            // A row changes nothing, so those behind it share its fate.
            if matches!(header.tag, b'D' | b'd') && fate == Fate::Forward {
                input = to_client.forward_all(header.tag, self.max_message_bytes);
            }
            if is_ready && !self.ledger.in_transaction() && planted!(ReleaseAtFirstReady) {
                self.ledger = Default::default();
            }
            if is_ready && self.can_release() {
                break;
            }
        }
        Ok(if self.can_release() { ReplyStop::Released } else { ReplyStop::NeedsInput })
    }

    /// Any other message streams.
    #[inline]
    fn needs_body(&self, header: Header) -> bool {
        match header.tag {
            b'Z' | b'S' | b'C' => true,
            b'A' => self.state.as_ref().is_some_and(|state| state.hears_own_server()),
            b't' | b'T' => self.is_change_awaited(),
            // One that is longer quotes a value of the client's, and says nothing that we could use.
            b'E' => {
                header.body_len <= MAX_COLLECTED_BYTES
                    && (self
                        .ledger
                        .first()
                        .is_some_and(|first| first.origin != Origin::Client || first.subject != 0)
                        || self.may_be_loading())
            }
            _ => false,
        }
    }

    #[inline]
    fn is_change_awaited(&self) -> bool {
        self.statements.as_ref().is_some_and(|statements| statements.awaits(self.ledger.first_serial()))
    }

    #[inline]
    fn other_reply(
        &mut self,
        tag: u8,
        body: &[u8],
        server: &mut ServerSession,
        marks: &mut Marks,
    ) -> Result<Fate, WireError> {
        let (serial, is_awaited) = (
            self.ledger.first_serial(),
            matches!(tag, b'1' | b'3' | b't' | b'T' | b'n') && self.is_change_awaited(),
        );
        let fate = self.ledger.reply(tag)?;
        if is_awaited && let Some(statements) = &mut self.statements {
            statements.confirm(serial, (tag, body), server, marks)?;
        }
        Ok(fate)
    }

    fn notification(&mut self, body: &[u8]) -> Fate {
        let state = self.state.as_deref();
        if self.listening
            || self.mode == PoolMode::Session
            || state.is_some_and(|state| state.hears_only_here(body))
            || planted!(LeakNotifications)
        {
            return Fate::Forward;
        }
        // It comes by the shared connection too.
        if state.is_some_and(|state| state.is_server_listening() || state.hears_own_server()) {
            return Fate::Drop;
        }
        // An earlier client listened where we could not see it, such as in a function.
        self.ledger.taint();
        Fate::Drop
    }

    fn parameter_status(&mut self, body: &[u8], server: &mut ServerSession) -> Result<Fate, WireError> {
        let reading = server.settings.reading().clone();
        self.note_report(body, server);
        let can_be_told_later = server.settings.report(body)?;
        if reading != *server.settings.reading() {
            server.statements.distrust_recent_literals();
            self.note_new_encoding(server);
        }
        if let Some(statements) = &mut self.statements {
            statements.setting_reported();
        }
        if self.watch.as_ref().is_some_and(|watch| watch.restore.is_muted) {
            return Ok(if can_be_told_later { Fate::Drop } else { Fate::Forward });
        }
        self.settings = server.settings.applied().clone();
        Ok(Fate::Forward)
    }

    #[inline]
    fn command_complete(&mut self, body: &[u8], server: &mut ServerSession) -> Result<Fate, WireError> {
        let command = body.strip_suffix(&[0]).unwrap_or(body);
        let serial = self.ledger.first_serial();
        let fate = self.ledger.reply(b'C')?;
        // No probe is sure to follow a reset: the client may leave first, or have only its startup values.
        server.completed(command, self.follows_state() && command == b"SET");
        self.listening |= command == b"LISTEN" && !self.follows_state();
        if command == b"LOAD" && self.is_for_session() {
            // No reset unloads it.
            self.ledger.taint();
        }
        if command == b"SET" && !self.follows_state() {
            // Nothing says what it has set.
            self.read_only = super::read_only::ReadOnly::Chosen;
        }
        self.note_tag(serial, command, server);
        if let Some(statements) = &mut self.statements {
            statements.completed(command, &self.startup);
        }
        if let Some(watch) = &mut self.watch {
            for effect in watch.completed(serial, command) {
                match (effect, &mut self.statements) {
                    (Effect::Deallocate(name), Some(statements)) => statements.deallocated(&name, server),
                    (effect, _) => watch.restore.apply(&effect, &self.startup, &server.settings),
                }
            }
            match command {
                b"COMMIT" => watch.restore.commit(),
                b"ROLLBACK" => watch.restore.roll_back(),
                _ => {}
            }
        }
        Ok(fate)
    }

    #[inline]
    fn ready(
        &mut self,
        body: &[u8],
        server: &mut ServerSession,
        marks: &mut Marks,
    ) -> Result<Fate, WireError> {
        let &[status] = body else { return Err(WireError::Format) };
        let serial = self.ledger.first_serial();
        let fate = self.ledger.ready(status)?;
        if let Some(statements) = &mut self.statements {
            statements.ready(serial, server);
        }
        if self.state.is_some() {
            self.note_ready();
        }
        if !self.ledger.is_settled() {
            return Ok(fate);
        }
        server.statements.settle();
        let Some(watch) = &mut self.watch else { return Ok(fate) };
        if self.requests.is_half_sent() || planted!(SkipRestore) {
            watch.restore.give_up();
        }
        let origin = if fate == Fate::Forward { Origin::Client } else { Origin::Aside };
        let upstream = &mut Upstream { ledger: &mut self.ledger, server, marks };
        Ok(if watch.restore.at_ready(status, origin, &self.startup, upstream) { Fate::Drop } else { fate })
    }

    /// Ahead of a ReadyForQuery, tells the client what was kept from it.
    fn end_watch(&mut self, to_client: &mut Pipe<'_, impl Sink>, server: &ServerSession) {
        let Some(watch) = &mut self.watch else { return };
        if watch.restore.is_muted && !server.has_injected() && !watch.restore.is_due() {
            watch.restore.is_muted = watch.is_running(&self.ledger);
            to_client.inject(|out| server.settings.encode_corrections(&self.settings, out));
            self.settings = server.settings.applied().clone();
        }
        if self.ledger.is_settled() && !self.ledger.in_transaction() && watch.rest() {
            self.watch = None;
        }
    }

    /// `body` is empty unless it was needed.
    #[cold]
    fn error(
        &mut self,
        body: &[u8],
        server: &mut ServerSession,
        marks: &mut Marks,
    ) -> Result<Verdict, WireError> {
        let failed = self.ledger.first();
        self.ledger.reply(b'E')?;
        let Some(failed @ Entry { serial, origin, .. }) = failed.filter(|_| !is_fatal(body)) else {
            return Ok(Verdict::Pass(Fate::Forward));
        };
        let mut verdict = Verdict::Pass(if origin == Origin::Aside { Fate::Drop } else { Fate::Forward });
        if failed.request == Request::Query && self.may_be_loading() {
            self.note_failed_load(body);
        }
        verdict = self.note_error(serial).map_or(verdict, Verdict::Replace);
        if let Some(statements) = &mut self.statements {
            verdict = statements.explain(failed, body, server).map_or(verdict, Verdict::Replace);
            statements.abandon(serial, &mut Upstream { ledger: &mut self.ledger, server, marks });
        }
        if let Some(watch) = &mut self.watch {
            watch.abandon(serial, self.ledger.first_serial());
            watch.restore.roll_back();
            let error = ErrorResponse::parse(body);
            if !watch.restore.survives(&error) {
                verdict = Verdict::Dismiss(error);
            }
        }
        Ok(verdict)
    }
}
