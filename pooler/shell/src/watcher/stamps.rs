//! Telling that a file has changed, without reading it.

use std::collections::BTreeMap;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::{fs, io};

use crate::files::read_file;

const PIPE: &str = "a pipe cannot be read again";

/// Follows symlinks, so a swap anywhere on the path shows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stamp {
    File {
        id: (u64, u64),
        bytes: u64,
        modified: (i64, i64),
        changed: (i64, i64),
    },
    /// It can be read only once.
    Pipe,
    Unreachable(io::ErrorKind),
}

impl Stamp {
    fn of(path: &str) -> Self {
        match fs::metadata(path) {
            Ok(file) if file.file_type().is_fifo() => Self::Pipe,
            Ok(file) => Self::File {
                id: (file.dev(), file.ino()),
                bytes: file.len(),
                modified: (file.mtime(), file.mtime_nsec()),
                changed: (file.ctime(), file.ctime_nsec()),
            },
            Err(error) => Self::Unreachable(error.kind()),
        }
    }
}

/// Files by path, as they were just before they were read.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Stamps(BTreeMap<String, Stamp>);

impl Stamps {
    pub(crate) fn read(&mut self, path: &str) -> io::Result<Vec<u8>> {
        self.note(path);
        read_file(path)
    }

    pub(crate) fn read_again(&mut self, path: &str) -> io::Result<Vec<u8>> {
        self.note(path);
        match self.0[path] {
            Stamp::Pipe => Err(io::Error::other(PIPE)),
            _ => read_file(path),
        }
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Opening one again would wait for a writer.
    pub(super) fn refuse_pipes(&self) -> Result<(), String> {
        let pipe = self.0.iter().find(|(_, stamp)| **stamp == Stamp::Pipe);
        pipe.map_or(Ok(()), |(path, _)| Err(format!("{path}: {PIPE}")))
    }

    pub(super) fn of<'a>(paths: impl IntoIterator<Item = &'a str>) -> Self {
        Self(paths.into_iter().map(|path| (path.to_owned(), Stamp::of(path))).collect())
    }

    pub(super) fn note(&mut self, path: &str) {
        self.0.entry(path.to_owned()).or_insert_with(|| Stamp::of(path));
    }

    /// The same files as they are now.
    pub(super) fn retake(&self) -> Self {
        Self::of(self.paths())
    }

    /// The files that `earlier` lacks, or has otherwise.
    pub(super) fn news<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a str> {
        let news = self.0.iter().filter(|&(path, stamp)| earlier.0.get(path) != Some(stamp));
        news.map(|(path, _)| path.as_str())
    }

    pub(super) fn is_empty_file(&self, path: &str) -> bool {
        matches!(self.0.get(path), Some(Stamp::File { bytes: 0, .. }))
    }
}
