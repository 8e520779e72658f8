//! From what is known to what follows: ceilings, answers, requests, and the end of loans and plans.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::line::{Presence, Situation, floor_of};
use super::message::{Ask, Message, Standing};
use super::peer::{Dial, Peer, Wishes};
use super::plan::Plan;
use super::{Action, Attempt, Fleet, PeerId, Usage};
use crate::budget::Scope;
use crate::marks::Mark;
use crate::mutant::planted;
use crate::time::{Instant, earliest};

/// Between two balances while there is demand.
pub(super) const TICK: Duration = Duration::from_millis(100);
/// The rest after a balance grows with its work, which bounds both its share of a core and the traffic.
const SHORTEST_REST: Duration = Duration::from_millis(2);
const REST_PER_ENTRY: Duration = Duration::from_micros(20);
/// Of one request. Beyond it nothing new is asked for.
const MAX_ASKS: usize = 65_536;
/// Lenders may differ on which of two hungers is older, and each give one of them one of the two permits that both
/// need. So after this long, and as often, chance makes a node's hunger up to a quarter of it older.
const STALEMATE: Duration = Duration::from_secs(1);

fn home_under(plans: &[Arc<Plan>], scope: &Scope, id: PeerId) -> u32 {
    plans.iter().filter_map(|plan| Some(plan.shares(scope)?.of(id))).min().unwrap_or(0)
}

impl Fleet {
    pub(super) fn home(&self, scope: &Scope) -> u32 {
        home_under(&self.honoured, scope, self.id)
    }

    /// For a limit that the node has only just come under.
    pub(crate) fn ceiling(&self, scope: &Scope) -> u32 {
        let unlent = || if self.knows_its_loans { self.home(scope) } else { floor_of(self.home(scope)) };
        self.lines.get(scope).map_or_else(unlent, |line| line.ceiling)
    }

    /// `usage` has every limit that the node is under. Returns their ceilings, in the same order.
    pub(crate) fn balance(&mut self, now: Instant, usage: &[Usage<'_>]) -> Vec<u32> {
        self.expire(now);
        self.gather_plans();
        self.note_usage(now, usage);
        let (wishes, outdated) = self.balance_lines(now);
        let entries = self
            .lines
            .values()
            .map(|line| 1 + line.lent.len())
            .chain(wishes.values().map(Vec::len))
            .sum::<usize>();
        let is_leaving_plans = self.leave_former_plans(now);
        self.answer_borrowers(&outdated);
        self.ask_lenders(now, wishes);
        self.complain(now);
        self.schedule(now, entries, is_leaving_plans);
        let ceilings = usage.iter().map(|usage| self.lines[usage.scope].ceiling).collect();
        self.lines.retain(|_, line| {
            line.open > 0 || line.demand() > 0 || !line.lent.is_empty() || !line.borrowed.is_empty()
        });
        ceilings
    }

    fn expire(&mut self, now: Instant) {
        let is_due = |time: &mut Instant| *time <= now;
        let (mut lapsed, mut silent, mut stuck) = (BTreeSet::new(), Vec::new(), Vec::new());
        for (&id, Peer { lender, borrower, is_member, duplicate_until, .. }) in &mut self.peers {
            let has_run_out = lender.good_until.take_if(is_due).is_some() && !planted!(UseLapsedLoan);
            // A lender that has left cannot say what becomes of its loans under a new plan.
            if has_run_out || !*is_member || (lender.contact.is_lost && self.plans.len() > 1) {
                lapsed.insert(id);
            }
            if lender.contact.expires.take_if(is_due).is_some() {
                lender.contact.lose();
            }
            silent.extend(
                borrower.contact.expires.take_if(is_due).filter(|_| !planted!(NeverReclaim)).map(|_| id),
            );
            stuck.extend(matches!(lender.dial, Dial::Linked(Some(time)) if time <= now).then_some(id));
            duplicate_until.take_if(is_due);
        }
        for id in silent {
            self.marks.hit(Mark::PeerLost);
            tracing::warn!(
                peer = id,
                "a peer has been silent for peer_loss_timeout, and what it held is taken back"
            );
            self.write_off(id);
        }
        stuck.into_iter().for_each(|id| self.fail_lender(now, id, "it does not answer".into()));
        for line in self.lines.values_mut().take_while(|_| !lapsed.is_empty()) {
            for (_, loan) in
                line.borrowed.iter_mut().filter(|(id, loan)| lapsed.contains(id) && loan.usable > 0)
            {
                self.marks.hit(Mark::LoanLapsed);
                loan.usable = 0;
            }
        }
        let is_gone = |id: &PeerId, peer: &Peer| {
            !peer.is_member
                && peer.is_lost()
                && self.lines.values().all(|line| !line.borrowed.contains_key(id))
        };
        for id in
            self.peers.iter().filter(|(id, peer)| is_gone(id, peer)).map(|(&id, _)| id).collect::<Vec<_>>()
        {
            self.peers[&id]
                .contacts()
                .map(|contact| contact.link)
                .into_iter()
                .flatten()
                .for_each(|seat| self.close(seat));
            self.peers.remove(&id);
        }
        if !self.knows_its_loans && self.peers.values().all(|peer| peer.borrower.is_accounted_for) {
            tracing::info!("every peer has answered or timed out: this node may use its whole share");
            self.knows_its_loans = true;
        }
    }

    fn gather_plans(&mut self) {
        self.honoured.clone_from(&self.plans);
        let contacts = self.peers.values().flat_map(Peer::contacts).filter(|_| !planted!(IgnorePlansOfPeers));
        for plan in contacts.flat_map(|contact| &contact.plans) {
            if !self.honoured.contains(plan) {
                self.honoured.push(plan.clone());
            }
        }
    }

    fn note_usage(&mut self, now: Instant, usage: &[Usage<'_>]) {
        for line in self.lines.values_mut() {
            (line.open, line.hunger) = (0, None);
            line.note_demand(now, 0);
        }
        if self.luck.1 <= now {
            self.luck = (STALEMATE.mul_f64(self.entropy.fraction() / 4.0), now + STALEMATE);
        }
        for &Usage { scope, open, demand, hunger } in usage {
            let hunger =
                hunger.map(|since| if now - since < STALEMATE { since } else { since.before(self.luck.0) });
            let line = match self.lines.get_mut(scope) {
                Some(line) => line,
                None => self.lines.entry(Arc::new(scope.clone())).or_default(),
            };
            (line.open, line.hunger) = (open, hunger);
            line.note_demand(now, demand);
        }
    }

    /// Returns what to ask of each lender, and the borrowers that should ask again.
    fn balance_lines(&mut self, now: Instant) -> (BTreeMap<PeerId, Wishes>, BTreeSet<PeerId>) {
        let silence = self.beat() * 4;
        let presence = |id| match self.peers.get(&id) {
            Some(peer @ Peer { borrower, .. }) if peer.is_member && peer.duplicate_until.is_none() => {
                match borrower.contact.link {
                    Some(_) if borrower.awaits_answer => Presence::AwaitsAnswer,
                    Some(_) if now - borrower.contact.heard < silence => Presence::Listening,
                    _ => Presence::Absent,
                }
            }
            _ => Presence::Absent,
        };
        let (mut wishes, mut outdated) = (BTreeMap::<_, Wishes>::new(), BTreeSet::new());
        let (id, plan, knows_its_loans) = (self.id, &self.plans[0], self.knows_its_loans);
        for (scope, line) in &mut self.lines {
            let shares = plan.shares(scope);
            let situation = Situation {
                now,
                id,
                shares,
                members: &plan.members,
                knows_its_loans,
                is_winding_down: self.is_winding_down,
                presence,
            };
            line.home = home_under(&self.honoured, scope, id);
            outdated.extend(line.balance(&situation));
            line.wishes(&situation, |lender, wish| {
                let wishes = wishes.entry(lender).or_default();
                wishes.extend((wishes.len() < MAX_ASKS || wish.held > 0).then(|| (scope.clone(), wish)));
            });
        }
        (wishes, outdated)
    }

    /// A former plan is given up once we fit without it, every peer knows that we have left it, and whoever it
    /// alone listed is gone. Returns whether that has just happened.
    fn leave_former_plans(&mut self, now: Instant) -> bool {
        let is_ready = |peer: &Peer| {
            let is_gone = peer.lender.contact.is_lost && (peer.has_left || self.orphans_until <= now);
            peer.is_member && (peer.lender.acknowledged >= self.changed_at || is_gone)
        };
        if self.plans.len() == 1 || !self.knows_its_loans || !self.peers.values().all(is_ready) {
            return false;
        }
        for (scope, line) in &mut self.lines {
            line.has_fitted |= line.fits() || self.plans[0].total(scope).is_none();
        }
        let may_leave =
            self.lines.values().all(|line| line.has_fitted) || planted!(AcknowledgeBeforeShrinking);
        if may_leave {
            tracing::info!("this node is within its new shares, and its peers know of them");
            self.plans.truncate(1);
            self.plans_version += 1;
        }
        may_leave
    }

    fn answer_borrowers(&mut self, outdated: &BTreeSet<PeerId>) {
        for id in self.peers.keys().copied().collect::<Vec<_>>() {
            let Peer { borrower, is_member, duplicate_until, .. } =
                self.peers.get_mut(&id).expect("a known peer");
            let Some(seat) = borrower.contact.link else { continue };
            if std::mem::take(&mut borrower.awaits_answer) {
                borrower.promise(seat, self.config.peer_loss_timeout);
                let grants =
                    borrower.scopes.iter().map(|scope| self.lines[scope].lent[&id].granted).collect();
                let standing = if *is_member { Standing::Member } else { Standing::Unlisted };
                let standing = if duplicate_until.is_some() { Standing::Duplicate } else { standing };
                self.answer(seat, standing, grants);
            } else if outdated.contains(&id) && !std::mem::replace(&mut borrower.is_nudged, true) {
                self.send(seat, &Message::Nudge);
            }
        }
    }

    fn ask_lenders(&mut self, now: Instant, mut wishes: BTreeMap<PeerId, Wishes>) {
        let (is_beat, patience) = (self.next_beat <= now, self.patience());
        if is_beat {
            self.next_beat = now + self.beat();
        }
        for id in self.peers.keys().copied().take_while(|_| !self.is_leaving).collect::<Vec<_>>() {
            let Peer { lender, address, .. } = self.peers.get_mut(&id).expect("a known peer");
            let wishes = wishes.remove(&id).unwrap_or_default();
            lender.must_ask |= is_beat;
            match (lender.dial, lender.contact.link) {
                (Dial::NotBefore(time), _) if time <= now => {
                    self.attempts += 1;
                    lender.dial = Dial::Attempt(self.attempts);
                    self.actions.push_back(Action::Dial(
                        Attempt { peer: id, number: self.attempts, patience },
                        address.clone(),
                    ));
                }
                (Dial::Linked(None), Some(seat))
                    if lender.must_ask
                        || wishes != lender.asked
                        || self.links[&seat].told != self.plans_version =>
                {
                    let asks = wishes.iter().map(|(scope, wish)| Ask {
                        scope: scope.clone(),
                        held: wish.held,
                        wanted: wish.wanted,
                        hunger_millis: wish
                            .hunger
                            .map(|since| (now - since).as_millis().try_into().unwrap_or(u32::MAX)),
                    });
                    let asks = asks.collect();
                    (lender.asked, lender.must_ask) = (wishes, false);
                    (lender.awaited, lender.dial) =
                        (Some((now, self.plans_version)), Dial::Linked(Some(now + patience)));
                    let plans = self.news_of_plans(seat);
                    self.send(seat, &Message::Request { is_leaving: false, plans, asks });
                }
                _ => {}
            }
        }
    }

    fn schedule(&mut self, now: Instant, entries: usize, is_urgent: bool) {
        let beat = self.beat();
        self.rested = now + (REST_PER_ENTRY * entries as u32).max(SHORTEST_REST).min(beat);
        self.lapse = self.peers.values().filter_map(|peer| peer.lender.good_until).min();
        let times = self.peers.values().flat_map(|peer| {
            let dial = match peer.lender.dial {
                Dial::NotBefore(time) | Dial::Linked(Some(time)) => Some(time),
                _ => None,
            };
            [dial, peer.lender.contact.expires, peer.borrower.contact.expires]
        });
        let tick = self.lines.values().any(|line| line.is_restless()).then(|| now + TICK);
        let next = times.fold(earliest(tick, Some(self.next_beat)), earliest);
        self.due = if is_urgent { Some(now) } else { next }.map(|next| next.max(self.rested));
        if self.is_leaving {
            (self.due, self.lapse) = (None, None);
        }
    }
}
