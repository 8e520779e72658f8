//! What a client's SQL does to its session, as far as its words tell.
//!
//! PostgreSQL parses a whole text before it runs any of it, so only valid texts need to be read rightly, and a
//! text is read in one dialect even if it changes the settings that make one.

mod block;
mod dialect;
mod head;
mod hints;
mod lexer;
#[cfg(feature = "fuzzing")]
mod reading;
mod savepoints;
#[cfg(test)]
mod tests;

use block::Block;
pub(crate) use dialect::Dialect;
use head::Head;
use hints::Spotter;
pub(crate) use hints::{Hint, Pin};
use lexer::{Lexer, Token};
#[cfg(feature = "fuzzing")]
pub use reading::Reading;
pub(crate) use savepoints::{Turn, turns};

/// Effects past this many in one text are left out, and a hint that says so takes their place.
const MAX_STEPS: usize = 1024;

/// A setting goes by its name in lower case, whichever form of SET or RESET named it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Effect {
    /// RESET, or SET to the default.
    Reset {
        name: Box<[u8]>,
        is_local: bool,
    },
    /// A SET without LOCAL. It is listed only behind a `Reset`, `ResetAll` or `DiscardAll` of the same text.
    Set(Box<[u8]>),
    ResetAll,
    DiscardAll,
    Deallocate(Box<[u8]>),
    DeallocateAll,
    Hint(Hint),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Step {
    /// How many earlier statements of the text have a tag that [`is_counted`]. Steps share one only when they
    /// come from a SET SESSION CHARACTERISTICS with several modes.
    pub(crate) ordinal: u32,
    pub(crate) effect: Effect,
}

/// Whether a CommandComplete tag, without its NUL, is one of those that [`Step::ordinal`] counts.
pub(crate) fn is_counted(tag: &[u8]) -> bool {
    matches!(tag, b"SET" | b"RESET" | b"DEALLOCATE" | b"DEALLOCATE ALL" | b"DISCARD ALL")
}

/// The steps of a whole text, given without its NUL. It allocates only for steps.
pub(crate) fn scan(sql: &[u8], dialect: Dialect) -> Vec<Step> {
    let mut sql = sql.trim_ascii();
    // In some encodings a character may end in that byte.
    let is_whole = |rest: &&[u8]| !dialect.has_pairs() || rest.last().is_none_or(u8::is_ascii);
    sql = sql.strip_suffix(b";").filter(is_whole).unwrap_or(sql).trim_ascii_end();
    let last_statement = memchr::memrchr(b';', sql).map_or(sql, |at| &sql[at + 1..]).len();
    let has_telltale = !dialect.skips_hints && hints::has_telltale(sql);
    if last_statement == sql.len() && !has_telltale && head::is_plainly_inert(sql, dialect) {
        return Vec::new();
    }
    let mut scanner = Scanner::new(dialect);
    while let Some(token) = scanner.next(&mut sql) {
        scanner.take(token);
        if sql.len() <= last_statement
            && scanner.head.is_settled()
            && (dialect.skips_hints || scanner.spotter.is_settled())
            && !has_telltale
        {
            break;
        }
    }
    scanner.finish()
}

/// The steps of a Parse, which fails if it has a second statement.
pub(crate) fn scan_one(sql: &[u8], dialect: Dialect) -> Vec<Step> {
    let steps = scan(sql, dialect);
    steps.iter().take_while(|step| step.ordinal == 0).cloned().collect()
}

/// Whether this is a query whose meaning depends on the settings under which it is parsed.
pub(crate) fn has_literals(sql: &[u8], dialect: Dialect) -> bool {
    const QUERIES: [&[u8]; 8] =
        [b"select", b"insert", b"update", b"delete", b"merge", b"with", b"values", b"table"];
    let (mut lexer, mut rest) = (Lexer::new(dialect), sql);
    begins_with(&QUERIES, &mut lexer, &mut rest)
        && (!sql.is_ascii()
            || std::iter::from_fn(|| lexer.next(&mut rest)).any(|token| token == Token::Literal))
}

/// Whether its result is that of a cursor or of another statement, which PostgreSQL lets change.
pub(crate) fn borrows_its_result(mut sql: &[u8]) -> bool {
    begins_with(&[b"fetch", b"execute"], &mut Lexer::new(Dialect::default()), &mut sql)
}

fn begins_with(words: &[&[u8]], lexer: &mut Lexer, rest: &mut &[u8]) -> bool {
    let first =
        std::iter::from_fn(|| lexer.next(rest)).find(|token| !matches!(token, Token::Symbol(b'(' | b';')));
    first == Some(Token::Word) && words.iter().any(|word| lexer.name().eq_ignore_ascii_case(word))
}

/// [`scan`] for a text that comes in pieces. Apart from its steps, it has a fixed size.
#[derive(Debug)]
pub(crate) struct Scanner {
    dialect: Dialect,
    lexer: Lexer,
    head: Head,
    spotter: Spotter,
    /// While the body of a `DO` passes.
    block: Option<Box<Block>>,
    ordinal: u32,
    is_behind_reset: bool,
    has_ended: bool,
    steps: Vec<Step>,
}

impl Scanner {
    pub(crate) fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            lexer: Lexer::new(dialect),
            head: Head::new(),
            spotter: Spotter::default(),
            block: None,
            ordinal: 0,
            is_behind_reset: false,
            has_ended: false,
            steps: Vec::new(),
        }
    }

    /// A NUL ends the text, and whatever follows it is ignored.
    pub(crate) fn feed(&mut self, mut bytes: &[u8]) {
        if self.has_ended {
            return;
        }
        if let Some(end) = memchr::memchr(0, bytes) {
            bytes = &bytes[..end];
            self.has_ended = true;
        }
        while let Some(token) = self.next(&mut bytes) {
            self.take(token);
        }
    }

    pub(crate) fn finish(mut self) -> Vec<Step> {
        if let Some(token) = self.lexer.finish() {
            self.take(token);
        }
        self.end_block();
        self.end_statement();
        self.steps
    }

    #[inline]
    fn next(&mut self, input: &mut &[u8]) -> Option<Token> {
        let before = *input;
        let token = self.lexer.next(input);
        if let Some(block) = &mut self.block {
            block.feed(&before[..before.len() - input.len()]);
        }
        token
    }

    #[inline]
    fn end_block(&mut self) {
        if let Some(block) = self.block.take() {
            block.effects().for_each(|effect| add(&mut self.steps, self.ordinal, effect));
        }
    }

    /// The semicolons inside CREATE RULE and BEGIN ATOMIC end no statement, but may be taken to: PostgreSQL
    /// allows none of the counted statements there.
    fn take(&mut self, token: Token) {
        self.end_block();
        if token == Token::Symbol(b';') {
            return self.end_statement();
        }
        if !self.head.is_settled() {
            self.head.push(token, self.lexer.name(), self.dialect);
        }
        if !self.dialect.skips_hints {
            let emit = &mut |hint| add(&mut self.steps, self.ordinal, Effect::Hint(hint));
            self.spotter.push(token, &mut self.lexer, self.dialect, emit);
            if token == Token::Literal && self.spotter.is_in_do() {
                self.block = Some(Box::new(Block::new(self.dialect)));
            }
        }
    }

    fn end_statement(&mut self) {
        if !self.dialect.skips_hints {
            self.spotter.end_statement(&mut |hint| add(&mut self.steps, self.ordinal, Effect::Hint(hint)));
        }
        self.lexer.keeps_literals = false;
        let is_counted = self.head.read(self.dialect, self.is_behind_reset, &mut |effect| {
            self.is_behind_reset |=
                matches!(effect, Effect::Reset { .. } | Effect::ResetAll | Effect::DiscardAll);
            add(&mut self.steps, self.ordinal, effect);
        });
        self.ordinal = self.ordinal.saturating_add(is_counted.into());
        self.head.clear();
    }
}

fn add(steps: &mut Vec<Step>, ordinal: u32, effect: Effect) {
    let (is_hint, is_ordered) = (
        matches!(effect, Effect::Hint(_)),
        matches!(effect, Effect::Hint(Hint::Listen(_) | Hint::Unlisten(_))),
    );
    if steps.len() > MAX_STEPS || (is_hint && !is_ordered && steps.iter().any(|step| step.effect == effect)) {
        return;
    }
    let overflow = Effect::Hint(Hint::Pin { pin: Pin::Setting, is_sure: false });
    steps.push(Step { ordinal, effect: if steps.len() < MAX_STEPS { effect } else { overflow } });
}
