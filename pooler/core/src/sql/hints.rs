//! What a statement may leave behind in its session. Only the server can say whether it has.

use super::Dialect;
use super::lexer::{Lexer, Token, continues_word};

/// Calls of `set_config` inside one another.
const MAX_CALLS: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Hint {
    /// By its name in lower case.
    Setting(Box<[u8]>),
    /// The name is the value of this parameter, counted from 1.
    BoundSetting(u16),
    /// Unless it `is_sure`, the words may be harmless, and are no ground for a refusal.
    Pin {
        pin: Pin,
        is_sure: bool,
    },
    Unlock,
    Listen(Box<[u8]>),
    /// `None` means all channels.
    Unlisten(Option<Box<[u8]>>),
}

/// State that cannot be taken to another server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pin {
    AdvisoryLock,
    Temporary,
    Cursor,
    Prepare,
    Load,
    /// Where the pool's shared connection cannot serve.
    Listen,
    /// Its name is not known, or its value cannot be set again.
    Setting,
    /// The server has not said what the client left there.
    FailedProbe,
}

impl Pin {
    pub(crate) const ALL: [Self; 8] = [
        Self::AdvisoryLock,
        Self::Temporary,
        Self::Cursor,
        Self::Prepare,
        Self::Load,
        Self::Listen,
        Self::Setting,
        Self::FailedProbe,
    ];

    /// In the console and the metrics.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::AdvisoryLock => "advisory_lock",
            Self::Temporary => "temporary_object",
            Self::Cursor => "held_cursor",
            Self::Prepare => "sql_prepare",
            Self::Load => "load",
            Self::Listen => "listen",
            Self::Setting => "unknown_setting",
            Self::FailedProbe => "failed_probe",
        }
    }

    pub(crate) fn in_words(self) -> &'static str {
        match self {
            Self::AdvisoryLock => "a session advisory lock",
            Self::Temporary => "a temporary object",
            Self::Cursor => "a WITH HOLD cursor",
            Self::Prepare => "SQL PREPARE",
            Self::Load => "LOAD",
            Self::Listen => "LISTEN without the pool's shared connection",
            Self::Setting | Self::FailedProbe => "a setting that cannot be carried to another server",
        }
    }
}

/// A quick look for the words that count anywhere in a text. `false` is certain.
#[inline]
pub(super) fn has_telltale(sql: &[u8]) -> bool {
    let is = |at: usize, word: &[u8]| {
        sql.get(at..at + word.len()).is_some_and(|found| found.eq_ignore_ascii_case(word))
    };
    memchr::memchr3_iter(b'_', b'p', b'P', sql).any(|at| {
        let Some(before) = at.checked_sub(3) else { return false };
        match (sql[at - 1] | 0x20, sql[at]) {
            (b't', b'_') => is(before, b"set_config"),
            (b'y', b'_') => is(before, b"ory_lock") || is(before, b"ory_unlock"),
            (b'g', b'_') => is(at, b"_settings"),
            (b'm', b'p' | b'P') => {
                is(before, b"temporary")
                    || (is(before, b"temp") && !sql.get(at + 1).is_some_and(|&next| continues_word(next)))
            }
            _ => false,
        }
    })
}

/// The words and signs that matter here.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Key {
    #[default]
    Other,
    /// One that begins a statement whose expressions are evaluated.
    Query,
    With,
    Insert,
    Update,
    Into,
    Create,
    /// `REPLACE`, `GLOBAL` or `LOCAL`.
    Modifier,
    Temporary,
    TemporarySchema,
    Commit,
    Drop,
    Explain,
    Do,
    Declare,
    Hold,
    For,
    Prepare,
    Load,
    Listen,
    Unlisten,
    Begin,
    Atomic,
    Lock,
    Unlock,
    SetConfig,
    SettingsView,
    True,
    Literal,
    Symbol(u8),
}

impl Key {
    fn of(token: Token, name: &[u8]) -> Self {
        let mut folded = [0; 32];
        let word = match (token, folded.get_mut(..name.len())) {
            (Token::Symbol(symbol), _) => return Self::Symbol(symbol),
            (Token::Literal, _) => return Self::Literal,
            (_, None) => return Self::Other,
            (_, Some(word)) => word,
        };
        word.copy_from_slice(name);
        if token == Token::Word {
            word.make_ascii_lowercase();
        }
        match &*word {
            b"pg_advisory_lock"
            | b"pg_advisory_lock_shared"
            | b"pg_try_advisory_lock"
            | b"pg_try_advisory_lock_shared" => Self::Lock,
            b"pg_advisory_unlock" | b"pg_advisory_unlock_shared" | b"pg_advisory_unlock_all" => Self::Unlock,
            b"set_config" => Self::SetConfig,
            b"pg_settings" => Self::SettingsView,
            b"pg_temp" => Self::TemporarySchema,
            _ if token == Token::Quoted => Self::Other,
            b"select" | b"values" | b"delete" | b"call" | b"copy" | b"execute" => Self::Query,
            b"with" => Self::With,
            b"insert" | b"merge" => Self::Insert,
            b"update" => Self::Update,
            b"into" => Self::Into,
            b"create" => Self::Create,
            b"replace" | b"global" | b"local" => Self::Modifier,
            b"temp" | b"temporary" => Self::Temporary,
            b"commit" => Self::Commit,
            b"drop" => Self::Drop,
            b"explain" => Self::Explain,
            b"do" => Self::Do,
            b"declare" => Self::Declare,
            b"hold" => Self::Hold,
            b"for" => Self::For,
            b"prepare" => Self::Prepare,
            b"load" => Self::Load,
            b"listen" => Self::Listen,
            b"unlisten" => Self::Unlisten,
            b"begin" => Self::Begin,
            b"atomic" => Self::Atomic,
            b"true" => Self::True,
            _ => Self::Other,
        }
    }

    /// A statement that begins so has a hint with no telltale.
    fn is_telling(self) -> bool {
        matches!(self, Self::Do | Self::Declare | Self::Prepare | Self::Load | Self::Listen | Self::Unlisten)
    }
}

pub(super) fn is_telling_verb(word: &[u8]) -> bool {
    matches!(word.first().map(|first| first | 0x20), Some(b'd' | b'p' | b'l' | b'u'))
        && Key::of(Token::Word, word).is_telling()
}

/// A call of `set_config` that has not ended.
#[derive(Debug)]
struct Call {
    /// Of the brackets around its arguments.
    depth: u32,
    /// Counted from 0.
    argument: u8,
    /// What the present argument has been so far.
    form: Form,
    name: Option<Hint>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Form {
    Empty,
    Literal,
    Parameter(u16),
    True,
    /// One of those three, and then `::`.
    Cast(&'static Form),
    ParameterCast(u16),
    Unknown,
}

/// Reads a text's tokens, in a fixed amount of memory.
#[derive(Debug, Default)]
pub(super) struct Spotter {
    verb: Option<Key>,
    /// The last token first.
    recent: [Key; 2],
    count: u32,
    depth: u32,
    calls: Vec<Call>,
    /// Whether the statement surely makes a temporary object, if it may.
    temporary: Option<bool>,
    /// It has come to the query of its cursor.
    is_past_options: bool,
    /// If it begins with `CREATE`, its query runs.
    fills_table: bool,
    /// In the body of a function, whose statements do not run.
    is_in_body: bool,
    /// The one name of a `LISTEN` or `UNLISTEN`.
    channel: Option<Box<[u8]>>,
}

impl Spotter {
    /// For a text that is taken as one statement, all of whose expressions may be evaluated.
    pub(super) fn of_expressions() -> Self {
        Self { verb: Some(Key::Query), ..Self::default() }
    }

    pub(super) fn is_in_do(&self) -> bool {
        self.verb == Some(Key::Do)
    }

    /// Only a telltale could still count in this statement.
    pub(super) fn is_settled(&self) -> bool {
        self.verb.is_some_and(|verb| !verb.is_telling())
    }

    fn is_running(&self) -> bool {
        !self.is_in_body
            && matches!(
                self.verb,
                Some(Key::Query | Key::With | Key::Insert | Key::Update | Key::Symbol(b'('))
            )
    }

    pub(super) fn push(
        &mut self,
        token: Token,
        lexer: &mut Lexer,
        dialect: Dialect,
        emit: &mut dyn FnMut(Hint),
    ) {
        let (key, [last, before_last]) = (Key::of(token, lexer.name()), self.recent);
        let (verb, is_running) = (*self.verb.get_or_insert(key), self.is_running());
        (self.recent, self.count) = ([key, last], self.count.saturating_add(1));
        let mut pin = |pin, is_sure| emit(Hint::Pin { pin, is_sure });
        let is_word = |word: &[u8]| token == Token::Word && lexer.name().eq_ignore_ascii_case(word);
        match (last, key) {
            (Key::Lock, Key::Symbol(b'(')) => pin(Pin::AdvisoryLock, is_running),
            (Key::Create, Key::Temporary) => self.temporary = Some(verb == Key::Create),
            (Key::Modifier, Key::Temporary) => {
                self.temporary = self.temporary.or(Some(verb == Key::Create && self.count <= 5))
            }
            (Key::Into, Key::Temporary) if before_last != Key::Insert => {
                self.temporary = self.temporary.or(Some(false))
            }
            // `INTO temp` alone names a table.
            (Key::Temporary, Key::Other)
                if before_last == Key::Into && !lexer.name().eq_ignore_ascii_case(b"from") =>
            {
                self.temporary = self.temporary.map(|_| is_running)
            }
            (Key::TemporarySchema, Key::Symbol(b'.')) => {
                self.temporary = self.temporary.max(Some(verb == Key::Create && self.count <= 8))
            }
            (Key::Commit, Key::Drop) => (self.temporary, self.is_past_options) = (None, true),
            (Key::With, Key::Hold) if verb == Key::Declare && !self.is_past_options => pin(Pin::Cursor, true),
            (_, Key::For) => self.is_past_options = true,
            // `PREPARE TRANSACTION` has a string here.
            _ if verb == Key::Prepare && self.count == 3 && key != Key::Literal => pin(Pin::Prepare, true),
            (Key::Load, Key::Literal) if self.count == 2 => pin(Pin::Load, true),
            (Key::Begin, Key::Atomic) => self.is_in_body = true,
            (Key::Atomic, Key::Other) if before_last == Key::Begin && is_word(b"end") => {
                self.is_in_body = false
            }
            (_, Key::Other) if self.count <= 4 && (is_word(b"table") || is_word(b"materialized")) => {
                self.fills_table = true
            }
            (Key::Update | Key::Symbol(b'.'), Key::SettingsView)
                if verb == Key::Update && self.count <= 4 =>
            {
                pin(Pin::Setting, true)
            }
            (Key::Unlock, Key::Symbol(b'(')) => emit(Hint::Unlock),
            _ => {}
        }
        if matches!(verb, Key::Listen | Key::Unlisten) {
            self.channel = (self.count == 2 && matches!(token, Token::Word | Token::Quoted)).then(|| {
                let mut name: Box<[u8]> = lexer.name().into();
                dialect.fold(if token == Token::Word { &mut name } else { &mut [] });
                name
            });
        }
        self.follow_calls(key, last, lexer, dialect, emit);
    }

    fn follow_calls(
        &mut self,
        key: Key,
        last: Key,
        lexer: &mut Lexer,
        dialect: Dialect,
        emit: &mut dyn FnMut(Hint),
    ) {
        // A statement that is prepared or declared runs later, and may not run at all.
        let is_definition =
            self.verb == Some(Key::Other) || (self.verb == Some(Key::Create) && !self.fills_table);
        let unknown = (!self.is_in_body && !is_definition)
            .then_some(Hint::Pin { pin: Pin::Setting, is_sure: self.is_running() });
        if let Some(call) = self.calls.last_mut().filter(|call| call.depth == self.depth) {
            let form = std::mem::replace(&mut call.form, Form::Empty);
            match (key, call.argument) {
                (Key::Symbol(b','), argument) => {
                    if argument == 0 {
                        call.name = name_in(form, lexer, dialect, self.verb == Some(Key::Prepare));
                    }
                    call.argument = argument.saturating_add(1);
                }
                (Key::Symbol(b')'), 2) if !is_true(form, lexer) => {
                    call.name.take().or(unknown.clone()).into_iter().for_each(&mut *emit)
                }
                _ => call.form = form.then(key, lexer.name()),
            }
        }
        match key {
            Key::Symbol(b'(' | b'[') => self.depth = self.depth.saturating_add(1),
            Key::Symbol(b')' | b']') => {
                self.calls.pop_if(|call| call.depth == self.depth);
                self.depth = self.depth.saturating_sub(1);
            }
            _ => {}
        }
        if (last, key) == (Key::SetConfig, Key::Symbol(b'(')) {
            match self.calls.len() < MAX_CALLS {
                true => {
                    self.calls.push(Call { depth: self.depth, argument: 0, form: Form::Empty, name: None })
                }
                false => unknown.into_iter().for_each(emit),
            }
        }
        lexer.keeps_literals = self.calls.last().is_some_and(|call| call.argument != 1);
    }

    pub(super) fn end_statement(&mut self, emit: &mut dyn FnMut(Hint)) {
        match (self.verb, self.channel.take(), self.recent[0]) {
            (Some(Key::Listen), Some(channel), _) => emit(Hint::Listen(channel)),
            (Some(Key::Listen), None, _) if self.count > 2 => {
                emit(Hint::Pin { pin: Pin::Listen, is_sure: false })
            }
            (Some(Key::Unlisten), Some(channel), _) => emit(Hint::Unlisten(Some(channel))),
            (Some(Key::Unlisten), None, Key::Symbol(b'*')) => emit(Hint::Unlisten(None)),
            // It matches no channel, and keeps the order of the tags.
            (Some(Key::Unlisten), None, _) => emit(Hint::Unlisten(Some(Box::default()))),
            _ => {}
        }
        if let Some(is_sure) = self.temporary {
            emit(Hint::Pin { pin: Pin::Temporary, is_sure });
        }
        let is_in_body = self.is_in_body && (self.verb != Some(Key::Other) || self.count != 1);
        self.calls.clear();
        *self = Self { is_in_body, calls: std::mem::take(&mut self.calls), ..Self::default() };
    }
}

impl Form {
    fn then(self, key: Key, word: &[u8]) -> Self {
        let is_type = || {
            [&b"text"[..], b"varchar", b"bool", b"boolean"].iter().any(|name| word.eq_ignore_ascii_case(name))
        };
        match (self, key) {
            (Self::Empty, Key::Literal) => Self::Literal,
            (Self::Empty, Key::True) => Self::True,
            (Self::Empty, Key::Symbol(b'$')) => Self::Parameter(0),
            (Self::Parameter(number), Key::Symbol(digit @ b'0'..=b'9')) => {
                Self::Parameter(number.saturating_mul(10).saturating_add((digit - b'0').into()))
            }
            (Self::Literal, Key::Symbol(b':')) => Self::Cast(&Self::Literal),
            (Self::True, Key::Symbol(b':')) => Self::Cast(&Self::True),
            (Self::Parameter(number), Key::Symbol(b':')) => Self::ParameterCast(number),
            (Self::Cast(_) | Self::ParameterCast(_), Key::Symbol(b':')) => self,
            (Self::Cast(form), Key::Other) if is_type() => *form,
            (Self::ParameterCast(number), Key::Other) if is_type() => Self::Parameter(number),
            _ => Self::Unknown,
        }
    }
}

/// The parameters of an SQL `PREPARE` are not those of the protocol.
fn name_in(form: Form, lexer: &Lexer, dialect: Dialect, is_in_prepare: bool) -> Option<Hint> {
    match form {
        Form::Parameter(number) if !is_in_prepare => Some(Hint::BoundSetting(number)),
        Form::Literal => {
            let mut name: Box<[u8]> = lexer.literal()?.into();
            dialect.fold(&mut name);
            Some(Hint::Setting(name))
        }
        _ => None,
    }
}

fn is_true(form: Form, lexer: &Lexer) -> bool {
    let is_among =
        |text: &[u8]| [&b"t"[..], b"true", b"on", b"1"].iter().any(|word| text.eq_ignore_ascii_case(word));
    form == Form::True || (form == Form::Literal && lexer.literal().is_some_and(is_among))
}
