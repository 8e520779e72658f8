//! The main job, driven by PostgreSQL's own programs.

use std::process::Command;

use pgshoal_tests::request::query;
use pgshoal_tests::{Client, Login, Postgres, Process};

use crate::support::{AT_GATE, Rig, enqueue};

const PASSWORD: &str = "secret";
const POOL_SIZE: usize = 20;

/// SCRAM on both sides, with pgbench's tables loaded through the pooler.
fn rig(pool_mode: &str) -> Rig {
    let postgres = Postgres::builder().hba("host all app all scram-sha-256").start();
    let mut rig = Rig::on(postgres, |pooler| {
        let pooler =
            pooler.set("auth_type", "scram-sha-256").user("app", PASSWORD).set("pool_mode", pool_mode);
        pooler.set("default_pool_size", POOL_SIZE).set("max_client_conn", 300)
    });
    rig.observer.run(&format!("create role app login password '{PASSWORD}' connection limit {POOL_SIZE}"));
    rig.observer.run("grant create on schema public to app");
    finish(pgbench(&rig, "--initialize --quiet"));
    assert_eq!(rig.observer.value("select count(*) from pgbench_accounts"), "100000");
    rig
}

fn pgbench(rig: &Rig, arguments: &str) -> Process {
    let mut command = Command::new(rig.postgres.bin("pgbench"));
    command.args(arguments.split(' ')).env("PGPASSWORD", PASSWORD);
    command.arg(format!("host=127.0.0.1 port={} user=app dbname=postgres sslmode=prefer", rig.pooler.port()));
    Process::spawn(&mut command, &rig.pooler.site().dir().join("pgbench.log"))
}

#[track_caller]
fn finish(mut pgbench: Process) {
    assert!(pgbench.wait_for_exit().success());
}

/// Every transaction of pgbench's default script was committed whole, and once.
#[track_caller]
fn assert_books_balance(rig: &mut Rig, transactions: usize) {
    let books = "select count(*), sum(delta) = (select sum(abalance) from pgbench_accounts) \
                 and sum(delta) = (select sum(bbalance) from pgbench_branches) from pgbench_history";
    assert_eq!(rig.observer.run(books).rows(), [[transactions.to_string(), "t".to_owned()]]);
}

#[track_caller]
fn cancel(client: &mut Client) {
    client.cancel();
    assert_eq!(client.read_reply().error_code(), "57014");
}

#[test]
fn pgbench_with_256_clients_on_4_workers_and_20_servers_amid_cancels() {
    let mut rig = rig("transaction");
    let mut client = Login::new("app", "postgres").password(PASSWORD).connect(&rig.pooler.address());
    rig.close_gate();

    // Every transaction needs this row, so the pool fills up.
    let mut blocker = rig.postgres.connect();
    blocker.run("begin; select from pgbench_branches for update");
    let mut run = pgbench(&rig, "--no-vacuum --client=256 --jobs=4 --transactions=8");
    rig.wait_for_backends("usename = 'app' and wait_event_type = 'Lock'", POOL_SIZE);
    enqueue(&mut client, AT_GATE);
    cancel(&mut client);
    blocker.run("commit");

    // pgbench fails if one of these goes astray.
    while run.exit_status().is_none() {
        client.send(&query(AT_GATE));
        rig.wait_at_gate(1);
        cancel(&mut client);
    }
    finish(run);
    assert_books_balance(&mut rig, 256 * 8);
    assert_eq!(rig.backends("usename = 'app'"), POOL_SIZE);
    rig.assert_never_over_limit();
}

/// The default script and then a pipeline, each with more clients than servers on one thread.
fn run_both_scripts(protocol: &str) {
    let mut rig = rig("transaction");
    let arguments = format!("--no-vacuum --protocol={protocol} --client=32 --jobs=1 --transactions=10");
    finish(pgbench(&rig, &arguments));
    assert_books_balance(&mut rig, 320);

    let script = "\\startpipeline\ninsert into items values (1);\nselect 1;\ninsert into items values (2);\n\\endpipeline\n";
    let script = rig.pooler.site().write("pipeline.sql", script);
    finish(pgbench(&rig, &format!("{arguments} --file={}", script.display())));
    assert_eq!(rig.items(), 640);
    rig.assert_never_over_limit();
}

#[test]
fn pgbench_with_the_extended_protocol_and_pipelines() {
    run_both_scripts("extended");
}

/// Its thread blocks on a Parse while its other clients hold every server, and both scripts use the same names.
#[test]
fn pgbench_with_prepared_statements_and_pipelines() {
    run_both_scripts("prepared");
}

#[test]
fn pgbench_with_prepared_statements_in_session_mode() {
    let mut rig = rig("session");
    // The second run reuses the servers, and the statement names, of the first.
    for _ in 0..2 {
        finish(pgbench(&rig, "--no-vacuum --protocol=prepared --client=8 --transactions=10"));
    }
    assert_books_balance(&mut rig, 160);
}
