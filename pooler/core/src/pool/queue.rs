//! One pool on one worker: its waiters and idle servers. This is the query path, so it tells the broker as
//! little as fairness allows.

use std::collections::VecDeque;
use std::time::Duration;

use super::spread::Spread;
use super::{Demand, Event, MAX_PARALLEL_CONNECTS, Report};
use crate::config::{Address, PoolMode, Route};
use crate::ids::ConnId;
use crate::mutant::planted;
use crate::time::Instant;

/// How long a worker that has servers tries to serve a waiter by itself.
const GRACE: Duration = Duration::from_millis(2);
/// Short waits are reported too once there have been this many, or a busy pool would never grow.
const WAITS_PER_REPORT: u32 = 256;
/// How far the head of the queue advances between reports.
const REPORT_STEP: Duration = Duration::from_millis(1);

/// Idle servers that are looked at for one with a client's settings.
const MAX_COMPARED: usize = 64;

#[derive(Debug, Clone, Copy)]
struct Waiter {
    client: ConnId,
    since: Instant,
}

#[derive(Debug, Clone, Copy)]
struct Idle {
    server: ConnId,
    expires: Instant,
    host: Option<u32>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Serve { client: ConnId, server: ConnId },
    Offer(ConnId),
}

#[derive(Debug)]
pub(crate) struct Queue {
    /// In order of arrival.
    waiters: VecDeque<Waiter>,
    /// The last one released is at the back.
    idle: VecDeque<Idle>,
    /// Servers on this worker that are logged in and not closing.
    servers: u32,
    horizon: Option<Instant>,
    offered: Option<ConnId>,
    reported: Option<Demand>,
    waits_since_report: u32,
    /// The highest load since the last pulse, and what that pulse said.
    peak: u32,
    told_peak: u32,
    pool_size: u32,
    round_robin: bool,
    checkouts_are_long: bool,
    spread: Spread,
    /// Some of `servers` may not count against `pool_size`.
    pub(crate) has_dropped_servers: bool,
}

impl Queue {
    pub(crate) fn new(route: &Route, round_robin: bool) -> Self {
        let mut queue = Self {
            waiters: VecDeque::new(),
            idle: VecDeque::new(),
            servers: 0,
            horizon: None,
            offered: None,
            reported: None,
            waits_since_report: 0,
            peak: 0,
            told_peak: 0,
            pool_size: 0,
            round_robin,
            checkouts_are_long: false,
            spread: Spread::default(),
            has_dropped_servers: false,
        };
        queue.configure(route, round_robin);
        queue
    }

    pub(crate) fn configure(&mut self, route: &Route, round_robin: bool) {
        (self.pool_size, self.round_robin) = (route.largest_size(), round_robin);
        self.checkouts_are_long = route.pool_mode == PoolMode::Session;
    }

    pub(crate) fn shrink(&mut self) {
        self.waiters.shrink_to_fit();
    }

    /// A server for a client that need not queue at all.
    #[inline]
    pub(crate) fn try_checkout(&mut self, now: Instant) -> Option<ConnId> {
        self.peak = self.peak.max(self.load() + 1);
        if self.waiters.is_empty() && self.may_serve(now) { self.take_idle() } else { None }
    }

    /// Servers in use, and waiters.
    #[inline]
    fn load(&self) -> u32 {
        self.servers - self.idle.len() as u32 + self.waiters.len() as u32
    }

    /// The highest load since the last call, if that call gave another.
    pub(crate) fn pulse(&mut self) -> Option<u32> {
        let peak = std::mem::take(&mut self.peak).max(self.load());
        (std::mem::replace(&mut self.told_peak, peak) != peak).then_some(peak)
    }

    #[inline]
    fn may_serve(&self, since: Instant) -> bool {
        self.horizon.is_none_or(|horizon| since <= horizon)
    }

    #[inline]
    fn take_idle(&mut self) -> Option<ConnId> {
        if self.spread.has_choice()
            && let Some(server) = self.take_from_least_busy_host()
        {
            return Some(server);
        }
        if self.round_robin { self.idle.pop_front() } else { self.idle.pop_back() }.map(|idle| idle.server)
    }

    fn take_from_least_busy_host(&mut self) -> Option<ConnId> {
        let host = Some(self.spread.pick(self.idle.iter().filter_map(|idle| idle.host))?);
        let mut hosts = self.idle.iter().map(|idle| idle.host);
        let is_there = |other| other == host;
        let place = if self.round_robin { hosts.position(is_there) } else { hosts.rposition(is_there) };
        self.idle.remove(place?).map(|idle| idle.server)
    }

    /// For a new server of a pool that spreads its work.
    pub(crate) fn locate(&mut self, server: ConnId, address: &Address) {
        self.spread.add(server, address);
    }

    #[inline]
    pub(crate) fn push_waiter(&mut self, client: ConnId, since: Instant) {
        self.waits_since_report = self.waits_since_report.saturating_add(1);
        let waiter = Waiter { client, since };
        match self.waiters.back() {
            Some(last) if last.since > since => {
                self.waiters.insert(self.waiters.partition_point(|other| other.since <= since), waiter);
            }
            _ => self.waiters.push_back(waiter),
        }
    }

    pub(crate) fn remove_waiter(&mut self, client: ConnId, since: Instant) {
        let first = self.waiters.partition_point(|other| other.since < since);
        let offset = self.waiters.range(first..).position(|waiter| waiter.client == client);
        self.waiters.remove(first + offset.expect("a queued client is in its queue"));
    }

    /// The longest waiter, and since when.
    #[inline]
    pub(crate) fn first_waiter(&self) -> Option<(ConnId, Instant)> {
        self.waiters.front().map(|waiter| (waiter.client, waiter.since))
    }

    /// Those who came after `time`, and since when they wait.
    pub(crate) fn waiters_after(&self, time: Instant) -> impl Iterator<Item = (ConnId, Instant)> + '_ {
        let first = self.waiters.partition_point(|waiter| waiter.since <= time);
        self.waiters.range(first..).map(|waiter| (waiter.client, waiter.since))
    }

    pub(crate) fn waiters(&self) -> impl Iterator<Item = ConnId> + '_ {
        self.waiters.iter().map(|waiter| waiter.client)
    }

    /// Somebody, here or elsewhere, may be waiting.
    #[inline]
    pub(crate) fn is_contended(&self) -> bool {
        !self.waiters.is_empty() || self.horizon.is_some()
    }

    pub(crate) fn is_wanted_elsewhere(&self) -> bool {
        self.horizon.is_some()
    }

    /// The report leaves out the waiter whom the new server is about to serve, or another would be sent.
    pub(crate) fn add_server(&mut self, event: Event) -> Report {
        self.servers += 1;
        let served = self.waiters.front().is_some_and(|first| self.may_serve(first.since));
        self.report_demand(self.demand_behind(usize::from(served)), event)
    }

    pub(crate) fn remove_server(&mut self, server: ConnId) {
        self.servers -= 1;
        self.spread.remove(server);
        self.remove_idle(server);
    }

    pub(crate) fn remove_idle(&mut self, server: ConnId) {
        self.idle.retain(|idle| idle.server != server);
    }

    #[inline]
    pub(crate) fn push_idle(&mut self, server: ConnId, expires: Instant) {
        self.idle.push_back(Idle { server, expires, host: self.spread.host_of(server) });
    }

    /// Gives up `server` for the latest of a few idle ones that suits better.
    pub(crate) fn trade(
        &mut self,
        server: ConnId,
        expires: Instant,
        mut suits: impl FnMut(ConnId) -> bool,
    ) -> Option<ConnId> {
        let better = self.idle.iter_mut().rev().take(MAX_COMPARED).find(|idle| suits(idle.server))?;
        Some(std::mem::replace(better, Idle { server, expires, host: self.spread.host_of(server) }).server)
    }

    pub(crate) fn expired_servers(&self, now: Instant) -> Vec<ConnId> {
        self.idle.iter().filter(|idle| idle.expires <= now).map(|idle| idle.server).collect()
    }

    /// Takes an idle server out for an offer. If another is on offer, it expires again at `retry` instead.
    pub(crate) fn try_offer(&mut self, server: ConnId, retry: Instant) -> bool {
        let place = self.idle.iter().position(|idle| idle.server == server).expect("the server is idle");
        if self.offered.is_some() {
            self.idle[place].expires = retry;
            return false;
        }
        self.offered = self.idle.remove(place).map(|idle| idle.server);
        true
    }

    /// After a change of `server_idle_timeout` or `server_lifetime`.
    pub(crate) fn revise_expiry(&mut self, mut expiry_of: impl FnMut(ConnId) -> Instant) {
        self.idle.iter_mut().for_each(|idle| idle.expires = expiry_of(idle.server));
    }

    pub(crate) fn next_expiry(&self) -> Option<Instant> {
        self.idle.iter().map(|idle| idle.expires).min()
    }

    pub(crate) fn set_horizon(&mut self, horizon: Option<Instant>) {
        self.horizon = horizon;
    }

    /// The server that the broker has now ruled on. It may have died since it was offered.
    pub(crate) fn take_offered(&mut self) -> ConnId {
        self.offered.take().expect("a verdict answers an offer")
    }

    /// What to do with an idle server. Call until it returns `None`.
    #[inline]
    pub(crate) fn poll_step(&mut self) -> Option<Step> {
        if self.idle.is_empty() {
            return None;
        }
        if planted!(ServeNewestFirst) && self.horizon.is_none() {
            return Some(Step::Serve { client: self.waiters.pop_back()?.client, server: self.take_idle()? });
        }
        if let Some(waiter) = self.waiters.front().copied().filter(|waiter| self.may_serve(waiter.since)) {
            self.waiters.pop_front();
            return Some(Step::Serve { client: waiter.client, server: self.take_idle()? });
        }
        if self.horizon.is_none() || self.offered.is_some() {
            return None;
        }
        self.offered = self.take_idle();
        self.offered.map(Step::Offer)
    }

    #[inline]
    fn demand(&self) -> Option<Demand> {
        self.demand_behind(0)
    }

    #[inline]
    fn demand_behind(&self, served: usize) -> Option<Demand> {
        let oldest = self.waiters.get(served)?.since;
        Some(Demand { oldest, count: (self.waiters.len() - served) as u32 })
    }

    /// There is nothing that the broker could add.
    #[inline]
    fn holds_whole_pool(&self) -> bool {
        self.pool_size > 0 && self.servers >= self.pool_size && !self.has_dropped_servers
    }

    #[inline]
    pub(crate) fn is_report_due(&self, now: Instant) -> bool {
        match (self.reported, self.demand()) {
            (reported, None) => reported.is_some(),
            _ if self.holds_whole_pool() => false,
            (None, Some(demand)) => {
                self.servers == 0
                    || self.checkouts_are_long
                    || self.waits_since_report >= WAITS_PER_REPORT
                    || now >= demand.oldest + GRACE
            }
            (Some(reported), Some(demand)) => {
                demand.oldest < reported.oldest
                    || demand.oldest >= reported.oldest + REPORT_STEP
                    || (demand.count > reported.count && reported.count < MAX_PARALLEL_CONNECTS)
            }
        }
    }

    pub(crate) fn report(&mut self, event: Event) -> Report {
        self.report_demand(self.demand(), event)
    }

    fn report_demand(&mut self, demand: Option<Demand>, event: Event) -> Report {
        self.reported = demand;
        self.waits_since_report = 0;
        Report { demand, event }
    }

    /// When the longest waiter must be reported.
    #[inline]
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let oldest = self.waiters.front()?.since;
        let is_unreported = self.reported.is_none() && !self.holds_whole_pool();
        (is_unreported && !planted!(LoseWakeUp)).then(|| oldest + GRACE)
    }
}
