//! Logins with SCRAM and without TLS, by what `auth_file` holds.

use super::saturated::BUSY_TITLE;
use super::{Case, POOL_SIZE};
use crate::contender::{Kind, PGBOUNCER, Terms};
use crate::grid::Grid;
use crate::machine::Placement;
use crate::report::{Report, Target};
use crate::roles::{BENCH, VERIFIER};
use crate::stage::{Run, Stage};

const CASES: [Case<&str>; 2] = [Case("verifier", VERIFIER), Case("password", BENCH)];

pub(super) fn measure(stage: &Stage, placement: &Placement, report: &mut Report) {
    report.heading("Logins: connect, SCRAM, leave");
    // This client refuses Odyssey's challenge, which has trailing bytes.
    let contenders = stage.contenders(&[Kind::Pgbouncer]);
    let grid = Grid::take(stage.options.runs(), &CASES, &contenders, |&Case(_, secret), contender| {
        let terms =
            Terms { secret: Some(secret), ..Terms::new(stage.postgres, POOL_SIZE, stage.options.clients) };
        stage.load(&contender.start(stage, placement, terms), &["logins"])
    });
    let rate = grid.figure("Logins per CPU second", 0, |run| run.outcome.transactions / run.spent.seconds);
    report.table_and_chart(&rate, "logins");
    report.table(&grid.figure("CPU per login, µs", 1, Run::microseconds));
    report.table(&grid.figure("Of that in user space", 1, Run::user_microseconds));
    report.table(&grid.figure(BUSY_TITLE, 0, Run::busy_percent));
    for Case(case, _) in CASES {
        let title = format!("SCRAM, stored {case}: logins per CPU second over PgBouncer's");
        report.judge(&title, rate.against(case, PGBOUNCER), Target::AtLeast(1.5));
    }
}
