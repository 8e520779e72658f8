//! What a process says to the one that replaces it. `docs/handover-format.md` describes the format.
//!
//! The core never sees a descriptor: the shell parks them, and gives each a [`SocketName`].

mod claim;
mod message;
pub(crate) mod records;
mod translate;

use std::fmt;
use std::time::Duration;

pub use claim::{Claim, ClaimStep, Estate};
pub(crate) use message::{Message, REQUEST, Request};

use crate::cancel::KeyId;
use crate::ids::{ConnId, Permit, PoolId, WorkerId};
use crate::mail::{NodeMail, ToNode};
use crate::pool::Membership;
use crate::relay::Slot;

const MAX_FRAME_BYTES: usize = 1 << 30;

/// A descriptor that the shell has parked. No name is used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SocketName(pub u64);

/// It is written as it is, with its descriptors on the first byte.
#[derive(Clone)]
pub struct Frame {
    pub bytes: Vec<u8>,
    pub sockets: Vec<SocketName>,
}

impl Frame {
    pub const HEADER_BYTES: usize = 5;

    /// Of the whole frame. `None` if no frame is so short or so long.
    pub fn length([_, length @ ..]: [u8; Self::HEADER_BYTES]) -> Option<usize> {
        let length = u32::from_be_bytes(length) as usize;
        (4..MAX_FRAME_BYTES).contains(&length).then(|| length + 1)
    }
}

/// Its bytes may hold passwords.
impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes with {:?}>", self.bytes.len(), self.sockets)
    }
}

/// What the new process learns while it may still leave.
#[derive(Debug)]
pub struct Offer {
    pub pid: u32,
    /// Where [`crate::Instant`]s begin on the host's monotonic clock. The new process must count from there too.
    pub clock_origin: Duration,
    /// With labels of the shell's own.
    pub listeners: Vec<(String, SocketName)>,
}

/// What a node asks of its process for a hand-over, to be carried out in order.
#[derive(Debug)]
pub enum Handover {
    /// Read frames from this socket, and answer with [`crate::Node::offer`].
    Asked { link: SocketName, pid: u32 },
    /// Its descriptors are closed once it has been written.
    Send(SocketName, Frame),
    /// A link is closed once its frames have been written, and nothing more is reported of it.
    Close(SocketName),
    /// That process is in charge. Keep the listeners, and answer with [`crate::Node::handle_accepting_stopped`].
    StopAccepting { pid: u32 },
    /// It has died.
    ResumeAccepting,
    /// This process will never be in charge again.
    CloseListeners,
}

/// A socket that has left its worker's event loop.
#[derive(Debug)]
pub struct Detached {
    pub socket: SocketName,
    pub unwritten: Vec<u8>,
    /// The descriptor is one end of a socket pair, and this process relays the other to a TLS session.
    pub is_relayed: bool,
}

/// Connections that a worker has given up.
#[derive(Debug)]
pub struct Departure {
    pub(crate) worker: WorkerId,
    pub(crate) conns: Vec<ConnId>,
    pub(crate) cargo: Cargo,
}

impl Departure {
    /// One, or a client and its server.
    pub fn conns(&self) -> Vec<ConnId> {
        self.conns.clone()
    }

    /// Takes one entry for each of [`Self::conns`], which is `None` if the socket has failed. The mail must keep
    /// its place among the worker's other mail.
    pub fn into_mail(self, sockets: Vec<Option<Detached>>) -> NodeMail {
        assert_eq!(sockets.len(), self.conns.len());
        NodeMail { from: self.worker, message: ToNode::Depart(Box::new(self.cargo), sockets) }
    }
}

#[derive(Debug)]
pub(crate) enum Cargo {
    /// From a process that wants to take over.
    Link(Request),
    /// With what the node counts it under.
    Parcel { parcel: Box<records::Parcel>, standing: Standing, slot: Option<Slot> },
}

#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Standing {
    pub(crate) key: Option<KeyId>,
    /// The pool of a client, or of a hub's listeners.
    pub(crate) pool: Option<PoolId>,
    pub(crate) server: Option<Holding>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Holding {
    pub(crate) pool: PoolId,
    pub(crate) permit: Permit,
}

/// A parcel on its way to a worker. The node has seen to it that the parts fit.
#[derive(Debug)]
pub(crate) struct Arrival {
    pub(crate) parcel: records::Parcel,
    pub(crate) sockets: Vec<SocketName>,
    pub(crate) standing: Standing,
    /// Of the pool of its server, or else of its client.
    pub(crate) membership: Option<Membership>,
    /// Of a client that is pinned to its server.
    pub(crate) slot: Option<Slot>,
    /// A `KILL` has passed it by on its way.
    pub(crate) is_killed: bool,
}
