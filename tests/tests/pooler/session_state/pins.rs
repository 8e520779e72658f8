//! What cannot be carried keeps a client on its server, for as long as it is there.

use pgshoal_tests::request::*;

use super::{refusal, start, wait_for_pins};
use crate::console::show;
use crate::support::script::Script;
use crate::support::{BACKEND_PID, enqueue, expect_fatal};

/// How much of it a session has.
const STATE: &str = "select (select count(*) from pg_locks where locktype = 'advisory') \
    + (select count(*) from pg_class where relpersistence = 't') \
    + (select count(*) from pg_proc where pronamespace = pg_my_temp_schema()) \
    + (select count(*) from pg_cursors) + (select count(*) from pg_prepared_statements where from_sql)";

/// What makes it, its reason, and what ends it.
pub(super) const PINS: [(&str, &str, &str); 10] = [
    ("select pg_advisory_lock(5)", "advisory_lock", "select pg_advisory_unlock(5)"),
    (
        "select 1; select pg_try_advisory_lock_shared(5, 6)",
        "advisory_lock",
        "select pg_advisory_unlock_all()",
    ),
    ("begin; select pg_advisory_lock(5); rollback", "advisory_lock", "discard all"),
    ("create temp table t (id int)", "temporary_object", "drop table t"),
    ("select 1 as id into temporary t", "temporary_object", "discard temp"),
    ("create function pg_temp.f() returns int return 1", "temporary_object", "drop function pg_temp.f"),
    ("declare c cursor with hold for select 1", "held_cursor", "close c"),
    ("begin; declare c scroll cursor with hold for select 1; commit", "held_cursor", "close all"),
    ("prepare p as select 1", "sql_prepare", "deallocate p"),
    ("prepare p (int) as select $1", "sql_prepare", "deallocate all"),
];

#[test]
fn a_pin_ends_with_its_state_or_its_client() {
    let (rig, mut admin) = start(1, |pooler| pooler);
    let mut stranger = rig.connect();
    let backend = stranger.value(BACKEND_PID);
    let in_do = (
        "do $$ begin create temp table t (); end $$",
        "temporary_object",
        "do $$ begin drop table t; end $$",
    );
    for (begin, reason, end) in PINS.into_iter().chain([in_do]) {
        for is_ended in [true, false] {
            let mut client = rig.connect();
            match is_ended || begin.contains(';') {
                true => drop(client.run(begin)),
                false => {
                    client.send(&[extended(begin), sync()].concat());
                    assert_eq!(client.read_reply().error(), None);
                }
            }
            wait_for_pins(&mut admin, &[reason]);
            enqueue(&mut stranger, STATE);
            assert_eq!(client.value(STATE), "1", "{begin}");
            for view in ["CLIENTS", "SERVERS", "SOCKETS"] {
                let pinned = show(&mut admin, view).iter().filter(|row| row["pinned_by"] == reason).count();
                assert_eq!(pinned, if view == "SOCKETS" { 2 } else { 1 }, "{view}");
            }
            let _staying = is_ended.then(|| client.run(end)).map(|_| client);
            assert_eq!(stranger.read_reply().value(), "0", "{begin}");
        }
    }
    assert_eq!(stranger.value(BACKEND_PID), backend, "it was cleaned, and not replaced");

    let mut client = rig.connect();
    client.run("load 'auto_explain'");
    client.run("discard all");
    wait_for_pins(&mut admin, &["load"]);
    client.terminate();
    assert_ne!(stranger.value(BACKEND_PID), backend, "nothing unloads a library");
}

#[test]
fn a_pin_lasts_until_the_last_of_its_state_has_gone_and_a_false_alarm_makes_none() {
    let (mut rig, mut admin) = start(1, |pooler| pooler);
    let (mut client, mut stranger) = (rig.connect(), rig.connect());
    client.run("select pg_advisory_lock(5), pg_advisory_lock(5); create temp table t (id int)");
    for (sql, reasons) in [
        ("set work_mem = '9MB'; select pg_advisory_unlock(5)", "advisory_lock,temporary_object"),
        ("begin; drop table t; rollback", "advisory_lock,temporary_object"),
        ("select pg_advisory_unlock(5)", "temporary_object"),
    ] {
        client.run(sql);
        // It is answered only after the probe.
        client.run("");
        wait_for_pins(&mut admin, &[reasons]);
    }
    client.run("drop table t");
    assert_eq!(stranger.value("show work_mem"), "4MB");
    assert_eq!(client.value("show work_mem"), "9MB");

    for sql in ["prepare p as select pg_advisory_lock(5)", "execute p", "deallocate p", ""] {
        client.run(sql);
    }
    wait_for_pins(&mut admin, &["advisory_lock"]);
    client.run("select pg_advisory_unlock(5)");

    client.expect_query("do $$ begin perform pg_advisory_lock(5); raise 'no'; end $$", "E(P0001) Z");
    wait_for_pins(&mut admin, &["advisory_lock"]);
    assert_eq!(client.value("select pg_advisory_unlock(5)"), "t");

    rig.observer.run("select pg_advisory_lock(7)");
    for harmless in [
        "select pg_try_advisory_lock(7)",
        "select pg_advisory_xact_lock(5)",
        "select 'pg_advisory_lock(5)' -- create temp table t ()",
        "begin; create temp table t (id int); rollback",
        "begin; create temp table t (id int) on commit drop; commit",
        "begin; declare c cursor for select 1; commit",
        "begin; declare c cursor with hold for select 1; rollback",
        "create table temp (temporary int); insert into temp values (1)",
        "do $$ begin end $$",
    ] {
        client.run(harmless);
        assert_eq!(stranger.value("select 1"), "1", "{harmless}");
    }
}

#[test]
fn a_pin_ends_or_begins_although_a_failed_commit_swallows_the_tag_of_the_last_command() {
    let (rig, mut admin) = start(1, |pooler| pooler);
    let mut client = rig.connect();
    client.run("create table once (id int unique deferrable initially deferred)");
    for (begin, reason, end) in [PINS[6], PINS[8]] {
        client.run(begin);
        wait_for_pins(&mut admin, &[reason]);
        client.expect_query(&format!("insert into once values (1), (1); {end}"), "C E(23505) Z");
        wait_for_pins(&mut admin, &[]);
    }
    client.expect_query("load 'no_such_library'", "E(58P01) Z");
    wait_for_pins(&mut admin, &[]);
    client.expect_query("insert into once values (1), (1); load 'auto_explain'", "C E(23505) Z");
    wait_for_pins(&mut admin, &["load"]);
    assert_eq!(client.value("show auto_explain.log_min_duration"), "-1");
}

#[test]
fn pins_leave_a_quarter_of_the_pool_and_a_request_past_that_does_not_run() {
    let (mut rig, mut admin) =
        start(4, |pooler| pooler.database("narrow", "dbname=postgres max_pinned_connections=1"));
    let mut holders = rig.connect_many(3);
    holders.iter_mut().for_each(|holder| drop(holder.run("select pg_advisory_lock_shared(5)")));
    holders[0].run("create temp table t (id int)");

    let mut late = rig.connect();
    let sql = "insert into items values (1); commit; select pg_advisory_lock(6)";
    let message = refusal(&mut late, sql, "53400");
    assert!(message.contains("advisory lock") && message.contains("max_pinned_connections"), "{message}");
    let batch =
        [extended("insert into items values (1)"), extended("prepare p as select 1"), extended("select 1")];
    late.expect(&[batch.concat(), sync()], "1 2 C 1 2 E(53400) Z");
    late.run("begin");
    late.expect_query("create temp table t (id int)", "E(53400) Z(E)");
    late.run("rollback; set work_mem = '9MB'");
    assert_eq!(rig.items(), 0);

    holders[1].run("select pg_advisory_unlock_all()");
    wait_for_pins(&mut admin, &["advisory_lock", "advisory_lock,temporary_object"]);
    late.run(sql);

    let [mut first, mut second] = [(); 2].map(|()| rig.connect_as("postgres", "narrow"));
    first.run("prepare p as select 1");
    refusal(&mut second, "prepare p as select 1", "53400");
}

#[test]
fn the_console_shows_a_pin_until_the_probe_that_ends_it_is_answered() {
    let (mut rig, mut admin) = start(1, |pooler| pooler);
    let mut client = rig.connect();
    client.run("select pg_advisory_lock(5)");
    wait_for_pins(&mut admin, &["advisory_lock"]);
    // The probe of a first SET reads this view.
    rig.observer.run("begin; lock pg_settings");
    client.run("set work_mem = '9MB'; select pg_advisory_unlock(5)");

    let [checkouts, servers] = ["CHECKOUTS", "SERVERS"].map(|view| show(&mut admin, view));
    let ([checkout], [server]) = (&checkouts[..], &servers[..]) else { panic!("{checkouts:?} {servers:?}") };
    assert_eq!([&checkout["state"], &checkout["pinned_by"]], ["idle", "advisory_lock"]);
    assert_eq!([&server["state"], &server["pinned_by"]], ["tested", "advisory_lock"]);
    assert_eq!(checkout["server_id"], server["id"]);
    assert_ne!(server["link"], "");
    rig.observer.run("commit");
    wait_for_pins(&mut admin, &[]);
}

#[test]
fn pause_and_reconnect_wait_for_a_pin_and_say_so() {
    let (mut rig, mut admin) = start(1, |pooler| pooler);
    let mut watcher = rig.connect_as("admin", "pgbouncer");
    let mut client = rig.connect_with("application_name", "migrator");
    for (command, tag) in [("PAUSE", "PAUSE"), ("WAIT_CLOSE", "RECONNECT")] {
        let backend = client.value("select pg_backend_pid() from pg_advisory_lock(5)");
        wait_for_pins(&mut watcher, &["advisory_lock"]);
        if tag == "RECONNECT" {
            admin.run("RECONNECT");
        }
        admin.send(&query(command));
        let wanted = format!("{tag} waits for a client that is pinned");
        rig.pooler.wait_for_log(&wanted);
        let log = rig.pooler.log();
        let line = log.lines().find(|line| line.contains(&wanted)).unwrap();
        assert!(line.contains("migrator") && line.contains("advisory_lock"), "{line}");

        assert_eq!(client.value(BACKEND_PID), backend);
        assert_eq!(client.value("select pg_advisory_unlock(5)"), "t");
        assert_eq!(admin.read_reply().error(), None);
        rig.wait_until_gone(&backend);
        admin.query("RESUME");
    }

    client.run("prepare p as select 1");
    wait_for_pins(&mut watcher, &["sql_prepare"]);
    admin.run("SET client_idle_timeout = 0.05");
    expect_fatal(&mut client, "57P05");
}

#[test]
fn a_pinned_client_is_closed_with_its_server() {
    let (mut rig, _admin) = start(1, |pooler| pooler);
    let mut client = rig.connect();
    let backend = client.value("select pg_backend_pid() from pg_advisory_lock(5)");
    client.run("");
    rig.observer.run(&format!("select pg_terminate_backend({backend})"));
    expect_fatal(&mut client, "57P01");
    rig.connect().run("select pg_advisory_lock(5)");
}
