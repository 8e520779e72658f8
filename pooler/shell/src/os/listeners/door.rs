//! Accepting on a copy of a listener, for as long as the set says so.

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use pgshoal_core::Peer;
use socket2::Socket;
use tokio::net::{TcpListener, UnixListener};

use crate::os::Stream;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Passage {
    /// It stays open, and another process accepts on it.
    #[default]
    Held,
    Open,
    /// It closes when its queue is empty.
    Emptying,
    Closed,
}

/// What the set tells the one door of a listener.
#[derive(Default)]
pub(super) struct Sign(Mutex<(Passage, Option<Waker>)>);

impl Sign {
    pub(super) fn show(&self, passage: Passage) {
        let mut sign = self.lock();
        sign.0 = passage;
        sign.1.take().into_iter().for_each(Waker::wake);
    }

    fn read(&self, cx: &Context<'_>) -> Passage {
        let mut sign = self.lock();
        sign.1 = Some(cx.waker().clone());
        sign.0
    }

    fn lock(&self) -> MutexGuard<'_, (Passage, Option<Waker>)> {
        self.0.lock().expect("a panic ends the process")
    }
}

pub(crate) struct Door {
    listener: Listener,
    sign: Arc<Sign>,
}

enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

/// `None` when the door is to be dropped.
type Accepted = Option<io::Result<(Stream, Peer)>>;

impl Door {
    /// It belongs to the runtime that it is made in.
    pub(super) fn new(socket: &Socket, sign: Arc<Sign>) -> io::Result<Self> {
        let listener = match socket.local_addr()?.is_unix() {
            true => Listener::Unix(UnixListener::from_std(socket.try_clone()?.into())?),
            false => Listener::Tcp(TcpListener::from_std(socket.try_clone()?.into())?),
        };
        Ok(Self { listener, sign })
    }

    pub(crate) async fn accept(&self) -> Accepted {
        poll_fn(|cx| self.poll_accept(cx)).await
    }

    pub(crate) fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<Accepted> {
        match self.sign.read(cx) {
            Passage::Held => Poll::Pending,
            Passage::Open => self.listener.poll_accept(cx).map(Some),
            Passage::Emptying => match self.listener.poll_accept(cx) {
                Poll::Pending if !self.listener.has_queue() => Poll::Ready(None),
                accepted => accepted.map(Some),
            },
            Passage::Closed => Poll::Ready(None),
        }
    }
}

impl Listener {
    fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<(Stream, Peer)>> {
        match self {
            Self::Tcp(listener) => {
                listener.poll_accept(cx).map_ok(|(stream, peer)| (Stream::Tcp(stream), Peer::Tcp(peer)))
            }
            Self::Unix(listener) => listener.poll_accept(cx).map_ok(|(stream, _)| {
                let uid = stream.peer_cred().ok().map(|peer| peer.uid());
                (Stream::Unix(stream), Peer::Unix { uid })
            }),
        }
    }

    /// The runtime may not have heard of it yet.
    fn has_queue(&self) -> bool {
        match self {
            Self::Tcp(listener) => crate::os::system::is_readable(listener),
            Self::Unix(listener) => crate::os::system::is_readable(listener),
        }
    }
}
