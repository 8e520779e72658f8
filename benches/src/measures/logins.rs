//! Logins with SCRAM, against a stored verifier and without TLS.

use super::saturated::BUSY_TITLE;
use super::{Case, POOL_SIZE};
use crate::contender::{Kind, PGBOUNCER, Terms};
use crate::grid::Grid;
use crate::machine::Placement;
use crate::report::{Report, Target};
use crate::stage::{Run, Stage};

pub(super) fn measure(stage: &Stage, placement: &Placement, report: &mut Report) {
    report.heading("Logins: connect, SCRAM, leave");
    // This client refuses Odyssey's challenge, which has trailing bytes.
    let contenders = stage.contenders(&[Kind::Pgbouncer]);
    let grid = Grid::take(stage.options.runs(), &[Case("SCRAM", ())], &contenders, |_, contender| {
        let terms = Terms { has_scram: true, ..Terms::new(stage.postgres, POOL_SIZE, stage.options.clients) };
        stage.load(&contender.start(stage, placement, terms), &["logins"])
    });
    let rate = grid.figure("Logins per CPU second", 0, |run| run.outcome.transactions / run.spent.seconds);
    report.table_and_chart(&rate, "logins");
    report.table(&grid.figure("CPU per login in user space, µs", 1, Run::user_microseconds));
    report.table(&grid.figure(BUSY_TITLE, 0, Run::busy_percent));
    report.judge(
        "SCRAM logins per CPU second, over PgBouncer's",
        rate.against("SCRAM", PGBOUNCER),
        Target::AtLeast(1.5),
    );
}
