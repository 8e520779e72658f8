//! All that is done one way on Linux and another way, or not at all, elsewhere.

#![allow(unsafe_code)]

use std::os::fd::AsFd;

#[cfg(not(target_os = "linux"))]
pub(crate) use elsewhere::*;
#[cfg(target_os = "linux")]
pub(crate) use linux::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub(crate) fn is_readable(socket: impl AsFd) -> bool {
    has_event(socket, PollFlags::IN)
}

/// In both directions.
pub(crate) fn is_closed(socket: impl AsFd) -> bool {
    has_event(socket, PollFlags::empty())
}

/// Errors and hang-ups are reported without being asked for.
fn has_event(socket: impl AsFd, events: PollFlags) -> bool {
    poll(&mut [PollFd::new(&socket, events)], Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

/// By itself, glibc gives back only the free end of a heap.
pub(crate) fn return_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and locks each heap while it works on it.
    unsafe {
        libc::malloc_trim(0);
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::CStr;
    use std::io;
    use std::os::fd::{AsRawFd, BorrowedFd};
    use std::time::Duration;

    use nix::unistd::Gid;
    use rustix::event::PollFlags;
    use rustix::net::RecvFlags;
    use socket2::Socket;

    /// Whether the kernel spreads connections over the listeners that share a port.
    pub(crate) const REUSEPORT_BALANCES: bool = true;
    /// Whether a peek at a Unix socket yields the descriptors that wait in it, closed on exec.
    pub(crate) const PASSES_SOCKETS: bool = true;
    pub(crate) const CLOSE_ON_EXEC: RecvFlags = RecvFlags::CMSG_CLOEXEC;
    pub(crate) const SYSLOG_SOCKET: &str = "/dev/log";
    /// A connection that has sent nothing is accepted after about this long all the same.
    const DEFER_SECONDS: libc::c_int = 45;

    pub(crate) fn set_defer_accept(listener: &Socket, defers: bool) -> io::Result<()> {
        let seconds = if defers { DEFER_SECONDS } else { 0 };
        let (value, size) = ((&raw const seconds).cast(), size_of_val(&seconds) as libc::socklen_t);
        // SAFETY: the socket is open, and `value` points to `size` bytes that outlive the call.
        match unsafe {
            libc::setsockopt(listener.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, value, size)
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub(crate) fn set_user_timeout(socket: &Socket, timeout: Duration) -> io::Result<()> {
        socket.set_tcp_user_timeout(Some(timeout))
    }

    pub(crate) fn has_hung_up(socket: BorrowedFd<'_>) -> bool {
        super::has_event(socket, PollFlags::RDHUP)
    }

    pub(crate) fn is_listening(socket: &Socket) -> io::Result<bool> {
        socket.is_listener()
    }

    /// A leading `@` names the abstract namespace, as it does for PostgreSQL.
    pub(crate) fn unix_path(name: &str) -> io::Result<String> {
        Ok(name.strip_prefix('@').map_or_else(|| name.to_owned(), |name| format!("\0{name}")))
    }

    /// If it is refused, the thread runs like any other.
    pub(crate) fn lower_thread_priority(niceness: i32) {
        let _ = rustix::process::nice(niceness);
    }

    pub(crate) fn join_groups_of(user: &CStr, group: Gid) -> io::Result<()> {
        Ok(nix::unistd::initgroups(user, group)?)
    }

    /// What the soft limit on descriptors can be raised to.
    pub(crate) fn descriptors_max(hard_limit: Option<u64>) -> Option<u64> {
        hard_limit
    }
}

/// It is compiled on Linux too, so that it cannot rot.
#[cfg_attr(target_os = "linux", expect(dead_code))]
mod elsewhere {
    use std::ffi::CStr;
    use std::io;
    use std::mem::MaybeUninit;
    use std::os::fd::BorrowedFd;
    use std::time::Duration;

    use nix::unistd::Gid;
    use rustix::net::RecvFlags;
    use socket2::{SockRef, Socket};

    pub(crate) const REUSEPORT_BALANCES: bool = false;
    pub(crate) const PASSES_SOCKETS: bool = false;
    pub(crate) const CLOSE_ON_EXEC: RecvFlags = RecvFlags::empty();
    pub(crate) const SYSLOG_SOCKET: &str =
        if cfg!(target_vendor = "apple") { "/var/run/syslog" } else { "/dev/log" };

    pub(crate) fn set_defer_accept(_: &Socket, _: bool) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn set_user_timeout(_: &Socket, timeout: Duration) -> io::Result<()> {
        if timeout.is_zero() { Ok(()) } else { Err(io::Error::other("tcp_user_timeout needs Linux")) }
    }

    /// It cannot see past unread bytes.
    pub(crate) fn has_hung_up(socket: BorrowedFd<'_>) -> bool {
        match SockRef::from(&socket).peek(&mut [MaybeUninit::uninit()]) {
            Ok(length) => length == 0,
            Err(error) => !matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted),
        }
    }

    pub(crate) fn is_listening(socket: &Socket) -> io::Result<bool> {
        Ok(socket.peer_addr().is_err())
    }

    pub(crate) fn unix_path(name: &str) -> io::Result<String> {
        match name.starts_with('@') {
            true => Err(io::Error::other("abstract sockets need Linux")),
            false => Ok(name.to_owned()),
        }
    }

    /// Here niceness belongs to the whole process.
    pub(crate) fn lower_thread_priority(_: i32) {}

    pub(crate) fn join_groups_of(user: &CStr, group: Gid) -> io::Result<()> {
        // SAFETY: `user` ends in a NUL and outlives the call.
        match unsafe { libc::initgroups(user.as_ptr(), group.as_raw() as _) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// macOS reports no hard limit, and refuses more than its `OPEN_MAX`.
    pub(crate) fn descriptors_max(hard_limit: Option<u64>) -> Option<u64> {
        hard_limit.or(Some(10_240))
    }
}
