//! Other programs that stand before or beside the pooler.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use pgshoal_tests::{PoolerBuilder, Process, Site, find_daemon, wait_until};

use super::sockets;

/// PgBouncer refuses to run as root.
const NOBODY: u32 = 65_534;

pub(crate) struct Haproxy {
    pub(crate) process: Process,
    pub(crate) site: Site,
}

impl Haproxy {
    /// `servers` ends its one `listen` section.
    pub(crate) fn start(servers: &str) -> Self {
        let site = Site::reserve();
        let config = format!(
            "global
                 nbthread 1
                 maxconn 100
                 log stdout format raw daemon
             listen postgres
                 mode tcp
                 log global
                 option log-health-checks
                 unique-id-format %ci:%cp
                 timeout connect 1m
                 timeout client 5m
                 timeout server 5m
                 bind 127.0.0.1:{}
                 {servers}\n",
            site.port()
        );
        let mut command = Command::new(find_daemon("haproxy"));
        command.args(["-db", "-f"]).arg(site.write("haproxy.cfg", &config));
        let mut process = Process::spawn(&mut command, &site.dir().join("log"));
        wait_until("HAProxy listens", || {
            assert_eq!(process.exit_status(), None, "HAProxy exited");
            !sockets::listeners(site.port()).is_empty()
        });
        Self { process, site }
    }
}

/// `None` unless `PGBOUNCER` names one.
pub(crate) fn start_pgbouncer(ini: &PoolerBuilder) -> Option<Process> {
    let Some(program) = std::env::var_os("PGBOUNCER").filter(|path| !path.is_empty()) else {
        eprintln!("skipped: PGBOUNCER does not name PgBouncer 1.26");
        return None;
    };
    let (site, mut command) = (ini.site(), Command::new(program));
    if rustix::process::geteuid().is_root() {
        chown(site.dir(), Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    let mut pgbouncer = Process::spawn(command.arg(ini.write()), &site.dir().join("log"));
    wait_until("PgBouncer starts", || {
        assert_eq!(pgbouncer.exit_status(), None, "PgBouncer exited");
        pgbouncer.log().contains("process up")
    });
    Some(pgbouncer)
}
