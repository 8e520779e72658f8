//! Deals to the workers, in turn, the clients of listeners that cannot be shared through `SO_REUSEPORT`.

use std::io;
use std::sync::Arc;

use pgshoal_core::{Peer, WorkerId};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::JoinHandle;

use super::Parts;
use crate::event_loop::{ACCEPT_PAUSE, OUT_OF_DESCRIPTORS, turn_away};
use crate::os::{DetachedStream, Stream};
use crate::platform::{Letter, Parcel, Transport};

/// It has a task for each listener, on the runtime that it is started in.
pub(super) struct Dealer {
    tcp: Vec<JoinHandle<()>>,
}

enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Dealer {
    pub(super) fn start(parts: &Arc<Parts>) -> io::Result<Self> {
        let (tcp, unix) = parts.sockets.listeners.to_deal_from()?;
        let deal = |listener: Listener| tokio::spawn(listener.deal(parts.clone()));
        for listener in unix {
            deal(Listener::Unix(UnixListener::from_std(listener)?));
        }
        let tcp =
            tcp.into_iter().map(|listener| TcpListener::from_std(listener).map(Listener::Tcp).map(deal));
        Ok(Self { tcp: tcp.collect::<io::Result<_>>()? })
    }

    /// Unix sockets stay open, for admins and cancels.
    pub(super) fn close_tcp(&self) {
        self.tcp.iter().for_each(JoinHandle::abort);
    }
}

impl Listener {
    async fn deal(self, parts: Arc<Parts>) {
        for worker in (0..parts.workers).cycle() {
            match self.accept(&parts).await {
                Ok(parcel) => {
                    parts.switchboard.deliver(&parts.clock, Letter::ToWorker(WorkerId(worker), parcel))
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    async fn accept(&self, parts: &Parts) -> io::Result<Parcel<DetachedStream>> {
        let (stream, peer) = match self {
            Self::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                (Stream::Tcp(stream), Peer::Tcp(peer))
            }
            Self::Unix(listener) => {
                let (stream, _) = listener.accept().await?;
                let uid = stream.peer_cred().ok().map(|peer| peer.uid());
                (Stream::Unix(stream), Peer::Unix { uid })
            }
        };
        if !parts.sockets.admit(&stream) {
            turn_away(stream, peer, OUT_OF_DESCRIPTORS);
            return Ok(Parcel::Overload);
        }
        Ok(Parcel::Client(stream.detach()?, peer))
    }
}
