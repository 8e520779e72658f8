//! `pgshoal --upstream URL`. It has a fixed port, so all of it is one test.

use std::net::Ipv4Addr;
use std::process::Command;

use pgshoal_tests::{
    Address, Certificate, Client, Login, Pooler, Postgres, Site, pgshoal_binary, raise_descriptor_limit,
};

use crate::support::{assert_fatal, refusal_to_start, sockets};

const PORT: u16 = 6432;
const PASSWORD: &str = "hunter@2";

#[test]
fn upstream_needs_no_file() {
    assert!(sockets::listeners(PORT).is_empty(), "this test needs port {PORT}: stop what listens there");
    let (authority, other) = (Certificate::authority("ours"), Certificate::authority("theirs"));
    let certificate = Certificate::builder("/CN=localhost").issued_by(&authority);
    let postgres = Postgres::builder().tls(&certificate).hba("host all alice all scram-sha-256").start();
    postgres.connect().run(&format!("create role alice login password '{PASSWORD}'; create role bob login"));
    let url = |credentials: &str| format!("postgres://{credentials}@127.0.0.1:{}/postgres", postgres.port());

    admits_one_user_by_scram(pgshoal(&url("alice")).env("PGPASSWORD", PASSWORD));
    admits_one_user_by_scram(&mut pgshoal(&url("alice:hunter%402")));
    trusts_a_thousand_clients(pgshoal(&url("bob")).args(["--auth", "trust"]));
    secures_the_way_to_the_server(&url("alice:hunter%402"), &authority, &other);

    let refusals = [
        (refusal_to_start(&mut pgshoal(&url("alice"))), "PGPASSWORD"),
        (refusal_to_start(pgshoal(&url("alice:hunter%402")).args(["--auth", "trust"])), "trust"),
        (
            refusal_to_start(pgshoal(&url("alice")).args(["--auth", "trust"]).env("PGPASSWORD", PASSWORD)),
            "trust",
        ),
        (refusal_to_start(&mut pgshoal(&(url("alice:hunter%402") + "?sslmode=sometimes"))), "sslmode"),
        (refusal_to_start(&mut pgshoal(&(url("alice:hunter%402") + "?colour=blue"))), "colour"),
    ];
    for (refusal, word) in refusals {
        assert!(refusal.contains(word) && !refusal.contains("hunter"), "{word}: {refusal}");
    }
}

fn pgshoal(url: &str) -> Command {
    let mut command = Command::new(pgshoal_binary());
    command.args(["--upstream", url]).env_remove("PGPASSWORD");
    command
}

fn address() -> Address {
    Address::Tcp((Ipv4Addr::LOCALHOST, PORT).into())
}

fn admits_one_user_by_scram(command: &mut Command) {
    let pooler = Pooler::from_command(Site::reserve(), command);
    let listeners = sockets::listeners(PORT);
    assert!(!listeners.is_empty() && listeners.iter().all(|listener| listener.local_ip.is_loopback()));

    let attempt =
        |user, database, password| Login::new(user, database).password(password).attempt(&address());
    let (mut first, greeting) = attempt("alice", "postgres", PASSWORD);
    assert!(greeting.0[0].body.ends_with(b"SCRAM-SHA-256\0\0"), "{greeting:?}");
    // Only transaction mode serves more clients than the pool has servers, and allows a block.
    let mut others: Vec<Client> = (0..25).map(|_| attempt("alice", "postgres", PASSWORD).0).collect();
    others.iter_mut().for_each(|client| assert_eq!(client.value("select session_user"), "alice"));
    assert_eq!(first.run("begin").status(), Some('T'));

    assert_fatal(&attempt("alice", "postgres", "wrong").1, "28P01");
    assert_fatal(&attempt("postgres", "postgres", PASSWORD).1, "28P01");
    assert_fatal(&attempt("alice", "template1", PASSWORD).1, "3D000");
    assert!(!pooler.log().contains("hunter"));
}

/// The server's certificate is from `authority`, and names `localhost` alone.
fn secures_the_way_to_the_server(url: &str, authority: &Certificate, other: &Certificate) {
    let [ours, theirs] = [authority, other].map(|root| format!("sslrootcert={}", root.cert_file().display()));
    let cases = [
        (String::new(), Ok("t")),
        ("sslmode=disable".into(), Ok("f")),
        ("sslmode=require&channel_binding=require".into(), Ok("t")),
        (format!("sslmode=verify-ca&{ours}"), Ok("t")),
        (format!("sslmode=verify-full&{ours}&host=localhost"), Ok("t")),
        (format!("sslmode=verify-full&{ours}"), Err("TLS handshake failed")),
        (format!("sslmode=verify-ca&{theirs}"), Err("TLS handshake failed")),
        (format!("sslmode=require&{theirs}"), Err("TLS handshake failed")),
        ("sslmode=allow&channel_binding=require".into(), Err("no channel binding")),
    ];
    for (parameters, expected) in cases {
        let _pooler = Pooler::from_command(Site::reserve(), &mut pgshoal(&format!("{url}?{parameters}")));
        match (Login::new("alice", "postgres").password(PASSWORD).try_connect(&address()), expected) {
            (Ok(mut client), Ok(is_encrypted)) => {
                let sql = "select ssl from pg_stat_ssl where pid = pg_backend_pid()";
                assert_eq!(client.value(sql), is_encrypted, "{parameters}");
            }
            (Err(error), Err(words)) if error.message.contains(words) => {}
            (found, _) => panic!("{parameters}: {found:?}"),
        }
    }
}

fn trusts_a_thousand_clients(command: &mut Command) {
    raise_descriptor_limit();
    let _pooler = Pooler::from_command(Site::reserve(), command);
    assert!(Login::new("postgres", "postgres").try_connect(&address()).is_err());
    let bob = Login::new("bob", "postgres");
    let mut clients: Vec<Client> = (0..1000).map(|_| bob.connect(&address())).collect();
    assert_fatal(&bob.attempt(&address()).1, "53300");
    assert_eq!(clients[999].value("select session_user"), "bob");
}
