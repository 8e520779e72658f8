//! Configuration files and the log.

use std::process::Command;

use pgshoal_tests::{Login, Pooler, Postgres, Signal, Site, pgshoal_binary};

use crate::support::{BACKEND_PID, Rig, assert_fatal, refusal_to_start};

const INI: &str = "\
; As an operator would write it.
[databases]
shop = host=127.0.0.1 port=SERVER_PORT dbname=postgres user=postgres pool_size=1 pool_mode=transaction

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = LISTEN_PORT
unix_socket_dir = FOLDER
auth_file = FOLDER/users.txt
admin_users = alice, bob
max_client_conn = 2
workers = 2
";

const TOML: &str = r#"
[pgshoal]
listen_addr = "127.0.0.1"
listen_port = LISTEN_PORT
unix_socket_dir = "FOLDER"
auth_file = "FOLDER/users.txt"
admin_users = "alice, bob"
max_client_conn = 2
workers = 2

[databases.shop]
host = "127.0.0.1"
port = SERVER_PORT
dbname = "postgres"
user = "postgres"
pool_size = 1
pool_mode = "transaction"
"#;

/// Fills in the ports and the folder, and writes the `auth_file`.
fn complete(template: &str, site: &Site, server_port: u16) -> String {
    site.write("users.txt", "\"alice\" \"secret\"\n");
    template
        .replace("SERVER_PORT", &server_port.to_string())
        .replace("LISTEN_PORT", &site.port().to_string())
        .replace("FOLDER", site.dir().to_str().unwrap())
}

#[test]
fn both_formats_configure_the_same_pooler() {
    let postgres = Postgres::start();
    for (name, template) in [("pgbouncer.ini", INI), ("pgshoal.toml", TOML)] {
        let site = Site::reserve();
        let text = complete(template, &site, postgres.port());
        let pooler = Pooler::from_config(site, name, &text);
        let alice = |database| Login::new("alice", database).password("secret");
        assert_fatal(&alice("postgres").attempt(&pooler.address()).1, "3D000");

        let (mut first, greeting) = alice("shop").attempt(&pooler.address());
        assert_eq!(greeting.0[0].body[3], 5, "auth_type is md5 by default");
        let mut second = alice("shop").connect(&pooler.unix_address());
        assert_eq!(first.value(BACKEND_PID), second.value(BACKEND_PID));
        assert_fatal(&alice("shop").attempt(&pooler.address()).1, "53300");
    }
}

#[test]
fn toml_takes_passwords_from_a_file_and_from_the_environment() {
    let (postgres, site) = (Postgres::start(), Site::reserve());
    site.write("bob.secret", "from a file\n");
    let users = "[users]\nbob.password.file = 'FOLDER/bob.secret'\ncarol.password.env = 'PGSHOAL_CAROL'";
    let path = site.write("pgshoal.toml", &complete(&format!("{TOML}{users}"), &site, postgres.port()));
    let mut command = Command::new(pgshoal_binary());
    let pooler = Pooler::from_command(site, command.arg(path).env("PGSHOAL_CAROL", "from a variable"));
    let login = |user, password| Login::new(user, "shop").password(password).try_connect(&pooler.address());
    let mut clients = [login("bob", "from a file").unwrap(), login("carol", "from a variable").unwrap()];
    assert_eq!(clients[0].value(BACKEND_PID), clients[1].value(BACKEND_PID));
    assert!(!pooler.log().contains("from a "), "{}", pooler.log());
}

#[test]
fn a_mistake_is_reported_with_its_file_line_key_and_what_was_expected() {
    let mistakes = [
        ("bad.ini", INI, "max_client_conn = 2", "max_client_conn = many", ["max_client_conn", "expected"]),
        ("bad.ini", INI, "workers = 2", "pool_mode = sometimes", ["pool_mode", "transaction"]),
        ("bad.ini", INI, "workers = 2", "default_pool_sise = 2", ["default_pool_sise", "default_pool_size"]),
        ("bad.ini", INI, "pool_size=1", "password=hunter2 pool_size=big", ["pool_size", "expected"]),
        ("bad.toml", TOML, "LISTEN_PORT", "70000", ["listen_port", "65535"]),
        ("bad.toml", TOML, "\"transaction\"", "\"sometimes\"", ["pool_mode", "statement"]),
        ("bad.toml", TOML, "pool_size = 1", "password = \"hunter2", ["bad.toml", "expected"]),
    ];
    let (site, no_server) = (Site::reserve(), Site::reserve());
    for (name, template, right, wrong, words) in mistakes {
        let line = 1 + template.lines().position(|line| line.contains(right)).unwrap();
        let path = site.write(name, &complete(&template.replace(right, wrong), &site, no_server.port()));
        let refusal = refusal_to_start(Command::new(pgshoal_binary()).arg(path));
        assert!(refusal.contains(&format!("{name}:{line}")), "line {line}: {refusal}");
        assert!(words.iter().all(|word| refusal.contains(word)), "{words:?}: {refusal}");
        assert!(!refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn a_missing_file_is_named() {
    let (site, no_server) = (Site::reserve(), Site::reserve());
    let text = complete(&INI.replace("users.txt", "absent.txt"), &site, no_server.port());
    for (path, missing) in
        [(site.dir().join("absent.ini"), "absent.ini"), (site.write("a.ini", &text), "absent.txt")]
    {
        let refusal = refusal_to_start(Command::new(pgshoal_binary()).arg(path));
        assert!(refusal.contains(missing), "{refusal}");
    }
}

#[test]
fn connections_and_disconnections_are_logged_if_asked() {
    let mut rig = Rig::pool_of_one();
    let mut lines_about_a_visit = |connections: u8, disconnections: u8| {
        rig.reconfigure(|pooler| {
            let pooler = pooler.user("visitor", "").database("postgres", "user=postgres");
            pooler.set("log_connections", connections).set("log_disconnections", disconnections)
        });
        rig.connect_as("visitor", "postgres").terminate();
        rig.pooler.signal(Signal::TERM);
        rig.pooler.wait_for_exit();
        rig.pooler.log().lines().filter(|line| line.contains("visitor")).count()
    };
    let counts = [(0, 0), (1, 0), (0, 1), (1, 1)].map(|(on, off)| lines_about_a_visit(on, off));
    assert_eq!(counts, [0, 1, 1, 2]);
}

#[test]
fn a_client_cannot_forge_a_line_of_the_log() {
    let rig = Rig::pool_of_one();
    let name = "x\nforged\x1b[31m";
    for (user, database) in [(name, "postgres"), ("postgres", name)] {
        assert!(Login::new(user, database).try_connect(&rig.pooler.address()).is_err());
    }
    rig.pooler.wait_for_log("forged");
    let log = rig.pooler.log();
    assert!(!log.contains("\nforged") && !log.contains('\x1b'), "{log:?}");
}
