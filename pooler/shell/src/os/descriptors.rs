//! The limit on file descriptors. Clients must not use up those that servers and cancels need.

use std::os::fd::{AsFd, AsRawFd};

use pgshoal_core::config::Config;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::SockRef;

/// What the process needs besides its connections, and what each worker does besides its listeners.
const FIXED: u64 = 16;
const PER_WORKER: u64 = 4;

/// Descriptors are handed out lowest first, so those from this number up are left for outgoing connections.
#[derive(Clone, Copy)]
pub(crate) struct Reserve(u64);

impl Reserve {
    /// Raises the soft limit to the hard one, and warns if that is too low for `config`.
    pub(crate) fn set_aside(config: &Config, workers: u16) -> Self {
        let limit = getrlimit(Resource::Nofile);
        let raised = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let limit = raised.map_or(limit.current, |()| limit.maximum).unwrap_or(u64::MAX);
        let pool_sizes =
            config.databases.values().map(|entry| entry.pool_size.unwrap_or(config.default_pool_size));
        // Each server may have a cancel on its way.
        let reserved = (2 * pool_sizes.map(u64::from).sum::<u64>()).max(limit / 64).min(limit / 4);
        let own = FIXED + u64::from(workers) * (PER_WORKER + config.listen_addr.len() as u64);
        let room = (limit - reserved).saturating_sub(own);
        if room < config.max_client_conn.into() {
            tracing::warn!(
                "the limit of {limit} descriptors leaves room for about {room} clients, fewer than max_client_conn"
            );
        }
        Self(limit - reserved)
    }

    /// Tells a client that was accepted into the reserve why it is closed again.
    pub(crate) fn admit<S: AsFd>(self, client: S) -> Option<S> {
        if u64::from(client.as_fd().as_raw_fd().unsigned_abs()) < self.0 {
            return Some(client);
        }
        let reason = "no more connections allowed (out of file descriptors)";
        tracing::warn!("login refused: {reason}");
        drop(SockRef::from(&client).send(&pgshoal_core::overload_error(reason)));
        None
    }
}
