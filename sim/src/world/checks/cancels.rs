//! Promise 1: a cancel reaches the request of the client whose key it carries, and nobody else's.

use std::time::Duration;

use super::{Client, Judge, Promise};
use crate::network::{Network, Side};
use crate::postgres::{Outcome, SessionId, Statement, Tag};
use crate::trace::Party;
use crate::world::script::{Form, LONG_SLEEP, Part};

/// Without faults, a cancel has had its effect after this long.
const DELIVERY: Duration = Duration::from_millis(60);

/// One client's cancels with the right key.
#[derive(Default)]
pub(super) struct Cancels {
    pub(super) any: bool,
    open: u32,
    last_opened: Duration,
    last_closed: Option<Duration>,
    /// Those that did not wait, or may have been given up. Each can hit once, at any later time.
    astray: u32,
    /// A request that had reached the pooler when its cancel was sent, and when that was.
    target: Option<(u32, Duration)>,
}

impl Cancels {
    /// For `CANCEL_CLIENT`, whose answer does not wait for the server.
    pub(super) fn allow_stray(&mut self) {
        (self.any, self.astray) = (true, self.astray + 1);
    }
}

impl Judge {
    pub(in crate::world) fn owner_of(&self, key: &[u8]) -> Option<u32> {
        self.keys.get(key).copied()
    }

    pub(in crate::world) fn cancel_sent(
        &mut self,
        net: &Network,
        now: Duration,
        sender: u32,
        key: &[u8],
        worker: u16,
        hangs_up: bool,
    ) {
        self.tally.cancels += 1;
        let owner = self.owner_of(key);
        self.note_sent(now, owner.unwrap_or(sender), || {
            format!(
                "cancel through worker {worker}{}",
                if owner.is_some() { "" } else { ", with a wrong key" }
            )
        });
        let Some(client) = owner.map(|owner| self.client(owner)) else { return };
        let cancels = &mut client.cancels;
        if cancels.open == 0 {
            cancels.last_opened = now;
        }
        (cancels.any, cancels.open) = (true, cancels.open + u32::from(!hangs_up));
        let is_only_one = cancels.open + cancels.astray == u32::from(!hangs_up);
        cancels.astray += u32::from(hangs_up);
        if is_only_one && net.is_drained(client.wire, Side::Far) {
            // The last request may be written only in part, so it proves nothing about the one before.
            for awaited in client.awaited.iter().rev().skip(2) {
                awaited
                    .request
                    .numbers()
                    .for_each(|number| client.statements[number as usize].was_followed = true);
            }
        }
        if let (1, Some(awaited)) = (client.awaited.len(), client.awaited.front())
            && let [Part::Run(Statement::Sleep(LONG_SLEEP), number)] = awaited.request.parts[..]
            && awaited.request.form == Form::Query
            && !client.has_left
            && net.is_drained(client.wire, Side::Far)
            && net.is_drained(client.wire, Side::Pooler)
        {
            cancels.target = Some((number, now));
        }
    }

    pub(in crate::world) fn cancel_closed(&mut self, now: Duration, owner: Option<u32>, got_reply: bool) {
        if got_reply && !self.is_disturbed && !self.is_signalled {
            self.accuse(now, Promise::Cancel, &[], format_args!("a cancel's connection got a reply"));
        }
        let Some(owner) = owner else { return };
        self.trace.note(now, Party::Pooler, Party::Client(owner), || "closes the cancel's connection".into());
        let timeout = self.scenario.config.cancel_wait_timeout.map(|timeout| self.at_least(timeout));
        let is_in_doubt = self.is_disturbed || self.is_signalled;
        let cancels = &mut self.client(owner).cancels;
        cancels.astray +=
            u32::from(is_in_doubt || timeout.is_some_and(|timeout| now - cancels.last_opened >= timeout));
        (cancels.open, cancels.last_closed) = (cancels.open - 1, Some(now));
    }

    /// A client that waits for its cancel's connection to close must be safe from that cancel afterwards.
    fn is_awaited_cancel(&mut self, id: u32, asked_at: Duration) -> bool {
        let cancels = &self.client(id).cancels;
        cancels.open > 0 || cancels.last_closed.is_some_and(|closed| closed >= asked_at)
    }

    pub(super) fn judge_cancelled(&mut self, now: Duration, id: u32, asked_at: Duration) {
        if self.is_awaited_cancel(id, asked_at) {
            return;
        }
        match self.client(id).cancels.astray.checked_sub(1) {
            Some(left) => self.client(id).cancels.astray = left,
            None => {
                let what = format_args!(
                    "client {id} was told that its request was cancelled, and had sent no cancel for it"
                );
                self.accuse(now, Promise::Cancel, &[Party::Client(id)], what);
            }
        }
    }

    pub(super) fn judge_hit(
        &mut self,
        net: &Network,
        now: Duration,
        session: SessionId,
        tag: Option<Tag>,
        is_interjection: bool,
    ) {
        // The pooler cancels on its own account what runs on a server that it has given up.
        let is_given_up = |wire| {
            let facts = net.facts(wire);
            facts.shut_at.is_some()
        };
        if self.backends.get(&session).is_none_or(|backend| is_given_up(backend.wire)) {
            return;
        }
        let backend = Party::Backend(session.0);
        // It is part of some client's request. If that was not the sender, it hears an error that it cannot explain.
        let pool = self.backends[&session].pool;
        let is_cancelling = |id: u32| {
            let Client { cancels, .. } = &self.clients[id as usize];
            cancels.open + cancels.astray > 0 && self.may_use(id, pool)
        };
        if is_interjection && (0..self.next_client()).any(is_cancelling) {
            return;
        }
        let Some(tag) = tag else {
            return self.accuse(
                now,
                Promise::Cancel,
                &[backend],
                format_args!("a cancel hit the pooler's own statement"),
            );
        };
        let asked_at = self.statement(tag).and_then(|statement| statement.asked_at).unwrap_or_default();
        // Its server's socket may not be shut yet, behind bytes that the server is not reading.
        let wire = self.client(tag.client).wire;
        let has_gone =
            is_given_up(wire) && net.facts(self.backends[&session].wire).blocked_until(now).is_some();
        if !has_gone
            && !self.is_awaited_cancel(tag.client, asked_at)
            && self.client(tag.client).cancels.astray == 0
        {
            let involved = [backend, Party::Client(tag.client)];
            self.accuse(
                now,
                Promise::Cancel,
                &involved,
                format_args!("a cancel hit {tag}, whose client had sent none for it"),
            );
        }
    }

    pub(super) fn judge_survival(&mut self, now: Duration, session: SessionId, tag: Tag, outcome: Outcome) {
        let Some((number, sent_at)) = self.client(tag.client).cancels.target else { return };
        // As on a direct connection, a cancel that overtakes its query on the way to the server is lost.
        let was_early =
            self.backends.get(&session).and_then(|backend| backend.last_missed_cancel) >= Some(sent_at);
        let may_be_lost =
            was_early || self.is_disturbed || self.is_signalled || self.client(tag.client).has_left;
        let is_due = now > sent_at + DELIVERY;
        if number == tag.request && outcome == Outcome::Completed && is_due && !may_be_lost {
            let involved = [Party::Backend(session.0), Party::Client(tag.client)];
            self.accuse(
                now,
                Promise::Cancel,
                &involved,
                format_args!("{tag} ran to its end although it was cancelled"),
            );
        }
    }
}
