//! Keeping a pool's connections on the hosts that fit it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Broker, Lease, Pool};
use crate::config::{PoolMode, TargetSessionAttrs as Target};
use crate::handover::Holding;
use crate::ids::{Permit, PoolId};
use crate::mutant::planted;
use crate::pool::{Expected, Order};
use crate::watch::{Change, Fate, Standing, Watch};

/// The place of a lease whose server no host of the list stands for any more.
pub(super) const UNLISTED: usize = usize::MAX;

impl Pool {
    /// Returns whether that is news.
    fn seal(&mut self, permit: Permit, fate: Fate) -> bool {
        let is_new = match fate {
            // A hub would be closed for it, and so would its listeners.
            Fate::Recycle => {
                !self.route.is_private() && (!self.stale.contains(&permit) || self.excess.contains(&permit))
            }
            _ => self.dropped.get(&permit) < Some(&fate),
        };
        if is_new {
            Arc::make_mut(&mut self.stale).insert(permit);
            Arc::make_mut(&mut self.excess).remove(&permit);
            Arc::make_mut(&mut self.dropped).extend((fate > Fate::Recycle).then_some((permit, fate)));
        }
        is_new
    }

    fn permits_on(&self, host: usize) -> Vec<Permit> {
        self.leases.iter().filter(|(_, lease)| lease.host == host).map(|(&permit, _)| permit).collect()
    }

    /// Those that will serve another transaction.
    pub(super) fn lasting_on(&self, host: usize) -> impl Iterator<Item = Permit> + '_ {
        let lasts = move |(permit, lease): &(&Permit, &Lease)| {
            lease.host == host && !lease.claim.is_leaving() && !self.stale.contains(permit)
        };
        self.leases.iter().filter(lasts).map(|(&permit, _)| permit)
    }

    /// For a proof. It has no login to lend, and would otherwise wait for the first host of the list whatever its state.
    /// Returns how the hosts stand, if one fits.
    pub(super) fn follow(&mut self, watch: &Watch) -> Option<Vec<Standing>> {
        let mut choices = [Target::Primary, Target::Any].into_iter().map(|target| watch.choose(target));
        let standings = choices.find(|standings| standings.contains(&Standing::Fit));
        let standings = standings.filter(|_| watch.listed().eq(&self.route.addresses))?;
        self.hosts.allow(|host| standings[host] == Standing::Fit);
        Some(standings)
    }

    /// Makes room for a host that has come back. Returns whether any server is to go.
    fn even_out(&mut self, usable: &[bool]) -> bool {
        let hosts = (0..usable.len()).filter(|&host| usable[host]);
        let servers: Vec<Vec<_>> = hosts.map(|host| self.lasting_on(host).collect()).collect();
        let fair = servers.iter().map(Vec::len).sum::<usize>().div_ceil(servers.len().max(1));
        let surplus = servers.into_iter().flat_map(|permits| permits.into_iter().skip(fair));
        surplus.filter(|&permit| self.seal(permit, Fate::Recycle)).count() > 0
    }
}

impl Broker {
    pub(super) fn steer(&mut self, id: PoolId, watch: &Watch, standings: &[Standing]) {
        let has_successor = standings.contains(&Standing::Fit);
        let mut has_condemned = false;
        for (host, standing) in standings.iter().enumerate() {
            let Some(fate) = standing.fate(has_successor).filter(|_| !planted!(KeepServersOfDroppedHost))
            else {
                continue;
            };
            for permit in self.pools[id.index()].permits_on(host) {
                has_condemned |= self.pools[id.index()].seal(permit, fate);
                if has_successor && fate > Fate::Recycle {
                    self.waive(id, permit);
                }
            }
        }
        let usable = self.usable_hosts(id, standings);
        let pool = &mut *self.pools[id.index()];
        if has_condemned && !pool.has_lasting_server() {
            pool.greeting = None;
            self.orders.extend(pool.roster.shares.keys().map(|&worker| (worker, id, Order::HostLost)));
        }
        if (0..usable.len())
            .any(|host| !usable[host] && !pool.hosts.is_barred(host) && watch.was_read_only(host))
        {
            self.orders.extend(pool.roster.shares.keys().map(|&worker| (worker, id, Order::Demoted)));
        }
        if pool.hosts.allow(|host| usable[host]) {
            pool.roster.end_backoff();
            has_condemned |=
                pool.route.spreads() && pool.route.pool_mode != PoolMode::Session && pool.even_out(&usable);
            self.revised.push(id);
        }
        if has_condemned {
            self.announce(id);
            self.must_enforce = true;
        }
    }

    /// Or one that waits for a silent host would keep its slot from the clients of the next.
    pub(super) fn steer_proof(&mut self, id: PoolId, watch: &Watch) {
        let pool = &mut self.pools[id.index()];
        let Some(standings) = pool.follow(watch) else { return };
        let cut = (0..standings.len()).filter(|&host| standings[host].fate(true) == Some(Fate::Cut));
        let stuck = cut.flat_map(|host| pool.permits_on(host)).filter(|permit| !pool.stale.contains(permit));
        for permit in stuck.collect::<Vec<_>>() {
            self.pools[id.index()].seal(permit, Fate::Cut);
            self.waive(id, permit);
            self.announce(id);
            self.must_enforce = true;
        }
    }

    /// From now on the connection counts against its host alone, so that a dead host cannot hold the pool.
    fn waive(&mut self, id: PoolId, permit: Permit) {
        let pool = &mut *self.pools[id.index()];
        if !planted!(CountDroppedHostAgainstPool) && pool.roster.waived.insert(permit) {
            self.budget.waive(&mut pool.leases.get_mut(&permit).expect("a live permit").claim);
            self.revised.push(id);
        }
    }

    /// A host that fits again waits until its uncounted connections are gone. If no other fits, they count again.
    fn usable_hosts(&mut self, id: PoolId, standings: &[Standing]) -> Vec<bool> {
        let pool = &mut *self.pools[id.index()];
        let is_clear = |host| pool.roster.waived.iter().all(|permit| pool.leases[permit].host != host);
        let mut usable: Vec<_> =
            (0..standings.len()).map(|host| standings[host] == Standing::Fit && is_clear(host)).collect();
        let first = standings.iter().position(|&standing| standing == Standing::Fit);
        if let Some(host) = first.filter(|_| !usable.contains(&true)) {
            usable[host] = true;
            for (permit, lease) in pool.leases.iter_mut().filter(|(_, lease)| lease.host == host) {
                if pool.roster.waived.remove(permit) {
                    self.budget.charge(&pool.account, &mut lease.claim);
                }
            }
        }
        usable
    }

    /// Nobody watches the server that a host has stood for until now. It may be dead, or take writes that are lost.
    pub(super) fn leave_old_server(&mut self, id: PoolId, host: usize, change: Change) {
        let wants_writes =
            matches!(self.pools[id.index()].route.target, Some(Target::Primary | Target::ReadWrite));
        let is_cut =
            matches!(change, Change::Replaced { was_unreachable } if was_unreachable || wants_writes);
        let permits = self.pools[id.index()].permits_on(host);
        for &permit in &permits {
            let pool = &mut self.pools[id.index()];
            pool.seal(permit, if is_cut { Fate::Cut } else { Fate::Recycle });
            if is_cut {
                pool.leases.get_mut(&permit).expect("a live permit").host = UNLISTED;
                self.waive(id, permit);
            }
        }
        if !permits.is_empty() {
            self.announce(id);
            self.must_enforce = true;
        }
    }

    /// What has outlasted a pause must not go to another client before the monitors have looked again.
    pub(super) fn recycle_unwatched(&mut self, id: PoolId) {
        let pool = &mut self.pools[id.index()];
        let is_left_alone = pool.route.pool_mode == PoolMode::Session && self.config.server_fast_close;
        if !is_left_alone && !pool.route.is_private() && pool.condemn(|_| true) > 0 {
            self.announce(id);
            self.must_enforce = true;
        }
    }

    /// What the monitor has found at a host of a watched pool.
    pub(super) fn expected_of(&self, id: PoolId, host: usize) -> Option<Expected> {
        let route = &self.pools[id.index()].route;
        let reading = route.target.and_then(|_| self.lookouts.get(&route.database)?.watch.reading(host))?;
        Some(Expected { address: reading.address.clone(), is_standby: reading.is_standby })
    }

    pub(crate) fn fate(&self, Holding { pool, permit }: Holding) -> Option<Fate> {
        self.pools[pool.index()].dropped.get(&permit).copied()
    }

    /// As the watches of a newer process have decided.
    pub(crate) fn drop_servers(&mut self, fates: &BTreeMap<Permit, Fate>) {
        let mut revised = Vec::new();
        for (_, pool) in &mut self.pools {
            let own: Vec<_> = pool.leases.keys().filter_map(|permit| fates.get_key_value(permit)).collect();
            if own.into_iter().filter(|&(&permit, &fate)| pool.seal(permit, fate)).count() > 0 {
                revised.push(pool.id);
            }
        }
        revised.into_iter().for_each(|id| self.announce(id));
    }

    pub(super) fn forget_dropped(&mut self, id: PoolId, permit: Permit) {
        let pool = &mut *self.pools[id.index()];
        if pool.dropped.contains_key(&permit) {
            Arc::make_mut(&mut pool.dropped).remove(&permit);
            let workers = pool.roster.shares.keys().filter(|_| pool.dropped.is_empty());
            self.orders.extend(workers.map(|&worker| (worker, id, Order::Terms(pool.terms()))));
        }
    }
}
