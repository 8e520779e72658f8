//! COPY in both directions, and the many ways that COPY-in ends.

use pgshoal_tests::request::*;

use crate::support::conversation::{assert_as_postgres, step};
use crate::support::script::{Script, assert_everywhere};
use crate::support::{Rig, expect_fatal};

const COPY_IN: &str = "copy items from stdin";
/// COPY into a view fails after CopyInResponse and before it reads any input.
const COPY_INTO_VIEW: &str = "copy item_view from stdin";
const CREATE_VIEW: &str = "create view item_view as select * from items";

#[test]
fn copy_in_with_rows_cut_anywhere() {
    let steps = [
        step(&[query(COPY_IN)], "G"),
        step(&[copy_data("1"), copy_data("2\n3")], ""),
        step(&[copy_data(""), copy_data("4\n"), copy_done()], "Z"),
    ];
    assert_as_postgres("", &steps, "G  CZ");
}

#[test]
fn copy_out() {
    let sql = "copy (select generate_series(1, 3)) to stdout";
    let failing = "copy (select 1 / (2 - n) from generate_series(1, 3) n) to stdout";
    let steps = [step(&[query(sql)], "Z"), step(&[extended(sql), sync()], "Z"), step(&[query(failing)], "Z")];
    assert_as_postgres("", &steps, "HdddcCZ 12HdddcCZ HdEZ");
}

#[test]
fn several_copies_in_one_query() {
    let steps = [
        step(&[query("copy items from stdin; copy items to stdout; copy items from stdin")], "G"),
        step(&[copy_data("1\n"), copy_done()], "G"),
        step(&[copy_data("2\n"), copy_done()], "Z"),
    ];
    assert_as_postgres("", &steps, "G CHdcCG CZ");
}

#[test]
fn data_sent_before_copy_in_response() {
    let simple = [query(COPY_IN), copy_data("1\n"), copy_done(), query("select 1")];
    let batch = [extended(COPY_IN), sync(), copy_data("2\n"), copy_done(), sync(), query("select 2")];
    assert_as_postgres("", &[step(&simple, "ZZ"), step(&batch, "ZZ")], "GCZTDCZ 12GCZTDCZ");
}

#[test]
fn sync_and_flush_are_ignored_during_copy_in() {
    let steps = [
        step(&[query(COPY_IN)], "G"),
        step(&[copy_data("1\n"), sync(), flush(), sync()], ""),
        step(&[copy_done()], "Z"),
    ];
    assert_as_postgres("", &steps, "G  CZ");
}

#[test]
fn a_client_gives_up_with_copy_fail() {
    let give_up = [copy_data("1\n"), copy_fail("changed my mind")].concat();
    let steps = [
        step(&[query(COPY_IN)], "G"),
        step(std::slice::from_ref(&give_up), "Z"),
        step(&[extended(COPY_IN), sync()], "G"),
        step(&[give_up, sync()], "Z"),
    ];
    assert_as_postgres("", &steps, "G EZ 12G EZ");
}

#[test]
fn extended_copy_has_two_syncs_and_one_ready_for_query() {
    let steps =
        [step(&[extended(COPY_IN), sync()], "G"), step(&[copy_data("1\n"), copy_done(), sync()], "Z")];
    assert_as_postgres("", &steps, "12G CZ");
}

#[test]
fn extended_copy_commits_only_at_the_closing_sync() {
    let steps = [
        step(&[extended(COPY_IN), sync()], "G"),
        step(&[copy_data("1\n"), copy_done(), flush()], "C"),
        step(&[extended("select 1/0"), sync()], "Z"),
    ];
    assert_as_postgres("", &steps, "12G C 1EZ");
}

#[test]
fn extended_copy_with_a_bad_row_has_one_ready_for_query() {
    let steps = [
        step(&[extended(COPY_IN), sync()], "G"),
        step(&[copy_data("1\nbad\n")], "E"),
        step(&[copy_data("2\n"), copy_done(), sync()], "Z"),
    ];
    assert_as_postgres("", &steps, "12G E Z");
}

#[test]
fn extended_copy_that_fails_before_reading_has_two() {
    let steps = [
        step(&[extended(COPY_INTO_VIEW), sync()], "GZ"),
        step(&[copy_data("1\n"), copy_done(), sync()], "Z"),
    ];
    assert_as_postgres(CREATE_VIEW, &steps, "12GEZ Z");
}

#[test]
fn pipelined_extended_copies_that_fail_in_each_way() {
    let copy = |sql, row| [extended(sql), sync(), copy_data(row), copy_done(), sync()].concat();
    let steps = [
        step(&[copy(COPY_INTO_VIEW, "1\n"), query("select 1")], "ZZZ"),
        step(&[copy(COPY_IN, "bad\n"), query("select 2")], "ZZ"),
        step(&[copy("copy missing from stdin", "1\n"), query("select 3")], "ZZZ"),
        step(&[copy(COPY_IN, "bad\n"), copy(COPY_INTO_VIEW, "1\n"), copy(COPY_IN, "4\n")], "ZZZZ"),
    ];
    assert_as_postgres(CREATE_VIEW, &steps, "12GEZZTDCZ 12GEZTDCZ 12EZZTDCZ 12GEZ12GEZZ12GCZ");
}

#[test]
fn failed_extended_copy_keeps_its_transaction_and_server() {
    let steps = [
        step(&[query("begin; insert into items values (1); savepoint s"), extended(COPY_IN), sync()], "G"),
        step(&[copy_data("bad\n"), copy_done(), sync()], "Z"),
        step(&[query("rollback to s; commit")], "Z"),
    ];
    assert_as_postgres("", &steps, "CCCZ12G EZ CCZ");
}

#[test]
fn data_after_a_failed_simple_copy_gets_no_reply() {
    let steps = [
        step(&[query(COPY_IN)], "G"),
        step(&[copy_data("bad\n")], "Z"),
        step(&[copy_data("1\n"), copy_done(), copy_fail("late")], ""),
    ];
    assert_as_postgres("", &steps, "G EZ ");
}

#[test]
fn stray_copy_messages_take_no_server() {
    let (rig, proxy) = Rig::proxied(|pooler| pooler);
    let mut client = rig.connect();
    let mut bytes_for = |requests: &[Vec<u8>]| {
        let before = proxy.bytes_to_server();
        client.send(&requests.concat());
        assert_eq!(client.read_reply().value(), "1");
        proxy.bytes_to_server() - before
    };
    let alone = bytes_for(&[query("select 1")]);
    assert_eq!(bytes_for(&[copy_data("1\n"), copy_done(), query("select 1")]), alone);
}

#[test]
fn a_query_during_copy_in_ends_the_connection() {
    let mut rig = Rig::pool_of_one();
    let [direct, pooled] = [rig.postgres.connect(), rig.connect()].map(|mut client| {
        client.send(&query(COPY_IN));
        client.read_through(b'G');
        client.send(&[copy_data("1\n"), query("select 1")].concat());
        assert_eq!(client.read_through(b'E').error_code(), "08P01");
        expect_fatal(&mut client, "08P01")
    });
    assert_eq!(pooled, direct);
    rig.assert_serves();
    assert_eq!(rig.items(), 0);
}

#[test]
fn a_prepared_copy_follows_its_client() {
    assert_everywhere(&[|place| {
        let mut client = place.connect();
        client.prepare("in", COPY_IN);
        client.prepare("out", "copy items to stdout");
        for (row, answer) in [("1\n", "C Z"), ("bad\n", "E(22P02) Z")] {
            client.expect(&[run_statement("in", &[]), sync()], "2 G");
            let requests = [copy_data(row), copy_done(), sync(), run_statement("out", &[]), sync()];
            client.expect(&requests, &format!("{answer} 2 H d c C Z"));
        }
    }]);
}
