//! `auth_type = passthrough`: the server judges the client's password.

use std::thread;

use pgshoal_tests::{Certificate, Client, Login, PoolerBuilder, Postgres, Psql};

use crate::support::{Rig, assert_fatal};

const PASSWORD: &str = "open sesame";
const WRONG: &str = "password authentication failed for user";

struct Stage {
    rig: Rig,
    _certificate: Certificate,
}

impl Stage {
    /// The server asks everybody for SCRAM, but for `postgres` and `trusted`.
    fn start(configure: impl FnOnce(PoolerBuilder) -> PoolerBuilder) -> Self {
        let certificate = Certificate::builder("/CN=localhost").self_signed();
        let postgres = Postgres::builder()
            .hba("host all postgres,trusted all trust")
            .hba("host all all all scram-sha-256")
            .set("log_connections", "on");
        let mut rig = Rig::on(postgres.start(), |pooler| {
            configure(pooler.client_tls("allow", &certificate).set("auth_type", "passthrough"))
        });
        for role in ["alice", "bob", "trusted"] {
            rig.observer.run(&format!("create role {role} login password '{PASSWORD}'"));
        }
        Self { rig, _certificate: certificate }
    }

    fn psql(&self, user: &str, database: &str, password: &str) -> Psql {
        let psql = Psql::new(&self.rig.postgres, self.rig.pooler.port(), user, database);
        psql.with("sslmode", "require").with("password", password)
    }

    #[track_caller]
    fn assert_admits(&self, user: &str, password: &str) {
        assert_eq!(self.psql(user, "postgres", password).run("select session_user").as_deref(), Ok(user));
    }

    #[track_caller]
    fn assert_refuses(&self, user: &str, database: &str, password: &str, words: &str) {
        let error = self.psql(user, database, password).run("select 1").unwrap_err();
        assert!(error.contains(words), "{error}");
    }

    /// The logins that the server has taken as proof of a password.
    fn proofs(&mut self) -> usize {
        self.rig.postgres.process().log().matches("application_name=pgshoal authentication").count()
    }
}

#[test]
fn only_a_password_that_came_over_tls_and_that_the_server_took_lets_a_client_in() {
    let mut stage = Stage::start(|pooler| {
        let pooler = pooler.without("databases", "*").database("postgres", "").database("gone", "");
        pooler.database("shared", "dbname=postgres user=trusted").user("alice", "on file")
    });
    for address in [stage.rig.pooler.address(), stage.rig.pooler.unix_address()] {
        let mut client = Client::open(&address);
        client.send(&Login::new("alice", "postgres").startup_packet());
        let reply = client.read_to_end();
        assert_eq!((reply.tags(), assert_fatal(&reply, "28000")), ("E".into(), "SSL required".into()));
    }

    stage.assert_admits("alice", PASSWORD);
    // The pool now has a server that is logged in.
    stage.assert_refuses("alice", "postgres", "wrong", WRONG);
    stage.assert_refuses("alice", "postgres", "on file", WRONG);
    stage.assert_refuses("nobody", "postgres", PASSWORD, WRONG);
    stage.assert_admits("alice", PASSWORD);

    stage.assert_refuses("trusted", "postgres", PASSWORD, "cannot be checked");
    stage.rig.pooler.wait_for_log("its login proves nothing");

    assert_eq!(stage.psql("bob", "shared", PASSWORD).run("select session_user").as_deref(), Ok("trusted"));
    stage.assert_refuses("bob", "shared", "wrong", WRONG);

    stage.assert_refuses("alice", "gone", PASSWORD, "database \"gone\" does not exist");
    stage.assert_refuses("alice", "gone", "wrong", WRONG);
    stage.assert_refuses("alice", "unlisted", PASSWORD, WRONG);

    stage.rig.postgres.stop();
    stage.assert_refuses("bob", "postgres", PASSWORD, "cannot be checked");
}

#[test]
fn a_storm_needs_one_proof_which_stands_until_another_password_is_proved() {
    let mut stage = Stage::start(|pooler| pooler.set("auth_passthrough_ttl", 3600));
    thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| stage.assert_admits("alice", PASSWORD));
        }
    });
    assert_eq!(stage.proofs(), 1);
    stage.rig.wait_for_backends("usename = 'alice'", 1);

    stage.rig.observer.run("alter role alice password 'second'");
    stage.assert_admits("alice", PASSWORD);
    stage.assert_admits("alice", "second");
    stage.assert_refuses("alice", "postgres", PASSWORD, WRONG);
    stage.assert_refuses("bob", "postgres", "second", WRONG);
    assert_eq!(stage.proofs(), 2);
}

#[test]
fn with_no_time_to_live_every_login_is_proved_and_new_servers_get_the_latest_password() {
    let mut stage = Stage::start(|pooler| pooler.set("auth_passthrough_ttl", 0).set("server_lifetime", 0));
    stage.assert_admits("alice", PASSWORD);
    stage.assert_admits("alice", PASSWORD);
    assert_eq!(stage.proofs(), 2);
    stage.rig.observer.run("alter role alice password 'second'");
    stage.assert_refuses("alice", "postgres", PASSWORD, WRONG);
    stage.assert_admits("alice", "second");
    for change in ["valid until '2001-01-01'", "valid until 'infinity' nologin"] {
        stage.rig.observer.run(&format!("alter role alice {change}"));
        stage.assert_refuses("alice", "postgres", "second", WRONG);
    }
}

#[test]
fn a_wrong_password_is_called_wrong_although_a_later_host_is_down() {
    let stage = Stage::start(|pooler| {
        pooler.database("listed", "dbname=postgres host=127.0.0.1,127.0.0.2 load_balance_hosts=disable")
    });
    stage.assert_refuses("alice", "listed", "wrong", WRONG);
    assert_eq!(stage.psql("alice", "listed", PASSWORD).run("select 1").as_deref(), Ok("1"));
}
