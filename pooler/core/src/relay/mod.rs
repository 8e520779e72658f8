//! A client's conversation with whichever server it holds: what is forwarded, and what is still owed.
//!
//! The relay reads message headers and lets bodies stream. It belongs to the client and works with no server.

mod errand;
mod ledger;
mod pipe;
mod replies;
mod requests;
mod settings;
#[cfg(test)]
mod tests;

pub(crate) use errand::Errand;
pub(crate) use ledger::Backlog;
use ledger::Ledger;
use pipe::Stream;
pub(crate) use pipe::{Pipe, Sink};
pub(crate) use replies::ReplyStop;
pub(crate) use requests::RequestStop;
pub(crate) use settings::{Greeting, ServerSettings, Settings};

use crate::config::PoolMode;
use crate::mutant::planted;

/// The longest server message that is collected rather than streamed.
const MAX_COLLECTED_BYTES: u32 = 1 << 20;

#[derive(Debug)]
pub(crate) struct Relay {
    mode: PoolMode,
    ledger: Ledger,
    requests: Stream,
    replies: Stream,
    /// The client ran LISTEN in this checkout, so notifications are its own.
    listening: bool,
    /// The server's last message was an error, which may have been its last word.
    ends_in_error: bool,
    /// The request that is being refused may have been a BEGIN.
    has_lost_begin: bool,
    pub(crate) settings: Settings,
}

/// The state in which a client leaves its server.
#[derive(Debug)]
pub(crate) enum Remains {
    /// Between requests.
    Quiet { in_transaction: bool, tainted: bool },
    /// Anywhere else. Only closing is safe: a Sync would commit an open batch.
    Busy(Backlog),
}

impl Relay {
    pub(crate) fn new(mode: PoolMode, settings: Settings) -> Self {
        let (requests, replies) = Default::default();
        Self {
            mode,
            ledger: Ledger::default(),
            requests,
            replies,
            listening: false,
            ends_in_error: false,
            has_lost_begin: false,
            settings,
        }
    }

    #[inline]
    fn is_quiet(&self) -> bool {
        self.ledger.is_settled() && !self.requests.is_half_sent() && self.replies.is_between_messages()
    }

    /// The pool mode lets go of the server here.
    #[inline]
    pub(crate) fn can_release(&self) -> bool {
        self.mode != PoolMode::Session && self.is_quiet() && !self.ledger.in_transaction()
    }

    #[inline]
    pub(crate) fn finish_checkout(&mut self) -> Remains {
        let remains = match self.is_quiet() {
            true => {
                // A server that still listens would hand this client's notifications to the next listener.
                let subscribed =
                    self.listening && self.mode != PoolMode::Session && !planted!(LeakNotifications);
                let in_transaction = self.ledger.in_transaction();
                Remains::Quiet { in_transaction, tainted: self.ledger.finish_checkout() || subscribed }
            }
            false => Remains::Busy(self.backlog()),
        };
        self.listening = false;
        remains
    }

    pub(crate) fn backlog(&self) -> Backlog {
        self.ledger.backlog()
    }

    /// There is something that a cancel could stop.
    pub(crate) fn is_owed(&self) -> bool {
        self.ledger.is_owed()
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
