//! TCP, Unix and TLS sockets behind one type.

use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pgshoal_core::config::Address;
use pgshoal_core::{ConnectError, NearEnd, TlsFacts, TlsStart};
use rustix::io::Errno;
use rustix::net::SendFlags;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpSocket, TcpStream, UnixStream};

use super::{TcpOptions, system};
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
        // A socket nearly always has room, so tokio is asked only when it has none. Rust ignores SIGPIPE.
        if let Self::Tcp(socket) = &*self {
            match rustix::net::send(socket, bytes, SendFlags::empty()) {
                Err(Errno::AGAIN) => {}
                sent => return Poll::Ready(Ok(sent?)),
            }
        }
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
        system::has_hung_up(self.as_fd())
    }

    fn near_end(&self) -> NearEnd {
        let near_end = match self {
            Self::Unix(stream) => Some(NearEnd::Unix {
                peer_pid: stream.peer_cred().ok().and_then(|peer| peer.pid()).unwrap_or(0).unsigned_abs(),
                port: port_of(&SockRef::from(self)),
            }),
            _ => SockRef::from(self).local_addr().ok().and_then(|own| own.as_socket()).map(NearEnd::Tcp),
        };
        near_end.unwrap_or_default()
    }

    fn part_with(self, last_words: &[u8]) {
        match self {
            Self::Tls(stream) => stream.part_with(last_words),
            plain => {
                let socket = SockRef::from(&plain);
                // Closing over an unread startup packet would send a reset, which can overtake the words.
                drop(socket.recv(&mut [MaybeUninit::uninit(); 4096]));
                drop(socket.send(last_words));
            }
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

/// Of the socket's own address. That of a Unix socket is in its name.
pub(super) fn port_of(socket: &socket2::Socket) -> Option<u16> {
    let own = socket.local_addr().ok()?;
    let in_name = || {
        let name = own
            .as_pathname()
            .map(|path| path.as_os_str().as_encoded_bytes())
            .or(own.as_abstract_namespace())?;
        String::from_utf8_lossy(name).rsplit_once(".s.PGSQL.")?.1.parse().ok()
    };
    own.as_socket().map(|address| address.port()).or_else(in_name)
}

pub(super) async fn connect(
    address: Address,
    options: TcpOptions,
) -> Result<(Stream, Address), ConnectError> {
    let connected = match &address {
        Address::Tcp { host, port } => connect_tcp(host, *port, options).await,
        Address::Unix(name) => connect_unix(name).await,
    };
    connected.map(|stream| (stream, address)).map_err(|error| {
        let errno = Errno::from_io_error(&error);
        // AGAIN is the full backlog of a Unix socket: the server is there, and busy.
        let is_local =
            matches!(errno, Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS | Errno::AGAIN));
        ConnectError { reason: error.to_string(), is_local }
    })
}

async fn connect_unix(name: &str) -> io::Result<Stream> {
    UnixStream::connect(system::unix_path(name)?).await.map(Stream::Unix)
}

async fn connect_tcp(host: &str, port: u16, options: TcpOptions) -> io::Result<Stream> {
    let address = numeric_address(host, port)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    options.set_before_connect(&SockRef::from(&socket))?;
    socket.connect(address).await.map(Stream::Tcp)
}

/// The core has looked names up. An IPv6 address may have a zone, by name or number.
fn numeric_address(host: &str, port: u16) -> io::Result<SocketAddr> {
    let (ip, zone) = host.split_once('%').unwrap_or((host, "0"));
    let mut address = SocketAddr::new(ip.parse().map_err(io::Error::other)?, port);
    if let SocketAddr::V6(address) = &mut address {
        address.set_scope_id(zone.parse().or_else(|_| nix::net::if_::if_nametoindex(zone))?);
    }
    Ok(address)
}
