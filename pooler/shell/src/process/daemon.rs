//! Going into the background. The working directory stays, since paths in the configuration may be relative.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::process::ExitCode;

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout, fork, setsid};

pub(super) enum Side {
    /// The process that was started. The daemon is ready, or has said why not and has exited.
    Starter(ExitCode),
    Daemon(Starter),
}

/// The process that waits for the daemon to be ready.
pub(super) struct Starter(PipeWriter);

/// It must be called before any thread is started.
pub(super) fn detach() -> Result<Side, String> {
    let split = || {
        let (news, starter) = io::pipe()?;
        #[allow(unsafe_code)]
        // SAFETY: with no other thread, the child inherits no lock that is held and no half-done work.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => {
                drop(starter);
                wait_for(child, news).map(Side::Starter)
            }
            ForkResult::Child => Ok(setsid().map(|_| Side::Daemon(Starter(starter)))?),
        }
    };
    split().map_err(|error: io::Error| format!("cannot start the daemon: {error}"))
}

fn wait_for(daemon: Pid, mut news: PipeReader) -> io::Result<ExitCode> {
    if news.read_exact(&mut [0]).is_ok() {
        return Ok(ExitCode::SUCCESS);
    }
    match waitpid(daemon, None)? {
        WaitStatus::Signaled(_, signal, _) => Err(io::Error::other(format!("it was killed by {signal:?}"))),
        _ => Ok(ExitCode::FAILURE),
    }
}

impl Starter {
    /// Lets go of its standard streams first, so that whoever reads them sees their end.
    pub(super) fn release(mut self, keeps_streams: bool) -> io::Result<()> {
        if !keeps_streams {
            let null = File::options().read(true).write(true).open("/dev/null")?;
            dup2_stdin(&null)?;
            dup2_stdout(&null)?;
            dup2_stderr(&null)?;
        }
        // A starter that has been killed is no reason to stop.
        drop(self.0.write_all(&[0]));
        Ok(())
    }
}
