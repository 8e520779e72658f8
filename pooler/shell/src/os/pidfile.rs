use std::fs;

use rustix::io::Errno;
use rustix::process::{Pid, getpid, test_kill_process};

/// Holds our process id while we run. It is removed on drop.
pub(crate) struct Pidfile(String);

impl Pidfile {
    /// Refuses a file that names another running process. One that a crash left behind is replaced.
    pub(crate) fn create(path: &str) -> Result<Self, String> {
        if let Some(pid) =
            owner(path).filter(|&pid| pid != getpid() && test_kill_process(pid) != Err(Errno::SRCH))
        {
            return Err(format!("pidfile {path} names process {}, which is running", pid.as_raw_nonzero()));
        }
        let written = fs::write(path, format!("{}\n", std::process::id()));
        written.map_err(|error| format!("cannot write pidfile {path}: {error}"))?;
        Ok(Self(path.to_owned()))
    }
}

fn owner(path: &str) -> Option<Pid> {
    fs::read_to_string(path).ok()?.trim().parse().ok().filter(|&pid| pid > 0).and_then(Pid::from_raw)
}

impl Drop for Pidfile {
    fn drop(&mut self) {
        if owner(&self.0) == Some(getpid())
            && let Err(error) = fs::remove_file(&self.0)
        {
            tracing::warn!("cannot remove pidfile {}: {error}", self.0);
        }
    }
}
