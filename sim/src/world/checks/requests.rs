//! Promise 4, reply by reply: each is matched with the part of the request that it answers.

use std::time::Duration;

use super::statements::Moment;
use super::{Client, Judge, Promise};
use crate::network::Network;
use crate::postgres::{Holding, Outcome, Statement, Tag};
use crate::wire::Message;
use crate::world::script::{Form, Part, Request};

const QUERY_CANCELED: &str = "57014";
const DEFERRED_CONSTRAINT: &str = "23503";

/// The promise that a message breaks, and how.
pub(super) type Fault = (Promise, &'static str);

fn misfit<T>(how: &'static str) -> Result<T, Fault> {
    Err((Promise::Replies, how))
}

fn crossed(how: &'static str) -> Fault {
    (Promise::Isolation, how)
}

/// How far the replies to one request have come.
pub(super) struct Awaited {
    pub(super) request: Request,
    pub(super) asked_at: Duration,
    /// Nothing else was owed to its client then.
    pub(super) was_alone: bool,
    completed: usize,
    rows: u32,
    /// ParseComplete, BindComplete and ParameterDescription, in the part that is under way.
    acknowledgements: usize,
    pub(super) has_replies: bool,
    has_failed: bool,
}

impl Awaited {
    pub(super) fn new(request: Request, asked_at: Duration, was_alone: bool) -> Self {
        Self {
            request,
            asked_at,
            was_alone,
            completed: 0,
            rows: 0,
            acknowledgements: 0,
            has_replies: false,
            has_failed: false,
        }
    }

    /// A command of it has had a reply.
    pub(super) fn has_run(&self) -> bool {
        self.rows > 0 || self.request.parts[..self.completed].iter().any(|part| part.number().is_some())
    }

    /// The statements of which the next error may be about one.
    pub(super) fn unanswered(&self) -> impl Iterator<Item = &Statement> {
        let count = if self.request.form == Form::Query && self.completed == 0 { usize::MAX } else { 1 };
        self.request.parts[self.completed..].iter().take(count).filter_map(Part::statement)
    }

    /// The acknowledgements that the part has yet to get.
    fn due(&self) -> &'static [u8] {
        let all: &[u8] = match self.request.parts.get(self.completed) {
            Some(Part::Run(..)) if self.request.form == Form::Batch => b"12",
            Some(Part::Prepare(..) | Part::Misprepare(_)) => b"1",
            Some(Part::Describe(_)) => b"t",
            Some(Part::Execute(..)) => b"2",
            Some(Part::Close(_)) => b"3",
            Some(Part::Run(..)) | None => b"",
        };
        &all[self.acknowledgements..]
    }

    /// Returns whether the message ends the part.
    fn follow_run(
        &mut self,
        number: u32,
        rows: (u32, Option<usize>),
        message: Message<'_>,
        text: Option<&str>,
    ) -> Result<bool, Fault> {
        match message.kind {
            b'T' | b'n' | b'G' | b'H' | b'W' | b'c' | b'N' => {}
            b'D' | b'd' | b'V' if text.and_then(Tag::find).map(|tag| tag.request) != Some(number) => {
                return misfit("out of order");
            }
            b'D' | b'd' if rows.1.is_some_and(|bytes| Some(bytes) != text.map(str::len)) => {
                return misfit("of the wrong length");
            }
            b'D' | b'd' => self.rows += 1,
            b'C' if self.rows != rows.0 => return misfit("after the wrong number of rows"),
            b'C' | b'V' => return Ok(message.command_tag() != Some("START_STREAMING")),
            _ => return misfit("that does not fit its request"),
        }
        Ok(false)
    }
}

/// How many rows a statement gives, and how long each is if it is padded.
fn rows_of(statement: &Statement, request: &Request) -> (u32, Option<usize>) {
    match *statement {
        Statement::Rows { count, bytes } | Statement::CopyOut { count, bytes } => {
            (count, Some(bytes as usize))
        }
        Statement::Echo | Statement::Sleep(_) | Statement::Notice | Statement::ReadSetting { .. } => {
            (1, None)
        }
        Statement::SetConfig { .. }
        | Statement::SetOutOfSight
        | Statement::Acquire(Holding::AdvisoryLock)
        | Statement::Release(Holding::AdvisoryLock) => (1, None),
        Statement::StartReplication => (1 + request.echoes, None),
        _ => (0, None),
    }
}

impl Judge {
    pub(super) fn follow(
        &mut self,
        net: &Network,
        now: Duration,
        id: u32,
        message: Message<'_>,
        text: Option<&str>,
    ) -> Result<(), Fault> {
        self.clients_busy_until(now);
        let is_refusal = message.kind == b'E' && self.is_due_refusal(net, id, message);
        let client = self.client(id);
        let has_replies = client.awaited.front().is_some_and(|awaited| awaited.has_replies);
        if message.kind == b'Z' && !has_replies && client.spare_readies > 0 {
            client.spare_readies -= 1;
            return Ok(());
        }
        client.spare_readies = 0;
        let is_last = client.awaited.len() == 1;
        let Some(awaited) = client.awaited.front_mut() else { return misfit("that it had not asked for") };
        awaited.has_replies = true;
        if !has_replies && awaited.request.form == Form::Query {
            client.prepared.query_answered(is_refusal || message.sqlstate() == Some(QUERY_CANCELED));
        }
        match message.kind {
            b'Z' => return self.follow_ready(id, message),
            _ if awaited.has_failed => return misfit("after its request had failed"),
            b'E' => return self.follow_error(now, id, message, is_refusal),
            b'G' | b'W' => client.has_copy_begun = is_last,
            _ => {}
        }
        self.follow_part(id, message, text)
    }

    fn follow_part(&mut self, id: u32, message: Message<'_>, text: Option<&str>) -> Result<(), Fault> {
        let (table, max_bytes) = (self.table, self.max_client_bytes(id));
        let Client { awaited, prepared, state, statements, status, .. } = self.client(id);
        let awaited = awaited.front_mut().expect("the caller has looked");
        let Some(part) = awaited.request.parts.get(awaited.completed).cloned() else {
            return misfit("after its last statement had ended");
        };
        let moment = Moment {
            table,
            asked_at: awaited.asked_at,
            zone: state.zone(),
            is_in_failed_block: *status == b'E',
            is_behind_command: awaited.request.parts[..awaited.completed]
                .iter()
                .any(|part| part.number().is_some()),
            may_be_answered_locally: max_bytes.is_some()
                && *status == b'I'
                && awaited.request.only_prepares(),
            max_bytes,
        };
        let due = awaited.due().first().copied();
        if due.is_some_and(|due| due != message.kind) {
            return misfit("in place of an acknowledgement");
        }
        awaited.acknowledgements += usize::from(due.is_some());
        match (due, &part) {
            (Some(b'1'), _) => prepared.parsed(&part, &moment).map_err(crossed)?,
            (_, Part::Describe(name) | Part::Execute(name, _)) => {
                prepared.used(name, message, &moment).map_err(crossed)?
            }
            (_, Part::Close(name)) => prepared.closed(name),
            _ => {}
        }
        let is_over = match &part {
            Part::Prepare(name, _)
                if !name.is_empty() && max_bytes.is_some_and(|max| prepared.named_bytes() > max) =>
            {
                return Err((Promise::Limits, "past max_client_prepared_bytes"));
            }
            Part::Prepare(..) | Part::Misprepare(_) | Part::Close(_) => true,
            _ if due.is_some() => false,
            Part::Describe(_) if b"Tn".contains(&message.kind) => true,
            Part::Describe(_) => return misfit("in place of a description"),
            Part::Run(Statement::ReadSetting { name }, _) if message.kind == b'D' => {
                awaited.rows += 1;
                state.judge_read(name, text).map(|()| false).map_err(crossed)?
            }
            Part::Run(statement, number) => {
                awaited.follow_run(*number, rows_of(statement, &awaited.request), message, text)?
            }
            Part::Execute(name, number) => {
                awaited.follow_run(*number, (prepared.rows(name), None), message, text)?
            }
        };
        if !is_over {
            return Ok(());
        }
        (awaited.completed, awaited.rows, awaited.acknowledgements) = (awaited.completed + 1, 0, 0);
        let Some(record) = part.number().map(|number| &mut statements[number as usize]) else {
            return Ok(());
        };
        let Some(settings) = record.ran_under.take().filter(|_| record.outcome == Some(Outcome::Completed))
        else {
            return misfit("for a statement that the database had not completed");
        };
        state.judge_holdings(record.ran_with).map_err(crossed)?;
        state.ran(part.statement(), settings).map_err(crossed)?;
        part.statement().map_or(Ok(()), |statement| prepared.ran(statement).map_err(crossed))
    }

    fn follow_error(
        &mut self,
        now: Duration,
        id: u32,
        error: Message<'_>,
        is_refusal: bool,
    ) -> Result<(), Fault> {
        let (table, max_bytes) = (self.table, self.max_client_bytes(id));
        let Client { awaited, prepared, state, statements, status, .. } = self.client(id);
        let awaited = awaited.front_mut().expect("the caller has looked");
        awaited.has_failed = true;
        let failed = awaited.request.parts.get(awaited.completed).and_then(Part::number);
        let failed = failed.map(|number| &statements[number as usize]).filter(|record| record.has_started);
        failed.map_or(Ok(()), |record| state.judge_holdings(record.ran_with)).map_err(crossed)?;
        let (code, asked_at) = (error.sqlstate().unwrap_or_default(), awaited.asked_at);
        // A Query commits ahead of its last CommandComplete, so that statement has run, and a lock of it stays.
        if let Some(settings) =
            failed.and_then(|it| it.ran_under.clone()).filter(|_| code == DEFERRED_CONSTRAINT)
        {
            state.ran(awaited.request.parts[awaited.completed].statement(), settings).map_err(crossed)?;
        }
        state.failed();
        let failed_so = |number: u32| matches!(statements[number as usize].outcome, Some(Outcome::Failed(failed)) if failed == code);
        let was_raised = awaited.request.numbers().any(failed_so) || code == DEFERRED_CONSTRAINT;
        let part = awaited.request.parts.get(awaited.completed);
        let is_in_failed_block = *status == b'E';
        let moment = Moment {
            table,
            asked_at,
            zone: "",
            is_in_failed_block,
            is_behind_command: false,
            may_be_answered_locally: false,
            max_bytes,
        };
        // Only what has not been bound yet can fail for its statement.
        let unbound = part.filter(|part| match part {
            Part::Run(..) => awaited.due().len() == 2,
            Part::Execute(..) => awaited.acknowledgements == 0,
            _ => true,
        });
        let is_explained = match (part.and_then(Part::statement), code) {
            (Some(Statement::Deallocate { name }), "26000") => prepared.lacks(name, error),
            _ => was_raised || unbound.is_some_and(|part| prepared.explains(part, error, &moment)),
        };
        unbound.inspect(|part| prepared.refused(part, code));
        match code {
            QUERY_CANCELED if !(was_raised && awaited.request.sends_copy_fail) => {
                self.judge_cancelled(now, id, asked_at)
            }
            _ if is_explained || is_refusal => {}
            "26000" | "42P05" | "0A000" | "08P01" => {
                return Err(crossed("that a connection of its own would not have got"));
            }
            _ => return misfit("with an error that the database had not raised"),
        }
        Ok(())
    }

    fn follow_ready(&mut self, id: u32, message: Message<'_>) -> Result<(), Fault> {
        let client = self.client(id);
        let Awaited { request, asked_at, completed, has_failed, .. } =
            client.awaited.pop_front().expect("the caller has looked");
        if !has_failed && completed != request.parts.len() {
            return misfit("before all its replies");
        }
        if has_failed && request.numbers().any(|number| client.statements[number as usize].is_committed) {
            return misfit("for a request that had failed and was committed in part");
        }
        let status = message.transaction_status().unwrap_or_default();
        if has_failed
            && status != if client.status == b'I' { b'I' } else { b'E' }
            && !request.parts.iter().any(is_boundary)
        {
            return misfit("whose status does not follow from its error");
        }
        (client.spare_readies, client.spare_since) =
            (u32::from(has_failed && request.has_two_syncs), asked_at);
        client.clocks.idle_since = client.clocks.idle_since.max(asked_at);
        if std::mem::replace(&mut client.status, status) == b'I' {
            client.clocks.transaction_since = asked_at;
        }
        let has_run = request.numbers().any(|number| client.statements[number as usize].has_started);
        client.was_served |= !has_failed;
        client.state.ready(status).map_err(crossed)?;
        if client.is_tracked {
            client.prepared.allow_for_pooling(status, client.state.zone());
        }
        self.counts_of(id).into_iter().for_each(|counts| counts.answered(has_run, status != b'I'));
        self.tally.transactions += u64::from(status == b'I');
        Ok(())
    }
}

fn is_boundary(part: &Part) -> bool {
    matches!(part.statement(), Some(Statement::Begin | Statement::Commit | Statement::Rollback))
}
