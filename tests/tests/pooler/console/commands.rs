//! What each command does to clients and servers, on four workers.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::mem::MaybeUninit;

use pgshoal_tests::{Client, Login, request, wait_until};

use super::{refusal, row_where, show, start, sum};
use crate::support::{BACKEND_PID, INSERT, Rig, enqueue, expect_fatal, superuser};

/// Sends a command that has to wait, from a console of its own.
fn begin(rig: &Rig, command: &str) -> Client {
    let mut console = rig.connect_as("admin", "pgbouncer");
    enqueue(&mut console, command);
    console
}

/// A listing passes every worker, so an answer that was due before it has been written by its end.
#[track_caller]
fn assert_unanswered(client: &Client, admin: &mut Client) {
    show(admin, "CLIENTS");
    client.socket().set_nonblocking(true).unwrap();
    let peeked = client.socket().peek(&mut [MaybeUninit::uninit()]);
    assert_eq!(peeked.map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
    client.socket().set_nonblocking(false).unwrap();
}

#[track_caller]
fn assert_done(console: &mut Client) {
    let reply = console.read_reply();
    assert_eq!(reply.tags(), "CZ", "{reply:?}");
}

fn id_of(admin: &mut Client, application: &str) -> String {
    row_where(admin, "CLIENTS", "application_name", application)["id"].clone()
}

#[test]
fn pause_returns_once_every_workers_servers_are_closed() {
    let (mut rig, mut admin) = start(|pooler| pooler.set("default_pool_size", 0));
    let mut holders = Vec::new();
    while show(&mut admin, "WORKERS").iter().any(|worker| worker["servers_active"] == "0") {
        holders.push(rig.connect_in_transaction());
    }
    let (mut last, mut waiter) = (holders.pop().unwrap(), rig.connect());
    let mut pausing = begin(&rig, "PAUSE");
    wait_until("the pause begins", || show(&mut admin, "STATE")[1]["value"] == "yes");
    holders.iter_mut().for_each(|holder| drop(holder.run("commit")));
    rig.wait_for_backends("true", 1);
    enqueue(&mut waiter, INSERT);
    assert_unanswered(&pausing, &mut admin);

    last.run(INSERT);
    last.run("commit");
    assert_done(&mut pausing);
    assert_eq!((rig.backends("true"), show(&mut admin, "SERVERS")), (0, vec![]));
    assert_eq!((sum(&mut admin, "POOLS", "cl_waiting"), rig.items()), (1, 1));

    rig.postgres.restart();
    admin.run("RESUME");
    assert_eq!(waiter.read_reply().tags(), "CZ");
    assert_eq!(last.value("select count(*) from items"), "2");
}

#[test]
fn a_pause_that_still_waits_can_be_resumed_or_cancelled() {
    let (rig, mut admin) =
        start(|pooler| pooler.set("default_pool_size", 2).database("other", "dbname=postgres"));
    let _holder = rig.connect_in_transaction();
    for is_cancelled in [false, true] {
        let mut pausing = begin(&rig, "PAUSE postgres");
        assert_eq!(row_where(&mut admin, "DATABASES", "paused", "1")["name"], "postgres");
        rig.connect_as("postgres", "other").run("select 1");
        match is_cancelled {
            true => pausing.cancel(),
            false => drop(admin.run("RESUME postgres")),
        }
        assert_eq!(pausing.read_reply().error_code(), "57014");
        rig.assert_serves();
    }
}

#[test]
fn disable_refuses_new_clients_only() {
    let (rig, mut admin) = start(|pooler| pooler.database("other", "dbname=postgres"));
    let mut client = rig.connect();
    admin.run("DISABLE postgres");
    for _ in 0..8 {
        let error = superuser().try_connect(&rig.pooler.address()).unwrap_err();
        assert_eq!(error.message, "database \"postgres\" is disabled");
    }
    client.run("select 1");
    rig.connect_as("postgres", "other").run("select 1");
    admin.run("ENABLE postgres");
    rig.assert_serves();
}

#[test]
fn reconnect_replaces_servers_at_their_release_and_wait_close_waits_for_that() {
    let (mut rig, mut admin) = start(|pooler| pooler.set("default_pool_size", 2));
    let (mut holder, mut other) = (rig.connect_in_transaction(), rig.connect());
    let (held, idle) = (holder.value(BACKEND_PID), other.value(BACKEND_PID));
    admin.run("RECONNECT");
    assert_ne!(other.value(BACKEND_PID), idle);
    assert_eq!(row_where(&mut admin, "SERVERS", "remote_pid", &held)["close_needed"], "1");

    let mut waiting = begin(&rig, "WAIT_CLOSE postgres");
    assert_eq!(holder.value(BACKEND_PID), held);
    assert_unanswered(&waiting, &mut admin);
    holder.run("commit");
    assert_done(&mut waiting);
    assert_eq!(rig.backends(&format!("pid in ({held}, {idle})")), 0);
}

#[test]
fn kill_drops_a_databases_connections_and_leaves_it_paused() {
    let (mut rig, mut admin) = start(|pooler| pooler.database("other", "dbname=postgres"));
    let (mut clients, mut bystander) = (rig.connect_many(8), rig.connect_as("postgres", "other"));
    let pid = clients[0].value(BACKEND_PID);
    clients[0].run(&format!("begin; {INSERT}"));
    rig.block(&mut clients[0]);
    enqueue(&mut clients[1], INSERT);

    admin.run("KILL postgres");
    clients.iter_mut().for_each(|client| drop(expect_fatal(client, "57P01")));
    rig.wait_until_gone(&pid);
    assert_eq!(bystander.value("select count(*) from items"), "0");

    let mut newcomer = Client::open(&rig.pooler.address());
    newcomer.send(&[superuser().startup_packet(), request::query(INSERT)].concat());
    assert_eq!(row_where(&mut admin, "POOLS", "cl_waiting", "1")["database"], "postgres");
    admin.run("RESUME postgres");
    newcomer.read_reply();
    assert_eq!((newcomer.read_reply().tags().as_str(), rig.items()), ("CZ", 1));

    // RESUME without a name undoes KILL without one, and no more than that.
    admin.run("PAUSE postgres");
    admin.run("KILL");
    expect_fatal(&mut bystander, "57P01");
    assert_eq!(sum(&mut admin, "DATABASES", "paused"), 2);
    admin.run("RESUME");
    rig.connect_as("postgres", "other").run("select 1");
    assert_eq!(row_where(&mut admin, "DATABASES", "paused", "1")["name"], "postgres");
    assert_eq!(refusal(&mut admin, "RESUME"), "pooler is not paused");
}

#[test]
fn one_client_is_cancelled_or_killed_by_its_id() {
    let (mut rig, mut admin) = start(|pooler| pooler);
    let (mut culprit, mut queued) =
        (rig.connect_with("application_name", "culprit"), rig.connect_with("application_name", "queued"));
    let mut others = rig.connect_many(8);
    let (culprit_id, queued_id) = (id_of(&mut admin, "culprit"), id_of(&mut admin, "queued"));
    rig.block(&mut culprit);
    enqueue(&mut queued, INSERT);
    for (id, client) in [(&queued_id, &mut queued), (&culprit_id, &mut culprit)] {
        admin.run(&format!("CANCEL_CLIENT {id}"));
        assert_eq!(client.read_reply().error_code(), "57014");
    }

    culprit.run(&format!("begin; {INSERT}"));
    let server_id = show(&mut admin, "SERVERS")[0]["id"].clone();
    assert_eq!(refusal(&mut admin, &format!("KILL_CLIENT {server_id}")), "client not found");
    admin.run(&format!("KILL_CLIENT {culprit_id}"));
    expect_fatal(&mut culprit, "57P01");
    others.iter_mut().for_each(|other| assert_eq!(other.value("select count(*) from items"), "0"));

    // A script that is late must not hit whoever came next.
    drop(culprit);
    let _newcomers = rig.connect_many(8);
    let ids: BTreeSet<_> = show(&mut admin, "CLIENTS").into_iter().map(|row| row["id"].clone()).collect();
    assert_eq!(ids.len(), 18);
    for command in ["KILL_CLIENT", "CANCEL_CLIENT"] {
        assert_eq!(refusal(&mut admin, &format!("{command} {culprit_id}")), "client not found");
    }
}

#[test]
fn each_form_of_shutdown_waits_for_what_it_names() {
    let (mut rig, mut admin) = start(|pooler| pooler);
    let (mut holder, mut idle) = (rig.connect_in_transaction(), rig.connect());
    admin.run("SHUTDOWN WAIT_FOR_CLIENTS");
    wait_until("the TCP listeners close", || Client::try_open(&rig.pooler.address()).is_err());
    assert!(Login::new("postgres", "postgres").try_connect(&rig.pooler.unix_address()).is_err());
    let mut late = super::at_console("admin").connect(&rig.pooler.unix_address());
    holder.run("commit");
    idle.run("select 1");
    holder.run("begin");

    late.run("SHUTDOWN WAIT_FOR_SERVERS");
    expect_fatal(&mut idle, "57P01");
    holder.run(&format!("{INSERT}; commit"));
    assert_eq!((rig.pooler.wait_for_exit().code(), rig.items()), (Some(0), 1));

    rig.reconfigure(super::with_console);
    let _holder = rig.connect_in_transaction();
    let mut admin = rig.connect_as("admin", "pgbouncer");
    admin.send(&request::query("SHUTDOWN"));
    assert_eq!(admin.read_to_end().error(), None);
    assert_eq!(rig.pooler.wait_for_exit().code(), Some(0));
}
