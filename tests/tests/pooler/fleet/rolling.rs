//! A rolling restart behind a balancer that checks `/readyz`.

use std::time::Instant;

use pgshoal_tests::{Client, Signal, Site, wait_until};

use super::load::{Watch, hold};
use super::{Fleet, LIMIT, Wiring, app, one_budget};
use crate::support::Haproxy;
use crate::support::ledger::{LEDGER, Ledger, Outcome};

#[test]
fn each_node_in_turn_hands_back_its_loans_and_breaks_no_transaction() {
    // The deadline never comes: a worker's first client has its turn at once, and the others leave by themselves.
    let mut fleet = Fleet::plan(3, Wiring::Tcp, |ini| {
        one_budget(ini).set("shutdown_delay", "200ms").set("shutdown_timeout", 3600)
    });
    let (probes, mut servers) = ([(); 3].map(|()| Site::reserve()), String::new());
    for (node, probe) in fleet.nodes.iter_mut().zip(&probes) {
        node.edit(|ini| ini.set("metrics_addr", format!("127.0.0.1:{}", probe.port())));
        node.start();
        let check = format!("check port {} inter 50ms fall 1 rise 1", probe.port());
        servers += &format!("server node{} 127.0.0.1:{} {check}\n", node.id, node.port());
    }
    fleet.wait_until_settled();
    fleet.observer.run(LEDGER);
    let options =
        "balance roundrobin\nretries 5\noption redispatch 1\noption httpchk GET /readyz\ntimeout check 1m";
    let (haproxy, watch) =
        (Haproxy::start(&format!("{options}\n{servers}")), Watch::start(&mut fleet, LIMIT));
    let mut borrowers = hold(&fleet.node(1).address(), 10);
    borrowers.iter_mut().for_each(|client| assert_eq!(client.read_reply().status(), Some('T')));
    fleet.node(2).wait_for_row(1, "lent=3");
    let mut ledger = Ledger::start(&app(), &haproxy.site.address(), 40);

    for id in 1..=3 {
        fleet.node(id).signal(Signal::TERM);
        wait_until("its port closes", || Client::try_open(&fleet.node(id).address()).is_err());
        if let Some(mut last) = borrowers.pop() {
            haproxy.process.wait_for_log("code: 503");
            borrowers.drain(..).for_each(|mut client| drop(client.run("commit")));
            fleet.node(2).wait_for_row(1, "state=up,lent=0");
            last.run("commit");
        }
        fleet.node(id).wait_for_clean_exit();
        fleet.node(id % 3 + 1).wait_for_row(id, "state=left,lent=0");
        fleet.node(id).start();
        fleet.wait_until_settled();
        ledger.wait_for_commits(&fleet.postgres, Instant::now());
    }
    assert_eq!(ledger.audit(&fleet.postgres, &[]), 0, "a request that crossed its error has run");
    for outcome in ledger.interruptions() {
        let is_between = |code: Option<&str>| code.is_none_or(|code| code == "57P01");
        assert!(
            matches!(&outcome, Outcome::Interrupted { request: 0, code, .. } if is_between(code.as_deref())),
            "{outcome:?}"
        );
    }
    watch.assert_held(&mut fleet);
}
