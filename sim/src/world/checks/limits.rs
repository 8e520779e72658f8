//! Promise 2: open connections never exceed a limit, and none is leaked.

use std::time::Duration;

use pgshoal_core::config::{PoolMode, Route};

use super::{Judge, Promise};
use crate::network::{Network, Side, WireId};
use crate::pooler::Census;
use crate::postgres::SessionId;
use crate::trace::Party;

/// What the pooler may prepare for itself on a server: one statement that sets a setting, and an empty one under
/// each of the clients' names.
const OWN_STATEMENTS: usize = 4;

/// A limit's name and size, and whether it covers a second pool along with the first.
pub(super) type Limit = (&'static str, u32, fn(&Route, &Route) -> bool);

pub(super) fn limits_of(pool: &Route) -> impl Iterator<Item = Limit> + use<> {
    let limits: [Limit; 3] = [
        ("pool_size", pool.pool_size, |a, b| {
            (&a.database, &a.user, a.variant.purpose) == (&b.database, &b.user, b.variant.purpose)
        }),
        ("max_db_connections", pool.max_db_connections, |a, b| a.database == b.database),
        ("max_user_connections", pool.max_user_connections, |a, b| a.user == b.user),
    ];
    limits.into_iter().filter(|&(_, max, _)| max > 0)
}

impl Judge {
    /// The promise leaves out a backend whose wire was reset, and one that outlives `server_close_timeout`.
    fn is_excused(&self, net: &Network, now: Duration, wire: WireId) -> bool {
        let facts = net.facts(wire);
        // The pooler may have begun to close while its last bytes could not be written.
        let closing_since = facts.shut_at.map(|shut| facts.blocked_until(shut).unwrap_or(shut));
        let timeout = self.at_least(self.scenario.config.server_close_timeout);
        facts.was_reset || closing_since.is_some_and(|since| now.saturating_sub(since) >= timeout)
    }

    pub(super) fn judge_server_limits(&mut self, net: &Network, now: Duration, newest: SessionId) {
        let pool = &self.pools[self.backends[&newest].pool];
        let exceeded = limits_of(pool).find_map(|(name, max, covers)| {
            let counted: Vec<_> = (self.backends.iter())
                .filter(|(_, backend)| {
                    covers(pool, &self.pools[backend.pool]) && !self.is_excused(net, now, backend.wire)
                })
                .map(|(session, _)| Party::Backend(session.0))
                .collect();
            (counted.len() > max as usize).then_some((name, max, counted))
        });
        if let Some((name, max, counted)) = exceeded {
            self.accuse(
                now,
                Promise::Limits,
                &counted,
                format_args!("{} backends under {name} = {max}", counted.len()),
            );
        }
    }

    /// `None` unless the pooler keeps track of the client's statements.
    pub(super) fn max_client_bytes(&self, id: u32) -> Option<usize> {
        self.clients[id as usize]
            .is_tracked
            .then_some(self.scenario.config.max_client_prepared_bytes as usize)
    }

    /// One statement is let in whatever its size.
    pub(super) fn judge_statement_limits(
        &mut self,
        now: Duration,
        session: SessionId,
        [named, templates, bytes]: [usize; 3],
    ) {
        let config = &self.scenario.config;
        let is_tracked = |backend: &super::Backend| {
            self.pools[backend.pool].pool_mode != PoolMode::Session && config.max_prepared_statements > 0
        };
        let max = config.max_prepared_statements as usize;
        let is_over = templates > max
            || named > max + OWN_STATEMENTS
            || (templates > 1 && bytes > config.max_server_prepared_bytes as usize);
        if is_over && self.backends.get(&session).is_some_and(is_tracked) {
            let what = format_args!(
                "a backend holds {named} statements, with {bytes} bytes in {templates} of its clients'"
            );
            let last_client = self.backends[&session].last_client.map(Party::Client);
            let involved: Vec<_> = last_client.into_iter().chain([Party::Backend(session.0)]).collect();
            self.accuse(now, Promise::Limits, &involved, what);
        }
    }

    pub(super) fn judge_client_limit(&mut self, net: &Network, now: Duration, newest: u32) {
        let max = self.scenario.config.max_client_conn as usize;
        if self.clients.len() <= max {
            return;
        }
        let is_inside = |client: &super::Client| {
            let facts = net.facts(client.wire);
            client.is_greeted
                && !client.has_left
                && facts.shut_at.is_none()
                && facts.blocked_until(now).is_none()
        };
        let inside = self.clients.iter().filter(|client| is_inside(client)).count();
        if inside > max {
            let involved = [Party::Client(newest)];
            self.accuse(
                now,
                Promise::Limits,
                &involved,
                format_args!("{inside} clients under max_client_conn = {max}"),
            );
        }
    }

    /// Whether enough others may have been inside to explain a refusal.
    pub(super) fn may_be_full(&self, net: &Network, refused: u32) -> bool {
        let since = self.clients[refused as usize].connected_at.saturating_sub(self.scenario.slack());
        // A client keeps its place, socket or none, until the requests before its Terminate have run.
        let has_work = |client: &super::Client| {
            let last = client.statements.iter().rfind(|statement| statement.asked_at.is_some());
            client.has_left_work && last.is_some_and(|last| last.finished_at.is_none_or(|end| end >= since))
        };
        let is_open =
            |client: &super::Client| net.facts(client.wire).shut_at.is_none_or(|shut| shut >= since);
        let inside = self.clients.iter().filter(|client| is_open(client) || has_work(client));
        inside.count() > self.scenario.config.max_client_conn as usize
    }

    pub(in crate::world) fn leak(
        &mut self,
        net: &Network,
        now: Duration,
        census: &Census,
        sockets: usize,
        backends: usize,
    ) {
        let Census { clients, permits, connections, is_finished, .. } = census;
        let state = if self.is_signalled && !is_finished { "has not shut down, and " } else { "" };
        let kept = (0..).zip(&self.clients).filter(|(_, client)| !net.is_closed(client.wire, Side::Pooler));
        let backends_left = self.backends.keys().map(|session| Party::Backend(session.0));
        let involved: Vec<_> = kept.map(|(id, _)| Party::Client(id)).chain(backends_left).collect();
        let what = format_args!(
            "with all clients gone the pooler {state}holds {clients} clients, {permits} permits, {connections} connections \
             and {sockets} sockets for {backends} backends"
        );
        self.accuse(now, Promise::Limits, &involved, what);
    }
}
