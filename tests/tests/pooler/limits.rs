//! One set of limits for all workers, and fair turns under them.

use std::collections::BTreeSet;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use pgshoal_tests::request::*;
use pgshoal_tests::{Client, wait_for};

use crate::support::{AT_GATE, BACKEND_PID, INSERT, Rig, assert_fatal, enqueue, expect_fatal, superuser};

/// Runs all the clients flat out for `total` transactions, and returns the backend of each turn of each.
fn compete(clients: Vec<Client>, total: usize) -> Vec<Vec<String>> {
    let (start, taken) = (Barrier::new(clients.len()), AtomicUsize::new(0));
    let run = |mut client: Client| {
        start.wait();
        let turns = std::iter::repeat_with(|| taken.fetch_add(1, Ordering::Relaxed));
        turns.take_while(|&turn| turn < total).map(|_| client.value(BUSY)).collect()
    };
    thread::scope(|scope| {
        let threads: Vec<_> = clients.into_iter().map(|client| scope.spawn(|| run(client))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Long enough that the server, and not the test's own threads, is what clients wait for.
const BUSY: &str = "select pg_backend_pid() from pg_sleep(0.001)";

#[track_caller]
fn assert_fair(turns: &[Vec<String>]) {
    let counts: Vec<usize> = turns.iter().map(Vec::len).collect();
    assert!(counts.iter().min().unwrap() * 4 >= *counts.iter().max().unwrap(), "{counts:?}");
}

/// Checks that exactly `limit` of the clients run at once, and that all are served in the end.
#[track_caller]
fn assert_concurrency(rig: &mut Rig, mut clients: Vec<Client>, limit: usize) {
    rig.close_gate();
    clients.iter_mut().for_each(|client| enqueue(client, AT_GATE));
    rig.wait_at_gate(limit);
    rig.open_gate();
    clients.iter_mut().for_each(|client| assert_eq!(client.read_reply().value(), "passed"));
    compete(clients, 100);
    rig.assert_never_over_limit();
}

/// Clients of each user and database in turn.
fn clients_of(rig: &Rig, pools: &[(&str, &str)], count: usize) -> Vec<Client> {
    pools.iter().cycle().take(count).map(|(user, database)| rig.connect_as(user, database)).collect()
}

#[test]
fn max_client_conn_is_exact_across_workers() {
    let rig = Rig::start(|pooler| pooler.set("max_client_conn", 37));
    let mut clients = rig.connect_many(37);
    for address in [rig.pooler.address(), rig.pooler.unix_address()] {
        let (_, reply) = superuser().attempt(&address);
        assert_eq!(assert_fatal(&reply, "53300"), "no more connections allowed (max_client_conn)");
    }
    clients.pop().unwrap().terminate();
    clients.push(wait_for("the place is free", || superuser().try_connect(&rig.pooler.address()).ok()));
    assert_fatal(&superuser().attempt(&rig.pooler.address()).1, "53300");
    clients.iter_mut().for_each(|client| assert_eq!(client.value("select 1"), "1"));
}

#[test]
fn max_client_conn_is_exact_when_all_come_at_once() {
    let rig = Rig::start(|pooler| pooler.set("max_client_conn", 37));
    let mut clients: Vec<Client> = (0..80).map(|_| Client::open(&rig.pooler.address())).collect();
    clients.iter_mut().for_each(|client| client.send(&superuser().startup_packet()));
    let admitted = clients.iter_mut().filter_map(|client| client.read_reply().status());
    assert_eq!(admitted.count(), 37);
}

#[test]
fn one_backend_serves_thirty_two_busy_clients_fairly() {
    let mut rig = Rig::limited(1, |pooler| pooler);
    let turns = compete(clients_of(&rig, &[("app", "postgres")], 32), 32 * 40);
    assert_eq!(turns.iter().flatten().collect::<BTreeSet<_>>().len(), 1);
    assert_fair(&turns);
    rig.assert_never_over_limit();
}

#[test]
fn default_pool_size_is_reached_and_never_passed() {
    let mut rig = Rig::limited(3, |pooler| pooler);
    let clients = clients_of(&rig, &[("app", "postgres")], 12);
    assert_concurrency(&mut rig, clients, 3);
}

#[test]
fn the_pool_size_of_a_database_replaces_the_default() {
    let mut rig =
        Rig::limited(5, |pooler| pooler.set("default_pool_size", 2).database("postgres", "pool_size=5"));
    let clients = clients_of(&rig, &[("app", "postgres")], 12);
    assert_concurrency(&mut rig, clients, 5);
}

#[test]
fn max_db_connections_spans_users() {
    for (global, entry) in [(3, ""), (0, "max_db_connections=3")] {
        let mut rig = Rig::start(|pooler| {
            let pooler = pooler.set("default_pool_size", 10).user("alice", "").user("bob", "");
            pooler.set("max_db_connections", global).database("postgres", entry)
        });
        // The observer takes one.
        rig.observer.run("create role alice login; create role bob login");
        rig.observer.run("alter database postgres connection limit 4");
        let clients = clients_of(&rig, &[("alice", "postgres"), ("bob", "postgres")], 12);
        assert_concurrency(&mut rig, clients, 3);
    }
}

#[test]
fn max_user_connections_spans_databases() {
    for (section, key, value) in
        [("pgbouncer", "max_user_connections", "3"), ("users", "app", "max_user_connections=3")]
    {
        let mut rig = Rig::limited(3, |pooler| {
            pooler
                .set("default_pool_size", 10)
                .database("other", "dbname=postgres")
                .entry(section, key, value)
        });
        let clients = clients_of(&rig, &[("app", "postgres"), ("app", "other")], 12);
        assert_concurrency(&mut rig, clients, 3);
    }
}

#[test]
fn a_busy_pool_does_not_starve_another_under_a_shared_limit() {
    let mut rig =
        Rig::limited(1, |pooler| pooler.set("max_user_connections", 1).database("other", "dbname=postgres"));
    let mut clients = clients_of(&rig, &[("app", "postgres")], 7);
    clients.push(rig.connect_as("app", "other"));
    let turns = compete(clients, 600);
    // Its last turn comes when the others have stopped, so it proves nothing.
    assert!(turns[7].len() > 2, "{:?}", turns.iter().map(Vec::len).collect::<Vec<_>>());
    rig.assert_never_over_limit();
}

#[test]
fn waiters_are_served_in_the_order_they_came() {
    let rig = Rig::pool_of_one();
    let mut holder = rig.connect_in_transaction();
    let mut waiters = rig.connect_many(10);
    for waiter in &mut waiters {
        enqueue(waiter, "insert into items select count(*) from items returning id");
        // Between workers, order is promised only for arrivals more than 10 ms apart.
        thread::sleep(Duration::from_millis(50));
    }
    holder.run("commit");
    let order: Vec<usize> = waiters.iter_mut().map(|w| w.read_reply().value().parse().unwrap()).collect();
    assert_eq!(order, Vec::from_iter(0..10));
}

#[test]
fn an_idle_server_on_another_worker_is_used_before_a_new_one_is_opened() {
    let mut rig = Rig::start(|pooler| pooler.set("default_pool_size", 20));
    let mut clients = rig.connect_many(16);
    for _ in 0..3 {
        let backends: BTreeSet<String> = clients.iter_mut().map(|client| client.value(BACKEND_PID)).collect();
        assert_eq!(backends.len(), 1);
    }
    assert_eq!(rig.backends("true"), 1);
}

#[test]
fn a_login_right_behind_the_first_opens_no_second_server() {
    // It is a race between two workers, so it gets many pools to show in.
    let databases: Vec<String> = (0..80).map(|number| format!("db{number}")).collect();
    let mut rig = Rig::start(|pooler| {
        let pooler = pooler.set("default_pool_size", 2);
        databases.iter().fold(pooler, |pooler, name| pooler.database(name, "dbname=postgres"))
    });
    for database in &databases {
        clients_of(&rig, &[("postgres", database)], 2);
    }
    assert_eq!(rig.backends("true"), databases.len());
}

#[test]
fn query_wait_timeout_ends_the_wait_and_discards_the_request() {
    let mut rig = Rig::start(|pooler| pooler.set("query_wait_timeout", 2));
    let (mut holder, mut waiter) = (rig.connect_in_transaction(), rig.connect());
    let start = Instant::now();
    waiter.send(&[query(INSERT), query(INSERT)].concat());
    assert_eq!(expect_fatal(&mut waiter, "53300"), "query_wait_timeout");
    assert!(start.elapsed() > Duration::from_millis(1900));
    // The holder has had its server for longer than that, which is no wait.
    holder.run("commit");
    rig.assert_serves();
    assert_eq!(rig.items(), 0);
}
