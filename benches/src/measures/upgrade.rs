//! The longest that a client waits for a transaction while pgshoal is replaced again and again.

use std::thread;
use std::time::{Duration, Instant};

use super::{Case, POOL_SIZE, RATE_TITLE, SELECT_ONLY};
use crate::contender::Terms;
use crate::grid::Grid;
use crate::machine::Placement;
use crate::report::Report;
use crate::roles::Outcome;
use crate::stage::Stage;

const UPGRADES: u32 = 10;
const LEAST_SECONDS: u32 = 3;

pub(super) fn measure(stage: &Stage, placement: &Placement, report: &mut Report) {
    report.heading(&format!("Upgrades under pgbench -S -M prepared: {} clients", stage.options.clients));
    stage.need_tables(1);
    // The runs with none show how much of a pause is the machine's own.
    let upgrades = [Case("ten upgrades", UPGRADES), Case("no upgrade", 0)];
    let grid = Grid::take(
        stage.options.runs(),
        &[Case("plain", false), Case("TLS", true)],
        &upgrades,
        |tls, upgrades| run(stage, placement, tls.1, upgrades.1),
    );
    report.table(&grid.figure("Longest transaction, ms", 1, |outcome| outcome.longest_milliseconds));
    report.table(&grid.figure(RATE_TITLE, 0, Outcome::per_second));
}

fn run(stage: &Stage, placement: &Placement, has_tls: bool, upgrades: u32) -> Outcome {
    let (clients, seconds) = (stage.options.clients, stage.options.seconds().max(LEAST_SECONDS));
    let terms = Terms { has_tls, ..Terms::new(stage.postgres, POOL_SIZE, clients) };
    let mut pooler = stage.pgshoal.start(stage, placement, terms);
    let tls: &[&str] = if has_tls { &["--tls"] } else { &[] };
    let count = clients.to_string();
    let role = [&["pgbench", &count], tls, &["--", SELECT_ONLY, "--protocol=prepared"]].concat();
    let mut load = stage.start_load_for(seconds, pooler.address, &role);
    load.line();
    let (began, length) = (Instant::now(), Duration::from_secs(seconds.into()));
    let upgrade = |number: u32| {
        thread::sleep((began + length * number / (UPGRADES + 2)).saturating_duration_since(Instant::now()));
        stage.pgshoal.replace(placement, &mut pooler)
    };
    let mut predecessors: Vec<_> = (0..upgrades).map(upgrade).collect();
    assert!(began.elapsed() < length, "the load ended before the last upgrade: raise --seconds");
    load.line();
    assert!(predecessors.iter_mut().all(|process| process.wait_for_exit().success()));
    Outcome::parse(&load.line())
}
