//! Keeping a listener's conversation in step with its pool's shared connection.

use super::Clearance;
use super::channels::Channel;
use crate::mutant::planted;
use crate::relay::incoming::{Incoming, text_of};
use crate::relay::ledger::Request;
use crate::relay::{Relay, ServerSession};
use crate::sql;

/// What a client waits for from its pool's shared connection. With no channel, it waits until all notifications
/// that have been sent so far have come.
#[derive(Debug)]
pub(crate) struct Subscription {
    pub(crate) channels: Vec<Channel>,
    pub(crate) encoding: Box<[u8]>,
    /// It listens there already, and the names read the same in any encoding that it may have changed to.
    pub(crate) fits_any_encoding: bool,
}

impl Relay {
    /// A notification that is older than the commit of a `LISTEN` is not for its client. So while that commit may
    /// be the next request, the request waits until all older ones have come.
    pub(in crate::relay) fn is_held_by_state(&mut self) -> bool {
        let Some(state) = &mut self.state else { return false };
        if state.clearance == Clearance::None
            && !self.ledger.is_owed()
            && state.channels.is_tentative()
            && !state.is_fenced
        {
            state.clearance = Clearance::Wanted(Vec::new());
        }
        state.is_asking()
    }

    /// PostgreSQL sends what was notified up to the end of a transaction ahead of that ReadyForQuery, and drivers
    /// that poll rely on it. So the last one that is owed waits, and no request goes out meanwhile.
    pub(in crate::relay) fn holds_ready(&mut self) -> bool {
        let Some(state) = &mut self.state else { return false };
        if state.channels.is_connected
            && state.clearance == Clearance::None
            && !state.has_caught_up
            && self.ledger.owes_only_ready()
            && self.requests.is_between_messages()
            && !planted!(ReadyAheadOfNotifications)
        {
            (state.clearance, state.is_ready_held) = (Clearance::Wanted(Vec::new()), true);
        }
        state.is_ready_held
    }

    /// For just ahead of a ReadyForQuery that the ledger has taken in.
    pub(in crate::relay) fn deliver_before_ready(&mut self, out: &mut Vec<u8>) {
        if self.ledger.is_settled() && !self.ledger.in_transaction() {
            self.state.iter_mut().for_each(|state| state.channels.deliver(out));
        }
    }

    #[inline]
    pub(crate) fn has_notifications(&self) -> bool {
        self.state.as_ref().is_some_and(|state| state.channels.has_backlog())
    }

    /// Reads the savepoints of a request that is about to go out. They matter only behind a change of channels.
    pub(in crate::relay) fn note_savepoints(
        &mut self,
        request: Request,
        message: &Incoming<'_>,
        server: &ServerSession,
    ) {
        let Some(state) = &mut self.state else { return };
        let (changes, serial) = (&mut state.channels.changes, self.ledger.next_serial());
        let is_telling = !changes.is_empty() && message.is_whole();
        let read = |bytes: &[u8]| match is_telling {
            true => sql::turns(text_of(bytes), server.settings.dialect()),
            false => Vec::new(),
        };
        match (request, message.statement()) {
            (Request::Query, _) => changes.send_turns(serial, read(message.body)),
            (Request::Parse, Some(mention)) if mention.name.is_empty() => {
                changes.parsed = read(message.definition(&mention)).pop()
            }
            (Request::Bind, Some(mention)) => {
                let turn = match (mention.name, &self.statements) {
                    (b"", _) => changes.parsed.clone(),
                    (name, Some(statements)) => read(statements.text_of(name)).pop(),
                    (_, None) => None,
                };
                changes.bound = turn.map(|turn| (message.portal().into(), turn));
            }
            (Request::Execute, _) => {
                let bound = changes.bound.take_if(|(portal, _)| **portal == *message.portal());
                changes.send_turns(serial, bound.into_iter().map(|(_, turn)| turn).collect());
            }
            _ => {}
        }
    }

    /// It is answered by [`Self::answer_subscription`].
    pub(crate) fn take_subscription(&mut self, server: &ServerSession) -> Option<Subscription> {
        let state = self.state.as_mut()?;
        let Clearance::Wanted(channels) = &mut state.clearance else { return None };
        let channels = std::mem::take(channels);
        state.clearance = Clearance::Awaited;
        let fits_any_encoding =
            state.channels.is_connected && channels.iter().all(|channel| channel.is_ascii());
        Some(Subscription { channels, encoding: server.settings.wire_encoding().into(), fits_any_encoding })
    }

    pub(crate) fn answer_subscription(&mut self, is_granted: bool, had_channels: bool) {
        let Some(state) = self.state.as_mut().filter(|state| state.clearance == Clearance::Awaited) else {
            return;
        };
        state.clearance = match (had_channels, is_granted) {
            (false, _) => Clearance::None,
            (true, true) => Clearance::Granted,
            (true, false) => Clearance::Denied,
        };
        state.channels.is_connected |= is_granted && had_channels;
        state.is_due |= had_channels;
        state.has_caught_up = std::mem::take(&mut state.is_ready_held);
        state.is_fenced = !self.ledger.is_owed();
        if state.is_fenced {
            state.channels.drop_premature();
        }
    }
}
