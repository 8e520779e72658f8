mod hints;
mod properties;
mod quoting;
mod statements;

use super::{Dialect, Effect, Hint, Pin, Scanner, Step};

fn without_hints(mut steps: Vec<Step>) -> Vec<Step> {
    steps.retain(|step| !matches!(step.effect, Effect::Hint(_)));
    steps
}

fn scan(sql: &[u8], dialect: Dialect) -> Vec<Step> {
    without_hints(super::scan(sql, dialect))
}

fn reset(name: &str) -> Effect {
    Effect::Reset { name: name.as_bytes().into(), is_local: false }
}

fn local_reset(name: &str) -> Effect {
    Effect::Reset { name: name.as_bytes().into(), is_local: true }
}

fn set(name: &str) -> Effect {
    Effect::Set(name.as_bytes().into())
}

fn deallocate(name: impl AsRef<[u8]>) -> Effect {
    Effect::Deallocate(name.as_ref().into())
}

fn setting(name: &str) -> Hint {
    Hint::Setting(name.as_bytes().into())
}

fn listen(channel: impl AsRef<[u8]>) -> Hint {
    Hint::Listen(channel.as_ref().into())
}

fn sure(pin: Pin) -> Hint {
    Hint::Pin { pin, is_sure: true }
}

fn maybe(pin: Pin) -> Hint {
    Hint::Pin { pin, is_sure: false }
}

fn only_hints(steps: Vec<Step>) -> Vec<Hint> {
    let hint = |step: Step| if let Effect::Hint(hint) = step.effect { Some(hint) } else { None };
    steps.into_iter().filter_map(hint).collect()
}

/// The hints of a text, which must be the same with the quick look and byte by byte.
fn hints_in(sql: &[u8], dialect: Dialect) -> Vec<Hint> {
    let hints = only_hints(super::scan(sql, dialect));
    assert_eq!(hints, only_hints(streamed(sql, dialect, &[1])), "{}", sql.escape_ascii());
    hints
}

fn in_pieces(sql: &[u8], dialect: Dialect, sizes: &[usize]) -> Vec<Step> {
    without_hints(streamed(sql, dialect, sizes))
}

fn streamed(mut sql: &[u8], dialect: Dialect, sizes: &[usize]) -> Vec<Step> {
    let mut scanner = Scanner::new(dialect);
    for size in sizes.iter().cycle() {
        let (piece, rest) = sql.split_at(sql.len().min(*size));
        scanner.feed(piece);
        sql = rest;
        if sql.is_empty() {
            break;
        }
    }
    scanner.finish()
}

/// The steps of a text, which must be the same whole and byte by byte.
fn steps_in(sql: &[u8], dialect: Dialect) -> Vec<(u32, Effect)> {
    let steps = scan(sql, dialect);
    assert_eq!(steps, in_pieces(sql, dialect, &[1]), "{}", sql.escape_ascii());
    steps.into_iter().map(|step| (step.ordinal, step.effect)).collect()
}

fn steps(sql: &str) -> Vec<(u32, Effect)> {
    steps_in(sql.as_bytes(), Dialect::default())
}
