//! What a node can say of its peers, and of the limits that it shares with them.

use std::time::Duration;

/// An entry of `[peers]`. In a fleet also the node itself, or a peer that a reload has removed and that may still hold permits.
#[derive(Debug, Clone)]
pub(crate) struct PeerRow {
    pub(crate) id: u16,
    pub(crate) cancels_active: u32,
    pub(crate) cancels_waiting: u32,
    /// Only with `limit_scope = fleet`.
    pub(crate) status: Option<PeerStatus>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct PeerStatus {
    pub(crate) state: PeerState,
    pub(crate) problem: Option<String>,
    pub(crate) silence: Duration,
    /// To it and from it, over all limits.
    pub(crate) lent: u64,
    pub(crate) borrowed: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum PeerState {
    #[default]
    Itself,
    Up,
    /// Both have the same members and limits, and one still honours earlier ones.
    Changing,
    Disagrees,
    Duplicate,
    /// Only one of its two links works.
    OneWay,
    /// Not heard from lately, or at all. What it may hold still counts.
    Silent,
    /// For `peer_loss_timeout`, or by `RECLAIM`.
    Lost,
    /// It has shut down in good order.
    Left,
}

impl PeerState {
    pub(crate) const ALL: [Self; 9] = [
        Self::Itself,
        Self::Up,
        Self::Changing,
        Self::Disagrees,
        Self::Duplicate,
        Self::OneWay,
        Self::Silent,
        Self::Lost,
        Self::Left,
    ];

    /// In the console and the metrics.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Itself => "self",
            Self::Up => "up",
            Self::Changing => "changing",
            Self::Disagrees => "disagrees",
            Self::Duplicate => "duplicate",
            Self::OneWay => "one_way",
            Self::Silent => "silent",
            Self::Lost => "lost",
            Self::Left => "left",
        }
    }
}

/// This node's part in one limit of the fleet.
#[derive(Debug, Clone)]
pub(crate) struct ShareRow {
    pub(crate) setting: &'static str,
    /// The database, the user, the server, or `database/user`.
    pub(crate) name: String,
    pub(crate) total: u32,
    pub(crate) home: u32,
    pub(crate) lent: u32,
    pub(crate) borrowed: u32,
    /// The most that it may have open now.
    pub(crate) ceiling: u32,
    pub(crate) in_use: u32,
    pub(crate) demand: u32,
}
