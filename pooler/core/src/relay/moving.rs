//! Taking a client's and a server's side of the relay to another process.

use super::read_only::ReadOnly;
use super::settings::ServerSettings;
use super::state::State;
use super::statements::{Interner, ServerStatements, Statements};
use super::watch::Watch;
use super::{Relay, ServerSession, Settings, Slot};
use crate::config::Config;
use crate::handover::records;

impl Relay {
    /// All that it knows is in its record: nothing is under way, and no refusal is half done.
    pub(crate) fn can_move(&self) -> bool {
        self.is_at_rest()
            && self.requests.is_between_messages()
            && !self.has_lost_begin
            && self.state.as_ref().is_none_or(|state| state.can_move())
    }

    /// It will keep the server that it has, whatever it sends next.
    pub(crate) fn is_tied(&self) -> bool {
        self.is_for_session() || self.state.as_ref().is_some_and(|state| state.is_settled_pin())
    }

    pub(crate) fn into_record(mut self) -> records::ClientSession {
        records::ClientSession {
            mode: self.mode.into(),
            session_state: self.session_state.into(),
            statements_follow: self.statements_follow,
            refuses_queries: self.refuses_queries,
            settings: self.settings.record(),
            startup: self.startup.record(),
            has_listened: self.listening,
            has_tainted: self.ledger.finish_checkout(),
            statements: self.statements.map(|statements| statements.into_record()),
            watched: self.watch.map_or(Vec::new(), |watch| watch.into_record()),
            state: self.state.map(|state| state.into_record()),
            read_only: match self.read_only {
                ReadOnly::Unasked => records::ReadOnly::Unasked,
                ReadOnly::InDoubt => records::ReadOnly::InDoubt,
                ReadOnly::Chosen => records::ReadOnly::Chosen,
            },
        }
    }

    /// It has a `slot` if it comes pinned to a server.
    pub(crate) fn restore(
        record: records::ClientSession,
        config: &Config,
        interner: &mut Interner,
        slot: Option<Slot>,
    ) -> Self {
        let settings = Settings::restore(&record.settings);
        let mut relay = Self::new(record.mode.into(), record.session_state.into(), settings, config);
        (relay.statements_follow, relay.refuses_queries) = (record.statements_follow, record.refuses_queries);
        (relay.startup, relay.listening) = (Settings::restore(&record.startup), record.has_listened);
        if relay.startup == relay.settings {
            relay.startup = relay.settings.clone();
        }
        if record.has_tainted {
            relay.ledger.taint();
        }
        let (dialect, statements) =
            (relay.settings.dialect(), record.statements.filter(|_| relay.statements_follow));
        relay.statements = statements.map(|record| Statements::restore(record, dialect, interner));
        relay.watch = Watch::restore(record.watched);
        relay.state = record.state.map(|record| State::restore(record, slot));
        relay.read_only = match record.read_only {
            records::ReadOnly::Unasked => ReadOnly::Unasked,
            records::ReadOnly::InDoubt => ReadOnly::InDoubt,
            records::ReadOnly::Chosen => ReadOnly::Chosen,
        };
        relay.tidy_state();
        relay
    }
}

impl ServerSession {
    pub(crate) fn into_record(self) -> records::ServerSession {
        self.settings.record(self.statements.into_record())
    }

    pub(crate) fn restore(record: records::ServerSession, interner: &mut Interner) -> Self {
        Self::new(ServerSettings::restore(&record), ServerStatements::restore(record.statements, interner))
    }
}
