//! What further workers cost, when they have too little to do and when they have too much.

use super::{CPU_TITLE, Clients, POOL_SIZE, RATE_TITLE, SELECT_ONLY, saturated};
use crate::contender::Terms;
use crate::grid::Grid;
use crate::machine::Placement;
use crate::report::{Report, Target};
use crate::stage::{Run, Stage};

const ONE: &str = "1 worker";

pub(super) fn measure(stage: &Stage, _: &Placement, report: &mut Report) {
    report.heading("Further workers");
    stage.need_tables(1);
    let take = |workers: u32, clients: u32, run: &dyn Fn(&_, &Placement) -> Run| {
        let placement = stage.placement(workers.min(stage.cpus.len() as u32 / 2).max(1));
        stage.place(&placement);
        let many = stage.pgshoal.named(&format!("{workers} workers")).with_workers(workers);
        let contenders = [many, stage.pgshoal.named(ONE).with_workers(1)];
        let grid = Grid::take(stage.options.runs(), &[Clients(clients)], &contenders, |_, pgshoal| {
            run(pgshoal, &placement)
        });
        (grid.figure(RATE_TITLE, 0, Run::per_second), grid.figure(CPU_TITLE, 2, Run::microseconds), placement)
    };

    let (rate, cpu, placement) = take(16, 8, &|pgshoal, placement| {
        let pooler = pgshoal.start(stage, placement, Terms::new(stage.postgres, POOL_SIZE, 8));
        stage.load(&pooler, &["pgbench", "8", "--", SELECT_ONLY])
    });
    report.text(&format!("Under pgbench -S, {placement}."));
    [&rate, &cpu].into_iter().for_each(|figure| report.table(figure));
    let ratio = rate.against(&rate.cases[0], ONE);
    report.judge("8 clients on 16 workers: throughput over one worker's", ratio, Target::AtLeast(0.97));

    let (rate, cpu, placement) =
        take(2, 256, &|pgshoal, placement| saturated::run(stage, placement, pgshoal, 256));
    report.text(&format!("Under saturation, {placement}."));
    [&rate, &cpu].into_iter().for_each(|figure| report.table(figure));
    report.judge(
        "2 saturated workers: CPU over one worker's",
        cpu.against(&cpu.cases[0], ONE),
        Target::AtMost(1.05),
    );
}
