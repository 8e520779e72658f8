//! One client in each state that a change of primary can find it in.

use pgshoal_tests::request::{parse, run_statement, sync};
use pgshoal_tests::{Client, Login};

use super::{Cluster, PORT};
use crate::support::{INSERT, enqueue, expect_fatal};

pub(super) struct Bystanders {
    idle: Client,
    waiter: Client,
    listener: Client,
    pinned: Client,
    in_transaction: Client,
    newcomer: Option<Client>,
}

fn login() -> Login {
    Login::new("app", "shop")
}

impl Bystanders {
    pub(super) fn gather(cluster: &Cluster) -> Self {
        let [mut idle, waiter, mut listener, mut pinned, mut in_transaction] =
            [(); 5].map(|()| cluster.connect("shop"));
        idle.run("set work_mem = '7MB'");
        idle.send(&[parse("kept", &format!("{PORT}, current_setting('work_mem')")), sync()].concat());
        assert_eq!(idle.read_reply().tags(), "1Z");
        listener.run("listen news");
        pinned.run("select pg_advisory_lock(7)");
        // It runs behind the probe that finds the lock.
        pinned.run("select 1");
        in_transaction.run("begin");
        in_transaction.run(INSERT);
        Self { idle, waiter, listener, pinned, in_transaction, newcomer: None }
    }

    /// For the time when pgshoal knows that there is no primary.
    pub(super) fn knock(&mut self, cluster: &Cluster) {
        enqueue(&mut self.waiter, PORT);
        let newcomer = self.newcomer.insert(Client::open(&cluster.pooler.address()));
        newcomer.send(&login().startup_packet());
    }

    /// `code` is what those who held a server are told.
    #[track_caller]
    pub(super) fn assert_moved_to(mut self, cluster: &Cluster, server: usize, code: &str) {
        expect_fatal(&mut self.in_transaction, code);
        expect_fatal(&mut self.pinned, code);
        assert!(expect_fatal(&mut self.listener, "08006").ends_with("notifications may have been lost"));

        self.idle.send(&[run_statement("kept", &[]), sync()].concat());
        assert_eq!(
            self.idle.read_reply().rows(),
            [[cluster.servers[server].port().to_string(), "7MB".into()]]
        );
        assert_eq!(self.idle.value("select count(*) from items"), "0");
        if let Some(mut newcomer) = self.newcomer {
            assert_eq!(cluster.server_at(&self.waiter.read_reply().value()), server);
            assert_eq!(login().authenticate(&mut newcomer).status(), Some('I'));
            assert_eq!(newcomer.parameters()["in_hot_standby"], "off");
            assert_eq!(cluster.server_of(&mut newcomer), server);
        }

        // A listener that comes back hears the new primary.
        let mut listener = cluster.connect("shop");
        listener.run("listen news");
        cluster.servers[server].connect().run("notify news");
        assert_eq!(listener.read().unwrap().tag, b'A');
    }
}
