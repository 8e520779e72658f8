//! Taking a node's place in the fleet to another process. Its peers see only that their links were closed.

use std::sync::Arc;
use std::time::Duration;

use super::codec::{Decode, Encode};
use super::line::{Borrowed, Lent};
use super::message::Plans;
use super::peer::{Contact, Peer};
use super::{Fleet, MAX_FORMER_PLANS, PeerId};
use crate::budget::Scope;
use crate::config::{Address, SHORTEST_PEER_LOSS};
use crate::handover::records::{self, Nanos};
use crate::time::Instant;
use crate::wire::Reader;

fn encode_plans(plans: &Plans) -> Vec<u8> {
    let mut bytes = Vec::new();
    plans.encode(&mut bytes);
    bytes
}

fn decode_plans(bytes: &[u8]) -> Plans {
    let mut plans = Plans::decode(&mut Reader::new(bytes)).unwrap_or_default();
    plans.truncate(1 + MAX_FORMER_PLANS);
    plans
}

fn nanos(timeout: Option<Duration>) -> Option<Nanos> {
    timeout.map(|timeout| timeout.as_nanos().try_into().unwrap_or(Nanos::MAX))
}

fn timeout(nanos: Option<Nanos>) -> Option<Duration> {
    nanos.map(|nanos| Duration::from_nanos(nanos).max(SHORTEST_PEER_LOSS))
}

impl Contact {
    fn record(&self, timeout: Option<Duration>) -> records::Contact {
        records::Contact {
            plans: encode_plans(&self.plans),
            heard: self.heard.nanos(),
            expires: self.expires.map(Instant::nanos),
            is_lost: self.is_lost,
            timeout: nanos(timeout),
        }
    }

    fn restore(record: &records::Contact) -> Self {
        Self {
            link: None,
            plans: decode_plans(&record.plans),
            heard: Instant::from_nanos(record.heard),
            expires: record.expires.map(Instant::from_nanos),
            is_lost: record.is_lost,
        }
    }
}

impl Fleet {
    pub(crate) fn into_record(self) -> records::Fleet {
        let limit = |scope: &Arc<Scope>| records::Limit::from(Scope::clone(scope));
        let peer = |(&id, Peer { lender, borrower, address, has_left, .. }): (&PeerId, &Peer)| {
            let (host, port) = match address.clone() {
                Address::Tcp { host, port } => (host, Some(port)),
                Address::Unix(path) => (path, None),
            };
            let borrowed =
                self.lines.iter().filter_map(|(scope, line)| Some((scope, line.borrowed.get(&id)?)));
            let lent = self.lines.iter().filter_map(|(scope, line)| Some((scope, line.lent.get(&id)?)));
            records::FleetPeer {
                id,
                host,
                port,
                has_left: *has_left,
                as_lender: lender.contact.record(lender.timeout),
                has_acknowledged_plan: lender.acknowledged >= self.changed_at,
                good_until: lender.good_until.map(Instant::nanos),
                borrowed: borrowed.map(|(scope, loan)| (limit(scope), [loan.held, loan.usable])).collect(),
                as_borrower: borrower.contact.record(borrower.timeout),
                incarnations: borrower.incarnations.iter().copied().collect(),
                is_accounted_for: borrower.is_accounted_for,
                lent: lent
                    .map(|(scope, loan)| (limit(scope), [loan.held, loan.wanted, loan.granted]))
                    .collect(),
            }
        };
        let wanted = self.lines.iter().filter(|(_, line)| line.demand() > 0);
        records::Fleet {
            incarnation: self.incarnation,
            plans: encode_plans(&self.plans),
            peer_loss_timeout: nanos(self.config.peer_loss_timeout),
            orphans_until: self.orphans_until.nanos(),
            knows_its_loans: self.knows_its_loans,
            demand: wanted.map(|(scope, line)| (limit(scope), line.demand())).collect(),
            peers: self.peers.iter().map(peer).collect(),
        }
    }

    /// For a fleet that is new. Its own configuration then counts as a reload. Call [`Self::balance`] next.
    pub(crate) fn inherit(&mut self, now: Instant, record: records::Fleet) {
        (self.incarnation, self.knows_its_loans) = (record.incarnation, record.knows_its_loans);
        for record in record.peers.iter().filter(|peer| peer.id != self.id) {
            let Peer { lender, borrower, has_left, .. } = Self::listed(&mut self.peers, now, record);
            (lender.contact, lender.timeout) =
                (Contact::restore(&record.as_lender), timeout(record.as_lender.timeout));
            lender.acknowledged = if record.has_acknowledged_plan { self.changed_at } else { 0 };
            lender.good_until = record.good_until.map(Instant::from_nanos);
            borrower.contact = Contact::restore(&record.as_borrower);
            borrower.timeout = timeout(record.as_borrower.timeout);
            borrower.incarnations = record.incarnations.iter().copied().collect();
            (borrower.is_accounted_for, *has_left) = (record.is_accounted_for, record.has_left);
            for &(ref limit, [held, wanted, granted]) in &record.lent {
                let scope = Arc::new(Scope::from(limit.clone()));
                let loan = Lent { held, wanted, granted, hunger: None };
                if self.lines.entry(scope.clone()).or_default().lent.insert(record.id, loan).is_none() {
                    borrower.scopes.push(scope);
                }
            }
        }
        self.resume(now, record, true);
    }

    /// For a fleet that is new, in a process whose successor has died. That may have lent anything and handed back
    /// anything, so this is a restart, except that lenders go on counting what may still be open here.
    pub(crate) fn recover(&mut self, now: Instant, record: records::Fleet) {
        self.resume(now, record, false);
    }

    fn listed<'a>(
        peers: &'a mut std::collections::BTreeMap<PeerId, Peer>,
        now: Instant,
        record: &records::FleetPeer,
    ) -> &'a mut Peer {
        peers.entry(record.id).or_insert_with(|| {
            let host = record.host.clone();
            let address = record.port.map_or(Address::Unix(host.clone()), |port| Address::Tcp { host, port });
            Peer::new(now, address, timeout(record.as_lender.timeout))
        })
    }

    fn resume(&mut self, now: Instant, record: records::Fleet, are_loans_usable: bool) {
        for peer in record.peers.iter().filter(|peer| peer.id != self.id) {
            Self::listed(&mut self.peers, now, peer);
            for &(ref limit, [held, usable]) in &peer.borrowed {
                let loan = Borrowed { held, usable: if are_loans_usable { usable.min(held) } else { 0 } };
                self.lines.entry(Arc::new(limit.clone().into())).or_default().borrowed.insert(peer.id, loan);
            }
        }
        for (limit, demand) in record.demand {
            self.lines.entry(Arc::new(limit.into())).or_default().note_demand(now, demand);
        }
        let plans = decode_plans(&record.plans);
        if !plans.is_empty() {
            self.plans = plans;
        }
        self.orphans_until = Instant::from_nanos(record.orphans_until);
        self.reconfigure_from(now, self.config.clone(), timeout(record.peer_loss_timeout));
    }
}
