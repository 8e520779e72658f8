//! The command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum, value_parser};

/// The client counts at which the targets are stated.
pub(crate) const TARGET_BUSY_CLIENTS: u32 = 64;
pub(crate) const TARGET_IDLE_CLIENTS: u32 = 10_000;
pub(crate) const TARGET_SKEW_CLIENTS: u32 = 40;

/// Linux has about 28,000 local ports for connections to one address.
const MAX_CLIENTS: i64 = 25_000;

/// Measures pgshoal beside PgBouncer. `make bench ARGS="..."` fills in the two paths.
#[derive(Parser)]
pub(crate) struct Options {
    /// A release build of pgshoal
    #[arg(long, value_name = "PATH")]
    pub(crate) pgshoal: PathBuf,

    /// PgBouncer, or a script that execs it
    #[arg(long, value_name = "PATH", default_value = "pgbouncer")]
    pub(crate) pgbouncer: PathBuf,

    /// A quick look: 2 runs of 2 seconds
    #[arg(long)]
    short: bool,

    /// Runs of each pooler for each measurement [default: 5]
    #[arg(long, value_parser = value_parser!(u32).range(1..=1000))]
    runs: Option<u32>,

    /// Length of a pgbench run [default: 10]
    #[arg(long, value_parser = value_parser!(u32).range(1..=3600))]
    seconds: Option<u32>,

    /// pgbench clients
    #[arg(long, default_value_t = TARGET_BUSY_CLIENTS, value_parser = value_parser!(u32).range(1..=MAX_CLIENTS))]
    pub(crate) clients: u32,

    /// Clients for the memory measurement
    #[arg(long, default_value_t = TARGET_IDLE_CLIENTS, value_parser = value_parser!(u32).range(1..=MAX_CLIENTS))]
    pub(crate) idle_clients: u32,

    /// Clients for the skewed load, over all four nodes
    #[arg(long, default_value_t = TARGET_SKEW_CLIENTS, value_parser = value_parser!(u32).range(15..=MAX_CLIENTS))]
    pub(crate) skew_clients: u32,

    /// pgshoal's workers. Each gets a core, as long as one is left for the load
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=1024))]
    pub(crate) workers: u32,

    /// Let the poolers share every core with PostgreSQL and pgbench
    #[arg(long)]
    pub(crate) no_pin: bool,

    /// Take only this measurement
    #[arg(long)]
    pub(crate) only: Option<Measure>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Measure {
    /// CPU per simple query
    Cpu,
    /// CPU per execution of a prepared statement
    Prepared,
    /// CPU per simple query under `session_state = follow`, beside `off`
    State,
    /// Memory per idle client
    Memory,
    /// Throughput of four nodes, when one has 80% of the clients
    Skew,
    /// The longest pause over ten upgrades of pgshoal. It is taken only if it is named
    Upgrade,
}

impl Options {
    pub(crate) fn runs(&self) -> u32 {
        self.runs.unwrap_or(if self.short { 2 } else { 5 })
    }

    pub(crate) fn seconds(&self) -> u32 {
        self.seconds.unwrap_or(if self.short { 2 } else { 10 })
    }

    pub(crate) fn measures(&self, measure: Measure) -> bool {
        self.only.is_none_or(|only| only == measure)
    }

    pub(crate) fn most_clients(&self) -> u32 {
        let counts = [(Measure::Memory, self.idle_clients), (Measure::Skew, self.skew_clients)];
        let taken = counts.into_iter().filter(|&(measure, _)| self.measures(measure));
        taken.fold(self.clients, |most, (_, count)| most.max(count))
    }
}
