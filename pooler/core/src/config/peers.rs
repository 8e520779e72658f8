//! `[peers]`, and the settings that make a fleet of them.

use std::time::Duration;

use super::access::Problem;
use super::kind::{COUNT, Choice, Host, Kind, Optional, PORT};
use super::route::Address;
use super::settings::Config;
use super::table::{Setting, Table, section};

/// A shorter one would pass between two messages of a healthy peer.
pub(crate) const SHORTEST_PEER_LOSS: Duration = Duration::from_millis(100);
const SECRET_BYTES_MIN: usize = 16;
/// Each node has two links to each other one.
pub(crate) const MEMBERS_MAX: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LimitScope {
    Node,
    Fleet,
}

pub(super) const LIMIT_SCOPE: Choice<LimitScope> =
    Choice { options: &[("node", LimitScope::Node), ("fleet", LimitScope::Fleet)] };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CancelKeyLength {
    Auto,
    Short,
    Long,
}

pub(super) const CANCEL_KEY_LENGTH: Choice<CancelKeyLength> = Choice {
    options: &[
        ("auto", CancelKeyLength::Auto),
        ("short", CancelKeyLength::Short),
        ("long", CancelKeyLength::Long),
    ],
};

section! {
    /// An entry of `[peers]`, whose name is the peer's `peer_id`.
    pub struct PeerEntry {}
    const PEER = {
        /// A host or a socket directory that leads to this peer and no other.
        host: Option<String> = None, Optional(Host);
        /// Its `listen_port`.
        port: u16 = 6432, PORT;
        /// How many cancels may be on their way to it at once. Left out: `default_pool_size`. 0: no limit.
        pool_size: Option<u32> = None, Optional(COUNT);
    } + &[];
}

impl PeerEntry {
    pub(crate) fn address(&self) -> Address {
        Address::of(self.host.as_deref().unwrap_or_default(), self.port)
    }

    /// Returns the id that `name` spells.
    pub(super) fn check(&self, name: &str) -> Result<u16, String> {
        let id =
            name.parse().ok().filter(|&id| id > 0).ok_or("expected a peer_id from 1 to 65535 as the name")?;
        match self.host.as_deref() {
            Some(host) if !host.contains(',') => Ok(id),
            _ => Err("expected host, with one host or socket directory".into()),
        }
    }
}

impl Config {
    pub(crate) fn is_fleet(&self) -> bool {
        self.limit_scope == LimitScope::Fleet
    }

    /// Sorted. As in PgBouncer, a node need not list itself.
    pub(crate) fn members(&self) -> Vec<u16> {
        let members: std::collections::BTreeSet<_> =
            self.peers.keys().copied().chain([self.peer_id]).collect();
        members.into_iter().collect()
    }

    /// Over how many nodes a limit is divided.
    pub(crate) fn sharers(&self) -> u32 {
        if self.is_fleet() {
            self.peers.len() as u32 + u32::from(!self.peers.contains_key(&self.peer_id))
        } else {
            1
        }
    }

    /// How many cancels may be on their way to a peer. 0 means no limit.
    pub(crate) fn cancels_at_once(&self, peer: u16) -> u32 {
        self.peers.get(&peer).and_then(|entry| entry.pool_size).unwrap_or(self.default_pool_size)
    }

    pub(crate) fn gives_long_keys(&self) -> bool {
        match self.cancel_key_length {
            CancelKeyLength::Auto => self.peers.is_empty() || self.is_fleet(),
            length => length == CancelKeyLength::Long,
        }
    }

    /// Returns a warning.
    pub(super) fn check_peers(&self) -> Result<Option<Problem>, Problem> {
        let needs = |what: &str| Err(("limit_scope", format!("fleet needs {what}")));
        if !self.is_fleet() {
            let is_idle = self.peer_id == 0 && !self.peers.is_empty();
            Ok(is_idle.then(|| ("peer_id", "is not set, so no cancel is forwarded to [peers]".into())))
        } else if self.peer_secret.text().len() < SECRET_BYTES_MIN {
            needs(&format!("a peer_secret of at least {SECRET_BYTES_MIN} bytes, the same on every node"))
        } else if self.peer_id == 0 {
            needs("a peer_id, another on each node")
        } else if self.peers.is_empty() || self.sharers() as usize > MEMBERS_MAX {
            needs(&format!("[peers] to list its nodes, at most {MEMBERS_MAX}"))
        } else if self.peer_loss_timeout.is_some_and(|timeout| timeout < SHORTEST_PEER_LOSS) {
            Err(("peer_loss_timeout", format!("expected 0, or at least {SHORTEST_PEER_LOSS:?}")))
        } else {
            Ok(None)
        }
    }
}
