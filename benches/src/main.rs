//! Measures pgshoal's CPU time per transaction and memory per idle client, and a fleet's throughput under
//! a skewed load, beside PgBouncer's. It also measures what following session state costs, and on request
//! the pause that an upgrade causes.
//!
//! A bad option or an unfit machine is an error message. A server that misbehaves during a
//! measurement is a panic, as in the test harness, which then prints the end of that server's log.

mod contender;
mod cpu;
mod machine;
mod memory;
mod options;
mod pgbench;
mod report;
mod samples;
mod skew;
mod upgrade;

use std::process::ExitCode;

use clap::Parser;
use pgshoal_tests::Postgres;

use crate::contender::{Contender, Pair, Stage};
use crate::cpu::Protocol;
use crate::machine::Placement;
use crate::options::{Measure, Options};

/// For the servers, the pool, the logs and the standard streams.
const SPARE_DESCRIPTORS: u32 = 200;

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("error: {message}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<(), String> {
    let contenders = Pair {
        pgshoal: Contender::pgshoal(&options.pgshoal, options.workers, "follow")?,
        baseline: Contender::pgbouncer(&options.pgbouncer)?,
    };
    let protocols = protocols(options, &contenders.baseline)?;
    let max_clients = options.most_clients() + contender::POOL_SIZE;
    machine::allow_descriptors(max_clients + SPARE_DESCRIPTORS)?;
    let placement = if options.no_pin { Placement::shared() } else { Placement::apart(options.workers)? };
    placement.move_to_load_cores();
    let postgres = Postgres::builder().set("shared_buffers", "128MB").start();
    let stage = Stage { postgres, placement, max_clients };

    report::print_setting(&contenders, &stage, options);
    if !protocols.is_empty() || options.measures(Measure::State) {
        cpu::load_tables(&stage);
    }
    for protocol in protocols {
        let runs = contenders
            .alternate(options.runs(), |contender| cpu::measure(contender, &stage, options, protocol));
        report::print_cpu(&runs, options, protocol);
    }
    if options.measures(Measure::State) {
        let with = |session_state| Contender::pgshoal(&options.pgshoal, options.workers, session_state);
        let runs = Pair { pgshoal: with("follow")?, baseline: with("off")? }
            .alternate(options.runs(), |contender| {
                cpu::measure(contender, &stage, options, Protocol::Simple)
            });
        report::print_state(&runs, options);
    }
    if options.measures(Measure::Memory) {
        let runs = contenders
            .alternate(options.runs(), |contender| memory::measure(contender, &stage, options.idle_clients));
        report::print_memory(&runs, options);
    }
    if options.measures(Measure::Skew) {
        let runs =
            contenders.alternate(options.runs(), |contender| skew::measure(contender, &stage, options));
        report::print_skew(&runs, options);
    }
    if options.only == Some(Measure::Upgrade) {
        cpu::load_tables(&stage);
        report::print_upgrade(options, |case| upgrade::measure(&contenders.pgshoal, &stage, options, case));
    }
    Ok(())
}

/// The protocols under which CPU is measured.
fn protocols(options: &Options, pgbouncer: &Contender) -> Result<Vec<Protocol>, String> {
    let mut protocols = Vec::from_iter(options.measures(Measure::Cpu).then_some(Protocol::Simple));
    if options.measures(Measure::Prepared) {
        let too_old = format!("prepared statements need PgBouncer 1.24 or later, not {}", pgbouncer.version);
        if pgbouncer.tracks_prepared_statements() {
            protocols.push(Protocol::Prepared);
        } else if options.only.is_some() {
            return Err(too_old);
        } else {
            eprintln!("One measurement is left out: {too_old}");
        }
    }
    Ok(protocols)
}
