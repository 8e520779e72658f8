//! `SET` and `RELOAD`.

use std::fs;

use pgshoal_tests::{Client, Login};

use super::{refusal, row_where, start};
use crate::support::{BACKEND_PID, Rig, enqueue};

fn setting(admin: &mut Client, key: &str) -> String {
    row_where(admin, "CONFIG", "key", key)["value"].clone()
}

fn edit(rig: &Rig, file: &str, from: &str, to: &str) {
    let text = fs::read_to_string(rig.pooler.site().dir().join(file)).unwrap();
    assert!(text.contains(from), "{text}");
    rig.pooler.site().write(file, &text.replacen(from, to, 1));
}

#[test]
fn set_takes_effect_on_every_worker_or_says_why_not() {
    let (rig, mut admin) = start(|pooler| pooler);
    let (_holder, mut waiter) = (rig.connect_in_transaction(), rig.connect());
    enqueue(&mut waiter, "select 1");
    assert_eq!(admin.run("SET default_pool_size = 2").0[0].strings(), ["SET default_pool_size=2"]);
    assert_eq!(waiter.read_reply().value(), "1");

    for (command, words) in [
        ("SET default_pool_size = many", "expected a whole number"),
        ("SET default_pool_sise = 3", "default_pool_size"),
        ("SET workers = 2", "restart"),
        ("SET auth_type = hba", "auth_hba_file"),
    ] {
        let message = refusal(&mut admin, command);
        assert!(message.starts_with("SET failed") && message.contains(words), "{message}");
    }
    for _ in 0..8 {
        assert_eq!(setting(&mut rig.connect_as("watcher", "pgbouncer"), "default_pool_size"), "2");
    }
    admin.run("RELOAD");
    assert_eq!(setting(&mut admin, "default_pool_size"), "1");
}

#[test]
fn reload_takes_all_or_nothing_and_says_what_was_wrong() {
    let (rig, mut admin) = start(|pooler| pooler.without("databases", "*").database("postgres", ""));
    let mut client = rig.connect();
    let pid = client.value(BACKEND_PID);
    let added = format!("[databases]\nadded = host=127.0.0.1 port={} dbname=postgres", rig.postgres.port());
    edit(&rig, "pgbouncer.ini", "[databases]", &added);
    edit(&rig, "pgbouncer.ini", "workers = 4", "workers = 3\nmax_client_con = 7");

    let error = admin.query("RELOAD").error().unwrap();
    assert!(error.code == "F0000" && error.message.starts_with("RELOAD failed"), "{error:?}");
    assert!(
        error.message.contains("pgbouncer.ini:") && error.message.contains("max_client_conn"),
        "{error:?}"
    );
    edit(&rig, "pgbouncer.ini", "max_client_con ", "max_client_conn ");
    edit(&rig, "users.txt", "\"watcher\" \"\"", "\"watcher\" \"");
    assert!(refusal(&mut admin, "RELOAD").contains("users.txt:"));
    assert_eq!(setting(&mut admin, "max_client_conn"), "100");
    assert_eq!(Login::new("postgres", "added").try_connect(&rig.pooler.address()).unwrap_err().code, "3D000");

    edit(&rig, "users.txt", "\"watcher\" \"", "\"watcher\" \"\"");
    let warnings: Vec<_> = admin.run("RELOAD").tagged(b'N').map(|notice| notice.field('M')).collect();
    assert!(warnings.iter().any(|warning| warning.contains("workers")), "{warnings:?}");
    assert_eq!([setting(&mut admin, "max_client_conn"), setting(&mut admin, "workers")], ["7", "4"]);
    rig.connect_as("postgres", "added").run("select 1");
    assert_eq!(client.value(BACKEND_PID), pid);
}
