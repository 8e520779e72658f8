//! For any limits, worker count and demand, and however late the mail: no limit is passed, no permit is lost,
//! every waiter is served, and nothing is remembered afterwards.

mod rig;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use pgshoal_core::config::{Config, PoolMode};
use pgshoal_core::{Mark, Marks};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use rig::{Rig, SocketId, wire};

/// Far below `server_idle_timeout`, which would free a stuck slot and so hide the fault.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const QUERY_TIME: Duration = Duration::from_millis(7);
const REPLICATION: &str = "replication\0database\0";
/// What else a startup packet may hold.
const VARIANTS: [&str; 5] = ["", "", "temp_buffers\x00100\0", "temp_buffers\x00200\0", REPLICATION];

#[derive(Debug, Clone)]
struct Setup {
    workers: u16,
    databases: usize,
    users: usize,
    variants: usize,
    mode: PoolMode,
    pool_size: u32,
    max_db_connections: u32,
    max_user_connections: u32,
    servers_die: bool,
    /// At the end, clients that have been served go on asking while the others wait.
    stays_busy: bool,
}

#[derive(Debug, Clone)]
enum Operation {
    Connect { worker: Index, database: Index, user: Index, variant: Index },
    Ask { client: Index, begin: bool },
    Leave { client: Index, politely: bool },
    RunServer(Index),
    KillServer(Index),
    Deliver(Index),
    DeliverAll,
    Settle,
    Advance { millis: u64 },
}

prop_compose! {
    fn setup()(
        (workers, databases, users) in (1..=6u16, 1..=3usize, 1..=3usize),
        variants in select(vec![1, VARIANTS.len()]),
        mode in select(&[PoolMode::Transaction, PoolMode::Transaction, PoolMode::Session][..]),
        [pool_size, max_db_connections, max_user_connections] in proptest::array::uniform(0..=3u32),
        (servers_die, stays_busy) in any::<(bool, bool)>(),
    ) -> Setup {
        Setup {
            workers, databases, users, variants, mode, pool_size, max_db_connections, max_user_connections,
            servers_die, stays_busy,
        }
    }
}

fn operation() -> impl Strategy<Value = Operation> {
    prop_oneof![
        4 => any::<[Index; 4]>()
            .prop_map(|[worker, database, user, variant]| Operation::Connect { worker, database, user, variant }),
        10 => any::<(Index, bool)>().prop_map(|(client, begin)| Operation::Ask { client, begin }),
        2 => any::<(Index, bool)>().prop_map(|(client, politely)| Operation::Leave { client, politely }),
        8 => any::<Index>().prop_map(Operation::RunServer),
        2 => any::<Index>().prop_map(Operation::KillServer),
        16 => any::<Index>().prop_map(Operation::Deliver),
        3 => Just(Operation::DeliverAll),
        2 => Just(Operation::Settle),
        6 => select(&[1, 1, 3, 6, 10, 60, 120, 1100][..]).prop_map(|millis| Operation::Advance { millis }),
    ]
}

#[derive(Debug)]
struct Client {
    socket: SocketId,
    /// For its login or for a reply.
    is_waiting: bool,
    in_transaction: bool,
    is_session: bool,
}

struct Run {
    setup: Setup,
    rig: Rig,
    clients: Vec<Client>,
}

fn pick<T>(index: Index, choices: impl IntoIterator<Item = T>) -> Option<T> {
    let mut choices: Vec<_> = choices.into_iter().collect();
    (!choices.is_empty()).then(|| choices.swap_remove(index.index(choices.len())))
}

impl Run {
    fn new(setup: Setup) -> Self {
        let config = Config {
            pool_mode: setup.mode,
            max_db_connections: setup.max_db_connections,
            max_user_connections: setup.max_user_connections,
            query_wait_timeout: None,
            client_login_timeout: None,
            server_connect_timeout: None,
            stats_period: None,
            ..rig::config(setup.pool_size)
        };
        Self { rig: Rig::new(config, setup.workers), setup, clients: Vec::new() }
    }

    fn apply(&mut self, operation: Operation) -> Option<()> {
        match operation {
            Operation::Connect { worker, database, user, variant } => {
                let database = format!("d{}", database.index(self.setup.databases));
                let user = format!("u{}", user.index(self.setup.users));
                let variant = VARIANTS[variant.index(self.setup.variants)];
                let is_session = self.setup.mode == PoolMode::Session || variant == REPLICATION;
                let socket =
                    self.rig.connect(worker.index(self.setup.workers.into()), &database, &user, variant);
                self.clients.push(Client { socket, is_waiting: true, in_transaction: false, is_session });
            }
            Operation::Ask { client, begin } => self.ask(pick(client, self.idle_clients())?, begin),
            Operation::Leave { client, politely } => {
                self.leave(pick(client, 0..self.clients.len())?, politely)
            }
            Operation::RunServer(server) => self.rig.run_server(pick(server, self.rig.busy_servers())?),
            Operation::KillServer(server) => {
                let (server, _) = pick(server, self.rig.open_servers()).filter(|_| self.setup.servers_die)?;
                self.rig.hang_up(server);
            }
            Operation::Deliver(lane) => self.rig.deliver(pick(lane, 0..self.rig.busy_lanes())?),
            Operation::DeliverAll => self.rig.deliver_all(),
            Operation::Settle => self.rig.settle(),
            Operation::Advance { millis } => self.rig.advance(Duration::from_millis(millis)),
        }
        Some(())
    }

    fn idle_clients(&self) -> Vec<usize> {
        (0..self.clients.len()).filter(|&index| !self.clients[index].is_waiting).collect()
    }

    fn ask(&mut self, index: usize, begin: bool) {
        let client = &mut self.clients[index];
        client.is_waiting = true;
        let sql = match (client.in_transaction, begin) {
            (true, _) => "COMMIT",
            (false, true) => "BEGIN",
            (false, false) => "SELECT 1",
        };
        self.rig.write(client.socket, &wire::query(sql));
    }

    fn leave(&mut self, index: usize, politely: bool) {
        let Client { socket, .. } = self.clients.remove(index);
        if politely {
            self.rig.write(socket, &wire::message(b'X', b""));
        }
        self.rig.hang_up(socket);
    }

    fn read_replies(&mut self) {
        self.clients.retain_mut(|client| {
            let replies = self.rig.take(client.socket);
            for (_, status) in wire::messages(&replies).filter(|&(tag, _)| tag == b'Z') {
                assert!(std::mem::take(&mut client.is_waiting), "a reply that was not asked for");
                client.in_transaction = status != b"I";
            }
            let is_dismissed = self.rig.sockets[client.socket].is_finished;
            assert!(!is_dismissed || self.setup.servers_die, "dismissed: {}", replies.escape_ascii());
            !is_dismissed
        });
    }

    fn check_limits(&self) {
        let mut counts = BTreeMap::new();
        for (_, server) in self.rig.open_servers() {
            let (database, user) = (Some(&server.database), Some(&server.user));
            for (scope, limit) in [
                ((database, user), self.setup.pool_size),
                ((database, None), self.setup.max_db_connections),
                ((None, user), self.setup.max_user_connections),
            ] {
                let count = counts.entry(scope).or_insert(0);
                *count += 1;
                assert!(limit == 0 || *count <= limit, "{scope:?} has more than {limit} servers");
            }
        }
        let (servers, permits) = (self.rig.open_servers().count(), self.rig.node.permits());
        assert!(servers <= permits, "a server without a permit");
        assert!(servers == permits || self.rig.busy_lanes() > 0, "a permit without a server");
    }

    /// Nobody holds a server for good any more: transactions end, and so do sessions that have been served.
    fn serve_every_waiter(&mut self) {
        let give_up = self.rig.now + LONGEST_WAIT;
        let mut unserved: Vec<_> = self.clients.iter().map(|client| client.socket).collect();
        loop {
            self.read_replies();
            unserved.retain(|&socket| self.clients.iter().any(|it| it.socket == socket && it.is_waiting));
            if unserved.is_empty() {
                return;
            }
            assert!(self.rig.now < give_up, "sockets {unserved:?} are never served");
            for index in self.idle_clients().into_iter().rev() {
                if self.clients[index].is_session {
                    self.leave(index, true);
                } else if self.clients[index].in_transaction || self.setup.stays_busy {
                    self.ask(index, false);
                }
            }
            self.rig.deliver_all();
            self.check_limits();
            self.rig.advance(QUERY_TIME);
            self.rig.busy_servers().into_iter().for_each(|server| self.rig.run_server(server));
        }
    }

    fn empty_the_node(&mut self) {
        (0..self.clients.len()).rev().for_each(|index| self.leave(index, false));
        for _ in 0..1000 {
            self.rig.settle();
            self.check_limits();
            let Some(deadline) = self.rig.next_deadline() else { break };
            self.rig.advance(deadline - self.rig.now);
        }
        assert_eq!(self.rig.next_deadline(), None);
        assert!(self.rig.node.is_empty(), "the node remembers something");
        assert!(self.rig.workers.iter().all(|worker| worker.connections() == 0));
    }
}

#[test]
fn permits_are_conserved_and_every_waiter_is_served() {
    let marks = RefCell::new(Marks::default());
    let outcome = rig::runner(1000).run(&(setup(), vec(operation(), 0..300)), |(setup, operations)| {
        let mut run = Run::new(setup);
        for operation in operations {
            run.apply(operation);
            run.read_replies();
            run.check_limits();
        }
        run.serve_every_waiter();
        run.empty_the_node();
        marks.borrow_mut().add(&run.rig.marks());
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    for mark in [
        Mark::ServerMoved,
        Mark::ServerEvicted,
        Mark::ReplicationServerOpened,
        Mark::VariantServerOpened,
        Mark::ServerLostWhileOffered,
        Mark::ServerArrivedForNobody,
        Mark::ConnectFailed,
        Mark::WaiterFailed,
    ] {
        assert!(marks.borrow().count(mark) > 0, "no case reached {mark:?}");
    }
}
