//! The command line, and getting from it to a configuration.

use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use pgshoal_core::config::{Config, Loaded};

use crate::logging::Log;
use crate::watcher::Stamps;

/// A PostgreSQL connection pooler that uses every core.
#[derive(Parser)]
#[command(
    name = "pgshoal",
    version,
    override_usage = "pgshoal FILE\n       pgshoal --upstream URL [--auth trust]"
)]
struct Arguments {
    /// The configuration: a TOML file or a pgbouncer.ini
    #[arg(required_unless_present = "upstream", conflicts_with_all = ["upstream", "auth"])]
    file: Option<String>,

    /// Needs no file: pools postgres://user@host/db on loopback port 6432, with the password in PGPASSWORD
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,

    /// With --upstream and no password: lets clients in without one
    #[arg(long, value_name = "METHOD")]
    auth: Option<Auth>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Auth {
    Trust,
}

pub fn main() -> ExitCode {
    let mut files = Stamps::default();
    let started = load(Arguments::parse(), &mut files).and_then(|loaded| {
        Ok((Log::start(loaded.config.verbose).map_err(|error| format!("cannot start: {error}"))?, loaded))
    });
    let (log, Loaded { config, warnings }) = match started {
        Ok(started) => started,
        Err(error) => {
            eprintln!("pgshoal: {error}");
            return ExitCode::FAILURE;
        }
    };
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    // A node never limps on with a dead worker, whose listener would still get its share of clients.
    let last_words = log.clone();
    std::panic::set_hook(Box::new(move |panic| {
        if crate::outside::contains_panics() {
            return;
        }
        tracing::error!("internal error, exiting: {}", panic.to_string().escape_debug());
        last_words.flush_before_exit();
        std::process::exit(70);
    }));
    let result = crate::process::run(config, files).inspect_err(|error| tracing::error!("{error}"));
    log.flush_before_exit();
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn load(Arguments { file, upstream, auth }: Arguments, files: &mut Stamps) -> Result<Loaded, String> {
    let loaded = match (file, upstream) {
        (Some(file), _) => Config::load(&file, &mut |path| files.read(path)),
        (None, url) => {
            let password = std::env::var_os("PGPASSWORD").map(|password| password.into_string());
            let password = password.transpose().map_err(|_| "PGPASSWORD is not valid UTF-8")?;
            Config::from_upstream(&url.unwrap_or_default(), password.as_deref(), auth.is_some())
        }
    };
    loaded.map_err(|error| error.to_string())
}
