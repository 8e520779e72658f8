//! Several processes that forward cancels to each other, and that share their limits.

mod budget;
mod cancels;
mod faults;
mod load;
mod mistakes;
mod node;
mod rolling;

use pgshoal_tests::{Client, Login, Pooler, PoolerBuilder, Postgres, request, wait_until};

use self::node::Node;
use crate::support::AT_GATE;

const SECRET: &str = "the secret of these tests";
/// Of the one pool. Each of three nodes has a home share of 4, and a floor of 1.
const LIMIT: usize = 12;

/// How peers reach each other.
#[derive(Clone, Copy, Debug)]
enum Wiring {
    Tcp,
    Unix,
    /// By Unix sockets, while all listen on the first node's port.
    SharedPort,
}

struct Fleet {
    /// The first has `peer_id` 1.
    nodes: Vec<Node>,
    observer: Client,
    postgres: Postgres,
}

fn app() -> Login {
    Login::new("app", "postgres")
}

/// No clock ends a loan here, so the limit holds however slow the machine is.
fn one_budget(ini: PoolerBuilder) -> PoolerBuilder {
    ini.set("limit_scope", "fleet").set("peer_secret", SECRET).set("peer_loss_timeout", 0)
}

impl Fleet {
    /// Nodes that list each other and are not yet running.
    fn plan(count: usize, wiring: Wiring, configure: impl Fn(PoolerBuilder) -> PoolerBuilder) -> Self {
        let postgres = Postgres::start();
        let mut observer = postgres.connect();
        observer.run("create role app login");
        let mut nodes: Vec<_> = (1..=count).map(|id| Node::new(id, Pooler::builder(&postgres))).collect();
        if let Wiring::SharedPort = wiring {
            let port = nodes[0].port();
            nodes.iter_mut().for_each(|node| node.share_port(port));
        }
        let entries: Vec<_> = nodes.iter().map(|node| (node.id.to_string(), node.entry(wiring))).collect();
        for node in &mut nodes {
            node.edit(|ini| {
                configure(entries.iter().fold(ini, |ini, (id, entry)| ini.entry("peers", id, entry)))
            });
        }
        Self { nodes, observer, postgres }
    }

    fn start(count: usize, wiring: Wiring, configure: impl Fn(PoolerBuilder) -> PoolerBuilder) -> Self {
        let mut fleet = Self::plan(count, wiring, configure);
        fleet.nodes.iter_mut().for_each(Node::start);
        fleet
    }

    /// Three nodes with [`one_budget`] that have found each other.
    fn of_three(configure: impl Fn(PoolerBuilder) -> PoolerBuilder) -> Self {
        let fleet = Self::start(3, Wiring::Tcp, |ini| configure(one_budget(ini)));
        fleet.wait_until_settled();
        fleet
    }

    fn node(&mut self, id: usize) -> &mut Node {
        &mut self.nodes[id - 1]
    }

    /// Every node that runs has all its peers up, and may use its whole share.
    #[track_caller]
    fn wait_until_settled(&self) {
        for node in self.nodes.iter().filter(|node| node.is_running()) {
            node.wait_for_budget("all is well", |rows| {
                let mut peers = rows.iter().filter(|row| row["kind"] == "peer");
                peers.all(|row| ["self", "up"].contains(&&*row["state"]) && row["problem"] == "NULL")
            });
        }
    }

    fn backends(&mut self, condition: &str) -> usize {
        let sql = format!("select count(*) from pg_stat_activity where usename = 'app' and {condition}");
        self.observer.value(&sql).parse().unwrap()
    }

    fn backends_of(&mut self, id: usize) -> usize {
        self.backends(&format!("application_name = 'node{id}'"))
    }

    #[track_caller]
    fn wait_for_backends_of(&mut self, id: usize, count: usize) {
        wait_until(&format!("node {id} has {count} backends"), || self.backends_of(id) == count);
    }

    /// Runs [`AT_GATE`] for `client`, sends a cancel with `cancel`, and expects that to end it.
    #[track_caller]
    fn assert_cancelled(&mut self, client: &mut Client, cancel: impl FnOnce(&Self, &Client)) {
        self.observer.run("select pg_advisory_lock(1)");
        client.send(&request::query(AT_GATE));
        wait_until("a backend is at the gate", || self.backends("wait_event = 'advisory'") == 1);
        cancel(self, client);
        assert_eq!(client.read_reply().error_code(), "57014");
        self.observer.run("select pg_advisory_unlock(1)");
    }
}
