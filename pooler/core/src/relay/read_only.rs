//! A primary that a reload has made read-only reports that as if its client had. It must not follow the client to
//! the next primary.

use super::settings::DEFAULT_READ_ONLY;
use super::{Greeting, Relay, Settings};
use crate::wire::encode;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ReadOnly {
    /// The client has not been seen to ask for it.
    #[default]
    Unasked,
    /// Nor has it, and its pool has left such a primary.
    InDoubt,
    /// It may have set it.
    Chosen,
}

impl Relay {
    /// For each setting that the client sets.
    pub(crate) fn note_choice(&mut self, name: &[u8]) {
        if name == DEFAULT_READ_ONLY {
            self.read_only = ReadOnly::Chosen;
        }
    }

    pub(crate) fn doubt_read_only(&mut self) {
        if self.read_only == ReadOnly::Unasked {
            self.read_only = ReadOnly::InDoubt;
        }
    }

    #[inline]
    pub(crate) fn is_read_only_in_doubt(&self) -> bool {
        self.read_only == ReadOnly::InDoubt
    }

    /// Ahead of the replay on a server with this greeting. `out` leads to the client.
    pub(crate) fn shed_read_only(&mut self, greeting: &Greeting, out: &mut Vec<u8>) {
        self.read_only = ReadOnly::Unasked;
        // It may have been told "on" without its settings having that, if a probe has put it down to the server.
        if greeting.get(DEFAULT_READ_ONLY) == Some(b"off") {
            // What `connect_query` has set would not outlast a reset.
            let fresh = greeting.settings_for(&Settings::default());
            self.settings = self.settings.with(DEFAULT_READ_ONLY, fresh.get(DEFAULT_READ_ONLY));
            self.startup = self.startup.with(DEFAULT_READ_ONLY, fresh.get(DEFAULT_READ_ONLY));
            encode::parameter_status(out, "default_transaction_read_only", b"off");
        }
    }
}
