//! Starts either pooler, from the same settings.

use std::fmt::Display;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use pgshoal_tests::{Certificate, Client, Login, Pooler, PoolerBuilder, Postgres, Process, wait_until};

use crate::machine::Placement;

pub(crate) const POOL_SIZE: u32 = 20;

const NOBODY: u32 = 65_534;
const PEER_SECRET: &str = "only for a benchmark";

/// What both poolers are measured on.
pub(crate) struct Stage {
    pub(crate) postgres: Postgres,
    pub(crate) placement: Placement,
    pub(crate) max_clients: u32,
}

impl Stage {
    fn settings(&self, pool_size: u32) -> PoolerBuilder {
        Pooler::builder(&self.postgres)
            .set("pool_mode", "transaction")
            .set("default_pool_size", pool_size)
            .set("max_client_conn", self.max_clients)
            .set("log_connections", 0)
            .set("log_disconnections", 0)
    }
}

pub(crate) struct Pair<T> {
    pub(crate) pgshoal: T,
    /// PgBouncer, or pgshoal with other settings.
    pub(crate) baseline: T,
}

impl Pair<Contender> {
    /// The two take turns to go first, so that a machine that drifts favours neither.
    pub(crate) fn alternate<T: Display>(&self, runs: u32, measure: impl Fn(&Contender) -> T) -> Vec<Pair<T>> {
        let round = |run| {
            let turn = |contender: &Contender| {
                let result = measure(contender);
                eprintln!("  run {run} of {runs}, {:<9}  {result}", contender.name());
                result
            };
            if run % 2 == 1 {
                Pair { pgshoal: turn(&self.pgshoal), baseline: turn(&self.baseline) }
            } else {
                Pair { baseline: turn(&self.baseline), pgshoal: turn(&self.pgshoal) }
            }
        };
        eprintln!();
        (1..=runs).map(round).collect()
    }
}

pub(crate) struct Contender {
    kind: Kind,
    program: PathBuf,
    pub(crate) version: String,
}

enum Kind {
    Pgshoal { workers: u32, session_state: &'static str },
    Pgbouncer,
}

impl Contender {
    pub(crate) fn pgshoal(program: &Path, workers: u32, session_state: &'static str) -> Result<Self, String> {
        Self::new(Kind::Pgshoal { workers, session_state }, program)
    }

    pub(crate) fn pgbouncer(program: &Path) -> Result<Self, String> {
        Self::new(Kind::Pgbouncer, program)
    }

    fn new(kind: Kind, program: &Path) -> Result<Self, String> {
        let mut contender = Self { kind, program: program.to_owned(), version: String::new() };
        let who = if contender.runs_as_nobody() { " as the user nobody" } else { "" };
        let failure = |why: &dyn Display| format!("cannot run `{} --version`{who}: {why}", program.display());
        let output = contender.command().arg("--version").output().map_err(|error| failure(&error))?;
        match String::from_utf8_lossy(&output.stdout).lines().next() {
            Some(line) if output.status.success() => contender.version = line.to_owned(),
            _ => return Err(failure(&format!("no version was printed ({})", output.status))),
        }
        Ok(contender)
    }

    /// PgBouncer has done so by default since 1.24.
    pub(crate) fn tracks_prepared_statements(&self) -> bool {
        !matches!(self.kind, Kind::Pgbouncer)
            || release(&self.version).is_none_or(|release| release >= (1, 24))
    }

    fn name(&self) -> &'static str {
        match self.kind {
            Kind::Pgshoal { session_state: "off", .. } => "off",
            Kind::Pgshoal { .. } => "pgshoal",
            Kind::Pgbouncer => "PgBouncer",
        }
    }

    /// PgBouncer refuses to run as root.
    fn runs_as_nobody(&self) -> bool {
        matches!(self.kind, Kind::Pgbouncer) && rustix::process::geteuid().is_root()
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        if self.runs_as_nobody() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// A new process for each run, so that no run inherits another's heap or its luck with addresses.
    pub(crate) fn start(&self, stage: &Stage) -> Running {
        self.launch(stage, stage.settings(POOL_SIZE))
    }

    pub(crate) fn start_with_tls(&self, stage: &Stage, certificate: &Certificate) -> Running {
        self.launch(stage, stage.settings(POOL_SIZE).client_tls("allow", certificate))
    }

    /// Has a new pgshoal take over, and returns the old one.
    pub(crate) fn replace(&self, stage: &Stage, running: &mut Running) -> Process {
        let log = running.settings.site().dir().join(format!("after-{}.log", running.process.pid()));
        let spawn = || Process::spawn(self.command().arg("--reboot").arg(running.settings.write()), &log);
        let successor = stage.placement.on_pooler_cores(spawn);
        successor.wait_for_log("pgshoal is ready");
        std::mem::replace(&mut running.process, successor)
    }

    /// Nodes that have `total` servers between them: pgshoals share the number, and PgBouncers divide it.
    pub(crate) fn start_fleet(&self, stage: &Stage, nodes: u32, total: u32) -> Vec<Running> {
        if let Kind::Pgbouncer = self.kind {
            return (0..nodes).map(|_| self.launch(stage, stage.settings(total / nodes))).collect();
        }
        let members: Vec<_> = (1..=nodes).map(|id| (id.to_string(), stage.settings(total))).collect();
        let address = |settings: &PoolerBuilder| format!("host=127.0.0.1 port={}", settings.site().port());
        let peers: Vec<_> = members.iter().map(|(id, settings)| (id.clone(), address(settings))).collect();
        let join = |(id, settings): (String, PoolerBuilder)| {
            let settings =
                settings.set("limit_scope", "fleet").set("peer_id", id).set("peer_secret", PEER_SECRET);
            peers.iter().fold(settings, |settings, (id, address)| settings.entry("peers", id, address))
        };
        let fleet: Vec<_> = members.into_iter().map(|member| self.launch(stage, join(member))).collect();
        fleet.iter().for_each(|node| node.process.wait_for_log("every peer has answered"));
        fleet
    }

    fn launch(&self, stage: &Stage, settings: PoolerBuilder) -> Running {
        let (settings, ready) = match self.kind {
            Kind::Pgshoal { workers, session_state } => {
                (settings.set("workers", workers).set("session_state", session_state), "pgshoal is ready")
            }
            Kind::Pgbouncer => (settings, "process up"),
        };
        let (file, dir) = (settings.write(), settings.site().dir());
        if self.runs_as_nobody() {
            for path in [dir, &file, &dir.join("users.txt")] {
                chown(path, Some(NOBODY), Some(NOBODY)).expect("hand the settings to PgBouncer");
            }
        }
        let spawn = || Process::spawn(self.command().arg(&file), &dir.join("pooler.log"));
        let mut process = stage.placement.on_pooler_cores(spawn);
        wait_until(ready, || {
            assert_eq!(process.exit_status(), None, "{} exited", self.name());
            process.log().contains(ready)
        });
        Running { process, settings }
    }
}

/// The first two numbers of a line such as `PgBouncer 1.24.1`.
fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
    numbers.next().zip(numbers.next())
}

/// Killed when dropped.
pub(crate) struct Running {
    pub(crate) process: Process,
    /// Holds the port and the folder.
    settings: PoolerBuilder,
}

impl Running {
    pub(crate) fn port(&self) -> u16 {
        self.settings.site().port()
    }

    pub(crate) fn connect(&self) -> Client {
        let login = Login::new("postgres", "postgres").parameter("application_name", "pgshoal-bench");
        login.connect(&self.settings.site().address())
    }

    /// Makes the pooler open and use every server of its pool. Returns the clients that did it, now idle.
    pub(crate) fn fill_pool(&self) -> Vec<Client> {
        let mut clients: Vec<Client> = (0..POOL_SIZE).map(|_| self.connect()).collect();
        for statement in ["BEGIN", "SELECT 1", "COMMIT"] {
            for client in &mut clients {
                client.run(statement);
            }
        }
        clients
    }
}
