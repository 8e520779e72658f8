//! `pgbench --select-only` on real PostgreSQL.

use super::{CPU_TITLE, Case, POOL_SIZE, RATE_TITLE, SELECT_ONLY};
use crate::contender::{Contender, Kind, PGBOUNCER, Terms};
use crate::grid::Grid;
use crate::machine::Placement;
use crate::options::Measure;
use crate::report::{Report, Target};
use crate::stage::{Run, Stage};

pub(super) fn measure(stage: &Stage, placement: &Placement, report: &mut Report) {
    let clients = stage.options.clients;
    report.heading(&format!("pgbench -S: {clients} clients, a pool of {POOL_SIZE}"));
    stage.need_tables(1);
    let contenders = stage.contenders(&[Kind::Pgbouncer, Kind::Odyssey, Kind::Pgpool]);
    let mut cases =
        vec![Case("simple", Measure::Cpu), Case("prepared", Measure::Prepared), Case("TLS", Measure::Tls)];
    cases.retain(|case| stage.options.measures(case.1));
    if !contenders.iter().all(Contender::tracks_prepared_statements) {
        report.text("Prepared statements are left out, since they need PgBouncer 1.24 or later.");
        cases.retain(|case| case.1 != Measure::Prepared);
    }
    let grid = Grid::take(stage.options.runs(), &cases, &contenders, |Case(_, measure), contender| {
        let count = clients.to_string();
        let role: &[&str] = match measure {
            Measure::Tls => &["pgbench", &count, "--tls", "--", SELECT_ONLY],
            Measure::Prepared => &["pgbench", &count, "--", SELECT_ONLY, "--protocol=prepared"],
            _ => &["pgbench", &count, "--", SELECT_ONLY],
        };
        let terms =
            Terms { has_tls: *measure == Measure::Tls, ..Terms::new(stage.postgres, POOL_SIZE, clients) };
        stage.load(&contender.start(stage, placement, terms), role)
    });
    let cpu = grid.figure(CPU_TITLE, 1, Run::microseconds);
    let p99 = grid.figure("p99 latency, ms", 1, |run| run.outcome.p99_milliseconds);
    report.table_and_chart(&cpu, "pgbench");
    report.table(&grid.figure("Of that in user space", 1, Run::user_microseconds));
    report.table(&p99);
    report.table(&grid.figure(RATE_TITLE, 0, Run::per_second));
    for Case(case, _) in cases {
        for (figure, what, most) in [(&cpu, "CPU", 0.9), (&p99, "p99", 1.0)] {
            let title = format!("pgbench, {case}: {what} over PgBouncer's");
            report.judge(&title, figure.against(case, PGBOUNCER), Target::AtMost(most));
        }
    }
}
