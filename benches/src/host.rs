//! Runs this program in one of its roles, here or over ssh.

use std::env;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::roles;

pub(crate) struct Host {
    remote: Option<Remote>,
    /// Where its servers listen.
    pub(crate) address: IpAddr,
    /// This machine's address, as that host sees it.
    pub(crate) way_back: IpAddr,
}

struct Remote {
    destination: String,
    /// The copy of this program there.
    program: String,
}

impl Host {
    pub(crate) fn reach(destination: Option<&str>) -> Result<Self, String> {
        let Some(destination) = destination else {
            let address = Ipv4Addr::LOCALHOST.into();
            return Ok(Self { remote: None, address, way_back: address });
        };
        let failure = |why: &dyn std::fmt::Display| format!("cannot use {destination} over ssh: {why}");
        let this_program = env::current_exe().and_then(File::open).map_err(|error| failure(&error))?;
        let install = r#"p=$(mktemp) && cat >"$p" && chmod 700 "$p" && echo "$p" && echo "$SSH_CONNECTION""#;
        let output = ssh(destination).arg(install).stdin(this_program).stderr(Stdio::inherit()).output();
        let output = output.map_err(|error| failure(&error))?;
        let (program, way_back, address) = parse_installation(&String::from_utf8_lossy(&output.stdout))
            .ok_or_else(|| failure(&format!("the benchmark was not copied ({})", output.status)))?;
        Ok(Self { remote: Some(Remote { destination: destination.to_owned(), program }), address, way_back })
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    pub(crate) fn start(&self, arguments: &[&str]) -> Player {
        let arguments = [&[roles::FLAG], arguments].concat();
        let mut command;
        if let Some(Remote { destination, program }) = &self.remote {
            let words: Vec<_> = [program.as_str()].into_iter().chain(arguments).map(quote).collect();
            command = ssh(destination);
            command.arg(format!("exec {}", words.join(" ")));
        } else {
            command = Command::new(env::current_exe().expect("the path of this program"));
            command.args(arguments);
        }
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("start a role");
        Player { output: BufReader::new(child.stdout.take().expect("a pipe")), child }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if let Some(Remote { destination, program }) = &self.remote {
            _ = ssh(destination).arg(format!("rm -f {}", quote(program))).stdin(Stdio::null()).status();
        }
    }
}

fn ssh(destination: &str) -> Command {
    let mut command = Command::new("ssh");
    command.args(["-T", "-o", "BatchMode=yes", "--", destination]);
    command
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// The last two lines: a path, and the addresses and ports of the client and the server.
fn parse_installation(output: &str) -> Option<(String, IpAddr, IpAddr)> {
    let mut lines = output.lines().rev();
    let mut addresses = lines.next()?.split(' ').step_by(2).map(|address| address.parse().ok());
    Some((lines.next()?.to_owned(), addresses.next()??, addresses.next()??))
}

/// A process in a role. It ends when its input does, which works across ssh too.
pub(crate) struct Player {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Player {
    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).expect("the output of a role");
        line.strip_suffix('\n').expect("a role failed, for the reason above").to_owned()
    }
}

impl Drop for Player {
    fn drop(&mut self) {
        // Waiting closes the input.
        _ = self.child.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_passes_a_shell_unchanged() {
        let word = r#"it's "$HOME"; `id` \ *"#;
        let output = Command::new("sh").args(["-c", &format!("printf %s {}", quote(word))]).output().unwrap();
        assert_eq!(output.stdout, word.as_bytes());
    }

    #[test]
    fn a_greeting_of_the_remote_shell_is_passed_over() {
        let parsed = parse_installation("Welcome\n/tmp/tmp.x\n10.0.0.1 5000 10.0.0.2 22\n");
        assert_eq!(parsed, Some(("/tmp/tmp.x".to_owned(), [10, 0, 0, 1].into(), [10, 0, 0, 2].into())));
        assert_eq!(parse_installation(""), None);
    }
}
