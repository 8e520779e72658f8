//! A TLS session cannot leave its process. So it stays, and its plaintext crosses a socket pair.
//!
//! The relay looks at no byte. It reads one side only while the other takes all, so it holds at most one read in
//! each direction, and nothing while it is idle.

use std::cell::RefCell;
use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::SockRef;
use tokio::net::UnixStream;
use tokio::time::{Sleep, sleep};

use crate::event_loop::{READ_BYTES, Read, Socket};
use crate::os::{Stream, system};

const READS_PER_TURN: usize = 4;
/// No event says that a socket which is not being read has been closed.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// How long the last bytes of a closed connection wait to be read.
const PARTING_LOOKS: u32 = 30;

thread_local! {
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_BYTES].into());
}

/// The two ends, of which the second is for the process that makes the decisions.
pub(super) fn socket_pair() -> io::Result<(UnixStream, OwnedFd)> {
    let (near, far) = std::os::unix::net::UnixStream::pair()?;
    near.set_nonblocking(true)?;
    Ok((UnixStream::from_std(near)?, far.into()))
}

/// It is ready when the connection is over.
pub(super) struct Relay {
    outer: Side,
    inner: Side,
    next_look: Option<Pin<Box<Sleep>>>,
    parting_looks: u32,
}

struct Side {
    socket: Socket<Stream>,
    input: Input,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    Open,
    /// It may still be reading.
    Ended,
    Gone,
}

impl Relay {
    pub(super) fn new(outer: Stream, unwritten: Vec<u8>, inner: UnixStream) -> Self {
        let side = |stream, unwritten| Side { socket: Socket::new(stream, unwritten), input: Input::Open };
        let (outer, inner) = (side(outer, unwritten), side(Stream::Unix(inner), Vec::new()));
        Self { outer, inner, next_look: None, parting_looks: 0 }
    }

    fn is_inner_closed(&self) -> bool {
        system::is_closed(&self.inner.socket.stream)
    }

    fn is_over(&self) -> bool {
        let (outer, inner) = (&self.outer, &self.inner);
        let has_told = |from: &Side, to: &Side| from.input != Input::Open && !to.socket.is_blocked();
        match (has_told(outer, inner), has_told(inner, outer)) {
            (true, true) => true,
            (true, false) if outer.input == Input::Gone => true,
            (false, true) if self.is_inner_closed() => true,
            _ => self.parting_looks >= PARTING_LOOKS,
        }
    }

    /// Only while the inner side is not being read.
    fn poll_look(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.inner.input == Input::Open && !self.outer.socket.is_blocked() {
            self.next_look = None;
            return Poll::Pending;
        }
        let next_look = self.next_look.get_or_insert_with(|| Box::pin(sleep(LOOK_INTERVAL)));
        next_look.as_mut().poll(cx).map(|()| {
            self.next_look = None;
            self.parting_looks += u32::from(self.is_inner_closed());
        })
    }
}

impl Future for Relay {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let relay = self.get_mut();
        SCRATCH.with_borrow_mut(|scratch| {
            if !relay.inner.socket.has_failed() {
                relay.outer.pour(&mut relay.inner.socket, cx, scratch);
            }
            relay.inner.pour(&mut relay.outer.socket, cx, scratch);
        });
        if relay.outer.socket.has_failed() && relay.inner.input == Input::Open {
            // The other process's writes fail from now on, as they would on the connection itself.
            drop(SockRef::from(&relay.inner.socket.stream).shutdown(Shutdown::Read));
        }
        while !relay.is_over() {
            std::task::ready!(relay.poll_look(cx));
        }
        Poll::Ready(())
    }
}

impl Side {
    fn pour(&mut self, to: &mut Socket<Stream>, cx: &mut Context<'_>, scratch: &mut [u8]) {
        to.flush(cx);
        for _ in 0..READS_PER_TURN {
            if self.input == Input::Gone || to.is_blocked() {
                return;
            }
            match self.socket.poll_read(cx, scratch) {
                Poll::Pending => return,
                Poll::Ready(Read::Bytes(length)) => to.write(cx, &scratch[..length]),
                Poll::Ready(Read::Eof) => {
                    self.input = Input::Ended;
                    to.finish(cx);
                }
                Poll::Ready(Read::Failed) => self.input = Input::Gone,
            }
        }
        cx.waker().wake_by_ref();
    }
}
