//! The command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum, value_parser};

/// The client counts at which the targets are stated.
pub(crate) const TARGET_BUSY_CLIENTS: u32 = 64;
pub(crate) const TARGET_IDLE_CLIENTS: u32 = 10_000;
pub(crate) const TARGET_SKEW_CLIENTS: u32 = 40;

/// Linux has about 28,000 local ports for connections to one address.
const MAX_CLIENTS: i64 = 25_000;

/// Measures pgshoal beside other poolers. `make bench ARGS="..."` fills in the paths of those that it finds.
#[derive(Parser)]
pub(crate) struct Options {
    /// A release build of pgshoal
    #[arg(long, value_name = "PATH")]
    pub(crate) pgshoal: PathBuf,

    /// PgBouncer, or a script that execs it
    #[arg(long, value_name = "PATH")]
    pub(crate) pgbouncer: Option<PathBuf>,

    /// Odyssey, or a script that execs it
    #[arg(long, value_name = "PATH")]
    pub(crate) odyssey: Option<PathBuf>,

    /// Pgpool-II, or a script that execs it
    #[arg(long, value_name = "PATH")]
    pub(crate) pgpool: Option<PathBuf>,

    /// Where to write report.md and the charts
    #[arg(long, value_name = "FOLDER", default_value = "target/bench")]
    pub(crate) out: PathBuf,

    /// A quick look: 2 runs of 1 second, and only the ends of each sweep
    #[arg(long)]
    short: bool,

    /// Runs of each pooler for each measurement [default: 5]
    #[arg(long, value_parser = value_parser!(u32).range(1..=1000))]
    runs: Option<u32>,

    /// Length of a run, after its warm-up [default: 3]
    #[arg(long, value_parser = value_parser!(u32).range(1..=3600))]
    seconds: Option<u32>,

    /// pgbench clients, where the measurement names no number
    #[arg(long, default_value_t = TARGET_BUSY_CLIENTS, value_parser = value_parser!(u32).range(1..=MAX_CLIENTS))]
    pub(crate) clients: u32,

    /// Clients for the memory measurement
    #[arg(long, default_value_t = TARGET_IDLE_CLIENTS, value_parser = value_parser!(u32).range(1..=MAX_CLIENTS))]
    pub(crate) idle_clients: u32,

    /// Clients for the skewed load, over all four nodes
    #[arg(long, default_value_t = TARGET_SKEW_CLIENTS, value_parser = value_parser!(u32).range(15..=MAX_CLIENTS))]
    pub(crate) skew_clients: u32,

    /// Workers of pgshoal and Odyssey, where the measurement names no number. Each gets a core, as long as
    /// one is left for the load
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=1024))]
    pub(crate) workers: u32,

    /// Let the poolers share every core with PostgreSQL and the load
    #[arg(long)]
    pub(crate) no_pin: bool,

    /// Run the clients there, over ssh. It needs this machine's architecture, and pgbench
    #[arg(long, value_name = "[USER@]HOST")]
    pub(crate) load_host: Option<String>,

    /// Run a throwaway PostgreSQL there, over ssh. Its user `bench` has no password: use a private network
    #[arg(long, value_name = "[USER@]HOST")]
    pub(crate) database_host: Option<String>,

    /// Take only these measurements
    #[arg(long, value_delimiter = ',')]
    pub(crate) only: Vec<Measure>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Measure {
    /// CPU per transaction on a saturated core, beside a bare relay
    Saturated,
    /// CPU per simple query
    Cpu,
    /// CPU per execution of a prepared statement
    Prepared,
    /// CPU per simple query from clients with TLS
    Tls,
    /// CPU per simple query under `session_state = follow`, beside `off`
    State,
    /// Memory and CPU of idle clients
    Memory,
    /// SCRAM logins per CPU second
    Logins,
    /// Bytes of large results and COPY per CPU second
    Bulk,
    /// What further workers cost
    Workers,
    /// Throughput of four nodes, when one has 80% of the clients
    Skew,
    /// The longest pause over ten upgrades of pgshoal
    Upgrade,
    /// One PgBouncer, a fleet of them on one port, and pgshoal, at 8 to 256 clients
    Fleet,
    /// No pooler, Pgpool-II and pgshoal, on 5 million rows at 2 to 32 clients
    Pgpool,
    /// Writes from up to 600 clients with and without a pooler, and by the size of the pool
    Oversubscription,
}

impl Options {
    pub(crate) fn runs(&self) -> u32 {
        self.runs.unwrap_or(if self.short { 2 } else { 5 })
    }

    pub(crate) fn seconds(&self) -> u32 {
        self.seconds.unwrap_or(if self.short { 1 } else { 3 })
    }

    pub(crate) fn measures(&self, measure: Measure) -> bool {
        self.only.is_empty() || self.only.contains(&measure)
    }

    pub(crate) fn sweep(&self, points: &[u32]) -> Vec<u32> {
        match points {
            [first, .., last] if self.short => vec![*first, *last],
            all => all.to_vec(),
        }
    }

    /// Whether the run is of the kind that the targets are stated for.
    pub(crate) fn is_standard(&self) -> bool {
        let counts = (self.clients, self.idle_clients, self.skew_clients);
        counts == (TARGET_BUSY_CLIENTS, TARGET_IDLE_CLIENTS, TARGET_SKEW_CLIENTS)
            && self.workers == 1
            && !self.no_pin
    }
}
