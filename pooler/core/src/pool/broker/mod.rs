//! The slow path of every pool of a node: which connection to open, move or evict, and for whom.

mod connects;
mod inheriting;
mod membership;
mod monitors;
mod offers;
mod sharing;
mod steering;
mod terms;
mod watching;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub(crate) use membership::Membership;
use membership::Name;
use slab::Slab;
use terms::Pauses;

use super::hosts::Hosts;
use super::roster::{Need, Roster, Stage};
use super::{Event, Order, Report};
use crate::budget::{Account, Budget, Claim};
use crate::config::{Address, Config, ProtocolVersion, Route};
use crate::entropy::Entropy;
use crate::ids::{Permit, PoolId, WorkerId};
use crate::login::Learned;
use crate::mutant::planted;
use crate::relay::{Greeting, PinGauge};
use crate::time::{Instant, Timers, earliest};
use crate::watch::Fate;

pub(crate) struct Broker {
    config: Arc<Config>,
    server_limits: BTreeMap<String, u32>,
    pools: Slab<Box<Pool>>,
    /// Without the private and the retired ones.
    by_name: BTreeMap<Name, PoolId>,
    /// By the host names that they have to look up.
    by_host: BTreeMap<String, BTreeSet<PoolId>>,
    budget: Budget,
    /// A pool has been held back whose demand the fleet does not know of yet.
    has_new_demand: bool,
    pauses: Pauses,
    /// Pools whose terms have changed, and that have not been reviewed since.
    revised: Vec<PoolId>,
    /// No server is opened for `min_pool_size` any more.
    is_winding_down: bool,
    /// While another process is in charge: the permits that it has not heard are free. None is taken meanwhile.
    freed: Option<Vec<Permit>>,
    /// By database name, as is the next.
    lookouts: BTreeMap<String, watching::Lookout>,
    unreviewed: BTreeSet<String>,
    /// They are to be looked up again.
    doubted_names: BTreeSet<String>,
    /// A watch has condemned servers.
    must_enforce: bool,
    has_stopped_watching: bool,
    workers: u16,
    timers: Timers<PoolId>,
    orders: VecDeque<(WorkerId, PoolId, Order)>,
    entropy: Entropy,
    serial: u64,
}

struct Pool {
    id: PoolId,
    route: Arc<Route>,
    clients: u32,
    roster: Roster,
    hosts: Hosts,
    account: Account,
    leases: BTreeMap<Permit, Lease>,
    stale: Arc<BTreeSet<Permit>>,
    dropped: Arc<BTreeMap<Permit, Fate>>,
    monitor: Option<monitors::Monitor>,
    excess: Arc<BTreeSet<Permit>>,
    pins: Arc<PinGauge>,
    is_retired: bool,
    /// It keeps its minimum with no client.
    is_resident: bool,
    greeting: Option<Arc<Greeting>>,
    learned: Learned,
    /// The serial of the last login that added to that. Of two pools of one user, it tells which knows better.
    taught: u64,
    /// What the next server is asked for.
    version: ProtocolVersion,
    earmarked_until: Option<Instant>,
    protected_until: Option<Instant>,
    /// No server is opened for the minimum before this.
    next_spare: Instant,
    hunger: Option<sharing::Hunger>,
    armed: Option<Instant>,
}

/// What a permit stands for.
struct Lease {
    claim: Claim,
    /// Its place in the list that the pool had at the time.
    host: usize,
    answered: Option<Address>,
}

impl Broker {
    pub(crate) fn new(config: Arc<Config>, workers: u16, entropy: Entropy) -> Self {
        let budget = if config.is_fleet() { Budget::for_fleet() } else { Budget::default() };
        Self {
            server_limits: config.server_limits(),
            config,
            pools: Slab::new(),
            by_name: BTreeMap::new(),
            by_host: BTreeMap::new(),

            budget,
            has_new_demand: false,

            pauses: Pauses::default(),
            revised: Vec::new(),
            is_winding_down: false,
            freed: None,
            lookouts: BTreeMap::new(),
            unreviewed: BTreeSet::new(),
            doubted_names: BTreeSet::new(),
            must_enforce: false,
            has_stopped_watching: false,
            workers,
            timers: Timers::new(),
            orders: VecDeque::new(),
            entropy,
            serial: 0,
        }
    }

    pub(crate) fn handle_report(&mut self, now: Instant, worker: WorkerId, id: PoolId, report: Report) {
        // A report without a permit can trail the pool's last client.
        let Some(pool) = self.pools.get_mut(id.index()).filter(|pool| pool.id == id) else { return };
        pool.roster.share(worker).demand = report.demand;
        match report.event {
            Event::DemandChanged => {}
            Event::HorizonHeeded => pool.roster.share(worker).answered(now),
            Event::Offer(permit) => self.rule_on_offer(now, worker, id, permit, false),
            Event::Unused(permit) => self.rule_on_offer(now, worker, id, permit, true),
            Event::Opened(permit, greeting, address) => {
                self.opened(now, worker, id, permit, greeting, address)
            }
            Event::OpenFailed(permit, failure) => self.open_failed(now, worker, id, permit, failure),
            Event::Promoted(greeting) => pool.greeting = pool.greeting.take().and(Some(greeting)),
            Event::Found(finding) => self.hear_finding(now, id, finding),
            Event::Adopted(permit) => {
                let before = pool.roster.place(now, permit, Some((worker, Stage::Ready)));
                assert_eq!(before, Some(Stage::Moving));
            }
            // This also calls off a move: the server died while it was on offer.
            Event::Closing(permit) => _ = self.begin_closing(now, worker, id, permit),
            Event::Closed(permit) => return self.closed(now, id, permit),
        }
        self.review(now, id);
    }

    /// Returns the stage that the permit was in.
    fn begin_closing(&mut self, now: Instant, worker: WorkerId, id: PoolId, permit: Permit) -> Stage {
        let pool = &mut self.pools[id.index()];
        let mut lease = pool.leases.remove(&permit).expect("a live permit");
        // The reserve shrinks first, whichever server goes.
        if pool.route.reserve_pool_size > 0 {
            pool.leases
                .values_mut()
                .any(|other| self.budget.trade_reserve(&mut lease.claim, &mut other.claim));
        }
        self.budget.begin_leaving(&mut lease.claim);
        pool.leases.insert(permit, lease);
        pool.roster.place(now, permit, Some((worker, Stage::Closing))).expect("a live permit")
    }

    fn closed(&mut self, now: Instant, id: PoolId, permit: Permit) {
        let pool = &mut self.pools[id.index()];
        assert_eq!(pool.roster.place(now, permit, None), Some(Stage::Closing));
        self.freed.iter_mut().for_each(|freed| freed.push(permit));
        let claim = pool.leases.remove(&permit).expect("a permit is given back once").claim;
        if pool.stale.contains(&permit) {
            Arc::make_mut(&mut pool.stale).remove(&permit);
            Arc::make_mut(&mut pool.excess).remove(&permit);
        }
        self.forget_dropped(id, permit);
        self.keep_seat(now, id, &claim);
        self.budget.give_back(claim);
        let pool = &mut self.pools[id.index()];
        // The slot goes to the longest waiter of all pools, so this one takes its place in the line.
        if self.budget.is_limited(&pool.account)
            && let Need::Server { oldest, .. } = pool.need(now)
        {
            self.budget.set_waiting(&mut pool.account, Some(oldest));
        }
        self.review_blocked(now);
        self.review(now, id);
        self.forget_if_unused(now, id);
    }

    /// Brings everything that depends on one pool up to date.
    pub(crate) fn review(&mut self, now: Instant, id: PoolId) {
        let was_earmarked = self.pools[id.index()].earmarked_until.is_some();
        self.provide(now, id);
        if was_earmarked && self.pools[id.index()].earmarked_until.is_none() {
            self.review_blocked(now);
        }
    }

    /// Gives free slots to the longest waiters. Nothing has changed for the pools that get none.
    fn review_blocked(&mut self, now: Instant) {
        while let Some(id) = self.budget.next_in_line(|id| &self.pools[id.index()].account) {
            self.provide(now, id);
        }
    }

    /// Opens what the pool needs and may have, and asks for the rest.
    fn provide(&mut self, now: Instant, id: PoolId) {
        self.send_horizons(now, id);
        let Pool { account, hosts, .. } = &mut *self.pools[id.index()];
        account.avoid_hosts(|host| hosts.is_avoided(now, host));
        let mut blocked_since = None;
        let wake;
        loop {
            let pool = &mut self.pools[id.index()];
            let need = if self.freed.is_some() { Need::Nothing } else { pool.need(now) };
            if pool.earmarked_until.take_if(|until| *until <= now || need == Need::Nothing).is_some() {
                self.budget.drop_earmarks(&mut pool.account);
            }
            let overdue_at = match need {
                Need::Server { oldest, .. }
                    if pool.route.reserve_pool_size > 0 && !planted!(UseReserveAtOnce) =>
                {
                    self.config.reserve_pool_timeout.map(|timeout| oldest + timeout)
                }
                Need::Server { .. } => Some(now),
                _ => None,
            };
            pool.account.is_overdue = overdue_at.is_some_and(|time| time <= now);
            match need {
                Need::Nothing => wake = self.warm(now, id),
                Need::NotBefore(time) => wake = Some(time).filter(|_| !planted!(NeverRetryConnect)),
                Need::Server { worker, .. } if self.budget.has_room(&pool.account) => {
                    self.open(now, worker, id);
                    if planted!(GrantPermitTwice) && self.budget.has_room(&self.pools[id.index()].account) {
                        self.open(now, worker, id);
                    }
                    continue;
                }
                Need::Server { oldest, .. } => {
                    blocked_since = Some(oldest);
                    wake = earliest(overdue_at.filter(|&time| time > now), pool.hosts.next_return(now));
                    self.has_new_demand |= pool.note_blocked(oldest);
                }
            }
            break;
        }
        self.condemn_excess(id);
        self.budget.set_waiting(&mut self.pools[id.index()].account, blocked_since);
        if blocked_since.is_some() {
            let victims: Vec<_> = self.budget.possible_victims(&self.pools[id.index()].account).collect();
            victims.into_iter().for_each(|victim| self.send_horizons(now, victim));
        }
        let wake = earliest(wake, self.pace_monitor(now, id));
        let pool = &mut self.pools[id.index()];
        pool.protected_until.take_if(|until| *until <= now);
        let wake = earliest(wake, earliest(pool.earmarked_until, pool.protected_until));
        self.timers.wake_by(id, &mut pool.armed, wake);
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        while let Some(id) = self.timers.pop_due(now) {
            self.pools[id.index()].armed = None;
            self.review(now, id);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }

    pub(crate) fn poll_order(&mut self) -> Option<(WorkerId, PoolId, Order)> {
        self.orders.pop_front()
    }

    pub(crate) fn has_revised(&self) -> bool {
        !self.revised.is_empty()
    }

    pub(crate) fn permits(&self) -> usize {
        self.pools.iter().map(|(_, pool)| pool.roster.permits()).sum()
    }

    pub(crate) fn budget(&self) -> &Budget {
        &self.budget
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pools.is_empty() && self.budget.is_empty()
    }
}
