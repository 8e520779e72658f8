//! The log. Each destination has a queue and a thread of its own, so that one that is full or stuck stalls
//! neither a worker nor the others.

mod destination;
mod outlet;
mod record;

use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

pub(crate) use destination::Syslog;
use destination::{LogFile, Stderr};
use outlet::Outlet;
use pgshoal_core::config::{Config, LogFormat};
use record::Record;
use tracing::{Event, Level};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry, reload};

const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Log {
    lines: Lines,
    filter: reload::Handle<Targets, Registry>,
}

#[derive(Clone)]
struct Lines(Arc<RwLock<Routes>>);

struct Routes {
    /// With the least severe level that it gets.
    stderr: Option<(Level, Arc<Outlet>)>,
    settings: LogSettings,
}

/// What a configuration says of the log, opened and ready to be adopted.
#[derive(Clone)]
pub(crate) struct LogSettings {
    format: LogFormat,
    verbose: u8,
    file: Option<(destination::FileId, Arc<Outlet>)>,
    syslog: Option<(Syslog, Arc<Outlet>)>,
}

impl Log {
    pub(crate) fn start(config: &Config, stderr: Option<Level>) -> Result<Self, String> {
        let stderr = stderr.map(|level| Outlet::start("stderr", Stderr).map(|outlet| (level, outlet)));
        let none = LogSettings { format: LogFormat::Text, verbose: 0, file: None, syslog: None };
        let routes = Routes { stderr: stderr.transpose()?, settings: none.followed_by(config)? };
        let lines = Lines(Arc::new(RwLock::new(routes)));
        let (ours, filter) = reload::Layer::new(our_events(config.verbose));
        let subscriber = tracing_subscriber::registry().with(ours).with(lines.clone());
        tracing::subscriber::set_global_default(subscriber).map_err(|error| error.to_string())?;
        Ok(Self { lines, filter })
    }

    /// Opens the log file again, and changes nothing yet.
    pub(crate) fn prepare(&self, config: &Config) -> Result<LogSettings, String> {
        let running = self.lines.routes().settings.clone();
        running.followed_by(config)
    }

    pub(crate) fn adopt(&self, settings: LogSettings) {
        self.filter.reload(our_events(settings.verbose)).expect("the subscriber is global");
        self.lines.routes_mut().settings = settings;
    }

    pub(crate) fn leave_stderr(&self) {
        let stderr = self.lines.routes_mut().stderr.take();
        stderr.into_iter().for_each(|(_, outlet)| outlet.flush(Instant::now() + FLUSH_PATIENCE));
    }

    /// A process that will not be told of a rotation must not keep the file on the disk.
    pub(crate) fn leave_file(&self) {
        let file = self.lines.routes_mut().settings.file.take();
        file.into_iter().for_each(|(_, outlet)| outlet.flush(Instant::now() + FLUSH_PATIENCE));
    }

    /// Waits, though not for long, until all that has been logged is written.
    pub(crate) fn flush_before_exit(&self) {
        let outlets: Vec<_> = self.lines.routes().outlets().cloned().collect();
        let deadline = Instant::now() + FLUSH_PATIENCE;
        outlets.iter().for_each(|outlet| outlet.flush(deadline));
    }
}

/// A library's events may quote what it sends, so neither they nor those of the `log` crate get in.
fn our_events(verbose: u8) -> Targets {
    Targets::new().with_target("pgshoal", if verbose == 0 { Level::INFO } else { Level::DEBUG })
}

impl LogSettings {
    /// A destination that stays keeps its queue, and so the order of its lines.
    fn followed_by(self, config: &Config) -> Result<Self, String> {
        let file = match LogFile::open(&config.logfile)? {
            Some(file) if self.file.as_ref().is_some_and(|(id, _)| *id == file.id) => self.file,
            Some(file) => Some((file.id, Outlet::start("logfile", file)?)),
            None => None,
        };
        let syslog = match Syslog::of(config)? {
            Some(syslog) if self.syslog.as_ref().is_some_and(|(old, _)| *old == syslog) => self.syslog,
            Some(syslog) => Some((syslog.clone(), Outlet::start("syslog", syslog.into_destination())?)),
            None => None,
        };
        Ok(Self { format: config.log_format, verbose: config.verbose, file, syslog })
    }
}

impl Lines {
    fn routes(&self) -> RwLockReadGuard<'_, Routes> {
        self.0.read().expect("a panic ends the process")
    }

    fn routes_mut(&self) -> RwLockWriteGuard<'_, Routes> {
        self.0.write().expect("a panic ends the process")
    }
}

impl<S: tracing::Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let record = Record::of(event);
        self.routes().send(&record);
    }
}

impl Routes {
    fn outlets(&self) -> impl Iterator<Item = &Arc<Outlet>> {
        let LogSettings { file, syslog, .. } = &self.settings;
        let stderr = self.stderr.iter().map(|(_, outlet)| outlet);
        stderr.chain(file.iter().map(|(_, outlet)| outlet)).chain(syslog.iter().map(|(_, outlet)| outlet))
    }

    fn send(&self, record: &Record) {
        let LogSettings { format, file, syslog, .. } = &self.settings;
        let line = record.line(*format);
        if let Some((_, outlet)) = self.stderr.as_ref().filter(|(level, _)| record.level <= *level) {
            self.push(outlet, &line);
        }
        if let Some((_, outlet)) = file {
            self.push(outlet, &line);
        }
        if let Some((syslog, outlet)) = syslog {
            self.push(outlet, &(syslog.header(record.level) + &record.line_for_syslog(*format)));
        }
    }

    /// The thread of a destination that is stuck cannot tell the others.
    fn push(&self, outlet: &Outlet, line: &str) {
        if outlet.push(line).is_err_and(|overflow| overflow.is_news) {
            self.send(&Record::warning(format!("{} does not keep up, so lines are dropped", outlet.name())));
        }
    }
}
