//! A pooler's CPU time per transaction under `pgbench --select-only`.

use std::collections::BTreeMap;
use std::{fmt, fs};

use crate::contender::{Contender, Stage};
use crate::options::Options;
use crate::pgbench::{WARM_UP_SECONDS, number_after, pgbench};

/// How pgbench sends its one SELECT.
#[derive(Clone, Copy)]
pub(crate) enum Protocol {
    Simple,
    /// One Parse for each client, then Bind, Describe, Execute and Sync. pgbench blocks a whole thread on that
    /// Parse, so a script with a transaction block would deadlock on PgBouncer: the thread's other clients
    /// would hold every server.
    Prepared,
}

impl Protocol {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Simple => "simple",
            Self::Prepared => "prepared",
        }
    }
}

pub(crate) struct CpuRun {
    pub(crate) microseconds_per_transaction: f64,
    /// The part of that spent outside the kernel.
    pub(crate) user_microseconds_per_transaction: f64,
    pub(crate) transactions_per_second: f64,
}

impl fmt::Display for CpuRun {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { microseconds_per_transaction: cost, transactions_per_second: rate, .. } = self;
        write!(f, "{cost:.2} µs per transaction, {rate:.0} a second")
    }
}

pub(crate) fn load_tables(stage: &Stage) {
    pgbench(stage, stage.postgres.port(), &["--initialize"]);
}

pub(crate) fn measure(contender: &Contender, stage: &Stage, options: &Options, protocol: Protocol) -> CpuRun {
    let clients = options.clients;
    let pooler = contender.start(stage);
    let select_for = |seconds: u32| {
        let jobs = stage.placement.load.len().min(clients as usize);
        let sizes = [format!("--client={clients}"), format!("--jobs={jobs}"), format!("--time={seconds}")];
        let workload = ["--select-only", "--no-vacuum", "--protocol", protocol.name()];
        pgbench(stage, pooler.port(), &[&workload[..], &sizes.each_ref().map(String::as_str)].concat())
    };
    pooler.fill_pool();
    select_for(WARM_UP_SECONDS);

    let pid = pooler.process.pid();
    let (before, ticks_before) = (thread_nanoseconds(pid), Ticks::of(pid));
    let summary = select_for(options.seconds());
    let (after, ticks_after) = (thread_nanoseconds(pid), Ticks::of(pid));

    let spent = after.iter().map(|(thread, total)| total - before.get(thread).unwrap_or(&0)).sum::<u64>();
    let transactions = number_after("number of transactions actually processed: ", &summary);
    assert!(transactions > 0.0, "pgbench ran no transaction:\n{summary}");
    // Relaying takes system calls, so less than this was spent by some other process.
    assert!(spent as f64 > transactions * 100.0, "the process did no work: a wrapper must exec the pooler");
    let microseconds_per_transaction = spent as f64 / 1e3 / transactions;
    CpuRun {
        microseconds_per_transaction,
        user_microseconds_per_transaction: microseconds_per_transaction
            * ticks_after.user_share_since(&ticks_before),
        transactions_per_second: number_after("tps = ", &summary),
    }
}

/// Each live thread's time on a CPU, user and system together. The scheduler counts it exactly, whereas
/// /proc/PID/stat rounds it to ticks.
fn thread_nanoseconds(pid: u32) -> BTreeMap<String, u64> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).expect("the pooler's threads");
    let times: BTreeMap<String, u64> = threads
        .filter_map(|thread| {
            let thread = thread.ok()?;
            let schedstat = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            Some((thread.file_name().into_string().ok()?, schedstat.split(' ').next()?.parse().ok()?))
        })
        .collect();
    assert!(!times.is_empty(), "this kernel has no /proc/PID/task/TID/schedstat");
    times
}

/// A process's user and system time. Most kernels tell the two apart only by sampling.
struct Ticks {
    user: u64,
    system: u64,
}

impl Ticks {
    fn of(pid: u32) -> Self {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).expect("the pooler's status");
        Self::parse(&stat).unwrap_or_else(|| panic!("no times in {stat:?}"))
    }

    /// They are fields 14 and 15. Field 2 is the program's name in parentheses, and may hold anything.
    fn parse(stat: &str) -> Option<Self> {
        let mut times = stat.rsplit_once(") ")?.1.split(' ').skip(11).map(|field| field.parse().ok());
        Some(Self { user: times.next()??, system: times.next()?? })
    }

    fn user_share_since(&self, before: &Self) -> f64 {
        let (user, system) = (self.user - before.user, self.system - before.system);
        user as f64 / (user + system).max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_user_share_is_of_the_ticks_in_between() {
        let ticks =
            |times| Ticks::parse(&format!("7 (a) b) S 1 7 7 0 -1 4194304 90 0 3 0 {times} 5 6 20")).unwrap();
        assert_eq!(ticks("20 130").user_share_since(&ticks("10 100")), 0.25);
    }
}
