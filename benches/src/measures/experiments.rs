//! Three published experiments. Nothing is pinned, and the poolers may use every core.

use pgshoal_tests::wait_until;

use super::{Clients, RATE_TITLE, SELECT_ONLY};
use crate::contender::{Contender, Kind, Terms};
use crate::grid::Grid;
use crate::machine::Placement;
use crate::report::Report;
use crate::roles::{BENCH, MAX_CONNECTIONS};
use crate::stage::{Run, Stage};

/// 5 million accounts, in 50 branches.
const SCALE: u32 = 50;
const TPC_B: &str = "--builtin=tpcb-like";
const MOST_CLIENTS: u32 = 600;
const _: () = assert!(MOST_CLIENTS < MAX_CONNECTIONS);

/// Each cell is a pooler with a pool under some clients.
struct Sweep<'a> {
    stage: &'a Stage,
    placement: &'a Placement,
    script: &'a str,
}

impl Sweep<'_> {
    fn run(&self, contender: &Contender, pool_size: u32, clients: u32) -> Run {
        let Self { stage, placement, script } = self;
        let mut observer = stage.connect();
        let sessions = format!("SELECT count(*) FROM pg_stat_activity WHERE usename = '{BENCH}'");
        wait_until("the servers of the run before have gone", || observer.value(&sessions) == "1");
        if *script == TPC_B {
            // Dead rows would make each run slower than the one before.
            observer.run("VACUUM pgbench_branches, pgbench_tellers");
        }
        let pooler = contender.start(stage, placement, Terms::new(stage.postgres, pool_size, clients));
        stage.load(&pooler, &["pgbench", &clients.to_string(), "--", script])
    }

    fn over_clients(&self, counts: &[u32], contenders: &[Contender], pool_size: u32) -> Grid<Run> {
        let cases: Vec<_> = self.stage.options.sweep(counts).into_iter().map(Clients).collect();
        Grid::take(self.stage.options.runs(), &cases, contenders, |clients, contender| {
            self.run(contender, pool_size, clients.0)
        })
    }
}

fn on_every_core(stage: &Stage) -> Contender {
    stage.pgshoal.clone().with_workers(stage.cpus.len() as u32)
}

/// After ClickHouse's comparison of one PgBouncer with a fleet of them.
pub(super) fn fleet(stage: &Stage, placement: &Placement, report: &mut Report) {
    let cores = stage.cpus.len() as u32;
    let pool_size = 10 * cores;
    report.heading(&format!("One port on {cores} cores: pgbench -S, {pool_size} servers in all"));
    stage.need_tables(SCALE);
    let mut contenders = vec![on_every_core(stage)];
    if let Some(pgbouncer) = stage.other(Kind::Pgbouncer) {
        let fleet = pgbouncer.named(&format!("fleet of {cores} PgBouncers")).with_workers(cores);
        contenders.extend([pgbouncer, fleet]);
    }
    let grid = Sweep { stage, placement, script: SELECT_ONLY }.over_clients(
        &[8, 32, 64, 128, 256],
        &contenders,
        pool_size,
    );
    report.table_and_chart(&grid.figure(RATE_TITLE, 0, Run::per_second), "fleet");
}

/// After a measurement of what Pgpool-II costs. Every client has a server.
pub(super) fn pgpool(stage: &Stage, placement: &Placement, report: &mut Report) {
    report.heading("The price of a pooler: a point select on 5 million rows");
    stage.need_tables(SCALE);
    let mut contenders = vec![on_every_core(stage), Contender::new(Kind::Direct)];
    contenders.extend(stage.other(Kind::Pgpool));
    let grid =
        Sweep { stage, placement, script: SELECT_ONLY }.over_clients(&[2, 4, 8, 16, 32], &contenders, 32);
    report.table_and_chart(&grid.figure(RATE_TITLE, 0, Run::per_second), "price");
}

/// After Percona's test of more clients than cores.
pub(super) fn oversubscription(stage: &Stage, placement: &Placement, report: &mut Report) {
    let cores = stage.cpus.len() as u32;
    let (pool_size, sweep) = (8 * cores, Sweep { stage, placement, script: TPC_B });
    report.heading(&format!("More clients than cores: pgbench's TPC-B, a pool of {pool_size}"));
    stage.need_tables(SCALE);
    let mut counts = vec![cores.min(MOST_CLIENTS), 56, 150, 300, MOST_CLIENTS];
    counts.sort_unstable();
    counts.dedup();
    let contenders = [on_every_core(stage), Contender::new(Kind::Direct)];
    let grid = sweep.over_clients(&counts, &contenders, pool_size);
    let mut show = |grid: Grid<Run>, name| {
        report.table_and_chart(&grid.figure(RATE_TITLE, 0, Run::per_second), name);
        report.table(&grid.figure("p99 latency, ms", 0, |run| run.outcome.p99_milliseconds));
    };
    show(grid, "oversubscription");

    let sizes = stage.options.sweep(&[2, 4, 8, 16, 32, 64, 150, 300]);
    let pooled = [contenders[0].named("pgshoal under 300 clients, by pool size")];
    show(
        Grid::take(stage.options.runs(), &sizes, &pooled, |&size, pgshoal| sweep.run(pgshoal, size, 300)),
        "pool-size",
    );
}
