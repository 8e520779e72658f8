//! Promise 5, for notifications: once, in order, only to listeners, only between transactions, and none missed.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use pgshoal_core::config::PoolMode;

use super::eras::Era;
use super::limits::Limit;
use super::orders::Kind;
use super::{Client, Judge, Promise};
use crate::network::Network;
use crate::postgres::{SessionId, Tag};
use crate::trace::Party;
use crate::wire::Message;

/// Without faults, the pooler has a notification after this long.
const DELIVERY: Duration = Duration::from_millis(20);

/// One that has committed.
pub(super) struct Notification {
    at: Duration,
    database: usize,
    channel: Rc<str>,
    payload: Rc<str>,
}

/// From a LISTEN to its UNLISTEN, as they committed.
struct Span {
    channel: Rc<str>,
    /// Nothing older can be for it.
    from: Duration,
    /// The statement that committed its end.
    ended_by: Option<u32>,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    pub(super) has_asked: bool,
    spans: Vec<Span>,
    /// By their place in the judge's list: those that it must hear unless it leaves their channel first.
    due: VecDeque<usize>,
    last_heard: Option<usize>,
    /// It has had one inside a request or a block, which only the end of that transaction may follow.
    expects_end: bool,
}

impl Client {
    /// Under `off` and `observe`, a client listens only until its server is released.
    fn keeps_channels(&self) -> bool {
        (self.is_followed || self.mode == PoolMode::Session) && !self.is_babbling
    }
}

impl Judge {
    pub(super) fn subscribed(&mut self, tag: Tag, channel: Option<Rc<str>>, is_on: bool) {
        let (log, client) = (&self.notifications, &mut self.clients[tag.client as usize]);
        let Subscriptions { spans, due, .. } = &mut client.subscriptions;
        let is_meant = |other: &Rc<str>| channel.as_ref().is_none_or(|channel| channel == other);
        let was_listening =
            spans.iter().any(|span| span.ended_by.is_none_or(|end| Some(end) == client.last_started));
        let mut open = spans.iter_mut().filter(|span| span.ended_by.is_none() && is_meant(&span.channel));
        if !is_on {
            open.for_each(|span| span.ended_by = client.last_started);
            return due.retain(|&index| !is_meant(&log[index].channel));
        }
        let (None, Some(channel)) = (open.next(), channel.clone()) else { return };
        // PostgreSQL gives a session that listens already whatever came during the transaction.
        let committer = client.awaited.front().filter(|awaited| awaited.was_alone && !was_listening);
        let committer = committer.filter(|it| it.request.numbers().any(|it| Some(it) == client.last_started));
        let listen = &client.statements[tag.request as usize];
        let begun_at = listen.begin.map_or(listen, |begin| &client.statements[begin as usize]).asked_at;
        let from = committer.map_or(begun_at.unwrap_or_default(), |awaited| awaited.asked_at);
        spans.push(Span { channel, from, ended_by: None });
    }

    pub(super) fn notified(&mut self, now: Duration, session: SessionId, channel: Rc<str>, payload: Rc<str>) {
        let Some(database) = self.backends.get(&session).map(|it| self.pools[it.pool].database) else {
            return;
        };
        for client in self.clients.iter_mut().filter(|it| !it.has_left && it.database == Some(database)) {
            let Subscriptions { spans, due, .. } = &mut client.subscriptions;
            if spans.iter().any(|span| span.ended_by.is_none() && span.channel == channel) {
                due.push_back(self.notifications.len());
            }
        }
        self.notifications.push(Notification { at: now, database, channel, payload });
    }

    pub(super) fn judge_notification(&mut self, now: Duration, id: u32, message: Message<'_>) {
        if let Err(how) = self.follow_notification(id, message) {
            let what = format_args!("client {id} got a notification {how}");
            self.accuse(now, Promise::Isolation, &[Party::Client(id)], what);
        }
    }

    fn follow_notification(&mut self, id: u32, message: Message<'_>) -> Result<(), &'static str> {
        let (log, client) = (&self.notifications, &mut self.clients[id as usize]);
        if !client.subscriptions.has_asked {
            return Err("without having listened");
        } else if !client.keeps_channels() {
            return Ok(());
        }
        let is_it = |it: &Notification| {
            Some(it.database) == client.database
                && Some((&*it.channel, &*it.payload)) == message.notification()
        };
        let index = log.iter().rposition(is_it).ok_or("that nobody had sent")?;
        let is_unheard = |end: u32| client.awaited.iter().any(|it| it.request.numbers().any(|it| it <= end));
        let Subscriptions { spans, due, last_heard, expects_end, .. } = &mut client.subscriptions;
        let mut spans = spans.iter().filter(|span| span.channel == log[index].channel);
        if !spans.clone().any(|span| span.ended_by.is_none_or(is_unheard)) {
            return Err("on a channel to which it does not listen");
        } else if !spans.any(|span| span.from <= log[index].at) {
            return Err("from before its LISTEN");
        } else if last_heard.replace(index) >= Some(index) {
            return Err("twice, or out of order");
        } else if due.pop_front_if(|first| *first <= index).is_some_and(|first| first < index) {
            return Err("and had missed an earlier one");
        }
        *expects_end |= client.status != b'I' || client.awaited.front().is_some_and(|it| it.has_run());
        Ok(())
    }

    /// Before any reply is followed.
    pub(super) fn judge_listener(&mut self, net: &Network, now: Duration, id: u32, reply: Message<'_>) {
        let client = &mut self.clients[id as usize];
        let was_inside =
            std::mem::take(&mut client.subscriptions.expects_end) && reply.transaction_status() != Some(b'I');
        let client = &self.clients[id as usize];
        // It was between transactions, and reading, when the pooler had long had the notification.
        let is_overdue = |&index: &usize| {
            let sent_at = self.notifications[index].at;
            let is_later = |asked_at| asked_at > sent_at + DELIVERY + 5 * self.scenario.slack();
            client.status == b'I'
                && client.awaited.front().is_some_and(|it| it.was_alone && is_later(it.asked_at))
                && net.facts(client.wire).blocked_until(sent_at).is_none()
        };
        // Drivers that poll count on PostgreSQL to send older ones ahead of the end of a transaction.
        let is_overtaken = |&index: &usize| {
            let Some(awaited) = client.awaited.front().filter(|_| client.awaited.len() == 1) else {
                return false;
            };
            let Notification { at, payload, .. } = &self.notifications[index];
            let is_older = Tag::find(payload).is_some_and(|sender| sender.client == id)
                || awaited.request.numbers().any(|it| Some(*at) < client.statements[it as usize].finished_at);
            // A transaction that stays with an old process gets its notifications once it has moved.
            let began =
                if client.status == b'I' { awaited.asked_at } else { client.clocks.transaction_since };
            reply.transaction_status() == Some(b'I')
                && is_older
                && !self.was_replaced_since(began)
                && awaited.has_run()
                && !awaited.request.has_two_syncs
                && !self.may_lose_hub(id)
        };
        let how = match client.subscriptions.due.front() {
            _ if !client.keeps_channels() => return,
            _ if was_inside => "got a notification inside a transaction",
            Some(first) if !self.is_disturbed && is_overdue(first) => "has missed a notification",
            Some(first) if !self.is_disturbed && is_overtaken(first) => {
                "got ReadyForQuery ahead of an older notification"
            }
            _ => return,
        };
        self.accuse(now, Promise::Isolation, &[Party::Client(id)], format_args!("client {id} {how}"));
    }

    /// Without faults, only an order, a change in DNS or a limit that leaves no other slot closes the connection
    /// that listeners share.
    pub(super) fn may_lose_hub(&self, id: u32) -> bool {
        let leaves_no_slot = |era: &Era| {
            let Some(pool) = self.pool_in(era, id) else { return false };
            let mut servers = era.routes[pool].iter().flat_map(|route| &route.addresses);
            let listeners =
                (0..self.next_client()).filter(|&it| self.clients[it as usize].subscriptions.has_asked);
            let hubs = listeners.filter_map(|it| self.pool_in(era, it)).collect::<BTreeSet<_>>().len() as u32;
            servers.any(|server| {
                Limit::SHARED.iter().any(|limit| {
                    let was_larger = |size| {
                        self.eras.iter().any(|it| limit.size(it, pool, server).is_none_or(|old| old > size))
                    };
                    limit
                        .size(era, pool, server)
                        .is_some_and(|size| size == 1 || (size <= hubs && was_larger(size)))
                })
            })
        };
        let was_squeezed = || self.eras.len() > 1 && self.eras_of(id).any(leaves_no_slot);
        self.clients[id as usize].subscriptions.has_asked
            && (self.may_be_under(id, Kind::Pause) || self.may_be_recycled(id) || was_squeezed())
    }
}
