//! Promise 4: replies reach their asker whole, once and in order. No request is repeated, and none is
//! committed that PostgreSQL would have rolled back.

use std::time::Duration;

use super::{Judge, Promise};
use crate::network::Network;
use crate::postgres::{Outcome, SessionId, Statement, Tag};
use crate::trace::Party;
use crate::wire::Message;
use crate::world::script::Request;

const QUERY_CANCELED: &str = "57014";
/// How long the requests of a client that has vanished may go on starting.
const AFTERLIFE: Duration = Duration::from_millis(10);
const DEFERRED_CONSTRAINT: &str = "23503";

/// How far the replies to one request have come.
pub(super) struct Awaited {
    pub(super) request: Request,
    pub(super) asked_at: Duration,
    completed: usize,
    rows: u32,
    /// ParseComplete and BindComplete.
    acknowledgements: usize,
    pub(super) has_replies: bool,
    has_failed: bool,
}

impl Awaited {
    pub(super) fn new(request: Request, asked_at: Duration) -> Self {
        Self {
            request,
            asked_at,
            completed: 0,
            rows: 0,
            acknowledgements: 0,
            has_replies: false,
            has_failed: false,
        }
    }
}

/// How many rows a statement gives, and how long each is if it is padded.
fn rows_of(statement: &Statement) -> (u32, Option<usize>) {
    match *statement {
        Statement::Rows { count, bytes } | Statement::CopyOut { count, bytes } => {
            (count, Some(bytes as usize))
        }
        Statement::Echo | Statement::Sleep(_) | Statement::Notice | Statement::ReadSetting { .. } => {
            (1, None)
        }
        _ => (0, None),
    }
}

fn text_of<'a>(message: Message<'a>) -> Option<&'a str> {
    match message.kind {
        b'D' => message.first_column(),
        b'd' => str::from_utf8(message.body).ok().map(str::trim_end),
        b'V' => message.function_result(),
        b'E' | b'N' => message.field(b'M'),
        _ => None,
    }
}

impl Judge {
    pub(in crate::world) fn client_heard_nonsense(&mut self, now: Duration, id: u32) {
        self.accuse(
            now,
            Promise::Replies,
            &[Party::Client(id)],
            format_args!("client {id} got bytes that are no message"),
        );
    }

    pub(super) fn judge_reply(&mut self, now: Duration, id: u32, message: Message<'_>) {
        let (text, kind) = (text_of(message), char::from(message.kind));
        let tag = text.and_then(Tag::find);
        if let Some(tag) = tag.filter(|tag| tag.client != id) {
            let involved = [Party::Client(id), Party::Client(tag.client)];
            return self.accuse(
                now,
                Promise::Replies,
                &involved,
                format_args!("client {id} got a reply to {tag}"),
            );
        }
        if !self.client(id).is_babbling
            && let Err(fault) = self.follow(now, id, message, text, tag)
        {
            self.accuse(
                now,
                Promise::Replies,
                &[Party::Client(id)],
                format_args!("client {id} got a '{kind}' message {fault}"),
            );
        }
    }

    fn follow(
        &mut self,
        now: Duration,
        id: u32,
        message: Message<'_>,
        text: Option<&str>,
        tag: Option<Tag>,
    ) -> Result<(), &'static str> {
        self.clients_busy_until(now);
        let client = self.client(id);
        let has_replies = client.awaited.front().is_some_and(|awaited| awaited.has_replies);
        if message.kind == b'Z' && !has_replies && client.spare_readies > 0 {
            client.spare_readies -= 1;
            return Ok(());
        }
        client.spare_readies = 0;
        let is_last = client.awaited.len() == 1;
        let awaited = client.awaited.front_mut().ok_or("that it had not asked for")?;
        awaited.has_replies = true;
        match message.kind {
            b'Z' => return self.follow_ready(id, message),
            _ if awaited.has_failed => return Err("after its request had failed"),
            b'E' => return self.follow_error(now, id, message),
            _ => {}
        }
        let (statement, number) =
            awaited.request.statements.get(awaited.completed).ok_or("after its last statement had ended")?;
        let (rows, row_bytes) = rows_of(statement);
        match (message.kind, statement) {
            (b'1' | b'2', _) if awaited.request.is_batch => awaited.acknowledgements += 1,
            (b'T' | b'n' | b'H' | b'c' | b'N', _) => {}
            (b'G', _) => client.has_copy_begun = is_last,
            (b'D', Statement::ReadSetting { name }) => {
                awaited.rows += 1;
                let name = name.clone();
                self.judge_setting_read(now, id, &name, text);
            }
            (b'D' | b'd' | b'V', _) if tag.map(|tag| tag.request) != Some(*number) => {
                return Err("out of order");
            }
            (b'D' | b'd', _) if row_bytes.is_some_and(|bytes| Some(bytes) != text.map(str::len)) => {
                return Err("of the wrong length");
            }
            (b'D' | b'd', _) => awaited.rows += 1,
            (b'C', _) if awaited.rows != rows => return Err("after the wrong number of rows"),
            (b'C' | b'V', _) if client.statements[*number as usize].outcome != Some(Outcome::Completed) => {
                return Err("for a statement that the database had not completed");
            }
            (b'C' | b'V', _) => (awaited.completed, awaited.rows) = (awaited.completed + 1, 0),
            _ => return Err("that does not fit its request"),
        }
        Ok(())
    }

    fn follow_error(&mut self, now: Duration, id: u32, message: Message<'_>) -> Result<(), &'static str> {
        let client = self.client(id);
        let awaited = client.awaited.front_mut().expect("the caller has looked");
        awaited.has_failed = true;
        let (code, asked_at) = (message.sqlstate().unwrap_or_default(), awaited.asked_at);
        let failed_so = |(_, number): &(Statement, u32)| matches!(client.statements[*number as usize].outcome, Some(Outcome::Failed(failed)) if failed == code);
        if awaited.request.statements.iter().any(failed_so) || code == DEFERRED_CONSTRAINT {
            if code != QUERY_CANCELED || awaited.request.sends_copy_fail {
                return Ok(());
            }
        } else if code != QUERY_CANCELED {
            return Err("with an error that the database had not raised");
        }
        self.judge_cancelled(now, id, asked_at);
        Ok(())
    }

    fn follow_ready(&mut self, id: u32, message: Message<'_>) -> Result<(), &'static str> {
        let client = self.client(id);
        let Awaited { request, asked_at, completed, acknowledgements, has_failed, .. } =
            client.awaited.pop_front().expect("the caller has looked");
        let statements = request.statements.len();
        if !has_failed
            && (completed != statements || (request.is_batch && acknowledgements != 2 * statements))
        {
            return Err("before all its replies");
        }
        (client.spare_readies, client.spare_since) =
            (u32::from(has_failed && request.has_two_syncs), asked_at);
        client.in_transaction = message.transaction_status() != Some(b'I');
        client.was_served |= !has_failed;
        self.tally.transactions += u64::from(!client.in_transaction);
        Ok(())
    }

    pub(super) fn judge_start(&mut self, now: Duration, session: SessionId, tag: Tag, is_resumed: bool) {
        let involved = [Party::Client(tag.client), Party::Backend(session.0)];
        let Some(statement) = self.statement(tag) else {
            return self.accuse(
                now,
                Promise::Replies,
                &involved,
                format_args!("the database ran {tag}, which nobody sent"),
            );
        };
        if std::mem::replace(&mut statement.has_started, true) && !is_resumed {
            self.accuse(now, Promise::Replies, &involved, format_args!("the database ran {tag} twice"));
        } else if self.client(tag.client).last_started.replace(tag.request) > Some(tag.request) {
            self.accuse(
                now,
                Promise::Replies,
                &involved,
                format_args!("the database ran {tag} after a later request"),
            );
        }
    }

    /// PostgreSQL would have failed to write a reply, and exited without starting the next request.
    pub(super) fn judge_afterlife(&mut self, net: &Network, now: Duration, session: SessionId, tag: Tag) {
        let client = &self.clients[tag.client as usize];
        let is_late =
            client.vanished_at.is_some_and(|vanished| now > vanished + AFTERLIFE + self.scenario.slack());
        let is_next_request =
            || client.awaited.iter().any(|awaited| awaited.request.statements[0].1 == tag.request);
        // A client is not read while its server is not, and so is seen to be gone only later.
        let was_read = || {
            self.backends.get(&session).is_some_and(|backend| {
                client
                    .vanished_at
                    .and_then(|vanished| net.facts(backend.wire).blocked_until(vanished))
                    .is_none()
            })
        };
        if is_late && !self.is_disturbed && is_next_request() && was_read() {
            let involved = [Party::Client(tag.client), Party::Backend(session.0)];
            self.accuse(
                now,
                Promise::Replies,
                &involved,
                format_args!("{tag} was started long after its client had vanished"),
            );
        }
    }

    pub(in crate::world) fn client_commits(&mut self, id: u32, writes: &[u32]) {
        writes.iter().for_each(|&number| self.client(id).statements[number as usize].may_commit = true);
    }

    pub(super) fn judge_commit(&mut self, now: Duration, session: SessionId, tag: Tag) {
        let Some(write) = self.statement(tag) else { return };
        let (is_repeat, may_commit, begin) =
            (std::mem::replace(&mut write.is_committed, true), write.may_commit, write.begin);
        let client = self.client(tag.client);
        // A client that cancels its own BEGIN is in autocommit afterwards, as it would be on PostgreSQL.
        // The pooler, when it refuses a BEGIN itself, must not run what it knows to be behind.
        let lost_its_begin = begin.map(|begin| &client.statements[begin as usize]).is_some_and(|begin| {
            client.cancels.any
                && begin.outcome != Some(Outcome::Completed)
                && (begin.has_started || !begin.was_followed)
        });
        if is_repeat || !(may_commit || lost_its_begin) {
            let involved = [Party::Client(tag.client), Party::Backend(session.0)];
            let why =
                if is_repeat { "for the second time" } else { "although its client had not asked for that" };
            self.accuse(now, Promise::Replies, &involved, format_args!("{tag} was committed {why}"));
        }
    }
}
