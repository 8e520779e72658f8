//! Large results and COPY, on real PostgreSQL.

use super::{Case, POOL_SIZE};
use crate::contender::{Contender, Kind, PGBOUNCER, Terms};
use crate::grid::Grid;
use crate::machine::Placement;
use crate::report::{Report, Target};
use crate::roles::ROW_BYTES;
use crate::stage::Stage;

const CLIENTS: u32 = 4;
const ROWS: u32 = 50_000;
const CASES: [Case<&str>; 3] = [
    Case("result", "SELECT line FROM lines"),
    Case("COPY out", "COPY lines TO STDOUT"),
    Case("COPY in", "COPY lines FROM STDIN WHERE false"),
];

pub(super) fn measure(stage: &Stage, placement: &Placement, report: &mut Report) {
    report.heading(&format!("Large results and COPY: {CLIENTS} clients, rows of {ROW_BYTES} bytes"));
    let rows = format!("SELECT repeat('x', {ROW_BYTES}) AS line FROM generate_series(1, {ROWS})");
    stage.connect().run(&format!("CREATE TABLE lines AS {rows}"));
    let mut contenders = stage.contenders(&[Kind::Pgbouncer]);
    let tuned = |pgbouncer: Contender| pgbouncer.named("PgBouncer, pkt_buf 64k").with_line("pkt_buf = 65536");
    contenders.extend(stage.other(Kind::Pgbouncer).map(tuned).into_iter().chain(stage.other(Kind::Odyssey)));
    contenders.push(Contender::new(Kind::Relay));
    let grid = Grid::take(stage.options.runs(), &CASES, &contenders, |Case(_, sql), contender| {
        let pooler = contender.start(stage, placement, Terms::new(stage.postgres, POOL_SIZE, CLIENTS));
        stage.load(&pooler, &["generator", &CLIENTS.to_string(), sql])
    });
    let rate = grid.figure("MB per CPU second", 0, |run| run.outcome.bytes / 1e6 / run.spent.seconds);
    report.table_and_chart(&rate, "bulk");
    report.table(&grid.figure("MB a second", 0, |run| run.outcome.bytes / 1e6 / run.outcome.seconds));
    for Case(case, _) in CASES {
        let title = format!("Large {case}: bytes per CPU second over PgBouncer's");
        report.judge(&title, rate.against(case, PGBOUNCER), Target::AtLeast(2.0));
    }
}
