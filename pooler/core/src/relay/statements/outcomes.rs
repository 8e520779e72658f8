//! What the server's replies do to a client's statements and to the server's own.

use std::sync::Arc;

use super::cache::ServerName;
use super::statement::Statement;
use super::uses::REFUSED_NAME;
use super::{Change, Parse, Prepared, Purpose, Statements, Unsure, outdated};
use crate::marks::{Mark, Marks};
use crate::mutant::planted;
use crate::relay::Settings;
use crate::relay::ledger::{Entry, Serial};
use crate::relay::upstream::{ServerSession, Upstream, drops_all_statements};
use crate::wire::{ErrorResponse, WireError, sqlstate};

/// The text of that error is translated, and its code has other uses.
pub(super) const REVALIDATION_ROUTINE: &str = "RevalidateCachedQuery";

impl Statements {
    /// Whether a change hangs on the replies to this request.
    #[inline]
    pub(in crate::relay) fn awaits(&self, serial: Serial) -> bool {
        self.changes.front().is_some_and(|&(first, _)| first == serial) || self.unnamed.awaits(serial)
    }

    /// Takes in ParseComplete, CloseComplete or part of a description, for a request that is awaited.
    pub(in crate::relay) fn confirm(
        &mut self,
        serial: Serial,
        (tag, body): (u8, &[u8]),
        server: &mut ServerSession,
        marks: &mut Marks,
    ) -> Result<(), WireError> {
        if self.unnamed.awaits(serial) {
            if let Some(is_same_shape) = self.unnamed.confirm(tag, body)? {
                self.fetched = self.judge_fetch(is_same_shape, marks).map(Err);
            }
            return Ok(());
        }
        match self.changes.pop_front().expect("a change is awaited").1 {
            Change::Parse(mut parse) => {
                if tag == b'1' {
                    self.parsed(&mut parse, server);
                    self.changes.push_front((serial.next(), Change::Parse(parse)));
                } else if parse.shape.learn(tag, body)? {
                    self.described(*parse, server, marks);
                } else {
                    self.changes.push_front((serial, Change::Parse(parse)));
                }
            }
            Change::Forget(name) => self.forget(&name),
            Change::CloseDead(_) | Change::CloseStandIn(_) => {}
            Change::Refuse(_) => return Err(WireError::Unexpected(tag)),
        }
        Ok(())
    }

    /// From here on the statement exists, whatever becomes of its transaction or of our Describe.
    fn parsed(&mut self, parse: &mut Parse, server: &mut ServerSession) {
        parse.is_parsed = true;
        if let Purpose::Define { .. } = parse.purpose {
            let (definition, context) = (parse.definition.clone(), server.settings.context().clone());
            let statement = if definition.has_literals && self.batch.has_run_commands {
                let context = match &self.batch.discarded_to {
                    Some(startup) => context.with_literal_settings_of(startup),
                    None => context,
                };
                let statement = Statement::provisional(parse.id, definition, context, None);
                let (name, is_behind_set) = (parse.name.clone(), self.batch.has_run_set);
                self.prune_unsure(server);
                self.batch.unsure.push(Unsure { name, key: statement.key, is_behind_set });
                statement
            } else {
                Statement::new(definition, context, None)
            };
            self.forget(&parse.name);
            self.by_name.insert(parse.name.clone(), Prepared { id: parse.id, statement, epoch: parse.epoch });
        }
    }

    /// A batch may prepare and close without end.
    fn prune_unsure(&mut self, server: &mut ServerSession) {
        if self.batch.unsure.len() > 2 * self.by_name.len() {
            let is_closed = |unsure: &mut Unsure| {
                self.by_name.get(&unsure.name).is_none_or(|prepared| prepared.statement.key != unsure.key)
            };
            self.batch
                .unsure
                .extract_if(.., is_closed)
                .for_each(|unsure| drop(server.statements.remove(unsure.key)));
        }
    }

    fn described(&mut self, parse: Parse, server: &mut ServerSession, marks: &mut Marks) {
        let Parse { name, id, server_name, definition, purpose, epoch, shape, .. } = parse;
        let is_fetch = matches!(purpose, Purpose::Fetch { .. });
        let (context, known) = match purpose {
            Purpose::Define { predecessor } => (None, predecessor),
            Purpose::Fetch { context } => (context, self.by_name.get(&name).map(|old| old.statement.clone())),
        };
        let told = known.as_ref().and_then(|known| known.shape.as_ref());
        let is_same_shape = !is_fetch || told.is_none_or(|told| told.admits(&shape, &definition.bytes));
        let provisional = self.by_name.get(&name).map(|old| &old.statement).filter(|old| old.is_provisional);
        let context = context
            .unwrap_or_else(|| provisional.map_or(server.settings.context(), |old| &old.context).clone());
        let statement = match provisional.is_some() {
            true => Statement::provisional(id, definition, context, Some(shape)),
            false => Statement::used_under(server.settings.reading(), definition, context, Some(shape)),
        };
        let statement = known.filter(|known| known.is_like(&statement)).unwrap_or(statement);
        server.statements.insert(Arc::clone(&statement), server_name, epoch);
        if let Some(prepared) = self.by_name.get_mut(&name) {
            if is_same_shape {
                prepared.statement = statement;
            }
            if is_fetch {
                self.fetched = Some(self.judge_fetch(is_same_shape, marks).map_or(Ok(server_name), Err));
            }
        }
    }

    /// Why the message that waited for a fetch may not run.
    fn judge_fetch(&mut self, is_same_shape: bool, marks: &mut Marks) -> Option<ErrorResponse> {
        if std::mem::take(&mut self.is_fetch_cancelled) {
            return Some(ErrorResponse::cancelled());
        }
        (!is_same_shape && !planted!(IgnoreChangedShape)).then(|| {
            marks.hit(Mark::StatementOutdated);
            outdated()
        })
    }

    /// Learns from the error of a request. Returns what the client gets in its place, if it must not get that.
    pub(in crate::relay) fn explain(
        &mut self,
        failed: Entry,
        body: &[u8],
        server: &mut ServerSession,
    ) -> Option<Vec<u8>> {
        let error = ErrorResponse::parse(body);
        let is_unknown_name = error.has_code(sqlstate::INVALID_SQL_STATEMENT_NAME);
        if let Some((serial, Change::Refuse(refusal))) = self.changes.front()
            && *serial == failed.serial
        {
            let is_provoked =
                is_unknown_name && body.windows(REFUSED_NAME.len()).any(|at| at == REFUSED_NAME);
            return is_provoked.then(|| refusal.clone());
        }
        let is_outdated = error.has_code(sqlstate::FEATURE_NOT_SUPPORTED)
            && error.field(b'R') == REVALIDATION_ROUTINE.as_bytes();
        let around_name = ServerName::split(error.field(b'M'));
        if failed.subject == 0 || !is_outdated && around_name.is_none() {
            return None;
        }
        // A function has run DEALLOCATE, which no tag tells.
        if is_unknown_name {
            server.statements.distrust_all();
        }
        let (name, prepared) = self.by_name.iter().find(|(_, prepared)| prepared.id == failed.subject)?;
        if is_outdated {
            server.statements.remove(prepared.statement.key);
            server.statements.allowance.end_epoch();
        }
        let ((before, after), mut reply) = (around_name?, Vec::new());
        error.with_field(b'M', [before, name, after].concat()).encode_error(&mut reply);
        Some(reply)
    }

    /// After an error, drops the changes of the request that failed and of those that are skipped.
    pub(in crate::relay) fn abandon(
        &mut self,
        failed: Serial,
        Upstream { ledger, server, marks }: &mut Upstream<'_>,
    ) {
        let next = ledger.first_serial();
        self.unnamed.abandon(failed, next);
        while let Some((serial, change)) = self.changes.pop_front_if(|(serial, _)| *serial < next) {
            if serial != failed {
                marks.hit(Mark::StatementChangeSkipped);
            }
            match change {
                Change::Parse(parse) if parse.is_parsed => server.statements.dead.push(parse.server_name),
                Change::Parse(mut parse) if planted!(KeepSkippedParse) => self.parsed(&mut parse, server),
                Change::Parse(parse) if matches!(parse.purpose, Purpose::Define { .. }) => {
                    self.named_bytes -= parse.definition.weight();
                }
                Change::CloseDead(name) => server.statements.dead.push(name),
                Change::CloseStandIn(_) if serial == failed => ledger.taint(),
                Change::CloseStandIn(name) => server.statements.stand_ins.push(name),
                Change::Parse(_) | Change::Forget(_) | Change::Refuse(_) => {}
            }
        }
        (self.fetched, self.is_fetch_cancelled) = (None, false);
    }

    /// Takes in the tag of a command of the client's.
    #[inline]
    pub(in crate::relay) fn completed(&mut self, command: &[u8], startup: &Settings) {
        self.batch.has_run_commands |= !matches!(command, b"BEGIN" | b"START TRANSACTION");
        self.batch.has_run_set |= matches!(command, b"SET" | b"RESET");
        if drops_all_statements(command) {
            if command == b"DISCARD ALL" {
                self.batch.discarded_to = Some(startup.clone());
            }
            let dropped = std::mem::take(&mut self.by_name).into_values();
            self.named_bytes -= dropped.map(|prepared| prepared.statement.definition.weight()).sum::<usize>();
        }
    }

    /// `DEALLOCATE name` has run.
    pub(in crate::relay) fn deallocated(&mut self, name: &[u8], server: &mut ServerSession) {
        self.forget(name);
        server.statements.stand_ins.retain(|stand_in| **stand_in != *name);
    }

    pub(in crate::relay) fn setting_reported(&mut self) {
        self.batch.has_changed_settings = true;
    }

    /// Takes in the ReadyForQuery of this request.
    #[inline]
    pub(in crate::relay) fn ready(&mut self, serial: Serial, server: &mut ServerSession) {
        self.unnamed.ready(serial);
        (self.batch.has_run_commands, self.batch.discarded_to) = (false, None);
        let has_run_set = std::mem::take(&mut self.batch.has_run_set);
        let is_unsure = std::mem::take(&mut self.batch.has_changed_settings) || has_run_set;
        while let Some(Unsure { name, key, is_behind_set }) = self.batch.unsure.pop() {
            let prepared = self.by_name.get_mut(&name).filter(|prepared| prepared.statement.key == key);
            if let Some(Prepared { statement, .. }) = prepared {
                let has_new_context = is_unsure && (is_behind_set || !has_run_set);
                let context = if has_new_context { server.settings.context() } else { &statement.context };
                *statement =
                    Statement::new(statement.definition.clone(), context.clone(), statement.shape.clone());
            }
            // Under which settings it was parsed is a good guess at best, so nobody may share it.
            server.statements.remove(key);
        }
    }
}
