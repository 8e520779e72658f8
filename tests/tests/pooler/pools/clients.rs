use pgshoal_tests::request::{extended, query, sync};
use pgshoal_tests::{Login, wait_until};

use super::{console, start};
use crate::support::{AT_GATE, BACKEND_PID, INSERT, assert_fatal, expect_fatal, superuser};

#[test]
fn a_timeout_closes_its_client_and_leaves_nothing_running_or_committed() {
    let mut rig = start(|pooler| pooler);
    let mut admin = console(&rig);
    rig.close_gate();
    for (key, sql, code, message) in [
        ("query_timeout", format!("{INSERT}; {AT_GATE}"), "57014", "query timeout"),
        ("transaction_timeout", format!("begin; {INSERT}; {AT_GATE}"), "25P04", "transaction timeout"),
        ("idle_transaction_timeout", format!("begin; {INSERT}"), "25P03", "idle transaction timeout"),
        ("client_idle_timeout", "select 1".into(), "57P05", "client_idle_timeout"),
    ] {
        let mut client = rig.connect();
        client.send(&query(&sql));
        match sql.contains(AT_GATE) {
            true => rig.wait_at_gate(1),
            false => assert_eq!(client.read_reply().error(), None),
        }
        admin.run(&format!("set {key} = 0.1"));
        assert_eq!(expect_fatal(&mut client, code), message);
        admin.run(&format!("set {key} = 0"));
        rig.wait_for_backends("state <> 'idle'", 0);
        rig.assert_serves();
    }
    assert_eq!(rig.items(), 0);
}

#[test]
fn a_login_gets_its_notice_and_its_address_in_application_name() {
    let rig = start(|pooler| {
        pooler.set("application_name_add_host", 1).set("login_notify_message", "mind the gap")
    });
    let on_server = "select application_name from pg_stat_activity where pid = pg_backend_pid()";
    for (login, name) in [(superuser(), "app"), (superuser().parameter("application_name", "shop"), "shop")] {
        let (mut client, greeting) = login.attempt(&rig.pooler.address());
        assert!(greeting.tags().ends_with("KNZ"), "{greeting:?}");
        assert_eq!(greeting.tagged(b'N').next().unwrap().diagnostic().message, "mind the gap");
        let address = client.socket().local_addr().unwrap().as_socket().unwrap();
        assert_eq!(client.value(on_server), format!("{name} - {address}"));
        client.run("set application_name = later");
        assert_eq!(client.value(on_server), "later");
    }
    assert_eq!(superuser().connect(&rig.pooler.unix_address()).value(on_server), "app - unix");
}

#[test]
fn disable_pqexec_lets_only_the_extended_protocol_through() {
    for mode in ["transaction", "session"] {
        let mut rig = start(|pooler| pooler.set("disable_pqexec", 1).set("pool_mode", mode));
        for before in ["select 1", "begin"] {
            let mut client = rig.connect();
            client.send(&[extended(before), sync()].concat());
            assert_eq!(client.read_reply().error(), None);
            client.send(&query(&format!("{INSERT}; commit")));
            assert_eq!(expect_fatal(&mut client, "08P01"), "PQexec disallowed (disable_pqexec)");
        }
        assert_eq!(rig.items(), 0);
    }
}

#[test]
fn max_packet_size_bounds_each_message_in_both_directions() {
    let mut rig = start(|pooler| pooler.set("max_packet_size", 200));
    let mut client = rig.connect();
    // A Query has five bytes before its text and one behind.
    client.run(&format!("{INSERT:194}"));
    assert_eq!(client.run("select repeat('x', 150) from generate_series(1, 100)").rows().len(), 100);
    client.send(&query(&format!("{INSERT:195}")));
    assert!(expect_fatal(&mut client, "08P01").contains("max_packet_size"));
    let mut client = rig.connect();
    client.send(&query("select repeat('x', 300)"));
    assert!(expect_fatal(&mut client, "08006").contains("max_packet_size"));
    assert_eq!(rig.items(), 1);
    rig.assert_serves();
}

#[test]
fn errors_statistics_and_long_checkouts_are_logged_when_asked_for() {
    let rig = start(|pooler| {
        let pooler = pooler.set("log_pooler_errors", 0).set("log_disconnections", 0).set("log_stats", 0);
        pooler.set("stats_period", 1).set("log_long_checkout", 0.2)
    });
    let mut admin = console(&rig);
    let offend = |stranger| {
        assert!(Login::new(stranger, "postgres").try_connect(&rig.pooler.address()).is_err());
        let mut client = rig.connect();
        client.send(b"?\0\0\0\x04");
        assert_fatal(&client.read_to_end(), "08P01");
    };
    offend("unheard");
    let mut holder = rig.connect_with("application_name", "report");
    let backend = holder.value(&format!("begin; {BACKEND_PID}"));
    rig.pooler.wait_for_log("(log_long_checkout)");
    wait_until("a period has ended", || {
        holder.run("select 1");
        admin.run("show totals").rows().iter().any(|row| row[0] == "avg_query_count" && row[1] != "0")
    });
    admin.run("set log_pooler_errors = 1");
    rig.pooler.wait_for_log("the new configuration is in force");
    let log = rig.pooler.log();
    assert!(["unheard", "client closed", "stats:"].iter().all(|text| !log.contains(text)), "{log}");
    let long: Vec<_> = log.lines().filter(|line| line.contains("(log_long_checkout)")).collect();
    assert!(
        long.len() == 1 && long[0].contains(&format!("pid={backend}")) && long[0].contains("report"),
        "{long:?}"
    );

    admin.run("set log_stats = 1");
    offend("heard");
    ["heard", "client closed", " xacts/s, "].into_iter().for_each(|text| rig.pooler.wait_for_log(text));
}
