//! Giving a client its startup values back after a RESET, which on a shared server brings the server's own.
//!
//! They are set in the transaction of the RESET, or at once behind it. The client hears of neither change, but
//! only of the outcome.

use super::ledger::Origin;
use super::settings::{IDENTITY, Settings};
use super::upstream::Upstream;
use super::{Greeting, ServerSettings};
use crate::marks::Mark;
use crate::sql::Effect;
use crate::wire::{ErrorResponse, sqlstate};

const SET: &str = "SELECT pg_catalog.set_config($1, $2, $3)";
/// A cancel that was meant for the client's own request may hit ours.
const MAX_ATTEMPTS: u8 = 4;

#[derive(Debug, Default)]
pub(super) struct Restore {
    /// Settings that have been reset, and whether only for this transaction.
    due: Vec<(Box<[u8]>, bool)>,
    /// So many of `due` stay reset if the transaction fails.
    committed: usize,
    /// Of a batch of our own, outside the client's transactions.
    attempts: u8,
    has_failed: bool,
    /// The client's present role may not change one of the settings.
    needs_login_role: bool,
    /// The server's reports of changed settings are being kept from the client.
    pub(super) is_muted: bool,
}

/// The startup values that `effect` would lose.
pub(super) fn lost_by<'a>(
    effect: &'a Effect,
    startup: &'a Settings,
    greeting: &'a Greeting,
) -> impl Iterator<Item = &'a [u8]> {
    let is_hit = move |name: &[u8]| match effect {
        Effect::Reset { name: reset, .. } => {
            **reset == *name || (**reset == *IDENTITY[0] && name == IDENTITY[1])
        }
        Effect::ResetAll => !IDENTITY.contains(&name),
        Effect::DiscardAll => true,
        Effect::Set(_) | Effect::Deallocate(_) | Effect::DeallocateAll | Effect::Hint(_) => false,
    };
    startup
        .in_order_of_setting()
        .filter(move |&(name, value)| is_hit(name) && greeting.get(name) != Some(value))
        .map(|(name, _)| name)
}

impl Restore {
    pub(super) fn is_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn apply(&mut self, effect: &Effect, startup: &Settings, server: &ServerSettings) {
        let is_local = matches!(effect, Effect::Reset { is_local: true, .. });
        self.due.extend(lost_by(effect, startup, server.greeting()).map(|name| (name.into(), is_local)));
        match effect {
            Effect::Set(set) => {
                self.committed -= self.due[..self.committed].iter().filter(|(name, _)| name == set).count();
                self.due.retain(|(name, _)| name != set);
            }
            // It cannot run inside a transaction, and commits at once.
            Effect::DiscardAll => self.commit(),
            _ => {}
        }
    }

    pub(super) fn commit(&mut self) {
        self.due.retain(|&(_, is_local)| !is_local);
        self.committed = self.due.len();
    }

    pub(super) fn roll_back(&mut self) {
        self.due.truncate(self.committed);
    }

    pub(super) fn give_up(&mut self) {
        *self = Self { is_muted: self.is_muted, ..Self::default() };
    }

    /// Our own batch has failed. Returns whether it is worth another attempt.
    pub(super) fn survives(&mut self, error: &ErrorResponse) -> bool {
        self.has_failed = self.attempts > 0;
        self.needs_login_role |= self.has_failed && error.has_code(sqlstate::INSUFFICIENT_PRIVILEGE);
        self.attempts == 0
            || (self.attempts < MAX_ATTEMPTS
                && (self.needs_login_role || error.has_code(sqlstate::QUERY_CANCELED)))
    }

    /// The server is ready, and owes nothing. Returns whether a batch has been sent, whose ReadyForQuery goes to
    /// `ready` in place of this one.
    pub(super) fn at_ready(
        &mut self,
        status: u8,
        ready: Origin,
        startup: &Settings,
        upstream: &mut Upstream<'_>,
    ) -> bool {
        if status == b'I' {
            self.commit();
        }
        if !self.is_due() || status == b'E' || (self.attempts > 0 && !self.has_failed) {
            self.give_up();
            return false;
        }
        self.send(status == b'I', startup, upstream);
        upstream.sync(ready);
        true
    }

    /// The client goes on in the batch of its RESET.
    pub(super) fn within_batch(&mut self, startup: &Settings, upstream: &mut Upstream<'_>) {
        let is_committed = self.committed == self.due.len();
        self.send(is_committed, startup, upstream);
        if is_committed {
            upstream.sync(Origin::Aside);
            upstream.ledger.has_split_batch = true;
        }
    }

    /// If the RESET has not committed, a failure of ours undoes it too, and is the client's to hear.
    fn send(&mut self, is_committed: bool, startup: &Settings, upstream: &mut Upstream<'_>) {
        upstream.marks.hit(Mark::StartupValuesRestored);
        let calls = startup.in_order_of_setting().filter_map(|(name, value)| {
            let mut resets = self.due.iter().filter(|(due, _)| **due == *name).peekable();
            resets.peek()?;
            Some([name, value, if resets.all(|&(_, is_local)| is_local) { b"t" } else { b"f" }])
        });
        let origin = if is_committed { Origin::Aside } else { Origin::Own };
        let [_, role] = IDENTITY;
        if self.needs_login_role || startup.iter().any(|(name, _)| name == role) {
            let (identity, others): (Vec<_>, Vec<_>) = calls.partition(|[name, ..]| IDENTITY.contains(name));
            upstream.borrow_settings(origin, [(role, &b"none"[..])]);
            upstream.run(origin, SET, others);
            upstream.return_settings(origin, [role]);
            upstream.run(origin, SET, identity);
        } else {
            upstream.run(origin, SET, calls);
        }
        (self.attempts, self.has_failed) = (self.attempts + 1, false);
        if !is_committed {
            self.give_up();
        }
    }
}
