//! The old process stays for the TLS sessions that it has made.

use std::fs;

use pgshoal_tests::request::{copy_data, copy_done, query};
use pgshoal_tests::{Certificate, Postgres, Signal, wait_until};

use super::Line;
use crate::metrics::Endpoint;
use crate::support::{BACKEND_PID, expect_fatal};

const ONLY_RELAYING: &str = "only relaying TLS";

fn entries(line: &mut Line, index: usize, folder: &str) -> Vec<std::path::PathBuf> {
    let entries = fs::read_dir(format!("/proc/{}/{folder}", line.process(index).pid())).unwrap();
    entries.flatten().map(|entry| entry.path()).collect()
}

#[test]
fn it_relays_clients_and_their_own_servers_through_later_upgrades_and_keeps_nothing_else() {
    let (certificate, endpoint) = (Certificate::authority("localhost"), Endpoint::reserve());
    let mut line = Line::on(Postgres::builder().tls(&certificate).start(), |ini| {
        let logfile = ini.site().dir().join("logfile");
        let ini = endpoint.insert(ini).client_tls("allow", &certificate).set("logfile", logfile.display());
        ini.set("server_tls_sslmode", "require")
    });
    let (mut client, mut pinned) = (line.connect_with_tls(), line.connect());
    pinned.run("create temp table mine ()");
    let (own_backend, idle_backend) = (pinned.value(BACKEND_PID), client.value(BACKEND_PID));
    line.upgrade(&[]);
    line.wait_until_gone(&idle_backend);
    let mut later = line.connect_with_tls();
    line.upgrade(&[]);
    line.upgrade(&["workers=1"]);
    line.assert_ends_well(2);

    let expected =
        [(0, "2"), (1, "1")].map(|(index, relays)| [line.process(index).pid().to_string(), relays.into()]);
    line.wait_for_rows("LINGERING", |rows| {
        rows.iter().map(|row| [row["pid"].clone(), row["relays"].clone()]).eq(expected.clone())
    });
    let scrape = endpoint.wait_for("pgshoal_lingering_processes", "", 2.);
    assert_eq!(scrape.sum("pgshoal_lingering_connections", "kind=relayed"), 3.);
    line.wait_for_rows("CLIENTS", |rows| {
        rows.iter().filter(|row| row["tls"].starts_with("TLSv1.3") && row["addr"] == "127.0.0.1").count() == 2
    });

    pinned.run("select from mine");
    assert_eq!(pinned.value(BACKEND_PID), own_backend);
    assert_eq!(client.value("select repeat('x', 3000000)").len(), 3_000_000);
    client.send(&[query("copy items from stdin"), copy_data(&"1\n".repeat(200_000)), copy_done()].concat());
    assert_eq!((client.read_reply().error(), line.items()), (None, 200_000));
    line.block(&mut client);
    client.key().cancel(&line.pooler.address());
    assert_eq!(client.read_reply().error_code(), "57014");
    line.open_gate();

    line.process(0).wait_for_log(ONLY_RELAYING);
    wait_until("it has let go of its threads and files", || {
        let mut names =
            entries(&mut line, 0, "task").into_iter().flat_map(|task| fs::read_to_string(task.join("comm")));
        let mut files = entries(&mut line, 0, "fd").into_iter().flat_map(fs::read_link);
        names.all(|name| ["pgshoal", "worker-", "log-stderr"].iter().any(|start| name.starts_with(start)))
            && files.all(|file| !file.ends_with("logfile"))
    });

    // Only a second signal ends a relay.
    [Signal::HUP, Signal::USR1, Signal::USR2, Signal::TERM]
        .into_iter()
        .for_each(|signal| line.process(0).signal(signal));
    line.process(0).wait_for_log("got SIGTERM");
    client.run("select 1");
    line.process(1).wait_for_log(ONLY_RELAYING);
    line.process(1).signal(Signal::QUIT);
    line.assert_ends_well(1);
    assert_eq!(later.read(), None);
    line.wait_for_rows("LINGERING", |rows| rows.len() == 1);

    // The end of the last process reaches the client, and frees the port, whatever is still relayed.
    line.process(3).signal(Signal::INT);
    expect_fatal(&mut client, "57P01");
    drop(pinned);
    [3, 0].into_iter().for_each(|index| line.assert_ends_well(index));
    assert!(!line.pooler.site().socket_path().exists() && !line.path("pid").exists());
}
