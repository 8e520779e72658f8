//! What a worker asks of its shell.

use std::collections::VecDeque;
use std::ops::Range;

use crate::config::Address;
use crate::handover::{Departure, SocketName};
use crate::ids::{ConnId, WorkerId};
use crate::job::Job;
use crate::login::TlsStart;
use crate::mail::{MovingServer, NodeMail, WorkerMail};
use crate::relay::Sink;

/// Shorter runs are copied, so that they leave in one write with their neighbours.
const MIN_LENT_BYTES: usize = 4096;
const RETAINED_STAGING_BYTES: usize = 256 * 1024;

/// Carry these out in order. Any of them may name a socket that has already failed.
#[derive(Debug)]
pub enum Output<'a> {
    /// Write these bytes. Keep what the socket does not take, and call `handle_blocked`.
    Send(ConnId, &'a [u8]),
    /// The same for a range of the bytes that were last passed to `handle_bytes`.
    Forward(ConnId, Range<usize>),
    /// Stop reading.
    Pause(ConnId),
    Resume(ConnId),
    /// If the peer of this paused socket has hung up, read it to its end all the same.
    Probe(ConnId),
    /// Open a socket, and answer with `handle_connected` or `handle_connect_failed`.
    Connect(ConnId, Address),
    /// Write what is left, make a TLS handshake, and answer with `handle_tls`. Nothing is read meanwhile.
    StartTls(ConnId, TlsStart),
    /// Run it on another thread, and deliver its mail.
    Run(Box<Job>),
    /// Write what is left, then shut down the sending side. Go on reading.
    Finish(ConnId),
    /// Drop the socket, or the attempt to open it, with whatever is unwritten.
    Close(ConnId),
    /// Drop the socket so that the peer's next write fails. `Close` follows later.
    Reset(ConnId),
    ToNode(NodeMail),
    ToWorker(WorkerId, WorkerMail),
    /// Take the socket and its unwritten bytes to another worker's `handle_arrival`.
    Move(ConnId, WorkerId, MovingServer),
    /// Park its sockets, and post its mail to the node.
    HandOver(Box<Departure>),
    /// Take a parked socket as this connection. It is blocked until these bytes have been written.
    Attach(ConnId, SocketName, Vec<u8>),
}

enum Action {
    Staged(ConnId, Range<usize>),
    Other(Output<'static>),
}

#[derive(Default)]
pub(super) struct Outbox {
    actions: VecDeque<Action>,
    staging: Vec<u8>,
}

impl Outbox {
    #[inline]
    pub(super) fn push(&mut self, output: Output<'static>) {
        self.actions.push_back(Action::Other(output));
    }

    #[inline]
    pub(super) fn send<T>(&mut self, to: ConnId, encode: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let start = self.staging.len();
        let result = encode(&mut self.staging);
        let end = self.staging.len();
        match self.actions.back_mut() {
            Some(Action::Staged(last, range)) if *last == to => range.end = end,
            _ if start < end => self.actions.push_back(Action::Staged(to, start..end)),
            _ => {}
        }
        result
    }

    #[inline]
    pub(super) fn poll(&mut self) -> Option<Output<'_>> {
        match self.actions.pop_front() {
            Some(Action::Staged(to, range)) => Some(Output::Send(to, &self.staging[range])),
            Some(Action::Other(output)) => Some(output),
            None => {
                self.staging.clear();
                self.staging.shrink_to(RETAINED_STAGING_BYTES);
                None
            }
        }
    }

    pub(super) fn shrink(&mut self) {
        self.actions.shrink_to_fit();
        self.staging.shrink_to_fit();
    }

    #[inline]
    pub(super) fn towards<'a>(&'a mut self, to: ConnId, input: Input<'a>) -> Towards<'a> {
        Towards { outbox: self, to, input }
    }
}

/// Bytes from one connection.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub(super) bytes: &'a [u8],
    /// Where they start in the shell's buffer, unless they are a copy that we held back.
    pub(super) lent_at: Option<usize>,
}

impl Input<'_> {
    #[inline]
    pub(super) fn after(self, consumed: usize) -> Self {
        Self { bytes: &self.bytes[consumed..], lent_at: self.lent_at.map(|at| at + consumed) }
    }
}

pub(super) struct Towards<'a> {
    outbox: &'a mut Outbox,
    to: ConnId,
    input: Input<'a>,
}

impl Sink for Towards<'_> {
    #[inline]
    fn forward(&mut self, range: Range<usize>) {
        match self.input.lent_at {
            Some(at) if range.len() >= MIN_LENT_BYTES => {
                self.outbox.push(Output::Forward(self.to, at + range.start..at + range.end));
            }
            _ => self.outbox.send(self.to, |out| out.extend_from_slice(&self.input.bytes[range])),
        }
    }

    fn inject(&mut self, encode: impl FnOnce(&mut Vec<u8>)) {
        self.outbox.send(self.to, encode);
    }
}
