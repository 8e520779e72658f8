//! The platform that the production event loop gets in place of the operating system.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use pgshoal::{Clock, Connect, Letter, Mailbox, Parcel, Platform, Switchboard, Transport};
use pgshoal_core::config::Address;
use pgshoal_core::{ConnectError, Instant, Job, NearEnd, Peer, TlsStart};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::spawn_local;

use super::{Shared, State};
use crate::network::{Network, Read, Side, WireId};
use crate::pooler::Drift;
use crate::rng::Rng;
use crate::tls::Handshake;

#[derive(Clone, Copy)]
pub(super) struct NodeClock {
    origin: tokio::time::Instant,
    drift: Drift,
}

impl NodeClock {
    pub(super) fn start(drift: Drift) -> Self {
        Self { origin: tokio::time::Instant::now(), drift }
    }
}

impl Clock for NodeClock {
    fn now(&self) -> Instant {
        self.drift.node_time(self.origin.elapsed())
    }

    fn wake_time(&self, deadline: Instant) -> tokio::time::Instant {
        self.origin + self.drift.world_time(deadline)
    }
}

/// One worker's listener.
#[derive(Default)]
pub(super) struct Door {
    backlog: VecDeque<WireId>,
    waker: Option<Waker>,
    is_closed: bool,
}

impl Door {
    pub(super) fn knock(&mut self, wire: WireId) {
        self.backlog.push_back(wire);
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// A closed listener resets whoever is in its backlog, and whoever comes later.
    pub(super) fn turn_away(&mut self, net: &mut Network, now: Duration) {
        while let Some(wire) = self.backlog.pop_front_if(|_| self.is_closed) {
            net.abort(now, wire, Side::Pooler);
        }
    }
}

/// The pooler's end of a wire. Dropping it closes that.
pub(super) struct Stream {
    shared: Rc<Shared>,
    wire: WireId,
}

impl Stream {
    /// Whatever it does may be news for the carrier.
    fn with<T>(&self, act: impl FnOnce(&mut State, WireId) -> T) -> T {
        self.shared.stir(Side::Pooler);
        self.shared.with(|state| act(state, self.wire))
    }

    fn poll_with<T>(&self, cx: &Context<'_>, act: impl FnOnce(&mut State, WireId) -> Poll<T>) -> Poll<T> {
        self.with(|state, wire| {
            let poll = act(state, wire);
            if poll.is_pending() {
                state.wakers.insert(wire, cx.waker().clone());
            }
            poll
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // When the run is over there is no clock to ask, and nobody to tell.
        if let Some(state) =
            self.shared.state.try_borrow_mut().ok().as_deref_mut().filter(|it| it.has_network)
        {
            state.net.close(state.now, self.wire, Side::Pooler);
            self.shared.stir(Side::Pooler);
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll_with(cx, |state, wire| {
            match state.net.read(wire, Side::Pooler, buffer.initialize_unfilled()) {
                Read::Bytes(length) => {
                    buffer.advance(length);
                    Poll::Ready(Ok(()))
                }
                Read::Empty => Poll::Pending,
                Read::Eof => Poll::Ready(Ok(())),
                Read::Reset => Poll::Ready(Err(io::ErrorKind::ConnectionReset.into())),
            }
        })
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_with(cx, |state, wire| match state.net.write(state.now, wire, Side::Pooler, bytes) {
            Some(0) => Poll::Pending,
            Some(length) => Poll::Ready(Ok(length)),
            None => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
        })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(|state, wire| state.net.shut_down(state.now, wire, Side::Pooler));
        Poll::Ready(Ok(()))
    }
}

impl Transport for Stream {
    type Detached = Self;

    /// Its old event loop is never woken for it again.
    fn detach(self) -> io::Result<Self> {
        self.with(|state, wire| state.wakers.remove(&wire));
        Ok(self)
    }

    fn attach(detached: Self) -> io::Result<Self> {
        Ok(detached)
    }

    fn has_hung_up(&self) -> bool {
        self.with(|state, wire| state.net.has_hung_up(wire, Side::Pooler))
    }

    fn near_end(&self) -> NearEnd {
        self.with(|state, wire| state.net.near_end(wire))
    }

    fn part_with(self, last_words: &[u8]) {
        self.with(|state, wire| state.net.write(state.now, wire, Side::Pooler, last_words));
    }

    fn reset(self) {
        self.with(|state, wire| state.net.abort(state.now, wire, Side::Pooler));
    }
}

pub(super) struct Simulated {
    shared: Rc<Shared>,
    worker: usize,
    clock: NodeClock,
    outgoing: UnboundedSender<Letter<Stream>>,
    incoming: UnboundedReceiver<Parcel<Stream>>,
    rng: Rng,
}

impl Simulated {
    pub(super) fn start(
        shared: Rc<Shared>,
        worker: usize,
        clock: NodeClock,
        switchboard: Rc<Switchboard<Stream>>,
        mailbox: Mailbox<Stream>,
        mut rng: Rng,
    ) -> Self {
        let (outgoing, posted) = mpsc::unbounded_channel();
        let (delivered, incoming) = mpsc::unbounded_channel();
        delay(&shared, rng.fork(), posted, move |letter| switchboard.deliver(&clock, letter));
        delay(&shared, rng.fork(), mailbox, move |parcel| drop(delivered.send(parcel)));
        Self { shared, worker, clock, outgoing, incoming, rng }
    }
}

/// Passes letters on in order, each as late as the weather was when it came.
fn delay<T: 'static>(
    shared: &Rc<Shared>,
    mut rng: Rng,
    mut letters: UnboundedReceiver<T>,
    mut deliver: impl FnMut(T) + 'static,
) {
    let (shared, (stamp, mut stamped)) = (shared.clone(), mpsc::unbounded_channel());
    spawn_local(async move {
        while let Some(letter) = letters.recv().await {
            let delay = shared.with(|state| rng.duration(&state.weather.mail_delay));
            drop(stamp.send(((delay > Duration::ZERO).then(|| tokio::time::Instant::now() + delay), letter)));
        }
    });
    spawn_local(async move {
        while let Some((due, letter)) = stamped.recv().await {
            if let Some(due) = due {
                tokio::time::sleep_until(due).await;
            }
            deliver(letter);
        }
    });
}

impl Clock for Simulated {
    fn now(&self) -> Instant {
        self.clock.now()
    }

    fn wake_time(&self, deadline: Instant) -> tokio::time::Instant {
        self.clock.wake_time(deadline)
    }
}

impl Platform for Simulated {
    type Stream = Stream;

    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(Stream, Peer)>> {
        let knocked = self.shared.with(|state| {
            let door = &mut state.doors[self.worker];
            door.waker = Some(cx.waker().clone());
            door.backlog.pop_front_if(|_| !door.is_closed).map(|wire| (wire, state.net.peer(wire)))
        });
        knocked.map_or(Poll::Pending, |(wire, peer)| {
            Poll::Ready(Ok((Stream { shared: self.shared.clone(), wire }, peer)))
        })
    }

    fn close_listeners(&mut self) {
        self.shared.with(|state| state.doors[self.worker].is_closed = true);
    }

    fn connect(&mut self, address: Address) -> Connect<Stream> {
        let wire = self.shared.with(|state| state.net.dial_server(state.now, address.clone()));
        let stream = Stream { shared: self.shared.clone(), wire };
        Box::pin(async move {
            let answer = |state: &mut State, wire| match state.net.is_established(wire, Side::Pooler) {
                true => Poll::Ready(Ok(())),
                false if state.net.is_reset(wire, Side::Pooler) => {
                    Poll::Ready(Err(ConnectError { reason: "refused".into(), is_local: false }))
                }
                false => Poll::Pending,
            };
            poll_fn(|cx| stream.poll_with(cx, answer)).await?;
            Ok((stream, address))
        })
    }

    fn secure(&mut self, stream: Stream, unwritten: Vec<u8>, start: TlsStart) -> pgshoal::Handshake<Stream> {
        let mut handshake = stream.with(|state, wire| {
            state.net.write(state.now, wire, Side::Pooler, &unwritten);
            Handshake::start(&mut state.net, state.now, wire, start)
        });
        Box::pin(async move {
            let mut step = |state: &mut State, wire| handshake.poll(&mut state.net, state.now, wire);
            let facts = poll_fn(|cx| stream.poll_with(cx, &mut step)).await?;
            Ok((stream, facts))
        })
    }

    fn start_job(&mut self, job: Job) {
        let (shared, outgoing) = (self.shared.clone(), self.outgoing.clone());
        let delay = shared.with(|state| self.rng.duration(&state.weather.services.delay));
        spawn_local(async move {
            tokio::time::sleep(delay).await;
            let (worker, mail) = shared.with(|state| job.run(&state.weather.services));
            drop(outgoing.send(Letter::ToWorker(worker, Parcel::Mail(mail))));
        });
    }

    fn post(&mut self, letter: Letter<Stream>) {
        drop(self.outgoing.send(letter));
    }

    fn poll_mail(&mut self, cx: &mut Context<'_>) -> Poll<Parcel<Stream>> {
        self.incoming.poll_recv(cx).map(|parcel| parcel.expect("the delay line outlives the worker"))
    }
}
