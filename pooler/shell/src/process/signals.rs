//! Each signal stands for a command of the console.

use std::io;

use pgshoal_core::{Command, Shutdown};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::Parts;

pub(super) struct Signals {
    hang_up: Signal,
    user_1: Signal,
    user_2: Signal,
    terminate: Signal,
    interrupt: Signal,
    quit: Signal,
}

impl Signals {
    pub(super) fn install() -> io::Result<Self> {
        // A log file that reaches `ulimit -f` is then a full disk, and not the end of the process.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        Ok(Self {
            hang_up: signal(SignalKind::hangup())?,
            user_1: signal(SignalKind::user_defined1())?,
            user_2: signal(SignalKind::user_defined2())?,
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            quit: signal(SignalKind::quit())?,
        })
    }

    /// It never returns.
    pub(super) async fn obey(&mut self, parts: &Parts) {
        let stop = |mode| match parts.switchboard.with_node(|node| node.is_shutting_down()) {
            true => Command::Shutdown(None),
            false => Command::Shutdown(Some(mode)),
        };
        loop {
            let (name, command) = tokio::select! {
                _ = self.hang_up.recv() => ("SIGHUP", Command::Reload),
                _ = self.user_1.recv() => ("SIGUSR1", Command::Pause(None)),
                _ = self.user_2.recv() => ("SIGUSR2", Command::Resume(None)),
                _ = self.terminate.recv() => ("SIGTERM", stop(Shutdown::WaitForClients)),
                _ = self.interrupt.recv() => ("SIGINT", stop(Shutdown::WaitForServers)),
                _ = self.quit.recv() => ("SIGQUIT", Command::Shutdown(None)),
            };
            tracing::info!("got {name}");
            parts.switchboard.command(&parts.clock, command);
        }
    }

    /// For a process that has no node any more, and only waits for its clients to leave. Returns when it is to exit.
    pub(super) async fn outwait(&mut self) {
        for consequence in ["exits when its TLS clients have left, or at a second signal", "exits"] {
            let name = tokio::select! {
                _ = self.terminate.recv() => "SIGTERM",
                _ = self.interrupt.recv() => "SIGINT",
                _ = self.quit.recv() => return tracing::info!("got SIGQUIT"),
            };
            tracing::info!("got {name}, and {consequence}");
        }
    }
}
