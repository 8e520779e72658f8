//! Primaries that die, hang and come back.

use std::time::Instant;

use pgshoal_tests::{Client, request, wait_until};

use super::bystanders::Bystanders;
use super::{Cluster, PORT};
use crate::console::show;
use crate::support::{INSERT, enqueue, expect_fatal};

/// A commit of a row of `gated` waits for the advisory lock 1.
const GATE: &str = "create table gated (id int); grant all on gated to public;
    create function gate() returns trigger language plpgsql
        as 'begin perform pg_advisory_xact_lock_shared(1); return null; end';
    create constraint trigger gate after insert on gated initially deferred for each row execute function gate()";

/// A client whose COMMIT the first server is running, and the one that holds it up.
fn committing(cluster: &Cluster) -> (Client, Client) {
    let (mut client, mut keeper) = (cluster.connect("shop"), cluster.servers[0].connect());
    keeper.run(GATE);
    keeper.run("select pg_advisory_lock(1)");
    client.run("begin; insert into gated values (1)");
    client.send(&request::query("commit"));
    wait_until("the commit waits", || keeper.value("select count(*) from pg_locks where not granted") == "1");
    (client, keeper)
}

#[test]
fn a_killed_primary_is_followed_by_its_heir_and_gets_no_write_when_it_comes_back() {
    let mut cluster = Cluster::for_writes();
    let mut ledger = cluster.load(0);
    let (mut bystanders, (mut committer, _keeper)) = (Bystanders::gather(&cluster), committing(&cluster));
    cluster.servers[0].kill();
    expect_fatal(&mut committer, "08007");
    cluster.wait_for_host("shop", 0, "health=unreachable");
    bystanders.knock(&cluster);
    cluster.promote(1, &ledger, "promotion after kill -9");
    bystanders.assert_moved_to(&cluster, 1, "08006");
    assert_eq!(committer.read(), None);
    assert_eq!(cluster.connect("shop").value("select count(*) from gated"), "0");

    // Nobody has told it that it is deposed.
    cluster.servers[0].start_again();
    cluster.wait_for_host(
        "shop",
        0,
        "role=primary;used_for=NULL;servers=0;problem=is a primary on timeline 1",
    );
    ledger.wait_for_commits(&cluster.servers[1], Instant::now());
    ledger.audit(&cluster.servers[1], &[&cluster.servers[0]]);

    // Nor is it used once it is the only primary, until the operator says so.
    let mut patient = cluster.connect("shop");
    cluster.servers[1].stop();
    cluster.wait_for_host("shop", 1, "health=unreachable");
    let reason = cluster.reason_for_waiting();
    assert!(
        reason.contains("is a primary on timeline 1, and") && reason.contains("is a standby"),
        "{reason}"
    );
    enqueue(&mut patient, PORT);
    cluster.console.run("reconnect shop");
    assert_eq!(cluster.server_at(&patient.read_reply().value()), 0);
}

#[test]
fn a_frozen_primary_is_left_at_the_promotion_or_else_after_monitor_timeout() {
    let mut cluster = Cluster::for_writes();
    let mut ledger = cluster.load(0);
    let (bystanders, (mut committer, _keeper)) = (Bystanders::gather(&cluster), committing(&cluster));
    cluster.servers[0].freeze();
    cluster.promote(1, &ledger, "promotion beside a frozen primary");
    assert!(expect_fatal(&mut committer, "08007").ends_with("no longer fits target_session_attrs"));
    bystanders.assert_moved_to(&cluster, 1, "08006");

    // It runs what it had been sent, and may now commit without a standby.
    cluster.servers[0].thaw();
    cluster.servers[0].alter_system("synchronous_standby_names", "");
    cluster.wait_for_host("shop", 0, "health=up;used_for=NULL;servers=0;problem=is a primary on timeline 1");
    ledger.wait_for_commits(&cluster.servers[1], Instant::now());
    ledger.audit(&cluster.servers[1], &[&cluster.servers[0]]);

    // Nobody takes over from this one.
    let mut bystanders = Bystanders::gather(&cluster);
    cluster.console.run("set monitor_timeout = '300ms'");
    let changed = Instant::now();
    wait_until("no question is out under the old timeout", || {
        let age = changed.elapsed().as_millis();
        show(&mut cluster.console, "HOSTS")[1]["silent_ms"].parse::<u128>().unwrap() < age
    });
    cluster.servers[1].freeze();
    cluster.wait_for_host(
        "shop",
        1,
        "health=unreachable;problem=is unreachable: no answer within monitor_timeout",
    );
    bystanders.knock(&cluster);
    wait_until("the clients that held its servers are gone", || {
        show(&mut cluster.console, "CHECKOUTS").is_empty()
    });
    cluster.console.run("set monitor_timeout = 100");
    cluster.servers[1].thaw();
    bystanders.assert_moved_to(&cluster, 1, "08006");
}

#[test]
fn two_primaries_on_one_timeline_get_no_write_until_one_has_gone() {
    let mut cluster = Cluster::for_writes();
    let mut patient = cluster.connect("shop");
    cluster.servers[0].stop();
    cluster.servers[1..].iter().for_each(|server| server.promote());
    for server in [1, 2] {
        cluster.wait_for_host("shop", server, "timeline=2;used_for=NULL;problem=is a primary, as is");
    }
    assert!(cluster.reason_for_waiting().contains("no timeline tells which is the newer"));
    cluster.pooler.wait_for_log("no timeline tells which is the newer");
    enqueue(&mut patient, &format!("{INSERT}; {PORT}"));
    assert_eq!(cluster.servers[1].connect().value("select count(*) from items"), "0");
    cluster.servers[1].stop();
    assert_eq!(cluster.server_at(&patient.read_reply().value()), 2);
    assert_eq!(patient.value("select count(*) from items"), "1");
}
