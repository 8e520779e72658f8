//! What a new configuration does to the servers and clients that are there.

use pgshoal_core::{Command, Shutdown};

use crate::rig::network::Fault;
use crate::rig::wire::query;
use crate::rig::{Rig, SocketId};
use crate::stage::{ROW, seconds};

fn entry(options: &str) -> String {
    format!("[databases]\nd = host=192.0.2.1 user=u1 {options}\nbystander = host=192.0.2.9\n")
}

/// A client that needs a server of its own kind, under the same `pool_size`.
fn knock_as_variant(rig: &mut Rig) -> SocketId {
    rig.connect(0, "d", "u0", "ignore_system_indexes\0on\0")
}

#[test]
fn only_a_new_target_recycles_servers_and_only_at_their_release() {
    let keeping = ["", "password=new", "pool_size=5", "server_lifetime=900", "load_balance_hosts=disable"];
    let recycling = ["host=192.0.2.2", "port=5433", "dbname=e", "user=u2", "timezone=UTC", "connect_query=x"];
    for options in keeping.into_iter().chain(recycling) {
        let mut rig = Rig::start(&entry(""));
        rig.client("bystander", "u0");
        let holders = rig.holders(2);
        rig.commit(&holders[..1]);
        let before = rig.server_ids();
        rig.reload(&entry(options));
        let is_kept = keeping.contains(&options);
        assert_eq!(
            rig.server_ids(),
            if is_kept { before.clone() } else { vec![before[0], before[2]] },
            "{options}"
        );
        rig.commit(&holders[1..]);
        assert_eq!(rig.server_ids(), before[..if is_kept { 3 } else { 1 }], "{options}");
        holders.iter().for_each(|&client| assert_eq!(rig.select(client), ROW));
        let (_, newest) = rig.open_servers().last().unwrap();
        assert_eq!(newest.user, if options == "user=u2" { "u2" } else { "u1" });
        assert_eq!(newest.database, if options == "dbname=e" { "e" } else { "d" });
        assert_eq!(newest.host, options.strip_prefix("host=").unwrap_or("192.0.2.1"));
    }
}

#[test]
fn old_and_new_servers_share_each_limit() {
    for limit in ["pool_size", "max_db_connections", "max_server_connections"] {
        let mut rig = Rig::start(&entry(&format!("{limit}=1")));
        let (holder, waiter) = (rig.holder("d", "u0"), rig.client("d", "u0"));
        rig.reload(&entry(&format!("{limit}=1 dbname=e")));
        assert_eq!((rig.select(waiter).as_str(), rig.hosts().len()), ("", 1));
        rig.commit(&[holder]);
        assert_eq!(rig.await_news(waiter), ROW);
        assert_eq!(rig.open_servers().map(|(_, server)| &server.database).collect::<Vec<_>>(), ["e"]);
    }
}

#[test]
fn a_connect_to_the_old_target_is_called_off_and_its_waiter_goes_to_the_new() {
    let mut rig = Rig::start(&entry(""));
    rig.network.faults.insert("192.0.2.1", Fault::Silent);
    let client = rig.knock("d", "u0");
    rig.reload(&entry("host=192.0.2.2"));
    assert!(rig.heard(client).ends_with("KZ"));
    assert_eq!((rig.hosts(), rig.node.permits()), (vec!["192.0.2.2"], 1));
}

const LIMITS: [&str; 4] =
    ["default_pool_size", "max_db_connections", "max_user_connections", "max_server_connections"];

#[test]
fn a_lowered_limit_closes_just_the_excess_and_ends_no_transaction() {
    for limit in LIMITS {
        let mut rig = Rig::start("");
        let holders = rig.holders(6);
        rig.commit(&holders[..2]);
        rig.reload(&format!("{limit} = 2"));
        assert_eq!(rig.hosts().len(), 4, "{limit}");
        for (&holder, left) in holders[2..].iter().zip([3, 2, 2, 2]) {
            rig.commit(&[holder]);
            assert_eq!(rig.hosts().len(), left, "{limit}");
        }
        holders.iter().for_each(|&client| assert_eq!(rig.select(client), ROW));
        assert_eq!(rig.network.dialled.len(), 6);
    }
}

#[test]
fn a_raised_limit_serves_the_longest_waiters_at_once() {
    for limit in LIMITS {
        let mut rig = Rig::start(&format!("{limit} = 1"));
        rig.holders(1);
        let waiters = [(); 3].map(|()| rig.client("d", "u0"));
        for waiter in waiters {
            rig.ask(waiter, "BEGIN");
            rig.run_for(seconds(1));
        }
        rig.reload(&format!("{limit} = 3"));
        assert_eq!(waiters.map(|waiter| rig.heard(waiter)), ["CZ", "CZ", ""], "{limit}");
    }
}

#[test]
fn a_raised_limit_goes_to_the_pool_that_has_waited_longest() {
    let mut rig = Rig::start("max_db_connections = 1");
    let [later, earlier] = ["u1", "u2"].map(|user| rig.client("d", user));
    rig.holders(1);
    for waiter in [earlier, later] {
        rig.ask(waiter, "BEGIN");
        rig.run_for(seconds(1));
    }
    rig.reload("max_db_connections = 2");
    assert_eq!([rig.heard(earlier), rig.heard(later)], ["CZ", ""]);
}

#[test]
fn a_lowered_client_limit_refuses_only_new_clients() {
    for limit in ["max_client_conn", "max_db_client_connections", "max_user_client_connections"] {
        let mut rig = Rig::start("");
        let holders = rig.holders(3);
        rig.reload(&format!("{limit} = 2"));
        rig.commit(&holders);
        let refused = rig.knock("d", "u0");
        assert!(rig.heard(refused).ends_with(&format!("({limit})")));
        rig.reload(&format!("{limit} = 4"));
        rig.client("d", "u0");
    }
}

#[test]
fn clients_of_a_removed_or_replaced_database_are_closed_between_transactions() {
    const FAREWELL: &str =
        "57P01: terminating connection because a reload has removed or replaced its database";
    for (after, greeting) in
        [("e = host=192.0.2.1", "3D000: no such database: d"), ("d = host=192.0.2.1", "KZ")]
    {
        let mut rig = Rig::start(&entry("pool_size=1 min_pool_size=1"));
        let (holder, waiter, idle) = (rig.holder("d", "u0"), rig.client("d", "u0"), rig.client("d", "u0"));
        rig.ask(waiter, "SELECT");
        rig.reload(&format!("[databases]\n{after}"));
        assert_eq!([rig.heard(waiter), rig.heard(idle)], [FAREWELL; 2]);
        assert_eq!(rig.ask(holder, "SELECT"), ROW);
        assert_eq!(rig.ask(holder, "COMMIT"), format!("CZ{FAREWELL}"));
        assert!(rig.hosts().is_empty() && rig.node.is_empty());
        let newcomer = rig.knock("d", "u0");
        assert!(rig.heard(newcomer).ends_with(greeting));
    }
}

#[test]
fn a_database_that_comes_back_is_a_new_pool_within_the_old_ones_size() {
    let mut rig = Rig::start(&entry("pool_size=1"));
    let holder = rig.holder("d", "u0");
    rig.reload("[databases]\ne = host=192.0.2.1");
    rig.reload(&entry("pool_size=1"));
    let newcomer = rig.knock("d", "u0");
    assert_eq!(rig.await_news(newcomer), "");
    rig.ask(holder, "COMMIT");
    assert!(rig.await_news(newcomer).ends_with("KZ"));
}

#[test]
fn a_minimum_and_the_lives_of_idle_servers_follow_a_reload() {
    let mut rig = Rig::start(&entry(""));
    rig.reload(&entry("min_pool_size=3"));
    rig.run_for(seconds(100));
    assert_eq!(rig.hosts().len(), 3);
    rig.reload(&format!("server_idle_timeout = 50\n{}", entry("min_pool_size=1")));
    rig.run_for(seconds(1));
    assert_eq!(rig.hosts().len(), 1);
    rig.reload(&entry("server_lifetime=100"));
    rig.run_for(seconds(1));
    assert!(rig.hosts().is_empty() && rig.node.is_empty());
}

#[test]
fn a_new_pool_mode_is_for_new_clients() {
    let mut rig = Rig::start("");
    let veteran = rig.client("d", "u0");
    rig.reload("pool_mode = statement");
    let newcomer = rig.client("d", "u0");
    assert_eq!(rig.ask(veteran, "BEGIN"), "CZ");
    rig.write(newcomer, &query("BEGIN"));
    assert!(rig.await_news(newcomer).contains("0A000"));
}

#[test]
fn a_transaction_on_the_old_host_keeps_nobody_from_hearing_that_the_new_one_is_down() {
    let mut rig = Rig::start("");
    let (_holder, client) = (rig.holder("d", "u0"), rig.client("d", "u0"));
    rig.network.faults.insert("192.0.2.2", crate::rig::network::Fault::Refusing);
    rig.reload("[databases]\n* = host=192.0.2.2");
    assert_eq!(rig.select(client), "08006: could not connect to server 192.0.2.2:5432: refused");
}

#[test]
fn a_second_shutdown_never_slows_the_first() {
    let mut rig = Rig::start("");
    let holder = rig.holder("d", "u0");
    for mode in [Shutdown::WaitForServers, Shutdown::WaitForClients] {
        rig.drive_node(|node, now| node.command(now, Command::Shutdown(Some(mode))));
    }
    rig.settle();
    assert!(rig.ask(holder, "COMMIT").starts_with("CZ57P01"));
}

#[test]
fn listeners_do_not_keep_the_only_slot_that_a_reload_leaves() {
    for limit in ["max_db_connections", "max_user_connections", "max_server_connections"] {
        let mut rig = Rig::start("");
        let (listener, other) = (rig.client("d", "u0"), rig.client("d", "u0"));
        assert_eq!(rig.ask(listener, "LISTEN c"), "CZ");
        rig.reload(&format!("{limit} = 2"));
        assert_eq!((rig.heard(listener).as_str(), rig.server_ids().len()), ("", 2));
        rig.reload(&format!("{limit} = 1"));
        assert!(rig.heard(listener).contains("notifications may have been lost"), "{limit}");
        assert_eq!(rig.select(other), ROW);
    }
}

#[test]
fn the_listeners_of_several_pools_leave_a_slot_of_a_lowered_limit() {
    for limit in ["max_user_connections", "max_server_connections"] {
        let mut rig = Rig::start("");
        let listeners = ["d", "e", "f"].map(|database| rig.client(database, "u0"));
        listeners.iter().for_each(|&listener| assert_eq!(rig.ask(listener, "LISTEN c"), "CZ"));
        let other = rig.client("d", "u0");
        rig.reload(&format!("{limit} = 2"));
        let closed =
            listeners.map(|listener| rig.heard(listener).contains("notifications may have been lost"));
        assert_eq!(closed, [false, true, true], "{limit}");
        assert_eq!(rig.select(other), ROW);
    }
}

#[test]
fn a_reserve_that_is_abolished_is_closed_although_variants_share_the_pool() {
    let mut rig = Rig::start("default_pool_size = 1\nreserve_pool_size = 1\nreserve_pool_timeout = 0.01");
    let holder = rig.holder("d", "u0");
    let variant = knock_as_variant(&mut rig);
    assert!(rig.await_news(variant).ends_with('Z'));
    rig.commit(&[holder]);
    assert_eq!(rig.hosts().len(), 2);
    rig.reload("default_pool_size = 1");
    assert_eq!(rig.hosts().len(), 1);
}

#[test]
fn a_host_above_its_lowered_limit_costs_the_other_hosts_of_a_list_nothing() {
    let entries = |limit| {
        format!(
            "[databases]\nd = host=192.0.2.1,192.0.2.2\nother = host=192.0.2.2 max_server_connections={limit}\n"
        )
    };
    let mut rig = Rig::start(&entries(5));
    let holders = rig.holders(4);
    assert_eq!(rig.hosts(), ["192.0.2.1", "192.0.2.2", "192.0.2.1", "192.0.2.2"]);
    rig.reload(&entries(1));
    rig.commit(&[holders[0]]);
    assert_eq!((rig.select(holders[0]).as_str(), rig.network.dialled.len()), (ROW, 4));
    rig.commit(&[holders[1]]);
    assert_eq!(rig.hosts(), ["192.0.2.1", "192.0.2.1", "192.0.2.2"]);
}

#[test]
fn a_host_above_its_lowered_limit_ends_no_session_under_server_fast_close() {
    let entries = |limit| {
        format!(
            "pool_mode = session\nserver_fast_close = 1\n[databases]\nd = host=192.0.2.1,192.0.2.2\n\
                 other = host=192.0.2.2 max_server_connections={limit}\n"
        )
    };
    let mut rig = Rig::start(&entries(5));
    let sessions = rig.holders(4);
    rig.commit(&sessions);
    rig.reload(&entries(1));
    sessions.iter().for_each(|&session| assert_eq!(rig.select(session), ROW));
    rig.drive_node(|node, now| node.command(now, Command::Reconnect(None)));
    rig.settle();
    sessions.iter().for_each(|&session| assert!(rig.heard(session).contains("server_fast_close")));
}

#[test]
fn a_new_reserve_is_used_up_by_what_is_open_above_a_lowered_size() {
    let mut rig = Rig::start("default_pool_size = 2");
    let holders = rig.holders(2);
    rig.reload("default_pool_size = 1\nreserve_pool_size = 1\nreserve_pool_timeout = 0.01");
    let variant = knock_as_variant(&mut rig);
    assert_eq!((rig.await_news(variant).as_str(), rig.hosts().len()), ("", 2));
    rig.commit(&holders);
    assert!(rig.await_news(variant).ends_with('Z'));
}

#[test]
fn a_waiter_gets_the_reserve_as_soon_as_an_overdrawn_size_leaves_room_in_it() {
    let mut rig = Rig::start("default_pool_size = 4");
    let holders = rig.holders(4);
    rig.reload("default_pool_size = 2\nreserve_pool_size = 2\nreserve_pool_timeout = 0.01");
    let variant = knock_as_variant(&mut rig);
    assert_eq!(rig.await_news(variant), "");
    rig.hang_up(rig.server_ids()[0]);
    assert!(rig.await_news(variant).ends_with('Z'));
    rig.commit(&holders[1..]);
}
