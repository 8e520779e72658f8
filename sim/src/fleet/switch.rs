//! Joins what a process dials to the database or to another process. Between nodes it passes whole messages, and
//! holds, delays, loses and repeats them as the faults say.

use std::collections::VecDeque;
use std::time::Duration;

use pgshoal_core::config::Address;

use super::faults::Effect;
use super::scenario::{NodeId, PEER_PORTS};
use super::world::{Cue, Holder, World};
use crate::network::{Network, Packet, Read, Segment, Side, WireId};
use crate::rng::Rng;
use crate::wire::CANCEL_CODE;

/// A message on a link has its length and a counter before its kind. Each side's first one is a hello.
const KIND_AT: usize = 12;
/// How many earlier messages of a link may come again.
const REMEMBERED: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum End {
    Process(usize, WireId),
    Hub(WireId),
}

pub(super) struct Switch {
    relays: Vec<Option<Box<Relay>>>,
    /// Connects that a partition holds up.
    waiting: Vec<(usize, WireId)>,
    rng: Rng,
    buffer: Box<[u8]>,
}

struct Relay {
    /// The dialler's first.
    ends: [End; 2],
    /// By the end that they come from.
    lanes: [Lane; 2],
    /// When the dialler's last request was passed on.
    asked_at: Duration,
    /// It has lost a message, so its ends may be waiting for each other.
    is_damaged: bool,
}

#[derive(Default)]
struct Lane {
    partial: Vec<u8>,
    queue: VecDeque<(Duration, Segment)>,
    earlier: VecDeque<Vec<u8>>,
    has_read_end: bool,
    has_passed_end: bool,
}

impl Switch {
    pub(super) fn new(rng: Rng) -> Self {
        Self { relays: Vec::new(), waiting: Vec::new(), rng, buffer: vec![0; 16 * 1024].into() }
    }
}

impl Lane {
    fn next_message(&mut self) -> Option<Vec<u8>> {
        let length = u32::from_be_bytes(*self.partial.first_chunk()?) as usize;
        (length <= self.partial.len()).then(|| self.partial.drain(..length.max(4)).collect())
    }
}

fn cancel_key(message: &[u8]) -> Option<&[u8]> {
    message.get(4..)?.strip_prefix(&CANCEL_CODE.to_be_bytes())
}

impl World {
    /// The network of an end, the time there, and the world's place on it.
    fn socket(&mut self, end: End) -> (&mut Network, Duration, WireId, Side) {
        match end {
            End::Hub(wire) => (&mut self.hub, self.now, wire, Side::Pooler),
            End::Process(index, wire) => {
                let (net, time) = self.processes[index].touch(self.now);
                (net, time, wire, Side::Far)
            }
        }
    }

    pub(super) fn write(&mut self, end: End, bytes: &[u8]) {
        let (net, time, wire, side) = self.socket(end);
        net.write(time, wire, side, bytes);
    }

    /// Appends all that has come. Returns `Fin` or `Reset` if no more will.
    pub(super) fn read(&mut self, end: End, out: &mut Vec<u8>) -> Option<Segment> {
        let (net, wire, side) = match end {
            End::Hub(wire) => (&mut self.hub, wire, Side::Pooler),
            End::Process(index, wire) => (&mut self.processes[index].net, wire, Side::Far),
        };
        loop {
            match net.read(wire, side, &mut self.switch.buffer) {
                Read::Bytes(length) => out.extend_from_slice(&self.switch.buffer[..length]),
                Read::Empty => return None,
                Read::Eof => return Some(Segment::Fin),
                Read::Reset => return Some(Segment::Reset),
            }
        }
    }

    pub(super) fn close(&mut self, end: End) {
        self.holders.remove(&end);
        let (net, time, wire, side) = self.socket(end);
        net.close(time, wire, side);
    }

    /// A process's connect has reached the network.
    pub(super) fn connect(&mut self, index: usize, wire: WireId) {
        let (now, from) = (self.now, self.processes[index].node);
        let address = self.processes[index].net.dialled(wire).0.clone();
        let Address::Tcp { port, .. } = address else { unreachable!("a fleet's hosts are addresses") };
        let target = match port.checked_sub(PEER_PORTS).map(|node| self.faults.owner_of_address(node)) {
            None => {
                let far = self.hub.dial_server(now, address);
                self.judge.dialled(far, index, wire);
                Some(End::Hub(far))
            }
            Some(to) if self.faults.holds(from, to) || self.faults.holds(to, from) => {
                return self.switch.waiting.push((index, wire));
            }
            Some(to) => (self.process_of(to))
                .filter(|_| !self.processes[index].net.has_hung_up(wire, Side::Far))
                .map(|other| End::Process(other, self.processes[other].dial(now))),
        };
        let (net, time) = self.processes[index].touch(now);
        let Some(target) = target else { return net.abort(time, wire, Side::Far) };
        net.arrive(time, Packet { wire, to: Side::Far, segment: Segment::Open });
        let ends = [End::Process(index, wire), target];
        self.holders.extend(ends.map(|end| (end, Holder::Relay(self.switch.relays.len()))));
        let relay = Relay { ends, lanes: Default::default(), asked_at: now, is_damaged: false };
        self.switch.relays.push(Some(Box::new(relay)));
    }

    /// The nodes at the ends, unless it leads to the database.
    fn nodes_of(&self, relay: &Relay) -> Option<[NodeId; 2]> {
        let [End::Process(from, _), End::Process(to, _)] = relay.ends else { return None };
        Some([from, to].map(|index| self.processes[index].node))
    }

    pub(super) fn pump(&mut self, id: usize) {
        let Some(mut relay) = self.switch.relays[id].take() else { return };
        for from in 0..2 {
            let route = self.nodes_of(&relay).map(|nodes| (nodes[from], nodes[1 - from]));
            self.take_in(id, &mut relay, from, route);
            if route.is_none_or(|(from, to)| !self.faults.holds(from, to)) {
                self.pass_on(&mut relay, from);
            }
        }
        match relay.lanes.iter().all(|lane| lane.has_passed_end) {
            true => relay.ends.into_iter().for_each(|end| self.close(end)),
            false => self.switch.relays[id] = Some(relay),
        }
    }

    fn take_in(&mut self, id: usize, relay: &mut Relay, from: usize, route: Option<(NodeId, NodeId)>) {
        let (now, lane) = (self.now, &mut relay.lanes[from]);
        if lane.has_read_end {
            return;
        }
        let ending = self.read(relay.ends[from], &mut lane.partial);
        if route.is_none() && !lane.partial.is_empty() {
            lane.queue.push_back((now, Segment::Data(std::mem::take(&mut lane.partial))));
        }
        while let Some(((sender, recipient), message)) = route.and_then(|it| Some((it, lane.next_message()?)))
        {
            let key = cancel_key(&message);
            let is_answer = from == 1 && !lane.earlier.is_empty() && message.get(KIND_AT) == Some(&b'A');
            match (key, relay.ends[from]) {
                (Some(key), _) => self.cancel_forwarded(sender, recipient, key),
                (None, End::Process(lender, _)) if is_answer => {
                    self.lender_answered(lender, recipient, relay.asked_at)
                }
                _ => {}
            }
            self.judge.tally.peer_messages += 1;
            self.judge.tally.peer_bytes += message.len() as u64;
            let (mut time, mut is_lost, mut repeated) = (now, false, None);
            for effect in self.faults.effects(sender, recipient) {
                let rng = &mut self.switch.rng;
                match effect {
                    Effect::Delay(longest) => time += rng.duration(&(Duration::ZERO..longest)),
                    Effect::Lose => is_lost |= key.is_none() && rng.chance(0.3),
                    Effect::Repeat if lane.earlier.len() > 1 => {
                        repeated = Some(rng.pick(&lane.earlier.make_contiguous()[1..]).clone());
                    }
                    Effect::Repeat | Effect::Hold => {}
                }
            }
            lane.earlier.push_back(message.clone());
            lane.earlier.drain(..lane.earlier.len().saturating_sub(REMEMBERED));
            relay.is_damaged |= is_lost;
            let messages = Some(message).filter(|_| !is_lost).into_iter().chain(repeated);
            lane.queue.extend(messages.map(|message| (time, Segment::Data(message))));
            if time > now {
                self.cue(time, Cue::Pump(id));
            }
        }
        lane.has_read_end = ending.is_some();
        lane.queue.extend(ending.map(|ending| (now, ending)));
    }

    fn pass_on(&mut self, relay: &mut Relay, from: usize) {
        let now = self.now;
        while let Some((_, segment)) = relay.lanes[from].queue.pop_front_if(|(time, _)| *time <= now) {
            let (net, time, wire, side) = self.socket(relay.ends[1 - from]);
            relay.lanes[from].has_passed_end = !matches!(segment, Segment::Data(_));
            match segment {
                Segment::Data(bytes) => {
                    net.write(time, wire, side, &bytes);
                    relay.asked_at = if from == 0 { now } else { relay.asked_at };
                }
                Segment::Fin => net.shut_down(time, wire, side),
                _ => {
                    net.abort(time, wire, side);
                    relay.lanes[1 - from] =
                        Lane { has_read_end: true, has_passed_end: true, ..Lane::default() };
                }
            }
        }
    }

    /// Resets the connections between nodes for which `is_hit` holds, given those and whether it is damaged.
    pub(super) fn reset_links(&mut self, mut is_hit: impl FnMut([NodeId; 2], bool) -> bool) {
        for id in 0..self.switch.relays.len() {
            let Some(relay) = &self.switch.relays[id] else { continue };
            if self.nodes_of(relay).is_some_and(|nodes| is_hit(nodes, relay.is_damaged)) {
                for end in self.switch.relays[id].take().into_iter().flat_map(|relay| relay.ends) {
                    self.holders.remove(&end);
                    let (net, time, wire, side) = self.socket(end);
                    net.abort(time, wire, side);
                }
            }
        }
    }

    /// Passes on what a partition has held up.
    pub(super) fn release_traffic(&mut self) {
        (0..self.switch.relays.len()).for_each(|id| self.pump(id));
        for (index, wire) in std::mem::take(&mut self.switch.waiting) {
            self.connect(index, wire);
        }
    }
}
