//! The model's dialect, as clients write it. All of it is valid on a real server after [`SETUP_SQL`].

use std::time::Duration;

use super::Tag;

/// Creates on a real server what the dialect refers to.
pub const SETUP_SQL: &str = "
    CREATE TABLE writes (tag text CHECK (tag ~ '^c[0-9]+ r[0-9]+$'));
    CREATE VIEW writes_view AS SELECT tag FROM writes;
    CREATE TABLE parents (tag text PRIMARY KEY);
    CREATE TABLE orphans (tag text REFERENCES parents DEFERRABLE INITIALLY DEFERRED);
    CREATE FUNCTION fail(text) RETURNS text LANGUAGE plpgsql
        AS $$ BEGIN RAISE EXCEPTION '%', $1; END $$;
    CREATE FUNCTION notice(text) RETURNS text LANGUAGE plpgsql
        AS $$ BEGIN RAISE NOTICE '%', $1; RETURN $1; END $$;
    CREATE TABLE shapes AS SELECT 4 AS id;
    GRANT ALL ON shapes, writes, writes_view, orphans TO PUBLIC;
";

/// `btrim(text)`, the one function that FunctionCall can reach. Given a tag, it returns the tag.
pub const ECHO_FUNCTION_OID: u32 = 885;

/// Names must be plain lower-case identifiers, except that those of settings may have any case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Statement {
    /// One row that holds the tag.
    Echo,
    /// One row that holds the one bound parameter. If that is a tag, it is the tag of the execution.
    EchoParameter,
    /// Each row is the tag, padded to `bytes` if it is shorter.
    Rows {
        count: u32,
        bytes: u32,
    },
    /// Then one row that holds the tag.
    Sleep(Duration),
    Write,
    /// Succeeds, but the commit of its transaction fails with 23503.
    WriteFailingAtCommit,
    /// Fails with P0001 when it runs. The message holds the tag.
    RuntimeError,
    /// Fails with 42601 when it is parsed, and takes the rest of its Query with it. The message holds the tag.
    SyntaxError,
    /// A notice and a row, which both hold the tag.
    Notice,
    Begin,
    Commit,
    CommitAndChain,
    Rollback,
    Set {
        name: String,
        value: String,
    },
    SetLocal {
        name: String,
        value: String,
    },
    Reset {
        name: String,
    },
    ResetAll,
    DiscardAll,
    Deallocate {
        name: &'static str,
    },
    DeallocateAll,
    /// One row that holds the setting's value.
    ReadSetting {
        name: String,
    },
    CurrentUser,
    Listen {
        channel: String,
    },
    UnlistenAll,
    /// The payload is the tag.
    Notify {
        channel: String,
    },
    /// Each line is a write and must be a tag; any other line fails the COPY with 23514.
    CopyIn,
    /// Fails with 42809 after CopyInResponse, without reading any input.
    CopyInFailingEarly,
    /// The rows of [`Statement::Rows`], one in each CopyData.
    CopyOut {
        count: u32,
        bytes: u32,
    },
    /// For a replication connection, and alone in its Query. It sends the tag and then echoes each CopyData, where
    /// a real server would send its log.
    StartReplication,
    /// Only the comment.
    Empty,
}

impl Statement {
    pub fn to_sql(&self, tag: Tag) -> String {
        let tag = tag.to_string();
        let rows = |count: &u32, bytes: &u32| {
            let bytes = tag.len().max(*bytes as usize);
            format!("SELECT rpad('{tag}', {bytes}, '.') FROM generate_series(1, {count})")
        };
        let assignment = |name: &str, value: &str| format!("{name} = '{}'", value.replace('\'', "''"));
        let sql: &str = match self {
            Self::Echo => &["SELECT '", &tag, "'"].concat(),
            Self::EchoParameter => "SELECT $1::text",
            Self::Rows { count, bytes } => &rows(count, bytes),
            Self::Sleep(time) => {
                &format!("SELECT '{tag}' FROM pg_sleep({}.{:09})", time.as_secs(), time.subsec_nanos())
            }
            Self::Write => &format!("INSERT INTO public.writes VALUES ('{tag}')"),
            Self::WriteFailingAtCommit => &format!("INSERT INTO public.orphans VALUES ('{tag}')"),
            Self::RuntimeError => &format!("SELECT public.fail('{tag}')"),
            Self::SyntaxError => &format!("'{tag}'"),
            Self::Notice => &format!("SELECT public.notice('{tag}')"),
            Self::Begin => "BEGIN",
            Self::Commit => "COMMIT",
            Self::CommitAndChain => "COMMIT AND CHAIN",
            Self::Rollback => "ROLLBACK",
            Self::Set { name, value } => &format!("SET {}", assignment(name, value)),
            Self::SetLocal { name, value } => &format!("SET LOCAL {}", assignment(name, value)),
            Self::Reset { name } => &format!("RESET {name}"),
            Self::ResetAll => "RESET ALL",
            Self::DiscardAll => "DISCARD ALL",
            Self::Deallocate { name } => &format!("DEALLOCATE {name}"),
            Self::DeallocateAll => "DEALLOCATE ALL",
            Self::ReadSetting { name } => &format!("SELECT current_setting('{name}')"),
            Self::CurrentUser => "SELECT current_user",
            Self::Listen { channel } => &format!("LISTEN {channel}"),
            Self::UnlistenAll => "UNLISTEN *",
            Self::Notify { channel } => &format!("NOTIFY {channel}, '{tag}'"),
            Self::CopyIn => "COPY public.writes FROM STDIN",
            Self::CopyInFailingEarly => "COPY public.writes_view FROM STDIN",
            Self::CopyOut { count, bytes } => &format!("COPY ({}) TO STDOUT", rows(count, bytes)),
            Self::StartReplication => {
                return format!("START_REPLICATION SLOT {} PHYSICAL 0/0", tag.replace(' ', "_"));
            }
            Self::Empty => "",
        };
        ["/*", &tag, "*/ ", sql].concat()
    }

    /// Several statements as the text of one Query.
    pub fn join<'a>(statements: impl IntoIterator<Item = (&'a Self, Tag)>) -> String {
        statements.into_iter().map(|(statement, tag)| statement.to_sql(tag)).collect::<Vec<_>>().join("; ")
    }
}
