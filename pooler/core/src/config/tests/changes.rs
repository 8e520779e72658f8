//! Reloads and `SET`.

use std::time::Duration;

use super::{assert_refused, ini, load_ini, reader};
use crate::config::{Config, ConfigError, Loaded, Process};

fn set(config: &Config, key: &str, value: &str) -> Result<Loaded, ConfigError> {
    config.with_setting(key, value, &mut reader(&[("other", b"\"bob\" \"b\"")]))
}

#[test]
fn a_reload_keeps_what_needs_a_restart_and_says_so() {
    let process = Process { uid: Some(7), origin: Duration::from_secs(1), ..Process::default() };
    let running = Config { process, ..ini("listen_addr = ::1, localhost\nauth_mock_secret = hunter2") };
    let next = load_ini("listen_addr = *\nauth_mock_secret = hunter3\nmax_client_conn = 5").unwrap();
    let Loaded { config, warnings } = running.succeed(next);
    assert_eq!(config, Config { max_client_conn: 5, ..running.clone() });
    let kept =
        ["listen_addr", "auth_mock_secret"].map(|key| format!("{key} keeps its old value until a restart"));
    assert_eq!(warnings, kept);
    let shown = config.settings().find(|row| row.key == "listen_addr").unwrap();
    assert_eq!(shown.value.unwrap(), "::1, localhost");
    assert_eq!(running.succeed(Loaded { config, warnings: Vec::new() }).warnings, [""; 0]);
}

#[test]
fn a_reload_warns_of_an_entry_that_needs_the_new_socket_directory() {
    let running = ini("listen_addr = *\nunix_socket_dir =");
    let warnings = running.succeed(load_ini("listen_addr = *\n[databases]\na =").unwrap()).warnings;
    assert_eq!(warnings[1], "until a restart: database \"a\": expected host, since unix_socket_dir is empty");
}

#[test]
fn set_changes_one_key() {
    let running = ini("admin_users = a\n[databases]\na = host=h");
    let no_files = &mut |path: &str| panic!("{path} is read again");
    let loaded = running.with_setting("Default_Pool_Size", "0x10", no_files).unwrap();
    assert_eq!(
        loaded,
        Loaded { config: Config { default_pool_size: 16, ..running.clone() }, warnings: vec![] }
    );

    let config = set(&running, "admin_users", "b, c").unwrap().config;
    assert_eq!(config.admin_users, ["b", "c"]);
    assert_eq!(config.settings().next().unwrap().value.unwrap(), "b, c");
    assert_eq!(Vec::from_iter(set(&running, "auth_file", "other").unwrap().config.users.keys()), ["bob"]);
    assert!(set(&running, "sbuf_loopcnt", "1").unwrap().warnings[0].contains("has no effect"));
}

#[test]
fn set_refuses_what_a_file_could_not_say() {
    let running = ini("[databases]\na = host=h");
    for (key, value, expected) in [
        ("pool_mdoe", "session", "SET: unknown key \"pool_mdoe\"; did you mean \"pool_mode\"?"),
        ("max_client_conn", "hunter2", "SET: max_client_conn: expected a whole number"),
        ("listen_port", "7", "SET: listen_port: cannot be changed without a restart"),
        ("pkt_buf", "7", "cannot be changed"),
        ("auth_type", "any", "SET: database \"a\": expected user"),
        ("auth_type", "hba", "hba needs auth_hba_file"),
        ("auth_file", "gone", "SET: auth_file: cannot read \"gone\""),
        ("client_tls_sslmode", "require", "needs client_tls_cert_file"),
        ("server_reset_query", "a\0b", "expected a string"),
    ] {
        assert_refused(set(&running, key, value), expected);
    }
}

#[test]
fn set_keeps_the_user_of_an_upstream() {
    let running = Config::from_upstream("postgres://u:p@h/d", None, false).unwrap().config;
    assert_eq!(set(&running, "auth_type", "md5").unwrap().config.users, running.users);
}
