//! A client's side of a login: the PROXY header, TLS, and the answers to challenges.

use std::net::Ipv4Addr;
use std::task::{Poll, ready};

use pgshoal_core::Peer;

use super::client::Stage;
use super::credentials::{Credentials, Trick};
use crate::entrance::{Entrance, Place};
use crate::network::{Read, Side, WireId};
use crate::rng::Rng;
use crate::scram::{self, BOUND_HEADER, BOUND_MECHANISM, MECHANISM};
use crate::tls::{self, POOLER_BINDING, Partial};
use crate::wire;

const CLIENT_FIRST_BARE: &str = "n=,r=nonce";

pub(super) struct Login {
    client: u32,
    wire: WireId,
    user: String,
    credentials: Credentials,
    /// Until it is sent.
    startup: Vec<u8>,
    phase: Phase,
    rng: Rng,
    /// The GS2 header and the channel's data.
    binding: Vec<u8>,
    /// The server-final-message that is due before AuthenticationOk.
    signature: Option<String>,
}

enum Phase {
    SslAnswer,
    Handshake(Partial),
    Messages,
}

/// What comes of the bytes before the first message.
pub(super) enum Prelude {
    Send(Vec<u8>),
    /// An error has come in place of the answer to the SSLRequest, and this is its first byte.
    Message(u8),
    Failed,
}

impl Login {
    /// Returns the first bytes to send.
    pub(super) fn begin(
        stage: &mut Stage,
        (client, wire): (u32, WireId),
        entrance: &Entrance,
        (user, credentials, startup): (&str, Credentials, Vec<u8>),
        rng: Rng,
    ) -> (Self, Vec<u8>) {
        let (user, phase, binding) = (user.to_owned(), Phase::Messages, Vec::new());
        let mut login =
            Self { client, wire, user, credentials, startup, phase, rng, binding, signature: None };
        let mut out = Vec::new();
        let peer = login.arrive(stage, entrance, &mut out);
        stage.net.set_peer(wire, peer);
        let (certificate, trick) = (login.credentials.approach.certificate, login.credentials.trick);
        let is_declined = !entrance.offers_tls() || matches!(peer, Peer::Unix { .. });
        match certificate {
            Some(certificate) if trick.is_none() && login.rng.chance(0.2) => {
                out.extend(certificate.hello());
                login.phase = Phase::Handshake(Partial::default());
            }
            None if !is_declined || login.rng.chance(0.9) => out.append(&mut login.startup),
            _ => {
                wire::ssl_request(&mut out);
                login.phase = Phase::SslAnswer;
                if trick == Some(Trick::PlaintextBehindSslRequest) {
                    // If it is declined before the rest has come, the rest is an ordinary login.
                    stage.judge.client_cheats(
                        stage.now,
                        client,
                        Trick::PlaintextBehindSslRequest,
                        !is_declined,
                    );
                    out.append(&mut login.startup);
                    if !is_declined {
                        wire::password(&mut login.startup, &login.credentials.password);
                    }
                }
            }
        }
        (login, out)
    }

    /// Returns where the pooler sees the connection come from.
    fn arrive(&mut self, stage: &mut Stage, entrance: &Entrance, out: &mut Vec<u8>) -> Peer {
        let address = match self.credentials.approach.place {
            Place::Local(person) => return Peer::Unix { uid: Some(person.into()) },
            place => place.address(),
        };
        let seen = if self.plays(stage, Trick::ForgedHeader) {
            proxy_header(out, Place::Office.address(), self.rng.chance(0.5));
            address
        } else if entrance.has_balancer && self.plays(stage, Trick::MissingHeader) {
            Place::BALANCER
        } else if entrance.has_balancer && self.rng.chance(0.6) {
            proxy_header(out, address, self.rng.chance(0.5));
            Place::BALANCER
        } else {
            address
        };
        Peer::Tcp((seen, self.client as u16).into())
    }

    /// Whether this is the client's trick. It is played once, and forfeits the login.
    fn plays(&mut self, stage: &mut Stage, trick: Trick) -> bool {
        let plays = self.credentials.trick.take_if(|own| *own == trick).is_some();
        if plays {
            stage.judge.client_cheats(stage.now, self.client, trick, true);
        }
        plays
    }

    pub(super) fn is_in_prelude(&self) -> bool {
        !matches!(self.phase, Phase::Messages)
    }

    pub(super) fn poll_prelude(&mut self, stage: &mut Stage) -> Poll<Prelude> {
        let (net, wire) = (&mut *stage.net, self.wire);
        if let Phase::Handshake(partial) = &mut self.phase {
            let answer = ready!(partial.poll(net, wire, Side::Far));
            if !answer.is_some_and(|answer| tls::conclude(net, wire, Side::Far, answer)) {
                return Poll::Ready(Prelude::Failed);
            }
        } else {
            let mut answer = [0];
            match (net.read(wire, Side::Far, &mut answer), answer, self.credentials.approach.certificate) {
                (Read::Empty, ..) => return Poll::Pending,
                (Read::Bytes(_), [b'N'], None) => {}
                (Read::Bytes(_), [b'S'], Some(certificate)) => {
                    self.phase = Phase::Handshake(Partial::default());
                    return Poll::Ready(Prelude::Send(certificate.hello().into()));
                }
                (Read::Bytes(_), [b'E'], _) => {
                    self.phase = Phase::Messages;
                    return Poll::Ready(Prelude::Message(b'E'));
                }
                _ => return Poll::Ready(Prelude::Failed),
            }
        }
        self.phase = Phase::Messages;
        Poll::Ready(Prelude::Send(std::mem::take(&mut self.startup)))
    }

    /// Appends the answer to an Authentication message.
    pub(super) fn answer(&mut self, stage: &mut Stage, (code, data): (u32, &[u8]), out: &mut Vec<u8>) {
        // Under SCRAM it may hold its trick back until the last step.
        if matches!(code, 3 | 5 | 11) || (code == 10 && self.rng.chance(0.5)) {
            self.interrupt(stage, out);
        }
        let password = &self.credentials.password;
        let is_in_order = match code {
            3 => {
                wire::password(out, password);
                true
            }
            5 => {
                wire::password(out, &wire::md5_answer(&self.user, password, data));
                true
            }
            10 => self.start_scram(stage, data, out),
            11 => self.prove(data, out).is_some(),
            12 => self.signature.take().is_some_and(|signature| signature.as_bytes() == data),
            _ => code == 0 && self.signature.is_none(),
        };
        if !is_in_order {
            stage.judge.client_doubts_pooler(stage.now, self.client, code);
        }
    }

    fn interrupt(&mut self, stage: &mut Stage, out: &mut Vec<u8>) {
        if self.plays(stage, Trick::SecondStartup) {
            let victim = if self.user == "alice" { "bob" } else { "alice" };
            wire::startup(out, wire::PROTOCOL_3_0, &[("user", victim), ("database", "shop")]);
        } else if self.plays(stage, Trick::QueryBeforeAnswer) {
            wire::query(out, "SELECT current_user");
        }
    }

    /// Returns whether channel binding is offered exactly over TLS.
    fn start_scram(&mut self, stage: &mut Stage, offer: &[u8], out: &mut Vec<u8>) -> bool {
        let can_bind =
            offer.split(|&byte| byte == 0).any(|mechanism| mechanism == BOUND_MECHANISM.as_bytes());
        let (mechanism, header, channel) = match can_bind {
            true if self.plays(stage, Trick::Downgrade) => (MECHANISM, "y,,", &b""[..]),
            true if self.plays(stage, Trick::ForeignBinding) => {
                (BOUND_MECHANISM, BOUND_HEADER, &b"another"[..])
            }
            true if self.rng.chance(0.7) => (BOUND_MECHANISM, BOUND_HEADER, POOLER_BINDING),
            _ => (MECHANISM, "n,,", &b""[..]),
        };
        self.binding = [header.as_bytes(), channel].concat();
        let first = [header, CLIENT_FIRST_BARE].concat();
        for _ in 0..1 + u32::from(self.plays(stage, Trick::RepeatedSaslStart)) {
            wire::message(out, b'p', |body| body.string(mechanism).value(Some(&first)));
        }
        can_bind == self.credentials.approach.certificate.is_some()
    }

    fn prove(&mut self, challenge: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let (password, challenge) = (&self.credentials.password, str::from_utf8(challenge).ok()?);
        let (proof, signature) = scram::conclusion(password, &self.binding, CLIENT_FIRST_BARE, challenge)?;
        wire::message(out, b'p', |body| body.bytes(proof.as_bytes()));
        self.signature = Some(signature);
        Some(())
    }
}

fn proxy_header(out: &mut Vec<u8>, client: Ipv4Addr, is_binary: bool) {
    match is_binary {
        true => out.extend([&b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c"[..], &client.octets(), &[1; 8]].concat()),
        false => out.extend(format!("PROXY TCP4 {client} 10.9.0.2 50000 6432\r\n").bytes()),
    }
}
