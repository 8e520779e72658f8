//! Reads the model's dialect. Whatever else it is given is a syntax error.

use std::rc::Rc;
use std::time::Duration;

use super::{Tag, Template, Width};

/// The longest row that `rpad` makes: far above what a simulation sends, and safe to allocate.
const MAX_ROW_BYTES: usize = 64 << 20;

pub(crate) const AUTH_QUERY: &str = "SELECT * FROM public.secret_of($1)";

#[derive(Clone, Debug)]
pub(super) struct Parsed {
    pub(super) tag: Option<Tag>,
    pub(super) command: Command,
}

#[derive(Clone, Debug)]
pub(super) enum Command {
    Select(Select),
    Insert {
        row: Rc<str>,
    },
    InsertParameter,
    InsertOrphan,
    Begin,
    Commit {
        chain: bool,
    },
    Rollback,
    /// Without a value it is RESET.
    Set {
        name: Rc<str>,
        value: Option<Rc<str>>,
        local: bool,
    },
    ResetAll,
    DiscardAll,
    Deallocate {
        name: Rc<str>,
    },
    DeallocateAll,
    Listen {
        channel: Rc<str>,
    },
    UnlistenAll,
    Notify {
        channel: Rc<str>,
        payload: Rc<str>,
    },
    CopyIn {
        into_view: bool,
    },
    CopyOut(Rows),
    StartReplication,
    Empty,
    /// Text that is not in the dialect.
    Invalid(Rc<str>),
}

/// A statement that returns rows.
#[derive(Clone, Debug)]
pub(super) enum Select {
    Constant {
        text: Rc<str>,
        after: Duration,
    },
    Integer(Rc<str>),
    Parameter,
    Padded(Rows),
    Fail(Rc<str>),
    Notice(Rc<str>),
    Setting(Rc<str>),
    /// With a scope, the third parameter says whether it is local.
    SetConfig {
        has_scope: bool,
    },
    /// Sets a setting locally, and keeps its value in a custom one.
    SwapSetting,
    RestoreSetting,
    /// Its analysis fills in the number and its type.
    Numbered {
        template: Template,
        number: u32,
        width: Width,
    },
    CurrentUser,
    /// The name and the secret of a user.
    Secret,
}

/// `count` equal rows.
#[derive(Clone, Debug)]
pub(super) struct Rows {
    pub(super) value: Option<Rc<str>>,
    pub(super) second_column: Option<Option<Rc<str>>>,
    pub(super) count: u32,
}

impl Command {
    pub(super) fn parameter_count(&self) -> usize {
        match self {
            Self::Select(Select::Parameter | Select::RestoreSetting | Select::Secret) => 1,
            Self::Select(Select::SetConfig { has_scope }) => 2 + usize::from(*has_scope),
            Self::Select(Select::SwapSetting | Select::Numbered { .. }) | Self::InsertParameter => 2,
            _ => 0,
        }
    }

    pub(super) fn is_template(&self) -> bool {
        matches!(self, Self::Select(Select::Numbered { .. }) | Self::InsertParameter)
    }

    pub(super) fn ends_transaction(&self) -> bool {
        matches!(self, Self::Commit { .. } | Self::Rollback)
    }

    pub(super) fn select(&self) -> Option<&Select> {
        if let Self::Select(select) = self { Some(select) } else { None }
    }
}

/// Appends the statements in `sql` to `statements`: at least one, and an empty one only if there is no other.
pub(super) fn parse(sql: &str, statements: &mut Vec<Parsed>) {
    let mut rest = Some(sql);
    let mut first_tag = None;
    while let Some(text) = rest {
        let (tag, text) = leading_comments(text);
        let end = unquoted(text, |byte| byte == b';');
        rest = text.get(end + 1..);
        first_tag = first_tag.or(tag);
        let text = text[..end].trim_ascii_end();
        if !text.is_empty() {
            statements.push(Parsed {
                tag,
                command: command(text).unwrap_or_else(|| Command::Invalid(text.into())),
            });
        }
    }
    if statements.is_empty() {
        statements.push(Parsed { tag: first_tag, command: Command::Empty });
    }
}

fn leading_comments(mut text: &str) -> (Option<Tag>, &str) {
    let mut tag = None;
    loop {
        text = text.trim_ascii_start();
        let Some(inside) = text.strip_prefix("/*") else { return (tag, text) };
        let Some(end) = inside.as_bytes().windows(2).position(|pair| pair == b"*/") else {
            return (tag, text);
        };
        tag = tag.or(Tag::parse(&inside[..end]));
        text = &inside[end + 2..];
    }
}

/// The offset of the first `wanted` byte outside a string, or else the length.
fn unquoted(text: &str, wanted: impl Fn(u8) -> bool) -> usize {
    let mut quoted = false;
    let found = text.bytes().position(|byte| {
        quoted ^= byte == b'\'';
        !quoted && byte != b'\'' && wanted(byte)
    });
    found.unwrap_or(text.len())
}

type Build<T> = fn(Holes<'_>) -> Option<T>;
type Holes<'a> = [&'a str; 3];

/// In a template, `?` is one string, number or name.
const COMMANDS: &[(&str, Build<Command>)] = &[
    ("BEGIN", |_| Some(Command::Begin)),
    ("COMMIT", |_| Some(Command::Commit { chain: false })),
    ("COMMIT AND CHAIN", |_| Some(Command::Commit { chain: true })),
    ("ROLLBACK", |_| Some(Command::Rollback)),
    ("INSERT INTO public.writes VALUES (?)", |[row, ..]| Some(Command::Insert { row: string(row)? })),
    ("INSERT INTO public.writes SELECT $1::text WHERE $2 = 1", |_| Some(Command::InsertParameter)),
    ("INSERT INTO public.orphans VALUES (?)", |[row, ..]| string(row).map(|_| Command::InsertOrphan)),
    ("SET ? = ?", |holes| set(holes, false)),
    ("SET ? TO ?", |holes| set(holes, false)),
    ("SET LOCAL ? = ?", |holes| set(holes, true)),
    ("RESET ALL", |_| Some(Command::ResetAll)),
    ("RESET ?", |[setting, ..]| Some(Command::Set { name: name(setting)?, value: None, local: false })),
    ("DISCARD ALL", |_| Some(Command::DiscardAll)),
    ("DEALLOCATE ALL", |_| Some(Command::DeallocateAll)),
    ("DEALLOCATE ?", |[statement, ..]| Some(Command::Deallocate { name: identifier(statement)? })),
    ("LISTEN ?", |[channel, ..]| Some(Command::Listen { channel: name(channel)? })),
    ("UNLISTEN *", |_| Some(Command::UnlistenAll)),
    ("NOTIFY ?, ?", |[channel, text, _]| {
        Some(Command::Notify { channel: name(channel)?, payload: string(text)? })
    }),
    ("COPY public.writes FROM STDIN", |_| Some(Command::CopyIn { into_view: false })),
    ("COPY public.writes_view FROM STDIN", |_| Some(Command::CopyIn { into_view: true })),
    ("COPY (SELECT rpad(?, ?, '.') FROM generate_series(1, ?)) TO STDOUT", |holes| {
        padded(holes).map(Command::CopyOut)
    }),
];

/// What may follow `SELECT `.
const SELECTS: &[(&str, Build<Select>)] = &[
    ("?", |[text, ..]| Some(Select::Constant { text: string(text)?, after: Duration::ZERO })),
    ("?", |[number, ..]| Some(Select::Integer(number.parse::<i32>().ok()?.to_string().into()))),
    ("? FROM pg_sleep(?)", |[text, seconds, _]| {
        let after = Duration::try_from_secs_f64(seconds.parse().ok()?).ok()?;
        Some(Select::Constant { text: string(text)?, after })
    }),
    ("$1::text", |_| Some(Select::Parameter)),
    ("rpad(?, ?, '.') FROM generate_series(1, ?)", |holes| padded(holes).map(Select::Padded)),
    ("public.fail(?)", |[text, ..]| string(text).map(Select::Fail)),
    ("public.notice(?)", |[text, ..]| string(text).map(Select::Notice)),
    ("current_setting(?)", |[setting, ..]| string(setting).map(Select::Setting)),
    ("pg_catalog.set_config($1, $2, false)", |_| Some(Select::SetConfig { has_scope: false })),
    ("pg_catalog.set_config($1, $2, $3)", |_| Some(Select::SetConfig { has_scope: true })),
    (
        "pg_catalog.set_config('pgshoal.' OPERATOR(pg_catalog.||) $1, pg_catalog.current_setting($1), true), \
         pg_catalog.set_config($1, $2, true)",
        |_| Some(Select::SwapSetting),
    ),
    (
        "pg_catalog.set_config($1, pg_catalog.current_setting('pgshoal.' OPERATOR(pg_catalog.||) $1), true)",
        |_| Some(Select::RestoreSetting),
    ),
    ("$1::text, pg_column_size(nullif($2, 0)) + ?", |[label, ..]| {
        numbered(Template::Sum { label: label.parse().ok()? })
    }),
    ("$1::text, $2::int4 + extract(epoch FROM timestamptz '2000-01-01')::int4", |_| {
        numbered(Template::Instant)
    }),
    ("$1::text, $2::int4 + id FROM public.shapes", |_| numbered(Template::Shaped)),
    ("$1::text, pg_column_size(nullif($2, id)) FROM public.shapes", |_| numbered(Template::Keyed)),
    ("current_user", |_| Some(Select::CurrentUser)),
    (AUTH_QUERY.split_at("SELECT ".len()).1, |_| Some(Select::Secret)),
];

fn numbered(template: Template) -> Option<Select> {
    Some(Select::Numbered { template, number: 0, width: Width::Int4 })
}

/// The replication grammar has no comments, so the slot's name is the tag.
pub(super) fn replication_command(sql: &str) -> Option<Parsed> {
    let [slot, ..] = fill("START_REPLICATION SLOT ? PHYSICAL 0/0", sql)?;
    Some(Parsed { tag: Tag::parse(&slot.replace('_', " ")), command: Command::StartReplication })
}

fn command(text: &str) -> Option<Command> {
    match text.split_at_checked("SELECT ".len()) {
        Some((verb, rest)) if verb.eq_ignore_ascii_case("SELECT ") => {
            first_match(SELECTS, rest).map(Command::Select)
        }
        _ => first_match(COMMANDS, text),
    }
}

fn first_match<T>(templates: &[(&str, Build<T>)], text: &str) -> Option<T> {
    templates.iter().find_map(|(template, build)| build(fill(template, text)?))
}

fn fill<'a>(template: &str, mut text: &'a str) -> Option<Holes<'a>> {
    let mut holes = Holes::default();
    let mut unfilled = holes.iter_mut();
    for expected in template.bytes() {
        if expected == b'?' {
            (*unfilled.next()?, text) = text.split_at(unquoted(text, |byte| b" ,)".contains(&byte)));
        } else if text.as_bytes().first()?.eq_ignore_ascii_case(&expected) {
            text = &text[1..];
        } else {
            return None;
        }
    }
    text.is_empty().then_some(holes)
}

fn string(token: &str) -> Option<Rc<str>> {
    let inside = token.strip_prefix('\'')?.strip_suffix('\'')?;
    if !inside.contains('\'') {
        return Some(inside.into());
    }
    inside.split("''").all(|part| !part.contains('\'')).then(|| inside.replace("''", "'").into())
}

fn name(token: &str) -> Option<Rc<str>> {
    let plain =
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
    plain.then(|| token.to_ascii_lowercase().into())
}

fn identifier(token: &str) -> Option<Rc<str>> {
    match token.strip_prefix('"') {
        Some(rest) => {
            rest.strip_suffix('"').filter(|inside| !inside.is_empty() && !inside.contains('"')).map(Rc::from)
        }
        None => name(token),
    }
}

fn set([setting, value, _]: Holes<'_>, local: bool) -> Option<Command> {
    let setting = name(setting)?;
    let mut value = string(value).or_else(|| name(value))?;
    // SET takes a string for one element of this list, and quotes it. set_config takes the list as it is.
    if &*setting == "search_path" && !is_plain_identifier(&value) {
        value = format!("\"{}\"", value.replace('"', "\"\"")).into();
    }
    Some(Command::Set { name: setting, value: Some(value), local })
}

fn is_plain_identifier(text: &str) -> bool {
    let letter = |character: char| character.is_ascii_lowercase() || character == '_';
    text.starts_with(letter) && text.chars().all(|character| letter(character) || character.is_ascii_digit())
}

fn padded([text, length, count]: Holes<'_>) -> Option<Rows> {
    let length = length.parse::<usize>().ok().filter(|length| *length <= MAX_ROW_BYTES)?;
    let text = string(text)?;
    let text = text.get(..length.min(text.len()))?;
    let value = [text, &".".repeat(length - text.len())].concat();
    Some(Rows { value: Some(value.into()), second_column: None, count: count.parse().ok()? })
}
