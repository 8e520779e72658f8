//! The pools that wait for a permit. Each limit has a line of its own, so that a slot which comes free is looked
//! at only by those who can use it.

use std::collections::BTreeSet;

use super::{Account, Budget, Limit, Scope, Stake};
use crate::ids::PoolId;
use crate::time::Instant;

/// Longest waiter first.
pub(super) type Line = BTreeSet<(Instant, PoolId)>;

impl Limit {
    fn line_of(&mut self, stake: &Stake) -> &mut Line {
        if stake.earmarked { &mut self.promised } else { &mut self.waiting }
    }

    /// For a pool that has no earmark here.
    fn is_full(&self) -> bool {
        self.ceiling().is_some_and(|max| self.open + self.earmarked >= max)
    }
}

impl Account {
    pub(crate) fn waiting_since(&self) -> Option<Instant> {
        self.waiting_since
    }
}

impl Budget {
    /// Puts a pool in the lines of all its limits, or with `None` takes it out.
    pub(crate) fn set_waiting(&mut self, account: &mut Account, since: Option<Instant>) {
        let before = std::mem::replace(&mut account.waiting_since, since);
        if before == since {
            return;
        }
        for stake in account.stakes() {
            let line = self.limits[stake.limit].line_of(stake);
            before.inspect(|&before| _ = line.remove(&(before, account.pool)));
            line.extend(since.map(|since| (since, account.pool)));
        }
    }

    /// To be called before a permit or an earmark is taken off a limit.
    pub(super) fn ease(&mut self, index: usize) {
        if self.limits[index].is_full() {
            self.eased.insert((Instant::ORIGIN, index));
        }
        // What is open above a pool's size takes up room in its reserve.
        let Limit { scope, max, open, .. } = &*self.limits[index];
        if let Scope::Pool(database, user) = scope
            && max.is_some_and(|max| *open > max)
        {
            let reserve = self.by_scope.get(&Scope::Reserve(database.clone(), user.clone()));
            self.eased.extend(reserve.map(|&reserve| (Instant::ORIGIN, reserve)));
        }
    }

    /// After any limit may have been raised.
    pub(crate) fn ease_all(&mut self) {
        self.eased.extend(self.limits.iter().map(|(index, _)| (Instant::ORIGIN, index)));
    }

    /// The longest waiter for which there is room now. It comes again until it has left the line or used the room.
    pub(crate) fn next_in_line<'a>(&mut self, account_of: impl Fn(PoolId) -> &'a Account) -> Option<PoolId> {
        while let Some((earliest, index)) = self.eased.pop_first() {
            let Some(limit) = self.limits.get(index) else { continue };
            let first = |line: &Line| line.iter().copied().find(|&(_, pool)| self.has_room(account_of(pool)));
            let waiting = if limit.is_full() { None } else { first(&limit.waiting) };
            let Some((since, pool)) = first(&limit.promised).into_iter().chain(waiting).min() else {
                continue;
            };
            self.eased.insert((since, index));
            if since <= earliest {
                return Some(pool);
            }
        }
        None
    }

    /// The longest waiter that a server of `victim` is in the way of. A line is followed only while `may_evict` holds.
    pub(crate) fn first_evictor<'a>(
        &self,
        victim: &Account,
        account_of: impl Fn(PoolId) -> &'a Account,
        may_evict: impl Fn(PoolId) -> bool,
    ) -> Option<(Instant, PoolId)> {
        let limits = victim.stakes().map(|stake| &self.limits[stake.limit]);
        let held = limits.filter(|limit| limit.is_full() && limit.holders.contains_key(&victim.pool));
        let firsts = held.filter_map(|limit| {
            let mut line = limit.waiting.iter().copied().take_while(|&(_, pool)| may_evict(pool));
            line.find(|&(_, pool)| self.eviction_helps(account_of(pool), victim.pool))
        });
        firsts.min()
    }
}
