//! The load.

use std::env;
use std::process::Command;

use crate::contender::Stage;

pub(crate) const WARM_UP_SECONDS: u32 = 1;

/// Runs pgbench, which fails if any client does, and returns its summary.
pub(crate) fn pgbench(stage: &Stage, port: u16, arguments: &[&str]) -> String {
    pgbench_with(stage, port, "disable", arguments)
}

pub(crate) fn pgbench_with(stage: &Stage, port: u16, sslmode: &str, arguments: &[&str]) -> String {
    // The caller's libpq settings could pick another server, and its locale another wording.
    let environment = env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"PG"));
    let output = Command::new(stage.postgres.bin("pgbench"))
        .env_clear()
        .envs(environment)
        .env("LC_ALL", "C")
        .args(arguments)
        .arg(format!("host=127.0.0.1 port={port} user=postgres dbname=postgres sslmode={sslmode}"))
        .output()
        .expect("start pgbench");
    assert!(output.status.success(), "pgbench failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub(crate) fn number_after(label: &str, summary: &str) -> f64 {
    let word = summary.lines().find_map(|line| line.strip_prefix(label)?.split(' ').next());
    word.and_then(|word| word.parse().ok()).unwrap_or_else(|| panic!("no {label:?} in:\n{summary}"))
}
