//! The least that the cores need around them: it carries out their outputs on simulated wires.

pub(super) mod parking;

use std::collections::{BTreeMap, VecDeque};
use std::task::Poll;
use std::time::Duration;

use pgshoal_core::config::{Address, Config};
use pgshoal_core::{
    ConnId, ConnectError, Handover, Instant, Job, MovingServer, Node, NodeMail, NodeRequest, Output, Worker,
    WorkerMail,
};

use crate::network::{Backlog, Network, Read, Side, WireId};
use crate::pooler::{Census, Drift, Weather, start_node};
use crate::rng::Rng;
use crate::tls::Handshake;

/// A sender and a recipient, where `None` is the node. Mail on one route stays in order.
pub(crate) type Route = (Option<u16>, Option<u16>);

enum Letter {
    ToNode(NodeMail),
    ToWorker(WorkerMail),
    Server(MovingServer, Option<(WireId, Socket)>),
}

#[derive(Default)]
struct Socket {
    /// While it is connecting.
    dialled: Option<Address>,
    handshake: Option<Handshake>,
    backlog: Backlog,
    is_paused: bool,
    reads_to_the_end: bool,
    has_seen_eof: bool,
    is_finishing: bool,
    has_failed: bool,
}

struct Thread {
    core: Worker,
    /// By the index of the connection.
    wires: Vec<Option<(ConnId, WireId)>>,
    ready: VecDeque<WireId>,
    /// The core's next deadline, and that in the world's time.
    deadline: Option<(Instant, Duration)>,
}

enum Owner {
    Nobody,
    Worker(u16, ConnId, Socket),
    /// Between a worker and a link.
    Parked,
    /// It is moving between workers, with another process, or closed.
    Away,
}

pub(crate) struct Shell {
    node: Node,
    requests: VecDeque<NodeRequest>,
    pub(super) handovers: VecDeque<Handover>,
    threads: Vec<Thread>,
    /// Its place among those that the weather stalls.
    pub(super) first_worker: usize,
    /// By wire.
    owners: Vec<Owner>,
    /// Wires that a worker has reset, while it still counts their backends.
    severed: Vec<((u16, ConnId), WireId)>,
    mail: BTreeMap<Route, VecDeque<(Duration, Letter)>>,
    /// Leaves the mail to `deliver_letter`.
    pub(crate) holds_mail: bool,
    #[cfg(test)]
    pub(crate) letters_posted: u64,
    mail_delay: std::ops::Range<Duration>,
    transit: std::ops::Range<Duration>,
    /// Each with the time at which it runs, earliest first.
    jobs: VecDeque<(Duration, Box<Job>)>,
    job_delay: std::ops::Range<Duration>,
    drift: Drift,
    rng: Rng,
    now: Duration,
    clock: Instant,
    buffer: Box<[u8]>,
    /// The most that was buffered for one connection since this was last cleared.
    pub(crate) largest_buffer: usize,
}

impl Shell {
    pub(crate) fn new(config: &Config, workers: u16, drift: Drift, mut rng: Rng) -> Self {
        let (node, cores) = start_node(config, workers, &mut rng);
        let thread = |core| Thread { core, wires: Vec::new(), ready: VecDeque::new(), deadline: None };
        Self {
            node,
            requests: VecDeque::new(),
            handovers: VecDeque::new(),
            first_worker: 0,
            threads: cores.into_iter().map(thread).collect(),
            owners: Vec::new(),
            severed: Vec::new(),
            mail: BTreeMap::new(),
            holds_mail: false,
            #[cfg(test)]
            letters_posted: 0,
            mail_delay: Default::default(),
            transit: Default::default(),
            jobs: VecDeque::new(),
            job_delay: Default::default(),
            drift,
            rng,
            now: Duration::ZERO,
            clock: drift.node_time(Duration::ZERO),
            buffer: vec![0; 16 * 1024].into(),
            largest_buffer: 0,
        }
    }

    pub(crate) fn step(&mut self, net: &mut Network, now: Duration, weather: &mut Weather) {
        self.begin_step(now, weather);
        if !weather.signals.is_empty() || weather.access.is_some() {
            self.with_node(|node, clock| weather.deliver(node, clock));
        }
        self.run_node(net, weather);
        while let Some(wire) = net.poll_woken(Side::Pooler) {
            if !self.notice(wire) {
                self.knock(net, wire);
            }
        }
        self.run_workers(net, weather);
    }

    pub(super) fn begin_step(&mut self, now: Duration, weather: &Weather) {
        (self.now, self.mail_delay, self.job_delay) =
            (now, weather.mail_delay.clone(), weather.services.delay.clone());
        self.transit = weather.transit.clone();
        self.clock = self.drift.node_time(now);
    }

    pub(super) fn run_node(&mut self, net: &mut Network, weather: &Weather) {
        let (now, clock) = (self.now, self.clock);
        while let Some(request) = self.requests.pop_front() {
            weather.answer(&mut self.node, clock, request);
            self.post_from_node();
        }
        while let Some((_, job)) = self.jobs.pop_front_if(|(time, _)| *time <= now) {
            let (worker, mail) = job.run(&weather.services);
            self.post((Some(worker.0), Some(worker.0)), Letter::ToWorker(mail));
        }
        if self.node.next_deadline().is_some_and(|deadline| deadline <= clock) {
            self.node.handle_timeout(clock);
            self.post_from_node();
        }
        while let Some(route) = self.due_route(weather) {
            self.deliver_letter(net, route);
        }
    }

    /// For a wire that has been woken. Returns whether the process has ever had it.
    pub(super) fn notice(&mut self, wire: WireId) -> bool {
        match *self.owner(wire) {
            Owner::Nobody => return false,
            Owner::Worker(worker, ..) => self.threads[usize::from(worker)].ready.push_back(wire),
            Owner::Parked | Owner::Away => {}
        }
        true
    }

    /// For one that is to be accepted.
    pub(super) fn knock(&mut self, net: &Network, wire: WireId) {
        let worker = net.worker(wire).map(|worker| usize::from(worker) % self.threads.len());
        worker.into_iter().for_each(|worker| self.threads[worker].ready.push_back(wire));
    }

    fn stalled_until(&self, weather: &Weather, worker: usize) -> Duration {
        weather.stalled_until[(self.first_worker + worker) % weather.stalled_until.len()]
    }

    pub(super) fn run_workers(&mut self, net: &mut Network, weather: &Weather) {
        let clock = self.clock;
        for worker in 0..self.threads.len() {
            if self.stalled_until(weather, worker) > self.now {
                continue;
            }
            while let Some(wire) = self.threads[worker].ready.pop_front() {
                self.serve(net, worker as u16, wire);
            }
            if self.threads[worker].deadline.is_some_and(|(deadline, _)| deadline <= clock) {
                self.act(net, worker as u16, |core| core.handle_timeout(clock));
            }
        }
    }

    pub(crate) fn next_deadline(&self, weather: &Weather) -> Option<Duration> {
        let mut next =
            self.node.next_deadline().map_or(Duration::MAX, |deadline| self.drift.world_time(deadline));
        for (worker, thread) in self.threads.iter().enumerate() {
            let stalled_until = self.stalled_until(weather, worker);
            let timer = thread.deadline.map_or(Duration::MAX, |(_, time)| time);
            next = next.min(if thread.ready.is_empty() { timer } else { self.now }.max(stalled_until));
        }
        next = self.jobs.front().map_or(next, |(time, _)| next.min(*time));
        if !self.mail.is_empty() {
            next = self.mail_times(weather).fold(next, |next, (time, _)| next.min(time));
        }
        (!weather.signals.is_empty() || !self.requests.is_empty())
            .then_some(self.now)
            .or((next < Duration::MAX).then_some(next))
    }

    fn mail_times(&self, weather: &Weather) -> impl Iterator<Item = (Duration, Route)> {
        self.mail.iter().filter(|_| !self.holds_mail).map(|(&route, letters)| {
            let stalled_until = route.1.map_or(Duration::ZERO, |to| self.stalled_until(weather, to.into()));
            (letters[0].0.max(stalled_until), route)
        })
    }

    fn due_route(&self, weather: &Weather) -> Option<Route> {
        if self.mail.is_empty() {
            return None;
        }
        self.mail_times(weather).min().filter(|(time, _)| *time <= self.now).map(|(_, route)| route)
    }

    #[cfg(test)]
    pub(crate) fn routes_with_mail(&self) -> impl Iterator<Item = Route> + '_ {
        self.mail.keys().copied()
    }

    pub(crate) fn deliver_letter(&mut self, net: &mut Network, route: Route) {
        let letters = self.mail.get_mut(&route).expect("there is mail on the route");
        let (_, letter) = letters.pop_front().expect("an empty route is removed");
        if letters.is_empty() {
            self.mail.remove(&route);
        }
        let clock = self.clock;
        match (letter, route.1) {
            (Letter::ToNode(mail), _) => {
                self.node.handle_mail(clock, mail);
                self.post_from_node();
            }
            (Letter::ToWorker(mail), Some(to)) => self.act(net, to, |core| core.handle_mail(clock, mail)),
            (Letter::Server(server, socket), Some(to)) => {
                let id = self.threads[usize::from(to)].core.handle_arrival(clock, server);
                match socket {
                    Some((wire, socket)) => self.attach(net, to, id, wire, socket),
                    None => {
                        self.carry_out(net, to);
                        self.act(net, to, |core| core.handle_reset(clock, id));
                    }
                }
            }
            (_, None) => unreachable!("only the node's mail goes to the node"),
        }
    }

    fn post(&mut self, route: Route, letter: Letter) {
        let transit = matches!(letter, Letter::Server(..)).then(|| self.rng.duration(&self.transit));
        let time = self.now + self.rng.duration(&self.mail_delay) + transit.unwrap_or_default();
        self.mail.entry(route).or_default().push_back((time, letter));
        #[cfg(test)]
        {
            self.letters_posted += 1;
        }
    }

    fn post_from_node(&mut self) {
        while let Some((to, mail)) = self.node.poll_mail() {
            self.post((None, Some(to.0)), Letter::ToWorker(mail));
        }
        while let Some(request) = self.node.poll_request() {
            match request {
                NodeRequest::Handover(request) => self.handovers.push_back(request),
                request => self.requests.push_back(request),
            }
        }
    }

    fn owner(&mut self, wire: WireId) -> &mut Owner {
        if self.owners.len() <= wire.0 as usize {
            self.owners.resize_with(wire.0 as usize + 1, || Owner::Nobody);
        }
        &mut self.owners[wire.0 as usize]
    }

    fn register(&mut self, worker: u16, id: ConnId, wire: WireId, socket: Socket) {
        let wires = &mut self.threads[usize::from(worker)].wires;
        wires.resize(wires.len().max(id.index() + 1), None);
        assert!(wires[id.index()].replace((id, wire)).is_none(), "a connection's slot was reused while open");
        *self.owner(wire) = Owner::Worker(worker, id, socket);
    }

    fn attach(&mut self, net: &mut Network, worker: u16, id: ConnId, wire: WireId, socket: Socket) {
        self.register(worker, id, wire, socket);
        net.wake(wire, Side::Pooler);
        self.carry_out(net, worker);
    }

    fn detach(&mut self, worker: u16, id: ConnId) -> Option<(WireId, Socket)> {
        let slot = self.threads[usize::from(worker)].wires.get_mut(id.index())?;
        let (_, wire) = slot.take_if(|(tenant, _)| *tenant == id)?;
        let Owner::Worker(_, _, socket) = std::mem::replace(self.owner(wire), Owner::Away) else {
            unreachable!()
        };
        Some((wire, socket))
    }

    fn act(&mut self, net: &mut Network, worker: u16, handle: impl FnOnce(&mut Worker)) {
        handle(&mut self.threads[usize::from(worker)].core);
        self.carry_out(net, worker);
    }

    fn serve(&mut self, net: &mut Network, worker: u16, wire: WireId) {
        let (now, clock) = (self.now, self.clock);
        let core = &mut self.threads[usize::from(worker)].core;
        let (id, socket) = match &mut self.owners[wire.0 as usize] {
            Owner::Worker(owner, id, socket) if *owner == worker => (*id, socket),
            Owner::Nobody if core.is_accepting() => {
                let id = core.handle_accept(clock, net.peer(wire));
                core.handle_near_end(id, net.near_end(wire));
                return self.attach(net, worker, id, wire, Socket::default());
            }
            Owner::Nobody => return net.abort(now, wire, Side::Pooler),
            _ => return,
        };
        if let Some(handshake) = &mut socket.handshake {
            let Poll::Ready(outcome) = handshake.poll(net, now, wire) else { return };
            socket.handshake = None;
            if outcome.is_err() {
                self.detach(worker, id);
                net.close(now, wire, Side::Pooler);
            }
            self.threads[usize::from(worker)].core.handle_tls(clock, id, outcome);
        } else if socket.dialled.is_some() {
            if let Some(address) = socket.dialled.take_if(|_| net.is_established(wire, Side::Pooler)) {
                core.handle_connected(clock, id, address);
            } else if net.is_reset(wire, Side::Pooler) {
                core.handle_connect_failed(
                    clock,
                    id,
                    ConnectError { reason: "refused".into(), is_local: false },
                );
            } else {
                return;
            }
        } else if !socket.is_paused
            && !socket.has_seen_eof
            && net.is_reset(wire, Side::Pooler)
            && self.rng.chance(0.5)
        {
            // A reset may show on a read before it shows on a write.
            net.wake(wire, Side::Pooler);
        } else if !socket.backlog.is_empty() {
            socket.has_failed |= !socket.backlog.flush(net, now, (wire, Side::Pooler));
            if socket.backlog.is_empty() {
                if socket.is_finishing {
                    net.shut_down(now, wire, Side::Pooler);
                }
                core.handle_unblocked(clock, id);
            }
        }
        self.carry_out(net, worker);
        while self.read(net, worker, wire) {
            self.carry_out(net, worker);
        }
    }

    /// Returns whether the core was told anything.
    fn read(&mut self, net: &mut Network, worker: u16, wire: WireId) -> bool {
        let (now, clock) = (self.now, self.clock);
        let Owner::Worker(_, id, socket) = &mut self.owners[wire.0 as usize] else { return false };
        let (id, core) = (*id, &mut self.threads[usize::from(worker)].core);
        let is_deaf = socket.has_seen_eof || (socket.is_paused && !socket.reads_to_the_end);
        if socket.handshake.is_some() || (is_deaf && !socket.has_failed) {
            return false;
        }
        match net.read(wire, Side::Pooler, &mut self.buffer) {
            Read::Empty => return false,
            Read::Bytes(length) => {
                core.handle_bytes(clock, id, &self.buffer[..length]);
                self.largest_buffer = self.largest_buffer.max(core.held_bytes(id));
            }
            Read::Eof if !socket.has_failed => {
                socket.has_seen_eof = true;
                core.handle_eof(clock, id);
            }
            Read::Eof | Read::Reset => {
                core.handle_reset(clock, id);
                self.detach(worker, id);
                net.close(now, wire, Side::Pooler);
            }
        }
        true
    }

    fn carry_out(&mut self, net: &mut Network, worker: u16) {
        let (now, clock) = (self.now, self.clock);
        loop {
            let thread = &mut self.threads[usize::from(worker)];
            let Some(output) = thread.core.poll_output() else {
                let deadline = thread.core.next_deadline();
                if deadline != thread.deadline.map(|(deadline, _)| deadline) {
                    thread.deadline = deadline.map(|deadline| (deadline, self.drift.world_time(deadline)));
                }
                return;
            };
            let target = match &output {
                Output::Send(id, _) | Output::Forward(id, _) | Output::StartTls(id, _) => Some(*id),
                Output::Pause(id) | Output::Resume(id) | Output::Probe(id) | Output::Finish(id) => Some(*id),
                _ => None,
            };
            let open = target
                .and_then(|id| thread.wires.get(id.index()).copied()?.filter(|(tenant, _)| *tenant == id));
            let socket = open.and_then(|(_, wire)| match &mut self.owners[wire.0 as usize] {
                Owner::Worker(_, _, socket) => Some((wire, socket)),
                _ => None,
            });
            match (output, socket) {
                (Output::Send(id, bytes), Some((wire, socket))) => {
                    let unwritten = socket.write(net, now, wire, bytes);
                    self.wrote(worker, id, unwritten, clock);
                }
                (Output::Forward(id, range), Some((wire, socket))) => {
                    let unwritten = socket.write(net, now, wire, &self.buffer[range]);
                    self.wrote(worker, id, unwritten, clock);
                }
                (Output::StartTls(_, start), Some((wire, socket))) => {
                    assert!(socket.backlog.is_empty(), "any window takes what comes before a handshake");
                    socket.handshake = Some(Handshake::start(net, now, wire, start));
                    net.wake(wire, Side::Pooler);
                }
                (Output::Run(job), _) => {
                    let time = now + self.rng.duration(&self.job_delay);
                    self.jobs.insert(self.jobs.partition_point(|(other, _)| *other <= time), (time, job));
                }
                (output, Some((wire, socket))) => socket.control(net, now, wire, &output),
                (Output::Connect(id, address), _) => {
                    let wire = net.dial_server(now, address.clone());
                    self.register(worker, id, wire, Socket { dialled: Some(address), ..Socket::default() });
                }
                (Output::Close(id), _) => {
                    self.severed.retain(|&(conn, _)| conn != (worker, id));
                    self.detach(worker, id)
                        .into_iter()
                        .for_each(|(wire, _)| net.close(now, wire, Side::Pooler));
                }
                (Output::Reset(id), _) => {
                    let Some((wire, _)) = self.detach(worker, id) else { continue };
                    net.abort(now, wire, Side::Pooler);
                    self.severed.push(((worker, id), wire));
                }
                (Output::ToNode(mail), _) => self.post((Some(worker), None), Letter::ToNode(mail)),
                (Output::ToWorker(to, mail), _) => {
                    self.post((Some(worker), Some(to.0)), Letter::ToWorker(mail))
                }
                (Output::Move(id, to, server), _) => {
                    let socket = self.detach(worker, id);
                    self.post((Some(worker), Some(to.0)), Letter::Server(server, socket));
                }
                (Output::HandOver(departure), _) => self.see_off(net, worker, *departure),
                (Output::Attach(id, name, unwritten), _) => self.take_in(net, worker, id, name, unwritten),
                (_, None) => {}
            }
        }
    }

    fn wrote(&mut self, worker: u16, id: ConnId, unwritten: usize, clock: Instant) {
        if unwritten > 0 {
            self.largest_buffer = self.largest_buffer.max(unwritten);
            self.threads[usize::from(worker)].core.handle_blocked(clock, id);
        }
    }

    pub(crate) fn census(&self) -> Census {
        let workers = self.threads.iter().map(|thread| Census::of_worker(&thread.core));
        workers.fold(Census::of_node(&self.node), |census, worker| census.with_worker(&worker))
    }
}

impl Socket {
    /// Returns how much is unwritten now.
    fn write(&mut self, net: &mut Network, now: Duration, wire: WireId, bytes: &[u8]) -> usize {
        assert!(self.handshake.is_none(), "the pooler wrote into a handshake");
        if !self.is_finishing && !self.backlog.write(net, now, (wire, Side::Pooler), bytes) {
            self.has_failed = true;
            net.wake(wire, Side::Pooler);
        }
        self.backlog.len()
    }

    fn control(&mut self, net: &mut Network, now: Duration, wire: WireId, output: &Output<'_>) {
        match output {
            Output::Pause(_) => return self.is_paused = true,
            Output::Resume(_) => self.is_paused = false,
            Output::Probe(_) => self.reads_to_the_end |= net.has_hung_up(wire, Side::Pooler),
            _ => {
                self.is_finishing = true;
                if self.backlog.is_empty() {
                    net.shut_down(now, wire, Side::Pooler);
                }
            }
        }
        net.wake(wire, Side::Pooler);
    }
}
