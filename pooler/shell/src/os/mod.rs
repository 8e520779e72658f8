//! The platform that production runs on.

mod descriptors;
mod listeners;
mod pidfile;
mod stream;

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

pub(crate) use descriptors::Reserve;
pub(crate) use listeners::{Listeners, UnixDoor};
use pgshoal_core::config::Address;
use pgshoal_core::{Instant, Job, Peer, TlsStart};
pub(crate) use pidfile::Pidfile;
pub(crate) use stream::{DetachedStream, Stream};
use tokio::net::TcpListener;

use crate::jobs::Jobs;
use crate::platform::{Clock, Connect, Handshake, Letter, Parcel, Platform};
use crate::switchboard::{Mailbox, Switchboard};
use crate::tls::Tls;

/// Far deadlines are approached in steps, well inside the range of tokio's timer wheel.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub(crate) struct SystemClock(std::time::Instant);

impl SystemClock {
    pub(crate) fn start() -> Self {
        Self(std::time::Instant::now())
    }
}

impl Clock for SystemClock {
    #[inline]
    fn now(&self) -> Instant {
        Instant::after_origin(self.0.elapsed())
    }

    fn wake_time(&self, deadline: Instant) -> tokio::time::Instant {
        (self.0 + deadline.min(self.now() + LONGEST_SLEEP).since_origin()).into()
    }
}

pub(crate) struct Os {
    pub(crate) clock: SystemClock,
    pub(crate) listeners: Vec<TcpListener>,
    pub(crate) reserve: Reserve,
    pub(crate) switchboard: Arc<Switchboard<DetachedStream>>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) mailbox: Mailbox<DetachedStream>,
    pub(crate) tls: Tls,
}

impl Clock for Os {
    #[inline]
    fn now(&self) -> Instant {
        self.clock.now()
    }

    fn wake_time(&self, deadline: Instant) -> tokio::time::Instant {
        self.clock.wake_time(deadline)
    }
}

impl Platform for Os {
    type Stream = Stream;

    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(Stream, Peer)>> {
        for index in 0..self.listeners.len() {
            if let Poll::Ready(accepted) = self.listeners[index].poll_accept(cx) {
                // A storm on one address must not starve the others.
                self.listeners.rotate_left(index + 1);
                return Poll::Ready(accepted.and_then(|(stream, peer)| {
                    let stream = self.reserve.admit(stream).ok_or(io::ErrorKind::ConnectionAborted)?;
                    Ok((Stream::Tcp(stream), Peer::Tcp(peer)))
                }));
            }
        }
        Poll::Pending
    }

    fn close_listeners(&mut self) {
        self.listeners.clear();
    }

    fn connect(&mut self, address: Address) -> Connect<Stream> {
        Box::pin(stream::connect(address))
    }

    fn secure(&mut self, stream: Stream, unwritten: Vec<u8>, start: TlsStart) -> Handshake<Stream> {
        Box::pin(stream.secure(self.tls.clone(), unwritten, start))
    }

    fn start_job(&mut self, job: Job) {
        self.jobs.start(job);
    }

    fn post(&mut self, letter: Letter<DetachedStream>) {
        self.switchboard.deliver(&self.clock, letter);
    }

    fn poll_mail(&mut self, cx: &mut Context<'_>) -> Poll<Parcel<DetachedStream>> {
        self.mailbox.poll_recv(cx).map(|parcel| parcel.expect("we hold the switchboard, and it the sender"))
    }
}
