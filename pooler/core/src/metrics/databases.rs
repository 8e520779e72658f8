//! The series of each database.
//!
//! Clients choose the names under `*`, and the node forgets them again. So a series is not a copy of the node's
//! counter: it adds up what its database has done from one census to the next while it had the label, and the
//! folded series adds up the rest. None falls, and together they grow as the node's totals do.

use std::collections::BTreeMap;

use super::FOLDED;
use super::page::{Family, Page};
use crate::census::{Census, DatabaseRow, Histogram, Stats};
use crate::config::CONSOLE_DATABASE;

/// For the entries of `[databases]`, and as many again for names under `*`, which thus crowd out no entry.
pub(super) const DATABASES_MAX: usize = 250;

#[derive(Default)]
pub(super) struct Databases {
    labelled: BTreeMap<String, Stats>,
    folded: Stats,
    /// The node's counters at the last census.
    last: BTreeMap<String, Stats>,
    last_totals: Stats,
}

impl Databases {
    pub(super) fn label<'a>(&self, database: &'a str) -> &'a str {
        if self.labelled.contains_key(database) { database } else { FOLDED }
    }

    /// Returns how many databases are folded.
    pub(super) fn write(&mut self, page: &mut Page, census: &Census) -> usize {
        self.relabel(census);
        self.add_growth(census);
        self.write_histograms(page);
        self.write_counters(page);
        let each = |mut family: Family, is_so: fn(&DatabaseRow) -> bool| {
            let mut counts = BTreeMap::new();
            rows(census)
                .for_each(|row| *counts.entry(self.label(&row.name)).or_insert(0) += u32::from(is_so(row)));
            counts.into_iter().for_each(|(database, count)| family.sample(&[("database", database)], count));
        };
        each(page.gauge("pgshoal_database_paused", "1 while it is paused by name."), |row| row.is_paused);
        each(page.gauge("pgshoal_database_disabled", "1 while it refuses new clients."), |row| {
            row.is_disabled
        });
        rows(census).count() - self.labelled.len()
    }

    /// A name keeps its label for as long as the node knows it, unless a reload leaves no room.
    fn relabel(&mut self, census: &Census) {
        let mut earlier = std::mem::take(&mut self.labelled);
        let has_entry = |row: &DatabaseRow| census.config.databases.contains_key(&row.name);
        for of_entries in [true, false] {
            let mut candidates: Vec<_> = rows(census)
                .filter(|row| has_entry(row) == of_entries && row.name != FOLDED)
                // A name that no login has succeeded with may be anybody's guess.
                .filter(|row| of_entries || earlier.contains_key(&row.name) || has_had_client(row))
                .collect();
            candidates.sort_by_key(|row| (!earlier.contains_key(&row.name), !has_had_client(row)));
            for row in candidates.into_iter().take(DATABASES_MAX) {
                self.labelled.insert(row.name.clone(), earlier.remove(&row.name).unwrap_or_default());
            }
        }
    }

    fn add_growth(&mut self, census: &Census) {
        let last = std::mem::take(&mut self.last);
        let mut accounted = self.last_totals.clone();
        for row in &census.databases {
            let Some(now) = row.stats.as_ref().map(|stats| &stats.total) else { continue };
            // If a counter has fallen, the database was forgotten and has begun anew.
            let growth =
                last.get(&row.name).and_then(|last| growth(last, now)).unwrap_or_else(|| now.clone());
            if let Some(series) = self.labelled.get_mut(&row.name) {
                series.add(&growth);
                accounted.add(&growth);
            } else if row.name == CONSOLE_DATABASE {
                accounted.add(&growth);
            }
            self.last.insert(row.name.clone(), now.clone());
        }
        self.folded.add(&growth(&accounted, &census.totals).unwrap_or_default());
        self.last_totals = census.totals.clone();
    }

    fn series(&self) -> impl Iterator<Item = (&str, &Stats)> {
        self.labelled.iter().map(|(name, stats)| (name.as_str(), stats)).chain([(FOLDED, &self.folded)])
    }

    fn write_histograms(&self, page: &mut Page) {
        let each = |mut family: Family, of: fn(&Stats) -> &Histogram| {
            self.series().for_each(|(name, stats)| family.distribution(("database", name), of(stats)));
        };
        let family = page.histogram("pgshoal_wait_duration_seconds", "From a request until it had a server.");
        each(family, |stats| &stats.waits);
        let family = page.histogram("pgshoal_transaction_duration_seconds", "How long transactions took.");
        each(family, |stats| &stats.transactions);
        let family = page.histogram("pgshoal_query_duration_seconds", "How long queries took.");
        each(family, |stats| &stats.queries);
    }

    fn write_counters(&self, page: &mut Page) {
        let mut each = |name, help, of: fn(&Stats) -> u64| {
            let mut family = page.counter(name, help);
            self.series().for_each(|(name, stats)| family.sample(&[("database", name)], of(stats)));
        };
        each("pgshoal_logins_total", "Logins of clients that succeeded.", |stats| stats.logins);
        each("pgshoal_received_bytes_total", "Bytes from clients.", |stats| stats.received_bytes);
        each("pgshoal_sent_bytes_total", "Bytes to clients.", |stats| stats.sent_bytes);
        each("pgshoal_client_parses_total", "Statements that clients prepared.", |stats| stats.client_parses);
        each("pgshoal_server_parses_total", "Statements prepared on servers.", |stats| stats.server_parses);
        each("pgshoal_binds_total", "Uses of prepared statements.", |stats| stats.binds);
        each("pgshoal_probes_total", "Times that a server was asked for a client's state.", |stats| {
            stats.probes
        });
        each("pgshoal_failed_probes_total", "Probes that gave no answer.", |stats| stats.failed_probes);
        each("pgshoal_pins_total", "Times that a client was pinned to its server.", |stats| stats.pins);
        each("pgshoal_pin_refusals_total", "Requests refused for their session state.", |stats| {
            stats.pin_refusals
        });
    }
}

fn rows(census: &Census) -> impl Iterator<Item = &DatabaseRow> {
    census.databases.iter().filter(|row| row.name != CONSOLE_DATABASE)
}

fn has_had_client(row: &DatabaseRow) -> bool {
    row.stats.as_ref().is_some_and(|stats| stats.total.logins > 0)
}

/// `None` if any counter has fallen.
fn growth(earlier: &Stats, later: &Stats) -> Option<Stats> {
    counters(earlier)
        .zip(counters(later))
        .all(|(earlier, later)| earlier <= later)
        .then(|| later.since(earlier))
}

fn counters(stats: &Stats) -> impl Iterator<Item = u64> {
    let Stats {
        waits,
        transactions,
        queries,
        received_bytes,
        sent_bytes,
        client_parses,
        server_parses,
        binds,
        logins,
        probes,
        failed_probes,
        pins,
        pin_refusals,
    } = stats;
    let histograms = [waits, transactions, queries].into_iter();
    histograms.flat_map(|histogram| histogram.buckets.into_iter().chain([histogram.micros])).chain([
        *received_bytes,
        *sent_bytes,
        *client_parses,
        *server_parses,
        *binds,
        *logins,
        *probes,
        *failed_probes,
        *pins,
        *pin_refusals,
    ])
}
