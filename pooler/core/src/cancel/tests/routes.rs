//! Cancels that land anywhere among whole nodes, whose `[peers]` may lead anywhere.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::config::{Address, AuthType, CancelKeyLength, Config, PeerEntry, Secret};
use crate::login::encode_cancel_request;
use crate::mail::{ToWorker, WorkerMail};
use crate::wire::encode;
use crate::{ConnId, ConnectError, Instant, Node, Output, Peer, Worker};

const NOW: Instant = Instant::ORIGIN;
const NODES: usize = 4;
const WORKERS: usize = 3;
/// The second does not fit a byte.
const IDS: [u16; NODES] = [1, 0x1234, 3, 4];

/// A node, a worker and a connection.
type Socket = (usize, usize, ConnId);
/// For each node, where it thinks each peer is. Nothing listens at `NODES`.
type Lists = Vec<Vec<Option<usize>>>;

#[derive(Default)]
struct Network {
    nodes: Vec<(Node, Vec<Worker>)>,
    wires: BTreeMap<Socket, Socket>,
    heard: BTreeMap<Socket, Vec<u8>>,
    /// The clients that a cancel has reached, and the connections that are closed, in order.
    hit: Vec<Socket>,
    closed: Vec<Socket>,
    hops: usize,
}

enum Event {
    Mail(usize, usize, WorkerMail),
    Connect(Socket, Address),
    Bytes(Socket, Vec<u8>),
    Eof(Socket),
}

impl Network {
    fn new(lists: &Lists) -> Self {
        let node = |(place, list): (usize, &Vec<Option<usize>>)| {
            let entry =
                |to: usize| PeerEntry { host: Some("127.0.0.1".into()), port: to as u16, pool_size: Some(0) };
            let config = Config {
                peer_id: IDS[place],
                peers: IDS.iter().zip(list).filter_map(|(&id, to)| Some((id, entry((*to)?)))).collect(),
                cancel_key_length: CancelKeyLength::Long,
                auth_type: AuthType::Trust,
                users: [("admin".into(), Secret::Plain("unused".into()))].into(),
                admin_users: vec!["admin".into()],
                ..Config::default()
            };
            Node::new(config, WORKERS as u16, [place as u8; 32])
        };
        Self { nodes: lists.iter().enumerate().map(node).collect(), ..Self::default() }
    }

    fn accept(&mut self, node: usize, worker: usize) -> Socket {
        let peer = Peer::Tcp(SocketAddr::from(([127, 0, 0, 1], 1)));
        (node, worker, self.nodes[node].1[worker].handle_accept(NOW, peer))
    }

    /// The console needs no server. Returns the client with its key.
    fn log_in(&mut self, node: usize, worker: usize, minor: u8) -> (Socket, Vec<u8>) {
        let (client, mut startup) = (self.accept(node, worker), Vec::new());
        encode::length_prefixed(&mut startup, |out| {
            out.extend([0, 3, 0, minor].iter().chain(b"user\0admin\0database\0pgbouncer\0\0"))
        });
        self.settle([Event::Bytes(client, startup)].into());
        let mut rest = &self.heard[&client][..];
        loop {
            let (message, after) =
                rest.split_at(1 + u32::from_be_bytes(*rest[1..].first_chunk().unwrap()) as usize);
            if message[0] == b'K' {
                return (client, message[5..].into());
            }
            rest = after;
        }
    }

    fn settle(&mut self, mut events: VecDeque<Event>) {
        while let Some(event) = events.pop_front() {
            let (node, worker) = self.handle(event);
            let (core, workers) = &mut self.nodes[node];
            while let Some(output) = workers[worker].poll_output() {
                let far_end = |id| self.wires.get(&(node, worker, id)).copied();
                match output {
                    Output::Send(id, bytes) => match far_end(id) {
                        Some(far) => events.push_back(Event::Bytes(far, bytes.into())),
                        None => self.heard.entry((node, worker, id)).or_default().extend(bytes),
                    },
                    Output::Close(id) => {
                        events.extend(far_end(id).map(Event::Eof));
                        self.closed.push((node, worker, id));
                    }
                    Output::Connect(id, address) => {
                        events.push_back(Event::Connect((node, worker, id), address))
                    }
                    Output::ToNode(mail) => core.handle_mail(NOW, mail),
                    Output::ToWorker(to, mail) => events.push_back(Event::Mail(node, to.0.into(), mail)),
                    other => panic!("{other:?}"),
                }
            }
            events.extend(
                std::iter::from_fn(|| core.poll_mail())
                    .map(|(to, mail)| Event::Mail(node, to.0.into(), mail)),
            );
        }
    }

    /// Returns the worker that may have something to say.
    fn handle(&mut self, event: Event) -> (usize, usize) {
        let (Event::Mail(node, worker, _)
        | Event::Connect((node, worker, _), _)
        | Event::Bytes((node, worker, _), _)
        | Event::Eof((node, worker, _))) = event;
        let core = &mut self.nodes[node].1[worker];
        match event {
            Event::Mail(.., mail) => {
                if let ToWorker::Cancel(client, ..) = mail.0 {
                    assert!(self.closed.is_empty(), "a socket was closed before its cancel had arrived");
                    self.hit.push((node, worker, client));
                }
                core.handle_mail(NOW, mail);
            }
            Event::Bytes((.., id), bytes) => core.handle_bytes(NOW, id, &bytes),
            Event::Eof((.., id)) => core.handle_eof(NOW, id),
            Event::Connect(near, address @ Address::Tcp { port, .. }) if usize::from(port) < NODES => {
                core.handle_connected(NOW, near.2, address);
                self.hops += 1;
                assert!(self.hops <= 3, "a cancel goes round and round");
                let far = self.accept(port.into(), (worker + self.hops) % WORKERS);
                self.wires.extend([(near, far), (far, near)]);
            }
            Event::Connect((.., id), _) => core.handle_connect_failed(
                NOW,
                id,
                ConnectError { reason: "refused".into(), is_local: false },
            ),
        }
        (node, worker)
    }

    fn connections(&self) -> usize {
        self.nodes.iter().flat_map(|(_, workers)| workers).map(Worker::connections).sum()
    }
}

fn leads_to(lists: &Lists, mut node: usize, owner: usize, hops: u8) -> bool {
    for _ in 0..hops {
        match lists[node][owner] {
            Some(next) if node != owner && next < NODES => node = next,
            _ => break,
        }
    }
    node == owner
}

fn lists() -> impl Strategy<Value = Lists> {
    let entry = |peer| prop_oneof![2 => Just(Some(peer)), 3 => option::weighted(0.9, 0..=NODES)];
    vec((0..NODES).map(entry).collect::<Vec<_>>(), NODES)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_cancel_reaches_its_client_if_the_lists_lead_there_and_never_another(
        lists in lists(),
        clients in vec((0..NODES, 0..WORKERS, any::<bool>()), 1..8),
        cancels in vec((any::<Index>(), 0..NODES, 0..WORKERS, 0..8_u8, option::weighted(0.3, any::<Index>())), 24),
    ) {
        let mut network = Network::new(&lists);
        let log_in = |(node, worker, is_long)| {
            let (client, key) = network.log_in(node, worker, if is_long { 2 } else { 0 });
            assert_eq!(key.len(), if is_long { 36 } else { 8 });
            (client, key)
        };
        let clients: Vec<_> = clients.into_iter().map(log_in).collect();
        for (whose, node, worker, hops, forgery) in cancels {
            let ((client, mut key), hops) = (whose.get(&clients).clone(), hops.min(3));
            key[7] = key[7] & !3 | hops;
            match forgery.map(|bit| bit.index(key.len() * 8)) {
                // The secret of one node's client, under the id of another node.
                Some(56 | 57) => key[1..3].copy_from_slice(&IDS[(client.0 + 1) % NODES].to_le_bytes()),
                Some(bit) => key[bit / 8] ^= 1 << (bit % 8),
                None => {}
            }
            let (requester, mut packet) = (network.accept(node, worker), Vec::new());
            encode_cancel_request(&key, &mut packet);
            (network.hit, network.closed, network.hops) = Default::default();
            network.settle([Event::Bytes(requester, packet)].into());
            let is_due = forgery.is_none() && leads_to(&lists, node, client.0, hops);
            prop_assert_eq!(&network.hit, &Vec::from_iter(is_due.then_some(client)));
            prop_assert!(network.hops <= hops.into());
            prop_assert!(network.closed.contains(&requester) && !network.heard.contains_key(&requester));
            prop_assert_eq!(network.connections(), clients.len());
        }
    }
}
