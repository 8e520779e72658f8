//! A client's prepared statements, which follow it from server to server.
//!
//! Nothing changes in a client's or a server's map until the server has confirmed it, so there is nothing to
//! undo when a message fails or is skipped. A request may rely on an unconfirmed change of its own batch,
//! since it is skipped if that fails. If it depends on one of an earlier batch, it waits.

mod allowance;
mod cache;
mod local;
mod moving;
mod outcomes;
mod statement;
mod unnamed;
mod uses;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

pub(crate) use allowance::Allowance;
use allowance::Charge;
pub(super) use cache::ServerName;
pub(crate) use cache::ServerStatements;
pub(super) use local::too_long;
pub(crate) use moving::Interner;
use statement::{Definition, OVERHEAD_BYTES, Shape, Statement};
use unnamed::Unnamed;
pub(super) use uses::REFUSED_NAME;

use super::Settings;
use super::incoming::may_begin_transaction;
use super::ledger::Serial;
use crate::sql::Step;
use crate::wire::{ErrorResponse, sqlstate};

/// Unconfirmed changes that an idle client keeps room for.
const RETAINED_CHANGES: usize = 4;

/// What becomes of a client's request.
pub(in crate::relay) enum Treatment {
    /// It is to be presented again when more replies have come.
    Wait,
    Unchanged,
    /// This name takes the place of that range of its body. The client's statement has this id.
    Renamed(ServerName, Range<usize>, u32),
    /// Other messages have been sent in its place.
    Replaced,
}

#[derive(Debug)]
pub(super) struct Statements {
    by_name: BTreeMap<Box<[u8]>, Prepared>,
    /// Of those in `by_name` and those on their way there.
    named_bytes: usize,
    last_id: u32,
    changes: VecDeque<(Serial, Change)>,
    unnamed: Unnamed,
    /// How the fetch went for which the client's next message has been waiting.
    fetched: Option<Result<ServerName, ErrorResponse>>,
    /// A cancel came while the message was waiting, when no server could have acted on it.
    is_fetch_cancelled: bool,
    batch: Batch,
    /// Of the last Parse that was answered with no server.
    local_context: Option<Settings>,
    /// Some statement of this client has had steps to watch.
    has_steps: bool,
    /// The length of the Parse that is being read.
    collecting: usize,
    charge: Charge,
}

#[derive(Debug)]
struct Prepared {
    /// Never 0. It leads from an error back to the name.
    id: u32,
    statement: Arc<Statement>,
    epoch: u64,
}

#[derive(Debug)]
enum Change {
    Parse(Box<Parse>),
    /// The client closes a name.
    Forget(Box<[u8]>),
    CloseDead(ServerName),
    CloseStandIn(Box<[u8]>),
    /// We have made the server fail, so that its state is true to these replies.
    Refuse(Vec<u8>),
}

/// A Parse under a name of ours, and the Describe behind it.
#[derive(Debug)]
struct Parse {
    name: Box<[u8]>,
    id: u32,
    server_name: ServerName,
    definition: Arc<Definition>,
    purpose: Purpose,
    epoch: u64,
    is_parsed: bool,
    shape: Shape,
}

#[derive(Debug)]
enum Purpose {
    /// The client's own Parse. The server's statement that it replaces may be shared from here on.
    Define { predecessor: Option<Arc<Statement>> },
    /// The client is about to use a statement that this server lacks.
    Fetch { context: Option<Settings> },
}

/// What the server has done since its last ReadyForQuery, which is when it reports changed settings.
#[derive(Debug, Default)]
struct Batch {
    has_run_commands: bool,
    has_run_set: bool,
    has_changed_settings: bool,
    /// The client's startup values, if a DISCARD ALL has brought them back.
    discarded_to: Option<Settings>,
    unsure: Vec<Unsure>,
}

/// A provisional statement: one with literals that was parsed behind a command.
#[derive(Debug)]
struct Unsure {
    name: Box<[u8]>,
    key: u64,
    is_behind_set: bool,
}

impl Statements {
    /// A client has none until it first needs them.
    #[inline]
    pub(super) fn of<'a>(slot: &'a mut Option<Box<Self>>, allowance: &Arc<Allowance>) -> &'a mut Self {
        slot.get_or_insert_with(|| Self::new(allowance))
    }

    fn new(allowance: &Arc<Allowance>) -> Box<Self> {
        Box::new(Self {
            by_name: BTreeMap::new(),
            named_bytes: 0,
            last_id: 0,
            changes: VecDeque::new(),
            unnamed: Unnamed::default(),
            fetched: None,
            is_fetch_cancelled: false,
            batch: Batch::default(),
            local_context: None,
            has_steps: false,
            collecting: 0,
            charge: Charge::new(allowance, 0),
        })
    }

    #[inline]
    pub(super) fn begin_checkout(&mut self, server: &ServerStatements) {
        self.unnamed.meet(server.tenure);
    }

    #[inline]
    pub(super) fn finish_checkout(&mut self) {
        self.changes.shrink_to(RETAINED_CHANGES);
        self.unnamed.tidy();
        self.recharge();
    }

    /// Definitions are shared, and so have charges of their own.
    #[inline]
    fn recharge(&mut self) {
        self.charge.set(self.by_name.len() * OVERHEAD_BYTES + self.unnamed.capacity() + self.collecting);
    }

    fn admit(&self, length: usize) -> Result<(), ErrorResponse> {
        self.charge.allowance.admit(self.named_bytes, length + OVERHEAD_BYTES)
    }

    /// Whether there is room to read a long Parse whole. It then counts until [`Self::stop_collecting`].
    pub(super) fn collect(&mut self, length: usize) -> bool {
        if self.collecting == 0 && self.admit(length).is_ok() {
            self.collecting = length;
            self.recharge();
        }
        self.collecting > 0
    }

    pub(super) fn stop_collecting(&mut self) {
        self.collecting = 0;
        self.recharge();
    }

    #[inline]
    pub(super) fn collecting(&self) -> usize {
        self.collecting
    }

    pub(super) fn len(&self) -> usize {
        self.by_name.len()
    }

    fn new_id(&mut self) -> u32 {
        self.last_id = self.last_id.checked_add(1).unwrap_or(1);
        self.last_id
    }

    fn forget(&mut self, name: &[u8]) {
        if let Some(prepared) = self.by_name.remove(name) {
            self.named_bytes -= prepared.statement.definition.weight();
        }
    }

    /// The latest unconfirmed change to a name.
    #[inline]
    fn change_to(&self, wanted: &[u8]) -> Option<&(Serial, Change)> {
        self.changes.iter().rev().find(|(_, change)| match change {
            Change::Parse(parse) => *parse.name == *wanted,
            Change::Forget(name) => **name == *wanted,
            _ => false,
        })
    }

    fn definition(&self, name: &[u8]) -> Option<&Definition> {
        match self.change_to(name) {
            Some((_, Change::Parse(parse))) => Some(&parse.definition),
            Some(_) => None,
            None => self.by_name.get(name).map(|prepared| &*prepared.statement.definition),
        }
    }

    /// Of a named statement. Its parameter types follow.
    pub(super) fn text_of(&self, name: &[u8]) -> &[u8] {
        self.definition(name).map_or(&[], |definition| &definition.bytes)
    }

    /// What running a statement would do that must be watched.
    #[inline]
    pub(super) fn steps_of(&self, name: &[u8]) -> &[Step] {
        match name {
            _ if !self.has_steps => &[],
            b"" => self.unnamed.steps(),
            _ => self.definition(name).map_or(&[], |definition| &definition.steps),
        }
    }

    pub(super) fn may_begin_transaction(&mut self, name: &[u8]) -> bool {
        match name {
            b"" => may_begin_transaction(self.unnamed.definition()),
            _ => self.definition(name).is_some_and(|definition| may_begin_transaction(&definition.bytes)),
        }
    }

    /// Whether a message that names this statement needs nothing of us. For when nothing can be injected.
    pub(super) fn can_pass_blindly(&mut self, tag: u8, name: &[u8]) -> bool {
        match name {
            b"" => self.unnamed.can_pass_blindly(tag),
            _ => self.change_to(name).is_none() && !self.by_name.contains_key(name),
        }
    }

    /// Returns whether the client's next message is waiting for a fetch, and will now be refused.
    pub(super) fn cancel_fetch(&mut self) -> bool {
        let name = self.changes.iter().find_map(|(_, change)| match change {
            Change::Parse(parse) if matches!(parse.purpose, Purpose::Fetch { .. }) => {
                Some(parse.name.clone())
            }
            _ => None,
        });
        let name = name.or_else(|| self.unnamed.is_being_checked().then(Box::default));
        // Requests that are pipelined behind a BEGIN must not run without it.
        self.is_fetch_cancelled = name.is_some_and(|name| !self.may_begin_transaction(&name));
        self.is_fetch_cancelled
    }
}

/// PostgreSQL's error, with the routine by which drivers know it.
fn outdated() -> ErrorResponse {
    ErrorResponse::new(sqlstate::FEATURE_NOT_SUPPORTED, "cached plan must not change result type")
        .with_field(b'R', outcomes::REVALIDATION_ROUTINE)
}
