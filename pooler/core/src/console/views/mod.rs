//! The tables of `SHOW`. Those that PgBouncer has too keep its columns, in its order and with its types.

mod fleet;
mod hosts;
mod lingering;
mod pools;
mod sockets;
mod stats;

use super::PGBOUNCER_VERSION;
use super::table::Type::{Int4, Int8, Numeric, Text};
use super::table::{Cell, Column, Heading, cells, headings};
use crate::census::{Census, HostRow, Listing, Observation, SocketRow, WorkerRow};
use crate::config::Config;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum View {
    ActiveSockets,
    Budget,
    Checkouts,
    Clients,
    Config,
    Databases,
    DnsHosts,
    DnsZones,
    Hosts,
    Lingering,
    Lists,
    Mem,
    /// One of PostgreSQL's that drivers ask for, and its value.
    Parameter(&'static str, &'static str),
    PeerPools,
    Peers,
    Pools,
    Ports,
    Servers,
    SessionState,
    Sockets,
    State,
    Stats,
    StatsAverages,
    StatsTotals,
    Totals,
    Users,
    Version,
    Workers,
}

pub(super) const TABLES: [(&str, View); 27] = [
    ("active_sockets", View::ActiveSockets),
    ("budget", View::Budget),
    ("checkouts", View::Checkouts),
    ("clients", View::Clients),
    ("config", View::Config),
    ("databases", View::Databases),
    ("dns_hosts", View::DnsHosts),
    ("dns_zones", View::DnsZones),
    ("hosts", View::Hosts),
    ("lingering", View::Lingering),
    ("lists", View::Lists),
    ("mem", View::Mem),
    ("peer_pools", View::PeerPools),
    ("peers", View::Peers),
    ("pools", View::Pools),
    ("ports", View::Ports),
    ("servers", View::Servers),
    ("session_state", View::SessionState),
    ("sockets", View::Sockets),
    ("state", View::State),
    ("stats", View::Stats),
    ("stats_averages", View::StatsAverages),
    ("stats_totals", View::StatsTotals),
    ("totals", View::Totals),
    ("users", View::Users),
    ("version", View::Version),
    ("workers", View::Workers),
];

const PARAMETERS: [(&str, &str); 6] = [
    ("client_encoding", "UTF-8"),
    ("datestyle", "ISO"),
    ("default_transaction_isolation", "read committed"),
    ("extra_float_digits", "2"),
    ("standard_conforming_strings", "on"),
    ("timezone", "GMT"),
];

/// What the rows of a view are made from.
pub(super) enum Source {
    Config,
    Census,
    Listing(Listing),
}

type Rows = Vec<Vec<Cell>>;

impl View {
    /// `wanted` is in lower case.
    pub(super) fn named(wanted: &str) -> Option<Self> {
        let parameters = PARAMETERS.map(|(name, value)| (name, Self::Parameter(name, value)));
        TABLES.into_iter().chain(parameters).find(|&(name, _)| name == wanted).map(|(_, view)| view)
    }

    pub(super) fn source(self) -> Source {
        match self {
            Self::Config
            | Self::DnsZones
            | Self::Parameter(..)
            | Self::Peers
            | Self::Ports
            | Self::Version => Source::Config,
            Self::ActiveSockets | Self::Sockets => Source::Listing(Listing::Sockets),
            Self::Checkouts => Source::Listing(Listing::Checkouts),
            Self::Clients => Source::Listing(Listing::Clients),
            Self::Servers => Source::Listing(Listing::Servers),
            _ => Source::Census,
        }
    }

    pub(super) fn headings(self) -> Vec<Heading> {
        match self {
            Self::ActiveSockets | Self::Checkouts | Self::Clients | Self::Servers | Self::Sockets => {
                headings(&sockets::columns(self))
            }
            Self::Budget => fleet::BUDGET.into(),
            Self::Config => vec![("key", Text), ("value", Text), ("default", Text), ("changeable", Text)],
            Self::Databases => headings(pools::DATABASES),
            Self::DnsHosts => headings(HOSTS),
            Self::DnsZones => vec![("zonename", Text), ("serial", Int8), ("count", Int4)],
            Self::Hosts => headings(hosts::HOSTS),
            Self::Lingering => headings(lingering::COLUMNS),
            Self::Lists => vec![("list", Text), ("items", Int4)],
            Self::Mem => {
                vec![("name", Text), ("size", Int4), ("used", Int4), ("free", Int4), ("memtotal", Int4)]
            }
            Self::Parameter(name, _) => vec![(name, Text)],
            Self::PeerPools => headings(fleet::PEER_POOLS),
            Self::Peers => headings(fleet::PEERS),
            Self::Pools => headings(pools::POOLS),
            Self::Ports => headings(pools::PORTS),
            Self::SessionState => headings(OBSERVATIONS),
            Self::State => vec![("key", Text), ("value", Text)],
            Self::Stats | Self::StatsAverages | Self::StatsTotals => stats::headings(self),
            Self::Totals => vec![("name", Text), ("value", Numeric)],
            Self::Users => headings(pools::USERS),
            Self::Version => vec![("version", Text)],
            Self::Workers => headings(WORKERS),
        }
    }

    pub(super) fn rows_of_config(self, config: &Config) -> Rows {
        match self {
            Self::Config => (config.settings())
                .map(|row| {
                    vec![row.key.into(), row.value.into(), row.default.into(), yes_or_no(row.changeable)]
                })
                .collect(),
            Self::Parameter(_, value) => vec![vec![value.into()]],
            Self::Version => {
                vec![vec![
                    format!("PgBouncer {PGBOUNCER_VERSION} (pgshoal {})", env!("CARGO_PKG_VERSION")).into(),
                ]]
            }
            Self::Peers => rows(fleet::PEERS, &fleet::peers(config), config),
            Self::Ports => rows(pools::PORTS, &config.listen_ports().collect::<Vec<_>>(), config),
            // No zone is watched.
            Self::DnsZones => Vec::new(),
            _ => unreachable!("it has another source"),
        }
    }

    pub(super) fn rows_of_census(self, census: &Census) -> Rows {
        let config = &*census.config;
        match self {
            Self::Budget => fleet::budget(census),
            Self::Databases => rows(pools::DATABASES, &census.databases, config),
            Self::DnsHosts => rows(HOSTS, &census.hosts, config),
            Self::Hosts => hosts::rows(census),
            Self::Lingering => rows(lingering::COLUMNS, &census.lingering, config),
            Self::Lists => lists(census),
            Self::Mem => memory(census),
            Self::PeerPools => rows(fleet::PEER_POOLS, &fleet::peer_pools(census), config),
            Self::Pools => rows(pools::POOLS, &census.pools, config),
            Self::SessionState => rows(OBSERVATIONS, &census.observations, config),
            Self::State => vec![
                vec!["active".into(), yes_or_no(!census.is_paused)],
                vec!["paused".into(), yes_or_no(census.is_paused)],
            ],
            Self::Stats | Self::StatsAverages | Self::StatsTotals => stats::by_database(self, census),
            Self::Totals => stats::totals(census),
            Self::Users => rows(pools::USERS, &pools::users(census), config),
            Self::Workers => {
                rows(WORKERS, &census.workers.iter().cloned().enumerate().collect::<Vec<_>>(), config)
            }
            _ => unreachable!("it has another source"),
        }
    }

    pub(super) fn rows_of_sockets(self, found: Vec<SocketRow>, config: &Config) -> Rows {
        rows(&sockets::columns(self), &sockets::arrange(self, found), config)
    }
}

fn rows<R>(columns: &[Column<R>], rows: &[R], config: &Config) -> Rows {
    rows.iter().map(|row| cells(columns, row, config)).collect()
}

fn yes_or_no(is_so: bool) -> Cell {
    if is_so { "yes" } else { "no" }.into()
}

const WORKERS: &[Column<(usize, WorkerRow)>] = &[
    Column("worker", Int4, |(id, _), _| (*id).into()),
    Column("clients", Int4, |(_, worker), _| worker.clients.into()),
    Column("clients_waiting", Int4, |(_, worker), _| worker.clients_waiting.into()),
    Column("logins", Int4, |(_, worker), _| worker.logins.into()),
    Column("servers", Int4, |(_, worker), _| worker.servers.into()),
    Column("servers_active", Int4, |(_, worker), _| worker.servers_active.into()),
    Column("total_xact_count", Int8, |(_, worker), _| worker.transactions.into()),
    Column("servers_moved_in", Int8, |(_, worker), _| worker.servers_moved_in.into()),
    Column("servers_moved_out", Int8, |(_, worker), _| worker.servers_moved_out.into()),
];

const OBSERVATIONS: &[Column<(Observation, u64)>] = &[
    Column("database", Text, |(seen, _), _| seen.database.as_str().into()),
    Column("user", Text, |(seen, _), _| seen.user.as_str().into()),
    Column("application_name", Text, |(seen, _), _| seen.application.as_str().into()),
    Column("feature", Text, |(seen, _), _| seen.feature.label().into()),
    Column("would_be", Text, |(seen, _), _| seen.feature.fate().into()),
    Column("clients", Int8, |&(_, clients), _| clients.into()),
];

const HOSTS: &[Column<HostRow>] = &[
    Column("hostname", Text, |host, _| host.name.as_str().into()),
    Column("ttl", Int8, |host, _| host.ttl.as_secs().into()),
    // PgBouncer writes each with port 0.
    Column("addrs", Text, |host, _| {
        let with_port = |ip: &String| if ip.contains(':') { format!("[{ip}]:0") } else { format!("{ip}:0") };
        host.addresses.iter().map(with_port).collect::<Vec<_>>().join(",").into()
    }),
];

fn over_workers(census: &Census, count: fn(&WorkerRow) -> u32) -> usize {
    census.workers.iter().map(|worker| count(worker) as usize).sum()
}

fn free_slots(census: &Census) -> usize {
    over_workers(census, |worker| worker.slots.saturating_sub(worker.slots_used))
}

/// Clients and servers share one table, whose free places count as those of clients.
fn lists(census: &Census) -> Rows {
    [
        ("databases", census.databases.len()),
        ("users", pools::users(census).len()),
        ("peers", census.config.peers.len()),
        ("pools", census.pools.len()),
        ("peer_pools", census.config.peers.len()),
        ("free_clients", free_slots(census)),
        ("used_clients", over_workers(census, |worker| worker.clients + worker.logins)),
        ("login_clients", over_workers(census, |worker| worker.logins)),
        ("free_servers", 0),
        ("used_servers", over_workers(census, |worker| worker.servers)),
        ("dns_names", census.hosts.len()),
        ("dns_zones", 0),
        ("dns_queries", census.hosts.iter().filter(|host| host.is_pending).count()),
        ("dns_pending", 0),
    ]
    .map(|(list, items)| vec![list.into(), items.into()])
    .into()
}

fn memory(census: &Census) -> Rows {
    let slot_bytes = census.workers.first().map_or(0, |worker| worker.slot_bytes as usize);
    [
        (
            "connection_cache",
            slot_bytes,
            over_workers(census, |worker| worker.slots_used),
            free_slots(census),
        ),
        ("prepared_statement_bytes", 1, census.prepared_bytes, 0),
    ]
    // A free place in the table holds no connection's memory.
    .map(|(name, size, used, free)| {
        vec![name.into(), size.into(), used.into(), free.into(), (size * used).into()]
    })
    .into()
}
