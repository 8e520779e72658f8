//! A throwaway PostgreSQL cluster.

mod faults;
mod installation;
mod replication;

use std::fs;
use std::path::PathBuf;

use crate::{Address, Certificate, Client, Login, Process, Signal, Site, wait_until};

/// Nothing has to survive a crash of the machine, and nothing should run that a test did not start.
const SETTINGS: &str = "\
fsync = off
full_page_writes = off
autovacuum = off
jit = off
max_parallel_workers_per_gather = 0
shared_buffers = 16MB
dynamic_shared_memory_type = mmap
timezone = 'UTC'
";

const TRUST_EVERYONE: &str = "\
local all all trust
host all all all trust
local replication all trust
host replication all all trust
";

/// The path of one of PostgreSQL's programs, for a machine that runs no server.
pub fn postgres_program(name: &str) -> PathBuf {
    installation::program(name)
}

/// Listens on loopback and on a Unix socket in its folder. Its superuser is `postgres`, and it trusts
/// everyone unless told otherwise. Stopped and deleted when dropped.
pub struct Postgres {
    process: Option<Process>,
    /// The postmaster first.
    frozen: Vec<i32>,
    site: Site,
}

#[derive(Default)]
pub struct PostgresBuilder {
    settings: String,
    hba: String,
    files: Vec<(&'static str, String)>,
}

impl PostgresBuilder {
    /// A line of postgresql.conf.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.settings += &format!("{name} = '{}'\n", value.to_string().replace('\'', "''"));
        self
    }

    /// A line of pg_hba.conf, ahead of the ones that trust everyone.
    pub fn hba(mut self, line: &str) -> Self {
        self.hba += &format!("{line}\n");
        self
    }

    /// Turns TLS on, with copies of these files as `data/server.crt` and `data/server.key`.
    pub fn tls(mut self, certificate: &Certificate) -> Self {
        self.files.extend([("server.crt", certificate.cert_pem()), ("server.key", certificate.key_pem())]);
        self.set("ssl", "on")
    }

    /// Asks clients for a certificate from this authority.
    pub fn client_authority(mut self, authority: &Certificate) -> Self {
        self.files.push(("root.crt", authority.cert_pem()));
        self.set("ssl_ca_file", "root.crt")
    }

    pub fn start(self) -> Postgres {
        let site = Site::reserve();
        installation::create_data_dir(&site.dir().join("data"));
        // An address that cannot be bound is only a warning.
        let place = format!(
            "listen_addresses = '127.0.0.1,::1'\nport = {}\nunix_socket_directories = '{}'\n",
            site.port(),
            site.dir().display()
        );
        site.write("data/postgresql.conf", &format!("{SETTINGS}{place}{}", self.settings));
        site.write("data/pg_hba.conf", &format!("{}{TRUST_EVERYONE}", self.hba));
        for (name, text) in &self.files {
            installation::make_private(&site.write(&format!("data/{name}"), text));
        }
        let mut postgres = Postgres { process: None, frozen: Vec::new(), site };
        postgres.start_again();
        postgres
    }
}

impl Postgres {
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn builder() -> PostgresBuilder {
        PostgresBuilder::default()
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    pub fn port(&self) -> u16 {
        self.site.port()
    }

    pub fn address(&self) -> Address {
        self.site.address()
    }

    /// The path of one of PostgreSQL's programs, such as `pgbench`.
    pub fn bin(&self, name: &str) -> PathBuf {
        installation::program(name)
    }

    /// A direct connection as `postgres` to the database `postgres`.
    #[track_caller]
    pub fn connect(&self) -> Client {
        Login::new("postgres", "postgres").connect(&self.address())
    }

    /// The postmaster, for its log and for signals.
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("a running server")
    }

    /// A fast shutdown: clients are told 57P01.
    pub fn stop(&mut self) {
        self.stop_with(Signal::INT);
    }

    /// An immediate shutdown, as in a crash.
    pub fn crash(&mut self) {
        self.stop_with(Signal::QUIT);
    }

    /// Starts a stopped server on the same port and data, and waits until it has started up.
    pub fn start_again(&mut self) {
        assert!(self.process.is_none(), "the server is running");
        let dir = self.site.dir();
        let mut command = installation::server_command("postgres", dir);
        command.args(["-D", "data", "-p", &self.port().to_string()]);
        let process = self.process.insert(Process::spawn(&mut command, &dir.join("postgres.log")));
        wait_until("PostgreSQL starts", || {
            assert_eq!(process.exit_status(), None, "PostgreSQL exited:\n{}", process.log());
            // The eighth line is the status that `pg_ctl --wait` reads.
            let pid_file = fs::read_to_string(dir.join("data/postmaster.pid")).unwrap_or_default();
            // A server that was killed has left its own file behind.
            pid_file.starts_with(&format!("{}\n", process.pid()))
                && matches!(pid_file.lines().nth(7).map(str::trim), Some("ready" | "standby"))
        });
    }

    pub fn restart(&mut self) {
        self.stop();
        self.start_again();
    }

    /// Restarts it as a hot standby that follows nobody, until `pg_promote()`.
    pub fn restart_as_standby(&mut self) {
        self.stop();
        self.site.write("data/standby.signal", "");
        self.start_again();
    }

    fn stop_with(&mut self, signal: Signal) {
        self.thaw();
        if let Some(mut process) = self.process.take() {
            process.signal(signal);
            process.wait_for_exit();
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // SIGKILL would leave the backends and the shared memory behind.
        self.crash();
    }
}
