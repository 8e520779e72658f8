//! Permits on a host that a pool has left, and those of monitors.

use super::{Account, Budget, Claim};
use crate::ids::PoolId;

impl Budget {
    /// Takes a permit off every limit but that of its host, which comes last.
    pub(crate) fn waive(&mut self, claim: &mut Claim) {
        let shared = claim.limits.drain(..claim.limits.len().saturating_sub(1)).collect();
        self.give_back(Claim { limits: shared, ..*claim });
    }

    /// Undoes that, whether or not there is room.
    pub(crate) fn charge(&mut self, account: &Account, claim: &mut Claim) {
        for stake in account.shared.iter().rev() {
            self.count(stake.limit, claim);
            claim.limits.insert(0, stake.limit);
        }
    }

    /// As [`Self::is_overdrawn`], for a pool that is among those that give way last.
    pub(crate) fn is_overdrawn_by(&self, account: &Account, is_among: impl Fn(PoolId) -> bool) -> bool {
        account.stakes().map(|stake| &self.limits[stake.limit]).any(|limit| {
            limit.ceiling().is_some_and(|max| limit.open - limit.leaving > max)
                && limit.holders.contains_key(&account.pool)
                && limit.holders.keys().all(|&holder| is_among(holder))
        })
    }
}
