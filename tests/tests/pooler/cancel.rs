//! A cancel reaches its sender's request, and nobody else's.

use std::collections::HashSet;
use std::io::{ErrorKind, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use pgshoal_tests::request::*;
use pgshoal_tests::{CancelKey, Client};

use crate::support::{AT_GATE, BACKEND_PID, Fault, INSERT, Proxy, Rig, enqueue, sockets, superuser};

const CANCELED: &str = "57014";

/// Sends a cancel without waiting for the outcome, and returns its connection.
fn begin_cancel(rig: &Rig, client: &Client) -> Client {
    let mut connection = Client::open(&rig.pooler.address());
    connection.send(&cancel_request(&client.key().0));
    connection
}

/// Leaves `client` at the gate with its cancel stuck between the pooler and the server.
fn delay_cancel(rig: &mut Rig, proxy: &Proxy, client: &mut Client) -> Client {
    rig.block(client);
    proxy.hold_cancels();
    let connection = begin_cancel(rig, client);
    proxy.wait_until_holding();
    connection
}

fn is_open(connection: &Client) -> bool {
    let mut socket = connection.socket();
    socket.set_nonblocking(true).unwrap();
    let outcome = socket.read(&mut [0]);
    socket.set_nonblocking(false).unwrap();
    outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[track_caller]
fn expect_canceled(client: &mut Client) {
    let reply = client.read_reply();
    assert_eq!((reply.error_code().as_str(), reply.status()), (CANCELED, Some('I')), "{reply:?}");
    assert_eq!(reply.error().unwrap().severity, "ERROR");
}

#[test]
fn a_cancel_reaches_its_owner_from_any_worker_though_every_limit_is_reached() {
    for mode in ["transaction", "session"] {
        let mut rig = Rig::start(|pooler| {
            pooler.set("pool_mode", mode).set("max_client_conn", 1).set("max_db_connections", 1)
        });
        let mut client = rig.connect();
        let backend = client.value(BACKEND_PID);
        for address in [rig.pooler.address(), rig.pooler.unix_address()].iter().cycle().take(16) {
            rig.block(&mut client);
            client.key().cancel(address);
            expect_canceled(&mut client);
            rig.open_gate();
        }
        assert_eq!(client.value(BACKEND_PID), backend);
    }
}

#[test]
fn a_cancel_hits_one_of_many_running_queries() {
    let mut rig = Rig::start(|pooler| pooler.set("default_pool_size", 8));
    let mut clients = rig.connect_many(8);
    rig.close_gate();
    clients.iter_mut().for_each(|client| client.send(&query(AT_GATE)));
    rig.wait_at_gate(8);
    for mut client in clients.split_off(4) {
        client.cancel();
        expect_canceled(&mut client);
    }
    rig.open_gate();
    clients.iter_mut().for_each(|client| assert_eq!(client.read_reply().value(), "passed"));
}

#[test]
fn keys_are_the_poolers_own_in_the_layout_of_pgbouncer() {
    let rig = Rig::start(|pooler| pooler.set("peer_id", 0x1234));
    let keys: HashSet<CancelKey> = rig.connect_many(64).iter().map(|client| client.key().clone()).collect();
    assert_eq!(keys.len(), 64);
    for CancelKey(key) in &keys {
        assert_eq!(key.len(), 8);
        assert_eq!(key[0] & 0x80, 0, "a positive process id");
        assert_eq!(key[1..3], [0x34, 0x12], "the peer id");
        assert_eq!(key[7] & 3, 3, "the hop count");
    }
    for byte in [0, 3, 4, 5, 6, 7] {
        let values: HashSet<u8> = keys.iter().map(|key| key.0[byte]).collect();
        assert!(values.len() > 16, "byte {byte} is not random: {values:?}");
    }
}

#[test]
fn a_key_that_a_peer_has_forwarded_still_cancels() {
    let mut rig = Rig::start(|pooler| pooler.set("peer_id", 7));
    let mut client = rig.connect();
    rig.block(&mut client);
    let mut key = client.key().clone();
    key.0[7] -= 1;
    key.cancel(&rig.pooler.address());
    expect_canceled(&mut client);
}

#[test]
fn a_cancel_works_whichever_protocol_each_side_speaks() {
    for server_version in ["3.0", "3.2"] {
        let mut rig = Rig::start(|pooler| pooler.set("server_max_protocol_version", server_version));
        for minor in [0, 2] {
            let mut client = superuser().version(3, minor).connect(&rig.pooler.address());
            rig.block(&mut client);
            client.cancel();
            expect_canceled(&mut client);
            rig.open_gate();
        }
    }
}

#[test]
fn a_long_key_names_its_peer_and_layout_and_counts_in_full() {
    let (mut rig, proxy) = Rig::proxied(|pooler| pooler.set("peer_id", 0x1234));
    let mut client = superuser().version(3, 2).connect(&rig.pooler.address());
    let CancelKey(mut key) = client.key().clone();
    assert_eq!((key.len(), key[0] & 0x80, &key[1..3], key[7] & 3, key[8]), (36, 0, &[0x34, 0x12][..], 3, 1));
    rig.block(&mut client);
    CancelKey(key[..8].to_vec()).cancel(&rig.pooler.address());
    for byte in 0..key.len() {
        let mut wrong = key.clone();
        wrong[byte] ^= 0x10;
        CancelKey(wrong).cancel(&rig.pooler.address());
    }
    assert_eq!(proxy.cancels(), 0);
    key[7] -= 1;
    CancelKey(key).cancel(&rig.pooler.address());
    expect_canceled(&mut client);
}

#[test]
fn a_wrong_key_or_an_idle_owner_cancels_nothing() {
    let (mut rig, proxy) = Rig::proxied(|pooler| pooler);
    let (mut idle, mut departed, mut running) = (rig.connect(), rig.connect(), rig.connect());
    idle.run("select 1");
    departed.run("select 1");
    let departed_key = departed.key().clone();
    sockets::hang_up(departed);
    rig.block(&mut running);

    idle.cancel();
    departed_key.cancel(&rig.pooler.address());
    for byte in 0..8 {
        let mut key = running.key().clone();
        key.0[byte] ^= 0x10;
        key.cancel(&rig.pooler.address());
    }
    CancelKey([&running.key().0[..], &[0; 28]].concat()).cancel(&rig.pooler.address());

    rig.open_gate();
    assert_eq!(running.read_reply().value(), "passed");
    assert_eq!(idle.run("select 2").tags(), "TDCZ");
    assert_eq!(proxy.cancels(), 0);
}

#[test]
fn a_cancel_while_idle_in_a_transaction_does_nothing() {
    let rig = Rig::pool_of_one();
    let mut client = rig.connect_in_transaction();
    client.cancel();
    assert_eq!(client.run("select 1").status(), Some('T'));
}

#[test]
fn a_late_cancel_never_hits_the_next_client_of_the_server() {
    let (mut rig, proxy) = Rig::proxied(|pooler| pooler);
    let (mut first, mut next) = (rig.connect(), rig.connect());
    let backend = first.value(BACKEND_PID);
    let mut cancel = delay_cancel(&mut rig, &proxy, &mut first);
    rig.open_gate();
    assert_eq!(first.read_reply().value(), "passed");

    rig.close_gate();
    enqueue(&mut next, AT_GATE);
    // Logins pass through the workers, so a pooler that would hand the server over has done it by now.
    rig.connect_many(8);
    assert_eq!(rig.backends("state = 'active'"), 0);
    assert!(is_open(&cancel), "the cancel connection closed before the server's did");

    proxy.release();
    assert_eq!(cancel.read(), None);
    rig.wait_at_gate(1);
    rig.open_gate();
    assert_eq!(next.read_reply().value(), "passed");
    assert_eq!(next.value(BACKEND_PID), backend);
}

#[test]
fn a_server_whose_cancel_is_never_confirmed_is_not_reused() {
    let (mut rig, proxy) = Rig::proxied(|pooler| pooler.set("cancel_wait_timeout", 1));
    let mut client = rig.connect();
    let backend = client.value(BACKEND_PID);
    let mut cancel = delay_cancel(&mut rig, &proxy, &mut client);
    rig.open_gate();
    assert_eq!(cancel.read(), None);
    assert_ne!(rig.connect().value(BACKEND_PID), backend);
}

#[test]
fn a_server_may_die_with_a_cancel_on_its_way() {
    let (mut rig, proxy) = Rig::proxied(|pooler| pooler);
    let mut client = rig.connect();
    let backend = client.value(BACKEND_PID);
    let mut cancel = delay_cancel(&mut rig, &proxy, &mut client);
    rig.observer.run(&format!("select pg_terminate_backend({backend})"));
    assert_eq!(client.read_to_end().error_code(), "57P01");
    proxy.release();
    assert_eq!(cancel.read(), None);
    rig.assert_serves();
}

#[test]
fn a_storm_of_cancels_never_hits_a_bystander() {
    let rig = Rig::start(|pooler| pooler.set("default_pool_size", 2));
    let (mut target, address) = (rig.connect(), rig.pooler.address());
    let (key, done) = (target.key().clone(), AtomicBool::new(false));
    let work = "select 'done' from pg_sleep(0.001)";
    thread::scope(|scope| {
        for mut bystander in rig.connect_many(4) {
            let done = &done;
            scope.spawn(move || {
                while !done.load(Ordering::Relaxed) {
                    assert_eq!(bystander.value(work), "done");
                }
            });
        }
        let storm = scope.spawn(|| {
            for _ in 0..300 {
                target.send(&query(work));
                key.cancel(&address);
                let reply = target.read_reply();
                assert!(reply.rows() == [["done"]] || reply.error_code() == CANCELED, "{reply:?}");
                assert_eq!(reply.status(), Some('I'));
            }
        });
        let outcome = storm.join();
        done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}

#[test]
fn a_queued_query_is_taken_off_the_queue() {
    let mut rig = Rig::pool_of_one();
    let (mut running, mut queued) = (rig.connect(), rig.connect());
    rig.block(&mut running);
    for _ in 0..8 {
        enqueue(&mut queued, INSERT);
        queued.cancel();
        expect_canceled(&mut queued);
    }
    rig.open_gate();
    assert_eq!(running.read_reply().value(), "passed");
    assert_eq!(queued.value("select count(*) from items"), "0");
}

#[test]
fn a_queued_batch_is_discarded_up_to_its_sync() {
    let rig = Rig::pool_of_one();
    let (mut holder, mut queued) = (rig.connect_in_transaction(), rig.connect());
    queued.send(&[extended(INSERT), flush()].concat());
    sockets::wait_until_received(&queued);
    queued.cancel();
    assert_eq!(queued.read().unwrap().diagnostic().code, CANCELED);
    queued.send(&[extended(INSERT), query(INSERT), sync()].concat());
    assert_eq!(queued.read_reply().tags(), "Z");
    holder.run("commit");
    assert_eq!(queued.value("select count(*) from items"), "0");
}

#[test]
fn a_transaction_whose_queued_begin_is_canceled_commits_nothing() {
    let mut rig = Rig::pool_of_one();
    let (mut holder, mut queued) = (rig.connect_in_transaction(), rig.connect());
    queued.send(&[query("begin"), query(INSERT).repeat(100), query("rollback")].concat());
    sockets::wait_until_received(&queued);
    queued.cancel();
    expect_canceled(&mut queued);
    holder.run("commit");
    crate::support::expect_fatal(&mut queued, CANCELED);
    rig.assert_serves();
    assert_eq!(rig.items(), 0);
}

#[test]
fn requests_pipelined_behind_a_canceled_one_still_run() {
    let mut rig = Rig::pool_of_one();
    let mut client = rig.connect();
    let behind = [extended("select 'behind'"), sync()].concat();
    rig.block_with(&mut client, &[extended(AT_GATE), sync(), behind.clone()].concat());
    client.cancel();
    expect_canceled(&mut client);
    assert_eq!(client.read_reply().value(), "behind");

    let mut holder = rig.connect_in_transaction();
    for first in [query(INSERT), [extended(INSERT), sync()].concat()] {
        client.send(&[first, behind.clone()].concat());
        sockets::wait_until_received(&client);
        client.cancel();
        expect_canceled(&mut client);
        holder.run("commit");
        assert_eq!(client.read_reply().value(), "behind");
        holder.run("begin");
    }
    assert_eq!(rig.items(), 0);
}

#[test]
fn a_cancel_while_settings_are_replayed_goes_to_the_request() {
    let (mut rig, proxy) = Rig::proxied(|pooler| pooler);
    let mut client = rig.connect_with("TimeZone", "Asia/Tokyo");
    client.run("select 1");
    rig.assert_serves();
    rig.close_gate();
    proxy.freeze();
    client.send(&query(AT_GATE));
    proxy.wait_until_holding();
    let mut cancel = begin_cancel(&rig, &client);
    sockets::wait_until_received(&cancel);
    proxy.release();
    assert_eq!(cancel.read(), None);
    expect_canceled(&mut client);
    assert_eq!(rig.connect().value("show timezone"), "UTC");
    assert_eq!(client.value("show timezone"), "Asia/Tokyo");
}

#[test]
fn a_cancel_is_delivered_however_its_connection_is_used() {
    let mut rig = Rig::pool_of_one();
    let mut client = rig.connect();
    let request = cancel_request(&client.key().0);
    let after_declined_tls = |connection: &mut Client| {
        connection.send(&ssl_request());
        connection.read_bytes(&mut [0]);
        connection.send(&request);
    };
    let manners: [&dyn Fn(&mut Client); 4] = [
        &|connection| connection.send(&request),
        &|connection| connection.send(&[request.clone(), terminate()].concat()),
        &|connection| request.chunks(3).for_each(|piece| connection.send(piece)),
        &after_declined_tls,
    ];
    for send in manners {
        rig.block(&mut client);
        // Each hangs up at once.
        send(&mut Client::open(&rig.pooler.address()));
        expect_canceled(&mut client);
        rig.open_gate();
        // PostgreSQL signals the backend twice, and the second must not meet the next query.
        rig.assert_serves();
    }
}

#[test]
fn a_canceled_copy_ends_when_more_data_arrives() {
    let mut rig = Rig::pool_of_one();
    let mut client = rig.connect();
    client.send(&query("copy items from stdin"));
    client.read_through(b'G');
    client.cancel();
    client.send(&[copy_data("1\n"), copy_done()].concat());
    expect_canceled(&mut client);
    rig.assert_serves();
    assert_eq!(rig.items(), 0);
}

#[test]
fn a_server_that_gave_no_key_serves_and_cannot_be_canceled() {
    let (mut rig, proxy) = Rig::proxied(|pooler| pooler);
    proxy.set_fault(Fault::NoBackendKey);
    let mut client = rig.connect();
    assert_eq!(client.key().0.len(), 8);
    rig.block(&mut client);
    client.cancel();
    rig.open_gate();
    assert_eq!(client.read_reply().value(), "passed");
    rig.assert_serves();
}
