//! The server, the pooler and the other clients that a scenario runs among.

use std::env;

use pgshoal_tests::{Client, Login, Pooler, Postgres};

use crate::churn::Churn;

const USER: &str = "app";
const PASSWORD: &str = "secret";
const POOL_SIZE: usize = 3;
/// More than there are servers, so that one of them is waiting for the server that the driver gives back.
const CHURNERS: usize = POOL_SIZE + 1;
/// Enough for every client at once.
const SESSION_POOL_SIZE: usize = 40;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Route {
    Transaction,
    Session,
    Direct,
}

impl Route {
    pub(crate) fn from_environment() -> Self {
        match env::var("THROUGH").unwrap_or_default().as_str() {
            "" | "transaction" => Self::Transaction,
            "session" => Self::Session,
            "direct" => Self::Direct,
            other => panic!("THROUGH={other} is not one of: transaction, session, direct"),
        }
    }

    /// The pool's mode and size.
    fn pool(self) -> Option<(&'static str, usize)> {
        match self {
            Self::Transaction => Some(("transaction", POOL_SIZE)),
            Self::Session => Some(("session", SESSION_POOL_SIZE)),
            Self::Direct => None,
        }
    }
}

pub(crate) struct Stage {
    route: Route,
    owner: Client,
    postgres: Postgres,
}

impl Stage {
    pub(crate) fn start(route: Route) -> Self {
        let postgres = Postgres::builder().hba(&format!("host all {USER} all scram-sha-256")).start();
        let mut owner = postgres.connect();
        owner.run(&format!("create role {USER} login password '{PASSWORD}'"));
        Self { route, owner, postgres }
    }

    pub(crate) fn postgres(&self) -> &Postgres {
        &self.postgres
    }

    pub(crate) fn describe(&self) -> String {
        let version = self.owner.parameters()["server_version"].split(' ').next().unwrap();
        let route = self.route.pool().map_or("no pooler".to_owned(), |(mode, _)| format!("{mode} mode"));
        format!("PostgreSQL {version}, {route}")
    }

    /// Runs `scenario` on a fresh schema and pooler, and gives it the variables that say how to connect.
    /// Returns what the server logged meanwhile.
    pub(crate) fn play(
        &mut self,
        statement_names: &str,
        scenario: impl FnOnce([(&str, String); 6]),
    ) -> String {
        // A scenario that failed may have left a query running.
        self.owner
            .run(&format!("select pg_terminate_backend(pid) from pg_stat_activity where usename = '{USER}'"));
        self.owner.run(include_str!("schema.sql"));
        let logged_before = self.postgres.process().log().len();

        let pooler = self.route.pool().map(|(mode, size)| self.start_pooler(mode, size));
        let site = pooler.as_ref().map_or(self.postgres.site(), Pooler::site);
        let login = Login::new(USER, "postgres").password(PASSWORD);
        let churn = Churn::start(CHURNERS, &login, &site.address(), statement_names);
        let backends = if self.route == Route::Transaction { POOL_SIZE } else { 1 };
        scenario([
            ("PGHOST", "127.0.0.1".to_owned()),
            ("PGPORT", site.port().to_string()),
            ("PGDATABASE", "postgres".to_owned()),
            ("PGUSER", USER.to_owned()),
            ("PGPASSWORD", PASSWORD.to_owned()),
            ("BACKENDS", backends.to_string()),
        ]);
        churn.finish();
        self.postgres.process().log().split_off(logged_before)
    }

    fn start_pooler(&self, mode: &str, size: usize) -> Pooler {
        let pooler = Pooler::builder(&self.postgres).set("auth_type", "scram-sha-256").user(USER, PASSWORD);
        let pooler = pooler.set("stats_users", USER);
        pooler.set("workers", 2).set("pool_mode", mode).set("default_pool_size", size).start()
    }
}
