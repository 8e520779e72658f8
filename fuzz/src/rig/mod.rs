//! A node and its workers in a shell of plain data, which holds them to their side of the contract.

mod client;
pub(crate) mod log;
mod operator;
pub(crate) mod password;
mod server;
mod setup;
mod socket;
mod steps;
pub(crate) mod wire;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

pub(crate) use client::{LAST_STOCK_REQUEST, identity, is_goodbye, request};
use pgshoal_core::config::Config;
use pgshoal_core::{ConnId, Instant, MovingServer, Node, NodeMail, Output, Worker, WorkerMail};
pub(crate) use server::STOCK_REPLIES;
use server::Server;
pub(crate) use setup::Setup;
pub(crate) use socket::Side;
use socket::{Event, OWN_FATAL, Peer, Presence, Reading, Socket, State};
pub(crate) use wire::contains;

use crate::secrets::spells_canary;

const MAX_WORKERS: usize = 3;
/// The node's number among the senders and recipients of mail.
const NODE: usize = MAX_WORKERS;
const PARTIES: usize = MAX_WORKERS + 1;

const READ_BYTES: usize = 16 * 1024;
/// What is read ahead, the longest Parse, and one read.
const MAX_HELD_OF_CLIENT: usize = 32 * 1024 + setup::MAX_PREPARED_BYTES as usize + READ_BYTES;
const MAX_HELD_OF_SERVER: usize = (1 << 20) + 5 + READ_BYTES;
/// A greeting, corrected settings, a reply and a last error may each come from one.
const MAX_READS_INTO_BACKLOG: usize = 4;
/// More rounds of anything than this is a loop without end.
const MAX_ROUNDS: usize = 5000;

/// The input holds text that the checks take for the pooler's own.
pub(crate) fn is_ambiguous(input: &[u8]) -> bool {
    spells_canary(input) || contains(input, &OWN_FATAL[7..])
}

enum Letter {
    ToNode(NodeMail),
    ToWorker(WorkerMail),
    Server(MovingServer, usize),
}

pub(crate) struct Rig {
    setup: Setup,
    now: Instant,
    node: Node,
    workers: Vec<Worker>,
    /// For each worker, where its connections are in `sockets`.
    seats: Vec<BTreeMap<ConnId, usize>>,
    sockets: Vec<Socket>,
    /// One queue for each sender and recipient.
    lanes: [VecDeque<Letter>; PARTIES * PARTIES],
    is_lane_held: [bool; PARTIES * PARTIES],
    split: Option<Side>,
    floods: usize,
    /// What a reload finds. `None` if it is broken.
    file: Option<Config>,
    /// A server has said something out of turn.
    has_server_strayed: bool,
    /// It mattered where a read ended: one led to a pause, or went on past a server's ReadyForQuery.
    pub(crate) depends_on_reads: bool,
}

impl Rig {
    /// The side that is `split` is read in small pieces.
    pub(crate) fn new(setup: Setup, split: Option<Side>) -> Self {
        log::watch();
        let count = 1 + usize::from(setup.workers) % MAX_WORKERS;
        let (node, workers) = Node::new(setup.config(), count as u16, [7; 32]);
        Self {
            setup,
            now: Instant::after_origin(Duration::ZERO),
            node,
            workers,
            seats: vec![BTreeMap::new(); count],
            sockets: Vec::new(),
            lanes: Default::default(),
            is_lane_held: Default::default(),
            split,
            floods: 0,
            file: None,
            has_server_strayed: false,
            depends_on_reads: false,
        }
    }

    /// All that was written to each socket, in the order in which they were opened.
    pub(crate) fn transcripts(&self) -> Vec<Vec<u8>> {
        self.sockets.iter().map(|socket| socket.written.clone()).collect()
    }

    /// Everyone hangs up and time passes. Servers that are opened from now on behave, and must be let go of.
    pub(crate) fn wind_down(mut self) {
        self.is_lane_held.fill(false);
        self.sockets.iter_mut().for_each(|socket| socket.hang_up(Presence::Gone));
        self.let_peers_talk(true);
        self.restore();
        self.repeat("timers", |rig| {
            rig.let_peers_talk(true);
            rig.next_deadline().map(|deadline| rig.wake_at(deadline)).is_some()
        });
        for worker in &self.workers {
            assert_eq!(worker.connections(), 0, "a worker keeps a connection for ever");
            assert_eq!(worker.is_finished(), self.node.is_shutting_down());
        }
        let (clients, permits) = (self.node.clients(), self.node.permits());
        assert!(self.node.is_empty(), "the node is not empty: {clients} clients, {permits} permits");
    }

    fn repeat(&mut self, what: &str, mut round: impl FnMut(&mut Self) -> bool) {
        assert!((0..MAX_ROUNDS).any(|_| !round(self)), "{what} never come to rest");
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.workers.iter().filter_map(Worker::next_deadline).chain(self.node.next_deadline()).min()
    }

    fn wake_at(&mut self, time: Instant) {
        self.now = self.now.max(time);
        for worker in 0..self.workers.len() {
            self.workers[worker].handle_timeout(self.now);
            self.carry_out(worker, &[]);
        }
        self.node.handle_timeout(self.now);
        self.post_from_node();
        self.settle();
    }

    /// Reads every socket that may be read, and delivers the mail that is not held.
    fn settle(&mut self) {
        self.repeat("letters", |rig| {
            let mut is_busy = false;
            for index in 0..rig.sockets.len() {
                let is_split = rig.split == Some(rig.sockets[index].side());
                let piece = if is_split { 1 + usize::from(rig.setup.piece) } else { READ_BYTES };
                while let Some(event) = rig.sockets[index].poll(piece) {
                    rig.dispatch(index, event);
                    is_busy = true;
                }
            }
            for lane in 0..rig.lanes.len() {
                while !rig.is_lane_held[lane] && rig.deliver(lane) {
                    is_busy = true;
                }
            }
            is_busy
        });
    }

    fn dispatch(&mut self, index: usize, event: Event) {
        let socket = &mut self.sockets[index];
        let (worker, id) = socket.seat.expect("only a seated socket has events");
        match event {
            Event::Bytes(bytes) => return self.read(index, worker, id, &bytes),
            Event::Eof => self.workers[worker].handle_eof(self.now, id),
            Event::Unblocked => self.workers[worker].handle_unblocked(self.now, id),
            Event::Reset => {
                socket.state = State::Dropped;
                self.workers[worker].handle_reset(self.now, id);
            }
        }
        self.carry_out(worker, &[]);
    }

    fn read(&mut self, index: usize, worker: usize, id: ConnId, bytes: &[u8]) {
        let socket = &self.sockets[index];
        self.depends_on_reads |= socket.has_read_past_ready(bytes.len());
        let obeys_pauses = socket.reading == Reading::On;
        let limit = if socket.is_client() { MAX_HELD_OF_CLIENT } else { MAX_HELD_OF_SERVER };
        let others =
            self.seats[worker].values().filter(|&&other| other != index && self.sockets[other].is_blocked);
        let backlogs: Vec<_> = others.map(|&other| (other, self.sockets[other].written.len())).collect();

        self.workers[worker].handle_bytes(self.now, id, bytes);
        self.carry_out(worker, bytes);
        self.depends_on_reads |= self.sockets[index].reading == Reading::Paused;
        if !obeys_pauses {
            return;
        }
        let held = self.workers[worker].held_bytes(id);
        assert!(held <= limit, "{held} bytes are held");
        for (other, before) in backlogs {
            let other = &mut self.sockets[other];
            other.reads_into_backlog += usize::from(other.written.len() > before);
            assert!(other.reads_into_backlog <= MAX_READS_INTO_BACKLOG, "a backlog keeps growing");
        }
    }

    fn deliver(&mut self, lane: usize) -> bool {
        let Some(letter) = self.lanes[lane].pop_front() else { return false };
        let recipient = lane % PARTIES;
        match letter {
            Letter::ToNode(mail) => {
                self.node.handle_mail(self.now, mail);
                self.post_from_node();
                return true;
            }
            Letter::ToWorker(mail) => self.workers[recipient].handle_mail(self.now, mail),
            Letter::Server(server, index) => {
                let id = self.workers[recipient].handle_arrival(self.now, server);
                self.seats[recipient].insert(id, index);
                let socket = &mut self.sockets[index];
                (socket.seat, socket.reading) = (Some((recipient, id)), Reading::On);
            }
        }
        self.carry_out(recipient, &[]);
        true
    }

    fn post_from_node(&mut self) {
        self.answer_node();
        while let Some((to, mail)) = self.node.poll_mail() {
            self.lanes[lane(NODE, to.0.into())].push_back(Letter::ToWorker(mail));
        }
    }

    /// `lent` is what the worker was last given to read.
    fn carry_out(&mut self, worker: usize, lent: &[u8]) {
        let (core, seats) = (&mut self.workers[worker], &mut self.seats[worker]);
        while let Some(output) = core.poll_output() {
            let index = |id| *seats.get(&id).expect("an output names an open connection");
            let mut post = |to: usize, letter| self.lanes[lane(worker, to)].push_back(letter);
            let mut write = |id, bytes| {
                let socket = &mut self.sockets[index(id)];
                socket.write(bytes, self.has_server_strayed);
                socket.is_blocked.then_some(id)
            };
            let mut blocked = None;
            match output {
                Output::Send(id, bytes) => blocked = write(id, bytes),
                Output::Forward(id, range) => blocked = write(id, &lent[range]),
                Output::Pause(id) => self.sockets[index(id)].set_reading(Reading::Paused),
                Output::Resume(id) => self.sockets[index(id)].set_reading(Reading::On),
                Output::Probe(id) if self.sockets[index(id)].presence == Presence::Here => {}
                Output::Probe(id) => self.sockets[index(id)].set_reading(Reading::ToTheEnd),
                Output::Finish(id) => self.sockets[index(id)].finish(),
                Output::Reset(id) => self.sockets[index(id)].state = State::Dropped,
                Output::Connect(id, address) => {
                    seats.insert(id, self.sockets.len());
                    let server = Peer::Server(Server::new(self.setup.server_auth));
                    self.sockets.push(Socket::new(server, State::Connecting(address), (worker, id)));
                }
                Output::Close(id) => {
                    let socket = &mut self.sockets[index(id)];
                    (socket.state, socket.seat) = (State::Dropped, None);
                    seats.remove(&id);
                }
                Output::Move(id, to, server) => {
                    self.sockets[index(id)].seat = None;
                    post(to.0.into(), Letter::Server(server, index(id)));
                    seats.remove(&id);
                }
                Output::StartTls(..) => unreachable!("TLS is off"),
                // The owner has asked to take over, and its socket fails.
                Output::HandOver(departure) => {
                    for id in departure.conns() {
                        let socket = &mut self.sockets[seats.remove(&id).expect("it is open")];
                        (socket.state, socket.seat) = (State::Dropped, None);
                    }
                    post(NODE, Letter::ToNode(departure.into_mail(vec![None])));
                }
                Output::Attach(..) => unreachable!("no link is opened"),
                Output::Run(job) => {
                    let (to, mail) = job.run(&setup::NoServices);
                    post(to.0.into(), Letter::ToWorker(mail));
                }
                Output::ToNode(mail) => post(NODE, Letter::ToNode(mail)),
                Output::ToWorker(to, mail) => post(to.0.into(), Letter::ToWorker(mail)),
            }
            if let Some(id) = blocked {
                core.handle_blocked(self.now, id);
            }
        }
        assert_eq!(core.sockets(), seats.len(), "a worker and its shell disagree on what is open");
    }
}

fn lane(sender: usize, recipient: usize) -> usize {
    sender * PARTIES + recipient
}
