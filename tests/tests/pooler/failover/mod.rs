//! A primary and two standbys, with real streaming replication.

mod bystanders;
mod monitors;
mod planned;
mod standbys;
mod unplanned;
mod upgrade;

use std::time::Instant;

use pgshoal_tests::{Client, Login, Pooler, PoolerBuilder, Postgres, wait_for, wait_until};

use crate::console::{Row, show};
use crate::support::ledger::{LEDGER, Ledger};
use crate::support::{INSERT, assert_fatal};

/// Neither role has any privilege. The password is `sees all`, with few iterations since a debug build is slow.
const ROLES: &str = "create role app login; create role watcher login password 'SCRAM-SHA-256$16:cGdzaG9hbA==$\
    u/ukkfVYy7Bh7uLzaBZ1xZDE2PcK1LdqdLUAZBGrR0A=:6wnostIle44NC/A5CH1IM2zlUaWlfEfNIsyvn0bQlJo='";
const SCHEMA: &str = "create table items (id int); grant all on items to public";
const PORT: &str = "select current_setting('port')";

struct Cluster {
    pooler: Pooler,
    console: Client,
    /// The first begins as the primary.
    servers: [Postgres; 3],
}

impl Cluster {
    /// Each of `entries` is a name and the options behind its hosts. No host counts as silent, however slow the
    /// machine. The first server acknowledges only what the second has received, so that no failover between those
    /// two can excuse a lost commit.
    fn start(entries: &[(&str, &str)], configure: impl FnOnce(PoolerBuilder) -> PoolerBuilder) -> Self {
        let server = |name| {
            let server = Postgres::builder().replicating().set("cluster_name", name);
            server.hba("host all watcher all scram-sha-256")
        };
        let primary = server("first").set("synchronous_standby_names", "heir").start();
        let [heir, third] = ["heir", "third"].map(|name| server(name).start_as_standby_of(&primary));
        primary.connect().run(&format!("{ROLES}; {SCHEMA}; {LEDGER}"));
        [&heir, &third].into_iter().for_each(|standby| standby.catch_up_with(&primary));

        let servers = [primary, heir, third];
        let ports = servers.each_ref().map(|server| server.port().to_string()).join(",");
        let hosts = format!("host=127.0.0.1,127.0.0.1,127.0.0.1 port={ports} dbname=postgres");
        let ini = (Pooler::builder(&servers[0]).without("databases", "*"))
            .user("app", "")
            .user("watcher", "sees all")
            .set("admin_users", "postgres")
            .set("pool_mode", "transaction")
            .set("workers", 2)
            .set("default_pool_size", 8)
            .set("monitor_user", "watcher")
            .set("monitor_timeout", 100);
        let add = |ini: PoolerBuilder, (name, options): &(&str, &str)| {
            ini.entry("databases", name, &format!("{hosts} {options}"))
        };
        let pooler = configure(entries.iter().fold(ini, add)).start();
        Self { console: console_of(&pooler), pooler, servers }
    }

    /// With the one database `shop`, for writes.
    fn for_writes() -> Self {
        Self::start(&[("shop", "target_session_attrs=read-write")], |ini| ini)
    }

    #[track_caller]
    fn connect(&self, database: &str) -> Client {
        Login::new("app", database).connect(&self.pooler.address())
    }

    /// Returns once it is under way on this server.
    #[track_caller]
    fn load(&self, primary: usize) -> Ledger {
        let ledger = Ledger::start(&Login::new("app", "shop"), &self.pooler.address(), usize::MAX);
        ledger.wait_for_commits(&self.servers[primary], Instant::now());
        ledger
    }

    /// Returns once the load runs there.
    #[track_caller]
    fn promote(&self, server: usize, ledger: &Ledger, occasion: &str) {
        let asked = Instant::now();
        self.servers[server].promote();
        self.await_service(server, ledger, asked, occasion);
    }

    /// For when something that was `asked` for has just been seen to be done.
    #[track_caller]
    fn await_service(&self, server: usize, ledger: &Ledger, asked: Instant, occasion: &str) {
        let done = Instant::now();
        let first = ledger.wait_for_commits(&self.servers[server], asked);
        let [took, later] = [done - asked, first - done].map(|span| span.as_millis());
        eprintln!("{occasion} took {took} ms, and the first commit came {later} ms later");
    }

    /// The server whose port a client is told.
    #[track_caller]
    fn server_at(&self, port: &str) -> usize {
        self.servers.iter().position(|server| server.port().to_string() == port).unwrap()
    }

    #[track_caller]
    fn server_of(&self, client: &mut Client) -> usize {
        self.server_at(&client.value(PORT))
    }

    /// Until that row of `SHOW HOSTS` has each of `values`, written as `a=b;c=d`. A value may be the start of one.
    #[track_caller]
    fn wait_for_host(&mut self, database: &str, server: usize, values: &str) {
        let mut last = Latest(Vec::new());
        wait_until(&format!("server {server} of {database} has {values}"), || {
            last.0 = show(&mut self.console, "HOSTS");
            last.0.iter().filter(|row| row["database"] == database).nth(server).is_some_and(|row| {
                let mut pairs = values.split(';').map(|pair| pair.split_once('=').unwrap());
                pairs.all(|(column, value)| row[column].starts_with(value))
            })
        });
    }

    /// What a write is told that has waited in vain. On a slow machine the reason may come too late for one.
    #[track_caller]
    fn reason_for_waiting(&mut self) -> String {
        self.console.run("set query_wait_timeout = '600ms'");
        let reason = wait_for("a client is told why it has waited", || {
            let (mut client, greeting) = Login::new("app", "shop").attempt(&self.pooler.address());
            let reply = if greeting.status().is_some() { client.query(INSERT) } else { greeting };
            assert_eq!(assert_fatal(&reply, "53300"), "query_wait_timeout");
            Some(reply.0.last().unwrap().field('D')).filter(|reason| reason.starts_with("No host fits"))
        });
        self.console.run("set query_wait_timeout = 120");
        reason
    }
}

fn console_of(pooler: &Pooler) -> Client {
    Login::new("postgres", "pgbouncer").connect(&pooler.unix_address())
}

/// What a wait saw last, which is printed if it gives up.
struct Latest(Vec<Row>);

impl Drop for Latest {
    fn drop(&mut self) {
        self.0.iter().filter(|_| std::thread::panicking()).for_each(|row| eprintln!("{row:?}"));
    }
}
