//! A monitor is a pool of one connection to one host, which the broker keeps open and has examined.

use std::time::Duration;

use super::{Broker, Pool};
use crate::budget::Claim;
use crate::config::{Address, ProtocolVersion, Purpose};
use crate::ids::{PoolId, WorkerId};
use crate::pool::Order;
use crate::pool::roster::Need;
use crate::time::Instant;

/// Between two logins that a server refuses.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);
/// How long past its next attempt a monitor's slot is kept for it.
const SEAT_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Monitor {
    /// Its place in the list.
    pub(super) host: usize,
    worker: WorkerId,
    pub(super) pace: Duration,
    last_look: Option<Instant>,
    last_open: Option<Instant>,
    /// Of its last login.
    pub(super) refused: Option<Instant>,
    /// That was the first in a row, and a TLS handshake that failed, which is also how a crash can look.
    pub(super) is_refusal_doubted: bool,
    /// Its present connection has been examined.
    pub(super) has_answer: bool,
}

impl Monitor {
    fn next_open(&self) -> Instant {
        let paced = self.last_open.map(|last| last + self.pace);
        let refused = self.refused.filter(|_| !self.is_refusal_doubted);
        paced.max(refused.map(|refused| refused + REFUSAL_PAUSE)).unwrap_or(Instant::ORIGIN)
    }

    pub(super) fn note_open(&mut self, now: Instant) {
        (self.last_open, self.has_answer) = (Some(now), false);
    }

    pub(super) fn look_at_once(&mut self) {
        self.last_look = None;
    }
}

impl Pool {
    /// A monitor stands first in the line for a slot.
    pub(super) fn need(&self, now: Instant) -> Need {
        match &self.monitor {
            None if self.hosts.are_all_barred() => Need::Nothing,
            None => self.roster.need(now),
            Some(_) if self.roster.is_paused || self.roster.live() > 0 || self.roster.is_full() => {
                Need::Nothing
            }
            Some(monitor) if now < monitor.next_open() => Need::NotBefore(monitor.next_open()),
            Some(monitor) => Need::Server { worker: monitor.worker, oldest: Instant::ORIGIN },
        }
    }

    pub(super) fn is_monitor(&self) -> bool {
        self.route.variant.purpose == Purpose::Monitor
    }
}

impl Broker {
    /// Returns the monitor of a host, which is `old` if that still serves. `members` are the pools that it is for.
    pub(super) fn staff(
        &mut self,
        members: &[PoolId],
        (host, address): (usize, &Address),
        old: Option<PoolId>,
    ) -> Option<PoolId> {
        let database = self.pools[members.first()?.index()].route.database.clone();
        let old_pool = old.map(|old| &*self.pools[old.index()]);
        // Logins that take turns share their pause. That of a user who has gone has no further turn.
        let has_turn =
            |old: &&Pool| members.iter().any(|it| self.pools[it.index()].route.user == old.route.user);
        let old_monitor = old_pool.filter(has_turn).and_then(|pool| pool.monitor.as_ref());
        let (refused, is_refusal_doubted) =
            old_monitor.map_or((None, false), |old| (old.refused, old.is_refusal_doubted));
        let user = self.login_for(members, old_pool)?;
        let id = match old_pool.filter(|pool| pool.route.user == user && !pool.is_retired) {
            Some(pool) => pool.id,
            None => {
                old.into_iter().for_each(|old| self.dismiss_monitor(old));
                let id = self.find_or_create(self.config.monitor_route(&database, &user, address)?);
                let pool = &mut self.pools[id.index()];
                let (worker, pace) = (WorkerId((id.index % u32::from(self.workers)) as u16), Duration::ZERO);
                pool.monitor = Some(Monitor {
                    host,
                    worker,
                    pace,
                    last_look: None,
                    last_open: None,
                    refused,
                    is_refusal_doubted,
                    has_answer: false,
                });
                // Nothing is to be gained from 3.2, and a failure would have two possible causes.
                (pool.clients, pool.version) = (1, ProtocolVersion::V3_0);
                self.orders.push_back((worker, id, Order::Enter(pool.membership(worker))));
                self.revised.push(id);
                id
            }
        };
        if !self.pools[id.index()].roster.has_server() {
            let lenders = members.iter().map(|member| &self.pools[member.index()]);
            let lenders = lenders.filter(|pool| pool.route.user == user);
            let mut lessons: Vec<_> = lenders.map(|pool| (pool.learned.clone(), pool.taught)).collect();
            lessons.sort_by_key(|&(_, taught)| taught);
            lessons.into_iter().for_each(|(learned, taught)| self.pools[id.index()].learn(learned, taught));
        }
        self.pools[id.index()].monitor.as_mut()?.host = host;
        Some(id)
    }

    /// Without `monitor_user`, a login is kept until it is refused. Then the pools take turns.
    fn login_for(&self, members: &[PoolId], old: Option<&Pool>) -> Option<String> {
        let routes = members.iter().map(|member| &self.pools[member.index()].route);
        if let Some(user) = self.config.watch_rules(&routes.clone().next()?.database).user {
            return Some(user.into());
        }
        let last = old.map(|pool| &pool.route.user);
        let is_spent = |pool: &Pool| {
            let is_refused =
                |monitor: &Monitor| monitor.last_open.is_some() && monitor.refused >= monitor.last_open;
            pool.roster.live() == 0 && pool.monitor.as_ref().is_some_and(is_refused)
        };
        match old.filter(|pool| !is_spent(pool)) {
            Some(pool) => Some(pool.route.user.clone()),
            None => routes.map(|route| &route.user).min_by_key(|&user| (Some(user) <= last, user)).cloned(),
        }
    }

    pub(super) fn dismiss_monitor(&mut self, id: PoolId) {
        let pool = &mut self.pools[id.index()];
        (pool.monitor, pool.clients) = (None, 0);
        self.must_enforce |= pool.roster.live() > 0;
        self.retire(id);
        self.announce(id);
    }

    /// Has the host examined if that is due. Returns when it next is.
    pub(super) fn pace_monitor(&mut self, now: Instant, id: PoolId) -> Option<Instant> {
        let Pool { monitor, roster, route, .. } = &mut *self.pools[id.index()];
        let monitor = monitor.as_mut()?;
        if monitor.last_look.is_none_or(|last| last + monitor.pace <= now) {
            monitor.last_look = Some(now);
            self.orders.extend(roster.has_server().then_some((monitor.worker, id, Order::Examine)));
            // Lag grows with time alone.
            self.unreviewed.insert(route.database.clone());
        }
        Some(monitor.last_look? + monitor.pace)
    }

    /// Or each attempt at a host that is down would evict a server of a busy pool.
    pub(super) fn keep_seat(&mut self, now: Instant, id: PoolId, freed: &Claim) {
        let pool = &mut *self.pools[id.index()];
        if let Some(monitor) = pool.monitor.as_ref().filter(|_| pool.need(now) != Need::Nothing) {
            pool.earmarked_until = Some(monitor.next_open().max(now) + SEAT_GRACE);
            self.budget.earmark(&mut pool.account, freed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, Database, Secret, TargetSessionAttrs as Target, Variant};
    use crate::entropy::Entropy;
    use crate::login::Learned;

    #[test]
    fn a_monitor_borrows_the_password_of_the_latest_login_whichever_pool_had_it() {
        let entry = Database { target_session_attrs: Some(Target::Any), ..Database::default() };
        let config =
            std::sync::Arc::new(Config { databases: [("d".into(), entry)].into(), ..Config::default() });
        let mut broker = Broker::new(config.clone(), 1, Entropy::from_seed([0; 32]));
        let (first, second) = (None, Some(Target::Primary));
        for (target, shown, borrowed) in
            [(first, Some("a"), "a"), (second, Some("b"), "b"), (first, Some("c"), "c"), (second, None, "c")]
        {
            let route =
                config.route("d", "u").unwrap().with_variant(Variant { target, ..Variant::default() });
            let secret = shown.map(|password| Secret::Plain(password.into()));
            broker.join(WorkerId(0), route, Learned { secret, ..Learned::default() });
            broker.review_all_watches();
            broker.review_watches(Instant::ORIGIN);
            let (_, monitor) = broker.pools.iter().find(|(_, pool)| pool.is_monitor()).unwrap();
            assert_eq!(monitor.learned.secret, Some(Secret::Plain(borrowed.into())), "after {shown:?}");
        }
    }
}
