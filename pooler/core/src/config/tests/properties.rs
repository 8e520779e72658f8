//! Random configurations survive both formats, and damaged files never panic.

use std::time::Duration;

use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::{USERLIST, load, load_files, reader};
use crate::config::settings::{DATABASE, GLOBAL, USER};
use crate::config::table::Table;
use crate::config::{
    AuthType, Config, Database, PoolMode, ProtocolVersion, Secret, UserSettings, ini_to_toml, parse_auth_file,
};

/// Rich in what either format treats specially.
const AWKWARD: &str = "[a-cA-C0-1 '\"\\\\#;=,.\\[\\]{}%é漢]{1,12}";

fn pool_mode() -> impl Strategy<Value = PoolMode> {
    select(&[PoolMode::Session, PoolMode::Transaction, PoolMode::Statement][..])
}

fn count() -> impl Strategy<Value = u32> {
    prop_oneof![0..3u32, 0..=i32::MAX.unsigned_abs()]
}

fn duration() -> impl Strategy<Value = Duration> {
    prop_oneof![1..5_000_000u64, 1..=315_360_000_000_000u64].prop_map(Duration::from_micros)
}

prop_compose! {
    fn database()(
        host in option::of("[a-z][a-z0-9.-]{0,9}|::1|[/@][a-z ]{0,8}[a-z]|a,::1,/b"),
        port in 1..=u16::MAX,
        [dbname, user, password, client_encoding, datestyle, timezone, application_name]
            in proptest::array::uniform(option::of(AWKWARD)),
        pool_size in option::of(count()),
        pool_mode in option::of(pool_mode()),
        max_db_connections in count(),
    ) -> Database {
        Database {
            host, port: vec![port], dbname, user, password: password.map(Secret::Plain), pool_size, pool_mode,
            max_db_connections, client_encoding, datestyle, timezone, application_name,
            ..Database::default()
        }
    }
}

prop_compose! {
    fn user_settings()(
        pool_mode in option::of(pool_mode()), pool_size in option::of(count()), max_user_connections in count(),
    ) -> UserSettings {
        UserSettings { pool_mode, pool_size, max_user_connections, ..UserSettings::default() }
    }
}

prop_compose! {
    fn config()(
        listen_addr in vec("\\*|::1|127\\.0\\.0\\.1|[a-z]{1,5}", 0..3),
        (listen_port, unix_socket_mode, peer_id, workers, verbose)
            in (1..=u16::MAX, 0..=0o777u32, 0..=16_383u16, 0..=1024u16, 0..=3u8),
        (unix_socket_dir, pidfile, server_reset_query)
            in ("[/@][a-z]{1,5}( [a-z]#)?", "[a-z/.]{0,9}", "([A-Z][A-Z ;#'=]{0,9}[A-Z';])?"),
        auth_type in select(&[AuthType::Trust, AuthType::Plain, AuthType::Md5, AuthType::ScramSha256][..]),
        [admin_users, ignore_startup_parameters] in proptest::array::uniform(vec("[a-z_]{1,9}", 0..3)),
        (pool_mode, server_max_protocol_version)
            in (pool_mode(), select(&[ProtocolVersion::V3_0, ProtocolVersion::V3_2][..])),
        [listen_backlog, max_client_conn, default_pool_size, max_db_connections, max_user_connections]
            in proptest::array::uniform(count()),
        [so_reuseport, server_reset_query_always, server_round_robin, log_connections, log_disconnections]
            in any::<[bool; 5]>(),
        [server_lifetime, server_login_retry, server_close_timeout] in proptest::array::uniform(duration()),
        [server_idle_timeout, server_connect_timeout, query_wait_timeout, client_login_timeout, cancel_wait_timeout]
            in proptest::array::uniform(option::of(duration())),
        (
            [max_prepared_statements, max_server_prepared_bytes, max_client_prepared_bytes, max_prepared_bytes],
            prepare_wait_timeout,
        ) in (proptest::array::uniform(count()), option::of(duration())),
        databases in btree_map(AWKWARD, database(), 0..4),
        user_settings in btree_map(AWKWARD, user_settings(), 0..3),
    ) -> Config {
        Config {
            listen_addr, listen_port, listen_backlog, unix_socket_dir, unix_socket_mode, pidfile, so_reuseport,
            peer_id, workers, auth_type, admin_users, ignore_startup_parameters, pool_mode, max_client_conn,
            default_pool_size, max_db_connections, max_user_connections, server_reset_query,
            server_reset_query_always, server_round_robin, server_lifetime, server_login_retry,
            server_close_timeout, server_idle_timeout, server_connect_timeout, query_wait_timeout,
            client_login_timeout, cancel_wait_timeout, log_connections, log_disconnections, verbose, databases,
            user_settings, server_max_protocol_version, max_prepared_statements, max_server_prepared_bytes,
            max_client_prepared_bytes, max_prepared_bytes, prepare_wait_timeout,
            auth_file: "userlist.txt".into(),
            users: parse_auth_file("userlist.txt", USERLIST.as_bytes()).unwrap(),
            ..Config::default()
        }
    }
}

type Pairs = Vec<(&'static str, String)>;

fn pairs<T>(table: &Table<T>, values: &T) -> Pairs {
    table.settings.iter().map(|setting| (setting.key, (setting.show)(values))).collect()
}

/// The section, name and pairs of each entry. The tables show no password, so it is put back here.
fn entries(config: &Config) -> impl Iterator<Item = (&'static str, &String, Pairs)> {
    let databases = config.databases.iter().map(|(name, database)| {
        let mut pairs = pairs(&DATABASE, &Database { password: None, ..database.clone() });
        if let Some(Secret::Plain(password)) = &database.password {
            pairs.push(("password", password.clone()));
        }
        ("databases", name, pairs)
    });
    let users = config.user_settings.iter().map(|(name, user)| ("users", name, pairs(&USER, user)));
    databases.chain(users).map(|(section, name, mut pairs)| {
        pairs.retain(|(_, value)| !value.is_empty());
        (section, name, pairs)
    })
}

fn to_ini(config: &Config) -> String {
    let quote = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let mut lines = vec!["[pgbouncer]".to_owned()];
    lines.extend(pairs(&GLOBAL, config).iter().map(|(key, value)| format!("{key} = {value}")));
    for (section, name, pairs) in entries(config) {
        let pairs: Vec<_> = pairs.iter().map(|(key, value)| format!("{key}={}", quote(value))).collect();
        lines.push(format!("[{section}]\n{} = {}", quote(name), pairs.join(" ")));
    }
    lines.join("\n")
}

fn to_toml(config: &Config) -> String {
    let line = |(key, value): (&str, String)| match key {
        "listen_addr" | "admin_users" => format!("{key} = {:?}", Vec::from_iter(value.split_terminator(','))),
        "unix_socket_mode" => format!("{key} = 0o{value}"),
        "so_reuseport" => format!("{key} = {}", value == "1"),
        _ if value.is_empty() => format!("{key} = \"\""),
        _ if ["port", "size", "connections", "timeout"].iter().any(|end| key.ends_with(end)) => {
            format!("{key} = {value}")
        }
        _ => format!("{key} = {value:?}"),
    };
    let mut lines: Vec<_> = pairs(&GLOBAL, config).into_iter().map(line).collect();
    for (section, name, pairs) in entries(config) {
        lines.push(format!("[{section}.{name:?}]"));
        lines.extend(pairs.into_iter().map(line));
    }
    lines.join("\n")
}

/// Every key of every table with some value that it takes, leaving out those that clash with the ones before.
fn any_lines() -> impl Strategy<Value = String> {
    const WORDS: [&str; 18] = [
        "0",
        "1",
        "-1",
        "010",
        "0x1F",
        "1.5",
        "250ms",
        "Yes",
        "a, b",
        "10.0.0.0/8",
        "::1",
        "h:1",
        "session",
        "json",
        "disable",
        "3.0",
        "LOCAL3",
        "",
    ];
    let value = || prop_oneof![4 => select(&WORDS[..]).prop_map(String::from), 1 => AWKWARD];
    let pairs = |keys: Vec<&'static str>| vec((select(keys), value()), 0..16);
    let tables =
        (pairs(GLOBAL.keys().collect()), pairs(DATABASE.keys().collect()), pairs(USER.keys().collect()));
    tables.prop_map(|(globals, database, user)| {
        let pair = |(key, value): (&str, String)| format!(" {key}='{}'", value.replace('\'', "''"));
        let pieces = (globals.into_iter().map(|(key, value)| format!("\n{key} = {value}")))
            .chain(["\n[databases]\nenv =".into()])
            .chain(database.into_iter().map(pair))
            .chain(["\n[peers]\n1 = host=h port=1\n[users]\n'a.b' =".into()])
            .chain(user.into_iter().map(pair));
        pieces.fold("[pgbouncer]".to_owned(), |text, piece| {
            let longer = format!("{text}{piece}");
            if load("t.ini", &longer).is_ok() { longer } else { text }
        })
    })
}

fn damage() -> impl Strategy<Value = Vec<(Index, u8)>> {
    vec((any::<Index>(), prop_oneof![3 => select(&b"\n\r '\"=[]#;%@:/?"[..]), 1 => any::<u8>()]), 1..4)
}

fn damaged(text: &str, damage: &[(Index, u8)]) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for (index, byte) in damage {
        *index.get_mut(&mut bytes) = *byte;
    }
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_configuration_survives_both_formats(config in config()) {
        for (name, text) in [("t.ini", to_ini(&config)), ("t.toml", to_toml(&config))] {
            prop_assert_eq!(load(name, &text).map(|loaded| loaded.config), Ok(config.clone()), "{}", text);
        }
    }

    #[test]
    fn an_ini_and_its_conversion_load_alike(config in config(), lines in any_lines(), damage in damage()) {
        let ini = to_ini(&config);
        let fleet = ini.replace("\nworkers =", "\n;");
        for ini in [damaged(&ini, &damage), fleet.into(), lines.into(), ini.into()] {
            let files = [("t.ini", &ini[..])];
            let Ok(loaded) = load_files(&files) else { continue };
            let toml = ini_to_toml("t.ini", &mut reader(&files)).unwrap();
            prop_assert_eq!(load("t.toml", &toml).map(|loaded| loaded.config), Ok(loaded.config), "{}", toml);
        }
    }

    #[test]
    fn damaged_input_loads_or_gives_one_line(config in config(), damage in damage()) {
        let url = damaged("postgres://é:p%20@[::1]:5432/d?host=/tmp&sslmode=allow", &damage);
        let errors = [
            ("t", load_files(&[("t", &damaged(&to_ini(&config), &damage))]).err()),
            ("t", load_files(&[("t.toml", &damaged(&to_toml(&config), &damage))]).err()),
            ("u:", parse_auth_file("u", &damaged(USERLIST, &damage)).err()),
            ("--upstream: ", Config::from_upstream(&String::from_utf8_lossy(&url), None, false).err()),
        ];
        for (source, message) in errors.iter().filter_map(|(source, error)| Some((source, error.as_ref()?.to_string()))) {
            prop_assert!(message.starts_with(source) && !message.contains(char::is_control), "{}", message);
        }
    }
}
