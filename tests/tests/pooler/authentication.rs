//! Passwords, towards clients and towards servers.

use std::collections::BTreeSet;

use pgshoal_tests::request::*;
use pgshoal_tests::{Client, Login, Postgres, Reply};
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::password::{md5, scram_sha_256};

use crate::support::{BACKEND_PID, Rig, assert_fatal, expect_fatal};

const PASSWORD: &str = r#"open "sesame" 42"#;

const CLEARTEXT: u8 = 3;
const MD5: u8 = 5;
const SASL: u8 = 10;

fn login(user: &str, password: &str) -> Login {
    Login::new(user, "postgres").password(password)
}

/// The kinds of authentication request, in order.
fn requests(reply: &Reply) -> Vec<u8> {
    reply.tagged(b'R').map(|message| message.body[3]).collect()
}

/// `alice` has a password for SCRAM in the `auth_file`, and the server trusts her.
fn scram_rig() -> Rig {
    let mut rig = Rig::start(|pooler| pooler.set("auth_type", "scram-sha-256").user("alice", PASSWORD));
    rig.observer.run("create role alice login");
    rig
}

/// A server that asks `alice` for her password by `method`, and keeps it as `stored`.
fn server_asking(method: &str, stored: &str) -> Postgres {
    let postgres = Postgres::builder().hba(&format!("host all alice all {method}")).start();
    postgres.connect().run(&format!("create role alice login password '{stored}'"));
    postgres
}

/// Starts SCRAM, and returns the server's first message.
fn scram_challenge(rig: &Rig, user: &str, first: &[u8]) -> (Client, Vec<u8>) {
    let mut client = Client::open(&rig.pooler.address());
    client.send(&login(user, "").startup_packet());
    assert_eq!(client.read().unwrap().body, b"\0\0\0\x0aSCRAM-SHA-256\0\0", "no channel binding without TLS");
    client.send(&sasl_initial_response(SCRAM_SHA_256, first));
    let challenge = client.read().unwrap();
    assert_eq!(challenge.tag, b'R', "{challenge:?}");
    (client, challenge.body[4..].to_vec())
}

#[test]
fn clients_log_in_by_every_method_with_every_secret_that_can_serve_it() {
    let (hash, verifier) = (md5(PASSWORD.as_bytes(), "alice"), scram_sha_256(PASSWORD.as_bytes()));
    let cases = [
        ("plain", PASSWORD, CLEARTEXT),
        ("plain", &hash, CLEARTEXT),
        ("plain", &verifier, CLEARTEXT),
        ("md5", PASSWORD, MD5),
        ("md5", &hash, MD5),
        ("md5", &verifier, SASL),
        ("scram-sha-256", PASSWORD, SASL),
        ("scram-sha-256", &verifier, SASL),
    ];
    let mut rig = scram_rig();
    for (auth_type, secret, method) in cases {
        rig.reconfigure(|pooler| pooler.set("auth_type", auth_type).user("alice", secret));
        let (mut client, reply) = login("alice", PASSWORD).attempt(&rig.pooler.address());
        assert_eq!((requests(&reply)[0], reply.status()), (method, Some('I')), "{auth_type}, {secret}");
        assert_eq!(client.value("select session_user"), "alice");
        for wrong in ["wrong", "", &hash, &verifier] {
            assert_fatal(&login("alice", wrong).attempt(&rig.pooler.address()).1, "28P01");
        }
    }
}

#[test]
fn trust_admits_only_the_users_on_file_each_as_itself() {
    let mut rig = Rig::start(|pooler| pooler.user("alice", ""));
    rig.observer.run("create role alice login; create role stranger login");
    for user in ["alice", "postgres", "alice"] {
        assert_eq!(rig.connect_as(user, "postgres").value("select session_user"), user);
    }
    let error = login("stranger", "").try_connect(&rig.pooler.address()).unwrap_err();
    assert!(error.severity == "FATAL" && error.code.starts_with("28"), "{error:?}");
}

#[test]
fn unknown_users_and_empty_passwords_fail_just_as_wrong_passwords_do() {
    let mut rig = scram_rig();
    for auth_type in ["plain", "md5", "scram-sha-256"] {
        rig.reconfigure(|pooler| pooler.set("auth_type", auth_type).user("alice", PASSWORD));
        // `postgres` is on file with an empty password.
        let [known, unknown, empty] =
            [("alice", "x"), ("nobody", "x"), ("postgres", "")].map(|(user, password)| {
                let (_, reply) = login(user, password).attempt(&rig.pooler.address());
                assert_fatal(&reply, "28P01").replace(user, "USER")
            });
        assert_eq!([&unknown, &empty], [&known, &known], "{auth_type}");
    }
}

#[test]
fn an_unknown_user_has_a_salt_of_its_own_on_every_worker() {
    let rig = scram_rig();
    let salts = ["alice", "nobody", "nobody else"].map(|user| {
        let salt = |_| {
            let (_, challenge) = scram_challenge(&rig, user, b"n,,n=,r=abcdefgh");
            String::from_utf8(challenge).unwrap().split_once(",s=").unwrap().1.to_owned()
        };
        let seen: BTreeSet<String> = (0..16).map(salt).collect();
        assert_eq!(seen.len(), 1, "{user}: {seen:?}");
        seen.into_iter().next().unwrap()
    });
    assert_eq!(BTreeSet::from_iter(&salts).len(), 3);
    assert!(salts.iter().all(|salt| salt.len() == salts[0].len()), "{salts:?}");
}

#[test]
fn nothing_about_databases_or_limits_is_told_before_authentication() {
    let rig = Rig::start(|pooler| {
        let pooler = pooler.without("databases", "*").database("postgres", "").set("max_client_conn", 1);
        pooler.set("auth_type", "scram-sha-256").user("postgres", PASSWORD)
    });
    let attempt = |database, password| {
        Login::new("postgres", database).password(password).attempt(&rig.pooler.address())
    };
    assert_fatal(&attempt("missing", "wrong").1, "28P01");
    assert!(assert_fatal(&attempt("missing", PASSWORD).1, "3D000").contains("missing"));
    let (_only_client, reply) = attempt("postgres", PASSWORD);
    assert_eq!(reply.status(), Some('I'));
    assert_fatal(&attempt("postgres", "wrong").1, "28P01");
    assert_fatal(&attempt("postgres", PASSWORD).1, "53300");
}

#[test]
fn scram_accepts_a_client_that_could_bind_the_channel() {
    let rig = scram_rig();
    let mut scram = ScramSha256::new(PASSWORD.as_bytes(), ChannelBinding::unrequested());
    let (mut client, challenge) = scram_challenge(&rig, "alice", scram.message());
    scram.update(&challenge).unwrap();
    client.send(&message(b'p', scram.message()));
    assert_eq!(client.read_reply().status(), Some('I'));
}

#[test]
fn scram_accepts_nothing_but_the_proof() {
    let rig = scram_rig();
    let another_user = login("postgres", "").startup_packet();
    for intruder in [another_user, query("select 1"), message(b'p', b"c=biws,p=AAAA"), message(b'p', b"")] {
        let (mut client, _) = scram_challenge(&rig, "alice", b"n,,n=,r=abcdefgh");
        client.send(&intruder);
        expect_fatal(&mut client, "08P01");
    }
    assert_eq!(login("alice", PASSWORD).connect(&rig.pooler.address()).value("select 1"), "1");
}

#[test]
fn long_and_non_ascii_passwords_work_on_both_sides() {
    let token = "token".repeat(4000);
    // SASLprep turns the first into "IX é", and refuses the second, which is then used as it is.
    let cases =
        [("scram-sha-256", "Ⅸ\u{a0}e\u{301}"), ("scram-sha-256", "é\u{7}"), ("plain", token.as_str())];
    for (auth_type, password) in cases {
        let (method, stored) = match auth_type {
            "plain" => ("password", md5(password.as_bytes(), "alice")),
            _ => (auth_type, password.to_owned()),
        };
        let configure =
            |pooler: pgshoal_tests::PoolerBuilder| pooler.set("auth_type", auth_type).user("alice", password);
        let rig = Rig::on(server_asking(method, &stored), configure);
        assert_eq!(login("alice", password).connect(&rig.pooler.address()).value("select 1"), "1");
    }
}

#[test]
fn servers_are_logged_in_to_by_every_method() {
    let hash = md5(PASSWORD.as_bytes(), "alice");
    let cases = [
        ("password", PASSWORD, PASSWORD),
        ("md5", &hash, PASSWORD),
        ("md5", &hash, &hash),
        ("scram-sha-256", PASSWORD, PASSWORD),
    ];
    for (method, stored, on_file) in cases {
        let rig = Rig::on(server_asking(method, stored), |pooler| pooler.user("alice", on_file));
        assert_eq!(rig.connect_as("alice", "postgres").value("select session_user"), "alice", "{method}");
    }
}

#[test]
fn a_database_entry_can_name_the_user_and_password_for_all_its_clients() {
    let rig = Rig::on(server_asking("scram-sha-256", PASSWORD), |pooler| {
        pooler.database("shop", &format!("dbname=postgres user=alice password='{PASSWORD}'")).user("bob", "")
    });
    let identity = "select session_user, current_database(), pg_backend_pid()";
    let [first, second] = ["bob", "postgres"].map(|user| rig.connect_as(user, "shop").run(identity).rows());
    assert_eq!(first[0][..2], ["alice", "postgres"]);
    assert_eq!(first, second);
}

#[test]
fn scram_on_both_sides_survives_reconnects_on_every_worker() {
    let verifier = scram_sha_256(PASSWORD.as_bytes());
    for on_file in [&verifier, PASSWORD] {
        let rig = Rig::on(server_asking("scram-sha-256", &verifier), |pooler| {
            pooler.set("auth_type", "scram-sha-256").user("alice", on_file).set("server_lifetime", 0)
        });
        let backend = |_| login("alice", PASSWORD).connect(&rig.pooler.address()).value(BACKEND_PID);
        assert_eq!((0..12).map(backend).collect::<BTreeSet<_>>().len(), 12);
    }
}

#[test]
fn a_verifier_alone_cannot_log_in_to_a_server() {
    let verifier = scram_sha_256(PASSWORD.as_bytes());
    let rig = Rig::on(server_asking("scram-sha-256", &verifier), |pooler| pooler.user("alice", &verifier));
    let error = login("alice", "").try_connect(&rig.pooler.address()).unwrap_err();
    assert_eq!(error.severity, "FATAL");
    rig.assert_serves();
}

#[test]
fn a_password_that_the_server_refuses_is_reported_and_no_secret_is_logged() {
    let verifier = scram_sha_256(b"hunter-verifier");
    let rig = Rig::on(server_asking("password", PASSWORD), |pooler| {
        let pooler = pooler.set("auth_type", "plain").user("alice", "hunter-file").user("bob", &verifier);
        pooler.database("shop", "dbname=postgres user=alice password=hunter-entry")
    });
    let attempts = [
        ("alice", "postgres", "hunter-file"),
        ("bob", "shop", "hunter-verifier"),
        ("bob", "shop", "hunter-typo"),
    ];
    for (user, database, password) in attempts {
        let (_, reply) = Login::new(user, database).password(password).attempt(&rig.pooler.address());
        assert!(!assert_fatal(&reply, "28P01").contains("hunter"));
    }
    rig.pooler.wait_for_log("bob");
    let log = rig.pooler.log();
    assert!(!log.contains("hunter") && !log.contains(verifier.rsplit(':').next().unwrap()), "{log}");
}
