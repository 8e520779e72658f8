//! Cancels on their way to the peer whose key they carry. Each peer has its own bound and its own queue, so one
//! that is dead holds up no other.

use std::collections::{BTreeMap, VecDeque};

use super::{CancelKey, Requester};
use crate::time::Instant;

/// Of one peer. Any more are closed at once.
const MAX_WAITING: usize = 1024;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Forward {
    pub(crate) peer: u16,
    pub(crate) key: CancelKey,
    pub(crate) requester: Requester,
}

#[derive(Default)]
pub(crate) struct Forwarding(BTreeMap<u16, Lane>);

#[derive(Default)]
struct Lane {
    active: u32,
    waiting: VecDeque<Forward>,
}

impl Forwarding {
    /// Returns it if there is no room.
    pub(crate) fn push(&mut self, forward: Forward) -> Option<Forward> {
        let waiting = &mut self.0.entry(forward.peer).or_default().waiting;
        if waiting.len() >= MAX_WAITING {
            return Some(forward);
        }
        waiting.push_back(forward);
        None
    }

    /// The next cancel for a peer that takes `size` at once, where 0 is any number. It is to be sent unless its
    /// time is up, and counts until [`Self::finish`] in that case.
    pub(crate) fn poll(&mut self, now: Instant, peer: u16, size: u32) -> Option<Result<Forward, Forward>> {
        let lane = self.0.get_mut(&peer)?;
        if let Some(late) =
            lane.waiting.pop_front_if(|first| first.requester.expires.is_some_and(|time| time <= now))
        {
            return Some(Err(late));
        }
        let next = lane.waiting.pop_front_if(|_| size == 0 || lane.active < size);
        lane.active += u32::from(next.is_some());
        if lane.active == 0 {
            self.0.remove(&peer);
        }
        next.map(Ok)
    }

    pub(crate) fn finish(&mut self, peer: u16) {
        self.0.get_mut(&peer).expect("a cancel is finished once").active -= 1;
    }

    /// How many are on their way, and how many wait.
    pub(crate) fn load(&self, peer: u16) -> (u32, u32) {
        self.0.get(&peer).map_or((0, 0), |lane| (lane.active, lane.waiting.len() as u32))
    }
}
