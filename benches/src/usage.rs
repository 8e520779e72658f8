//! The CPU time of a process and its descendants.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

/// By thread, so that one that ends takes only its own time with it.
pub(crate) struct Usage(BTreeMap<PathBuf, Times>);

#[derive(Clone, Copy, Default, Debug, PartialEq)]
struct Times {
    /// The scheduler counts these exactly, whereas most kernels only sample the split between the other two.
    nanoseconds: u64,
    user_ticks: u64,
    system_ticks: u64,
}

pub(crate) struct Spent {
    pub(crate) seconds: f64,
    /// The part of that outside the kernel, from 0 to 1.
    pub(crate) user_share: f64,
}

impl Usage {
    pub(crate) fn of(pids: &[u32]) -> Self {
        let (mut threads, mut pids) = (BTreeMap::new(), pids.to_vec());
        while let Some(pid) = pids.pop() {
            for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
                let read = |name| fs::read_to_string(thread.path().join(name)).unwrap_or_default();
                pids.extend(read("children").split(' ').filter_map(|child| child.parse::<u32>().ok()));
                threads.extend(
                    Times::parse(&read("schedstat"), &read("stat")).map(|times| (thread.path(), times)),
                );
            }
        }
        Self(threads)
    }

    pub(crate) fn since(&self, before: &Self) -> Spent {
        let growth = |field: fn(&Times) -> u64| {
            let of_thread = |(thread, times)| field(times) - before.0.get(thread).map_or(0, field);
            self.0.iter().map(of_thread).sum::<u64>() as f64
        };
        let (user, system) = (growth(|times| times.user_ticks), growth(|times| times.system_ticks));
        Spent {
            seconds: growth(|times| times.nanoseconds) / 1e9,
            user_share: user / (user + system).max(1.0),
        }
    }
}

impl Times {
    /// The ticks are fields 14 and 15. Field 2 is the program's name in parentheses, and may hold anything.
    fn parse(schedstat: &str, stat: &str) -> Option<Self> {
        let mut ticks = stat.rsplit_once(") ")?.1.split(' ').skip(11).map(|field| field.parse().ok());
        let nanoseconds = schedstat.split(' ').next()?.parse().ok()?;
        Some(Self { nanoseconds, user_ticks: ticks.next()??, system_ticks: ticks.next()?? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn thread(name: &str, nanoseconds: u64, ticks: &str) -> (PathBuf, Times) {
        let stat = format!("7 (a) b) S 1 7 7 0 -1 4194304 90 0 3 0 {ticks} 5 6 20");
        (name.into(), Times::parse(&format!("{nanoseconds} 8 9\n"), &stat).unwrap())
    }

    #[test]
    fn a_new_thread_counts_whole_and_one_that_has_ended_takes_nothing_away() {
        let before =
            Usage([thread("old", 1_000_000_000, "10 100"), thread("gone", 9_000_000_000, "90 9")].into());
        let after =
            Usage([thread("old", 1_500_000_000, "15 120"), thread("new", 250_000_000, "5 10")].into());
        let spent = after.since(&before);
        assert_eq!((spent.seconds, spent.user_share), (0.75, 0.25));
    }
}
