//! Servers other than PostgreSQL.

use std::path::PathBuf;
use std::process::Command;

/// The path of `slapd`, `haproxy` or `prometheus-pgbouncer-exporter`, which is fetched first if the machine has none.
pub fn find_daemon(name: &str) -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/find-daemon");
    let output = Command::new(script).arg(name).output().expect("start scripts/find-daemon");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}
