mod properties;
mod quoting;
mod statements;

use super::{Dialect, Effect, Scanner, Step};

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

fn in_pieces(mut sql: &[u8], dialect: Dialect, sizes: &[usize]) -> Vec<Step> {
    let mut scanner = Scanner::new(dialect);
    for size in sizes.iter().cycle() {
        let (piece, rest) = sql.split_at(sql.len().min(*size));
        scanner.feed(piece);
        sql = rest;
        if sql.is_empty() {
            break;
        }
    }
    without_hints(scanner.finish())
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
