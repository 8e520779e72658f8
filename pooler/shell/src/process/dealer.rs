//! Deals to the workers, in turn, the clients of listeners that are no worker's own.

use std::io;
use std::sync::Arc;

use pgshoal_core::{Peer, WorkerId};

use super::Parts;
use crate::event_loop::{ACCEPT_PAUSE, OUT_OF_DESCRIPTORS, turn_away};
use crate::os::{DetachedStream, Door, Porter, Stream};
use crate::platform::{Letter, Parcel, Transport};

/// Each listener gets a task, on the runtime that this is called in, which ends when it is closed.
pub(super) fn start(parts: &Arc<Parts>) -> io::Result<()> {
    for (first, door) in parts.sockets.listeners.doors(Porter::Dealer)?.into_iter().enumerate() {
        tokio::spawn(deal(door, first, parts.clone()));
    }
    Ok(())
}

/// It does not yield between an accept and its letter, so no client is on its way when the listeners are held.
async fn deal(door: Door, first: usize, parts: Arc<Parts>) {
    for worker in (0..parts.workers).cycle().skip(first) {
        let Some(accepted) = door.accept().await else { return };
        match accepted.and_then(|(stream, peer)| wrap(stream, peer, &parts)) {
            Ok(parcel) => parts.switchboard.deliver(&parts.clock, Letter::ToWorker(WorkerId(worker), parcel)),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

fn wrap(stream: Stream, peer: Peer, parts: &Parts) -> io::Result<Parcel<DetachedStream>> {
    if !parts.sockets.admit(&stream) {
        turn_away(stream, peer, OUT_OF_DESCRIPTORS);
        return Ok(Parcel::Overload);
    }
    Ok(Parcel::Client(stream.detach()?, peer))
}
