//! Promises 2 and 5, for what pins a client: pins stay under their limit, and none is refused without cause.

use std::time::Duration;

use pgshoal_core::config::{PoolMode, SessionState};

use super::{Backend, Client, Judge, Promise};
use crate::network::Network;
use crate::postgres::{GUEST, Holding, Holdings, Naming, SessionId, Statement, Tag};
use crate::trace::Party;
use crate::wire::Message;

/// What a client has asked for that may pin it.
#[derive(Default)]
pub(super) struct Claims {
    any: bool,
    /// It may be pinned with nothing to show for it: a setting has no known name, or a probe has failed.
    may_stick: bool,
    /// It may have been pinned without asking, and so past the limit.
    may_be_forced: bool,
}

impl Claims {
    pub(super) fn allow(&mut self, statement: &Statement) {
        let (sticks, is_forced) = match statement {
            Statement::Set { value, .. } | Statement::SetConfig { value, .. } if value == GUEST => {
                (true, true)
            }
            Statement::SetConfig { naming: Naming::Computed, is_local: false, .. } => (true, false),
            Statement::Listen { .. } | Statement::LockInBlock => (false, true),
            Statement::Acquire(_) => (false, false),
            _ => return,
        };
        self.any = true;
        self.may_stick |= sticks;
        self.may_be_forced |= is_forced;
    }
}

fn would_pin(statement: &Statement) -> bool {
    matches!(
        statement,
        Statement::Acquire(_)
            | Statement::Listen { .. }
            | Statement::SetConfig { naming: Naming::Computed, is_local: false, .. }
    )
}

impl Client {
    /// As of the replies that it has heard.
    pub(super) fn may_be_pinned(&self) -> bool {
        self.is_followed && (self.claims.may_stick || !self.state.holdings().is_empty())
    }

    pub(super) fn may_have_been_pinned(&self) -> bool {
        self.is_followed && self.claims.any
    }
}

impl Judge {
    /// It is rightly kept from other clients.
    pub(super) fn is_pinned(&self, backend: &Backend) -> bool {
        backend.last_client.is_some_and(|id| {
            let client = &self.clients[id as usize];
            client.is_followed
                && !client.has_left
                && (client.claims.may_stick || !backend.holdings.is_empty())
        })
    }

    /// Its client has left it pinned, and `DISCARD ALL` would not unload a library, or would undo `connect_query`.
    pub(super) fn may_be_past_cleaning(&self, backend: &Backend) -> bool {
        let has_query = self.era().routes[backend.pool].as_ref().is_some_and(|it| it.connect_query.is_some());
        backend.last_client.map(|id| &self.clients[id as usize]).is_some_and(|client| {
            client.has_left
                && client.may_have_been_pinned()
                && (has_query || client.state.holdings().has_library)
        })
    }

    pub(super) fn judge_holdings(&mut self, net: &Network, now: Duration, session: SessionId, new: Holdings) {
        let Some(backend) = self.backends.get_mut(&session) else { return };
        let old = std::mem::replace(&mut backend.holdings, new);
        let is_asked_for = |id: u32| {
            let client = &self.clients[id as usize];
            client.is_followed && !client.claims.may_be_forced && !client.is_babbling
        };
        let backend = &self.backends[&session];
        let Some(id) = backend.last_client.filter(|&id| old.is_empty() && is_asked_for(id)) else { return };
        let involved = [Party::Client(id), Party::Backend(session.0)];
        if self.routes_of(id).flatten().all(|route| route.session_state == SessionState::Strict) {
            let what = format_args!("client {id} got {new:?} under session_state = strict");
            return self.accuse(now, Promise::Isolation, &involved, what);
        }
        let limit_in = |era: &super::eras::Era| Some(era.routes[backend.pool].as_ref()?.max_pins);
        let limits = self.eras_since(self.clients[id as usize].custody.free_at).map(limit_in);
        let max = limits.map(|max| max.filter(|&max| max > 0).unwrap_or(u32::MAX)).max().unwrap_or(u32::MAX);
        let counts = |other: &&Backend| {
            other.pool == backend.pool
                && !other.holdings.is_empty()
                && !self.is_condemned(other, Duration::MAX)
                && other.last_client.is_some_and(|id| is_asked_for(id) && self.is_inside(net, id))
        };
        let holders =
            self.backends.values().filter(counts).filter_map(|it| it.last_client).map(Party::Client);
        let pinned = holders.clone().count();
        if pinned > max as usize {
            let involved: Vec<_> = holders.chain(involved).collect();
            let what = format_args!("{pinned} backends are pinned under max_pinned_connections = {max}");
            self.accuse(now, Promise::Limits, &involved, what);
        }
    }

    /// Whether this is the pooler's refusal to pin the client for its first request, and is deserved.
    pub(super) fn is_due_refusal(&self, net: &Network, id: u32, error: Message<'_>) -> bool {
        let client = &self.clients[id as usize];
        let Some(awaited) = client.awaited.front().filter(|_| client.mode != PoolMode::Session) else {
            return false;
        };
        let mut routes = self.routes_of(id).flatten();
        let is_deserved = match (error.sqlstate(), error.field(b'M').unwrap_or_default()) {
            (Some("0A000"), text) if text.contains("session_state = strict") => {
                routes.any(|route| route.session_state == SessionState::Strict)
            }
            (Some("53400"), text) if text.contains("max_pinned_connections") => {
                let since = awaited.asked_at.saturating_sub(self.scenario.slack());
                let rivals = (0..).zip(&self.clients).filter(|&(other, rival)| {
                    other != id && rival.may_have_been_pinned() && self.was_present(net, rival, since)
                });
                let rivals = rivals.count();
                routes.any(|route| (1..=rivals).contains(&(route.max_pins as usize)))
            }
            _ => false,
        };
        is_deserved && awaited.unanswered().any(would_pin)
    }

    /// Before a statement starts. Its client's replies are held to more, but it may never hear them.
    pub(super) fn judge_foreign_holdings(&mut self, now: Duration, session: SessionId, tag: Tag) {
        let holdings = self.backends.get(&session).map(|backend| backend.holdings).unwrap_or_default();
        self.statement(tag).into_iter().for_each(|statement| statement.ran_with = holdings);
        let state = &self.clients[tag.client as usize].state;
        if let Some(foreign) = Holding::ALL.into_iter().find(|&it| holdings.has(it) && state.is_foreign(it)) {
            let what = format_args!("{tag} ran with {foreign:?}, which its client never asked for");
            self.accuse(
                now,
                Promise::Isolation,
                &[Party::Client(tag.client), Party::Backend(session.0)],
                what,
            );
        }
    }
}
