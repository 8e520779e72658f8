//! A folder and a port that belong to one server.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use crate::Address;

/// Below Linux's ephemeral range, so no outgoing connection takes a port while its server is down.
const PORTS: Range<u16> = 20_000..32_000;

/// A temporary folder and a free port, both reserved until this is dropped.
pub struct Site {
    dir: TempDir,
    port: u16,
    /// An abstract socket named after the port: a lock across processes that cannot go stale.
    _reservation: UnixListener,
}

impl Site {
    pub fn reserve() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let first = std::process::id() as usize * 499;
        let (port, reservation) = PORTS
            .map(|_| PORTS.start + ((first + NEXT.fetch_add(1, Ordering::Relaxed)) % PORTS.len()) as u16)
            .find_map(|port| Some((port, reserve_port(port)?)))
            .expect("a free port");
        let dir = TempDir::with_prefix("pgshoal-").expect("a temporary folder");
        Self { dir, port, _reservation: reservation }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The port on 127.0.0.1.
    pub fn address(&self) -> Address {
        Address::Tcp(SocketAddr::from((Ipv4Addr::LOCALHOST, self.port)))
    }

    /// The same, for a client whose own address is `source`.
    pub fn address_from(&self, source: &str) -> Address {
        Address::TcpFrom(source.parse().expect("an IP address"), (Ipv4Addr::LOCALHOST, self.port).into())
    }

    /// Where a server with this folder and port puts its Unix socket.
    pub fn socket_path(&self) -> PathBuf {
        self.dir().join(format!(".s.PGSQL.{}", self.port))
    }

    /// Writes a file in the folder and returns its path.
    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.dir().join(name);
        fs::write(&path, text).unwrap_or_else(|error| panic!("write {}: {error}", path.display()));
        path
    }
}

fn reserve_port(port: u16) -> Option<UnixListener> {
    let name = net::SocketAddr::from_abstract_name(format!("pgshoal-tests-port-{port}")).ok()?;
    let reservation = UnixListener::bind_addr(&name).ok()?;
    is_unused(port).then_some(reservation)
}

/// Binds without listening: a child that another thread is spawning holds a copy of the socket for a
/// moment, and a listening copy would keep the server from binding.
fn is_unused(port: u16) -> bool {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).expect("a socket");
    socket.set_reuse_address(true).expect("SO_REUSEADDR");
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()).is_ok()
}
