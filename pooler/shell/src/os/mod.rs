//! The platform that production runs on.

mod descriptors;
pub(crate) mod identity;
mod listeners;
mod pidfile;
mod socket_file;
mod stream;
pub(crate) mod system;
mod tcp;

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::Duration;

use descriptors::Reserve;
pub(crate) use descriptors::raise_descriptor_limit;
pub(crate) use listeners::{Listeners, listen_addresses};
use pgshoal_core::config::{Address, Config};
use pgshoal_core::{Instant, Job, Peer, TlsStart};
pub(crate) use pidfile::Pidfile;
use socket2::SockRef;
pub(crate) use stream::{DetachedStream, Stream};
pub(crate) use tcp::TcpOptions;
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

/// The listeners, and what each new socket gets. No query comes here.
pub(crate) struct Sockets {
    pub(crate) listeners: Listeners,
    settings: Mutex<(TcpOptions, Reserve)>,
}

impl Sockets {
    pub(crate) fn new(listeners: Listeners, options: TcpOptions, config: &Config) -> Self {
        Self { listeners, settings: Mutex::new((options, Reserve::set_aside(config))) }
    }

    pub(crate) fn adopt(&self, options: TcpOptions, config: &Config) {
        self.listeners.tune(options);
        *self.settings() = (options, Reserve::set_aside(config));
    }

    /// Readies a socket that has just been accepted, or says that its descriptor cannot be spared.
    pub(crate) fn admit(&self, stream: &Stream) -> bool {
        let (options, reserve) = *self.settings();
        if let Stream::Tcp(socket) = stream
            && let Err(error) = options.set_after_accept(&SockRef::from(socket))
        {
            tracing::warn!("cannot apply tcp_socket_buffer to a client: {error}");
        }
        !reserve.holds(stream)
    }

    fn settings(&self) -> MutexGuard<'_, (TcpOptions, Reserve)> {
        self.settings.lock().expect("a panic ends the process")
    }
}

pub(crate) struct Os {
    pub(crate) clock: SystemClock,
    pub(crate) listeners: Vec<TcpListener>,
    pub(crate) sockets: Arc<Sockets>,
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
                return Poll::Ready(accepted.map(|(stream, peer)| (Stream::Tcp(stream), Peer::Tcp(peer))));
            }
        }
        Poll::Pending
    }

    fn admit(&mut self, stream: &Stream) -> bool {
        self.sockets.admit(stream)
    }

    fn close_listeners(&mut self) {
        if !self.listeners.is_empty() {
            self.sockets.listeners.begin_drain();
            self.listeners.clear();
        }
    }

    fn connect(&mut self, address: Address) -> Connect<Stream> {
        Box::pin(stream::connect(address, self.sockets.settings().0))
    }

    fn secure(&mut self, stream: Stream, unwritten: Vec<u8>, start: TlsStart) -> Handshake<Stream> {
        Box::pin(stream.secure(self.tls.clone(), unwritten, start))
    }

    fn start_job(&mut self, job: Job) {
        self.jobs.start(job);
    }

    fn return_memory(&mut self) {
        system::return_memory();
    }

    fn post(&mut self, letter: Letter<DetachedStream>) {
        self.switchboard.deliver(&self.clock, letter);
    }

    fn poll_mail(&mut self, cx: &mut Context<'_>) -> Poll<Parcel<DetachedStream>> {
        self.mailbox.poll_recv(cx).map(|parcel| parcel.expect("we hold the switchboard, and it the sender"))
    }
}
