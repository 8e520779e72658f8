//! Running many seeds on all cores.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use pgshoal_core::{Mark, Marks};

use crate::fleet;
use crate::scenario::{Scenario, Settings, Tier, failover};
use crate::world::{Outcome, Violation};

pub(crate) fn run(scenario: &Scenario, record: bool) -> Outcome {
    match scenario.tier {
        Tier::Cores => crate::cores::run(scenario, record),
        Tier::Turmoil => crate::under_turmoil::run(scenario, record),
    }
}

pub(crate) fn run_seed(seed: u64, settings: &Settings) -> Outcome {
    match settings.fleet {
        Some(shape) => fleet::run(&fleet::Scenario::generate(seed, settings, shape), false),
        None => run(&Scenario::generate(seed, settings), false),
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Summary {
    pub(crate) is_fleet: bool,
    has_failover: bool,
    pub(crate) seeds: u64,
    pub(crate) transactions: u64,
    pub(crate) with_cancel: u64,
    /// Of a server between workers, or in a fleet of a permit between nodes.
    pub(crate) with_move: u64,
    pub(crate) with_fault: u64,
    pub(crate) with_all_three: u64,
    pub(crate) peer_messages: u64,
    pub(crate) peer_bytes: u64,
    pub(crate) node_time: Duration,
    /// Added up over the threads.
    pub(crate) busy: Duration,
    pub(crate) marks: Marks,
    /// In order of seed.
    pub(crate) failures: Vec<(u64, Violation)>,
}

impl Summary {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self { is_fleet: settings.fleet.is_some(), has_failover: settings.has_failover, ..Self::default() }
    }

    pub(crate) fn add(&mut self, seed: u64, outcome: &Outcome, took: Duration) {
        let (cancel, fault) = (outcome.tally.cancels > 0, outcome.tally.faults > 0);
        let moved = outcome.marks.count(self.mark_of_move()) > 0;
        self.seeds += 1;
        self.transactions += outcome.tally.transactions;
        self.with_cancel += u64::from(cancel);
        self.with_move += u64::from(moved);
        self.with_fault += u64::from(fault);
        self.with_all_three += u64::from(cancel && moved && fault);
        self.peer_messages += outcome.tally.peer_messages;
        self.peer_bytes += outcome.tally.peer_bytes;
        self.node_time += outcome.tally.node_time;
        self.busy += took;
        self.marks.add(&outcome.marks);
        self.failures.extend(outcome.violation.clone().map(|violation| (seed, violation)));
    }

    pub(crate) fn mark_of_move(&self) -> Mark {
        if self.is_fleet { Mark::LoanGranted } else { Mark::ServerMoved }
    }

    /// Those that seeds of this kind are there to reach.
    pub(crate) fn due_marks(&self) -> impl Iterator<Item = Mark> + '_ {
        Mark::ALL
            .iter()
            .copied()
            .filter(|mark| fleet::MARKS.contains(mark) == self.is_fleet)
            .filter(|mark| failover::MARKS.contains(mark) == self.has_failover)
    }

    pub(crate) fn missed_marks(&self) -> Vec<Mark> {
        self.due_marks().filter(|&mark| self.marks.count(mark) == 0).collect()
    }
}

pub(crate) struct Sweep<'a> {
    pub(crate) seeds: Range<u64>,
    pub(crate) settings: &'a Settings,
    pub(crate) threads: usize,
    /// No further seed is started after this long.
    pub(crate) time_limit: Option<Duration>,
}

/// A bug that fails many seeds need not be waited for.
const MAX_FAILURES: usize = 100;

impl Sweep<'_> {
    pub(crate) fn run(&self) -> Summary {
        let (next, summary, began) =
            (AtomicU64::new(0), Mutex::new(Summary::new(self.settings)), Instant::now());
        let count = self.seeds.end - self.seeds.start;
        let bar = match self.time_limit {
            Some(_) => {
                ProgressBar::no_length().with_style(style("{spinner} {human_pos} seeds in {elapsed} {msg}"))
            }
            None => ProgressBar::new(count)
                .with_style(style("{wide_bar} {human_pos}/{human_len} seeds, {eta} left {msg}")),
        };
        let work = || {
            while self.time_limit.is_none_or(|limit| began.elapsed() < limit) {
                let offset = next.fetch_add(1, Ordering::Relaxed);
                if offset >= count {
                    return;
                }
                let (seed, started) = (self.seeds.start + offset, Instant::now());
                let outcome = run_seed(seed, self.settings);
                let mut summary = summary.lock().expect("a run's panics are caught");
                summary.add(seed, &outcome, started.elapsed());
                bar.inc(1);
                if outcome.violation.is_some() {
                    bar.set_message(format!("({} failed)", summary.failures.len()));
                }
                if summary.failures.len() >= MAX_FAILURES {
                    return;
                }
            }
        };
        thread::scope(|scope| (0..self.threads).for_each(|_| drop(scope.spawn(work))));
        bar.finish_and_clear();
        let mut summary = summary.into_inner().expect("a run's panics are caught");
        summary.failures.sort_by_key(|(seed, _)| *seed);
        summary
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}
