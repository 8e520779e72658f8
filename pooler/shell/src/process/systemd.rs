//! What systemd hands over and is told. See sd_listen_fds(3), sd_notify(3) and sd_watchdog_enabled(3).

use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, io, process};

use socket2::{Domain, SockAddr, Socket, Type};

use crate::handover::Facts;
use crate::os::{monotonic_time, system};

const FIRST_SOCKET: RawFd = 3;
/// For a manager whose queue is full.
const SEND_PATIENCE: Duration = Duration::from_secs(1);
const STATUS_CHARS_MAX: usize = 500;
/// So that one slow round is not yet a death.
const FEEDS_PER_TIMEOUT: u32 = 3;

/// It must be called once, before the process opens anything.
pub(super) fn take_sockets() -> Result<Vec<OwnedFd>, String> {
    if number("LISTEN_PID") != Some(process::id().into()) {
        return Ok(Vec::new());
    }
    #[allow(unsafe_code)]
    let take = |descriptor| {
        // SAFETY: the call fails on a number that is not open, and one that is open has no owner here yet.
        unsafe {
            match libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) {
                -1 => Err(format!("LISTEN_FDS counts descriptor {descriptor}, which is not open")),
                _ => Ok(OwnedFd::from_raw_fd(descriptor)),
            }
        }
    };
    (FIRST_SOCKET..)
        .zip(0..number("LISTEN_FDS").unwrap_or(0))
        .map(|(descriptor, _)| take(descriptor))
        .collect()
}

/// Whether systemd has started this process beside the main one of a service, as it does for `ExecReload`.
pub(super) fn is_beside_main_process() -> bool {
    number("MAINPID").is_some() && env::var_os("NOTIFY_SOCKET").is_some_and(|name| !name.is_empty())
}

fn number(variable: &str) -> Option<u64> {
    env::var(variable).ok()?.parse().ok()
}

/// Without `NOTIFY_SOCKET` it does nothing.
pub(super) struct Systemd {
    manager: Option<(Socket, SockAddr)>,
    watchdog_timeout: Option<Duration>,
    /// Held while a state is sent, so that a late reload cannot make a stopping service ready again.
    is_stopping: Mutex<bool>,
    /// A successor speaks for the service.
    is_muted: AtomicBool,
}

impl Systemd {
    pub(super) fn from_environment() -> Result<Self, String> {
        let reach = |name: String| {
            let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
            socket.set_write_timeout(Some(SEND_PATIENCE))?;
            Ok((socket, SockAddr::unix(system::unix_path(&name)?)?))
        };
        let manager = env::var("NOTIFY_SOCKET").ok().filter(|name| !name.is_empty()).map(reach).transpose();
        let is_watched = number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(process::id()));
        let timeout = number("WATCHDOG_USEC").filter(|&micros| micros > 0 && is_watched);
        Ok(Self {
            manager: manager.map_err(|error: io::Error| format!("NOTIFY_SOCKET: {error}"))?,
            watchdog_timeout: timeout.map(Duration::from_micros),
            is_stopping: Mutex::new(false),
            is_muted: AtomicBool::new(false),
        })
    }

    pub(super) fn watchdog_timeout(&self) -> Option<Duration> {
        self.watchdog_timeout
    }

    pub(super) fn is_there(&self) -> bool {
        self.manager.is_some()
    }

    /// systemd would take a service whose successor is outside it for hung or ended.
    pub(super) fn succeed(&mut self, predecessor: Facts) -> Result<(), String> {
        if predecessor.is_service && !self.is_there() {
            return Err(
                "the running process is a service of systemd, so --reboot must be its ExecReload".into()
            );
        }
        self.watchdog_timeout = self.watchdog_timeout.or(predecessor.watchdog_timeout);
        Ok(())
    }

    pub(super) fn set_muted(&self, is_muted: bool) {
        self.is_muted.store(is_muted, Ordering::Relaxed);
    }

    pub(super) fn tell_ready(&self) {
        self.tell(&format!("READY=1\nMAINPID={}\nSTATUS=Serving", process::id()), false);
    }

    /// With `Type=notify-reload`, the time shows that this reload began after the signal.
    pub(super) fn tell_reloading(&self) {
        let now = monotonic_time();
        self.tell(&format!("RELOADING=1\nMONOTONIC_USEC={}\nSTATUS=Reloading", now.as_micros()), false);
    }

    pub(super) fn tell_reloaded(&self, problem: Option<&str>) {
        let failure = problem.map(|problem| {
            let problem: String =
                problem.replace(char::is_control, " ").chars().take(STATUS_CHARS_MAX).collect();
            format!(", and the last reload failed: {problem}")
        });
        self.tell(&format!("READY=1\nSTATUS=Serving{}", failure.unwrap_or_default()), false);
    }

    pub(super) fn tell_stopping(&self) {
        self.tell("STOPPING=1\nSTATUS=Shutting down", true);
    }

    pub(super) fn watchdog_interval(&self) -> Option<Duration> {
        self.manager.as_ref().and(self.watchdog_timeout).map(|timeout| timeout / FEEDS_PER_TIMEOUT)
    }

    pub(super) fn feed_watchdog(&self) {
        self.send("WATCHDOG=1", libc::MSG_DONTWAIT);
    }

    fn tell(&self, state: &str, is_last: bool) {
        let mut is_stopping = self.is_stopping.lock().expect("a panic ends the process");
        if !*is_stopping {
            *is_stopping = is_last;
            self.send(state, 0);
        }
    }

    fn send(&self, state: &str, flags: libc::c_int) {
        if let Some((socket, address)) = &self.manager
            && !self.is_muted.load(Ordering::Relaxed)
            && let Err(error) = socket.send_to_with_flags(state.as_bytes(), address, flags)
        {
            tracing::warn!("cannot notify systemd: {error}");
        }
    }
}
