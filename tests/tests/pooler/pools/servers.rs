use pgshoal_tests::{Certificate, Postgres, wait_until};

use super::{console, start};
use crate::support::{BACKEND_PID, INSERT, Rig, expect_fatal};

#[test]
fn what_connect_query_sets_is_the_default_for_clients_and_its_error_is_only_logged() {
    let mut rig = start(|pooler| {
        let setup =
            "connect_query='set timezone = ''Asia/Tokyo''; set work_mem = 777; insert into items values (1)'";
        pooler.database("postgres", setup).database("faulty", "dbname=postgres connect_query='select 1/0'")
    });
    let settings = "select current_setting('timezone') || ' ' || current_setting('work_mem')";
    let mut plain = rig.connect();
    let mut particular = rig.connect_with("options", "-c timezone=Europe/Rome");
    assert_eq!(plain.parameters()["TimeZone"], "Asia/Tokyo");
    for _ in 0..2 {
        assert_eq!(plain.value(settings), "Asia/Tokyo 777kB");
        assert_eq!(particular.value(settings), "Europe/Rome 777kB");
    }
    assert_eq!(rig.items(), 1);
    assert_eq!(rig.connect_as("alice", "faulty").value("select 1"), "1");
    rig.pooler.wait_for_log("connect_query failed");
}

#[test]
fn a_server_that_fails_its_check_is_replaced_before_the_client_meets_it() {
    let rig = start(|pooler| {
        pooler.set("server_check_delay", 0).set("server_check_query", "select 1 / (1 - count(*)) from items")
    });
    let mut client = rig.connect();
    let first = client.value(BACKEND_PID);
    assert_eq!(client.value("insert into items values (1) returning pg_backend_pid()"), first);
    assert_ne!(client.value(BACKEND_PID), first);
    console(&rig).run("set server_check_query = '<empty>'");
    assert_eq!(client.value(BACKEND_PID), client.value(BACKEND_PID));
}

#[test]
fn server_fast_close_lets_the_transaction_commit_and_then_ends_the_session() {
    let mut rig = start(|pooler| pooler.set("pool_mode", "session").set("server_fast_close", 1));
    let mut client = rig.connect_in_transaction();
    console(&rig).run("reconnect");
    let backend = client.value("insert into items values (1) returning pg_backend_pid()");
    client.run("commit");
    assert!(expect_fatal(&mut client, "57P01").contains("server_fast_close"));
    rig.wait_until_gone(&backend);
    assert_eq!(rig.items(), 1);
}

#[test]
fn a_host_list_is_used_in_turn_or_in_order_and_a_dead_host_is_passed_over() {
    let mut rig = start(|pooler| pooler);
    let (folder, port) = (rig.postgres.site().dir().display().to_string(), rig.postgres.port());
    let list = format!("dbname=postgres pool_size=4 port={port} host={folder}/absent,localhost,{folder}");
    rig.reconfigure(|pooler| {
        pooler.entry("databases", "turns", &list).entry(
            "databases",
            "order",
            &format!("{list} load_balance_hosts=disable"),
        )
    });
    for (database, expected) in [("turns", ["f", "t", "f", "t"]), ("order", ["f"; 4])] {
        let mut clients = [(); 4].map(|()| rig.connect_as("postgres", database));
        let is_unix =
            clients.each_mut().map(|client| client.value("begin; select inet_server_port() is null"));
        assert_eq!(is_unix, expected);
    }
}

#[test]
fn each_host_of_a_list_must_show_a_certificate_for_its_own_name() {
    let own = Certificate::builder("/CN=localhost").authority().self_signed();
    let mut rig = Rig::on(Postgres::builder().tls(&own).start(), |pooler| pooler);
    let list = format!("host=127.0.0.1,localhost port={}", rig.postgres.port());
    rig.reconfigure(|pooler| {
        let pooler = pooler.set("server_tls_sslmode", "verify-full").entry("databases", "*", &list);
        pooler.set("server_tls_ca_file", own.cert_file().display())
    });
    rig.assert_serves();
    rig.pooler.wait_for_log("could not connect to server 127.0.0.1");
    assert!(rig.pooler.log().contains("TLS handshake failed"));
}

#[test]
fn new_clients_are_told_when_a_primary_comes_back_as_a_standby() {
    let mut rig = start(|pooler| pooler);
    let mut veteran = rig.connect();
    assert_eq!(veteran.parameters()["in_hot_standby"], "off");
    rig.postgres.restart_as_standby();
    rig.pooler.wait_for_log("server disconnected");
    wait_until("a new client is told", || rig.connect().parameters()["in_hot_standby"] == "on");
    assert_eq!(veteran.query(INSERT).error_code(), "25006");
}
