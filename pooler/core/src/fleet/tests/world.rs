//! Hosts and the network between them, in steps of a millisecond.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::host::{Event, Host, Pool};
use super::{A_WHILE, millis, pool_scope};
use crate::budget::Scope;
use crate::census::PeerState;
use crate::config::{Address, Config};
use crate::entropy::Entropy;
use crate::fleet::{Action, Attempt, LinkEvent, PeerId};
use crate::ids::{ConnId, Seat, WorkerId};

const STEP: Duration = Duration::from_millis(1);

pub(super) struct World {
    pub(super) now: Duration,
    /// By port, which is mostly the `peer_id` too.
    pub(super) hosts: BTreeMap<u16, Host>,
    /// The limits of each pool that a host has.
    pools: Vec<Vec<Scope>>,
    /// Between two looks at the pools.
    pub(super) pace: Duration,
    wires: BTreeMap<Seat, Wire>,
    /// From whom to whom nothing gets through.
    pub(super) cuts: BTreeSet<(u16, u16)>,
    pub(super) latency: Duration,
    pub(super) weather: Weather,
    /// What each host has sent, in frames and bytes.
    pub(super) traffic: BTreeMap<u16, (u64, u64)>,
    /// If set, it gets every frame with its sender and its receiver.
    pub(super) recording: Option<Vec<(u16, u16, Vec<u8>)>>,
    serial: u64,
    entropy: Entropy,
}

/// One end of a link.
struct Wire {
    from: u16,
    to: u16,
    far_end: Seat,
    is_opening: bool,
}

/// The chances of each frame.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Weather {
    pub(super) lost: f64,
    pub(super) late: f64,
    pub(super) repeated: f64,
    pub(super) longest_delay: Duration,
}

impl World {
    pub(super) fn empty(pools: Vec<Vec<Scope>>, seed: u8) -> Self {
        Self {
            now: Duration::ZERO,
            hosts: BTreeMap::new(),
            pools,
            pace: millis(5),
            wires: BTreeMap::new(),
            cuts: BTreeSet::new(),
            latency: STEP,
            weather: Weather::default(),
            traffic: BTreeMap::new(),
            recording: None,
            serial: 0,
            entropy: Entropy::from_seed([seed; 32]),
        }
    }

    /// Every member is up and idle, with one pool.
    pub(super) fn of(config: &Config) -> Self {
        Self::with_pools(config, vec![vec![pool_scope("shop")]])
    }

    pub(super) fn with_pools(config: &Config, pools: Vec<Vec<Scope>>) -> Self {
        let mut world = Self::empty(pools, 0);
        config.peers.keys().for_each(|&id| world.start(id, config));
        world.run(A_WHILE);
        world
    }

    pub(super) fn start(&mut self, id: PeerId, config: &Config) {
        self.start_at(id, Config { peer_id: id, ..config.clone() });
    }

    pub(super) fn start_at(&mut self, port: u16, config: Config) {
        self.crash(port);
        self.hosts.insert(port, Host::new(self.now, config, &self.pools, self.entropy.bytes()));
    }

    pub(super) fn reload(&mut self, id: PeerId, config: &Config) {
        let (now, host) = (self.now, self.host(id));
        host.fleet.reconfigure(host.clock(now), Arc::new(Config { peer_id: id, ..config.clone() }));
        host.balance(now);
    }

    /// Its servers go with it.
    pub(super) fn crash(&mut self, port: u16) {
        self.hosts.remove(&port);
        let seats = self.wires.iter().filter(|(_, wire)| wire.from == port).map(|(&seat, _)| seat);
        seats.collect::<Vec<_>>().into_iter().for_each(|seat| self.close(seat));
        self.wires.retain(|_, wire| wire.to != port);
    }

    pub(super) fn shut_down(&mut self, port: u16) {
        self.host(port).fleet.leave();
        self.act(port);
        self.crash(port);
    }

    pub(super) fn isolate(&mut self, port: u16) {
        self.cuts.extend(self.hosts.keys().flat_map(|&other| [(port, other), (other, port)]));
    }

    pub(super) fn reclaim(&mut self, port: u16, peer: PeerId) -> Result<(), String> {
        let (now, host) = (self.now, self.host(port));
        host.fleet.reclaim(host.clock(now), peer)
    }

    pub(super) fn host(&mut self, port: u16) -> &mut Host {
        self.hosts.get_mut(&port).unwrap()
    }

    pub(super) fn pool(&mut self, port: u16) -> &mut Pool {
        &mut self.host(port).pools[0]
    }

    /// In each of its pools.
    pub(super) fn set_clients(&mut self, port: u16, clients: u32) {
        let (now, host) = (self.now, self.host(port));
        host.pools.iter_mut().for_each(|pool| pool.clients = clients);
        host.fleet.stir(host.clock(now), Duration::ZERO);
    }

    /// Of each host's first pool.
    pub(super) fn each(&self, count: impl Fn(&Pool) -> u32) -> Vec<u32> {
        self.hosts.values().map(|host| count(&host.pools[0])).collect()
    }

    pub(super) fn open(&self) -> Vec<u32> {
        self.each(|pool| pool.servers.len() as u32)
    }

    pub(super) fn opinion(&self, port: u16, of: PeerId) -> (PeerState, String) {
        let host = &self.hosts[&port];
        let status = host.fleet.status_of(host.clock(self.now), of).unwrap();
        (status.state, status.problem.unwrap_or_default())
    }

    pub(super) fn run(&mut self, span: Duration) {
        self.watch(span, |_| {});
    }

    pub(super) fn run_within(&mut self, limit: u32, span: Duration) {
        self.watch(span, |world| {
            assert!(world.open().iter().sum::<u32>() <= limit, "{:?} at {:?}", world.open(), world.now);
        });
    }

    /// `check` is called whenever a server may have been opened.
    pub(super) fn watch(&mut self, span: Duration, mut check: impl FnMut(&mut Self)) {
        let ports: Vec<_> = self.hosts.keys().copied().collect();
        for _ in 0..span.as_millis() {
            self.now += STEP;
            let (now, is_working) = (self.now, self.now.as_millis().is_multiple_of(self.pace.as_millis()));
            for port in &ports {
                let Some(host) = self.hosts.get_mut(port).filter(|host| host.frozen_until <= now) else {
                    continue;
                };
                host.step(now);
                if is_working {
                    let clock = host.clock(now);
                    host.pools.iter_mut().for_each(|pool| pool.work(now, clock, &mut self.entropy));
                }
                self.act(*port);
            }
            if is_working {
                check(self);
            }
        }
    }

    fn act(&mut self, port: u16) {
        while let Some(action) = self.host(port).fleet.poll_action() {
            match action {
                Action::Dial(attempt, Address::Tcp { port: to, .. }) => self.dial(port, to, attempt),
                Action::Dial(..) => unreachable!("every peer has a port"),
                Action::Send(seat, bytes) => self.send(seat, bytes),
                Action::Trust(_) => {}
                Action::Close(seat) => self.close(seat),
            }
        }
    }

    pub(super) fn new_seat(&mut self) -> Seat {
        self.serial += 1;
        Seat { worker: WorkerId(0), conn: ConnId { index: self.serial as u32, generation: 0 } }
    }

    fn post(&mut self, to: u16, delay: Duration, event: Event) {
        self.serial += 1;
        if let Some(host) = self.hosts.get_mut(&to) {
            host.inbox.insert((self.now + delay, self.serial), event);
        }
    }

    fn dial(&mut self, from: u16, to: u16, attempt: Attempt) {
        if self.cuts.contains(&(from, to)) || self.cuts.contains(&(to, from)) {
            return self.post(from, attempt.patience, Event::DialFailed(attempt));
        }
        if !self.hosts.contains_key(&to) {
            return self.post(from, self.latency * 2, Event::DialFailed(attempt));
        }
        let (near, far) = (self.new_seat(), self.new_seat());
        self.wires.insert(near, Wire { from, to, far_end: far, is_opening: true });
        self.wires.insert(far, Wire { from: to, to: from, far_end: near, is_opening: false });
        self.post(from, self.latency * 2, Event::Link(near, LinkEvent::Dialled(attempt)));
    }

    fn send(&mut self, seat: Seat, bytes: Vec<u8>) {
        let Some(wire) = self.wires.get_mut(&seat) else { return };
        let (from, to, far_end, is_opening) =
            (wire.from, wire.to, wire.far_end, std::mem::take(&mut wire.is_opening));
        let (frames, volume) = self.traffic.entry(from).or_default();
        (*frames, *volume) = (*frames + 1, *volume + bytes.len() as u64);
        self.recording.iter_mut().for_each(|recording| recording.push((from, to, bytes.clone())));
        let Weather { lost, late, repeated, longest_delay } = self.weather;
        if self.cuts.contains(&(from, to)) || self.entropy.fraction() < lost {
            return;
        }
        let copies = 1 + usize::from(!is_opening && self.entropy.fraction() < repeated);
        for copy in 0..copies {
            let is_late = copy > 0 || self.entropy.fraction() < late;
            let delay = if is_late { longest_delay.mul_f64(self.entropy.fraction()) } else { Duration::ZERO };
            self.post(to, self.latency + delay, Event::Link(far_end, event_of(&bytes, is_opening)));
        }
    }

    fn close(&mut self, seat: Seat) {
        if let Some(wire) = self.wires.remove(&seat).filter(|wire| !self.cuts.contains(&(wire.from, wire.to)))
        {
            self.post(wire.to, self.latency, Event::Link(wire.far_end, LinkEvent::Closed));
        }
    }
}

/// What a worker makes of a packet.
pub(super) fn event_of(bytes: &[u8], is_opening: bool) -> LinkEvent {
    if is_opening { LinkEvent::Accepted(bytes[8..].into()) } else { LinkEvent::Frame(bytes[4..].into()) }
}
