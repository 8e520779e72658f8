//! Closing clients that have done nothing wrong, between their transactions: for `client_lifetime`, and one by one
//! in a shutdown that has `shutdown_timeout`.

use std::collections::VecDeque;
use std::time::Duration;

use super::client::Link;
use super::{Role, Timer, Worker};
use crate::census::Cause;
use crate::ids::ConnId;
use crate::marks::Mark;
use crate::mutant::planted;
use crate::time::Instant;
use crate::wire::{ErrorResponse, sqlstate};

/// A client is to go at its next pause between transactions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Parting {
    reason: Reason,
    /// For a while: work under a lock or on a temporary table often spans a few transactions.
    spares_pin: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Reason {
    Lifetime,
    Shutdown,
}

/// When a client's lifetime ends, and when it does so for one that is pinned.
#[derive(Clone, Copy)]
pub(super) struct Lifespan([Instant; 2]);

impl Lifespan {
    /// The jitter comes from the client's number, so that no reload draws it anew. Multiples of the golden ratio
    /// spread any run of numbers evenly.
    pub(super) fn new(born: Instant, serial: u64, lifetime: Duration) -> Self {
        let share = (serial.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as f64 / 65_536.0;
        let own = lifetime.mul_f64(1.0 - share / 10.0);
        Self([born + own, born + own * 2])
    }

    #[inline]
    pub(super) fn next_step(self, parting: Option<Parting>) -> Option<Instant> {
        match parting {
            None => Some(self.0[0]),
            Some(Parting { reason: Reason::Lifetime, spares_pin: true }) => Some(self.0[1]),
            Some(_) => None,
        }
    }
}

/// The clients of a shutdown in the order of their going, each with whether a pin still spares it.
#[derive(Default)]
pub(super) struct Departures {
    line: VecDeque<(Instant, ConnId, bool)>,
    armed: Option<Instant>,
}

impl Worker {
    pub(super) fn outlive(&mut self, now: Instant, id: ConnId) {
        let client = self.conns.client(id);
        client.parting = Some(Parting { reason: Reason::Lifetime, spares_pin: client.parting.is_none() });
        self.watch_clock(id);
        self.dismiss_if_draining(now, id);
    }

    /// A reload may have lengthened it. If not, the client's clock finds that again.
    pub(super) fn reprieve(&mut self, id: ConnId) {
        self.conns.client(id).parting.take_if(|parting| parting.reason == Reason::Lifetime);
    }

    fn clients(&self) -> Vec<ConnId> {
        self.conns.iter().filter(|(_, conn)| matches!(conn.role, Role::Client(_))).map(|(id, _)| id).collect()
    }

    /// Gives each client a moment of its own in `span`. Workers interleave theirs.
    pub(super) fn spread_departures(&mut self, now: Instant, span: Duration) {
        let (clients, offset) = (self.clients(), f64::from(self.id.0) / f64::from(self.workers));
        let turn = |place: usize| now + span.mul_f64((place as f64 + offset) / clients.len() as f64);
        let turns = clients.iter().enumerate().map(|(place, &id)| (turn(place), id, true));
        self.departures.line = turns.chain(clients.iter().map(|&id| (now + span, id, false))).collect();
        self.await_departure();
    }

    /// For a client that has come from another process since the turns were given out.
    pub(super) fn part_if_late(&mut self, id: ConnId) {
        if self.shutdown.is_some() && self.config.shutdown_timeout.is_some() {
            self.conns.client(id).parting = Some(Parting { reason: Reason::Shutdown, spares_pin: false });
        }
    }

    fn await_departure(&mut self) {
        let Departures { line, armed } = &mut self.departures;
        self.timers.set(Timer::Departure, armed, line.front().map(|&(time, ..)| time));
    }

    pub(super) fn call_departure(&mut self, now: Instant) {
        if let Some((_, id, spares_pin)) = self.departures.line.pop_front()
            && let Some(Role::Client(client)) = self.conns.role(id)
        {
            let spares_pin = spares_pin && client.parting.is_none_or(|parting| parting.spares_pin);
            client.parting = Some(Parting { reason: Reason::Shutdown, spares_pin });
            self.dismiss_if_draining(now, id);
        }
        self.await_departure();
    }

    /// A client that waits for a server has begun its transaction, and is served first.
    pub(super) fn part_if_between(&mut self, now: Instant, id: ConnId) {
        let has_unread = !self.conns.live(id).unread.is_empty();
        let client = self.conns.client(id);
        let Some(Parting { reason, spares_pin }) = client.parting else { return };
        let is_between = match client.link {
            _ if has_unread && client.relay.has_split_batch() => false,
            Link::Free => true,
            Link::Serving { .. } => client.relay.is_at_rest() || planted!(PartInsideTransaction),
            Link::Queued { .. } | Link::Preparing { .. } | Link::Probing { .. } => false,
        };
        if !is_between || (spares_pin && !client.relay.pins().is_empty()) {
            return;
        }
        let (mark, cause, why) = match reason {
            Reason::Lifetime => {
                (Mark::ClientOutlived, Cause::ClientLifetime, "it has reached client_lifetime")
            }
            Reason::Shutdown => (Mark::ClientDrained, Cause::Admin, "the pooler is shutting down"),
        };
        self.marks.hit(mark);
        self.counts.errors.count(cause);
        let error = terminating(why);
        if self.conns.client(id).relay.can_interject() {
            self.outbox.send(id, |out| error.encode_fatal(out));
        }
        // This is routine, and so no warning.
        self.depart(now, id, format_args!("{error}"));
        self.linger(now, id);
    }

    pub(super) fn cut_off_clients(&mut self, now: Instant) {
        for id in self.clients() {
            self.marks.hit(Mark::ClientCutOff);
            self.dismiss(now, id, Cause::Admin, &terminating("shutdown_timeout has passed"));
        }
    }
}

fn terminating(why: &str) -> ErrorResponse {
    ErrorResponse::new(sqlstate::ADMIN_SHUTDOWN, format_args!("terminating connection because {why}"))
}
