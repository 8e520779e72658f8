//! Promise 4: replies reach their asker whole, once and in order. No request is repeated, and none is
//! committed that PostgreSQL would have rolled back.

use std::time::Duration;

use super::{Judge, Promise};
use crate::network::Network;
use crate::postgres::{Outcome, SessionId, Tag};
use crate::trace::Party;
use crate::wire::Message;

/// How long the requests of a client that has vanished may go on starting.
const AFTERLIFE: Duration = Duration::from_millis(10);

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

    pub(super) fn judge_reply(&mut self, net: &Network, now: Duration, id: u32, message: Message<'_>) {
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
        if self.client(id).subscriptions.has_asked {
            self.judge_listener(net, now, id, message);
        }
        if !self.client(id).is_babbling
            && let Err((promise, how)) = self.follow(net, now, id, message, text)
        {
            let what = format_args!("client {id} got a '{kind}' message {how}");
            self.accuse(now, promise, &[Party::Client(id)], what);
        }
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
            || client.awaited.iter().any(|awaited| awaited.request.numbers().next() == Some(tag.request));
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
        self.judge_late_commit(now, tag);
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
        // One that cancels its own ROLLBACK is still in its block, which a ROLLBACK TO can revive.
        let mut later = client.statements[tag.request as usize..].iter().skip_while(|it| !it.is_rollback);
        let lost_its_rollback = client.cancels.any
            && later.next().is_some_and(|it| it.outcome == Some(Outcome::Failed("57014")))
            && later.any(|it| it.outcome == Some(Outcome::Completed));
        if is_repeat || !(may_commit || lost_its_begin || lost_its_rollback) {
            let involved = [Party::Client(tag.client), Party::Backend(session.0)];
            let why =
                if is_repeat { "for the second time" } else { "although its client had not asked for that" };
            self.accuse(now, Promise::Replies, &involved, format_args!("{tag} was committed {why}"));
        }
    }
}
