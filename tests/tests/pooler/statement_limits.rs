//! Every store of prepared statements is bounded, and a client that would wait for good is answered locally.

use pgshoal_tests::Client;
use pgshoal_tests::request::*;

use crate::support::script::Script;
use crate::support::{Rig, sockets};

const KILOBYTE: usize = 1024;

fn padded(number: usize, bytes: usize) -> String {
    format!("select {number} -- {}", "x".repeat(bytes))
}

/// Prepares `s0`, `s1` and so on, until one is refused for a limit. Returns how many were not.
#[track_caller]
fn prepare_until_refused(client: &mut Client, first: usize, bytes: usize) -> usize {
    let is_refused = |number: &usize| {
        client.send(&[parse(&format!("s{number}"), &padded(first + number, bytes)), sync()].concat());
        let reply = client.read_reply();
        assert!(reply.tags() == "1Z" || (reply.tags() == "EZ" && reply.error_code() == "54000"), "{reply:?}");
        reply.error().is_some()
    };
    (0..100).find(is_refused).expect("a refusal")
}

#[test]
fn a_server_keeps_no_more_than_its_number_or_its_bytes() {
    let mut rig = Rig::pool_of_one();
    for (key, limit) in [("max_prepared_statements", 5), ("max_server_prepared_bytes", 55 * KILOBYTE)] {
        rig.reconfigure(|pooler| pooler.set(key, limit));
        let mut client = rig.connect();
        (0..30).for_each(|number| client.prepare(&format!("s{number}"), &padded(number, 10 * KILOBYTE)));
        let all: Vec<_> = (0..30).map(|number| run_statement(&format!("s{number}"), &[])).collect();
        let answers: String = (0..30).map(|number| format!("2 D({number}) C ")).collect();
        client.expect(&[all.concat(), sync()], &format!("{answers}Z"));
        assert_eq!(client.value("select count(*) from pg_prepared_statements"), "5", "{key}");
    }
}

#[test]
fn a_client_past_its_bytes_gets_an_error_and_may_make_room() {
    let rig = Rig::start(|pooler| pooler.set("max_client_prepared_bytes", 55 * KILOBYTE));
    let mut client = rig.connect();
    assert_eq!(prepare_until_refused(&mut client, 0, 10 * KILOBYTE), 5);
    assert_eq!(["s4", "s5"].map(|name| client.outcome(name, &[])), ["4", "26000"]);
    assert_eq!(prepare_until_refused(&mut rig.connect(), 100, 10 * KILOBYTE), 5, "another client");

    let requests = [query("begin"), parse("huge", &padded(0, 1024 * KILOBYTE)), extended("select 1"), sync()];
    client.expect(&requests, "C Z(T) E(54000) Z(E)");
    client.run("rollback");
    client.expect(&[close_statement("s0"), parse("s5", &padded(5, 10 * KILOBYTE)), sync()], "3 1 Z");
    client.run("deallocate all");
    assert_eq!(prepare_until_refused(&mut client, 0, 10 * KILOBYTE), 5);
}

#[test]
fn a_full_node_refuses_large_clients_until_one_leaves() {
    let rig = Rig::start(|pooler| pooler.set("max_prepared_bytes", 2048 * KILOBYTE));
    let [mut first, mut second] = [(); 2].map(|()| rig.connect());
    let taken = prepare_until_refused(&mut first, 0, 100 * KILOBYTE);
    assert!((15..=23).contains(&taken), "{taken}");
    assert_eq!(prepare_until_refused(&mut second, 100, 100 * KILOBYTE), 2, "the first 256 KiB are exempt");
    sockets::hang_up(first);
    second.run("deallocate all");
    let taken = prepare_until_refused(&mut second, 200, 100 * KILOBYTE);
    assert!((15..=23).contains(&taken), "{taken}");
}

#[test]
fn a_batch_of_parse_and_close_needs_no_server() {
    let rig = Rig::pool_of_one();
    let mut client = rig.connect();
    client.prepare("old", "select 'old'");
    let mut holder = rig.connect_in_transaction();
    client.expect(
        &[parse("a", "select 'a'"), close_statement("old"), parse("", "select $1::int"), sync()],
        "1 3 1 Z",
    );
    client
        .expect(&[parse("bad", "selec"), sync(), parse("early", "select * from missing"), sync()], "1 Z 1 Z");
    holder.run("commit");

    assert_eq!(client.outcome("", &["7"]), "7");
    assert_eq!(
        ["a", "old", "bad", "early"].map(|name| client.outcome(name, &[])),
        ["a", "26000", "42601", "42P01"]
    );
    client.expect(&[describe_statement("a"), sync()], "t T Z");
}

#[test]
fn other_batches_wait_for_a_server() {
    let mut rig = Rig::pool_of_one();
    let waits = |rig: &Rig, requests: &[Vec<u8>], expected: &str, when_queued: fn(&Rig)| {
        let (mut client, mut holder) = (rig.connect(), rig.connect_in_transaction());
        client.send(&requests.concat());
        sockets::wait_until_received(&client);
        when_queued(rig);
        holder.run("create table made (id int); commit");
        client.expect(&[], expected);
        drop(client);
        holder.run("drop table made");
    };
    // Once a later client has been answered locally, this one's time has passed too.
    let outlast_timeout = |rig: &Rig| rig.connect().prepare("s", "selec");
    let bad = || parse("bad", "selec");
    waits(&rig, &[parse("s", "table made"), describe_statement("s"), sync()], "1 t T Z", outlast_timeout);
    waits(&rig, &[bad(), flush()], "E(42601)", outlast_timeout);
    rig.reconfigure(|pooler| pooler.set("prepare_wait_timeout", 0));
    waits(&rig, &[bad(), sync()], "E(42601) Z", |_| {
        std::thread::sleep(std::time::Duration::from_millis(300))
    });
}

#[test]
fn a_duplicate_name_is_not_accepted_for_want_of_a_server() {
    let rig = Rig::pool_of_one();
    let mut client = rig.connect();
    client.prepare("s", "select 'first'");
    let mut holder = rig.connect_in_transaction();
    client.send(&[parse("s", "select 'second'"), sync()].concat());
    sockets::wait_until_received(&client);
    rig.connect().prepare("s", "select 'local'");
    holder.run("commit");
    client.expect(&[], "E(42P05) Z");
    assert_eq!(client.outcome("s", &[]), "first");
}
