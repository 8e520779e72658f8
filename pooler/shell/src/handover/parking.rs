//! Descriptors between a worker and a link, under the names by which the core knows them.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard};

use pgshoal_core::{Detached, Frame, SocketName};
use socket2::Socket;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::watch;

use super::relay::{self, Relay};
use crate::os::Stream;

#[derive(Default)]
pub(crate) struct Parking {
    lot: Mutex<Lot>,
    /// How many TLS sessions this process relays.
    relays: watch::Sender<usize>,
}

#[derive(Default)]
struct Lot {
    sockets: HashMap<SocketName, OwnedFd>,
    names_given: u64,
}

impl Parking {
    pub(crate) fn put(&self, socket: OwnedFd) -> SocketName {
        let name = self.new_name();
        self.put_back(name, socket);
        name
    }

    pub(super) fn new_name(&self) -> SocketName {
        let mut lot = self.lot();
        lot.names_given += 1;
        SocketName(lot.names_given)
    }

    pub(super) fn put_back(&self, name: SocketName, socket: OwnedFd) {
        self.lot().sockets.insert(name, socket);
    }

    pub(crate) fn take(&self, name: SocketName) -> Option<OwnedFd> {
        self.lot().sockets.remove(&name)
    }

    pub(super) fn frame(&self, (bytes, sockets): (Vec<u8>, Vec<OwnedFd>)) -> Frame {
        Frame { bytes, sockets: sockets.into_iter().map(|socket| self.put(socket)).collect() }
    }

    /// A relay runs on the runtime that this is called in, so TLS stays spread over the cores.
    pub(crate) fn park(&self, stream: Stream, unwritten: Vec<u8>) -> io::Result<Detached> {
        let socket = match stream {
            Stream::Tcp(stream) => stream.into_std()?.into(),
            Stream::Unix(stream) => stream.into_std()?.into(),
            Stream::Tls(_) => {
                let (near, far) = relay::socket_pair()?;
                let (relay, relays) = (Relay::new(stream, unwritten, near), self.relays.clone());
                // Nobody waits for the count to rise.
                relays.send_if_modified(|count| std::mem::replace(count, *count + 1) == usize::MAX);
                tokio::spawn(async move {
                    relay.await;
                    relays.send_if_modified(|count| std::mem::replace(count, *count - 1) == 1);
                });
                return Ok(Detached { socket: self.put(far), unwritten: Vec::new(), is_relayed: true });
            }
        };
        Ok(Detached { socket: self.put(socket), unwritten, is_relayed: false })
    }

    pub(crate) fn unpark(&self, name: SocketName) -> io::Result<Stream> {
        let socket = Socket::from(self.take(name).ok_or(io::ErrorKind::NotFound)?);
        socket.set_nonblocking(true)?;
        match socket.local_addr()?.is_unix() {
            true => UnixStream::from_std(socket.into()).map(Stream::Unix),
            false => TcpStream::from_std(socket.into()).map(Stream::Tcp),
        }
    }

    pub(crate) fn relays(&self) -> usize {
        *self.relays.borrow()
    }

    pub(crate) async fn outlast_relays(&self) {
        drop(self.relays.subscribe().wait_for(|&count| count == 0).await);
    }

    fn lot(&self) -> MutexGuard<'_, Lot> {
        self.lot.lock().expect("a panic ends the process")
    }
}
