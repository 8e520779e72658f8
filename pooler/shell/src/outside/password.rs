//! Servers' passwords from `password_file` and `password_command`. No error quotes one.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use pgshoal_core::config::{Address, PasswordOrigin, PasswordSource};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process_group};

/// For a file, and for each of a command's two outputs.
const BYTES_MAX: usize = 65_535;
const COMMAND_TIME_MAX: Duration = Duration::from_secs(10);
/// The end of a command is not the end of its pipes, which a daemon that it started may keep.
const EXIT_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
const COMPLAINT_CHARS_MAX: usize = 200;

#[derive(Default)]
pub(super) struct Passwords {
    /// The process groups of the commands that are running.
    groups: Mutex<Vec<Pid>>,
}

impl Passwords {
    pub(super) fn fetch(&self, source: &PasswordSource) -> Result<String, String> {
        match &source.origin {
            PasswordOrigin::File(path) => read_password_file(path),
            PasswordOrigin::Command(text) => {
                self.run(command(text, source)).map_err(|error| error.to_string()).and_then(password_in)
            }
        }
    }

    pub(super) fn end_commands(&self) {
        self.groups().drain(..).for_each(end_group);
    }

    fn run(&self, mut command: Command) -> io::Result<Vec<u8>> {
        let mut groups = self.groups();
        let mut child = command.spawn()?;
        let group = Pid::from_child(&child);
        groups.push(group);
        drop(groups);
        let finished = finish(&mut child);
        self.groups().retain(|&other| other != group);
        let (status, [stdout, stderr]) = finished.inspect_err(|_| {
            end_group(group);
            drop(child.wait());
        })?;
        match status.success() {
            true => Ok(stdout),
            false => Err(io::Error::other(format!("ended with {status}{}", complaint(&stdout, &stderr)))),
        }
    }

    fn groups(&self) -> MutexGuard<'_, Vec<Pid>> {
        self.groups.lock().expect("a panic ends the process")
    }
}

fn end_group(group: Pid) {
    // It fails if they have all gone.
    let _ = kill_process_group(group, Signal::KILL);
}

pub(crate) fn read_password_file(path: &str) -> Result<String, String> {
    let password = read_file(path).map_err(|error| error.to_string()).and_then(password_in);
    password.map_err(|problem| format!("{path:?}: {problem}"))
}

/// Never waits for the writer of a pipe.
fn read_file(path: &str) -> io::Result<Vec<u8>> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
    let mut bytes = Vec::new();
    read_bounded(&File::from(file), &mut bytes).map(|()| bytes)
}

fn read_bounded(file: &File, bytes: &mut Vec<u8>) -> io::Result<()> {
    let read = file.take((BYTES_MAX + 1 - bytes.len()) as u64).read_to_end(bytes);
    match bytes.len() {
        0..=BYTES_MAX => read.map(drop),
        _ => Err(io::Error::other(format!("gave more than {BYTES_MAX} bytes"))),
    }
}

fn password_in(bytes: Vec<u8>) -> Result<String, String> {
    let text = String::from_utf8(bytes).map_err(|_| "expected UTF-8 text")?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
    match text.strip_suffix("\r\n").or_else(|| text.strip_suffix('\n')).unwrap_or(text) {
        "" => Err("the password is empty".into()),
        password if password.contains('\0') => Err("the password has a NUL in it".into()),
        password => Ok(password.to_owned()),
    }
}

/// A client may have chosen the names, so they stay out of the command's text.
fn command(text: &str, source: &PasswordSource) -> Command {
    let (host, port) = match &source.address {
        Address::Tcp { host, port } => (host.as_str(), port.to_string()),
        Address::Unix(path) => {
            let (folder, port) = path.rsplit_once("/.s.PGSQL.").unwrap_or((path, ""));
            (folder, port.to_owned())
        }
    };
    let mut command = Command::new("/bin/sh");
    command.args(["-c", text]).process_group(0);
    // What it tells systemd would be taken for our state.
    command.env_remove("NOTIFY_SOCKET");
    command.envs([
        ("PGHOST", host),
        ("PGPORT", &port),
        ("PGUSER", &source.user),
        ("PGDATABASE", &source.dbname),
    ]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Waits for the exit, and returns stdout and stderr with its status.
fn finish(child: &mut Child) -> io::Result<(ExitStatus, [Vec<u8>; 2])> {
    let deadline = Instant::now() + COMMAND_TIME_MAX;
    let mut pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)]
        .map(|pipe| pipe.map(File::from));
    pipes.iter().flatten().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;
    let mut outputs = [Vec::new(), Vec::new()];
    loop {
        let status = child.try_wait()?;
        for (pipe, output) in pipes.iter_mut().zip(&mut outputs) {
            match pipe.as_ref().map_or(Ok(()), |pipe| read_bounded(pipe, output)) {
                Ok(()) => *pipe = None,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        if let Some(status) = status {
            return Ok((status, outputs));
        }
        if Instant::now() >= deadline {
            return Err(io::Error::other(format!("was killed after {} s", COMMAND_TIME_MAX.as_secs())));
        }
        let mut open: Vec<_> = pipes.iter().flatten().map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        // Being interrupted only makes the next look come early.
        let _ = poll(&mut open, Some(&EXIT_CHECK));
    }
}

/// The last line of stderr. A command that has printed anything may have had the password, and is not quoted.
fn complaint(stdout: &[u8], stderr: &[u8]) -> String {
    let stderr = String::from_utf8_lossy(stderr);
    match stderr.trim().lines().next_back() {
        Some(line) if stdout.trim_ascii().is_empty() => {
            format!(": {:?}", line.chars().take(COMPLAINT_CHARS_MAX).collect::<String>())
        }
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetch(origin: PasswordOrigin) -> Result<String, String> {
        let (user, dbname) = ("$(exit 1); \"o'x\"".to_owned(), "shop".to_owned());
        let address = Address::Unix("/run/db/.s.PGSQL.5433".into());
        Passwords::default().fetch(&PasswordSource { origin, address, user, dbname })
    }

    fn run(command: &str) -> Result<String, String> {
        fetch(PasswordOrigin::Command(command.into()))
    }

    #[test]
    fn one_line_end_and_a_byte_order_mark_are_not_part_of_a_password() {
        for (text, password) in [("a", "a"), ("\u{feff}a\r\n", "a"), (" a \n", " a "), ("a\n\n", "a\n")] {
            assert_eq!(password_in(text.into()).as_deref(), Ok(password));
        }
        for bytes in [&b""[..], b"\r\n", b"a\0b", b"\xff"] {
            assert!(password_in(bytes.into()).is_err(), "{bytes:?}");
        }
    }

    #[test]
    fn a_command_gets_the_names_as_text_in_its_environment() {
        let password = run(r#"echo "$PGHOST|$PGPORT|$PGUSER|$PGDATABASE""#);
        assert_eq!(password.unwrap(), "/run/db|5433|$(exit 1); \"o'x\"|shop");
    }

    #[test]
    fn a_failure_is_explained_without_what_was_printed() {
        let failed = "ended with exit status: 3";
        assert_eq!(run("echo usage >&2; echo expired >&2; exit 3"), Err(format!("{failed}: \"expired\"")));
        assert_eq!(run("echo token; echo token >&2; exit 3"), Err(failed.into()));
    }

    #[test]
    fn endless_input_is_cut_off() {
        for result in [run("yes"), run("yes >&2"), fetch(PasswordOrigin::File("/dev/zero".into()))] {
            assert!(result.unwrap_err().ends_with("gave more than 65535 bytes"));
        }
    }

    #[test]
    fn a_daemon_that_keeps_the_output_open_is_not_waited_for() {
        assert_eq!(run("(while sleep 1 && echo >&2; do :; done) & echo token").as_deref(), Ok("token"));
    }
}
