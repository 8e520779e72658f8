//! Standard error, the log file and syslog.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::time::Duration;

use pgshoal_core::config::Config;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use socket2::{Domain, SockAddr, Socket, Type};
use tracing::Level;

use super::outlet::Destination;
use crate::os::system;

/// After this long a writer looks whether its destination is still wanted.
const WAIT_SECONDS: u8 = 1;

/// RFC 5424, section 6.2.1.
const FACILITIES: [(&str, u8); 12] = [
    ("user", 1),
    ("daemon", 3),
    ("auth", 4),
    ("authpriv", 10),
    ("local0", 16),
    ("local1", 17),
    ("local2", 18),
    ("local3", 19),
    ("local4", 20),
    ("local5", 21),
    ("local6", 22),
    ("local7", 23),
];

pub(super) struct Stderr;

impl Destination for Stderr {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        write_or_wait(io::stderr(), lines)
    }
}

/// Device and inode.
pub(super) type FileId = (u64, u64);

pub(super) struct LogFile {
    pub(super) id: FileId,
    file: File,
}

impl LogFile {
    /// Never waits for the reader of a pipe.
    pub(super) fn open(path: &str) -> Result<Option<Self>, String> {
        let open = || {
            let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
            let file = File::options().append(true).create(true).custom_flags(flags).open(path)?;
            file.metadata().map(|metadata| Self { id: (metadata.dev(), metadata.ino()), file })
        };
        (!path.is_empty())
            .then(open)
            .transpose()
            .map_err(|error| format!("cannot open logfile {path}: {error}"))
    }
}

impl Destination for LogFile {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        write_or_wait(&self.file, lines)
    }
}

fn write_or_wait(file: impl AsFd, bytes: &[u8]) -> io::Result<usize> {
    let written = rustix::io::write(&file, bytes);
    if written == Err(Errno::AGAIN) {
        let patience = Timespec { tv_sec: WAIT_SECONDS.into(), tv_nsec: 0 };
        if poll(&mut [PollFd::new(&file, PollFlags::OUT)], Some(&patience))? > 0 {
            return Err(io::ErrorKind::Interrupted.into());
        }
    }
    Ok(written?)
}

/// We write to the daemon's socket ourselves, since syslog(3) hides what it loses and can block for ever.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Syslog {
    pub(crate) socket: String,
    facility: u8,
    tag: String,
}

impl Syslog {
    pub(crate) fn of(config: &Config) -> Result<Option<Self>, String> {
        if !config.syslog {
            return Ok(None);
        }
        let facility = FACILITIES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&config.syslog_facility));
        let &(_, facility) =
            facility.ok_or("syslog_facility: expected auth, authpriv, daemon, user, or local0 to local7")?;
        let socket =
            if config.syslog_socket.is_empty() { system::SYSLOG_SOCKET } else { &config.syslog_socket };
        let tag = format!("{}[{}]", config.syslog_ident.replace(char::is_control, "_"), std::process::id());
        Ok(Some(Self { socket: socket.to_owned(), facility, tag }))
    }

    /// With no time in it, the daemon takes its own.
    pub(super) fn header(&self, level: Level) -> String {
        let severity = match level {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        format!("<{}>{}: ", self.facility * 8 + severity, self.tag)
    }

    pub(super) fn into_destination(self) -> impl Destination {
        SyslogConnection { path: self.socket, socket: None }
    }
}

struct SyslogConnection {
    path: String,
    socket: Option<(Socket, Type)>,
}

impl SyslogConnection {
    fn connect(&self, kind: Type) -> io::Result<(Socket, Type)> {
        let socket = Socket::new(Domain::UNIX, kind, None)?;
        socket.set_write_timeout(Some(Duration::from_secs(WAIT_SECONDS.into())))?;
        match socket.connect(&SockAddr::unix(&self.path)?) {
            Err(error) if error.raw_os_error() == Some(libc::EPROTOTYPE) && kind == Type::DGRAM => {
                self.connect(Type::STREAM)
            }
            connected => connected.map(|()| (socket, kind)),
        }
    }

    fn send(&mut self, lines: &[u8]) -> io::Result<usize> {
        let (socket, kind) = self.socket.take().map_or_else(|| self.connect(Type::DGRAM), Ok)?;
        let sent = match lines.iter().position(|&byte| byte == b'\n') {
            Some(end) if kind == Type::DGRAM => socket.send(&lines[..end]).map(|_| end + 1),
            _ => socket.send(lines),
        };
        let passes = |error: &io::Error| {
            matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
        };
        if sent.as_ref().err().is_none_or(passes) {
            self.socket = Some((socket, kind));
        }
        sent
    }
}

impl Destination for SyslogConnection {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        let was_connected = self.socket.is_some();
        match self.send(lines) {
            // The daemon may have been restarted.
            Err(_) if was_connected && self.socket.is_none() => self.send(lines),
            sent => sent,
        }
    }
}
