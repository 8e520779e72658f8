//! Promise 7, for `client_lifetime` and a shutdown's turns: a client goes between transactions, not early and not
//! never, and nothing that it sent behind its last reply runs.

use std::time::Duration;

use pgshoal_core::Shutdown;

use super::{Judge, Promise};
use crate::postgres::Tag;
use crate::trace::Party;

impl Judge {
    /// `None` if the error is about something else. No fault excuses it.
    pub(super) fn is_due_parting(&mut self, now: Duration, id: u32, text: &str) -> Option<bool> {
        let (client, config) = (&self.clients[id as usize], &self.scenario.config);
        let has_drained_for = |span: Option<Duration>| {
            let (Some((at, mode)), Some(span)) = (self.signal, span) else { return false };
            let delay = if mode == Shutdown::WaitForClients { config.shutdown_delay } else { Duration::ZERO };
            now - at >= self.at_least(delay + span)
        };
        let is_due = match text.strip_prefix("terminating connection because ")? {
            "shutdown_timeout has passed" => return Some(has_drained_for(config.shutdown_timeout)),
            "the pooler is shutting down" if matches!(self.signal, Some((_, Shutdown::WaitForClients))) => {
                has_drained_for(config.shutdown_timeout.map(|_| Duration::ZERO))
            }
            "it has reached client_lifetime" => {
                let least = self.eras_of(id).filter_map(|era| era.config.client_lifetime).min();
                client.replication.is_none()
                    && least.is_some_and(|least| now - client.connected_at >= self.at_least(least * 9 / 10))
            }
            _ => return None,
        };
        let unanswered = || client.awaited.iter().flat_map(|awaited| awaited.request.numbers());
        let is_between = client.status == b'I'
            && !unanswered().any(|number| client.statements[number as usize].has_started);
        self.client(id).has_parted = true;
        Some(is_due && is_between)
    }

    pub(super) fn judge_overstay(&mut self, now: Duration, tag: Tag) {
        let (client, config) = (&self.clients[tag.client as usize], &self.scenario.config);
        let lasts = |span| self.scenario.drift.world_span(span);
        let is_past = |end: Duration| client.custody.free_at > end + 2 * self.scenario.slack();
        let has_outlived = client.greeted_at.is_some_and(|greeted| {
            self.eras_of(tag.client)
                .all(|era| era.config.client_lifetime.is_some_and(|it| is_past(greeted + lasts(it))))
        });
        let has_missed_turn = (self.signal.zip(config.shutdown_timeout))
            .is_some_and(|((at, _), timeout)| is_past(at + lasts(config.shutdown_delay + timeout * 3 / 4)));
        let what = match () {
            _ if client.is_babbling || client.replication.is_some() => return,
            _ if client.has_parted => "after its client was closed between transactions",
            _ if self.is_disturbed => return,
            _ if has_outlived => "although its client had paused after client_lifetime",
            _ if has_missed_turn => "although its client had paused after the last turn of the shutdown",
            _ => return,
        };
        self.accuse(
            now,
            Promise::Containment,
            &[Party::Client(tag.client)],
            format_args!("{tag} ran {what}"),
        );
    }
}
