//! Promise 2: open connections never exceed a limit, and none is leaked.

use std::time::Duration;

use pgshoal_core::config::{Address, Config, PoolMode};

use super::eras::Era;
use super::{Backend, Client, Judge, Promise};
use crate::network::{Network, Side, WireId};
use crate::pooler::Census;
use crate::postgres::{SessionId, Tag};
use crate::trace::Party;

/// What the pooler may prepare for itself on a server: one statement that sets a setting, and an empty one under
/// each of the clients' names.
const OWN_STATEMENTS: usize = 4;

/// On servers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Limit {
    Pool,
    Database,
    User,
    Server,
}

impl Limit {
    const ALL: [Self; 4] = [Self::Pool, Self::Database, Self::User, Self::Server];
    pub(super) const SHARED: [Self; 3] = [Self::Database, Self::User, Self::Server];

    fn name(self) -> &'static str {
        ["pool_size with its reserve", "max_db_connections", "max_user_connections", "max_server_connections"]
            [self as usize]
    }

    /// `None` if there is no limit, or no such pool.
    pub(super) fn size(self, era: &Era, pool: usize, server: &Address) -> Option<u32> {
        let route = era.routes[pool].as_ref()?;
        let size = match self {
            Self::Pool if route.pool_size == 0 => 0,
            Self::Pool => route.pool_size.saturating_add(route.reserve_pool_size),
            Self::Database => route.max_db_connections,
            Self::User => route.max_user_connections,
            Self::Server => {
                let capped =
                    era.config.databases.iter().filter(|(_, entry)| entry.max_server_connections > 0);
                let leads_there =
                    |name| era.config.route(name, "anybody").is_some_and(|it| it.addresses.contains(server));
                let own = capped
                    .filter(|(name, _)| leads_there(name))
                    .map(|(_, entry)| entry.max_server_connections);
                own.min().unwrap_or(era.config.max_server_connections)
            }
        };
        (size > 0).then_some(size)
    }
}

/// A limit on clients: its name, its size for a database and a user, and whether two clients share it.
type ClientLimit = (&'static str, fn(&Config, &str, &str) -> u32, fn(&Client, &Client) -> bool);

const CLIENT_LIMITS: [ClientLimit; 3] = [
    ("max_client_conn", |config, _, _| config.max_client_conn, |_, _| true),
    (
        "max_db_client_connections",
        |config, database, _| {
            let entry = config.databases.get(database).or(config.databases.get("*"));
            own_or(entry.map(|it| it.max_db_client_connections), config.max_db_client_connections)
        },
        |a, b| a.database == b.database,
    ),
    (
        "max_user_client_connections",
        |config, _, user| {
            let own = config.user_settings.get(user).map(|it| it.max_user_client_connections);
            own_or(own, config.max_user_client_connections)
        },
        |a, b| a.login.user == b.login.user,
    ),
];

/// The pooler has not begun to close it, even behind bytes that it cannot write.
pub(super) fn is_open(net: &Network, wire: WireId) -> bool {
    let facts = net.facts(wire);
    facts.shut_at.is_none() && facts.blocked_until(Duration::MAX).is_none()
}

fn own_or(own: Option<u32>, global: u32) -> u32 {
    own.into_iter().chain([global]).find(|&size| size > 0).unwrap_or(u32::MAX)
}

impl Judge {
    /// The promise leaves out a backend whose wire was reset, and one that outlives `server_close_timeout`.
    pub(super) fn is_excused(&self, net: &Network, now: Duration, wire: WireId) -> bool {
        let facts = net.facts(wire);
        // The pooler may have begun to close while its last bytes could not be written.
        let closing_since = facts.shut_at.map(|shut| facts.blocked_until(shut).unwrap_or(shut));
        let timeout = self.at_least(self.scenario.config.server_close_timeout);
        facts.was_reset || closing_since.is_some_and(|since| now.saturating_sub(since) >= timeout)
    }

    /// Whether a backend counts against that limit of a pool and a server.
    pub(super) fn shares(&self, limit: Limit, (pool, server): (usize, &Address), other: &Backend) -> bool {
        match limit {
            Limit::Pool => pool == other.pool,
            Limit::Database => self.pools[pool].database == self.pools[other.pool].database,
            Limit::User => self.pools[pool].user == self.pools[other.pool].user,
            Limit::Server => *server == other.server,
        }
    }

    /// Holds the backends that count to the largest size that each limit of `session` has had since then.
    fn count_backends(
        &mut self,
        now: Duration,
        session: SessionId,
        since: Duration,
        counts: impl Fn(&Self, &Backend) -> bool,
        when: &str,
    ) {
        let Some(Backend { pool, server, .. }) = self.backends.get(&session) else { return };
        let exceeded = Limit::ALL.into_iter().find_map(|limit| {
            let max = self
                .eras_since(since)
                .try_fold(0, |max, era| Some(limit.size(era, *pool, server)?.max(max)))?;
            let counted = (self.backends.iter())
                .filter(|(_, other)| self.shares(limit, (*pool, server), other) && counts(self, other))
                .filter(|(_, other)| limit == Limit::Server || !self.may_be_waived(now, other))
                .map(|(session, _)| Party::Backend(session.0));
            (counted.clone().count() > max as usize).then(|| (limit.name(), max, counted.collect::<Vec<_>>()))
        });
        if let Some((name, max, counted)) = exceeded {
            let what = format_args!("{} backends under {name} = {max}{when}", counted.len());
            self.accuse(now, Promise::Limits, &counted, what);
        }
    }

    pub(super) fn judge_server_limits(&mut self, net: &Network, now: Duration, newest: SessionId) {
        let since = self.decided_since(self.backends[&newest].dialled_at);
        self.count_backends(now, newest, since, |judge, it| !judge.is_excused(net, now, it.wire), "");
    }

    /// Above a limit that has been lowered, a server is closed when it is released, and not handed out.
    pub(super) fn judge_excess(&mut self, net: &Network, now: Duration, session: SessionId, tag: Tag) {
        if self.eras.len() > 1 && !self.is_disturbed {
            let since = self.clients[tag.client as usize].custody.free_at;
            self.count_backends(
                now,
                session,
                since,
                |_, it| is_open(net, it.wire),
                ", and one was handed out",
            );
        }
    }

    /// With all clients gone.
    pub(in crate::world) fn judge_leftovers(&mut self, net: &Network, now: Duration) {
        for session in self.backends.keys().copied().collect::<Vec<_>>() {
            let is_idle = |_: &Self, it: &Backend| is_open(net, it.wire) && it.idle_since.is_some();
            self.count_backends(now, session, now, is_idle, ", all idle");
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
        let is_tracked = |backend: &Backend| {
            let mut routes = self.eras.iter().filter_map(|era| era.routes[backend.pool].as_ref());
            let mut ports = self.eras.iter().flat_map(|era| era.config.ports.values());
            routes.all(|route| route.pool_mode != PoolMode::Session)
                && ports.all(|port| port.pool_mode != Some(PoolMode::Session))
                && config.max_prepared_statements > 0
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

    pub(super) fn is_inside(&self, net: &Network, id: u32) -> bool {
        let client = &self.clients[id as usize];
        client.greeted_at.is_some() && !client.has_left && is_open(net, client.wire)
    }

    /// One for each era since the client came.
    fn sizes_for(&self, id: u32, (_, size, _): ClientLimit) -> impl Iterator<Item = usize> {
        let client = &self.clients[id as usize];
        let database = client.database.map_or("", |index| &self.scenario.databases[index]);
        self.eras_of(id).map(move |era| size(&era.config, database, &client.login.user) as usize)
    }

    pub(super) fn judge_client_limits(&mut self, net: &Network, now: Duration, newest: u32) {
        for limit @ (name, _, shares) in CLIENT_LIMITS {
            let Some(max) = self.sizes_for(newest, limit).max().filter(|&max| self.clients.len() > max)
            else {
                continue;
            };
            let counts = |&id: &u32| {
                self.is_inside(net, id) && shares(&self.clients[newest as usize], &self.clients[id as usize])
            };
            let inside = (0..self.next_client()).filter(counts).count();
            if inside > max {
                let what = format_args!("{inside} clients under {name} = {max}");
                self.accuse(now, Promise::Limits, &[Party::Client(newest)], what);
            }
        }
    }

    /// Whether enough others may have been inside to explain a refusal with this text.
    pub(super) fn may_be_full(&self, net: &Network, refused: u32, text: &str) -> bool {
        let Some(limit @ (.., shares)) = CLIENT_LIMITS.into_iter().find(|(name, ..)| text.contains(name))
        else {
            return false;
        };
        let since = self.clients[refused as usize].connected_at.saturating_sub(self.scenario.slack());
        let inside = self.clients.iter().filter(|client| self.was_present(net, client, since));
        let inside = inside.filter(|client| shares(&self.clients[refused as usize], client)).count();
        self.sizes_for(refused, limit).any(|max| inside > max)
    }

    /// A client keeps its place, socket or none, until the requests before its Terminate have run.
    pub(super) fn was_present(&self, net: &Network, client: &Client, since: Duration) -> bool {
        let last = || client.statements.iter().rfind(|statement| statement.asked_at.is_some());
        net.facts(client.wire).shut_at.is_none_or(|shut| shut >= since)
            || (client.has_left_work
                && last().is_some_and(|it| it.finished_at.is_none_or(|end| end >= since)))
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
        let state = if census.elders > 0 { "has an older process that has not ended, and " } else { state };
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
