//! From a file as any editor saves it to text with `\n` line ends.

use std::io;

use super::error::{ConfigError, Location};

pub const FILE_BYTES_MAX: usize = 64 << 20;

pub(super) const NO_BREAK_SPACES: [char; 2] = ['\u{a0}', '\u{202f}'];

const INCLUDE_DEPTH_MAX: usize = 10;
/// The depth alone would let a few files that each include the next many times be read without end.
const INCLUDES_MAX: usize = 10_000;

pub(super) type ReadFile<'a> = &'a mut dyn FnMut(&str) -> io::Result<Vec<u8>>;

/// How much one file has included so far, directly or not.
#[derive(Default)]
pub(super) struct Includes {
    files: usize,
    bytes: usize,
}

impl Includes {
    pub(super) fn admit(&mut self, depth: usize) -> Result<(), String> {
        if depth > INCLUDE_DEPTH_MAX {
            return Err(format!("nested more than {INCLUDE_DEPTH_MAX} deep"));
        }
        self.files += 1;
        self.charge(0)
    }

    pub(super) fn charge(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes += bytes;
        if self.files > INCLUDES_MAX || self.bytes > FILE_BYTES_MAX {
            return Err(format!("more than {INCLUDES_MAX} files or {} MiB", FILE_BYTES_MAX >> 20));
        }
        Ok(())
    }
}

/// Reads a file that `key`, at `at`, names.
pub(super) fn read_file(
    read: ReadFile<'_>,
    at: &Location,
    key: &str,
    path: &str,
) -> Result<Vec<u8>, ConfigError> {
    read(path).map_err(|error| at.error(format_args!("{key}: cannot read {path:?}: {error}")))
}

pub(super) fn decode(file: &Location, bytes: &[u8]) -> Result<String, ConfigError> {
    if bytes.len() > FILE_BYTES_MAX {
        return Err(file.error(format_args!("expected a file of at most {} MiB", FILE_BYTES_MAX >> 20)));
    }
    match bytes {
        [0xff, 0xfe, rest @ ..] => clean_lines(file, from_utf16(file, rest, u16::from_le_bytes)?.as_bytes()),
        [0xfe, 0xff, rest @ ..] => clean_lines(file, from_utf16(file, rest, u16::from_be_bytes)?.as_bytes()),
        _ => clean_lines(file, bytes),
    }
}

pub(super) fn is_blank_or_comment(text: &str) -> bool {
    text.trim_start().chars().next().is_none_or(|first| matches!(first, '#' | ';'))
}

/// Takes a string in `quote`s, in which a doubled quote stands for one, off the front of `text`.
pub(super) fn take_quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let mut rest = text.strip_prefix(quote)?;
    let mut content = String::new();
    loop {
        let (part, after) = rest.split_once(quote)?;
        content.push_str(part);
        match after.strip_prefix(quote) {
            Some(more) => rest = more,
            None => return Some((content, after)),
        }
        content.push(quote);
    }
}

pub(super) fn take_either_quoted(text: &str) -> Option<(String, &str)> {
    take_quoted(text, '\'').or_else(|| take_quoted(text, '"'))
}

/// The end of a message about a line that looks right, if it was pasted from a page or a word processor.
pub(super) fn lookalike_hint(line: &str) -> &'static str {
    if line.contains(NO_BREAK_SPACES) {
        "; the line has a no-break space, which only looks like a blank"
    } else if line.contains(['‘', '’', '“', '”']) {
        "; the line has typographic quotes, which only look like plain ones"
    } else {
        ""
    }
}

fn from_utf16(file: &Location, bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, ConfigError> {
    let (pairs, odd_byte) = bytes.as_chunks();
    char::decode_utf16(pairs.iter().copied().map(unit))
        .collect::<Result<String, _>>()
        .ok()
        .filter(|_| odd_byte.is_empty())
        .ok_or_else(|| file.error("damaged UTF-16; save the file as UTF-8"))
}

fn clean_lines(file: &Location, bytes: &[u8]) -> Result<String, ConfigError> {
    let lines = bytes
        .split(|&byte| byte == b'\n')
        .flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r'));
    let mut text = String::with_capacity(bytes.len() + 1);
    for (index, raw) in lines.enumerate() {
        let decoded = String::from_utf8_lossy(raw);
        // Files that were joined have a byte-order mark where each began.
        let line = decoded.trim_start_matches('\u{feff}');
        // A comment may be in any encoding, as PgBouncer reads bytes.
        if line.contains('\0') || (decoded.as_bytes() != raw && !is_blank_or_comment(line)) {
            return Err(file.line(index).error("expected UTF-8 text; save the file as UTF-8"));
        }
        text.push_str(line);
        text.push('\n');
    }
    Ok(text)
}
