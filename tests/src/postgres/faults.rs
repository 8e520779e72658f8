//! What happens to all the processes of a server at once, as when its machine hangs or dies.

use std::fs;

use rustix::process::{Pid, kill_process};

use crate::{Postgres, Signal, wait_until};

impl Postgres {
    /// Returns once none of its processes runs. The kernel still accepts its connections, and resets none.
    pub fn freeze(&mut self) {
        let postmaster = self.process().pid() as i32;
        // A stopped postmaster neither forks nor reaps, so the ids of its children stay theirs.
        self.halt(postmaster);
        let all = fs::read_dir("/proc").expect("list processes").flatten();
        let pids = all.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let children: Vec<_> = pids
            .filter(|&pid| state_and_parent(pid).is_some_and(|(_, parent)| parent == postmaster))
            .collect();
        children.into_iter().for_each(|child| self.halt(child));
    }

    pub fn thaw(&mut self) {
        self.frozen.drain(..).rev().for_each(|pid| signal(pid, Signal::CONT));
    }

    /// `kill -9` of every process, none of which has a last word.
    pub fn kill(&mut self) {
        self.freeze();
        for pid in self.frozen.drain(..).rev() {
            signal(pid, Signal::KILL);
            wait_until("a process dies", || state_and_parent(pid).is_none_or(|(state, _)| state == 'Z'));
        }
        self.process = None;
    }

    fn halt(&mut self, pid: i32) {
        signal(pid, Signal::STOP);
        self.frozen.push(pid);
        wait_until("a process stops", || matches!(state_and_parent(pid), Some(('T' | 'Z', _))));
    }
}

fn signal(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).expect("a process id"), signal).expect("signal a server's process");
}

fn state_and_parent(pid: i32) -> Option<(char, i32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
}
