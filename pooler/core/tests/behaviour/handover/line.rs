//! Processes of one host that replace each other. Their rigs take turns with one list of sockets.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use pgshoal_core::config::Config;
use pgshoal_core::{Claim, ClaimStep, Command, Frame, Handover, Node, NodeRequest, Offer, Peer, SocketName};

use crate::rig::network::Network;
use crate::rig::wire::{cancel, messages, query};
use crate::rig::{Rig, Socket, SocketId};
use crate::stage::{self, TICK};

pub(super) const OWNER: Peer = Peer::Unix { uid: Some(1000) };
pub(super) const LISTENER: SocketName = SocketName(u64::MAX);

pub(super) fn config(lines: &str) -> Config {
    let mut config = stage::config(lines, 3);
    config.process.uid = Some(1000);
    config
}

pub(super) struct Process {
    pub(super) rig: Rig,
    /// Until it has been granted its estate.
    claim: Option<Claim>,
    pub(super) refusal: Option<String>,
    pub(super) is_accepting: bool,
    pub(super) has_listeners: bool,
    is_dead: bool,
}

/// Both ends go by the name of the older one's socket. `None` in a queue is its end.
struct Link {
    ends: [usize; 2],
    /// Towards each end.
    queues: [VecDeque<Option<Frame>>; 2],
}

pub(super) struct Line {
    pub(super) processes: Vec<Process>,
    pub(super) sockets: Vec<Socket>,
    pub(super) network: Network,
    links: BTreeMap<SocketName, Link>,
    /// No frame arrives meanwhile.
    pub(super) are_links_slow: bool,
    /// What waits in sockets that are between processes.
    unread: BTreeMap<SocketId, Vec<u8>>,
    pub(super) keys: BTreeMap<SocketId, Vec<u8>>,
    pub(super) most_servers: usize,
    /// Every frame that has arrived, and whether it was for the newer process.
    pub(super) tape: Vec<(bool, Frame)>,
}

impl Line {
    pub(super) fn start(lines: &str) -> Self {
        let (processes, sockets, links, unread, keys, tape) = Default::default();
        let network = Network { gives_keys: true, ..Network::default() };
        let mut line = Self {
            processes,
            sockets,
            network,
            links,
            are_links_slow: false,
            unread,
            keys,
            most_servers: 0,
            tape,
        };
        line.spawn(config(lines), 2, None);
        line
    }

    fn spawn(&mut self, config: Config, workers: u16, claim: Option<Claim>) {
        let mut rig = Rig::new(config.clone(), workers);
        (rig.node, rig.workers) = Node::new(config, workers, [self.processes.len() as u8; 32]);
        self.processes.first().inspect(|first| rig.now = first.rig.now);
        let is_accepting = claim.is_none();
        self.processes.push(Process {
            rig,
            claim,
            refusal: None,
            is_accepting,
            has_listeners: true,
            is_dead: false,
        });
    }

    /// Lends a process the sockets, and then carries out what its node has asked.
    pub(super) fn with<T>(&mut self, process: usize, act: impl FnOnce(&mut Rig) -> T) -> T {
        let swap = |line: &mut Self| {
            std::mem::swap(&mut line.processes[process].rig.sockets, &mut line.sockets);
            std::mem::swap(&mut line.processes[process].rig.network, &mut line.network);
        };
        swap(self);
        let result = act(&mut self.processes[process].rig);
        swap(self);
        self.most_servers = self.most_servers.max(self.servers().len());
        while let Some(request) = self.processes[process].rig.node.poll_request() {
            if let NodeRequest::Handover(request) = request {
                self.carry_out(process, request);
            }
        }
        result
    }

    fn carry_out(&mut self, process: usize, request: Handover) {
        let mut post = |link, frame| {
            let Link { ends, queues } = self.links.get_mut(&link).unwrap();
            queues[usize::from(ends[0] == process)].push_back(frame);
        };
        match request {
            Handover::Asked { link, .. } => {
                let (pid, listeners) = (process as u32 + 100, vec![("tcp".into(), LISTENER)]);
                let offer = Offer { pid, clock_origin: Duration::ZERO, listeners };
                self.with(process, |rig| rig.drive_node(|node, now| node.offer(now, link, offer)));
            }
            Handover::Send(link, frame) => post(link, Some(frame)),
            Handover::Close(SocketName(socket))
                if self.sockets[socket as usize].server.is_none()
                    && !self.keys.contains_key(&(socket as usize)) =>
            {
                post(SocketName(socket), None)
            }
            Handover::Close(SocketName(socket)) => self.sockets[socket as usize].is_closed = true,
            Handover::StopAccepting { .. } => {
                self.processes[process].is_accepting = false;
                self.with(process, |rig| rig.drive_node(Node::handle_accepting_stopped));
            }
            Handover::ResumeAccepting => self.processes[process].is_accepting = true,
            Handover::CloseListeners => self.processes[process].has_listeners = false,
        }
    }

    pub(super) fn in_charge(&self) -> usize {
        self.processes.iter().position(|process| process.is_accepting).expect("a process is in charge")
    }

    /// Starts a process that asks the one in charge, and returns its number.
    pub(super) fn ask_as(&mut self, peer: Peer, config: Config, workers: u16, spoil: fn(&mut [u8])) -> usize {
        let (older, newer) = (self.in_charge(), self.processes.len());
        let claim = Claim::new(&config, newer as u32 + 100);
        let mut request = claim.request();
        spoil(&mut request);
        self.spawn(config, workers, Some(claim));
        let socket = self.with(older, |rig| rig.accept(0, peer, &request));
        let refusal = Some(self.take(socket)).filter(|bytes| !bytes.is_empty());
        let queue = refusal.map(|bytes| Some(Frame { bytes, sockets: Vec::new() })).into_iter().collect();
        self.links.insert(
            SocketName(socket as u64),
            Link { ends: [older, newer], queues: [VecDeque::new(), queue] },
        );
        newer
    }

    /// Goes as far as the new process's being in charge, with nothing but that having reached it.
    pub(super) fn begin_replacing(&mut self, lines: &str, workers: u16) {
        let newer = self.ask_as(OWNER, config(lines), workers, |_| {});
        let link = *self.links.keys().next_back().unwrap();
        let older = self.links[&link].ends[0];
        while !self.processes[newer].is_accepting {
            assert_eq!(self.processes[newer].refusal, None);
            let end = (0..2).find(|&end| !self.links[&link].queues[end].is_empty());
            match end {
                Some(end) => self.pass_frame(link, end),
                None => self.with(older, |rig| rig.deliver(0)),
            }
        }
    }

    pub(super) fn replace(&mut self, lines: &str) {
        let newer = self.ask_as(OWNER, config(lines), 3, |_| {});
        self.run_for(TICK);
        assert_eq!(self.in_charge(), newer);
    }

    pub(super) fn busy_links(&self) -> Vec<(SocketName, usize)> {
        let ends = self.links.iter().flat_map(|(&name, link)| (0..2).map(move |end| (name, link, end)));
        ends.filter(|(_, link, end)| !link.queues[*end].is_empty())
            .map(|(name, _, end)| (name, end))
            .collect()
    }

    pub(super) fn pass_frame(&mut self, link: SocketName, end: usize) {
        let Link { ends, queues } = self.links.get_mut(&link).unwrap();
        let (to, frame) = (ends[end], queues[end].pop_front().unwrap());
        self.tape.extend(frame.clone().map(|frame| (end == 1, frame)));
        let process = &mut self.processes[to];
        match (&mut process.claim, frame) {
            (_, frame) if process.is_dead => frame.into_iter().for_each(|frame| self.lose(&frame)),
            (None, Some(frame)) => {
                self.with(to, |rig| rig.drive_node(|node, now| node.handle_frame(now, link, frame)))
            }
            (None, None) => self
                .with(to, |rig| rig.drive_node(|node, now| node.handle_link_closed(now, link, Vec::new()))),
            (Some(claim), frame) => {
                match frame.ok_or("the link was closed".into()).and_then(|frame| claim.hear(frame)) {
                    Ok(ClaimStep::More) => {}
                    Ok(ClaimStep::Offered(offer)) => {
                        assert_eq!(offer.listeners, [("tcp".into(), LISTENER)]);
                        queues[0].push_back(Some(claim.ready()));
                    }
                    Ok(ClaimStep::Granted(estate)) => {
                        (process.claim, process.is_accepting) = (None, true);
                        self.with(to, |rig| rig.drive_node(|node, now| node.take_over(now, link, estate)));
                    }
                    Err(refusal) => {
                        (process.refusal, process.is_dead) = (Some(refusal), true);
                        queues[0].push_back(None);
                    }
                }
            }
        }
    }

    fn lose(&mut self, frame: &Frame) {
        let sockets = frame.sockets.iter().filter(|&&socket| socket != LISTENER);
        sockets.for_each(|socket| self.sockets[socket.0 as usize].is_closed = true);
    }

    /// The frames that have not reached it count as unsent.
    pub(super) fn kill(&mut self, victim: usize) {
        (self.processes[victim].is_dead, self.processes[victim].is_accepting) = (true, false);
        for socket in (0..self.sockets.len()).filter(|&socket| self.processes[victim].rig.owns(socket)) {
            self.sockets[socket].is_closed = true;
        }
        for link in self.links.keys().copied().collect::<Vec<_>>() {
            let Some(end) = self.links[&link].ends.iter().position(|&process| process == victim) else {
                continue;
            };
            while !self.links[&link].queues[1 - end].is_empty() {
                self.pass_frame(link, 1 - end);
            }
            let Link { ends, queues } = self.links.get_mut(&link).unwrap();
            let (other, unsent) = (ends[1 - end], queues[end].drain(..).flatten().collect());
            if !self.processes[other].is_dead {
                self.with(other, |rig| {
                    rig.drive_node(|node, now| node.handle_link_closed(now, link, unsent))
                });
            }
        }
    }

    pub(super) fn running(&self) -> Vec<usize> {
        let is_running = |process: &Process| !process.is_dead && process.claim.is_none();
        (0..self.processes.len()).filter(|&number| is_running(&self.processes[number])).collect()
    }

    pub(super) fn has_finished(&self, process: usize) -> bool {
        let Process { rig, has_listeners, .. } = &self.processes[process];
        rig.workers.iter().all(|worker| worker.is_finished()) && !has_listeners
    }

    pub(super) fn holder_of(&self, socket: SocketId) -> Option<usize> {
        self.running().into_iter().find(|&process| self.processes[process].rig.owns(socket))
    }

    /// Those that are open, wherever they are.
    pub(super) fn servers(&self) -> Vec<SocketId> {
        let is_open = |socket: &Socket| socket.server.is_some() && !socket.is_closed;
        (0..self.sockets.len()).filter(|&socket| is_open(&self.sockets[socket])).collect()
    }

    pub(super) fn write(&mut self, socket: SocketId, bytes: &[u8]) {
        self.unread.entry(socket).or_default().extend(bytes);
        self.read_sockets();
    }

    /// Returns whether any had bytes.
    fn read_sockets(&mut self) -> bool {
        let held: Vec<_> =
            self.unread.keys().filter_map(|&socket| Some((socket, self.holder_of(socket)?))).collect();
        for &(socket, process) in &held {
            let bytes = self.unread.remove(&socket).unwrap();
            self.with(process, |rig| rig.write(socket, &bytes));
        }
        !held.is_empty()
    }

    pub(super) fn settle(&mut self) {
        loop {
            self.running().into_iter().for_each(|process| self.with(process, Rig::settle));
            let busy = if self.are_links_slow { Vec::new() } else { self.busy_links() };
            busy.iter().for_each(|&(link, end)| self.pass_frame(link, end));
            let has_mail =
                self.processes.iter().any(|process| !process.is_dead && process.rig.busy_lanes() > 0);
            if !self.read_sockets() && busy.is_empty() && !has_mail {
                return;
            }
        }
    }

    pub(super) fn advance(&mut self, span: Duration) {
        let running = self.running();
        for process in 0..self.processes.len() {
            match running.contains(&process) {
                true => self.with(process, |rig| rig.advance(span)),
                false => self.processes[process].rig.now = self.processes[process].rig.now + span,
            }
        }
    }

    pub(super) fn run_for(&mut self, span: Duration) {
        let end = self.processes[0].rig.now + span;
        self.settle();
        while let now = self.processes[0].rig.now
            && now < end
        {
            let next = self
                .running()
                .into_iter()
                .filter_map(|process| self.processes[process].rig.next_deadline())
                .min();
            self.advance(next.map_or(end, |next| next.min(end)) - now);
            self.settle();
        }
    }

    pub(super) fn command(&mut self, process: usize, command: Command) {
        self.with(process, |rig| rig.drive_node(|node, now| node.command(now, command)));
        self.settle();
    }

    pub(super) fn take(&mut self, socket: SocketId) -> Vec<u8> {
        let bytes = self.with(0, |rig| rig.take(socket));
        self.keys
            .extend(messages(&bytes).filter(|&(tag, _)| tag == b'K').map(|(_, key)| (socket, key.into())));
        bytes
    }

    /// As [`Rig::heard`].
    pub(super) fn heard(&mut self, client: SocketId) -> String {
        stage::in_words(&self.take(client))
    }

    pub(super) fn knock(&mut self, database: &str, user: &str) -> SocketId {
        let worker = self.keys.len() % self.processes[self.in_charge()].rig.workers.len();
        let client = self.with(self.in_charge(), |rig| rig.connect(worker, database, user, ""));
        self.keys.insert(client, Vec::new());
        client
    }

    #[track_caller]
    pub(super) fn client_of(&mut self, database: &str) -> SocketId {
        let client = self.knock(database, "u0");
        self.run_for(TICK);
        let heard = self.heard(client);
        assert!(heard.ends_with('Z'), "{heard}");
        client
    }

    #[track_caller]
    pub(super) fn client(&mut self) -> SocketId {
        self.client_of("d")
    }

    /// A client that is idle in a transaction.
    #[track_caller]
    pub(super) fn holder(&mut self) -> SocketId {
        let client = self.client();
        assert_eq!(self.ask(client, "BEGIN"), "CZ");
        client
    }

    /// Returns what the client hears within the time that a server may take to move.
    pub(super) fn ask(&mut self, client: SocketId, sql: &str) -> String {
        self.say(client, &query(sql))
    }

    pub(super) fn say(&mut self, client: SocketId, bytes: &[u8]) -> String {
        self.write(client, bytes);
        self.run_for(TICK * 10);
        self.heard(client)
    }

    /// Returns the cancel's own socket.
    pub(super) fn cancel_at(&mut self, process: usize, client: SocketId) -> SocketId {
        let packet = cancel(&self.keys[&client]);
        self.with(process, |rig| rig.accept(0, OWNER, &packet))
    }

    pub(super) fn set_stuck(&mut self, is_stuck: bool) {
        self.sockets
            .iter_mut()
            .flat_map(|socket| &mut socket.server)
            .for_each(|server| server.is_stuck = is_stuck);
    }

    /// What each server has been sent, as simple queries.
    pub(super) fn queries(&self) -> Vec<&str> {
        let servers = self.sockets.iter().flat_map(|socket| &socket.server);
        servers.flat_map(|server| &server.backend.queries).map(String::as_str).collect()
    }
}
