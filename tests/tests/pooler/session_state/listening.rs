//! `LISTEN` through the connection that a pool's listeners share.

use pgshoal_tests::request::*;
use pgshoal_tests::{Client, Reply, raise_descriptor_limit};

use super::{notifications, refusal, start, wait_for_pins};
use crate::support::script::{Place, Script, assert_everywhere};
use crate::support::{Rig, assert_fatal, expect_fatal};

const SHARED: &str = "application_name = 'pgshoal listener'";

/// All that has been sent so far comes ahead of the next ReadyForQuery.
fn poll(client: &mut Client) -> Vec<String> {
    notifications(&client.run(""))
}

fn next(client: &mut Client) -> String {
    notifications(&Reply(vec![client.read().unwrap()])).concat()
}

fn a_listen_counts_from_its_commit(place: &Place) {
    let mut sender = place.connect();
    for (script, heard) in [
        ("listen a", "a"),
        ("LISTEN A; listen \"b\"; listen a", "ab"),
        ("begin | listen a | commit", "a"),
        ("begin | listen a | rollback", ""),
        ("begin | listen a | select 1/0 | commit", ""),
        ("listen a; select 1/0", ""),
        ("listen a; commit; listen b; select 1/0", "a"),
        ("begin | listen a | savepoint s | rollback and chain | listen b | commit", "b"),
        ("begin | listen a | savepoint s | select 1/0 | commit; listen b", "b"),
        ("begin | listen a | savepoint s | listen b | select 1/0 | rollback to s | commit", "a"),
        ("begin | savepoint s | listen a | savepoint t | listen b | rollback to s | listen c | commit", "c"),
        ("begin | listen a | savepoint s | listen b | savepoint t | listen c | rollback to s | commit", "a"),
        ("begin | savepoint s | listen a | savepoint s | listen b | release s | rollback to s | commit", ""),
        (
            "begin | listen a | savepoint s | savepoint t | release s | savepoint u | rollback to u | commit",
            "a",
        ),
        ("listen a; listen b | unlisten a", "b"),
        ("listen a; listen b | unlisten *; listen c", "c"),
        ("listen a | begin | unlisten a | rollback", "a"),
        ("listen a | begin | savepoint s | unlisten * | savepoint t | rollback to s | commit", "a"),
        ("listen a | discard all", ""),
    ] {
        for form in ["simple", "unnamed", "named"].into_iter().take(if script.contains(';') { 1 } else { 3 })
        {
            let mut client = place.connect();
            for (index, sql) in script.split('|').enumerate() {
                let name = if form == "named" { format!("s{index}") } else { String::new() };
                client.send(&match form {
                    "simple" => query(sql),
                    _ => [parse(&name, sql), run_statement(&name, &[]), sync()].concat(),
                });
                client.read_reply();
            }
            sender.run("notify a; notify b; notify c");
            assert_eq!(poll(&mut client).concat().replace(':', ""), heard, "{form}: {script}");
        }
    }
}

fn a_client_hears_its_own_notification_once_and_ahead_of_its_ready(place: &Place) {
    let mut client = place.connect();
    client.expect_query("begin; listen a; notify a; commit", "C C C C A Z");
    client.expect_query("notify a, 'x'", "C A Z");
    client.expect(&[extended("select pg_notify('a', 'y')"), sync()], "1 2 D() C A Z");
    client.expect_query("begin; notify a; rollback", "C C C Z");
    client.expect_query("listen \"q\"\"; é\"; select pg_notify('q\"; é', '')", "C T D() C A Z");
    assert_eq!(place.connect().run("notify a, 'z'").tags(), "CZ");
    assert_eq!(next(&mut client), "a:z");
}

fn a_client_does_not_hear_what_it_has_pipelined_ahead_of_its_listen(place: &Place) {
    let (mut other, mut client) = (place.connect(), place.connect());
    other.run("listen a");
    client.expect(&[query("notify a"), query("listen a")], "C Z C Z");
    assert_eq!(poll(&mut client), [""; 0]);
}

#[test]
fn listen_is_as_on_postgresql_and_pins_nobody() {
    assert_everywhere(&[
        a_client_does_not_hear_what_it_has_pipelined_ahead_of_its_listen,
        a_listen_counts_from_its_commit,
        a_client_hears_its_own_notification_once_and_ahead_of_its_ready,
    ]);
}

#[test]
fn notifications_come_once_in_order_and_only_between_transactions() {
    let mut rig = Rig::pool_of_one();
    let (mut listener, mut witness, mut stranger) = (rig.connect(), rig.connect(), rig.connect());
    listener.run("listen a; listen b");
    witness.run("listen a; listen b; listen c");

    listener.run("begin; listen c");
    let sent: Vec<_> = (0..300).map(|number| format!("{}:{number}", ["a", "b", "c"][number % 3])).collect();
    for notification in &sent {
        let (channel, payload) = notification.split_once(':').unwrap();
        rig.observer.run(&format!("notify {channel}, '{payload}'"));
    }
    assert_eq!(sent.iter().map(|_| next(&mut witness)).collect::<Vec<_>>(), sent);
    listener.expect_query("select 1", "T D(1) C Z(T)");
    let older_than_its_listen = |notification: &String| notification.starts_with('c');
    let expected: Vec<_> =
        sent.into_iter().filter(|notification| !older_than_its_listen(notification)).collect();
    assert_eq!(notifications(&listener.run("commit")), expected);
    for client in [&mut listener, &mut witness, &mut stranger] {
        assert_eq!(poll(client), [""; 0]);
    }

    assert_eq!(rig.backends(SHARED), 1);
    listener.run("unlisten *");
    witness.terminate();
    rig.wait_for_backends(SHARED, 0);
}

#[test]
fn a_thousand_listeners_share_a_pool_of_two() {
    raise_descriptor_limit();
    let (mut rig, _admin) = start(2, |pooler| {
        pooler.set("max_client_conn", 1100).set("log_connections", 0).set("query_wait_notify", 0)
    });
    let mut listeners = rig.connect_many(1000);
    for (index, listener) in listeners.iter_mut().enumerate() {
        listener.send(&query(&format!("listen everyone; listen c{index}")));
    }
    listeners.iter_mut().for_each(|listener| assert_eq!(listener.read_reply().tags(), "CCZ"));
    rig.connect().run("select pg_notify('c' || n, n::text) from generate_series(0, 999) n; notify everyone");
    for (index, listener) in listeners.iter_mut().enumerate() {
        assert_eq!([next(listener), next(listener)], [format!("c{index}:{index}"), "everyone:".into()]);
    }
    assert!(rig.backends("true") <= 3 && rig.backends(SHARED) == 1);
}

#[test]
fn listeners_are_closed_between_transactions_when_their_connection_is_lost() {
    let (mut rig, mut admin) = start(1, |pooler| pooler);
    let mut stranger = rig.connect();
    for cause in ["terminate", "RECONNECT", "PAUSE"] {
        let (mut idle, mut busy) = (rig.connect(), rig.connect());
        idle.run("listen a");
        busy.run("listen a");
        busy.run("begin; insert into items values (1)");
        match cause {
            "terminate" => {
                rig.observer
                    .run(&format!("select pg_terminate_backend(pid) from pg_stat_activity where {SHARED}"));
            }
            command => admin.send(&query(command)),
        }
        assert!(expect_fatal(&mut idle, "08006").contains("notifications may have been lost"));
        busy.expect_query("commit", "C Z");
        expect_fatal(&mut busy, "08006");
        if cause != "terminate" {
            assert_eq!(admin.read_reply().error(), None);
            admin.query("RESUME");
        }
    }
    assert_eq!(stranger.value("select count(*) from items"), "3");
    stranger.expect_query("listen a; notify a", "C C A Z");
}

#[test]
fn a_listener_hears_nothing_past_a_gap_even_if_it_listens_again() {
    let (mut rig, _admin) = start(2, |pooler| pooler);
    let (mut idle, mut busy) = (rig.connect(), rig.connect());
    idle.run("listen a");
    busy.run("listen a");
    busy.run("begin");
    rig.observer.run(&format!("select pg_terminate_backend(pid) from pg_stat_activity where {SHARED}"));
    expect_fatal(&mut idle, "08006");
    rig.observer.run("notify a, 'lost'");
    busy.run("savepoint s; listen a; rollback to s");
    rig.observer.run("notify a, 'later'");
    busy.expect_query("commit", "C Z");
    expect_fatal(&mut busy, "08006");
}

#[test]
fn a_listener_that_falls_behind_is_closed_and_the_others_go_on() {
    let (mut rig, _admin) = start(2, |pooler| pooler);
    let (mut slow, mut quick) = (rig.connect(), rig.connect());
    slow.run("listen a");
    slow.run("begin");
    quick.run("listen a");
    for _ in 0..6 {
        rig.observer.run("select pg_notify('a', n || repeat('x', 7900)) from generate_series(1, 100) n");
        assert_eq!(poll(&mut quick).len(), 100);
    }
    assert!(assert_fatal(&slow.read_to_end(), "54000").contains("too far behind"));

    let too_many: String = (0..700).map(|number| format!("listen c{number}_#;")).collect();
    (0..5).for_each(|round| drop(quick.run(&too_many.replace('#', &round.to_string()))));
    assert!(refusal(&mut quick, &too_many.replace('#', "5"), "54000").contains("4096 channels"));
}

#[test]
fn a_listener_is_pinned_where_the_shared_connection_cannot_serve() {
    let (mut rig, mut admin) =
        start(2, |pooler| pooler.database("full", "dbname=postgres max_db_connections=1"));
    let mut sharer = rig.connect();
    sharer.run("listen b");
    let without_slot = rig.connect_as("postgres", "full");
    for mut client in [without_slot, rig.connect_with("client_encoding", "latin1")] {
        client.run("listen a");
        wait_for_pins(&mut admin, &["listen"]);
        rig.observer.run("notify a, 'x'");
        assert_eq!(next(&mut client), "a:x");
        client.run("unlisten a");
        wait_for_pins(&mut admin, &[]);
        rig.observer.run("notify a, 'y'");
        assert_eq!(poll(&mut client), [""; 0]);
    }
    rig.wait_for_backends(SHARED, 1);
}

#[test]
fn a_listener_that_is_both_shared_and_pinned_hears_each_notification_once() {
    let (mut rig, mut admin) = start(1, |pooler| pooler);
    let mut client = rig.connect();
    client.run("listen a");
    assert_eq!(client.value("select count(*) from pg_listening_channels()"), "0");
    // It is too far into its Query for the shared connection.
    client.run(&format!("/* {} */ listen b; listen a", "x".repeat(200_000)));
    wait_for_pins(&mut admin, &["listen"]);
    rig.observer.run("notify a, 'x'; notify b, 'y'");
    let mut heard = [poll(&mut client), poll(&mut client)].concat();
    heard.sort();
    assert_eq!(heard, ["a:x", "b:y"]);
}
