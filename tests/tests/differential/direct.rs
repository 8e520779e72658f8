//! Plays a conversation on PostgreSQL itself. That also fixes the schedule: whenever a turn would have to wait
//! for a server or a lock, somebody else first ends a transaction, or gives up a pin.

use std::fmt;

use pgshoal_tests::{Address, Client, Login, Reply};

use crate::conversation::{Claim, Conversation, Request, Startup, Step, Turn};
use crate::pins::{Pin, SURE_ENDS};
use crate::session::{Exchange, Session};
use crate::{sql, state};

/// What happened, in order. Playing it again needs no decisions.
pub(crate) struct Transcript(pub(crate) Vec<Event>);

pub(crate) struct Event {
    pub(crate) client: usize,
    pub(crate) action: Action,
}

pub(crate) enum Action {
    /// With the ParameterStatus messages of the greeting, and how many advisory locks are held once its former
    /// session has ended.
    LogIn(Reply, Reply),
    Talk(Talk),
}

pub(crate) struct Talk {
    pub(crate) exchanges: Vec<Exchange>,
    pub(crate) cuts: Vec<usize>,
    /// The client was outside any transaction or batch.
    pub(crate) begins_idle: bool,
    /// Every server is in a transaction until the event before this one, so this can be sent ahead of it and queue.
    pub(crate) queues: bool,
}

pub(crate) fn log_in(startup: &Startup, address: &Address) -> (Client, Reply) {
    let login = Login::new("postgres", "postgres");
    let login = startup.iter().fold(login, |login, (name, value)| login.parameter(name, value));
    let (client, reply) = login.attempt(address);
    (client, Reply(reply.0.into_iter().filter(|message| message.tag != b'K').collect()))
}

pub(crate) fn play(conversation: &Conversation, address: &Address, observer: &mut Client) -> Transcript {
    let mut director = Director { conversation, address, observer, sessions: Vec::new(), events: Vec::new() };
    let everyone = 0..conversation.clients.len();
    director.sessions = everyone.clone().map(|client| director.log_in(client)).collect();
    conversation.turns.iter().for_each(|turn| director.take_turn(turn));
    everyone.clone().for_each(|client| director.end_transaction(client, true));
    everyone.clone().for_each(|client| director.unpin(client));
    // A surplus message or a wrong setting would show here.
    everyone.for_each(|client| drop(director.say(client, Request::query(sql::SHOW_SETTINGS))));
    Transcript(director.events)
}

struct Director<'a> {
    conversation: &'a Conversation,
    address: &'a Address,
    observer: &'a mut Client,
    sessions: Vec<Session>,
    events: Vec<Event>,
}

impl Director<'_> {
    fn log_in(&mut self, client: usize) -> Session {
        self.sessions.get_mut(client).into_iter().for_each(Session::leave);
        let (connection, greeting) = log_in(&self.conversation.clients[client], self.address);
        let locks = self.observer.run(state::ADVISORY_LOCKS);
        self.events.push(Event { client, action: Action::LogIn(greeting, locks) });
        Session::new(connection)
    }

    fn take_turn(&mut self, turn: &Turn) {
        let mut queues = self.make_way(turn);
        if turn.reconnects {
            self.sessions[turn.client] = self.log_in(turn.client);
            queues = false;
        }
        self.talk(turn.client, &turn.steps, turn.cuts.clone(), queues);
    }

    /// Returns whether the pool was full until the very last event.
    fn make_way(&mut self, turn: &Turn) -> bool {
        let others = (0..self.sessions.len()).filter(|&client| client != turn.client);
        let is_pinned = |client: usize| self.sessions[client].pin != Pin::None;
        let mut holders: Vec<usize> =
            others.filter(|&client| self.sessions[client].holds_server() || is_pinned(client)).collect();
        // Pins last as long as they can.
        holders.sort_by_key(|&client| is_pinned(client));
        let is_full = holders.len() == self.conversation.pool.size;
        let is_plain =
            holders.iter().all(|&client| !self.sessions[client].batch_is_open() && !is_pinned(client));
        let claims = holders.iter().map(|&client| self.sessions[client].claim);
        let enders = match claims.chain(turn.steps.iter().map(|step| step.claim)).max() {
            Some(Claim::Database) => &holders[..],
            _ => &holders[..usize::from(is_full)],
        };
        enders.iter().for_each(|&client| self.end_transaction(client, turn.commits_others));
        if is_full {
            self.unpin(holders[0]);
        }
        is_full && is_plain && enders.len() == 1
    }

    fn end_transaction(&mut self, client: usize, commits: bool) {
        if self.sessions[client].batch_is_open() {
            self.say(client, Request::Sync);
        }
        if self.sessions[client].holds_server() {
            self.say(client, Request::query(if commits { "commit" } else { "rollback" }));
        }
    }

    fn unpin(&mut self, client: usize) {
        match self.sessions[client].pin {
            Pin::None => {}
            Pin::Possible => {
                let held = self.say(client, Request::query(state::SHOW_PINS)).rows().concat();
                for (end, _) in SURE_ENDS.into_iter().zip(held).filter(|(_, is_held)| is_held == "t") {
                    self.say(client, Request::query(end));
                }
            }
            Pin::UntilDiscard => drop(self.say(client, Request::query("discard all"))),
            Pin::UntilLeaving => self.sessions[client] = self.log_in(client),
        }
        self.sessions[client].pin = Pin::None;
    }

    fn say(&mut self, client: usize, request: Request) -> Reply {
        self.talk(client, &[Step::from(request)], Vec::new(), false)
    }

    /// Returns the last reply.
    fn talk(&mut self, client: usize, steps: &[Step], cuts: Vec<usize>, queues: bool) -> Reply {
        let begins_idle = !self.sessions[client].holds_server();
        let exchanges = self.sessions[client].play(steps);
        let reply = exchanges.last().map(|last| last.reply.clone()).unwrap_or_default();
        self.events
            .push(Event { client, action: Action::Talk(Talk { exchanges, cuts, begins_idle, queues }) });
        reply
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Action::Talk(talk) = &self.action else { return writeln!(f, "client {} logs in", self.client) };
        let queued = if talk.queues { ", queued ahead of the above" } else { "" };
        writeln!(f, "client {}, in {} writes{queued}:", self.client, talk.cuts.len() + 1)?;
        talk.exchanges.iter().try_for_each(|Exchange { request, reply, notifications, .. }| {
            let code = reply.error().map(|error| error.code).unwrap_or_default();
            let heard = "A".repeat(notifications.len());
            writeln!(f, "    {}  -> {} {code} {heard}", request.show(), reply.tags())
        })
    }
}
