//! Recognises SET, RESET, DEALLOCATE and DISCARD ALL by the first tokens of a statement.
//!
//! A statement is counted but has no effect if it spells its name as `U&"…"`, or if a dotted name is so long
//! that the head ends inside it.

use super::hints::{Hint, Pin, is_telling_verb};
use super::lexer::{Token, begins_word, continues_word};
use super::{Dialect, Effect};

const MAX_TOKENS: usize = 24;
const MAX_BYTES: usize = 320;

/// Tokens as they are matched: a word in lower case, a quoted name behind a `"`, and a string as a lone `'`.
type Tokens<'a> = &'a [&'a [u8]];

#[derive(Debug)]
pub(super) struct Head {
    text: [u8; MAX_BYTES],
    /// Token `n` lies between `bounds[n]` and `bounds[n + 1]`.
    bounds: [u16; MAX_TOKENS + 1],
    count: usize,
    is_settled: bool,
}

fn is_verb(word: &[u8]) -> bool {
    [&b"set"[..], b"reset", b"deallocate", b"discard"].iter().any(|verb| word.eq_ignore_ascii_case(verb))
}

#[inline]
fn first_word(sql: &[u8]) -> &[u8] {
    &sql[..sql.iter().position(|byte| !continues_word(*byte)).unwrap_or(sql.len())]
}

/// A quick look at a text of one statement, without white space around it. `false` says nothing.
pub(super) fn is_plainly_inert(sql: &[u8], dialect: Dialect) -> bool {
    let word = first_word(sql);
    if !word.eq_ignore_ascii_case(b"set") {
        return !word.is_empty() && !is_verb(word) && (dialect.skips_hints || !is_telling_verb(word));
    }
    let is_local =
        sql.get(3..11).is_some_and(|next| next[..7].eq_ignore_ascii_case(b" local ") && begins_word(next[7]))
            && ![&b"to"[..], b"from"].iter().any(|word| first_word(&sql[10..]).eq_ignore_ascii_case(word));
    let ends_with = |end: &[u8]| sql[sql.len().saturating_sub(end.len())..].eq_ignore_ascii_case(end);
    // Only a comment or a vertical tab could hide the last word.
    (is_local || dialect.skips_hints)
        && !(ends_with(b"default") || ends_with(b"local") || ends_with(b"names"))
        && memchr::memchr3(b'-', b'/', 0x0b, sql).is_none()
}

impl Head {
    pub(super) fn new() -> Self {
        Self { text: [0; MAX_BYTES], bounds: [0; MAX_TOKENS + 1], count: 0, is_settled: false }
    }

    pub(super) fn clear(&mut self) {
        (self.count, self.is_settled) = (0, false);
    }

    /// Whether the rest of the statement is of no interest, or would not fit.
    pub(super) fn is_settled(&self) -> bool {
        self.is_settled
    }

    pub(super) fn push(&mut self, token: Token, name: &[u8], dialect: Dialect) {
        let (mark, name): (&[u8], &[u8]) = match &token {
            Token::Word => (b"", name),
            Token::Quoted => (b"\"", name),
            Token::Literal => (b"'", b""),
            Token::Symbol(symbol) => (std::slice::from_ref(symbol), b""),
        };
        let start = usize::from(self.bounds[self.count]);
        let (middle, end) = (start + mark.len(), start + mark.len() + name.len());
        let is_other_statement = self.count == 0 && !(token == Token::Word && is_verb(name));
        if is_other_statement || self.count == MAX_TOKENS || end > MAX_BYTES {
            self.is_settled = true;
            return;
        }
        self.text[start..middle].copy_from_slice(mark);
        self.text[middle..end].copy_from_slice(name);
        if token == Token::Word {
            dialect.fold(&mut self.text[start..end]);
        }
        self.count += 1;
        self.bounds[self.count] = end as u16;
    }

    /// Emits the effects of the statement, now that it has ended, and says whether its tag is counted.
    pub(super) fn read(&self, dialect: Dialect, lists_sets: bool, emit: &mut dyn FnMut(Effect)) -> bool {
        if self.count == 0 {
            return false;
        }
        let mut tokens: [&[u8]; MAX_TOKENS] = [b""; MAX_TOKENS];
        for (token, bounds) in tokens.iter_mut().zip(self.bounds[..=self.count].windows(2)) {
            *token = &self.text[bounds[0].into()..bounds[1].into()];
        }
        match &tokens[..self.count] {
            [b"set", b"constraints", next, ..] if !follows_name(next) => return false,
            [b"set", rest @ ..] => {
                let (is_local, rest) = split_scope(rest);
                // A name that is spelled `U&"…"`, or that has not ended yet.
                let is_cut = self.is_settled
                    && !rest.iter().any(|token| matches!(*token, b"=" | b"to" | b"from"))
                    && rest.contains(&&b"."[..]);
                let gives_hints = !is_local && !dialect.skips_hints;
                if gives_hints && (is_cut || has_escaped_name(rest)) {
                    emit(Effect::Hint(Hint::Pin { pin: Pin::Setting, is_sure: true }));
                }
                read_set(rest, &mut |name, is_default| {
                    if gives_hints {
                        emit(Effect::Hint(Hint::Setting(setting(name, dialect))));
                    }
                    if is_default {
                        emit(Effect::Reset { name: setting(name, dialect), is_local });
                    } else if lists_sets && !is_local {
                        emit(Effect::Set(setting(name, dialect)));
                    }
                });
            }
            [b"reset", b"all"] => emit(Effect::ResetAll),
            [b"reset", rest @ ..] => {
                if let Some(name) = reset_name(rest).filter(|_| !self.is_settled) {
                    if !dialect.skips_hints {
                        emit(Effect::Hint(Hint::Setting(setting(name, dialect))));
                    }
                    emit(Effect::Reset { name: setting(name, dialect), is_local: false });
                }
            }
            [b"deallocate", b"all"] | [b"deallocate", b"prepare", b"all"] => emit(Effect::DeallocateAll),
            [b"deallocate", name] | [b"deallocate", b"prepare", name] if is_name(name) => {
                emit(Effect::Deallocate(unquoted(name).into()));
            }
            [b"deallocate", ..] => {}
            [b"discard", b"all"] => emit(Effect::DiscardAll),
            _ => return false,
        }
        true
    }
}

/// Most keywords may also be names, as in `SET local.x = 1`. The next token tells.
fn follows_name(token: &[u8]) -> bool {
    matches!(token, b"." | b"=" | b"to" | b"from")
}

fn has_escaped_name(tokens: Tokens<'_>) -> bool {
    let name = tokens.split(|token| matches!(*token, b"=" | b"to" | b"from")).next().unwrap_or_default();
    !matches!(name, [b"role" | b"schema", b"u", ..] | [b"session" | b"time", ..]) && name.contains(&&b"&"[..])
}

/// Takes LOCAL or SESSION off what follows SET, and says whether it was LOCAL.
fn split_scope(tokens: Tokens<'_>) -> (bool, Tokens<'_>) {
    match tokens {
        [_, next, ..] if follows_name(next) => (false, tokens),
        [b"session", b"authorization", ..] | [b"session", b"characteristics", b"as", ..] => (false, tokens),
        [b"session", rest @ ..] => (false, rest),
        [b"local", rest @ ..] => (true, rest),
        _ => (false, tokens),
    }
}

/// Gives each setting that is set, and whether to its default.
fn read_set(tokens: Tokens<'_>, found: &mut dyn FnMut(Tokens<'_>, bool)) {
    if let Some((name, [b"to" | b"=" | b"from", value @ ..])) = split_name(tokens) {
        if !value.is_empty() {
            found(name, matches!(value, [b"default"]));
        }
        return;
    }
    match tokens {
        [b"time", b"zone", value @ ..] => found(&[b"timezone"], matches!(value, [b"default" | b"local"])),
        [b"names", value @ ..] => found(&[b"client_encoding"], matches!(value, [] | [b"default"])),
        [b"session", b"authorization", value @ ..] => {
            found(&[b"session_authorization"], matches!(value, [b"default"]));
        }
        [b"role", _, ..] => found(&[b"role"], false),
        [b"schema", _, ..] => found(&[b"search_path"], false),
        [b"xml", b"option", _] => found(&[b"xmloption"], false),
        [b"session", b"characteristics", modes @ ..] => {
            for mode in modes {
                match *mode {
                    b"isolation" => found(&[b"default_transaction_isolation"], false),
                    b"only" | b"write" => found(&[b"default_transaction_read_only"], false),
                    b"deferrable" => found(&[b"default_transaction_deferrable"], false),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

fn reset_name(tokens: Tokens<'_>) -> Option<Tokens<'_>> {
    match tokens {
        [b"time", b"zone"] => Some(&[b"timezone"]),
        [b"session", b"authorization"] => Some(&[b"session_authorization"]),
        [b"transaction", b"isolation", b"level"] => Some(&[b"transaction_isolation"]),
        _ => split_name(tokens).and_then(|(name, rest)| rest.is_empty().then_some(name)),
    }
}

/// Splits behind a name and its dots.
fn split_name(tokens: Tokens<'_>) -> Option<(Tokens<'_>, Tokens<'_>)> {
    let mut end = 1;
    while is_name(tokens.get(end - 1)?) {
        if !matches!(tokens[end..], [b".", ..]) {
            return Some(tokens.split_at(end));
        }
        end += 2;
    }
    None
}

fn is_name(token: &[u8]) -> bool {
    matches!(token, [b'"', _, ..]) || begins_word(token[0])
}

fn unquoted(token: &[u8]) -> &[u8] {
    token.strip_prefix(b"\"").unwrap_or(token)
}

/// The names of settings ignore case even in quotes.
fn setting(name: Tokens<'_>, dialect: Dialect) -> Box<[u8]> {
    let mut name: Box<[u8]> = name.iter().flat_map(|token| unquoted(token)).copied().collect();
    dialect.fold(&mut name);
    name
}
