//! Simple and extended queries, pipelines, and when a server is released.

use pgshoal_tests::request::*;

use crate::support::conversation::{assert_as_postgres, step};
use crate::support::{AT_GATE, BACKEND_PID, INSERT, Rig, enqueue, expect_fatal};

#[test]
fn simple_queries() {
    let steps = [
        step(&[query("select 1, null, 'two'")], "Z"),
        step(&[query("select 1; insert into items values (2); select 3")], "Z"),
        step(&[query("")], "Z"),
        step(&[query("-- ping")], "Z"),
        step(&[query("insert into items values (4); select 1/0")], "Z"),
    ];
    assert_as_postgres("", &steps, "TDCZ TDCCTDCZ IZ IZ CEZ");
}

#[test]
fn extended_queries() {
    let prepare = parse("", "select $1::int + 1");
    let run = [bind("", "", &["41"]), describe_portal(""), execute("", 0), close_portal("")].concat();
    let steps = [
        step(&[prepare, describe_statement(""), run, close_statement(""), sync()], "Z"),
        step(&[parse("", INSERT), describe_statement(""), sync()], "Z"),
        step(&[extended(""), sync()], "Z"),
        step(&[describe_statement("missing"), sync()], "Z"),
        step(&[close_statement("missing"), sync()], "Z"),
    ];
    assert_as_postgres("", &steps, "1tT2TDC33Z 1tnZ 12IZ EZ 3Z");
}

#[test]
fn a_lone_sync_is_answered_and_a_lone_flush_holds_no_server() {
    let steps = [step(&[sync()], "Z"), step(&[sync(), sync(), flush()], "ZZ"), step(&[flush()], "")];
    assert_as_postgres("", &steps, "Z ZZ ");
}

#[test]
fn pipelined_queries_and_batches() {
    let batch = |sql| [extended(sql), sync()].concat();
    let requests =
        [query("select 1"), batch(INSERT), query("select 1/0"), batch("select 1/0"), batch("select 5")];
    assert_as_postgres("", &[step(&requests, "ZZZZZ")], "TDCZ12CZEZ1EZ12DCZ");
}

#[test]
fn a_transaction_that_begins_behind_an_idle_reply_keeps_its_server() {
    let steps = [
        step(&[query("select 1"), query("begin"), query(INSERT)], "ZZZ"),
        step(&[query("commit"), query("begin"), query(INSERT)], "ZZZ"),
        step(&[query("rollback")], "Z"),
    ];
    assert_as_postgres("", &steps, "TDCZCZCZ CZCZCZ CZ");
}

#[test]
fn a_half_sent_message_behind_an_idle_reply_is_completed() {
    let second = query("select 2");
    for cut in [3, 8] {
        let steps =
            [step(&[query("select 1"), second[..cut].to_vec()], "Z"), step(&[second[cut..].to_vec()], "Z")];
        assert_as_postgres("", &steps, "TDCZ TDCZ");
    }
}

#[test]
fn an_error_skips_everything_up_to_sync_even_a_query() {
    let requests =
        [extended(INSERT), extended("selec"), query(INSERT), extended(INSERT), sync(), query("select 1")];
    assert_as_postgres("", &[step(&requests, "ZZ")], "12CEZTDCZ");
}

#[test]
fn an_error_skips_what_is_sent_after_it_was_seen() {
    let steps = [
        step(&[extended("selec"), flush()], "E"),
        step(&[query(INSERT), function_call(1299, &[]), extended(INSERT), flush()], ""),
        step(&[sync()], "Z"),
    ];
    assert_as_postgres("", &steps, "E  Z");
}

#[test]
fn an_error_at_sync_skips_nothing() {
    let setup = "alter table items add unique (id) deferrable initially deferred";
    let requests = [extended("insert into items values (1), (1)"), sync(), query(INSERT)];
    assert_as_postgres(setup, &[step(&requests, "ZZ")], "12CEZCZ");
}

#[test]
fn flush_leaves_the_implicit_transaction_open() {
    let steps = [step(&[extended(INSERT), flush()], "C"), step(&[extended("select 1/0"), sync()], "Z")];
    assert_as_postgres("", &steps, "12C 1EZ");
}

#[test]
fn a_statement_prepared_with_flush_is_there_to_bind() {
    let steps = [
        step(&[parse("", "select $1::text"), describe_statement(""), flush()], "T"),
        step(&[bind("", "", &["mine"]), execute("", 0), sync()], "Z"),
    ];
    assert_as_postgres("", &steps, "1tT 2DCZ");
}

#[test]
fn a_suspended_portal_keeps_its_server() {
    let steps = [
        step(&[parse("", "select generate_series(1, 5)"), bind("p", "", &[]), execute("p", 2), flush()], "s"),
        step(&[execute("p", 2), flush()], "s"),
        step(&[execute("p", 2), sync()], "Z"),
    ];
    assert_as_postgres("", &steps, "12DDs DDs DCZ");
}

#[test]
fn a_named_statement_lasts_through_its_transaction() {
    let steps = [
        step(&[query("begin"), parse("s", "insert into items values ($1)"), sync()], "ZZ"),
        step(&[bind("", "s", &["7"]), execute("", 0), sync()], "Z"),
        step(&[close_statement("s"), sync(), query("commit")], "ZZ"),
    ];
    assert_as_postgres("", &steps, "CZ1Z 2CZ 3ZCZ");
}

#[test]
fn a_query_ends_a_batch_that_has_no_sync() {
    let steps = [
        step(&[query("begin")], "Z"),
        step(&[extended(INSERT), query("savepoint s")], "Z"),
        step(&[extended(INSERT), query("commit")], "Z"),
    ];
    assert_as_postgres("", &steps, "CZ 12CCZ 12CCZ");
}

#[test]
fn function_calls() {
    const INT4PL: u32 = 177;
    let steps = [
        step(&[function_call(INT4PL, &["40", "2"]), function_call(INT4PL, &["1", "2"])], "ZZ"),
        step(&[function_call(INT4PL, &["x", "2"]), query("select 1")], "ZZ"),
    ];
    assert_as_postgres("", &steps, "VZVZ EZTDCZ");
}

#[test]
fn only_the_status_byte_ends_a_transaction() {
    let statements = ["begin", INSERT, "commit and chain", INSERT, "select 1/0", "select 1", "commit"];
    let steps = statements.map(|sql| step(&[query(sql)], "Z"));
    assert_as_postgres("", &steps, "CZ CZ CZ CZ EZ EZ CZ");
}

#[test]
fn notices_and_parameter_changes_settle_nothing() {
    let notice = "do $$ begin raise notice 'hello'; end $$";
    let steps = [
        step(&[query(notice), extended(notice), sync()], "ZZ"),
        step(&[query("begin; set local timezone = 'Asia/Tokyo'")], "Z"),
        step(&[query("commit"), query("begin; set datestyle = 'German'")], "ZZ"),
        step(&[query("rollback")], "Z"),
    ];
    assert_as_postgres("", &steps, "NCZ12NCZ CCSZ CSZCCSZ CSZ");
}

#[test]
fn a_batch_is_forwarded_before_its_sync() {
    let mut rig = Rig::pool_of_one();
    let mut client = rig.connect();
    rig.block_with(&mut client, &extended(AT_GATE));
    rig.open_gate();
    client.send(&sync());
    assert_eq!(client.read_reply().value(), "passed");
}

#[test]
fn a_server_is_kept_while_a_pipelined_reply_is_owed() {
    let mut rig = Rig::pool_of_one();
    let (mut client, mut stranger) = (rig.connect(), rig.connect());
    rig.block_with(&mut client, &[query("select 'first'"), query(AT_GATE)].concat());
    assert_eq!(client.read_reply().value(), "first");
    enqueue(&mut stranger, "select 'stranger'");
    rig.open_gate();
    assert_eq!(client.read_reply().value(), "passed");
    assert_eq!(stranger.read_reply().value(), "stranger");
}

/// PostgreSQL 18 answers the Sync with "idle" while the transaction is still open.
#[test]
fn execute_then_query_then_sync_leaves_nothing_for_the_next_client() {
    let mut rig = Rig::pool_of_one();
    let [direct, pooled] = [rig.postgres.connect(), rig.connect()].map(|mut client| {
        client.send(&[extended("select 1"), query("select 2")].concat());
        let first = client.read_reply();
        client.send(&sync());
        (first, client.read_reply())
    });
    assert_eq!(pooled, direct);
    rig.assert_serves();
    rig.connect().run(INSERT);
    assert_eq!(rig.items(), 1);
}

#[test]
fn a_malformed_message_closes_only_its_sender() {
    let mut rig = Rig::pool_of_one();
    let mut bystander = rig.connect();
    let too_short = b"Q\0\0\0\x03".to_vec();
    let too_long = b"Q\xff\xff\xff\xff".to_vec();
    for bytes in [message(b'?', b""), password("late"), too_short, too_long] {
        for before in ["select 1", "begin; insert into items values (1)"] {
            let mut client = rig.connect();
            client.run(before);
            client.send(&bytes);
            expect_fatal(&mut client, "08P01");
            assert_eq!(bystander.run(BACKEND_PID).status(), Some('I'));
        }
    }
    assert_eq!(rig.items(), 0);
}

#[test]
fn a_body_that_postgres_answers_with_an_error_keeps_the_connection() {
    let bodies: [(u8, &[u8]); 6] = [
        (b'P', b"s\0select 1\0"),
        (b'P', b"s\0select '\xff'\0\0\0"),
        (b'B', b"\0s"),
        (b'D', b"Xs\0"),
        (b'C', b"Ss\0surplus"),
        (b'E', b"\0"),
    ];
    let mut steps =
        Vec::from(bodies.map(|(tag, body)| step(&[message(tag, body), query(INSERT), sync()], "Z")));
    steps.push(step(&[message(b'Q', b"select 1"), message(b'F', b"\0"), query(INSERT)], "ZZZ"));
    assert_as_postgres("", &steps, "EZ EZ EZ EZ EZ EZ EZEZCZ");
}
