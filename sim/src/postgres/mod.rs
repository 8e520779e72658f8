//! A model of PostgreSQL 15: deterministic, without I/O, and sharing no code with the pooler.
//!
//! `now` is the time since the start of the run. After any call that takes it, call
//! [`Postgres::poll_output`] until it returns `None`; then drain [`Postgres::poll_event`] and ask for
//! [`Postgres::next_deadline`]. The order matters, because a long reply is produced as it is polled.
//! Calls that name a session which is gone do nothing.
//!
//! `tests/fidelity` holds the model to the behaviour of real servers. It has no binary results or conversion
//! between encodings, and the one lock that anybody waits for is the one that a migration needs.

mod backend;
pub(crate) mod cluster;
mod error;
mod event;
mod grammar;
mod login;
mod options;
mod outbox;
mod probes;
mod session;
mod settings;
mod sql;
mod state;
mod statement;
mod template;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use backend::Backend;
pub use event::{Event, Outcome, Tag};
pub use options::{Auth, Encryption, Options, Password, User};
pub use probes::{PROBES, Probe};
use session::{CancelKey, Pause, Peer, Session, World};
pub use settings::{GUEST, HIDDEN_SETTING, ROLES, Settings};
pub(crate) use sql::AUTH_QUERY;
pub(crate) use state::SessionData;
pub use state::{Holding, Holdings};
pub use statement::{ECHO_FUNCTION_OID, Naming, SETUP_SQL, Statement};
pub use template::{INT4_OID, INT8_OID, TEXT_OID, Template, Width, new_year};

use crate::rng::Rng;

/// A connection, and the process id of its backend. It is never used again, not even after a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    Send(SessionId, Vec<u8>),
    /// The last output of a session.
    Close(SessionId),
}

/// A backend that has logged in and is not gone yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionInfo<'a> {
    pub id: SessionId,
    pub user: &'a str,
    pub database: &'a str,
    pub state: SessionState,
    pub settings: &'a Settings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionState {
    Idle,
    Running(Option<Tag>),
    /// Explicit, implicit or failed.
    InTransaction,
    Exiting,
}

pub struct Postgres {
    world: World,
    sessions: BTreeMap<SessionId, Box<Session>>,
    last_id: SessionId,
    timers: BTreeSet<(Duration, SessionId)>,
    /// Sessions that go on once the output so far has been polled.
    draining: VecDeque<SessionId>,
}

impl Postgres {
    pub fn new(options: Options) -> Self {
        let world = World {
            now: Duration::ZERO,
            rng: Rng::new(options.seed),
            options,
            starting_up: false,
            cluster: Default::default(),
            table: Width::default(),
            slots: BTreeSet::new(),
            notifications: Vec::new(),
            events: VecDeque::new(),
            outputs: VecDeque::new(),
        };
        Self {
            world,
            sessions: BTreeMap::new(),
            last_id: SessionId(0),
            timers: BTreeSet::new(),
            draining: VecDeque::new(),
        }
    }

    pub fn accept(&mut self, now: Duration) -> SessionId {
        self.world.now = now;
        self.last_id.0 += 1;
        self.sessions.insert(self.last_id, Box::new(Session::new(self.last_id)));
        self.last_id
    }

    pub fn handle_bytes(&mut self, now: Duration, id: SessionId, bytes: &[u8]) {
        self.update(now, id, |session, _| {
            if session.peer == Peer::Open {
                session.inbox.push(bytes);
            }
        });
    }

    /// The peer has stopped sending. What it sent still runs, and is still answered.
    pub fn handle_eof(&mut self, now: Duration, id: SessionId) {
        self.update(now, id, |session, _| session.peer = session.peer.max(Peer::HalfClosed));
    }

    /// The connection is broken. The backend works on until it next tries to flush, or runs out of input.
    pub fn handle_reset(&mut self, now: Duration, id: SessionId) {
        self.update(now, id, |session, _| session.peer = Peer::Reset);
    }

    /// While a socket is not writable, its backend stops at its next flush.
    pub fn set_writable(&mut self, now: Duration, id: SessionId, writable: bool) {
        self.update(now, id, |session, _| session.writable = writable);
    }

    /// False while the backend is stopped at a flush, and once it is gone.
    pub fn wants_input(&self, id: SessionId) -> bool {
        self.sessions.get(&id).is_some_and(|session| !session.is_blocked())
    }

    pub fn is_idle(&self, id: SessionId) -> bool {
        self.sessions
            .get(&id)
            .and_then(|session| session.backend())
            .is_some_and(|backend| backend.state() == SessionState::Idle)
    }

    /// Like `pg_terminate_backend`.
    pub fn terminate(&mut self, now: Duration, id: SessionId) {
        self.update(now, id, Session::terminate);
    }

    /// Every session is gone at once, with no `Close`: the caller decides what its peer notices.
    pub fn crash(&mut self, now: Duration) {
        self.crash_host(now, None);
    }

    /// `None` means all.
    pub(crate) fn crash_host(&mut self, now: Duration, host: Option<usize>) {
        self.world.now = now;
        self.world.cluster.count_start(|index| host.is_none_or(|host| host == index));
        let is_there = |id: &SessionId, _: &mut _| host.is_none() || self.world.cluster.seat_of(*id) == host;
        for (id, mut session) in self.sessions.extract_if(.., is_there).collect::<Vec<_>>() {
            self.world.slots.remove(&id);
            self.timers.retain(|&(_, owner)| owner != id);
            session.signal(&mut self.world, Backend::abandon);
            self.world.events.push_back(Event::Gone { session: id });
        }
    }

    pub(crate) fn cluster(&mut self) -> &mut cluster::Cluster {
        &mut self.world.cluster
    }

    /// Its sessions are told of a new role with their next ReadyForQuery.
    pub(crate) fn change_host(
        &mut self,
        now: Duration,
        index: usize,
        change: impl FnOnce(&mut cluster::Host),
    ) {
        self.world.cluster.change(now, index, change);
        let host = self.world.cluster.hosts()[index].clone();
        for (&id, session) in &mut self.sessions {
            if self.world.cluster.seat_of(id) == Some(index) {
                session.signal(&mut self.world, |backend, _| backend.follow_host(&host));
            }
        }
    }

    /// While it is starting up, the server refuses logins with 57P03.
    pub fn set_starting_up(&mut self, starting_up: bool) {
        self.world.starting_up = starting_up;
    }

    /// Backends that are logged in stay, and a login that has had its challenge is held to the old password.
    pub fn set_users(&mut self, users: Vec<User>) {
        self.world.options.users = users;
    }

    /// Call it before the session's first byte.
    pub fn set_encrypted(&mut self, now: Duration, id: SessionId) {
        self.update(now, id, |session, _| session.set_encrypted());
    }

    pub fn set_max_connections(&mut self, max_connections: usize) {
        self.world.options.max_connections = max_connections;
    }

    /// Gives `public.shapes` its other width and returns that, unless a transaction holds a lock on it.
    pub fn migrate(&mut self) -> Option<Width> {
        if self.sessions.values().filter_map(|session| session.backend()).any(Backend::locks_table) {
            return None;
        }
        self.world.table = self.world.table.other();
        Some(self.world.table)
    }

    pub fn handle_timeout(&mut self, now: Duration) {
        self.world.now = now;
        while let Some(&(_, id)) = self.timers.first().filter(|(deadline, _)| *deadline <= now) {
            self.run(id);
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.timers.first().map(|(deadline, _)| *deadline)
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        while self.world.outputs.is_empty() {
            let id = self.draining.pop_front()?;
            self.run(id);
        }
        self.world.outputs.pop_front()
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.world.events.pop_front()
    }

    pub fn sessions(&self) -> impl Iterator<Item = SessionInfo<'_>> {
        self.sessions.iter().filter_map(|(id, session)| {
            let backend = session.backend()?;
            let state = if session.is_exiting() { SessionState::Exiting } else { backend.state() };
            let (user, database) = (&*backend.user, &*backend.database);
            Some(SessionInfo { id: *id, user, database, state, settings: backend.settings() })
        })
    }

    fn update(&mut self, now: Duration, id: SessionId, change: impl FnOnce(&mut Session, &mut World)) {
        self.world.now = now;
        if let Some(session) = self.sessions.get_mut(&id) {
            change(session, &mut self.world);
            self.run(id);
        }
    }

    fn run(&mut self, id: SessionId) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let pause = session.run(&mut self.world);
        if let Some(deadline) = session.deadline.take() {
            self.timers.remove(&(deadline, id));
        }
        match pause {
            Pause::Socket => {}
            Pause::Until(deadline) => {
                session.deadline = Some(deadline);
                self.timers.insert((deadline, id));
            }
            Pause::Drain => self.draining.push_back(id),
            Pause::CancelReceived(key) => self.receive_cancel(id, key),
            Pause::CancelDue(target) => {
                self.deliver_cancel(id, target);
                self.remove(id);
            }
            Pause::Gone => self.remove(id),
        }
        if !self.world.notifications.is_empty() {
            self.notify_listeners();
        }
    }

    fn receive_cancel(&mut self, connection: SessionId, key: CancelKey) {
        let holds_key = |session: &Session| session.backend().is_some_and(|backend| backend.key == key);
        let target = self.sessions.iter().find(|(_, session)| holds_key(session)).map(|(id, _)| *id);
        self.world.events.push_back(Event::CancelReceived { connection, target });
        self.update(self.world.now, connection, |session, world| session.schedule_cancel(target, world));
    }

    fn deliver_cancel(&mut self, connection: SessionId, target: Option<SessionId>) {
        let hit = target.filter(|id| {
            let Some(session) = self.sessions.get_mut(id) else { return false };
            session.signal(&mut self.world, |backend, context| backend.cancel(connection, context))
                == Some(true)
        });
        match hit {
            Some(id) => self.run(id),
            None => self.world.events.push_back(Event::CancelMissed { connection, target }),
        }
    }

    fn notify_listeners(&mut self) {
        let notifications = std::mem::take(&mut self.world.notifications);
        let mut listeners = Vec::new();
        for (id, session) in &mut self.sessions {
            if session.signal(&mut self.world, |backend, _| backend.hear(*id, &notifications)) == Some(true) {
                listeners.push(*id);
            }
        }
        listeners.into_iter().for_each(|id| self.run(id));
    }

    fn remove(&mut self, id: SessionId) {
        self.sessions.remove(&id);
        self.world.slots.remove(&id);
        self.world.events.push_back(Event::Gone { session: id });
        self.world.outputs.push_back(Output::Close(id));
    }
}
