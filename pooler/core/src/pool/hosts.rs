//! Which host of a list a pool's next connection goes to.

use std::time::Duration;

use crate::config::{HostChoice, Route};
use crate::time::Instant;

#[derive(Debug)]
pub(super) struct Hosts {
    hosts: Vec<Host>,
    choice: HostChoice,
    /// Counts on past the end of the list, into the addresses of each name.
    turn: usize,
}

#[derive(Debug, Clone, Copy, Default)]
struct Host {
    /// Since the last success, or since all had failed.
    has_failed: bool,
    /// Until then it is tried only after the others: a silent host costs a whole timeout.
    shunned_until: Option<Instant>,
}

impl Hosts {
    pub(super) fn new(route: &Route) -> Self {
        Self { hosts: vec![Host::default(); route.addresses.len()], choice: route.host_choice, turn: 0 }
    }

    /// A host that has room, and the turn among its addresses.
    pub(super) fn pick(&mut self, now: Instant, has_room: impl Fn(usize) -> bool) -> Option<(usize, usize)> {
        let count = self.hosts.len();
        let turn =
            (self.turn..self.turn + count).filter(|turn| has_room(turn % count)).min_by_key(|turn| {
                let Host { has_failed, shunned_until } = self.hosts[turn % count];
                (has_failed, shunned_until.is_some_and(|until| until > now))
            })?;
        self.turn = turn + usize::from(self.choice == HostChoice::RoundRobin);
        Some((turn % count, turn / count))
    }

    pub(super) fn succeeded(&mut self, host: usize) {
        self.hosts.iter_mut().for_each(|host| host.has_failed = false);
        self.hosts[host].shunned_until = None;
    }

    /// Returns whether no host is left to try.
    pub(super) fn failed(
        &mut self,
        now: Instant,
        host: usize,
        pause: Duration,
        has_room: impl Fn(usize) -> bool,
    ) -> bool {
        self.hosts[host] = Host { has_failed: true, shunned_until: Some(now + pause) };
        self.turn += usize::from(self.choice == HostChoice::Sticky && self.turn % self.hosts.len() == host);
        let is_last = self.hosts.iter().enumerate().all(|(index, host)| host.has_failed || !has_room(index));
        if is_last {
            self.hosts.iter_mut().for_each(|host| host.has_failed = false);
        }
        is_last
    }
}
