//! A pooler that is the bottleneck, between the generator and the canned server.

use super::{CPU_TITLE, Case, Clients, RATE_TITLE};
use crate::contender::{Contender, Kind, PGBOUNCER, PGSHOAL, RELAY, Terms};
use crate::grid::Grid;
use crate::machine::Placement;
use crate::report::{Report, Target};
use crate::stage::{Run, Stage};

const POOL_SIZE: u32 = 64;
/// pgbench's own, so that a pooler that reads SQL has something to read.
const QUERY: &str = "SELECT abalance FROM pgbench_accounts WHERE aid = 48613;";
pub(super) const BUSY_TITLE: &str = "The pooler's CPU time, % of one core";

pub(super) fn run(stage: &Stage, placement: &Placement, contender: &Contender, clients: u32) -> Run {
    let mut canned = stage.database_host.start(&["canned", &stage.database_host.address.to_string()]);
    let terms = Terms::new(canned.line().parse().expect("the canned server's address"), POOL_SIZE, clients);
    stage.load(&contender.start(stage, placement, terms), &["generator", &clients.to_string(), QUERY])
}

pub(super) fn beside_the_others(stage: &Stage, placement: &Placement, report: &mut Report) {
    report.heading(&format!("A saturated core: canned replies, a pool of {POOL_SIZE}"));
    let mut contenders = stage.contenders(&[Kind::Pgbouncer, Kind::Odyssey]);
    contenders.insert(1, Contender::new(Kind::Relay));
    let cases = [64, 256, 4096].map(Clients);
    let grid = Grid::take(stage.options.runs(), &cases, &contenders, |clients, contender| {
        run(stage, placement, contender, clients.0)
    });
    let cpu = grid.figure(CPU_TITLE, 2, Run::microseconds);
    report.table_and_chart(&cpu, "saturated");
    report.table(&grid.figure("Of that in user space", 2, Run::user_microseconds));
    report.table(&grid.figure(RATE_TITLE, 0, Run::per_second));
    report.table(&grid.figure(BUSY_TITLE, 0, Run::busy_percent));
    let [few, more, many] = cases.map(|clients| clients.to_string());
    for (case, other, most) in [(&few, PGBOUNCER, 1.0), (&few, RELAY, 1.05), (&more, RELAY, 1.05)] {
        report.judge(
            &format!("Saturated, {case}: CPU over {other}'s"),
            cpu.against(case, other),
            Target::AtMost(most),
        );
    }
    let growth = cpu.ratio((&many, PGSHOAL), (&more, PGSHOAL));
    report.judge(&format!("Saturated, {many}: CPU over that at {more}"), growth, Target::AtMost(1.2));
}

/// Here, where nothing else hides it, is where following session state costs most.
pub(super) fn session_state(stage: &Stage, placement: &Placement, report: &mut Report) {
    report.heading("session_state, on a saturated core");
    let contenders = ["follow", "off"]
        .map(|state| stage.pgshoal.named(state).with_line(&format!("session_state = {state}")));
    let grid = Grid::take(stage.options.runs(), &[Case("simple", ())], &contenders, |_, contender| {
        run(stage, placement, contender, stage.options.clients)
    });
    let cpu = grid.figure(CPU_TITLE, 2, Run::microseconds);
    report.table(&cpu);
    report.judge(
        "session_state = follow: CPU over that with off",
        cpu.against("simple", "off"),
        Target::AtMost(1.03),
    );
}
