//! What a node says of its fleet: to the console and the metrics, and loudly to the log.

use std::time::Duration;

use super::Fleet;
use super::line::Line;
use super::message::Standing;
use super::peer::Peer;
use crate::budget::Scope;
use crate::census::{PeerState, PeerStatus, ShareRow};
use crate::time::Instant;

impl Fleet {
    fn state_of(&self, now: Instant, peer: &Peer) -> (PeerState, Option<String>) {
        let is_heard = |contact: &&super::peer::Contact| {
            contact.link.is_some() && !contact.plans.is_empty() && now - contact.heard < self.beat() * 4
        };
        let heard = peer.contacts().into_iter().filter(is_heard);
        let latest = heard.clone().max_by_key(|contact| contact.heard).map(|contact| &contact.plans);
        let failure = peer.lender.failure.clone();
        match latest {
            _ if peer.duplicate_until.is_some() => {
                (PeerState::Duplicate, Some("two nodes share its peer_id".into()))
            }
            None if peer.has_left => (PeerState::Left, None),
            None if peer.is_lost() => (PeerState::Lost, failure),
            None => (PeerState::Silent, failure),
            Some(_) if peer.lender.standing == Standing::Duplicate => {
                (PeerState::Duplicate, Some("it says that another node shares our peer_id".into()))
            }
            Some(plans) if plans[0] != self.plans[0] => {
                let difference = plans[0].difference_from(&self.plans[0]);
                (
                    PeerState::Disagrees,
                    Some(format!("{difference}; the smaller shares hold until both agree")),
                )
            }
            // The kernel of a frozen peer still accepts a new link.
            Some(_) if heard.count() < 2 || failure.is_some() => (PeerState::OneWay, failure),
            Some(plans) if plans.len() > 1 || self.plans.len() > 1 => (PeerState::Changing, None),
            Some(_) => (PeerState::Up, None),
        }
    }

    pub(super) fn complain(&mut self, now: Instant) {
        let states: Vec<_> = self.peers.values().map(|peer| self.state_of(now, peer)).collect();
        let grace = self.beat() * 2;
        for ((&id, peer), (state, problem)) in self.peers.iter_mut().zip(states) {
            // Peers that start together, or a link that is made anew at once, are no trouble.
            let is_brief = matches!(state, PeerState::Silent | PeerState::OneWay)
                && now - peer.lender.contact.heard < grace;
            match problem {
                Some(problem) if !is_brief => peer.complaint.raise(now, id, problem),
                None if matches!(state, PeerState::Up | PeerState::Changing) => peer.complaint.drop(id),
                _ => {}
            }
        }
        if !self.knows_its_loans && !self.has_warned_of_floor {
            self.warn_of_floor(now, grace);
        }
    }

    fn warn_of_floor(&mut self, now: Instant, grace: Duration) {
        let is_overdue =
            |peer: &Peer| !peer.borrower.is_accounted_for && now - peer.borrower.contact.heard >= grace;
        let peers: Vec<_> =
            self.peers.iter().filter(|(_, peer)| is_overdue(peer)).map(|(id, _)| id).collect();
        if !peers.is_empty() {
            self.has_warned_of_floor = true;
            let otherwise = self
                .config
                .peer_loss_timeout
                .map_or("RECLAIM names them", |_| "peer_loss_timeout has passed");
            tracing::warn!(
                ?peers,
                "this node uses only a quarter of its shares until these peers answer, or {otherwise}"
            );
        }
    }

    /// `None` for a peer that is not known. The node itself is among the known.
    pub(crate) fn status_of(&self, now: Instant, id: super::PeerId) -> Option<PeerStatus> {
        if id == self.id {
            let problem = (!self.knows_its_loans)
                .then(|| "it uses only its floor until every peer has answered or timed out".into());
            return Some(PeerStatus { state: PeerState::Itself, problem, ..PeerStatus::default() });
        }
        let peer = self.peers.get(&id)?;
        let (state, problem) = self.state_of(now, peer);
        let lent = peer.borrower.scopes.iter().filter_map(|scope| self.lines.get(scope)?.lent.get(&id));
        let borrowed =
            peer.lender.asked.iter().filter_map(|(scope, _)| self.lines.get(scope)?.borrowed.get(&id));
        Some(PeerStatus {
            state,
            problem,
            silence: now - peer.lender.contact.heard.max(peer.borrower.contact.heard),
            lent: lent.map(|loan| u64::from(loan.held.max(loan.granted))).sum(),
            borrowed: borrowed.map(|loan| u64::from(loan.held)).sum(),
        })
    }

    /// With the node itself, and those that a reload has removed and that may still hold something.
    pub(crate) fn members(&self) -> impl Iterator<Item = super::PeerId> {
        self.peers.keys().copied().chain([self.id])
    }

    /// `local` has the limits that the node is under, with what is open. Those that it only lends are added.
    pub(crate) fn rows<'a>(&'a self, local: impl Iterator<Item = (&'a Scope, u32)>) -> Vec<ShareRow> {
        let mut scopes: std::collections::BTreeMap<_, _> =
            self.lines.keys().map(|scope| (&**scope, 0)).collect();
        scopes.extend(local);
        let unused = Line::default();
        let row = |(scope, in_use): (&Scope, u32)| {
            let line = self.lines.get(scope).unwrap_or(&unused);
            Some(ShareRow {
                setting: scope.setting(),
                name: scope.name(),
                total: self.plans[0].total(scope)?,
                home: self.home(scope),
                lent: line.lent_in_all(),
                borrowed: line.borrowed_in_all(),
                ceiling: self.ceiling(scope),
                in_use,
                demand: line.demand(),
            })
        };
        scopes.into_iter().filter_map(row).collect()
    }
}
