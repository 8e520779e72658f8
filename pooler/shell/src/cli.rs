//! The command line.

#[cfg(test)]
mod manual;

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{ArgAction, Parser, ValueEnum, ValueHint};
use pgshoal_core::config::{Overrides, ini_to_toml};

use crate::files::read_file;
use crate::process::{self, Manner};
use crate::source::{Base, Source};

const VARIABLE_PREFIX: &str = "PGSHOAL_";
const VERBOSE_MAX: u8 = 3;

/// A PostgreSQL connection pooler that uses every core.
#[derive(Parser)]
#[command(
    name = "pgshoal",
    version,
    infer_long_args = true,
    args_override_self = true,
    override_usage = "pgshoal [OPTIONS] FILE\n       pgshoal [OPTIONS] --upstream URL [--auth trust]\n       \
                      pgshoal [OPTIONS] --set KEY=VALUE...",
    after_help = "A variable such as PGSHOAL_POOL_MODE overrides the file, and --set overrides both."
)]
pub(crate) struct Arguments {
    /// The configuration: a TOML file or a pgbouncer.ini
    #[arg(conflicts_with_all = ["upstream", "auth"], value_hint = ValueHint::FilePath)]
    file: Option<String>,

    /// Goes into the background once it is ready. It needs pidfile
    #[arg(short, long)]
    daemon: bool,

    /// Takes over from the running pgshoal, with its clients and servers. If there is none, it just starts
    #[arg(short = 'R', long)]
    reboot: bool,

    /// With --reboot: the Unix socket of the running pgshoal, if the configuration no longer names it
    #[arg(long, value_name = "PATH", requires = "reboot", value_hint = ValueHint::FilePath)]
    old_socket: Option<String>,

    /// Does not log to standard error
    #[arg(short, long)]
    quiet: bool,

    /// Becomes this user after reading the configuration
    #[arg(short, long, value_name = "USERNAME", value_hint = ValueHint::Username)]
    user: Option<String>,

    /// Logs more
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,

    /// Overrides a setting. It can be given many times
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,

    /// Checks the configuration and all that it names, and exits
    #[arg(long)]
    check: bool,

    /// Prints a pgbouncer.ini as TOML, and exits
    #[arg(long, requires = "file", conflicts_with_all = ["check", "set"])]
    print_toml: bool,

    /// Needs no file: pools postgres://user@host/db on loopback port 6432, with the password in PGPASSWORD
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,

    /// With --upstream and no password: lets clients in without one
    #[arg(long, value_name = "METHOD", requires = "upstream")]
    auth: Option<Auth>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Auth {
    Trust,
}

pub fn main() -> ExitCode {
    let outcome = match Arguments::try_parse() {
        Ok(arguments) => arguments.obey(),
        Err(words) => {
            drop(words.print());
            Ok(if words.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
        }
    };
    outcome.unwrap_or_else(|error| {
        complain(&error);
        ExitCode::FAILURE
    })
}

/// Unlike `eprintln!`, it does not panic if nobody listens.
pub(crate) fn complain(text: &str) {
    drop(writeln!(io::stderr(), "pgshoal: {text}"));
}

pub(crate) fn print(text: &str) -> Result<ExitCode, String> {
    let mut stdout = io::stdout();
    let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    written.map(|()| ExitCode::SUCCESS).map_err(|error| format!("cannot write to standard output: {error}"))
}

impl Arguments {
    fn obey(self) -> Result<ExitCode, String> {
        if let (true, Some(path)) = (self.print_toml, &self.file) {
            return print(&ini_to_toml(path, &mut read_file).map_err(|error| error.to_string())?);
        }
        let (checks, manner) = (
            self.check,
            Manner {
                is_daemon: self.daemon,
                is_quiet: self.quiet,
                takes_over: self.reboot,
                old_socket: self.old_socket.clone(),
            },
        );
        let source = self.into_source()?;
        if checks { crate::check::run(&source, &manner) } else { process::start(source, manner) }
    }

    fn into_source(self) -> Result<Source, String> {
        let Self { file, user, verbose, mut set, upstream, auth, .. } = self;
        let new = |set: &[String]| {
            Overrides::new(set, environment()?.into_iter()).map_err(|error| error.to_string())
        };
        let has_settings = !new(&set)?.is_empty();
        set.extend(user.map(|name| format!("user={name}")));
        set.extend((verbose > 0).then(|| format!("verbose={}", verbose.min(VERBOSE_MAX))));
        let overrides = new(&set)?;
        let base = match (file, upstream) {
            (Some(path), _) => Base::File(path),
            (None, Some(url)) => {
                let password = env::var_os("PGPASSWORD").map(|password| password.into_string());
                let password = password.transpose().map_err(|_| "PGPASSWORD is not valid UTF-8")?;
                Base::Upstream { url, password, trusts: auth.is_some() }
            }
            (None, None) if has_settings => Base::Defaults,
            (None, None) => {
                return Err("expected a configuration file, --upstream or --set; see --help".into());
            }
        };
        Ok(Source { base, overrides })
    }
}

/// Variables that are not UTF-8 are left out, unless they are meant for us.
fn environment() -> Result<Vec<(String, String)>, String> {
    let named = env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    let readable = named.filter_map(|(name, value)| match value.into_string() {
        Ok(value) => Some(Ok((name, value))),
        Err(_) => name.starts_with(VARIABLE_PREFIX).then(|| Err(format!("{name} is not valid UTF-8"))),
    });
    readable.collect()
}
