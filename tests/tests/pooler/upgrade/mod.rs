//! One process takes over from another, by `--reboot`.

mod failures;
mod listeners;
mod load;
mod relays;
mod state;

use std::fs;
use std::ops::{Deref, DerefMut};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::Command;

use pgshoal_tests::{Address, Client, Login, PoolerBuilder, Postgres, Process, Site};
use pgshoal_tests::{pgshoal_binary, wait_for, wait_until};

use crate::console::{Row, show};
use crate::support::{Rig, refusal_to_start, superuser};

/// A [`Rig`] whose pooler is process 0, and the processes that have come after it.
struct Line {
    successors: Vec<Process>,
    bridges: Vec<Process>,
    rig: Rig,
}

/// Waits until a process that has been started serves.
#[track_caller]
pub(crate) fn ready(mut process: Process) -> Process {
    wait_until("pgshoal is ready", || {
        assert_eq!(process.exit_status(), None, "pgshoal exited");
        process.log().contains("pgshoal is ready")
    });
    process
}

impl Line {
    fn start(configure: impl FnOnce(PoolerBuilder) -> PoolerBuilder) -> Self {
        Self::on(Postgres::start(), configure)
    }

    /// With two workers, a pool of four, a pidfile and the console's user `admin`.
    fn on(postgres: Postgres, configure: impl FnOnce(PoolerBuilder) -> PoolerBuilder) -> Self {
        let rig = Rig::on(postgres, |ini| {
            let pidfile = ini.site().dir().join("pid");
            let ini = ini.set("workers", 2).set("default_pool_size", 4).set("pidfile", pidfile.display());
            configure(ini.user("admin", "").set("admin_users", "admin"))
        });
        Self { successors: Vec::new(), bridges: Vec::new(), rig }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.pooler.site().dir().join(name)
    }

    fn command(&self, settings: &[&str]) -> Command {
        let mut command = Command::new(pgshoal_binary());
        command.arg("-R").args(settings.iter().map(|setting| format!("--set={setting}")));
        command.arg(self.path("pgbouncer.ini"));
        command
    }

    #[track_caller]
    fn upgrade(&mut self, settings: &[&str]) {
        self.upgrade_by(&mut self.command(settings));
    }

    #[track_caller]
    fn upgrade_by(&mut self, command: &mut Command) {
        let log = self.path(&format!("log{}", self.successors.len() + 1));
        self.successors.push(ready(Process::spawn(command, &log)));
    }

    /// Returns what the new process said.
    #[track_caller]
    fn fail_to_upgrade(&self, settings: &[&str]) -> String {
        refusal_to_start(&mut self.command(settings))
    }

    fn process(&mut self, index: usize) -> &mut Process {
        match index {
            0 => &mut self.rig.pooler,
            _ => &mut self.successors[index - 1],
        }
    }

    #[track_caller]
    fn assert_ends_well(&mut self, index: usize) {
        assert_eq!(self.process(index).wait_for_exit().code(), Some(0));
        let log = self.process(index).log();
        assert!(!log.contains(" ERROR "), "{log}");
    }

    #[track_caller]
    fn wait_until_in_charge(&mut self, index: usize) {
        let line = format!("{}\n", self.process(index).pid());
        wait_until("the pidfile names it", || {
            fs::read_to_string(self.path("pid")).is_ok_and(|text| text == line)
        });
    }

    fn console(&self) -> Client {
        Login::new("admin", "pgbouncer").connect(&self.pooler.unix_address())
    }

    #[track_caller]
    fn wait_for_rows(&self, view: &str, holds: impl Fn(&[Row]) -> bool) -> Vec<Row> {
        let mut console = self.console();
        wait_for(&format!("SHOW {view} is as expected"), || {
            Some(show(&mut console, view)).filter(|rows| holds(rows))
        })
    }

    /// `openssl` speaks TLS for the client. Its cancels must be sent to the pooler's address.
    fn connect_with_tls(&mut self) -> Client {
        let site = Site::reserve();
        let listener = UnixListener::bind(site.socket_path()).unwrap();
        let mut client = Client::open(&Address::Unix(site.socket_path()));
        let plaintext = OwnedFd::from(listener.accept().unwrap().0);
        let (mut openssl, log) = (Command::new("openssl"), self.path("openssl.log"));
        openssl.args([
            "s_client",
            "-quiet",
            "-no_ign_eof",
            "-nocommands",
            "-starttls",
            "postgres",
            "-connect",
        ]);
        openssl.arg(format!("127.0.0.1:{}", self.pooler.port())).stderr(fs::File::create(&log).unwrap());
        self.bridges.push(Process::spawn_as_given(
            openssl.stdin(plaintext.try_clone().unwrap()).stdout(plaintext),
            &log,
        ));
        client.send(&superuser().startup_packet());
        assert_eq!(superuser().authenticate(&mut client).status(), Some('I'));
        client
    }
}

impl Deref for Line {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl DerefMut for Line {
    fn deref_mut(&mut self) -> &mut Rig {
        &mut self.rig
    }
}
