//! Claims that another process has made.

use std::collections::BTreeSet;

use super::{Budget, Claim, Scope};
use crate::ids::PoolId;

impl Budget {
    pub(crate) fn scopes_of<'a>(&'a self, claim: &'a Claim) -> impl Iterator<Item = &'a Scope> {
        claim.limits.iter().map(|&index| &self.limits[index].scope)
    }

    /// For a server that is open already, room or no room.
    pub(crate) fn take_regardless(&mut self, pool: PoolId, scopes: BTreeSet<Scope>) -> Claim {
        let limits: Vec<_> = scopes.into_iter().map(|scope| self.find_or_create(scope)).collect();
        let claim = Claim { pool, limits, is_leaving: false };
        claim.limits.iter().for_each(|&index| self.count(index, &claim));
        claim
    }
}
