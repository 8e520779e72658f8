//! What the model tells checkers about what it saw and did.

use std::fmt;
use std::rc::Rc;

use super::{Holdings, SessionId, Settings};

/// Who sent a statement. It reads `c12 r34` in comments, rows, notices and errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag {
    pub client: u32,
    pub request: u32,
}

impl Tag {
    /// The first tag anywhere in `text`.
    pub fn find(text: &str) -> Option<Self> {
        text.match_indices('c').find_map(|(at, _)| Some(Self::split(&text[at..])?.0))
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        Self::split(text).and_then(|(tag, rest)| rest.is_empty().then_some(tag))
    }

    fn split(text: &str) -> Option<(Self, &str)> {
        fn number(text: &str) -> Option<(u32, &str)> {
            let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
            Some((digits.parse().ok()?, rest))
        }
        let (client, rest) = number(text.strip_prefix('c')?)?;
        let (request, rest) = number(rest.strip_prefix(" r")?)?;
        Some((Self { client, request }, rest))
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "c{} r{}", self.client, self.request)
    }
}

/// A `tag` of `None` is a statement without one: the pooler's own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    LoggedIn {
        session: SessionId,
        user: Rc<str>,
        database: Rc<str>,
        is_replication: bool,
        settings: Settings,
    },
    /// `auth_query` has read this user's row, or found none.
    LookedUp {
        session: SessionId,
        user: Rc<str>,
    },
    /// A named statement was stored. The backend now has this many in all, and this many that are a
    /// [`Template`](super::Template), with this much text.
    Prepared {
        session: SessionId,
        named: usize,
        templates: usize,
        bytes: usize,
    },
    /// What is bound to the backend has changed. It comes before the next `Started` or `Finished`.
    Holds {
        session: SessionId,
        holdings: Holdings,
    },
    /// A LISTEN, UNLISTEN or DISCARD ALL has committed. `None` means all channels.
    Subscribed {
        tag: Tag,
        channel: Option<Rc<str>>,
        is_on: bool,
    },
    /// A NOTIFY has committed, behind all that its transaction did to its channels.
    Notified {
        session: SessionId,
        channel: Rc<str>,
        payload: Rc<str>,
    },
    /// Comes once for every accepted connection, cancels and failed logins included.
    Gone {
        session: SessionId,
    },
    /// Each is followed by one `Finished`. A statement that is refused for its syntax or because the
    /// transaction has failed starts and finishes at once; one that is skipped on the way to Sync does neither.
    Started {
        session: SessionId,
        tag: Option<Tag>,
        /// The first tagged statement of the transaction that this one joins, be it explicit, implicit or failed.
        transaction: Option<Tag>,
        settings: Settings,
        /// This is a further Execute of a portal that has run before.
        resumed: bool,
    },
    Finished {
        session: SessionId,
        tag: Option<Tag>,
        outcome: Outcome,
    },
    /// Every transaction in which a statement started ends in this or in `RolledBack`.
    Committed {
        session: SessionId,
        writes: Vec<Tag>,
    },
    /// A transaction block is rolled back when it fails, and not again when it is ended.
    RolledBack {
        session: SessionId,
        writes: Vec<Tag>,
    },
    /// A cancel packet arrived on `connection`. There is no `target` if its key is no live backend's.
    /// Unless the server crashes first, a `CancelHit` or `CancelMissed` follows.
    CancelReceived {
        connection: SessionId,
        target: Option<SessionId>,
    },
    CancelHit {
        connection: SessionId,
        session: SessionId,
        tag: Option<Tag>,
        /// It is one of the statements that the pooler runs in the middle of a client's request, or in a probe
        /// right behind it.
        is_interjection: bool,
    },
    /// The target was idle or gone, or there was none.
    CancelMissed {
        connection: SessionId,
        target: Option<SessionId>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Completed,
    /// It reached the row limit of its Execute.
    Suspended,
    /// With this SQLSTATE.
    Failed(&'static str),
    /// The backend ended under it without a word: a reset socket, or a crash.
    Abandoned,
}
