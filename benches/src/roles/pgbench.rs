//! pgbench, measured from its log of transactions. It fails if any client gets an error or is disconnected.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs, thread};

use clap::Args;
use pgshoal_tests::{Site, postgres_program};

use super::{BENCH, Outcome, announce_end, announce_start};

#[derive(Args)]
pub(crate) struct Work {
    #[arg(long)]
    tls: bool,
    /// The text of a script.
    #[arg(long)]
    script: Option<String>,
    #[arg(last = true)]
    arguments: Vec<String>,
}

impl Work {
    /// The first report of progress, a second after the start, ends the warm-up.
    pub(super) fn run(self, target: SocketAddr, seconds: u64, clients: usize) -> Outcome {
        let (logs, scripts) = (Site::reserve(), Site::reserve());
        let jobs = thread::available_parallelism().map_or(1, usize::from).min(clients);
        let mut command = pgbench(target, self.tls);
        command.args(["--no-vacuum", "--progress=1", "--log"]).args(&self.arguments);
        command.args([format!("--client={clients}"), format!("--jobs={jobs}")]);
        command.arg(format!("--time={}", seconds + 1)).arg("--log-prefix").arg(logs.dir().join("log"));
        if let Some(script) = &self.script {
            command.arg("--file").arg(scripts.write("script.sql", script));
        }
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().expect("start pgbench");
        let (mut began, mut said) = (None, String::new());
        for line in BufReader::new(child.stderr.take().expect("a pipe")).lines().map_while(Result::ok) {
            if !line.starts_with("progress:") {
                said += &format!("{line}\n");
            } else if began.is_none() {
                announce_start();
                began = SystemTime::now().duration_since(UNIX_EPOCH).ok();
            }
        }
        assert!(child.wait().expect("pgbench's status").success(), "pgbench failed:\n{said}");
        let began = began.expect("pgbench ended during its warm-up: raise --seconds");
        announce_end();
        let files = fs::read_dir(logs.dir()).expect("pgbench's logs").flatten();
        let log: String = files.map(|file| fs::read_to_string(file.path()).expect("a log")).collect();
        summarise(&log, began.as_micros() as u64)
    }
}

pub(super) fn make_tables(target: SocketAddr, scale: u32) {
    let arguments = ["--initialize", "--quiet", &format!("--scale={scale}")];
    let output = pgbench(target, false).args(arguments).output().expect("start pgbench");
    assert!(output.status.success(), "pgbench failed:\n{}", String::from_utf8_lossy(&output.stderr));
    announce_end();
}

fn pgbench(target: SocketAddr, has_tls: bool) -> Command {
    // The caller's libpq settings could pick another server, and its locale another wording.
    let environment = env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"PG"));
    let mut command = Command::new(postgres_program("pgbench"));
    command.env_clear().envs(environment).envs([("LC_ALL", "C"), ("PGUSER", BENCH), ("PGDATABASE", BENCH)]);
    command.env("PGHOST", target.ip().to_string()).env("PGPORT", target.port().to_string());
    command.env("PGSSLMODE", if has_tls { "require" } else { "disable" });
    command
}

/// A line has a client, a number, the latency, a script, and the end as seconds and microseconds.
fn summarise(log: &str, since_micros: u64) -> Outcome {
    let (mut latencies, mut last) = (Vec::new(), since_micros);
    for line in log.lines() {
        let numbers: Vec<u64> = line.split(' ').map_while(|word| word.parse().ok()).collect();
        let [_, _, latency, _, seconds, micros] = numbers[..] else { panic!("pgbench logged {line:?}") };
        let end = seconds * 1_000_000 + micros;
        if end >= since_micros {
            latencies.push(latency);
            last = last.max(end);
        }
    }
    latencies.sort_unstable();
    let percentile = |percent: usize| {
        let rank = (latencies.len() * percent).div_ceil(100).checked_sub(1).expect("a transaction");
        latencies[rank] as f64 / 1e3
    };
    Outcome {
        transactions: latencies.len() as f64,
        seconds: (last - since_micros) as f64 / 1e6,
        bytes: 0.0,
        p99_milliseconds: percentile(99),
        longest_milliseconds: percentile(100),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_ends_after_the_warm_up_counts() {
        let measured =
            (1..=200).rev().map(|number| format!("3 {number} {} 0 11 {}\n", number * 1000, number * 2500));
        let log = format!("0 1 900000 0 9 999999\n{}", measured.collect::<String>());
        let (p99_milliseconds, longest_milliseconds) = (198.0, 200.0);
        assert_eq!(
            summarise(&log, 10_000_000),
            Outcome { transactions: 200.0, seconds: 1.5, bytes: 0.0, p99_milliseconds, longest_milliseconds }
        );
    }
}
