//! Behind HAProxy, which names each client by the PROXY protocol.

use pgshoal_tests::{Certificate, Client, PoolerBuilder, Psql, Signal};

use crate::support::{Haproxy, Rig, assert_fatal, expect_fatal, superuser};

/// HAProxy's options for version 1, version 2, and version 2 with TLVs.
const VERSIONS: [&str; 3] =
    ["send-proxy", "send-proxy-v2", "send-proxy-v2 proxy-v2-options crc32c,unique-id"];

const BALANCER: &str = "127.0.9.9";
const FRIEND: &str = "127.0.0.2";
const STRANGER: &str = "127.0.0.3";

impl Haproxy {
    /// It connects to the pooler from [`BALANCER`].
    fn before(rig: &Rig, options: &str) -> Self {
        Self::start(&format!("server pgshoal 127.0.0.1:{} source {BALANCER} {options}", rig.pooler.port()))
    }
}

/// The balancer's own address is let in by no line.
fn behind_balancer(pooler: PoolerBuilder) -> PoolerBuilder {
    let hba = format!("host all all {FRIEND}/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256");
    pooler.set("proxy_protocol_networks", "127.0.9.0/24").hba(&hba)
}

#[test]
fn hba_and_the_log_see_the_real_client() {
    let rig = Rig::start(|pooler| behind_balancer(pooler).set("log_connections", 1));
    for version in VERSIONS {
        let haproxy = Haproxy::before(&rig, version);
        let mut client = superuser().connect(&haproxy.site.address_from(FRIEND));
        assert_eq!(client.value("select 1"), "1");
        let (stranger, reply) = superuser().attempt(&haproxy.site.address_from(STRANGER));
        let message = assert_fatal(&reply, "28000");
        assert!(message.starts_with(&format!("no pg_hba.conf entry for host \"{STRANGER}\"")), "{message}");
        for client in [client, stranger] {
            rig.pooler.wait_for_log(&client.socket().local_addr().unwrap().as_socket().unwrap().to_string());
        }
    }
    assert!(!rig.pooler.log().contains(BALANCER));
}

#[test]
fn only_a_listed_sender_may_name_a_client() {
    let rig = Rig::start(|pooler| behind_balancer(pooler).set("proxy_protocol_networks", "127.0.8.0/24"));
    for version in VERSIONS {
        let haproxy = Haproxy::before(&rig, version);
        let message = assert_fatal(&superuser().attempt(&haproxy.site.address_from(FRIEND)).1, "08P01");
        assert!(message.contains("outside proxy_protocol_networks"), "{message}");
    }
    assert_eq!(superuser().connect(&rig.pooler.site().address_from(FRIEND)).value("select 1"), "1");
}

#[test]
fn a_listed_sender_must_name_one() {
    let rig = Rig::start(|pooler| behind_balancer(pooler).hba("host all all all trust"));
    let haproxy = Haproxy::before(&rig, "");
    let message = assert_fatal(&superuser().attempt(&haproxy.site.address()).1, "08P01");
    assert!(message.contains("expected a PROXY header"), "{message}");
}

#[test]
fn a_client_cannot_add_a_header_of_its_own() {
    let rig = Rig::start(behind_balancer);
    for version in VERSIONS {
        let haproxy = Haproxy::before(&rig, version);
        let mut client = Client::open(&haproxy.site.address_from(STRANGER));
        let header = format!("PROXY TCP4 {FRIEND} 127.0.0.1 1 2\r\n");
        client.send(&[header.as_bytes(), &superuser().startup_packet()].concat());
        expect_fatal(&mut client, "08P01");
    }
}

#[test]
fn health_checks_are_not_logged() {
    let mut rig = Rig::start(|pooler| behind_balancer(pooler).set("workers", 1).set("log_connections", 1));
    let logged_before = rig.pooler.log().len();
    // With a port of its own, a check has no header.
    let bare = format!("send-proxy port {}", rig.pooler.port());
    for options in VERSIONS.into_iter().chain([&*bare]) {
        Haproxy::before(&rig, &format!("{options} check inter 200ms")).process.wait_for_log("succeeded");
    }
    // The one worker has dealt with the checks by the time that it has served a later client.
    superuser().connect(&rig.pooler.site().address_from(FRIEND)).terminate();
    rig.pooler.signal(Signal::TERM);
    rig.pooler.wait_for_exit();
    let log = rig.pooler.log().split_off(logged_before);
    let about_clients: Vec<_> = log.lines().filter(|line| line.contains("client=")).collect();
    assert!(!about_clients.is_empty() && about_clients.iter().all(|line| line.contains(FRIEND)), "{log}");
    assert!(!log.contains("WARN") && !log.contains(BALANCER), "{log}");
}

#[test]
fn a_cancel_gets_through() {
    let mut rig = Rig::start(behind_balancer);
    for version in VERSIONS {
        let haproxy = Haproxy::before(&rig, version);
        let mut client = superuser().connect(&haproxy.site.address_from(FRIEND));
        rig.block(&mut client);
        client.cancel();
        assert_eq!(client.read_reply().error_code(), "57014");
        rig.open_gate();
    }
}

#[test]
fn tls_and_channel_binding_pass_through() {
    let authority = Certificate::authority("ours");
    let own = authority.issue_for_localhost();
    let mut rig =
        Rig::start(|pooler| behind_balancer(pooler).client_tls("require", &own).user("postgres", "sesame"));
    let has_direct_tls = rig.observer.value("show server_version_num").parse::<u32>().unwrap() >= 170_000;
    for version in VERSIONS {
        let haproxy = Haproxy::before(&rig, version);
        let psql = Psql::new(&rig.postgres, haproxy.site.port(), "postgres", "postgres")
            .with("sslmode", "verify-full")
            .with("sslrootcert", authority.cert_file().display())
            .with("channel_binding", "require")
            .with("password", "sesame");
        assert_eq!(psql.run("select 1"), Ok("1".into()), "{version}");
        if has_direct_tls {
            assert_eq!(psql.with("sslnegotiation", "direct").run("select 1"), Ok("1".into()), "{version}");
        }
    }
}
