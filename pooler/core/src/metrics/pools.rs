//! The gauges of each pool.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::FOLDED;
use super::databases::Databases;
use super::page::{Family, Page, Seconds};
use crate::census::{Census, PoolCounts, PoolRow};
use crate::config::{CONSOLE_DATABASE, PoolMode};
use crate::sql::Pin;

pub(super) const POOLS_MAX: usize = 1000;

/// By database and user.
type Counts<'a> = BTreeMap<(&'a str, &'a str), PoolCounts>;
type State = (&'static str, fn(&PoolCounts) -> u32);

const CLIENT_STATES: &[State] =
    &[("active", |pool| pool.clients_active), ("waiting", |pool| pool.clients_waiting)];

const SERVER_STATES: &[State] = &[
    ("login", |pool| pool.servers_login),
    ("idle", |pool| pool.servers_idle + pool.servers_used),
    ("active", |pool| pool.servers_active),
    ("maintenance", |pool| pool.servers_tested),
    ("cancelling", |pool| pool.servers_being_cancelled),
    ("closing", |pool| pool.servers_closing),
];

const CANCEL_STATES: &[State] =
    &[("waiting", |pool| pool.cancels_waiting), ("sent", |pool| pool.cancels_sent)];

#[derive(Default)]
pub(super) struct Pools {
    labelled: BTreeSet<(String, String)>,
}

impl Pools {
    /// Returns how many pools are folded.
    pub(super) fn write(&mut self, page: &mut Page, census: &Census, databases: &Databases) -> usize {
        let (labelled, folded) = self.relabel(census, databases);
        let mut counts = Counts::new();
        for row in &labelled {
            counts.insert((&row.database, &row.user), row.counts.clone());
        }
        for row in &folded {
            counts.entry((databases.label(&row.database), FOLDED)).or_default().add(&row.counts);
        }
        write_counts(page, &counts);
        write_session_state(page, &counts);
        write_settings(page, &labelled);
        folded.len()
    }

    /// Parts the pools into those with a label and the rest. A pool keeps its label while it is listed.
    fn relabel<'a>(
        &mut self,
        census: &'a Census,
        databases: &Databases,
    ) -> (Vec<&'a PoolRow>, Vec<&'a PoolRow>) {
        let key = |row: &PoolRow| (row.database.clone(), row.user.clone());
        let (mut labelled, mut folded): (Vec<_>, Vec<_>) = (census.pools.iter())
            .filter(|row| row.database != CONSOLE_DATABASE)
            .partition(|row| databases.label(&row.database) != FOLDED && row.user != FOLDED);
        labelled.sort_by_cached_key(|row| !self.labelled.contains(&key(row)));
        folded.extend(labelled.drain(labelled.len().min(POOLS_MAX)..));
        self.labelled = labelled.iter().map(|row| key(row)).collect();
        (labelled, folded)
    }
}

fn write_counts(page: &mut Page, counts: &Counts) {
    let by_state = |mut family: Family, states: &[State]| {
        for (&(database, user), pool) in counts {
            for (state, of) in states {
                family.sample(&[("database", database), ("user", user), ("state", state)], of(pool));
            }
        }
    };
    by_state(page.gauge("pgshoal_pool_clients", "Clients of a pool."), CLIENT_STATES);
    by_state(page.gauge("pgshoal_pool_servers", "Server connections of a pool."), SERVER_STATES);
    by_state(page.gauge("pgshoal_pool_cancels", "Cancel requests on their way to a server."), CANCEL_STATES);

    let mut age = |name, help, of: fn(&PoolCounts) -> Duration| {
        let mut family = page.gauge(name, help);
        for (&(database, user), pool) in counts {
            family.sample(&[("database", database), ("user", user)], Seconds(of(pool)));
        }
    };
    age("pgshoal_pool_oldest_wait_seconds", "How long the first in the queue has waited.", |pool| {
        pool.oldest_wait
    });
    age(
        "pgshoal_pool_oldest_checkout_seconds",
        "How long the oldest transaction has held its server.",
        |pool| pool.oldest_checkout,
    );
}

fn write_session_state(page: &mut Page, counts: &Counts) {
    let mut each = |name, help, of: fn(&PoolCounts) -> u32| {
        let mut family = page.gauge(name, help);
        for (&(database, user), pool) in counts {
            family.sample(&[("database", database), ("user", user)], of(pool));
        }
    };
    each("pgshoal_pool_pinned_servers", "Servers that are pinned to their clients.", |pool| {
        pool.servers_pinned
    });
    each("pgshoal_pool_listeners", "Clients that listen through the shared connection.", |pool| {
        pool.listeners
    });

    let mut family = page.gauge("pgshoal_pin_reasons", "Pinned servers, under each of their reasons.");
    for pin in Pin::ALL {
        let count: u32 = counts.values().map(|pool| pool.pins[pin as usize]).sum();
        family.sample(&[("reason", pin.label())], count);
    }
}

fn write_settings(page: &mut Page, pools: &[&PoolRow]) {
    let mut sizes = page.gauge("pgshoal_pool_max_servers", "The size of a pool, without its reserve.");
    for row in pools.iter().filter(|row| row.size > 0) {
        sizes.sample(&[("database", &row.database), ("user", &row.user)], row.size);
    }
    let mut modes = page.gauge("pgshoal_pool_info", "Always 1.");
    for row in pools {
        let mode = match row.mode {
            PoolMode::Session => "session",
            PoolMode::Transaction => "transaction",
            PoolMode::Statement => "statement",
        };
        modes.sample(&[("database", &row.database), ("user", &row.user), ("mode", mode)], 1);
    }
}
