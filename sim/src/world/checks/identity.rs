//! Promise 6: a client acts only as the user it proved to be.

use std::time::Duration;

use super::{Judge, Promise};
use crate::postgres::{SessionId, Tag};
use crate::trace::Party;
use crate::wire::Message;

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
