//! TCP, Unix and TLS sockets behind one type.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pgshoal_core::config::Address;
use pgshoal_core::{ConnectError, TlsFacts, TlsStart};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};

use crate::platform::Transport;
use crate::tls::{DetachedTlsStream, Tls, TlsStream};

pub(crate) enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
    Tls(Box<TlsStream>),
}

pub(crate) enum DetachedStream {
    Tcp(std::net::TcpStream),
    Unix(std::os::unix::net::UnixStream),
    Tls(DetachedTlsStream),
}

macro_rules! either {
    ($stream:expr, $inner:ident => $body:expr) => {
        match $stream {
            Stream::Tcp($inner) => $body,
            Stream::Unix($inner) => $body,
            Stream::Tls($inner) => $body,
        }
    };
}

impl Stream {
    pub(crate) async fn secure(
        self,
        tls: Tls,
        unwritten: Vec<u8>,
        start: TlsStart,
    ) -> Result<(Self, TlsFacts), String> {
        let Self::Tcp(socket) = self else { return Err("TLS needs a plain TCP connection".to_owned()) };
        let (stream, facts) = tls.secure(socket, unwritten, start).await?;
        Ok((Self::Tls(Box::new(stream)), facts))
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        either!(self, stream => stream.as_fd())
    }
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        either!(self.get_mut(), stream => Pin::new(stream).poll_read(cx, buffer))
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        either!(self.get_mut(), stream => Pin::new(stream).poll_write(cx, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self.get_mut(), stream => Pin::new(stream).poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self.get_mut(), stream => Pin::new(stream).poll_shutdown(cx))
    }
}

impl Transport for Stream {
    type Detached = DetachedStream;

    fn detach(self) -> io::Result<DetachedStream> {
        match self {
            Self::Tcp(stream) => stream.into_std().map(DetachedStream::Tcp),
            Self::Unix(stream) => stream.into_std().map(DetachedStream::Unix),
            Self::Tls(stream) => stream.detach().map(DetachedStream::Tls),
        }
    }

    fn attach(detached: DetachedStream) -> io::Result<Self> {
        match detached {
            DetachedStream::Tcp(stream) => TcpStream::from_std(stream).map(Self::Tcp),
            DetachedStream::Unix(stream) => UnixStream::from_std(stream).map(Self::Unix),
            DetachedStream::Tls(stream) => TlsStream::attach(stream).map(Box::new).map(Self::Tls),
        }
    }

    fn has_hung_up(&self) -> bool {
        // Errors and hang-ups are reported without being asked for.
        let mut socket = [PollFd::new(self, PollFlags::RDHUP)];
        poll(&mut socket, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    fn part_with(self, last_words: &[u8]) {
        match self {
            Self::Tls(stream) => stream.part_with(last_words),
            plain => drop(SockRef::from(&plain).send(last_words)),
        }
    }

    fn reset(self) {
        let socket = match self {
            Self::Tcp(socket) => socket,
            Self::Tls(stream) => stream.into_socket(),
            // It needs no help: writing to a closed one fails at once.
            Self::Unix(_) => return,
        };
        if let Err(error) = SockRef::from(&socket).set_linger(Some(Duration::ZERO)) {
            tracing::warn!("cannot reset a server connection: {error}");
        }
    }
}

/// On a listener, these are inherited by every socket that it accepts.
pub(super) fn set_tcp_options(socket: SockRef<'_>) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(true)
}

/// A leading `@` names the abstract namespace, as it does for PostgreSQL.
pub(super) fn unix_path(name: &str) -> String {
    name.strip_prefix('@').map_or_else(|| name.to_owned(), |name| format!("\0{name}"))
}

pub(super) async fn connect(address: Address) -> Result<(Stream, Address), ConnectError> {
    let connected = match &address {
        Address::Tcp { host, port } => connect_tcp(host, *port).await,
        Address::Unix(name) => {
            UnixStream::connect(unix_path(name)).await.map(|stream| (Stream::Unix(stream), address))
        }
    };
    connected.map_err(|error| {
        let errno = Errno::from_io_error(&error);
        // AGAIN is the full backlog of a Unix socket: the server is there, and busy.
        let is_local =
            matches!(errno, Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS | Errno::AGAIN));
        ConnectError { reason: error.to_string(), is_local }
    })
}

/// Tokio resolves a name on another thread, and tries each of its addresses in turn.
async fn connect_tcp(host: &str, port: u16) -> io::Result<(Stream, Address)> {
    let stream = TcpStream::connect((host, port)).await?;
    set_tcp_options(SockRef::from(&stream))?;
    let peer = stream.peer_addr()?;
    let host = match peer {
        std::net::SocketAddr::V6(peer) if peer.scope_id() != 0 => {
            format!("{}%{}", peer.ip(), peer.scope_id())
        }
        _ => peer.ip().to_string(),
    };
    Ok((Stream::Tcp(stream), Address::Tcp { host, port }))
}
