//! The client's side of the relay, while it has a server.

use std::sync::Arc;

use super::incoming::{HEAD_BYTES, Incoming, Kind, text_of};
use super::ledger::{Fate, FollowUp, Origin, Request, Serial};
use super::restore::lost_by;
use super::statements::{Allowance, Statements, Treatment, too_long};
use super::upstream::{ServerSession, Upstream};
use super::{Pipe, Relay, Sink};
use crate::config::PoolMode;
use crate::marks::{Mark, Marks};
use crate::mutant::planted;
use crate::sql::{self, Effect, Step};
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
                    continue;
                }
                Kind::Request(request) => request,
            };
            // In statement mode, what is behind a forbidden BEGIN must not run.
            if (yielding || self.mode == PoolMode::Statement) && self.may_part_before(request, server) {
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
        Ok(Incoming::parse(input)?.filter(|message| {
            message.is_whole()
                || message.kind != Kind::Request(Request::Parse)
                || !self.statements_follow(allowance)
                || !(self.statements.get_or_insert_with(|| Statements::new(allowance)))
                    .collect(message.header.body_len as usize)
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
    fn may_part_before(&self, request: Request, server: &ServerSession) -> bool {
        let starts_afresh = match request {
            Request::Query | Request::Parse => true,
            Request::Sync | Request::CopyEnd => false,
            _ => self.statements_follow(&server.statements.allowance),
        };
        starts_afresh && self.ledger.ends_at_ready() && !self.ledger.in_transaction()
    }

    /// Decides what becomes of a request, and writes what must go ahead of it.
    #[inline]
    fn treat(
        &mut self,
        request: Request,
        message: &Incoming<'_>,
        server: &mut ServerSession,
        marks: &mut Marks,
    ) -> Result<Treatment, WireError> {
        if !self.ledger.can_inject() {
            return self.pass_blindly(message, server);
        }
        if self.watch.is_some() && self.is_held_by_watch(request, server, marks) {
            return Ok(Treatment::Wait);
        }
        if matches!(request, Request::Sync | Request::CopyEnd) {
            return Ok(Treatment::Unchanged);
        }
        // PostgreSQL 18 would not commit a Query behind our Execute. The client's own messages ran nothing.
        if request.owes_ready() && self.ledger.have_only_we_executed() {
            if self.ledger.is_owed() {
                return Ok(Treatment::Wait);
            }
            Upstream { ledger: &mut self.ledger, server, marks }.sync(Origin::Aside);
        }
        if server.statements.has_stand_ins() {
            let statements =
                self.statements.get_or_insert_with(|| Statements::new(&server.statements.allowance));
            statements.close_stand_ins(request, &mut Upstream { ledger: &mut self.ledger, server, marks });
        }
        Ok(match request {
            Request::Query | Request::Execute => self.treat_command(request, message, server, marks),
            Request::Parse | Request::Bind | Request::Describe | Request::Close => {
                self.treat_statement(request, message, server, marks)
            }
            _ => Treatment::Unchanged,
        })
    }

    /// The server is skipping, or its replies cannot be counted and it is this client's for good.
    #[cold]
    fn pass_blindly(
        &mut self,
        message: &Incoming<'_>,
        server: &ServerSession,
    ) -> Result<Treatment, WireError> {
        let allowance = &server.statements.allowance;
        if let Some(mention) = message.statement()
            && !self.ledger.is_skipping()
            && self.statements_follow(allowance)
            && !(self.statements.get_or_insert_with(|| Statements::new(allowance)))
                .can_pass_blindly(message.header.tag, mention.name)
        {
            return Err(WireError::Ambiguous);
        }
        Ok(Treatment::Unchanged)
    }

    /// Behind a request that is being watched, only what ends that request may pass.
    fn is_held_by_watch(&mut self, request: Request, server: &mut ServerSession, marks: &mut Marks) -> bool {
        let Some(watch) = &mut self.watch else { return false };
        let is_active = |watch: &super::Watch, ledger: &_| watch.is_running(ledger) || watch.restore.is_due();
        let ends_it = match request {
            Request::CopyEnd => true,
            Request::Sync => !self.ledger.ends_at_ready(),
            _ => false,
        };
        if ends_it || !is_active(watch, &self.ledger) || planted!(RunBehindReset) {
            return false;
        }
        if !self.ledger.is_owed() {
            watch
                .restore
                .within_batch(&self.startup, &mut Upstream { ledger: &mut self.ledger, server, marks });
        }
        is_active(watch, &self.ledger)
    }

    /// A Query or an Execute.
    #[inline]
    fn treat_command(
        &mut self,
        request: Request,
        message: &Incoming<'_>,
        server: &mut ServerSession,
        marks: &mut Marks,
    ) -> Treatment {
        let steps = match (request, &self.watch) {
            (Request::Query, _) if message.is_whole() => {
                sql::scan(text_of(message.body), server.settings.dialect())
            }
            (Request::Query, _) => {
                let dialect = server.settings.dialect();
                // Once it is under way, it is too late for a stand-in.
                if let Some(statements) = &self.statements {
                    let steps = sql::scan(text_of(&message.body[..HEAD_BYTES]), dialect);
                    let upstream = &mut Upstream { ledger: &mut self.ledger, server, marks };
                    if !statements.prepare_for(request, &steps, upstream) {
                        return Treatment::Wait;
                    }
                }
                let serial = self.ledger.next_serial();
                self.watch.get_or_insert_default().start_scanning(serial, message, dialect);
                Vec::new()
            }
            (_, Some(watch)) => watch.steps_of_portal(message.portal()).to_vec(),
            (_, None) => Vec::new(),
        };
        if !steps.is_empty() {
            let upstream = &mut Upstream { ledger: &mut self.ledger, server, marks };
            if self
                .statements
                .as_ref()
                .is_some_and(|statements| !statements.prepare_for(request, &steps, upstream))
            {
                return Treatment::Wait;
            }
            self.watch_request(self.ledger.next_serial(), steps, server);
        }
        if let (Request::Query, Some(statements)) = (request, &mut self.statements) {
            statements.drop_unnamed(self.ledger.next_serial());
        }
        Treatment::Unchanged
    }

    /// Holds back what follows this request, if its steps can change anything for this client.
    fn watch_request(&mut self, serial: Serial, steps: Vec<Step>, server: &ServerSession) {
        let mut effects = steps.iter().map(|step| &step.effect);
        let resets = effects
            .clone()
            .any(|effect| lost_by(effect, &self.startup, server.settings.greeting()).next().is_some());
        let deallocates = self.statements.is_some()
            && effects.any(|effect| {
                matches!(effect, Effect::Deallocate(_) | Effect::DeallocateAll | Effect::DiscardAll)
            });
        if resets || deallocates {
            let watch = self.watch.get_or_insert_default();
            watch.start(serial, steps);
            watch.restore.is_muted |= resets;
        }
    }

    /// A message that may name a statement.
    #[inline]
    fn treat_statement(
        &mut self,
        request: Request,
        message: &Incoming<'_>,
        server: &mut ServerSession,
        marks: &mut Marks,
    ) -> Treatment {
        let follows = self.statements_follow(&server.statements.allowance);
        let mention = message.statement();
        // What is malformed is the server's to refuse.
        if mention.is_none() && (message.is_whole() || !follows) {
            return Treatment::Unchanged;
        }
        let mut treatment = Treatment::Unchanged;
        if follows {
            let statements =
                self.statements.get_or_insert_with(|| Statements::new(&server.statements.allowance));
            let upstream = &mut Upstream { ledger: &mut self.ledger, server, marks };
            treatment = match &mention {
                Some(mention) => statements.treat(message, mention, upstream),
                None => statements.refuse(&too_long(), upstream),
            };
        }
        let (Some(mention), Treatment::Unchanged | Treatment::Renamed(..)) = (mention, &treatment) else {
            return treatment;
        };
        let steps = match (request, &self.statements, &mut self.watch) {
            (Request::Parse, None, _) => {
                sql::scan_one(text_of(message.definition(&mention)), server.settings.dialect())
            }
            (Request::Bind, Some(statements), _) => statements.steps_of(mention.name).to_vec(),
            (Request::Bind, None, Some(watch)) => {
                match watch.steps_of_statement(mention.name, &self.ledger) {
                    Some(steps) => steps.to_vec(),
                    None => return Treatment::Wait,
                }
            }
            (Request::Close, None, Some(_)) => Vec::new(),
            _ => return treatment,
        };
        if !steps.is_empty() || self.watch.is_some() {
            let watch = self.watch.get_or_insert_default();
            match request {
                Request::Parse | Request::Close => watch.redefine(mention.name, steps, &self.ledger),
                _ => watch.bound(message.portal(), steps),
            }
        }
        treatment
    }

    /// Whether the input that is still held back ends in an orderly goodbye.
    pub(crate) fn has_terminate(&self, unread: &[u8]) -> bool {
        self.requests.tags(unread).any(|tag| tag == b'X')
    }
}
