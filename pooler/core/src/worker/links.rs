//! A worker's part in the fleet: it cuts a link's bytes into frames for the node, and tells it how busy pools are.

use std::time::Duration;

use super::{Role, Timer, Worker};
use crate::fleet::{Attempt, LinkEvent, MAX_FRAME_BYTES, MAX_OPENING_BYTES};
use crate::ids::ConnId;
use crate::mail::ToNode;
use crate::time::Instant;

/// A link that works carries something each second.
const LINK_SILENCE: Duration = Duration::from_secs(10);
const PULSE: Duration = Duration::from_millis(100);

impl Worker {
    pub(super) fn accept_link(&mut self, now: Instant, id: ConnId, hello: Vec<u8>) {
        self.conns.replace_role(id, Role::Stranger { has_spoken: false });
        self.arm(id, now + LINK_SILENCE);
        self.tell_node(ToNode::Link(id, LinkEvent::Accepted(hello)));
    }

    pub(super) fn open_link(&mut self, now: Instant, id: ConnId, attempt: Attempt) {
        self.conns.replace_role(id, Role::Link);
        self.arm(id, now + LINK_SILENCE);
        self.tell_node(ToNode::Link(id, LinkEvent::Dialled(attempt)));
    }

    pub(super) fn trust_link(&mut self, now: Instant, id: ConnId) {
        if let Some(Role::Stranger { .. }) = self.conns.role(id) {
            self.conns.replace_role(id, Role::Link);
            self.to_reread.push_back(id);
            self.update_flow(now, id);
        }
    }

    pub(super) fn read_link(&mut self, now: Instant, id: ConnId, input: &[u8]) -> usize {
        let Some(length) = input.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) else {
            return 0;
        };
        let longest = match self.conns.live(id).role {
            Role::Stranger { has_spoken: true } => return 0,
            Role::Stranger { .. } => MAX_OPENING_BYTES,
            _ => MAX_FRAME_BYTES,
        };
        if !(4..=longest).contains(&length) {
            self.lose_link(id);
            return input.len();
        }
        let Some(frame) = input.get(4..length) else { return 0 };
        match &mut self.conns.live(id).role {
            Role::Stranger { has_spoken } => *has_spoken = true,
            _ if !self.stopping => self.arm(id, now + LINK_SILENCE),
            _ => {}
        }
        self.tell_node(ToNode::Link(id, LinkEvent::Frame(frame.to_vec())));
        length
    }

    pub(super) fn send_on_link(&mut self, id: ConnId, bytes: &[u8]) {
        if let Some(Role::Stranger { .. } | Role::Link) = self.conns.role(id) {
            self.outbox.send(id, |out| out.extend_from_slice(bytes));
        }
    }

    pub(super) fn close_link(&mut self, now: Instant, id: ConnId) {
        if let Some(Role::Stranger { .. } | Role::Link) = self.conns.role(id) {
            self.linger(now, id);
        }
    }

    pub(super) fn lose_link(&mut self, id: ConnId) {
        self.close(id);
        self.tell_node(ToNode::Link(id, LinkEvent::Closed));
    }

    /// Pools come only by mail.
    pub(super) fn keep_pulse(&mut self, now: Instant) {
        if self.next_pulse.is_none() && self.config.is_fleet() && self.pools.iter().any(Option::is_some) {
            self.timers.set(Timer::Pulse, &mut self.next_pulse, Some(now + PULSE));
        }
    }

    pub(super) fn pulse(&mut self, now: Instant) {
        self.next_pulse = None;
        let peaks: Vec<_> =
            self.pools.iter_mut().flatten().filter_map(|pool| Some((pool.id, pool.queue.pulse()?))).collect();
        if !peaks.is_empty() {
            self.tell_node(ToNode::Pulse(peaks));
        }
        self.keep_pulse(now);
    }
}
