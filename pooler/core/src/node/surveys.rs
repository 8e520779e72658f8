//! Asking every worker how it stands, one round at a time. Whoever asks during a round shares the next.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Node, NodeRequest, Ticket};
use crate::budget::Scope;
use crate::census::{Census, DatabaseRow, PoolCounts, PoolRow, Survey, UserRow};
use crate::config::{CONSOLE_DATABASE, Config, FALLBACK_DATABASE, PoolMode};
use crate::console::Reply;
use crate::ids::{PoolId, Seat, WorkerId};
use crate::mail::ToWorker;
use crate::time::{Instant, earliest};

/// An overloaded node asks why all the time, and must not be made slower by it.
const HOLDUP_PACE: Duration = Duration::from_millis(50);

/// Nor must a console that asks in a loop. The rest after a round grows with the pools and connections.
const REST_PER_POOL: Duration = Duration::from_micros(20);
const REST_PER_CONNECTION: Duration = Duration::from_nanos(500);

pub(super) enum Asker {
    Console(Seat),
    /// Its command is in force once every worker has answered.
    Confirmation(Seat, Vec<String>),
    Holdup(WorkerId, PoolId),
    Process,
    /// `stats_period` is over.
    Period,
}

#[derive(Default)]
struct Askers {
    consoles: Vec<Seat>,
    confirmations: Vec<(Seat, Vec<String>)>,
    holdups: BTreeMap<PoolId, Vec<WorkerId>>,
    process: bool,
    period: bool,
}

pub(super) struct Surveys {
    /// Of the last round that began.
    number: u64,
    running: Option<(Askers, BTreeMap<WorkerId, Survey>)>,
    next: Askers,
    quiet_until: Instant,
    rested: Instant,
    period_began: Instant,
}

impl Surveys {
    pub(super) fn new() -> Self {
        Self {
            number: 0,
            running: None,
            next: Askers::default(),
            quiet_until: Instant::ORIGIN,
            rested: Instant::ORIGIN,
            period_began: Instant::ORIGIN,
        }
    }

    /// A worker has been sent something that the running round comes too early for.
    pub(super) fn postpone_confirmations(&mut self) {
        if let Some((askers, _)) = &mut self.running {
            self.next.confirmations.splice(..0, askers.confirmations.drain(..));
        }
    }

    pub(super) fn next_deadline(&self, config: &Config) -> Option<Instant> {
        earliest(self.next_start(), config.stats_period.map(|period| self.period_began + period))
    }

    /// When the next round may begin, if anybody wants one.
    fn next_start(&self) -> Option<Instant> {
        let Self { next, .. } = self;
        let at_once =
            (next.process || next.period || !next.confirmations.is_empty()).then_some(Instant::ORIGIN);
        let for_consoles = (!next.consoles.is_empty()).then_some(self.rested);
        let for_holdups = (!next.holdups.is_empty()).then_some(self.quiet_until.max(self.rested));
        earliest(at_once, earliest(for_consoles, for_holdups)).filter(|_| self.running.is_none())
    }

    pub(super) fn begin_period(&mut self, now: Instant) {
        self.period_began = now;
    }

    pub(super) fn forget(&mut self, seat: Seat) {
        self.next.consoles.retain(|&asker| asker != seat);
        self.next.confirmations.retain(|(asker, _)| *asker != seat);
    }
}

impl Node {
    /// It is answered by a [`NodeRequest::Census`], unless a worker is stuck or has finished.
    pub fn ask_census(&mut self, now: Instant) -> Ticket {
        let ticket = Ticket(self.surveys.number + 1);
        self.ask_survey(now, Asker::Process);
        ticket
    }

    pub(super) fn ask_survey(&mut self, now: Instant, asker: Asker) {
        let next = &mut self.surveys.next;
        match asker {
            Asker::Console(seat) => next.consoles.push(seat),
            Asker::Confirmation(seat, warnings) => next.confirmations.push((seat, warnings)),
            Asker::Holdup(worker, pool) => {
                let workers = next.holdups.entry(pool).or_default();
                workers.extend((!workers.contains(&worker)).then_some(worker));
            }
            Asker::Process => next.process = true,
            Asker::Period => next.period = true,
        }
        self.begin_survey(now);
    }

    fn begin_survey(&mut self, now: Instant) {
        if self.surveys.next_start().is_some_and(|start| start <= now) {
            let Surveys { next, running, quiet_until, .. } = &mut self.surveys;
            if !next.holdups.is_empty() {
                *quiet_until = now + HOLDUP_PACE;
            }
            *running = Some((std::mem::take(next), BTreeMap::new()));
            self.surveys.number += 1;
            self.broadcast(|| ToWorker::Survey);
        }
    }

    pub(super) fn time_surveys(&mut self, now: Instant) {
        if self.config.stats_period.is_some_and(|period| self.surveys.period_began + period <= now) {
            self.surveys.period_began = now;
            self.ask_survey(now, Asker::Period);
        }
        self.begin_survey(now);
    }

    pub(super) fn hear_survey(&mut self, now: Instant, worker: WorkerId, survey: Survey) {
        self.book.errors.add(&survey.errors);
        self.book.cancels.add(&survey.cancels);
        survey.pools.iter().for_each(|pool| self.book.enter(now, &pool.route, pool.stats.as_deref(), true));
        let (_, answers) = self.surveys.running.as_mut().expect("a worker answers when it is asked");
        answers.insert(worker, survey);
        if let Some((askers, answers)) =
            self.surveys.running.take_if(|(_, answers)| answers.len() == self.workers.into())
        {
            self.finish_survey(now, askers, answers.into_values().collect());
            self.begin_survey(now);
        }
    }

    fn finish_survey(&mut self, now: Instant, askers: Askers, answers: Vec<Survey>) {
        let work = answers.iter().map(|survey| {
            REST_PER_POOL * survey.pools.len() as u32 + REST_PER_CONNECTION * survey.worker.slots_used
        });
        self.surveys.rested =
            now + Some(work.sum()).filter(|&rest| rest >= Duration::from_millis(1)).unwrap_or_default();
        self.book.tidy(now, &self.config);
        if askers.period {
            self.book.end_period(now, self.config.log_stats);
        }
        for (seat, warnings) in askers.confirmations {
            self.send(seat.worker, ToWorker::Console(seat.conn, Reply::Done { warnings }));
        }
        let mut held_since = BTreeMap::new();
        for pool in answers.iter().flat_map(|survey| &survey.pools).filter(|pool| pool.held_since.is_some()) {
            let oldest = held_since.entry(pool.id).or_default();
            *oldest = earliest(*oldest, pool.held_since);
        }
        for (pool, workers) in askers.holdups {
            for worker in workers {
                self.broker.explain(worker, pool, |holder| held_since.get(&holder).copied().flatten());
            }
        }
        if askers.process || !askers.consoles.is_empty() {
            let census = Box::new(self.census(now, &answers));
            for seat in askers.consoles {
                self.send(seat.worker, ToWorker::Console(seat.conn, Reply::Census(census.clone())));
            }
            self.requests
                .extend(askers.process.then_some(NodeRequest::Census(Ticket(self.surveys.number), census)));
        }
    }

    fn census(&self, now: Instant, answers: &[Survey]) -> Census {
        let consoles = answers.iter().map(|survey| survey.consoles.len() as u32).sum();
        Census {
            config: self.config.clone(),
            is_paused: self.broker.pauses().all,
            is_shutting_down: self.is_shutting_down(),
            databases: self.database_rows(consoles),
            users: self.user_rows(answers),
            pools: self.pool_rows(answers, consoles),
            workers: answers.iter().map(|survey| survey.worker.clone()).collect(),
            limits: self.broker.budget().rows(),
            hosts: self.names.rows(now),
            watches: self.broker.watch_rows(now),
            observations: self.book.observations(),
            peers: self.peer_rows(now),
            shares: self
                .fleet
                .as_ref()
                .map_or(Vec::new(), |fleet| fleet.rows(self.broker.budget().limited())),
            totals: self.book.totals.clone(),
            errors: self.book.errors.clone(),
            cancels: self.book.cancels.clone(),
            reloads: self.book.reloads,
            prepared_bytes: self.allowance.used_bytes(),
            lingering: self.lingering_rows(answers),
        }
    }

    fn database_rows(&self, consoles: u32) -> Vec<DatabaseRow> {
        let servers: BTreeMap<_, _> = (self.broker.budget().usage())
            .filter_map(
                |(scope, open)| if let Scope::Database(name) = scope { Some((&**name, open)) } else { None },
            )
            .collect();
        let (paused, disabled) = (&self.broker.pauses().databases, &self.headcount.disabled);
        let named = self
            .config
            .databases
            .keys()
            .filter(|name| *name != FALLBACK_DATABASE)
            .chain(paused)
            .chain(disabled);
        let names = named.map(String::as_str).chain(self.book.databases()).chain([CONSOLE_DATABASE]);
        let row = |name: &str| DatabaseRow {
            name: name.into(),
            clients: match name {
                CONSOLE_DATABASE => consoles,
                _ => self.headcount.by_database.get(name).copied().unwrap_or(0),
            },
            servers: servers.get(name).copied().unwrap_or(0),
            is_paused: paused.contains(name),
            is_disabled: disabled.contains(name),
            stats: self.book.stats_of(name),
        };
        names.collect::<std::collections::BTreeSet<_>>().into_iter().map(row).collect()
    }

    fn user_rows(&self, answers: &[Survey]) -> Vec<UserRow> {
        let mut counts: BTreeMap<_, _> =
            self.headcount.by_user.iter().map(|(name, &clients)| (name, (clients, 0))).collect();
        for name in answers.iter().flat_map(|survey| &survey.consoles) {
            counts.entry(name).or_default().0 += 1;
        }
        for (scope, open) in self.broker.budget().usage().filter(|&(_, open)| open > 0) {
            if let Scope::User(name) = scope {
                counts.entry(name).or_default().1 = open;
            }
        }
        counts
            .into_iter()
            .map(|(name, (clients, servers))| UserRow { name: name.clone(), clients, servers })
            .collect()
    }

    fn pool_rows(&self, answers: &[Survey], consoles: u32) -> Vec<PoolRow> {
        let mut counts: BTreeMap<_, _> =
            self.book.pools().map(|name| (name, PoolCounts::default())).collect();
        for pool in answers.iter().flat_map(|survey| &survey.pools) {
            counts.entry((&pool.route.database, &pool.route.user)).or_default().add(&pool.counts);
        }
        counts.insert(
            (CONSOLE_DATABASE, CONSOLE_DATABASE),
            PoolCounts { clients_active: consoles, ..PoolCounts::default() },
        );
        let row = |((database, user), counts): ((&str, &str), _)| {
            let (mode, size) = match self.config.route_as(database, user) {
                Some(route) => (route.pool_mode, route.pool_size),
                None if database == CONSOLE_DATABASE => (PoolMode::Statement, 0),
                None => (self.config.pool_mode, 0),
            };
            PoolRow { database: database.into(), user: user.into(), mode, size, counts }
        };
        counts.into_iter().map(row).collect()
    }
}
