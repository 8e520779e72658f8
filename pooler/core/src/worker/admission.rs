//! From an accepted socket to a client that the node has admitted.

use std::sync::Arc;

use super::client::{Client, Link};
use super::greeting::Ungreeted;
use super::pace::Pace;
use super::{Output, Peer, Role, Worker};
use crate::cancel::{CancelKey, KeyLength};
use crate::census::Cause;
use crate::config::{CONSOLE_DATABASE, ProtocolVersion, Variant};
use crate::console::rank_of;
use crate::ids::ConnId;
use crate::login::{Answer, ClientLogin, ClientOutcome, Identity, TlsFacts, take_variant};
use crate::mail::{Applicant, ToNode};
use crate::mutant::planted;
use crate::pool::Membership;
use crate::relay::{Relay, Settings};
use crate::time::Instant;
use crate::wire::{ErrorResponse, sqlstate};

/// Sockets of one worker that are logging in, cancelling or closing.
const MAX_GUESTS: usize = 8192;

pub(super) struct Login {
    pub(super) machine: ClientLogin,
    /// Keeps a job or an inquiry from being skipped.
    interest: Option<Arc<()>>,
    deadline: Option<Instant>,
}

/// Who is at the other end.
pub(super) struct Visitor {
    pub(super) peer: Peer,
    pub(super) user: Box<str>,
    pub(super) tls: Option<Arc<str>>,
}

pub(super) struct Admission {
    pub(super) visitor: Visitor,
    pub(super) database: String,
    pub(super) startup: Settings,
    pub(super) deadline: Option<Instant>,
    pub(super) has_hung_up: bool,
}

impl Worker {
    pub fn handle_accept(&mut self, now: Instant, peer: Peer) -> ConnId {
        let deadline = self.config.client_login_timeout.map(|timeout| now + timeout);
        let machine = ClientLogin::new(peer, &self.authenticator);
        let id = self.conns.insert(now, Role::Login(Box::new(Login { machine, interest: None, deadline })));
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
                self.refuse(now, id, cause_of(&error), &error);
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
            Err(error) => self.refuse(now, id, cause_of(&error), &error),
        }
        self.to_reread.push_back(id);
    }

    fn act_on_login(&mut self, now: Instant, id: ConnId, outcome: ClientOutcome) {
        match outcome {
            ClientOutcome::Cancel(key) => self.receive_cancel(now, id, &key),
            ClientOutcome::Link(hello) => self.accept_link(now, id, hello),
            ClientOutcome::TakeOver(request) => self.receive_claim(now, id, request),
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
                self.counts.errors.count(Cause::Tls);
                self.close(id);
            }
        }
    }

    fn request_admission(&mut self, now: Instant, id: ConnId, identity: Identity) {
        let Identity { user, database, version, replication, mut parameters, learned } = identity;
        let login = self.conns.login(id);
        let (channel, deadline) = (&login.machine.channel, login.deadline);
        let (peer, tls) = (channel.peer, channel.tls.as_ref().map(|tls| tls.description.as_str().into()));
        parameters.retain(|(name, _)| !self.config.ignore_startup_parameters.contains(name));
        if self.config.application_name_add_host {
            add_host(&mut parameters, peer);
        }
        let port = self.conns.live(id).birth.near_end.port();
        let variant = Variant {
            target: self.config.target_on(port, &database),
            ..take_variant(&mut parameters, replication)
        };
        let key_length = if version < ProtocolVersion::V3_2 { KeyLength::Short } else { KeyLength::Long };
        let request = if database == CONSOLE_DATABASE {
            let rank = rank_of(&self.config, &user, peer.is_owner(&self.config));
            let refusal =
                || (Cause::Login, ErrorResponse::new(sqlstate::INVALID_AUTHORIZATION, "not allowed"));
            rank.map(|rank| ToNode::AdmitToConsole(id, rank, key_length)).ok_or_else(refusal)
        } else if let Some(route) = self.config.route(&database, &user) {
            let (route, config) = (route.with_variant(variant), self.config.clone());
            Ok(ToNode::Admit(
                id,
                Box::new(Applicant { user: user.as_str().into(), route, port, config, key_length, learned }),
            ))
        } else {
            let message = format_args!("no such database: {database}");
            Err((Cause::NoSuchDatabase, ErrorResponse::new(sqlstate::INVALID_CATALOG_NAME, message)))
        };
        let (visitor, startup) =
            (Visitor { peer, user: user.into(), tls }, Settings::from_startup(&parameters));
        let admission = Admission { visitor, database, startup, deadline, has_hung_up: false };
        self.conns.replace_role(id, Role::Admission(Box::new(admission)));
        match request {
            Ok(request) => self.tell_node(request),
            Err((cause, error)) => self.refuse(now, id, cause, &error),
        }
    }

    /// Ends a login, unless it is over already.
    pub(super) fn refuse(&mut self, now: Instant, id: ConnId, kind: Cause, error: &ErrorResponse) {
        let (peer, claimed, cause) = match self.conns.role(id) {
            Some(Role::Login(login)) => {
                (login.machine.channel.peer, login.machine.claimed(), login.machine.cause.as_deref())
            }
            Some(Role::Admission(admission)) => {
                (admission.visitor.peer, Some((&*admission.database, &*admission.visitor.user)), None)
            }
            _ => return,
        };
        let (database, user) = claimed.unzip();
        if self.config.log_pooler_errors {
            tracing::warn!(client = %peer, database, user, cause, "login refused: {error}");
        } else if self.config.log_disconnections {
            tracing::info!(client = %peer, database, user, cause, "login refused: {error}");
        }
        self.counts.errors.count(kind);
        self.outbox.send(id, |out| error.encode_fatal(out));
        self.linger(now, id);
    }

    pub(super) fn time_out_login(&mut self, now: Instant, id: ConnId) {
        match self.conns.role(id) {
            // No error can be sent into a handshake.
            Some(Role::Login(login)) if login.machine.is_in_handshake() => {
                self.finish_client_handshake(id, Err("client_login_timeout".into()))
            }
            _ => self.refuse(now, id, Cause::ClientLoginTimeout, &login_timeout()),
        }
    }

    pub(super) fn hang_up_unadmitted(&mut self, id: ConnId, is_reset: bool) {
        // Whether it vanished or said goodbye is decided once it is a client and its bytes can be read.
        match self.conns.live(id).unread.is_empty() || is_reset {
            true => drop(self.close(id)),
            false => self.conns.admission(id).has_hung_up = true,
        }
    }

    /// `None` if the login has ended meanwhile. Else the caller gives it a new role.
    pub(super) fn take_admission(&mut self, id: ConnId) -> Option<Admission> {
        self.conns.role(id).filter(|role| matches!(role, Role::Admission(_)))?;
        let Role::Admission(admission) = self.conns.replace_role(id, Role::Requester) else { unreachable!() };
        Some(*admission)
    }

    pub(super) fn admit(
        &mut self,
        now: Instant,
        id: ConnId,
        key: CancelKey,
        user: Box<str>,
        membership: Membership,
    ) {
        let (pool, route, has_server) =
            (membership.pool, membership.terms.route.clone(), membership.has_server);
        self.enter_pool(membership);
        let Some(Admission { visitor, startup, deadline, has_hung_up, .. }) = self.take_admission(id) else {
            if !planted!(LeakClientSlot) {
                self.tell_node(ToNode::Leave(key.id(), pool, user));
            }
            return;
        };
        let birth = self.conns.live(id).birth;
        let mode = self.config.pool_mode_on(birth.near_end.port(), &route);
        let client = Client {
            pool,
            key: key.id(),
            relay: Relay::new(mode, route.session_state, Settings::default(), &self.config),
            link: Link::Free,
            ungreeted: Some(Box::new(Ungreeted { startup, key, deadline })),
            is_retrying: false,
            is_deaf: false,
            farewell: None,
            parting: None,
            greeted: now,
            pace: Pace::new(now),
            timeouts: None,
            visitor,
        };
        self.conns.replace_role(id, Role::Client(client));
        if !(has_server && self.try_greet(now, id, false)) {
            self.enqueue(id, now);
            self.await_greeting(now, id);
        }
        if has_hung_up {
            self.hang_up_client(now, id, false);
        }
    }
}

/// The answer to a socket that is refused before it has sent anything.
pub fn overload_error(reason: &str) -> Vec<u8> {
    let mut out = Vec::new();
    ErrorResponse::new(sqlstate::TOO_MANY_CONNECTIONS, reason).encode_fatal(&mut out);
    out
}

/// Of an error with which a login has failed.
fn cause_of(error: &ErrorResponse) -> Cause {
    match error {
        _ if error.has_code(sqlstate::TOO_MANY_CONNECTIONS) => Cause::Overload,
        _ if error.has_code(sqlstate::INVALID_CATALOG_NAME) => Cause::NoSuchDatabase,
        _ => Cause::Login,
    }
}

fn add_host(parameters: &mut Vec<(String, Vec<u8>)>, peer: Peer) {
    let given = parameters.extract_if(.., |(name, _)| name == "application_name").next();
    let mut name = given.map_or(b"app".into(), |(_, name)| name);
    name.extend(format!(" - {peer}").bytes());
    parameters.push(("application_name".into(), name));
}

pub(super) fn login_timeout() -> ErrorResponse {
    ErrorResponse::new(sqlstate::QUERY_CANCELED, "client_login_timeout")
}
