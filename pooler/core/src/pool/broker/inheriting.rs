//! Permits whose servers are in another process: an older one that has yet to hand them over, or a newer one that
//! might still die and leave them to us.

use std::sync::Arc;

use super::membership::Name;
use super::steering::UNLISTED;
use super::{Broker, Lease, Membership};
use crate::config::{Address, Route};
use crate::handover::{Holding, records};
use crate::ids::{Permit, PoolId, WorkerId};
use crate::login::Learned;
use crate::mutant::planted;
use crate::pool::Order;
use crate::pool::roster::Stage;
use crate::relay::{Greeting, PinGauge};
use crate::time::Instant;

impl Broker {
    /// From here on no permit is taken, and those that are given back are noted. Returns all that there are,
    /// with the gauge of each pool, which is frozen too.
    pub(crate) fn freeze(&mut self) -> (Vec<records::Pool>, Vec<Arc<PinGauge>>) {
        self.freed = Some(Vec::new());
        self.review_all_watches();
        let pools = self.pools.iter().map(|(_, pool)| pool).filter(|pool| !pool.leases.is_empty());
        let records = pools.map(|pool| {
            let permits = pool.leases.iter().map(|(permit, lease)| records::Permit {
                number: permit.0,
                limits: self.budget.scopes_of(&lease.claim).cloned().map(Into::into).collect(),
                host: lease.host as u32,
                answered: lease.answered.clone().map(Into::into),
                is_stale: pool.stale.contains(permit) && !pool.excess.contains(permit),
            });
            let record = records::Pool {
                name: pool.route.name_record(),
                target: pool.route.target_record(),
                is_retired: pool.is_retired,
                learned: pool.learned.record(),
                greeting: pool.greeting.as_deref().map(Greeting::record),
                permits: permits.collect(),
                places: pool.pins.freeze(),
            };
            (record, pool.pins.clone())
        });
        records.collect()
    }

    /// The pools are left to [`Self::review_revised`].
    pub(crate) fn thaw(&mut self) {
        self.freed = None;
        self.review_all_watches();
        self.revised.extend(self.pools.iter().map(|(_, pool)| pool.id));
    }

    pub(crate) fn take_freed(&mut self) -> Vec<Permit> {
        self.freed.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Counts an older process's permits, whether or not there is room. Returns them by its numbers.
    pub(crate) fn inherit(
        &mut self,
        now: Instant,
        worker: WorkerId,
        record: records::Pool,
        is_tls_stale: bool,
    ) -> Vec<(u64, Holding)> {
        let id = self.house(&record.name, record.is_retired, record.learned);
        let pool = &mut self.pools[id.index()];
        let is_same = pool.route.user == record.name.user && pool.route.target_record() == record.target;
        let has_moved = pool.is_retired || !(is_same || planted!(InheritServersOfOldTarget));
        let listed: Vec<Address> = record.target.addresses.into_iter().map(Into::into).collect();
        if !has_moved {
            pool.greeting = record.greeting.as_ref().map(|greeting| Arc::new(Greeting::restore(greeting)));
        }
        let mut holdings = Vec::new();
        for records::Permit { number, limits, host, answered, is_stale } in record.permits {
            self.serial += 1;
            let (permit, host) = (Permit(self.serial), host as usize);
            let is_unix = matches!(answered, Some(records::Address::Unix(_)));
            if is_stale || has_moved || (is_tls_stale && !is_unix) || host >= pool.route.addresses.len() {
                Arc::make_mut(&mut pool.stale).insert(permit);
            }
            let (addresses, is_watched) = (&pool.route.addresses, pool.route.target.is_some());
            let host = match is_watched {
                true => {
                    addresses.iter().position(|address| Some(address) == listed.get(host)).unwrap_or(UNLISTED)
                }
                false => host.min(addresses.len() - 1),
            };
            if is_watched && matches!(limits[..], [records::Limit::Server(_)]) {
                pool.roster.waived.insert(permit);
            }
            let limits = limits.into_iter().filter(|_| !planted!(ForgetLimitsOfOlder));
            let mut claim = self.budget.take_regardless(id, limits.map(Into::into).collect());
            self.budget.fold_reserve(&pool.account, &mut claim);
            pool.leases.insert(permit, Lease { claim, host, answered: answered.map(Into::into) });
            pool.roster.place(now, permit, Some((worker, Stage::Elsewhere)));
            holdings.push((number, Holding { pool: id, permit }));
        }
        self.orders.push_back((worker, id, Order::Enter(pool.membership(worker))));
        self.announce(id);
        self.pools[id.index()].clients -= 1;
        holdings
    }

    /// Makes a pool for something that comes from another process, and counts that as one of its clients. The pool
    /// is a retired one if a reload would have made it so.
    pub(crate) fn house(
        &mut self,
        name: &records::PoolName,
        is_retired: bool,
        learned: records::Learned,
    ) -> PoolId {
        let id = match name.route(&self.config).filter(|_| !is_retired) {
            Some(route) => self.find_or_create(route),
            None => self.create_retired(name.stand_in(&self.config)),
        };
        let pool = &mut self.pools[id.index()];
        pool.clients += 1;
        // What logins have shown here is newer.
        if pool.route.user == name.user {
            let newer = std::mem::replace(&mut pool.learned, Learned::restore(learned));
            pool.learned.update(newer);
        }
        id
    }

    fn create_retired(&mut self, route: Route) -> PoolId {
        let namesake = self.by_name.remove_entry(&Name::of(&route));
        let id = self.find_or_create(route);
        self.retire(id);
        self.by_name.extend(namesake);
        id
    }

    pub(crate) fn count_client(&mut self, id: PoolId) {
        self.pools[id.index()].clients += 1;
    }

    pub(crate) fn membership(&mut self, worker: WorkerId, id: PoolId) -> Membership {
        self.pools[id.index()].membership(worker)
    }

    /// `None` if the pool has gone.
    pub(crate) fn route_if_known(&self, id: PoolId) -> Option<&Route> {
        self.pools.get(id.index()).filter(|pool| pool.id == id).map(|pool| &*pool.route)
    }

    pub(crate) fn pins(&self, id: PoolId) -> &Arc<PinGauge> {
        &self.pools[id.index()].pins
    }

    pub(crate) fn learned(&self, id: PoolId) -> &Learned {
        &self.pools[id.index()].learned
    }

    /// The worker whose client has waited longest.
    pub(crate) fn neediest(&self, id: PoolId) -> Option<WorkerId> {
        self.pools[id.index()].roster.neediest()
    }

    /// Its server has left this worker for another process.
    pub(crate) fn send_away(&mut self, now: Instant, worker: WorkerId, Holding { pool, permit }: Holding) {
        let before = self.pools[pool.index()].roster.place(now, permit, Some((worker, Stage::Elsewhere)));
        assert_eq!(before, Some(Stage::Ready));
    }

    /// Its server has come from another process, and is about to be sent to this worker.
    pub(crate) fn receive(
        &mut self,
        now: Instant,
        worker: WorkerId,
        holding: Holding,
        server: &records::Server,
    ) {
        let Holding { pool: id, permit } = holding;
        let pool = &mut self.pools[id.index()];
        self.orders.push_back((worker, id, Order::Enter(pool.membership(worker))));
        assert_eq!(pool.roster.place(now, permit, Some((worker, Stage::Moving))), Some(Stage::Elsewhere));
        // It was still logging in when its permit was told of.
        let lease = pool.leases.get_mut(&permit).expect("a live permit");
        lease.answered.get_or_insert_with(|| server.address.clone().into());
        if pool.greeting.is_none() && !pool.stale.contains(&permit) && !server.is_stale {
            let greeting = pool.greeting.insert(Arc::new(Greeting::restore(&server.session.greeting)));
            self.orders
                .extend(pool.roster.shares.keys().map(|&to| (to, id, Order::Greeting(greeting.clone()))));
        }
        self.send_horizons(now, id);
    }

    /// Its server was closed in the other process, or has gone with it.
    pub(crate) fn write_off(&mut self, now: Instant, Holding { pool, permit }: Holding) {
        let worker = *self.pools[pool.index()].roster.shares.keys().next().expect("a permit has a place");
        assert_eq!(self.begin_closing(now, worker, pool, permit), Stage::Elsewhere);
        self.closed(now, pool, permit);
    }

    pub(crate) fn host_names(&self) -> Vec<String> {
        self.by_host.keys().cloned().collect()
    }
}
