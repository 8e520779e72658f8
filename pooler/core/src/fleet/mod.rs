//! One connection budget over several nodes. `docs/fleet-protocol.md` describes the protocol.
//!
//! Each node has a home share of each limit, and lends what it does not need. A borrower states all that it holds
//! and wants of a lender, one request at a time, and the answer says how much it may use. Nothing is ever a
//! difference from something earlier, so no lost or repeated message can make the books wrong.
//!
//! Messages only change what is known. All that follows from it is decided in [`Fleet::balance`], whose ceilings
//! the caller must apply before it takes another permit.

mod balance;
mod codec;
mod handshake;
mod line;
mod links;
mod message;
mod moving;
mod peer;
mod plan;
mod report;
mod seal;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use line::Line;
use links::Link;
use peer::{Complaint, Peer};
use plan::Plan;

use crate::budget::Scope;
use crate::config::{Address, Config};
use crate::entropy::Entropy;
use crate::ids::Seat;
use crate::marks::{Mark, Marks};
use crate::mutant::planted;
use crate::time::{Instant, earliest};

pub(crate) type PeerId = u16;

/// In place of a protocol version, in the first packet of a link.
pub(crate) const LINK_REQUEST: u32 = 1234 << 16 | 0x7073;
/// Of a frame with its length, before and after the dialler has shown that it has the secret.
pub(crate) const MAX_OPENING_BYTES: usize = 256;
pub(crate) const MAX_FRAME_BYTES: usize = 64 << 20;

/// Earlier plans that a node is still leaving. Only reloads that no peer acknowledges get this far.
const MAX_FORMER_PLANS: usize = 8;
const LONGEST_BEAT: Duration = Duration::from_secs(1);
const LONGEST_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Fleet {
    id: PeerId,
    incarnation: u64,
    config: Arc<Config>,
    /// Ours, and then those that we had before and that we or a peer may still be using.
    plans: Vec<Arc<Plan>>,
    /// Counts the changes to that list.
    plans_version: u64,
    /// The version at which the first of them last changed.
    changed_at: u64,
    /// Until when a node that we cannot hear may be using a loan from a member that we have removed.
    orphans_until: Instant,
    /// Those and the peers' plans, each once. Our home share is the smallest under any of them.
    honoured: Vec<Arc<Plan>>,
    knows_its_loans: bool,
    is_winding_down: bool,
    is_leaving: bool,
    peers: BTreeMap<PeerId, Peer>,
    links: BTreeMap<Seat, Link>,
    lines: BTreeMap<Arc<Scope>, Line>,
    /// About those who dial us and are no peer, or cannot prove it.
    strangers: Complaint,
    has_warned_of_floor: bool,
    attempts: u64,
    next_beat: Instant,
    /// What is added to the age of a long hunger, and when that is drawn anew.
    luck: (Duration, Instant),
    /// When to balance next, and how soon that may be.
    due: Option<Instant>,
    rested: Instant,
    /// When the first loan stops being usable.
    lapse: Option<Instant>,
    actions: VecDeque<Action>,
    entropy: Entropy,
    pub(crate) marks: Marks,
}

/// How the node stands with one limit.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Usage<'a> {
    pub(crate) scope: &'a Scope,
    pub(crate) open: u32,
    /// How many servers it could keep busy.
    pub(crate) demand: u32,
    /// Since when a client has been without any server.
    pub(crate) hunger: Option<Instant>,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// Answered by `LinkEvent::Dialled` or [`Fleet::handle_dial_failed`].
    Dial(Attempt, Address),
    Send(Seat, Vec<u8>),
    /// The dialler has the secret, and may send long frames.
    Trust(Seat),
    /// Once what was sent has been written. It is not answered.
    Close(Seat),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Attempt {
    pub(crate) peer: PeerId,
    number: u64,
    /// How long it may take.
    pub(crate) patience: Duration,
}

#[derive(Debug)]
pub(crate) enum LinkEvent {
    Dialled(Attempt),
    /// With what followed [`LINK_REQUEST`].
    Accepted(Vec<u8>),
    /// Without its length.
    Frame(Vec<u8>),
    Closed,
}

impl Fleet {
    pub(crate) fn new(now: Instant, config: Arc<Config>, mut entropy: Entropy) -> Self {
        let plans = vec![Arc::new(Plan::of(&config))];
        let mut fleet = Self {
            id: config.peer_id,
            incarnation: u64::from_be_bytes(entropy.bytes()),
            config,
            honoured: plans.clone(),
            plans,
            plans_version: 1,
            changed_at: 1,
            orphans_until: now,
            knows_its_loans: planted!(ForgetLoansAtStart),
            is_winding_down: false,
            is_leaving: false,
            peers: BTreeMap::new(),
            links: BTreeMap::new(),
            lines: BTreeMap::new(),
            strangers: Complaint::default(),
            has_warned_of_floor: false,
            attempts: 0,
            next_beat: now,
            luck: (Duration::ZERO, now),
            due: Some(now),
            rested: now,
            lapse: None,
            actions: VecDeque::new(),
            entropy,
            marks: Marks::default(),
        };
        fleet.list_peers(now);
        fleet
    }

    /// Call [`Self::balance`] next.
    pub(crate) fn reconfigure(&mut self, now: Instant, config: Arc<Config>) {
        self.reconfigure_from(now, config, self.config.peer_loss_timeout);
    }

    fn reconfigure_from(&mut self, now: Instant, config: Arc<Config>, old_timeout: Option<Duration>) {
        let plan = Arc::new(Plan::of(&config));
        let is_timeout_new = config.peer_loss_timeout != old_timeout;
        let longest = config.peer_loss_timeout.max(old_timeout).unwrap_or_default();
        self.config = config;
        if self.plans[0].members.iter().any(|member| !plan.members.contains(member)) {
            self.orphans_until = now + longest;
        }
        if plan != self.plans[0] {
            self.lines.values_mut().for_each(|line| line.has_fitted = false);
            self.marks.hit(Mark::PlanChanged);
            self.plans.retain(|former| *former != plan && !planted!(GrowBeforePeersShrink));
            self.plans.insert(0, plan);
            if self.plans.len() > 1 + MAX_FORMER_PLANS {
                self.plans.remove(MAX_FORMER_PLANS);
            }
            self.plans_version += 1;
            self.changed_at = self.plans_version;
        }
        self.list_peers(now);
        // A peer that is silent already gets the whole of a timeout that it had none of.
        let expires = self.config.peer_loss_timeout.map(|timeout| now + timeout).filter(|_| is_timeout_new);
        for contact in
            self.peers.values_mut().map(|peer| &mut peer.lender.contact).filter(|contact| !contact.is_lost)
        {
            contact.expires = contact.expires.or(expires);
        }
    }

    fn list_peers(&mut self, now: Instant) {
        for (id, peer) in &mut self.peers {
            peer.is_member = self.config.peers.contains_key(id);
        }
        for (&id, entry) in self.config.peers.iter().filter(|&(&id, _)| id != self.id) {
            let new = || Peer::new(now, entry.address(), self.config.peer_loss_timeout);
            self.peers.entry(id).or_insert_with(new).address = entry.address();
        }
    }

    /// The time between two requests to a lender when nothing changes.
    fn beat(&self) -> Duration {
        let timeouts =
            self.peers.values().filter_map(|peer| peer.lender.timeout).chain(self.config.peer_loss_timeout);
        timeouts.fold(LONGEST_BEAT, |beat, timeout| beat.min(timeout / 8))
    }

    /// How long a peer has to answer before its link is made anew.
    fn patience(&self) -> Duration {
        self.config.peer_loss_timeout.map_or(LONGEST_PATIENCE, |timeout| LONGEST_PATIENCE.min(timeout / 3))
    }

    /// Asks for a balance within `delay`, or as soon after as its cost allows.
    pub(crate) fn stir(&mut self, now: Instant, delay: Duration) {
        self.due = earliest(self.due, Some(self.rested.max(now + delay))).filter(|_| !self.is_leaving);
    }

    /// When [`Self::balance`] must be called.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        earliest(self.due, self.lapse)
    }

    /// If so, no permit may be taken before a balance: a process that was frozen hears of the time only now.
    pub(crate) fn has_lapsed(&self, now: Instant) -> bool {
        self.lapse.is_some_and(|lapse| lapse <= now)
    }

    /// The node is shutting down. From here on it keeps no idle server on a loan.
    pub(crate) fn wind_down(&mut self) {
        self.is_winding_down = true;
    }

    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Takes back what was lent to a peer, on the operator's word that it is dead.
    pub(crate) fn reclaim(&mut self, now: Instant, id: PeerId) -> Result<(), String> {
        if id == self.id {
            return Err(format!("peer {id} is this node"));
        }
        let recent = self.beat() * 3;
        let peer = self.peers.get_mut(&id).ok_or_else(|| format!("no such peer: {id}"))?;
        if peer.contacts().iter().any(|contact| {
            contact.link.is_some() && !contact.plans.is_empty() && now - contact.heard < recent
        }) {
            return Err(format!("peer {id} is still answering"));
        }
        peer.lender.contact.lose();
        peer.lender.good_until = Some(now);
        self.write_off(id);
        self.stir(now, Duration::ZERO);
        Ok(())
    }

    /// A borrower counts as holding nothing from here on.
    fn write_off(&mut self, id: PeerId) {
        let borrower = &mut self.peers.get_mut(&id).expect("a known peer").borrower;
        borrower.contact.lose();
        borrower.timeout = self.config.peer_loss_timeout;
        (borrower.is_accounted_for, borrower.awaits_answer) = (true, false);
        for scope in std::mem::take(&mut borrower.scopes) {
            self.lines.get_mut(&scope).and_then(|line| line.lent.remove(&id));
        }
        borrower.contact.link.into_iter().for_each(|seat| self.close(seat));
    }
}
