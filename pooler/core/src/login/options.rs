//! The `options` of a startup packet, which are a command line for `postgres`.
//!
//! See "postgres" in the reference part of the PostgreSQL manual. Each switch is short for some settings.

use crate::wire::{ErrorResponse, sqlstate};

const SWITCHES_WITH_ARGUMENT: &[u8] = b"-BCDNSWcdfhkprtv";

/// What `-d` turns on, from which level.
const DEBUG_SETTINGS: [(u32, &str, &str); 4] = [
    (2, "log_statement", "all"),
    (3, "debug_print_parse", "on"),
    (4, "debug_print_plan", "on"),
    (5, "debug_print_rewritten", "on"),
];

type Assignment = (Vec<u8>, Vec<u8>);

/// Names and values, in the order in which PostgreSQL would apply them.
pub(super) fn parse(options: &[u8]) -> Result<Vec<Assignment>, ErrorResponse> {
    let mut assignments = Vec::new();
    let words = split_words(options);
    let mut words = words.iter().map(Vec::as_slice);
    while let Some(word) = words.next() {
        if word == b"--" {
            return words.next().map_or(Ok(assignments), |operand| Err(invalid(operand)));
        }
        let mut rest =
            word.strip_prefix(b"-").filter(|rest| !rest.is_empty()).ok_or_else(|| invalid(word))?;
        while let Some(&switch) = rest.split_off_first() {
            let argument = match SWITCHES_WITH_ARGUMENT.contains(&switch) {
                false => &[],
                true if rest.is_empty() => words.next().ok_or_else(|| invalid(word))?,
                true => std::mem::take(&mut rest),
            };
            assignments.extend(meaning(switch, argument).ok_or_else(|| invalid(word))?);
        }
    }
    Ok(assignments)
}

fn meaning(switch: u8, argument: &[u8]) -> Option<Vec<Assignment>> {
    let (name, value): (&str, &[u8]) = match (switch, argument) {
        (b'c' | b'-', _) => return Some(vec![assignment(argument)?]),
        (b'd', _) => return Some(debug_level(argument)),
        // PostgreSQL heeds these only on its own command line.
        (b'b' | b'C' | b'D' | b'E' | b'j' | b'n' | b'r' | b'T' | b'v', _) => return Some(Vec::new()),
        (b'e', _) => ("datestyle", b"euro"),
        (b'f', [b'b', ..]) => ("enable_bitmapscan", b"off"),
        (b'f', [b'h', ..]) => ("enable_hashjoin", b"off"),
        (b'f', [b'i', ..]) => ("enable_indexscan", b"off"),
        (b'f', [b'm', ..]) => ("enable_mergejoin", b"off"),
        (b'f', [b'n', ..]) => ("enable_nestloop", b"off"),
        (b'f', [b'o', ..]) => ("enable_indexonlyscan", b"off"),
        (b'f', [b's', ..]) => ("enable_seqscan", b"off"),
        (b'f', [b't', ..]) => ("enable_tidscan", b"off"),
        (b'O', _) => ("allow_system_table_mods", b"on"),
        (b'P', _) => ("ignore_system_indexes", b"on"),
        (b'S', _) => ("work_mem", argument),
        (b's', _) => ("log_statement_stats", b"on"),
        (b't', [b'e', ..]) => ("log_executor_stats", b"on"),
        (b't', [b'p', b'a', ..]) => ("log_parser_stats", b"on"),
        (b't', [b'p', b'l', ..]) => ("log_planner_stats", b"on"),
        (b'W', _) => ("post_auth_delay", argument),
        // The server refuses these, in its own words.
        (b'B', _) => ("shared_buffers", argument),
        (b'F', _) => ("fsync", b"off"),
        (b'h', _) => ("listen_addresses", argument),
        (b'i', _) => ("listen_addresses", b"*"),
        (b'k', _) => ("unix_socket_directories", argument),
        (b'l', _) => ("ssl", b"on"),
        (b'N', _) => ("max_connections", argument),
        (b'p', _) => ("port", argument),
        _ => return None,
    };
    Some(vec![(name.into(), value.into())])
}

fn assignment(text: &[u8]) -> Option<Assignment> {
    let equals = text.iter().position(|&byte| byte == b'=').filter(|&at| at > 0)?;
    let name = text[..equals].iter().map(|&byte| if byte == b'-' { b'_' } else { byte });
    Some((name.collect(), text[equals + 1..].to_vec()))
}

fn debug_level(argument: &[u8]) -> Vec<Assignment> {
    let level: u32 = String::from_utf8_lossy(argument).parse().unwrap_or(0);
    let messages = if level == 0 { "notice".to_owned() } else { format!("debug{level}") };
    let others = DEBUG_SETTINGS.into_iter().filter(|&(from, ..)| level >= from);
    let others = others.map(|(_, name, value)| (name.into(), value.into()));
    [("log_min_messages".into(), messages.into())].into_iter().chain(others).collect()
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

fn invalid(word: &[u8]) -> ErrorResponse {
    let word = word.escape_ascii();
    let message = format!("invalid startup option \"{word}\": expected -c name=value or --name=value");
    ErrorResponse::new(sqlstate::SYNTAX_ERROR, message)
}
