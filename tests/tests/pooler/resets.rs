//! RESET and its kin give a client its own startup values, and not the server's.

use pgshoal_tests::Client;
use pgshoal_tests::request::*;

use crate::support::script::{Place, Script, assert_everywhere};
use crate::support::{Rig, expect_fatal};

const OPTIONS: &str = "-c TimeZone=Asia/Tokyo -c work_mem=5MB -c app.tenant=seven";
const SHOW: &str =
    "select current_setting('TimeZone'), current_setting('work_mem'), current_setting('app.tenant')";
const AS_AT_STARTUP: &str = "D(Asia/Tokyo,5MB,seven)";

/// A client that started in Tokyo and has moved to Lima.
fn traveller(place: &Place) -> Client {
    let mut client = place.connect_with("options", OPTIONS);
    client.run("set timezone = 'America/Lima'");
    client
}

#[test]
fn every_form_of_reset_restores_the_startup_value_before_the_next_request() {
    assert_everywhere(&[in_a_query, in_a_batch, from_a_prepared_statement, from_one_that_was_not_replaced]);
}

const RESETS: [&str; 8] = [
    "reset all",
    "discard all",
    "reset timezone",
    "RESET TIME ZONE",
    "/* why */ reset \"TimeZone\";",
    "set timezone to default",
    "set session timezone = default",
    "set time zone local",
];

fn in_a_query(place: &Place) {
    for sql in RESETS {
        traveller(place)
            .expect(&[query(sql), query(SHOW)], &format!("C S(Asia/Tokyo) Z T {AS_AT_STARTUP} C Z"));
    }
    let mut client = place.connect_with("options", OPTIONS);
    for sql in ["reset all", "reset work_mem", "reset app.tenant", "set app.tenant to default"] {
        client.expect(&[query(sql), query(SHOW)], &format!("C Z T {AS_AT_STARTUP} C Z"));
    }
}

fn in_a_batch(place: &Place) {
    for sql in RESETS {
        let mut client = traveller(place);
        client.send(&[extended(sql), extended(SHOW), sync()].concat());
        let reply = client.read_reply();
        // After DISCARD ALL the report comes earlier than PostgreSQL's.
        assert!(
            reply.tags() == "12C12DCSZ" || (sql, &*reply.tags()) == ("discard all", "12CS12DCZ"),
            "{reply:?}"
        );
        assert_eq!(reply.rows(), [["Asia/Tokyo", "5MB", "seven"]], "{sql}");
        assert_eq!(client.parameters()["TimeZone"], "Asia/Tokyo");
    }
}

fn from_a_prepared_statement(place: &Place) {
    let mut client = traveller(place);
    client.prepare("reset", "reset all");
    client.prepare("show", SHOW);
    client.expect(
        &[bind("later", "reset", &[]), run_statement("show", &[]), flush()],
        "2 2 D(America/Lima,5MB,seven) C",
    );
    client.expect(&[execute("later", 0), flush()], "C");
    client.expect(&[run_statement("show", &[]), sync()], &format!("2 {AS_AT_STARTUP} C S(Asia/Tokyo) Z"));
}

fn from_one_that_was_not_replaced(place: &Place) {
    let mut client = traveller(place);
    client.prepare("s", "reset all");
    let run = [run_statement("s", &[]), sync()].concat();
    let requests = [parse("s", "reset work_mem"), close_statement("s"), sync(), run.clone()];
    client.expect(&requests, "E(42P05) Z 2 C S(Asia/Tokyo) Z");
    client.expect(
        &[close_statement("s"), parse("s", "set timezone = 'UTC'"), sync(), run],
        "3 1 Z 2 C S(UTC) Z",
    );
}

#[test]
fn a_reset_is_part_of_its_transaction() {
    assert_everywhere(&[
        it_is_rolled_back,
        a_local_one_ends_with_the_transaction,
        a_later_set_wins,
        it_leaves_the_unnamed_statement_and_other_clients_alone,
    ]);
}

fn it_is_rolled_back(place: &Place) {
    let mut client = traveller(place);
    client.expect_query("begin; savepoint s; reset all", "C C C S(Asia/Tokyo) Z(T)");
    client.expect_query("rollback to s", "C S(America/Lima) Z(T)");
    client.expect(&[query("reset all"), query("rollback")], "C S(Asia/Tokyo) Z(T) C S(America/Lima) Z");
    client.expect_query("reset all; select 1 / 0", "C E(22012) Z");
    client.expect(&[extended("reset all"), extended("selec"), sync()], "1 2 C E(42601) Z");
    client.expect(&[extended("selec"), query("reset all"), sync()], "E(42601) Z");
    client.expect_query(SHOW, "T D(America/Lima,5MB,seven) C Z");
    client.expect_query("begin; reset all; commit; select 1 / 0", "C C C E(22012) S(Asia/Tokyo) Z");
    client.expect_query(SHOW, &format!("T {AS_AT_STARTUP} C Z"));
}

fn a_local_one_ends_with_the_transaction(place: &Place) {
    let mut client = traveller(place);
    client.expect_query("begin; set local timezone to default", "C C S(Asia/Tokyo) Z(T)");
    client.expect_query("commit", "C S(America/Lima) Z");
    assert_eq!(client.value("show timezone"), "America/Lima");
}

fn a_later_set_wins(place: &Place) {
    let mut client = traveller(place);
    // UTC is the server's default too.
    client.expect_query("reset all; set timezone = 'UTC'", "C C S(UTC) Z");
    client.expect_query(SHOW, "T D(UTC,5MB,seven) C Z");
}

fn it_leaves_the_unnamed_statement_and_other_clients_alone(place: &Place) {
    let (mut client, mut stranger) = (traveller(place), place.connect());
    client.prepare("reset", "reset all");
    client.prepare("", SHOW);
    let requests = [bind("", "", &[]), bind("p", "reset", &[]), execute("p", 0), execute("", 0), sync()];
    client.expect(&requests, &format!("2 2 C {AS_AT_STARTUP} C S(Asia/Tokyo) Z"));
    assert_eq!(
        stranger.run("select current_setting('TimeZone'), current_setting('work_mem')").rows(),
        [["UTC", "4MB"]]
    );
    assert_eq!(client.outcome("", &[]), "Asia/Tokyo,5MB,seven");
}

#[test]
fn a_startup_role_is_never_lost() {
    assert_everywhere(&[|place| {
        // Only a superuser may set the second, so it cannot be set after the role.
        let mut client = place.connect_with("options", "-c role=pg_monitor -c log_min_duration_statement=1h");
        assert_eq!(client.parameters()["is_superuser"], "off");
        for sql in ["reset role", "reset all", "discard all", "reset session authorization"] {
            client.send(
                &[query(sql), query("select current_user, current_setting('log_min_duration_statement')")]
                    .concat(),
            );
            client.expect(&[], "C Z");
            assert_eq!(client.read_reply().rows(), [["pg_monitor", "1h"]], "{sql}");
        }
    }]);
}

#[test]
fn the_rest_of_a_query_runs_under_the_default_of_the_server() {
    let rig = Rig::pool_of_one();
    let mut client = rig.connect_with("options", OPTIONS);
    client.expect_query("reset all; show timezone", "C T D(UTC) C Z");
    client.expect_query(SHOW, &format!("T {AS_AT_STARTUP} C Z"));
}

#[test]
fn an_isolation_level_must_be_chosen_before_a_reset() {
    let rig = Rig::pool_of_one();
    let mut client = rig.connect_with("options", OPTIONS);
    let isolate = "set transaction isolation level serializable";
    client.expect(&["begin", isolate, "reset all", "end"].map(query), "C Z(T) C Z(T) C Z(T) C Z");
    client.expect(&["begin", "reset all", isolate, "end"].map(query), "C Z(T) C Z(T) E(25001) Z(E) C Z");
}

#[test]
fn a_startup_value_that_cannot_be_restored_stops_what_is_behind_it() {
    let mut rig = Rig::pool_of_one();
    rig.observer.run("create role app login; create role team");
    for mode in ["transaction", "session"] {
        rig.reconfigure(|pooler| pooler.user("app", "").set("pool_mode", mode));
        rig.observer.run("grant team to app");
        let login = pgshoal_tests::Login::new("app", "postgres").parameter("role", "team");
        let mut client = login.connect(&rig.pooler.address());
        client.run("begin");
        rig.observer.run("revoke team from app");
        // Inside a transaction, the failure undoes the RESET.
        client.expect(&["reset role", "commit"].map(query), "C E(42501) Z(E) C Z");
        client.send(&["reset role", "insert into items values (1)"].map(query).concat());
        expect_fatal(&mut client, "42501");
        assert_eq!(rig.items(), 0, "it would have run as the login role");
        assert_eq!(rig.connect_as("app", "postgres").value("select current_user"), "app");
    }
}
