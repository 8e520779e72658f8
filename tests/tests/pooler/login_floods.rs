//! Crowds at the door do not disturb the clients inside.

use std::io::{ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener};
use std::thread;

use pgshoal_tests::request::{password, sasl_initial_response, ssl_request};
use pgshoal_tests::{Certificate, Client, Login, Postgres, Psql, wait_until};
use postgres_protocol::password::scram_sha_256;

use crate::support::{Rig, expect_fatal, sockets};

const PASSWORD: &str = "open sesame";

type Beginning<'a> = &'a dyn Fn(&mut Client);

fn login(user: &str) -> Login {
    Login::new(user, "postgres").password(PASSWORD)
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
    sockets::raise_descriptor_limit();
    let certificate = Certificate::builder("/CN=localhost").self_signed();
    let rig = Rig::start(|pooler| {
        let pooler = pooler.client_tls("allow", &certificate).set("auth_type", "scram-sha-256");
        pooler.user("postgres", PASSWORD).set("client_login_timeout", 0).set("listen_backlog", 4096)
    });
    let (address, hello, startup) =
        (rig.pooler.address(), client_hello(&rig.postgres), login("nobody").startup_packet());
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

    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", rig.pooler.pid())).unwrap().count();
    let (idle_descriptors, mut crowd) = (descriptors(), Vec::new());
    for (kind, begin, max_bytes) in kinds {
        let before = rig.pooler.resident_bytes();
        for index in 0..EACH {
            let mut client = Client::open(&address);
            begin(&mut client);
            crowd.push(client);
            if index % 50 == 0 {
                assert_eq!(established[index / 50 % 8].value("select 1"), "1");
            }
        }
        wait_until("the pooler holds them all", || descriptors() >= idle_descriptors + crowd.len());
        let bytes = rig.pooler.resident_bytes().saturating_sub(before) / EACH as u64;
        println!("{kind}: {bytes} bytes each");
        assert!(bytes < max_bytes, "{kind}: {bytes} bytes each");
    }

    established.iter_mut().for_each(|client| assert_eq!(client.value("select 1"), "1"));
    let psql = Psql::new(&rig.postgres, rig.pooler.port(), "postgres", "postgres").with("password", PASSWORD);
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
    sockets::raise_descriptor_limit();
    let endless = scram_sha_256(b"x").replace("$4096:", "$2000000000:");
    let postgres = Postgres::builder().hba("host all alice all scram-sha-256").start();
    let mut rig = Rig::on(postgres, |pooler| {
        let pooler = pooler.set("auth_type", "plain").user("slow", &endless).user("alice", PASSWORD);
        pooler.user("postgres", PASSWORD).set("workers", 1).set("client_login_timeout", 0)
    });
    rig.observer.run(&format!("create role alice login password '{PASSWORD}'"));
    let address = rig.pooler.address();
    let mut established = login("postgres").connect(&address);
    let knock = |_| {
        let mut client = Client::open(&address);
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
    storm.iter_mut().for_each(|client| assert!(expect_fatal(client, "53300").contains("too many logins")));
}
