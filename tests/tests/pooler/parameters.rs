//! Settings follow their client from server to server, and stay away from other clients.

use pgshoal_tests::request::*;
use pgshoal_tests::{Client, wait_until};

use crate::support::{INSERT, Rig, assert_fatal, enqueue, superuser};

/// Settings that the server reports, with values in its own spelling.
const REPORTED: [(&str, &str); 7] = [
    ("client_encoding", "LATIN1"),
    ("DateStyle", "German, DMY"),
    ("TimeZone", "Asia/Tokyo"),
    ("standard_conforming_strings", "off"),
    ("application_name", "mine"),
    ("IntervalStyle", "iso_8601"),
    ("default_transaction_read_only", "on"),
];

#[track_caller]
fn setting(client: &mut Client, name: &str) -> String {
    let reply = client.run(&format!("select coalesce(current_setting('{name}', true), '')"));
    assert_eq!(reply.tags(), "TDCZ", "the client hears nothing of a change of server");
    reply.value()
}

/// The two clients take turns on one server.
#[track_caller]
fn assert_follows(rig: &mut Rig, owner: &mut Client, name: &str, value: &str) {
    let default = setting(&mut rig.observer, name);
    assert_ne!(value, default);
    let mut stranger = rig.connect();
    for _ in 0..2 {
        assert_eq!(setting(&mut stranger, name), default, "{name} of the stranger");
        assert_eq!(setting(owner, name), value, "{name} of its owner");
    }
}

#[test]
fn reported_settings_given_at_startup_follow_their_client() {
    let mut rig = Rig::pool_of_one();
    for (name, value) in REPORTED {
        let mut client = rig.connect_with(name, value);
        assert_eq!(client.parameters()[name], value);
        assert_follows(&mut rig, &mut client, name, value);
        assert_eq!(rig.connect().parameters()[name], rig.observer.parameters()[name]);
    }
}

#[test]
fn reported_settings_changed_with_sql_follow_their_client() {
    let mut rig = Rig::pool_of_one();
    for (name, value) in REPORTED {
        for sql in
            [format!("set {name} = '{value}'"), format!("select set_config('{name}', '{value}', false)")]
        {
            let mut client = rig.connect();
            client.run(&sql);
            assert_eq!(client.parameters()[name], value);
            assert_follows(&mut rig, &mut client, name, value);
        }
    }
}

#[test]
fn any_startup_setting_applies_to_its_client_alone() {
    let mut rig = Rig::pool_of_one();
    let settings = [
        ("search_path", r#""$user", "a, b", public"#),
        ("extra_float_digits", "3"),
        ("statement_timeout", "1h"),
        ("role", "pg_monitor"),
        ("app.tenant", "seven"),
    ];
    for (name, value) in settings {
        let mut client = rig.connect_with(name, value);
        assert_follows(&mut rig, &mut client, name, value);
    }
}

#[test]
fn values_are_carried_exactly() {
    let mut rig = Rig::pool_of_one();
    let long = "long ".repeat(1000);
    let values = ["Case", "case", r"'; insert into items values (1); --\", r"\'$$", "日本語", &long];
    let mut clients = values.map(|value| rig.connect_with("app.note", value));
    // Comes between them with the settings that decide how SQL text is read.
    let mut other = rig.connect_with("options", "-c standard_conforming_strings=off -c client_encoding=SJIS");
    for (client, value) in clients.iter_mut().zip(values) {
        assert_eq!(setting(client, "app.note"), value);
    }
    for (client, value) in clients.iter_mut().zip(values) {
        other.run("select 1");
        assert_eq!(setting(client, "app.note"), value);
    }
    assert_eq!(rig.items(), 0);

    let mut client = rig.connect_with("search_path", "");
    assert_follows(&mut rig, &mut client, "search_path", "");
}

#[test]
fn text_is_relayed_in_the_encoding_of_its_client() {
    let rig = Rig::pool_of_one();
    let (mut latin, mut unicode) = (rig.connect_with("client_encoding", "LATIN1"), rig.connect());
    for _ in 0..2 {
        latin.send(&message(b'Q', b"select ascii('\xe9') || chr(233)\0"));
        assert!(latin.read_reply().tagged(b'D').next().unwrap().body.ends_with(b"233\xe9"));
        assert_eq!(unicode.value("select ascii('é') || chr(233)"), "233é");
    }
}

#[test]
fn startup_settings_mean_what_they_mean_to_postgres() {
    let rig = Rig::pool_of_one();
    let options = r"-c work_mem=5MB -cgeqo=off --lock-timeout=7s -c app.note=a\ b\\c -c timezone=Asia/Tokyo";
    let login = superuser()
        .parameter("TIMEZONE", "europe/paris")
        .parameter("options", options)
        .parameter("datestyle", "sql")
        .parameter("client_encoding", "'utf-8'")
        .parameter("application_name", "my app");
    let names = ["work_mem", "geqo", "lock_timeout", "app.note", "TimeZone", "DateStyle", "application_name"];
    let [direct, pooled] = [rig.postgres.address(), rig.pooler.address()].map(|address| {
        let mut client = login.connect(&address);
        let greeting = REPORTED.map(|(name, _)| client.parameters()[name].clone());
        rig.assert_serves();
        (greeting, names.map(|name| setting(&mut client, name)))
    });
    assert_eq!(direct.1[..6], ["5MB", "off", "7s", r"a b\c", "Europe/Paris", "SQL, MDY"]);
    assert_eq!(pooled, direct);
}

#[test]
fn an_application_name_outside_ascii_is_cleaned_as_postgres_does() {
    let rig = Rig::pool_of_one();
    let login = superuser().parameter("application_name", "naïve");
    let [direct, pooled] = [rig.postgres.address(), rig.pooler.address()]
        .map(|address| setting(&mut login.connect(&address), "application_name"));
    assert_eq!(pooled, direct);
}

#[test]
fn a_partial_datestyle_is_not_completed_from_the_previous_client() {
    let rig = Rig::pool_of_one();
    rig.connect_with("DateStyle", "German, DMY").run("select 1");
    assert_eq!(setting(&mut rig.connect_with("DateStyle", "SQL"), "DateStyle"), "SQL, MDY");
}

#[test]
fn a_client_that_joins_a_busy_pool_is_told_the_final_values() {
    let rig = Rig::pool_of_one();
    let mut holder = rig.connect_in_transaction();
    let mut client = rig.connect_with("timezone", "asia/tokyo");
    holder.run("commit");
    assert_eq!(client.value("show timezone"), "Asia/Tokyo");
    assert_eq!(client.parameters()["TimeZone"], "Asia/Tokyo");
}

#[test]
fn settings_that_are_already_in_place_cost_nothing() {
    let (rig, proxy) = Rig::proxied(|pooler| pooler);
    let mut clients =
        [(); 2].map(|()| rig.connect_with("options", "-c datestyle=iso -c timezone=asia/tokyo"));
    let mut bytes_for_a_round = || {
        let before = proxy.bytes_to_server();
        clients.iter_mut().for_each(|client| drop(client.run("select 1")));
        proxy.bytes_to_server() - before
    };
    bytes_for_a_round();
    assert_eq!(bytes_for_a_round(), 2 * query("select 1").len());
}

#[test]
fn an_invalid_startup_setting_fails_its_client_alone() {
    let rig = Rig::pool_of_one();
    let invalid = [
        ("TimeZone", "Nowhere/Land"),
        ("work_mem", "lots"),
        ("no_such_setting", "1"),
        ("shared_buffers", "1GB"),
    ];
    for (name, value) in invalid {
        let login = superuser().parameter(name, value);
        let code = login.try_connect(&rig.postgres.address()).unwrap_err().code;
        let (mut client, mut reply) = login.attempt(&rig.pooler.address());
        // A login that gets no server at once is checked at its first query.
        if reply.status().is_some() {
            reply = client.query("select 1");
        }
        assert_fatal(&reply, &code);
        rig.assert_serves();
    }
}

#[test]
fn a_query_never_runs_without_the_settings_of_its_client() {
    let mut rig = Rig::pool_of_one();
    let mut holder = rig.connect_in_transaction();
    let mut client = rig.connect_with("work_mem", "lots");
    enqueue(&mut client, INSERT);
    holder.run("commit");
    assert_fatal(&client.read_to_end(), "22023");
    rig.assert_serves();
    assert_eq!(rig.items(), 0);
}

#[test]
fn settings_are_applied_outside_the_transaction_of_the_client() {
    let rig = Rig::pool_of_one();
    let mut client = rig.connect_with("TimeZone", "Asia/Tokyo");
    for (sql, tags) in [("vacuum items", "12CZ"), ("select 1/0", "1EZ")] {
        rig.assert_serves();
        client.send(&[extended(sql), sync()].concat());
        assert_eq!(client.read_reply().tags(), tags);
        assert_eq!(setting(&mut client, "TimeZone"), "Asia/Tokyo");
    }
}

#[test]
fn a_reset_by_one_client_takes_nothing_from_another() {
    let rig = Rig::pool_of_one();
    let mut client = rig.connect_with("work_mem", "5MB");
    for reset in ["reset all", "discard all", "reset work_mem"] {
        rig.connect_with("work_mem", "5MB").run(reset);
        assert_eq!(setting(&mut client, "work_mem"), "5MB", "after {reset}");
    }
}

#[test]
fn each_session_gets_its_settings_after_the_reset_query() {
    let rig = Rig::start(|pooler| pooler.set("pool_mode", "session"));
    for _ in 0..2 {
        let mut client = rig.connect_with("options", "-c work_mem=5MB -c TimeZone=Asia/Tokyo");
        assert_eq!(setting(&mut client, "work_mem"), "5MB");
        assert_eq!(setting(&mut client, "TimeZone"), "Asia/Tokyo");
    }
}

#[test]
fn session_authorization_does_not_pass_to_the_next_client() {
    let rig = Rig::pool_of_one();
    let (mut client, mut stranger) = (rig.connect(), rig.connect());
    client.run("set session authorization pg_monitor");
    assert_eq!(stranger.value("select session_user"), "postgres");
    assert_eq!(stranger.parameters()["is_superuser"], "on");
}

#[test]
fn a_setting_that_cannot_be_undone_costs_its_server_and_not_the_next_client() {
    let mut rig = Rig::pool_of_one();
    rig.observer.run("create role app login");
    rig.reconfigure(|pooler| pooler.user("app", ""));
    let mut next = rig.connect_as("app", "postgres");
    // Anyone may set it before the language is loaded, and only a superuser afterwards.
    let login =
        pgshoal_tests::Login::new("app", "postgres").parameter("plpgsql.variable_conflict", "use_column");
    login.connect(&rig.pooler.address()).run("do $$ begin end $$");
    assert_eq!(next.value("select 1"), "1");
}

#[test]
fn a_replay_that_can_never_succeed_fails_its_client_and_keeps_the_server() {
    let mut rig = Rig::pool_of_one();
    rig.observer.run("create role app login; revoke execute on function set_config from public");
    rig.reconfigure(|pooler| pooler.user("app", ""));
    let mut plain = rig.connect_as("app", "postgres");
    let backend = plain.value("select pg_backend_pid()");
    let login = pgshoal_tests::Login::new("app", "postgres").parameter("DateStyle", "German");
    // The refusal comes at login, or at the first request if the server was slow.
    let (mut client, mut reply) = login.attempt(&rig.pooler.address());
    if reply.status().is_some() {
        reply = client.query("select 1");
    }
    assert_fatal(&reply, "42501");
    assert_eq!(plain.value("select pg_backend_pid()"), backend);
}

#[test]
fn every_setting_that_this_server_reports_is_tracked() {
    let mut rig = Rig::pool_of_one();
    let newer = [("search_path", r#""$user", "a, b""#), ("scram_iterations", "5000")];
    let fixed = ["in_hot_standby", "integer_datetimes", "is_superuser", "server_encoding", "server_version"];
    for name in rig.observer.parameters().clone().keys().filter(|name| !fixed.contains(&name.as_str())) {
        let mut values = REPORTED.into_iter().chain(newer).chain([("session_authorization", "pg_monitor")]);
        let (_, value) = values.find(|(known, _)| known == name).expect("a value for each reported setting");
        let mut client = rig.connect();
        client.run(&format!("select set_config('{name}', '{value}', false)"));
        assert_follows(&mut rig, &mut client, name, value);
    }
}

#[test]
fn only_what_a_transaction_leaves_behind_follows_its_client() {
    let mut rig = Rig::pool_of_one();
    let mut client = rig.connect();
    client.run("begin; set timezone = 'Asia/Tokyo'; set local timezone = 'America/Lima'");
    client.run("commit");
    client.run("begin; set timezone = 'Europe/Paris'");
    client.run("rollback");
    assert_follows(&mut rig, &mut client, "TimeZone", "Asia/Tokyo");
}

#[test]
fn a_reload_of_the_server_is_reported_and_overrides_no_startup_value() {
    let mut rig = Rig::pool_of_one();
    let (mut own, mut plain) = (rig.connect_with("IntervalStyle", "iso_8601"), rig.connect());
    rig.observer.run("alter system set intervalstyle = sql_standard");
    rig.observer.run("select pg_reload_conf()");
    wait_until("the server reloads", || plain.value("show intervalstyle") == "sql_standard");
    for _ in 0..2 {
        for (client, value) in [(&mut own, "iso_8601"), (&mut plain, "sql_standard")] {
            assert_eq!(client.value("show intervalstyle"), value);
            assert_eq!(client.parameters()["IntervalStyle"], value);
        }
    }
}

#[test]
fn a_role_is_set_after_and_undone_before_the_settings_that_need_privilege() {
    let rig = Rig::pool_of_one();
    let options = |time| format!("-c role=pg_monitor -c log_min_duration_statement={time}");
    let mut clients = ["1h", "2h"].map(|time| (rig.connect_with("options", &options(time)), time));
    for _ in 0..2 {
        for (client, time) in &mut clients {
            assert_eq!(setting(client, "log_min_duration_statement"), *time);
            assert_eq!(client.value("select current_user"), "pg_monitor");
        }
    }
}
