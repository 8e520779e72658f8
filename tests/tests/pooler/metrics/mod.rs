//! `metrics_addr`: its values against what the clients did, on several workers.

pub(crate) mod endpoint;
mod names;

use std::io::Read;
use std::process::Command;

use pgshoal_tests::request::{cancel_request, parse, query, run_statement, sync};
use pgshoal_tests::{Client, Login, Pooler, Postgres, Signal, pgshoal_binary, wait_until};

pub(crate) use self::endpoint::Endpoint;
use self::endpoint::start;
use crate::support::{enqueue, refusal_to_start};

const POOL: &str = "database=postgres,user=postgres";

#[test]
fn counters_and_histograms_add_up_over_all_workers() {
    let (rig, endpoint) = start(|pooler| pooler.set("default_pool_size", 2));
    let mut clients: Vec<_> =
        (0..8).map(|_| Login::new("postgres", "postgres").connect(&rig.pooler.unix_address())).collect();
    let before = endpoint.scrape();
    let statements = ["begin", "select repeat('x', 1000)", "commit"];
    for client in &mut clients {
        statements.iter().for_each(|sql| drop(client.run(sql)));
    }
    let after = endpoint.scrape();
    let growth = |name: &str| after.sum(name, "database=postgres") - before.sum(name, "database=postgres");
    assert_eq!(growth("pgshoal_wait_duration_seconds_count"), 8.);
    assert_eq!(growth("pgshoal_transaction_duration_seconds_count"), 8.);
    assert_eq!(growth("pgshoal_query_duration_seconds_count"), 24.);
    let request_bytes: usize = statements.iter().map(|sql| query(sql).len()).sum();
    assert_eq!(growth("pgshoal_received_bytes_total"), 8. * request_bytes as f64);
    assert!((8000. ..10_000.).contains(&growth("pgshoal_sent_bytes_total")));
    assert_eq!(after.sum("pgshoal_logins_total", ""), 8.);
    assert_eq!((after.sum("pgshoal_clients", ""), after.sum("pgshoal_workers", "")), (8., 4.));
    // Clients of the Unix socket are dealt out in turn.
    for worker in (0..4).map(|worker| format!("worker={worker}")) {
        assert_eq!(after.sum("pgshoal_worker_clients", &worker), 2.);
        assert_eq!(after.sum("pgshoal_worker_transactions_total", &worker), 2.);
    }
    assert_eq!(after.sum("pgshoal_errors_total", ""), 0.);

    clients[0].send(&[parse("s", "select pg_sleep(0.11)"), run_statement("s", &[]), sync()].concat());
    assert_eq!(clients[0].read_reply().error(), None);
    let last = endpoint.scrape();
    let growth = |name: &str, labels| last.sum(name, labels) - after.sum(name, labels);
    assert_eq!(growth("pgshoal_query_duration_seconds_bucket", "le=0.1"), 0.);
    assert_eq!(growth("pgshoal_query_duration_seconds_bucket", "le=120"), 1.);
    assert!((0.11..120.).contains(&growth("pgshoal_transaction_duration_seconds_sum", "")));
    assert_eq!((growth("pgshoal_client_parses_total", ""), growth("pgshoal_binds_total", "")), (1., 1.));
}

#[test]
fn gauges_show_a_full_pool_and_its_queue() {
    let (rig, endpoint) = start(|pooler| {
        let pooler = pooler.set("default_pool_size", 3).set("max_client_conn", 50);
        pooler.set("max_db_connections", 2).set("max_user_client_connections", 9)
    });
    let mut waiters = rig.connect_many(5);
    let _holders = [rig.connect_in_transaction(), rig.connect_in_transaction()];
    waiters.iter_mut().for_each(|client| enqueue(client, "select 1"));
    let waiting = format!("{POOL},state=waiting");
    let scrape = endpoint.wait_for("pgshoal_pool_clients", &waiting, 5.);
    for (name, labels, expected) in [
        ("pgshoal_pool_clients", "state=active", 2.),
        ("pgshoal_pool_servers", "state=active", 2.),
        ("pgshoal_pool_servers", POOL, 2.),
        ("pgshoal_worker_servers", "", 2.),
        ("pgshoal_pool_max_servers", POOL, 3.),
        ("pgshoal_pool_info", "mode=transaction", 1.),
        ("pgshoal_limit_connections", "setting=max_db_connections,name=postgres", 2.),
        ("pgshoal_limit_max_connections", "setting=max_db_connections,name=postgres", 2.),
        ("pgshoal_limit_connections", "setting=max_user_client_connections,name=postgres", 7.),
        ("pgshoal_limit_max_connections", "setting=max_user_client_connections,name=postgres", 9.),
        ("pgshoal_clients", "", 7.),
        ("pgshoal_max_clients", "", 50.),
    ] {
        assert_eq!(scrape.sum(name, labels), expected, "{name} {labels}");
    }
    let later = endpoint.scrape();
    for name in ["pgshoal_pool_oldest_wait_seconds", "pgshoal_pool_oldest_checkout_seconds"] {
        assert!(later.sum(name, POOL) > scrape.sum(name, POOL), "{name}");
    }
}

#[test]
fn errors_count_by_cause_and_cancels_by_outcome() {
    let (mut rig, endpoint) =
        start(|pooler| pooler.without("databases", "*").database("postgres", "").set("max_client_conn", 2));
    let address = rig.pooler.address();
    let refuse = |user, database| assert!(Login::new(user, database).try_connect(&address).is_err());
    refuse("stranger", "postgres");
    refuse("postgres", "nowhere");
    let (mut running, mut queued) = (rig.connect(), rig.connect());
    refuse("postgres", "postgres");

    running.cancel();
    let mut stranger = Client::open(&address);
    stranger.send(&cancel_request(&[1; 8]));
    stranger.read_to_end();
    rig.block(&mut running);
    enqueue(&mut queued, "select 1");
    for client in [&mut queued, &mut running] {
        client.cancel();
        assert_eq!(client.read_reply().error_code(), "57014");
    }

    let scrape = endpoint.scrape();
    for cause in ["login", "no_such_database", "client_limit"] {
        assert_eq!(scrape.sum("pgshoal_errors_total", &format!("cause={cause}")), 1., "{cause}");
    }
    for outcome in ["idle", "unknown_key", "dequeued", "delivered"] {
        assert_eq!(scrape.sum("pgshoal_cancels_total", &format!("outcome={outcome}")), 1., "{outcome}");
    }
    assert_eq!((scrape.sum("pgshoal_errors_total", ""), scrape.sum("pgshoal_cancels_total", "")), (3., 4.));
}

#[test]
fn a_name_that_a_client_chose_stays_one_label() {
    let (rig, endpoint) = start(|pooler| pooler.database("*", "dbname=postgres"));
    let name = "é\\\"} 1\nup 1";
    rig.connect_as("postgres", name).run("select 1");
    assert_eq!(
        endpoint.scrape().sum("pgshoal_query_duration_seconds_count", &format!("database={name}")),
        1.
    );
}

#[test]
fn reloads_pauses_and_a_shutdown_show() {
    let (mut rig, endpoint) = start(|pooler| pooler);
    let mut client = rig.connect();
    client.run("select 1");
    rig.pooler.signal(Signal::HUP);
    let scrape = endpoint.wait_for("pgshoal_reloads_total", "outcome=succeeded", 1.);
    assert_eq!(scrape.sum("pgshoal_last_reload_successful", ""), 1.);
    rig.pooler.site().write("pgbouncer.ini", "[pgbouncer]\npool_mode = sometimes\n");
    rig.pooler.signal(Signal::HUP);
    let scrape = endpoint.wait_for("pgshoal_reloads_total", "outcome=failed", 1.);
    assert_eq!(scrape.sum("pgshoal_last_reload_successful", ""), 0.);

    for (signal, paused) in [(Signal::USR1, 1.), (Signal::USR2, 0.)] {
        rig.pooler.signal(signal);
        endpoint.wait_for("pgshoal_paused", "", paused);
        assert_eq!(endpoint.get("/readyz").0, 200);
    }

    // Three of the four workers have no client, and so nothing to wait for.
    rig.pooler.signal(Signal::TERM);
    wait_until("it is no longer ready", || endpoint.get("/readyz").0 == 503);
    assert_eq!(endpoint.get("/healthz"), (200, "ok\n".into()));
    let scrape = endpoint.scrape();
    assert_eq!(scrape.sum("pgshoal_shutting_down", ""), 1.);
    assert_eq!(scrape.sum("pgshoal_worker_transactions_total", ""), 1.);
    client.terminate();
    assert_eq!(rig.pooler.wait_for_exit().code(), Some(0));
}

#[test]
fn idle_connections_give_way_to_a_probe() {
    let (rig, endpoint) = start(|pooler| pooler);
    let mut idle: Vec<_> = (0..100).map(|_| endpoint.connect()).collect();
    assert_eq!(endpoint.get("/healthz").0, 200);
    rig.assert_serves();
    // With the probe's, 64 were open.
    for connection in &mut idle[..100 - 63] {
        connection.set_nonblocking(true).unwrap();
        assert_eq!(connection.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn an_address_that_cannot_be_had_stops_the_start() {
    let postgres = Postgres::start();
    for address in [format!("127.0.0.1:{}", postgres.port()), "127.0.0.1".into()] {
        let builder = Pooler::builder(&postgres).set("metrics_addr", address);
        let log = refusal_to_start(Command::new(pgshoal_binary()).arg(builder.write()));
        assert!(log.contains("metrics_addr"), "{log}");
    }
}
