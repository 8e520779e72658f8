//! A server, a pooler in front of it, and a direct connection to watch with.

use pgshoal_tests::{Client, Pooler, PoolerBuilder, Postgres, request, wait_until};

use super::{Proxy, superuser};

/// A query that runs for as long as the gate is closed.
pub(crate) const AT_GATE: &str = "select 'passed' from pg_advisory_xact_lock_shared(1)";

const SCHEMA: &str = "create table items (id int); grant all on items to public";

pub(crate) struct Rig {
    pub(crate) pooler: Pooler,
    pub(crate) observer: Client,
    pub(crate) postgres: Postgres,
}

impl Rig {
    /// Transaction mode on four workers with a pool of one, so that all clients meet on one backend,
    /// unless `configure` says otherwise. The database has a table `items (id int)`.
    pub(crate) fn start(configure: impl FnOnce(PoolerBuilder) -> PoolerBuilder) -> Self {
        Self::on(Postgres::start(), configure)
    }

    pub(crate) fn pool_of_one() -> Self {
        Self::start(|pooler| pooler)
    }

    pub(crate) fn on(postgres: Postgres, configure: impl FnOnce(PoolerBuilder) -> PoolerBuilder) -> Self {
        let mut observer = postgres.connect();
        observer.run(SCHEMA);
        let pooler = configure(Self::defaults(&postgres)).start();
        Self { pooler, observer, postgres }
    }

    /// With a proxy between the pooler and the server.
    pub(crate) fn proxied(configure: impl FnOnce(PoolerBuilder) -> PoolerBuilder) -> (Self, Proxy) {
        let postgres = Postgres::start();
        let proxy = Proxy::to(&postgres);
        (Self::on(postgres, |pooler| configure(proxy.insert(pooler))), proxy)
    }

    /// With a role `app` that PostgreSQL itself holds to `limit` connections, the size of the pool.
    /// That catches an excess however brief: see [`Self::assert_never_over_limit`].
    pub(crate) fn limited(limit: usize, configure: impl FnOnce(PoolerBuilder) -> PoolerBuilder) -> Self {
        let mut rig = Self::start(|pooler| configure(pooler.user("app", "").set("default_pool_size", limit)));
        rig.observer.run(&format!("create role app login connection limit {limit}"));
        rig
    }

    /// Replaces the pooler and keeps the server.
    pub(crate) fn reconfigure(&mut self, configure: impl FnOnce(PoolerBuilder) -> PoolerBuilder) {
        self.pooler = configure(Self::defaults(&self.postgres)).start();
    }

    fn defaults(postgres: &Postgres) -> PoolerBuilder {
        Pooler::builder(postgres)
            .set("pool_mode", "transaction")
            .set("workers", 4)
            .set("default_pool_size", 1)
    }

    #[track_caller]
    pub(crate) fn connect(&self) -> Client {
        self.pooler.connect()
    }

    #[track_caller]
    pub(crate) fn connect_as(&self, user: &str, database: &str) -> Client {
        pgshoal_tests::Login::new(user, database).connect(&self.pooler.address())
    }

    #[track_caller]
    pub(crate) fn connect_with(&self, parameter: &str, value: &str) -> Client {
        superuser().parameter(parameter, value).connect(&self.pooler.address())
    }

    /// Enough clients to land on every worker, most of the time.
    #[track_caller]
    pub(crate) fn connect_many(&self, count: usize) -> Vec<Client> {
        (0..count).map(|_| self.connect()).collect()
    }

    /// A client that holds a server, idle in a transaction.
    #[track_caller]
    pub(crate) fn connect_in_transaction(&self) -> Client {
        let mut client = self.connect();
        client.run("begin");
        client
    }

    pub(crate) fn close_gate(&mut self) {
        self.observer.run("select pg_advisory_lock(1)");
    }

    pub(crate) fn open_gate(&mut self) {
        assert_eq!(self.observer.value("select pg_advisory_unlock(1)"), "t");
    }

    /// Closes the gate, sends `bytes`, and waits until a backend stands at the gate.
    #[track_caller]
    pub(crate) fn block_with(&mut self, client: &mut Client, bytes: &[u8]) {
        self.close_gate();
        client.send(bytes);
        self.wait_at_gate(1);
    }

    /// Leaves `client` in the middle of [`AT_GATE`].
    #[track_caller]
    pub(crate) fn block(&mut self, client: &mut Client) {
        self.block_with(client, &request::query(AT_GATE));
    }

    #[track_caller]
    pub(crate) fn wait_at_gate(&mut self, count: usize) {
        self.wait_for_backends("wait_event = 'advisory'", count);
    }

    /// How many backends other than the observer's meet a condition on `pg_stat_activity`.
    pub(crate) fn backends(&mut self, condition: &str) -> usize {
        let others = "backend_type = 'client backend' and pid <> pg_backend_pid()";
        let sql = format!("select count(*) from pg_stat_activity where {others} and {condition}");
        self.observer.value(&sql).parse().unwrap()
    }

    #[track_caller]
    pub(crate) fn wait_for_backends(&mut self, condition: &str, count: usize) {
        wait_until(&format!("{count} backends where {condition}"), || self.backends(condition) == count);
    }

    #[track_caller]
    pub(crate) fn wait_until_gone(&mut self, backend_pid: &str) {
        self.wait_for_backends(&format!("pid = {backend_pid}"), 0);
    }

    /// The committed rows of `items`.
    pub(crate) fn items(&mut self) -> usize {
        self.observer.value("select count(*) from items").parse().unwrap()
    }

    /// PostgreSQL refused nobody for the connection limit of a role or database.
    #[track_caller]
    pub(crate) fn assert_never_over_limit(&mut self) {
        assert!(!self.postgres.process().log().contains("too many connections"));
    }

    /// A new client is served, outside any transaction that was there before.
    #[track_caller]
    pub(crate) fn assert_serves(&self) {
        let reply = self.connect().run("select now() = statement_timestamp()");
        assert_eq!((reply.tags().as_str(), reply.status()), ("TDCZ", Some('I')), "{reply:?}");
        assert_eq!(reply.value(), "t");
    }
}
