//! A failover right behind a hand-over.

use std::process::Command;
use std::time::Instant;

use pgshoal_tests::{Process, pgshoal_binary};

use super::bystanders::Bystanders;
use super::{Cluster, console_of};
use crate::support::INSERT;

#[test]
fn a_new_process_follows_the_primary_with_the_connections_of_the_old_one() {
    let mut cluster = Cluster::for_writes();
    let mut ledger = cluster.load(0);
    let mut bystanders = Bystanders::gather(&cluster);
    let mut reader = cluster.connect("shop");
    reader.run("set default_transaction_read_only = on");
    let site = cluster.pooler.site();
    let mut command = Command::new(pgshoal_binary());
    command.arg("-R").arg(site.dir().join("pgbouncer.ini"));
    let _successor = crate::upgrade::ready(Process::spawn(&mut command, &site.dir().join("log1")));
    cluster.console = console_of(&cluster.pooler);
    ledger.wait_for_commits(&cluster.servers[0], Instant::now());
    assert_eq!(ledger.interruptions(), []);

    // The open transaction is still with the old process, and the pin and the listener are with the new.
    cluster.servers[0].freeze();
    cluster.promote(1, &ledger, "promotion beside a frozen primary, after -R,");
    bystanders.knock(&cluster);
    bystanders.assert_moved_to(&cluster, 1, "08006");
    assert!(cluster.pooler.wait_for_exit().success());
    ledger.audit(&cluster.servers[1], &[]);

    // What a client has set for itself is not taken for the doing of a primary that turns read-only.
    cluster.servers[1].alter_system("default_transaction_read_only", "on");
    cluster.wait_for_host("shop", 1, "problem=is read-only");
    cluster.servers[1].alter_system("default_transaction_read_only", "off");
    assert_eq!(reader.query(INSERT).error_code(), "25006");
}
