//! One limit on one node: what it lends, what it borrows, and so how many connections it may have open.
//!
//! The limit holds because a lender counts a loan from before its borrower may use it until after the borrower
//! has said that it no longer does.

use std::collections::BTreeMap;
use std::time::Duration;

use super::PeerId;
use super::plan::Shares;
use crate::mutant::planted;
use crate::time::Instant;

/// A peak of demand counts for between one and two of these, so that servers do not follow every lull.
const DEMAND_MEMORY: Duration = Duration::from_millis(400);
/// How long a node with no share looks for a spare permit, before a busy node gives it a turn.
const HUNGER_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct Line {
    pub(super) home: u32,
    /// The most permits that the node may hold now.
    pub(super) ceiling: u32,
    pub(super) open: u32,
    /// The highest demand in this span of memory and in the one before, and when this one ends.
    peaks: ([u32; 2], Option<Instant>),
    /// Since when a client has been without any server.
    pub(super) hunger: Option<Instant>,
    /// At some time since all peers have known of the node's present plan.
    pub(super) has_fitted: bool,
    pub(super) lent: BTreeMap<PeerId, Lent>,
    pub(super) borrowed: BTreeMap<PeerId, Borrowed>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Lent {
    /// These three are from the borrower's last request.
    pub(super) held: u32,
    pub(super) wanted: u32,
    pub(super) hunger: Option<Instant>,
    /// Our answer to that request.
    pub(super) granted: u32,
}

impl Lent {
    fn counted(&self) -> u32 {
        if planted!(RecallWithoutWaiting) { self.granted } else { self.held.max(self.granted) }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Borrowed {
    /// What the lender must go on counting.
    pub(super) held: u32,
    /// The part of that on which connections may be opened.
    pub(super) usable: u32,
}

/// A borrower, as its lender sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    AwaitsAnswer,
    Listening,
    /// It gets nothing, and what it holds is not to be had for now.
    Absent,
}

/// All that a line does not know by itself.
pub(super) struct Situation<'a, P> {
    pub(super) now: Instant,
    pub(super) id: PeerId,
    /// Under our own plan.
    pub(super) shares: Option<Shares<'a>>,
    pub(super) members: &'a [PeerId],
    /// Every peer has said what it holds of ours, or has timed out.
    pub(super) knows_its_loans: bool,
    pub(super) is_winding_down: bool,
    pub(super) presence: P,
}

impl<P> Situation<'_, P> {
    fn lendable(&self, peer: PeerId) -> u32 {
        let home = self.shares.map_or(0, |shares| shares.of(peer));
        home - unlent_floor(home)
    }
}

/// What to ask of one lender.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Wish {
    pub(super) held: u32,
    pub(super) wanted: u32,
    pub(super) hunger: Option<Instant>,
}

/// What a node never lends, and so may use when it has forgotten its loans.
pub(super) fn floor_of(home: u32) -> u32 {
    home / 4
}

fn unlent_floor(home: u32) -> u32 {
    if planted!(LendTheFloor) { 0 } else { floor_of(home) }
}

fn sum(counts: impl Iterator<Item = u32>) -> u32 {
    counts.fold(0, u32::saturating_add)
}

impl Line {
    pub(super) fn note_demand(&mut self, now: Instant, demand: u32) {
        let ([present, past], ends) = &mut self.peaks;
        if let Some(ended) = ends.take_if(|end| *end <= now) {
            (*past, *present) = (if now - ended < DEMAND_MEMORY { *present } else { 0 }, 0);
        }
        ends.get_or_insert(now + DEMAND_MEMORY);
        *present = demand.max(*present);
    }

    pub(super) fn demand(&self) -> u32 {
        self.peaks.0[0].max(self.peaks.0[1])
    }

    pub(super) fn lent_in_all(&self) -> u32 {
        sum(self.lent.values().map(Lent::counted))
    }

    pub(super) fn borrowed_in_all(&self) -> u32 {
        sum(self.borrowed.values().map(|loan| loan.held))
    }

    fn usable(&self) -> u32 {
        sum(self.borrowed.values().map(|loan| loan.usable))
    }

    /// All that is open or lent is covered by the present home share and by loans that still stand.
    pub(super) fn fits(&self) -> bool {
        let lent = self.lent_in_all();
        lent <= self.home && self.open <= (self.home - lent).saturating_add(self.usable())
    }

    /// Something may change by the mere passing of time.
    pub(super) fn is_restless(&self) -> bool {
        self.demand() > 0 || self.lent.values().any(|loan| loan.hunger.is_some())
    }

    /// Answers the borrowers that wait, and sets the ceiling. Returns those that should ask again.
    pub(super) fn balance(&mut self, situation: &Situation<'_, impl Fn(PeerId) -> Presence>) -> Vec<PeerId> {
        let floor = unlent_floor(self.home);
        let (kept, targets) = self.targets(floor, situation);
        // Nothing that is borrowed is lent on: all that is open counts as if it were on the home share.
        let in_use = if planted!(LendWhatIsOpen) { kept } else { kept.max(self.open) };
        let mut free = self.home.saturating_sub(self.lent_in_all()).saturating_sub(in_use);
        if !situation.knows_its_loans {
            free = 0;
        }
        // A loan that was written off, or made of a larger share, is confirmed only as far as it is covered.
        let uncovered = self.open.saturating_sub(self.borrowed_in_all()).max(floor);
        let overdraft = self.lent_in_all().saturating_add(uncovered).saturating_sub(self.home);
        let (mut outdated, mut is_awaited) = (Vec::new(), false);
        for ((&peer, loan), &target) in self.lent.iter_mut().zip(&targets) {
            let due = target.min(loan.counted().saturating_add(free).saturating_sub(overdraft));
            is_awaited |= due < target;
            match (situation.presence)(peer) {
                Presence::AwaitsAnswer => {
                    free -= due.saturating_sub(loan.counted());
                    loan.granted = due;
                }
                Presence::Listening if due != loan.granted => outdated.push(peer),
                _ => {}
            }
        }
        let right = self.home.saturating_sub(self.lent_in_all());
        let (right, own) = match situation.knows_its_loans {
            true => (right, right.min(self.home - sum(targets.into_iter()))),
            false => (right.min(floor_of(self.home)), right.min(floor_of(self.home))),
        };
        // Idle servers may stay on a loan, unless that keeps our own share from a node that needs it.
        let worth_keeping = if is_awaited || situation.is_winding_down {
            self.demand()
        } else {
            self.demand().max(self.open)
        };
        self.hand_back(worth_keeping.saturating_sub(own), right);
        self.ceiling = own.saturating_add(self.usable());
        outdated
    }

    /// What the node keeps of its home share, and what each borrower should have of the rest.
    fn targets(&self, floor: u32, situation: &Situation<'_, impl Fn(PeerId) -> Presence>) -> (u32, Vec<u32>) {
        let is_present = |peer| (situation.presence)(peer) != Presence::Absent;
        let absent = self.lent.iter().filter(|&(&peer, loan)| loan.counted() > 0 && !is_present(peer));
        let at_hand = self.home.saturating_sub(sum(absent.map(|(_, loan)| loan.counted())));
        let mut kept = self.demand().max(floor).min(at_hand);
        let loans = || {
            self.lent
                .iter()
                .map(|(&peer, &loan)| (peer, if is_present(peer) { loan } else { Lent::default() }))
        };
        // Lenders that see the same borrowers each begin their remainder where the one before left off.
        let asks = |peer: &PeerId| self.lent.get(peer).is_some_and(|loan| loan.wanted > 0);
        let turn = || {
            let earlier = situation.members.iter().take_while(|&&peer| peer < situation.id);
            sum(earlier.filter(|peer| !asks(peer)).map(|&peer| situation.lendable(peer))) as usize
        };
        let wants =
            loans().map(|(peer, loan)| (loan.wanted, situation.shares.map_or(0, |shares| shares.of(peer))));
        let mut targets = divide(at_hand - kept, &wants.collect::<Vec<_>>(), turn);
        let hungers = loans().enumerate().filter_map(|(place, (_, loan))| Some((loan.hunger?, place)));
        if let Some((since, place)) = hungers.min()
            && targets[place] == 0
            && situation.now - since >= HUNGER_PATIENCE
            && !planted!(NeverTakeTurns)
        {
            let richest = targets.iter_mut().filter(|target| **target > 0).max();
            let may_yield = kept > floor && (kept > 1 || self.hunger.is_none_or(|own| since < own));
            if let Some(giver) = richest.or(may_yield.then_some(&mut kept)) {
                *giver -= 1;
                targets[place] = 1;
            }
        }
        // What nobody needs stays where it is, with its idle servers.
        let mut left = at_hand - kept - sum(targets.iter().copied());
        for (target, (_, loan)) in targets.iter_mut().zip(loans()) {
            let extra = loan.counted().saturating_sub(*target).min(left);
            (*target, left) = (*target + extra, left - extra);
        }
        (kept, targets)
    }

    /// Stops using loans beyond `needed`, and lets go of what is neither usable nor under an open connection.
    fn hand_back(&mut self, mut needed: u32, right: u32) {
        let covered = right.saturating_add(self.borrowed_in_all());
        let mut slack =
            if planted!(HandBackWhatIsOpen) { u32::MAX } else { covered.saturating_sub(self.open) };
        self.borrowed.retain(|_, loan| {
            loan.usable = loan.usable.min(needed);
            needed -= loan.usable;
            let freed = (loan.held - loan.usable).min(slack);
            (loan.held, slack) = (loan.held - freed, slack - freed);
            loan.held > 0
        });
    }

    /// What to ask of whom, after [`Self::balance`]. Each is asked for all that is missing, since most may have
    /// nothing to spare. What comes on top goes back with the next request.
    pub(super) fn wishes<P>(&self, situation: &Situation<'_, P>, mut wish: impl FnMut(PeerId, Wish)) {
        let usable = self.usable();
        let mut needed = self.demand().saturating_sub(self.ceiling - usable);
        let missing = needed.saturating_sub(usable);
        let is_fresh = |peer: &&PeerId| **peer != situation.id && !self.borrowed.contains_key(peer);
        let fresh = situation.members.iter().take_while(|_| missing > 0).filter(is_fresh);
        for (&peer, &loan) in
            self.borrowed.iter().chain(fresh.map(|peer| (peer, &Borrowed { held: 0, usable: 0 })))
        {
            let in_use = loan.usable.min(needed);
            needed -= in_use;
            let wanted = in_use.saturating_add(missing).min(situation.lendable(peer));
            let hunger =
                self.hunger.filter(|_| self.home == 0 && wanted > 0 && (usable == 0 || loan.usable > 0));
            if wanted > 0 || loan.held > 0 {
                wish(peer, Wish { held: loan.held, wanted, hunger });
            }
        }
    }
}

/// Equal parts, of which nobody gets more than it wants. Each want comes with its owner's home share: the
/// remainder goes round from the smallest.
fn divide(mut left: u32, wants: &[(u32, u32)], turn: impl Fn() -> usize) -> Vec<u32> {
    let mut parts = vec![0; wants.len()];
    while left > 0 {
        let mut unmet: Vec<_> = (0..wants.len()).filter(|&place| parts[place] < wants[place].0).collect();
        let Some(each) = left.checked_div(unmet.len() as u32) else { break };
        if each == 0 {
            unmet.sort_by_key(|&place| wants[place].1);
            let first = turn() % unmet.len();
            unmet.iter().cycle().skip(first).take(left as usize).for_each(|&place| parts[place] += 1);
            break;
        }
        for place in unmet {
            let more = each.min(wants[place].0 - parts[place]);
            (parts[place], left) = (parts[place] + more, left - more);
        }
    }
    parts
}
