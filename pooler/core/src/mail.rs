//! The messages between the workers and the node. Each sender's reach each recipient in order, after any
//! delay. They carry plain data, never a socket.

use std::sync::{Arc, Weak};

use crate::cancel::{CancelKey, Forward, KeyId, KeyLength, Requester};
use crate::census::{Cause, Listing, Observation, SocketRow, Stats, Survey};
use crate::config::{Address, Config, PasswordSource, Route};
use crate::console::{Command, Rank, Reply};
use crate::fleet::{Attempt, LinkEvent, PeerId};
use crate::handover::{Arrival, Cargo, Detached};
use crate::ids::{ConnId, PoolId, Seat, WorkerId};
use crate::job::Asker;
use crate::login::{Answer, Authenticator, Inquiry, Lane, Learned};
use crate::node::{Question, Ticket};
use crate::pool::{Membership, Order, Report};
use crate::relay::{Channel, Grant, Notification, PinGauge, Subscription};
use crate::time::Instant;
use crate::wire::ErrorResponse;
use crate::worker::{Backend, Birth};

#[derive(Debug)]
pub struct NodeMail {
    pub(crate) from: WorkerId,
    pub(crate) message: ToNode,
}

#[derive(Debug)]
pub(crate) enum ToNode {
    Admit(ConnId, Box<Applicant>),
    AdmitToConsole(ConnId, Rank, KeyLength),
    LeaveConsole(ConnId, KeyId),
    Command(ConnId, Command),
    /// A cancel for a console that waits for its command.
    CancelCommand(ConnId),
    AskCensus(ConnId),
    /// For the listeners of this pool, in this encoding.
    OpenHub(ConnId, PoolId, Box<[u8]>),
    /// With its own pool.
    CloseHub(PoolId),
    Observed(Box<Observation>),
    /// The pool's first waiter is about to time out.
    AskHoldup(PoolId),
    Surveyed(Box<Survey>),
    /// What was done in a pool that is gone, since the last survey.
    Spent(Arc<Route>, Box<Stats>),
    /// To `ToWorker::Discipline`: whether there was such a client.
    Disciplined(Ticket, bool),
    NeedAddresses(ConnId, String),
    Resolved(String, Answer),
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
    /// With the name that the client logged in under.
    Leave(KeyId, PoolId, Box<str>),
    Cancel(CancelKey, Requester),
    /// With whether the peer has taken it.
    Forwarded(PeerId, bool),
    Report(PoolId, Report),
    /// For the fleet: the pools whose highest load has changed.
    Pulse(Vec<(PoolId, u32)>),
    Link(ConnId, LinkEvent),
    DialFailed(Attempt, String),
    /// For a cancel that has come from another process.
    CancelDone(Seat),
    Depart(Box<Cargo>, Vec<Option<Detached>>),
    /// A page of idle clients has left, and there are more.
    PageSent,
    /// To `ToWorker::ReportWhenEmpty`, with the number of the last `Vacate`.
    Vacated(u32),
    /// To `ToWorker::Inquire`, in place of an answer: this worker will get no server.
    InquiryReturned(Box<(Question, Inquiry)>, PoolId),
    /// A client is about to be pinned, and this gauge is frozen.
    AskPlace(ConnId, Arc<PinGauge>),
    /// To `ToWorker::Place`, whose client no longer waited. It has the node look at its gauges.
    PlaceUnused,
    /// To `ToWorker::Inherit`, for a client that has a key.
    Arrived(KeyId, ConnId),
}

/// A client that has proved who it is.
#[derive(Debug)]
pub(crate) struct Applicant {
    pub(crate) user: Box<str>,
    pub(crate) route: Route,
    pub(crate) port: Option<u16>,
    /// What `route` came from. The node may have a newer one.
    pub(crate) config: Arc<Config>,
    pub(crate) key_length: KeyLength,
    pub(crate) learned: Learned,
}

#[derive(Debug)]
pub struct WorkerMail(pub(crate) ToWorker);

#[derive(Debug)]
pub(crate) enum ToWorker {
    Admitted(ConnId, CancelKey, Box<str>, Membership),
    AdmittedToConsole(ConnId, CancelKey),
    Refused(ConnId, Cause, ErrorResponse),
    Console(ConnId, Reply),
    /// A console wants the next page of a listing, from this place in the table of connections.
    List(Seat, Listing, usize),
    /// With the place at which the next one begins.
    Page(ConnId, Vec<SocketRow>, Option<usize>),
    Survey,
    /// With whether a slot is free. `None` if its listeners' pool is paused or gone.
    HubPool(ConnId, Option<Membership>, bool),
    /// These two go to the worker that has the pool's hub, and the three after them come from there.
    Subscribe(PoolId, Seat, Subscription),
    Unsubscribe(PoolId, WorkerId, Vec<Channel>),
    Subscribed {
        client: ConnId,
        is_granted: bool,
        had_channels: bool,
    },
    /// The hub counts the pointers that are on their way.
    Notify(PoolId, Vec<Arc<Notification>>, Arc<()>),
    HubLost(PoolId, Option<Arc<()>>),
    /// For the client with this id.
    Discipline(Ticket, u64, Sanction),
    Resolve(String),
    Cancel(ConnId, CancelKey, Requester),
    /// The cancel that came in on this connection is over.
    CancelDone(ConnId),
    Forward(Forward, Address),
    Dial(Attempt, Address),
    SendOnLink(ConnId, Vec<u8>),
    TrustLink(ConnId),
    CloseLink(ConnId),
    Order(PoolId, Order),
    Inquire(Box<(Question, Inquiry)>, Membership),
    FetchPassword(Box<PasswordSource>),
    /// To `ToNode::Inquire`, `ToNode::NeedPassword` or `ToNode::NeedAddresses`.
    Answer(ConnId, Answer),
    JobDone(Lane, Asker, Answer),
    /// The configuration from now on. With it, the terms that pools have been sent take effect.
    Enforce(Arc<Authenticator>),
    /// Another process is in charge. With how many have been so far.
    Vacate(u32),
    VacatePage,
    /// That process has died.
    Stay,
    ReportWhenEmpty,
    /// To `ToNode::Admit`, while another process is in charge.
    Redirect(ConnId, Box<Applicant>),
    /// To `ToNode::AskPlace`.
    Place(ConnId, Grant),
    /// The hub of this pool has left the node. The worker that had it tells all the rest.
    HubSent(PoolId),
    HubGone(PoolId, u32),
    Inherit(Box<Arrival>),
    /// Nothing more will come from the older process.
    Inherited,
    Shutdown(Shutdown),
    /// Clients are closed between transactions, one by one over this time.
    SendAway(std::time::Duration),
    /// And now wherever they are.
    CutOff,
    /// The node's last client has left.
    Stop,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sanction {
    Kill,
    Cancel,
}

/// A server connection on its way to another worker. The shell sends its socket along.
#[derive(Debug)]
pub struct MovingServer {
    pub(crate) backend: Box<Backend>,
    pub(crate) birth: Birth,
    pub(crate) unread: Vec<u8>,
}

/// What a node waits for before it stops. It accepts no connection meanwhile.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shutdown {
    WaitForClients,
    /// Each client is closed as soon as it holds no server.
    WaitForServers,
}
