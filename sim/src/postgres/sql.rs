//! Reads the model's dialect. Whatever else it is given is a syntax error.

use std::rc::Rc;
use std::time::Duration;

use super::grammar::command;
use super::{Holding, Probe, Tag, Template, Width};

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
    Savepoint(Rc<str>),
    RollbackTo(Rc<str>),
    ReleaseSavepoint(Rc<str>),
    /// For an advisory lock, it is a `DO`.
    Acquire(Holding),
    Release(Holding),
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
    /// `None` means all.
    Unlisten {
        channel: Option<Rc<str>>,
    },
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
    /// A client's `set_config`, whose row holds the text. Without a name, that is its parameter.
    Assign {
        text: Rc<str>,
        name: Option<Rc<str>>,
        value: Rc<str>,
        local: bool,
    },
    Hide(Rc<str>),
    Lock {
        text: Rc<str>,
        is_taken: bool,
    },
    Probe(Probe),
    CurrentUser,
    /// The name and the secret of a user.
    Secret,
}

/// `count` rows.
#[derive(Clone, Debug)]
pub(super) struct Rows {
    pub(super) value: Option<Rc<str>>,
    pub(super) second_column: Option<Option<Rc<str>>>,
    pub(super) count: u32,
    /// If the rows differ: their two columns, the last row first.
    pub(super) pairs: Vec<(Rc<str>, Rc<str>)>,
}

impl Rows {
    pub(super) fn one(value: Option<Rc<str>>) -> Self {
        Self { value, second_column: None, count: 1, pairs: Vec::new() }
    }
}

impl Command {
    pub(super) fn parameter_count(&self) -> usize {
        match self {
            Self::Select(Select::Parameter | Select::RestoreSetting | Select::Secret) => 1,
            Self::Select(Select::Assign { name: None, .. }) => 1,
            Self::Select(Select::Probe(probe)) => probe.takes_parameter().into(),
            Self::Select(Select::SetConfig { has_scope }) => 2 + usize::from(*has_scope),
            Self::Select(Select::SwapSetting | Select::Numbered { .. }) | Self::InsertParameter => 2,
            _ => 0,
        }
    }

    pub(super) fn is_template(&self) -> bool {
        matches!(self, Self::Select(Select::Numbered { .. }) | Self::InsertParameter)
    }

    pub(super) fn ends_transaction(&self) -> bool {
        matches!(self, Self::Commit { .. } | Self::Rollback | Self::RollbackTo(_))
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
pub(super) fn unquoted(text: &str, wanted: impl Fn(u8) -> bool) -> usize {
    let mut quoted = false;
    let found = text.bytes().position(|byte| {
        quoted ^= byte == b'\'';
        !quoted && byte != b'\'' && wanted(byte)
    });
    found.unwrap_or(text.len())
}
