//! What the broker tells the fleet of its pools, and what it does with the shares that come back.

use std::time::Duration;

use super::{Broker, Pool};
use crate::fleet::Fleet;
use crate::ids::{PoolId, WorkerId};
use crate::time::Instant;

/// How long a pool that has waited for a turn keeps the server that it gets.
const TURN: Duration = Duration::from_millis(300);

/// A pool has clients, and no server or permit.
#[derive(Clone, Copy)]
pub(super) struct Hunger {
    since: Instant,
    fed: Option<Instant>,
}

impl Pool {
    /// Returns whether the fleet has yet to hear that it wants more than it has.
    pub(super) fn note_blocked(&mut self, oldest: Instant) -> bool {
        if self.roster.live() == 0 && self.hunger.is_none_or(|hunger| hunger.fed.is_some()) {
            self.hunger = Some(Hunger { since: oldest, fed: None });
        }
        self.account.waiting_since().is_none() && self.roster.peak() <= self.roster.live()
    }

    pub(super) fn note_fed(&mut self, now: Instant) {
        self.hunger.iter_mut().for_each(|hunger| _ = hunger.fed.get_or_insert(now));
    }

    /// How many servers it could keep busy.
    fn demand(&self) -> u32 {
        let pressing = Some(self.roster.waiters())
            .filter(|&count| count > 0)
            .map_or(0, |count| count + self.roster.live());
        match (self.roster.peak().max(pressing), self.route.largest_size()) {
            _ if self.roster.is_paused => 0,
            _ if self.is_monitor() => 1,
            (demand, 0) => demand,
            (demand, size) => demand.min(size),
        }
    }
}

impl Broker {
    /// The most clients that a worker has had with a server or waiting for one, lately.
    pub(crate) fn note_peak(&mut self, worker: WorkerId, id: PoolId, peak: u32) {
        if let Some(pool) = self.pools.get_mut(id.index()).filter(|pool| pool.id == id) {
            pool.roster.share(worker).peak = peak;
        }
    }

    pub(crate) fn take_new_demand(&mut self) -> bool {
        std::mem::take(&mut self.has_new_demand)
    }

    pub(crate) fn share_fresh_limits(&mut self, fleet: &Fleet) {
        self.budget.share_fresh(|scope| fleet.ceiling(scope));
    }

    /// Takes the fleet's ceilings. The pools that they concern are left to [`Self::review_revised`].
    pub(crate) fn balance(&mut self, now: Instant, fleet: &mut Fleet) {
        for Pool { hunger, roster, monitor, .. } in self.pools.iter_mut().map(|(_, pool)| &mut **pool) {
            let is_gone =
                roster.is_paused || (roster.waiters() == 0 && roster.live() == 0 && monitor.is_none());
            hunger.take_if(|hunger| is_gone || hunger.fed.is_some_and(|fed| fed + TURN <= now));
        }
        let pools = self
            .pools
            .iter()
            .map(|(_, pool)| (&pool.account, pool.demand(), pool.hunger.map(|hunger| hunger.since)));
        let ceilings = fleet.balance(now, &self.budget.fleet_usage(pools));
        self.revised.extend(self.budget.set_shares(ceilings));
    }
}
