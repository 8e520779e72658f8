//! Connections at a quiet point.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Address, Bytes, ClientSession, Learned, PoolName, ServerSession, Settings, Time};

#[derive(Serialize, Deserialize)]
pub(crate) enum Parcel {
    Applicant(Box<Applicant>),
    /// With its server, if it is in session mode or pinned.
    Client(Box<Client>, Option<Box<Server>>),
    Console(Box<Console>),
    Server(Box<Server>),
    Hub(Hub, Box<Server>),
}

impl Parcel {
    /// In the order of its sockets.
    pub(crate) fn connections(&mut self) -> Vec<&mut Connection> {
        match self {
            Self::Applicant(applicant) => vec![&mut applicant.connection],
            Self::Client(client, None) => vec![&mut client.connection],
            Self::Client(client, Some(server)) => vec![&mut client.connection, &mut server.connection],
            Self::Console(console) => vec![&mut console.connection],
            Self::Server(server) | Self::Hub(_, server) => vec![&mut server.connection],
        }
    }

    pub(crate) fn server(&self) -> Option<&Server> {
        match self {
            Self::Client(_, Some(server)) | Self::Server(server) | Self::Hub(_, server) => Some(server),
            Self::Applicant(_) | Self::Client(_, None) | Self::Console(_) => None,
        }
    }

    pub(crate) fn is_pinned(&self) -> bool {
        let Self::Client(client, Some(_)) = self else { return false };
        client.session.state.as_ref().is_some_and(|state| !state.pins.is_empty())
    }
}

impl fmt::Debug for Parcel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<parcel>")
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Connection {
    pub(crate) born: Time,
    pub(crate) near_end: NearEnd,
    /// The process that has its TLS session.
    pub(crate) relayed_by: Option<u32>,
    pub(crate) unread: Bytes,
    pub(crate) unwritten: Bytes,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum NearEnd {
    Unknown,
    Tcp(IpAddr, u16),
    Unix { peer_pid: u32, port: Option<u16> },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Visitor {
    pub(crate) peer: Peer,
    pub(crate) user: String,
    pub(crate) tls: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Peer {
    Tcp(IpAddr, u16),
    Unix { uid: Option<u32> },
}

/// The first and the last 8 bytes of a cancel key's digest.
pub(crate) type KeyDigest = [[u8; 8]; 2];

/// A client that has proved who it is, and has had no greeting.
#[derive(Serialize, Deserialize)]
pub(crate) struct Applicant {
    pub(crate) connection: Connection,
    pub(crate) visitor: Visitor,
    pub(crate) pool: PoolName,
    pub(crate) learned: Learned,
    pub(crate) startup: Settings,
    pub(crate) takes_long_key: bool,
    pub(crate) deadline: Option<Time>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Client {
    pub(crate) connection: Connection,
    pub(crate) visitor: Visitor,
    pub(crate) pool: PoolName,
    /// Its pool's.
    pub(crate) learned: Learned,
    pub(crate) key: KeyDigest,
    pub(crate) session: ClientSession,
    pub(crate) idle_since: Time,
    /// When it began to wait for a server, or got the one that it has.
    pub(crate) linked_since: Option<Time>,
    /// The pool of the estate, by its index, among whose places the client's has been counted.
    pub(crate) place: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Console {
    pub(crate) connection: Connection,
    pub(crate) visitor: Visitor,
    pub(crate) key: KeyDigest,
    pub(crate) application_name: String,
    /// Names and texts.
    pub(crate) statements: Vec<(Bytes, Bytes)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Server {
    pub(crate) connection: Connection,
    pub(crate) permit: u64,
    pub(crate) address: Address,
    pub(crate) cancel_key: Option<Bytes>,
    /// The name that its certificate was checked against, and its protocol and cipher.
    pub(crate) tls: Option<(String, String)>,
    pub(crate) opened: Time,
    /// In 65,535ths of `server_lifetime`.
    pub(crate) longevity: u16,
    pub(crate) last_used: Option<Time>,
    pub(crate) has_served: bool,
    pub(crate) is_stale: bool,
    pub(crate) is_unfit: bool,
    pub(crate) session: ServerSession,
}

/// The connection that the listeners of a pool share.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hub {
    /// `None` if that pool has gone.
    pub(crate) pool: Option<PoolName>,
    pub(crate) encoding: Bytes,
    pub(crate) channels: Vec<Bytes>,
}
