//! What the hints of a request lead to before it is passed on: a note, a subscription, or a refusal.

use super::changes::Change;
use super::channels::MAX_CHANNELS;
use super::probe::{Carriage, carriage};
use super::{Clearance, Place, State};
use crate::config::SessionState;
use crate::marks::{Mark, Marks};
use crate::mutant::planted;
use crate::relay::incoming::{Incoming, Mention};
use crate::relay::ledger::{Origin, Request, Serial};
use crate::relay::statements::{REFUSED_NAME, Treatment};
use crate::relay::upstream::Upstream;
use crate::relay::{Relay, ServerSession};
use crate::sql::{Effect, Hint, Pin, Step};
use crate::wire::{ErrorResponse, Reader, WireError, sqlstate};

/// Of the settings that follow one client.
const MAX_NAMES: usize = 512;
const MAX_NAME_BYTES: usize = 1024;

fn hints(steps: &[Step]) -> impl Iterator<Item = &Hint> + Clone {
    steps.iter().filter_map(|step| match &step.effect {
        Effect::Hint(hint) => Some(hint),
        _ => None,
    })
}

/// The pin that a hint calls for, and whether it surely does.
pub(super) fn pin_of(hint: &Hint, server: &ServerSession) -> Option<(Pin, bool)> {
    match hint {
        &Hint::Pin { pin, is_sure } => Some((pin, is_sure)),
        Hint::Setting(name) if matches!(carriage(name, &server.settings), Carriage::Impossible) => {
            Some((Pin::Setting, true))
        }
        _ => None,
    }
}

impl Relay {
    /// Puts the values of a Bind in place of the parameters that name a setting.
    pub(in crate::relay) fn bind_hints(steps: &mut [Step], bind: &Incoming<'_>, mention: &Mention<'_>) {
        for Step { effect, .. } in steps {
            let &mut Effect::Hint(Hint::BoundSetting(number)) = effect else { continue };
            *effect = Effect::Hint(match parameter(&bind.body[mention.at.end + 1..], number) {
                Ok(name) if name.len() <= MAX_NAME_BYTES => Hint::Setting(name.to_ascii_lowercase().into()),
                _ if bind.is_whole() => Hint::Setting(Box::default()),
                _ => Hint::Pin { pin: Pin::Setting, is_sure: false },
            });
        }
    }

    /// For a client with state, whose request is about to go out.
    pub(in crate::relay) fn note_request(
        &mut self,
        request: Request,
        message: &Incoming<'_>,
        server: &ServerSession,
    ) {
        let Some(state) = &mut self.state else { return };
        state.is_fenced = false;
        if request == Request::Close {
            [Pin::Cursor, Pin::Prepare].into_iter().for_each(|pin| state.recheck(pin));
        }
        self.note_savepoints(request, message, server);
    }

    /// For a Query or an Execute. `None` if it may go on, after which [`Self::note_hints`] is due.
    pub(in crate::relay) fn vet_hints(
        &mut self,
        request: Request,
        steps: &[Step],
        server: &mut ServerSession,
        marks: &mut Marks,
    ) -> Option<Treatment> {
        hints(steps).next().filter(|_| self.follows_state())?;
        let mut pins = hints(steps)
            .filter_map(|hint| pin_of(hint, server))
            .filter(|&(_, is_sure)| is_sure)
            .map(|(pin, _)| pin);
        let (mut pin, mut error) = (pins.next(), None);
        let channels: Vec<_> = hints(steps)
            .filter_map(|hint| if let Hint::Listen(channel) = hint { Some(channel.clone()) } else { None })
            .collect();
        if pin.is_none() && channels.is_empty() {
            return None;
        }
        let state = self.state.get_or_insert_default();
        let new = channels.iter().filter(|channel| !state.channels.enrolled.contains(*channel)).count();
        match state.clearance {
            _ if channels.is_empty() || state.hears_own_server() => {}
            _ if state.channels.enrolled.len() + new > MAX_CHANNELS
                || !state.channels.changes.has_room_for(steps.len()) =>
            {
                let message = format_args!("a client may listen to at most {MAX_CHANNELS} channels");
                error = Some(ErrorResponse::new(sqlstate::PROGRAM_LIMIT_EXCEEDED, message));
            }
            Clearance::Denied => pin = pin.or(Some(Pin::Listen)),
            Clearance::Granted if new == 0 => {}
            // What earlier requests notify must come ahead of the subscription's answer, to be known as older.
            _ if self.ledger.is_owed() => return Some(Treatment::Wait),
            _ => {
                state.clearance = Clearance::Wanted(channels);
                return Some(Treatment::Wait);
            }
        }
        let reserved = match error {
            Some(error) => Err(error),
            None => state.reserve(pin?, self.session_state, server),
        };
        let error = match reserved {
            Ok(true) => return None,
            Ok(false) => {
                // An answer must find the request as it was when it asked.
                if !self.ledger.is_owed() {
                    state.place = Place::Wanted;
                }
                return Some(Treatment::Wait);
            }
            Err(error) => error,
        };
        // What is still running may fail, and then the server skips this request by itself.
        if self.ledger.is_owed() {
            return Some(Treatment::Wait);
        }
        marks.hit(Mark::PinRefused);
        server.tally.pin_refusals += 1;
        let (mut upstream, mut reply) = (Upstream { ledger: &mut self.ledger, server, marks }, Vec::new());
        error.encode_error(&mut reply);
        (state.refusal, state.clearance, state.is_due) =
            (Some((upstream.describe(REFUSED_NAME), reply)), Clearance::None, true);
        if request == Request::Query {
            upstream.sync(Origin::Client);
        }
        Some(Treatment::Replaced)
    }

    /// For the request with this serial, which is on its way or about to be.
    pub(in crate::relay) fn note_hints(&mut self, serial: Serial, steps: &[Step], server: &ServerSession) {
        match self.session_state {
            SessionState::Off => {}
            SessionState::Observe => hints(steps).for_each(|hint| self.observe(hint, server)),
            SessionState::Follow | SessionState::Strict => {
                let is_cleared =
                    self.state.as_ref().is_some_and(|state| state.clearance == Clearance::Granted);
                hints(steps).for_each(|hint| self.follow_hint(serial, hint, is_cleared, server));
                let Some(state) = &mut self.state else { return };
                state.clearance = Clearance::None;
                for step in steps {
                    if let Effect::Reset { name, .. } = &step.effect {
                        state.reports.note_reset(name);
                    }
                }
            }
        }
    }

    fn follow_hint(&mut self, serial: Serial, hint: &Hint, is_cleared: bool, server: &ServerSession) {
        if let Hint::Setting(name) = hint {
            self.note_choice(name);
        }
        if let Some((pin, _)) = pin_of(hint, server) {
            return self.state.get_or_insert_default().suspect(pin);
        }
        match (hint, &mut self.state) {
            (Hint::Setting(name), state) if server.settings.follows_default(name) => {
                state.get_or_insert_default().reports.note_set(name)
            }
            (Hint::Setting(name), state) => {
                let Carriage::By(name) = carriage(name, &server.settings) else { return };
                let state = state.get_or_insert_default();
                state.doubt_settings();
                if state.names.len() + server.settings.unreported().count() >= MAX_NAMES {
                    state.suspect(Pin::Setting);
                } else if !(planted!(ForgetRole) && name == b"role") {
                    state.names.insert(name.into());
                }
            }
            (Hint::Listen(channel), Some(state))
                if is_cleared && state.channels.enrolled.contains(channel) =>
            {
                state.channels.changes.send(serial, Change::Listen(channel.clone()));
                (state.is_server_listening, state.is_due) = (true, true);
            }
            // It was too far into a long text to be subscribed to in time, or there was no shared connection.
            (Hint::Listen(_), state) => state.get_or_insert_default().suspect(Pin::Listen),
            (Hint::Unlisten(channel), Some(state)) if !state.channels.enrolled.is_empty() => {
                match state.channels.changes.has_room_for(1) {
                    true => state.channels.changes.send(serial, Change::Unlisten(channel.clone())),
                    false => state.suspect(Pin::Setting),
                }
            }
            (Hint::Unlock, Some(state)) => state.recheck(Pin::AdvisoryLock),
            _ => {}
        }
    }
}

impl State {
    /// Makes sure that the client may be pinned. Returns false if that is for another process to say.
    fn reserve(
        &mut self,
        pin: Pin,
        mode: SessionState,
        server: &ServerSession,
    ) -> Result<bool, ErrorResponse> {
        let feature = pin.in_words();
        if mode == SessionState::Strict {
            let message = format_args!(
                "{feature} would pin this client to its server, which session_state = strict forbids"
            );
            return Err(ErrorResponse::new(sqlstate::FEATURE_NOT_SUPPORTED, message));
        }
        let grant = match std::mem::take(&mut self.place) {
            Place::Answered(grant) => grant,
            _ => {
                self.is_due = true;
                let Some(grant) = server.pins.try_take() else { return Ok(false) };
                grant
            }
        };
        self.place = Place::Answered(Ok(grant.map_err(|max| {
            let message = format_args!(
                "{feature} would pin this client to its server, but {max} are pinned already (max_pinned_connections)"
            );
            ErrorResponse::new(sqlstate::CONFIGURATION_LIMIT_EXCEEDED, message)
        })?));
        Ok(true)
    }
}

/// `rest` is what follows the names in a Bind. NULL is empty.
fn parameter(rest: &[u8], number: u16) -> Result<&[u8], WireError> {
    let mut reader = Reader::new(rest);
    let count =
        |reader: &mut Reader<'_>| reader.bytes(2).map(|count| u16::from_be_bytes([count[0], count[1]]));
    let formats = count(&mut reader)?;
    reader.bytes(2 * usize::from(formats))?;
    let mut value = &[][..];
    for _ in 0..number.min(count(&mut reader)?) {
        let length = reader.u32()?;
        value = reader.bytes(if length == u32::MAX { 0 } else { length as usize })?;
    }
    Ok(value)
}
