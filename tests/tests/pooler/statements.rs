//! Prepared statements follow their client, and come and go as they do in PostgreSQL.

use std::collections::BTreeSet;

use pgshoal_tests::request::*;

use crate::support::script::{Place, Script, assert_everywhere};
use crate::support::{BACKEND_PID, Rig};

const INT8: u32 = 20;

#[test]
fn statements_follow_their_clients_across_servers_and_workers() {
    for mode in ["transaction", "statement"] {
        let rig = Rig::start(|pooler| pooler.set("pool_mode", mode).set("server_lifetime", 0));
        let mut clients = rig.connect_many(12);
        for (number, client) in clients.iter_mut().enumerate() {
            client.prepare("s", &format!("select {number}"));
            client.prepare("", BACKEND_PID);
        }
        let mut backends = BTreeSet::new();
        for (number, client) in clients.iter_mut().enumerate() {
            assert_eq!(client.outcome("s", &[]), number.to_string());
            backends.insert(client.outcome("", &[]).parse::<u32>().unwrap());
        }
        assert_eq!(backends.len(), clients.len());
    }
}

#[test]
fn a_server_takes_its_statements_along_to_another_worker() {
    let rig = Rig::pool_of_one();
    let mut clients = rig.connect_many(12);
    for client in &mut clients {
        client.expect(&[parse("s", "select prepare_time from pg_prepared_statements"), flush()], "1");
        client.expect(&[sync()], "Z");
    }
    let times: BTreeSet<String> = clients.iter_mut().map(|client| client.outcome("s", &[])).collect();
    assert_eq!(times.len(), 1, "nobody prepared it again: {times:?}");
}

#[test]
fn names() {
    assert_everywhere(&[
        clients_may_use_the_same_names,
        only_63_bytes_of_a_name_count,
        unknown_and_duplicate_names_fail_the_transaction_and_keep_the_connection,
        close_drops_only_what_it_names,
        a_name_in_another_encoding_harms_nobody,
    ]);
}

fn clients_may_use_the_same_names(place: &Place) {
    let [mut first, mut second, mut typed] = [(); 3].map(|()| place.connect());
    let sql = "select pg_typeof(coalesce($1, 1))";
    first.prepare("s", sql);
    second.prepare("s", "select 'second', $1::int");
    typed.expect(&[parse_with_types("s", sql, &[INT8]), sync()], "1 Z");
    for _ in 0..2 {
        assert_eq!(first.outcome("s", &["1"]), "integer");
        assert_eq!(second.outcome("s", &["1"]), "second,1");
        assert_eq!(typed.outcome("s", &["1"]), "bigint");
    }
}

fn only_63_bytes_of_a_name_count(place: &Place) {
    let (mut client, stem) = (place.connect(), "n".repeat(62));
    client.prepare(&format!("{stem}a1"), "select 'a'");
    client.prepare(&format!("{stem}b1"), "select 'b'");
    client.expect(&[parse(&format!("{stem}a2"), "select 2"), sync()], "E(42P05) Z");
    assert_eq!(client.outcome(&format!("{stem}a3"), &[]), "a");
    assert_eq!(client.outcome(&format!("{stem}b"), &[]), "b");
}

fn unknown_and_duplicate_names_fail_the_transaction_and_keep_the_connection(place: &Place) {
    let (mut client, mut stranger) = (place.connect(), place.connect());
    stranger.prepare("theirs", "select 'theirs'");
    client.prepare("mine", "select 'mine'");
    let mistakes = [
        (bind("", "theirs", &[]), "26000", "prepared statement \"theirs\" does not exist"),
        (describe_statement("theirs"), "26000", "prepared statement \"theirs\" does not exist"),
        (parse("mine", "select 2"), "42P05", "prepared statement \"mine\" already exists"),
        (bind("", "mine", &["1"]), "08P01", "but prepared statement \"mine\" requires 0"),
    ];
    for (mistake, code, text) in mistakes {
        let requests = [query("begin"), mistake, close_statement("mine"), sync(), query("commit")];
        let reply = client.expect(&requests, &format!("C Z(T) E({code}) Z(E) C Z"));
        assert!(reply.error().unwrap().message.ends_with(text), "{reply:?}");
        assert_eq!(client.outcome("mine", &[]), "mine");
    }
}

fn a_name_in_another_encoding_harms_nobody(place: &Place) {
    let (mut latin, mut stranger) = (place.connect_with("client_encoding", "LATIN1"), place.connect());
    let prepare = [message(b'P', b"caf\xe9\0select 1\0\0\0"), sync()];
    latin.expect(&prepare, "1 Z");
    latin.expect(&prepare, "E(42P05) Z");
    drop(latin);
    stranger.expect_query("select 1", "T D(1) C Z");
    stranger.expect(&[parse("s", "select 2"), run_statement("s", &[]), sync()], "1 2 D(2) C Z");
}

fn close_drops_only_what_it_names(place: &Place) {
    let [mut client, mut stranger] = [(); 2].map(|()| place.connect());
    client.prepare("s", "select 1");
    client.prepare("twin", "select 1");
    stranger.prepare("s", "select 1");
    client.expect(&[close_statement("unknown"), close_portal("s"), sync()], "3 3 Z");
    client.expect(&[bind("s", "s", &[]), close_statement("s"), execute("s", 0), sync()], "2 3 D(1) C Z");
    assert_eq!(client.outcome("s", &[]), "26000");
    assert_eq!(client.outcome("twin", &[]), "1");
    assert_eq!(stranger.outcome("s", &[]), "1");
}

#[test]
fn errors() {
    assert_everywhere(&[
        skipped_and_failed_messages_change_nothing,
        a_later_batch_in_the_same_write_meets_what_the_earlier_one_left,
        what_has_completed_is_not_rolled_back,
        a_parse_is_never_answered_from_the_cache,
        a_malformed_describe_prepares_nothing,
        a_statement_is_prepared_again_no_earlier_than_its_use,
    ]);
}

fn skipped_and_failed_messages_change_nothing(place: &Place) {
    let mut client = place.connect();
    client.prepare("kept", "select 'kept'");
    let requests = [
        parse("before", "select 'before'"),
        parse("failed", "selec"),
        close_statement("kept"),
        parse("skipped", "select 'skipped'"),
        query("deallocate all"),
        sync(),
    ];
    client.expect(&requests, "1 E(42601) Z");
    let outcomes = ["kept", "before", "failed", "skipped"].map(|name| client.outcome(name, &[]));
    assert_eq!(outcomes, ["kept", "before", "26000", "26000"]);
    client.prepare("skipped", "select 'skipped'");
    assert_eq!(client.outcome("skipped", &[]), "skipped");
}

fn a_later_batch_in_the_same_write_meets_what_the_earlier_one_left(place: &Place) {
    let mut client = place.connect();
    client.prepare("s", "select 'old'");
    let replace = [close_statement("s"), parse("s", "select 'new'"), sync()].concat();
    let run = [run_statement("s", &[]), sync()].concat();
    client.expect(&[extended("selec"), replace.clone(), run.clone()], "E(42601) Z 2 D(old) C Z");
    client.expect(&[extended("select 1"), replace, run], "1 2 D(1) C 3 1 Z 2 D(new) C Z");
}

fn what_has_completed_is_not_rolled_back(place: &Place) {
    let mut client = place.connect();
    client.prepare("gone", "select 'gone'");
    client.run("begin");
    client.prepare("made", "select 'made'");
    client.expect_query("deallocate gone; select 1 / 0", "C E(22012) Z(E)");
    client.run("rollback");
    assert_eq!(["gone", "made"].map(|name| client.outcome(name, &[])), ["26000", "made"]);
}

fn a_parse_is_never_answered_from_the_cache(place: &Place) {
    let mut client = place.connect();
    client.prepare("first", "select * from items");
    client.query("begin; select 1 / 0");
    client.expect(&[parse("second", "select * from items"), sync()], "E(25P02) Z(E)");
    let requests = [close_statement("first"), parse("end", "rollback"), run_statement("end", &[]), sync()];
    client.expect(&requests, "3 1 2 C Z");
    client.run("drop table items");
    client.expect(&[parse("third", "select * from items"), sync()], "E(42P01) Z");
}

fn a_malformed_describe_prepares_nothing(place: &Place) {
    let mut client = place.connect();
    client.prepare("s", "select * from items");
    client.run("drop table items");
    client.expect(&[message(b'D', b"Ss\0surplus"), sync()], "E(08P01) Z");
}

fn a_statement_is_prepared_again_no_earlier_than_its_use(place: &Place) {
    let mut client = place.connect();
    client.prepare("count", "select count(*) from items");
    client.prepare("isolate", "set transaction isolation level serializable");
    client.prepare("end", "rollback");
    client.run("drop table items");
    assert_eq!(client.outcome("count", &[]), "42P01");
    let create = extended("create table items (id int)");
    let requests =
        [query("begin"), run_statement("isolate", &[]), create, run_statement("count", &[]), sync()];
    client.expect(&requests, "C Z(T) 2 C 1 2 C 2 D(0) C Z(T)");
    client.expect(&[query("select 1 / 0"), run_statement("end", &[]), sync()], "E(22012) Z(E) 2 C Z");
}

#[test]
fn deallocation() {
    assert_everywhere(&[dropping_all_acts_on_its_sender_alone, deallocate_drops_the_statement_that_it_names]);
}

fn dropping_all_acts_on_its_sender_alone(place: &Place) {
    for sql in ["deallocate all", "discard all"] {
        for (request, answer) in [(query(sql), "C Z"), ([extended(sql), sync()].concat(), "1 2 C Z")] {
            let [mut client, mut stranger] = [(); 2].map(|()| place.connect());
            stranger.prepare("old", "select 1");
            client.prepare("old", "select 1");
            client.expect(&[request, parse("new", "select 1"), sync()], &format!("{answer} 1 Z"));
            assert_eq!(["old", "new"].map(|name| client.outcome(name, &[])), ["26000", "1"]);
            assert_eq!(["old", "new"].map(|name| stranger.outcome(name, &[])), ["1", "26000"]);
        }
    }
}

fn deallocate_drops_the_statement_that_it_names(place: &Place) {
    let [mut client, mut stranger] = [(); 2].map(|()| place.connect());
    let names = ["a", "b", "C c", "d", "e"];
    for name in names {
        client.prepare(name, "select 1");
        stranger.prepare(name, "select 1");
    }
    client.expect_query("DEALLOCATE A", "C Z");
    client.expect(&[extended("deallocate prepare b"), sync()], "1 2 C Z");
    let several =
        r#"select 'deallocate e'; /* deallocate e; */ deallocate "C c"; deallocate d; deallocate d"#;
    client.expect_query(several, "T D(deallocate e) C C C E(26000) Z");
    client.expect_query("select 1 / 0; deallocate e", "E(22012) Z");
    assert_eq!(names.map(|name| client.outcome(name, &[])), ["26000", "26000", "26000", "26000", "1"]);
    assert_eq!(names.map(|name| stranger.outcome(name, &[])), ["1"; 5]);
    place.connect().expect_query("deallocate e", "E(26000) Z");
}

#[test]
fn deallocate_inside_a_function_costs_one_error() {
    let rig = Rig::pool_of_one();
    let mut client = rig.connect();
    client.expect(&[parse("s", "select 1"), run_statement("s", &[]), sync()], "1 2 D(1) C Z");
    rig.connect().run("do $$ begin execute 'deallocate all'; end $$");
    assert_eq!([(); 2].map(|()| client.outcome("s", &[])), ["26000", "1"]);
}

#[test]
fn the_unnamed_statement() {
    assert_everywhere(&[
        it_is_never_another_clients,
        it_lives_until_the_next_one_or_a_query,
        a_large_one_is_kept_until_it_is_bound,
    ]);
}

fn it_is_never_another_clients(place: &Place) {
    // Their settings differ, so the pooler has statements of its own to run between them.
    let [mut first, mut second] = ["5MB", "6MB"].map(|value| place.connect_with("work_mem", value));
    first.expect(&[parse("", "select 'first', $1::int"), describe_statement(""), sync()], "1 t T Z");
    second.prepare("", "select 'second'");
    for _ in 0..2 {
        assert_eq!(first.outcome("", &["1"]), "first,1");
        second.expect(&[describe_statement(""), sync()], "t T Z");
        assert_eq!(place.connect_with("work_mem", "6MB").outcome("", &[]), "26000");
        assert_eq!(second.outcome("", &[]), "second");
    }
}

fn a_large_one_is_kept_until_it_is_bound(place: &Place) {
    let mut client = place.connect();
    let large = parse("", &format!("select 2 -- {}", "x".repeat(1_100_000)));
    client.expect(&[extended("select 1"), large, sync()], "1 2 D(1) C 1 Z");
    place.connect().prepare("", "select 'stranger'");
    assert_eq!(client.outcome("", &[]), "2");
}

fn it_lives_until_the_next_one_or_a_query(place: &Place) {
    let mut client = place.connect();
    client.prepare("clear", "deallocate all");
    let cases = [
        (run_statement("clear", &[]), "2 C Z", "1"),
        ([parse("named", "selec"), parse("", "select 2"), query("")].concat(), "E(42601) Z", "1"),
        (parse("", "selec"), "E(42601) Z", "26000"),
        (close_statement(""), "3 Z", "26000"),
        (query(""), "I Z Z", "26000"),
    ];
    for (request, answer, outcome) in cases {
        client.prepare("", "select 1");
        client.expect(&[request, sync()], answer);
        assert_eq!(client.outcome("", &[]), outcome, "after {answer}");
    }
}

#[test]
fn sql_sees_a_statement_by_its_name_only_where_nothing_is_tracked() {
    let mut rig = Rig::pool_of_one();
    let cases = [
        ("pool_mode", "transaction", "E(26000) Z"),
        ("pool_mode", "session", "T D(1) C Z"),
        ("max_prepared_statements", "0", "T D(1) C Z"),
    ];
    for (key, value, answer) in cases {
        rig.reconfigure(|pooler| pooler.set(key, value));
        let mut client = rig.connect();
        client.prepare("s", "select 1");
        client.expect_query("execute s", answer);
    }
}

#[test]
fn a_cancel_reaches_a_statement_that_is_being_prepared_again() {
    let mut rig = Rig::start(|pooler| pooler.set("server_lifetime", 0));
    let (mut client, mut locker) = (rig.connect(), rig.postgres.connect());
    client.prepare("s", "select count(*) from items");
    locker.run("begin; lock items");
    client.send(&[run_statement("s", &[]), sync()].concat());
    rig.wait_for_backends("wait_event = 'relation'", 1);
    client.cancel();
    client.expect(&[], "E(57014) Z");
    locker.run("commit");
    assert_eq!(client.outcome("s", &[]), "0");
}
