use super::ini;
use crate::config::{Address, PoolMode, Route, Secret};

fn plain(password: &str) -> Option<Secret> {
    Some(Secret::Plain(password.into()))
}

#[test]
fn an_entry_resolves_to_a_whole_route() {
    let config = ini("[databases]\na = host=::1 port=7 dbname=real user=owner password=hunter2 timezone=UTC");
    let route = config.route("a", "alice").unwrap();
    let expected = Route {
        database: "a".into(),
        user: "owner".into(),
        addresses: vec![Address::Tcp { host: "::1".into(), port: 7 }],
        is_forced: true,
        host_choice: crate::config::HostChoice::RoundRobin,
        target: None,
        connect_query: None,
        min_pool_size: 0,
        reserve_pool_size: 0,
        server_lifetime: config.server_lifetime,
        query_wait_timeout: config.query_wait_timeout,
        dbname: "real".into(),

        startup_parameters: vec![("timezone".into(), "UTC".into())],
        variant: Default::default(),
        pool_mode: PoolMode::Session,
        session_state: crate::config::SessionState::Follow,
        max_pins: 15,
        pool_size: 20,
        max_db_connections: 0,
        max_user_connections: 0,
    };
    assert_eq!(route, expected);
    assert_eq!(route.addresses[0].to_string(), "[::1]:7");
    let printed = format!("{route:?} {config:?}");
    assert!(!printed.contains("hunter2") && !printed.contains("wonder"), "{printed}");
    assert_eq!(config.route("b", "alice"), None);
}

#[test]
fn the_fallback_serves_every_valid_name_but_the_console() {
    let config = ini("[databases]\n* = port=1\nown = dbname=real");
    let dbname = |database: &str, user: &str| config.route(database, user).map(|route| route.dbname);
    assert_eq!(dbname("other", "u").as_deref(), Some("other"));
    assert_eq!(dbname("own", "u").as_deref(), Some("real"));
    let long = "n".repeat(64);
    for (database, user) in [("pgbouncer", "u"), ("", "u"), (&long, "u"), ("other", &long)] {
        assert_eq!(dbname(database, user), None, "{database} {user}");
    }
}

#[test]
fn the_secret_is_that_of_the_server_user() {
    let config = ini("[databases]\nforced = user=reader\nown = password=unused");
    let secret =
        |database, user| config.secret_of(database, &config.route(database, user).unwrap().user).cloned();
    assert_eq!(secret("forced", "alice"), plain("books"));
    assert_eq!(secret("own", "alice"), plain("wonder"));
    assert_eq!((secret("own", "stranger"), secret("own", "nopass")), (None, None));
}

#[test]
fn user_overrides_database_overrides_global() {
    let config = ini("default_pool_size = 9\nmax_db_connections = 30\nmax_user_connections = 40\n\
                      [databases]\nplain = max_db_connections=0\nforced = user=u\n\
                      set = pool_mode=transaction pool_size=0 max_db_connections=3\n\
                      [users]\nu = pool_mode=statement pool_size=2 max_user_connections=4");
    let limits = |database, user| {
        let route = config.route(database, user).unwrap();
        (route.pool_mode, route.pool_size, route.max_db_connections, route.max_user_connections)
    };
    assert_eq!(limits("plain", "alice"), (PoolMode::Session, 9, 30, 40));
    assert_eq!(limits("set", "alice"), (PoolMode::Transaction, 0, 3, 40));
    assert_eq!(limits("set", "u"), (PoolMode::Statement, 2, 3, 4));
    assert_eq!(limits("forced", "alice"), (PoolMode::Statement, 2, 30, 4));
}

#[test]
fn unix_sockets_get_their_whole_path() {
    let config = ini("unix_socket_dir = /run/own\n[databases]\na =\nb = host=/run/pg port=7\nc = host=@pg");
    for (name, path) in
        [("a", "/run/own/.s.PGSQL.5432"), ("b", "/run/pg/.s.PGSQL.7"), ("c", "@pg/.s.PGSQL.5432")]
    {
        assert_eq!(config.route(name, "u").unwrap().addresses[0], Address::Unix(path.into()));
    }
    assert_eq!(config.unix_socket_path().as_deref(), Some("/run/own/.s.PGSQL.6432"));
}
