//! A prepared statement means what it meant when its client prepared it, whatever has changed since.

use pgshoal_tests::request::*;

use crate::support::Rig;
use crate::support::script::{Place, Script, assert_everywhere};

const EPOCH: &str = "select extract(epoch from timestamptz '1970-01-02')::int";

#[test]
fn settings() {
    assert_everywhere(&[
        clients_with_other_settings_do_not_share_a_meaning,
        literals_keep_their_meaning_when_the_settings_change,
        a_parse_between_discard_all_and_a_set_has_the_startup_values,
        keeping_a_meaning_leaves_no_trace_in_the_transaction,
        a_local_setting_does_not_reach_another_clients_statement,
        an_invalid_plan_is_not_read_again_for_another_client,
        search_path_and_role_are_those_of_the_client,
    ]);
}

/// A setting, a value for it, and a query with its answers before and after.
const LITERALS: [(&str, &str, &str, [&str; 2]); 5] = [
    ("TimeZone", "Asia/Tokyo", EPOCH, ["86400", "54000"]),
    ("DateStyle", "ISO, DMY", "select date '01/02/2003'", ["2003-01-02", "2003-02-01"]),
    ("IntervalStyle", "sql_standard", "select extract(hour from interval '-1 2:00')", ["2", "-2"]),
    ("client_encoding", "LATIN1", "select length('é')", ["1", "2"]),
    ("standard_conforming_strings", "off", r"select length('\t')", ["2", "1"]),
];

fn clients_with_other_settings_do_not_share_a_meaning(place: &Place) {
    for (name, value, sql, answers) in LITERALS {
        let mut clients = [place.connect(), place.connect_with(name, value)];
        for client in &mut clients {
            client.send(&[parse("s", sql), sync()].concat());
            assert_eq!(client.read_reply().error(), None);
        }
        for _ in 0..2 {
            assert_eq!(clients.each_mut().map(|client| client.outcome("s", &[])), answers, "{name}");
        }
    }
}

fn literals_keep_their_meaning_when_the_settings_change(place: &Place) {
    for (name, value, sql, answers) in LITERALS {
        let mut client = place.connect();
        client.prepare("old", sql);
        client.run(&format!("set {name} = '{value}'"));
        client.send(&[parse("new", sql), sync()].concat());
        assert_eq!(client.read_reply().error(), None);
        for _ in 0..2 {
            assert_eq!(["old", "new"].map(|statement| client.outcome(statement, &[])), answers, "{name}");
        }
        assert_eq!(client.value(&format!("show {name}")), value);
    }
}

fn a_parse_between_discard_all_and_a_set_has_the_startup_values(place: &Place) {
    for (mut client, answer) in
        [(place.connect(), "86400"), (place.connect_with("TimeZone", "Asia/Tokyo"), "54000")]
    {
        client.run("set timezone = 'America/Lima'");
        let batch =
            [extended("discard all"), parse("s", EPOCH), extended("set timezone = 'Europe/Rome'"), sync()];
        client.send(&batch.concat());
        assert_eq!(client.read_reply().error(), None);
        client.prepare("evictor", "select 1");
        assert_eq!(client.outcome("s", &[]), answer);
    }
}

fn keeping_a_meaning_leaves_no_trace_in_the_transaction(place: &Place) {
    let mut client = place.connect();
    client.prepare("s", &format!("{EPOCH}, current_setting('TimeZone')"));
    client.prepare("evictor", "select 1");
    client.run("set timezone = 'Asia/Tokyo'");
    client.run("begin; set local timezone = 'America/Lima'");
    client.expect(&[run_statement("s", &[]), sync()], "2 D(86400,America/Lima) C Z(T)");
    client.expect_query("commit", "C S(Asia/Tokyo) Z");
    client.expect(
        &[run_statement("s", &[]), extended("select 1 / 0"), sync()],
        "2 D(86400,Asia/Tokyo) C 1 E(22012) Z",
    );
    assert_eq!(client.value("show timezone"), "Asia/Tokyo");
}

fn a_local_setting_does_not_reach_another_clients_statement(place: &Place) {
    let [mut client, mut stranger] = [(); 2].map(|()| place.connect());
    stranger.prepare("s", EPOCH);
    let change = extended("select set_config('timezone', 'Asia/Tokyo', true)");
    let requests = [extended("begin"), change, parse("s", EPOCH), extended("commit"), sync()];
    client.expect(&requests, "1 2 C 1 2 D(Asia/Tokyo) C 1 1 2 C Z");
    assert_eq!(stranger.outcome("s", &[]), "86400");
}

fn an_invalid_plan_is_not_read_again_for_another_client(place: &Place) {
    let [mut client, mut stranger] = [(); 2].map(|()| place.connect());
    client.run("insert into items values (1)");
    let sql = format!("{EPOCH} from items");
    client.prepare("s", &sql);
    stranger.prepare("s", &sql);
    client.run("set timezone = 'Asia/Tokyo'; grant select on items to pg_monitor");
    // PostgreSQL gives the second, and a server that lacked the statement the first.
    assert!(["86400", "54000"].contains(&client.outcome("s", &[]).as_str()));
    assert_eq!(stranger.outcome("s", &[]), "86400");
}

fn search_path_and_role_are_those_of_the_client(place: &Place) {
    let mut plain = place.connect();
    plain.run(
        "drop schema if exists other cascade; create schema other;
         create table places as select 'public' as name;
         create table other.places as select 'other' as name, 2 as floor",
    );
    let mut clients =
        [plain, place.connect_with("search_path", "other"), place.connect_with("role", "pg_monitor")];
    clients.iter_mut().for_each(|client| client.prepare("s", "select * from places"));
    for _ in 0..2 {
        assert_eq!(clients.each_mut().map(|client| client.outcome("s", &[])), ["public", "other,2", "42501"]);
    }
    let requests =
        [query("begin; set local search_path = other"), run_statement("s", &[]), sync(), query("end")];
    clients[0].send(&requests.concat());
    assert_eq!([(); 3].map(|()| clients[0].read_reply())[1].error_code(), "0A000");
    assert_eq!(clients[0].outcome("s", &[]), "public");
}

#[test]
fn migrations() {
    assert_everywhere(&[
        an_old_statement_fails_until_it_is_prepared_afresh,
        an_old_statement_works_again_when_its_shape_is_back,
        inferred_parameter_types_are_those_of_the_clients_own_parse,
    ]);
}

fn an_old_statement_fails_until_it_is_prepared_afresh(place: &Place) {
    let [mut old, mut fresh] = [(); 2].map(|()| place.connect());
    let sql = "insert into items values (1) returning *";
    old.prepare("s", sql);
    old.expect(&[parse("", sql), describe_statement(""), sync()], "1 t T Z");
    assert_eq!(old.outcome("s", &[]), "1");
    fresh.run("alter table items add note text default 'new'");
    fresh.prepare("s", sql);
    for name in ["s", "s", ""] {
        assert_eq!(fresh.outcome("s", &[]), "1,new");
        let reply = old.expect(&[run_statement(name, &[]), sync()], "E(0A000) Z");
        assert_eq!(reply.0[0].field('R'), "RevalidateCachedQuery");
        assert_eq!(reply.0[0].field('M'), "cached plan must not change result type");
    }
    old.expect(&[describe_statement("s"), sync()], "t E(0A000) Z");
    old.expect(&[query("begin"), run_statement("s", &[]), sync(), query("end")], "C Z(T) E(0A000) Z(E) C Z");
    old.expect(
        &[close_statement("s"), parse("s", sql), run_statement("s", &[]), sync()],
        "3 1 2 D(1,new) C Z",
    );
    assert_eq!(old.value("select count(*) from items"), "5");
}

fn an_old_statement_works_again_when_its_shape_is_back(place: &Place) {
    let mut client = place.connect();
    client.prepare("s", "select * from items");
    client.run("alter table items alter id type bigint");
    assert_eq!(client.outcome("s", &[]), "0A000");
    client.run("drop table items; create table items as select 7 as id");
    assert_eq!(client.outcome("s", &[]), "7");
}

fn inferred_parameter_types_are_those_of_the_clients_own_parse(place: &Place) {
    let [mut old, mut fresh] = [(); 2].map(|()| place.connect());
    let sql = "insert into items values ($1)";
    old.prepare("s", sql);
    fresh.run("alter table items alter id type bigint");
    fresh.prepare("s", sql);
    for _ in 0..2 {
        assert_eq!(fresh.outcome("s", &["5000000000"]), "");
        assert_eq!([old.outcome("s", &["5000000000"]), old.outcome("s", &["1"])], ["22003", ""]);
    }
}

#[test]
fn preparing_a_statement_again_does_not_show() {
    assert_everywhere(&[
        its_warnings_are_not_repeated,
        it_opens_no_transaction_for_a_query_behind_it,
        a_utility_statement_has_no_shape_to_keep,
    ]);
}

fn its_warnings_are_not_repeated(place: &Place) {
    let mut client = place.connect();
    client.expect(&[parse("s", &format!("select 1 as {}", "n".repeat(64))), sync()], "N 1 Z");
    client.prepare("evictor", "select 2");
    client.expect(&[run_statement("s", &[]), sync()], "2 D(1) C Z");
}

/// On PostgreSQL 18, a Query behind an Execute of the pooler's own would not commit.
fn it_opens_no_transaction_for_a_query_behind_it(place: &Place) {
    let mut client = place.connect();
    client.prepare("s", EPOCH);
    client.run("set timezone = 'Asia/Tokyo'");
    client.prepare("evictor", "select 1");
    client.expect(&[bind("", "s", &[]), query("insert into items values (1)")], "2 C Z");
    assert_eq!(place.connect().value("select count(*) from items"), "1");
}

fn a_utility_statement_has_no_shape_to_keep(place: &Place) {
    let mut client = place.connect();
    client.run("begin; declare c cursor for select 1");
    client.prepare("s", "fetch c");
    client.prepare("evictor", "select 1");
    client.run("commit");
    assert_eq!(client.outcome("s", &[]), "34000");
    client.run("begin; declare c cursor for select 'two', 'columns'");
    assert_eq!(client.outcome("s", &[]), "two,columns");
}

#[test]
fn an_unnamed_statement_that_was_never_described_is_read_afresh_on_another_server() {
    let mut rig = Rig::start(|pooler| pooler.set("server_lifetime", 0).set("prepare_wait_timeout", 0));
    let mut client = rig.connect();
    client.prepare("", "insert into items values (1) returning *");
    rig.observer.run("alter table items add note text default 'new'");
    assert_eq!(client.outcome("", &[]), "1,new");
}
