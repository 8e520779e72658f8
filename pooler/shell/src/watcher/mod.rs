//! Loads files again when they change, on a thread of its own.
//!
//! It looks at them each second, which unlike inotify works through any symlinks and on any file system.

mod files;
mod stamps;
#[cfg(test)]
mod tests;

use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::Duration;
use std::{io, thread};

pub(crate) use files::{AccessFiles, load_tls};
pub(crate) use stamps::Stamps;

const INTERVAL: Duration = Duration::from_secs(1);
/// For how many looks a change must stay as it is. A file that has become empty is most likely the target of
/// a slow `command > file`.
const QUIET_LOOKS: u32 = 1;
const QUIET_LOOKS_IF_EMPTY: u32 = 10;
/// A load can fail for a reason that passes with no change to any file, such as a lack of descriptors.
const LOOKS_PER_RETRY: u32 = 5;

/// Files that are loaded together or not at all.
pub(crate) trait Reload: Send + 'static {
    type Version;

    /// Leaves in `stamps` every file that the result depends on.
    fn load(&self, stamps: &mut Stamps) -> Result<Self::Version, String>;
    fn apply(&self, version: Self::Version) -> Result<(), String>;
}

/// Its thread ends when this is dropped.
pub(crate) struct Watcher(SyncSender<()>);

impl Watcher {
    /// `loaded` has the files of the version in use, and may have others.
    pub(crate) fn start(files: impl Reload, loaded: Stamps) -> io::Result<Self> {
        let (sender, orders) = mpsc::sync_channel(1);
        let mut watch = Watch::new(files, loaded);
        thread::Builder::new().name("watcher".into()).spawn(move || {
            loop {
                let outcome = match orders.recv_timeout(INTERVAL) {
                    Ok(()) => watch.reload(true),
                    Err(RecvTimeoutError::Timeout) => watch.look(),
                    Err(RecvTimeoutError::Disconnected) => return,
                };
                match outcome {
                    Some(Ok(changed)) => tracing::info!("reloaded {changed:?}"),
                    Some(Err(problem)) => {
                        tracing::error!("not reloaded, the last good version stays: {problem}")
                    }
                    None => {}
                }
            }
        })?;
        Ok(Self(sender))
    }

    /// Without waiting for the files to be quiet: whoever asks has finished writing.
    pub(crate) fn check_now(&self) {
        // If the channel is full, a check is on its way.
        self.0.try_send(()).unwrap_or_default();
    }
}

/// The files that had changed, or why nothing was loaded.
type Outcome = Result<Vec<String>, String>;

struct Watch<R> {
    files: R,
    /// As of the last good load.
    loaded: Stamps,
    /// As of the last load, good or bad.
    tried: Stamps,
    problem: Option<String>,
    /// As of the last look.
    seen: Stamps,
    quiet_looks: u32,
}

impl<R: Reload> Watch<R> {
    fn new(files: R, loaded: Stamps) -> Self {
        Self { files, seen: loaded.clone(), tried: loaded.clone(), loaded, problem: None, quiet_looks: 0 }
    }

    fn look(&mut self) -> Option<Outcome> {
        let now = self.seen.retake();
        self.quiet_looks = if now == self.seen { self.quiet_looks.saturating_add(1) } else { 0 };
        self.seen = now;
        let is_emptied = self.seen.news(&self.loaded).any(|path| self.seen.is_empty_file(path));
        if self.quiet_looks < if is_emptied { QUIET_LOOKS_IF_EMPTY } else { QUIET_LOOKS } {
            return None;
        }
        if self.seen.news(&self.tried).next().is_some() {
            return self.reload(false);
        }
        let reported = self.problem.clone().filter(|_| self.quiet_looks.is_multiple_of(LOOKS_PER_RETRY))?;
        self.reload(false).filter(|outcome| outcome.as_ref() != Err(&reported))
    }

    fn reload(&mut self, is_ordered: bool) -> Option<Outcome> {
        let mut read = Stamps::default();
        let version = self.files.load(&mut read);
        // A file that is included for the first time has not been seen to be quiet either.
        let is_quiet = read.retake() == read && (is_ordered || read.news(&self.seen).next().is_none());
        self.seen = read.clone();
        if !is_quiet {
            self.quiet_looks = 0;
            return None;
        }
        self.tried = read;
        let changed: Vec<_> = self.tried.news(&self.loaded).map(str::to_owned).collect();
        if changed.is_empty() && version.is_ok() && self.problem.is_none() {
            return None;
        }
        self.problem = version.and_then(|version| self.files.apply(version)).err();
        if self.problem.is_none() {
            self.loaded = self.tried.clone();
        }
        Some(self.problem.clone().map_or(Ok(changed), Err))
    }
}
