use std::fs::{self, File};
use std::io::{self, Write};

use rustix::io::Errno;
use rustix::process::{Pid, getpid, test_kill_process};

/// Holds our process id while we run. It is removed on drop.
pub(crate) struct Pidfile(String);

impl Pidfile {
    /// Refuses a file that names another running process, but for our predecessor, whose id stays in it for now.
    /// One that a crash left behind is replaced.
    pub(crate) fn create(path: &str, predecessor: Option<u32>) -> Result<Self, String> {
        let file = Self(path.to_owned());
        match owner(path).filter(|&pid| pid != getpid() && test_kill_process(pid) != Err(Errno::SRCH)) {
            None => file.write().map(|()| file),
            Some(pid) if Some(pid.as_raw_nonzero().get().unsigned_abs()) == predecessor => Ok(file),
            Some(pid) => {
                Err(format!("pidfile {path} names process {}, which is running", pid.as_raw_nonzero()))
            }
        }
    }

    /// A reader never finds it empty between two processes.
    pub(crate) fn write(&self) -> Result<(), String> {
        let line = format!("{}\n", std::process::id());
        let write = || {
            let mut file = File::options().write(true).create(true).truncate(false).open(&self.0)?;
            file.write_all(line.as_bytes())?;
            // Some name a device, to have no file.
            if file.metadata()?.is_file() { file.set_len(line.len() as u64) } else { Ok(()) }
        };
        write().map_err(|error: io::Error| format!("cannot write pidfile {}: {error}", self.0))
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
