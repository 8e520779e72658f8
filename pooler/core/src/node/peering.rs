//! The node's dealings with its peers: cancels that are theirs, and the fleet's budget.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Node;
use crate::cancel::{CancelKey, Forward, Requester};
use crate::census::{CancelOutcome, PeerRow};
use crate::entropy::Entropy;
use crate::fleet::{Action, Attempt, Fleet, LinkEvent, PeerId};
use crate::ids::{PoolId, Seat, WorkerId};
use crate::mail::ToWorker;
use crate::marks::Mark;
use crate::mutant::planted;
use crate::time::Instant;

impl Node {
    pub(super) fn route_cancel(&mut self, now: Instant, key: CancelKey, requester: Requester) {
        if self.cancel_here(key, requester) {
            return;
        }
        let (own_id, peers) = (self.config.peer_id, &self.config.peers);
        let is_peer = |peer: &PeerId| own_id != 0 && *peer != own_id && peers.contains_key(peer);
        let is_local = requester.seat.is_none_or(|seat| !seat.worker.is_abroad());
        let Some((mut peer, key)) = key.hop().filter(|(peer, _)| is_local && is_peer(peer)) else {
            if self.cancel_abroad(now, key, requester) {
                return;
            }
            self.marks.hit(Mark::CancelWithUnknownKey);
            return self.drop_cancel(requester, CancelOutcome::UnknownKey);
        };
        if planted!(ForwardToAnyPeer) {
            peer = peers.keys().copied().find(is_peer).unwrap_or(peer);
        }
        if self.forwarding.push(Forward { peer, key, requester }).is_some() {
            self.drop_cancel(requester, CancelOutcome::Failed);
        }
        self.forward_cancels(now, peer);
    }

    pub(super) fn drop_cancel(&mut self, requester: Requester, outcome: CancelOutcome) {
        self.book.cancels.count(outcome);
        requester.seat.inspect(|seat| self.send(seat.worker, ToWorker::CancelDone(seat.conn)));
    }

    fn forward_cancels(&mut self, now: Instant, peer: PeerId) {
        while let Some(next) = self.forwarding.poll(now, peer, self.config.cancels_at_once(peer)) {
            match (next, self.config.peers.get(&peer)) {
                (Ok(forward), Some(entry)) => {
                    self.marks.hit(Mark::CancelForwarded);
                    let worker = forward.requester.seat.map_or(WorkerId(0), |seat| seat.worker);
                    self.send(worker, ToWorker::Forward(forward, entry.address()));
                }
                (Ok(forward), None) => {
                    self.forwarding.finish(peer);
                    self.drop_cancel(forward.requester, CancelOutcome::Failed);
                }
                (Err(late), _) => self.drop_cancel(late.requester, CancelOutcome::Failed),
            }
        }
    }

    pub(super) fn finish_forwarding(&mut self, now: Instant, peer: PeerId, was_taken: bool) {
        self.book.cancels.count(if was_taken { CancelOutcome::Forwarded } else { CancelOutcome::Failed });
        if !was_taken {
            self.doubt_address(peer);
        }
        self.forwarding.finish(peer);
        self.forward_cancels(now, peer);
    }

    /// A peer that has been restarted often has a new address, as a pod does.
    fn doubt_address(&mut self, peer: PeerId) {
        let address = self.config.peers.get(&peer).map(|entry| entry.address());
        if let Some(name) =
            address.as_ref().and_then(|address| address.name()).filter(|name| !self.broker.uses_host(name))
        {
            self.names.forget(name);
        }
    }

    pub(super) fn hear_link(&mut self, now: Instant, seat: Seat, event: LinkEvent) {
        match &mut self.fleet {
            Some(fleet) => fleet.handle_link(now, seat, event),
            // It has gone to another process, which the peer will reach next.
            None => self.send(seat.worker, ToWorker::CloseLink(seat.conn)),
        }
    }

    pub(super) fn fail_to_dial(&mut self, now: Instant, attempt: Attempt, reason: &str) {
        self.doubt_address(attempt.peer);
        self.fleet.iter_mut().for_each(|fleet| fleet.handle_dial_failed(now, attempt, reason));
    }

    pub(super) fn note_peaks(&mut self, now: Instant, worker: WorkerId, peaks: Vec<(PoolId, u32)>) {
        peaks.into_iter().for_each(|(pool, peak)| self.broker.note_peak(worker, pool, peak));
        self.fleet.iter_mut().for_each(|fleet| fleet.stir(now, Duration::from_millis(10)));
    }

    /// One that begins now, if the node is of a fleet.
    pub(super) fn new_fleet(&mut self, now: Instant) -> Option<Box<Fleet>> {
        self.config
            .is_fleet()
            .then(|| Box::new(Fleet::new(now, self.config.clone(), Entropy::from_seed(self.entropy.bytes()))))
    }

    /// The broker must review what this revises.
    pub(super) fn balance(&mut self, now: Instant) {
        self.fleet.iter_mut().for_each(|fleet| self.broker.balance(now, fleet));
    }

    pub(super) fn mind_loans(&mut self, now: Instant) {
        if self.fleet.as_ref().is_some_and(|fleet| fleet.has_lapsed(now)) {
            self.balance(now);
            self.broker.review_revised(now);
        }
    }

    /// Carries out what the fleet wants, after anything that may concern it.
    pub(super) fn tend_fleet(&mut self, now: Instant) {
        let Some(fleet) = &mut self.fleet else { return };
        self.broker.share_fresh_limits(fleet);
        if self.broker.take_new_demand() {
            fleet.stir(now, Duration::ZERO);
        }
        if self.stopped && self.broker.permits() == 0 {
            fleet.leave();
        }
        self.marks.add(&std::mem::take(&mut fleet.marks));
        while let Some(action) = self.fleet.as_mut().and_then(|fleet| fleet.poll_action()) {
            match action {
                Action::Dial(attempt, address) => {
                    self.send(WorkerId(attempt.peer % self.workers), ToWorker::Dial(attempt, address))
                }
                Action::Send(seat, bytes) => self.send(seat.worker, ToWorker::SendOnLink(seat.conn, bytes)),
                Action::Trust(seat) => self.send(seat.worker, ToWorker::TrustLink(seat.conn)),
                Action::Close(seat) => self.send(seat.worker, ToWorker::CloseLink(seat.conn)),
            }
        }
    }

    pub(super) fn peer_rows(&self, now: Instant) -> Vec<PeerRow> {
        let members = self.fleet.iter().flat_map(|fleet| fleet.members());
        let ids: BTreeSet<_> = members.chain(self.config.peers.keys().copied()).collect();
        let row = |id| {
            let (cancels_active, cancels_waiting) = self.forwarding.load(id);
            let status = self.fleet.as_ref().and_then(|fleet| fleet.status_of(now, id));
            PeerRow { id, cancels_active, cancels_waiting, status }
        };
        ids.into_iter().map(row).collect()
    }
}
