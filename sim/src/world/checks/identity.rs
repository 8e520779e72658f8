//! Promise 6: a client acts only as the user it proved to be.

use std::time::Duration;

use super::{Client, Judge, Promise};
use crate::postgres::{SessionId, Tag};
use crate::trace::Party;
use crate::wire::{Message, PROTOCOL_3_2};

impl Judge {
    /// The pool that a login is entitled to: that of the entry's user, or else its own.
    pub(super) fn pool_for(&self, database: &str, user: &str) -> Option<usize> {
        let entries = &self.scenario.config.databases;
        let user = entries.get(database).or(entries.get("*"))?.user.as_deref().unwrap_or(user);
        self.pools.iter().position(|pool| (&*pool.database, &*pool.user) == (database, user))
    }

    pub(super) fn judge_authentication(&mut self, now: Duration, id: u32, message: Message<'_>) {
        if matches!(message.authentication(), Some((0, _))) && !self.client(id).is_proved {
            self.accuse(
                now,
                Promise::Identity,
                &[Party::Client(id)],
                format_args!("client {id} was let in without the password"),
            );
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
        if !client.is_proved || client.pool != Some(pool) {
            let (user, database) = (self.pools[pool].user.clone(), self.pools[pool].database.clone());
            let involved = [Party::Client(tag.client), Party::Backend(session.0)];
            self.accuse(now, Promise::Identity, &involved, format_args!("{tag} ran as {user} in {database}"));
        }
    }
}
