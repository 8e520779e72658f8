//! The limit on file descriptors. Clients must not use up those that servers and cancels need.

use std::os::fd::{AsFd, AsRawFd};

use pgshoal_core::config::Config;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::system;

/// Raises the soft limit as far as it goes, and returns it.
pub(crate) fn raise_descriptor_limit() -> Option<u64> {
    let limit = getrlimit(Resource::Nofile);
    let wanted = system::descriptors_max(limit.maximum).max(limit.current);
    setrlimit(Resource::Nofile, Rlimit { current: wanted, ..limit }).map_or(limit.current, |()| wanted)
}

/// Descriptors are handed out lowest first, so those from this number up are left for outgoing connections.
#[derive(Clone, Copy)]
pub(super) struct Reserve(u64);

impl Reserve {
    pub(super) fn set_aside(config: &Config) -> Self {
        let limit = raise_descriptor_limit().unwrap_or(u64::MAX);
        Self(limit - config.reserved_descriptors(limit))
    }

    pub(super) fn holds(self, socket: impl AsFd) -> bool {
        u64::from(socket.as_fd().as_raw_fd().unsigned_abs()) >= self.0
    }
}
