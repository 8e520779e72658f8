//! Promise 7: one connection's input harms only that connection: no panic, no unbounded memory, and without
//! faults no disconnection that the client did not bring on itself.

use std::time::Duration;

use pgshoal_core::config::PoolMode;

use super::orders::Kind;
use super::statistics::Counts;
use super::timeouts::Timeout;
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
        let is_greeted = self.client(id).greeted_at.is_some();
        self.has_dismissed |= is_greeted;
        self.counts_of(id).filter(|_| !is_greeted).into_iter().for_each(Counts::refused);
        self.judge_loss(now, id, message);
        let is_due = self.is_due_parting(now, id, text);
        let client = &self.clients[id as usize];
        let is_deserved = match is_due.or_else(|| self.is_operators_doing(now, id, code, text)) {
            Some(is_deserved) => is_deserved || client.is_babbling || client.login.is_suspect(),
            None => self.has_cause(net, now, id, (code, text)) || self.may_be_closed(id),
        };
        if !is_deserved {
            self.accuse(
                now,
                Promise::Containment,
                &[Party::Client(id)],
                format_args!("client {id} was dismissed without cause: {code} {text}"),
            );
        }
    }

    /// `None` unless it is a timeout of the client's or the result of an order, neither of which a fault excuses.
    fn is_operators_doing(&self, now: Duration, id: u32, code: &str, text: &str) -> Option<bool> {
        let client = &self.clients[id as usize];
        if let Some(timeout) = Timeout::ALL.into_iter().find(|timeout| timeout.text() == text) {
            return Some(self.has_timed_out(now, id, timeout));
        }
        let is_between = client.status == b'I';
        Some(match code {
            // A backend that is terminated says the same.
            "57P01" if text.ends_with("administrator command") => self.may_be_killed(id) || self.is_disturbed,
            "57P01" | "57P03" if text.contains("a reload has") => {
                (self.may_be_displaced(id) || self.may_be_retargeted(id)) && is_between
            }
            "57P01" if text.contains("server_fast_close") => {
                self.scenario.config.server_fast_close
                    && (client.mode == PoolMode::Session || client.may_have_been_pinned())
                    && is_between
                    && self.may_be_recycled(id)
            }
            "57P03" if text.ends_with("is disabled") => self.may_be_under(id, Kind::Disable),
            _ => return None,
        })
    }

    fn has_cause(&self, net: &Network, now: Duration, id: u32, (code, text): (&str, &str)) -> bool {
        let (client, config) = (&self.clients[id as usize], &self.scenario.config);
        let waited = now - client.owed_since().unwrap_or(client.connected_at);
        let has_passed =
            |timeout: Option<Duration>| timeout.is_some_and(|timeout| waited >= self.at_least(timeout));
        match (code, text) {
            (_, "query_wait_timeout") => {
                self.routes_of(id).flatten().any(|route| has_passed(route.query_wait_timeout))
            }
            (_, "client_login_timeout") => {
                has_passed(config.client_login_timeout) && client.greeted_at.is_none()
            }
            (_, _) if text.ends_with("notifications may have been lost") => self.may_lose_hub(id),
            ("53300", _) => self.may_be_full(net, id, text),
            ("28000", "not allowed") => client.database.is_none(),
            ("28P01" | "28000", _) => self.may_be_refused(id),
            ("08006", _) => self.may_go_unchecked(id, has_passed(config.server_connect_timeout)),
            ("57014", _) => client.has_begun_block && client.cancels.any,
            ("3D000", _) => self.may_lack_server(id),
            ("22023", _) => client.state.startup.is_none(),
            ("0A000", _) => client.has_begun_block && client.mode == PoolMode::Statement,
            _ => false,
        }
    }

    /// By an order, by DNS, or by a monitor.
    pub(super) fn may_be_recycled(&self, id: u32) -> bool {
        self.may_be_under(id, Kind::Recycle) || self.last_move.is_some() || self.scenario.failover.is_some()
    }

    pub(super) fn may_be_killed(&self, id: u32) -> bool {
        self.clients[id as usize].may_be_killed || self.may_be_under(id, Kind::Kill)
    }

    fn may_be_closed(&self, id: u32) -> bool {
        let client = &self.clients[id as usize];
        self.is_disturbed || self.is_signalled || client.is_babbling || client.login.is_suspect()
    }

    pub(in crate::world) fn client_lost_connection(&mut self, now: Duration, id: u32) {
        self.trace.note(now, Party::Pooler, Party::Client(id), || "the connection ends".into());
        self.end_wait(now, id, false);
        self.judge_silent_loss(now, id);
        // No error can be sent into the middle of a reply, or right behind a server's.
        let is_cut_short = self.clients[id as usize].owed_since().is_some()
            && Timeout::ALL.into_iter().any(|timeout| self.has_timed_out(now, id, timeout));
        let may_be_closed = self.may_be_closed(id) || self.may_be_killed(id) || is_cut_short;
        self.end_pin(now, id);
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
