//! Taking what a client has left in its session to another process.

use std::sync::Arc;

use super::{Clearance, Notification, PinGauge, Pins, State};
use crate::handover::records;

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

    /// Only its channels count if it has no server.
    pub(in crate::relay) fn restore(record: records::State, gauge: Option<&Arc<PinGauge>>) -> Box<Self> {
        let mut state = Box::<Self>::default();
        state.channels.resume(record.channels.into_iter().map(Into::into).collect());
        for (channel, bytes) in record.backlog {
            state.channels.hold(&Arc::new(Notification {
                channel: channel.into(),
                bytes: bytes.into(),
                number: u64::MAX,
            }));
        }
        if let Some(gauge) = gauge.filter(|_| !record.pins.is_empty()) {
            [state.pins, state.suspected] = [record.pins, record.suspected].map(|list| {
                let mut pins = Pins::default();
                list.into_iter().for_each(|pin| pins.set(pin.into(), true));
                pins
            });
            state.names =
                record.names.into_iter().filter(|name| !name.contains(&0)).map(Into::into).collect();
            (state.are_settings_in_doubt, state.has_reset) = (record.are_settings_in_doubt, record.has_reset);
            (state.is_server_listening, state.slot) = (record.is_server_listening, Some(gauge.take()));
        }
        state
    }
}
