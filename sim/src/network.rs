//! The wires between the pooler and everything else: ordered byte streams with a window, which split, merge,
//! delay, stall and break as the seed says.
//!
//! A tier moves the packets: it takes them from [`Network::depart`] and hands them to [`Network::arrive`].

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use pgshoal_core::config::Address;
use pgshoal_core::{NearEnd, Peer};

use crate::rng::Rng;
use crate::scenario::hosts;
use crate::trace::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WireId(pub(crate) u32);

/// The far side of a wire is a client or the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Side {
    Pooler,
    Far,
}

impl Side {
    pub(crate) fn other(self) -> Self {
        if self == Self::Pooler { Self::Far } else { Self::Pooler }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Segment {
    Open,
    Accepted,
    Data(Vec<u8>),
    Fin,
    Reset,
}

#[derive(Debug)]
pub(crate) struct Packet {
    pub(crate) wire: WireId,
    pub(crate) to: Side,
    pub(crate) segment: Segment,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Read {
    Bytes(usize),
    Empty,
    Eof,
    Reset,
}

#[derive(Clone, Debug)]
pub(crate) struct Conditions {
    pub(crate) latency: Range<Duration>,
    /// Bytes that may be written and not yet read, in each direction.
    pub(crate) window: usize,
    /// The chance that a write or a read is cut short.
    pub(crate) chop: f64,
    pub(crate) server_refuses: bool,
    pub(crate) server_declines_tls: bool,
    pub(crate) handshakes_fail: bool,
    /// Connects to the server get no answer before this time.
    pub(crate) server_silent_until: Duration,
    /// The same two for each host of a cluster.
    pub(crate) host_refuses: [bool; hosts::MAX_HOSTS],
    pub(crate) host_silent_until: [Duration; hosts::MAX_HOSTS],
}

impl Conditions {
    pub(crate) fn new(latency: Range<Duration>, window: usize, chop: f64) -> Self {
        let (server_refuses, server_declines_tls, handshakes_fail, server_silent_until) = Default::default();
        Self {
            latency,
            window,
            chop,
            server_refuses,
            server_declines_tls,
            handshakes_fail,
            server_silent_until,
            host_refuses: Default::default(),
            host_silent_until: Default::default(),
        }
    }
}

#[derive(Default)]
struct End {
    /// On their way to this end, in order.
    inbound: VecDeque<(Duration, Segment)>,
    received: VecDeque<u8>,
    /// Written by this end and not yet read by the other.
    unread: usize,
    is_established: bool,
    is_blocked: bool,
    got_fin: bool,
    got_reset: bool,
    sent_fin: bool,
    is_closed: bool,
    is_awake: bool,
    is_encrypted: bool,
}

/// Encrypts, and decrypts.
fn scramble(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte ^= 0xa5);
}

/// What an observer of the wire can tell about the pooler's end.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Facts {
    pub(crate) shut_at: Option<Duration>,
    /// The start of the last time that its writes did not go through, and its end.
    blocked: Option<(Duration, Option<Duration>)>,
    pub(crate) was_reset: bool,
    /// By a fault.
    pub(crate) was_cut: bool,
}

impl Facts {
    /// Since when it had been blocked, if that lasted until `time`.
    pub(crate) fn blocked_until(self, time: Duration) -> Option<Duration> {
        self.blocked.filter(|(_, end)| end.is_none_or(|end| end >= time)).map(|(start, _)| start)
    }

    fn wrote(&mut self, now: Duration, is_blocked: bool) {
        match (&mut self.blocked, is_blocked) {
            (Some((_, end @ None)), false) => *end = Some(now),
            (None | Some((_, Some(_))), true) => self.blocked = Some((now, None)),
            _ => {}
        }
    }
}

struct Wire {
    ends: [End; 2],
    /// The worker that a client dialled. `None` on a wire to the database.
    worker: Option<u16>,
    /// Where the pooler sees a client come from.
    peer: Peer,
    near_end: NearEnd,
    /// Where and when the pooler dialled, on a wire to the database.
    dialled: Option<(Address, Duration)>,
    rng: Rng,
    held_until: Duration,
    facts: Facts,
}

pub(crate) struct Network {
    pub(crate) conditions: Conditions,
    wires: Vec<Wire>,
    /// By the side that the packets go to.
    due: [BinaryHeap<Reverse<(Duration, WireId)>>; 2],
    woken: [VecDeque<WireId>; 2],
    rng: Rng,
    pub(crate) digest: Digest,
}

impl Network {
    pub(crate) fn new(conditions: Conditions, rng: Rng) -> Self {
        let (due, woken, digest) = Default::default();
        Self { conditions, wires: Vec::new(), due, woken, rng, digest }
    }

    fn end(&mut self, wire: WireId, side: Side) -> &mut End {
        &mut self.wires[wire.0 as usize].ends[side as usize]
    }

    fn wire(&self, wire: WireId) -> &Wire {
        &self.wires[wire.0 as usize]
    }

    /// `rng` is the caller's own, so that taking one client out of a run changes little for the others.
    pub(crate) fn dial_pooler(&mut self, now: Duration, worker: u16, rng: Rng) -> WireId {
        self.dial(now, Some(worker), rng, Side::Pooler, Duration::ZERO)
    }

    pub(crate) fn dial_server(&mut self, now: Duration, address: Address) -> WireId {
        let rng = self.rng.fork();
        let of_host = hosts::index_of(&address).map(|host| self.conditions.host_silent_until[host]);
        let wire = self.dial(
            now,
            None,
            rng,
            Side::Far,
            self.conditions.server_silent_until.max(of_host.unwrap_or_default()),
        );
        self.wires[wire.0 as usize].dialled = Some((address, now));
        wire
    }

    fn dial(
        &mut self,
        now: Duration,
        worker: Option<u16>,
        rng: Rng,
        to: Side,
        held_until: Duration,
    ) -> WireId {
        let id = WireId(self.wires.len() as u32);
        let peer = Peer::Tcp(([127, 0, 0, 1], id.0 as u16).into());
        self.wires.push(Wire {
            ends: Default::default(),
            worker,
            peer,
            near_end: NearEnd::Unknown,
            dialled: None,
            rng,
            held_until,
            facts: Facts::default(),
        });
        self.send(now, id, to, Segment::Open);
        id
    }

    fn send(&mut self, now: Duration, id: WireId, to: Side, segment: Segment) {
        let wire = &mut self.wires[id.0 as usize];
        let inbound = &mut wire.ends[to as usize].inbound;
        let time = (now + wire.rng.duration(&self.conditions.latency)).max(wire.held_until);
        let time = inbound.back().map_or(time, |(last, _)| time.max(*last));
        inbound.push_back((time, segment));
        self.due[to as usize].push(Reverse((time, id)));
    }

    /// Returns how much was taken, or `None` if the wire is broken. After a short write the writer is woken
    /// when there is room.
    pub(crate) fn write(&mut self, now: Duration, id: WireId, side: Side, bytes: &[u8]) -> Option<usize> {
        let window = self.conditions.window;
        let end = self.end(id, side);
        if end.got_reset || end.sent_fin {
            return None;
        }
        let taken = bytes.len().min(window.saturating_sub(end.unread));
        end.unread += taken;
        end.is_blocked = taken < bytes.len();
        if side == Side::Pooler {
            self.wires[id.0 as usize].facts.wrote(now, taken < bytes.len());
        }
        let mut rest = &bytes[..taken];
        while !rest.is_empty() {
            let length = self.chopped(id, rest.len());
            let (piece, tail) = rest.split_at(length);
            let mut piece = piece.to_vec();
            if self.is_encrypted(id, side) {
                scramble(&mut piece);
            }
            self.send(now, id, side.other(), Segment::Data(piece));
            rest = tail;
        }
        Some(taken)
    }

    fn chopped(&mut self, id: WireId, length: usize) -> usize {
        let (chop, rng) = (self.conditions.chop, &mut self.wires[id.0 as usize].rng);
        if chop > 0.0 && rng.chance(chop) { 1 + rng.below(length as u64) as usize } else { length }
    }

    pub(crate) fn read(&mut self, id: WireId, side: Side, buffer: &mut [u8]) -> Read {
        let end = self.end(id, side);
        if end.received.is_empty() {
            return match (end.got_reset, end.got_fin) {
                (_, true) => Read::Eof,
                (true, _) => Read::Reset,
                _ => Read::Empty,
            };
        }
        let available = end.received.len().min(buffer.len());
        let length = self.chopped(id, available);
        let read = std::io::Read::read_exact(&mut self.end(id, side).received, &mut buffer[..length]);
        read.expect("that many bytes are there");
        if self.is_encrypted(id, side) {
            scramble(&mut buffer[..length]);
        }
        let writer = self.end(id, side.other());
        writer.unread -= length;
        if std::mem::take(&mut writer.is_blocked) {
            self.wake(id, side.other());
        }
        Read::Bytes(length)
    }

    pub(crate) fn shut_down(&mut self, now: Duration, id: WireId, side: Side) {
        self.hang_up(now, id, side, Segment::Fin);
    }

    /// As in TCP, closing with bytes unread resets the connection.
    pub(crate) fn close(&mut self, now: Duration, id: WireId, side: Side) {
        if self.end(id, side).received.is_empty() {
            self.hang_up(now, id, side, Segment::Fin);
            self.end(id, side).is_closed = true;
        } else {
            self.abort(now, id, side);
        }
    }

    pub(crate) fn abort(&mut self, now: Duration, id: WireId, side: Side) {
        self.hang_up(now, id, side, Segment::Reset);
        let end = self.end(id, side);
        (end.is_closed, end.received) = (true, VecDeque::new());
    }

    fn hang_up(&mut self, now: Duration, id: WireId, side: Side, segment: Segment) {
        if side == Side::Pooler {
            self.wires[id.0 as usize].facts.shut_at.get_or_insert(now);
        }
        let end = self.end(id, side);
        let is_news = !std::mem::replace(&mut end.sent_fin, true) || segment == Segment::Reset;
        if is_news && !end.got_reset {
            self.send(now, id, side.other(), segment);
        }
    }

    pub(crate) fn next_departure(&self, to: Side) -> Option<Duration> {
        self.due[to as usize].peek().map(|Reverse((time, _))| *time)
    }

    /// The next packet for `to` whose time has come.
    pub(crate) fn depart(&mut self, now: Duration, to: Side) -> Option<Packet> {
        loop {
            self.next_departure(to).filter(|time| *time <= now)?;
            let Reverse((_, wire)) = self.due[to as usize].pop()?;
            match self.wire(wire).held_until {
                until if until > now => self.due[to as usize].push(Reverse((until, wire))),
                _ => match self.depart_from(wire, to) {
                    Some(packet) => return Some(packet),
                    None => continue,
                },
            }
        }
    }

    /// The next packet on one wire, whatever its time.
    pub(crate) fn depart_from(&mut self, wire: WireId, to: Side) -> Option<Packet> {
        self.end(wire, to).inbound.pop_front().map(|(_, segment)| Packet { wire, to, segment })
    }

    #[cfg(test)]
    pub(crate) fn in_flight(&self) -> impl Iterator<Item = (WireId, Side)> + '_ {
        let ends = self.ids().flat_map(|wire| [(wire, Side::Pooler), (wire, Side::Far)]);
        ends.filter(|&(wire, side)| !self.wire(wire).ends[side as usize].inbound.is_empty())
    }

    pub(crate) fn arrive(&mut self, now: Duration, Packet { wire, to, segment }: Packet) {
        self.digest.number(now.as_nanos() as u64 ^ (u64::from(wire.0) << 33) ^ ((to as u64) << 32));
        let is_refused = segment == Segment::Open
            && self.is_to_server(wire)
            && (self.conditions.server_refuses
                || self.host(wire).is_some_and(|host| self.conditions.host_refuses[host])
                || hosts::is_dead(&self.dialled(wire).0));
        let end = &mut self.wires[wire.0 as usize].ends[to as usize];
        match segment {
            _ if end.got_reset => return,
            Segment::Data(_) if end.is_closed => {
                end.got_reset = true;
                return self.send(now, wire, to.other(), Segment::Reset);
            }
            Segment::Open if is_refused => return self.abort(now, wire, to),
            Segment::Open => {
                end.is_established = true;
                if to == Side::Far {
                    self.send(now, wire, Side::Pooler, Segment::Accepted);
                }
            }
            Segment::Accepted => end.is_established = true,
            Segment::Data(bytes) => {
                self.digest.bytes(&bytes);
                end.received.extend(&bytes);
            }
            Segment::Fin => end.got_fin = true,
            Segment::Reset => return self.reset_end(wire, to),
        }
        self.wake(wire, to);
    }

    fn reset_end(&mut self, wire: WireId, side: Side) {
        self.end(wire, side).got_reset = true;
        self.wires[wire.0 as usize].facts.was_reset |=
            side == Side::Pooler && !self.end(wire, side).is_closed;
        self.wake(wire, side);
    }

    pub(crate) fn wake(&mut self, wire: WireId, side: Side) {
        let end = self.end(wire, side);
        if !end.is_closed && !std::mem::replace(&mut end.is_awake, true) {
            self.woken[side as usize].push_back(wire);
        }
    }

    pub(crate) fn poll_woken(&mut self, side: Side) -> Option<WireId> {
        let wire = self.woken[side as usize].pop_front()?;
        self.end(wire, side).is_awake = false;
        Some(wire)
    }

    pub(crate) fn has_woken(&self) -> bool {
        self.woken.iter().any(|woken| !woken.is_empty())
    }

    /// A partition: nothing passes before `until`, and nothing is lost.
    pub(crate) fn hold(&mut self, wire: WireId, until: Duration) {
        let held_until = &mut self.wires[wire.0 as usize].held_until;
        *held_until = until.max(*held_until);
    }

    /// The far side sees a reset now and the pooler at `noticed_at`, before which the wire is half open.
    pub(crate) fn cut(&mut self, now: Duration, wire: WireId, noticed_at: Duration) {
        self.wires[wire.0 as usize].facts.was_cut = true;
        if !self.end(wire, Side::Far).got_reset {
            self.end(wire, Side::Pooler).inbound.clear();
            self.hold(wire, noticed_at);
            self.send(now, wire, Side::Pooler, Segment::Reset);
            self.reset_end(wire, Side::Far);
        }
    }

    /// Its process has been killed, so nobody waits for its backend to end.
    pub(crate) fn orphan(&mut self, now: Duration, wire: WireId) {
        self.close(now, wire, Side::Pooler);
        let facts = &mut self.wires[wire.0 as usize].facts;
        (facts.was_reset, facts.was_cut) = (true, true);
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = WireId> + use<> {
        (0..self.wires.len() as u32).map(WireId)
    }

    pub(crate) fn worker(&self, wire: WireId) -> Option<u16> {
        self.wire(wire).worker
    }

    pub(crate) fn peer(&self, wire: WireId) -> Peer {
        self.wire(wire).peer
    }

    pub(crate) fn near_end(&self, wire: WireId) -> NearEnd {
        self.wire(wire).near_end
    }

    pub(crate) fn set_port(&mut self, wire: WireId, port: u16) {
        self.wires[wire.0 as usize].near_end = NearEnd::Tcp(([127, 0, 0, 1], port).into());
    }

    pub(crate) fn set_peer(&mut self, wire: WireId, peer: Peer) {
        self.wires[wire.0 as usize].peer = peer;
    }

    /// For whatever this side writes and reads from now on.
    pub(crate) fn encrypt(&mut self, wire: WireId, side: Side) {
        self.end(wire, side).is_encrypted = true;
    }

    pub(crate) fn is_encrypted(&self, wire: WireId, side: Side) -> bool {
        self.wire(wire).ends[side as usize].is_encrypted
    }

    pub(crate) fn is_to_server(&self, wire: WireId) -> bool {
        self.worker(wire).is_none()
    }

    pub(crate) fn dialled(&self, wire: WireId) -> &(Address, Duration) {
        self.wire(wire).dialled.as_ref().expect("it leads to the database")
    }

    /// Which of a cluster it leads to.
    pub(crate) fn host(&self, wire: WireId) -> Option<usize> {
        hosts::index_of(&self.wire(wire).dialled.as_ref()?.0)
    }

    pub(crate) fn facts(&self, wire: WireId) -> Facts {
        self.wire(wire).facts
    }

    pub(crate) fn is_established(&self, wire: WireId, side: Side) -> bool {
        self.wire(wire).ends[side as usize].is_established
    }

    pub(crate) fn is_closed(&self, wire: WireId, side: Side) -> bool {
        self.wire(wire).ends[side as usize].is_closed
    }

    pub(crate) fn is_reset(&self, wire: WireId, side: Side) -> bool {
        self.wire(wire).ends[side as usize].got_reset
    }

    pub(crate) fn has_hung_up(&self, wire: WireId, seen_from: Side) -> bool {
        let end = &self.wire(wire).ends[seen_from as usize];
        end.got_fin || end.got_reset
    }

    /// The other side has read everything that `side` wrote.
    pub(crate) fn is_drained(&self, wire: WireId, side: Side) -> bool {
        self.wire(wire).ends[side as usize].unread == 0
    }
}

/// Bytes that a wire has not taken yet.
#[derive(Default)]
pub(crate) struct Backlog(Vec<u8>);

impl From<Vec<u8>> for Backlog {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl From<Backlog> for Vec<u8> {
    fn from(backlog: Backlog) -> Self {
        backlog.0
    }
}

impl Backlog {
    /// Returns false if the wire is broken, and drops the bytes then.
    pub(crate) fn write(
        &mut self,
        net: &mut Network,
        now: Duration,
        end: (WireId, Side),
        bytes: &[u8],
    ) -> bool {
        let taken = if self.0.is_empty() { net.write(now, end.0, end.1, bytes) } else { Some(0) };
        self.0.extend_from_slice(&bytes[taken.unwrap_or(bytes.len())..]);
        taken.is_some()
    }

    pub(crate) fn flush(&mut self, net: &mut Network, now: Duration, end: (WireId, Side)) -> bool {
        if self.0.is_empty() {
            return true;
        }
        let taken = net.write(now, end.0, end.1, &self.0);
        self.0.drain(..taken.unwrap_or(self.0.len()));
        taken.is_some()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
