//! A worker's connections as plain data, and the roles that they can have.

use slab::Slab;

use super::admission::{Admission, Login};
use super::calls::Call;
use super::cancels::Courier;
use super::client::Client;
use super::closing::Closing;
use super::connecting::Connecting;
use super::console::Console;
use super::hub::Hub;
use super::inquiring::Inquirer;
use super::server::Server;
use crate::census::NearEnd;
use crate::ids::{ConnId, WorkerId};
use crate::mutant::planted;
use crate::time::Instant;

pub(super) struct Conn {
    generation: u32,
    pub(super) birth: Birth,
    pub(super) role: Role,
    /// Bytes that were read and could not be acted on yet. It has no capacity while it is empty.
    pub(super) unread: Vec<u8>,
    pub(super) armed: Option<Instant>,
    /// The shell holds bytes that this socket did not take.
    pub(super) blocked: bool,
    pub(super) paused: bool,
}

/// What the console says of a connection in any role. A server takes it along when it moves.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Birth {
    /// Divided by the number of workers, it leaves the worker that gave it out.
    pub(super) serial: u64,
    pub(super) time: Instant,
    pub(super) near_end: NearEnd,
    /// The older process that has its TLS session.
    pub(super) relayed_by: Option<std::num::NonZeroU32>,
}

/// Only `Client` is stored inline: it is the one that there are very many of.
#[allow(clippy::large_enum_variant)]
pub(super) enum Role {
    Login(Box<Login>),
    /// Authenticated, and waiting for the node's answer.
    Admission(Box<Admission>),
    Client(Client),
    Console(Box<Console>),
    /// A cancel came in on it.
    Requester,
    /// A former client whose last bytes are on their way. Closing it now could destroy them.
    Lingering {
        give_up: Instant,
    },
    Connecting(Box<Connecting>),
    Server(Box<Server>),
    /// A former server, which counts against the limits until its backend is gone.
    Closing(Box<Closing>),
    /// Takes a cancel to PostgreSQL.
    Courier(Box<Courier>),
    Inquirer(Box<Inquirer>),
    Hub(Box<Hub>),
    /// To a peer: with a cancel, or to become a link.
    Call(Box<Call>),
    /// It says that it is a peer. After one frame it waits for the node to believe that.
    Stranger {
        has_spoken: bool,
    },
    /// Carries the fleet's messages.
    Link,
}

impl Role {
    /// An accepted socket that `max_client_conn` does not count.
    fn is_guest(&self) -> bool {
        matches!(
            self,
            Self::Login(_)
                | Self::Admission(_)
                | Self::Requester
                | Self::Lingering { .. }
                | Self::Stranger { .. }
        )
    }
}

pub(super) struct Conns {
    serial: u64,
    workers: u16,
    /// Boxed, since one connection that outlasts a crowd keeps the table long.
    slab: Slab<Box<Conn>>,
    generation: u32,
    guests: usize,
}

macro_rules! role_accessor {
    ($name:ident, $variant:ident, $type:ty) => {
        #[inline]
        #[track_caller]
        pub(super) fn $name(&mut self, id: ConnId) -> &mut $type {
            match &mut self.live(id).role {
                Role::$variant(state) => state,
                _ => unreachable!("{id:?} is not a {}", stringify!($name)),
            }
        }
    };
}

impl Conns {
    pub(super) fn new(worker: WorkerId, workers: u16) -> Self {
        Self { serial: worker.0.into(), workers, slab: Slab::new(), generation: 0, guests: 0 }
    }

    pub(super) fn insert(&mut self, now: Instant, role: Role) -> ConnId {
        self.serial += u64::from(self.workers);
        self.readmit(
            Birth { serial: self.serial, time: now, near_end: NearEnd::Unknown, relayed_by: None },
            role,
        )
    }

    pub(super) fn readmit(&mut self, birth: Birth, role: Role) -> ConnId {
        self.generation = self.generation.wrapping_add(1);
        self.guests += usize::from(role.is_guest());
        let generation = self.generation;
        let conn =
            Conn { generation, birth, role, unread: Vec::new(), armed: None, blocked: false, paused: false };
        ConnId { index: self.slab.insert(Box::new(conn)) as u32, generation }
    }

    pub(super) fn remove(&mut self, id: ConnId) -> Conn {
        self.guests -= usize::from(self.live(id).role.is_guest());
        *self.slab.remove(id.index())
    }

    pub(super) fn replace_role(&mut self, id: ConnId, role: Role) -> Role {
        self.guests += usize::from(role.is_guest());
        let before = std::mem::replace(&mut self.live(id).role, role);
        self.guests -= usize::from(before.is_guest());
        before
    }

    /// `None` if the connection is gone, even if its slot is in use again.
    #[inline]
    pub(super) fn get(&mut self, id: ConnId) -> Option<&mut Conn> {
        self.slab
            .get_mut(id.index())
            .map(Box::as_mut)
            .filter(|conn| conn.generation == id.generation || planted!(IgnoreGeneration))
    }

    #[inline]
    pub(super) fn role(&mut self, id: ConnId) -> Option<&mut Role> {
        self.get(id).map(|conn| &mut conn.role)
    }

    #[inline]
    #[track_caller]
    pub(super) fn live(&mut self, id: ConnId) -> &mut Conn {
        self.get(id).expect("a link leads to a live connection")
    }

    role_accessor!(login, Login, Login);
    role_accessor!(admission, Admission, Admission);
    role_accessor!(call, Call, Call);
    role_accessor!(client, Client, Client);
    role_accessor!(console, Console, Console);
    role_accessor!(connecting, Connecting, Connecting);
    role_accessor!(server, Server, Server);
    role_accessor!(closing, Closing, Closing);
    role_accessor!(courier, Courier, Courier);
    role_accessor!(hub, Hub, Hub);
    role_accessor!(inquirer, Inquirer, Inquirer);

    #[inline]
    #[track_caller]
    pub(super) fn pair(&mut self, client: ConnId, server: ConnId) -> (&mut Client, &mut Server) {
        match self.slab.get2_mut(client.index(), server.index()).map(|(a, b)| (&mut **a, &mut **b)) {
            Some((
                Conn { generation: a, role: Role::Client(client_state), .. },
                Conn { generation: b, role: Role::Server(server_state), .. },
            )) if (*a, *b) == (client.generation, server.generation) => (client_state, server_state),
            _ => unreachable!("{client:?} and {server:?} are not a client and a server"),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (ConnId, &Conn)> {
        self.slab
            .iter()
            .map(|(index, conn)| (ConnId { index: index as u32, generation: conn.generation }, &**conn))
    }

    pub(super) fn ids(&self) -> Vec<ConnId> {
        self.iter().map(|(id, _)| id).collect()
    }

    pub(super) fn peek(&self, id: ConnId) -> Option<&Conn> {
        self.at(id.index()).filter(|conn| conn.generation == id.generation)
    }

    /// By the index of its id.
    pub(super) fn at(&self, index: usize) -> Option<&Conn> {
        self.slab.get(index).map(Box::as_ref)
    }

    pub(super) fn shrink(&mut self) {
        self.slab.shrink_to_fit();
    }

    pub(super) fn capacity(&self) -> usize {
        self.slab.capacity()
    }

    pub(super) fn len(&self) -> usize {
        self.slab.len()
    }

    pub(super) fn guests(&self) -> usize {
        self.guests
    }

    pub(super) fn unread_bytes(&self, id: ConnId) -> usize {
        self.slab.get(id.index()).map_or(0, |conn| conn.unread.len())
    }
}
