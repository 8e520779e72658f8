//! From an accepted socket to a client that has had its greeting.

use std::sync::Arc;
use std::time::Duration;

use super::client::{Client, Link};
use super::{Output, Peer, Role, Worker};
use crate::cancel::{CancelKey, KeyLength};
use crate::config::ProtocolVersion;
use crate::ids::{ConnId, PoolId};
use crate::login::{Answer, ClientLogin, ClientOutcome, Identity, Learned, TlsFacts, take_variant};
use crate::mail::ToNode;
use crate::mutant::planted;
use crate::pool::{Event, Membership};
use crate::relay::{Greeting, Relay, Settings};
use crate::time::{Instant, earliest};
use crate::wire::{ErrorResponse, encode, sqlstate};

/// Sockets of one worker that are logging in, cancelling or closing.
const MAX_GUESTS: usize = 8192;

/// How long a login waits for a server to check its settings. After that its first query finds out: a full
/// pool must not keep clients from connecting.
const CHECK_PATIENCE: Duration = Duration::from_millis(250);

pub(super) struct Login {
    pub(super) machine: ClientLogin,
    /// Keeps a job or an inquiry from being skipped.
    interest: Option<Arc<()>>,
    deadline: Option<Instant>,
}

pub(super) struct Admission {
    peer: Peer,
    user: String,
    database: String,
    startup: Settings,
    deadline: Option<Instant>,
    has_hung_up: bool,
}

/// An admitted client that has not had AuthenticationOk yet.
pub(super) struct Ungreeted {
    pub(super) startup: Settings,
    key: CancelKey,
    deadline: Option<Instant>,
}

impl Worker {
    pub fn handle_accept(&mut self, now: Instant, peer: Peer) -> ConnId {
        let deadline = self.config.client_login_timeout.map(|timeout| now + timeout);
        let machine = ClientLogin::new(peer, &self.authenticator);
        let id = self.conns.insert(Role::Login(Box::new(Login { machine, interest: None, deadline })));
        self.arm(id, deadline);
        if self.stopping {
            self.close(id);
        }
        id
    }

    /// If so, a new socket is to be sent an [`overload_error`] and closed, in place of `handle_accept`.
    pub fn is_overrun(&self) -> bool {
        self.conns.guests() >= MAX_GUESTS
    }

    pub(super) fn read_login(&mut self, now: Instant, id: ConnId, input: &[u8]) -> usize {
        let machine = &mut self.conns.login(id).machine;
        let step =
            |out: &mut Vec<u8>| machine.handle_bytes(input, &self.authenticator, &mut self.entropy, out);
        let progress = match self.outbox.send(id, step) {
            Ok(progress) => progress,
            Err(error) => {
                self.refuse(now, id, &error);
                return input.len();
            }
        };
        progress.outcome.into_iter().for_each(|outcome| self.act_on_login(now, id, outcome));
        progress.consumed
    }

    pub(super) fn resume_login(&mut self, now: Instant, id: ConnId, answer: Answer) {
        let machine = &mut self.conns.login(id).machine;
        let step =
            |out: &mut Vec<u8>| machine.handle_answer(answer, &self.authenticator, &mut self.entropy, out);
        match self.outbox.send(id, step) {
            Ok(outcome) => outcome.into_iter().for_each(|outcome| self.act_on_login(now, id, outcome)),
            Err(error) => self.refuse(now, id, &error),
        }
        self.to_reread.push_back(id);
    }

    fn act_on_login(&mut self, now: Instant, id: ConnId, outcome: ClientOutcome) {
        match outcome {
            ClientOutcome::Cancel(key) => self.receive_cancel(now, id, &key),
            ClientOutcome::Authenticated(identity) => self.request_admission(now, id, identity),
            ClientOutcome::StartTls(start) => self.outbox.push(Output::StartTls(id, start)),
            ClientOutcome::Inquire(inquiry) => {
                let interest = Arc::downgrade(self.conns.login(id).interest.insert(Arc::new(())));
                self.tell_node(ToNode::Inquire(id, interest, inquiry));
            }
            ClientOutcome::Run(task) if self.has_room_for(&task) => {
                self.conns.login(id).interest = Some(self.start_job_for(id, task));
            }
            ClientOutcome::Run(_) => self.resume_login(now, id, Answer::overloaded()),
        }
    }

    pub(super) fn finish_client_handshake(&mut self, id: ConnId, outcome: Result<TlsFacts, String>) {
        let machine = &mut self.conns.login(id).machine;
        match outcome {
            Ok(facts) => {
                tracing::debug!(client = %machine.channel.peer, "TLS established: {}", facts.description);
                machine.handle_tls(facts);
            }
            Err(reason) => {
                tracing::warn!(client = %machine.channel.peer, "TLS handshake failed: {}", reason.escape_debug());
                self.close(id);
            }
        }
    }

    fn request_admission(&mut self, now: Instant, id: ConnId, identity: Identity) {
        let Identity { user, database, version, replication, mut parameters, learned } = identity;
        let login = self.conns.login(id);
        let (peer, deadline) = (login.machine.channel.peer, login.deadline);
        parameters.retain(|(name, _)| !self.config.ignore_startup_parameters.contains(name));
        let variant = take_variant(&mut parameters, replication);
        let route = self.config.route(&database, &user).map(|route| route.with_variant(variant));
        // The client's own password is no use if the server login is another's.
        let is_own = route.as_ref().is_some_and(|route| route.user == user);
        let learned = Box::new(if is_own { learned } else { Learned::default() });
        let unknown = || format!("no such database: {database}");
        let route = route.ok_or_else(|| ErrorResponse::new(sqlstate::INVALID_CATALOG_NAME, unknown()));
        let startup = Settings::from_startup(&parameters);
        let key_length = if version < ProtocolVersion::V3_2 { KeyLength::Short } else { KeyLength::Long };
        let admission = Admission { peer, user, database, startup, deadline, has_hung_up: false };
        self.conns.replace_role(id, Role::Admission(Box::new(admission)));
        match route {
            Ok(route) => {
                self.tell_node(ToNode::Admit { client: id, route: Box::new(route), key_length, learned })
            }
            Err(error) => self.refuse(now, id, &error),
        }
    }

    /// Ends a login, unless it is over already.
    pub(super) fn refuse(&mut self, now: Instant, id: ConnId, error: &ErrorResponse) {
        let (peer, claimed, cause) = match self.conns.role(id) {
            Some(Role::Login(login)) => {
                (login.machine.channel.peer, login.machine.claimed(), login.machine.cause.as_deref())
            }
            Some(Role::Admission(admission)) => {
                (admission.peer, Some((&*admission.database, &*admission.user)), None)
            }
            _ => return,
        };
        let (database, user) = claimed.unzip();
        tracing::warn!(client = %peer, database, user, cause, "login refused: {error}");
        self.outbox.send(id, |out| error.encode_fatal(out));
        self.linger(now, id);
    }

    pub(super) fn time_out_login(&mut self, now: Instant, id: ConnId) {
        match self.conns.role(id) {
            // No error can be sent into a handshake.
            Some(Role::Login(login)) if login.machine.is_in_handshake() => {
                self.finish_client_handshake(id, Err("client_login_timeout".into()))
            }
            _ => self.refuse(now, id, &login_timeout()),
        }
    }

    pub(super) fn hang_up_unadmitted(&mut self, id: ConnId, is_reset: bool) {
        // Whether it vanished or said goodbye is decided once it is a client and its bytes can be read.
        match self.conns.live(id).unread.is_empty() || is_reset {
            true => drop(self.close(id)),
            false => self.conns.admission(id).has_hung_up = true,
        }
    }

    pub(super) fn admit(&mut self, now: Instant, id: ConnId, key: CancelKey, membership: Membership) {
        let pool = membership.pool;
        let (mode, has_server) = (membership.route.pool_mode, membership.has_server);
        self.enter_pool(membership);
        if !matches!(self.conns.role(id), Some(Role::Admission(_))) {
            if !planted!(LeakClientSlot) {
                self.tell_node(ToNode::Leave(key.id(), pool));
            }
            return;
        }
        let Role::Admission(admission) = self.conns.replace_role(id, Role::Requester) else { unreachable!() };
        let Admission { peer, user, startup, deadline, has_hung_up, .. } = *admission;
        let relay = Relay::new(mode, Settings::default());
        let client = Client::new(pool, key.id(), peer, user, relay, Ungreeted { startup, key, deadline });
        self.conns.replace_role(id, Role::Client(client));
        if !(has_server && self.try_greet(now, id, false)) {
            self.enqueue(id, now);
            self.await_greeting(now, id);
        }
        if has_hung_up {
            self.hang_up_client(now, id, false);
        }
    }

    fn await_greeting(&mut self, now: Instant, id: ConnId) {
        let deadline = self.conns.client(id).ungreeted.as_ref().and_then(|ungreeted| ungreeted.deadline);
        self.arm(id, earliest(deadline, Some(now + CHECK_PATIENCE)));
    }

    pub(super) fn time_out_greeting(&mut self, now: Instant, id: ConnId) {
        let client = self.conns.client(id);
        let (pool, is_queued) = (client.pool, matches!(client.link, Link::Queued { .. }));
        if client.ungreeted.as_ref().and_then(|ungreeted| ungreeted.deadline).is_some_and(|end| end <= now) {
            let error = self.pool(pool).explain(login_timeout());
            self.dismiss(now, id, &error);
        } else if !(is_queued && self.try_greet(now, id, true)) {
            self.await_greeting(now, id);
        }
    }

    /// Greets a client from what is known of its pool. Unless `unchecked` will do, its settings must be known
    /// to be good, and the server must not be a standby that may have been promoted.
    pub(super) fn try_greet(&mut self, now: Instant, id: ConnId, unchecked: bool) -> bool {
        let client = self.conns.client(id);
        let (pool, Some(ungreeted)) = (client.pool, &client.ungreeted) else { return false };
        let startup = ungreeted.startup.clone();
        let pool = self.pool(pool);
        let Some(greeting) = pool.greeting.clone().filter(|_| !pool.route.is_private()) else { return false };
        if greeting.is_of_standby() && !unchecked {
            return false;
        }
        let wanted = greeting.settings_for(&startup);
        let settings = match pool.checked_form_of(&wanted) {
            Some(checked) => checked,
            None if unchecked || !startup.need_checking(&greeting) => wanted,
            None => return false,
        };
        self.unlink(now, id);
        self.conns.client(id).relay.settings = settings;
        self.greet(id, &greeting);
        true
    }

    /// `fresh` is what a server has just confirmed.
    pub(super) fn notice_promotion(&mut self, pool: PoolId, fresh: Arc<Greeting>) {
        let cached = &mut self.pool(pool).greeting;
        if cached.as_ref().is_some_and(|cached| cached.is_of_standby()) && !fresh.is_of_standby() {
            *cached = Some(fresh.clone());
            self.report(pool, Event::Promoted(fresh));
        }
    }

    pub(super) fn greet(&mut self, id: ConnId, greeting: &Greeting) {
        self.arm(id, None);
        let client = self.conns.client(id);
        let Ungreeted { key, .. } = *client.ungreeted.take().expect("a client is greeted once");
        client.relay.fix_startup_values();
        self.outbox.send(id, |out| {
            encode::authentication_ok(out);
            greeting.encode(&client.relay.settings, out);
            encode::backend_key_data(out, key.as_bytes());
            encode::ready_and_idle(out);
        });
        self.to_reread.push_back(id);
        if self.config.log_connections {
            self.log_client(id, format_args!("client connected"));
        }
    }
}

/// The answer to a socket that is refused before it has sent anything.
pub fn overload_error(reason: &str) -> Vec<u8> {
    let mut out = Vec::new();
    ErrorResponse::new(sqlstate::TOO_MANY_CONNECTIONS, reason).encode_fatal(&mut out);
    out
}

fn login_timeout() -> ErrorResponse {
    ErrorResponse::new(sqlstate::QUERY_CANCELED, "client_login_timeout")
}
