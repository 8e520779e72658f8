//! One watch for each database name that has a pool with `target_session_attrs`.
//!
//! A change only notes the name. The node then calls [`Broker::review_watches`], and has its workers enforce what
//! that has condemned.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Broker;
use crate::census::WatchRow;
use crate::config::{Address, Purpose, Route, TargetSessionAttrs as Target};
use crate::handover::records;
use crate::ids::PoolId;
use crate::pool::Order;
use crate::time::Instant;
use crate::watch::{Finding, Standing, Watch};
use crate::wire::sqlstate;

/// Between two looks at a host, and two look-ups of its name, while a pool has no host.
const SEARCH_PACE: Duration = Duration::from_millis(100);
const LOOKUP_PACE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Lookout {
    pub(super) watch: Watch,
    pub(super) members: BTreeSet<PoolId>,
    /// They follow the watch, and have no part in it.
    proofs: BTreeSet<PoolId>,
    /// By the place of their host. Empty while nothing is watched.
    monitors: Vec<Option<PoolId>>,
    choices: BTreeMap<Target, Vec<Standing>>,
    /// The login that each host has refused last.
    refused: BTreeMap<Address, String>,
    /// The hosts that fit no pool while a pool has none.
    useless: Vec<usize>,
    last_lookup: Option<Instant>,
    has_finding: bool,
    /// Or another process was in charge.
    was_paused: bool,
}

impl Broker {
    pub(super) fn join_watch(&mut self, id: PoolId, route: &Route) {
        if route.target.is_some() {
            self.lookouts.entry(route.database.clone()).or_default().members.insert(id);
            self.unreviewed.insert(route.database.clone());
        } else if route.variant.purpose == Purpose::Proof {
            self.lookouts
                .get_mut(&route.database)
                .into_iter()
                .for_each(|lookout| _ = lookout.proofs.insert(id));
        }
    }

    pub(super) fn leave_watch(&mut self, id: PoolId, route: &Route) {
        self.lookouts.get_mut(&route.database).into_iter().for_each(|lookout| _ = lookout.proofs.remove(&id));
        if self.lookouts.get_mut(&route.database).is_some_and(|lookout| lookout.members.remove(&id)) {
            self.unreviewed.insert(route.database.clone());
        }
    }

    pub(super) fn guide_proof(&mut self, id: PoolId) {
        let pool = &mut self.pools[id.index()];
        if let Some(lookout) = self.lookouts.get(&pool.route.database).filter(|it| it.proofs.contains(&id)) {
            pool.follow(&lookout.watch);
        }
    }

    pub(super) fn review_all_watches(&mut self) {
        self.unreviewed.extend(self.lookouts.keys().cloned());
    }

    /// For good. The monitors are closed at the next review.
    pub(crate) fn stop_watching(&mut self) {
        self.has_stopped_watching = true;
        self.review_all_watches();
    }

    pub(crate) fn watch_records(&self) -> Vec<(String, records::Watch)> {
        self.lookouts.iter().map(|(database, lookout)| (database.clone(), lookout.watch.record())).collect()
    }

    pub(crate) fn inherit_watch(&mut self, database: String, record: records::Watch) {
        let lookout = self.lookouts.entry(database.clone()).or_default();
        let own = std::mem::replace(&mut lookout.watch, Watch::restore(record));
        // Its monitors go by their places in our list.
        if !lookout.monitors.is_empty() {
            lookout.watch.list(&own.listed().cloned().collect::<Vec<_>>());
        }
        self.unreviewed.insert(database);
    }

    pub(crate) fn forget_absent_hosts(&mut self, database: Option<&str>) {
        let lookouts =
            self.lookouts.iter_mut().filter(|(name, _)| database.is_none_or(|database| database == *name));
        lookouts.for_each(|(_, lookout)| lookout.watch.forget_absent());
        self.review_all_watches();
    }

    pub(super) fn hear_finding(&mut self, now: Instant, id: PoolId, finding: Finding) {
        let pool = &mut *self.pools[id.index()];
        let Some(monitor) = pool.monitor.as_mut().filter(|_| !pool.roster.is_paused) else { return };
        monitor.is_refusal_doubted = monitor.refused.is_none()
            && matches!(&finding, Finding::Refused(error, Some(_)) if error.has_code(sqlstate::CONNECTION_FAILURE));
        monitor.refused = matches!(finding, Finding::Refused(..)).then_some(now);
        monitor.has_answer = matches!(finding, Finding::Answered(_));
        let (database, host) = (pool.route.database.clone(), monitor.host);
        let lookout = self.lookouts.get_mut(&database).expect("a monitor has its watch");
        lookout.has_finding = true;
        if monitor.refused.is_some() {
            lookout.refused.insert(pool.route.addresses[0].clone(), pool.route.user.clone());
        }
        if let Some(change) = lookout.watch.hear(now, host, finding, &self.config.watch_rules(&database)) {
            lookout
                .members
                .clone()
                .into_iter()
                .for_each(|member| self.leave_old_server(member, host, change));
        }
        self.unreviewed.insert(database);
    }

    /// A pool's own connect has failed, or has found another role than the monitor did.
    pub(super) fn look_again(&mut self, id: PoolId, host: usize) {
        let lookout = self.lookouts.get(&self.pools[id.index()].route.database);
        if let Some(&Some(id)) = lookout.and_then(|lookout| lookout.monitors.get(host)) {
            self.pools[id.index()].monitor.iter_mut().for_each(|monitor| monitor.look_at_once());
            self.timers.wake_by(id, &mut self.pools[id.index()].armed, Some(Instant::ORIGIN));
        }
    }

    /// A watch is to be reviewed, a name looked up, or new terms enforced.
    pub(crate) fn needs_minding(&self) -> bool {
        !self.unreviewed.is_empty() || !self.doubted_names.is_empty() || self.must_enforce
    }

    /// Returns whether the workers have terms to enforce. Pools may be left to [`Self::review_revised`] either way.
    pub(crate) fn review_watches(&mut self, now: Instant) -> bool {
        while let Some(database) = self.unreviewed.pop_first() {
            let Some(mut lookout) = self.lookouts.remove(&database) else { continue };
            self.review_watch(now, &database, &mut lookout);
            // Clients choose the names under `*`. The others keep their timelines for the next pool.
            if !lookout.members.is_empty() || self.config.databases.contains_key(&database) {
                self.lookouts.insert(database, lookout);
            }
        }
        std::mem::take(&mut self.must_enforce)
    }

    fn review_watch(&mut self, now: Instant, database: &str, lookout: &mut Lookout) {
        let members = self.members_to_steer(database, lookout);
        let is_paused = self.pauses.covers(database) || self.freed.is_some();
        let Some(first) = members.first().filter(|_| !is_paused && !self.has_stopped_watching) else {
            lookout.monitors.drain(..).flatten().for_each(|monitor| self.dismiss_monitor(monitor));
            (lookout.choices, lookout.was_paused) = (BTreeMap::new(), is_paused);
            members.iter().for_each(|member| _ = self.pools[member.index()].hosts.allow(|_| false));
            return lookout.watch.suspend();
        };
        if std::mem::take(&mut lookout.was_paused) {
            members.iter().for_each(|&member| self.recycle_unwatched(member));
        }
        let (route, config) = (self.pools[first.index()].route.clone(), self.config.clone());
        if !lookout.watch.listed().eq(&route.addresses) {
            lookout.watch.list(&route.addresses);
            lookout.choices.clear();
            lookout.refused.retain(|host, _| route.addresses.contains(host));
        }
        self.staff_all(lookout, &members, &route.addresses);
        let rules = config.watch_rules(database);
        lookout.watch.review(now, &rules);
        let targets: BTreeSet<_> =
            members.iter().filter_map(|member| self.pools[member.index()].route.target).collect();
        lookout.choose(database, targets);
        for &member in &members {
            let target = self.pools[member.index()].route.target.expect("a member has a target");
            self.steer(member, &lookout.watch, &lookout.choices[&target]);
        }
        lookout.proofs.iter().for_each(|&proof| self.steer_proof(proof, &lookout.watch));
        if std::mem::take(&mut lookout.has_finding) {
            members.iter().for_each(|&member| self.pass_on_refusal(now, member, lookout, rules.user));
        }
        self.search(now, lookout, rules.interval);
    }

    /// A retired pool counts while it has servers on the entry's hosts, or a silent one would keep its transactions.
    /// Those come last.
    fn members_to_steer(&self, database: &str, lookout: &Lookout) -> Vec<PoolId> {
        let pools = lookout.members.iter().map(|member| &self.pools[member.index()]);
        let (retired, current): (Vec<_>, Vec<_>) = pools.partition(|pool| pool.is_retired);
        let is_on_watched_hosts = |old: &Route| {
            let present =
                self.config.route_as(database, &old.user).map(|new| new.with_variant(old.variant.clone()));
            present.is_some_and(|new| new.target.is_some() && new.addresses == old.addresses)
        };
        // An older process's monitors come as proofs, and count wherever they lead.
        let retired = retired.into_iter().filter(|pool| pool.route.variant.purpose != Purpose::Proof);
        let retired = retired.filter(|pool| !pool.leases.is_empty() && is_on_watched_hosts(&pool.route));
        current.into_iter().chain(retired).map(|pool| pool.id).collect()
    }

    /// That another pool's login was refused says nothing of this one's, which has its turn next.
    fn pass_on_refusal(&mut self, now: Instant, id: PoolId, lookout: &Lookout, monitor_user: Option<&str>) {
        let pool = &self.pools[id.index()];
        let login = monitor_user.unwrap_or(&pool.route.user);
        let is_of_login = |host: &Address| lookout.refused.get(host).is_some_and(|user| user == login);
        let Some(error) = lookout.watch.refusal(is_of_login) else { return };
        let trouble = || Order::Trouble { error: error.clone(), hopeless_by: Some(now), has_server: false };
        self.orders.extend(pool.roster.shares.keys().map(|&worker| (worker, id, trouble())));
    }

    fn staff_all(&mut self, lookout: &mut Lookout, members: &[PoolId], addresses: &[Address]) {
        // The login of a retired pool is the last resort: its role may be on the way out.
        let current = members.partition_point(|member| !self.pools[member.index()].is_retired);
        let lenders = if current == 0 { members } else { &members[..current] };
        let mut old: Vec<_> = lookout.monitors.drain(..).flatten().collect();
        for (host, address) in addresses.iter().enumerate() {
            let place =
                old.iter().position(|monitor| self.pools[monitor.index()].route.addresses[0] == *address);
            lookout.monitors.push(self.staff(lenders, (host, address), place.map(|place| old.remove(place))));
        }
        old.into_iter().for_each(|monitor| self.dismiss_monitor(monitor));
    }

    /// While a pool has no host, all are examined more often, and the names of those that fit nobody are in doubt.
    fn search(&mut self, now: Instant, lookout: &mut Lookout, interval: Duration) {
        let is_searching = lookout.choices.values().any(|standings| !standings.contains(&Standing::Fit));
        let pace = if is_searching { interval.min(SEARCH_PACE) } else { interval };
        for &id in lookout.monitors.iter().flatten() {
            let monitor = self.pools[id.index()].monitor.as_mut().expect("it has just been staffed");
            if std::mem::replace(&mut monitor.pace, pace) > pace {
                self.revised.push(id);
            }
        }
        let is_useless = |host: &usize| {
            lookout
                .choices
                .values()
                .all(|standings| !matches!(standings[*host], Standing::Fit | Standing::Pending))
        };
        lookout.useless =
            (0..lookout.monitors.len()).filter(|host| is_searching && is_useless(host)).collect();
        if !lookout.useless.is_empty() && lookout.last_lookup.is_none_or(|last| last + LOOKUP_PACE <= now) {
            lookout.last_lookup = Some(now);
            let useless =
                lookout.watch.listed().enumerate().filter(|(host, _)| lookout.useless.contains(host));
            self.doubted_names.extend(useless.filter_map(|(_, address)| address.name().map(String::from)));
        }
    }

    pub(crate) fn take_doubted_names(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.doubted_names)
    }

    /// Has the monitors of a name connect anew: those that wait for an address that it has lost, and, if it has
    /// another, those whose server is of no use.
    pub(crate) fn redirect_monitors(&mut self, name: &str, has_moved: bool, has_several: bool) {
        for id in self.by_host.get(name).cloned().unwrap_or_default() {
            let pool = &mut *self.pools[id.index()];
            let Some(monitor) = &mut pool.monitor else { continue };
            let is_useless = self.lookouts[&pool.route.database].useless.contains(&monitor.host);
            let tries_next = has_several && is_useless && std::mem::take(&mut monitor.has_answer);
            if tries_next && !has_moved {
                pool.hosts.skip();
            }
            if (tries_next || has_moved) && pool.condemn(|_| true) > 0 {
                self.announce(id);
                self.must_enforce = true;
                self.unreviewed.insert(self.pools[id.index()].route.database.clone());
            }
        }
    }

    /// Why a pool has no host, if that is so.
    pub(super) fn explain_lack_of_host(&self, id: PoolId) -> Option<String> {
        let pool = &self.pools[id.index()];
        let target = pool.route.target.filter(|_| pool.hosts.are_all_barred())?;
        Some(self.lookouts.get(&pool.route.database)?.watch.explain_all(target))
    }

    pub(crate) fn watch_rows(&self, now: Instant) -> Vec<WatchRow> {
        let row = |(database, lookout): (&String, &Lookout)| {
            let mut hosts: Vec<_> =
                (0..lookout.monitors.len()).map(|host| lookout.watch.row(now, host)).collect();
            for (index, host) in hosts.iter_mut().enumerate() {
                let standings = lookout.choices.iter().map(|(&target, standings)| (target, standings[index]));
                let (fit, mut unfit): (Vec<_>, Vec<_>) =
                    standings.partition(|&(_, standing)| standing == Standing::Fit);
                // With ports for reads and writes, every host has the wrong role for one of them.
                if !fit.is_empty() || unfit.iter().any(|(_, standing)| !standing.is_routine()) {
                    unfit.retain(|(_, standing)| !standing.is_routine());
                }
                host.state =
                    fit.iter().chain(&unfit).next().map_or(host.state, |(_, standing)| standing.label());
                host.used_for = fit.into_iter().map(|(target, _)| target).collect();
                let mut problems: Vec<_> =
                    unfit.into_iter().map(|(_, standing)| lookout.watch.explain(index, standing)).collect();
                problems.extend(host.problem.take().filter(|problem| !problems.contains(problem)));
                problems.dedup();
                host.problem = (!problems.is_empty()).then(|| problems.join("; "));
            }
            for lease in lookout.members.iter().flat_map(|member| self.pools[member.index()].leases.values())
            {
                hosts.get_mut(lease.host).into_iter().for_each(|host| host.servers += 1);
            }
            WatchRow { database: database.clone(), targets: lookout.choices.keys().copied().collect(), hosts }
        };
        self.lookouts.iter().filter(|(_, lookout)| !lookout.monitors.is_empty()).map(row).collect()
    }
}

impl Lookout {
    /// Logs what has changed.
    fn choose(&mut self, database: &str, targets: BTreeSet<Target>) {
        let before = std::mem::take(&mut self.choices);
        for target in targets {
            let (standings, old) = (self.watch.choose(target), before.get(&target));
            for (index, host) in self.watch.listed().enumerate() {
                let (new, old) = (standings[index], old.map_or(Standing::Pending, |old| old[index]));
                if std::mem::discriminant(&new) == std::mem::discriminant(&old) || new == Standing::Pending {
                    continue;
                }
                let (target, state) = (target.name(), self.watch.explain(index, new));
                match new == Standing::Fit || (new.is_routine() && old != Standing::Fit) {
                    true => tracing::info!(database, target, "host {host} {state}"),
                    false => tracing::warn!(database, target, "host {host} is not used: it {state}"),
                }
            }
            self.choices.insert(target, standings);
        }
    }
}
