use std::time::Duration;

use super::{SCRAM_SECRET, assert_refused};
use crate::config::{AuthType, Config, PoolMode, Secret};

fn upstream(url: &str) -> Config {
    Config::from_upstream(url, Some("from env"), false).unwrap().config
}

#[test]
fn admits_one_user_to_one_database_on_loopback() {
    let config = upstream("postgres://app@db.internal/shop");
    assert_eq!(config.listen_addr, ["127.0.0.1", "::1"]);
    assert_eq!((config.listen_port, config.unix_socket_path()), (6432, None));
    assert_eq!((config.auth_type, config.max_client_conn), (AuthType::ScramSha256, 1000));
    assert_eq!(config.users, [("app".into(), Secret::Plain("from env".into()))].into());
    let route = config.route("shop", "app").unwrap();
    assert_eq!(
        (route.pool_mode, config.secret_of("shop", "app")),
        (PoolMode::Transaction, config.users.get("app"))
    );
    assert_eq!(config.route("other", "app"), None);
}

#[test]
fn urls_are_read_as_libpq_reads_them() {
    for (url, user, database, address, password) in [
        ("postgresql://u@h", "u", "u", "h:5432", "from env"),
        ("postgres://u:@[::1]:7/d?sslmode=prefer", "u", "d", "[::1]:7", "from env"),
        ("postgres://a%40b:p%2F:+@q@[::1]/caf%C3%A9", "a@b", "café", "[::1]:5432", "p/:+@q"),
        ("postgres://u@/d?host=/run/pg&port=7", "u", "d", "/run/pg/.s.PGSQL.7", "from env"),
        ("postgres://u@%2Ftmp/d", "u", "d", "/tmp/.s.PGSQL.5432", "from env"),
        ("postgres://x:y@h/z?user=u&password=p&dbname=d", "u", "d", "h:5432", "p"),
    ] {
        let config = upstream(url);
        let route = config.route(database, user).expect(url);
        assert_eq!(route.addresses[0].to_string(), address);
        assert_eq!(config.secret_of(database, user), Some(&Secret::Plain(password.into())), "{url}");
    }
    let config = upstream("postgres://u@h/d?connect_timeout=3&application_name=a%20b");
    assert_eq!(config.server_connect_timeout, Some(Duration::from_secs(3)));
    assert_eq!(
        config.route("d", "u").unwrap().startup_parameters,
        [("application_name".into(), "a b".into())]
    );
}

#[test]
fn the_password_is_plain_text_whatever_it_looks_like() {
    let config = Config::from_upstream("postgres://u@h/d", Some(SCRAM_SECRET), false).unwrap().config;
    assert_eq!(config.users["u"], Secret::Plain(SCRAM_SECRET.into()));
}

#[test]
fn trust_is_needed_without_a_password_and_refused_with_one() {
    for none in [None, Some("")] {
        assert_refused(Config::from_upstream("postgres://u@h/d", none, false), "set PGPASSWORD");
        let config = Config::from_upstream("postgres://u@h/d", none, true).unwrap().config;
        assert_eq!((config.auth_type, config.users.len()), (AuthType::Trust, 1));
    }
    assert_refused(Config::from_upstream("postgres://u@h/d", Some("hunter2"), true), "trust is refused");
    assert_refused(Config::from_upstream("postgres://u:hunter2@h/d", None, true), "trust is refused");
}

#[test]
fn bad_urls_are_refused_without_their_password() {
    for (url, expected) in [
        ("mysql://u:hunter2@h/d", "expected a URL"),
        ("postgres://h/d", "user: expected"),
        ("postgres://u:hunter2", "user: expected"),
        ("postgres://u:hunter2@/d", "expected a host"),
        ("postgres://u:hunter2@h:0/d", "port: expected"),
        ("postgres://u:hunter2@::1/d", "in brackets"),
        ("postgres://u:hunter2@a:1,:2/d", "host: expected"),
        ("postgres://u:hunter2@a/d?target_session_attrs=master", "target_session_attrs: expected one of"),
        ("postgres://u:hunter2@h/*", "not *"),
        ("postgres://u:hunter2@h/pgbouncer", "reserved"),
        ("postgres://u:a@b/hunter2@h/d", "write / as %2F"),
        ("postgres://u:a?hunter=2@h/d", "? as %3F"),
        ("postgres://u:%hunter2@h/d", "password: expected percent-encoded"),
        ("postgres://u:hunter%00@h/d", "password: expected percent-encoded"),
        ("postgres://u@h/d?password=a&hunter=2", "write & as %26"),
        ("postgres://u:hunter2@h/d?gssencmode=require", "gssencmode: not supported"),
        ("postgres://u:hunter2@h/d?options=-c%20x", "\"options\" is not supported"),
    ] {
        assert_refused(Config::from_upstream(url, Some("hunter3"), false), expected);
    }
}
