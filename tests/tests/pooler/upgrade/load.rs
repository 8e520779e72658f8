//! Upgrades under pgbench.

use std::process::Command;

use pgshoal_tests::{Certificate, Postgres, Process, Signal, wait_until};

use super::Line;

const LIMIT: usize = 6;
/// A client that got another's server, or lost its own, divides by zero.
const SCRIPT: &str = "begin;\ninsert into items values (:client_id) returning txid_current() as began \\gset\n\
                      select 1 / (txid_current() = :began)::int;\ncommit;\n";

/// It runs until it is told to stop, and fails if any client does.
fn pgbench(line: &Line, name: &str, sslmode: &str, arguments: &str) -> Process {
    let mut command = Command::new(line.postgres.bin("pgbench"));
    command.args(["--no-vacuum", "--time=600", "--protocol=prepared"]).args(arguments.split(' '));
    command.arg("--file").arg(line.path("script.sql")).env("LC_ALL", "C");
    command.arg(format!(
        "host=127.0.0.1 port={} user=app dbname=postgres sslmode={sslmode}",
        line.pooler.port()
    ));
    Process::spawn(&mut command, &line.path(name))
}

/// Returns its number of transactions. SIGALRM is how its time runs out.
fn finish(mut pgbench: Process) -> usize {
    pgbench.signal(Signal::ALARM);
    assert!(pgbench.wait_for_exit().success());
    let log = pgbench.log();
    assert!(!log.contains("error") && !log.contains("aborted"), "{log}");
    let count = log.lines().find_map(|line| line.strip_prefix("number of transactions actually processed: "));
    count.unwrap().parse().unwrap()
}

/// One for each count of workers.
fn upgrade_under_load(worker_counts: &[usize], server_sslmode: &str) {
    let certificate = Certificate::authority("localhost");
    let mut line = Line::on(Postgres::builder().tls(&certificate).start(), |ini| {
        let ini = ini.client_tls("allow", &certificate).set("server_tls_sslmode", server_sslmode);
        ini.user("app", "").set("default_pool_size", LIMIT)
    });
    // PostgreSQL itself catches an excess, however brief.
    line.observer.run(&format!("create role app login connection limit {LIMIT}"));
    line.pooler.site().write("script.sql", SCRIPT);
    let mut loads = vec![
        pgbench(&line, "tls", "require", "--client=12"),
        pgbench(&line, "plain", "disable", "--client=4"),
    ];
    line.wait_for_rows("CLIENTS", |rows| rows.iter().filter(|row| row["user"] == "app").count() == 16);
    loads.push(pgbench(&line, "newcomers", "disable", "--client=2 --jobs=2 --connect"));
    line.wait_for_backends("usename = 'app'", LIMIT);
    let began = line.observer.value("select now()");

    let mut wait_for_work = |line: &mut Line| {
        let goal = line.items() + 50;
        wait_until("transactions go on", || {
            loads.iter_mut().for_each(|load| assert_eq!(load.exit_status(), None));
            line.items() >= goal
        });
    };
    for workers in worker_counts {
        wait_for_work(&mut line);
        line.upgrade(&[&format!("workers={workers}")]);
    }
    wait_for_work(&mut line);
    (1..worker_counts.len()).for_each(|index| line.assert_ends_well(index));
    let first = line.process(0).pid().to_string();
    line.wait_for_rows("LINGERING", |rows| {
        rows.len() == 1 && rows[0]["pid"] == first && rows[0]["relays"] == "12"
    });

    let transactions: usize = loads.into_iter().map(finish).sum();
    assert_eq!(line.items(), transactions);
    line.assert_ends_well(0);
    line.assert_never_over_limit();
    if server_sslmode == "disable" {
        assert_eq!(line.backends(&format!("usename = 'app' and backend_start < '{began}'")), LIMIT);
    }
}

#[test]
fn ten_upgrades_under_pgbench_with_tls_and_prepared_statements() {
    upgrade_under_load(&[4, 1, 3, 3, 2, 5, 1, 2, 4, 2], "disable");
}

#[test]
fn upgrades_with_tls_to_the_servers_too() {
    upgrade_under_load(&[3, 1, 2], "require");
}
