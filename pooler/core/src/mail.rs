//! The messages between the workers and the node. Each sender's reach each recipient in order, after any
//! delay. They carry plain data, never a socket.

use crate::cancel::{CancelKey, KeyId, KeyLength, Requester};
use crate::config::Route;
use crate::ids::{ConnId, PoolId, WorkerId};
use crate::login::ScramKeys;
use crate::pool::{Membership, Order, Report};
use crate::wire::ErrorResponse;
use crate::worker::Backend;

#[derive(Debug)]
pub struct NodeMail {
    pub(crate) from: WorkerId,
    pub(crate) message: ToNode,
}

#[derive(Debug)]
pub(crate) enum ToNode {
    /// A client has proved who it is.
    Admit {
        client: ConnId,
        route: Box<Route>,
        key_length: KeyLength,
        scram_keys: Option<ScramKeys>,
    },
    Leave(KeyId, PoolId),
    Cancel(CancelKey, Requester),
    Report(PoolId, Report),
}

#[derive(Debug)]
pub struct WorkerMail(pub(crate) ToWorker);

#[derive(Debug)]
pub(crate) enum ToWorker {
    Admitted(ConnId, CancelKey, Membership),
    Refused(ConnId, ErrorResponse),
    Cancel(ConnId, Requester),
    /// The cancel that came in on this connection is over.
    CancelDone(ConnId),
    Order(PoolId, Order),
    Shutdown(Shutdown),
    /// The node's last client has left.
    Stop,
}

/// A server connection on its way to another worker. The shell sends its socket along.
#[derive(Debug)]
pub struct MovingServer {
    pub(crate) backend: Box<Backend>,
    pub(crate) unread: Vec<u8>,
}

/// What a node waits for before it stops. It accepts no connection meanwhile.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shutdown {
    WaitForClients,
    /// Each client is closed as soon as it holds no server.
    WaitForServers,
}
