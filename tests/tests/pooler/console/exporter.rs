//! Debian's Prometheus exporter for PgBouncer, as it is.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use pgshoal_tests::{DEADLINE, Process, Site, find_daemon, wait_for};

use super::start;
use crate::support::enqueue;

#[test]
fn prometheus_pgbouncer_exporter_scrapes_the_console() {
    let program = find_daemon("prometheus-pgbouncer-exporter");
    let (rig, _) = start(|pooler| pooler);
    let mut clients = rig.connect_many(6);
    clients.iter_mut().for_each(|client| drop(client.run("select 1")));
    clients[0].run("begin");
    clients[1..3].iter_mut().for_each(|client| enqueue(client, "select 1"));

    let site = Site::reserve();
    let console = format!("postgres://watcher@127.0.0.1:{}/pgbouncer?sslmode=disable", rig.pooler.port());
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command.arg(format!("--web.listen-address=127.0.0.1:{}", site.port()));
    command.arg(format!("--pgBouncer.connectionString={console}")).arg("--pgBouncer.pid-file=");
    let mut exporter = Process::spawn(&mut command, &site.dir().join("log"));
    let mut http = wait_for("the exporter listens", || {
        assert_eq!(exporter.exit_status(), None, "the exporter exited");
        TcpStream::connect(("127.0.0.1", site.port())).ok()
    });
    let mut page = String::new();
    http.set_read_timeout(Some(DEADLINE)).unwrap();
    http.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    http.read_to_string(&mut page).unwrap();

    let pool = r#"{database="postgres",user="postgres"}"#;
    for sample in [
        "pgbouncer_up 1".to_owned(),
        "pgbouncer_config_max_client_connections 100".into(),
        "pgbouncer_used_servers 1".into(),
        format!("pgbouncer_pools_client_active_connections{pool} 4"),
        format!("pgbouncer_pools_client_waiting_connections{pool} 2"),
        format!("pgbouncer_pools_server_active_connections{pool} 1"),
        r#"pgbouncer_stats_sql_transactions_pooled_total{database="postgres"} 6"#.into(),
    ] {
        assert!(page.lines().any(|line| line == sample), "no {sample} in {page}");
    }
    for start in [
        r#"pgbouncer_version_info{version="PgBouncer 1.26."#,
        r#"pgbouncer_databases_pool_size{database="postgres""#,
    ] {
        assert!(
            page.lines().any(|line| line.starts_with(start) && line.ends_with(" 1")),
            "no {start} in {page}"
        );
    }
    assert!(!exporter.log().to_lowercase().contains("error"), "{}", exporter.log());
}
