//! Drives one worker core. It is one future, with no task, buffer or timer for each connection.

mod burst;
mod ebb;
mod reading;
mod ready;
mod slots;
mod socket;

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use burst::Burst;
use ebb::Ebb;
use pgshoal_core::{ConnId, Instant, Output, Peer, SocketName, Worker};
use reading::Intake;
use ready::ReadyList;
use slots::{Io, Slots, Source};
pub(crate) use socket::{Read, Socket};
use tokio::time::Sleep;

use crate::platform::{Letter, Parcel, Platform, Transport};

pub(crate) const READ_BYTES: usize = 64 * 1024;
// The most that one source gets done before the others have had their turn.
const ACCEPTS_PER_TURN: usize = 32;
const LETTERS_PER_TURN: usize = 256;
/// The pause after a failed accept. Out of descriptors, the next would fail as well.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
pub(crate) const OUT_OF_DESCRIPTORS: &str = "out of file descriptors";

#[derive(Debug, Clone, Copy)]
enum Token {
    Socket(u32),
    Listeners,
    Mail,
    Timer,
}

pub struct EventLoop<P: Platform> {
    core: Worker,
    platform: P,
    ready: ReadyList<Token>,
    batch: Vec<Token>,
    slots: Slots<P::Stream>,
    ebb: Ebb,
    intake: Intake,
    burst: Burst,
    /// Sockets that have not taken a write whole, until the core is told.
    blocked: Vec<ConnId>,
    listeners: Source,
    accept_again: Option<Instant>,
    mail: Source,
    timer: Source,
    sleep: Pin<Box<Sleep>>,
    armed: Option<Instant>,
}

impl<P: Platform> EventLoop<P> {
    /// Must be called inside the runtime that will run it.
    pub fn new(core: Worker, platform: P) -> Self {
        let ready = ReadyList::new();
        let [listeners, mail, timer] =
            [Token::Listeners, Token::Mail, Token::Timer].map(|token| Source::new(&ready, token));
        listeners.bell.ring();
        mail.bell.ring();
        Self {
            core,
            platform,
            ready,
            batch: Vec::new(),
            slots: Slots(Vec::new()),
            ebb: Ebb::default(),
            intake: Intake::new(),
            burst: Burst::new(),
            blocked: Vec::new(),
            listeners,
            accept_again: None,
            mail,
            timer,
            sleep: Box::pin(tokio::time::sleep(Duration::ZERO)),
            armed: None,
        }
    }

    /// Runs until the node has shut down.
    pub async fn run(&mut self) {
        while !self.core.is_finished() {
            self.turn().await;
        }
    }

    /// Waits for something to happen, and serves all that has.
    pub async fn turn(&mut self) {
        let serve_batch = poll_fn(|cx| {
            let mut batch = std::mem::take(&mut self.batch);
            let woken = self.ready.poll_take(cx, &mut batch);
            batch.drain(..).for_each(|token| self.serve(token));
            self.batch = batch;
            self.catch_up();
            self.end_burst();
            woken
        });
        // Our own limits per turn take the place of tokio's budget, which would cut a turn off anywhere.
        tokio::task::unconstrained(serve_batch).await;
        self.ebb.observe(self.core.connections(), || self.platform.now());
        self.arm_timer();
        if !self.ready.is_empty() {
            // Lets the runtime look for other sockets before a busy one goes on.
            tokio::task::yield_now().await;
        }
    }

    pub fn core(&self) -> &Worker {
        &self.core
    }

    /// The most that is buffered for any one connection.
    pub fn largest_buffer(&self) -> usize {
        let buffered = |(id, io): &(ConnId, Io<P::Stream>)| match io {
            Io::Open(socket) => socket.unwritten.len() + self.core.held_bytes(*id),
            Io::Connecting(_) | Io::Securing(_) | Io::Lost => 0,
        };
        self.slots.0.iter().flatten().filter_map(|slot| slot.tenant.as_ref()).map(buffered).max().unwrap_or(0)
    }

    #[inline]
    fn serve(&mut self, token: Token) {
        if matches!(token, Token::Socket(index) if self.try_read_ahead(index as usize)) {
            return;
        }
        self.catch_up();
        match token {
            Token::Socket(index) => self.serve_slot(index as usize),
            Token::Listeners => self.accept(),
            Token::Mail => self.read_mail(),
            Token::Timer => self.time_out(),
        }
    }

    fn serve_slot(&mut self, index: usize) {
        let Some(slot) = self.slots.at(index) else { return };
        slot.source.bell.answer();
        let Some((id, io)) = &mut slot.tenant else { return };
        let (id, now) = (*id, self.platform.now());
        match io {
            Io::Open(socket) => {
                if socket.flush(&mut slot.source.context()) {
                    self.core.handle_unblocked(now, id);
                    self.carry_out(now);
                }
            }
            Io::Connecting(connect) => {
                match connect.as_mut().poll(&mut slot.source.context()) {
                    Poll::Pending => return,
                    Poll::Ready(Ok((stream, address))) => {
                        let near_end = stream.near_end();
                        *io = Io::Open(Socket::new(stream, Vec::new()));
                        self.core.handle_connected(now, id, address);
                        self.core.handle_near_end(id, near_end);
                    }
                    Poll::Ready(Err(error)) => {
                        slot.tenant = None;
                        self.core.handle_connect_failed(now, id, error);
                    }
                }
                self.carry_out(now);
            }
            Io::Lost => {
                slot.tenant = None;
                self.core.handle_reset(now, id);
                self.carry_out(now);
            }
            Io::Securing(handshake) => {
                let Poll::Ready(outcome) = handshake.as_mut().poll(&mut slot.source.context()) else {
                    return;
                };
                let (stream, outcome) = match outcome {
                    Ok((stream, facts)) => (Some(stream), Ok(facts)),
                    Err(reason) => (None, Err(reason)),
                };
                slot.tenant = stream.map(|stream| (id, Io::Open(Socket::new(stream, Vec::new()))));
                self.core.handle_tls(now, id, outcome);
                self.carry_out(now);
            }
        }
        self.read(now, id);
    }

    #[inline]
    fn carry_out(&mut self, now: Instant) {
        while let Some(output) = self.core.poll_output() {
            let write = match &output {
                Output::Send(id, bytes) => Some((*id, *bytes)),
                Output::Forward(id, range) => Some((*id, &self.intake.lent()[range.clone()])),
                _ => None,
            };
            if write.is_some_and(|(id, bytes)| self.burst.try_add(id, bytes)) {
                continue;
            }
            self.burst.drain(|id, bytes| self.slots.write(id, bytes, &mut self.blocked));
            match (write, output) {
                (Some((id, bytes)), _) => self.slots.write(id, bytes, &mut self.blocked),
                (None, Output::Attach(id, name, unwritten)) => self.attach(id, name, unwritten),
                (None, other) => {
                    assert!(!self.intake.would_be_lost_by(&other), "a socket leaves with all its bytes");
                    Self::control(&mut self.slots, &mut self.platform, &self.ready, other)
                }
            }
            self.blocked.drain(..).for_each(|id| self.core.handle_blocked(now, id));
        }
    }

    #[inline]
    fn end_burst(&mut self) {
        self.burst.drain(|id, bytes| self.slots.write(id, bytes, &mut self.blocked));
        if !self.blocked.is_empty() {
            let now = self.platform.now();
            self.blocked.drain(..).for_each(|id| self.core.handle_blocked(now, id));
            self.carry_out(now);
        }
    }

    fn control(slots: &mut Slots<P::Stream>, platform: &mut P, ready: &ReadyList<Token>, output: Output<'_>) {
        let mut with_socket = |id, act: fn(&mut Socket<P::Stream>, &Source)| {
            if let Some((socket, source)) = slots.socket(id) {
                act(socket, source);
            }
        };
        match output {
            Output::Send(..) | Output::Forward(..) | Output::Attach(..) => {
                unreachable!("the caller does these")
            }
            Output::Pause(id) => with_socket(id, |socket, _| socket.set_paused(true)),
            Output::Resume(id) => with_socket(id, |socket, source| {
                socket.set_paused(false);
                source.bell.ring();
            }),
            Output::Probe(id) => with_socket(id, |socket, source| {
                if socket.stream.has_hung_up() {
                    socket.read_to_the_end();
                    source.bell.ring();
                }
            }),
            Output::Finish(id) => with_socket(id, |socket, source| socket.finish(&mut source.context())),
            Output::Connect(id, address) => {
                slots.insert(ready, id, Io::Connecting(platform.connect(address)))
            }
            Output::StartTls(id, start) => {
                if let Some(socket) = slots.remove_socket(id) {
                    slots.insert(
                        ready,
                        id,
                        Io::Securing(platform.secure(socket.stream, socket.unwritten, start)),
                    );
                }
            }
            Output::Run(job) => platform.start_job(*job),
            Output::Close(id) => drop(slots.remove(id)),
            Output::Reset(id) => slots.remove_socket(id).into_iter().for_each(|socket| socket.stream.reset()),
            Output::ToNode(mail) => platform.post(Letter::ToNode(mail)),
            Output::ToWorker(worker, mail) => platform.post(Letter::ToWorker(worker, Parcel::Mail(mail))),
            Output::HandOver(departure) => {
                let park = |id| {
                    let socket = slots.remove_socket(id).filter(|socket| !socket.has_failed())?;
                    platform.park(socket.stream, socket.unwritten)
                };
                let sockets = departure.conns().into_iter().map(park).collect();
                platform.post(Letter::ToNode(departure.into_mail(sockets)));
            }
            Output::Move(id, worker, state) => {
                let (socket, unwritten) = (slots.remove_socket(id))
                    .map_or((None, Vec::new()), |socket| (socket.stream.detach().ok(), socket.unwritten));
                platform.post(Letter::ToWorker(worker, Parcel::Server { state, socket, unwritten }));
            }
        }
    }

    /// One that is lost is reported in the next turn, when the outputs that follow this one have been drained.
    #[cold]
    fn attach(&mut self, id: ConnId, name: SocketName, unwritten: Vec<u8>) {
        let io =
            self.platform.unpark(name).map_or(Io::Lost, |stream| Io::Open(Socket::new(stream, unwritten)));
        self.slots.insert(&self.ready, id, io);
    }

    fn accept(&mut self) {
        self.listeners.bell.answer();
        if self.accept_again.is_some() {
            return;
        }
        for _ in 0..ACCEPTS_PER_TURN {
            match self.platform.poll_accept(&mut self.listeners.context()) {
                Poll::Pending => return,
                Poll::Ready(Ok((stream, peer))) if self.platform.admit(&stream) => {
                    self.take_client(stream, peer)
                }
                Poll::Ready(Ok((stream, peer))) => {
                    self.core.count_overload();
                    turn_away(stream, peer, OUT_OF_DESCRIPTORS);
                }
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Poll::Ready(Err(error)) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    self.accept_again = Some(self.platform.now() + ACCEPT_PAUSE);
                    return;
                }
            }
        }
        self.listeners.bell.ring();
    }

    fn take_client(&mut self, stream: P::Stream, peer: Peer) {
        let now = self.platform.now();
        if self.core.is_overrun() {
            self.core.count_overload();
            return turn_away(stream, peer, "too many unfinished logins");
        }
        let id = self.core.handle_accept(now, peer);
        self.core.handle_near_end(id, stream.near_end());
        self.slots.insert(&self.ready, id, Io::Open(Socket::new(stream, Vec::new())));
        self.carry_out(now);
    }

    fn read_mail(&mut self) {
        self.mail.bell.answer();
        for _ in 0..LETTERS_PER_TURN {
            let Poll::Ready(parcel) = self.platform.poll_mail(&mut self.mail.context()) else { return };
            let now = self.platform.now();
            match parcel {
                Parcel::Mail(mail) => self.core.handle_mail(now, mail),
                Parcel::Client(socket, peer) => match P::Stream::attach(socket) {
                    Ok(stream) => self.take_client(stream, peer),
                    Err(error) => tracing::warn!("cannot accept a connection: {error}"),
                },
                Parcel::Overload => self.core.count_overload(),
                Parcel::Server { state, socket, unwritten } => {
                    let id = self.core.handle_arrival(now, state);
                    match socket.and_then(|socket| P::Stream::attach(socket).ok()) {
                        Some(stream) => {
                            self.slots.insert(&self.ready, id, Io::Open(Socket::new(stream, unwritten)))
                        }
                        None => {
                            self.carry_out(now);
                            self.core.handle_reset(now, id);
                        }
                    }
                }
            }
            self.carry_out(now);
            if !self.core.is_accepting() {
                self.platform.close_listeners();
            }
        }
        self.mail.bell.ring();
    }

    fn time_out(&mut self) {
        self.timer.bell.answer();
        self.armed = None;
        let now = self.platform.now();
        if self.accept_again.take_if(|time| *time <= now).is_some() {
            self.listeners.bell.ring();
        }
        self.core.handle_timeout(now);
        self.carry_out(now);
        if self.ebb.take_due(now, self.core.connections()) {
            self.core.shrink();
            self.slots.drop_vacant();
            self.platform.return_memory();
        }
    }

    /// The timer is touched only when the deadline comes closer. Waking early is harmless.
    #[inline]
    fn arm_timer(&mut self) {
        let deadline =
            self.core.next_deadline().into_iter().chain(self.accept_again).chain(self.ebb.due()).min();
        let Some(deadline) = deadline.filter(|&next| self.armed.is_none_or(|armed| next < armed)) else {
            return;
        };
        self.armed = Some(deadline);
        self.sleep.as_mut().reset(self.platform.wake_time(deadline));
        if self.sleep.as_mut().poll(&mut self.timer.context()).is_ready() {
            self.timer.bell.ring();
        }
    }
}

pub(crate) fn turn_away(stream: impl Transport, peer: Peer, cause: &str) {
    let reason = format!("no more connections allowed ({cause})");
    tracing::warn!(client = %peer, "login refused: {reason}");
    stream.part_with(&pgshoal_core::overload_error(&reason));
}
