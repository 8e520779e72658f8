//! A pooler's CPU time per transaction under `pgbench --select-only`.

use std::collections::BTreeMap;
use std::process::Command;
use std::{env, fmt, fs};

use crate::contender::{Contender, Stage};

const WARM_UP_SECONDS: u32 = 1;

pub(crate) struct CpuRun {
    pub(crate) microseconds_per_transaction: f64,
    pub(crate) transactions_per_second: f64,
}

impl fmt::Display for CpuRun {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { microseconds_per_transaction: cost, transactions_per_second: rate } = self;
        write!(f, "{cost:.2} µs per transaction, {rate:.0} a second")
    }
}

pub(crate) fn load_tables(stage: &Stage) {
    pgbench(stage, stage.postgres.port(), &["--initialize"]);
}

pub(crate) fn measure(contender: &Contender, stage: &Stage, clients: u32, seconds: u32) -> CpuRun {
    let pooler = contender.start(stage);
    let select_for = |seconds: u32| {
        let jobs = stage.placement.load.len().min(clients as usize);
        let sizes = [format!("--client={clients}"), format!("--jobs={jobs}"), format!("--time={seconds}")];
        pgbench(stage, pooler.port(), &["--select-only", "--no-vacuum", &sizes[0], &sizes[1], &sizes[2]])
    };
    pooler.fill_pool();
    select_for(WARM_UP_SECONDS);

    let before = thread_nanoseconds(pooler.process.pid());
    let summary = select_for(seconds);
    let after = thread_nanoseconds(pooler.process.pid());

    let spent = after.iter().map(|(thread, total)| total - before.get(thread).unwrap_or(&0)).sum::<u64>();
    let transactions = number_after("number of transactions actually processed: ", &summary);
    assert!(transactions > 0.0, "pgbench ran no transaction:\n{summary}");
    // Relaying takes system calls, so less than this was spent by some other process.
    assert!(spent as f64 > transactions * 100.0, "the process did no work: a wrapper must exec the pooler");
    CpuRun {
        microseconds_per_transaction: spent as f64 / 1e3 / transactions,
        transactions_per_second: number_after("tps = ", &summary),
    }
}

/// Runs pgbench, which fails if any client does, and returns its summary.
fn pgbench(stage: &Stage, port: u16, arguments: &[&str]) -> String {
    // The caller's libpq settings could pick another server, and its locale another wording.
    let environment = env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"PG"));
    let output = Command::new(stage.postgres.bin("pgbench"))
        .env_clear()
        .envs(environment)
        .env("LC_ALL", "C")
        .args(arguments)
        .arg(format!("host=127.0.0.1 port={port} user=postgres dbname=postgres sslmode=disable"))
        .output()
        .expect("start pgbench");
    assert!(output.status.success(), "pgbench failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn number_after(label: &str, summary: &str) -> f64 {
    let word = summary.lines().find_map(|line| line.strip_prefix(label)?.split(' ').next());
    word.and_then(|word| word.parse().ok()).unwrap_or_else(|| panic!("no {label:?} in:\n{summary}"))
}

/// Each live thread's time on a CPU, user and system together. The scheduler counts it exactly, whereas
/// /proc/PID/stat rounds it to ticks.
fn thread_nanoseconds(pid: u32) -> BTreeMap<String, u64> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).expect("the pooler's threads");
    let times: BTreeMap<String, u64> = threads
        .filter_map(|thread| {
            let thread = thread.ok()?;
            let schedstat = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            Some((thread.file_name().into_string().ok()?, schedstat.split(' ').next()?.parse().ok()?))
        })
        .collect();
    assert!(!times.is_empty(), "this kernel has no /proc/PID/task/TID/schedstat");
    times
}
