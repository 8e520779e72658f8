//! The load on a fleet: clients that behave, run one transaction after another, and cancel through any node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::checks::Cancels;
use super::process::Life;
use super::scenario::{NodeId, millis};
use super::switch::End;
use super::world::{Act, Cue, Holder, World};
use crate::postgres::{Statement, Tag};
use crate::rng::Rng;
use crate::trace::Party;
use crate::wire::{self, Message, PROTOCOL_3_0, PROTOCOL_3_2, Splitter};
use crate::world::Promise;

/// A node, and the place of a pool in the scenario's list.
pub(super) type Spot = (NodeId, usize);

pub(super) const LONGEST_SHORT_QUERY: Duration = millis(120);
const SLOW_QUERY: Duration = millis(700);
/// Long enough that a cancel in its first half must be in time.
const DOOMED_QUERY: Duration = millis(250);

#[derive(Default)]
pub(super) struct Clients {
    /// How many there should be in the busy pools.
    pub(super) load: BTreeMap<Spot, u32>,
    pub(super) present: BTreeMap<u32, Client>,
    /// Where a transaction has ended since this was last cleared.
    pub(super) served: BTreeSet<Spot>,
    /// That of a client who has left.
    pub(super) stale_key: Option<Vec<u8>>,
    /// Every transaction that begins before this is slow.
    pub(super) slow_until: Duration,
    last_id: u32,
}

pub(super) struct Client {
    pub(super) spot: Spot,
    pub(super) process: usize,
    end: End,
    pub(super) key: Vec<u8>,
    input: Splitter,
    /// The number of its last request.
    pub(super) request: u32,
    is_awaiting: bool,
    /// The database has begun on its transaction.
    pub(super) has_server: bool,
    /// The rest of its transaction, the next statement last.
    to_send: Vec<Statement>,
    is_dismissed: bool,
    pub(super) cancels: Cancels,
}

impl World {
    /// Enough clients that each of so many nodes wants more than its part.
    pub(super) fn crowd(&self, nodes: usize) -> u32 {
        let limits = self.operator.last_limits();
        let first = if self.act == Act::Storm { self.scenario.limits.tightest() } else { 0 };
        (limits.tightest().max(first) + limits.reserve).div_ceil(nodes as u32) + 2
    }

    pub(super) fn set_load(&mut self, nodes: &[NodeId], pools: usize, clients: u32) {
        self.note(Party::Operator, || format!("{clients} clients in {pools} pools of nodes {nodes:?}"));
        let spots = nodes.iter().flat_map(|&node| (0..pools).map(move |pool| ((node, pool), clients)));
        self.clients.load = spots.collect();
    }

    pub(super) fn load_everywhere(&mut self) {
        let nodes: Vec<_> = self.operator.all_nodes().collect();
        self.set_load(&nodes, self.scenario.busy_pools, self.crowd(nodes.len().div_ceil(2)));
    }

    pub(super) fn add_load(&mut self, node: NodeId) {
        let clients = self.crowd(2);
        self.note(Party::Operator, || format!("at least {clients} clients in the first pool of node {node}"));
        self.clients.load.entry((node, 0)).or_insert(clients);
    }

    pub(super) fn shift_load(&mut self, rng: &mut Rng) {
        let members = self.operator.members();
        let busy: BTreeSet<_> = (0..*rng.pick(&[0, 1, 1, 1, 1, 2, 2])).map(|_| *rng.pick(&members)).collect();
        if busy.is_empty() {
            return self.load_everywhere();
        }
        let pools = 1 + rng.below(self.scenario.busy_pools as u64) as usize;
        self.set_load(&Vec::from_iter(busy), pools, self.crowd(1));
    }

    /// Clients come and go until there are as many as there should be.
    pub(super) fn keep_load(&mut self) {
        let mut missing = self.clients.load.clone();
        if !matches!(self.act, Act::Settling | Act::ShuttingDown | Act::Over) {
            let nodes = usize::from(self.scenario.nodes);
            for pool in self.scenario.busy_pools..self.scenario.pools.len() {
                missing
                    .extend([pool, pool + nodes / 2].map(|place| ((1 + (place % nodes) as NodeId, pool), 1)));
            }
        }
        let mut leaving = Vec::new();
        for (&id, client) in &mut self.clients.present {
            let is_welcome = !client.is_dismissed && self.processes[client.process].life == Life::Running;
            match missing.get_mut(&client.spot) {
                Some(count @ 1..) if is_welcome => *count -= 1,
                _ => client.is_dismissed = true,
            }
            leaving.extend((client.is_dismissed && !client.has_server).then_some(id));
        }
        leaving.into_iter().for_each(|id| self.remove_client(id));
        for (spot, count) in missing {
            if let Some(process) = self.running(spot.0) {
                (0..count).for_each(|_| self.add_client(spot, process));
            }
        }
    }

    fn add_client(&mut self, spot: Spot, process: usize) {
        self.clients.last_id += 1;
        let (id, end) = (self.clients.last_id, End::Process(process, self.processes[process].dial(self.now)));
        let (pool, mut bytes) = (&self.scenario.pools[spot.1], Vec::new());
        let version = *self.rng.pick(&[PROTOCOL_3_0, PROTOCOL_3_2]);
        wire::startup(&mut bytes, version, &[("user", pool.user), ("database", &pool.database)]);
        self.write(end, &bytes);
        self.holders.insert(end, Holder::Client(id));
        let (key, input, to_send, cancels) = Default::default();
        let (request, is_awaiting, has_server, is_dismissed) = (0, true, false, false);
        let client = Client {
            spot,
            process,
            end,
            key,
            input,
            request,
            is_awaiting,
            has_server,
            to_send,
            is_dismissed,
            cancels,
        };
        self.clients.present.insert(id, client);
    }

    fn remove_client(&mut self, id: u32) {
        let client = self.clients.present.remove(&id).expect("a client leaves once");
        self.close(client.end);
        self.clients.stale_key = Some(client.key).filter(|key| !key.is_empty());
    }

    pub(super) fn client(&mut self, id: u32) -> &mut Client {
        self.clients.present.get_mut(&id).expect("the client is there")
    }

    pub(super) fn serve_client(&mut self, id: u32) {
        let (end, mut bytes) = (self.client(id).end, Vec::new());
        let has_ended = self.read(end, &mut bytes).is_some();
        let mut input = std::mem::take(&mut self.client(id).input);
        input.push(&bytes);
        while let Ok(Some(message)) = input.next_message() {
            self.hear(id, message);
        }
        self.client(id).input = input;
        if has_ended {
            self.blame_node(id, "was disconnected");
            self.remove_client(id);
        }
    }

    /// A node may send a client away only when it shuts down, and never for the budget's sake.
    fn blame_node(&mut self, id: u32, what: &str) {
        let &mut Client { process, spot: (node, _), has_server, .. } = self.client(id);
        let life = self.processes[process].life;
        if life == Life::Running || (life != Life::Crashed && has_server) {
            let involved = vec![Party::Client(id), Party::Node(node)];
            self.violate(Promise::Containment, involved, format!("client {id} of node {node} {what}"));
        }
    }

    fn hear(&mut self, id: u32, message: Message<'_>) {
        let client = self.client(id);
        let own = Tag { client: id, request: client.request };
        match message.kind {
            b'K' => client.key = message.body.to_vec(),
            b'D' if message.first_column().and_then(Tag::find) == Some(own) => self.query_finished(id),
            b'D' => {
                let what = format!("{own} was answered with {:?}", message.first_column());
                self.violate(Promise::Replies, vec![Party::Client(id)], what);
            }
            b'E' if message.sqlstate() == Some("57014") => self.query_cancelled(own),
            b'E' => self.blame_node(id, &format!("was told {:?}", message.field(b'M').unwrap_or_default())),
            b'Z' => {
                client.is_awaiting = false;
                let (spot, is_in_block) = (client.spot, !client.to_send.is_empty());
                if !is_in_block && std::mem::take(&mut client.has_server) {
                    self.judge.tally.transactions += 1;
                    self.clients.served.insert(spot);
                }
                let is_quiet = spot.1 >= self.scenario.busy_pools && !is_in_block;
                let pause = self.rng.duration(&(Duration::ZERO..millis(if is_quiet { 2000 } else { 2 })));
                self.cue(self.now + pause, Cue::Wake(id));
            }
            _ => {}
        }
    }

    /// Like libpq, it sends nothing while a cancel of its own is open.
    pub(super) fn wake_client(&mut self, id: u32) {
        let Some(client) = self.clients.present.get_mut(&id) else { return };
        if client.is_awaiting || client.cancels.is_open() {
            return;
        }
        if client.to_send.is_empty() && client.is_dismissed {
            return self.remove_client(id);
        }
        let (rng, is_storm) = (&mut self.rng, self.act == Act::Storm);
        if client.to_send.is_empty() {
            let is_long = is_storm && rng.chance(1.0 / 12.0);
            let longest = if is_long { self.scenario.longest_transaction } else { LONGEST_SHORT_QUERY };
            let longest = if self.now < self.clients.slow_until { SLOW_QUERY } else { longest };
            let sleep = Statement::Sleep(millis(rng.duration(&(longest / 3..longest)).as_millis() as u64));
            client.to_send = match rng.chance(0.15) {
                true => vec![Statement::Commit, sleep, Statement::Begin],
                false => vec![sleep],
            };
        }
        let mut statement = client.to_send.pop().expect("a transaction has statements");
        (client.request, client.is_awaiting) = (client.request + 1, true);
        let (end, request, mut cancel_after) = (client.end, client.request, None);
        client.cancels.is_doomed = false;
        if let Statement::Sleep(time) = &mut statement
            && is_storm
            && rng.chance(self.scenario.cancel_chance)
        {
            client.cancels.is_doomed = rng.chance(0.5);
            // The others race with the end of their query.
            cancel_after = Some(match client.cancels.is_doomed {
                true => rng.duration(&(self.scenario.slack()..DOOMED_QUERY / 2)),
                false => rng.duration(&(*time - millis(8)..*time + millis(2))),
            });
            *time = if client.cancels.is_doomed { DOOMED_QUERY } else { *time };
        }
        let mut bytes = Vec::new();
        wire::query(&mut bytes, &statement.to_sql(Tag { client: id, request }));
        self.write(end, &bytes);
        if let Some(delay) = cancel_after {
            self.cue(self.now + delay, Cue::Cancel { client: id, request });
        }
    }

    pub(super) fn send_cancel(&mut self, id: u32, request: u32) {
        let Some(client) = self.clients.present.get(&id).filter(|it| it.request == request) else { return };
        let landings: Vec<_> = self.latest.keys().filter_map(|&node| self.running(node)).collect();
        if landings.is_empty() {
            return;
        }
        let (landing, mut key) = (*self.rng.pick(&landings), client.key.clone());
        match self.rng.below(12) {
            // Any bit but the two that count hops, so also those that name the node.
            0 => {
                let bit = self.rng.range(0..8 * key.len() as u64 - 2) as usize;
                let bit = if bit < 62 { bit } else { bit + 2 };
                key[bit / 8] ^= 0x80 >> (bit % 8);
            }
            1 => key = self.clients.stale_key.clone().unwrap_or(key),
            _ => {}
        }
        let (owner, mut bytes) = ((key == client.key).then_some(id), Vec::new());
        let end = End::Process(landing, self.processes[landing].dial(self.now));
        wire::cancel(&mut bytes, &key);
        self.write(end, &bytes);
        self.holders.insert(end, Holder::Cancel(owner));
        self.cancel_sent(owner, landing, &key);
    }

    pub(super) fn await_cancel(&mut self, end: End, owner: Option<u32>) {
        if self.read(end, &mut Vec::new()).is_some() {
            self.close(end);
            if let Some(id) = owner.filter(|id| self.clients.present.contains_key(id)) {
                self.cancel_closed(id);
                self.wake_client(id);
            }
        }
    }
}
