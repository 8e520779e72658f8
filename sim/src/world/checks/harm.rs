//! Promise 7: one connection's input harms only that connection: no panic, no unbounded memory, and without
//! faults no disconnection that the client did not bring on itself.

use std::time::Duration;

use pgshoal_core::config::PoolMode;

use super::{Judge, Promise};
use crate::network::Network;
use crate::trace::Party;
use crate::wire::Message;

/// What the pooler may hold for one connection, on top of three windows: the read that passed its limit, and
/// what is in the kernel when a peer hangs up.
const BUFFER_ALLOWANCE: usize = 40 * 1024;

impl Judge {
    pub(in crate::world) fn pooler_panicked(&mut self, now: Duration, message: &str) {
        self.accuse(now, Promise::Containment, &[], format_args!("{message}"));
    }

    pub(in crate::world) fn pooler_buffers(&mut self, now: Duration, bytes: usize) {
        if bytes > BUFFER_ALLOWANCE + 3 * self.scenario.network.window {
            self.accuse(
                now,
                Promise::Containment,
                &[],
                format_args!("the pooler buffered {bytes} bytes for one connection"),
            );
        }
    }

    pub(super) fn judge_dismissal(&mut self, net: &Network, now: Duration, id: u32, message: Message<'_>) {
        let (code, text) = (message.sqlstate().unwrap_or_default(), message.field(b'M').unwrap_or_default());
        if std::mem::replace(&mut self.client(id).was_told_why, true) {
            self.accuse(
                now,
                Promise::Replies,
                &[Party::Client(id)],
                format_args!("client {id} got a second FATAL error"),
            );
        }
        let (client, config) = (&self.clients[id as usize], &self.scenario.config);
        let oldest = client.awaited.front().map_or(client.connected_at, |awaited| awaited.asked_at);
        let waited = now - if client.spare_readies > 0 { client.spare_since } else { oldest };
        let has_passed =
            |timeout: Option<Duration>| timeout.is_some_and(|timeout| waited >= self.at_least(timeout));
        let is_deserved = match (code, text) {
            (_, "query_wait_timeout") => has_passed(config.query_wait_timeout),
            (_, "client_login_timeout") => has_passed(config.client_login_timeout) && !client.is_greeted,
            ("53300", _) => self.may_be_full(net, id),
            ("28000", "not allowed") => client.pool.is_none(),
            ("28P01" | "28000", _) => self.may_be_refused(id),
            ("08006", _) => self.may_go_unchecked(id, has_passed(config.server_connect_timeout)),
            ("57014", _) => client.has_begun_block && client.cancels.any,
            ("3D000", _) => client.pool.is_none(),
            ("22023", _) => client.state.startup.is_none(),
            ("0A000", _) => {
                client.has_begun_block
                    && client.pool.is_some_and(|pool| self.pools[pool].pool_mode == PoolMode::Statement)
            }
            _ => false,
        };
        if !is_deserved && !self.may_be_closed(id) {
            self.accuse(
                now,
                Promise::Containment,
                &[Party::Client(id)],
                format_args!("client {id} was dismissed without cause: {code} {text}"),
            );
        }
    }

    fn may_be_closed(&self, id: u32) -> bool {
        let client = &self.clients[id as usize];
        self.is_disturbed || self.is_signalled || client.is_babbling || client.login.is_suspect()
    }

    pub(in crate::world) fn client_lost_connection(&mut self, now: Duration, id: u32) {
        self.trace.note(now, Party::Pooler, Party::Client(id), || "the connection ends".into());
        self.end_wait(now, id, false);
        let may_be_closed = self.may_be_closed(id);
        let client = self.client(id);
        // A client that says goodbye and stays to listen hears all its replies first.
        let is_explained = client.was_told_why || (client.has_left && client.awaited.is_empty());
        client.has_left = true;
        if !is_explained && !may_be_closed {
            self.accuse(
                now,
                Promise::Containment,
                &[Party::Client(id)],
                format_args!("client {id} lost its connection without a word"),
            );
        }
    }
}
