//! What the topics share.

pub(crate) mod conversation;
mod daemons;
pub(crate) mod ledger;
mod proxy;
mod rig;
pub(crate) mod script;
pub(crate) mod sockets;

use std::process::Command;

use pgshoal_tests::{Client, Login, Process, Reply, Site, request};

pub(crate) use self::daemons::{Haproxy, start_pgbouncer};
pub(crate) use self::proxy::{Fault, Proxy};
pub(crate) use self::rig::{AT_GATE, Rig};

pub(crate) const BACKEND_PID: &str = "select pg_backend_pid()";
pub(crate) const INSERT: &str = "insert into items values (1)";

pub(crate) fn superuser() -> Login {
    Login::new("postgres", "postgres")
}

/// Sends a Query and waits until the pooler has it, for a client that has to wait for a server.
pub(crate) fn enqueue(client: &mut Client, sql: &str) {
    client.send(&request::query(sql));
    sockets::wait_until_received(client);
}

/// Reads until the connection closes, and returns the message of the one FATAL error that came first.
#[track_caller]
pub(crate) fn expect_fatal(client: &mut Client, code: &str) -> String {
    assert_fatal(&client.read_to_end(), code)
}

/// Checks that `reply` ends in its only error, a FATAL one, and returns the message.
#[track_caller]
pub(crate) fn assert_fatal(reply: &Reply, code: &str) -> String {
    assert!(reply.tagged(b'E').count() == 1 && reply.tags().ends_with('E'), "{reply:?}");
    let error = reply.error().unwrap();
    assert_eq!((error.severity.as_str(), error.code.as_str()), ("FATAL", code), "{error:?}");
    error.message
}

/// Runs a pgshoal command that must fail without a panic, and returns its output.
#[track_caller]
pub(crate) fn refusal_to_start(command: &mut Command) -> String {
    let site = Site::reserve();
    let mut process = Process::spawn(command, &site.dir().join("log"));
    let status = pgshoal_tests::wait_for("pgshoal refuses to start", || {
        assert!(!process.log().contains("pgshoal is ready"), "{command:?} started");
        process.exit_status()
    });
    let log = process.log();
    assert!(status.code().is_some_and(|code| code != 0) && !log.contains("panicked"), "{status}: {log}");
    log
}
