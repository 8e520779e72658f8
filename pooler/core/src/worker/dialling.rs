//! The way to a server up to its startup packet: a password, a socket, and TLS.
//!
//! Where another attempt may fare better, it is made at once under the same permit and deadline.

use super::checkout::pool_in;
use super::connecting::{ConnectError, Connecting, Stage};
use super::{Output, Role, Worker};
use crate::config::{Address, Negotiation, Secret, SslMode};
use crate::ids::ConnId;
use crate::login::{Answer, TlsFacts, TlsStart, encode_ssl_request};
use crate::mail::ToNode;
use crate::marks::Mark;
use crate::mutant::planted;
use crate::pool::Failure;
use crate::time::Instant;
use crate::wire::{ErrorResponse, sqlstate};

/// What a server says to an SSLRequest. Its error is not read: nothing shows yet that it is the server's.
pub(super) fn accepts_tls(input: &[u8]) -> Result<bool, &'static str> {
    match input {
        b"S" => Ok(true),
        b"N" => Ok(false),
        [b'S' | b'N', ..] => Err("received unencrypted data after the answer to the SSL request"),
        _ => Err("received an error or an invalid answer to the SSL request"),
    }
}

impl Worker {
    /// `is_refetching` if the server has just refused the password.
    pub(super) fn begin_attempt(&mut self, id: ConnId, is_refetching: bool) {
        let connecting = self.conns.connecting(id);
        let route = &pool_in(&mut self.pools, connecting.pool).route;
        let is_lacking = is_refetching || connecting.fetched.is_none();
        match self.config.password_source(route, &route.addresses[0]).filter(|_| is_lacking) {
            Some(source) => {
                connecting.stage = Stage::Password;
                let refused_since = is_refetching.then_some(connecting.began);
                self.tell_node(ToNode::NeedPassword { conn: id, source: Box::new(source), refused_since });
            }
            None => {
                connecting.stage = Stage::Socket;
                self.outbox.push(Output::Connect(id, route.addresses[0].clone()));
            }
        }
    }

    pub(super) fn resume_connect(&mut self, now: Instant, id: ConnId, answer: Answer) {
        match answer {
            Answer::Keys(keys) => self.prove_to_server(id, *keys),
            Answer::Password(password) => {
                self.conns.connecting(id).fetched = Some(Secret::Plain(password));
                self.begin_attempt(id, false);
            }
            Answer::Unavailable(cause) => {
                tracing::warn!("cannot get a server's password: {cause}");
                let message = "cannot get the password for the server; the pooler's log says why";
                let error = ErrorResponse::new(sqlstate::CONNECTION_FAILURE, message);
                self.fail_connect(now, id, Failure { error, is_transient: false, suspect: None });
            }
            _ => unreachable!("a connect asks only for keys and passwords"),
        }
    }

    pub(super) fn reach_server(&mut self, id: ConnId, address: Address) {
        let connecting = self.conns.connecting(id);
        match &pool_in(&mut self.pools, connecting.pool).route.addresses[0] {
            Address::Tcp { host, .. } if connecting.wants_tls => {
                let host = host.clone();
                connecting.stage = Stage::Tls(address);
                self.ask_for_tls(id, host);
            }
            _ => self.start_server_login(id, address, None),
        }
    }

    pub(super) fn ask_for_tls(&mut self, id: ConnId, host: String) {
        match self.config.server_tls_negotiation {
            Negotiation::Direct => {
                self.outbox.push(Output::StartTls(id, TlsStart::Connect { host, is_direct: true }))
            }
            Negotiation::Postgres => self.outbox.send(id, encode_ssl_request),
        }
    }

    pub(super) fn read_tls_answer(&mut self, now: Instant, id: ConnId, input: &[u8]) {
        let connecting = self.conns.connecting(id);
        let (Stage::Tls(address), Address::Tcp { host, .. }) =
            (&connecting.stage, &pool_in(&mut self.pools, connecting.pool).route.addresses[0])
        else {
            unreachable!("TLS is asked for over TCP");
        };
        let (address, host) = (address.clone(), host.clone());
        match accepts_tls(input) {
            Ok(true) => self.outbox.push(Output::StartTls(id, TlsStart::Connect { host, is_direct: false })),
            Ok(false)
                if self.config.server_tls_sslmode <= SslMode::Prefer || planted!(DropRequiredServerTls) =>
            {
                self.conns.connecting(id).may_switch_tls = false;
                self.start_server_login(id, address, None);
            }
            Ok(false) => {
                self.fail_to_secure(now, id, "it does not offer TLS, which server_tls_sslmode requires")
            }
            Err(reason) => self.fail_to_secure(now, id, reason),
        }
    }

    pub(super) fn finish_server_handshake(
        &mut self,
        now: Instant,
        id: ConnId,
        outcome: Result<TlsFacts, String>,
    ) {
        let Stage::Tls(address) = &self.conns.connecting(id).stage else {
            unreachable!("a handshake was asked for")
        };
        let address = address.clone();
        match outcome {
            Ok(facts) => self.start_server_login(id, address, Some(facts)),
            Err(reason) => self.fail_to_secure(now, id, &format!("TLS handshake failed: {reason}")),
        }
    }

    pub(super) fn fail_to_secure(&mut self, now: Instant, id: ConnId, reason: &str) {
        match self.conns.connecting(id).may_switch_tls {
            true => self.switch_tls(id, &reason),
            false => self.fail_to_reach(now, id, &ConnectError { reason: reason.into(), is_local: false }),
        }
    }

    /// Tries again after a refused login, as libpq does, if something can be done differently.
    pub(super) fn try_otherwise(&mut self, id: ConnId, error: &ErrorResponse) -> bool {
        let connecting = self.conns.connecting(id);
        let is_asked = matches!(&connecting.stage, Stage::Login(_, login) if login.was_asked_for_password());
        if !error.has_code(sqlstate::INVALID_AUTHORIZATION) && !error.has_code(sqlstate::INVALID_PASSWORD) {
            false
        } else if !is_asked && connecting.may_switch_tls {
            self.switch_tls(id, error);
            true
        } else if is_asked
            && connecting.fetched.is_some()
            && !std::mem::replace(&mut connecting.has_refetched, true)
        {
            self.marks.hit(Mark::PasswordRefetched);
            self.reconnect(id, true);
            true
        } else {
            false
        }
    }

    fn switch_tls(&mut self, id: ConnId, reason: &dyn std::fmt::Display) {
        self.marks.hit(Mark::TlsSwitched);
        let connecting = self.conns.connecting(id);
        (connecting.wants_tls, connecting.may_switch_tls) = (!connecting.wants_tls, false);
        let (server, way) = (&pool_in(&mut self.pools, connecting.pool).route.addresses[0], connecting.way());
        tracing::info!(%server, "trying again {way}: {reason}");
        self.reconnect(id, false);
    }

    fn reconnect(&mut self, old: ConnId, is_refetching: bool) {
        let deadline = self.conns.live(old).armed;
        let role @ Role::Connecting(_) = self.close(old) else { unreachable!() };
        let id = self.conns.insert(role);
        self.arm(id, deadline);
        self.begin_attempt(id, is_refetching);
    }
}

impl Connecting {
    fn way(&self) -> &'static str {
        if self.wants_tls { "with TLS" } else { "without TLS" }
    }
}
