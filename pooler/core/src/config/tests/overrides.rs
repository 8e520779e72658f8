//! `--set`, `PGSHOAL_` variables, and values that TOML takes from elsewhere.

use super::{assert_refused, ini, reader};
use crate::config::{AuthType, Config, ConfigError, Loaded, Overrides, PoolMode, Secret};

type Variables<'a> = &'a [(&'a str, &'a str)];

const FILE: &str = "[pgbouncer]\nauth_file = userlist.txt\nmax_client_conn = 1\ndefault_pool_size = 1\n\
                    min_pool_size = 1\n[databases]\napp = host=file pool_size=1 dbname=shop";

fn overrides(set: &[&str], variables: Variables<'_>) -> Result<Overrides, ConfigError> {
    let set: Vec<_> = set.iter().map(|&argument| argument.to_owned()).collect();
    Overrides::new(&set, variables.iter().map(|&(name, value)| (name.into(), value.into())))
}

fn over(files: &[(&str, &[u8])], set: &[&str], variables: Variables<'_>) -> Result<Loaded, ConfigError> {
    Config::load_with(files[0].0, &overrides(set, variables)?, &mut reader(files))
}

fn over_file(set: &[&str], variables: Variables<'_>) -> Result<Loaded, ConfigError> {
    over(&[("t.ini", FILE.as_bytes())], set, variables)
}

fn alone(set: &[&str], variables: Variables<'_>) -> Loaded {
    Config::from_overrides(&overrides(set, variables).unwrap(), &mut reader(&[])).unwrap()
}

#[test]
fn set_comes_before_the_environment_and_that_before_the_file() {
    let variables = [
        ("PGSHOAL_MAX_CLIENT_CONN", "2"),
        ("PGSHOAL_DEFAULT_POOL_SIZE", "2"),
        ("PGSHOAL_DATABASES__APP__HOST", "environment"),
        ("PGSHOAL_DATABASES__APP__POOL_SIZE", "2"),
    ];
    let set = ["max_client_conn=9", "max_client_conn = 3", "databases.app.pool_size=3"];
    let expected = "max_client_conn = 3\ndefault_pool_size = 2\nmin_pool_size = 1\n\
                    [databases]\napp = host=environment pool_size=3 dbname=shop";
    assert_eq!(over_file(&set, &variables).unwrap().config, ini(expected));
    let replaced = over_file(&["databases.app=port=7"], &variables).unwrap().config;
    assert_eq!(replaced.databases, ini("[databases]\napp = port=7").databases);
}

#[test]
fn a_container_needs_no_file() {
    let loaded = alone(
        &[],
        &[
            ("PGSHOAL_USERS__ALICE__PASSWORD", " it's #1 "),
            ("PGSHOAL_DATABASES__my_app__PORT", "7"),
            ("PGSHOAL_DATABASES__MY_APP", "host=one"),
            ("PGSHOAL_DATABASES__Mixed__HOST", "two"),
            (
                "PGSHOAL_DATABASES",
                "# any name\r\n* = host=three\r\n'a b' = host=four\nmy_app = host=replaced",
            ),
            ("PGSHOAL_LISTEN_ADDR", "*"),
        ],
    );
    let expected =
        "[databases]\nmy_app = host=one port=7\nMixed = host=two\n* = host=three\n'a b' = host=four";
    assert_eq!(loaded.config.databases, ini(expected).databases);
    assert_eq!(loaded.config.users, [("alice".into(), Secret::Plain(" it's #1 ".into()))].into());
    assert_eq!((loaded.config.conffile(), loaded.warnings.len()), (None, 0));
}

#[test]
fn set_reaches_any_name() {
    let set = [
        "databases.*=host=a",
        "databases.'x.y=z'.host=b",
        "databases.\"p.q\"=host=c",
        "users=u = pool_size=2",
    ];
    let config = alone(&set, &[]).config;
    let same = ini("[databases]\n* = host=a\n'x.y=z' = host=b\np.q = host=c\n[users]\nu = pool_size=2");
    assert_eq!((config.databases, config.user_settings), (same.databases, same.user_settings));
}

#[test]
fn a_password_in_users_comes_before_the_auth_file_and_outlives_its_reloads() {
    let config = over_file(&["users.alice.password=new"], &[]).unwrap().config;
    assert_eq!((config.users.len(), &config.users["alice"]), (3, &Secret::Plain("new".into())));
    assert_eq!(config.read_access(&mut reader(&[])).unwrap().users, config.users);
}

#[test]
fn what_kubernetes_and_scripts_set_is_left_alone() {
    let variables = [
        ("PGSHOAL_PORT", "tcp://10.0.0.11:6432"),
        ("PGSHOAL_PORT_6432_TCP", "tcp://10.0.0.11:6432"),
        ("PGSHOAL_PORT_6432_TCP_PROTO", "tcp"),
        ("PGSHOAL_PORT_6432_TCP_PORT", "6432"),
        ("PGSHOAL_PORT_6432_TCP_ADDR", "10.0.0.11"),
        ("PGSHOAL_SERVICE_HOST", "10.0.0.11"),
        ("PGSHOAL_SERVICE_PORT", "6432"),
        ("PGSHOAL_SERVICE_PORT_METRICS", "9127"),
        ("PGSHOAL_READ_ONLY_SERVICE_HOST", "10.0.0.12"),
        ("PGSHOAL_LISTEN_PORT", "tcp://10.0.0.13:6432"),
        ("PGSHOAL_BIN", "/usr/bin/pgshoal"),
        ("POOL_MODE", "statement"),
    ];
    assert!(overrides(&[], &variables).unwrap().is_empty());
    assert_eq!(over_file(&[], &variables), over_file(&[], &[]));
}

#[test]
fn a_mistake_names_its_source_and_no_secret() {
    for (name, value, expected) in [
        ("PGSHOAL_POOL_MDOE", "session", "names no setting; did you mean \"PGSHOAL_POOL_MODE\"?"),
        ("PGSHOAL_DATABASE", "a = password=hunter2", "did you mean \"PGSHOAL_DATABASES\"?"),
        ("PGSHOAL_PORT", "7000", "PGSHOAL_PORT: this environment variable names no setting"),
        ("PGSHOAL_DATABASES_APP_PASSWORD", "hunter2", "names no setting"),
        ("PGSHOAL_MAX_CLIENT_CONN", "", "PGSHOAL_MAX_CLIENT_CONN: max_client_conn: has no value"),
        ("PGSHOAL_DATABASES__APP__PASWORD", "hunter2", "did you mean \"password\"?"),
        ("PGSHOAL_DATABASES__APPP__PASSWORD", "hunter2", "database \"appp\": there is no such entry"),
        ("PGSHOAL_DATABASES", "\npostgres://u:hunter2@h/d", "PGSHOAL_DATABASES:2: expected name = "),
        ("PGSHOAL_USERS__ALICE", "hunter2", "user \"alice\": pair 1: expected key=value"),
        ("PGSHOAL_AUTH_TYPE", "hba", "PGSHOAL_AUTH_TYPE: auth_type: hba needs auth_hba_file"),
    ] {
        assert_refused(over_file(&[], &[(name, value)]), expected);
    }
    for (argument, expected) in [
        ("hunter2", "--set: expected key=value"),
        ("=hunter2", "--set: expected key=value"),
        ("database.app.password=hunter2", "--set: expected key=value"),
        ("databases.app.password", "--set: expected key=value"),
        ("pool_mdoe=session", "--set: unknown key \"pool_mdoe\"; did you mean \"pool_mode\"?"),
        ("databases.app.port=hunter2", "--set: database \"app\": port: expected"),
    ] {
        assert_refused(over_file(&[argument], &[]), expected);
    }
    let shown = format!("{:?}", overrides(&["users.a.password=hunter2"], &[("OTHER", "hunter3")]));
    assert!(!shown.contains("hunter"), "{shown}");
}

#[test]
fn workers_from_outside_the_file_end_the_rule_for_fleets() {
    let files = [("t.ini", &b"[pgbouncer]\nso_reuseport = 1"[..])];
    assert_eq!(over(&files, &[], &[("PGSHOAL_WORKERS", "0")]).unwrap().config.worker_count(8), 8);
    assert_eq!(alone(&["so_reuseport=1"], &[]).config.worker_count(8), 8);
}

#[test]
fn they_apply_to_an_upstream_too() {
    let set = ["pool_mode=session", "listen_port=7", "auth_file=userlist.txt", "databases.d.pool_size=3"];
    let overrides = overrides(&set, &[]).unwrap();
    let loaded = Config::from_upstream_with("postgres://u:p@h/d", None, false, &overrides, &mut reader(&[]));
    let config = loaded.unwrap().config;
    let route = config.route("d", "u").unwrap();
    assert_eq!((route.pool_mode, route.pool_size, config.listen_port), (PoolMode::Session, 3, 7));
    assert_eq!((config.auth_type, config.users.len()), (AuthType::ScramSha256, 4));
}

#[test]
fn toml_takes_values_from_variables_and_files() {
    let toml = "auth_file = 'userlist.txt'\nauth_mock_secret = { file = 'secret' }\n\
                [pgshoal]\nlisten_port = { env = 'PORT' }\nquery_timeout = '30s'\n\
                [databases]\na = { env = 'ENTRY' }\nenv = { user = 'u', password = { env = 'PGSHOAL_OWN' } }\n\
                [users.u]\npassword.file = 'secret'";
    let files = [("t.toml", toml.as_bytes()), ("secret", "\u{feff}a b\r\n".as_bytes())];
    let loaded = over(&files, &[], &[("PORT", "7"), ("ENTRY", "host=h"), ("PGSHOAL_OWN", "p")]);
    let same = "auth_mock_secret = a b\nlisten_port = 7\nquery_timeout = 30\n\
                [databases]\na = host=h\nenv = user=u password=p\n[users]\nu = password='a b'";
    assert_eq!(loaded.unwrap().config, ini(same));

    for (value, expected) in [
        ("{ env = 'GONE' }", "t.toml:2: user \"u\": password: the environment variable \"GONE\" is not set"),
        ("{ file = 'gone' }", "t.toml:2: user \"u\": password: cannot read \"gone\""),
        ("{ env = 'EMPTY' }", "password: has no value"),
        ("{ text = 'hunter2' }", "expected a value, { env = \"NAME\" } or { file = \"path\" }"),
        ("{ env = 'EMPTY', file = 'gone' }", "expected a value"),
    ] {
        let toml = format!("[users.u]\npassword = {value}");
        assert_refused(over(&[("t.toml", toml.as_bytes())], &[], &[("EMPTY", "")]), expected);
    }
}
