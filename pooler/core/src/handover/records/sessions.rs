//! What a client has made of its session, and what is known of a server's.

use serde::{Deserialize, Serialize};

use super::Bytes;

/// Names in lower case, and values.
pub(crate) type Settings = Vec<(Bytes, Bytes)>;

#[derive(Serialize, Deserialize)]
pub(crate) struct ClientSession {
    pub(crate) mode: PoolMode,
    pub(crate) session_state: SessionState,
    pub(crate) statements_follow: bool,
    pub(crate) refuses_queries: bool,
    pub(crate) settings: Settings,
    pub(crate) startup: Settings,
    /// These two are about the server that it comes with.
    pub(crate) has_listened: bool,
    pub(crate) has_tainted: bool,
    pub(crate) statements: Option<Statements>,
    /// Where statements do not follow their client: those that matter to the pooler, by name.
    pub(crate) watched: Vec<(Bytes, Vec<Step>)>,
    pub(crate) state: Option<State>,
    pub(crate) read_only: ReadOnly,
}

/// Whose doing its `default_transaction_read_only` is.
#[derive(Serialize, Deserialize)]
pub(crate) enum ReadOnly {
    Unasked,
    InDoubt,
    Chosen,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum PoolMode {
    Session,
    Transaction,
    Statement,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum SessionState {
    Off,
    Observe,
    Follow,
    Strict,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Statements {
    /// Each with its epoch.
    pub(crate) named: Vec<(Bytes, Statement, u64)>,
    pub(crate) unnamed: Option<Unnamed>,
}

#[derive(Serialize, Deserialize, Hash, PartialEq, Eq)]
pub(crate) struct Statement {
    /// What follows the name in its Parse.
    pub(crate) definition: Bytes,
    pub(crate) context: Settings,
    /// The settings by which its literals are read where it is used.
    pub(crate) reading: Option<Settings>,
    pub(crate) shape: Option<Shape>,
    pub(crate) is_provisional: bool,
}

#[derive(Serialize, Deserialize, Hash, PartialEq, Eq)]
pub(crate) struct Shape {
    /// The body of ParameterDescription.
    pub(crate) parameters: Bytes,
    /// A digest of RowDescription.
    pub(crate) rows: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Unnamed {
    /// Empty if it was too long to keep.
    pub(crate) definition: Bytes,
    pub(crate) shape: Option<Shape>,
    /// Of the server that has it.
    pub(crate) tenure: Option<u64>,
}

/// With its place among the statements of its text.
pub(crate) type Step = (u32, Effect);

#[derive(Serialize, Deserialize)]
pub(crate) enum Effect {
    Reset { name: Bytes, is_local: bool },
    Set(Bytes),
    ResetAll,
    DiscardAll,
    Deallocate(Bytes),
    DeallocateAll,
    Setting(Bytes),
    BoundSetting(u16),
    Pin { pin: Pin, is_sure: bool },
    Unlock,
    Listen(Bytes),
    Unlisten(Option<Bytes>),
}

#[derive(Serialize, Deserialize, Clone, Copy)]
pub(crate) enum Pin {
    AdvisoryLock,
    Temporary,
    Cursor,
    Prepare,
    Load,
    Listen,
    Setting,
    FailedProbe,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) pins: Vec<Pin>,
    pub(crate) suspected: Vec<Pin>,
    /// Settings that it may have changed under its pin.
    pub(crate) names: Vec<Bytes>,
    pub(crate) are_settings_in_doubt: bool,
    pub(crate) has_reset: bool,
    pub(crate) is_server_listening: bool,
    /// Those that it listens to through its pool's hub.
    pub(crate) channels: Vec<Bytes>,
    /// Channels, and whole messages.
    pub(crate) backlog: Vec<(Bytes, Bytes)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub(crate) parameters: Vec<(String, Bytes)>,
    pub(crate) preset: Settings,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ServerSession {
    pub(crate) greeting: Greeting,
    pub(crate) applied: Settings,
    pub(crate) is_in_doubt: bool,
    pub(crate) settable: Vec<Bytes>,
    pub(crate) statements: ServerStatements,
}

/// A name of the pooler's is given by its number.
#[derive(Serialize, Deserialize)]
pub(crate) struct ServerStatements {
    /// Each with its name and its epoch, the one that was used longest ago first.
    pub(crate) held: Vec<(u64, Statement, u64)>,
    pub(crate) dead: Vec<u64>,
    pub(crate) stand_ins: Vec<Bytes>,
    pub(crate) last_name: u64,
    pub(crate) tenure: u64,
}
