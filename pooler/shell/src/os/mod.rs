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
pub(crate) use listeners::{Door, Kind, Listeners, Porter, listen_addresses};
use nix::time::{ClockId, clock_gettime};
use pgshoal_core::config::{Address, Config};
use pgshoal_core::{Detached, Instant, Job, Peer, SocketName, TlsStart};
pub(crate) use pidfile::Pidfile;
use socket2::SockRef;
pub(crate) use stream::{DetachedStream, Stream};
pub(crate) use tcp::TcpOptions;

use crate::handover::Parking;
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

    /// The clock of another process. This and `origin` read in the order that puts it ahead, and never behind.
    pub(crate) fn with_origin(origin: Duration) -> Option<Self> {
        let now = std::time::Instant::now();
        now.checked_sub(monotonic_time().checked_sub(origin)?).map(Self)
    }

    pub(crate) fn origin(&self) -> Duration {
        monotonic_time().saturating_sub(self.0.elapsed())
    }
}

pub(crate) fn monotonic_time() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from).unwrap_or_default()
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
    pub(crate) doors: Vec<Door>,
    pub(crate) parking: Arc<Parking>,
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
        let mut index = 0;
        while let Some(door) = self.doors.get(index) {
            match door.poll_accept(cx) {
                Poll::Pending => index += 1,
                Poll::Ready(None) => drop(self.doors.remove(index)),
                Poll::Ready(Some(accepted)) => {
                    // A storm on one address must not starve the others.
                    self.doors.rotate_left(index + 1);
                    return Poll::Ready(accepted);
                }
            }
        }
        Poll::Pending
    }

    fn admit(&mut self, stream: &Stream) -> bool {
        self.sockets.admit(stream)
    }

    fn close_listeners(&mut self) {
        if !self.doors.is_empty() {
            self.sockets.listeners.begin_drain();
            self.doors.clear();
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

    fn park(&mut self, stream: Stream, unwritten: Vec<u8>) -> Option<Detached> {
        let parked = self.parking.park(stream, unwritten);
        parked.inspect_err(|error| tracing::warn!("cannot hand a connection over: {error}")).ok()
    }

    fn unpark(&mut self, name: SocketName) -> Option<Stream> {
        let stream = self.parking.unpark(name);
        stream.inspect_err(|error| tracing::warn!("cannot take a connection over: {error}")).ok()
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
