//! What every measurement shares: the hosts, the database and the contenders.

use std::cell::Cell;
use std::net::SocketAddr;

use pgshoal_tests::{Address, Certificate, Client};

use crate::contender::{Contender, Kind, Running};
use crate::host::{Host, Player};
use crate::machine::{self, Placement};
use crate::options::{Measure, Options};
use crate::roles::{self, Outcome};
use crate::usage::{Spent, Usage};

/// The relay has two for each of 4,096 clients.
const DESCRIPTORS: u32 = 8_400;
/// For the servers, the pool, the logs and the standard streams.
const SPARE_DESCRIPTORS: u32 = 400;

pub(crate) struct Stage {
    pub(crate) options: Options,
    pub(crate) pgshoal: Contender,
    others: Vec<Contender>,
    pub(crate) cpus: Vec<usize>,
    pub(crate) authority: Certificate,
    pub(crate) certificate: Certificate,
    pub(crate) postgres: SocketAddr,
    /// Of pgbench's tables.
    scale: Cell<u32>,
    postgres_player: Player,
    pub(crate) load_host: Host,
    pub(crate) database_host: Host,
}

/// What a load did, and what that cost the pooler.
pub(crate) struct Run {
    pub(crate) outcome: Outcome,
    pub(crate) spent: Spent,
}

impl Run {
    pub(crate) fn microseconds(&self) -> f64 {
        self.spent.seconds * 1e6 / self.outcome.transactions
    }

    pub(crate) fn user_microseconds(&self) -> f64 {
        self.microseconds() * self.spent.user_share
    }

    pub(crate) fn busy_percent(&self) -> f64 {
        100.0 * self.spent.seconds / self.outcome.seconds
    }

    pub(crate) fn per_second(&self) -> f64 {
        self.outcome.per_second()
    }
}

impl Stage {
    pub(crate) fn set(options: Options) -> Result<Self, String> {
        let pgshoal = Contender::find(Kind::Pgshoal, &options.pgshoal)?.with_workers(options.workers);
        let paths = [
            (Kind::Pgbouncer, &options.pgbouncer),
            (Kind::Odyssey, &options.odyssey),
            (Kind::Pgpool, &options.pgpool),
        ];
        let others = paths.into_iter().filter_map(|(kind, path)| Some(Contender::find(kind, path.as_ref()?)));
        let others = others.collect::<Result<_, _>>()?;
        let idle_clients = if options.measures(Measure::Memory) { options.idle_clients } else { 0 };
        let most_clients = options.clients.max(options.skew_clients).max(idle_clients);
        machine::allow_descriptors(DESCRIPTORS.max(most_clients + SPARE_DESCRIPTORS))?;
        let cpus = machine::allowed_cpus();
        if cpus.len() < 2 && !options.no_pin {
            return Err("pinning needs two CPUs: use --no-pin to measure on one".to_owned());
        }
        let load_host = Host::reach(options.load_host.as_deref())?;
        let database_host = Host::reach(options.database_host.as_deref())?;
        if load_host.is_remote() && !database_host.is_remote() {
            return Err("--load-host needs --database-host, which may be the same".to_owned());
        }
        let mut player = database_host.start(&["postgres", &database_host.address.to_string()]);
        let authority = Certificate::authority("bench");
        Ok(Self {
            options,
            pgshoal,
            others,
            cpus,
            certificate: authority.issue_for_localhost(),
            authority,
            postgres: player.line().parse().expect("PostgreSQL's address"),
            scale: Cell::new(0),
            postgres_player: player,
            load_host,
            database_host,
        })
    }

    pub(crate) fn describe(&self) -> String {
        let versions: Vec<_> =
            [&self.pgshoal].into_iter().chain(&self.others).map(Contender::version).collect();
        let Options { load_host, database_host, .. } = &self.options;
        let place = |host: &Option<String>| if host.is_some() { "another host" } else { "this machine" };
        let lines = [
            format!("Poolers: {}", versions.join("; ")),
            format!(
                "Server: PostgreSQL {}, on {}",
                self.connect().value("SHOW server_version"),
                place(database_host)
            ),
            format!("Clients: on {}", place(load_host)),
            format!("Machine: {} CPUs, {}", self.cpus.len(), machine::describe()),
            format!("Where the pooler is pinned: {}", self.placement(self.options.workers)),
            format!(
                "Figures: median (lowest to highest) of {} alternating runs of {} s. A ratio is taken within a round",
                self.options.runs(),
                self.options.seconds()
            ),
        ];
        format!("# Benchmark\n\n- {}", lines.join("\n- "))
    }

    /// pgshoal, and those of these kinds that were named.
    pub(crate) fn contenders(&self, kinds: &[Kind]) -> Vec<Contender> {
        let others = kinds.iter().filter_map(|&kind| self.other(kind));
        [self.pgshoal.clone()].into_iter().chain(others).collect()
    }

    pub(crate) fn other(&self, kind: Kind) -> Option<Contender> {
        let other = self.others.iter().find(|other| other.kind == kind)?.clone();
        Some(if kind == Kind::Odyssey { other.with_workers(self.options.workers) } else { other })
    }

    /// Keeps the load and the servers off the cores of so many workers.
    pub(crate) fn placement(&self, workers: u32) -> Placement {
        let is_alone = self.load_host.is_remote() && self.database_host.is_remote();
        match self.options.no_pin {
            true => Placement::shared(&self.cpus),
            false if is_alone && workers as usize >= self.cpus.len() => Placement::shared(&self.cpus),
            false => Placement::apart(&self.cpus, workers),
        }
    }

    /// Moves this process, and PostgreSQL if it is here, to the cores of the load. What they start inherits those.
    pub(crate) fn place(&self, placement: &Placement) {
        placement.move_to_load_cores(self.postgres_player.pid());
    }

    pub(crate) fn connect(&self) -> Client {
        roles::login().connect(&Address::Tcp(self.postgres))
    }

    /// Gives pgbench's tables 100,000 accounts for each unit of scale.
    pub(crate) fn need_tables(&self, scale: u32) {
        if self.scale.replace(scale) != scale {
            self.database_host.start(&["tables", &self.postgres.to_string(), &scale.to_string()]).line();
            // Otherwise the first run would pay for filling the caches.
            drop(self.start_load(self.postgres, &["pgbench", "8", "--", "--select-only"]));
        }
    }

    /// Starts a load: the name of its role, and its arguments after the target and the length.
    pub(crate) fn start_load(&self, target: SocketAddr, role: &[&str]) -> Player {
        self.start_load_for(self.options.seconds(), target, role)
    }

    pub(crate) fn start_load_for(&self, seconds: u32, target: SocketAddr, role: &[&str]) -> Player {
        self.load_host.start(&[&[role[0], &target.to_string(), &seconds.to_string()], &role[1..]].concat())
    }

    pub(crate) fn load(&self, pooler: &Running, role: &[&str]) -> Run {
        let (pids, mut load) = (pooler.pids(), self.start_load(pooler.address, role));
        let [before, after] = [(); 2].map(|()| {
            load.line();
            Usage::of(&pids)
        });
        let run = Run { outcome: Outcome::parse(&load.line()), spent: after.since(&before) };
        // Relaying takes system calls, so less than this was spent by some other process.
        assert!(
            pids.is_empty() || run.microseconds() > 0.1,
            "no CPU time shows in /proc/PID/task/TID/schedstat"
        );
        run
    }
}
