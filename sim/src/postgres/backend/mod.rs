//! A logged-in backend: the main loop, and how it recovers from errors.
//! See "Message Flow" in the protocol chapter of the PostgreSQL manual.

mod copy;
mod execute;
mod extended;
mod holdings;
mod listen;
mod plans;
mod replication;
mod select;
mod transaction;

use std::collections::BTreeMap;
use std::rc::Rc;

use execute::{Origin, Running};
use extended::Portal;
use listen::Listener;
pub(super) use listen::Notification;
use plans::Prepared;
pub(super) use replication::Role;
use transaction::{Block, Transaction};

use super::cluster::Host;
use super::error::{Error, Result, decode};
use super::session::{CancelKey, Context, Step};
use super::sql::{self, Command, Parsed, Select};
use super::{
    ECHO_FUNCTION_OID, Event, Holdings, Outcome, SessionData, SessionId, SessionState, Settings, Tag,
};
use crate::wire::{MAX_MESSAGE_BYTES, Message, Reader, Splitter};

/// The limit for messages that carry no SQL or data.
const MAX_SMALL_MESSAGE_BYTES: usize = 10_000;

pub(super) struct Backend {
    pub(super) user: Rc<str>,
    pub(super) database: Rc<str>,
    pub(super) key: CancelKey,
    role: Role,
    data: SessionData,
    told_holdings: Holdings,
    transaction: Transaction,
    listener: Listener,
    statements: BTreeMap<Rc<str>, Prepared>,
    portals: BTreeMap<String, Portal>,
    running: Option<Running>,
    /// The statements of the current Query that have not started, last first.
    script: Vec<Parsed>,
    mode: Mode,
}

/// Decides what follows an error.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Simple,
    Extended,
    SkippingToSync,
}

impl Backend {
    pub(super) fn greet(
        user: Rc<str>,
        database: Rc<str>,
        role: Role,
        key: CancelKey,
        settings: Settings,
        context: &mut Context<'_>,
    ) -> Self {
        let mut backend = Self {
            user,
            database,
            key,
            role,
            data: SessionData::new(settings),
            told_holdings: Holdings::default(),
            transaction: Transaction::default(),
            listener: Listener::default(),
            statements: BTreeMap::new(),
            portals: BTreeMap::new(),
            running: None,
            script: Vec::new(),
            mode: Mode::Simple,
        };
        context.world.cluster.host_of(context.session).inspect(|host| backend.follow_host(host));
        backend.data.report(context.outbox);
        context.outbox.message(b'K', |body| body.bytes(&backend.key));
        backend.ready_for_query(context);
        backend
    }

    pub(super) fn step(&mut self, inbox: &mut Splitter, context: &mut Context<'_>) -> Step {
        let result =
            if self.running.is_some() { self.advance(inbox, context) } else { self.read(inbox, context) };
        result.unwrap_or_else(|error| {
            self.fail(&error, context);
            Step::Continue
        })
    }

    pub(super) fn state(&self) -> SessionState {
        match &self.running {
            Some(running) => SessionState::Running(running.tag),
            None if self.transaction.block == Block::None => SessionState::Idle,
            None => SessionState::InTransaction,
        }
    }

    pub(super) fn settings(&self) -> &Settings {
        self.data.current()
    }

    pub(super) fn follow_host(&mut self, host: &Host) {
        self.data.follow_host(host.is_standby, host.is_read_only);
    }

    pub(super) fn locks_table(&self) -> bool {
        self.transaction.locks_table
    }

    /// Returns whether there was a statement to hit.
    pub(super) fn cancel(&mut self, connection: SessionId, context: &mut Context<'_>) -> bool {
        let Some(running) = &mut self.running else { return false };
        running.cancelled = true;
        let Running { tag, is_interjection, .. } = *running;
        context.emit(Event::CancelHit { connection, session: context.session, tag, is_interjection });
        true
    }

    /// Reports a fatal error. The caller ends the session.
    pub(super) fn die(&mut self, error: &Error, context: &mut Context<'_>) {
        self.finish(Outcome::Failed(error.sqlstate), context);
        context.outbox.fatal(error);
    }

    /// Undoes whatever is under way when the backend ends.
    pub(super) fn abandon(&mut self, context: &mut Context<'_>) {
        self.finish(Outcome::Abandoned, context);
        self.roll_back(context);
    }

    fn read(&mut self, inbox: &mut Splitter, context: &mut Context<'_>) -> Result<Step> {
        let limit = match inbox.pending().first() {
            Some(b'Q' | b'F' | b'P' | b'B' | b'd') => MAX_MESSAGE_BYTES,
            Some(b'C' | b'D' | b'E' | b'H' | b'S' | b'X' | b'c' | b'f') | None => MAX_SMALL_MESSAGE_BYTES,
            Some(kind) => {
                self.die(&Error::protocol(format!("invalid frontend message type {kind}")), context);
                return Ok(Step::Exit);
            }
        };
        match inbox.next_message_within(limit) {
            // PostgreSQL only logs a bad length: it tells the client nothing.
            Err(_) | Ok(Some(Message { kind: b'X', .. })) => Ok(Step::Exit),
            Ok(Some(message)) => self.dispatch(message, context).map(|()| Step::Continue),
            Ok(None) if self.deliver_notifications(context) => {
                context.outbox.flush();
                Ok(Step::Continue)
            }
            Ok(None) => Ok(context.await_input()),
        }
    }

    fn dispatch(&mut self, Message { kind, body }: Message<'_>, context: &mut Context<'_>) -> Result<()> {
        if self.mode == Mode::SkippingToSync && kind != b'S' {
            return Ok(());
        }
        self.mode = if b"PBDECH".contains(&kind) { Mode::Extended } else { Mode::Simple };
        match kind {
            b'F' | b'P' | b'B' | b'D' | b'E' | b'C' if self.role != Role::Ordinary => {
                Err(Error::protocol("extended query protocol not supported in a replication connection"))
            }
            b'Q' => self.query(decode(body, Reader::string)?, context),
            b'F' => self.function_call(body, context),
            b'P' => self.parse(body, context),
            b'B' => self.bind(body, context),
            b'D' => self.describe(body, context),
            b'E' => self.execute(body, context),
            b'C' => self.close(body, context),
            b'H' => decode(body, |_| Some(())).map(|()| context.outbox.flush()),
            b'S' => {
                decode(body, |_| Some(()))?;
                self.commit_if_implicit(context)?;
                self.ready_for_query(context);
                Ok(())
            }
            // The rest of a COPY that has failed.
            _ => Ok(()),
        }
    }

    fn query(&mut self, sql: &str, context: &mut Context<'_>) -> Result<()> {
        self.statements.remove("");
        if let Some(outcome) =
            context.world.cluster.answer(context.world.now, context.session, sql, context.outbox)
        {
            return outcome.map(|()| self.ready_for_query(context));
        }
        match self.role.own_command(sql)? {
            Some(command) => self.script.push(command),
            None => self.parse_script(sql, context)?,
        }
        self.script.reverse();
        self.continue_query(self.script.len() > 1, context)
    }

    /// Fills `script`. One syntax error refuses all of it.
    fn parse_script(&mut self, sql: &str, context: &mut Context<'_>) -> Result<()> {
        sql::parse(sql, &mut self.script);
        let invalid = self.script.iter().find_map(|parsed| match &parsed.command {
            Command::Invalid(text) => Some((parsed.tag, format!("syntax error at or near \"{text}\""))),
            _ => None,
        });
        invalid.map_or(Ok(()), |(tag, text)| Err(self.refuse(tag, Error::new("42601", text), context)))
    }

    fn continue_query(&mut self, several: bool, context: &mut Context<'_>) -> Result<()> {
        let Some(parsed) = self.script.pop() else {
            self.ready_for_query(context);
            return Ok(());
        };
        if !matches!(parsed.command, Command::Empty) {
            self.admit(&parsed, context)?;
            if parsed.command.parameter_count() > 0 {
                return Err(self.refuse(
                    parsed.tag,
                    Error::new("42P02", "there is no parameter $1"),
                    context,
                ));
            }
            // It runs in the unnamed portal, which outlives it if it fails inside a block.
            self.portals.insert(String::new(), Portal::new(parsed.clone(), Vec::new()));
        }
        if let Some(select) = parsed.command.select() {
            extended::describe_rows(Some(select), context);
        }
        self.start(Portal::new(parsed, Vec::new()), Origin::Query { several }, context);
        Ok(())
    }

    fn function_call(&mut self, body: &[u8], context: &mut Context<'_>) -> Result<()> {
        let (function, arguments) = decode(body, |reader| {
            let call = (reader.u32()?, extended::read_values(reader)?);
            reader.u16().map(|_| call)
        })?;
        let call = Portal::new(Parsed { tag: None, command: Command::Select(Select::Parameter) }, arguments);
        self.admit(&call.parsed, context)?;
        if function != ECHO_FUNCTION_OID {
            return Err(Error::new("42883", format!("function with OID {function} does not exist")));
        }
        if call.parameters.len() != 1 {
            return Err(Error::protocol("function call message contains the wrong number of arguments"));
        }
        self.start(call, Origin::FunctionCall, context);
        Ok(())
    }

    /// A failed transaction takes only the statements that end it.
    fn admit(&mut self, parsed: &Parsed, context: &mut Context<'_>) -> Result<()> {
        if self.transaction.block == Block::Failed && !parsed.command.ends_transaction() {
            return Err(self.refuse(parsed.tag, transaction::aborted(), context));
        }
        Ok(())
    }

    /// Leaves the evidence that a statement reached this backend, although it cannot run.
    fn refuse(&mut self, tag: Option<Tag>, error: Error, context: &mut Context<'_>) -> Error {
        self.announce(tag, false, context);
        context.emit(Event::Finished {
            session: context.session,
            tag,
            outcome: Outcome::Failed(error.sqlstate),
        });
        error
    }

    fn fail(&mut self, error: &Error, context: &mut Context<'_>) {
        self.finish(Outcome::Failed(error.sqlstate), context);
        context.outbox.error(error);
        self.script.clear();
        self.abort(context);
        match self.mode {
            Mode::Simple => self.ready_for_query(context),
            Mode::Extended | Mode::SkippingToSync => self.mode = Mode::SkippingToSync,
        }
    }

    fn ready_for_query(&mut self, context: &mut Context<'_>) {
        self.tell_holdings(context);
        self.deliver_notifications(context);
        self.data.report(context.outbox);
        let status = match self.transaction.block {
            Block::None | Block::Implicit => b'I',
            Block::Explicit => b'T',
            Block::Failed => b'E',
        };
        context.outbox.message(b'Z', |body| body.u8(status));
        context.outbox.flush();
    }
}
