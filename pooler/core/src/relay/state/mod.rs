//! What a client leaves in its session, where servers are shared: settings, channels, and what pins it.
//!
//! Its requests give hints. Once it is between transactions, a [`Probe`] asks the server what has come of them,
//! so rollbacks and savepoints need no following. The server is released only after that.

mod changes;
mod channels;
mod listening;
mod moving;
mod observing;
mod pins;
mod probe;
mod reports;
mod requests;

use std::collections::BTreeSet;

pub(crate) use channels::{Channel, Channels, Notification};
pub(crate) use listening::Subscription;
pub(crate) use observing::Feature;
pub(crate) use pins::{Grant, PinGauge, Pins, Slot};
pub(crate) use probe::Probe;
use reports::Reports;

use super::incoming::text_of;
use super::ledger::Serial;
use super::{Relay, ServerSession};
use crate::config::SessionState;
use crate::mutant::planted;
use crate::sql::Pin;
use crate::wire::ErrorResponse;

/// A client has none until its first hint.
#[derive(Debug, Default)]
pub(crate) struct State {
    /// Settings that it may have changed. They are kept for as long as it is pinned, since a statement that it has
    /// prepared there may change them at any time.
    names: BTreeSet<Box<[u8]>>,
    are_settings_in_doubt: bool,
    has_reset: bool,
    reports: Reports,
    /// What it may have gained or lost since the last probe.
    suspected: Pins,
    pub(crate) pins: Pins,
    place: Place,
    /// Its server has run a `LISTEN` that the shared connection stands in for.
    is_server_listening: bool,
    /// Something has happened since it was last between transactions.
    is_due: bool,
    pub(crate) channels: Channels,
    clearance: Clearance,
    /// All notifications that are older than its next request have come.
    is_fenced: bool,
    /// Its ReadyForQuery waits for the notifications that are older, or has waited and may go.
    is_ready_held: bool,
    has_caught_up: bool,
    /// The request that we have made fail, and the error that the client gets in place of the server's.
    refusal: Option<(Serial, Vec<u8>)>,
    /// What it has used, and the part of that which its worker has not been told.
    seen: Vec<Feature>,
    untold: usize,
}

/// Of the next request, with the shared connection.
#[derive(Debug, Default, PartialEq, Eq)]
enum Clearance {
    #[default]
    None,
    Wanted(Vec<Channel>),
    Awaited,
    Granted,
    Denied,
}

impl Clearance {
    fn is_pending(&self) -> bool {
        matches!(self, Self::Wanted(_) | Self::Awaited)
    }
}

/// Under `max_pinned_connections`. It has to be asked for only in a process that has been replaced.
#[derive(Debug, Default)]
enum Place {
    #[default]
    None,
    Wanted,
    Awaited,
    Answered(Grant),
}

impl Place {
    fn is_pending(&self) -> bool {
        matches!(self, Self::Wanted | Self::Awaited)
    }

    fn is_held(&self) -> bool {
        matches!(self, Self::Answered(Ok(_)))
    }
}

impl State {
    /// Its next request waits for an answer that is not the server's.
    #[inline]
    fn is_asking(&self) -> bool {
        self.clearance.is_pending() || self.place.is_pending()
    }

    /// The client keeps its server, with nothing to find out.
    #[inline]
    pub(super) fn holds_server(&self) -> bool {
        self.is_asking() || (!self.pins.is_empty() && !self.is_due)
    }

    /// The server may have something of the client's that no replay would undo.
    pub(super) fn has_soiled_server(&self) -> bool {
        !self.pins.is_empty()
            || !self.suspected.is_empty()
            || !self.names.is_empty()
            || self.is_server_listening
    }

    pub(crate) fn hears_own_server(&self) -> bool {
        self.pins.has(Pin::Listen) || self.suspected.has(Pin::Listen)
    }

    /// Whether a notification of its own server is for the client, and does not come by the shared connection too.
    pub(crate) fn hears_only_here(&self, notification: &[u8]) -> bool {
        self.hears_own_server() && !self.channels.includes(text_of(notification.get(4..).unwrap_or_default()))
    }

    pub(super) fn is_server_listening(&self) -> bool {
        self.is_server_listening
    }

    fn suspect(&mut self, pin: Pin) {
        self.suspected.set(pin, true);
        self.is_due = true;
    }

    fn recheck(&mut self, pin: Pin) {
        if self.pins.has(pin) {
            self.suspect(pin);
            // An `EXECUTE` does not say what it does.
            if pin == Pin::Prepare {
                [Pin::AdvisoryLock, Pin::Temporary].into_iter().for_each(|pin| self.suspect(pin));
            }
        }
    }

    fn doubt_settings(&mut self) {
        (self.are_settings_in_doubt, self.is_due) = (true, true);
    }

    fn is_unused(&self) -> bool {
        !self.has_soiled_server()
            && self.channels.is_unused()
            && self.refusal.is_none()
            && self.seen.is_empty()
    }
}

impl Relay {
    #[inline]
    pub(crate) fn follows_state(&self) -> bool {
        matches!(self.session_state, SessionState::Follow | SessionState::Strict)
    }

    #[inline]
    pub(crate) fn pins(&self) -> Pins {
        self.state.as_ref().map_or(Pins::default(), |state| state.pins)
    }

    /// Takes in the tag of a command of the client's.
    #[inline]
    pub(super) fn note_tag(&mut self, serial: Serial, command: &[u8], server: &ServerSession) {
        let is_telling = matches!(command, b"RESET" | b"DISCARD ALL" | b"DO" | b"LOAD" | b"LISTEN");
        if (is_telling || self.state.is_some()) && self.follows_state() {
            self.follow_tag(serial, command, server);
        }
    }

    fn follow_tag(&mut self, serial: Serial, command: &[u8], server: &ServerSession) {
        let has_own_settings = self.settings != self.startup;
        if self.state.is_none() && matches!(command, b"RESET" | b"DISCARD ALL") && !has_own_settings {
            return;
        }
        let state = self.state.get_or_insert_default();
        let was_foreseen = state.channels.completed(serial, command);
        state.is_due |= state.channels.has_surplus();
        match command {
            b"LISTEN" if was_foreseen => (state.is_server_listening, state.is_due) = (true, true),
            b"LISTEN" => state.suspect(Pin::Listen),
            b"UNLISTEN" => state.recheck(Pin::Listen),
            b"LOAD" => {
                state.pins.set(Pin::Load, true);
                state.is_due = true;
            }
            // It may run SQL that it has put together itself.
            b"DO" => {
                [Pin::AdvisoryLock, Pin::Temporary].into_iter().for_each(|pin| state.suspect(pin));
                let likely = [&b"role"[..], b"search_path"].into_iter();
                state.names.extend(likely.filter(|name| !server.settings.is_reported(name)).map(Box::from));
                state.has_reset = true;
                state.doubt_settings();
            }
            b"RESET" | b"DISCARD ALL" => {
                if has_own_settings || !state.names.is_empty() {
                    // A startup value that the client had given up, as with `SET ROLE NONE`, may be back.
                    let startup = self.startup.iter().map(|(name, _)| name);
                    state
                        .names
                        .extend(startup.filter(|name| !server.settings.is_reported(name)).map(Box::from));
                    state.has_reset = true;
                    state.doubt_settings();
                }
                if command == b"DISCARD ALL" {
                    state.pins.iter().for_each(|pin| state.suspect(pin));
                    // With requests behind it, the suspicion may be one of theirs.
                    if !self.ledger.has_requests_after(serial) {
                        state.pins.set(Pin::Setting, false);
                        state.suspected.set(Pin::Setting, false);
                    }
                }
            }
            _ if command.starts_with(b"DROP") || command.starts_with(b"DISCARD") => {
                state.recheck(Pin::Temporary)
            }
            _ if command.starts_with(b"CLOSE") => state.recheck(Pin::Cursor),
            _ if command.starts_with(b"DEALLOCATE") => state.recheck(Pin::Prepare),
            _ => {}
        }
    }

    /// The values that we hold are in the old encoding.
    pub(super) fn note_new_encoding(&mut self, server: &ServerSession) {
        if self.follows_state() && server.settings.has_foreign_values() {
            self.state.get_or_insert_default().doubt_settings();
        }
    }

    /// For a ParameterStatus that the server's settings have not taken in yet.
    pub(super) fn note_report(&mut self, body: &[u8], server: &ServerSession) {
        let name = text_of(body).to_ascii_lowercase();
        if self.follows_state() && server.settings.follows_default(&name) {
            let state = self.state.get_or_insert_default();
            state.reports.note_report(&name, &server.settings);
            state.is_due = true;
        }
    }

    /// Takes in a ReadyForQuery.
    pub(super) fn note_ready(&mut self) {
        let Some(state) = &mut self.state else { return };
        state.has_caught_up = false;
        state.refusal.take_if(|(serial, _)| *serial < self.ledger.first_serial());
        if !self.ledger.in_transaction() {
            state.channels.idle(self.ledger.first_serial());
            state.is_due |= state.channels.has_surplus();
        }
    }

    pub(super) fn may_be_loading(&self) -> bool {
        self.state.as_ref().is_some_and(|state| state.suspected.has(Pin::Load))
    }

    /// For the error of a Query. If it is the commit's, a `LOAD` may have run without its tag, and no probe can tell.
    pub(super) fn note_failed_load(&mut self, error: &[u8]) {
        // A deferred constraint, or a serialization failure.
        if matches!(ErrorResponse::parse(error).field(b'C'), [b'2', b'3', ..] | [b'4', b'0', ..]) {
            self.state.iter_mut().for_each(|state| state.pins.set(Pin::Load, true));
        }
    }

    /// Takes in an error. Returns what the client gets in its place, if we have provoked it.
    pub(super) fn note_error(&mut self, failed: Serial) -> Option<Vec<u8>> {
        let state = self.state.as_mut()?;
        state.channels.changes.fail();
        // No rollback undoes a CLOSE or a DEALLOCATE, and a commit that fails swallows the tag of a Query's last command.
        [Pin::Cursor, Pin::Prepare].into_iter().for_each(|pin| state.recheck(pin));
        state.refusal.take_if(|(serial, _)| *serial == failed).map(|(_, error)| error)
    }

    /// For a client that has state and is between transactions. Unless the probe is empty, it must be run and
    /// its outcome given to [`Self::finish_probe`]. If it is, that takes an empty outcome.
    pub(crate) fn begin_probe(&self, server: &ServerSession) -> Probe {
        let Some(state) = self.state.as_ref().filter(|state| state.is_due) else { return Probe::default() };
        // The last look before a pin ends takes in all that may have happened under it.
        let is_in_doubt = state.are_settings_in_doubt || !state.names.is_empty();
        let names = Some(&state.names).filter(|_| is_in_doubt && !planted!(SkipProbe));
        let unlistens = state.is_server_listening && !state.hears_own_server();
        let unexplained = state.reports.unexplained(state.has_reset, &server.settings);
        Probe::new(names, state.has_reset, state.suspected, unlistens, &server.settings)
            .with_reported(unexplained)
    }

    /// `found` is `None` if the probe has failed. Afterwards the client is pinned, or its server is free of it.
    pub(crate) fn finish_probe(&mut self, probe: &Probe, found: Option<Pins>, server: &ServerSession) {
        let Some(state) = &mut self.state else { return };
        (state.is_due, state.clearance) = (false, Clearance::None);
        state.pins.set(Pin::FailedProbe, found.is_none() && !planted!(ReleaseAfterFailedProbe));
        state.pins.set(Pin::Setting, state.pins.has(Pin::Setting) || state.suspected.has(Pin::Setting));
        if let Some(found) = found {
            probe.pins.iter().for_each(|pin| state.pins.set(pin, found.has(pin) && !planted!(NeverPin)));
            state.is_server_listening &= state.pins.has(Pin::Listen);
            (state.suspected, state.are_settings_in_doubt, state.has_reset) = (Pins::default(), false, false);
            self.settings = server.settings.applied().clone();
        }
        state.reports = Reports::default();
        if state.pins.is_empty() {
            state.names.clear();
            (state.place, state.suspected) = (Place::None, Pins::default());
        } else if !state.place.is_held() {
            state.place = Place::Answered(Ok(server.pins.take()));
        }
    }

    /// For a setting that a server has refused to take. Returns whether the client can do without it.
    ///
    /// Where its library is not loaded, an extension's setting reads as empty once it is reset or rolled back.
    pub(crate) fn drop_blank_setting(&mut self, name: &[u8]) -> bool {
        let is_blank =
            name.contains(&b'.') && self.settings.get(name) == Some(b"") && self.startup.get(name).is_none();
        if is_blank {
            self.settings = self.settings.with(name, None);
        }
        is_blank
    }

    /// Lets go of a state that holds nothing.
    pub(crate) fn tidy_state(&mut self) {
        self.state.take_if(|state| state.is_unused());
    }
}
