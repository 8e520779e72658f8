//! The rows of each view, from a known census.

use super::*;
use crate::census::{
    Activity, DatabaseRow, DatabaseStats, HostRow, PeerRow, PeerState, PeerStatus, PoolCounts, PoolRow,
    ShareRow, Stats, UserRow, WorkerRow,
};
use crate::config::{Database, PeerEntry, PoolMode, Process, Replication, Secret, UserSettings};

fn config() -> Config {
    let shop = Database {
        host: Some("a,b".into()),
        dbname: Some("sales".into()),
        user: Some("owner".into()),
        pool_size: Some(3),
        pool_mode: Some(PoolMode::Transaction),
        max_db_client_connections: 9,
        ..Database::default()
    };
    let alice = UserSettings { pool_size: Some(4), max_user_connections: 6, ..UserSettings::default() };
    Config {
        databases: [
            ("shop".into(), shop),
            ("*".into(), Database { port: vec![5433], ..Database::default() }),
        ]
        .into(),
        user_settings: [("alice".into(), alice)].into(),
        users: [("bob".into(), Secret::Plain("hunter2".into()))].into(),
        max_db_connections: 8,
        ..Config::default()
    }
}

#[test]
fn databases_pools_and_users_join_counts_to_settings() {
    let mut desk = Desk::of(config());
    let row = |name: &str| DatabaseRow { name: name.into(), ..DatabaseRow::default() };
    desk.census.databases = vec![
        DatabaseRow { is_disabled: true, ..row("other") },
        row("pgbouncer"),
        DatabaseRow { clients: 5, servers: 2, is_paused: true, ..row("shop") },
    ];
    assert_eq!(
        desk.rows("DATABASES"),
        [
            "other|~|5433|other|~|20|0|0|3600|~|~|8|0|0|0|0|1",
            "pgbouncer|~|6432|pgbouncer|pgbouncer|2|0|0|3600|statement|~|8|0|0|0|0|0",
            "shop|a,b|5432|sales|owner|3|0|0|3600|transaction|round-robin|8|2|9|5|1|0",
        ]
    );

    let counts = PoolCounts {
        clients_active: 1,
        clients_waiting: 2,
        cancels_sent: 3,
        cancels_waiting: 4,
        servers_active: 5,
        couriers: 6,
        servers_being_cancelled: 7,
        servers_idle: 8,
        servers_used: 9,
        servers_tested: 10,
        servers_login: 11,
        oldest_wait: Duration::from_micros(12_000_013),
        ..PoolCounts::default()
    };
    let (database, user) = ("shop".into(), "owner".into());
    desk.census.pools = vec![PoolRow { database, user, mode: PoolMode::Transaction, size: 3, counts }];
    assert_eq!(desk.rows("POOLS"), ["shop|owner|1|2|3|4|5|6|7|8|9|10|11|12|13|transaction|round-robin"]);

    let user = |name: &str, clients| UserRow { name: name.into(), clients, servers: 1 };
    desk.census.users = vec![user("alice", 2), user("zoe", 3)];
    assert_eq!(
        desk.rows("USERS"),
        [
            "alice|        4||~|6|1|0|2",
            "bob|||~|0|0|0|0",
            "owner|||~|0|0|0|0",
            "pgbouncer|||~|0|0|0|0",
            "zoe|||~|0|1|0|3"
        ]
    );
}

#[test]
fn averages_are_by_the_second_and_times_by_the_event() {
    let mut recent = Stats {
        received_bytes: 80,
        sent_bytes: 100,
        client_parses: 120,
        server_parses: 140,
        binds: 160,
        logins: 180,
        ..Stats::default()
    };
    recent.waits.observe(Duration::from_micros(200), 20);
    recent.transactions.observe(Duration::from_micros(4000), 40);
    recent.queries.observe(Duration::from_micros(3000), 60);
    let mut total = recent.clone();
    total.add(&recent);
    let mut desk = Desk::new();
    let row = |name: &str, stats| DatabaseRow { name: name.into(), stats, ..DatabaseRow::default() };
    let stats = DatabaseStats { total: total.clone(), recent, period: Duration::from_secs(20) };
    desk.census.databases =
        vec![row("a", Some(stats)), row("new", Some(Default::default())), row("unused", None)];
    desk.census.totals = total;

    let (totals, averages) =
        ("40|80|120|160|200|8000|6000|400|240|280|320|360", "1|2|3|4|5|100|50|10|6|7|8|9");
    assert_eq!(desk.rows("STATS"), [format!("a|{totals}|{averages}"), format!("new{}", "|0".repeat(24))]);
    assert_eq!(desk.rows("STATS_TOTALS")[0], format!("a|{totals}"));
    assert_eq!(desk.rows("STATS_AVERAGES")[0], format!("a|{averages}"));
    let rows = desk.rows("TOTALS");
    let values: Vec<_> = rows.iter().map(|row| row.split_once('|').unwrap().1).collect();
    assert_eq!(values.join("|"), format!("{totals}|{averages}"));
    assert_eq!([&rows[3], &rows[22]], ["total_client_bytes|160", "avg_ps_bind_count|8"]);
}

#[test]
fn lists_memory_and_hosts_cover_every_worker() {
    let mut desk = Desk::new();
    let worker = WorkerRow {
        clients: 3,
        logins: 1,
        servers: 2,
        slots: 10,
        slots_used: 6,
        slot_bytes: 100,
        ..Default::default()
    };
    desk.census.workers = vec![worker; 2];
    let addresses = vec!["10.0.0.1".into(), "::1".into()];
    desk.census.hosts =
        vec![HostRow { name: "db".into(), ttl: Duration::from_secs(7), addresses, is_pending: true }];
    assert_eq!(
        desk.rows("LISTS")[5..13].join(" "),
        "free_clients|8 used_clients|8 login_clients|2 free_servers|0 used_servers|4 dns_names|1 dns_zones|0 dns_queries|1"
    );
    assert_eq!(desk.rows("MEM")[0], "connection_cache|100|12|8|1200");
    assert_eq!(desk.rows("DNS_HOSTS"), ["db|7|10.0.0.1:0,[::1]:0"]);
    assert_eq!(desk.rows("WORKERS"), ["0|3|0|1|2|0|0|0|0", "1|3|0|1|2|0|0|0|0"]);
}

#[test]
fn pgbouncers_views_have_the_listed_peers_and_the_budget_has_every_member() {
    let entry = |host: &str, pool_size| PeerEntry { host: Some(host.into()), pool_size, port: 6432 };
    let peers = [(2, entry("/run/2", None)), (3, entry("c", Some(4)))].into();
    let mut desk = Desk::of(Config { peers, ..Config::default() });
    let peer = |id, status| PeerRow { id, cancels_active: 4, cancels_waiting: 5, status };
    let (state, problem) = (PeerState::OneWay, Some("why".into()));
    let status = PeerStatus { state, problem, silence: Duration::from_millis(30), lent: 1, borrowed: 2 };
    desk.census.peers = vec![peer(1, Some(PeerStatus::default())), peer(2, Some(status)), peer(3, None)];
    let (setting, name) = ("pool_size", "shop/app".into());
    desk.census.shares = vec![ShareRow {
        setting,
        name,
        total: 12,
        home: 4,
        lent: 1,
        borrowed: 2,
        ceiling: 5,
        in_use: 3,
        demand: 9,
    }];
    assert_eq!(desk.rows("PEERS"), ["2|/run/2|6432|20", "3|c|6432|4"]);
    assert_eq!(desk.rows("PEER_POOLS"), ["2|4|5|4|0", "3|4|5|4|0"]);
    let lists = desk.rows("LISTS");
    assert_eq!([&lists[2], &lists[4]], ["peers|2", "peer_pools|2"]);
    assert_eq!(
        desk.rows("BUDGET"),
        [
            "peer|1|~|~|0|0|~|~|~|self|0|~",
            "peer|2|~|~|1|2|~|~|~|one_way|30|why",
            "pool_size|shop/app|12|4|1|2|5|3|9|~|~|~"
        ]
    );
}

#[test]
fn a_client_and_its_server_name_each_other() {
    let mut desk = Desk::of(config());
    let paired =
        |id, link, state| SocketRow { state, link: Some(link), backend_pid: Some(4242), ..client(id) };
    let on_unix =
        SocketRow { remote: None, near_end: NearEnd::Unix { peer_pid: 77, port: None }, ..client(3) };
    desk.sockets = vec![
        SocketRow {
            tls: Some("TLSv1.3".into()),
            prepared_statements: 2,
            ..paired(1, 26, SocketState::ClientActive)
        },
        SocketRow {
            close_needed: true,
            replication: Some(Replication::Logical),
            ..paired(26, 1, SocketState::ServerActive)
        },
        SocketRow {
            state: SocketState::ClientWaiting,
            wait: Duration::from_millis(1500),
            held_bytes: 9,
            ..on_unix
        },
    ];
    let short = |rows: Vec<String>| rows.join("\n").replace("|1970-01-01 00:00:00 UTC", "");
    assert_eq!(
        short(desk.rows("CLIENTS")),
        "C|alice|shop|none|active|10.0.0.7|5000|10.0.0.1|6432|0|0|0|0x1|0x1a|0|TLSv1.3|web|2|1|\n\
         S|alice|shop|logical|active|10.0.0.7|5000|10.0.0.1|6432|0|0|1|0x1a|0x1|4242||web|0|26|\n\
         C|alice|shop|none|waiting|unix|6432|unix|6432|1|500000|0|0x3||77||web|0|3|"
    );
    assert_eq!(
        short(desk.rows("ACTIVE_SOCKETS")),
        "C|alice|shop|none|cl_waiting|unix|6432|unix|6432|1|500000|0|0x3||77||web|0|3|9|0|0|0|0|9|0|"
    );
}

#[test]
fn times_are_utc_from_the_origin_of_the_clock() {
    // From `date -u -d @SECONDS`.
    for (seconds, shown) in [
        (951_868_799, "2000-02-29 23:59:59 UTC"),
        (1_798_761_599, "2026-12-31 23:59:59 UTC"),
        (1_798_761_600, "2027-01-01 00:00:00 UTC"),
        (4_107_542_400, "2100-03-01 00:00:00 UTC"),
    ] {
        let process = Process { origin: Duration::from_secs(seconds - 100), ..Process::default() };
        let mut desk = Desk::of(Config { process, ..Config::default() });
        desk.sockets = vec![SocketRow { connected: at(100), ..client(1) }];
        assert_eq!(desk.rows("CLIENTS")[0].split('|').nth(9), Some(shown));
    }
}

#[test]
fn checkouts_are_sorted_across_pages_with_the_oldest_first() {
    let holder = |id, activity, held, open: Option<u64>| SocketRow {
        checkout: Some((activity, Duration::from_millis(held), open.map(Duration::from_millis))),
        backend_pid: Some(4000 + id as u32),
        link: Some(10 + id),
        ..client(id)
    };
    let sockets = vec![
        holder(1, Activity::Running, 5, Some(5)),
        holder(2, Activity::IdleInTransaction, 700, Some(600)),
        holder(3, Activity::Idle, 9000, None),
    ];
    assert_eq!(
        Desk { sockets, ..Desk::new() }.rows("CHECKOUTS"),
        [
            "3|shop|alice|10.0.0.7|5000|web|4003|idle|9000|~|13|1|",
            "2|shop|alice|10.0.0.7|5000|web|4002|idle in transaction|700|600|12|1|",
            "1|shop|alice|10.0.0.7|5000|web|4001|active|5|5|11|1|",
        ]
    );
}

#[test]
fn the_help_names_every_view() {
    let mut desk = Desk::new();
    desk.feed(b"Q\0\0\0\x0eshow help\0");
    let help = String::from_utf8_lossy(&desk.out).to_lowercase();
    for (view, _) in views::TABLES {
        assert!(help.split([' ', '|', '\n']).any(|word| word == view), "{view}");
    }
}
