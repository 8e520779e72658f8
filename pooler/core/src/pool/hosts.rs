//! Which host of a list a pool's next connection goes to.

use std::time::Duration;

use crate::config::{HostChoice, Route};
use crate::time::Instant;

/// How long a host that has failed is left alone while the others have no room.
const REST: Duration = Duration::from_secs(1);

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
    failed_at: Option<Instant>,
    /// Until then it is tried only after the others: a silent host costs a whole timeout.
    shunned_until: Option<Instant>,
    /// Its monitor has not found it fit.
    is_barred: bool,
}

impl Hosts {
    pub(super) fn new(route: &Route) -> Self {
        let host = Host { is_barred: route.target.is_some(), ..Host::default() };
        Self { hosts: vec![host; route.addresses.len()], choice: route.host_choice, turn: 0 }
    }

    /// Bars all others. Returns whether that is a change, after which earlier failures count no more.
    pub(super) fn allow(&mut self, is_allowed: impl Fn(usize) -> bool) -> bool {
        let is_change =
            self.hosts.iter().enumerate().any(|(index, host)| host.is_barred == is_allowed(index));
        for (index, host) in self.hosts.iter_mut().enumerate().filter(|_| is_change) {
            *host = Host { is_barred: !is_allowed(index), ..Host::default() };
        }
        is_change
    }

    pub(super) fn is_barred(&self, host: usize) -> bool {
        self.hosts[host].is_barred
    }

    pub(super) fn are_all_barred(&self) -> bool {
        self.hosts.iter().all(|host| host.is_barred)
    }

    pub(super) fn is_avoided(&self, now: Instant, host: usize) -> bool {
        self.hosts[host].is_barred || self.rests_until(now, host).is_some()
    }

    /// Goes on to the next address of its one host.
    pub(super) fn skip(&mut self) {
        self.turn += 1;
    }

    /// The least loaded host that has room, and the turn among its addresses. `load` is `None` where there is none.
    pub(super) fn pick(
        &mut self,
        now: Instant,
        load: impl Fn(usize) -> Option<usize>,
    ) -> Option<(usize, usize)> {
        let count = self.hosts.len();
        let open = (self.turn..self.turn + count).filter_map(|turn| Some((turn, load(turn % count)?)));
        let (turn, _) = open.min_by_key(|&(turn, load)| {
            let Host { failed_at, shunned_until, .. } = self.hosts[turn % count];
            (failed_at.is_some(), shunned_until.is_some_and(|until| until > now), load)
        })?;
        self.turn = turn + usize::from(self.choice == HostChoice::RoundRobin);
        Some((turn % count, turn / count))
    }

    /// Until then the pool would rather wait for its turn at a host that is full. Never for all hosts.
    fn rests_until(&self, now: Instant, host: usize) -> Option<Instant> {
        self.hosts[host].failed_at.map(|failed| failed + REST).filter(|&until| until > now)
    }

    pub(super) fn next_return(&self, now: Instant) -> Option<Instant> {
        (0..self.hosts.len()).filter_map(|host| self.rests_until(now, host)).min()
    }

    pub(super) fn succeeded(&mut self, host: usize) {
        self.hosts.iter_mut().for_each(|host| host.failed_at = None);
        self.hosts[host].shunned_until = None;
    }

    /// Returns whether no host is left to try.
    pub(super) fn failed(&mut self, now: Instant, host: usize, pause: Duration) -> bool {
        self.hosts[host] =
            Host { failed_at: Some(now), shunned_until: Some(now + pause), ..self.hosts[host] };
        self.turn += usize::from(self.choice == HostChoice::Sticky && self.turn % self.hosts.len() == host);
        let is_last = self.hosts.iter().all(|host| host.failed_at.is_some() || host.is_barred);
        if is_last {
            self.hosts.iter_mut().for_each(|host| host.failed_at = None);
        }
        is_last
    }
}
