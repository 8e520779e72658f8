//! The statements of the model's dialect, as templates.

use std::rc::Rc;
use std::time::Duration;

use super::sql::{AUTH_QUERY, Command, Parsed, Rows, Select, unquoted};
use super::{Holding, PROBES, Tag, Template, Width};

/// The longest row that `rpad` makes: far above what a simulation sends, and safe to allocate.
const MAX_ROW_BYTES: usize = 64 << 20;

const AUTHORIZATION: &str = "session_authorization";

type Build<T> = fn(Holes<'_>) -> Option<T>;
type Holes<'a> = [&'a str; 4];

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
    ("SET ROLE ?", |[role, ..]| set(["role", role, "", ""], false)),
    ("SET LOCAL ROLE ?", |[role, ..]| set(["role", role, "", ""], true)),
    ("SET SESSION AUTHORIZATION ?", |[role, ..]| set([AUTHORIZATION, role, "", ""], false)),
    ("SET LOCAL SESSION AUTHORIZATION ?", |[role, ..]| set([AUTHORIZATION, role, "", ""], true)),
    ("RESET SESSION AUTHORIZATION", |_| {
        Some(Command::Set { name: AUTHORIZATION.into(), value: None, local: false })
    }),
    ("SAVEPOINT ?", |[savepoint, ..]| name(savepoint).map(Command::Savepoint)),
    ("ROLLBACK TO ?", |[savepoint, ..]| name(savepoint).map(Command::RollbackTo)),
    ("RELEASE ?", |[savepoint, ..]| name(savepoint).map(Command::ReleaseSavepoint)),
    ("DO 'BEGIN PERFORM pg_advisory_lock(?); END'", |_| Some(Command::Acquire(Holding::AdvisoryLock))),
    ("CREATE TEMP TABLE kept ()", |_| Some(Command::Acquire(Holding::TemporaryTable))),
    ("DECLARE kept CURSOR WITH HOLD FOR SELECT 1", |_| Some(Command::Acquire(Holding::HeldCursor))),
    ("PREPARE kept AS SELECT 1", |_| Some(Command::Acquire(Holding::SqlPrepare))),
    ("LOAD 'plpgsql'", |_| Some(Command::Acquire(Holding::Library))),
    ("DROP TABLE kept", |_| Some(Command::Release(Holding::TemporaryTable))),
    ("CLOSE kept", |_| Some(Command::Release(Holding::HeldCursor))),
    ("DEALLOCATE kept", |_| Some(Command::Release(Holding::SqlPrepare))),
    ("RESET ALL", |_| Some(Command::ResetAll)),
    ("RESET ?", |[setting, ..]| Some(Command::Set { name: name(setting)?, value: None, local: false })),
    ("DISCARD ALL", |_| Some(Command::DiscardAll)),
    ("DEALLOCATE ALL", |_| Some(Command::DeallocateAll)),
    ("DEALLOCATE ?", |[statement, ..]| Some(Command::Deallocate { name: identifier(statement)? })),
    ("LISTEN ?", |[channel, ..]| Some(Command::Listen { channel: identifier(channel)? })),
    ("UNLISTEN *", |_| Some(Command::Unlisten { channel: None })),
    ("UNLISTEN ?", |[channel, ..]| Some(Command::Unlisten { channel: Some(identifier(channel)?) })),
    ("NOTIFY ?, ?", |[channel, text, ..]| {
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
    ("? FROM pg_sleep(?)", |[text, seconds, ..]| {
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
    ("? FROM set_config(lower(?), ?, ?)", assignment),
    ("? FROM set_config(?, ?, ?)", assignment),
    ("public.hide(?)", |[text, ..]| string(text).map(Select::Hide)),
    ("? FROM pg_advisory_lock(?)", |[text, ..]| Some(Select::Lock { text: string(text)?, is_taken: true })),
    ("? FROM pg_advisory_unlock(?)", |[text, ..]| {
        Some(Select::Lock { text: string(text)?, is_taken: false })
    }),
    ("current_user", |_| Some(Select::CurrentUser)),
    (AUTH_QUERY.split_at("SELECT ".len()).1, |_| Some(Select::Secret)),
];

fn assignment([text, name, value, local]: Holes<'_>) -> Option<Select> {
    let name = if name == "$1" { None } else { Some(string(name)?) };
    Some(Select::Assign { text: string(text)?, name, value: string(value)?, local: local.parse().ok()? })
}

fn numbered(template: Template) -> Option<Select> {
    Some(Select::Numbered { template, number: 0, width: Width::Int4 })
}

/// The replication grammar has no comments, so the slot's name is the tag.
pub(super) fn replication_command(sql: &str) -> Option<Parsed> {
    let [slot, ..] = fill("START_REPLICATION SLOT ? PHYSICAL 0/0", sql)?;
    Some(Parsed { tag: Tag::parse(&slot.replace('_', " ")), command: Command::StartReplication })
}

pub(super) fn command(text: &str) -> Option<Command> {
    match text.split_at_checked("SELECT ".len()) {
        Some((verb, rest)) if verb.eq_ignore_ascii_case("SELECT ") => {
            let probe =
                || PROBES.iter().find(|(_, sql)| *sql == text).map(|&(probe, _)| Select::Probe(probe));
            first_match(SELECTS, rest).or_else(probe).map(Command::Select)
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

fn set([setting, value, ..]: Holes<'_>, local: bool) -> Option<Command> {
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

fn padded([text, length, count, _]: Holes<'_>) -> Option<Rows> {
    let length = length.parse::<usize>().ok().filter(|length| *length <= MAX_ROW_BYTES)?;
    let text = string(text)?;
    let text = text.get(..length.min(text.len()))?;
    let value = [text, &".".repeat(length - text.len())].concat();
    Some(Rows { count: count.parse().ok()?, ..Rows::one(Some(value.into())) })
}
