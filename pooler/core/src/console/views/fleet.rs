//! The node's peers, and its part in the limits that it shares with them.

use super::Rows;
use crate::census::{Census, PeerRow, ShareRow};
use crate::config::{Config, PeerEntry};
use crate::console::table::Type::{Int4, Int8, Text};
use crate::console::table::{Cell, Column, Heading};

pub(super) const PEERS: &[Column<(u16, PeerEntry)>] = &[
    Column("peer_id", Int4, |(id, _), _| (*id).into()),
    Column("host", Text, |(_, entry), _| entry.host.as_deref().into()),
    Column("port", Int4, |(_, entry), _| entry.port.into()),
    Column("pool_size", Int4, |(id, _), config| config.cancels_at_once(*id).into()),
];

/// Each cancel has a connection of its own, which counts as active from the start of its connect.
pub(super) const PEER_POOLS: &[Column<PeerRow>] = &[
    Column("peer_id", Int4, |peer, _| peer.id.into()),
    Column("cl_active_cancel_req", Int4, |peer, _| peer.cancels_active.into()),
    Column("cl_waiting_cancel_req", Int4, |peer, _| peer.cancels_waiting.into()),
    Column("sv_active_cancel", Int4, |peer, _| peer.cancels_active.into()),
    Column("sv_login", Int4, |_, _| 0_u32.into()),
];

pub(super) const BUDGET: [Heading; 12] = [
    ("kind", Text),
    ("name", Text),
    ("total", Int4),
    ("home", Int4),
    ("lent", Int8),
    ("borrowed", Int8),
    ("ceiling", Int4),
    ("in_use", Int4),
    ("demand", Int8),
    ("state", Text),
    ("silent_ms", Int8),
    ("problem", Text),
];

pub(super) fn peers(config: &Config) -> Vec<(u16, PeerEntry)> {
    config.peers.iter().map(|(&id, entry)| (id, entry.clone())).collect()
}

pub(super) fn peer_pools(census: &Census) -> Vec<PeerRow> {
    census.peers.iter().filter(|peer| census.config.peers.contains_key(&peer.id)).cloned().collect()
}

/// The peers come first, since there may be thousands of limits.
pub(super) fn budget(census: &Census) -> Rows {
    census.peers.iter().filter_map(of_peer).chain(census.shares.iter().map(of_limit)).collect()
}

fn of_peer(peer: &PeerRow) -> Option<Vec<Cell>> {
    let status = peer.status.as_ref()?;
    Some(vec![
        "peer".into(),
        peer.id.to_string().into(),
        Cell::Null,
        Cell::Null,
        status.lent.into(),
        status.borrowed.into(),
        Cell::Null,
        Cell::Null,
        Cell::Null,
        status.state.label().into(),
        (status.silence.as_millis() as u64).into(),
        status.problem.as_deref().into(),
    ])
}

fn of_limit(limit: &ShareRow) -> Vec<Cell> {
    let ShareRow { setting, name, total, home, lent, borrowed, ceiling, in_use, demand } = limit;
    let counts = [total, home, lent, borrowed, ceiling, in_use, demand].map(|&count| count.into());
    [(*setting).into(), name.as_str().into()]
        .into_iter()
        .chain(counts)
        .chain([const { Cell::Null }; 3])
        .collect()
}
