use super::advice::assert_advised;
use super::{ini, load};
use crate::config::{Config, TargetSessionAttrs};

fn hosts(config: &Config) -> String {
    config.route("a", "u").unwrap().addresses.iter().map(|address| format!("{address} ")).collect()
}

#[test]
fn ports_pair_with_hosts_in_every_format() {
    let toml = load("t.toml", "[databases.a]\nhost = ['x', '::1', 'y']\nport = [1, 2, 5432]").unwrap().config;
    let url = "postgres://u:p@x:1,[::1]:2,y/a?target_session_attrs=read-write";
    let upstream = Config::from_upstream(url, None, false).unwrap().config;
    assert_eq!(upstream.route("a", "u").unwrap().target, Some(TargetSessionAttrs::ReadWrite));
    for config in [ini("[databases]\na = host=x,::1,y port=1,02,5432"), toml, upstream] {
        assert_eq!(hosts(&config), "x:1 [::1]:2 y:5432 ");
    }
    assert_eq!(hosts(&ini("[databases]\na = host=x,y port=7")), "x:7 y:7 ");
}

#[test]
fn an_entry_that_cannot_work_is_refused() {
    let many = vec!["h"; 33].join(",");
    for (options, expected) in [
        ("host=x,y,z port=1,2", "port: expected one port, or one for each host; got 2 for 3"),
        ("host=x,y port=1,", "port: expected a whole number"),
        (&format!("host={many}"), "at most 32 hosts"),
        ("host=x,y max_db_connections=2", "max_db_connections: expected at least 3"),
        ("host=x,y max_server_connections=1", "max_server_connections: expected at least 2"),
        ("host=x,y user=u\n[users]\nu = max_user_connections=2", "max_user_connections: expected at least 3"),
    ] {
        let error =
            load("t.ini", &format!("[databases]\na = target_session_attrs=primary {options}\n[pgbouncer]"));
        let error = error.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn what_will_hurt_a_watch_is_advised_against() {
    let verifier = "SCRAM-SHA-256$4096:c2FsdA==$AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";
    let watched = "[databases]\nb = target_session_attrs=standby";
    assert_advised(&format!("{watched} host=x,y max_replica_lag=5 monitor_user=alice"), &[]);
    for (text, expected) in [
        ("[databases]\nb = host=x max_replica_lag=5".into(), "max_replica_lag has no effect"),
        (
            "[databases]\nb = host=x,y\n[ports]\n7 = target_session_attrs=standby".into(),
            "listen_port get any host",
        ),
        (format!("{watched} host=x max_replica_lag=5"), "add the primary to host"),
        (format!("{watched} host=x query_wait_timeout=5"), "will not sit out a failover"),
        (
            format!("{watched} host=x monitor_user=m\n[users]\nm = password={verifier}"),
            "only a SCRAM verifier",
        ),
        (
            "[databases]\n* = host=x target_session_attrs=any max_server_connections=900".into(),
            "each name in use",
        ),
    ] {
        assert_advised(&text, &[expected]);
    }
}
