//! Splits SQL into tokens, in pieces of any size and in a fixed amount of memory.

use super::dialect::{Dialect, MAX_NAME};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Token {
    /// A keyword or an identifier, which [`Lexer::name`] spells.
    Word,
    /// An identifier in double quotes, which [`Lexer::name`] spells without them.
    Quoted,
    /// A string in single or dollar quotes, given as soon as it opens.
    Literal,
    /// One byte of anything else: punctuation, an operator or a number.
    Symbol(u8),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Between,
    Word,
    /// Behind a `-` or a `/`, which may open a comment.
    Opener(u8),
    LineComment,
    /// `last` is the byte before, if it may be the first half of a `/*` or a `*/`.
    BlockComment {
        depth: u32,
        last: u8,
    },
    Quoted,
    /// Behind a `"` that ends the identifier unless it is doubled.
    QuotedEnd,
    String {
        has_escapes: bool,
    },
    StringEscape,
    StringEnd {
        has_escapes: bool,
    },
    OpeningTag,
    DollarString,
    ClosingTag,
}

/// A string goes on, as the same kind, if only white space with a newline lies before the next quote.
#[derive(Debug, Clone, Copy)]
struct Continuation {
    has_escapes: bool,
    has_newline: bool,
}

/// An identifier or a dollar quote's tag. What does not fit is kept as a digest, to tell long tags apart.
#[derive(Debug, Clone)]
struct Name {
    start: [u8; MAX_NAME + 1],
    len: usize,
    rest: u64,
}

impl Name {
    const EMPTY: Self = Self { start: [0; MAX_NAME + 1], len: 0, rest: 0 };

    fn clear(&mut self) {
        (self.len, self.rest) = (0, 0);
    }

    fn push(&mut self, byte: u8) {
        const FNV_PRIME: u64 = 0x100_0000_01b3;
        match self.start.get_mut(self.len) {
            Some(slot) => *slot = byte,
            None => self.rest = (self.rest ^ u64::from(byte)).wrapping_mul(FNV_PRIME),
        }
        self.len = self.len.saturating_add(1);
    }

    fn start(&self) -> &[u8] {
        &self.start[..self.len.min(self.start.len())]
    }

    fn equals(&self, other: &Self) -> bool {
        (self.len, self.rest, self.start()) == (other.len, other.rest, other.start())
    }
}

/// What a state makes of a byte.
enum Move {
    Take(State, Option<Token>),
    /// The next state sees the byte again.
    Leave(State, Option<Token>),
}

#[derive(Debug)]
pub(super) struct Lexer {
    dialect: Dialect,
    state: State,
    /// The first byte of a pair whose second comes next.
    lead: Option<u8>,
    continuation: Option<Continuation>,
    name: Name,
    opening_tag: Name,
    /// While this is set, [`Self::literal`] can tell what a string held.
    pub(super) keeps_literals: bool,
    literal: Option<Name>,
}

pub(super) fn begins_word(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || !byte.is_ascii()
}

pub(super) fn continues_word(byte: u8) -> bool {
    begins_word(byte) || byte.is_ascii_digit() || byte == b'$'
}

impl Lexer {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            state: State::Between,
            lead: None,
            continuation: None,
            name: Name::EMPTY,
            opening_tag: Name::EMPTY,
            keeps_literals: false,
            literal: None,
        }
    }

    /// Takes bytes off `input` until a token is known, or else all of them.
    pub(super) fn next(&mut self, input: &mut &[u8]) -> Option<Token> {
        loop {
            *input = &input[self.skippable(input)..];
            let (&raw, rest) = input.split_first()?;
            // The second byte of a pair must not be taken for the ASCII that it may look like.
            let byte = self.lead.map_or(raw, |lead| self.dialect.pair_as_byte([lead, raw]));
            let (state, token) = match self.step(byte, raw) {
                Move::Leave(state, token) => (state, token),
                Move::Take(state, token) => {
                    if self.keeps_literals {
                        self.keep(raw, state, token);
                    }
                    self.lead = self.is_lead(raw).then_some(raw);
                    *input = rest;
                    (state, token)
                }
            };
            self.state = state;
            if token.is_some() {
                self.continuation = None;
                return token;
            }
        }
    }

    /// The token that the end of the text completes.
    pub(super) fn finish(&mut self) -> Option<Token> {
        self.next(&mut &b" "[..])
    }

    /// The last `Word` or `Quoted`, not folded, and cut as PostgreSQL cuts it.
    pub(super) fn name(&self) -> &[u8] {
        self.dialect.clip(self.name.start())
    }

    /// The last string, once it has ended. `None` if it is long, or has an escape or dollar quotes.
    pub(super) fn literal(&self) -> Option<&[u8]> {
        self.literal.as_ref().filter(|literal| literal.len <= MAX_NAME).map(Name::start)
    }

    fn keep(&mut self, raw: u8, next: State, token: Option<Token>) {
        match (self.state, next) {
            (_, State::String { .. }) if token.is_some() => self.literal = Some(Name::EMPTY),
            (State::String { .. }, State::String { .. }) => {
                self.literal.iter_mut().for_each(|literal| literal.push(raw))
            }
            (State::StringEnd { .. }, State::String { .. })
            | (_, State::StringEscape | State::DollarString) => self.literal = None,
            _ => {}
        }
    }

    /// How many bytes cannot change the state.
    fn skippable(&self, input: &[u8]) -> usize {
        let stop = match self.state {
            _ if self.dialect.has_pairs() || self.keeps_literals => return 0,
            State::String { .. } => memchr::memchr2(b'\'', b'\\', input),
            State::DollarString => memchr::memchr(b'$', input),
            State::LineComment => memchr::memchr2(b'\n', b'\r', input),
            State::BlockComment { last: 0, .. } => memchr::memchr2(b'*', b'/', input),
            _ => return 0,
        };
        stop.unwrap_or(input.len())
    }

    fn step(&mut self, byte: u8, raw: u8) -> Move {
        let go = |state| Move::Take(state, None);
        match (self.state, byte) {
            (State::Between, _) => self.begin(byte),

            (State::Word, _) if continues_word(byte) => self.spell(raw, State::Word),
            (State::Word, _) => match (self.name.start(), byte) {
                (b"e" | b"E", b'\'') => open_string(true),
                (b"b" | b"B" | b"x" | b"X", b'\'') => open_string(false),
                _ => Move::Leave(State::Between, Some(Token::Word)),
            },

            (State::Opener(b'-'), b'-') => go(State::LineComment),
            (State::Opener(b'/'), b'*') => {
                self.continuation = None;
                go(State::BlockComment { depth: 1, last: 0 })
            }
            (State::Opener(symbol), _) => Move::Leave(State::Between, Some(Token::Symbol(symbol))),
            (State::LineComment, b'\n' | b'\r') => Move::Leave(State::Between, None),
            (State::BlockComment { depth, last }, _) => go(inside_comment(depth, last, byte)),

            (State::Quoted, b'"') => go(State::QuotedEnd),
            (State::Quoted, _) | (State::QuotedEnd, b'"') => self.spell(raw, State::Quoted),
            (State::QuotedEnd, _) => Move::Leave(State::Between, Some(Token::Quoted)),

            (State::String { has_escapes: true }, b'\\') => go(State::StringEscape),
            (State::String { has_escapes }, b'\'') => go(State::StringEnd { has_escapes }),
            (State::StringEscape, _) if self.is_lead(raw) => go(State::StringEscape),
            (State::StringEscape, _) => go(State::String { has_escapes: true }),
            (State::StringEnd { has_escapes }, b'\'') => go(State::String { has_escapes }),
            (State::StringEnd { has_escapes }, _) => {
                self.continuation = Some(Continuation { has_escapes, has_newline: false });
                Move::Leave(State::Between, None)
            }

            (State::OpeningTag, b'$') => {
                self.opening_tag = self.name.clone();
                Move::Take(State::DollarString, Some(Token::Literal))
            }
            (State::ClosingTag, b'$') if self.name.equals(&self.opening_tag) => go(State::Between),
            (State::DollarString | State::ClosingTag, b'$') => self.begin_name(State::ClosingTag),
            (State::OpeningTag | State::ClosingTag, _) if self.continues_tag(byte) => {
                self.spell(raw, self.state)
            }
            (State::OpeningTag, _) => Move::Leave(State::Between, Some(Token::Symbol(b'$'))),
            (State::ClosingTag, _) => go(State::DollarString),

            (State::LineComment | State::String { .. } | State::DollarString, _) => go(self.state),
        }
    }

    fn begin(&mut self, byte: u8) -> Move {
        match byte {
            b' ' | b'\t' | 0x0b | 0x0c => Move::Take(State::Between, None),
            b'\n' | b'\r' => {
                if let Some(continuation) = &mut self.continuation {
                    continuation.has_newline = true;
                }
                Move::Take(State::Between, None)
            }
            b'\'' => match self.continuation {
                Some(Continuation { has_escapes, has_newline: true }) => {
                    Move::Take(State::String { has_escapes }, None)
                }
                _ => open_string(self.dialect.has_plain_escapes),
            },
            b'-' | b'/' => Move::Take(State::Opener(byte), None),
            b'"' => self.begin_name(State::Quoted),
            b'$' => self.begin_name(State::OpeningTag),
            _ if begins_word(byte) => {
                self.name.clear();
                self.spell(byte, State::Word)
            }
            _ => Move::Take(State::Between, Some(Token::Symbol(byte))),
        }
    }

    fn begin_name(&mut self, state: State) -> Move {
        self.name.clear();
        Move::Take(state, None)
    }

    fn spell(&mut self, raw: u8, state: State) -> Move {
        self.name.push(raw);
        Move::Take(state, None)
    }

    fn is_lead(&self, raw: u8) -> bool {
        self.lead.is_none() && self.dialect.begins_pair(raw)
    }

    fn continues_tag(&self, byte: u8) -> bool {
        begins_word(byte) || (byte.is_ascii_digit() && self.name.len > 0)
    }
}

fn open_string(has_escapes: bool) -> Move {
    Move::Take(State::String { has_escapes }, Some(Token::Literal))
}

fn inside_comment(depth: u32, last: u8, byte: u8) -> State {
    match (last, byte) {
        (b'*', b'/') if depth == 1 => State::Between,
        (b'*', b'/') => State::BlockComment { depth: depth - 1, last: 0 },
        (b'/', b'*') => State::BlockComment { depth: depth.saturating_add(1), last: 0 },
        (_, b'*' | b'/') => State::BlockComment { depth, last: byte },
        _ => State::BlockComment { depth, last: 0 },
    }
}
