//! Prints the results as Markdown.

use crate::contender::{Contender, POOL_SIZE, Pair, Stage};
use crate::cpu::{CpuRun, Protocol};
use crate::machine;
use crate::memory::MemoryRun;
use crate::options::{Options, TARGET_BUSY_CLIENTS, TARGET_IDLE_CLIENTS, TARGET_SKEW_CLIENTS};
use crate::samples::Samples;
use crate::skew::{self, SkewRun};
use crate::upgrade::{Case, UpgradeRun};

const CPU_TARGET: Target = Target::AtMost(1.0);
const STATE_TARGET: Target = Target::AtMost(1.03);
const MEMORY_TARGET: Target = Target::AtMost(0.5);
const SKEW_TARGET: Target = Target::AtLeast(2.0);

/// For the ratio of pgshoal's figure to the baseline's.
#[derive(Clone, Copy)]
enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Target {
    fn is_met_by(self, ratio: f64) -> bool {
        match self {
            Self::AtMost(most) => ratio <= most,
            Self::AtLeast(least) => ratio >= least,
        }
    }
}

pub(crate) fn print_setting(contenders: &Pair<Contender>, stage: &Stage, options: &Options) {
    let Pair { pgshoal, baseline: pgbouncer } = contenders;
    let placement = &stage.placement;
    let sharing = if placement.shares_a_core() { " (they share a physical core)" } else { "" };
    println!("- Poolers: {} with workers = {}; {}", pgshoal.version, options.workers, pgbouncer.version);
    println!("- Settings: transaction mode, a pool of {POOL_SIZE} on a single node, trust, TCP on loopback");
    println!("- Server: PostgreSQL {}", stage.postgres.connect().value("SHOW server_version"));
    println!("- Machine: {}", machine::describe());
    println!(
        "- CPUs: the pooler on {:?}, server and clients on {:?}{sharing}",
        placement.pooler, placement.load
    );
    println!("- Figures: median (lowest to highest) of {} alternating runs", options.runs());
    println!("- Ratio: the first column over the second, taken within each pair of runs");
}

pub(crate) fn print_cpu(runs: &[Pair<CpuRun>], options: &Options, protocol: Protocol) {
    print_heading(&format!(
        "pgbench -S -M {}, {} clients, {} s",
        protocol.name(),
        options.clients,
        options.seconds()
    ));
    println!("\nTarget, CPU at or below PgBouncer's: {}", print_cpu_rows(runs, options, CPU_TARGET));
}

pub(crate) fn print_state(runs: &[Pair<CpuRun>], options: &Options) {
    let title = format!("session_state, {} clients, {} s", options.clients, options.seconds());
    print_heading_of(&title, ["follow", "off"]);
    println!("\nTarget, under 3% more CPU than with off: {}", print_cpu_rows(runs, options, STATE_TARGET));
}

/// Returns the verdict.
fn print_cpu_rows(runs: &[Pair<CpuRun>], options: &Options, target: Target) -> String {
    let ratio = print_row("CPU per transaction, µs", 2, runs, |run| run.microseconds_per_transaction);
    print_row("Of that in user space, µs", 2, runs, |run| run.user_microseconds_per_transaction);
    print_row("Transactions a second", 0, runs, |run| run.transactions_per_second);
    let applies = options.workers == 1 && options.clients == TARGET_BUSY_CLIENTS && !options.no_pin;
    verdict(&ratio, target, applies)
}

pub(crate) fn print_memory(runs: &[Pair<MemoryRun>], options: &Options) {
    print_heading(&format!("{} idle clients, after a query", options.idle_clients));
    let ratio = print_row("Growth per client, bytes", 0, runs, |run| run.bytes_per_client);
    print_row("Resident before, MB", 1, runs, |run| run.baseline_megabytes);
    print_row("Resident after, MB", 1, runs, |run| run.loaded_megabytes);
    let applies = options.workers == 1 && options.idle_clients == TARGET_IDLE_CLIENTS;
    println!("\nTarget, memory at most half of PgBouncer's: {}", verdict(&ratio, MEMORY_TARGET, applies));
}

pub(crate) fn print_skew(runs: &[Pair<SkewRun>], options: &Options) {
    let (clients, servers) = (skew::spread(options.skew_clients), skew::SERVERS);
    print_heading(&format!("Clients {clients:?}, {servers} servers, {} s", options.seconds()));
    let ratio = print_row("Transactions a second", 0, runs, |run| run.transactions_per_second);
    print_row("Of those on the busy node", 0, runs, |run| run.on_busy_node);
    let highest = |side: fn(&Pair<SkewRun>) -> u32| runs.iter().map(side).max().unwrap_or(0);
    let (ours, theirs) =
        (highest(|pair| pair.pgshoal.most_servers), highest(|pair| pair.baseline.most_servers));
    print_cells(["Most connections in any run", &ours.to_string(), &theirs.to_string(), ""]);
    let applies = options.workers == 1 && options.skew_clients == TARGET_SKEW_CLIENTS;
    let outcome = if ours > servers {
        format!("MISSED, since pgshoal had {ours} connections")
    } else {
        verdict(&ratio, SKEW_TARGET, applies)
    };
    println!("\nTarget, twice PgBouncer's throughput within {servers} connections: {outcome}");
}

pub(crate) fn print_upgrade(options: &Options, measure: impl Fn(Case) -> UpgradeRun) {
    let round = |_| Case::all().map(&measure).collect::<Vec<_>>();
    let rounds: Vec<_> = (0..options.runs()).map(round).collect();
    let title = format!("pgbench -S -M prepared, {} clients, {} s", options.clients, options.seconds());
    println!();
    print_cells([&title, "Longest transaction, ms", "Transactions a second", "Errors"]);
    print_cells(["---"; 4]);
    for (index, case) in Case::all().enumerate() {
        let of =
            |figure: fn(&UpgradeRun) -> f64| Samples::new(rounds.iter().map(|runs| figure(&runs[index])));
        let (longest, rate) = (of(|run| run.longest_milliseconds), of(|run| run.transactions_per_second));
        // A run with an error has ended the benchmark.
        print_cells([&case.to_string(), &format!("{longest:.1}"), &format!("{rate:.0}"), "none"]);
    }
}

fn verdict(ratio: &Samples, target: Target, applies: bool) -> String {
    if !applies {
        return "not judged, since it is stated for the default clients, workers and pinning".to_owned();
    }
    let outcome = if target.is_met_by(ratio.median()) { "met" } else { "MISSED" };
    let runs_disagree = target.is_met_by(ratio.lowest()) != target.is_met_by(ratio.highest());
    let doubt = if runs_disagree { ", with runs on both sides of the target" } else { "" };
    format!("{outcome} at a ratio of {:.3}{doubt}", ratio.median())
}

fn print_heading(title: &str) {
    print_heading_of(title, ["pgshoal", "PgBouncer"]);
}

fn print_heading_of(title: &str, [first, second]: [&str; 2]) {
    println!();
    print_cells([title, first, second, "Ratio"]);
    print_cells(["---"; 4]);
}

/// Returns the ratios that it printed.
fn print_row<T>(title: &str, digits: usize, runs: &[Pair<T>], figure: fn(&T) -> f64) -> Samples {
    let pgshoal = Samples::new(runs.iter().map(|pair| figure(&pair.pgshoal)));
    let baseline = Samples::new(runs.iter().map(|pair| figure(&pair.baseline)));
    let ratio = Samples::new(runs.iter().map(|pair| figure(&pair.pgshoal) / figure(&pair.baseline)));
    print_cells([
        title,
        &format!("{pgshoal:.digits$}"),
        &format!("{baseline:.digits$}"),
        &format!("{ratio:.2}"),
    ]);
    ratio
}

fn print_cells([title, pgshoal, baseline, ratio]: [&str; 4]) {
    println!("| {title:<40} | {pgshoal:<24} | {baseline:<24} | {ratio:<19} |");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_follows_the_median_and_admits_disagreement() {
        let judge = |ratios: [f64; 3]| verdict(&Samples::new(ratios), CPU_TARGET, true);
        assert_eq!(judge([0.8, 1.0, 1.0]), "met at a ratio of 1.000");
        assert_eq!(judge([1.1, 1.2, 1.3]), "MISSED at a ratio of 1.200");
        assert_eq!(
            judge([0.9, 1.01, 1.3]),
            "MISSED at a ratio of 1.010, with runs on both sides of the target"
        );
    }

    #[test]
    fn a_throughput_must_reach_its_target() {
        let judge = |ratio: f64| verdict(&Samples::new([ratio]), SKEW_TARGET, true);
        assert_eq!(judge(2.0), "met at a ratio of 2.000");
        assert_eq!(judge(1.9), "MISSED at a ratio of 1.900");
    }
}
