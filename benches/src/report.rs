//! Prints the results as Markdown.

use crate::contender::{Contender, POOL_SIZE, Pair, Stage};
use crate::cpu::{CpuRun, Protocol};
use crate::machine;
use crate::memory::MemoryRun;
use crate::options::{Options, TARGET_BUSY_CLIENTS, TARGET_IDLE_CLIENTS};
use crate::samples::Samples;

/// The most that pgshoal may cost, as a share of PgBouncer's cost.
const CPU_TARGET: f64 = 1.0;
const MEMORY_TARGET: f64 = 0.5;

pub(crate) fn print_setting(contenders: &Pair<Contender>, stage: &Stage, options: &Options) {
    let Pair { pgshoal, pgbouncer } = contenders;
    let placement = &stage.placement;
    let sharing = if placement.shares_a_core() { " (they share a physical core)" } else { "" };
    println!("- Poolers: {} with workers = {}; {}", pgshoal.version, options.workers, pgbouncer.version);
    println!("- Settings: transaction mode, a pool of {POOL_SIZE}, trust, TCP on loopback");
    println!("- Server: PostgreSQL {}", stage.postgres.connect().value("SHOW server_version"));
    println!("- Machine: {}", machine::describe());
    println!(
        "- CPUs: the pooler on {:?}, server and clients on {:?}{sharing}",
        placement.pooler, placement.load
    );
    println!("- Figures: median (lowest to highest) of {} alternating runs", options.runs());
    println!("- Ratio: pgshoal over PgBouncer, taken within each pair of runs");
}

pub(crate) fn print_cpu(runs: &[Pair<CpuRun>], options: &Options, protocol: Protocol) {
    print_heading(&format!(
        "pgbench -S -M {}, {} clients, {} s",
        protocol.name(),
        options.clients,
        options.seconds()
    ));
    let ratio = print_row("CPU per transaction, µs", 2, runs, |run| run.microseconds_per_transaction);
    print_row("Of that in user space, µs", 2, runs, |run| run.user_microseconds_per_transaction);
    print_row("Transactions a second", 0, runs, |run| run.transactions_per_second);
    let applies = options.workers == 1 && options.clients == TARGET_BUSY_CLIENTS && !options.no_pin;
    println!("\nTarget, CPU at or below PgBouncer's: {}", verdict(&ratio, CPU_TARGET, applies));
}

pub(crate) fn print_memory(runs: &[Pair<MemoryRun>], options: &Options) {
    print_heading(&format!("{} idle clients, after a query", options.idle_clients));
    let ratio = print_row("Growth per client, bytes", 0, runs, |run| run.bytes_per_client);
    print_row("Resident before, MB", 1, runs, |run| run.baseline_megabytes);
    print_row("Resident after, MB", 1, runs, |run| run.loaded_megabytes);
    let applies = options.workers == 1 && options.idle_clients == TARGET_IDLE_CLIENTS;
    println!("\nTarget, memory at most half of PgBouncer's: {}", verdict(&ratio, MEMORY_TARGET, applies));
}

fn verdict(ratio: &Samples, target: f64, applies: bool) -> String {
    if !applies {
        return "not judged, since it is stated for the default clients, workers and pinning".to_owned();
    }
    let outcome = if ratio.median() <= target { "met" } else { "MISSED" };
    let runs_disagree = ratio.lowest() <= target && target < ratio.highest();
    let doubt = if runs_disagree { ", with runs on both sides of the target" } else { "" };
    format!("{outcome} at a ratio of {:.3}{doubt}", ratio.median())
}

fn print_heading(title: &str) {
    println!();
    print_cells([title, "pgshoal", "PgBouncer", "Ratio"]);
    print_cells(["---"; 4]);
}

/// Returns the ratios that it printed.
fn print_row<T>(title: &str, digits: usize, runs: &[Pair<T>], figure: fn(&T) -> f64) -> Samples {
    let pgshoal = Samples::new(runs.iter().map(|pair| figure(&pair.pgshoal)));
    let pgbouncer = Samples::new(runs.iter().map(|pair| figure(&pair.pgbouncer)));
    let ratio = Samples::new(runs.iter().map(|pair| figure(&pair.pgshoal) / figure(&pair.pgbouncer)));
    print_cells([
        title,
        &format!("{pgshoal:.digits$}"),
        &format!("{pgbouncer:.digits$}"),
        &format!("{ratio:.2}"),
    ]);
    ratio
}

fn print_cells([title, pgshoal, pgbouncer, ratio]: [&str; 4]) {
    println!("| {title:<40} | {pgshoal:<24} | {pgbouncer:<24} | {ratio:<19} |");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_follows_the_median_and_admits_disagreement() {
        let judge = |ratios: [f64; 3]| verdict(&Samples::new(ratios), 1.0, true);
        assert_eq!(judge([0.8, 1.0, 1.0]), "met at a ratio of 1.000");
        assert_eq!(judge([1.1, 1.2, 1.3]), "MISSED at a ratio of 1.200");
        assert_eq!(
            judge([0.9, 1.01, 1.3]),
            "MISSED at a ratio of 1.010, with runs on both sides of the target"
        );
    }
}
