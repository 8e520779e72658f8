//! The fleet's core by itself, on a network that does anything to its messages.

mod changes;
mod conservation;
mod faults;
mod format;
mod host;
mod load;
mod sharing;
mod world;

use std::time::Duration;

use super::PeerId;
use crate::budget::Scope;
use crate::config::{Config, LimitScope, PeerEntry};

const TIMEOUT: Duration = Duration::from_secs(4);
/// Enough for every message to have had its effect.
const A_WHILE: Duration = Duration::from_secs(2);

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Each member's port is its id.
fn config(members: impl IntoIterator<Item = PeerId>, pool_size: u32) -> Config {
    let entry = |id| (id, PeerEntry { host: Some("127.0.0.1".into()), port: id, pool_size: None });
    Config {
        limit_scope: LimitScope::Fleet,
        peer_secret: "sixteen bytes or more".to_owned().into(),
        peer_loss_timeout: Some(TIMEOUT),
        peers: members.into_iter().map(entry).collect(),
        default_pool_size: pool_size,
        ..Config::default()
    }
}

fn pool_scope(database: &str) -> Scope {
    Scope::Pool(database.into(), "app".into())
}
