//! One connection as the shell and the kernel would hold it, and the peer at its far end.

use pgshoal_core::ConnId;
use pgshoal_core::config::Address;

use super::READ_BYTES;
use super::client::Client;
use super::server::Server;
use super::wire::{Message, contains, decode};

/// How the pooler's own fatal errors begin. No peer says this.
pub(super) const OWN_FATAL: &[u8] = b"SFATAL\0VFATAL\0";

pub(super) enum Peer {
    Client(Client),
    Server(Server),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Client,
    Server,
}

#[derive(PartialEq)]
pub(super) enum State {
    Connecting(Address),
    Open,
    Dropped,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Presence {
    Here,
    SentEof,
    Gone,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    On,
    Paused,
    /// The peer has hung up, so pauses no longer count.
    ToTheEnd,
    Over,
}

pub(super) enum Event {
    Bytes(Vec<u8>),
    Eof,
    Reset,
    Unblocked,
}

pub(super) struct Socket {
    pub(super) peer: Peer,
    pub(super) presence: Presence,
    pub(super) state: State,
    /// Its worker and its name there. `None` while it moves and once it is closed.
    pub(super) seat: Option<(usize, ConnId)>,
    pub(super) reading: Reading,
    said: Vec<u8>,
    read: usize,
    /// How much more of what the peer said can arrive.
    pub(super) allowance: usize,
    pub(super) is_peer_reading: bool,
    pub(super) is_blocked: bool,
    /// A read, if there is one, meets the reset before the blocked write does.
    pub(super) fails_on_read: bool,
    /// Reads of other sockets that have added to the backlog.
    pub(super) reads_into_backlog: usize,
    pub(super) is_finished: bool,
    has_write_failed: bool,
    pub(super) written: Vec<u8>,
    /// Where in `written` the next message begins.
    framed: usize,
    has_heard_message: bool,
}

impl Socket {
    pub(super) fn new(peer: Peer, state: State, seat: (usize, ConnId)) -> Self {
        Self {
            peer,
            presence: Presence::Here,
            state,
            seat: Some(seat),
            reading: Reading::On,
            said: Vec::new(),
            read: 0,
            allowance: usize::MAX,
            is_peer_reading: true,
            is_blocked: false,
            fails_on_read: false,
            reads_into_backlog: 0,
            is_finished: false,
            has_write_failed: false,
            written: Vec::new(),
            framed: 0,
            has_heard_message: false,
        }
    }

    pub(super) fn is_client(&self) -> bool {
        matches!(self.peer, Peer::Client(_))
    }

    pub(super) fn side(&self) -> Side {
        if self.is_client() { Side::Client } else { Side::Server }
    }

    pub(super) fn can_speak(&self) -> bool {
        self.state == State::Open && self.presence == Presence::Here
    }

    pub(super) fn say(&mut self, bytes: &[u8]) {
        if self.can_speak() {
            self.said.extend_from_slice(bytes);
            if let Peer::Client(client) = &mut self.peer {
                client.note_said(bytes);
            }
        }
    }

    pub(super) fn answer(&mut self) -> Option<Vec<Message>> {
        match &mut self.peer {
            Peer::Client(client) => client.answer(),
            Peer::Server(server) => server.answer(),
        }
    }

    pub(super) fn hang_up(&mut self, presence: Presence) {
        self.presence = self.presence.max(presence);
        self.allowance = usize::MAX;
    }

    pub(super) fn set_reading(&mut self, reading: Reading) {
        if matches!(self.reading, Reading::On | Reading::Paused) {
            self.reading = reading;
        }
    }

    /// The bytes just read end a ReadyForQuery and go on after it.
    pub(super) fn has_read_past_ready(&self, length: usize) -> bool {
        let start = (self.read - length).saturating_sub(5);
        !self.is_client()
            && contains(&self.said[start..self.read.saturating_sub(2).max(start)], b"Z\0\0\0\x05")
    }

    pub(super) fn poll(&mut self, piece: usize) -> Option<Event> {
        if self.state != State::Open || self.seat.is_none() {
            return None;
        }
        let is_read_first = self.fails_on_read && matches!(self.reading, Reading::On | Reading::ToTheEnd);
        if self.is_blocked && (self.is_peer_reading || (self.presence == Presence::Gone && !is_read_first)) {
            (self.is_blocked, self.reads_into_backlog) = (false, 0);
            self.fail_write_if_gone();
            return Some(Event::Unblocked);
        }
        let waiting = (self.said.len() - self.read).min(self.allowance);
        // A flood in small pieces would take all the fuzzer's time.
        let piece = if waiting > 256 { piece.max(waiting / 2) } else { piece };
        let length = waiting.min(piece).min(READ_BYTES);
        match (self.reading, self.presence) {
            (Reading::Paused, _) => None,
            (Reading::Over, _) => self.has_write_failed.then_some(Event::Reset),
            _ if length > 0 => {
                self.read += length;
                self.allowance -= length;
                Some(Event::Bytes(self.said[self.read - length..self.read].to_vec()))
            }
            _ if self.read < self.said.len() => None,
            (_, Presence::Here) => None,
            (_, Presence::Gone) => Some(Event::Reset),
            (_, Presence::SentEof) => {
                self.reading = Reading::Over;
                Some(Event::Eof)
            }
        }
    }

    fn fail_write_if_gone(&mut self) {
        if self.presence == Presence::Gone {
            self.has_write_failed = true;
            self.set_reading(Reading::ToTheEnd);
        }
    }

    /// Whatever becomes of the bytes, they must be whole messages that this peer may be sent.
    pub(super) fn write(&mut self, bytes: &[u8], has_server_strayed: bool) {
        assert!(!matches!(self.state, State::Connecting(_)), "a write before the socket is open");
        assert!(!self.is_finished, "a write after Finish: {}", bytes.escape_ascii());
        self.written.extend_from_slice(bytes);
        while let Some(message) = self.next_message() {
            match &mut self.peer {
                Peer::Client(client) => client.hear(message, has_server_strayed),
                Peer::Server(server) => server.hear(message),
            }
        }
        self.fail_write_if_gone();
        self.is_blocked |= self.state == State::Open && !self.is_peer_reading && !self.has_write_failed;
    }

    fn next_message(&mut self) -> Option<Message> {
        // The answer to a request for encryption is one byte.
        while self.is_client() && !self.has_heard_message && self.written.get(self.framed) == Some(&b'N') {
            self.framed += 1;
        }
        let is_tagged = self.is_client() || self.has_heard_message;
        let (message, length) =
            decode(&self.written[self.framed..], is_tagged).expect("well-framed output")?;
        self.framed += length;
        self.has_heard_message = true;
        Some(message)
    }

    /// A relayed message may be cut short, but no error of the pooler's may stand in for its rest.
    pub(super) fn finish(&mut self) {
        self.is_finished = true;
        let tail = &self.written[self.framed.max(self.written.len().saturating_sub(256))..];
        assert!(!contains(tail, OWN_FATAL), "an error was written inside another message");
    }
}
