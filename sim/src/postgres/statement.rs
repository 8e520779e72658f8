//! The model's dialect, as clients write it. All of it is valid on a real server after [`SETUP_SQL`].

use std::time::Duration;

use super::{Holding, Tag};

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
    CREATE FUNCTION hide(text) RETURNS text LANGUAGE sql
        AS $$ SELECT set_config('app.hidden', $1, false) $$;
    CREATE ROLE sim_ro;
    CREATE ROLE sim_g;
    REVOKE ALL ON pg_locks, pg_settings FROM PUBLIC;
    GRANT SELECT ON pg_locks, pg_settings TO sim_ro;
    CREATE TABLE shapes AS SELECT 4 AS id;
    GRANT ALL ON shapes, writes, writes_view, orphans TO PUBLIC;
";

/// `btrim(text)`, the one function that FunctionCall can reach. Given a tag, it returns the tag.
pub const ECHO_FUNCTION_OID: u32 = 885;

/// How a call of `set_config` gives the name of its setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    Literal,
    /// See [`Statement::parameter`].
    Bound,
    Computed,
}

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
    Savepoint(&'static str),
    RollbackTo(&'static str),
    ReleaseSavepoint(&'static str),
    /// One row that holds the tag.
    SetConfig {
        name: String,
        value: String,
        naming: Naming,
        is_local: bool,
    },
    /// A function sets [`HIDDEN_SETTING`](super::HIDDEN_SETTING) to the tag, and returns that.
    SetOutOfSight,
    /// For an advisory lock, this and the next give one row that holds the tag.
    Acquire(Holding),
    /// Not for a library.
    Release(Holding),
    /// Takes the advisory lock inside a `DO`.
    LockInBlock,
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
    Unlisten {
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
        let (key, tag) = (tag.client, tag.to_string());
        let rows = |count: &u32, bytes: &u32| {
            let bytes = tag.len().max(*bytes as usize);
            format!("SELECT rpad('{tag}', {bytes}, '.') FROM generate_series(1, {count})")
        };
        let assignment = |name: &str, value: &str| match name {
            "role" => format!("ROLE {}", quoted(value)),
            "session_authorization" => format!("SESSION AUTHORIZATION {}", quoted(value)),
            _ => format!("{name} = {}", quoted(value)),
        };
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
            Self::Savepoint(name) => &format!("SAVEPOINT {name}"),
            Self::RollbackTo(name) => &format!("ROLLBACK TO {name}"),
            Self::ReleaseSavepoint(name) => &format!("RELEASE {name}"),
            Self::SetConfig { name, value, naming, is_local } => {
                let name = match naming {
                    Naming::Literal => quoted(name),
                    Naming::Bound => "$1".into(),
                    Naming::Computed => format!("lower({})", quoted(name)),
                };
                &format!("SELECT '{tag}' FROM set_config({name}, {}, {is_local})", quoted(value))
            }
            Self::SetOutOfSight => &format!("SELECT public.hide('{tag}')"),
            Self::Acquire(Holding::AdvisoryLock) => &format!("SELECT '{tag}' FROM pg_advisory_lock({key})"),
            Self::Acquire(Holding::TemporaryTable) => "CREATE TEMP TABLE kept ()",
            Self::Acquire(Holding::HeldCursor) => "DECLARE kept CURSOR WITH HOLD FOR SELECT 1",
            Self::Acquire(Holding::SqlPrepare) => "PREPARE kept AS SELECT 1",
            Self::Acquire(Holding::Library) => "LOAD 'plpgsql'",
            Self::Release(Holding::AdvisoryLock) => &format!("SELECT '{tag}' FROM pg_advisory_unlock({key})"),
            Self::Release(Holding::TemporaryTable) => "DROP TABLE kept",
            Self::Release(Holding::HeldCursor) => "CLOSE kept",
            Self::Release(Holding::SqlPrepare) => "DEALLOCATE kept",
            Self::Release(Holding::Library) => unreachable!("nothing unloads a library"),
            Self::LockInBlock => &format!("DO 'BEGIN PERFORM pg_advisory_lock({key}); END'"),
            Self::Reset { name } if name == "session_authorization" => "RESET SESSION AUTHORIZATION",
            Self::Reset { name } => &format!("RESET {name}"),
            Self::ResetAll => "RESET ALL",
            Self::DiscardAll => "DISCARD ALL",
            Self::Deallocate { name } => &format!("DEALLOCATE {name}"),
            Self::DeallocateAll => "DEALLOCATE ALL",
            Self::ReadSetting { name } => &format!("SELECT current_setting('{name}')"),
            Self::CurrentUser => "SELECT current_user",
            Self::Listen { channel } => &format!("LISTEN {channel}"),
            Self::Unlisten { channel } => &format!("UNLISTEN {channel}"),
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

    /// What must be bound to it, unless it is an [`EchoParameter`](Self::EchoParameter).
    pub fn parameter(&self) -> Option<&str> {
        if let Self::SetConfig { name, naming: Naming::Bound, .. } = self { Some(name) } else { None }
    }

    /// Several statements as the text of one Query.
    pub fn join<'a>(statements: impl IntoIterator<Item = (&'a Self, Tag)>) -> String {
        statements.into_iter().map(|(statement, tag)| statement.to_sql(tag)).collect::<Vec<_>>().join("; ")
    }
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
