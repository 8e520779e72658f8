//! The way to a server up to its startup packet: a password, an address, a socket, and TLS.
//!
//! Where another attempt may fare better, it is made at once under the same permit and deadline.

use std::net::IpAddr;

use super::connecting::{ConnectError, Connecting, Stage};
use super::{Output, Worker};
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
        let address = &connecting.order.address;
        let is_lacking = is_refetching || connecting.fetched.is_none();
        if let Some(source) = self.config.password_source(&connecting.route, address).filter(|_| is_lacking) {
            connecting.stage = Stage::Password;
            let refused_since = is_refetching.then_some(connecting.began);
            return self.tell_node(ToNode::NeedPassword {
                conn: id,
                source: Box::new(source),
                refused_since,
            });
        }
        let address = match (address, connecting.candidates.last()) {
            (&Address::Tcp { port, .. }, Some(candidate)) => {
                Address::Tcp { host: candidate.to_string(), port }
            }
            _ => address.clone(),
        };
        if let Some(name) = address.name() {
            connecting.stage = Stage::Addresses;
            return self.tell_node(ToNode::NeedAddresses(id, name.into()));
        }
        connecting.stage = Stage::Socket;
        self.outbox.push(Output::Connect(id, address));
    }

    /// As libpq does, it tries each address of a name.
    pub(super) fn fail_to_dial(&mut self, now: Instant, id: ConnId, error: &ConnectError) {
        let candidates = &mut self.conns.connecting(id).candidates;
        candidates.pop();
        match candidates.is_empty() || error.is_local {
            true => self.fail_to_reach(now, id, error),
            false => self.reconnect(id, false),
        }
    }

    pub(super) fn resume_connect(&mut self, now: Instant, id: ConnId, answer: Answer) {
        match answer {
            Answer::Keys(keys) => self.prove_to_server(id, *keys),
            Answer::Password(password) => {
                self.conns.connecting(id).fetched = Some(Secret::Plain(password));
                self.begin_attempt(id, false);
            }
            Answer::Addresses(addresses) => {
                let connecting = self.conns.connecting(id);
                connecting.candidates = in_order_of_trying(addresses, connecting.order.turn);
                self.begin_attempt(id, false);
            }
            Answer::Unavailable(reason) if matches!(self.conns.connecting(id).stage, Stage::Addresses) => {
                self.fail_to_reach(now, id, &ConnectError { reason, is_local: false })
            }
            Answer::Unavailable(cause) => {
                tracing::warn!("cannot get a server's password: {cause}");
                let message = "cannot get the password for the server; the pooler's log says why";
                let error = ErrorResponse::new(sqlstate::CONNECTION_FAILURE, message);
                self.fail_connect(now, id, Failure { error, is_transient: false, suspect: None });
            }
            _ => unreachable!("a connect asks only for keys, passwords and addresses"),
        }
    }

    pub(super) fn reach_server(&mut self, id: ConnId, address: Address) {
        let connecting = self.conns.connecting(id);
        match &connecting.order.address {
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
        let (Stage::Tls(address), Address::Tcp { host, .. }) = (&connecting.stage, &connecting.order.address)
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
        let (server, way) = (&connecting.order.address, connecting.way());
        tracing::info!(%server, "trying again {way}: {reason}");
        self.reconnect(id, false);
    }

    /// Gives a connection a new socket, under the same deadline.
    pub(super) fn renew(&mut self, old: ConnId) -> ConnId {
        let (deadline, birth) = (self.conns.live(old).armed, self.conns.live(old).birth);
        let role = self.close(old);
        let id = self.conns.readmit(birth, role);
        self.arm(id, deadline);
        id
    }

    fn reconnect(&mut self, old: ConnId, is_refetching: bool) {
        let id = self.renew(old);
        self.begin_attempt(id, is_refetching);
    }
}

/// The first to try comes last. Only those of the preferred family take turns: the others often do not work.
pub(super) fn in_order_of_trying(addresses: Vec<IpAddr>, turn: usize) -> Vec<IpAddr> {
    let is_v4 = addresses.first().is_some_and(IpAddr::is_ipv4);
    let (mut preferred, others): (Vec<_>, Vec<_>) =
        addresses.into_iter().partition(|ip| ip.is_ipv4() == is_v4);
    let first = turn % preferred.len().max(1);
    preferred.rotate_left(first);
    preferred.into_iter().chain(others).rev().collect()
}

impl Connecting {
    fn way(&self) -> &'static str {
        if self.wants_tls { "with TLS" } else { "without TLS" }
    }
}
