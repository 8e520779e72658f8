//! One connection: its socket, and which part of the model is serving it.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use super::backend::{Backend, Notification};
use super::error::Error;
use super::login::Login;
use super::outbox::{BUFFER_BYTES, Outbox};
use super::{Event, Options, Output, SessionId, Width};
use crate::rng::Rng;
use crate::wire::Splitter;

/// A process id and a secret.
pub(super) type CancelKey = Vec<u8>;

/// What all sessions share.
pub(super) struct World {
    pub(super) now: Duration,
    pub(super) options: Options,
    pub(super) rng: Rng,
    pub(super) starting_up: bool,
    pub(super) cluster: super::cluster::Cluster,
    /// `public.shapes`, in every database.
    pub(super) table: Width,
    /// The sessions that count against `max_connections`.
    pub(super) slots: BTreeSet<SessionId>,
    /// Committed, and not yet offered to the other sessions.
    pub(super) notifications: Vec<Notification>,
    pub(super) events: VecDeque<Event>,
    pub(super) outputs: VecDeque<Output>,
}

impl World {
    /// When one of the configured delays ends, if it starts now.
    pub(super) fn after(&mut self, delay: impl FnOnce(&Options) -> &Range<Duration>) -> Duration {
        self.now.saturating_add(self.rng.duration(delay(&self.options)))
    }
}

pub(super) struct Context<'a> {
    pub(super) session: SessionId,
    pub(super) input_ended: bool,
    pub(super) outbox: &'a mut Outbox,
    pub(super) world: &'a mut World,
}

impl Context<'_> {
    pub(super) fn emit(&mut self, event: Event) {
        self.world.events.push_back(event);
    }

    pub(super) fn await_input(&self) -> Step {
        if self.input_ended { Step::Exit } else { Step::AwaitInput }
    }
}

/// What a login or a backend wants after one piece of work.
pub(super) enum Step {
    Continue,
    AwaitInput,
    Sleep(Duration),
    Serve(Box<Backend>),
    Cancel(CancelKey),
    Exit,
}

/// Why a session stopped running.
pub(super) enum Pause {
    /// It waits for its socket.
    Socket,
    Until(Duration),
    /// It has sent a buffer's worth, and lets the driver apply back-pressure before it sends more.
    Drain,
    CancelReceived(CancelKey),
    CancelDue(Option<SessionId>),
    Gone,
}

enum Phase {
    Login(Login),
    Serving(Box<Backend>),
    Cancelling { target: Option<SessionId>, at: Duration },
    Exiting { at: Duration, backend: Option<Box<Backend>> },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Peer {
    Open,
    HalfClosed,
    Reset,
}

pub(super) struct Session {
    id: SessionId,
    phase: Phase,
    outbox: Outbox,
    pub(super) inbox: Splitter,
    pub(super) peer: Peer,
    pub(super) writable: bool,
    pub(super) deadline: Option<Duration>,
}

impl Session {
    pub(super) fn new(id: SessionId) -> Self {
        Self {
            id,
            phase: Phase::Login(Login::default()),
            outbox: Outbox::default(),
            inbox: Splitter::default(),
            peer: Peer::Open,
            writable: true,
            deadline: None,
        }
    }

    pub(super) fn run(&mut self, world: &mut World) -> Pause {
        let mut sent = 0;
        loop {
            if self.outbox.has_due() {
                if self.peer == Peer::Reset {
                    self.exit(world);
                } else if self.writable {
                    sent += self.send(world);
                } else {
                    return Pause::Socket;
                }
            }
            if sent >= BUFFER_BYTES {
                return Pause::Drain;
            }
            let (phase, inbox, mut context) = self.parts(world);
            let now = context.world.now;
            let step = match phase {
                Phase::Login(login) => login.step(inbox, &mut context),
                Phase::Serving(backend) => backend.step(inbox, &mut context),
                Phase::Cancelling { at, .. } | Phase::Exiting { at, .. } if *at > now => Step::Sleep(*at),
                Phase::Cancelling { target, .. } => return Pause::CancelDue(*target),
                Phase::Exiting { .. } => return Pause::Gone,
            };
            match step {
                Step::Continue => {}
                Step::AwaitInput => return Pause::Socket,
                Step::Sleep(until) => return Pause::Until(until),
                Step::Serve(backend) => self.phase = Phase::Serving(backend),
                Step::Cancel(key) => return Pause::CancelReceived(key),
                Step::Exit => self.exit(world),
            }
        }
    }

    pub(super) fn set_encrypted(&mut self) {
        if let Phase::Login(login) = &mut self.phase {
            login.is_encrypted = true;
        }
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.outbox.has_due() && !self.writable
    }

    pub(super) fn is_exiting(&self) -> bool {
        matches!(self.phase, Phase::Exiting { .. })
    }

    /// The backend, from its login until it is gone.
    pub(super) fn backend(&self) -> Option<&Backend> {
        match &self.phase {
            Phase::Serving(backend) | Phase::Exiting { backend: Some(backend), .. } => Some(backend),
            _ => None,
        }
    }

    /// Does something to the backend, if it is still serving.
    pub(super) fn signal<T>(
        &mut self,
        world: &mut World,
        act: impl FnOnce(&mut Backend, &mut Context<'_>) -> T,
    ) -> Option<T> {
        let (Phase::Serving(backend), _, mut context) = self.parts(world) else { return None };
        Some(act(backend, &mut context))
    }

    pub(super) fn schedule_cancel(&mut self, target: Option<SessionId>, world: &mut World) {
        self.phase = Phase::Cancelling { target, at: world.after(|options| &options.cancel_delay) };
    }

    pub(super) fn terminate(&mut self, world: &mut World) {
        let error = Error::new("57P01", "terminating connection due to administrator command");
        match self.parts(world) {
            (Phase::Serving(backend), _, mut context) => backend.die(&error, &mut context),
            (Phase::Login(_), _, context) => context.outbox.fatal(&error),
            _ => return,
        }
        self.exit(world);
    }

    /// Output that was not flushed is lost, and so is what the socket has no room for.
    fn exit(&mut self, world: &mut World) {
        self.signal(world, Backend::abandon);
        if self.outbox.has_due() && self.writable && self.peer != Peer::Reset {
            self.send(world);
        }
        self.outbox = Outbox::default();
        let at = world.after(|options| &options.exit_delay);
        if let Phase::Serving(backend) =
            std::mem::replace(&mut self.phase, Phase::Exiting { at, backend: None })
        {
            self.phase = Phase::Exiting { at, backend: Some(backend) };
        }
    }

    fn send(&mut self, world: &mut World) -> usize {
        let bytes = self.outbox.take_due();
        let length = bytes.len();
        world.outputs.push_back(Output::Send(self.id, bytes));
        length
    }

    fn parts<'a>(&'a mut self, world: &'a mut World) -> (&'a mut Phase, &'a mut Splitter, Context<'a>) {
        let input_ended = self.peer != Peer::Open;
        (
            &mut self.phase,
            &mut self.inbox,
            Context { session: self.id, input_ended, outbox: &mut self.outbox, world },
        )
    }
}
