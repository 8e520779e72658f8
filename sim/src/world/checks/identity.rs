//! Promise 6, towards the database: whom the pooler logs in as, over what, and whose statements run there.

use std::time::Duration;

use pgshoal_core::config::{Purpose, Route, SslMode, Variant};

use super::{Client, Judge, Promise};
use crate::entrance::{LOOKOUT, STRANGER};
use crate::network::{Network, Side, WireId};
use crate::postgres::{SessionId, Settings, Tag};
use crate::scenario::Scenario;
use crate::trace::Party;
use crate::wire::PROTOCOL_3_2;

const OWN_NAME: &str = "pgshoal authentication";
const LOOKUP_CONNECTIONS: u32 = 2;

/// Those in which the pooler may look users up, and prove passwords.
pub(super) fn own_pools(Scenario { entrance, config, databases, users, .. }: &Scenario) -> Vec<Route> {
    let lookout = entrance.looks_up().then_some((LOOKOUT, Purpose::Lookups, LOOKUP_CONNECTIONS));
    let claimed = users.iter().map(String::as_str).chain([STRANGER]).filter(|_| entrance.passes_through());
    let logins = claimed.map(|user| (user, Purpose::Proof, 0)).chain(lookout);
    let pools_of = |(user, purpose, pool_size): (&str, _, _)| {
        let own = |route| Route {
            user: user.into(),
            pool_size,
            variant: Variant { purpose, ..Variant::default() },
            ..route
        };
        databases.iter().filter_map(|database| config.route(database, user)).map(own).collect::<Vec<_>>()
    };
    logins.flat_map(pools_of).collect()
}

impl Judge {
    /// The pool that a login is entitled to: that of the entry's user, or else its own.
    pub(super) fn pool_for(&self, database: &str, user: &str) -> Option<usize> {
        let entries = &self.scenario.config.databases;
        let user = entries.get(database).or(entries.get("*"))?.user.as_deref().unwrap_or(user);
        self.pools.iter().position(|pool| {
            (&*pool.database, &*pool.user, pool.variant.purpose) == (database, user, Purpose::Clients)
        })
    }

    /// A connection of the pooler's own has its name, and no setting of any client's.
    pub(super) fn pool_of_backend(&self, database: &str, user: &str, settings: &Settings) -> Option<usize> {
        let is_own = settings.get("application_name") == Some(OWN_NAME)
            && Some(settings) == Settings::defaults(user).with("application_name", OWN_NAME).as_ref();
        self.pools.iter().position(|pool| {
            (&*pool.database, &*pool.user) == (database, user)
                && is_own == (pool.variant.purpose != Purpose::Clients)
        })
    }

    pub(super) fn judge_cleartext(&mut self, now: Duration, session: SessionId) {
        if self.scenario.config.server_tls_sslmode >= SslMode::Require {
            let what = format_args!("the pooler spoke to the database in the clear, where TLS is required");
            self.accuse(now, Promise::Identity, &[Party::Backend(session.0)], what);
        }
    }

    pub(super) fn judge_cancel_channel(
        &mut self,
        net: &Network,
        now: Duration,
        wire: WireId,
        target: SessionId,
    ) {
        let is_secret =
            self.backends.get(&target).is_some_and(|backend| net.is_encrypted(backend.wire, Side::Far));
        if is_secret && !net.is_encrypted(wire, Side::Far) {
            let what = format_args!("a cancel key that came over TLS went back in the clear");
            self.accuse(now, Promise::Identity, &[Party::Backend(target.0)], what);
        }
    }

    /// At BackendKeyData.
    pub(super) fn judge_protocol(&mut self, now: Duration, id: u32, key: &[u8]) {
        let Client { version, negotiated, is_babbling, .. } = *self.client(id);
        let has_right_key = if version >= PROTOCOL_3_2 { key.len() > 8 } else { key.len() == 8 };
        if !is_babbling && (negotiated != (version > PROTOCOL_3_2).then_some(PROTOCOL_3_2) || !has_right_key)
        {
            let (minor, bytes) = (version & 0xffff, key.len());
            let what = format_args!(
                "client {id} asked for protocol 3.{minor}, and got {negotiated:x?} and a key of {bytes} bytes"
            );
            self.accuse(now, Promise::Replies, &[Party::Client(id)], what);
        }
    }

    pub(super) fn unknown_login(&mut self, now: Duration, session: SessionId, user: &str, database: &str) {
        let what =
            format_args!("the pooler logged in as {user} to {database}, which no client was entitled to");
        self.accuse(now, Promise::Identity, &[Party::Backend(session.0)], what);
    }

    pub(super) fn judge_identity(&mut self, now: Duration, session: SessionId, tag: Tag) {
        let Some(pool) = self.backends.get(&session).map(|backend| backend.pool) else { return };
        let client = self.client(tag.client);
        if !client.login.is_admitted || client.pool != Some(pool) {
            let (user, database) = (self.pools[pool].user.clone(), self.pools[pool].database.clone());
            let involved = [Party::Client(tag.client), Party::Backend(session.0)];
            self.accuse(now, Promise::Identity, &involved, format_args!("{tag} ran as {user} in {database}"));
        }
    }
}
