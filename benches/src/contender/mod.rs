//! Starts any of the poolers, on the same terms.

mod settings;

use std::fmt::{self, Display};
use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use pgshoal_tests::{Address, Client, Process, Signal, Site, wait_until};
pub(crate) use settings::Terms;

use crate::host::Player;
use crate::machine::Placement;
use crate::roles::login;
use crate::stage::Stage;

pub(crate) const PGSHOAL: &str = "pgshoal";
pub(crate) const PGBOUNCER: &str = "PgBouncer";
pub(crate) const RELAY: &str = "bare relay";
pub(crate) const DIRECT: &str = "no pooler";

const NOBODY: u32 = 65_534;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Pgshoal,
    Pgbouncer,
    Odyssey,
    Pgpool,
    Relay,
    Direct,
}

#[derive(Clone)]
pub(crate) struct Contender {
    pub(crate) kind: Kind,
    name: String,
    program: PathBuf,
    version: String,
    /// Threads, or for PgBouncer peered processes on one port.
    workers: u32,
    /// Further lines of `[pgbouncer]`.
    lines: String,
}

impl Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Contender {
    /// For the kinds that need no program.
    pub(crate) fn new(kind: Kind) -> Self {
        let name = match kind {
            Kind::Pgshoal => PGSHOAL,
            Kind::Pgbouncer => PGBOUNCER,
            Kind::Odyssey => "Odyssey",
            Kind::Pgpool => "Pgpool-II",
            Kind::Relay => RELAY,
            Kind::Direct => DIRECT,
        };
        let (program, version, lines) = Default::default();
        Self { kind, name: name.to_owned(), program, version, workers: 1, lines }
    }

    pub(crate) fn find(kind: Kind, program: &Path) -> Result<Self, String> {
        let mut contender = Self { program: program.to_owned(), ..Self::new(kind) };
        let who = if contender.runs_as_nobody() { " as the user nobody" } else { "" };
        let failure = |why: &dyn Display| format!("cannot run `{} --version`{who}: {why}", program.display());
        let output = contender.command().arg("--version").output().map_err(|error| failure(&error))?;
        match String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).lines().next() {
            Some(line) if output.status.success() => contender.version = line.to_owned(),
            _ => return Err(failure(&format!("no version was printed ({})", output.status))),
        }
        Ok(contender)
    }

    pub(crate) fn named(&self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self.clone() }
    }

    pub(crate) fn with_workers(self, workers: u32) -> Self {
        Self { workers, ..self }
    }

    pub(crate) fn with_line(mut self, line: &str) -> Self {
        self.lines += &format!("{line}\n");
        self
    }

    pub(crate) fn version(&self) -> &str {
        &self.version
    }

    /// PgBouncer has done so by default since 1.24.
    pub(crate) fn tracks_prepared_statements(&self) -> bool {
        self.kind != Kind::Pgbouncer || release(&self.version).is_none_or(|release| release >= (1, 24))
    }

    /// PgBouncer refuses to run as root.
    fn runs_as_nobody(&self) -> bool {
        self.kind == Kind::Pgbouncer && rustix::process::geteuid().is_root()
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        if self.runs_as_nobody() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// New processes for each run, so that no run inherits another's heap or its luck with addresses.
    pub(crate) fn start(&self, stage: &Stage, placement: &Placement, terms: Terms) -> Running {
        self.start_at(Site::reserve(), stage, placement, terms)
    }

    pub(crate) fn start_at(&self, site: Site, stage: &Stage, placement: &Placement, terms: Terms) -> Running {
        let address = SocketAddr::new(stage.load_host.way_back, site.port());
        let mut running = Running { address, processes: Vec::new(), relay: None, kind: self.kind, site };
        placement.on_pooler_cores(|| match self.kind {
            Kind::Direct => running.address = terms.server,
            Kind::Relay => {
                let here = crate::host::Host::reach(None).expect("this machine");
                let mut relay = here.start(&["relay", &address.ip().to_string(), &terms.server.to_string()]);
                running.address = relay.line().parse().expect("the relay's address");
                running.relay = Some(relay);
            }
            _ => running.processes = self.launch(&running.site, stage, address, terms),
        });
        running
    }

    fn launch(&self, site: &Site, stage: &Stage, address: SocketAddr, terms: Terms) -> Vec<Process> {
        let launches = settings::write(self, site, stage, address, terms);
        if self.runs_as_nobody() {
            let files = fs::read_dir(site.dir()).expect("the settings").flatten().map(|file| file.path());
            for path in files.chain([site.dir().to_owned()]) {
                chown(path, Some(NOBODY), Some(NOBODY)).expect("hand the settings to PgBouncer");
            }
        }
        let ready = match self.kind {
            Kind::Pgshoal => "pgshoal is ready",
            Kind::Pgbouncer => "process up",
            Kind::Pgpool => "successfully started",
            _ => "listening on",
        };
        let launch = |(number, arguments): (usize, &Vec<PathBuf>)| {
            let log = site.dir().join(format!("{number}.log"));
            let mut process = Process::spawn(self.command().args(arguments), &log);
            wait_until(ready, || {
                assert_eq!(process.exit_status(), None, "{self} exited");
                process.log().contains(ready)
            });
            process
        };
        launches.iter().enumerate().map(launch).collect()
    }

    /// Has a new pgshoal take over, and returns the old one.
    pub(crate) fn replace(&self, placement: &Placement, running: &mut Running) -> Process {
        let dir = running.site.dir();
        let log = dir.join(format!("after-{}.log", running.processes[0].pid()));
        let spawn =
            || Process::spawn(self.command().arg("--reboot").arg(dir.join(settings::PGSHOAL_FILE)), &log);
        let successor = placement.on_pooler_cores(spawn);
        successor.wait_for_log("pgshoal is ready");
        std::mem::replace(&mut running.processes[0], successor)
    }
}

/// The first two numbers of a line such as `PgBouncer 1.24.1`.
fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
    numbers.next().zip(numbers.next())
}

/// Ended when dropped.
pub(crate) struct Running {
    pub(crate) address: SocketAddr,
    pub(crate) processes: Vec<Process>,
    relay: Option<Player>,
    kind: Kind,
    site: Site,
}

impl Running {
    pub(crate) fn pids(&self) -> Vec<u32> {
        self.processes.iter().map(Process::pid).chain(self.relay.as_ref().map(Player::pid)).collect()
    }

    pub(crate) fn connect(&self) -> Client {
        login().connect(&Address::Tcp(self.address))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Killing it would leave its children.
        if let (Kind::Pgpool, [pgpool]) = (self.kind, &mut self.processes[..]) {
            pgpool.signal(Signal::INT);
            pgpool.wait_for_exit();
        }
    }
}
