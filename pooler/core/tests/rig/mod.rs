//! A node and its workers, with sockets, mail and time in the test's hands.

#![allow(dead_code, reason = "each test binary uses a part of it")]

pub(crate) mod cluster;
pub(crate) mod network;
pub(crate) mod wire;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use network::{Fault, Network};
use pgshoal_core::config::{Address, AuthType, Config, Database, PoolMode, parse_auth_file};
use pgshoal_core::{
    ConnId, ConnectError, Detached, Instant, Marks, MovingServer, NearEnd, Node, NodeMail, Output, Peer,
    SocketName, TlsFacts, Worker, WorkerId, WorkerMail,
};
use proptest::test_runner::{Config as RunnerConfig, RngSeed, TestRunner};
use wire::Backend;

/// Transaction mode for any database, and for the users `u0` to `u2` without a password.
pub(crate) fn config(pool_size: u32) -> Config {
    Config {
        databases: [("*".into(), Database::default())].into(),
        users: parse_auth_file("users", b"\"u0\" \"\"\n\"u1\" \"\"\n\"u2\" \"\"\n").unwrap(),
        auth_type: AuthType::Trust,
        pool_mode: PoolMode::Transaction,
        default_pool_size: pool_size,
        ..Config::default()
    }
}

pub(crate) fn runner(cases: u32) -> TestRunner {
    let rng_seed = RngSeed::Fixed(1);
    TestRunner::new(RunnerConfig { cases, rng_seed, failure_persistence: None, ..RunnerConfig::default() })
}

/// An index into [`Rig::sockets`].
pub(crate) type SocketId = usize;

pub(crate) struct Socket {
    /// `None` while it moves between workers, and once it is closed.
    owner: Option<(usize, ConnId)>,
    /// What the pooler has written and the test has not taken.
    received: Vec<u8>,
    /// The pooler will write no more.
    pub(crate) is_finished: bool,
    pub(crate) is_closed: bool,
    /// It must be relayed when it is handed over.
    pub(crate) has_tls: bool,
    /// It is found broken when it is handed over.
    pub(crate) is_brittle: bool,
    pub(crate) server: Option<Server>,
}

impl Socket {
    /// One that no worker has yet.
    pub(crate) fn parked(server: Option<Server>) -> Self {
        Self {
            owner: None,
            received: Vec::new(),
            is_finished: false,
            is_closed: false,
            has_tls: false,
            is_brittle: false,
            server,
        }
    }
}

pub(crate) struct Server {
    pub(crate) database: String,
    pub(crate) user: String,
    pub(crate) host: String,
    /// It neither answers nor closes.
    pub(crate) is_stuck: bool,
    pub(crate) backend: Backend,
}

enum Letter {
    ToNode(NodeMail),
    ToWorker(WorkerMail),
    Server(SocketId, MovingServer),
}

/// The sender and the recipient, where `None` is the node.
type Lane = (Option<usize>, Option<usize>);

pub(crate) struct Rig {
    pub(crate) node: Node,
    pub(crate) workers: Vec<Worker>,
    pub(crate) sockets: Vec<Socket>,
    pub(crate) network: Network,
    pub(crate) now: Instant,
    /// Made by the workers, and not by the node or the rig.
    pub(crate) allocations: u64,
    /// By the workers and the node.
    pub(crate) allocated_bytes: u64,
    pub(crate) letters_delivered: u64,
    by_owner: BTreeMap<(usize, ConnId), SocketId>,
    servers: BTreeSet<SocketId>,
    /// No lane is empty.
    lanes: BTreeMap<Lane, VecDeque<Letter>>,
}

impl Rig {
    pub(crate) fn new(config: Config, workers: u16) -> Self {
        let (node, workers) = Node::new(config, workers, [1; 32]);
        Self {
            node,
            workers,
            sockets: Vec::new(),
            network: Network::default(),
            now: Instant::after_origin(Duration::ZERO),
            allocations: 0,
            allocated_bytes: 0,
            letters_delivered: 0,
            by_owner: BTreeMap::new(),
            servers: BTreeSet::new(),
            lanes: BTreeMap::new(),
        }
    }

    /// Sends a client's startup packet.
    pub(crate) fn connect(&mut self, worker: usize, database: &str, user: &str, more: &str) -> SocketId {
        self.connect_through(None, worker, (database, user), more)
    }

    pub(crate) fn connect_through(
        &mut self,
        port: Option<u16>,
        worker: usize,
        (database, user): (&str, &str),
        more: &str,
    ) -> SocketId {
        let conn = self.workers[worker].handle_accept(self.now, Peer::Unix { uid: None });
        self.workers[worker].handle_near_end(conn, NearEnd::Unix { peer_pid: 0, port });
        let client = self.add_socket(worker, conn);
        self.write(client, &wire::startup(database, user, more));
        client
    }

    pub(crate) fn accept(&mut self, worker: usize, peer: Peer, bytes: &[u8]) -> SocketId {
        let conn = self.workers[worker].handle_accept(self.now, peer);
        let client = self.add_socket(worker, conn);
        self.write(client, bytes);
        client
    }

    /// Its handshake is over at once, and nothing is encrypted.
    pub(crate) fn accept_tls(&mut self, worker: usize) -> SocketId {
        let client =
            self.accept(worker, Peer::Tcp(([192, 0, 2, 200], 1).into()), &[0, 0, 0, 8, 4, 210, 22, 47]);
        assert_eq!(self.take(client), b"S");
        let (_, conn) = self.sockets[client].owner.unwrap();
        let facts =
            TlsFacts { description: String::new(), channel_binding: None, client: Err(String::new()) };
        self.drive(worker, &[], |core, now| core.handle_tls(now, conn, Ok(facts)));
        client
    }

    /// For rigs that take turns with one list of sockets.
    pub(crate) fn owns(&self, socket: SocketId) -> bool {
        self.by_owner.values().any(|&owned| owned == socket)
    }

    /// Logs in to the pool of `d0` and `u0`.
    pub(crate) fn log_in(&mut self, worker: usize) -> SocketId {
        let client = self.connect(worker, "d0", "u0", "");
        self.settle();
        assert!(self.take(client).ends_with(&wire::message(b'Z', b"I")));
        client
    }

    pub(crate) fn write(&mut self, socket: SocketId, bytes: &[u8]) {
        let Some((worker, conn)) = self.sockets[socket].owner.filter(|_| !bytes.is_empty()) else { return };
        self.drive(worker, bytes, |core, now| core.handle_bytes(now, conn, bytes));
    }

    pub(crate) fn take(&mut self, socket: SocketId) -> Vec<u8> {
        std::mem::take(&mut self.sockets[socket].received)
    }

    pub(crate) fn hang_up(&mut self, socket: SocketId) {
        let Some((worker, conn)) = self.sockets[socket].owner else { return };
        self.drive(worker, &[], |core, now| core.handle_eof(now, conn));
    }

    pub(crate) fn open_servers(&self) -> impl Iterator<Item = (SocketId, &Server)> {
        self.servers.iter().filter_map(|&id| Some((id, self.sockets[id].server.as_ref()?)))
    }

    /// The servers that have something to do.
    pub(crate) fn busy_servers(&self) -> Vec<SocketId> {
        let is_busy =
            |socket: &Socket| socket.owner.is_some() && (socket.is_finished || !socket.received.is_empty());
        let is_frozen = |host: &str| self.network.members.get(host).is_some_and(|member| member.is_frozen);
        let running = self.open_servers().filter(|(_, server)| !server.is_stuck && !is_frozen(&server.host));
        running.map(|(id, _)| id).filter(|&id| is_busy(&self.sockets[id])).collect()
    }

    pub(crate) fn run_server(&mut self, server: SocketId) {
        let (requests, is_finished) = (self.take(server), self.sockets[server].is_finished);
        let Server { host, backend, .. } = self.sockets[server].server.as_mut().unwrap();
        let replies = match (self.network.members.get(host.as_str()), backend.answer(&requests)) {
            (Some(member), usual) => member.answer(host, &requests, usual),
            (None, usual) => usual,
        };
        self.write(server, &replies);
        if is_finished {
            self.hang_up(server);
        }
    }

    /// How many pairs of sender and recipient have mail on its way.
    pub(crate) fn busy_lanes(&self) -> usize {
        self.lanes.len()
    }

    /// Delivers the oldest letter of one such pair.
    pub(crate) fn deliver(&mut self, busy_lane: usize) {
        let (&lane, letters) = self.lanes.iter_mut().nth(busy_lane).unwrap();
        let letter = letters.pop_front().unwrap();
        self.lanes.retain(|_, letters| !letters.is_empty());
        self.letters_delivered += 1;
        match (letter, lane.1) {
            (Letter::ToNode(mail), None) => self.drive_node(|node, now| node.handle_mail(now, mail)),
            (Letter::ToWorker(mail), Some(worker)) => {
                self.drive(worker, &[], |core, now| core.handle_mail(now, mail));
            }
            (Letter::Server(socket, state), Some(worker)) => {
                let conn = self.workers[worker].handle_arrival(self.now, state);
                self.sockets[socket].owner = Some((worker, conn));
                self.by_owner.insert((worker, conn), socket);
                self.drive(worker, &[], |_, _| {});
            }
            _ => unreachable!("a letter is in its recipient's lane"),
        }
    }

    pub(crate) fn deliver_all(&mut self) {
        for turn in 0..100_000 {
            match self.busy_lanes() {
                0 => return,
                lanes => self.deliver(turn % lanes),
            }
        }
        panic!("the mail never ends");
    }

    /// Runs the mail and the servers until nothing more happens without time passing.
    pub(crate) fn settle(&mut self) {
        for _ in 0..10_000 {
            self.deliver_all();
            let busy = self.busy_servers();
            if busy.is_empty() {
                return;
            }
            busy.into_iter().for_each(|server| self.run_server(server));
        }
        panic!("the servers never come to rest");
    }

    /// Wakes only those whose deadline has come, so that a missing deadline shows.
    pub(crate) fn advance(&mut self, span: Duration) {
        let now = self.now + span;
        self.now = now;
        let is_due = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now);
        for worker in 0..self.workers.len() {
            if is_due(self.workers[worker].next_deadline()) {
                self.drive(worker, &[], Worker::handle_timeout);
            }
        }
        if is_due(self.node.next_deadline()) {
            self.drive_node(Node::handle_timeout);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.workers.iter().filter_map(Worker::next_deadline).chain(self.node.next_deadline()).min()
    }

    pub(crate) fn marks(&self) -> Marks {
        let mut marks = self.node.marks().clone();
        self.workers.iter().for_each(|worker| marks.add(worker.marks()));
        marks
    }

    pub(crate) fn drive_node(&mut self, input: impl FnOnce(&mut Node, Instant)) {
        self.allocated_bytes += allocation_counter::measure(|| input(&mut self.node, self.now)).bytes_total;
        while let Some((WorkerId(to), mail)) = self.node.poll_mail() {
            self.post((None, Some(to.into())), Letter::ToWorker(mail));
        }
    }

    fn post(&mut self, lane: Lane, letter: Letter) {
        self.lanes.entry(lane).or_default().push_back(letter);
    }

    fn add_socket(&mut self, worker: usize, conn: ConnId) -> SocketId {
        self.by_owner.insert((worker, conn), self.sockets.len());
        self.sockets.push(Socket { owner: Some((worker, conn)), ..Socket::parked(None) });
        self.sockets.len() - 1
    }

    /// Gives a worker one input, and carries out what it asks. `lent` is what `Output::Forward` refers to.
    fn drive(&mut self, worker: usize, lent: &[u8], input: impl FnOnce(&mut Worker, Instant)) {
        let (mut cores, mut connects) = (std::mem::take(&mut self.workers), Vec::new());
        let counted = allocation_counter::measure(|| {
            input(&mut cores[worker], self.now);
            while let Some(output) = cores[worker].poll_output() {
                allocation_counter::opt_out(|| connects.extend(self.carry_out(worker, lent, output)));
            }
        });
        self.allocations += counted.count_total;
        self.allocated_bytes += counted.bytes_total;
        self.workers = cores;
        connects.into_iter().for_each(|(conn, address)| self.open_server(worker, conn, address));
    }

    /// A connect succeeds at once, as only the startup packet tells whose it is. The login can be late.
    fn open_server(&mut self, worker: usize, conn: ConnId, address: Address) {
        let (socket, (host, fault)) = (self.add_socket(worker, conn), self.network.dial(&address));
        match fault {
            Some(Fault::Silent) => return,
            Some(Fault::Refusing) => {
                let error = ConnectError { reason: "refused".into(), is_local: false };
                return self.drive(worker, &[], |core, now| core.handle_connect_failed(now, conn, error));
            }
            None => self.servers.insert(socket),
        };
        self.drive(worker, &[], |core, now| core.handle_connected(now, conn, address));
        if let Some(pid) = wire::cancelled_pid(&self.sockets[socket].received) {
            self.network.cancelled.push(pid as usize);
            if !self.network.keeps_cancels_open {
                self.hang_up(socket);
            }
            return;
        }
        let backend = Backend::new(self.network.gives_keys.then_some(socket as u32));
        let (database, user) = wire::names_in(&self.sockets[socket].received);
        self.sockets[socket].server = Some(Server { database, user, host, is_stuck: false, backend });
    }

    /// Returns the connection to open, if that is what the output asks.
    fn carry_out(&mut self, worker: usize, lent: &[u8], output: Output<'_>) -> Option<(ConnId, Address)> {
        let find = |conn| self.by_owner[&(worker, conn)];
        match output {
            Output::Connect(conn, address) => return Some((conn, address)),
            Output::Send(conn, bytes) => self.receive(find(conn), bytes),
            Output::Forward(conn, range) => self.receive(find(conn), &lent[range]),
            // A worker takes bytes from a paused connection all the same.
            Output::Pause(_) | Output::Resume(_) | Output::Probe(_) => {}
            Output::StartTls(..) => {}
            Output::Finish(conn) | Output::Reset(conn) => {
                let socket = find(conn);
                self.sockets[socket].is_finished = true;
            }
            // A connect that has no address yet has no socket.
            Output::Close(conn) if !self.by_owner.contains_key(&(worker, conn)) => {}
            Output::Close(conn) => {
                let socket = find(conn);
                self.by_owner.remove(&(worker, conn));
                self.servers.remove(&socket);
                let socket = &mut self.sockets[socket];
                (socket.owner, socket.is_finished, socket.is_closed) = (None, true, true);
            }
            Output::ToNode(mail) => self.post((Some(worker), None), Letter::ToNode(mail)),
            Output::ToWorker(WorkerId(to), mail) => {
                self.post((Some(worker), Some(to.into())), Letter::ToWorker(mail))
            }
            Output::HandOver(departure) => {
                let sockets: Vec<_> = departure.conns().into_iter().map(|conn| (conn, find(conn))).collect();
                let detached = sockets.into_iter().map(|(conn, socket)| {
                    self.by_owner.remove(&(worker, conn));
                    self.servers.remove(&socket);
                    self.sockets[socket].owner = None;
                    let is_relayed = std::mem::take(&mut self.sockets[socket].has_tls);
                    let is_whole = !self.sockets[socket].is_brittle;
                    self.sockets[socket].is_closed |= !is_whole;
                    is_whole.then(|| Detached {
                        socket: SocketName(socket as u64),
                        unwritten: Vec::new(),
                        is_relayed,
                    })
                });
                let mail = departure.into_mail(detached.collect());
                self.post((Some(worker), None), Letter::ToNode(mail));
            }
            Output::Attach(conn, SocketName(socket), unwritten) => {
                let socket = socket as usize;
                self.by_owner.insert((worker, conn), socket);
                self.sockets[socket].owner = Some((worker, conn));
                self.servers.extend(self.sockets[socket].server.as_ref().map(|_| socket));
                self.receive(socket, &unwritten);
            }
            Output::Run(_) if self.network.is_dns_stuck => {}
            Output::Run(job) => {
                let (WorkerId(to), mail) = job.run(&self.network);
                self.post((Some(worker), Some(to.into())), Letter::ToWorker(mail));
            }
            Output::Move(conn, WorkerId(to), state) => {
                let socket = find(conn);
                self.by_owner.remove(&(worker, conn));
                self.sockets[socket].owner = None;
                self.post((Some(worker), Some(to.into())), Letter::Server(socket, state));
            }
        }
        None
    }

    fn receive(&mut self, socket: SocketId, bytes: &[u8]) {
        assert!(!self.sockets[socket].is_finished, "a write to a finished socket");
        self.sockets[socket].received.extend_from_slice(bytes);
    }
}
