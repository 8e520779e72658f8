//! Promise 5, for where a server leads: after a reload, `RECONNECT` or a change in DNS, no new checkout gets an
//! old one.

use std::net::IpAddr;
use std::time::Duration;

use pgshoal_core::config::{PoolMode, Purpose, Route};

use super::orders::Kind;
use super::{Backend, Client, Judge, Promise};
use crate::postgres::{SessionId, Statement, Tag};
use crate::scenario::hosts;
use crate::trace::Party;
use crate::world::script::{Form, Part, Request};

/// A name in use is looked up this often under every `dns_max_ttl` of a run. Where each connect looks it up too,
/// the timer may pass it over once.
const REFRESH: Duration = Duration::from_millis(100);

/// What shows that a client holds no server.
pub(super) struct Custody {
    /// Its present or next checkout began no earlier.
    pub(super) free_at: Duration,
    /// It has done something after which a server may stay with it between transactions.
    may_be_pinned: bool,
}

impl Custody {
    pub(super) fn new(now: Duration) -> Self {
        Self { free_at: now, may_be_pinned: false }
    }
}

impl Client {
    pub(super) fn follow_custody(&mut self, now: Duration, request: &Request) {
        let is_between = self.awaited.is_empty() && self.status == b'I' && self.mode != PoolMode::Session;
        if is_between && !self.custody.may_be_pinned && !self.may_be_pinned() && !self.is_babbling {
            self.custody.free_at = now;
        }
        self.custody.may_be_pinned |= request.parts.iter().filter_map(Part::statement).any(|it| match it {
            Statement::Listen { .. } | Statement::CopyIn | Statement::CopyInFailingEarly => true,
            Statement::RuntimeError => request.form == Form::Batch,
            _ => false,
        });
    }
}

impl Judge {
    pub(in crate::world) fn name_moved(&mut self, now: Duration, addresses: &[IpAddr]) {
        self.trace.note(now, Party::Faults, Party::Faults, || format!("DNS now says {addresses:?}"));
        self.last_move = Some((now, addresses.to_vec()));
    }

    /// By an order that was confirmed before `time`.
    pub(super) fn is_condemned(&self, backend: &Backend, time: Duration) -> bool {
        let pool = &self.pools[backend.pool];
        self.measures(Kind::Recycle, Some(pool.database))
            .filter(|measure| pool.purpose == Purpose::Clients || !measure.spares_own)
            .filter(|measure| pool.purpose != Purpose::Monitor || !measure.spares_monitors)
            .any(|measure| backend.dialled_at < measure.ordered_at && measure.confirmed_at < time)
    }

    /// The earliest time at which the pooler may have decided on a connect that it made then.
    pub(super) fn decided_since(&self, dialled_at: Duration) -> Duration {
        let timeout = self.scenario.config.server_connect_timeout.unwrap_or(dialled_at);
        let spent = if self.is_disturbed { timeout * 10 / 9 } else { 15 * self.scenario.slack() };
        dialled_at.saturating_sub(spent)
    }

    /// A connect that is under way when its target changes is called off.
    pub(super) fn judge_target(&mut self, now: Duration, session: SessionId) {
        let Backend { pool, dialled_at, ref server, .. } = self.backends[&session];
        let routes = self.eras_since(dialled_at).filter_map(|era| era.routes[pool].as_ref());
        if routes.flat_map(|route| &route.addresses).all(|address| address != server) {
            let (backend, server) = (Party::Backend(session.0), server.clone());
            let what = format_args!("{backend} was opened on {server}, where its pool did not lead");
            self.accuse(now, Promise::Isolation, &[backend], what);
        }
    }

    pub(super) fn judge_freshness(&mut self, now: Duration, session: SessionId, tag: Tag) {
        let Some(backend) = self.backends.get(&session) else { return };
        let client = &self.clients[tag.client as usize];
        let refresh = if self.scenario.config.dns_max_ttl.is_zero() { 2 * REFRESH } else { REFRESH };
        let has_strayed = |(moved_at, addresses): &(Duration, Vec<IpAddr>)| {
            client.custody.free_at > backend.logged_in_at.max(*moved_at) + refresh + 5 * self.scenario.slack()
                && hosts::resolved(&backend.address).is_some_and(|address| !addresses.contains(&address))
        };
        let wants_query =
            |route: &Option<Route>| route.as_ref().is_some_and(|route| route.connect_query.is_some());
        let how = if self.is_condemned(backend, client.custody.free_at) {
            "a reload or RECONNECT had done away with"
        } else if !self.is_disturbed && self.last_move.as_ref().is_some_and(has_strayed) {
            "is at an address that its name has lost"
        } else if !backend.has_run_own_statement
            && client.replication.is_none()
            && self.eras_since(backend.dialled_at).all(|era| wants_query(&era.routes[backend.pool]))
        {
            "has not run connect_query"
        } else {
            return;
        };
        let involved = [Party::Client(tag.client), Party::Backend(session.0)];
        self.accuse(now, Promise::Isolation, &involved, format_args!("{tag} got a server that {how}"));
    }
}
