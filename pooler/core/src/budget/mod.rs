//! The limits that several pools share: `max_db_connections`, `max_user_connections`, and `pool_size` while
//! a database and user have a variant pool.
//!
//! A permit is a claim on all of a pool's limits or on none. A pool for which another's server is being
//! closed earmarks the slot, or a busy pool would take it back at once.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use slab::Slab;

use crate::ids::PoolId;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Database(String),
    User(String),
    DatabaseAndUser(String, String),
}

#[derive(Default)]
pub(crate) struct Budget {
    limits: Slab<Limit>,
    by_scope: BTreeMap<Scope, usize>,
}

struct Limit {
    scope: Scope,
    max: u32,
    open: u32,
    earmarked: u32,
    accounts: u32,
    /// The pools that hold a permit, and so could give one up.
    holders: BTreeSet<PoolId>,
}

/// One pool's standing with the budget.
pub(crate) struct Account {
    pool: PoolId,
    permits: u32,
    stakes: Vec<Stake>,
}

struct Stake {
    limit: usize,
    earmarked: bool,
}

impl Account {
    pub(crate) fn is_limited(&self) -> bool {
        !self.stakes.is_empty()
    }

    fn is_under(&self, limit: usize) -> bool {
        self.stakes.iter().any(|stake| stake.limit == limit)
    }
}

impl Limit {
    fn has_room(&self, stake: &Stake) -> bool {
        self.open + if stake.earmarked { 0 } else { self.earmarked } < self.max
    }

    /// Full, with no slot on its way to this pool.
    fn needs_eviction(&self, stake: &Stake) -> bool {
        !stake.earmarked && !self.has_room(stake)
    }
}

impl Budget {
    pub(crate) fn open_account(&mut self, pool: PoolId, limits: [(Scope, u32); 2]) -> Account {
        let mut account = Account { pool, permits: 0, stakes: Vec::new() };
        limits.into_iter().for_each(|(scope, max)| self.impose(&mut account, scope, max));
        account
    }

    /// Puts an account under a limit, with the permits that it holds. A limit of 0 is none.
    pub(crate) fn impose(&mut self, account: &mut Account, scope: Scope, max: u32) {
        if max == 0 {
            return;
        }
        let index = *self.by_scope.entry(scope.clone()).or_insert_with(|| {
            let holders = BTreeSet::new();
            self.limits.insert(Limit { scope, max, open: 0, earmarked: 0, accounts: 0, holders })
        });
        if account.is_under(index) {
            return;
        }
        let limit = &mut self.limits[index];
        limit.accounts += 1;
        limit.open += account.permits;
        limit.holders.extend((account.permits > 0).then_some(account.pool));
        account.stakes.push(Stake { limit: index, earmarked: false });
    }

    pub(crate) fn is_in_force(&self, scope: &Scope) -> bool {
        self.by_scope.contains_key(scope)
    }

    /// Ends a limit if no other account is under it.
    pub(crate) fn lift_if_unshared(&mut self, account: &mut Account, scope: &Scope) {
        let Some(&index) = self.by_scope.get(scope) else { return };
        if self.limits[index].accounts == 1 && account.is_under(index) {
            account.stakes.retain(|stake| stake.limit != index);
            self.by_scope.remove(&self.limits.remove(index).scope);
        }
    }

    pub(crate) fn close_account(&mut self, mut account: Account) {
        assert_eq!(account.permits, 0, "a pool outlives its permits");
        self.drop_earmarks(&mut account);
        for stake in account.stakes {
            self.limits[stake.limit].accounts -= 1;
            if self.limits[stake.limit].accounts == 0 {
                self.by_scope.remove(&self.limits.remove(stake.limit).scope);
            }
        }
    }

    pub(crate) fn has_room(&self, account: &Account) -> bool {
        account.stakes.iter().all(|stake| self.limits[stake.limit].has_room(stake))
    }

    pub(crate) fn try_take(&mut self, account: &mut Account) -> bool {
        if !self.has_room(account) {
            return false;
        }
        self.drop_earmarks(account);
        account.permits += 1;
        for stake in &account.stakes {
            let limit = &mut self.limits[stake.limit];
            limit.open += 1;
            limit.holders.insert(account.pool);
        }
        true
    }

    pub(crate) fn give_back(&mut self, account: &mut Account) {
        account.permits = account.permits.checked_sub(1).expect("a permit is given back once");
        for stake in &account.stakes {
            let limit = &mut self.limits[stake.limit];
            limit.open -= 1;
            if account.permits == 0 {
                limit.holders.remove(&account.pool);
            }
        }
    }

    /// Whether closing one of `victim`'s servers would bring `claimant` closer to a permit.
    pub(crate) fn eviction_helps(&self, claimant: &Account, victim: &Account) -> bool {
        claimant.pool != victim.pool
            && (claimant.stakes.iter())
                .any(|stake| victim.is_under(stake.limit) && self.limits[stake.limit].needs_eviction(stake))
    }

    /// The pools whose servers stand between `claimant` and a permit.
    pub(crate) fn possible_victims<'a>(&'a self, claimant: &'a Account) -> impl Iterator<Item = PoolId> + 'a {
        (claimant.stakes.iter())
            .filter(|stake| self.limits[stake.limit].needs_eviction(stake))
            .flat_map(|stake| self.limits[stake.limit].holders.iter().copied())
            .filter(|&pool| pool != claimant.pool)
    }

    /// Keeps for `claimant` the slots that one of `victim`'s servers is about to free.
    pub(crate) fn earmark(&mut self, claimant: &mut Account, victim: &Account) {
        for stake in claimant.stakes.iter_mut().filter(|stake| victim.is_under(stake.limit)) {
            self.limits[stake.limit].earmarked += u32::from(!stake.earmarked);
            stake.earmarked = true;
        }
    }

    pub(crate) fn drop_earmarks(&mut self, account: &mut Account) {
        for stake in &mut account.stakes {
            self.limits[stake.limit].earmarked -= u32::from(stake.earmarked);
            stake.earmarked = false;
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.limits.is_empty()
    }
}
