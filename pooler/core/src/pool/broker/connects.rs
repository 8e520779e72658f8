//! Ordering connects, for waiters and for `min_pool_size`, and what follows from their outcome.

use std::sync::Arc;
use std::time::Duration;

use super::{Broker, Lease, Pool};
use crate::config::{Address, ProtocolVersion, Purpose};
use crate::ids::{Permit, PoolId, WorkerId};
use crate::pool::roster::Stage;
use crate::pool::{Failure, Opening, Order};
use crate::relay::Greeting;
use crate::time::Instant;
use crate::wire::sqlstate;

/// After it opens a server, a pool loses none to another for this long. It bounds the rate of reconnects.
const TENURE: Duration = Duration::from_millis(100);
/// Between two connects for a minimum, and between two looks for room for one.
const SPARE_PACE: Duration = Duration::from_millis(50);
const SPARE_RETRY: Duration = Duration::from_secs(1);

impl Pool {
    /// One that a waiter could get. A stale one is closed when it is released.
    pub(super) fn has_lasting_server(&self) -> bool {
        match self.stale.is_empty() {
            true => self.roster.has_server(),
            false => self.roster.servers().any(|permit| !self.stale.contains(&permit)),
        }
    }

    /// The servers that it keeps open for nobody in particular.
    pub(super) fn minimum(&self) -> u32 {
        let is_wanted = self.clients > 0 || self.is_resident;
        let can_keep = !self.is_retired && !self.roster.is_paused && !self.route.server_lifetime.is_zero();
        if is_wanted && can_keep { self.route.min_pool_size } else { 0 }
    }
}

impl Broker {
    /// The budget must have room.
    pub(super) fn open(&mut self, now: Instant, worker: WorkerId, id: PoolId) {
        self.serial += 1;
        let permit = Permit(self.serial);
        let pool = &mut self.pools[id.index()];
        let load = |host| if pool.route.spreads() { pool.lasting_on(host).count() } else { 0 };
        let room = |host| self.budget.has_room_at(&pool.account, host).then(|| load(host));
        let loads: Vec<_> = (0..pool.route.addresses.len()).map(room).collect();
        let (host, turn) = pool.hosts.pick(now, |host| loads[host]).expect("a host has room");
        pool.monitor.iter_mut().for_each(|monitor| monitor.note_open(now));
        let claim = self.budget.try_take(&mut pool.account, host).expect("the budget has room");
        pool.leases.insert(permit, Lease { claim, host, answered: None });
        pool.earmarked_until = None;
        pool.roster.place(now, permit, Some((worker, Stage::Opening { since: now })));
        let (version, learned, address) =
            (pool.version, pool.learned.clone(), pool.route.addresses[host].clone());
        let expected = self.expected_of(id, host);
        self.send_horizons(now, id);
        self.orders.push_back((
            worker,
            id,
            Order::Open(Box::new(Opening { permit, version, learned, address, turn, expected })),
        ));
    }

    /// Opens a server if the pool is below its minimum. That never evicts one: minimums above a shared limit
    /// would take turns for good. Returns when to look again.
    pub(super) fn warm(&mut self, now: Instant, id: PoolId) -> Option<Instant> {
        let pool = &mut self.pools[id.index()];
        let is_short = pool.roster.live() < pool.minimum() && !pool.roster.is_full();
        if !is_short || pool.roster.opening() > 0 || self.is_winding_down || self.freed.is_some() {
            return None;
        }
        if now < pool.next_spare {
            return Some(pool.next_spare);
        }
        if !self.budget.has_room(&pool.account) {
            return Some(now + SPARE_RETRY);
        }
        pool.next_spare = now + SPARE_PACE;
        let worker = pool.roster.poorest()?;
        self.open(now, worker, id);
        None
    }

    pub(super) fn opened(
        &mut self,
        now: Instant,
        worker: WorkerId,
        id: PoolId,
        permit: Permit,
        greeting: Arc<Greeting>,
        address: Address,
    ) {
        let pool = &mut self.pools[id.index()];
        let is_first = !pool.has_lasting_server();
        let before = pool.roster.place(now, permit, Some((worker, Stage::Ready)));
        assert!(matches!(before, Some(Stage::Opening { .. })));
        if pool.stale.contains(&permit) {
            return;
        }
        if is_first {
            let others = pool.roster.shares.keys().filter(|&&other| other != worker);
            self.orders.extend(others.map(|&other| (other, id, Order::Greeting(greeting.clone()))));
        }
        let lease = pool.leases.get_mut(&permit).expect("a live permit");
        lease.answered = Some(address);
        pool.hosts.succeeded(lease.host);
        pool.roster.end_backoff();
        pool.next_spare = pool.next_spare.min(now + SPARE_PACE);
        pool.greeting = Some(greeting);
        pool.note_fed(now);
        pool.monitor.iter_mut().for_each(|monitor| monitor.look_at_once());
        // A look-up's idle server must not keep its slot from the very client that it has found.
        let has_tenure = self.budget.is_limited(&pool.account) && pool.route.is_for_clients();
        pool.protected_until = has_tenure.then(|| now + TENURE);
    }

    pub(super) fn open_failed(
        &mut self,
        now: Instant,
        worker: WorkerId,
        id: PoolId,
        permit: Permit,
        failure: Failure,
    ) {
        let Stage::Opening { since } = self.begin_closing(now, worker, id, permit) else {
            unreachable!("only a connect fails");
        };
        let pool = &mut self.pools[id.index()];
        // It says nothing of the pool's new target.
        if pool.stale.contains(&permit) {
            return;
        }
        match failure.suspect.filter(|_| !pool.is_monitor()) {
            Some(ProtocolVersion::V3_2) => pool.version = ProtocolVersion::V3_0,
            // It fares no better, so the version was not the cause.
            Some(ProtocolVersion::V3_0) => pool.version = ProtocolVersion::V3_2,
            None => {}
        }
        let (host, retry) = (pool.leases[&permit].host, self.config.server_login_retry);
        // As in libpq. Or the client would hear only of the last host, which may be down.
        let is_disproved = pool.route.variant.purpose == Purpose::Proof
            && failure.error.has_code(sqlstate::INVALID_PASSWORD);
        let has_tried_all =
            !failure.calls_for_fallback() && (pool.hosts.failed(now, host, retry) || is_disproved);
        if has_tried_all {
            pool.roster.connect_failed(now, retry, self.entropy.fraction());
            pool.next_spare = now + retry.max(SPARE_PACE);
        }
        // Whoever came after this attempt began gets an attempt of their own: the server may be back.
        let has_server = pool.has_lasting_server();
        // If a watched server has gone, another may be about to take its place.
        let is_gone = pool.route.target.is_some() && failure.is_of_absent_server();
        let is_hopeless =
            has_tried_all && !failure.is_transient && !is_gone && !has_server && pool.roster.opening() == 0;
        if !has_server {
            pool.greeting = None;
        }
        for (&waiting, _) in pool.roster.shares.iter().filter(|(_, share)| share.demand.is_some()) {
            let order = Order::Trouble {
                error: failure.error.clone(),
                hopeless_by: is_hopeless.then_some(since),
                has_server,
            };
            self.orders.push_back((waiting, id, order));
        }
        if is_gone {
            self.look_again(id, host);
        }
    }
}
