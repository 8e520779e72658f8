//! The life of server connections, and servers that fail.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use pgshoal_tests::request::*;
use pgshoal_tests::{Client, Login, wait_until};

use crate::support::{BACKEND_PID, Fault, INSERT, Rig, assert_fatal, expect_fatal, sockets, superuser};

/// The port from which the pooler connected to its one server.
fn server_side_port(client: &mut Client) -> u16 {
    client.value("select inet_client_port()").parse().unwrap()
}

#[track_caller]
fn wait_until_service_resumes(rig: &Rig) {
    wait_until("service resumes", || {
        let client = superuser().try_connect(&rig.pooler.address());
        client.is_ok_and(|mut client| client.query("select 1").rows() == [["1"]])
    });
}

/// The error that a new client meets, at login or at its first query.
#[track_caller]
fn first_error(rig: &Rig, code: &str) -> String {
    let (mut client, reply) = superuser().attempt(&rig.pooler.address());
    assert_fatal(&if reply.status().is_some() { client.query("select 1") } else { reply }, code)
}

#[test]
fn the_server_used_last_is_used_next_unless_server_round_robin() {
    for (round_robin, expected) in [(0, 1), (1, 3)] {
        let rig = Rig::start(|pooler| {
            pooler.set("workers", 1).set("default_pool_size", 3).set("server_round_robin", round_robin)
        });
        for mut holder in [(); 3].map(|()| rig.connect_in_transaction()) {
            holder.run("commit");
        }
        let mut client = rig.connect();
        assert_eq!((0..6).map(|_| client.value(BACKEND_PID)).collect::<BTreeSet<_>>().len(), expected);
    }
}

#[test]
fn server_idle_timeout_closes_only_idle_servers() {
    let mut rig = Rig::start(|pooler| pooler.set("server_idle_timeout", 0.5).set("default_pool_size", 2));
    let (mut holder, mut client) = (rig.connect_in_transaction(), rig.connect());
    let start = Instant::now();
    let idle = client.value(BACKEND_PID);
    rig.wait_until_gone(&idle);
    assert!(start.elapsed() > Duration::from_millis(450));
    holder.run("commit");
    assert_ne!(client.value(BACKEND_PID), idle);
}

#[test]
fn server_lifetime_replaces_a_server_between_transactions() {
    let mut rig = Rig::start(|pooler| pooler.set("server_lifetime", 0.5).set("default_pool_size", 2));
    let (mut holder, mut client) = (rig.connect_in_transaction(), rig.connect());
    let (older, younger) = (holder.value(BACKEND_PID), client.value(BACKEND_PID));
    wait_until("a server in constant use is replaced", || client.value(BACKEND_PID) != younger);
    assert_eq!(holder.value(BACKEND_PID), older);
    holder.run("commit");
    rig.wait_until_gone(&older);
}

#[test]
fn a_server_is_replaced_only_once_it_is_gone() {
    let mut rig = Rig::limited(1, |pooler| pooler.set("server_lifetime", 0));
    let mut client = rig.connect_as("app", "postgres");
    assert_eq!((0..50).map(|_| client.value(BACKEND_PID)).collect::<BTreeSet<_>>().len(), 50);
    rig.assert_never_over_limit();
}

#[test]
fn a_backend_killed_while_idle_leaves_the_pool_unnoticed() {
    let mut rig = Rig::pool_of_one();
    let mut client = rig.connect();
    let (backend, port) = (client.value(BACKEND_PID), server_side_port(&mut client));
    rig.observer.run(&format!("select pg_terminate_backend({backend})"));
    sockets::wait_until_closed(port, rig.postgres.port());
    assert_ne!(client.value(BACKEND_PID), backend);
}

#[test]
fn a_backend_killed_in_use_fails_its_client_once_and_nobody_else() {
    let mut rig = Rig::start(|pooler| pooler.set("default_pool_size", 2));
    let mut bystander = rig.connect_in_transaction();
    for running in [false, true] {
        let mut client = rig.connect_in_transaction();
        let backend = client.value(BACKEND_PID);
        if running {
            rig.block(&mut client);
        }
        rig.observer.run(&format!("select pg_terminate_backend({backend})"));
        expect_fatal(&mut client, "57P01");
        rig.assert_serves();
    }
    assert_eq!(bystander.run("select 1").status(), Some('T'));
}

#[test]
fn a_server_that_is_down_at_first_is_reported_and_then_used() {
    let mut rig = Rig::pool_of_one();
    rig.postgres.stop();
    for _ in 0..3 {
        assert!(first_error(&rig, "08006").contains("refused"));
    }
    rig.postgres.start_again();
    wait_until_service_resumes(&rig);
}

#[test]
fn idle_clients_outlive_a_restart_and_the_others_are_told() {
    let mut rig = Rig::start(|pooler| pooler.set("default_pool_size", 2));
    let (mut holder, mut idle) = (rig.connect_in_transaction(), rig.connect_with("TimeZone", "Asia/Tokyo"));
    holder.run(INSERT);
    let port = server_side_port(&mut idle);
    rig.postgres.stop();
    expect_fatal(&mut holder, "57P01");
    sockets::wait_until_closed(port, rig.postgres.port());
    assert!(first_error(&rig, "08006").contains("refused"));

    rig.postgres.start_again();
    wait_until_service_resumes(&rig);
    assert_eq!(
        idle.run("select count(*), current_setting('TimeZone') from items").rows(),
        [["0", "Asia/Tokyo"]]
    );
}

#[test]
fn a_request_lost_in_a_crash_is_reported_and_not_repeated() {
    let mut rig = Rig::pool_of_one();
    let mut client = rig.connect();
    rig.block_with(&mut client, &query(&format!("{}; {INSERT}", crate::support::AT_GATE)));
    rig.postgres.crash();
    expect_fatal(&mut client, "08006");
    rig.postgres.start_again();
    wait_until_service_resumes(&rig);
    assert_eq!(rig.connect().value("select count(*) from items"), "0");
}

#[test]
fn a_refused_login_is_passed_on_until_the_server_relents() {
    let mut rig = Rig::start(|pooler| pooler.user("alice", ""));
    let attempt = |rig: &Rig, user, database| Login::new(user, database).attempt(&rig.pooler.address()).1;
    assert!(assert_fatal(&attempt(&rig, "postgres", "missing"), "3D000").contains("missing"));
    assert!(assert_fatal(&attempt(&rig, "alice", "postgres"), "28000").contains("alice"));
    rig.assert_serves();
    rig.observer.run("create role alice login");
    wait_until("alice gets in", || attempt(&rig, "alice", "postgres").status().is_some());
}

#[test]
fn a_server_that_is_full_says_so_in_its_own_words() {
    let mut rig = Rig::limited(1, |pooler| pooler);
    let app = Login::new("app", "postgres");
    let direct = app.connect(&rig.postgres.address());
    let refusal = app.attempt(&rig.pooler.address()).1;
    assert_fatal(&refusal, "53300");
    assert_eq!(refusal.0.last(), app.attempt(&rig.postgres.address()).1.0.last());
    direct.terminate();
    rig.wait_for_backends("usename = 'app'", 0);
    wait_until("app gets in", || app.try_connect(&rig.pooler.address()).is_ok());
}

#[test]
fn waiters_share_the_servers_there_are_when_no_more_can_be_opened() {
    let mut rig = Rig::limited(1, |pooler| pooler.set("default_pool_size", 5));
    let [mut holder, mut waiter] = [(); 2].map(|()| rig.connect_as("app", "postgres"));
    holder.run("begin");
    waiter.send(&query("select 1"));
    wait_until("a retry", || rig.postgres.process().log().matches("too many connections").count() > 1);
    holder.run("commit");
    assert_eq!(waiter.read_reply().value(), "1");
}

#[test]
fn clients_wait_for_a_server_that_is_starting_up() {
    let (rig, proxy) = Rig::proxied(|pooler| pooler);
    let starting_up = message(b'E', b"SFATAL\0VFATAL\0C57P03\0Mthe database system is starting up\0\0");
    proxy.set_fault(Fault::Answer(starting_up));
    let mut client = Client::open(&rig.pooler.address());
    client.send(&superuser().startup_packet());
    wait_until("the pooler tries again", || proxy.logins() >= 3);
    proxy.set_fault(Fault::None);
    assert_eq!(client.read_reply().status(), Some('I'));
    assert_eq!(client.value("select 1"), "1");
}

#[test]
fn servers_are_asked_for_protocol_3_2_unless_that_is_turned_off() {
    let (mut rig, proxy) = Rig::proxied(|pooler| pooler);
    rig.assert_serves();
    rig.reconfigure(|pooler| proxy.insert(pooler).set("server_max_protocol_version", "3.0"));
    rig.assert_serves();
    assert_eq!(proxy.minor_versions(), [2, 0]);
}

#[test]
fn a_server_that_refuses_protocol_3_2_is_asked_for_3_0_from_then_on() {
    let refusals = [
        message(b'E', b"SFATAL\0C08P01\0Mbad packet header\0\0"),
        message(b'E', b"SFATAL\0C0A000\0Munsupported frontend protocol 3.2\0\0"),
        b"Eunsupported frontend protocol\n\0".to_vec(),
        Vec::new(),
    ];
    for refusal in refusals {
        let (rig, proxy) = Rig::proxied(|pooler| pooler.set("default_pool_size", 3));
        proxy.set_fault(Fault::RefuseNewProtocol(refusal));
        let _holders = [(); 3].map(|()| rig.connect_in_transaction());
        assert_eq!(proxy.minor_versions(), [2, 0, 0, 0]);
    }
}

#[test]
fn a_refusal_that_is_not_about_the_protocol_is_passed_on_and_costs_no_version() {
    let (rig, proxy) = Rig::proxied(|pooler| pooler);
    proxy.set_fault(Fault::Answer(message(b'E', b"SFATAL\0C28000\0Mno pg_hba.conf entry\0\0")));
    first_error(&rig, "28000");
    assert_eq!(proxy.minor_versions()[..2], [2, 0]);
    proxy.set_fault(Fault::None);
    wait_until_service_resumes(&rig);
    assert!(proxy.minor_versions()[2..].contains(&2));
}

#[test]
fn server_connect_timeout_gives_up_on_a_silent_server() {
    let (rig, proxy) =
        Rig::proxied(|pooler| pooler.set("server_connect_timeout", 1).set("server_close_timeout", 1));
    proxy.set_fault(Fault::Answer(Vec::new()));
    assert!(first_error(&rig, "08006").contains("time"));
    proxy.set_fault(Fault::None);
    wait_until_service_resumes(&rig);
}

#[test]
fn nonsense_from_a_server_fails_the_login_and_nothing_more() {
    let (rig, proxy) =
        Rig::proxied(|pooler| pooler.user("postgres", "secret").set("server_connect_timeout", 600));
    let answers = [
        message(b'R', b"\0\0"),
        message(b'R', b"\0\0\0\x05"),
        message(b'R', b"\0\0\0\x63"),
        message(b'Z', b"I"),
        b"R\0\0\0\x01".to_vec(),
        b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec(),
        message(b'E', b"Munterminated"),
        message(b'E', b"\0"),
    ];
    for (number, answer) in answers.into_iter().enumerate() {
        proxy.set_fault(Fault::Answer(answer.clone()));
        // A pool of its own, so that no earlier failure is reported in its place.
        let error =
            Login::new("postgres", &format!("db{number}")).try_connect(&rig.pooler.address()).unwrap_err();
        assert!(error.severity == "FATAL" && error.code.len() == 5, "{}: {error:?}", answer.escape_ascii());
    }
    proxy.set_fault(Fault::None);
    rig.assert_serves();
}
