//! A client's conversation with whichever server it holds: what is forwarded, and what is still owed.
//!
//! The relay reads message headers and lets bodies stream. It belongs to the client and works with no server.

mod errand;
mod incoming;
mod ledger;
mod moving;
mod pipe;
mod read_only;
mod replies;
mod requests;
mod restore;
mod settings;
mod state;
mod statements;
#[cfg(test)]
mod tests;
mod treatment;
mod upstream;
mod watch;
mod without_server;

pub(crate) use errand::Errand;
pub(crate) use ledger::Backlog;
use ledger::Ledger;
use pipe::Stream;
pub(crate) use pipe::{Pipe, Sink};
pub(crate) use replies::ReplyStop;
pub(crate) use requests::RequestStop;
pub(crate) use settings::{Greeting, ServerSettings, Settings};
use state::State;
pub(crate) use state::{Channel, Feature, Grant, Notification, PinGauge, Pins, Probe, Slot, Subscription};
use statements::Statements;
pub(crate) use statements::{Allowance, Interner, ServerStatements};
pub(crate) use upstream::{ServerSession, Tally};
use watch::Watch;

use crate::config::{Config, PoolMode, SessionState};
use crate::mutant::planted;
use crate::wire::{HEADER_BYTES, Header, WireError};

/// The longest server message that is collected rather than streamed.
const MAX_COLLECTED_BYTES: u32 = 1 << 20;

#[derive(Debug)]
pub(crate) struct Relay {
    /// These three stay as they were at the login: the client's state is where they have put it.
    mode: PoolMode,
    statements_follow: bool,
    session_state: SessionState,
    max_message_bytes: u32,
    refuses_queries: bool,
    ledger: Ledger,
    requests: Stream,
    replies: Stream,
    /// The client ran LISTEN in this checkout, so notifications are its own.
    listening: bool,
    /// The server's last message was an error, which may have been its last word.
    ends_in_error: bool,
    /// The request that is being refused may have been a BEGIN.
    has_lost_begin: bool,
    read_only: read_only::ReadOnly,
    /// As the client believes them to be.
    pub(crate) settings: Settings,
    /// As they were in its greeting, and as RESET leaves them.
    startup: Settings,
    /// Only for a client that has used the extended protocol where statements follow it.
    statements: Option<Box<Statements>>,
    watch: Option<Box<Watch>>,
    pub(crate) state: Option<Box<State>>,
}

/// The state in which a client leaves its server.
#[derive(Debug)]
pub(crate) enum Remains {
    /// Between requests.
    /// A server that is `soiled` has state of the client's that no replay would undo.
    Quiet { in_transaction: bool, tainted: bool, soiled: bool },
    /// Anywhere else. Only closing is safe: a Sync would commit an open batch.
    Busy(Backlog),
}

impl Relay {
    pub(crate) fn new(
        mode: PoolMode,
        session_state: SessionState,
        settings: Settings,
        config: &Config,
    ) -> Self {
        let (requests, replies) = Default::default();
        let mut relay = Self {
            mode,
            statements_follow: mode != PoolMode::Session && config.max_prepared_statements > 0,
            max_message_bytes: 0,
            refuses_queries: config.disable_pqexec,
            ledger: Ledger::default(),
            requests,
            replies,
            listening: false,
            ends_in_error: false,
            has_lost_begin: false,
            read_only: Default::default(),
            startup: settings.clone(),
            settings,
            statements: None,
            watch: None,
            state: None,
            session_state: if mode == PoolMode::Session { SessionState::Off } else { session_state },
        };
        relay.configure(config);
        relay
    }

    pub(crate) fn configure(&mut self, config: &Config) {
        self.max_message_bytes = if config.max_packet_size == 0 { u32::MAX } else { config.max_packet_size };
    }

    #[inline]
    fn check_length(&self, header: Header) -> Result<(), WireError> {
        let is_within = header.body_len + HEADER_BYTES as u32 <= self.max_message_bytes;
        if is_within { Ok(()) } else { Err(WireError::AboveMaxPacketSize(header.tag)) }
    }

    pub(crate) fn mode(&self) -> PoolMode {
        self.mode
    }

    #[inline]
    pub(crate) fn is_for_session(&self) -> bool {
        self.mode == PoolMode::Session
    }

    pub(crate) fn prepared_statements(&self) -> usize {
        self.statements.as_ref().map_or(0, |statements| statements.len())
    }

    /// The client is being told its present settings in its greeting.
    pub(crate) fn fix_startup_values(&mut self) {
        self.startup = self.settings.clone();
    }

    #[inline]
    pub(crate) fn begin_checkout(&mut self, server: &mut ServerSession) {
        if let Some(statements) = &mut self.statements {
            statements.begin_checkout(&server.statements);
        }
        server.statements.change_hands();
        server.skips_hints = self.session_state == SessionState::Off;
        self.ledger.borrow_room(&mut server.ledger_room);
    }

    /// After `finish_checkout`.
    #[inline]
    pub(crate) fn return_room(&mut self, server: &mut ServerSession) {
        self.ledger.return_room(&mut server.ledger_room);
    }

    #[inline]
    fn is_quiet(&self) -> bool {
        self.ledger.is_settled() && !self.requests.is_half_sent() && self.replies.is_between_messages()
    }

    /// The pool mode lets go of the server here, unless a probe finds a pin.
    #[inline]
    pub(crate) fn can_release(&self) -> bool {
        self.mode != PoolMode::Session
            && self.is_at_rest()
            && self.state.as_ref().is_none_or(|state| !state.holds_server())
    }

    /// A transaction block or a batch is open on the server.
    #[inline]
    pub(crate) fn has_work_open(&self) -> bool {
        self.ledger.in_transaction() || !self.ledger.is_settled()
    }

    /// The server is at rest in the middle of what the client takes for one request.
    pub(crate) fn has_split_batch(&self) -> bool {
        self.ledger.has_split_batch
    }

    /// Between requests, and outside any transaction.
    #[inline]
    pub(crate) fn is_at_rest(&self) -> bool {
        self.is_quiet() && !self.ledger.in_transaction()
    }

    #[inline]
    pub(crate) fn finish_checkout(&mut self) -> Remains {
        let remains = match self.is_quiet() {
            true => {
                // A server that still listens would hand this client's notifications to the next listener.
                let subscribed =
                    self.listening && self.mode != PoolMode::Session && !planted!(LeakNotifications);
                let in_transaction = self.ledger.in_transaction();
                let soiled = self.state.as_ref().is_some_and(|state| state.has_soiled_server());
                // No command unloads a library.
                let tainted =
                    self.ledger.finish_checkout() || subscribed || self.pins().has(crate::sql::Pin::Load);
                Remains::Quiet { in_transaction, tainted, soiled }
            }
            false => Remains::Busy(self.backlog()),
        };
        self.listening = false;
        if let Some(statements) = &mut self.statements {
            statements.finish_checkout();
        }
        remains
    }

    pub(crate) fn backlog(&self) -> Backlog {
        self.ledger.backlog()
    }

    /// There is something that a cancel could stop.
    #[inline]
    pub(crate) fn is_owed(&self) -> bool {
        self.ledger.is_owed()
    }

    /// Applies a cancel to a request that waits for its statement, which no server could cancel yet. Returns
    /// whether there was one.
    pub(crate) fn cancel_held_request(&mut self) -> bool {
        !self.ledger.awaits_ready()
            && self.statements.as_mut().is_some_and(|statements| statements.cancel_fetch())
    }

    /// How much input must be held before the next message can go on, if that is more than usual.
    #[inline]
    pub(crate) fn collecting(&self) -> usize {
        self.statements.as_ref().map_or(0, |statements| statements.collecting())
    }

    /// The server will finish a request even if the client sends nothing more.
    pub(crate) fn awaits_ready(&self) -> bool {
        self.ledger.awaits_ready()
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.ledger.is_full()
    }

    /// An error of our own would land neither inside another message nor behind the server's own.
    pub(crate) fn can_interject(&self) -> bool {
        !self.replies.is_half_sent() && !self.ends_in_error
    }
}
