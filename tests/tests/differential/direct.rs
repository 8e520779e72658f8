//! Plays a conversation on PostgreSQL itself. That also fixes the schedule: whenever a turn would have to wait
//! for a server or a lock, somebody else first ends a transaction.

use std::fmt;

use pgshoal_tests::{Address, Client, Login, Reply};

use crate::conversation::{Claim, Conversation, Request, Startup, Step, Turn};
use crate::session::{Exchange, Session};
use crate::sql;

/// What happened, in order. Playing it again needs no decisions.
pub(crate) struct Transcript(pub(crate) Vec<Event>);

pub(crate) struct Event {
    pub(crate) client: usize,
    pub(crate) action: Action,
}

pub(crate) enum Action {
    /// With the ParameterStatus messages of the greeting.
    LogIn(Reply),
    Talk(Talk),
}

pub(crate) struct Talk {
    pub(crate) exchanges: Vec<Exchange>,
    pub(crate) cuts: Vec<usize>,
    /// Every server is in a transaction until the event before this one, so this can be sent ahead of it and queue.
    pub(crate) queues: bool,
}

pub(crate) fn log_in(startup: &Startup, address: &Address) -> (Client, Reply) {
    let login = Login::new("postgres", "postgres");
    let login = startup.iter().fold(login, |login, (name, value)| login.parameter(name, value));
    let (client, reply) = login.attempt(address);
    (client, Reply(reply.0.into_iter().filter(|message| message.tag != b'K').collect()))
}

pub(crate) fn play(conversation: &Conversation, address: &Address) -> Transcript {
    let mut director = Director { conversation, address, sessions: Vec::new(), events: Vec::new() };
    let everyone = 0..conversation.clients.len();
    director.sessions = everyone.clone().map(|client| director.log_in(client)).collect();
    conversation.turns.iter().for_each(|turn| director.take_turn(turn));
    everyone.clone().for_each(|client| director.release(client, true));
    // A surplus message or a wrong setting would show here.
    everyone.for_each(|client| director.say(client, Request::query(sql::SHOW_SETTINGS)));
    Transcript(director.events)
}

struct Director<'a> {
    conversation: &'a Conversation,
    address: &'a Address,
    sessions: Vec<Session>,
    events: Vec<Event>,
}

impl Director<'_> {
    fn log_in(&mut self, client: usize) -> Session {
        let (connection, greeting) = log_in(&self.conversation.clients[client], self.address);
        self.events.push(Event { client, action: Action::LogIn(greeting) });
        Session::new(connection)
    }

    fn take_turn(&mut self, turn: &Turn) {
        let mut queues = self.make_way(turn);
        if turn.reconnects {
            self.sessions[turn.client] = self.log_in(turn.client);
            queues = false;
        }
        let exchanges = self.sessions[turn.client].play(&turn.steps);
        let talk = Talk { exchanges, cuts: turn.cuts.clone(), queues };
        self.events.push(Event { client: turn.client, action: Action::Talk(talk) });
    }

    /// Returns whether the pool was full until the very last event.
    fn make_way(&mut self, turn: &Turn) -> bool {
        let holds = |&client: &usize| client != turn.client && self.sessions[client].holds_server();
        let holders: Vec<usize> = (0..self.sessions.len()).filter(holds).collect();
        let is_full = holders.len() == self.conversation.pool.size;
        let claims = holders.iter().map(|&client| self.sessions[client].claim);
        let leavers = match claims.chain(turn.steps.iter().map(|step| step.claim)).max() {
            Some(Claim::Database) => &holders[..],
            _ => &holders[..usize::from(is_full)],
        };
        let all_are_synced = holders.iter().all(|&client| !self.sessions[client].batch_is_open());
        leavers.iter().for_each(|&client| self.release(client, turn.commits_others));
        is_full && all_are_synced && leavers.len() == 1
    }

    fn release(&mut self, client: usize, commits: bool) {
        if self.sessions[client].batch_is_open() {
            self.say(client, Request::Sync);
        }
        if self.sessions[client].holds_server() {
            self.say(client, Request::query(if commits { "commit" } else { "rollback" }));
        }
    }

    fn say(&mut self, client: usize, request: Request) {
        let exchanges = self.sessions[client].play(&[Step::from(request)]);
        let talk = Talk { exchanges, cuts: Vec::new(), queues: false };
        self.events.push(Event { client, action: Action::Talk(talk) });
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Action::Talk(talk) = &self.action else { return writeln!(f, "client {} logs in", self.client) };
        let queued = if talk.queues { ", queued ahead of the above" } else { "" };
        writeln!(f, "client {}, in {} writes{queued}:", self.client, talk.cuts.len() + 1)?;
        talk.exchanges.iter().try_for_each(|Exchange { request, reply, .. }| {
            let code = reply.error().map(|error| error.code).unwrap_or_default();
            writeln!(f, "    {}  -> {} {code}", request.show(), reply.tags())
        })
    }
}
