//! Taking what a client has left in its session to another process.

use std::sync::Arc;

use super::{Clearance, Grant, Notification, Pins, Place, Slot, State};
use crate::handover::records;
use crate::relay::Relay;

impl Relay {
    /// Whether its next request needs a place under `max_pinned_connections` from the process that is in charge.
    /// It is answered by [`Self::answer_place`].
    pub(crate) fn take_wish_for_place(&mut self) -> bool {
        let state = self.state.as_mut().filter(|state| matches!(state.place, Place::Wanted));
        state.map(|state| state.place = Place::Awaited).is_some()
    }

    /// Returns whether it was awaited.
    pub(crate) fn answer_place(&mut self, grant: Grant) -> bool {
        let state = self.state.as_mut().filter(|state| matches!(state.place, Place::Awaited));
        state.map(|state| state.place = Place::Answered(grant)).is_some()
    }

    /// For a client that is leaving the process.
    pub(crate) fn take_slot(&mut self) -> Option<Slot> {
        let Place::Answered(grant) = std::mem::take(&mut self.state.as_mut()?.place) else { return None };
        grant.ok()
    }
}

impl State {
    pub(in crate::relay) fn can_move(&self) -> bool {
        self.clearance == Clearance::None
            && !self.is_ready_held
            && self.refusal.is_none()
            && self.channels.is_settled()
    }

    pub(in crate::relay) fn is_settled_pin(&self) -> bool {
        !self.pins.is_empty() && !self.is_due
    }

    pub(in crate::relay) fn into_record(self) -> records::State {
        let [pins, suspected] = [self.pins, self.suspected].map(|pins| pins.iter().map(Into::into).collect());
        let (channels, backlog) = self.channels.into_parts();
        records::State {
            pins,
            suspected,
            names: self.names.into_iter().map(Into::into).collect(),
            are_settings_in_doubt: self.are_settings_in_doubt,
            has_reset: self.has_reset,
            is_server_listening: self.is_server_listening,
            channels: channels.into_iter().map(Into::into).collect(),
            backlog: backlog.iter().map(|held| (held.channel.to_vec(), held.bytes.to_vec())).collect(),
        }
    }

    /// Only its channels count if it has no slot, for want of a server or of a pin.
    pub(in crate::relay) fn restore(record: records::State, slot: Option<Slot>) -> Box<Self> {
        let mut state = Box::<Self>::default();
        state.channels.resume(record.channels.into_iter().map(Into::into).collect());
        for (channel, bytes) in record.backlog {
            state.channels.hold(&Arc::new(Notification {
                channel: channel.into(),
                bytes: bytes.into(),
                number: u64::MAX,
            }));
        }
        if let Some(slot) = slot {
            [state.pins, state.suspected] = [record.pins, record.suspected].map(|list| {
                let mut pins = Pins::default();
                list.into_iter().for_each(|pin| pins.set(pin.into(), true));
                pins
            });
            state.names =
                record.names.into_iter().filter(|name| !name.contains(&0)).map(Into::into).collect();
            (state.are_settings_in_doubt, state.has_reset) = (record.are_settings_in_doubt, record.has_reset);
            (state.is_server_listening, state.place) =
                (record.is_server_listening, Place::Answered(Ok(slot)));
        }
        state
    }
}
