use super::peers::fleet;
use super::{ini, load_files};
use crate::config::Facts;

const AMPLE: Facts = Facts { descriptors: Some(65_536), workers: 4 };

/// The users are `alice`, `reader` and `nopass`, and there is a database `a` unless `text` has its own.
fn advice(text: &str) -> Vec<String> {
    ini(&format!("max_client_conn = 1000\n[databases]\na = host=h\n[pgbouncer]\n{text}")).advice(AMPLE)
}

#[track_caller]
pub(super) fn assert_advised(text: &str, expected: &[&str]) {
    let lines = advice(text);
    let fits =
        lines.len() == expected.len() && lines.iter().zip(expected).all(|(line, part)| line.contains(part));
    assert!(fits, "{text}\ngave {lines:#?}");
}

#[test]
fn a_sane_configuration_gets_none() {
    for text in [
        "",
        "listen_addr = *\nauth_type = scram-sha-256",
        "listen_addr = localhost, 127.0.0.2, ::1\nauth_type = trust",
        "max_db_connections = 60\nmax_user_connections = 20\nmax_server_connections = 60\nmin_pool_size = 20",
        "max_db_connections = 40\nstats_users = reader",
        "max_db_connections = 5\nmax_client_conn = 5",
        "max_db_connections = 5\ndefault_pool_size = 0\nmin_pool_size = 2",
        "max_db_connections = 44\n[users]\nalice = max_user_connections=4",
        "max_server_connections = 30\n[databases]\na = host=h,i",
        "pool_mode = transaction\nserver_reset_query =",
    ] {
        assert_advised(text, &[]);
    }
}

#[test]
fn pools_that_can_add_up_to_more_than_their_cap() {
    let database = "database \"a\": its pools can add up to 60 servers, more than max_db_connections = 59";
    assert_advised("max_db_connections = 59", &[database]);
    assert_advised("max_db_connections = 60\nreserve_pool_size = 1", &["up to 63"]);
    assert_advised("max_db_connections = 60\n[users]\nalice = pool_size=25", &["up to 65"]);
    assert_advised("max_db_connections = 9\n[databases]\na = user=u pool_size=10", &["up to 10"]);
    assert_advised("max_db_connections = 43\n[users]\nalice = max_user_connections=4", &["up to 44"]);
    assert_advised(
        "max_user_connections = 39\n[databases]\nb = user=alice",
        &["\"alice\": its pools can add up to 40"],
    );
    assert_advised(
        "[databases]\nb = host=h user=u max_server_connections=79\nc = host=other",
        &["server \"h:5432\": its pools can add up to 80 servers, more than max_server_connections = 79"],
    );
    assert_advised("max_db_connections = 1\n[databases]\nb =\nc =", &["(and 2 more like it)"]);
}

#[test]
fn minimum_sizes_that_cannot_be_reached() {
    assert_advised("min_pool_size = 21", &["min_pool_size = 21 cannot be reached in a pool of 20"]);
    let forced = "default_pool_size = 0\nmin_pool_size = 5\n[databases]\na = user=u\nb = user=u\n[pgbouncer]";
    assert_advised(
        &format!("{forced}\nmax_db_connections = 4"),
        &["5 servers, more than max_db_connections = 4"],
    );
    for key in ["max_user_connections", "max_server_connections"] {
        assert_advised(&format!("{forced}\n{key} = 9"), &[&format!("10 servers, more than {key} = 9")]);
        assert_advised(&format!("{forced}\n{key} = 10"), &[]);
    }
}

#[test]
fn too_few_descriptors() {
    for (clients, size) in [(1000, 20), (100_000, 20), (1000, 300)] {
        let config = ini(&format!("max_client_conn = {clients}\n[databases]\na = pool_size={size}"));
        let with = |descriptors| config.advice(Facts { descriptors, workers: 2 });
        let room = clients + 3 * size + 24;
        let least = (room..).find(|&limit| limit - config.reserved_descriptors(limit) >= room).unwrap();
        let line =
            format!("max_client_conn = {clients} and {} servers; raise it to at least {least} ", 3 * size);
        assert!(with(Some(least - 1))[0].contains(&line), "{line}: {:?}", with(Some(1)));
        assert_eq!((with(Some(least)), with(None)), (vec![], vec![]));
    }
}

#[test]
fn doors_that_stand_open() {
    assert_advised(
        "listen_addr = ::1, *\nauth_type = trust",
        &["trust lets anyone who can reach listen_addr * log"],
    );
    assert_advised("listen_addr = 10.0.0.1\nauth_type = any\n[databases]\na = user=u", &["any lets anyone"]);
    assert_advised("listen_addr = *\nauth_type = plain", &["plain text"]);
    let tls = "listen_addr = *\nclient_tls_cert_file = c\nclient_tls_key_file = k\nclient_tls_ca_file = a";
    assert_advised(&format!("{tls}\nauth_type = plain\nclient_tls_sslmode = require"), &[]);
    assert_advised(&format!("{tls}\nauth_type = trust\nclient_tls_sslmode = verify-ca"), &[]);

    let main = b"[pgbouncer]\nlisten_addr = *\nauth_type = hba\nauth_hba_file = hba\n[databases]\na =";
    let hba = b"local all all trust\nhost all all 10.1.0.0/16 trust\nhost all all ::1/128 trust\n\
                host all all all md5\nhost all all 10.0.0.0/7 trust\nhost all all all trust";
    let config = load_files(&[("t.ini", main), ("hba", hba)]).unwrap().config;
    let line =
        "hba:5: trust lets clients from public addresses log in without a password (and 1 more like it)";
    assert_eq!(config.advice(AMPLE), [line]);
}

#[test]
fn sessions_that_are_never_reset_and_nothing_to_serve() {
    assert_advised("server_reset_query =", &["server_reset_query is empty"]);
    assert!(ini("").advice(AMPLE)[0].contains("no entry in [databases]"));
}

#[test]
fn the_largest_numbers_do_not_overflow() {
    let keys = ["max_client_conn", "default_pool_size", "reserve_pool_size", "min_pool_size"];
    let text = keys.map(|key| format!("{key} = {}\n", i32::MAX)).concat();
    assert_advised(&format!("{text}[databases]\nb = pool_size=0\nc = pool_size=0 user=u"), &["descriptors"]);
}

#[test]
fn a_limit_smaller_than_the_fleet() {
    assert_advised(&fleet("default_pool_size = 3"), &[]);
    assert_advised(&fleet("default_pool_size = 2\nlimit_scope = node"), &[]);
    assert_advised(&fleet("default_pool_size = 2"), &["default_pool_size = 2 is less than the 3 nodes"]);
    assert_advised(&fleet("[databases]\na = pool_size=1"), &["database \"a\": pool_size = 1 is less"]);
    assert_advised(
        &fleet("[users]\nalice = max_user_connections=2"),
        &["\"alice\": max_user_connections = 2"],
    );
    assert_advised(
        &fleet("default_pool_size = 0\nmax_server_connections = 2"),
        &["max_server_connections = 2"],
    );
}

#[test]
fn the_clients_of_all_nodes_can_fill_a_cap_of_the_fleet() {
    assert_advised(&fleet("max_db_connections = 15\nmax_client_conn = 5"), &[]);
    assert_advised(&fleet("max_db_connections = 14\nmax_client_conn = 5"), &["more than max_db_connections"]);
}

#[test]
fn a_peer_at_an_address_that_is_not_its_alone() {
    let peers = |listen: &str, entries: &str| {
        format!(
            "so_reuseport = 1\npeer_id = 1\nunix_socket_dir = /run/1\nlisten_addr = {listen}\n[peers]\n{entries}"
        )
    };
    for (listen, host) in
        [("*", "127.0.0.1"), ("10.0.0.1", "10.0.0.1"), ("127.0.0.1", "localhost"), ("*", "/run/1")]
    {
        assert_advised(
            &peers(listen, &format!("2 = host={host}")),
            &["with this process; with so_reuseport"],
        );
    }
    assert_advised(
        &peers("*", "2 = host=b\n3 = host=b"),
        &["peer 3 shares its address, b:6432, with peer 2"],
    );
    assert_advised(&peers("*", "1 = host=/run/1\n2 = host=/run/2\n3 = host=b\n4 = host=::1 port=6433"), &[]);
    assert_advised(&peers("10.0.0.1, 127.0.0.1", "1 = host=127.0.0.1\n2 = host=127.0.0.2"), &[]);
}

#[test]
fn each_peer_of_a_fleet_takes_two_descriptors() {
    let least = |text: &str| {
        let config = ini(&fleet(&format!("max_client_conn = 1000\n{text}\n[databases]\na = host=h")));
        (1000..)
            .find(|&limit| config.advice(Facts { descriptors: Some(limit), workers: 1 }).is_empty())
            .unwrap()
    };
    assert_eq!(least(""), least("limit_scope = node") + 4);
}
