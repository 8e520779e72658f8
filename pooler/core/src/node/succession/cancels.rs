//! A cancel's way to a client that is in another process, or between two.
//!
//! Clients move only from older processes to newer ones, and a link keeps its order. So a key is looked for in
//! the oldest process first and then in each newer one, and cannot be missed. Its connection stays open, and its
//! deadline goes along, so it cannot hit a later request either.

use std::collections::BTreeMap;

use crate::cancel::{CancelKey, KeyId, Requester};
use crate::census::CancelOutcome;
use crate::handover::{Message, records};
use crate::ids::{ConnId, Seat, WorkerId};
use crate::mail::ToWorker;
use crate::marks::Mark;
use crate::mutant::planted;
use crate::node::Node;
use crate::time::Instant;

/// Of those that another process has not answered, and of those for one client that is arriving.
const MAX_ABROAD: usize = 8192;
const MAX_HELD: usize = 64;

#[derive(Default)]
pub(super) struct Cancels {
    last_id: u32,
    /// With the side that has been asked.
    abroad: BTreeMap<u32, (WorkerId, CancelKey, Requester)>,
    /// By the key of each client that its worker has not taken in yet.
    held: BTreeMap<KeyId, Vec<(CancelKey, Requester)>>,
}

impl Node {
    pub(super) fn expect_key(&mut self, digest: records::KeyDigest) -> KeyId {
        let key = self.directory.enter_digest(digest);
        self.succession.cancels.held.insert(key, Vec::new());
        key
    }

    pub(in crate::node) fn note_arrival(&mut self, now: Instant, key: KeyId, seat: Seat) {
        self.directory.seat(key, seat);
        for (key, requester) in self.succession.cancels.held.remove(&key).unwrap_or_default() {
            self.route_cancel(now, key, requester);
        }
    }

    /// Returns whether the key is that of a client of this process.
    pub(in crate::node) fn cancel_here(&mut self, key: CancelKey, requester: Requester) -> bool {
        let Some(owner) = self.directory.owner(key) else { return false };
        match self.succession.cancels.held.get_mut(&key.id()) {
            None => self.send(owner.worker, ToWorker::Cancel(owner.conn, key, requester)),
            Some(held) if held.len() < MAX_HELD => held.push((key, requester)),
            Some(_) => self.drop_cancel(requester, CancelOutcome::Failed),
        }
        true
    }

    /// For a key that is not here and is no peer's. Returns false if no other process can have it.
    pub(in crate::node) fn cancel_abroad(
        &mut self,
        now: Instant,
        key: CancelKey,
        requester: Requester,
    ) -> bool {
        let is_from_older = requester.seat.is_some_and(|seat| seat.worker == WorkerId::OLDER);
        (!is_from_older && self.pass_cancel(now, WorkerId::OLDER, key, requester))
            || self.cancel_in_newer(now, key, requester)
    }

    /// No older process has the key, and nor has this one.
    fn cancel_in_newer(&mut self, now: Instant, key: CancelKey, requester: Requester) -> bool {
        let Some(Seat { conn, .. }) = requester.seat.filter(|seat| seat.worker == WorkerId::NEWER) else {
            return self.pass_cancel(now, WorkerId::NEWER, key, requester);
        };
        if conn.generation == self.succession.round {
            self.tell(WorkerId::NEWER, &Message::Cancelled { id: conn.index, is_found: false });
        }
        true
    }

    /// Returns false if there is no process on that side.
    fn pass_cancel(&mut self, now: Instant, side: WorkerId, key: CancelKey, requester: Requester) -> bool {
        if self.succession.link(side).is_none() || planted!(CancelOnlyHere) {
            return false;
        }
        let Cancels { last_id, abroad, .. } = &mut self.succession.cancels;
        while abroad
            .first_key_value()
            .is_some_and(|(_, (.., old))| old.expires.is_some_and(|time| time <= now))
        {
            abroad.pop_first();
        }
        if abroad.len() >= MAX_ABROAD {
            self.drop_cancel(requester, CancelOutcome::Failed);
            return true;
        }
        self.marks.hit(Mark::CancelPassedToProcess);
        *last_id = last_id.wrapping_add(1);
        abroad.insert(*last_id, (side, key, requester));
        let (id, expires) = (*last_id, requester.expires.map(Instant::nanos));
        self.tell(side, &Message::Cancel { id, key: key.as_bytes().into(), expires });
        true
    }

    /// Returns whether it is a message about a cancel.
    pub(super) fn hear_of_cancel(&mut self, now: Instant, side: WorkerId, message: Message) -> bool {
        match message {
            Message::Cancel { id, key, expires } => {
                let seat =
                    Seat { worker: side, conn: ConnId { index: id, generation: self.succession.round } };
                let requester = Requester { seat: Some(seat), expires: expires.map(Instant::from_nanos) };
                match CancelKey::parse(&key) {
                    Some(key) => self.route_cancel(now, key, requester),
                    None => self.drop_cancel(requester, CancelOutcome::UnknownKey),
                }
            }
            Message::Cancelled { id, is_found } => {
                let asked = self
                    .succession
                    .cancels
                    .abroad
                    .extract_if(id..=id, |_, (asked, ..)| *asked == side)
                    .next();
                match asked {
                    Some((_, (_, key, requester))) if !is_found => self.look_again(now, side, key, requester),
                    Some((_, (.., Requester { seat: Some(seat), .. }))) => {
                        self.send(seat.worker, ToWorker::CancelDone(seat.conn))
                    }
                    _ => {}
                }
            }
            _ => return false,
        }
        true
    }

    /// The process on that side does not have the key. Its client may have come from there meanwhile.
    fn look_again(&mut self, now: Instant, side: WorkerId, key: CancelKey, requester: Requester) {
        if !self.cancel_here(key, requester)
            && (side == WorkerId::NEWER || !self.cancel_in_newer(now, key, requester))
        {
            self.drop_cancel(requester, CancelOutcome::UnknownKey);
        }
    }

    /// The process on that side has ended.
    pub(super) fn recall_cancels(&mut self, now: Instant, side: WorkerId) {
        let unanswered: Vec<_> =
            self.succession.cancels.abroad.extract_if(.., |_, (asked, ..)| *asked == side).collect();
        unanswered
            .into_iter()
            .for_each(|(_, (_, key, requester))| self.look_again(now, side, key, requester));
    }
}
