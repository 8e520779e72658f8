//! The console answers for the whole node.

use std::collections::BTreeSet;
use std::time::{SystemTime, UNIX_EPOCH};

use pgshoal_tests::{Client, raise_descriptor_limit, request, wait_until};

use super::{row_where, show, start, sum};
use crate::support::{BACKEND_PID, enqueue};

fn port_of(client: &Client) -> String {
    client.socket().local_addr().unwrap().as_socket().unwrap().port().to_string()
}

#[test]
fn every_workers_clients_servers_and_work_are_counted_once() {
    const CLIENTS: u64 = 600;
    raise_descriptor_limit();
    let (rig, mut admin) = start(|pooler| pooler.set("default_pool_size", 3).set("max_client_conn", 1000));
    let mut clients = rig.connect_many(CLIENTS as usize);
    for sql in ["select 1", "begin", "commit"] {
        clients[..3].iter_mut().for_each(|client| drop(client.run(sql)));
    }
    clients[3..50].iter_mut().for_each(|client| drop(client.run("select 1")));
    let stats = row_where(&mut admin, "STATS", "database", "postgres");
    let counted =
        ["total_xact_count", "total_query_count", "total_client_login_count"].map(|name| &*stats[name]);
    assert_eq!(counted, ["53", "56", "600"]);
    let received =
        50 * request::query("select 1").len() + 3 * ["begin", "commit"].map(request::query).concat().len();
    assert_eq!(stats["total_received"], received.to_string());
    assert_eq!(sum(&mut admin, "WORKERS", "total_xact_count"), 53);

    clients[..3].iter_mut().for_each(|client| drop(client.run("begin")));
    clients[3..23].iter_mut().for_each(|client| enqueue(client, "select 1"));
    let pool = row_where(&mut admin, "POOLS", "database", "postgres");
    assert_eq!(
        ["cl_active", "cl_waiting", "sv_active", "sv_idle"].map(|name| &*pool[name]),
        ["580", "20", "3", "0"]
    );
    for view in ["DATABASES", "USERS"] {
        let row = row_where(&mut admin, view, "name", "postgres");
        assert_eq!([&row["current_client_connections"], &row["current_connections"]], ["600", "3"], "{view}");
    }
    assert_eq!(row_where(&mut admin, "LISTS", "list", "used_clients")["items"], "601");
    let workers = show(&mut admin, "WORKERS");
    assert!(workers.len() == 4 && workers.iter().all(|worker| worker["clients"] != "0"), "{workers:?}");
    let sums =
        ["clients", "clients_waiting", "servers_active"].map(|column| sum(&mut admin, "WORKERS", column));
    assert_eq!(sums, [CLIENTS + 1, 20, 3]);

    let listed = show(&mut admin, "CLIENTS");
    let ports: BTreeSet<_> = clients.iter().chain([&admin]).map(port_of).collect();
    assert_eq!((listed.len(), listed.iter().map(|row| row["port"].clone()).collect()), (ports.len(), ports));
    let in_state = |state| listed.iter().filter(|row| row["state"] == state).count();
    assert_eq!(["active", "waiting", "idle"].map(in_state), [3, 20, 578]);
    assert_eq!(show(&mut admin, "SOCKETS").len(), 604);

    drop(clients);
    wait_until("the clients are gone", || show(&mut admin, "CLIENTS").len() == 1);
    wait_until("they are no longer counted", || {
        sum(&mut admin, "DATABASES", "current_client_connections") == 1
    });
}

#[test]
fn checkouts_say_who_holds_the_pool_with_the_oldest_first() {
    let (mut rig, mut admin) = start(|pooler| pooler.set("default_pool_size", 2));
    let [mut running, mut old, _idle] =
        ["running", "old", "idle"].map(|name| rig.connect_with("application_name", name));
    old.run("begin");
    let pid = old.value(BACKEND_PID);
    // Each worker answers for a moment of its own.
    wait_until("it has aged", || sum(&mut admin, "CHECKOUTS", "held_ms") >= 500);
    rig.block(&mut running);

    let rows = show(&mut admin, "CHECKOUTS");
    let seen: Vec<_> = rows.iter().map(|row| [&*row["application_name"], &row["state"]]).collect();
    assert_eq!(seen, [["old", "idle in transaction"], ["running", "active"]]);
    assert_eq!(
        [&*rows[0]["addr"], &rows[0]["port"], &rows[0]["backend_pid"]],
        ["127.0.0.1", &port_of(&old), &pid]
    );
    assert!(rows[0]["xact_ms"].parse::<u64>().unwrap() >= 400, "{rows:?}");

    let client = row_where(&mut admin, "CLIENTS", "id", &rows[0]["id"]);
    let server = row_where(&mut admin, "SERVERS", "id", &rows[0]["server_id"]);
    assert_eq!(
        [&client["link"], &server["link"], &server["remote_pid"]],
        [&server["ptr"], &client["ptr"], &pid]
    );
    let near_port =
        rig.observer.value(&format!("select client_port from pg_stat_activity where pid = {pid}"));
    assert_eq!([&server["local_port"], &client["local_port"]], [&near_port, &rig.pooler.port().to_string()]);

    let epoch = format!("select extract(epoch from timestamptz '{}')::int8", client["connect_time"]);
    let connected: u64 = rig.observer.value(&epoch).parse().unwrap();
    assert!(
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().abs_diff(connected) < 300,
        "{client:?}"
    );
}
