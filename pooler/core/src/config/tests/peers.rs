//! `[peers]`, and the settings of a fleet.

use std::time::Duration;

use super::{assert_refused, ini, load, load_ini, reader};
use crate::config::{Address, Overrides};

const SECRET: &str = "peer_secret = hunter-hunter-hunter";
const PEERS: &str = "[peers]\n1 = host=a\n2 = host=b\n3 = host=c\n[pgbouncer]";

/// Node 1 of 3, unless `text` says otherwise.
pub(super) fn fleet(text: &str) -> String {
    format!("limit_scope = fleet\npeer_id = 1\n{SECRET}\n{PEERS}\n{text}")
}

#[test]
fn a_peer_is_a_host_or_a_socket_directory_in_every_format() {
    let config = ini("peer_id = 1\n[peers]\n2 = host=b port=7000 pool_size=3\n3 = host=/run/c");
    let addresses: Vec<_> = config.peers.values().map(|peer| peer.address()).collect();
    let tcp = Address::Tcp { host: "b".into(), port: 7000 };
    assert_eq!(addresses, [tcp, Address::Unix("/run/c/.s.PGSQL.6432".into())]);
    assert_eq!([2, 3].map(|id| config.cancels_at_once(id)), [3, 20]);

    let toml = "peer_id = 1\nauth_file = 'userlist.txt'\n[peers.2]\nhost = 'b'\nport = 7000\npool_size = 3\n\
                [peers.3]\nhost = '/run/c'";
    assert_eq!(load("t.toml", toml).unwrap().config.peers, config.peers);
    let variable = ("PGSHOAL_PEERS__3".to_owned(), "host=/run/c".to_owned());
    let overrides = Overrides::new(&["peers.2=host=b port=7000 pool_size=3".into()], [variable].into_iter());
    let loaded = crate::config::Config::from_overrides(&overrides.unwrap(), &mut reader(&[]));
    assert_eq!(loaded.unwrap().config.peers, config.peers);
}

#[test]
fn a_peer_that_cannot_be_dialled_or_has_no_number_is_refused() {
    for name in ["0", "65536", "east", "-1"] {
        assert_refused(load_ini(&format!("[peers]\n{name} = host=h")), "a peer_id from 1 to 65535");
    }
    for entry in ["port=6432", "host=a,b"] {
        assert_refused(load_ini(&format!("[peers]\n1 = {entry}")), "one host or socket directory");
    }
}

#[test]
fn a_fleet_is_refused_without_what_it_needs() {
    let many: String = (1..=257).map(|id| format!("{id} = host=h{id}\n")).collect();
    for (text, expected) in [
        (format!("limit_scope = fleet\npeer_id = 1\n{PEERS}"), "fleet needs a peer_secret"),
        (fleet("peer_secret = hunter2"), "at least 16 bytes"),
        (fleet("peer_id = 0"), "fleet needs a peer_id"),
        (format!("limit_scope = fleet\npeer_id = 1\n{SECRET}"), "fleet needs [peers]"),
        (fleet(&format!("[peers]\n{many}")), "at most 256"),
        (fleet("peer_loss_timeout = 0.05"), "peer_loss_timeout: expected 0, or at least 100ms"),
    ] {
        assert_refused(load_ini(&text), expected);
    }
    assert_eq!(ini(&fleet("")).peer_loss_timeout, Some(Duration::from_secs(30)));
    assert_eq!(ini(&fleet("peer_loss_timeout = 0")).peer_loss_timeout, None);
}

#[test]
fn a_node_counts_itself_whether_or_not_it_is_listed() {
    let (listed, unlisted) = (ini(&fleet("")), ini(&fleet("peer_id = 9")));
    assert_eq!((listed.members(), listed.sharers()), (vec![1, 2, 3], 3));
    assert_eq!((unlisted.members(), unlisted.sharers()), (vec![1, 2, 3, 9], 4));
    assert_eq!(ini(&fleet("limit_scope = node")).sharers(), 1);
}

#[test]
fn keys_are_short_where_a_peer_may_be_a_pgbouncer() {
    for (text, is_long) in [
        (String::new(), true),
        (fleet(""), true),
        (fleet("limit_scope = node"), false),
        (fleet("limit_scope = node\ncancel_key_length = long"), true),
        ("cancel_key_length = short".into(), false),
    ] {
        assert_eq!(ini(&text).gives_long_keys(), is_long, "{text}");
    }
}

#[test]
fn a_running_member_keeps_its_id_and_its_scope_and_takes_new_peers() {
    let running = ini(&fleet(""));
    for text in [fleet("peer_id = 2"), fleet("limit_scope = node"), String::new()] {
        let next = running.succeed(load_ini(&text).unwrap());
        assert_eq!((next.config.is_fleet(), next.config.peer_id), (true, 1), "{text}");
        assert_eq!((&next.config.peers, &next.config.peer_secret), (&running.peers, &running.peer_secret));
        assert!(next.warnings.iter().any(|warning| warning.contains("until a restart")), "{text}");
    }
    let grown = running.succeed(load_ini(&fleet("[peers]\n4 = host=d")).unwrap());
    assert_eq!(grown.config.members(), [1, 2, 3, 4]);
    for (key, value, expected) in [
        ("peer_id", "2", "restart"),
        ("limit_scope", "node", "restart"),
        ("peer_secret", "hunter2", "16 bytes"),
    ] {
        assert_refused(running.with_setting(key, value, &mut reader(&[])), expected);
    }
}

#[test]
fn the_secret_is_never_shown() {
    let loaded = load_ini(&fleet("")).unwrap();
    let rows: Vec<_> = loaded.config.settings().map(|row| (row.key, row.value)).collect();
    assert!(rows.contains(&("peer_secret", Some("<secret>".into()))));
    assert!(!format!("{rows:?} {loaded:?}").contains("hunter"));
}
