//! A TLS session on a TCP socket, which reads and writes as the bare socket would.
//!
//! Nothing waits in here unseen. A read hands over all that can be decrypted, so what it keeps is less than
//! a record, and the rest of that will raise an event. A write counts bytes as taken only when the kernel has
//! their records, so there is nothing to flush; in return, a caller must offer the same bytes again until then.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::session::Session;

/// The most that is sealed at once, as four records, and the most that is read at once.
const PIECE_BYTES: usize = 64 * 1024;
/// A piece with its headers and tags, and a key update ahead of it.
const SEALED_BYTES: usize = PIECE_BYTES + 1024;
/// Reads that yield nothing before other sockets have their turn.
const IDLE_READS: usize = 4;

thread_local! {
    /// Ciphertext on its way to or from the kernel. All sockets of a worker share it.
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; SEALED_BYTES].into());
}

/// `None` only on the way to being dropped.
pub(crate) struct TlsStream(Option<(TcpStream, Box<Channel>)>);

pub(crate) struct DetachedTlsStream(std::net::TcpStream, Box<Channel>);

struct Channel {
    session: Session,
    /// What came in one read with the end of the handshake.
    early: Vec<u8>,
    /// How many of the caller's bytes are sealed in the session's `unsent`.
    owed: usize,
    has_failed: bool,
    has_said_goodbye: bool,
}

impl TlsStream {
    /// `peeked` has been read from the socket already.
    pub(super) async fn handshake(
        mut socket: TcpStream,
        session: Session,
        mut peeked: Vec<u8>,
    ) -> io::Result<Self> {
        let mut channel = Box::new(Channel {
            session,
            early: Vec::new(),
            owed: 0,
            has_failed: false,
            has_said_goodbye: false,
        });
        let opened = channel.session.open(&mut peeked, |bytes| channel.early.extend_from_slice(bytes));
        drop(peeked);
        let shaken = match opened {
            Ok(()) => poll_fn(|cx| channel.poll_handshake(&mut socket, cx)).await,
            Err(error) => Err(io::Error::other(error)),
        };
        if shaken.is_err() {
            // An alert, if there is one.
            drop(SockRef::from(&socket).send(&channel.session.unsent));
        }
        shaken.map(|()| Self(Some((socket, channel))))
    }

    pub(super) fn state(&self) -> &rustls::CommonState {
        self.0.as_ref().expect("an open stream").1.session.state()
    }

    pub(crate) fn detach(mut self) -> io::Result<DetachedTlsStream> {
        let (socket, channel) = self.0.take().expect("an open stream");
        Ok(DetachedTlsStream(socket.into_std()?, channel))
    }

    pub(crate) fn attach(DetachedTlsStream(socket, channel): DetachedTlsStream) -> io::Result<Self> {
        Ok(Self(Some((TcpStream::from_std(socket)?, channel))))
    }

    /// Gives the session up with no close_notify.
    pub(crate) fn into_socket(mut self) -> TcpStream {
        self.0.take().expect("an open stream").0
    }

    /// Writes what fits, without waiting to learn that the socket is writable, and closes it.
    pub(crate) fn part_with(mut self, last_words: &[u8]) {
        let (socket, channel) = self.parts();
        channel.queue(&last_words[..last_words.len().min(PIECE_BYTES)]);
        channel.part(socket);
        self.0 = None;
    }

    #[inline]
    fn parts(&mut self) -> (&mut TcpStream, &mut Channel) {
        let (socket, channel) = self.0.as_mut().expect("an open stream");
        (socket, channel)
    }
}

impl AsFd for TlsStream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_ref().expect("an open stream").0.as_fd()
    }
}

impl Drop for TlsStream {
    /// Without close_notify, OpenSSL peers report an error where there was none.
    fn drop(&mut self) {
        if let Some((socket, channel)) = &mut self.0 {
            channel.part(socket);
        }
    }
}

impl Channel {
    fn poll_handshake(&mut self, socket: &mut TcpStream, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        for _ in 0..IDLE_READS {
            ready!(self.poll_send(socket, cx))?;
            if !self.session.state().is_handshaking() {
                return Poll::Ready(Ok(()));
            }
            let deliver = |bytes: &[u8]| self.early.extend_from_slice(bytes);
            if self.session.has_ended
                || !ready!(poll_open(&mut self.session, socket, cx, PIECE_BYTES, deliver))?
            {
                return Poll::Ready(Err(io::Error::other("the connection was closed")));
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn poll_read(
        &mut self,
        socket: &mut TcpStream,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.early.is_empty() {
            let rest = self.early.split_off(self.early.len().min(buffer.remaining()));
            buffer.put_slice(&std::mem::replace(&mut self.early, rest));
            return Poll::Ready(Ok(()));
        }
        // Plaintext is shorter than its records, so it fits.
        let room = buffer.remaining();
        for _ in 0..IDLE_READS {
            if self.has_failed {
                return Poll::Ready(Err(io::ErrorKind::InvalidData.into()));
            }
            if self.session.has_ended {
                return Poll::Ready(Ok(()));
            }
            match ready!(poll_open(&mut self.session, socket, cx, room, |bytes| buffer.put_slice(bytes))) {
                Ok(true) => {}
                // PostgreSQL's messages have lengths, so a cut shows without close_notify.
                Ok(false) => return Poll::Ready(Ok(())),
                Err(error) if error.kind() == io::ErrorKind::Other => self.fail(socket, &error),
                Err(error) => return Poll::Ready(Err(error)),
            }
            if buffer.remaining() < room {
                return Poll::Ready(Ok(()));
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// The event loop takes it for a reset, so the reason is told here.
    #[cold]
    fn fail(&mut self, socket: &TcpStream, error: &dyn std::error::Error) {
        let peer = socket.peer_addr().map_or_else(|_| "gone".to_owned(), |peer| peer.to_string());
        tracing::warn!(%peer, "TLS failed: {error}");
        self.has_failed = true;
    }

    fn poll_write(
        &mut self,
        socket: &mut TcpStream,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.has_failed || self.has_said_goodbye {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        ready!(self.poll_send(socket, cx))?;
        if self.owed == 0 {
            let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
            SCRATCH.with_borrow_mut(|scratch| {
                let length = self.session.seal(piece, scratch).map_err(io::Error::other)?;
                let written = write_some(socket, cx, &scratch[..length])?;
                self.session.unsent = scratch[written..length].to_vec();
                io::Result::Ok(())
            })?;
            self.owed = piece.len();
            if !self.session.unsent.is_empty() {
                return Poll::Pending;
            }
        }
        assert!(self.owed <= bytes.len(), "a blocked write is offered again");
        Poll::Ready(Ok(std::mem::take(&mut self.owed)))
    }

    #[inline]
    fn poll_send(&mut self, socket: &mut TcpStream, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let unsent = &mut self.session.unsent;
        let written = write_some(socket, cx, unsent)?;
        if written < unsent.len() {
            unsent.drain(..written);
            return Poll::Pending;
        }
        *unsent = Vec::new();
        Poll::Ready(Ok(()))
    }

    fn queue(&mut self, bytes: &[u8]) {
        self.queue_with(|session, scratch| session.seal(bytes, scratch));
    }

    fn queue_goodbye(&mut self) {
        self.queue_with(Session::seal_end);
        self.has_said_goodbye = true;
    }

    fn queue_with(&mut self, seal: impl FnOnce(&mut Session, &mut [u8]) -> Result<usize, rustls::Error>) {
        if !self.has_failed && !self.has_said_goodbye {
            SCRATCH.with_borrow_mut(|scratch| {
                let length = seal(&mut self.session, scratch).unwrap_or(0);
                self.session.unsent.extend_from_slice(&scratch[..length]);
            });
        }
    }

    fn part(&mut self, socket: &TcpStream) {
        self.queue_goodbye();
        if !self.session.unsent.is_empty() {
            drop(SockRef::from(socket).send(&self.session.unsent));
        }
    }
}

/// Reads once, and opens at most `room` bytes of records. False at the end of the stream.
///
/// Errors of TLS itself are of the kind `Other`, which the system never uses.
fn poll_open(
    session: &mut Session,
    socket: &mut TcpStream,
    cx: &mut Context<'_>,
    room: usize,
    deliver: impl FnMut(&[u8]),
) -> Poll<io::Result<bool>> {
    SCRATCH.with_borrow_mut(|scratch| {
        let (records, kept) = (&mut scratch[..room.min(PIECE_BYTES)], session.partial.len());
        if kept >= records.len() {
            return Poll::Ready(Err(io::Error::other("a handshake message is longer than 64 kB")));
        }
        if session.unsent.len() > 2 * SEALED_BYTES {
            return Poll::Ready(Err(io::Error::other("the peer asks for answers and reads none")));
        }
        let mut fresh = ReadBuf::new(&mut records[kept..]);
        ready!(Pin::new(socket).poll_read(cx, &mut fresh))?;
        let length = fresh.filled().len();
        if length > 0 {
            records[..kept].copy_from_slice(&session.partial);
            session.open(&mut records[..kept + length], deliver).map_err(io::Error::other)?;
        }
        Poll::Ready(Ok(length > 0))
    })
}

/// Writes until the socket has registered for a wake-up.
#[inline]
fn write_some(socket: &mut TcpStream, cx: &mut Context<'_>, records: &[u8]) -> io::Result<usize> {
    let mut written = 0;
    while written < records.len() {
        match Pin::new(&mut *socket).poll_write(cx, &records[written..])? {
            Poll::Pending => break,
            Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
            Poll::Ready(length) => written += length,
        }
    }
    Ok(written)
}

impl AsyncRead for TlsStream {
    /// `buffer` must have room for a whole record.
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (socket, channel) = self.get_mut().parts();
        channel.poll_read(socket, cx, buffer)
    }
}

impl AsyncWrite for TlsStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let (socket, channel) = self.get_mut().parts();
        channel.poll_write(socket, cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (socket, channel) = self.get_mut().parts();
        channel.poll_send(socket, cx)
    }

    /// Reading goes on.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (socket, channel) = self.get_mut().parts();
        channel.queue_goodbye();
        ready!(channel.poll_send(socket, cx))?;
        Pin::new(socket).poll_shutdown(cx)
    }
}
