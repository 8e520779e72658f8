//! Replication clients, each with a walsender of its own.

use std::fs;
use std::process::Command;

use pgshoal_tests::request::*;
use pgshoal_tests::{Client, Login, PoolerBuilder, Postgres, Process, wait_until};

use crate::support::{BACKEND_PID, Fault, Rig, assert_fatal, enqueue, sockets, superuser};

const MODES: [&str; 3] = ["session", "transaction", "statement"];

fn logical() -> Login {
    superuser().parameter("replication", "database")
}

fn physical(user: &str) -> Login {
    Login::new(user, "replication").parameter("replication", "true")
}

#[track_caller]
fn wait_for_walsenders(rig: &mut Rig, count: usize) {
    let sql = "select count(*) from pg_stat_activity where backend_type = 'walsender'";
    wait_until(&format!("{count} walsenders"), || rig.observer.value(sql) == count.to_string());
}

fn begin_login(rig: &Rig, login: &Login) -> Client {
    let mut client = Client::open(&rig.pooler.address());
    client.send(&login.startup_packet());
    sockets::wait_until_received(&client);
    client
}

fn in_every_mode(test: impl Fn(&mut Rig, &str)) {
    let mut rig = Rig::on(Postgres::builder().set("wal_level", "logical").start(), |pooler| pooler);
    for mode in MODES {
        rig.reconfigure(|pooler| pooler.set("pool_mode", mode).set("default_pool_size", 2));
        test(&mut rig, mode);
        wait_for_walsenders(&mut rig, 0);
    }
}

/// Starts one of PostgreSQL's programs against the pooler, in the pooler's folder.
fn spawn(rig: &Rig, program: &str, arguments: &str) -> Process {
    let (mut command, dir) = (Command::new(rig.postgres.bin(program)), rig.pooler.site().dir());
    command.args(["-h", "127.0.0.1", "-p", &rig.pooler.port().to_string(), "-U", "postgres"]);
    Process::spawn(command.args(arguments.split(' ')).current_dir(dir), &dir.join(format!("{program}.log")))
}

#[track_caller]
fn expect_success(mut process: Process) {
    assert!(process.wait_for_exit().success(), "{}", process.log());
}

#[test]
fn a_walsender_has_the_startup_parameters_of_its_client_and_ends_with_it() {
    in_every_mode(|rig, _| {
        for login in [physical("postgres"), logical()] {
            let login =
                login.parameter("application_name", "standby").parameter("options", "-c work_mem=7MB");
            let [direct, pooled] = [rig.postgres.address(), rig.pooler.address()].map(|address| {
                let mut client = login.connect(&address);
                let system = client.run("IDENTIFY_SYSTEM").rows().remove(0);
                let (work_mem, mistake) = (client.value("SHOW work_mem"), client.query("NONSENSE").error());
                let mut parameters = client.parameters().clone();
                parameters.retain(|name, _| !name.starts_with("pgbouncer."));
                (parameters, system[0].clone(), system[3].clone(), work_mem, mistake)
            });
            assert_eq!((direct.0["application_name"].as_str(), direct.3.as_str()), ("standby", "7MB"));
            assert_eq!(pooled, direct);
            wait_for_walsenders(rig, 0);
        }
    });
}

#[test]
fn a_replication_client_keeps_its_session_and_nobody_inherits_it() {
    in_every_mode(|rig, _| {
        let mut client = logical().connect(&rig.pooler.address());
        wait_for_walsenders(rig, 1);
        let backend = client.value(BACKEND_PID);
        client.run("create temp table mine ()");
        assert_eq!(client.run("begin").status(), Some('T'));
        client.run("commit");
        assert_ne!(rig.connect().value(BACKEND_PID), backend);
        client.run("table mine");
        client.terminate();
        assert_ne!(logical().connect(&rig.pooler.address()).value(BACKEND_PID), backend);
    });
}

#[test]
fn a_walsender_gets_no_statement_of_the_poolers() {
    let (mut rig, proxy) = Rig::proxied(|pooler| pooler.set("server_reset_query_always", 1));
    physical("postgres").parameter("TimeZone", "CET").connect(&rig.pooler.address()).terminate();
    wait_for_walsenders(&mut rig, 0);
    assert_eq!(proxy.bytes_to_server(), terminate().len());
}

#[test]
fn a_replication_client_can_cancel() {
    let mut rig = Rig::pool_of_one();
    let mut client = logical().connect(&rig.pooler.address());
    rig.close_gate();
    client.send(&query(crate::support::AT_GATE));
    wait_until("it blocks", || rig.observer.value("select count(*) from pg_locks where not granted") == "1");
    client.cancel();
    assert_eq!(client.read_reply().error_code(), "57014");
}

#[test]
fn a_replication_client_counts_against_every_limit_and_takes_the_slot_of_an_idle_server() {
    for limit in ["default_pool_size", "max_db_connections", "max_user_connections"] {
        let configure = |pooler: PoolerBuilder| pooler.set("default_pool_size", 0).set(limit, 1);
        let mut rig = Rig::start(configure);
        let mut ordinary = rig.connect_in_transaction();
        let backend = ordinary.value(BACKEND_PID);
        let mut replica = begin_login(&rig, &logical());
        assert_eq!(ordinary.value("select count(*) from pg_stat_replication"), "0");
        ordinary.run("commit");
        assert_eq!(replica.read_reply().status(), Some('I'));
        assert_eq!(rig.backends(&format!("pid = {backend}")), 0, "{limit}");

        enqueue(&mut ordinary, "select count(*) from pg_stat_replication");
        replica.run("IDENTIFY_SYSTEM");
        assert_eq!(rig.backends("true"), 0, "{limit}");
        replica.terminate();
        assert_eq!(ordinary.read_reply().value(), "0");
    }
}

#[test]
fn a_refused_replication_login_has_its_true_code_and_fails_nobody_else() {
    let postgres = Postgres::builder().set("max_wal_senders", 1).start();
    let mut rig = Rig::on(postgres, |pooler| pooler.user("app", ""));
    rig.observer.run("create role app login");
    let mut holder = rig.connect_as("app", "postgres");
    holder.run("begin");
    let mut waiter = rig.connect_as("app", "postgres");
    let mut replica = begin_login(&rig, &Login::new("app", "postgres").parameter("replication", "database"));
    enqueue(&mut waiter, "select 1");
    holder.run("commit");
    assert_fatal(&replica.read_to_end(), "42501");
    assert_eq!(waiter.read_reply().value(), "1");

    rig.reconfigure(|pooler| pooler.set("default_pool_size", 2));
    wait_for_walsenders(&mut rig, 0);
    let mut first = physical("postgres").connect(&rig.pooler.address());
    let refusal = physical("postgres").attempt(&rig.pooler.address()).1;
    assert!(assert_fatal(&refusal, "53300").contains("max_wal_senders"));
    first.run("IDENTIFY_SYSTEM");
}

#[test]
fn a_walsender_whose_client_left_during_the_login_is_closed() {
    let (mut rig, proxy) = Rig::proxied(|pooler| pooler);
    proxy.set_fault(Fault::HoldLogin);
    let client = begin_login(&rig, &logical());
    proxy.wait_until_holding();
    sockets::hang_up(client);
    proxy.set_fault(Fault::None);
    proxy.release();
    rig.pooler.wait_for_log("its one client has left");
    wait_for_walsenders(&mut rig, 0);
}

#[test]
fn a_physical_client_is_routed_by_the_database_that_it_names() {
    let rig = Rig::start(|pooler| pooler.without("databases", "*").database("postgres", ""));
    assert_fatal(&physical("postgres").attempt(&rig.pooler.address()).1, "3D000");
    for database in ["postgres", ""] {
        let login = Login::new("postgres", database).parameter("replication", "on");
        assert_eq!(login.connect(&rig.pooler.address()).run("IDENTIFY_SYSTEM").rows()[0][3], "NULL");
    }
    assert_eq!(rig.connect_with("replication", "false").value("select 1"), "1");
}

#[test]
fn pg_basebackup_streams_a_backup_that_verifies() {
    in_every_mode(|rig, _| {
        expect_success(spawn(rig, "pg_basebackup", "-D backup -X stream --checkpoint=fast --no-sync"));
        let backup = rig.pooler.site().dir().join("backup");
        let verdict = Command::new(rig.postgres.bin("pg_verifybackup")).arg(backup).output().unwrap();
        assert!(verdict.status.success(), "{verdict:?}");
    });
}

#[test]
fn pg_receivewal_streams_and_reports_its_progress() {
    in_every_mode(|rig, mode| {
        let dir = rig.pooler.site().dir().join("wal");
        fs::create_dir(&dir).unwrap();
        let mut receiver = spawn(rig, "pg_receivewal", "-D wal --synchronous --no-loop");
        wait_for_walsenders(rig, 1);
        let streaming = "select count(*) from pg_stat_replication where state = 'streaming'";
        wait_until("it streams", || rig.observer.value(streaming) == "1");
        let marker = format!("written in {mode} mode");
        let position =
            rig.observer.value(&format!("select pg_logical_emit_message(true, 'test', '{marker}')"));
        let flushed = format!("select flush_lsn >= '{position}' from pg_stat_replication");
        wait_until("it confirms", || rig.observer.value(&flushed) == "t");
        let mut segments = fs::read_dir(dir).unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap());
        assert!(segments.any(|bytes| String::from_utf8_lossy(&bytes).contains(&marker)));
        receiver.signal(pgshoal_tests::Signal::INT);
        expect_success(receiver);
    });
}

#[test]
fn pg_recvlogical_makes_a_slot_streams_from_it_and_drops_it() {
    in_every_mode(|rig, mode| {
        let run = |rig: &Rig, action: &str| {
            expect_success(spawn(rig, "pg_recvlogical", &format!("-d postgres -S slot {action}")));
        };
        run(rig, "--create-slot -P pgoutput");
        rig.observer.run(&format!("select pg_logical_emit_message(true, 'test', 'written in {mode} mode')"));
        let end = rig.observer.value("select pg_current_wal_lsn()");
        let options = "-o proto_version=1 -o publication_names=none -o messages=on";
        run(rig, &format!("--start --no-loop -f changes --endpos {end} {options}"));
        let changes = fs::read(rig.pooler.site().dir().join("changes")).unwrap();
        assert!(String::from_utf8_lossy(&changes).contains(&format!("written in {mode} mode")));
        wait_for_walsenders(rig, 0);
        run(rig, "--drop-slot");
    });
}
