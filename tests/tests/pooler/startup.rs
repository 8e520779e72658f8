//! From the first byte to the first ReadyForQuery, authentication aside.

use std::io::Read;

use pgshoal_tests::request::*;
use pgshoal_tests::{Client, Login, wait_until};

use crate::support::{BACKEND_PID, Fault, Rig, expect_fatal, sockets, superuser};

#[track_caller]
fn expect_no_encryption(client: &mut Client, request: &[u8]) {
    client.send(request);
    let mut answer = [0];
    client.read_bytes(&mut answer);
    assert_eq!(&answer, b"N");
}

#[test]
fn the_greeting_is_that_of_postgres() {
    let rig = Rig::pool_of_one();
    // The first login opens a server, and the second is greeted from what that one said.
    for _ in 0..2 {
        let (client, greeting) = superuser().attempt(&rig.pooler.address());
        assert_eq!(greeting.tags().replace('S', ""), "RKZ");
        assert_eq!(greeting.status(), Some('I'));
        for (name, value) in rig.observer.parameters() {
            assert_eq!(client.parameters().get(name), Some(value), "{name}");
        }
    }
}

#[test]
fn the_greeting_follows_a_server_that_has_changed() {
    let mut rig = Rig::pool_of_one();
    assert_eq!(rig.connect().parameters()["default_transaction_read_only"], "off");
    rig.observer.run("alter system set default_transaction_read_only = on");
    rig.postgres.restart();
    wait_until("a new client is told, and is read-only", || {
        let Ok(mut client) = superuser().try_connect(&rig.pooler.address()) else { return false };
        let told = client.parameters()["default_transaction_read_only"] == "on";
        client.query("show default_transaction_read_only").rows() == [["on"]] && told
    });
}

#[test]
fn the_greeting_tells_of_a_promotion_though_nobody_runs_a_query() {
    let mut rig = Rig::pool_of_one();
    rig.postgres.restart_as_standby();
    let told = |client: &Client| client.parameters()["in_hot_standby"].clone();
    let mut veteran = rig.connect();
    assert_eq!(rig.connect_many(8).iter().map(told).collect::<Vec<_>>(), ["on"; 8]);
    let mut walsender = rig.connect_with("replication", "true");
    assert_eq!((told(&walsender).as_str(), walsender.run("IDENTIFY_SYSTEM").tags().as_str()), ("on", "TDCZ"));
    walsender.terminate();
    let backend = veteran.value(BACKEND_PID);

    assert_eq!(rig.postgres.connect().value("select pg_promote()"), "t");
    wait_until("a new client is told", || told(&rig.connect()) == "off");
    // With the server held, only the pool's memory can answer.
    veteran.run("begin");
    assert_eq!(rig.connect_many(8).iter().map(told).collect::<Vec<_>>(), ["off"; 8]);
    assert_eq!(veteran.value(BACKEND_PID), backend);
}

#[test]
fn nobody_is_greeted_for_a_server_that_is_starting_up_again() {
    let (mut rig, proxy) = Rig::proxied(|pooler| pooler);
    let mut veteran = rig.connect();
    proxy.set_fault(Fault::Answer(message(b'E', b"SFATAL\0C57P03\0Mthe database system is starting up\0\0")));
    rig.postgres.restart_as_standby();
    rig.pooler.wait_for_log("server disconnected");
    veteran.send(&query("select 1"));
    wait_until("a connect has failed", || proxy.logins() >= 3);
    let mut client = Client::open(&rig.pooler.address());
    client.send(&superuser().startup_packet());
    // The pauses between these add up to more than a login waits for a busy pool.
    let logins = proxy.logins();
    wait_until("the pooler tries again", || proxy.logins() >= logins + 3);
    proxy.set_fault(Fault::None);
    client.read_reply();
    assert_eq!(client.parameters()["in_hot_standby"], "on");
}

#[test]
fn login_needs_no_free_server() {
    let rig = Rig::pool_of_one();
    let _holder = rig.connect_in_transaction();
    for client in rig.connect_many(16) {
        assert_eq!(client.parameters()["server_version"], rig.observer.parameters()["server_version"]);
    }
}

#[test]
fn login_messages_may_arrive_in_pieces_from_either_side() {
    let (rig, proxy) = Rig::proxied(|pooler| pooler);
    proxy.set_fault(Fault::Trickle);
    let mut client = Client::open(&rig.pooler.address());
    for byte in superuser().startup_packet() {
        client.send(&[byte]);
        sockets::wait_until_received(&client);
    }
    assert_eq!(client.read_reply().status(), Some('I'));
    assert_eq!(client.value("select 1"), "1");
}

#[test]
fn a_query_may_follow_the_startup_packet_at_once() {
    let rig = Rig::pool_of_one();
    let mut client = Client::open(&rig.pooler.address());
    client.send(&[superuser().startup_packet(), query("select 1")].concat());
    assert_eq!(client.read_reply().status(), Some('I'));
    assert_eq!(client.read_reply().value(), "1");
}

#[test]
fn a_startup_packet_may_have_up_to_ten_thousand_bytes() {
    let rig = Rig::pool_of_one();
    let mut client = rig.connect_with("app.note", &"x".repeat(9_900));
    assert_eq!(client.value("select length(current_setting('app.note'))"), "9900");
    let (_, reply) = superuser().parameter("app.note", &"x".repeat(10_100)).attempt(&rig.pooler.address());
    assert_eq!(reply.status(), None);
}

#[test]
fn encryption_is_declined_once_for_each_kind_in_either_order() {
    let rig = Rig::pool_of_one();
    for address in [rig.pooler.address(), rig.pooler.unix_address()] {
        for requests in [[ssl_request(), gssenc_request()], [gssenc_request(), ssl_request()]] {
            let mut client = Client::open(&address);
            requests.iter().for_each(|request| expect_no_encryption(&mut client, request));
            client.send(&superuser().startup_packet());
            assert_eq!(client.read_reply().status(), Some('I'));
        }
    }
    for request in [ssl_request(), gssenc_request()] {
        let mut client = Client::open(&rig.pooler.address());
        expect_no_encryption(&mut client, &request);
        client.send(&request);
        assert_eq!(client.read_to_end().tags(), "E");
    }
}

#[test]
fn plaintext_behind_a_request_for_encryption_ends_the_connection() {
    let rig = Rig::pool_of_one();
    for request in [ssl_request(), gssenc_request()] {
        let mut client = Client::open(&rig.pooler.address());
        client.send(&[request, superuser().startup_packet()].concat());
        let mut answer = Vec::new();
        client.socket().read_to_end(&mut answer).unwrap();
        let answer = answer.strip_prefix(b"N").unwrap_or(&answer);
        assert!(matches!(answer.first(), None | Some(b'E')), "{}", answer.escape_ascii());
    }
}

#[test]
fn the_protocol_is_negotiated_once_and_as_postgres_18_does() {
    let rig = Rig::pool_of_one();
    // The first of these has to wait for a server.
    for (asked, agreed, key_bytes) in [(9999, 2, 36), (3, 2, 36), (2, 2, 36), (1, 1, 8), (0, 0, 8)] {
        let plain = superuser().version(3, asked);
        let extended = plain.clone().parameter("_pq_.novelty", "1");
        let negotiation = |options: &[u8]| [&[0, 3, 0, agreed], options].concat();
        let cases = [
            (plain, (asked > 2).then(|| negotiation(&[0; 4]))),
            (extended, Some(negotiation(b"\0\0\0\x01_pq_.novelty\0"))),
        ];
        let reference =
            (rig.observer.parameters()["server_version"].as_str() >= "18").then(|| rig.postgres.address());
        for (login, expected) in cases {
            for address in reference.iter().chain([&rig.pooler.address()]) {
                let (mut client, reply) = login.attempt(address);
                assert_eq!(reply.tags().replace('S', ""), if expected.is_some() { "vRKZ" } else { "RKZ" });
                assert_eq!(reply.tagged(b'v').next().map(|message| &message.body), expected.as_ref());
                assert_eq!(client.key().0.len(), key_bytes);
                assert_eq!(client.value("select current_setting('_pq_.novelty', true)"), "NULL");
            }
        }
    }
}

#[test]
fn a_bad_startup_packet_gets_the_error_that_postgres_gives() {
    let rig = Rig::pool_of_one();
    let unterminated = b"\0\0\0\x16\0\x03\0\0user\0postgres\0".to_vec();
    let packets = [
        (superuser().version(4, 0).startup_packet(), "0A000"),
        (startup(PROTOCOL_3_0, &[("database", "postgres")]), "28000"),
        (superuser().parameter("", "nameless").startup_packet(), "08P01"),
        (unterminated, "08P01"),
    ];
    for (packet, code) in packets {
        for address in [rig.postgres.address(), rig.pooler.address()] {
            let mut client = Client::open(&address);
            client.send(&packet);
            expect_fatal(&mut client, code);
        }
    }
}

#[test]
fn what_is_not_a_startup_packet_closes_the_connection() {
    let rig = Rig::pool_of_one();
    let tls_hello = b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03";
    for bytes in [&b"GET / HTTP/1.1\r\n\r\n"[..], tls_hello, &[0; 8], &[0xff; 8], b"\0\0\0\x07\0\x03\0\0"] {
        let mut client = Client::open(&rig.pooler.address());
        client.send(bytes);
        let tags = client.read_to_end().tags();
        assert!(tags.is_empty() || tags == "E", "{tags}");
    }
    rig.assert_serves();
}

#[test]
fn every_spelling_of_a_database_and_user_is_one_pool() {
    let name = "n".repeat(63);
    let mut rig = Rig::start(|pooler| pooler.user(&name, ""));
    rig.observer.run(&format!("create role {name} login"));
    rig.observer.run(&format!("create database {name}"));
    let backend = rig.connect_as(&name, &name).value(BACKEND_PID);
    let longer = format!("{name}-and-more");
    for (user, database) in [(&name, ""), (&name, longer.as_str()), (&longer, name.as_str()), (&longer, "")] {
        assert_eq!(rig.connect_as(user, database).value(BACKEND_PID), backend);
    }
}

#[test]
fn health_probes_are_not_logged() {
    let rig = Rig::start(|pooler| pooler.set("workers", 1));
    let before = rig.pooler.log();
    for _ in 0..3 {
        let mut probe = Client::open(&rig.pooler.address());
        probe.socket().shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(probe.read(), None);
    }
    let marker = Login::new("marker", "postgres").try_connect(&rig.pooler.address());
    assert!(marker.is_err());
    rig.pooler.wait_for_log("marker");
    let log = rig.pooler.log();
    assert!(log[before.len()..].lines().next().unwrap().contains("marker"), "{log}");
}

#[test]
fn client_login_timeout_covers_every_stage_of_login() {
    let (rig, proxy) = Rig::proxied(|pooler| {
        let pooler = pooler.set("auth_type", "plain").user("postgres", "secret");
        pooler.set("client_login_timeout", 1).set("server_connect_timeout", 600).set("tcp_defer_accept", 0)
    });
    proxy.set_fault(Fault::Answer(Vec::new()));
    let packet = superuser().startup_packet();
    let waiting_for_server = [packet.clone(), password("secret")].concat();
    let clients = [&[], &packet[..10], &packet, &waiting_for_server].map(|bytes| {
        let mut client = Client::open(&rig.pooler.address());
        client.send(bytes);
        client
    });
    for mut client in clients {
        assert_eq!(client.read_to_end().status(), None);
    }
    assert!(proxy.logins() > 0);
}
