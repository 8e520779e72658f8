//! `session_state = observe`: what would have been carried or pinned.

use super::probe::{Carriage, carriage};
use super::requests::pin_of;
use crate::relay::{Relay, ServerSession};
use crate::sql::{Hint, Pin};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Feature {
    Setting,
    Listen,
    Pin(Pin),
}

impl Feature {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Setting => "setting",
            Self::Listen => "listen",
            Self::Pin(pin) => pin.label(),
        }
    }

    pub(crate) fn fate(self) -> &'static str {
        if matches!(self, Self::Pin(_)) { "pinned" } else { "carried" }
    }
}

impl Relay {
    pub(super) fn observe(&mut self, hint: &Hint, server: &ServerSession) {
        let feature = match (pin_of(hint, server), hint) {
            (Some((pin, true)), _) => Feature::Pin(pin),
            (_, Hint::Setting(name)) if matches!(carriage(name, &server.settings), Carriage::By(_)) => {
                Feature::Setting
            }
            (_, Hint::Listen(_)) => Feature::Listen,
            _ => return,
        };
        let state = self.state.get_or_insert_default();
        if !state.seen.contains(&feature) {
            state.seen.push(feature);
            state.untold += 1;
        }
    }

    /// Each is given once for a client.
    pub(crate) fn take_observed(&mut self) -> Option<Feature> {
        let state = self.state.as_mut()?;
        state.untold = state.untold.checked_sub(1)?;
        Some(state.seen[state.seen.len() - 1 - state.untold])
    }
}
