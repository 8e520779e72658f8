//! One request of a client: its parts, and their bytes.

use std::fmt;

use crate::postgres::{INT8_OID, Statement, Tag, Template};
use crate::wire::{self, Target};

/// Every client uses the same few, and the unnamed statement.
pub(in crate::world) const NAMES: [&str; 4] = ["", "s1", "s2", "s3"];

/// What one ReadyForQuery ends.
#[derive(Debug)]
pub(in crate::world) struct Request {
    pub(in crate::world) parts: Vec<Part>,
    pub(in crate::world) form: Form,
    /// Its COPY has a Sync on each side of the data, and if it fails both may be answered.
    pub(in crate::world) has_two_syncs: bool,
    pub(in crate::world) sends_copy_fail: bool,
    /// How much CopyData it sends into a replication stream.
    pub(in crate::world) echoes: u32,
    /// It is longer than what the pooler reads ahead.
    pub(in crate::world) is_flood: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::world) enum Form {
    Query,
    Batch,
    FunctionCall,
}

/// A number is that of the part's tag. A Query has only `Run`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::world) enum Part {
    /// In a batch, this is Parse, Bind and Execute of the unnamed statement.
    Run(Statement, u32),
    Prepare(&'static str, Text),
    /// A Parse that fails for its syntax.
    Misprepare(&'static str),
    Describe(&'static str),
    /// Bind and Execute.
    Execute(&'static str, u32),
    Close(&'static str),
}

/// What a Parse says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::world) struct Text {
    pub(in crate::world) template: Template,
    pub(in crate::world) declares_int8: bool,
    pub(in crate::world) padding: usize,
}

impl Text {
    fn to_sql(self) -> String {
        self.template.to_sql() + &" ".repeat(self.padding)
    }

    pub(in crate::world) fn bytes(self) -> usize {
        self.template.to_sql().len() + self.padding
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let declared = if self.declares_int8 { " of int8" } else { "" };
        write!(f, "{:?}{declared} in {} bytes", self.template, self.bytes())
    }
}

impl Request {
    pub(super) fn new(form: Form, parts: Vec<Part>) -> Self {
        Self { parts, form, has_two_syncs: false, sends_copy_fail: false, echoes: 0, is_flood: false }
    }

    pub(in crate::world) fn numbers(&self) -> impl Iterator<Item = u32> {
        self.parts.iter().filter_map(Part::number)
    }

    /// The pooler may answer such a batch itself.
    pub(in crate::world) fn only_prepares(&self) -> bool {
        self.parts.iter().all(|part| matches!(part, Part::Prepare(..) | Part::Misprepare(_) | Part::Close(_)))
    }
}

impl Part {
    pub(in crate::world) fn number(&self) -> Option<u32> {
        match *self {
            Self::Run(_, number) | Self::Execute(_, number) => Some(number),
            _ => None,
        }
    }

    pub(in crate::world) fn statement(&self) -> Option<&Statement> {
        if let Self::Run(statement, _) = self { Some(statement) } else { None }
    }

    /// As part of a batch.
    pub(super) fn encode(&self, out: &mut Vec<u8>, client: u32, describes_portal: bool) {
        match *self {
            Self::Prepare(name, text) => {
                let types: &[_] = if text.declares_int8 { &[0, INT8_OID] } else { &[] };
                return wire::parse_typed(out, name, &text.to_sql(), types);
            }
            Self::Misprepare(name) => return wire::parse(out, name, "no statement"),
            Self::Describe(name) => return wire::describe(out, Target::Statement, name),
            Self::Close(name) => return wire::close(out, Target::Statement, name),
            Self::Run(ref statement, request) => {
                wire::parse(out, "", &statement.to_sql(Tag { client, request }));
                let parameter = [statement.parameter()];
                wire::bind(out, "", "", if parameter[0].is_some() { &parameter } else { &[] });
            }
            Self::Execute(name, request) => {
                wire::bind(out, "", name, &[Some(&Tag { client, request }.to_string()), Some("1")])
            }
        }
        if describes_portal {
            wire::describe(out, Target::Portal, "");
        }
        wire::execute(out, "", 0);
    }
}
