//! The values of `session_state`, and cleaning on every handover.

use pgshoal_tests::Client;
use pgshoal_tests::request::*;

use super::pins::PINS;
use super::{refusal, start, wait_for_pins};
use crate::console::show;
use crate::metrics::endpoint;
use crate::support::script::Script;
use crate::support::{BACKEND_PID, Rig};

/// Whether the next client of the one server has what the first has set.
fn leaks([mut first, mut second]: [Client; 2]) -> bool {
    first.run("set work_mem = '9MB'");
    second.value("show work_mem") == "9MB"
}

#[test]
fn strict_carries_what_it_can_and_refuses_the_rest_by_name() {
    let mut rig = Rig::start(|pooler| pooler.set("session_state", "strict"));
    assert!(!leaks([rig.connect(), rig.connect()]));
    let mut client = rig.connect();
    client.expect_query("listen a; notify a", "C C A Z");
    let others =
        [("load 'auto_explain'", "load", ""), ("select set_config(lower('A.B'), '', false)", "", "")];
    for (sql, reason, _) in PINS.into_iter().chain(others) {
        let feature = match reason {
            "advisory_lock" => "advisory lock",
            "temporary_object" => "temporary object",
            "held_cursor" => "WITH HOLD",
            "sql_prepare" => "PREPARE",
            "load" => "LOAD",
            _ => "setting",
        };
        let message = refusal(&mut client, &format!("insert into items values (1); commit; {sql}"), "0A000");
        assert!(message.contains(feature) && message.contains("session_state = strict"), "{message}");
    }
    client.prepare("lock", "select pg_advisory_lock($1)");
    assert_eq!(client.outcome("lock", &["5"]), "0A000");
    let pipeline = [query("select 1"), query("prepare p as select 1"), query("select 2")];
    client.expect(&pipeline, "T D(1) C Z E(0A000) Z T D(2) C Z");
    client.run("begin; create temp table t (id int) on commit drop; select pg_advisory_xact_lock(5); commit");
    assert_eq!(rig.items(), 0);

    // It is under way before its end is seen, so it can only be pinned.
    client.run(&format!("/* {} */ create temp table t ()", "x".repeat(200_000)));
    client.run("table t");
}

#[test]
fn observe_changes_nothing_and_reports_by_user_and_application() {
    let (rig, mut admin) = start(1, |pooler| pooler.set("session_state", "observe"));
    let connect = |application| rig.connect_with("application_name", application);
    assert!(leaks([connect("web"), connect("web")]));
    for sql in ["set role none", "set local work_mem = '1MB'; set timezone = 'UTC'"] {
        connect("web").run(sql);
    }
    let mut jobs = connect("jobs");
    for sql in ["select pg_advisory_lock(5)", "select pg_advisory_lock(6)", "listen a", "select 1"] {
        jobs.run(sql);
    }
    wait_for_pins(&mut admin, &[]);
    let expected = [
        ["postgres", "postgres", "jobs", "listen", "carried", "1"],
        ["postgres", "postgres", "jobs", "advisory_lock", "pinned", "1"],
        ["postgres", "postgres", "web", "setting", "carried", "2"],
    ];
    assert_eq!(admin.run("SHOW SESSION_STATE").rows(), expected);
    rig.pooler.wait_for_log("session state that would be pinned");
}

#[test]
fn a_user_overrides_a_database_and_that_overrides_the_global_value() {
    let (mut rig, mut admin) = start(1, |pooler| {
        let pooler = pooler.set("session_state", "off").user("careful", "");
        let pooler = pooler.entry("users", "careful", "session_state=strict");
        let pooler =
            pooler.database("statements", "dbname=postgres session_state=follow pool_mode=statement");
        pooler.database("followed", "dbname=postgres session_state=follow")
    });
    rig.observer.run("create role careful login");
    let pair = |user, database| [(); 2].map(|()| rig.connect_as(user, database));
    assert!(leaks(pair("postgres", "postgres")));
    rig.connect().run("select pg_advisory_lock(5)");
    wait_for_pins(&mut admin, &[]);
    assert_eq!(show(&mut admin, "SESSION_STATE").len(), 0);
    for database in ["followed", "statements"] {
        assert!(!leaks(pair("postgres", database)));
        refusal(&mut rig.connect_as("careful", database), "prepare p as select 1", "0A000");

        let mut client = rig.connect_as("postgres", database);
        client.expect_query("listen a; notify a", "C C A Z");
        client.run("create temp table t as select 7");
        client.expect(&[query("table t"), query("table t")], "T D(7) C Z T D(7) C Z");
        wait_for_pins(&mut admin, &["temporary_object"]);
        client.run("drop table t");
        wait_for_pins(&mut admin, &[]);
    }
}

#[test]
fn server_reset_on_handover_removes_what_cannot_be_seen() {
    let mut rig = Rig::pool_of_one();
    rig.observer.run(
        "create sequence numbers; create function sneak() returns bigint language sql
         as $$ select set_config('lock_timeout', '7s', false); select nextval('numbers') $$",
    );
    let first_and_second = |rig: &Rig| {
        let (mut first, mut second) = (rig.connect(), rig.connect());
        first.run("set work_mem = '9MB'; select sneak()");
        first.prepare("s", "show work_mem");
        assert_eq!(first.value("show lock_timeout"), "7s");
        let backend = first.value(BACKEND_PID);
        let seen = (second.value("show lock_timeout"), second.query("select lastval()").error().is_none());
        assert_eq!((first.outcome("s", &[]).as_str(), first.value(BACKEND_PID)), ("9MB", backend));
        seen
    };
    assert_eq!(first_and_second(&rig), ("7s".into(), true));
    rig.reconfigure(|pooler| pooler.set("server_reset_on_handover", 1));
    assert_eq!(first_and_second(&rig), ("0".into(), false));
}

#[test]
fn the_metrics_count_pins_listeners_probes_and_refusals() {
    let (rig, endpoint) =
        endpoint::start(|pooler| pooler.set("default_pool_size", 2).set("max_pinned_connections", 1));
    let (mut holder, mut listener) = (rig.connect(), rig.connect());
    holder.run("select pg_advisory_lock(5); prepare p as select 1");
    listener.run("listen a");
    refusal(&mut listener, "prepare p as select 1", "53400");
    let expected = [
        ("pgshoal_pool_pinned_servers", 1.0),
        ("pgshoal_pin_reasons", 2.0),
        ("pgshoal_pool_listeners", 1.0),
        ("pgshoal_probes_total", 2.0),
        ("pgshoal_failed_probes_total", 0.0),
        ("pgshoal_pins_total", 1.0),
        ("pgshoal_pin_refusals_total", 1.0),
    ];
    for (name, value) in expected {
        endpoint.wait_for(name, "", value);
    }
}
