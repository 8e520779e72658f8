//! From a command line to a running process.
//!
//! Files are read first, as whoever started it. Everything is made afterwards, and so belongs to `user`.

use std::process::ExitCode;

use pgshoal_core::config::{Config, Loaded};
use tracing::Level;

use super::daemon::{self, Side};
use super::{Plan, systemd};
use crate::check::lost_files;
use crate::handover::Whereabouts;
use crate::logging::Log;
use crate::os::{TcpOptions, identity};
use crate::outside::Machine;
use crate::source::{self, Reading, Source};
use crate::watcher::load_tls;

/// `EX_SOFTWARE`.
const PANIC_STATUS: i32 = 70;

pub(crate) struct Manner {
    pub(crate) is_daemon: bool,
    pub(crate) is_quiet: bool,
    pub(crate) takes_over: bool,
    pub(crate) old_socket: Option<String>,
}

impl Manner {
    pub(crate) fn check(&self, config: &Config, warnings: &mut Vec<String>) -> Result<(), String> {
        self.whereabouts().map(|at| at.socket(config)).transpose()?;
        if self.is_on_its_own() && config.pidfile.is_empty() {
            return Err("--daemon needs pidfile to be set".into());
        }
        if self.is_on_its_own() && config.logfile.is_empty() && !config.syslog {
            warnings.push("neither logfile nor syslog is set, so the daemon's log is lost".into());
        }
        Ok(())
    }

    fn whereabouts(&self) -> Option<Whereabouts> {
        let must_be_there = self.old_socket.is_some() || systemd::is_beside_main_process();
        self.takes_over.then(|| Whereabouts { socket: self.old_socket.clone(), must_be_there })
    }

    /// A daemon that takes over within a service has systemd to keep its id and its log.
    fn is_on_its_own(&self) -> bool {
        self.is_daemon && !(self.takes_over && systemd::is_beside_main_process())
    }

    /// Until it is ready, a daemon tells its starter what is wrong.
    fn stderr_level(&self) -> Option<Level> {
        (!self.is_quiet).then_some(if self.is_on_its_own() { Level::WARN } else { Level::TRACE })
    }
}

/// An error has not been shown on standard error yet. No thread may exist before this is called.
pub(crate) fn start(source: Source, manner: Manner) -> Result<ExitCode, String> {
    let (plan, warnings) = plan(source, &manner)?;
    let starter = match manner.is_daemon.then(daemon::detach).transpose()? {
        Some(Side::Starter(status)) => return Ok(status),
        Some(Side::Daemon(starter)) => Some(starter),
        None => None,
    };
    let log = Log::start(&plan.config, manner.stderr_level())?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    exit_on_panic(log.clone());
    let (its_log, is_on_its_own) = (log.clone(), manner.is_on_its_own());
    let release_starter = move || {
        starter.map_or(Ok(()), |starter| {
            if is_on_its_own {
                its_log.leave_stderr();
            }
            starter.release(!is_on_its_own)
        })
    };
    let outcome = super::run(plan, log.clone(), Box::new(release_starter));
    if let Err(error) = &outcome {
        tracing::error!("{error}");
    }
    log.flush_before_exit();
    match outcome {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(error) if manner.is_quiet => Err(error),
        Err(_) => Ok(ExitCode::FAILURE),
    }
}

/// Also returns warnings.
fn plan(source: Source, manner: &Manner) -> Result<(Plan, Vec<String>), String> {
    let inherited = systemd::take_sockets()?;
    let (Loaded { config, mut warnings }, files) = source.load(Reading::First)?;
    manner.check(&config, &mut warnings)?;
    let workers = source::worker_count(&config);
    warnings.extend(source::advice(&config, workers));
    let machine = Machine::new(&config)?;
    let (tls, certificates) = load_tls(&config, Reading::First, &mut warnings)?;
    let tcp = TcpOptions::of(&config)?;
    let systemd = systemd::Systemd::from_environment()?;
    if let Some(user) = identity::other_user(&config)? {
        identity::become_user(&user)?;
        warnings.extend(lost_files([&files, &certificates], &user.name));
    }
    let files = [files, certificates];
    // systemd starts a process with sockets only when no other has them. It would be calling itself.
    let whereabouts = manner.whereabouts().filter(|_| inherited.is_empty());
    Ok((
        Plan { source, config, workers, machine, tls, tcp, files, systemd, inherited, whereabouts },
        warnings,
    ))
}

/// A node never limps on with a dead worker, whose listener would still get its share of clients.
fn exit_on_panic(log: Log) {
    std::panic::set_hook(Box::new(move |panic| {
        if crate::outside::contains_panics() {
            return;
        }
        tracing::error!("internal error, exiting: {panic}");
        log.flush_before_exit();
        std::process::exit(PANIC_STATUS);
    }));
}
