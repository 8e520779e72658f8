//! The budget of a node in a fleet, where each limit is only as high as the node's present share of it.

use super::{Account, Budget, Scope};
use crate::fleet::Usage;
use crate::ids::PoolId;
use crate::time::Instant;

impl Budget {
    pub(crate) fn for_fleet() -> Self {
        Self { fresh: Some(Vec::new()), ..Self::default() }
    }

    /// Gives their first share to the limits that have none yet. Nobody waits for those.
    pub(crate) fn share_fresh(&mut self, share_of: impl Fn(&Scope) -> u32) {
        let fresh = self.fresh.as_mut().map(std::mem::take).unwrap_or_default();
        for &index in &fresh {
            if let Some(limit) = self.limits.get_mut(index) {
                limit.share = Some(share_of(&limit.scope));
            }
        }
    }

    /// Of every limit, given how many servers each pool could keep busy and since when it has lacked any.
    pub(crate) fn fleet_usage<'a>(
        &self,
        pools: impl Iterator<Item = (&'a Account, u32, Option<Instant>)>,
    ) -> Vec<Usage<'_>> {
        let mut wants = vec![(0_u32, None); self.limits.capacity()];
        for (account, demand, hunger) in pools {
            for stake in account.shared.iter().chain(&account.hosts) {
                let (sum, since) = &mut wants[stake.limit];
                (*sum, *since) = (sum.saturating_add(demand), crate::time::earliest(*since, hunger));
            }
            let Some(reserve) = &account.reserve else { continue };
            let mut limits = account.shared.iter().map(|stake| &self.limits[stake.limit]);
            let beyond = demand.saturating_sub(
                limits.find(|limit| limit.scope.is_of_one_pool()).map_or(0, |size| size.open),
            );
            let allowed = if account.is_overdue { beyond } else { self.limits[reserve.limit].open };
            wants[reserve.limit].0 = wants[reserve.limit].0.saturating_add(beyond.min(allowed));
        }
        let limits = self.limits.iter().filter(|(_, limit)| limit.max.is_some());
        limits
            .map(|(index, limit)| Usage {
                scope: &limit.scope,
                open: limit.open,
                demand: wants[index].0,
                hunger: wants[index].1,
            })
            .collect()
    }

    /// In the order of [`Self::fleet_usage`]. Returns the pools that hold more than is left.
    pub(crate) fn set_shares(&mut self, shares: Vec<u32>) -> Vec<PoolId> {
        let mut overdrawn = Vec::new();
        for ((_, limit), share) in self.limits.iter_mut().filter(|(_, limit)| limit.max.is_some()).zip(shares)
        {
            let before = limit.share.replace(share).unwrap_or(0);

            if share < before && limit.open - limit.leaving > share {
                overdrawn.extend(limit.holders.keys());
            }
        }
        overdrawn
    }

    /// The limits that a pool of this node is under, with what is open.
    pub(crate) fn limited(&self) -> impl Iterator<Item = (&Scope, u32)> {
        self.limits
            .iter()
            .filter(|(_, limit)| limit.max.is_some())
            .map(|(_, limit)| (&limit.scope, limit.open))
    }
}
