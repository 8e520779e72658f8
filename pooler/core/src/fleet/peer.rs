//! What a node knows of one peer, as its lender and as its borrower. Each of the two has a link of its own.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::PeerId;
use super::line::Wish;
use super::message::{Plans, Standing};
use crate::budget::Scope;
use crate::config::Address;
use crate::ids::Seat;
use crate::mutant::planted;
use crate::time::Instant;

/// A problem that lasts is logged this often.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(30);

pub(super) type Wishes = Vec<(Arc<Scope>, Wish)>;

pub(super) struct Peer {
    pub(super) address: Address,
    /// If not, a reload has removed it, and it is kept until it is known to hold nothing.
    pub(super) is_member: bool,
    /// It has said that it is shutting down, and holds nothing.
    pub(super) has_left: bool,
    pub(super) lender: Lender,
    pub(super) borrower: Borrower,
    /// While two processes take turns under its id.
    pub(super) duplicate_until: Option<Instant>,
    pub(super) complaint: Complaint,
}

/// How a peer is heard of on one of its two links.
pub(super) struct Contact {
    pub(super) link: Option<Seat>,
    pub(super) plans: Plans,
    pub(super) heard: Instant,
    /// When it counts as lost. `None` if it does already, or if no clock decides that.
    pub(super) expires: Option<Instant>,
    pub(super) is_lost: bool,
}

/// The link that we dial, and on which we borrow.
pub(super) struct Lender {
    pub(super) contact: Contact,
    pub(super) dial: Dial,
    pub(super) backoff: Duration,
    /// The last request on this link.
    pub(super) asked: Wishes,
    /// While that is unanswered: when it was sent, and which version of our plans it told of.
    pub(super) awaited: Option<(Instant, u64)>,
    pub(super) must_ask: bool,
    /// The version of our plans that it has answered to.
    pub(super) acknowledged: u64,
    /// When all that we have borrowed from it stops being usable.
    pub(super) good_until: Option<Instant>,
    /// Its `peer_loss_timeout`.
    pub(super) timeout: Option<Duration>,
    pub(super) standing: Standing,
    /// Why the last link failed, until one works.
    pub(super) failure: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dial {
    NotBefore(Instant),
    /// By its number. The worker gives it a deadline.
    Attempt(u64),
    /// When it must next have been heard from.
    Linked(Option<Instant>),
}

/// The link that it dials, and on which we lend.
pub(super) struct Borrower {
    pub(super) contact: Contact,
    /// The present one last.
    pub(super) incarnations: VecDeque<u64>,
    /// Those of its last request, in their order.
    pub(super) scopes: Vec<Arc<Scope>>,
    pub(super) awaits_answer: bool,
    pub(super) is_nudged: bool,
    /// It has said what it holds of ours, or has been lost.
    pub(super) is_accounted_for: bool,
    /// The longest `peer_loss_timeout` of ours that it may be going by.
    pub(super) timeout: Option<Duration>,
    /// The one that our last answer named, and on which link. A further request there shows that it arrived.
    told: Option<(Seat, Option<Duration>)>,
}

impl Borrower {
    pub(super) fn hear(&mut self, now: Instant, seat: Seat, plans: &Plans) {
        if let Some((_, timeout)) = self.told.take().filter(|&(link, _)| link == seat) {
            self.timeout = timeout;
        }
        self.contact.hear(now, self.timeout, plans);
    }

    /// For an answer that names this timeout.
    pub(super) fn promise(&mut self, seat: Seat, timeout: Option<Duration>) {
        self.timeout = self.timeout.zip(timeout).map(|(earlier, present)| earlier.max(present));
        self.told = Some((seat, timeout));
        let span = self.timeout.map(|timeout| if planted!(ReclaimEarly) { timeout / 4 } else { timeout });
        self.contact.expires = span.map(|span| self.contact.heard + span);
    }
}

#[derive(Default)]
pub(super) struct Complaint(Option<(String, Instant)>);

impl Complaint {
    pub(super) fn raise(&mut self, now: Instant, peer: PeerId, problem: String) {
        if self.0.as_ref().is_none_or(|(last, time)| *last != problem || now - *time >= COMPLAINT_INTERVAL) {
            tracing::error!(peer, "trouble with a peer: {problem}");
            self.0 = Some((problem, now));
        }
    }

    pub(super) fn drop(&mut self, peer: PeerId) {
        if self.0.take().is_some() {
            tracing::info!(peer, "the trouble with this peer is over");
        }
    }
}

impl Contact {
    fn new(now: Instant, timeout: Option<Duration>) -> Self {
        Self {
            link: None,
            plans: Vec::new(),
            heard: now,
            expires: timeout.map(|timeout| now + timeout),
            is_lost: false,
        }
    }

    pub(super) fn hear(&mut self, now: Instant, timeout: Option<Duration>, plans: &Plans) {
        (self.heard, self.expires, self.is_lost) = (now, timeout.map(|timeout| now + timeout), false);
        self.plans.clone_from(plans);
    }

    pub(super) fn lose(&mut self) {
        (self.expires, self.is_lost) = (None, true);
        self.plans.clear();
    }
}

impl Peer {
    pub(super) fn new(now: Instant, address: Address, timeout: Option<Duration>) -> Self {
        Self {
            address,
            is_member: true,
            has_left: false,
            lender: Lender {
                contact: Contact::new(now, timeout),
                dial: Dial::NotBefore(now),
                backoff: Duration::ZERO,
                asked: Vec::new(),
                awaited: None,
                must_ask: false,
                acknowledged: 0,
                good_until: None,
                timeout,
                standing: Standing::Member,
                failure: None,
            },
            borrower: Borrower {
                contact: Contact::new(now, timeout),
                incarnations: VecDeque::new(),
                scopes: Vec::new(),
                awaits_answer: false,
                is_nudged: false,
                is_accounted_for: false,
                timeout,
                told: None,
            },
            duplicate_until: None,
            complaint: Complaint::default(),
        }
    }

    pub(super) fn contacts(&self) -> [&Contact; 2] {
        [&self.lender.contact, &self.borrower.contact]
    }

    pub(super) fn is_lost(&self) -> bool {
        self.contacts().iter().all(|contact| contact.is_lost)
    }
}
