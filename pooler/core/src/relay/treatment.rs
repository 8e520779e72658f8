//! What becomes of each request: whether it waits, changes, or has messages of ours put ahead of it.

use super::incoming::{HEAD_BYTES, Incoming, text_of};
use super::ledger::{Origin, Request, Serial};
use super::restore::lost_by;
use super::statements::{Statements, Treatment, too_long};
use super::upstream::{ServerSession, Upstream};
use super::{Relay, Watch};
use crate::marks::Marks;
use crate::mutant::planted;
use crate::sql::{self, Effect, Step};
use crate::wire::WireError;

impl Relay {
    /// Decides what becomes of a request, and writes what must go ahead of it.
    #[inline]
    pub(super) fn treat(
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
        if self.state.is_some() && self.is_held_by_state() {
            return Ok(Treatment::Wait);
        }
        // PostgreSQL 18 would not commit a Query behind our Execute. The client's own messages ran nothing.
        if request.owes_ready() && self.ledger.have_only_we_executed() {
            if self.ledger.is_owed() {
                return Ok(Treatment::Wait);
            }
            Upstream { ledger: &mut self.ledger, server, marks }.sync(Origin::Aside);
        }
        if server.statements.has_stand_ins() {
            let statements = Statements::of(&mut self.statements, &server.statements.allowance);
            statements.close_stand_ins(request, &mut Upstream { ledger: &mut self.ledger, server, marks });
        }
        let treatment = match request {
            Request::Query | Request::Execute => self.treat_command(request, message, server, marks),
            Request::Parse | Request::Bind | Request::Describe | Request::Close => {
                self.treat_statement(request, message, server, marks)
            }
            _ => Treatment::Unchanged,
        };
        if self.state.is_some() && matches!(treatment, Treatment::Unchanged | Treatment::Renamed(..)) {
            self.note_request(request, message, server);
        }
        Ok(treatment)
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
            && self.statements_follow
            && !Statements::of(&mut self.statements, allowance)
                .can_pass_blindly(message.header.tag, mention.name)
        {
            return Err(WireError::Ambiguous);
        }
        Ok(Treatment::Unchanged)
    }

    /// Behind a request that is being watched, only what ends that request may pass.
    fn is_held_by_watch(&mut self, request: Request, server: &mut ServerSession, marks: &mut Marks) -> bool {
        let Some(watch) = &mut self.watch else { return false };
        let is_active = |watch: &Watch, ledger: &_| watch.is_running(ledger) || watch.restore.is_due();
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
            (Request::Query, _) if message.is_whole() => sql::scan(text_of(message.body), server.dialect()),
            (Request::Query, _) => {
                let dialect = server.dialect();
                // Once it is under way, it is too late for a refusal or a stand-in.
                let steps = sql::scan(text_of(&message.body[..HEAD_BYTES]), dialect);
                if let Some(treatment) = self.vet_hints(request, &steps, server, marks) {
                    return treatment;
                }
                if let Some(statements) = &self.statements {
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
            if let Some(treatment) = self.vet_hints(request, &steps, server, marks) {
                return treatment;
            }
            let upstream = &mut Upstream { ledger: &mut self.ledger, server, marks };
            if self
                .statements
                .as_ref()
                .is_some_and(|statements| !statements.prepare_for(request, &steps, upstream))
            {
                return Treatment::Wait;
            }
            self.note_hints(self.ledger.next_serial(), &steps, server);
            self.watch_request(self.ledger.next_serial(), steps, server);
        }
        if let (Request::Query, Some(statements)) = (request, &mut self.statements) {
            statements.drop_unnamed(self.ledger.next_serial());
        }
        Treatment::Unchanged
    }

    /// Holds back what follows this request, if its steps can change anything for this client.
    pub(super) fn watch_request(&mut self, serial: Serial, steps: Vec<Step>, server: &ServerSession) {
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
        let follows = self.statements_follow;
        let mention = message.statement();
        // What is malformed is the server's to refuse.
        if mention.is_none() && (message.is_whole() || !follows) {
            return Treatment::Unchanged;
        }
        let mut treatment = Treatment::Unchanged;
        if follows {
            let statements = Statements::of(&mut self.statements, &server.statements.allowance);
            let upstream = &mut Upstream { ledger: &mut self.ledger, server, marks };
            treatment = match &mention {
                Some(mention) => statements.treat(message, mention, upstream),
                None => statements.refuse(&too_long(), upstream),
            };
            if mention.as_ref().is_some_and(|mention| !mention.name.is_empty())
                && !matches!(treatment, Treatment::Wait)
            {
                server.tally.client_parses += u32::from(request == Request::Parse);
                server.tally.binds += u32::from(request == Request::Bind);
            }
        }
        let (Some(mention), Treatment::Unchanged | Treatment::Renamed(..)) = (mention, &treatment) else {
            return treatment;
        };

        let mut steps = match (request, &self.statements, &mut self.watch) {
            (Request::Parse, None, _) => {
                sql::scan_one(text_of(message.definition(&mention)), server.dialect())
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
                _ => {
                    Self::bind_hints(&mut steps, message, &mention);
                    watch.bound(message.portal(), steps)
                }
            }
        }
        treatment
    }
}
