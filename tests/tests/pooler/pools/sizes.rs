use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread;

use pgshoal_tests::request::query;
use pgshoal_tests::{Client, Login};

use super::{USERS, console, start};
use crate::support::{AT_GATE, assert_fatal, enqueue};

#[test]
fn the_reserve_serves_a_waiter_and_the_next_is_told_what_is_full() {
    let rig = start(|pooler| pooler.set("reserve_pool_size", 1).set("reserve_pool_timeout", 0.05));
    let _holders = [rig.connect_in_transaction(), rig.connect_in_transaction()];
    let mut waiter = rig.connect();
    console(&rig).run("set query_wait_notify = 1");
    waiter.send(&query("select 1"));
    assert!(waiter.read().unwrap().diagnostic().message.ends_with("client being queued"));
    console(&rig).run("set query_wait_timeout = 2");
    let reply = waiter.read_to_end();
    assert_eq!(assert_fatal(&reply, "53300"), "query_wait_timeout");
    let detail = reply.0[0].field('D');
    let age = detail.strip_prefix(
        "pool_size (1, with a reserve of 1) is full. The oldest transaction or session has held its server for ",
    );
    assert!(age.is_some_and(|age| age.trim_end_matches(" s.").parse::<f64>().unwrap() > 2.0), "{detail}");
}

#[test]
fn minimums_are_opened_and_restored_for_a_forced_user_or_a_client() {
    let mut rig = start(|pooler| {
        pooler
            .set("default_pool_size", 5)
            .set("min_pool_size", 2)
            .database("warm", "dbname=postgres user=postgres")
    });
    rig.wait_for_backends("usename = 'postgres'", 2);
    let _alice = rig.connect_as("alice", "postgres");
    rig.wait_for_backends("usename = 'alice'", 2);
    let then = rig.observer.value(
        "select max(now()) from pg_stat_activity \
         where backend_type = 'client backend' and case when pid <> pg_backend_pid() then pg_terminate_backend(pid) end",
    );
    rig.wait_for_backends(&format!("backend_start > '{then}'"), 4);
}

#[test]
fn max_server_connections_spans_databases_and_users() {
    let mut rig = start(|pooler| {
        pooler
            .set("default_pool_size", 10)
            .set("max_server_connections", 3)
            .database("other", "dbname=postgres")
    });
    // The observer takes one.
    rig.observer.run("alter database postgres connection limit 4");
    let pools = [("alice", "postgres"), ("bob", "other")];
    let mut clients: Vec<_> =
        pools.repeat(4).iter().map(|(user, database)| rig.connect_as(user, database)).collect();
    rig.close_gate();
    clients.iter_mut().for_each(|client| enqueue(client, AT_GATE));
    rig.wait_at_gate(3);
    rig.open_gate();
    clients.iter_mut().for_each(|client| assert_eq!(client.read_reply().value(), "passed"));
    rig.assert_never_over_limit();
}

#[test]
fn clients_are_limited_by_database_and_user() {
    let rig = start(|pooler| {
        let pooler = pooler.database("small", "dbname=postgres max_db_client_connections=2");
        pooler.entry("users", "bob", "max_user_client_connections=1")
    });
    let _clients = [rig.connect_as("alice", "small"), rig.connect_as("bob", "small")];
    for (user, database, limit) in [("alice", "small", "db"), ("bob", "postgres", "user")] {
        let (_, reply) = Login::new(user, database).attempt(&rig.pooler.address());
        let expected = format!("client connections exceeded (max_{limit}_client_connections)");
        assert_eq!(assert_fatal(&reply, "53300"), expected);
    }
    assert_eq!(rig.connect_as("alice", "postgres").value("select user"), "alice");
}

#[test]
fn none_of_three_busy_users_gets_less_than_a_third_of_another_from_two_slots() {
    const BACKENDS: usize = 30;
    let mut rig = start(|pooler| pooler.set("default_pool_size", 10).set("max_db_connections", 2));
    rig.observer.run("alter database postgres connection limit 3");
    let clients = USERS.map(|user| [(); 4].map(|()| rig.connect_as(user, "postgres")));
    let seen = Mutex::new(BTreeSet::new());
    let work = |mut client: Client| {
        let backends = std::iter::repeat_with(|| client.value("select pg_backend_pid() from pg_sleep(0.01)"));
        backends
            .take_while(|backend| {
                let mut seen = seen.lock().unwrap();
                seen.insert(backend.clone());
                seen.len() < BACKENDS
            })
            .count()
    };
    let served: [usize; 3] = thread::scope(|scope| {
        let threads = clients.map(|clients| clients.map(|client| scope.spawn(|| work(client))));
        threads.map(|threads| threads.into_iter().map(|thread| thread.join().unwrap()).sum())
    });
    assert!(served.iter().min().unwrap() * 3 >= *served.iter().max().unwrap(), "{served:?}");
    rig.assert_never_over_limit();
}
