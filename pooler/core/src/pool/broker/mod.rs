//! The slow path of every pool of a node: which connection to open, move or evict, and for whom.

mod membership;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use membership::Membership;
use membership::Name;
use slab::Slab;

use super::roster::{MARGIN, Need, Roster, Share, Stage};
use super::{Event, Failure, Order, Report, Verdict};
use crate::budget::{Account, Budget};
use crate::config::{ProtocolVersion, Purpose, Route};
use crate::entropy::Entropy;
use crate::ids::{Permit, PoolId, WorkerId};
use crate::login::Learned;
use crate::mutant::planted;
use crate::relay::Greeting;
use crate::time::{Instant, Timers, earliest};

/// After it opens a server, a pool loses none to another for this long. It bounds the rate of reconnects.
const TENURE: Duration = Duration::from_millis(100);
/// How long a slot is kept for the pool that it was freed for, which may be waiting on a second limit.
const EARMARK_LIFETIME: Duration = Duration::from_secs(1);

pub(crate) struct Broker {
    pools: Slab<Pool>,
    /// Without the private ones.
    by_name: BTreeMap<Name, PoolId>,
    budget: Budget,
    /// Pools that want a server and are held back by a shared limit alone, longest waiter first.
    blocked: BTreeSet<(Instant, PoolId)>,
    timers: Timers<PoolId>,
    orders: VecDeque<(WorkerId, PoolId, Order)>,
    login_retry: Duration,
    entropy: Entropy,
    serial: u64,
}

struct Pool {
    id: PoolId,
    route: Arc<Route>,
    clients: u32,
    roster: Roster,
    account: Account,
    greeting: Option<Arc<Greeting>>,
    learned: Learned,
    /// What the next server is asked for.
    version: ProtocolVersion,
    /// Its key in `Broker::blocked`.
    blocked_since: Option<Instant>,
    earmarked_until: Option<Instant>,
    protected_until: Option<Instant>,
    armed: Option<Instant>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Taker {
    Worker(WorkerId),
    Pool(PoolId),
}

impl Broker {
    pub(crate) fn new(login_retry: Duration, entropy: Entropy) -> Self {
        Self {
            pools: Slab::new(),
            by_name: BTreeMap::new(),
            budget: Budget::default(),
            blocked: BTreeSet::new(),
            timers: Timers::new(),
            orders: VecDeque::new(),
            login_retry,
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
            Event::Offer(permit) => self.rule_on_offer(now, worker, id, permit),
            Event::Opened(permit, greeting) => self.opened(now, worker, id, permit, greeting),
            Event::OpenFailed(permit, failure) => self.open_failed(now, worker, id, permit, failure),
            Event::Promoted(greeting) => pool.greeting = pool.greeting.take().and(Some(greeting)),
            Event::Adopted(permit) => {
                let before = pool.roster.place(now, permit, Some((worker, Stage::Ready)));
                assert_eq!(before, Some(Stage::Moving));
            }
            // This also calls off a move: the server died while it was on offer.
            Event::Closing(permit) => {
                pool.roster.place(now, permit, Some((worker, Stage::Closing))).expect("a live permit");
            }
            Event::Closed(permit) => return self.closed(now, id, permit),
        }
        self.review(now, id);
    }

    fn opened(
        &mut self,
        now: Instant,
        worker: WorkerId,
        id: PoolId,
        permit: Permit,
        greeting: Arc<Greeting>,
    ) {
        let pool = &mut self.pools[id.index()];
        if !pool.roster.has_server() {
            let others = pool.roster.shares.keys().filter(|&&other| other != worker);
            self.orders.extend(others.map(|&other| (other, id, Order::Greeting(greeting.clone()))));
        }
        let before = pool.roster.place(now, permit, Some((worker, Stage::Ready)));
        assert!(matches!(before, Some(Stage::Opening { .. })));
        pool.roster.connect_succeeded();
        pool.greeting = Some(greeting);
        // A look-up's idle server must not keep its slot from the very client that it has found.
        let has_tenure = pool.account.is_limited() && pool.route.is_for_clients();
        pool.protected_until = has_tenure.then(|| now + TENURE);
    }

    fn open_failed(&mut self, now: Instant, worker: WorkerId, id: PoolId, permit: Permit, failure: Failure) {
        let pool = &mut self.pools[id.index()];
        let Some(Stage::Opening { since }) = pool.roster.place(now, permit, Some((worker, Stage::Closing)))
        else {
            unreachable!("only a connect fails");
        };
        match failure.suspect {
            Some(ProtocolVersion::V3_2) => pool.version = ProtocolVersion::V3_0,
            // It fares no better, so the version was not the cause.
            Some(ProtocolVersion::V3_0) => pool.version = ProtocolVersion::V3_2,
            None => {}
        }
        if !failure.calls_for_fallback() {
            pool.roster.connect_failed(now, self.login_retry, self.entropy.fraction());
        }
        // Whoever came after this attempt began gets an attempt of their own: the server may be back.
        let has_server = pool.roster.has_server();
        let is_hopeless = !failure.is_transient && !has_server && pool.roster.opening() == 0;
        if !has_server {
            pool.greeting = None;
        }
        for (&waiting, _) in pool.roster.shares.iter().filter(|(_, share)| share.demand.is_some()) {
            let order = Order::Trouble {
                error: failure.error.clone(),
                hopeless_by: is_hopeless.then_some(since),
                has_server,
            };
            self.orders.push_back((waiting, id, order));
        }
    }

    fn closed(&mut self, now: Instant, id: PoolId, permit: Permit) {
        let pool = &mut self.pools[id.index()];
        assert_eq!(pool.roster.place(now, permit, None), Some(Stage::Closing));
        self.budget.give_back(&mut pool.account);
        // The slot goes to the longest waiter of all pools, so this one takes its place in the line.
        if pool.account.is_limited() {
            if let Need::Server { oldest, .. } = pool.roster.need(now) {
                self.set_blocked(id, Some(oldest));
            }
            self.review_blocked(now);
        }
        self.review(now, id);
        self.forget_if_unused(now, id);
    }

    fn rule_on_offer(&mut self, now: Instant, worker: WorkerId, id: PoolId, permit: Permit) {
        let own_oldest = self.pools[id.index()].roster.share(worker).demand.map(|demand| demand.oldest);
        let rival = self.rival(now, id, worker);
        let verdict = match rival.filter(|&(horizon, _)| own_oldest.is_none_or(|oldest| oldest > horizon)) {
            None => Verdict::Keep,
            Some((_, Taker::Worker(taker))) => {
                self.pools[id.index()].roster.place(now, permit, Some((taker, Stage::Moving)));
                // The taker must know its horizon before the server arrives.
                self.send_horizons(now, id);
                Verdict::MoveTo(taker)
            }
            Some((_, Taker::Pool(taker))) => {
                let (pool, claimant) =
                    self.pools.get2_mut(id.index(), taker.index()).expect("two live pools");
                pool.roster.place(now, permit, Some((worker, Stage::Closing)));
                self.budget.earmark(&mut claimant.account, &pool.account);
                claimant.earmarked_until = Some(now + EARMARK_LIFETIME);
                self.timers.wake_by(taker, &mut claimant.armed, claimant.earmarked_until);
                Verdict::Close
            }
        };
        let horizon = self.rival(now, id, worker).map(|(horizon, _)| horizon);
        self.pools[id.index()].roster.share(worker).tell(now, horizon);
        self.orders.push_back((worker, id, Order::Verdict(permit, verdict, horizon)));
    }

    /// For each worker, who else has the best claim to its servers of this pool, and the horizon that follows.
    fn rivals(
        &self,
        now: Instant,
        id: PoolId,
    ) -> impl Fn(WorkerId, &Share) -> Option<(Instant, Taker)> + use<> {
        let pool = &self.pools[id.index()];
        let is_protected = pool.protected_until.is_some_and(|until| until > now);
        // Look-ups stand first in the line, and do not wait for a tenure: a client might take the server meanwhile.
        let may_evict = |other: PoolId| {
            !is_protected || self.pools[other.index()].route.variant.purpose == Purpose::Lookups
        };
        let evictor = (self.blocked.iter())
            .take_while(|&&(_, other)| pool.account.is_limited() && may_evict(other))
            .find(|(_, other)| self.budget.eviction_helps(&self.pools[other.index()].account, &pool.account))
            .map(|&(oldest, other)| (oldest + MARGIN, Taker::Pool(other)));
        let claims = pool.roster.claims(now);
        move |worker, share| {
            let sibling = claims.against(worker, share);
            sibling.map(|(horizon, other)| (horizon, Taker::Worker(other))).into_iter().chain(evictor).min()
        }
    }

    fn rival(&self, now: Instant, id: PoolId, worker: WorkerId) -> Option<(Instant, Taker)> {
        self.rivals(now, id)(worker, &self.pools[id.index()].roster.shares[&worker])
    }

    fn send_horizons(&mut self, now: Instant, id: PoolId) {
        let rivals = self.rivals(now, id);
        for (&worker, share) in &mut self.pools[id.index()].roster.shares {
            if let Some((horizon, _)) = rivals(worker, share).filter(|&(horizon, _)| share.must_hear(horizon))
            {
                share.tell(now, Some(horizon));
                self.orders.push_back((worker, id, Order::Horizon(horizon)));
            }
        }
    }

    /// Brings everything that depends on one pool up to date.
    fn review(&mut self, now: Instant, id: PoolId) {
        let was_earmarked = self.pools[id.index()].earmarked_until.is_some();
        self.provide(now, id);
        if was_earmarked && self.pools[id.index()].earmarked_until.is_none() {
            self.review_blocked(now);
        }
    }

    /// Gives free slots to the longest waiters. Nothing has changed for the pools that get none.
    fn review_blocked(&mut self, now: Instant) {
        while let Some(&(_, id)) =
            self.blocked.iter().find(|(_, id)| self.budget.has_room(&self.pools[id.index()].account))
        {
            self.provide(now, id);
        }
    }

    /// Opens what the pool needs and may have, and asks for the rest.
    fn provide(&mut self, now: Instant, id: PoolId) {
        self.send_horizons(now, id);
        let (mut blocked_since, mut wake) = (None, None);
        loop {
            let pool = &mut self.pools[id.index()];
            let need = pool.roster.need(now);
            if pool.earmarked_until.take_if(|until| *until <= now || need == Need::Nothing).is_some() {
                self.budget.drop_earmarks(&mut pool.account);
            }
            match need {
                Need::Nothing => {}
                Need::NotBefore(time) => wake = Some(time).filter(|_| !planted!(NeverRetryConnect)),
                Need::Server { worker, .. } if self.budget.try_take(&mut pool.account) => {
                    self.open(now, worker, id);
                    if planted!(GrantPermitTwice) && self.budget.try_take(&mut self.pools[id.index()].account)
                    {
                        self.open(now, worker, id);
                    }
                    continue;
                }
                Need::Server { oldest, .. } => blocked_since = Some(oldest),
            }
            break;
        }
        self.set_blocked(id, blocked_since);
        if blocked_since.is_some() {
            let victims: Vec<_> = self.budget.possible_victims(&self.pools[id.index()].account).collect();
            victims.into_iter().for_each(|victim| self.send_horizons(now, victim));
        }
        let pool = &mut self.pools[id.index()];
        pool.protected_until.take_if(|until| *until <= now);
        let wake = earliest(wake, earliest(pool.earmarked_until, pool.protected_until));
        self.timers.wake_by(id, &mut pool.armed, wake);
    }

    fn open(&mut self, now: Instant, worker: WorkerId, id: PoolId) {
        self.serial += 1;
        let permit = Permit(self.serial);
        let pool = &mut self.pools[id.index()];
        pool.earmarked_until = None;
        pool.roster.place(now, permit, Some((worker, Stage::Opening { since: now })));
        let order = Order::Open(permit, pool.version, Box::new(pool.learned.clone()));
        self.send_horizons(now, id);
        self.orders.push_back((worker, id, order));
    }

    fn set_blocked(&mut self, id: PoolId, since: Option<Instant>) {
        if let Some(before) = std::mem::replace(&mut self.pools[id.index()].blocked_since, since) {
            self.blocked.remove(&(before, id));
        }
        self.blocked.extend(since.map(|since| (since, id)));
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

    pub(crate) fn permits(&self) -> usize {
        self.pools.iter().map(|(_, pool)| pool.roster.permits()).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pools.is_empty() && self.budget.is_empty()
    }
}
