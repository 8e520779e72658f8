//! The longest that a client waits for a transaction while pgshoal is replaced again and again.

use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use pgshoal_tests::{Certificate, Site};

use crate::contender::{Contender, Stage};
use crate::options::Options;
use crate::pgbench::{WARM_UP_SECONDS, number_after, pgbench_with};

pub(crate) const UPGRADES: u32 = 10;

#[derive(Clone, Copy)]
pub(crate) struct Case {
    pub(crate) has_tls: bool,
    pub(crate) upgrades: u32,
}

impl Case {
    /// Those with no upgrade show how much of a pause is the machine's own.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        [false, true].into_iter().flat_map(|has_tls| [0, UPGRADES].map(|upgrades| Self { has_tls, upgrades }))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} upgrades, {}", self.upgrades, if self.has_tls { "TLS" } else { "no TLS" })
    }
}

pub(crate) struct UpgradeRun {
    pub(crate) longest_milliseconds: f64,
    pub(crate) transactions_per_second: f64,
}

/// pgbench fails if any client gets an error or loses its connection.
pub(crate) fn measure(pgshoal: &Contender, stage: &Stage, options: &Options, case: Case) -> UpgradeRun {
    let certificate = Certificate::authority("localhost");
    let mut pooler = pgshoal.start_with_tls(stage, &certificate);
    let (port, logs) = (pooler.port(), Site::reserve());
    let sslmode = if case.has_tls { "require" } else { "disable" };
    let load = |seconds: u32, more: &[&str]| {
        let sizes = [format!("--client={}", options.clients), format!("--time={seconds}")];
        let common = ["--no-vacuum", "--select-only", "--protocol=prepared", &sizes[0], &sizes[1]];
        pgbench_with(stage, port, sslmode, &[&common, more].concat())
    };
    load(WARM_UP_SECONDS, &[]);
    let prefix = format!("--log-prefix={}", logs.dir().join("latency").display());
    let mut predecessors = Vec::new();
    let summary = thread::scope(|scope| {
        let load = scope.spawn(|| load(options.seconds(), &["--log", &prefix]));
        let (began, step) = (Instant::now(), Duration::from_secs(options.seconds().into()) / (UPGRADES + 4));
        for upgrade in 0..case.upgrades {
            thread::sleep((began + step * (upgrade + 2)).saturating_duration_since(Instant::now()));
            predecessors.push(pgshoal.replace(stage, &mut pooler));
        }
        assert!(!load.is_finished(), "the load ended before the last upgrade: raise --seconds");
        load.join().expect("pgbench's summary")
    });
    assert!(predecessors.iter_mut().all(|process| process.wait_for_exit().success()));
    let files = fs::read_dir(logs.dir()).expect("pgbench's logs").flatten();
    let longest = files.map(|file| longest_micros(&fs::read_to_string(file.path()).expect("a log"))).max();
    UpgradeRun {
        longest_milliseconds: longest.expect("a log") as f64 / 1000.,
        transactions_per_second: number_after("tps = ", &summary),
    }
}

/// Each line has a client, the number of a transaction, and its latency.
fn longest_micros(log: &str) -> u64 {
    let latency = |line: &str| line.split(' ').nth(2).and_then(|word| word.parse().ok()).expect("a latency");
    log.lines().map(latency).max().expect("a transaction")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_pause_is_the_highest_latency() {
        assert_eq!(super::longest_micros("0 1 950 0 1700000000 5\n7 2 12000 0 1700000000 9\n"), 12_000);
    }
}
