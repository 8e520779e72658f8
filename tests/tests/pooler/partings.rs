//! `client_lifetime`, and a shutdown with `shutdown_delay` and `shutdown_timeout`.

use std::io::{Read, Write};
use std::net::TcpStream;

use pgshoal_tests::{Client, Login, Signal, Site, wait_until};

use crate::support::{INSERT, Rig, expect_fatal};

fn admin(rig: &Rig) -> Client {
    Login::new("postgres", "pgbouncer").connect(&rig.pooler.unix_address())
}

#[test]
fn the_lifetime_ends_between_transactions_for_listeners_and_pinned_clients_too() {
    let mut rig = Rig::start(|pooler| pooler.set("admin_users", "postgres").set("default_pool_size", 8));
    let [mut idle, mut listener, mut pinned] = [(); 3].map(|()| rig.connect());
    listener.run("listen news");
    pinned.run("select pg_advisory_lock(7)");
    let mut holder = rig.connect_in_transaction();
    admin(&rig).run("set client_lifetime = '200ms'");
    for client in [&mut idle, &mut listener, &mut pinned] {
        assert!(expect_fatal(client, "57P01").ends_with("client_lifetime"));
    }
    rig.observer.run("select pg_advisory_lock(7)");
    holder.run(INSERT);
    holder.run("commit");
    expect_fatal(&mut holder, "57P01");
    assert_eq!(rig.items(), 1);
    assert!(!rig.pooler.log().contains("client closed:"), "it is no warning");
}

#[test]
fn sigterm_fails_readiness_first_and_then_closes_clients_between_transactions() {
    let metrics = Site::reserve();
    let endpoint = format!("127.0.0.1:{}", metrics.port());
    let is_ready = || {
        let (mut stream, mut answer) = (TcpStream::connect(&endpoint).unwrap(), String::new());
        stream.write_all(b"GET /readyz HTTP/1.1\r\nHost: pooler\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer.starts_with("HTTP/1.1 200")
    };
    let mut rig = Rig::start(|pooler| pooler.set("metrics_addr", &endpoint).set("shutdown_delay", 3600));
    assert!(is_ready());
    rig.pooler.signal(Signal::TERM);
    wait_until("it is not ready", || !is_ready());
    rig.assert_serves();

    // The first of a worker's clients has its turn at once, and the next after 1,350 seconds.
    rig.reconfigure(|pooler| {
        pooler.set("shutdown_delay", "50ms").set("shutdown_timeout", 3600).set("workers", 1)
    });
    let (mut first, mut second) = (rig.connect_in_transaction(), rig.connect());
    rig.pooler.signal(Signal::TERM);
    wait_until("the port closes", || Client::try_open(&rig.pooler.address()).is_err());
    first.run(INSERT);
    first.run("commit");
    assert!(expect_fatal(&mut first, "57P01").ends_with("shutting down"));
    assert_eq!(second.value("select count(*) from items"), "1");
    second.terminate();
    assert!(rig.pooler.wait_for_exit().success());

    rig.reconfigure(|pooler| pooler.set("shutdown_timeout", "300ms"));
    let mut blocked = rig.connect_in_transaction();
    blocked.run(INSERT);
    rig.block(&mut blocked);
    rig.pooler.signal(Signal::TERM);
    assert!(expect_fatal(&mut blocked, "57P01").ends_with("shutdown_timeout has passed"));
    assert!(rig.pooler.wait_for_exit().success());
    rig.wait_at_gate(0);
    assert_eq!(rig.items(), 1);
}

#[test]
fn a_pinned_client_keeps_its_lock_past_its_turn_and_goes_when_it_lets_go() {
    let mut rig = Rig::start(|pooler| pooler.set("shutdown_timeout", 3600).set("workers", 1));
    let mut pinned = rig.connect();
    pinned.run("select pg_advisory_lock(7)");
    rig.pooler.signal(Signal::TERM);
    wait_until("the port closes", || Client::try_open(&rig.pooler.address()).is_err());
    (0..3).for_each(|_| drop(pinned.run(INSERT)));
    assert_eq!(pinned.value("select pg_advisory_unlock(7)"), "t");
    expect_fatal(&mut pinned, "57P01");
    assert!(rig.pooler.wait_for_exit().success());
}
