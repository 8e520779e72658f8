//! From an admitted client to one that has had its greeting.

use std::sync::Arc;
use std::time::Duration;

use super::Worker;
use super::admission::login_timeout;
use super::client::Link;
use super::pace::Timeouts;
use super::pools::pool_in;
use crate::cancel::CancelKey;
use crate::census::Cause;
use crate::config::{Config, PoolMode};
use crate::console::PGBOUNCER_VERSION;
use crate::ids::{ConnId, PoolId};
use crate::pool::Event;
use crate::relay::{Greeting, Settings};
use crate::time::{Instant, earliest};
use crate::wire::{ErrorResponse, encode, sqlstate};

/// How long a login waits for a server to check its settings. After that its first query finds out: a full
/// pool must not keep clients from connecting.
const CHECK_PATIENCE: Duration = Duration::from_millis(250);

/// An admitted client that has not had AuthenticationOk yet.
pub(super) struct Ungreeted {
    pub(super) startup: Settings,
    pub(super) key: CancelKey,
    pub(super) deadline: Option<Instant>,
}

impl Worker {
    pub(super) fn await_greeting(&mut self, now: Instant, id: ConnId) {
        let client = self.conns.client(id);
        let (pool, deadline) =
            (client.pool, client.ungreeted.as_ref().and_then(|ungreeted| ungreeted.deadline));
        // In time for its error, however its looks fall.
        if deadline.is_some_and(|deadline| deadline - now <= 2 * CHECK_PATIENCE) {
            self.ask_holdup(now, pool);
        }
        self.arm(id, earliest(deadline, Some(now + CHECK_PATIENCE)));
    }

    pub(super) fn time_out_greeting(&mut self, now: Instant, id: ConnId) {
        let client = self.conns.client(id);
        let (pool, is_queued) = (client.pool, matches!(client.link, Link::Queued { .. }));
        if client.ungreeted.as_ref().and_then(|ungreeted| ungreeted.deadline).is_some_and(|end| end <= now) {
            let error = self.pool(pool).explain(now, login_timeout());
            self.dismiss(now, id, Cause::ClientLoginTimeout, &error);
        } else if !(is_queued && self.try_greet(now, id, true)) {
            self.await_greeting(now, id);
        }
    }

    /// Greets a client from what is known of its pool. Unless `unchecked` will do, its settings must be known
    /// to be good, and the server must not be a standby that may have been promoted.
    pub(super) fn try_greet(&mut self, now: Instant, id: ConnId, unchecked: bool) -> bool {
        let client = self.conns.client(id);
        let (pool, Some(ungreeted)) = (client.pool, &client.ungreeted) else { return false };
        let startup = ungreeted.startup.clone();
        let pool = self.pool(pool);
        let Some(greeting) = pool.greeting.clone().filter(|_| !pool.terms.route.is_private()) else {
            return false;
        };
        if greeting.is_of_standby() && !unchecked {
            return false;
        }
        let wanted = greeting.settings_for(&startup);
        let settings = match pool.checked_form_of(&wanted) {
            Some(checked) => checked,
            None if unchecked || !startup.need_checking(&greeting) => wanted,
            None => return false,
        };
        self.unlink(now, id);
        self.conns.client(id).relay.settings = settings;
        self.greet(now, id, &greeting);
        true
    }

    /// `fresh` is what a server has just confirmed.
    pub(super) fn notice_promotion(&mut self, pool: PoolId, fresh: Arc<Greeting>) {
        let cached = &mut self.pool(pool).greeting;
        if cached.as_ref().is_some_and(|cached| cached.is_of_standby()) && !fresh.is_of_standby() {
            *cached = Some(fresh.clone());
            self.report(pool, Event::Promoted(fresh));
        }
    }

    /// Lets new clients hear of the defaults that this server has changed since it had the greeting `old`.
    pub(super) fn notice_defaults(&mut self, server: ConnId, old: &Arc<Greeting>) {
        let backend = &self.conns.server(server).backend;
        let (pool, new) = (backend.pool, backend.session.settings.greeting().clone());
        if let Some(cached) = self.pool(pool).greeting.as_mut().filter(|_| !Arc::ptr_eq(old, &new)) {
            *cached = Arc::new(cached.with_changes(old, &new));
            let event = Event::Promoted(cached.clone());
            self.report(pool, event);
        }
    }

    pub(super) fn greet(&mut self, now: Instant, id: ConnId, greeting: &Greeting) {
        self.arm(id, None);
        let client = self.conns.client(id);
        let Ungreeted { key, startup, .. } = *client.ungreeted.take().expect("a client is greeted once");
        client.relay.fix_startup_values();
        startup.iter().for_each(|(name, _)| client.relay.note_choice(name));
        self.outbox.send(id, |out| {
            encode::authentication_ok(out);
            greeting.encode(&client.relay.settings, out);
            encode_pooler_parameters(&self.config, client.relay.mode(), out);
            encode_ending(&self.config, &key, out);
        });
        let serial = self.conns.live(id).birth.serial;
        let client = self.conns.client(id);
        let pool = pool_in(&mut self.pools, client.pool);
        pool.stats.logins += 1;
        client.greeted = now;
        client.timeouts = Timeouts::of(&self.config, &pool.terms.route, &client.visitor.user, (now, serial));
        self.note_idle(now, id);
        self.to_reread.push_back(id);
        if self.config.log_connections {
            self.log_client(id, format_args!("client connected"));
        }
    }
}

/// What a driver can learn of the pooler, under the names that PgBouncer gives it.
fn encode_pooler_parameters(config: &Config, mode: PoolMode, out: &mut Vec<u8>) {
    let mode = match mode {
        PoolMode::Session => "session",
        PoolMode::Transaction => "transaction",
        PoolMode::Statement => "statement",
    };
    let statements = config.max_prepared_statements.to_string();
    encode::parameter_status(out, "pgbouncer.version", PGBOUNCER_VERSION.as_bytes());
    encode::parameter_status(out, "pgbouncer.max_prepared_statements", statements.as_bytes());
    encode::parameter_status(out, "pgbouncer.pool_mode", mode.as_bytes());
}

/// What ends every greeting.
pub(super) fn encode_ending(config: &Config, key: &CancelKey, out: &mut Vec<u8>) {
    encode::backend_key_data(out, key.as_bytes());
    if !config.login_notify_message.is_empty() {
        ErrorResponse::new(sqlstate::SUCCESS, &config.login_notify_message).encode_notice(out);
    }
    encode::ready_and_idle(out);
}
