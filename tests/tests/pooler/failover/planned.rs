//! Switchovers and restarts.

use std::time::Instant;

use pgshoal_tests::wait_until;

use super::bystanders::Bystanders;
use super::{Cluster, PORT};
use crate::support::{INSERT, enqueue, expect_fatal};

#[test]
fn switchovers_and_restarts_keep_every_commit_once_and_every_idle_client() {
    let mut cluster = Cluster::for_writes();
    let mut ledger = cluster.load(0);

    cluster.console.run("pause shop");
    cluster.servers[0].stop();
    cluster.servers[1].promote();
    let resumed = Instant::now();
    cluster.console.run("resume shop");
    cluster.await_service(1, &ledger, resumed, "RESUME");
    assert_eq!(ledger.interruptions(), []);
    let [first, second, third] = &mut cluster.servers;
    first.rejoin(second);
    third.follow(second);
    [&*first, third].into_iter().for_each(|standby| standby.catch_up_with(second));
    cluster.wait_for_host("shop", 0, "role=standby;used_for=NULL;servers=0;problem=is a standby");

    // A fast shutdown sends all WAL to the standbys.
    let mut bystanders = Bystanders::gather(&cluster);
    cluster.servers[1].stop();
    cluster.wait_for_host("shop", 1, "health=unreachable");
    bystanders.knock(&cluster);
    cluster.promote(2, &ledger, "promotion after a shutdown");
    bystanders.assert_moved_to(&cluster, 2, "57P01");
    cluster.wait_for_host("shop", 2, "role=primary;timeline=3;used_for=read-write;problem=NULL");

    for (is_crash, code) in [(false, "57P01"), (true, "08006")] {
        let mut bystanders = Bystanders::gather(&cluster);
        if is_crash {
            cluster.servers[2].crash()
        } else {
            cluster.servers[2].stop()
        }
        cluster.wait_for_host("shop", 2, "health=unreachable");
        bystanders.knock(&cluster);
        let started = Instant::now();
        cluster.servers[2].start_again();
        cluster.await_service(2, &ledger, started, "starting the server");
        bystanders.assert_moved_to(&cluster, 2, code);
    }
    ledger.audit(&cluster.servers[2], &[]);
}

#[test]
fn a_primary_that_is_made_read_only_finishes_its_transactions_and_hands_no_setting_on() {
    let entries = [
        ("shop", "target_session_attrs=read-write"),
        ("own", "target_session_attrs=read-write pool_mode=session"),
    ];
    let mut cluster = Cluster::start(&entries, |ini| ini);
    let [mut holder, mut waiter, mut session] = ["shop", "shop", "own"].map(|name| cluster.connect(name));
    assert_eq!(cluster.server_of(&mut session), 0);
    holder.run("begin");
    holder.run(INSERT);
    cluster.servers[0].alter_system("default_transaction_read_only", "on");
    cluster.wait_for_host("shop", 0, "used_for=NULL;problem=is read-only");
    assert!(expect_fatal(&mut session, "57P01").ends_with("no longer fits target_session_attrs"));
    wait_until("its backend has reloaded", || holder.value("show default_transaction_read_only") == "on");
    holder.run(INSERT);
    holder.run("commit");

    enqueue(&mut waiter, &format!("{INSERT}; {PORT}"));
    cluster.servers[1].promote();
    assert_eq!(cluster.server_at(&waiter.read_reply().value()), 1);
    holder.run(INSERT);
    assert_eq!(holder.parameters()["default_transaction_read_only"], "off");
    assert_eq!(holder.value("select count(*) from items"), "4");
}
