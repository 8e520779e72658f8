//! What the node remembers for the console and the metrics, after the pools themselves have gone.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::census::{Cancels, DatabaseStats, Errors, Histogram, Observation, Reloads, Stats};
use crate::config::{CONSOLE_DATABASE, Config, Route};
use crate::handover::records;
use crate::time::Instant;

/// Clients choose names, so past this many pools only those in use are listed.
const MAX_POOLS: usize = 16_384;

/// Clients choose the names of applications too. Past this many rows, new ones go by one name.
const MAX_OBSERVATIONS: usize = 4096;

#[derive(Default)]
pub(super) struct Book {
    observations: BTreeMap<Observation, u64>,
    pages: BTreeMap<String, Page>,
    pools: usize,
    pub(super) totals: Stats,
    /// The totals at the end of the last period, and when that was.
    closed: Option<(Stats, Instant)>,
    pub(super) errors: Errors,
    pub(super) cancels: Cancels,
    pub(super) reloads: Reloads,
}

/// One database.
struct Page {
    stats: DatabaseStats,
    at_period_start: Stats,
    last_used: Instant,
    /// Its pools, by user.
    users: BTreeMap<String, Use>,
}

impl Page {
    fn new(now: Instant) -> Self {
        let (stats, at_period_start, users) = Default::default();
        Self { stats, at_period_start, last_used: now, users }
    }
}

struct Use {
    last: Instant,
    /// A worker has named it in the present survey.
    is_live: bool,
}

impl Book {
    pub(super) fn enter(&mut self, now: Instant, route: &Route, stats: Option<&Stats>, is_live: bool) {
        // Strangers choose the names in look-ups and proofs, and could fill the book with them.
        if !route.is_for_clients() {
            return;
        }
        stats.inspect(|stats| self.totals.add(stats));
        let has_room = is_live || self.pools.max(self.pages.len()) < MAX_POOLS;
        if has_room && !self.pages.contains_key(&route.database) {
            self.pages.insert(route.database.clone(), Page::new(now));
        }
        let Some(page) = self.pages.get_mut(&route.database) else { return };
        page.last_used = now;
        stats.inspect(|stats| page.stats.total.add(stats));
        match page.users.get_mut(&route.user) {
            Some(known) => *known = Use { last: now, is_live: is_live || known.is_live },
            None if has_room => {
                page.users.insert(route.user.clone(), Use { last: now, is_live });
                self.pools += 1;
            }
            None => {}
        }
    }

    pub(super) fn count_console_login(&mut self) {
        let page = self.pages.entry(CONSOLE_DATABASE.into()).or_insert_with(|| Page::new(Instant::ORIGIN));
        page.stats.total.logins += 1;
        self.totals.logins += 1;
    }

    /// At the end of a survey, forgets what has not been used for too long.
    pub(super) fn tidy(&mut self, now: Instant, config: &Config) {
        let is_crowded = self.pools.max(self.pages.len()) > MAX_POOLS;
        let is_recent = |time, timeout: Option<Duration>| {
            !is_crowded && timeout.is_none_or(|timeout| now - time < timeout)
        };
        self.pages.retain(|name, page| {
            let is_live = page.users.values().any(|known| known.is_live);
            page.users.retain(|_, known| {
                std::mem::take(&mut known.is_live) || is_recent(known.last, config.pool_idle_timeout)
            });
            let is_served =
                config.entry(name).is_some() && is_recent(page.last_used, config.autodb_idle_timeout);
            is_live || is_served || config.databases.contains_key(name) || name == CONSOLE_DATABASE
        });
        self.pools = self.pages.values().map(|page| page.users.len()).sum();
    }

    pub(super) fn end_period(&mut self, now: Instant, is_logged: bool) {
        let (before, began) =
            self.closed.replace((self.totals.clone(), now)).unwrap_or((Stats::default(), Instant::ORIGIN));
        for Page { stats, at_period_start, .. } in self.pages.values_mut() {
            (stats.recent, stats.period) = (stats.total.since(at_period_start), now - began);
            at_period_start.clone_from(&stats.total);
        }
        if is_logged {
            log_period(&self.totals.since(&before), now - began);
        }
    }

    pub(super) fn observe(&mut self, mut seen: Observation) {
        if self.observations.len() >= MAX_OBSERVATIONS && !self.observations.contains_key(&seen) {
            (seen.database, seen.user, seen.application) = ("*".into(), "*".into(), "*".into());
        }
        if !self.observations.contains_key(&seen) {
            let Observation { database, user, application, feature } = &seen;
            tracing::info!(
                database,
                user,
                application,
                feature = feature.label(),
                "session state that would be {}",
                feature.fate()
            );
        }
        *self.observations.entry(seen).or_default() += 1;
    }

    pub(super) fn observations(&self) -> Vec<(Observation, u64)> {
        self.observations.iter().map(|(seen, &clients)| (seen.clone(), clients)).collect()
    }

    pub(super) fn record(&self) -> records::Statistics {
        let owned = |(label, count): (&str, u64)| (label.into(), count);
        records::Statistics {
            totals: self.totals.record(),
            databases: self
                .pages
                .iter()
                .map(|(name, page)| (name.clone(), page.stats.total.record()))
                .collect(),
            errors: self.errors.by_label().map(owned).collect(),
            cancels: self.cancels.by_label().map(owned).collect(),
        }
    }

    /// Counts on from where an older process stood, and begins a period.
    pub(super) fn restore(&mut self, now: Instant, record: records::Statistics) {
        self.totals = Stats::restore(record.totals);
        (self.errors, self.cancels) = (Errors::restore(&record.errors), Cancels::restore(&record.cancels));
        self.closed = Some((self.totals.clone(), now));
        for (name, work) in record.databases.into_iter().take(MAX_POOLS) {
            let mut page = Page { at_period_start: Stats::restore(work), ..Page::new(now) };
            page.stats.total.clone_from(&page.at_period_start);
            self.pages.insert(name, page);
        }
    }

    pub(super) fn count_reload(&mut self, has_succeeded: bool) {
        *if has_succeeded { &mut self.reloads.succeeded } else { &mut self.reloads.failed } += 1;
        self.reloads.has_last_failed = !has_succeeded;
    }

    pub(super) fn databases(&self) -> impl Iterator<Item = &str> {
        self.pages.keys().map(String::as_str)
    }

    pub(super) fn pools(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pages
            .iter()
            .flat_map(|(database, page)| page.users.keys().map(|user| (database.as_str(), user.as_str())))
    }

    pub(super) fn stats_of(&self, database: &str) -> Option<DatabaseStats> {
        self.pages.get(database).map(|page| page.stats.clone())
    }
}

/// In PgBouncer's words, which log analysers look for.
fn log_period(done: &Stats, period: Duration) {
    let rate = |count: u64| (count as f64 / period.as_secs_f64()) as u64;
    let mean = |times: &Histogram| times.micros.checked_div(times.count()).unwrap_or(0);
    tracing::info!(
        "stats: {} xacts/s, {} queries/s, {} client parses/s, {} server parses/s, {} binds/s, {} client logins/s, \
         in {} B/s, out {} B/s, xact {} us, query {} us, wait {} us",
        rate(done.transactions.count()),
        rate(done.queries.count()),
        rate(done.client_parses),
        rate(done.server_parses),
        rate(done.binds),
        rate(done.logins),
        rate(done.received_bytes),
        rate(done.sent_bytes),
        mean(&done.transactions),
        mean(&done.queries),
        mean(&done.waits),
    );
}
