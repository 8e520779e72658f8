//! What an event loop needs from the world: the operating system in production, turmoil in simulation.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use pgshoal_core::config::Address;
use pgshoal_core::{
    ConnectError, Instant, Job, MovingServer, NearEnd, NodeMail, Peer, SocketName, TlsFacts, TlsStart,
    WorkerId, WorkerMail,
};
use tokio::io::{AsyncRead, AsyncWrite};

pub trait Transport: AsyncRead + AsyncWrite + Unpin + Sized {
    /// A socket that belongs to no event loop. A tokio stream that is merely sent to another thread would stay
    /// with its old one.
    type Detached;

    fn detach(self) -> io::Result<Self::Detached>;
    fn attach(detached: Self::Detached) -> io::Result<Self>;
    /// True once the peer has closed, even with bytes still unread.
    fn has_hung_up(&self) -> bool;
    fn near_end(&self) -> NearEnd {
        NearEnd::Unknown
    }
    /// Writes what fits and closes it, without waiting to learn that it is writable.
    fn part_with(self, last_words: &[u8]);
    /// Closes it so that the peer's next write fails.
    fn reset(self);
}

pub trait Clock {
    fn now(&self) -> Instant;
    /// When to wake for `deadline`.
    fn wake_time(&self, deadline: Instant) -> tokio::time::Instant;
}

/// Yields the socket, and the address that answered.
pub type Connect<S> = Pin<Box<dyn Future<Output = Result<(S, Address), ConnectError>>>>;

/// Yields the encrypted stream, or the reason for the log.
pub type Handshake<S> = Pin<Box<dyn Future<Output = Result<(S, TlsFacts), String>>>>;

type Detached<P> = <<P as Platform>::Stream as Transport>::Detached;

pub trait Platform: Clock {
    type Stream: Transport;

    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(Self::Stream, Peer)>>;
    /// Readies what `poll_accept` gave, or says that its descriptor cannot be spared.
    fn admit(&mut self, _: &Self::Stream) -> bool {
        true
    }
    fn close_listeners(&mut self);
    fn connect(&mut self, address: Address) -> Connect<Self::Stream>;
    /// Writes `unwritten` in the clear first.
    fn secure(
        &mut self,
        stream: Self::Stream,
        unwritten: Vec<u8>,
        start: TlsStart,
    ) -> Handshake<Self::Stream>;
    /// Runs it away from the event loop, and posts its mail.
    fn start_job(&mut self, job: Job);
    /// Keeps a socket that is to leave the process under a name. `None` if that fails, which closes it.
    fn park(&mut self, _: Self::Stream, _unwritten: Vec<u8>) -> Option<pgshoal_core::Detached> {
        None
    }
    /// Takes a socket that has come from another process, or has come back.
    fn unpark(&mut self, _: SocketName) -> Option<Self::Stream> {
        None
    }
    /// Hands the allocator's free pages back.
    fn return_memory(&mut self) {}

    /// With `poll_mail`, the one way by which workers and the node reach each other.
    fn post(&mut self, letter: Letter<Detached<Self>>);
    fn poll_mail(&mut self, cx: &mut Context<'_>) -> Poll<Parcel<Detached<Self>>>;
}

pub enum Letter<D> {
    ToNode(NodeMail),
    ToWorker(WorkerId, Parcel<D>),
}

pub enum Parcel<D> {
    Mail(WorkerMail),
    /// `socket` is `None` if it has failed. The new owner closes the server then.
    Server {
        state: MovingServer,
        socket: Option<D>,
        unwritten: Vec<u8>,
    },
    /// Accepted elsewhere, on a listener that cannot be shared.
    Client(D, Peer),
    /// One was turned away there.
    Overload,
}
