//! What a client may be pinned for, and how it is made to let go.
//!
//! It is asked what it has, and gives up just that. So a pin that outlasts its cause leaves the next client waiting.

use crate::conversation::Request;
use crate::session::Exchange;
use crate::state::{COMPUTED_NAME, PINS};

/// For each kind in [`PINS`], what ends it whatever the role and the number of objects.
pub(crate) const SURE_ENDS: [&str; 4] =
    ["select pg_advisory_unlock_all()", "discard temp", "close held", "deallocate q"];

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pin {
    #[default]
    None,
    /// The server can say whether it has one.
    Possible,
    UntilDiscard,
    UntilLeaving,
}

impl Pin {
    pub(crate) fn after(exchange: &Exchange) -> Self {
        let mut makers = PINS.iter().flat_map(|[makers, users, _]| makers.iter().chain(*users));
        // It counts even if the server skips it.
        let prepares = matches!(&exchange.request, Request::Parse(_, text, _) if text == COMPUTED_NAME);
        if exchange.completes("LOAD") {
            Self::UntilLeaving
        } else if prepares || exchange.text.contains(COMPUTED_NAME) {
            Self::UntilDiscard
        } else if makers.any(|maker| exchange.text.contains(maker)) {
            Self::Possible
        } else {
            Self::None
        }
    }
}
