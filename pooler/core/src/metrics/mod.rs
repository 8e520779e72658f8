//! A census in Prometheus's text format. Users rely on every name and label: `docs/monitoring.md` lists them.

mod databases;
mod fleet;
mod hosts;
mod page;
mod pools;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use self::databases::Databases;
use self::page::{Page, Seconds};
use self::pools::Pools;
use crate::census::{Census, LingeringRow, WorkerRow};
use crate::config::CONSOLE_DATABASE;

/// Stands for all the databases or users that have no label of their own.
const FOLDED: &str = "*";
const LIMITS_MAX: usize = 1000;

/// Remembers which names have a label, so that labels stay put and counters only grow.
#[derive(Default)]
pub struct Exporter {
    databases: Databases,
    pools: Pools,
}

impl Exporter {
    /// Each census must be later than the one before.
    pub fn render(&mut self, census: &Census) -> String {
        let mut page = Page::default();
        write_node(&mut page, census);
        write_events(&mut page, census);
        write_lingering(&mut page, &census.lingering);
        write_workers(&mut page, &census.workers);
        let limits = write_limits(&mut page, census) + fleet::write(&mut page, census);
        let databases = self.databases.write(&mut page, census);
        let pools = self.pools.write(&mut page, census, &self.databases);

        let watches = hosts::write(&mut page, census);

        let mut unlabelled =
            page.gauge("pgshoal_unlabelled", "Names in use that have no series of their own.");
        for (kind, count) in [("database", databases), ("pool", pools), ("limit", limits), ("watch", watches)]
        {
            unlabelled.sample(&[("kind", kind)], count);
        }
        page.into_text()
    }
}

fn write_node(page: &mut Page, census: &Census) {
    let config = &census.config;
    let sum = |of: fn(&WorkerRow) -> u32| census.workers.iter().map(of).sum::<u32>();
    page.gauge("pgshoal_build_info", "Always 1.").sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    page.gauge("process_start_time_seconds", "When the process started, since 1970.")
        .only(Seconds(config.process.origin + config.process.started));
    page.gauge("pgshoal_paused", "1 while the whole node is paused.").only(u8::from(census.is_paused));
    page.gauge("pgshoal_shutting_down", "1 once a shutdown has begun.")
        .only(u8::from(census.is_shutting_down));
    page.gauge("pgshoal_clients", "Clients that have logged in.").only(sum(|worker| worker.clients));
    page.gauge("pgshoal_max_clients", "The setting max_client_conn.").only(config.max_client_conn);
    page.gauge("pgshoal_unfinished_logins", "Connections that are logging in.")
        .only(sum(|worker| worker.logins));
    page.gauge("pgshoal_prepared_bytes", "Memory of prepared statements.").only(census.prepared_bytes);
    page.gauge("pgshoal_max_prepared_bytes", "The setting max_prepared_bytes.")
        .only(config.max_prepared_bytes);
}

fn write_events(page: &mut Page, census: &Census) {
    let mut errors =
        page.counter("pgshoal_errors_total", "Clients refused or closed, and failed connects to servers.");
    census.errors.by_label().for_each(|(cause, count)| errors.sample(&[("cause", cause)], count));

    let mut cancels = page.counter("pgshoal_cancels_total", "Cancel requests.");
    census.cancels.by_label().for_each(|(outcome, count)| cancels.sample(&[("outcome", outcome)], count));

    let mut reloads = page.counter("pgshoal_reloads_total", "Attempts to change the configuration.");
    reloads.sample(&[("outcome", "succeeded")], census.reloads.succeeded);
    reloads.sample(&[("outcome", "failed")], census.reloads.failed);
    page.gauge(
        "pgshoal_last_reload_successful",
        "0 if the latest attempt to change the configuration failed.",
    )
    .only(u8::from(!census.reloads.has_last_failed));
}

fn write_lingering(page: &mut Page, processes: &[LingeringRow]) {
    page.gauge("pgshoal_lingering_processes", "Earlier processes that still hold or relay connections.")
        .only(processes.len());
    let sum = |of: fn(&LingeringRow) -> u32| processes.iter().map(of).sum::<u32>();
    let mut connections = page.gauge("pgshoal_lingering_connections", "What those processes hold or relay.");
    connections.sample(&[("kind", "client")], sum(|process| process.clients));
    connections.sample(&[("kind", "server")], sum(|process| process.servers));
    connections.sample(&[("kind", "relayed")], sum(|process| process.relays));
}

fn write_workers(page: &mut Page, workers: &[WorkerRow]) {
    page.gauge("pgshoal_workers", "Threads that serve connections.").only(workers.len());
    let each = |mut family: page::Family, value: fn(&WorkerRow) -> u64| {
        for (id, worker) in workers.iter().enumerate() {
            family.sample(&[("worker", &id.to_string())], value(worker));
        }
    };
    each(page.gauge("pgshoal_worker_clients", "Clients of a worker."), |worker| worker.clients.into());
    each(page.gauge("pgshoal_worker_servers", "Server connections of a worker."), |worker| {
        worker.servers.into()
    });
    each(
        page.counter("pgshoal_worker_transactions_total", "Transactions that a worker relayed."),
        |worker| worker.transactions,
    );
    each(
        page.counter("pgshoal_worker_server_moves_total", "Server connections moved to a worker."),
        |worker| worker.servers_moved_in,
    );
}

/// Limits cannot be added up, so the fullest are written. Returns how many were not.
fn write_limits(page: &mut Page, census: &Census) -> usize {
    let config = &census.config;
    let on_servers =
        census.limits.iter().map(|row| ((row.setting, row.name.as_str()), (row.in_use, row.max)));
    let of_databases = census.databases.iter().filter(|row| row.name != CONSOLE_DATABASE).map(|row| {
        let max = config.max_clients_of_database(&row.name);
        (("max_db_client_connections", row.name.as_str()), (row.clients, max))
    });
    let of_users = census.users.iter().map(|row| {
        let max = config.max_clients_of_user(&row.name);
        (("max_user_client_connections", row.name.as_str()), (row.clients, max))
    });
    let limits: BTreeMap<_, _> = on_servers.chain(of_databases).chain(of_users).collect();
    let mut limits: Vec<_> = limits.into_iter().filter(|&(_, (_, max))| max > 0).collect();
    limits.sort_by_key(|&(_, (in_use, max))| Reverse((u64::from(in_use) << 32) / u64::from(max)));
    let left_out = limits.len().saturating_sub(LIMITS_MAX);
    limits.truncate(LIMITS_MAX);

    let mut family = page.gauge("pgshoal_limit_connections", "Connections that count against a limit.");
    for &((setting, name), (in_use, _)) in &limits {
        family.sample(&[("setting", setting), ("name", name)], in_use);
    }
    let mut family = page.gauge("pgshoal_limit_max_connections", "The value of that limit.");
    for &((setting, name), (_, max)) in &limits {
        family.sample(&[("setting", setting), ("name", name)], max);
    }
    left_out
}
