//! The settings that a client asks for at startup, directly or through `options`.

use super::violation;
use crate::wire::{ErrorResponse, sqlstate};

pub(super) const PROTOCOL_OPTION_PREFIX: &str = "_pq_.";
pub(super) const INVALID_PARAMETER_VALUE: &str = "22023";
const UNDEFINED_OBJECT: &str = "42704";

/// Bounds what a client can make us hold before it has authenticated. Drivers send fewer than ten.
const MAX_SETTINGS: usize = 256;

/// Lower-case names, each once, in the order in which PostgreSQL would apply them.
pub(super) type Settings = Vec<(String, Vec<u8>)>;

pub(super) fn merge(options: &[u8], direct: &[(&[u8], &[u8])]) -> Result<Settings, ErrorResponse> {
    let mut settings = Settings::new();
    let mut words = split_words(options).into_iter();
    while let Some(word) = words.next() {
        let assignment = match &word[..] {
            b"-c" => words.next().unwrap_or_default(),
            [b'-', b'c' | b'-', assignment @ ..] => assignment.to_vec(),
            _ => return Err(invalid_option(&word)),
        };
        let equals = assignment.iter().position(|&byte| byte == b'=').filter(|&at| at > 0);
        let equals = equals.ok_or_else(|| invalid_option(&assignment))?;
        set(
            &mut settings,
            setting_name(&assignment[..equals])?.replace('-', "_"),
            &assignment[equals + 1..],
        )?;
    }
    for (name, value) in direct {
        set(&mut settings, setting_name(name)?, value)?;
    }
    Ok(settings)
}

fn setting_name(name: &[u8]) -> Result<String, ErrorResponse> {
    let name =
        str::from_utf8(name).map_err(|_| violation("a startup parameter's name is not valid UTF-8"))?;
    Ok(name.to_ascii_lowercase())
}

fn set(settings: &mut Settings, name: String, value: &[u8]) -> Result<(), ErrorResponse> {
    // Passed on to a server as settings, these could change who the connection is.
    if matches!(&*name, "user" | "database" | "options" | "replication")
        || name.starts_with(PROTOCOL_OPTION_PREFIX)
    {
        let message = format!("unrecognized configuration parameter \"{name}\"");
        return Err(ErrorResponse::new(UNDEFINED_OBJECT, message));
    }
    settings.retain(|(earlier, _)| *earlier != name);
    if settings.len() == MAX_SETTINGS {
        return Err(violation(format_args!("more than {MAX_SETTINGS} settings in startup packet")));
    }
    settings.push((name, value.to_vec()));
    Ok(())
}

/// White space separates words, and a backslash makes the next byte ordinary.
fn split_words(options: &[u8]) -> Vec<Vec<u8>> {
    let mut words = Vec::new();
    let mut word = Vec::new();
    let mut bytes = options.iter();
    while let Some(&byte) = bytes.next() {
        match byte {
            b'\\' => word.extend(bytes.next()),
            b' ' | b'\t'..=b'\r' => words.push(std::mem::take(&mut word)),
            _ => word.push(byte),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

fn invalid_option(word: &[u8]) -> ErrorResponse {
    let word = word.escape_ascii();
    let message = format!("invalid startup option \"{word}\": expected -c name=value or --name=value");
    ErrorResponse::new(sqlstate::SYNTAX_ERROR, message)
}
