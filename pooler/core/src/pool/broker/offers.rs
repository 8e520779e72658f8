//! Who has a better claim to a worker's servers than its own waiters, and what becomes of those it offers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Broker;
use crate::config::Purpose;
use crate::ids::{Permit, PoolId, WorkerId};
use crate::mutant::planted;
use crate::pool::roster::{MARGIN, Share, Stage};
use crate::pool::{Holdup, Order, Verdict};
use crate::time::Instant;

/// How long a slot is kept for the pool that it was freed for, which may be waiting on a second limit.
const EARMARK_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Taker {
    /// A limit has fallen below what is open.
    Nobody,
    Worker(WorkerId),
    Pool(PoolId),
}

impl Broker {
    pub(super) fn rule_on_offer(
        &mut self,
        now: Instant,
        worker: WorkerId,
        id: PoolId,
        permit: Permit,
        is_unused: bool,
    ) {
        let pool = &mut self.pools[id.index()];
        let own_oldest = pool.roster.share(worker).demand.map(|demand| demand.oldest);
        let is_spare = is_unused && pool.roster.live() > pool.minimum();
        let rival = self.rival(now, id, worker);
        let verdict = match rival.filter(|&(horizon, _)| own_oldest.is_none_or(|oldest| oldest > horizon)) {
            None if is_spare => Verdict::Close("server_idle_timeout"),
            None => Verdict::Keep,
            Some((_, Taker::Nobody)) => Verdict::Close(if self.config.is_fleet() {
                "another node needs its slot"
            } else {
                "a limit has been lowered"
            }),
            Some((_, Taker::Worker(taker))) => {
                self.pools[id.index()].roster.place(now, permit, Some((taker, Stage::Moving)));
                // The taker must know its horizon before the server arrives.
                self.send_horizons(now, id);
                Verdict::MoveTo(taker)
            }
            Some((_, Taker::Pool(taker))) => {
                let (pool, claimant) =
                    self.pools.get2_mut(id.index(), taker.index()).expect("two live pools");
                self.budget.earmark(&mut claimant.account, &pool.leases[&permit].claim);
                claimant.earmarked_until = Some(now + EARMARK_LIFETIME);
                self.timers.wake_by(taker, &mut claimant.armed, claimant.earmarked_until);
                Verdict::Evict
            }
        };
        if matches!(verdict, Verdict::Evict | Verdict::Close(_)) {
            self.begin_closing(now, worker, id, permit);
        }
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
        let is_protected = pool.protected_until.is_some_and(|until| until > now) && !planted!(IgnoreTenure);
        // Look-ups stand first in the line, and do not wait for a tenure: a client might take the server meanwhile.
        let may_evict = |other: PoolId| {
            !is_protected
                || matches!(
                    self.pools[other.index()].route.variant.purpose,
                    Purpose::Lookups | Purpose::Monitor
                )
        };
        let is_limited = self.budget.is_limited(&pool.account);
        let evictor = self
            .budget
            .first_evictor(&pool.account, |other| &self.pools[other.index()].account, may_evict)
            .filter(|_| !pool.is_monitor())
            .map(|(oldest, other)| (oldest + MARGIN, Taker::Pool(other)));
        let is_monitor = |other: PoolId| self.pools[other.index()].is_monitor();
        let must_shed = match pool.is_monitor() {
            true => self.budget.is_overdrawn_by(&pool.account, is_monitor),
            false => {
                pool.roster.is_oversized()
                    || (is_limited
                        && self.budget.is_overdrawn(&pool.account)
                        && !self.is_partly_in_excess(id))
            }
        };
        let must_shed = must_shed && !planted!(KeepServersAboveLimit);
        let outsider = if must_shed { Some((Instant::ORIGIN, Taker::Nobody)) } else { evictor };
        let claims = pool.roster.claims(now);
        move |worker, share| {
            let sibling = claims.against(worker, share);
            sibling.map(|(horizon, other)| (horizon, Taker::Worker(other))).into_iter().chain(outsider).min()
        }
    }

    /// One host of a list is above its limit, and the pool has a server on another. A horizon cannot tell them apart,
    /// and would have that one closed and opened again without end.
    fn is_partly_in_excess(&self, id: PoolId) -> bool {
        let pool = &self.pools[id.index()];
        let mut claims = pool.leases.values().map(|lease| &lease.claim).filter(|claim| !claim.is_leaving());
        pool.route.addresses.len() > 1
            && !pool.is_monitor()
            && self.budget.is_overdrawn_only_at_hosts(&pool.account)
            && claims.any(|claim| self.budget.excess_at_host(claim) == 0)
    }

    /// In that case, its servers on that host are closed at their release, so that none is handed out above the limit.
    /// A fleet's shares move all the time, so there it is only as many as are too many.
    pub(super) fn condemn_excess(&mut self, id: PoolId) {
        if !self.is_partly_in_excess(id) {
            return;
        }
        let pool = &mut *self.pools[id.index()];
        let mut open: Vec<_> = pool.leases.iter().filter(|(_, lease)| !lease.claim.is_leaving()).collect();
        open.sort_by_key(|(permit, _)| !pool.stale.contains(permit));
        let (mut going, mut excess) = (BTreeMap::<usize, u32>::new(), Vec::new());
        for (&permit, lease) in open {
            let (going, too_many) =
                (going.entry(lease.host).or_default(), self.budget.excess_at_host(&lease.claim));
            if too_many > if self.config.is_fleet() { *going } else { 0 } {
                *going += 1;
                excess.extend((!pool.stale.contains(&permit)).then_some(permit));
            }
        }
        if !excess.is_empty() {
            [&mut pool.stale, &mut pool.excess]
                .into_iter()
                .for_each(|set| Arc::make_mut(set).extend(&excess));
            self.announce(id);
            self.must_enforce = true;
        }
    }

    fn rival(&self, now: Instant, id: PoolId, worker: WorkerId) -> Option<(Instant, Taker)> {
        self.rivals(now, id)(worker, &self.pools[id.index()].roster.shares[&worker])
    }

    pub(super) fn send_horizons(&mut self, now: Instant, id: PoolId) {
        let rivals = self.rivals(now, id);
        for (&worker, share) in &mut self.pools[id.index()].roster.shares {
            if let Some((horizon, _)) = rivals(worker, share).filter(|&(horizon, _)| share.must_hear(horizon))
            {
                share.tell(now, Some(horizon));
                self.orders.push_back((worker, id, Order::Horizon(horizon)));
            }
        }
    }

    /// Tells a worker which limit its waiters are behind, if any. `held_since` is a pool's oldest checkout.
    pub(crate) fn explain(
        &mut self,
        worker: WorkerId,
        id: PoolId,
        held_since: impl Fn(PoolId) -> Option<Instant>,
    ) {
        let Some(pool) = self.pools.get(id.index()).filter(|pool| pool.id == id) else { return };
        if let Some(reasons) = self.explain_lack_of_host(id) {
            return self.orders.push_back((worker, id, Order::NoHost(reasons)));
        }
        let (limit, holders) = match self.budget.bottleneck(&pool.account) {
            _ if pool.roster.is_full() => (pool.route.size_in_words(), vec![id]),
            Some((row, holders)) if self.config.is_fleet() => (
                format!("This node's part of the fleet's {} ({}) of {:?}", row.setting, row.max, row.name),
                holders,
            ),
            Some((row, holders)) => (format!("{} ({}) of {:?}", row.setting, row.max, row.name), holders),
            None => return,
        };
        let held_since = holders.into_iter().filter_map(held_since).min();
        self.orders.push_back((worker, id, Order::Holdup(Holdup { limit, held_since })));
    }
}
