//! The `key=value key='quoted value'` text that describes a database, user, peer or port.

use super::document::{Assignment, Value};
use super::error::{ConfigError, Location};
use super::text::{is_blank_or_comment, take_quoted};

pub(super) fn parse(at: &Location, subject: &str, text: &str) -> Result<Vec<Assignment>, ConfigError> {
    let mut assignments = Vec::new();
    let mut after_bare_password = false;
    let mut rest = text;
    while !is_blank_or_comment(rest) {
        let fail = |expected| at.error(format_args!("{subject}pair {}: {expected}", assignments.len() + 1));
        let (key, value_text) = take_key(rest).map_err(fail)?;
        let (value, after) = take_value(value_text).map_err(fail)?;
        let mut assignment = Assignment::new(at, key, Value::Text(value));
        assignment.may_be_secret = after_bare_password;
        after_bare_password = assignment.key == "password" && !value_text.trim_start().starts_with('\'');
        assignments.push(assignment);
        rest = after;
    }
    Ok(assignments)
}

fn take_key(text: &str) -> Result<(&str, &str), &'static str> {
    text.split_once('=')
        .map(|(key, rest)| (key.trim(), rest))
        .filter(|(key, _)| !key.is_empty() && key.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_'))
        .ok_or("expected key=value, with single quotes around a value that has spaces")
}

fn take_value(text: &str) -> Result<(String, &str), &'static str> {
    let start = text.trim_start();
    if start.starts_with('\'') {
        return take_quoted(start, '\'')
            .filter(|(_, rest)| rest.chars().next().is_none_or(char::is_whitespace))
            .ok_or("expected a closing quote and then a space; a quote inside a value is written ''");
    }
    let (value, rest) = start.split_once(char::is_whitespace).unwrap_or((start, ""));
    // In `user= dbname=app` the next pair is not the user's name. Padding of base64 is no pair.
    let is_next_pair = start.len() < text.len() && value.trim_end_matches('=').contains('=');
    if value.is_empty() || is_next_pair {
        return Err("expected a value after =");
    }
    Ok((value.to_owned(), rest))
}
