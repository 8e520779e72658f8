//! Measures pgshoal beside other poolers, and writes tables and charts.
//!
//! A bad option or an unfit machine is an error message. A server that misbehaves during a
//! measurement is a panic, as in the test harness, which then prints the end of that server's log.

mod contender;
mod grid;
mod host;
mod machine;
mod measures;
mod options;
mod report;
mod roles;
mod stage;
mod usage;

use std::process::ExitCode;

use clap::Parser;

use crate::options::Options;
use crate::report::Report;
use crate::roles::Role;
use crate::stage::Stage;

fn main() -> ExitCode {
    if std::env::args().nth(1).as_deref() == Some(roles::FLAG) {
        Role::parse_from(std::env::args().skip(1)).play();
        return ExitCode::SUCCESS;
    }
    match run(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("error: {message}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: Options) -> Result<(), String> {
    let mut report = Report::create(&options.out)?;
    let stage = Stage::set(options)?;
    report.text(&stage.describe());
    measures::take_all(&stage, &mut report);
    report.finish();
    Ok(())
}
