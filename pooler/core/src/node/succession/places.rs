//! One `max_pinned_connections` over two processes. The new one counts the places of the old one, and grants more.
//!
//! A place is counted there from before its pin begins until after it has ended, and it moves with its client.

use std::collections::VecDeque;
use std::sync::Arc;

use super::inheriting::Predecessor;
use crate::handover::Message;
use crate::handover::records::Parcel;
use crate::ids::{ConnId, Seat, WorkerId};
use crate::mail::ToWorker;
use crate::marks::Mark;
use crate::mutant::planted;
use crate::node::Node;
use crate::relay::{Grant, PinGauge, Slot};

/// The old process's record for one pool of its estate.
pub(super) struct Reported {
    gauge: Arc<PinGauge>,
    /// How many of its places the new process counts. A pin that could not be refused is not among them.
    counted: u32,
    /// Each has a server, which bounds their number.
    askers: VecDeque<Seat>,
}

impl Reported {
    pub(super) fn new(gauge: Arc<PinGauge>, counted: u32) -> Self {
        Self { gauge, counted, askers: VecDeque::new() }
    }
}

/// The new process's record for one pool of the estate.
pub(super) struct Counted {
    gauge: Arc<PinGauge>,
    slots: Vec<Slot>,
}

impl Counted {
    pub(super) fn new(gauge: Arc<PinGauge>, places: usize) -> Self {
        let slots = (0..places).filter(|_| !planted!(ForgetPinsOfOlder)).map(|_| gauge.take()).collect();
        Self { gauge, slots }
    }

    pub(super) fn give_up(&mut self, places: u32) {
        self.slots.truncate(self.slots.len().saturating_sub(places as usize));
    }
}

impl Predecessor {
    /// The one that has been kept for the client of this parcel.
    pub(super) fn take_slot(&mut self, parcel: &Parcel) -> Option<Slot> {
        let Parcel::Client(client, _) = parcel else { return None };
        self.places.get_mut(client.place? as usize)?.slots.pop()
    }
}

impl Node {
    fn reported(&mut self) -> &mut [Reported] {
        self.succession.successor.as_mut().map_or(&mut [], |successor| &mut successor.places)
    }

    /// The asker may be in an older process, and the answer may have to come from a newer one.
    pub(in crate::node) fn find_place(&mut self, asker: Seat, gauge: &Arc<PinGauge>) {
        if let Some(grant) = gauge.try_take() {
            return self.send(asker.worker, ToWorker::Place(asker.conn, grant));
        }
        let mut pools = (0..).zip(self.reported());
        let (pool, reported) = pools
            .find(|(_, reported)| Arc::ptr_eq(&reported.gauge, gauge))
            .expect("it is frozen for the estate");
        reported.askers.push_back(asker);
        self.marks.hit(Mark::PlaceAskedOfProcess);
        self.tell(WorkerId::NEWER, &Message::AskPlace(pool));
    }

    /// Returns whether it was awaited.
    pub(super) fn hear_of_place(&mut self, pool: u32, refusal: Option<u32>) -> bool {
        let Some(reported) = self.reported().get_mut(pool as usize) else { return false };
        let Some(asker) = reported.askers.pop_front() else { return false };
        let grant = refusal.map_or_else(|| Ok(reported.gauge.take()), Err);
        reported.counted += u32::from(grant.is_ok());
        self.send(asker.worker, ToWorker::Place(asker.conn, grant));
        true
    }

    /// Notes in a parcel where the new process has counted its client's place, if it has, and returns that pool.
    pub(super) fn mark_place(&mut self, parcel: &mut Parcel, slot: Option<&Slot>) -> Option<u32> {
        let (Parcel::Client(client, _), slot) = (parcel, slot?) else { return None };
        let (pool, reported) =
            (0..).zip(self.reported()).find(|(_, reported)| slot.is_of(&reported.gauge))?;
        client.place = (reported.counted >= reported.gauge.held()).then_some(pool);
        client.place
    }

    /// That parcel has been sent.
    pub(super) fn strike_place(&mut self, pool: u32) {
        self.reported()[pool as usize].counted -= 1;
    }

    /// A worker's slot goes before the server that it was for, whose going brings the node here.
    pub(super) fn report_places(&mut self) {
        let pools = (0..).zip(self.reported()).filter(|(_, reported)| reported.counted > 0);
        let news = pools.filter_map(|(pool, reported)| {
            let places = reported.counted.saturating_sub(reported.gauge.held());
            reported.counted -= places;
            (places > 0).then_some(Message::Unpinned { pool, places })
        });
        news.collect::<Vec<_>>().iter().for_each(|message| self.tell(WorkerId::NEWER, message));
    }

    /// The new process has died.
    pub(super) fn take_back_places(&mut self, places: Vec<Reported>) {
        for Reported { gauge, askers, .. } in places {
            gauge.thaw();
            askers.into_iter().for_each(|asker| self.find_place(asker, &gauge));
        }
    }

    /// Returns whether the estate had that pool.
    pub(super) fn hear_wish_for_place(&mut self, pool: u32) -> bool {
        let predecessor = self.succession.predecessor.as_ref().expect("it has spoken");
        let Some(gauge) = predecessor.places.get(pool as usize).map(|counted| counted.gauge.clone()) else {
            return false;
        };
        self.find_place(
            Seat { worker: WorkerId::OLDER, conn: ConnId { index: pool, generation: 0 } },
            &gauge,
        );
        true
    }

    pub(super) fn answer_predecessor(&mut self, pool: u32, grant: Grant) {
        let Some(predecessor) = &mut self.succession.predecessor else { return };
        let refusal = grant.map(|slot| predecessor.places[pool as usize].slots.push(slot)).err();
        self.tell(WorkerId::OLDER, &Message::Place { pool, refusal });
    }
}
