//! What comes before authentication: a PROXY header, TLS, and the StartupMessage or a cancel.

use std::mem;

use super::{ClientLogin, ClientOutcome, Context, Identity, Next, State, Step};
use crate::config::SslMode;
use crate::login::channel::{Peer, TlsFacts, TlsStart};
use crate::login::startup::{Packet, Startup};
use crate::login::{Learned, Progress, proxy, unsupported, violation};
use crate::mutant::planted;

const TLS_HANDSHAKE: u8 = 0x16;

/// The encryption requests that were answered already.
#[derive(Default, Clone, Copy)]
pub(super) struct Declined {
    ssl: bool,
    gss: bool,
}

impl ClientLogin {
    /// A proxy must send one: if it were optional, the proxy's own address could stand for a client's.
    /// A peer may be in a proxy's network, and what it sends does not depend on its address.
    pub(super) fn read_proxy_header(&mut self, input: &[u8], context: &mut Context<'_>) -> Step {
        if input.first() == Some(&0) && !context.auth.config.peers.is_empty() {
            match Packet::parse(input)? {
                Some((Packet::Cancel(_) | Packet::Link(_), _)) => {
                    return self.open(Declined::default(), input, context);
                }
                Some(_) => {}
                None => {
                    self.state = State::ProxyHeader;
                    return Ok(Progress::INCOMPLETE);
                }
            }
        }
        let Some(header) = proxy::parse(input)? else {
            self.state = State::ProxyHeader;
            return Ok(Progress::INCOMPLETE);
        };
        self.channel.peer = header.client.map_or(self.channel.peer, Peer::Tcp);
        self.state = State::Opening(Declined::default());
        Ok(Progress { consumed: header.length, outcome: None })
    }

    pub(super) fn open(&mut self, mut declined: Declined, input: &[u8], context: &mut Context<'_>) -> Step {
        let can_encrypt = context.auth.config.client_tls_sslmode != SslMode::Disable
            && self.channel.peer.address().is_some()
            && self.channel.tls.is_none();
        if input.first() == Some(&TLS_HANDSHAKE) {
            if !can_encrypt || declined.ssl || declined.gss {
                return Err(unsupported("the client began a TLS handshake, but TLS is not offered here"));
            }
            let start = TlsStart::Accept { is_direct: true, peeked: input.to_vec() };
            return Ok(self.start_tls(declined, start, input.len()));
        }
        if proxy::looks_like_header(input) {
            if planted!(TrustAnyProxy) {
                return self.read_proxy_header(input, context);
            }
            return Err(violation("received a PROXY header from an address outside proxy_protocol_networks"));
        }
        let Some((packet, consumed)) = Packet::parse(input)? else {
            self.state = State::Opening(declined);
            return Ok(Progress::INCOMPLETE);
        };
        let is_accepted = can_encrypt && matches!(packet, Packet::SslRequest);
        let (name, was_declined) = match packet {
            Packet::SslRequest => ("SSL", &mut declined.ssl),
            Packet::GssEncRequest => ("GSSAPI encryption", &mut declined.gss),
            Packet::Cancel(key) => {
                return Ok(Progress { consumed, outcome: Some(ClientOutcome::Cancel(key.to_vec())) });
            }
            Packet::Link(hello) if context.auth.config.is_fleet() => {
                return Ok(Progress { consumed, outcome: Some(ClientOutcome::Link(hello.to_vec())) });
            }
            Packet::Link(_) => {
                return Err(unsupported("a peer asks to share limits, but limit_scope is node here"));
            }
            Packet::TakeOver(request) => {
                return Ok(Progress { consumed, outcome: Some(ClientOutcome::TakeOver(request)) });
            }
            Packet::Startup(startup) => {
                return Ok(Progress { consumed, outcome: self.start(&startup, context)? });
            }
        };
        if mem::replace(was_declined, true) {
            return Err(violation(format_args!("received a second {name} request")));
        }
        // Whoever sent these bytes did not wait to learn whether they would be encrypted.
        if input.len() > consumed && !planted!(KeepPlaintextBehindSslRequest) {
            return Err(violation(format_args!("received unencrypted data after {name} request")));
        }
        if is_accepted {
            context.out.push(b'S');
            let start = TlsStart::Accept { is_direct: false, peeked: Vec::new() };
            return Ok(self.start_tls(Declined { ssl: true, gss: true }, start, consumed));
        }
        context.out.push(b'N');
        self.state = State::Opening(declined);
        Ok(Progress { consumed, outcome: None })
    }

    fn start_tls(&mut self, declined: Declined, start: TlsStart, consumed: usize) -> Progress<ClientOutcome> {
        self.state = State::Handshake(declined);
        Progress { consumed, outcome: Some(ClientOutcome::StartTls(start)) }
    }

    pub(crate) fn handle_tls(&mut self, facts: TlsFacts) {
        let State::Handshake(declined) = self.state else { unreachable!("a handshake was asked for") };
        self.channel.tls = Some(Box::new(facts));
        self.state = State::Opening(declined);
    }

    fn start(&mut self, startup: &Startup<'_>, context: &mut Context<'_>) -> Next {
        startup.negotiate(context.out);
        let claim = self.claim.insert(Box::new(startup.claim()?));
        let identity = Identity {
            user: claim.user.clone(),
            database: claim.database.clone(),
            version: startup.version(),
            replication: startup.replication()?,
            parameters: startup.settings()?,
            learned: Learned::default(),
        };
        self.authenticate(identity, context)
    }
}
