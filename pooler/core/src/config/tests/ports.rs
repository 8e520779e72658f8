//! `[ports]`.

use super::{assert_refused, ini, load, load_ini, reader};
use crate::config::{Config, Loaded, Overrides, PoolMode, Replication, Variant, ini_to_toml};

const PORTS: &str = "[ports]\n6433 = pool_mode=statement\n6434 =\n";

#[test]
fn every_source_gives_the_same_ports() {
    let text = format!("[pgbouncer]\n{PORTS}");
    let ports = load("t.ini", &text).unwrap().config.ports;
    let modes: Vec<_> = ports.iter().map(|(&port, entry)| (port, entry.pool_mode)).collect();
    assert_eq!(modes, [(6433, Some(PoolMode::Statement)), (6434, None)]);

    let printed = ini_to_toml("t.ini", &mut reader(&[("t.ini", text.as_bytes())])).unwrap();
    for toml in [&printed, "[ports]\n6433 = { pool_mode = \"statement\" }\n6434 = \"\""] {
        assert_eq!(load("t.toml", toml).unwrap().config.ports, ports, "{toml}");
    }
    let variable = |name: &str, value: &str| vec![(name.to_owned(), value.to_owned())];
    for (set, variables) in [
        (&["ports.6433.pool_mode=statement".into(), "ports.6434=".into()][..], vec![]),
        (&["ports.6434=".into()], variable("PGSHOAL_PORTS__6433__POOL_MODE", "statement")),
        (&[], variable("PGSHOAL_PORTS", "6433 = pool_mode=statement\n6434 =")),
    ] {
        let overrides = Overrides::new(set, variables.into_iter()).unwrap();
        assert_eq!(Config::from_overrides(&overrides, &mut reader(&[])).unwrap().config.ports, ports);
    }
}

#[test]
fn mistakes_are_refused() {
    let many: String = (1..=33).map(|port| format!("{port} =\n")).collect();
    let long = format!("10000 =\n[pgbouncer]\nunix_socket_dir = /{}", "d".repeat(92));
    for (lines, expected) in [
        ("reads = pool_mode=session", "port \"reads\": expected a port from 1 to 65535 as the name"),
        ("0 =", "expected a port from 1"),
        ("65536 =", "expected a port from 1"),
        ("6432 =", "port \"6432\": this is listen_port"),
        ("6433 = pool_size=3", "port \"6433\": unknown key \"pool_size\""),
        ("6433 = pool_mode=none", "pool_mode: expected"),
        (&many, "port \"33\": expected at most 32 ports"),
        (&long, "the socket's path has 108 bytes"),
    ] {
        assert_refused(load_ini(&format!("[ports]\n{lines}")), expected);
    }
}

#[test]
fn a_reload_changes_a_port_and_neither_opens_nor_closes_one() {
    let next = load_ini("[ports]\n6434 = pool_mode=transaction\n6435 =").unwrap();
    let Loaded { config, warnings } = ini(PORTS).succeed(next);
    assert_eq!(config, ini("[ports]\n6433 = pool_mode=statement\n6434 = pool_mode=transaction"));
    assert_eq!(
        warnings,
        [
            "port 6435 is not opened until a restart",
            "port 6433 stays open, with its old settings, until a restart"
        ]
    );
}

#[test]
fn the_mode_of_a_port_comes_first_except_for_replication() {
    let config = ini(&format!("{PORTS}[databases]\nd = host=h\n[users]\nu = pool_mode=transaction"));
    let route = config.route("d", "u").unwrap();
    let modes = [Some(6433), Some(6434), Some(6432), None].map(|port| config.pool_mode_on(port, &route));
    assert_eq!(
        modes,
        [PoolMode::Statement, PoolMode::Transaction, PoolMode::Transaction, PoolMode::Transaction]
    );
    let variant = Variant { replication: Some(Replication::Logical), ..Variant::default() };
    assert_eq!(config.pool_mode_on(Some(6433), &route.with_variant(variant)), PoolMode::Session);
}

#[test]
fn a_port_has_a_pool_of_its_own_only_where_it_asks_for_other_hosts() {
    use crate::config::TargetSessionAttrs::{ReadWrite, Standby};
    let ports = "[ports]\n6433 = target_session_attrs=standby\n6434 = target_session_attrs=read-write\n";
    let config =
        ini(&format!("{ports}[databases]\nd = host=a,b target_session_attrs=read-write\nplain = host=a,b"));
    let targets = |database| [6432, 6433, 6434].map(|port| config.target_on(Some(port), database));
    assert_eq!(targets("d"), [None, Some(Standby), None]);
    assert_eq!(targets("plain"), [None, Some(Standby), Some(ReadWrite)]);
    let ordinary = config.route("d", "u").unwrap();
    assert_eq!([6432, 6433, 6434].map(|port| config.leads_to(Some(port), &ordinary)), [true, false, true]);
    assert_refused(
        load_ini(&format!("max_db_connections = 2\n{ports}[databases]\nplain = host=a,b")),
        "monitors",
    );
}
