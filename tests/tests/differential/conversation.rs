//! What a seed stands for: some clients, a pooler's configuration, and who says what in which order.

use pgshoal_tests::request;

pub(crate) type Name = &'static str;
pub(crate) type Startup = Vec<(&'static str, String)>;

#[derive(Clone)]
pub(crate) struct Conversation {
    pub(crate) pool: Pool,
    /// The startup parameters of each client.
    pub(crate) clients: Vec<Startup>,
    pub(crate) turns: Vec<Turn>,
}

#[derive(Clone, Debug)]
pub(crate) struct Pool {
    pub(crate) mode: &'static str,
    pub(crate) size: usize,
    pub(crate) workers: usize,
    pub(crate) max_prepared_statements: usize,
    pub(crate) round_robin: bool,
}

/// One client sends, and then reads all that it is owed. Any list of turns with any steps can be played, which
/// is what lets a conversation shrink.
#[derive(Clone, Default)]
pub(crate) struct Turn {
    pub(crate) client: usize,
    /// The client first leaves, whatever it is doing, and logs in again.
    pub(crate) reconnects: bool,
    pub(crate) steps: Vec<Step>,
    /// Where the bytes are cut into separate writes, modulo their length.
    pub(crate) cuts: Vec<usize>,
    /// How a transaction ends that stands in this turn's way.
    pub(crate) commits_others: bool,
}

/// Requests that are sent whole or not at all.
#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) requests: Vec<Request>,
    pub(crate) claim: Claim,
}

/// What a step needs from the schedule, so that nobody waits for good.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Claim {
    /// One server, until the client's transaction ends.
    #[default]
    Server,
    /// Locks that conflict with any other transaction, until the client's own ends.
    Database,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Parse(Name, String, Vec<u32>),
    Bind {
        portal: Name,
        statement: Name,
        values: Vec<String>,
        binary: bool,
    },
    DescribeStatement(Name),
    DescribePortal(Name),
    Execute(Name, u32),
    CloseStatement(Name),
    ClosePortal(Name),
    Sync,
    /// A Sync that the server ignores if the Execute before it began a COPY.
    SyncInCopy,
    Flush,
    Query(String),
    FunctionCall(u32, [&'static str; 2]),
    CopyData(String),
    CopyDone,
    CopyFail,
    /// A well-framed message whose body PostgreSQL answers with an ERROR.
    Malformed(char, &'static [u8]),
}

impl Request {
    pub(crate) fn query(sql: &str) -> Self {
        Self::Query(sql.to_owned())
    }

    pub(crate) fn parse(statement: Name, sql: &str) -> Self {
        Self::Parse(statement, sql.to_owned(), Vec::new())
    }

    pub(crate) fn bind(portal: Name, statement: Name) -> Self {
        Self::Bind { portal, statement, values: Vec::new(), binary: false }
    }

    pub(crate) fn tag(&self) -> u8 {
        match self {
            Self::Parse(..) => b'P',
            Self::Bind { .. } => b'B',
            Self::Query(_) => b'Q',
            _ => self.bytes()[0],
        }
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        match self {
            Self::Parse(name, sql, types) => request::parse_with_types(name, sql, types),
            Self::Bind { portal, statement, values, binary } => {
                let encode = if *binary { request::bind_for_binary_results } else { request::bind };
                encode(portal, statement, &values.iter().map(String::as_str).collect::<Vec<_>>())
            }
            Self::DescribeStatement(name) => request::describe_statement(name),
            Self::DescribePortal(name) => request::describe_portal(name),
            Self::Execute(portal, row_limit) => request::execute(portal, *row_limit),
            Self::CloseStatement(name) => request::close_statement(name),
            Self::ClosePortal(name) => request::close_portal(name),
            Self::Sync | Self::SyncInCopy => request::sync(),
            Self::Flush => request::flush(),
            Self::Query(sql) => request::query(sql),
            Self::FunctionCall(oid, arguments) => request::function_call(*oid, arguments),
            Self::CopyData(data) => request::copy_data(data),
            Self::CopyDone => request::copy_done(),
            Self::CopyFail => request::copy_fail("changed my mind"),
            Self::Malformed(tag, body) => request::message(*tag as u8, body),
        }
    }

    /// One line of a report.
    pub(crate) fn show(&self) -> String {
        const CHARACTERS_SHOWN: usize = 240;
        match self {
            Self::Malformed(tag, body) => format!("Malformed({tag}, \"{}\")", body.escape_ascii()),
            Self::Query(sql) if sql.contains("          ") => format!("Query(padded {:?})", sql.trim()),
            _ => format!("{self:?}").chars().take(CHARACTERS_SHOWN).collect(),
        }
    }
}

impl From<Request> for Step {
    fn from(request: Request) -> Self {
        vec![request].into()
    }
}

impl From<Vec<Request>> for Step {
    fn from(requests: Vec<Request>) -> Self {
        Self { requests, claim: Claim::Server }
    }
}
