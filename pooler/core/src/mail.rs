//! The messages between the workers and the node. Each sender's reach each recipient in order, after any
//! delay. They carry plain data, never a socket.

use std::sync::{Arc, Weak};

use crate::cancel::{CancelKey, KeyId, KeyLength, Requester};
use crate::config::{PasswordSource, Route};
use crate::ids::{ConnId, PoolId, WorkerId};
use crate::job::Asker;
use crate::login::{Answer, Authenticator, Inquiry, Lane, Learned};
use crate::node::Question;
use crate::pool::{Membership, Order, Report};
use crate::time::Instant;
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
        learned: Box<Learned>,
    },
    /// A login has a question for a server. It holds the other end of the pointer while it waits.
    Inquire(ConnId, Weak<()>, Box<Inquiry>),
    /// The answer to `ToWorker::Inquire`, which has left its pool.
    Inquired(Box<Question>, PoolId, Answer),
    NeedPassword {
        conn: ConnId,
        source: Box<PasswordSource>,
        refused_since: Option<Instant>,
    },
    PasswordFetched(Box<PasswordSource>, Answer),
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
    Inquire(Box<(Question, Inquiry)>, Membership),
    FetchPassword(Box<PasswordSource>),
    /// To `ToNode::Inquire` or `ToNode::NeedPassword`.
    Answer(ConnId, Answer),
    JobDone(Lane, Asker, Answer),
    /// The files have changed.
    Authenticator(Arc<Authenticator>),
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
