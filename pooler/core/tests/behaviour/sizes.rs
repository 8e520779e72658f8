//! How many servers and clients there are.

use std::time::Duration;

use pgshoal_core::Command;

use crate::rig::Rig;
use crate::rig::network::Fault;
use crate::rig::wire::query;
use crate::stage::{ROW, TICK, seconds};

#[test]
fn the_reserve_is_for_those_who_have_waited_and_goes_like_any_idle_server() {
    for reserve in [
        "reserve_pool_size = 1",
        "reserve_pool_size = 9\n[databases]\nd = host=192.0.2.1 reserve_pool=1",
        "[databases]\nd = host=192.0.2.1 reserve_pool_size=9\n[users]\nu0 = reserve_pool_size=1",
    ] {
        let mut rig = Rig::start(&format!("default_pool_size = 1\nreserve_pool_timeout = 2\n{reserve}"));
        let (holder, first, second) = (rig.holder("d", "u0"), rig.client("d", "u0"), rig.client("d", "u0"));
        assert_eq!(rig.ask(first, "BEGIN"), "");
        assert_eq!(rig.heard_after(first, seconds(2)), "CZ");
        assert_eq!(rig.ask(second, "BEGIN"), "");
        let timeout = rig.heard_after(second, seconds(120));
        assert!(timeout.contains("pool_size (1, with a reserve of 1) is full"), "{timeout}");
        rig.commit(&[holder, first]);
        rig.run_for(seconds(599));
        assert_eq!(rig.hosts().len(), 2);
        rig.run_for(seconds(1));
        assert_eq!(rig.hosts().len(), 0);
    }
}

#[test]
fn the_reserve_needs_its_timeout_and_stays_within_a_shared_limit() {
    for obstacle in ["reserve_pool_timeout = 0", "max_db_connections = 1"] {
        let mut rig = Rig::start(&format!("default_pool_size = 1\nreserve_pool_size = 1\n{obstacle}"));
        let (_holder, waiter) = (rig.holder("d", "u0"), rig.client("d", "u0"));
        rig.ask(waiter, "SELECT");
        assert!(rig.heard_after(waiter, seconds(120)).starts_with("53300: query_wait_timeout"));
    }
}

#[test]
fn the_minimum_is_kept_while_the_pool_has_a_client() {
    let mut rig = Rig::start("min_pool_size = 3\nserver_idle_timeout = 10");
    let holders = rig.holders(5);
    rig.commit(&holders);
    rig.run_for(seconds(11));
    let (kept, dialled) = (rig.server_ids(), rig.network.dialled.len());
    rig.run_for(seconds(100));
    assert_eq!((kept.len(), rig.server_ids(), rig.network.dialled.len()), (3, kept.clone(), dialled));

    kept.iter().for_each(|&server| rig.hang_up(server));
    rig.run_for(seconds(1));
    assert_eq!(rig.hosts().len(), 3);
    holders.into_iter().for_each(|client| rig.hang_up(client));
    rig.run_for(seconds(11));
    assert!(rig.hosts().is_empty() && rig.node.is_empty());
}

const RESIDENT: &str = "min_pool_size = 3\n[databases]\nd = host=192.0.2.1 user=u1\ne = host=192.0.2.2\n";

#[test]
fn a_forced_user_has_its_minimum_with_no_client_and_past_each_lifetime() {
    for (size, expected) in [(20, 3), (2, 2)] {
        let mut rig = Rig::start(&format!("default_pool_size = {size}\nserver_lifetime = 100\n{RESIDENT}"));
        for generation in 1..=3 {
            rig.run_for(seconds(if generation == 1 { 10 } else { 100 }));
            assert_eq!(rig.hosts(), vec!["192.0.2.1"; expected]);
            assert_eq!(rig.network.dialled.len(), generation * expected);
        }
    }
}

#[test]
fn a_minimum_does_not_hammer_a_server_that_is_down() {
    let mut rig = Rig::start(RESIDENT);
    rig.network.faults.insert("192.0.2.1", Fault::Refusing);
    rig.run_for(seconds(59));
    assert_eq!(rig.network.dialled.len(), 4, "one for each server_login_retry");
    rig.network.faults.clear();
    rig.run_for(seconds(2));
    assert_eq!(rig.hosts().len(), 3);
}

#[test]
fn a_pause_stops_the_minimum_and_calls_off_its_connect() {
    let mut rig = Rig::start(RESIDENT);
    rig.network.faults.insert("192.0.2.1", Fault::Silent);
    rig.run_for(seconds(1));
    assert_eq!(rig.node.permits(), 1);
    rig.drive_node(|node, now| node.command(now, Command::Pause(None)));
    rig.settle();
    assert_eq!(rig.node.permits(), 0);
    rig.network.faults.clear();
    rig.run_for(seconds(100));
    assert_eq!(rig.network.dialled.len(), 1);
    rig.drive_node(|node, now| node.command(now, Command::Resume(None)));
    rig.run_for(seconds(1));
    assert_eq!(rig.hosts().len(), 3);
}

#[test]
fn minimums_above_a_shared_limit_evict_nothing() {
    for limit in ["max_db_connections", "max_server_connections"] {
        let mut rig = Rig::start(&format!("min_pool_size = 3\n{limit} = 4\nserver_idle_timeout = 5"));
        let clients = ["u0", "u1", "u2"].map(|user| {
            rig.run_for(seconds(1));
            rig.client("d", user)
        });
        // Each takes the one server that it needs.
        clients.iter().for_each(|&client| assert_eq!(rig.select(client), ROW));
        let servers = rig.server_ids();
        for _ in 0..10 {
            rig.run_for(seconds(60));
            clients.iter().for_each(|&client| assert_eq!(rig.select(client), ROW));
        }
        assert_eq!((servers.len(), rig.server_ids()), (4, servers));
    }
}

#[test]
fn max_server_connections_spans_all_that_leads_to_one_server() {
    let mut rig = Rig::start(
        "max_server_connections = 9\n[databases]\na = host=127.0.0.1 max_server_connections=2\nb = host=::1\n\
         c = host=127.0.0.1 port=5433",
    );
    let (waiter, holder) = (rig.client("b", "u1"), rig.holder("a", "u0"));
    rig.holder("b", "u1");
    rig.holder("c", "u0");
    assert_eq!((rig.select(waiter).as_str(), rig.hosts().len()), ("", 3));
    rig.commit(&[holder]);
    assert_eq!((rig.await_news(waiter).as_str(), rig.hosts().len()), (ROW, 3));
}

#[test]
fn clients_are_limited_by_database_and_by_the_name_they_log_in_with() {
    let mut rig = Rig::start(
        "max_db_client_connections = 2\nmax_user_client_connections = 3\n\
         [databases]\nd = host=192.0.2.1 user=u2\nwide = host=192.0.2.1 max_db_client_connections=9\n\
         [users]\nu2 = max_user_client_connections=1",
    );
    let refusal = |rig: &mut Rig, database, user, setting| {
        let client = rig.knock(database, user);
        assert_eq!(rig.heard(client), format!("53300: client connections exceeded ({setting})"));
    };
    let first = rig.client("d", "u0");
    rig.client("d", "u0");
    refusal(&mut rig, "d", "u1", "max_db_client_connections");
    for user in ["u0", "u1", "u2"] {
        rig.client("wide", user);
    }
    refusal(&mut rig, "wide", "u0", "max_user_client_connections");
    refusal(&mut rig, "wide", "u2", "max_user_client_connections");
    rig.hang_up(first);
    rig.settle();
    rig.client("d", "u0");
}

#[test]
fn three_busy_users_share_two_slots_evenly_and_a_slot_stays_for_100_ms() {
    const RUN: Duration = seconds(4);
    for limit in ["max_db_connections", "max_server_connections"] {
        for (clients_each, query_time) in [(1, TICK), (4, TICK), (4, 30 * TICK)] {
            let mut rig = Rig::start(&format!("{limit} = 2"));
            let clients: Vec<_> =
                (0..3 * clients_each).map(|n| rig.client("d", &format!("u{}", n % 3))).collect();
            let (mut served, dialled) = ([0; 3], rig.network.dialled.len());
            clients.iter().for_each(|&client| rig.write(client, &query("SELECT")));
            for _ in 0..RUN.as_millis() / query_time.as_millis() {
                rig.advance(query_time);
                rig.busy_servers().into_iter().for_each(|server| rig.run_server(server));
                for (number, &client) in clients.iter().enumerate() {
                    if rig.heard(client) == ROW {
                        served[number % 3] += 1;
                        rig.write(client, &query("SELECT"));
                    }
                }
                rig.deliver_all();
                assert!(rig.hosts().len() <= 2);
            }
            let (least, most) = (served.iter().min().unwrap(), served.iter().max().unwrap());
            assert!(*least > 10 && least * 3 >= most * 2, "{limit}, {clients_each} each: {served:?}");
            let changes = rig.network.dialled.len() - dialled;
            assert!(changes as u128 <= 2 + 2 * RUN.as_millis() / 100, "{changes}");
        }
    }
}

#[test]
fn a_slot_goes_to_the_longest_waiter_of_all_pools_and_not_to_one_that_has_timed_out() {
    let mut rig = Rig::start("max_db_connections = 1\n[users]\nu2 = query_wait_timeout=1");
    let [later, earlier, impatient] = ["u0", "u1", "u2"].map(|user| rig.client("d", user));
    let holder = rig.holder("d", "u0");
    for waiter in [impatient, earlier, later] {
        rig.ask(waiter, "BEGIN");
        rig.run_for(400 * TICK);
    }
    assert!(rig.heard(impatient).starts_with("53300"));
    rig.commit(&[holder]);
    assert_eq!([rig.heard(earlier), rig.heard(later)], ["CZ", ""]);
}

#[test]
fn a_pool_opens_eight_servers_at_once_and_their_lifetimes_end_apart() {
    let mut rig = Rig::start("server_idle_timeout = 0");
    let clients: Vec<_> = (0..20).map(|_| rig.client("d", "u0")).collect();
    rig.network.faults.insert("192.0.2.1", Fault::Silent);
    clients.iter().for_each(|&client| rig.write(client, &query("BEGIN")));
    rig.run_for(seconds(1));
    assert_eq!(rig.node.permits(), 1 + 8);
    rig.network.faults.clear();
    rig.run_for(seconds(16));
    clients.iter().for_each(|&client| assert_eq!(rig.ask(client, "COMMIT"), "CZCZ"));
    rig.run_for(seconds(3420));
    assert!((3..18).contains(&rig.hosts().len()), "{}", rig.hosts().len());
    rig.run_for(seconds(180));
    assert_eq!(rig.hosts().len(), 0);
}
