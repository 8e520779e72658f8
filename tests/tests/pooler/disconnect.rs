//! Clients that leave at a bad moment.

use pgshoal_tests::request::*;
use pgshoal_tests::{Client, wait_until};

use crate::support::{AT_GATE, BACKEND_PID, INSERT, Rig, enqueue, sockets, superuser};

/// Waits at the gate whatever cancels it.
const STUBBORN: &str = "do $$ begin loop begin perform pg_advisory_xact_lock_shared(1); exit; \
                        exception when query_canceled then raise log 'cancel %', 'ignored'; end; end loop; end $$";

/// Leaves with or without Terminate after `prepare`, and checks that nothing was committed.
#[track_caller]
fn assert_rolled_back(prepare: impl Fn(&mut Client)) {
    let mut rig = Rig::limited(1, |pooler| pooler.set("server_close_timeout", 1));
    for farewell in [Vec::new(), terminate()] {
        let mut client = rig.connect_as("app", "postgres");
        prepare(&mut client);
        client.send(&farewell);
        drop(client);
        let reply = rig.connect_as("app", "postgres").run("select count(*) from items");
        assert_eq!((reply.tags().as_str(), reply.status()), ("TDCZ", Some('I')), "{reply:?}");
        assert_eq!(reply.value(), "0");
    }
    rig.assert_never_over_limit();
}

#[test]
fn an_open_transaction_is_rolled_back_and_its_server_reused() {
    let mut rig = Rig::pool_of_one();
    let backend = rig.connect().value(BACKEND_PID);
    for last in ["select 1", "select 1/0"] {
        let mut client = rig.connect_in_transaction();
        client.run(INSERT);
        client.query(last);
        drop(client);
        rig.assert_serves();
        assert_eq!(rig.connect().value(BACKEND_PID), backend);
    }
    assert_eq!(rig.items(), 0);
}

#[test]
fn a_batch_without_its_sync_is_not_committed() {
    assert_rolled_back(|client| {
        client.send(&[extended(INSERT), flush()].concat());
        assert_eq!(client.read_through(b'C').tags(), "12C");
    });
}

#[test]
fn a_batch_that_was_never_flushed_is_not_committed() {
    assert_rolled_back(|client| {
        client.send(&extended(INSERT));
        sockets::wait_until_received(client);
    });
}

#[test]
fn a_transaction_that_is_skipping_to_sync_is_rolled_back() {
    assert_rolled_back(|client| {
        client.run("begin; insert into items values (1)");
        client.send(&[extended("selec"), flush()].concat());
        client.read_through(b'E');
    });
}

#[test]
fn half_a_commit_commits_nothing() {
    assert_rolled_back(|client| {
        client.run("begin; insert into items values (1)");
        client.send(&query("commit; -- and a good deal more")[..14]);
        sockets::wait_until_received(client);
    });
}

#[test]
fn an_unfinished_copy_commits_nothing() {
    for start in [query("copy items from stdin"), [extended("copy items from stdin"), sync()].concat()] {
        assert_rolled_back(|client| {
            client.send(&start);
            client.read_through(b'G');
            client.send(&copy_data("1\n2\n"));
            sockets::wait_until_received(client);
        });
    }
}

#[test]
fn the_rest_of_a_large_result_reaches_nobody() {
    assert_rolled_back(|client| {
        client.send(&query(
            "begin; insert into items values (1); select generate_series(1, 1000000), repeat('x', 50)",
        ));
        client.read_through(b'D');
    });
}

#[test]
fn a_running_query_is_canceled() {
    let mut rig = Rig::limited(1, |pooler| pooler);
    for _ in 0..5 {
        let mut client = rig.connect_as("app", "postgres");
        rig.block_with(&mut client, &query(&format!("{INSERT}; {AT_GATE}")));
        drop(client);
        assert_eq!(rig.connect_as("app", "postgres").value("select count(*) from items"), "0");
        rig.wait_at_gate(0);
        rig.open_gate();
    }
    assert_eq!(rig.items(), 0);
    rig.assert_never_over_limit();
}

#[test]
fn requests_pipelined_behind_the_canceled_query_do_not_run() {
    let mut rig = Rig::start(|pooler| pooler.set("server_close_timeout", 1));
    let mut client = rig.connect();
    let backend = client.value(BACKEND_PID);
    rig.block_with(&mut client, &[query(AT_GATE), query(INSERT)].concat());
    drop(client);
    rig.wait_until_gone(&backend);
    rig.assert_serves();
    assert_eq!(rig.items(), 0);
}

#[test]
fn a_commit_pipelined_behind_a_query_that_ends_by_itself_does_not_run() {
    let mut rig = Rig::pool_of_one();
    let mut client = rig.connect_in_transaction();
    let backend = client.value(BACKEND_PID);
    client.run(INSERT);
    rig.block_with(&mut client, &[query(STUBBORN), query("commit")].concat());
    drop(client);
    rig.postgres.process().wait_for_log("cancel ignored");
    rig.open_gate();
    rig.wait_until_gone(&backend);
    assert_eq!(rig.items(), 0);
}

#[test]
fn a_backend_that_outlives_its_cancel_keeps_its_slot() {
    let mut rig = Rig::limited(1, |pooler| pooler.set("server_close_timeout", 600));
    let [mut client, mut next] = [(); 2].map(|()| rig.connect_as("app", "postgres"));
    rig.block_with(&mut client, &query(STUBBORN));
    drop(client);
    rig.postgres.process().wait_for_log("cancel ignored");
    enqueue(&mut next, "select 1");
    // Opening a server for another pool takes as long as the one that must not be opened.
    rig.assert_serves();
    rig.open_gate();
    assert_eq!(next.read_reply().value(), "1");
    rig.assert_never_over_limit();
}

#[test]
fn a_server_that_never_closes_loses_its_slot_at_server_close_timeout() {
    let (rig, proxy) = Rig::proxied(|pooler| pooler.set("server_close_timeout", 0.5));
    let mut client = rig.connect();
    let backend = client.value(BACKEND_PID);
    proxy.freeze();
    client.send(&query("select 1"));
    proxy.wait_until_holding();
    drop(client);
    assert_ne!(rig.connect().value(BACKEND_PID), backend);
}

#[test]
fn complete_requests_before_terminate_still_run() {
    let mut rig = Rig::pool_of_one();
    let mut committed = 0;
    for requests in [query(INSERT), [extended(INSERT), sync()].concat()] {
        for must_queue in [false, true] {
            let (mut client, mut holder) = (rig.connect(), rig.connect());
            holder.run(if must_queue { "begin" } else { "select 1" });
            client.send(&[requests.clone(), terminate()].concat());
            sockets::wait_until_received(&client);
            drop(client);
            holder.run("select 1; commit");
            committed += 1;
            wait_until("the insert is committed", || rig.items() == committed);
        }
    }
    rig.assert_serves();
}

#[test]
fn a_query_running_at_terminate_is_left_to_finish() {
    let mut rig = Rig::pool_of_one();
    let mut client = rig.connect();
    rig.block_with(&mut client, &query(&format!("{AT_GATE}; {INSERT}")));
    client.send(&terminate());
    sockets::wait_until_received(&client);
    drop(client);
    rig.connect_many(8);
    rig.open_gate();
    assert_eq!(rig.connect().value("select count(*) from items"), "1");
}

#[test]
fn a_queued_client_that_vanishes_loses_its_request_and_frees_its_place() {
    let mut rig = Rig::start(|pooler| pooler.set("max_client_conn", 2));
    let (mut holder, mut queued) = (rig.connect_in_transaction(), rig.connect());
    enqueue(&mut queued, INSERT);
    drop(queued);
    let mut next =
        pgshoal_tests::wait_for("the place is free", || superuser().try_connect(&rig.pooler.address()).ok());
    holder.run("commit");
    assert_eq!(next.value("select count(*) from items"), "0");
    assert_eq!(rig.items(), 0);
}
