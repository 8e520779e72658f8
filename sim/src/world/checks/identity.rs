//! Promise 6, towards the database: whom the pooler logs in as, over what, and whose statements run there.

use std::time::Duration;

use pgshoal_core::config::{PoolMode, Purpose, SslMode};

use super::eras::Pool;
use super::{Client, Judge, Promise};
use crate::network::{Network, Side, WireId};
use crate::postgres::{SessionId, Settings, Tag};
use crate::scenario::is_followed;
use crate::trace::Party;
use crate::wire::PROTOCOL_3_2;

const OWN_NAME: &str = "pgshoal authentication";
const HUB_NAME: &str = "pgshoal listener";

impl Judge {
    /// A connection of the pooler's own has its name, and no setting of any client's.
    pub(super) fn pool_of_backend(&self, database: &str, user: &str, settings: &Settings) -> Option<usize> {
        if Some(settings) == Settings::defaults(user).with("application_name", "pgshoal monitor").as_ref() {
            let is_it = |pool: &Pool| {
                (&*self.scenario.databases[pool.database], &*pool.user, pool.purpose)
                    == (database, user, Purpose::Monitor)
            };
            return self.pools.iter().position(is_it);
        }
        let is_own = settings.get("application_name") == Some(OWN_NAME)
            && Some(settings) == Settings::defaults(user).with("application_name", OWN_NAME).as_ref();
        let as_hub = || {
            let encoding = settings.get("client_encoding")?;
            Settings::defaults(user).with("application_name", HUB_NAME)?.with("client_encoding", encoding)
        };
        let is_hub =
            settings.get("application_name") == Some(HUB_NAME) && Some(settings) == as_hub().as_ref();
        self.pools.iter().position(|pool| {
            (&*self.scenario.databases[pool.database], &*pool.user) == (database, user)
                && is_own == matches!(pool.purpose, Purpose::Lookups | Purpose::Proof)
                && is_hub == (pool.purpose == Purpose::Hub)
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
        if self.backends.get(&target).is_some_and(|backend| backend.address != net.dialled(wire).0) {
            let what = format_args!("a cancel went to another address than its backend's");
            self.accuse(now, Promise::Cancel, &[Party::Backend(target.0)], what);
        }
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

    /// At the greeting, which tells a client the mode that it keeps from then on.
    pub(super) fn judge_mode(&mut self, now: Duration, id: u32, name: &str) {
        let mode = match name {
            "session" => PoolMode::Session,
            "statement" => PoolMode::Statement,
            _ => PoolMode::Transaction,
        };
        let is_tracked = mode != PoolMode::Session && self.scenario.config.max_prepared_statements > 0;
        let follows = self.routes_of(id).flatten().any(|route| is_followed(route.session_state));
        let client = self.client(id);
        (client.mode, client.is_tracked) = (mode, is_tracked);
        client.is_followed = follows && mode != PoolMode::Session;
        let (is_babbling, own) = (client.is_babbling, client.replication.map(|_| PoolMode::Session));
        let port = self.scenario.port_of(id);
        let modes = self.eras_of(id).zip(self.routes_of(id)).filter_map(|(era, route)| {
            Some(own.or(era.config.ports.get(&port).and_then(|it| it.pool_mode)).unwrap_or(route?.pool_mode))
        });
        if !is_babbling && !modes.collect::<Vec<_>>().contains(&mode) {
            let what = format_args!("client {id} was greeted in {name} mode, which no configuration gave it");
            self.accuse(now, Promise::Identity, &[Party::Client(id)], what);
        }
    }

    fn names_of(&self, pool: usize) -> (String, String) {
        (self.pools[pool].user.clone(), self.scenario.databases[self.pools[pool].database].clone())
    }

    pub(super) fn judge_entitlement(&mut self, now: Duration, session: SessionId) {
        let backend = &self.backends[&session];
        if self.eras_since(backend.dialled_at).all(|era| era.routes[backend.pool].is_none()) {
            let (user, database) = self.names_of(backend.pool);
            self.unknown_login(now, session, &user, &database);
        }
    }

    pub(super) fn unknown_login(&mut self, now: Duration, session: SessionId, user: &str, database: &str) {
        let what =
            format_args!("the pooler logged in as {user} to {database}, which no client was entitled to");
        self.accuse(now, Promise::Identity, &[Party::Backend(session.0)], what);
    }

    pub(super) fn judge_identity(&mut self, now: Duration, session: SessionId, tag: Tag) {
        let Some(pool) = self.backends.get(&session).map(|backend| backend.pool) else { return };
        if !self.client(tag.client).login.is_admitted || !self.may_use(tag.client, pool) {
            let (user, database) = self.names_of(pool);
            let involved = [Party::Client(tag.client), Party::Backend(session.0)];
            self.accuse(now, Promise::Identity, &involved, format_args!("{tag} ran as {user} in {database}"));
        }
    }
}
