//! One worker and its node, for targets that need only a login: every handshake succeeds, and work is done at once.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use pgshoal_core::config::{Address, Config, LdapOptions, LimitScope, PasswordSource};
use pgshoal_core::{ConnId, Detached, Instant, Node, Output, Outside, Peer, SocketName, TlsFacts, Worker};

use crate::rig::log;
use crate::rig::wire::{Message, PROTOCOL_3_0, UNTAGGED, decode, encode, message};

pub(crate) const CHANNEL_BINDING: &[u8] = b"the hash of a certificate";
pub(crate) const SSL_REQUEST: &[u8] = b"\0\0\0\x08\x04\xd2\x16\x2f";

pub(crate) struct Lobby {
    now: Instant,
    node: Node,
    worker: Worker,
    unheard: BTreeMap<ConnId, Vec<u8>>,
    /// The first one that was opened.
    pub(crate) server: Option<ConnId>,
    /// In a fleet no connect is answered unless the target does it.
    pub(crate) dialled: Vec<(ConnId, Address)>,
    /// Connections that have come from another process.
    pub(crate) attached: Vec<(ConnId, SocketName)>,
    /// How many have left for another. Each is named by its place.
    pub(crate) detached: u64,
}

impl Lobby {
    pub(crate) fn new(config: Config) -> Self {
        log::watch();
        let (node, mut workers) = Node::new(config, 1, [7; 32]);
        let now = Instant::after_origin(Duration::ZERO);
        Self {
            now,
            node,
            worker: workers.remove(0),
            unheard: BTreeMap::new(),
            server: None,
            dialled: Vec::new(),
            attached: Vec::new(),
            detached: 0,
        }
    }

    pub(crate) fn accept(&mut self, address: IpAddr) -> ConnId {
        self.accept_from(Peer::Tcp(SocketAddr::new(address, 1)))
    }

    pub(crate) fn accept_from(&mut self, peer: Peer) -> ConnId {
        let id = self.worker.handle_accept(self.now, peer);
        self.settle();
        id
    }

    pub(crate) fn with_node<T>(&mut self, act: impl FnOnce(&mut Node, Instant) -> T) -> T {
        let result = act(&mut self.node, self.now);
        self.settle();
        result
    }

    pub(crate) fn say(&mut self, id: ConnId, bytes: &[u8]) {
        self.worker.handle_bytes(self.now, id, bytes);
        self.settle();
    }

    pub(crate) fn connect(&mut self, id: ConnId, address: Address) {
        self.worker.handle_connected(self.now, id, address);
        self.settle();
    }

    pub(crate) fn hang_up(&mut self, id: ConnId) {
        self.worker.handle_eof(self.now, id);
        self.settle();
    }

    /// Lets time pass for the node too.
    pub(crate) fn wait(&mut self, span: Duration) {
        let end = self.now + span;
        for _ in 0..1000 + span.as_millis() {
            let next = self.worker.next_deadline().into_iter().chain(self.node.next_deadline()).min();
            let Some(deadline) = next.filter(|&deadline| deadline <= end) else { return self.now = end };
            self.now = self.now.max(deadline);
            self.node.handle_timeout(self.now);
            self.worker.handle_timeout(self.now);
            self.settle();
        }
        panic!("a timer spins");
    }

    /// What was written to a connection since the last call.
    pub(crate) fn hear(&mut self, id: ConnId) -> Vec<u8> {
        self.unheard.remove(&id).unwrap_or_default()
    }

    /// Says a message, and gives the first of the answer.
    pub(crate) fn exchange(&mut self, id: ConnId, said: Message) -> Option<Message> {
        self.say(id, &encode(&[said]));
        decode(&self.hear(id), true).expect("the pooler frames what it says").map(|(answer, _)| answer)
    }

    pub(crate) fn held_bytes(&self, id: ConnId) -> usize {
        self.worker.held_bytes(id)
    }

    /// Lets time pass, for as long as the worker has something to do within a moment.
    pub(crate) fn rest(&mut self) {
        let is_soon = |deadline, now| deadline <= now + Duration::from_millis(100);
        while let Some(deadline) = self.worker.next_deadline().filter(|&deadline| is_soon(deadline, self.now))
        {
            self.now = self.now.max(deadline);
            self.worker.handle_timeout(self.now);
            self.settle();
        }
    }

    fn settle(&mut self) {
        type Event = Box<dyn FnOnce(&mut Worker, Instant)>;
        let mut events = std::collections::VecDeque::<Event>::new();
        let is_in_fleet = self.node.config().limit_scope == LimitScope::Fleet;
        loop {
            while let Some(output) = self.worker.poll_output() {
                match output {
                    Output::Send(id, bytes) => self.unheard.entry(id).or_default().extend(bytes),
                    Output::ToNode(mail) => self.node.handle_mail(self.now, mail),
                    Output::ToWorker(_, mail) => {
                        events.push_back(Box::new(|worker, now| worker.handle_mail(now, mail)));
                    }
                    Output::Connect(id, address) if is_in_fleet => self.dialled.push((id, address)),
                    Output::Connect(id, address) if self.server.is_none() => {
                        self.server = Some(id);
                        events.push_back(Box::new(move |worker, now| {
                            worker.handle_connected(now, id, address)
                        }));
                    }
                    Output::StartTls(id, _) => {
                        events
                            .push_back(Box::new(move |worker, now| worker.handle_tls(now, id, Ok(facts()))));
                    }
                    Output::Run(job) => {
                        events
                            .push_back(Box::new(|worker, now| worker.handle_mail(now, job.run(&Nothing).1)));
                    }
                    Output::Attach(id, socket, _) => self.attached.push((id, socket)),
                    Output::HandOver(departure) => {
                        let sockets = departure.conns().into_iter().map(|_| {
                            self.detached += 1;
                            let socket = SocketName(self.detached - 1);
                            Some(Detached { socket, unwritten: Vec::new(), is_relayed: false })
                        });
                        self.node.handle_mail(self.now, departure.into_mail(sockets.collect()));
                    }
                    _ => {}
                }
            }
            if let Some(event) = events.pop_front() {
                event(&mut self.worker, self.now);
            } else if let Some((_, mail)) = self.node.poll_mail() {
                self.worker.handle_mail(self.now, mail);
            } else {
                return;
            }
        }
    }
}

/// The user `u` asks for the database `u`.
pub(crate) fn startup() -> Message {
    message(UNTAGGED, [PROTOCOL_3_0, b"user\0u\0\0"].concat())
}

fn facts() -> TlsFacts {
    let channel_binding = Some(CHANNEL_BINDING.into());
    TlsFacts { description: "TLS".into(), channel_binding, client: Err("no certificate".into()) }
}

struct Nothing;

impl Outside for Nothing {
    fn resolve(&self, _: &str) -> Result<Vec<IpAddr>, String> {
        Ok(vec![[127, 0, 0, 1].into()])
    }

    fn check_ldap(&self, _: &LdapOptions, _: &str, _: &[u8]) -> Result<bool, String> {
        unreachable!("no LDAP is configured")
    }

    fn check_pam(&self, _: &str, _: &str, _: &[u8], _: Option<IpAddr>) -> Result<bool, String> {
        unreachable!("no PAM is configured")
    }

    fn user_name(&self, _: u32) -> Result<String, String> {
        unreachable!("no client has a Unix socket")
    }

    fn fetch_password(&self, _: &PasswordSource) -> Result<String, String> {
        unreachable!("no password is fetched")
    }
}
