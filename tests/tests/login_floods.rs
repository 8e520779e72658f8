//! Crowds at the door do not disturb the clients inside.
//!
//! These run apart from the other tests, which read the kernel's table of sockets and would crawl.

use std::io::{ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener};
use std::thread;
use std::time::Duration;

use pgshoal_tests::request::{password, sasl_initial_response, ssl_request};
use pgshoal_tests::{
    Address, Certificate, Client, Login, Pooler, PoolerBuilder, Postgres, Psql, raise_descriptor_limit,
    wait_until,
};
use postgres_protocol::password::scram_sha_256;

const PASSWORD: &str = "open sesame";

type Beginning<'a> = &'a dyn Fn(&mut Client);

fn login(user: &str) -> Login {
    Login::new(user, "postgres").password(PASSWORD)
}

fn patient_pooler(postgres: &Postgres) -> PoolerBuilder {
    raise_descriptor_limit();
    let pooler = Pooler::builder(postgres).user("postgres", PASSWORD).set("pool_mode", "transaction");
    // Or the kernel would keep silent clients to itself.
    let pooler = pooler.set("tcp_defer_accept", 0);
    pooler.set("default_pool_size", 1).set("client_login_timeout", 0).set("listen_backlog", 4096)
}

/// Its close is a reset, which leaves nothing in the table of sockets.
fn open(address: &Address) -> Client {
    let client = Client::open(address);
    client.socket().set_linger(Some(Duration::ZERO)).unwrap();
    client
}

/// The record with which libpq begins a handshake.
fn client_hello(postgres: &Postgres) -> Vec<u8> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let psql = Psql::new(postgres, listener.local_addr().unwrap().port(), "postgres", "postgres");
    thread::spawn(move || psql.with("sslmode", "require").run("select 1"));
    let (mut socket, _) = listener.accept().unwrap();
    socket.read_exact(&mut ssl_request()).unwrap();
    socket.write_all(b"S").unwrap();
    let mut record = vec![0; 5];
    socket.read_exact(&mut record).unwrap();
    record.resize(5 + usize::from(u16::from_be_bytes([record[3], record[4]])), 0);
    socket.read_exact(&mut record[5..]).unwrap();
    record
}

fn read_byte(client: &mut Client) -> u8 {
    let mut byte = [0];
    client.read_bytes(&mut byte);
    byte[0]
}

/// Whether bytes or a close are waiting in the socket.
fn has_news(client: &Client) -> bool {
    client.socket().set_nonblocking(true).unwrap();
    let peeked = client.socket().peek(&mut [MaybeUninit::uninit()]);
    client.socket().set_nonblocking(false).unwrap();
    !peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn five_thousand_unfinished_logins_take_bounded_memory_and_disturb_nobody() {
    const EACH: usize = 1250;
    const TLS_HANDSHAKE: u8 = 0x16;
    let certificate = Certificate::builder("/CN=localhost").self_signed();
    let postgres = Postgres::start();
    let pooler = patient_pooler(&postgres).client_tls("allow", &certificate);
    let pooler = pooler.set("auth_type", "scram-sha-256").set("workers", 4).start();
    let (address, hello, startup) =
        (pooler.address(), client_hello(&postgres), login("nobody").startup_packet());
    let mut established: Vec<_> = (0..8).map(|_| login("postgres").connect(&address)).collect();
    let mid_scram = |client: &mut Client| {
        client.send(&[&startup[..], &sasl_initial_response("SCRAM-SHA-256", b"n,,n=,r=abcdefgh")].concat());
        assert_eq!([(); 2].map(|()| client.read().unwrap().body[3]), [10, 11]);
    };
    let mid_handshake = |client: &mut Client| {
        client.send(&ssl_request());
        assert_eq!(read_byte(client), b'S');
        client.send(&hello);
        assert_eq!(read_byte(client), TLS_HANDSHAKE);
    };
    let kinds: [(&str, Beginning<'_>, u64); 4] = [
        ("silent", &|_| {}, 4096),
        ("half a startup packet", &|client| client.send(&startup[..startup.len() / 2]), 4096),
        ("mid-SCRAM", &mid_scram, 8192),
        ("mid-handshake", &mid_handshake, 32_768),
    ];

    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", pooler.pid())).unwrap().count();
    let (idle_descriptors, mut crowd) = (descriptors(), Vec::new());
    for (kind, begin, max_bytes) in kinds {
        let before = pooler.resident_bytes();
        for index in 0..EACH {
            let mut client = open(&address);
            begin(&mut client);
            crowd.push(client);
            if index % 50 == 0 {
                assert_eq!(established[index / 50 % 8].value("select 1"), "1");
            }
        }
        wait_until("the pooler holds them all", || descriptors() >= idle_descriptors + crowd.len());
        let bytes = pooler.resident_bytes().saturating_sub(before) / EACH as u64;
        println!("{kind}: {bytes} bytes each");
        assert!(bytes < max_bytes, "{kind}: {bytes} bytes each");
    }

    established.iter_mut().for_each(|client| assert_eq!(client.value("select 1"), "1"));
    let psql = Psql::new(&postgres, pooler.port(), "postgres", "postgres").with("password", PASSWORD);
    assert_eq!(psql.with("sslmode", "require").run("select 1").as_deref(), Ok("1"));
    crowd[0].send(&login("postgres").startup_packet());
    assert_eq!(login("postgres").authenticate(&mut crowd[0]).status(), Some('I'));
    drop(crowd);
    wait_until("the pooler lets go of them", || descriptors() <= idle_descriptors);
}

#[test]
fn key_derivations_that_never_end_fill_their_own_queue_and_nothing_else() {
    const QUEUE: usize = 1024;
    const EXCESS: usize = 10;
    let endless = scram_sha_256(b"x").replace("$4096:", "$2000000000:");
    let postgres = Postgres::builder().hba("host all alice all scram-sha-256").start();
    let pooler = patient_pooler(&postgres).user("slow", &endless).user("alice", PASSWORD);
    let pooler = pooler.set("auth_type", "plain").set("workers", 1).start();
    postgres.connect().run(&format!("create role alice login password '{PASSWORD}'"));
    let address = pooler.address();
    let mut established = login("postgres").connect(&address);
    let knock = |_| {
        let mut client = open(&address);
        client.send(&login("slow").startup_packet());
        assert_eq!(client.read().unwrap().tag, b'R');
        client.send(&password("wrong"));
        client
    };
    let mut storm: Vec<_> = (0..QUEUE + EXCESS).map(knock).collect();
    wait_until("the excess is refused", || storm.iter().filter(|client| has_news(client)).count() >= EXCESS);

    assert_eq!(established.value("select 1"), "1");
    // Her own check needs no derivation, and the one for her server has another queue.
    assert_eq!(login("alice").connect(&address).value("select session_user"), "alice");
    storm.retain(has_news);
    assert_eq!(storm.len(), EXCESS);
    for client in &mut storm {
        let error = client.read_to_end().error().unwrap();
        assert!(error.code == "53300" && error.message.contains("too many logins"), "{error:?}");
    }
}
