//! A child process with its output in a file.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};

use crate::{wait_for, wait_until};

const LOG_LINES_SHOWN: usize = 40;

/// Lets this process open as many sockets as the system allows it.
pub fn raise_descriptor_limit() {
    let descriptors = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors }).unwrap();
}

/// Killed when dropped. If that is because a test failed, the end of its log is printed.
pub struct Process {
    child: Child,
    name: String,
    log_path: PathBuf,
}

impl Process {
    /// Starts `command` with stdout and stderr appended to `log_path`.
    pub fn spawn(command: &mut Command, log_path: &Path) -> Self {
        let log = File::options().create(true).append(true).open(log_path).expect("a log file");
        command.stdin(Stdio::null()).stdout(log.try_clone().expect("a second handle on the log")).stderr(log);
        Self::spawn_as_given(command, log_path)
    }

    /// For a command that has its own standard streams, and writes `log_path` itself.
    pub fn spawn_as_given(command: &mut Command, log_path: &Path) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let child = command.spawn().unwrap_or_else(|error| panic!("start {name}: {error}"));
        Self { child, name, log_path: log_path.to_owned() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Everything it has written so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log_path).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{} logs {text:?}", self.name), || self.log().contains(text));
    }

    /// Does nothing once the process has exited, when its id may be someone else's.
    pub fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            kill_process(Pid::from_child(&self.child), signal).expect("signal a child");
        }
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the status of a child")
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_for(&format!("{} exits", self.name), || self.exit_status())
    }

    pub fn resident_bytes(&self) -> u64 {
        self.memory_bytes("VmRSS:")
    }

    /// The most that has ever been resident.
    pub fn peak_resident_bytes(&self) -> u64 {
        self.memory_bytes("VmHWM:")
    }

    fn memory_bytes(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("process status");
        let line = status.lines().find_map(|line| line.strip_prefix(field)).expect("a running process");
        line.trim_end_matches("kB").trim().parse::<u64>().expect("kilobytes") * 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let status = self.child.try_wait().ok().flatten();
        // Both fail only if it has gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            let state = status.map_or("running".to_owned(), |status| status.to_string());
            eprintln!("--- {} ({state})\n{tail}", self.name);
        }
    }
}
