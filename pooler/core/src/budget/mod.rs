//! The limits that several pools share.
//!
//! A permit is a claim on all of a pool's limits or on none. A pool for which another's server is being
//! closed earmarks the slot, or a busy pool would take it back at once. Permits are counted where there is no
//! limit too, since a reload may set one.

mod inherited;
mod line;
mod scope;
mod shares;
#[cfg(test)]
mod tests;
mod waivers;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use line::Line;
pub(crate) use scope::Scope;
use slab::Slab;

use crate::census::LimitRow;
use crate::ids::PoolId;
use crate::time::Instant;

#[derive(Default)]
pub(crate) struct Budget {
    limits: Slab<Box<Limit>>,
    by_scope: BTreeMap<Scope, usize>,
    /// Limits that may have room for a pool in their line, by a time before which no such pool began to wait.
    eased: BTreeSet<(Instant, usize)>,
    /// How often a limit has been asked for room. Tests hold it in proportion to the load.
    checks: Cell<u64>,
    /// In a fleet: the limits that have not been given their share yet.
    fresh: Option<Vec<usize>>,
}

struct Limit {
    scope: Scope,
    max: Option<u32>,
    /// In a fleet: how much of it this node may use now.
    share: Option<u32>,
    open: u32,
    /// Those of `open` that are being closed.
    leaving: u32,
    earmarked: u32,
    stakes: u32,
    /// How many permits each pool holds, and so could give up.
    holders: BTreeMap<PoolId, u32>,
    /// The pools that wait for a permit, without and with an earmark here.
    waiting: Line,
    promised: Line,
}

/// One pool's standing with the budget.
pub(crate) struct Account {
    pool: PoolId,
    /// A permit needs room under all of these, and at one of the hosts.
    shared: Vec<Stake>,
    hosts: Vec<Stake>,
    /// While it wants a server and is held back by a shared limit alone.
    waiting_since: Option<Instant>,
    /// It stands in for the pool's size, once a client has waited long enough.
    reserve: Option<Stake>,
    pub(crate) is_overdue: bool,
}

struct Stake {
    limit: usize,
    earmarked: bool,
    /// Of a host that has just failed: room there is no use to the pool, and need not be made.
    is_avoided: bool,
}

/// The limits that one permit counts against. They stay the same when its pool's change.
#[must_use]
pub(crate) struct Claim {
    pool: PoolId,
    limits: Vec<usize>,
    is_leaving: bool,
}

/// A scope and its maximum, where 0 is none.
pub(crate) type Cap = (Scope, u32);

impl Claim {
    pub(crate) fn is_leaving(&self) -> bool {
        self.is_leaving
    }
}

impl Account {
    /// `is_avoided` takes a host's place in the list, and must spare one.
    pub(crate) fn avoid_hosts(&mut self, is_avoided: impl Fn(usize) -> bool) {
        self.hosts.iter_mut().enumerate().for_each(|(host, stake)| stake.is_avoided = is_avoided(host));
    }

    fn stakes(&self) -> impl Iterator<Item = &Stake> {
        self.shared.iter().chain(&self.hosts).chain(&self.reserve)
    }
}

impl Limit {
    /// A pool that has its size to itself is held to it by its roster, and pays nothing for the budget.
    fn ceiling(&self) -> Option<u32> {
        let max = self.max?;
        self.share.or((self.stakes > 1 || !self.scope.is_of_one_pool()).then_some(max))
    }

    fn has_room(&self, stake: &Stake) -> bool {
        self.ceiling().is_none_or(|max| self.open + if stake.earmarked { 0 } else { self.earmarked } < max)
    }

    fn is_overdrawn(&self) -> bool {
        self.ceiling().is_some_and(|max| self.open - self.leaving > max)
    }

    fn row(&self) -> Option<LimitRow> {
        Some(LimitRow {
            setting: self.scope.setting(),
            name: self.scope.name(),
            max: self.max?,
            in_use: self.open,
        })
    }
}

impl Budget {
    pub(crate) fn open_account(&mut self, pool: PoolId, shared: Vec<Cap>, hosts: Vec<Cap>) -> Account {
        let mut stake = |(scope, max): Cap| {
            let index = self.find_or_create(scope);
            self.limits[index].max = (max > 0).then_some(max);
            self.limits[index].stakes += 1;
            Stake { limit: index, earmarked: false, is_avoided: false }
        };
        let (reserve, shared): (Vec<_>, Vec<_>) =
            shared.into_iter().partition(|(scope, _)| matches!(scope, Scope::Reserve(..)));
        let reserve = reserve.into_iter().find(|&(_, max)| max > 0).map(&mut stake);
        let shared = shared.into_iter().map(&mut stake).collect();

        Account {
            pool,
            shared,
            hosts: hosts.into_iter().map(stake).collect(),
            reserve,
            is_overdue: false,
            waiting_since: None,
        }
    }

    fn find_or_create(&mut self, scope: Scope) -> usize {
        *self.by_scope.entry(scope).or_insert_with_key(|scope| {
            let (scope, holders, share) = (scope.clone(), BTreeMap::new(), self.fresh.as_ref().map(|_| 0));
            self.fresh.iter_mut().for_each(|fresh| fresh.push(self.limits.vacant_key()));
            self.limits.insert(Box::new(Limit {
                scope,
                max: None,
                share,
                open: 0,
                leaving: 0,
                earmarked: 0,
                stakes: 0,
                holders,
                waiting: Line::new(),
                promised: Line::new(),
            }))
        })
    }

    pub(crate) fn close_account(&mut self, mut account: Account) {
        self.set_waiting(&mut account, None);
        self.drop_earmarks(&mut account);
        for stake in account.stakes() {
            self.limits[stake.limit].stakes -= 1;
            self.forget_if_unused(stake.limit);
        }
    }

    fn forget_if_unused(&mut self, index: usize) {
        if self.limits[index].stakes == 0 && self.limits[index].open == 0 {
            self.by_scope.remove(&self.limits.remove(index).scope);
        }
    }

    pub(crate) fn is_limited(&self, account: &Account) -> bool {
        account.stakes().any(|stake| self.limits[stake.limit].ceiling().is_some())
    }

    fn fits(&self, stake: &Stake) -> bool {
        self.checks.update(|checks| checks + 1);
        !stake.is_avoided && self.limits[stake.limit].has_room(stake)
    }

    /// The limit that a permit would count against for this stake, if it has room.
    fn room_for(&self, account: &Account, stake: &Stake) -> Option<usize> {
        let limit = &self.limits[stake.limit];
        let is_past_size = !self.fits(stake) || limit.max.is_some_and(|max| limit.open >= max);
        // A size that has been lowered may be overdrawn, and the reserve makes up for that first.
        let has_room_in_all = |reserve: &Limit| {
            limit.max.zip(reserve.max).is_none_or(|(size, extra)| limit.open + reserve.open < size + extra)
        };
        let may_use = |reserve: &&Stake| {
            matches!(limit.scope, Scope::Pool(..))
                && is_past_size
                && account.is_overdue
                && self.fits(reserve)
                && has_room_in_all(&self.limits[reserve.limit])
        };
        account
            .reserve
            .as_ref()
            .filter(may_use)
            .or(self.fits(stake).then_some(stake))
            .map(|stake| stake.limit)
    }

    pub(crate) fn has_room(&self, account: &Account) -> bool {
        account.shared.iter().all(|stake| self.room_for(account, stake).is_some())
            && account.hosts.iter().any(|stake| self.fits(stake))
    }

    pub(crate) fn has_room_at(&self, account: &Account, host: usize) -> bool {
        self.fits(&account.hosts[host])
    }

    pub(crate) fn try_take(&mut self, account: &mut Account, host: usize) -> Option<Claim> {
        let stakes = account.shared.iter().chain([&account.hosts[host]]);
        let limits: Vec<_> = stakes.map(|stake| self.room_for(account, stake)).collect::<Option<_>>()?;
        self.drop_earmarks(account);
        let claim = Claim { pool: account.pool, limits, is_leaving: false };
        claim.limits.iter().for_each(|&index| self.count(index, &claim));
        Some(claim)
    }

    /// Lets a permit that is about to be closed take over the place in the reserve that another of its pool has.
    /// If it is the pool's size that is overdrawn, it takes over a place under that: one in the reserve would be
    /// filled again at once. Returns whether it has.
    pub(crate) fn trade_reserve(&self, leaving: &mut Claim, staying: &mut Claim) -> bool {
        let limits = leaving.limits.iter().chain(&staying.limits).map(|&index| &self.limits[index]);
        let is_overdrawn =
            limits.filter(|it| matches!(it.scope, Scope::Pool(..))).any(|it| it.is_overdrawn());
        let (giver, taker) = if is_overdrawn { (staying, leaving) } else { (leaving, staying) };
        let place = |claim: &Claim, is_wanted: fn(&Scope) -> bool| {
            claim
                .limits
                .iter()
                .position(|&index| is_wanted(&self.limits[index].scope))
                .filter(|_| !claim.is_leaving)
        };
        let ordinary = place(giver, |scope| matches!(scope, Scope::Pool(..)));
        let Some((ordinary, reserve)) =
            ordinary.zip(place(taker, |scope| matches!(scope, Scope::Reserve(..))))
        else {
            return false;
        };
        let (given, taken) = (&mut giver.limits[ordinary], &mut taker.limits[reserve]);
        let is_same_pool = self.limits[*given].scope.parts() == self.limits[*taken].scope.parts();
        if is_same_pool {
            std::mem::swap(given, taken);
        }
        is_same_pool
    }

    /// Where a pool has no reserve any more, a permit from it counts against the pool's size, room or no room.
    pub(crate) fn fold_reserve(&mut self, account: &Account, claim: &mut Claim) {
        let is_size = |index: &usize| matches!(self.limits[*index].scope, Scope::Pool(..));
        let size = account
            .shared
            .iter()
            .map(|stake| stake.limit)
            .find(is_size)
            .filter(|_| account.reserve.is_none());
        let place =
            claim.limits.iter().position(|&index| matches!(self.limits[index].scope, Scope::Reserve(..)));
        let Some((size, place)) = size.zip(place) else { return };
        let reserve = std::mem::replace(&mut claim.limits[place], size);
        self.count(size, claim);
        self.give_back(Claim { limits: vec![reserve], ..*claim });
    }

    fn count(&mut self, index: usize, claim: &Claim) {
        let limit = &mut self.limits[index];
        limit.open += 1;
        limit.leaving += u32::from(claim.is_leaving);
        *limit.holders.entry(claim.pool).or_default() += 1;
    }

    pub(crate) fn begin_leaving(&mut self, claim: &mut Claim) {
        if !std::mem::replace(&mut claim.is_leaving, true) {
            claim.limits.iter().for_each(|&index| self.limits[index].leaving += 1);
        }
    }

    pub(crate) fn give_back(&mut self, claim: Claim) {
        for index in claim.limits {
            self.ease(index);
            let limit = &mut self.limits[index];
            limit.open -= 1;
            limit.leaving -= u32::from(claim.is_leaving);
            match limit.holders.get_mut(&claim.pool).expect("a permit has its holder") {
                1 => _ = limit.holders.remove(&claim.pool),
                held => *held -= 1,
            }
            self.forget_if_unused(index);
        }
    }

    /// Whether a limit has fallen below what is open, and this pool is among those that must close a server.
    pub(crate) fn is_overdrawn(&self, account: &Account) -> bool {
        account
            .stakes()
            .map(|stake| &self.limits[stake.limit])
            .any(|limit| limit.is_overdrawn() && limit.holders.contains_key(&account.pool))
    }

    /// The same, where no limit but that of a host is concerned.
    pub(crate) fn is_overdrawn_only_at_hosts(&self, account: &Account) -> bool {
        let mut others = account.shared.iter().chain(&account.reserve);
        self.is_overdrawn(account) && !others.any(|stake| self.limits[stake.limit].is_overdrawn())
    }

    /// By how many servers the host of this permit is above its limit.
    pub(crate) fn excess_at_host(&self, claim: &Claim) -> u32 {
        let host = claim.limits.last().map(|&index| &self.limits[index]);
        host.and_then(|host| (host.open - host.leaving).checked_sub(host.ceiling()?)).unwrap_or(0)
    }

    /// The limits between a pool and a permit, among those for which `is_in_the_way` holds.
    fn obstacles<'a>(
        &'a self,
        account: &'a Account,
        is_in_the_way: impl Fn(&&Stake) -> bool + Copy + 'a,
    ) -> impl Iterator<Item = &'a Limit> + 'a {
        let hosts = account.hosts.iter().filter(|stake| !stake.is_avoided);
        let are_all_in_the_way = hosts.clone().all(|stake| is_in_the_way(&stake));
        let hosts = hosts.filter(move |_| are_all_in_the_way);
        account.shared.iter().filter(is_in_the_way).chain(hosts).map(|stake| &*self.limits[stake.limit])
    }

    /// Those that are full, with no slot on its way to this pool.
    fn needing_eviction<'a>(&'a self, claimant: &'a Account) -> impl Iterator<Item = &'a Limit> + 'a {
        self.obstacles(claimant, |stake| !stake.earmarked && !self.fits(stake))
    }

    /// Whether closing a server of `victim` would bring `claimant` closer to a permit.
    fn eviction_helps(&self, claimant: &Account, victim: PoolId) -> bool {
        claimant.pool != victim
            && self.needing_eviction(claimant).any(|limit| limit.holders.contains_key(&victim))
    }

    /// The pools whose servers stand between `claimant` and a permit.
    pub(crate) fn possible_victims<'a>(&'a self, claimant: &'a Account) -> impl Iterator<Item = PoolId> + 'a {
        let holders = self.needing_eviction(claimant).flat_map(|limit| limit.holders.keys().copied());
        holders.filter(|&pool| pool != claimant.pool)
    }

    /// A limit that keeps a pool from opening a server, and the pools that fill it.
    pub(crate) fn bottleneck(&self, account: &Account) -> Option<(LimitRow, Vec<PoolId>)> {
        let limit = self.obstacles(account, |stake| !self.fits(stake)).next()?;
        Some((limit.row()?, limit.holders.keys().copied().collect()))
    }

    /// Keeps for `claimant` the slots that another pool's server is about to free.
    pub(crate) fn earmark(&mut self, claimant: &mut Account, victim: &Claim) {
        let since = claimant.waiting_since;
        self.set_waiting(claimant, None);
        let is_freed = |stake: &&mut Stake| !stake.is_avoided && victim.limits.contains(&stake.limit);
        for stake in
            claimant.shared.iter_mut().filter(is_freed).chain(claimant.hosts.iter_mut().find(is_freed))
        {
            self.limits[stake.limit].earmarked += u32::from(!stake.earmarked);
            stake.earmarked = true;
        }
        self.set_waiting(claimant, since);
    }

    pub(crate) fn drop_earmarks(&mut self, account: &mut Account) {
        let since = account.waiting_since;
        self.set_waiting(account, None);
        for stake in account.shared.iter_mut().chain(&mut account.hosts).filter(|stake| stake.earmarked) {
            self.ease(stake.limit);
            self.limits[stake.limit].earmarked -= 1;
            stake.earmarked = false;
        }
        self.set_waiting(account, since);
    }

    /// The limits of a permit that have a maximum.
    pub(crate) fn caps_of<'a>(&'a self, claim: &'a Claim) -> impl Iterator<Item = Cap> + 'a {
        let limits = claim.limits.iter().map(|&index| &self.limits[index]);
        limits.filter_map(|limit| Some((limit.scope.clone(), limit.max?)))
    }

    /// Every scope that a pool is in, with the permits that count against it.
    pub(crate) fn usage(&self) -> impl Iterator<Item = (&Scope, u32)> {
        self.by_scope.iter().map(|(scope, &index)| (scope, self.limits[index].open))
    }

    pub(crate) fn rows(&self) -> Vec<LimitRow> {
        let shared = self.by_scope.iter().filter(|(scope, _)| !scope.is_of_one_pool());
        shared.filter_map(|(_, &index)| self.limits[index].row()).collect()
    }

    pub(crate) fn checks(&self) -> u64 {
        self.checks.get()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.limits.is_empty()
    }
}
