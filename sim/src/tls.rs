//! A stand-in for TLS. A handshake is one record each way, after which the network scrambles the wire's bytes,
//! so that nothing sent in the clear can pass for encrypted, or the other way round.

use std::task::{Poll, ready};
use std::time::Duration;

use pgshoal_core::{CertificateNames, TlsFacts, TlsStart};

use crate::network::{Network, Read, Side, WireId};

/// Whom certificates are issued to. A name's place is also its uid.
pub(crate) const PEOPLE: [&str; 4] = ["alice", "bob", "carol", "mallory"];
/// The `tls-server-end-point` of each party's certificate.
pub(crate) const POOLER_BINDING: &[u8] = b"the pooler's certificate";
pub(crate) const DATABASE_BINDING: &[u8] = b"the database's certificate";

const HANDSHAKE: u8 = 0x16;
const ALERT: u8 = 0x15;

/// As long as an SSLRequest, so that a server can wait for either.
pub(crate) type Record = [u8; 8];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Certificate {
    None,
    Untrusted,
    /// For one of [`PEOPLE`].
    Trusted(u8),
}

impl Certificate {
    pub(crate) fn name(self) -> Option<&'static str> {
        if let Self::Trusted(person) = self { Some(PEOPLE[usize::from(person)]) } else { None }
    }

    pub(crate) fn hello(self) -> Record {
        match self {
            Self::None => [HANDSHAKE, 0, 0, 0, 0, 0, 0, 0],
            Self::Untrusted => [HANDSHAKE, 1, 0, 0, 0, 0, 0, 0],
            Self::Trusted(person) => [HANDSHAKE, 2, person, 0, 0, 0, 0, 0],
        }
    }

    pub(crate) fn in_hello(record: Record) -> Option<Self> {
        match record {
            [HANDSHAKE, 0, ..] => Some(Self::None),
            [HANDSHAKE, 1, ..] => Some(Self::Untrusted),
            [HANDSHAKE, 2, person, ..] => Some(Self::Trusted(person)),
            _ => None,
        }
    }
}

/// What has come of the next record.
#[derive(Default)]
pub(crate) struct Partial(Vec<u8>);

impl Partial {
    /// Reads no byte beyond the record. `None` if the connection has ended.
    pub(crate) fn poll(&mut self, net: &mut Network, wire: WireId, side: Side) -> Poll<Option<Record>> {
        let mut buffer = Record::default();
        while self.0.len() < buffer.len() {
            match net.read(wire, side, &mut buffer[self.0.len()..]) {
                Read::Bytes(length) => self.0.extend_from_slice(&buffer[self.0.len()..][..length]),
                Read::Empty => return Poll::Pending,
                Read::Eof | Read::Reset => return Poll::Ready(None),
            }
        }
        Poll::Ready(std::mem::take(&mut self.0).try_into().ok())
    }
}

/// Answers a hello. Returns whether the wire is encrypted now.
pub(crate) fn accept(net: &mut Network, now: Duration, wire: WireId, side: Side) -> bool {
    let answer = [if net.conditions.handshakes_fail { ALERT } else { HANDSHAKE }; size_of::<Record>()];
    net.write(now, wire, side, &answer);
    conclude(net, wire, side, answer)
}

/// Takes the answer to a hello. Returns whether the wire is encrypted now.
pub(crate) fn conclude(net: &mut Network, wire: WireId, side: Side, answer: Record) -> bool {
    if answer[0] == HANDSHAKE {
        net.encrypt(wire, side);
    }
    answer[0] == HANDSHAKE
}

/// The pooler's part in a handshake with a client or with the database.
pub(crate) struct Handshake(Partial);

impl Handshake {
    pub(crate) fn start(net: &mut Network, now: Duration, wire: WireId, start: TlsStart) -> Self {
        match start {
            TlsStart::Accept { peeked, .. } => Self(Partial(peeked)),
            TlsStart::Connect { .. } => {
                net.write(now, wire, Side::Pooler, &Certificate::None.hello());
                Self(Partial::default())
            }
        }
    }

    pub(crate) fn poll(
        &mut self,
        net: &mut Network,
        now: Duration,
        wire: WireId,
    ) -> Poll<Result<TlsFacts, String>> {
        let record = ready!(self.0.poll(net, wire, Side::Pooler));
        let outcome = match net.is_to_server(wire) {
            true => (record.filter(|&answer| conclude(net, wire, Side::Pooler, answer)))
                .map(|_| (DATABASE_BINDING, Certificate::None)),
            false => (record.and_then(Certificate::in_hello))
                .filter(|_| accept(net, now, wire, Side::Pooler))
                .map(|certificate| (POOLER_BINDING, certificate)),
        };
        let names =
            |name: &str| CertificateNames { common_name: Some(name.into()), subject: format!("CN={name}") };
        let facts = |(binding, certificate): (&[u8], Certificate)| TlsFacts {
            description: "simulated TLS".into(),
            channel_binding: Some(binding.to_vec()),
            client: certificate.name().map(names).ok_or_else(|| format!("{certificate:?}")),
        };
        Poll::Ready(outcome.map(facts).ok_or_else(|| "no handshake".into()))
    }
}
