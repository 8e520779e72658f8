//! Promise 7, for a hand-over: it is refused only with cause, what is quiet moves at once, and an idle client
//! outlasts it under any fault that spares its wire. The check for leaks sees to it that the old process ends.

use std::time::Duration;

use super::{Client, Judge, Promise};
use crate::network::{Network, WireId};
use crate::postgres::Statement;
use crate::succession::{GRACE, News};
use crate::trace::Party;
use crate::world::script::{LONG_SLEEP, Part};

/// One at which a hand-over has much to get wrong.
#[derive(Clone, Copy)]
pub(in crate::world) enum Moment {
    /// It has just been sent, so its cancel is still to come.
    LongQuery,
    /// A client is not reading its reply.
    FullWindow,
    /// A client that is pinned is in a transaction, so that its pin stays behind.
    BusyPin,
}

/// Of the hand-overs so far.
#[derive(Default)]
pub(super) struct Replacements {
    /// When a process last took charge. It is in the future while one asks to.
    last: Option<Duration>,
    pub(super) last_death: Option<Duration>,
}

impl Client {
    fn is_idle(&self) -> bool {
        self.greeted_at.is_some()
            && !(self.has_left || self.was_told_why || self.is_babbling)
            && (self.status, self.spare_readies) == (b'I', 0)
            && self.awaited.is_empty()
    }
}

impl Judge {
    pub(in crate::world) fn is_moment(&self, net: &Network, since: Duration, moment: Moment) -> bool {
        let mut present = (0..).zip(&self.clients).filter(|(_, client)| !client.has_left);
        present.any(|(id, client)| match moment {
            Moment::LongQuery => client.awaited.front().is_some_and(|it| {
                it.asked_at >= since
                    && matches!(it.request.parts[..], [Part::Run(Statement::Sleep(LONG_SLEEP), _)])
            }),
            Moment::FullWindow => net.facts(client.wire).blocked_until(Duration::MAX).is_some(),
            Moment::BusyPin => {
                client.status != b'I'
                    && self.backends.values().any(|it| it.last_client == Some(id) && !it.holdings.is_empty())
            }
        })
    }

    pub(in crate::world) fn replacement_starts(&mut self, now: Duration, workers: u16) {
        self.trace.note(now, Party::Operator, Party::Pooler, || format!("-R with {workers} workers"));
        self.replacements.last = Some(Duration::MAX);
        let is_disturbed = self.is_disturbed;
        self.counts.iter_mut().for_each(|counts| counts.hand_over(is_disturbed));
    }

    pub(in crate::world) fn was_replaced_since(&self, time: Duration) -> bool {
        self.replacements.last.is_some_and(|last| last >= time)
    }

    pub(in crate::world) fn hears_of_processes(&mut self, net: &Network, now: Duration, news: News) {
        let text = match &news {
            News::InCharge(number) => format!("process {number} is in charge"),
            News::Refused(number, reason) => format!("process {number} gives up: {reason}"),
            News::Died(number) => format!("process {number} is killed"),
            News::Exited(number) => format!("process {number} exits"),
            News::Kept(wires) => return self.judge_kept(net, now, wires),
        };
        self.trace.note(now, Party::Faults, Party::Faults, || text.clone());
        match news {
            News::Refused(..) if !self.is_disturbed && !self.is_signalled => {
                self.accuse(now, Promise::Containment, &[], format_args!("{text}"))
            }
            News::Died(_) => (self.is_disturbed, self.replacements.last_death) = (true, Some(now)),
            _ => {}
        }
        if !matches!(news, News::Exited(_)) {
            self.replacements.last = Some(now);
        }
    }

    fn judge_kept(&mut self, net: &Network, now: Duration, wires: &[WireId]) {
        let is_left_behind = |client: &Client| {
            client.is_idle()
                && client.heard_at < now.checked_sub(GRACE)
                && !client.cancels.any
                && wires.contains(&client.wire)
                && net.facts(client.wire).shut_at.is_none()
        };
        if let Some(id) = self.clients.iter().position(is_left_behind).filter(|_| !self.is_disturbed) {
            let client = Party::Client(id as u32);
            let what = format_args!("{client} is idle, and still with a process that has been replaced");
            self.accuse(now, Promise::Containment, &[client], what);
        }
    }

    pub(in crate::world) fn judge_loss_in_hand_over(&mut self, net: &Network, now: Duration, id: u32) {
        let client = &self.clients[id as usize];
        if client.is_idle() && self.was_replaced_since(client.connected_at) && !net.facts(client.wire).was_cut
        {
            let what = format_args!(
                "client {id} was idle, and lost its connection without a word after a hand-over"
            );
            self.accuse(now, Promise::Containment, &[Party::Client(id)], what);
        }
    }
}
