//! Loads files again when they change.
//!
//! It looks at them each second, which unlike inotify works through any symlinks and on any file system.

mod files;
mod stamps;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use files::{AccessFiles, CertificateFiles, load_tls};
pub(crate) use stamps::Stamps;

pub(crate) const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// For how many looks a change must stay as it is. A file that has become empty is most likely the target of
/// a slow `command > file`.
const QUIET_LOOKS: u32 = 1;
const QUIET_LOOKS_IF_EMPTY: u32 = 10;
/// A load can fail for a reason that passes with no change to any file, such as a lack of descriptors.
const LOOKS_PER_RETRY: u32 = 5;

/// Files that are loaded together or not at all.
pub(crate) trait Reload {
    type Version;

    /// Leaves in `stamps` every file that the result depends on.
    fn load(&self, stamps: &mut Stamps) -> Result<Self::Version, String>;
    fn apply(&self, version: Self::Version) -> Result<(), String>;
}

/// The files that had changed, or why nothing was loaded.
type Outcome = Result<Vec<String>, String>;

pub(crate) struct Watch<R> {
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
    /// `loaded` has the files of the version in use, and may have others.
    pub(crate) fn new(files: R, loaded: Stamps) -> Self {
        Self { files, seen: loaded.clone(), tried: loaded.clone(), loaded, problem: None, quiet_looks: 0 }
    }

    /// Someone else has loaded a version, from these files.
    pub(crate) fn start_over(&mut self, loaded: Stamps) {
        (self.seen, self.tried, self.problem, self.quiet_looks) = (loaded.clone(), loaded.clone(), None, 0);
        self.loaded = loaded;
    }

    /// To be called every [`LOOK_INTERVAL`].
    pub(crate) fn look_and_log(&mut self) {
        match self.look() {
            Some(Ok(changed)) => tracing::info!("reloaded {changed:?}"),
            Some(Err(problem)) => tracing::error!("not reloaded, the last good version stays: {problem}"),
            None => {}
        }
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
            return self.reload();
        }
        let reported = self.problem.clone().filter(|_| self.quiet_looks.is_multiple_of(LOOKS_PER_RETRY))?;
        self.reload().filter(|outcome| outcome.as_ref() != Err(&reported))
    }

    fn reload(&mut self) -> Option<Outcome> {
        let mut read = Stamps::default();
        let version = self.files.load(&mut read);
        // A file that is included for the first time has not been seen to be quiet either.
        let is_quiet = read.retake() == read && read.news(&self.seen).next().is_none();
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
