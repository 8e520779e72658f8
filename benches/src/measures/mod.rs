//! The measurements, each of which writes a section of the report.

mod bulk;
mod experiments;
mod idle;
mod logins;
mod queries;
mod saturated;
mod skew;
mod upgrade;
mod workers;

use std::fmt;

use crate::machine::Placement;
use crate::options::Measure;
use crate::report::Report;
use crate::stage::Stage;

/// Where a measurement names no other.
const POOL_SIZE: u32 = 20;
const SELECT_ONLY: &str = "--select-only";
const CPU_TITLE: &str = "CPU per transaction, µs";
const RATE_TITLE: &str = "Transactions a second";

type Section = (&'static [Measure], fn(&Stage, &Placement, &mut Report));

/// Those that have one core for the pooler.
const PINNED: [Section; 9] = [
    (&[Measure::Saturated], saturated::beside_the_others),
    (&[Measure::State], saturated::session_state),
    (&[Measure::Cpu, Measure::Prepared, Measure::Tls], queries::measure),
    (&[Measure::Memory], idle::measure),
    (&[Measure::Logins], logins::measure),
    (&[Measure::Bulk], bulk::measure),
    (&[Measure::Skew], skew::measure),
    (&[Measure::Upgrade], upgrade::measure),
    (&[Measure::Workers], workers::measure),
];

const UNPINNED: [Section; 3] = [
    (&[Measure::Fleet], experiments::fleet),
    (&[Measure::Pgpool], experiments::pgpool),
    (&[Measure::Oversubscription], experiments::oversubscription),
];

pub(crate) fn take_all(stage: &Stage, report: &mut Report) {
    report.judges = stage.options.is_standard();
    let (apart, shared) = (stage.placement(stage.options.workers), Placement::shared(&stage.cpus));
    for (sections, placement) in [(&PINNED[..], apart), (&UNPINNED[..], shared)] {
        for (measures, measure) in sections {
            if measures.iter().any(|&measure| stage.options.measures(measure)) {
                stage.place(&placement);
                measure(stage, &placement, report);
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Clients(u32);

impl fmt::Display for Clients {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} clients", self.0)
    }
}

/// A case with a name.
struct Case<T>(&'static str, T);

impl<T> fmt::Display for Case<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0)
    }
}
