//! Reads on standbys, by database name and by port.

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, Instant};

use pgshoal_tests::{Client, Login, Site, wait_until};

use super::{Cluster, PORT};
use crate::metrics::Endpoint;
use crate::support::{INSERT, enqueue};

/// How many of these transactions each server has, while all are open.
fn spread(cluster: &Cluster, clients: &mut [Client]) -> [usize; 3] {
    let mut counts = [0; 3];
    clients
        .iter_mut()
        .for_each(|client| counts[cluster.server_at(&client.value(&format!("begin; {PORT}")))] += 1);
    clients.iter_mut().for_each(|client| drop(client.run("commit")));
    counts
}

/// For a standby that replays no more. A slow machine can have one dropped for a moment, but this is for good.
#[track_caller]
fn leave_behind(cluster: &mut Cluster, standby: usize) {
    cluster.connect("shop").run(INSERT);
    std::thread::sleep(Duration::from_millis(800));
    cluster.wait_for_host("reads", standby, "health=up;used_for=NULL;servers=0");
}

#[track_caller]
fn pause_replay(standby: &mut Client) {
    standby.run("select pg_wal_replay_pause()");
    wait_until("replay has paused", || standby.value("select pg_get_wal_replay_pause_state()") == "paused");
}

#[test]
fn a_standby_is_dropped_while_it_lags_and_an_idle_primary_is_no_lag() {
    let entries = [
        ("shop", "target_session_attrs=primary"),
        ("reads", "target_session_attrs=standby max_replica_lag=0.5 pool_size=4"),
        ("either", "target_session_attrs=prefer-standby max_replica_lag=0.5"),
    ];
    let endpoint = Endpoint::reserve();
    let mut cluster = Cluster::start(&entries, |ini| endpoint.insert(ini).set("monitor_interval", "100ms"));
    let mut ledger = cluster.load(0);
    let (mut readers, mut either) = ([(); 4].map(|()| cluster.connect("reads")), cluster.connect("either"));
    wait_until("the standbys share the work", || spread(&cluster, &mut readers) == [0, 2, 2]);

    let mut replayers = [1, 2].map(|standby| cluster.servers[standby].connect());
    pause_replay(&mut replayers[1]);
    leave_behind(&mut cluster, 2);
    let scrape = endpoint.wait_for("pgshoal_fit_hosts", "database=reads,target=standby", 1.0);
    let third = format!("database=reads,host=127.0.0.1:{}", cluster.servers[2].port());
    assert_eq!(scrape.sum("pgshoal_host_info", &format!("{third},role=standby,state=behind")), 1.0);
    wait_until("its lag shows", || endpoint.scrape().sum("pgshoal_host_lag_seconds", &third) > 0.5);
    assert_eq!(spread(&cluster, &mut readers), [0, 4, 0]);

    pause_replay(&mut replayers[0]);
    leave_behind(&mut cluster, 1);
    wait_until("the primary stands in", || cluster.server_of(&mut either) == 0);
    enqueue(&mut readers[0], PORT);
    replayers[1].run("select pg_wal_replay_resume()");
    assert_eq!(cluster.server_at(&readers[0].read_reply().value()), 2);
    replayers[0].run("select pg_wal_replay_resume()");
    wait_until("both have their share again", || spread(&cluster, &mut readers) == [0, 2, 2]);
    wait_until("the primary is spared", || cluster.server_of(&mut either) != 0);
    ledger.wait_for_commits(&cluster.servers[0], Instant::now());
    assert_eq!(ledger.interruptions(), []);
    ledger.audit(&cluster.servers[0], &[]);

    // The age of the last commit, by which lag is often judged, passes the limit.
    cluster.servers[0].connect().run("select pg_switch_wal()");
    let is_old = "select now() - pg_last_xact_replay_timestamp() > '1s'";
    wait_until("the last commit is old", || replayers.iter_mut().all(|standby| standby.value(is_old) == "t"));
    for standby in [1, 2] {
        cluster.wait_for_host("reads", standby, "lag_ms=0;used_for=standby;problem=NULL");
    }

    // It has replayed all that it has received, and believes itself current.
    cluster.servers[2].alter_system("primary_conninfo", "");
    wait_until("it is cut off", || replayers[1].value("select count(*) from pg_stat_wal_receiver") == "0");
    leave_behind(&mut cluster, 2);
    assert_eq!(spread(&cluster, &mut readers), [0, 4, 0]);

    cluster.servers[0].stop();
    let unknown = "health=up;lag_ms=NULL;used_for=NULL;problem=has an unknown lag: no primary is in sight";
    cluster.wait_for_host("reads", 1, unknown);
}

#[test]
fn ports_lead_to_reads_and_writes_under_one_limit_and_follow_a_promotion() {
    let further = Site::reserve();
    let entries = [
        ("shop", "target_session_attrs=read-write pool_size=4"),
        (
            "stated",
            "target_session_attrs=standby max_replica_lag=5 \
             replica_lag_query='select seconds from lags where name = current_setting(''cluster_name'')'",
        ),
    ];
    let mut cluster = Cluster::start(&entries, |ini| {
        let ini = ini.entry("ports", &further.port().to_string(), "target_session_attrs=standby");
        ini.set("monitor_interval", "100ms").set("workers", 1)
    });
    let mut writer = cluster.connect("shop");
    let mut readers = [(); 4].map(|()| Login::new("app", "shop").connect(&further.address()));
    assert_eq!([&writer, &readers[0]].map(|client| &client.parameters()["in_hot_standby"]), ["off", "on"]);
    writer.run(INSERT);
    assert_eq!(readers[0].query(INSERT).error_code(), "25006");
    wait_until("the standbys share the work", || spread(&cluster, &mut readers) == [0, 2, 2]);

    cluster.wait_for_host("shop", 0, "used_for=read-write;problem=NULL");
    cluster.wait_for_host("shop", 1, "used_for=standby;problem=NULL");

    // Equals take turns, and one that has a transaction open is spared.
    let turns: BTreeSet<_> = (0..2).map(|_| cluster.server_of(&mut readers[0])).collect();
    assert_eq!(turns, [1, 2].into());
    readers[1].run("begin");
    let busy = cluster.server_of(&mut readers[1]);
    assert!((0..8).all(|_| cluster.server_of(&mut readers[0]) == 3 - busy));
    readers[1].run("commit");

    readers.iter_mut().for_each(|reader| drop(reader.run("begin")));
    enqueue(&mut writer, PORT);
    wait_until("the writer waits", || {
        crate::console::show(&mut cluster.console, "CLIENTS").iter().any(|row| row["state"] == "waiting")
    });
    cluster.wait_for_host("shop", 0, "servers=0");
    readers.iter_mut().for_each(|reader| drop(reader.run("commit")));
    assert_eq!(cluster.server_at(&writer.read_reply().value()), 0);

    let mut stated = Client::open(&cluster.pooler.address());
    stated.send(&Login::new("app", "stated").startup_packet());
    cluster.wait_for_host("stated", 1, "lag_ms=NULL;problem=has an unknown lag: replica_lag_query");
    cluster.servers[0].connect().run(
        "create table lags as values ('heir', 7.5), ('third', 1.25); grant select on lags to watcher;
         alter table lags rename column1 to name; alter table lags rename column2 to seconds",
    );
    cluster.wait_for_host("stated", 1, "lag_ms=7500;used_for=NULL;problem=is 7.500 s behind");
    cluster.wait_for_host("stated", 2, "lag_ms=1250;used_for=standby");
    assert_eq!(stated.read_reply().status(), Some('I'));
    assert_eq!(cluster.server_of(&mut stated), 2);

    // A standby is taken out of the list, with no error, and put back.
    let path = cluster.pooler.site().dir().join("pgbouncer.ini");
    let (whole, third) = (fs::read_to_string(&path).unwrap(), format!(",{} ", cluster.servers[2].port()));
    fs::write(&path, whole.replace(",127.0.0.1 ", " ").replace(&third, " ")).unwrap();
    ["reload", "wait_close"].into_iter().for_each(|command| drop(cluster.console.run(command)));
    let others = "select count(*) from pg_stat_activity where usename = 'app'";
    assert_eq!(cluster.servers[2].connect().value(others), "0");
    assert_eq!(spread(&cluster, &mut readers), [0, 4, 0]);
    fs::write(&path, whole).unwrap();
    cluster.console.run("reload");

    cluster.servers[0].stop();
    cluster.servers[1].promote();
    cluster.wait_for_host("shop", 1, "role=primary;used_for=read-write");
    assert_eq!(cluster.server_of(&mut writer), 1);
    assert_eq!(spread(&cluster, &mut readers), [0, 0, 4]);
}
