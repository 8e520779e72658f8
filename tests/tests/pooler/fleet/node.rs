//! One member of a fleet, whose folder and port outlast its processes.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use pgshoal_tests::{Address, Client, Login, PoolerBuilder, Process, Signal, Site};
use pgshoal_tests::{pgshoal_binary, wait_until};

use super::{LIMIT, Wiring, app};
use crate::console::{Row, show};
use crate::support::start_pgbouncer;

pub(super) struct Node {
    pub(super) id: usize,
    port: u16,
    process: Option<Process>,
    starts: usize,
    /// `None` only during an edit.
    ini: Option<PoolerBuilder>,
}

impl Node {
    /// PgBouncer reads its file too. Its backends have the `application_name` `node1`, `node2` and so on.
    pub(super) fn new(id: usize, ini: PoolerBuilder) -> Self {
        let ini = (ini.user("app", "").user("admin", "").set("admin_users", "admin"))
            .database("*", &format!("application_name=node{id}"))
            .set("pool_mode", "transaction")
            .set("default_pool_size", LIMIT)
            .set("peer_id", id);
        Self { id, port: ini.site().port(), process: None, starts: 0, ini: Some(ini) }
    }

    pub(super) fn share_port(&mut self, port: u16) {
        self.port = port;
        self.edit(|ini| ini.set("listen_port", port).set("so_reuseport", 1));
    }

    pub(super) fn edit(&mut self, change: impl FnOnce(PoolerBuilder) -> PoolerBuilder) {
        self.ini = self.ini.take().map(change);
    }

    /// Its line in `[peers]`.
    pub(super) fn entry(&self, wiring: Wiring) -> String {
        match wiring {
            Wiring::Tcp => format!("host=127.0.0.1 port={}", self.port),
            _ => format!("host={} port={}", self.site().dir().display(), self.port),
        }
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(pgshoal_binary());
        command.args(["--set", "workers=2"]).arg(self.ini.as_ref().unwrap().write());
        command
    }

    pub(super) fn start(&mut self) {
        self.starts += 1;
        let log = self.site().dir().join(format!("log{}", self.starts));
        let mut process = Process::spawn(&mut self.command(), &log);
        wait_until("pgshoal starts", || {
            assert_eq!(process.exit_status(), None, "pgshoal exited");
            process.log().contains("pgshoal is ready")
        });
        self.process = Some(process);
    }

    /// Returns the old process.
    pub(super) fn upgrade(&mut self) -> Process {
        self.starts += 1;
        let log = self.site().dir().join(format!("log{}", self.starts));
        let successor = crate::upgrade::ready(Process::spawn(self.command().arg("-R"), &log));
        self.process.replace(successor).unwrap()
    }

    /// Returns false if no PgBouncer is named.
    pub(super) fn start_as_pgbouncer(&mut self) -> bool {
        self.process = start_pgbouncer(self.ini.as_ref().unwrap());
        self.is_running()
    }

    pub(super) fn reload(&mut self, change: impl FnOnce(PoolerBuilder) -> PoolerBuilder) {
        self.edit(change);
        self.ini.as_ref().unwrap().write();
        self.console().run("RELOAD");
    }

    pub(super) fn signal(&mut self, signal: Signal) {
        self.process.as_mut().unwrap().signal(signal);
    }

    /// Returns once no thread runs.
    pub(super) fn freeze(&mut self) {
        self.signal(Signal::STOP);
        let tasks = format!("/proc/{}/task", self.process().pid());
        wait_until("pgshoal stops", || {
            let mut stats = fs::read_dir(&tasks).unwrap().flatten().map(|task| task.path().join("stat"));
            stats.all(|path| fs::read_to_string(path).is_ok_and(|stat| stat.contains(") T ")))
        });
    }

    /// Lets a PgBouncer that runs as another user reach its socket.
    pub(super) fn let_others_in(&self) {
        fs::set_permissions(self.site().dir(), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub(super) fn kill(&mut self) {
        self.process = None;
    }

    /// By SIGINT, which waits for transactions and not for clients.
    #[track_caller]
    pub(super) fn shut_down(&mut self) {
        self.signal(Signal::INT);
        self.wait_for_clean_exit();
    }

    #[track_caller]
    pub(super) fn wait_for_clean_exit(&mut self) {
        assert!(self.process.take().unwrap().wait_for_exit().success());
    }

    pub(super) fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub(super) fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }

    fn site(&self) -> &Site {
        self.ini.as_ref().unwrap().site()
    }

    pub(super) fn port(&self) -> u16 {
        self.port
    }

    pub(super) fn address(&self) -> Address {
        Address::Tcp((Ipv4Addr::LOCALHOST, self.port).into())
    }

    pub(super) fn unix_address(&self) -> Address {
        Address::Unix(self.site().dir().join(format!(".s.PGSQL.{}", self.port)))
    }

    #[track_caller]
    pub(super) fn connect(&self) -> Client {
        app().connect(&self.unix_address())
    }

    #[track_caller]
    pub(super) fn console(&self) -> Client {
        Login::new("admin", "pgbouncer").connect(&self.unix_address())
    }

    #[track_caller]
    pub(super) fn show(&self, view: &str) -> Vec<Row> {
        show(&mut self.console(), view)
    }

    #[track_caller]
    pub(super) fn wait_for_budget(&self, what: &str, holds: impl Fn(&[Row]) -> bool) {
        let (mut console, mut last) = (self.console(), Latest(Vec::new()));
        wait_until(&format!("node {}: {what}", self.id), || {
            last.0 = show(&mut console, "BUDGET");
            holds(&last.0)
        });
    }

    /// Until the row of `SHOW BUDGET` with this name has each of `values`, written as `a=b,c=d`.
    #[track_caller]
    pub(super) fn wait_for_row(&self, name: impl ToString, values: &str) {
        let name = name.to_string();
        let fits = |row: &Row| {
            values
                .split(',')
                .filter_map(|pair| pair.split_once('='))
                .all(|(column, value)| row[column] == value)
        };
        self.wait_for_budget(&format!("{name} has {values}"), |rows| {
            rows.iter().any(|row| row["name"] == name && fits(row))
        });
    }
}

/// What a wait saw last, which is printed if it gives up.
struct Latest(Vec<Row>);

impl Drop for Latest {
    fn drop(&mut self) {
        self.0.iter().filter(|_| std::thread::panicking()).for_each(|row| eprintln!("{row:?}"));
    }
}
