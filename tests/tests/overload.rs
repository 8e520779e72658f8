//! 15,000 clients on a pool of 10. It runs apart from the other tests, which read the kernel's table of sockets.

use std::time::Duration;

use pgshoal_tests::request::query;
use pgshoal_tests::{Address, Client, Login, Pooler, Postgres, raise_descriptor_limit, wait_until};
use rustix::process::{Resource, getrlimit};

const CROWD: usize = 15_000;
const EXCESS: usize = 500;
const WAVE: usize = 500;

/// Sends a startup packet and does not wait. Its close is a reset, which leaves nothing in the table of sockets.
fn knock(pooler: &Pooler, number: usize) -> Client {
    // Linux searches long for a port once half of those towards one address are taken.
    let mut client = Client::open(&Address::Tcp(([127, 0, 0, 1 + number as u8 % 2], pooler.port()).into()));
    client.socket().set_linger(Some(Duration::ZERO)).unwrap();
    client.send(&Login::new("postgres", "postgres").startup_packet());
    client
}

#[test]
fn a_crowd_is_served_or_refused_while_others_go_on_and_its_memory_is_given_back() {
    raise_descriptor_limit();
    let descriptors = getrlimit(Resource::Nofile).current;
    assert!(descriptors.is_none_or(|limit| limit >= 16_384), "this test needs `ulimit -Hn` of 16384");
    let postgres = Postgres::start();
    let pooler = (Pooler::builder(&postgres).set("pool_mode", "transaction").set("default_pool_size", 10))
        .set("listen_addr", "127.0.0.1, 127.0.0.2")
        .set("workers", 4)
        .set("listen_backlog", 4096)
        .set("max_client_conn", CROWD + 1)
        .set("admin_users", "postgres")
        .set("query_wait_notify", 0)
        .set("log_connections", 0)
        .set("log_disconnections", 0)
        .start();
    let mut console = Login::new("postgres", "pgbouncer").connect(&pooler.address());
    let mut veteran = pooler.connect();
    veteran.run("begin; select pg_advisory_xact_lock(1)");
    console.run("show clients");
    let at_rest = pooler.resident_bytes();

    let mut crowd = Vec::new();
    for _ in 0..(CROWD + EXCESS) / WAVE {
        crowd.extend((0..WAVE).map(|number| knock(&pooler, number)));
        assert_eq!(veteran.value("select 1"), "1");
    }
    crowd.retain_mut(|client| {
        let refusal = client.read_reply().error();
        refusal
            .inspect(|error| assert_eq!(error.message, "no more connections allowed (max_client_conn)"))
            .is_none()
    });
    assert_eq!(crowd.len(), CROWD);

    let request = query("select 'passed' from pg_advisory_xact_lock_shared(1)");
    crowd.iter_mut().for_each(|client| client.send(&request));
    let waiting = (CROWD - 9).to_string();
    wait_until("all but nine wait", || {
        console.run("show pools").rows().iter().any(|pool| pool[3] == waiting)
    });
    // A console that is slow to read its list holds up no query.
    console.send(&query("show clients"));
    let mut rows = 0;
    while let Some(message) = console.read().filter(|message| message.tag != b'Z') {
        rows += usize::from(message.tag == b'D');
        if rows % WAVE == 0 {
            assert_eq!(veteran.value("select 1"), "1");
        }
    }
    assert_eq!(rows, CROWD + 2);
    veteran.run("commit");
    crowd.iter_mut().for_each(|client| assert_eq!(client.read_reply().value(), "passed"));
    let growth = pooler.resident_bytes() - at_rest;
    assert!(growth < CROWD as u64 * 4096, "{growth}");

    // The last to come are at the far end of every table.
    let mut stragglers = crowd.split_off(CROWD - 20);
    drop(crowd);
    wait_until("the memory is given back", || pooler.resident_bytes() < at_rest + growth / 3);
    stragglers.iter_mut().for_each(|client| assert_eq!(client.value("select 1"), "1"));
}
