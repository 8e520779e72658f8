//! Carries frames between the node and its links. Each has a task on the main thread, so no worker waits for one.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use pgshoal_core::{Frame, SocketName};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, WeakUnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use super::Parking;
use super::link::Link;
use crate::os::{DetachedStream, Stream, SystemClock};
use crate::platform::Clock;
use crate::switchboard::Switchboard;

/// For the other side to close in its turn, which tells that it has acted on all that it was sent.
const PARTING_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Links {
    /// A queue needs no bound of its own: each frame is about a connection, or replaces what it is about.
    queues: HashMap<SocketName, UnboundedSender<Frame>>,
    tasks: JoinSet<()>,
    exchange: Exchange,
}

#[derive(Clone)]
struct Exchange {
    switchboard: Arc<Switchboard<DetachedStream>>,
    clock: SystemClock,
    parking: Arc<Parking>,
}

/// A frame of which nothing has been written. Its sockets are parked again if it stays so.
struct Loaded<'a> {
    frame: Frame,
    sockets: Vec<OwnedFd>,
    parking: &'a Parking,
}

impl Links {
    pub(crate) fn new(
        switchboard: Arc<Switchboard<DetachedStream>>,
        clock: SystemClock,
        parking: Arc<Parking>,
    ) -> Self {
        Self {
            queues: HashMap::new(),
            tasks: JoinSet::new(),
            exchange: Exchange { switchboard, clock, parking },
        }
    }

    /// `at_end` is called before the other side can learn that the link has ended.
    pub(super) fn add(&mut self, name: SocketName, link: Link, at_end: impl FnOnce() + Send + 'static) {
        while self.tasks.try_join_next().is_some() {}
        self.queues.retain(|_, queue| !queue.is_closed());
        let (queue, frames) = unbounded_channel();
        self.tasks.spawn(self.exchange.clone().serve(name, link, (queue.downgrade(), frames), at_end));
        self.queues.insert(name, queue);
    }

    /// Makes a link of a parked socket. Returns whether there is such a link now.
    pub(crate) fn open(&mut self, name: SocketName) -> bool {
        if let Ok(Stream::Unix(socket)) = self.exchange.parking.unpark(name) {
            self.add(name, Link(socket), || ());
        }
        self.queues.contains_key(&name)
    }

    pub(crate) fn send(&mut self, name: SocketName, frame: Frame) {
        let unsent = match self.open(name) {
            true => self.queues[&name].send(frame).err().map(|refusal| refusal.0),
            false => Some(frame),
        };
        unsent.into_iter().for_each(|frame| self.exchange.tell_closed(name, vec![frame]));
    }

    /// A link once its queue is written, and any other socket at once.
    pub(crate) fn close(&mut self, name: SocketName) {
        self.queues.remove(&name);
        self.exchange.parking.take(name);
    }

    pub(crate) async fn close_all(&mut self) {
        self.queues.clear();
        while self.tasks.join_next().await.is_some() {}
    }
}

impl Exchange {
    async fn serve(
        self,
        name: SocketName,
        link: Link,
        (queue, mut frames): (WeakUnboundedSender<Frame>, UnboundedReceiver<Frame>),
        at_end: impl FnOnce(),
    ) {
        let is_wanted = || queue.strong_count() > 0;
        let read = async {
            while let Ok(received) = link.receive().await {
                if is_wanted() {
                    let frame = self.parking.frame(received);
                    self.switchboard.with_node(|node| node.handle_frame(self.clock.now(), name, frame));
                }
            }
        };
        let mut next = None;
        tokio::select! {
            () = read => {}
            // After a failure, what the other side had sent is still to be read.
            Ok(()) = self.write(&link, &mut frames, &mut next) => {}
        }
        frames.close();
        let queued = std::iter::from_fn(|| frames.try_recv().ok());
        let unsent: Vec<_> = next.map(Loaded::unload).into_iter().chain(queued).collect();
        match is_wanted() {
            true => self.tell_closed(name, unsent),
            false => {
                unsent.iter().flat_map(|frame| &frame.sockets).for_each(|&name| drop(self.parking.take(name)))
            }
        }
        at_end();
        drop(tokio::time::timeout(PARTING_PATIENCE, link.part()).await);
    }

    /// Returns when the queue is closed and written.
    async fn write<'a>(
        &'a self,
        link: &Link,
        frames: &mut UnboundedReceiver<Frame>,
        next: &mut Option<Loaded<'a>>,
    ) -> std::io::Result<()> {
        while let Some(frame) = frames.recv().await {
            let sockets = frame.sockets.iter().filter_map(|&name| self.parking.take(name)).collect();
            let loaded = next.insert(Loaded { frame, sockets, parking: &self.parking });
            let written = link.begin(&loaded.frame.bytes, &loaded.sockets).await?;
            let bytes = next.take().map(|loaded| loaded.frame.bytes).unwrap_or_default();
            link.write(&bytes[written..]).await?;
        }
        Ok(())
    }

    fn tell_closed(&self, name: SocketName, unsent: Vec<Frame>) {
        self.switchboard.with_node(|node| node.handle_link_closed(self.clock.now(), name, unsent));
    }
}

impl Loaded<'_> {
    fn unload(self) -> Frame {
        // If one was missing, nothing says which names the others had.
        if self.sockets.len() == self.frame.sockets.len() {
            self.frame
                .sockets
                .iter()
                .zip(self.sockets)
                .for_each(|(&name, socket)| self.parking.put_back(name, socket));
        }
        self.frame
    }
}
