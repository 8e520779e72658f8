//! Links to and from peers: their ends, and what each message adds to what is known.

use std::collections::BTreeSet;
use std::time::Duration;

use super::balance::TICK;
use super::line::{Borrowed, Lent};
use super::message::{Ask, Message, Plans, Standing};
use super::peer::Dial;
use super::seal::Seal;
use super::{Action, Attempt, Fleet, LinkEvent, MAX_FORMER_PLANS, PeerId};
use crate::ids::Seat;
use crate::marks::Mark;
use crate::time::Instant;

const FIRST_REDIAL: Duration = Duration::from_millis(20);
/// Earlier processes of a peer that are remembered. If one of them speaks again, two share an id.
const MAX_INCARNATIONS: usize = 8;
const DUPLICATE_MEMORY: Duration = Duration::from_secs(5);

pub(super) struct Link {
    /// Whom we have dialled, or who the dialler says it is.
    pub(super) peer: PeerId,
    pub(super) stage: Stage,
    /// The version of our plans that it has been told, and what it last said of its own.
    pub(super) told: u64,
    pub(super) plans: Plans,
}

pub(super) enum Stage {
    /// With the hello that we have sent.
    Greeting(Vec<u8>),
    Borrowing(Seal),
    /// With the incarnation that the dialler claims.
    Unproven(Seal, u64),
    Lending(Seal, u64),
}

impl Fleet {
    pub(crate) fn handle_link(&mut self, now: Instant, seat: Seat, event: LinkEvent) {
        let outcome = match event {
            LinkEvent::Dialled(attempt) => return self.greet(now, seat, attempt),
            LinkEvent::Accepted(hello) => return self.welcome(seat, &hello),
            _ if !self.links.contains_key(&seat) => return,
            LinkEvent::Frame(frame) => self.read(now, seat, &frame),
            LinkEvent::Closed => Err(None),
        };
        let (Err(problem), Some(link)) = (outcome, self.links.get(&seat)) else { return };
        let (id, is_new) = (link.peer, link.plans.is_empty());
        match link.stage {
            Stage::Greeting(_) => {
                let guess = "it closed the link at once: is it a pgshoal with limit_scope = fleet?";
                self.fail_lender(now, id, problem.unwrap_or(guess.into()));
            }
            Stage::Borrowing(_) => {
                let guess = if is_new {
                    "it closed the link unanswered: has it our peer_secret?"
                } else {
                    "the link was closed"
                };
                self.fail_lender(now, id, problem.unwrap_or(guess.into()));
            }
            Stage::Unproven(..) | Stage::Lending(..) => {
                problem.into_iter().for_each(|problem| self.strangers.raise(now, id, problem));
                self.close(seat);
                self.stir(now, TICK);
            }
        }
    }

    pub(crate) fn handle_dial_failed(&mut self, now: Instant, attempt: Attempt, reason: &str) {
        if self.is_awaited(attempt) {
            self.fail_lender(now, attempt.peer, format!("it cannot be reached: {reason}"));
        }
    }

    pub(super) fn is_awaited(&self, attempt: Attempt) -> bool {
        !self.is_leaving
            && self
                .peers
                .get(&attempt.peer)
                .is_some_and(|peer| peer.lender.dial == Dial::Attempt(attempt.number))
    }

    /// What we have borrowed stays usable: the lender counts it whether or not the link is up.
    pub(super) fn fail_lender(&mut self, now: Instant, id: PeerId, problem: String) {
        let (beat, jitter) = (self.beat(), 1.0 - self.entropy.fraction() / 4.0);
        let lender = &mut self.peers.get_mut(&id).expect("a known peer").lender;
        lender.backoff = (lender.backoff * 2).max(FIRST_REDIAL).min(beat);
        let pause = lender.backoff.mul_f64(jitter);
        (lender.dial, lender.awaited, lender.failure) = (Dial::NotBefore(now + pause), None, Some(problem));
        lender.contact.link.into_iter().for_each(|seat| self.close(seat));
        self.stir(now, pause);
    }

    pub(super) fn close(&mut self, seat: Seat) {
        self.actions.push_back(Action::Close(seat));
        let Some(peer) = self.links.remove(&seat).and_then(|link| self.peers.get_mut(&link.peer)) else {
            return;
        };
        peer.lender.contact.link.take_if(|link| *link == seat);
        if peer.borrower.contact.link.take_if(|link| *link == seat).is_some() {
            peer.borrower.awaits_answer = false;
        }
    }

    pub(super) fn send(&mut self, seat: Seat, message: &Message) {
        match &mut self.links.get_mut(&seat).expect("a live link").stage {
            Stage::Borrowing(seal) | Stage::Lending(seal, _) => {
                self.actions.push_back(Action::Send(seat, seal.seal(message)))
            }
            _ => unreachable!("nothing is sent before the handshake"),
        }
    }

    /// Our plans, if this link has not been told them.
    pub(super) fn news_of_plans(&mut self, seat: Seat) -> Plans {
        let told =
            std::mem::replace(&mut self.links.get_mut(&seat).expect("a live link").told, self.plans_version);
        if told == self.plans_version { Vec::new() } else { self.plans.clone() }
    }

    pub(super) fn answer(&mut self, seat: Seat, standing: Standing, grants: Vec<u32>) {
        let timeout_millis = self.config.peer_loss_timeout.map_or(0, |timeout| timeout.as_millis() as u64);
        let plans = self.news_of_plans(seat);
        self.send(seat, &Message::Answer { standing, timeout_millis, plans, grants });
    }

    /// An error ends the link.
    fn read(&mut self, now: Instant, seat: Seat, frame: &[u8]) -> Result<(), Option<String>> {
        let link = self.links.get_mut(&seat).expect("a live link");
        let id = link.peer;
        let mut message = match &mut link.stage {
            Stage::Greeting(_) => return self.finish_greeting(now, seat, frame).map_err(Some),
            Stage::Borrowing(seal) | Stage::Unproven(seal, _) | Stage::Lending(seal, _) => {
                match seal.open(frame) {
                    Ok(Some(message)) => message,
                    Ok(None) => return Ok(()),
                    Err(error) => return Err(Some(error.to_string())),
                }
            }
        };
        if let Message::Request { plans, .. } | Message::Answer { plans, .. } = &mut message {
            // Equal plans become one, which later compares at once.
            let known = |plan| self.honoured.iter().find(|known| **known == plan).cloned().unwrap_or(plan);
            match std::mem::take(plans) {
                plans if plans.len() > 1 + MAX_FORMER_PLANS => {
                    return Err(Some("it has too many plans".into()));
                }
                plans if !plans.is_empty() => link.plans = plans.into_iter().map(known).collect(),
                _ if link.plans.is_empty() => return Err(Some("it has not said what its limits are".into())),
                _ => {}
            }
        }
        match (&link.stage, message) {
            (Stage::Unproven(..), Message::Proof) => {
                let Stage::Unproven(seal, incarnation) =
                    std::mem::replace(&mut link.stage, Stage::Greeting(Vec::new()))
                else {
                    unreachable!()
                };
                link.stage = Stage::Lending(seal, incarnation);
                self.actions.push_back(Action::Trust(seat));
            }
            (&Stage::Lending(_, incarnation), Message::Request { is_leaving, asks, .. }) => {
                self.hear_request(now, (seat, id, incarnation), is_leaving, asks)?
            }
            (Stage::Borrowing(_), Message::Answer { standing, timeout_millis, grants, .. }) => {
                self.hear_answer(now, (seat, id), standing, Duration::from_millis(timeout_millis), grants)?
            }
            (Stage::Borrowing(_), Message::Nudge) => {
                self.peers.get_mut(&id).expect("a known peer").lender.must_ask = true;
                self.stir(now, Duration::ZERO);
            }
            _ => return Err(out_of_turn()),
        }
        Ok(())
    }

    fn hear_request(
        &mut self,
        now: Instant,
        (seat, id, incarnation): (Seat, PeerId, u64),
        is_leaving: bool,
        asks: Vec<Ask>,
    ) -> Result<(), Option<String>> {
        if asks.iter().map(|ask| &ask.scope).collect::<BTreeSet<_>>().len() < asks.len() {
            return Err(Some("it names a limit twice".into()));
        }
        if !self.peers.contains_key(&id) {
            let (standing, problem) = match id == self.id {
                true => (Standing::Duplicate, "another node shares our peer_id"),
                false => (Standing::Unlisted, "it is not in our [peers], and gets nothing"),
            };
            self.strangers.raise(now, id, problem.into());
            self.answer(seat, standing, vec![0; asks.len()]);
            return Ok(());
        }
        if self.peers[&id].borrower.contact.link != Some(seat) {
            self.adopt(now, seat, id, incarnation);
        }
        let peer = self.peers.get_mut(&id).expect("a known peer");
        peer.has_left = is_leaving;
        if is_leaving {
            tracing::info!(peer = id, "a peer has shut down, and handed back what it held");
            peer.lender.contact.lose();
            self.write_off(id);
            self.stir(now, Duration::ZERO);
            return Ok(());
        }
        let borrower = &mut peer.borrower;
        let mut is_news =
            borrower.is_nudged || borrower.scopes.len() != asks.len() || !borrower.is_accounted_for;
        borrower.hear(now, seat, &self.links[&seat].plans);
        (borrower.awaits_answer, borrower.is_nudged, borrower.is_accounted_for) = (true, false, true);
        let mut before = std::mem::take(&mut borrower.scopes)
            .into_iter()
            .filter_map(|scope| {
                self.lines.get_mut(&scope)?.lent.remove(&id).map(|loan| (loan.held, loan.wanted))
            })
            .collect::<Vec<_>>()
            .into_iter();
        for Ask { scope, held, wanted, hunger_millis } in asks {
            is_news |= before.next() != Some((held, wanted));
            let hunger = hunger_millis.map(|millis| now.before(Duration::from_millis(millis.into())));
            self.lines
                .entry(scope.clone())
                .or_default()
                .lent
                .insert(id, Lent { held, wanted, hunger, granted: 0 });
            borrower.scopes.push(scope);
        }
        self.stir(now, if is_news { Duration::ZERO } else { TICK.min(self.beat() / 2) });
        Ok(())
    }

    /// A peer has one link to us at a time, so that nothing it said earlier can arrive later.
    fn adopt(&mut self, now: Instant, seat: Seat, id: PeerId, incarnation: u64) {
        let is_rival =
            |link: &Link| link.peer == id && matches!(link.stage, Stage::Unproven(..) | Stage::Lending(..));
        let rivals = self.links.iter().filter(|&(&other, link)| other != seat && is_rival(link));
        rivals.map(|(&other, _)| other).collect::<Vec<_>>().into_iter().for_each(|other| self.close(other));
        let peer = self.peers.get_mut(&id).expect("a known peer");
        let known = &mut peer.borrower.incarnations;
        peer.borrower.contact.link = Some(seat);
        // It has just come back, unless it is taking turns with another.
        if let (Dial::NotBefore(time), None) = (&mut peer.lender.dial, peer.duplicate_until) {
            *time = now.min(*time);
        }
        if known.back() == Some(&incarnation) {
            return;
        }
        if known.contains(&incarnation) {
            peer.duplicate_until = Some(now + DUPLICATE_MEMORY);
        } else if !known.is_empty() {
            self.marks.hit(Mark::PeerRestarted);
            tracing::info!(peer = id, "a peer has restarted");
            // That was of its earlier process.
            peer.lender.failure = None;
        }
        known.retain(|&other| other != incarnation);
        known.drain(..known.len().saturating_sub(MAX_INCARNATIONS - 1));
        known.push_back(incarnation);
    }

    fn hear_answer(
        &mut self,
        now: Instant,
        (seat, id): (Seat, PeerId),
        standing: Standing,
        timeout: Duration,
        grants: Vec<u32>,
    ) -> Result<(), Option<String>> {
        let peer = self.peers.get_mut(&id).expect("a known peer");
        let lender = &mut peer.lender;
        let (sent, version) =
            lender.awaited.take().filter(|_| grants.len() == lender.asked.len()).ok_or_else(out_of_turn)?;
        let own = self.config.peer_loss_timeout;
        lender.timeout = Some(timeout.max(crate::config::SHORTEST_PEER_LOSS)).filter(|_| !timeout.is_zero());
        // The lender's clock starts later and runs twice as long, which leaves room for any drift.
        lender.good_until = lender.timeout.into_iter().chain(own).min().map(|timeout| sent + timeout / 2);
        let mut is_news = lender.must_ask
            || lender.contact.plans != self.links[&seat].plans
            || lender.acknowledged != version;
        lender.contact.hear(now, own, &self.links[&seat].plans);
        (lender.dial, lender.failure) = (Dial::Linked(None), None);
        // Two nodes with one id would otherwise push each other out as fast as they can.
        if standing != Standing::Duplicate {
            lender.backoff = Duration::ZERO;
        }
        (lender.acknowledged, lender.standing, peer.has_left) = (version, standing, false);
        for ((scope, wish), usable) in
            lender.asked.iter().zip(grants).filter(|((_, wish), usable)| wish.held > 0 || *usable > 0)
        {
            let loans = &mut self.lines.entry(scope.clone()).or_default().borrowed;
            let before = loans.get(&id).copied().unwrap_or_default();
            self.marks.hit(if usable < wish.held { Mark::LoanRecalled } else { Mark::LoanGranted });
            is_news |= usable != before.usable;
            loans.insert(id, Borrowed { held: before.held.max(usable), usable });
        }
        self.lapse = self.peers.values().filter_map(|peer| peer.lender.good_until).min();
        self.stir(now, if is_news { Duration::ZERO } else { TICK });
        Ok(())
    }

    /// For a node that has no server left, and will open none. Its peers need not wait for a timeout then.
    pub(crate) fn leave(&mut self) {
        self.is_leaving = true;
        (self.due, self.lapse) = (None, None);
        for seat in self.links.keys().copied().collect::<Vec<_>>() {
            if matches!(self.links[&seat].stage, Stage::Borrowing(_)) {
                let plans = self.news_of_plans(seat);
                self.send(seat, &Message::Request { is_leaving: true, plans, asks: Vec::new() });
            }
            self.close(seat);
        }
    }
}

fn out_of_turn() -> Option<String> {
    Some("it sent a message out of turn".into())
}
