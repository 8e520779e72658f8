//! Where something was written, and what is wrong with it.

use std::fmt;
use std::rc::Rc;

/// A refused configuration. It prints as one line, free of secrets.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

#[derive(Clone)]
pub(super) struct Location {
    file: Rc<str>,
    line: Option<usize>,
}

impl Location {
    pub(super) fn file(file: &str) -> Self {
        Self { file: file.into(), line: None }
    }

    /// The same file at the line with this index, counted from 0.
    pub(super) fn line(&self, index: usize) -> Self {
        Self { file: Rc::clone(&self.file), line: Some(index + 1) }
    }

    pub(super) fn error(&self, message: impl fmt::Display) -> ConfigError {
        ConfigError(self.remark(message))
    }

    /// `file:line: message`, on one line whatever the names in it hold.
    pub(super) fn remark(&self, message: impl fmt::Display) -> String {
        format!("{self}: {}", printable(&message.to_string()))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.file))?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// A name from a file, in quotes, cut short and with invisible characters spelled out.
pub(super) fn quoted(name: &str) -> String {
    const SHOWN_CHARS_MAX: usize = 80;
    format!("{:?}", name.chars().take(SHOWN_CHARS_MAX).collect::<String>())
}

/// `; did you mean "x"?`, or nothing when no candidate is close.
pub(super) fn suggestion<'a>(unknown: &str, candidates: impl Iterator<Item = &'a str>) -> String {
    const COMPARED_CHARS_MAX: usize = 64;
    let unknown: String = unknown.chars().take(COMPARED_CHARS_MAX).collect();
    candidates
        .map(|candidate| (strsim::osa_distance(&unknown, candidate), candidate))
        .filter(|(distance, candidate)| distance * 2 <= candidate.len().max(unknown.len()))
        .min()
        .map(|(_, nearest)| format!("; did you mean \"{nearest}\"?"))
        .unwrap_or_default()
}
