//! The machine's cores and limits.

use std::{fmt, fs};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Which CPUs run the pooler, and which run PostgreSQL and the clients.
#[derive(Debug, PartialEq)]
pub(crate) struct Placement {
    pub(crate) pooler: Vec<usize>,
    pub(crate) load: Vec<usize>,
}

impl Placement {
    pub(crate) fn shared(cpus: &[usize]) -> Self {
        Self { pooler: cpus.to_vec(), load: cpus.to_vec() }
    }

    pub(crate) fn apart(cpus: &[usize], workers: u32) -> Self {
        Self::divide(cpus, workers as usize, physical_core).expect("two CPUs")
    }

    /// Gives the pooler the last cores, and leaves their other hardware threads idle. Threads count as
    /// cores only on a machine that has a single core.
    fn divide(cpus: &[usize], workers: usize, core_of: impl Fn(usize) -> usize) -> Option<Self> {
        let mut cpus = cpus.to_vec();
        cpus.sort_by_key(|&cpu| core_of(cpu));
        let mut cores: Vec<&[usize]> = cpus.chunk_by(|&a, &b| core_of(a) == core_of(b)).collect();
        if cores.len() == 1 {
            cores = cpus.chunks(1).collect();
        }
        let (load, pooler) = cores.split_at_checked(cores.len().saturating_sub(workers).max(1))?;
        let pooler: Vec<usize> = pooler.iter().map(|threads| threads[0]).collect();
        (!pooler.is_empty()).then(|| Self { pooler, load: load.concat() })
    }

    /// Moves this thread, and the process `server` with its descendants.
    pub(crate) fn move_to_load_cores(&self, server: u32) {
        let mut pids = vec![server];
        while let Some(pid) = pids.pop() {
            // It fails only for a backend that has just ended.
            _ = sched_setaffinity(Pid::from_raw(pid as i32), &set_of(&self.load));
            let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
            pids.extend(children.split(' ').filter_map(|child| child.parse::<u32>().ok()));
        }
        move_to(&self.load);
    }

    /// Whatever `start` spawns is on the pooler's CPUs from its first instruction, with all its threads.
    pub(crate) fn on_pooler_cores<T>(&self, start: impl FnOnce() -> T) -> T {
        move_to(&self.pooler);
        let started = start();
        move_to(&self.load);
        started
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_loaded = |&own: &usize| self.load.iter().any(|&cpu| physical_core(cpu) == physical_core(own));
        let sharing = if self.pooler.iter().any(is_loaded) { " (they share a physical core)" } else { "" };
        write!(f, "it has CPUs {:?}, and all else {:?}{sharing}", self.pooler, self.load)
    }
}

pub(crate) fn allowed_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(None).expect("this thread's CPUs");
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

fn move_to(cpus: &[usize]) {
    sched_setaffinity(None, &set_of(cpus)).expect("move to CPUs that are allowed");
}

fn set_of(cpus: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    set
}

/// Names a core by the first of its hardware threads.
fn physical_core(cpu: usize) -> usize {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    let siblings = fs::read_to_string(path).unwrap_or_default();
    siblings.trim().split([',', '-']).next().and_then(|first| first.parse().ok()).unwrap_or(cpu)
}

/// Raises the limit on open files, for this process and those it starts.
pub(crate) fn allow_descriptors(needed: u32) -> Result<(), String> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let at_least_needed = |limit: Option<u64>| limit.map(|limit| limit.max(needed.into()));
    let raised = Rlimit { current: at_least_needed(current), maximum: at_least_needed(maximum) };
    setrlimit(Resource::Nofile, raised).map_err(|error| {
        format!(
            "cannot raise the limit on open files to {needed}: {error}. Ask for fewer --idle-clients, or \
             run this in your shell first:\n\n    sudo prlimit --pid $$ --nofile={needed}"
        )
    })
}

pub(crate) fn describe() -> String {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let system = rustix::system::uname();
    format!(
        "{}, {}, Linux {}",
        model.map_or("unnamed processor", |(_, name)| name.trim()),
        system.machine().to_string_lossy(),
        system.release().to_string_lossy(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placement(pooler: &[usize], load: &[usize]) -> Option<Placement> {
        Some(Placement { pooler: pooler.to_vec(), load: load.to_vec() })
    }

    #[test]
    fn the_other_thread_of_the_poolers_core_stays_idle() {
        assert_eq!(Placement::divide(&[0, 1, 2, 3], 1, |cpu| cpu % 2), placement(&[1], &[0, 2]));
    }

    #[test]
    fn one_core_is_left_for_the_load_however_many_workers_there_are() {
        assert_eq!(Placement::divide(&[0, 1, 2], 8, |cpu| cpu), placement(&[1, 2], &[0]));
    }

    #[test]
    fn a_single_core_is_divided_by_thread_and_a_single_thread_not_at_all() {
        assert_eq!(Placement::divide(&[0, 1], 1, |_| 0), placement(&[1], &[0]));
        assert_eq!(Placement::divide(&[0], 1, |_| 0), None);
    }
}
