//! The node's peers, and its part in the limits that it shares with them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::LIMITS_MAX;
use super::page::{Page, Seconds};
use crate::census::{Census, PeerState, PeerStatus, ShareRow};

/// Returns how many limits were left out.
pub(super) fn write(page: &mut Page, census: &Census) -> usize {
    if !census.config.is_fleet() {
        return 0;
    }
    write_peers(page, census);
    write_shares(page, &census.shares)
}

fn write_peers(page: &mut Page, census: &Census) {
    let mut peers: Vec<_> =
        census.peers.iter().filter_map(|peer| Some((peer.id.to_string(), peer.status.as_ref()?))).collect();
    let mut counts =
        page.gauge("pgshoal_peers", "Members of the fleet in each state, as this node sees them.");
    for state in PeerState::ALL {
        counts.sample(
            &[("state", state.label())],
            peers.iter().filter(|(_, peer)| peer.state == state).count(),
        );
    }
    let mut states = page.gauge("pgshoal_peer_info", "Always 1.");
    for (id, peer) in &peers {
        states.sample(&[("peer", id), ("state", peer.state.label())], 1);
    }
    peers.retain(|(_, peer)| peer.state != PeerState::Itself);
    let mut silences = page.gauge("pgshoal_peer_silence_seconds", "How long ago a peer was last heard.");
    for (id, peer) in &peers {
        silences.sample(&[("peer", id)], Seconds(peer.silence));
    }
    let mut each = |name, help, value: fn(&PeerStatus) -> u64| {
        let mut family = page.gauge(name, help);
        peers.iter().for_each(|(id, peer)| family.sample(&[("peer", id)], value(peer)));
    };
    each("pgshoal_peer_lent", "What is lent to a peer, over all limits.", |peer| peer.lent);
    each("pgshoal_peer_borrowed", "What is borrowed from a peer, over all limits.", |peer| peer.borrowed);
}

/// Limits cannot be added up, so those with the most at stake are written.
fn write_shares(page: &mut Page, shares: &[ShareRow]) -> usize {
    // With a `/` in a name, two pools can be spelled alike.
    let distinct: BTreeMap<_, _> = shares.iter().map(|row| ((row.setting, &row.name), row)).collect();
    let mut rows: Vec<_> = distinct.into_values().collect();
    rows.sort_by_key(|row| Reverse(row.demand.max(row.in_use).max(row.lent)));
    rows.truncate(LIMITS_MAX);
    let mut each = |name, help, value: fn(&ShareRow) -> u32| {
        let mut family = page.gauge(name, help);
        rows.iter()
            .for_each(|row| family.sample(&[("setting", row.setting), ("name", &row.name)], value(row)));
    };
    each("pgshoal_budget_limit", "A limit of the whole fleet.", |row| row.total);
    each("pgshoal_budget_home", "This node's home share of it.", |row| row.home);
    each("pgshoal_budget_lent", "What it has lent of that share.", |row| row.lent);
    each("pgshoal_budget_borrowed", "What it has borrowed of its peers' shares.", |row| row.borrowed);
    each("pgshoal_budget_ceiling", "The most connections that it may have now.", |row| row.ceiling);
    each("pgshoal_budget_in_use", "The connections that it has.", |row| row.in_use);
    each("pgshoal_budget_demand", "How many its clients could keep busy.", |row| row.demand);
    shares.len() - rows.len()
}
