//! Host lists and names.

use crate::rig::Rig;
use crate::rig::network::Fault;
use crate::stage::{ROW, TICK, seconds};

const A: &str = "192.0.2.1";
const B: &str = "192.0.2.2";
const C: &str = "192.0.2.3";
const V6: &str = "2001:db8::1";

fn with_list(options: &str) -> Rig {
    Rig::start(&format!("[databases]\nd = host={A},{B},{C} {options}"))
}

fn with_name(lines: &str, addresses: &[&'static str]) -> Rig {
    let mut rig = Rig::start(&format!("{lines}\n[databases]\n* = host=db.test"));
    rig.network.names.insert("db.test", addresses.into());
    rig
}

#[test]
fn hosts_take_turns_and_one_that_has_failed_sits_out_server_login_retry() {
    let mut rig = with_list("");
    rig.network.faults.insert(B, Fault::Refusing);
    rig.holders(4);
    assert_eq!(rig.network.dialled, [A, B, C, A, C]);
    rig.network.faults.clear();
    rig.run_for(seconds(15));
    rig.holders(3);
    assert_eq!(rig.hosts(), [A, C, A, C, A, B, C]);
}

#[test]
fn without_balancing_a_pool_stays_with_a_host_until_it_fails() {
    let mut rig = with_list("load_balance_hosts=disable");
    rig.holders(2);
    rig.network.faults.insert(A, Fault::Refusing);
    rig.holders(1);
    rig.network.faults.clear();
    rig.run_for(seconds(100));
    rig.holders(1);
    assert_eq!(rig.hosts()[..4], [A, A, B, B]);
}

#[test]
fn a_client_hears_of_a_failure_only_when_every_host_has_failed() {
    let mut rig = with_list("");
    rig.network.faults.extend([(A, Fault::Silent), (B, Fault::Refusing), (C, Fault::Refusing)]);
    let client = rig.knock("d", "u0");
    let heard = rig.heard_after(client, seconds(15));
    assert_eq!(heard, format!("08006: could not connect to server {C}:5432: refused"));
    assert_eq!(rig.network.dialled[..3], [A, B, C]);
    rig.network.faults.remove(A);
    rig.holders(1);
}

#[test]
fn a_full_host_is_passed_over() {
    let mut rig = with_list("load_balance_hosts=disable max_server_connections=2");
    rig.holders(6);
    assert_eq!(rig.hosts(), [A, A, B, B, C, C]);
}

#[test]
fn the_addresses_of_a_name_take_turns_after_one_look_up() {
    let mut rig = with_name("", &[A, B, V6]);
    rig.holders(4);
    rig.holder("other", "u0");
    assert_eq!((rig.hosts(), rig.network.lookups.get()), (vec![A, B, A, B, A], 1));
}

#[test]
fn each_address_of_a_name_is_tried_whether_the_one_before_refuses_or_is_silent() {
    let mut rig = with_name("", &[V6, A, B]);
    rig.network.faults.extend([(V6, Fault::Silent), (A, Fault::Refusing)]);
    let client = rig.knock("d", "u0");
    assert!(rig.heard_after(client, seconds(15)).ends_with("KZ"));
    assert_eq!(rig.network.dialled, [V6, A, B]);
}

#[test]
fn servers_whose_address_has_left_the_answer_go_at_their_release_though_the_pool_is_full() {
    let mut rig = with_name("default_pool_size = 4", &[A, B]);
    let holders = rig.holders(4);
    rig.commit(&holders[..2]);
    rig.network.names.insert("db.test", vec![C, B]);
    rig.run_for(seconds(14));
    assert_eq!(rig.hosts(), [A, B, A, B]);
    rig.run_for(seconds(1));
    assert_eq!(rig.hosts(), [B, A, B]);
    rig.commit(&holders[2..]);
    assert_eq!(rig.hosts(), [B, B]);
    rig.holders(4);
    assert!(rig.hosts().contains(&C) && !rig.hosts().contains(&A));
}

#[test]
fn a_resolver_that_fails_or_hangs_moves_no_database() {
    for is_stuck in [false, true] {
        let mut rig = with_name("", &[A]);
        let holders = rig.holders(1);
        rig.network.names.clear();
        rig.network.is_dns_stuck = is_stuck;
        rig.run_for(seconds(100));
        rig.holders(1);
        rig.commit(&holders);
        assert_eq!(rig.hosts(), [A, A]);
    }
}

#[test]
fn an_unknown_name_is_reported_and_remembered_for_dns_nxdomain_ttl() {
    let mut rig = with_name("dns_nxdomain_ttl = 5", &[]);
    rig.network.names.clear();
    for _ in 0..2 {
        let client = rig.knock("d", "u0");
        assert_eq!(
            rig.await_news(client),
            "08006: could not connect to server db.test:5432: DNS: no such name"
        );
        rig.network.names.insert("db.test", vec![A]);
    }
    assert_eq!(rig.network.lookups.get(), 1);
    rig.run_for(seconds(5));
    rig.holders(1);
}

#[test]
fn a_first_look_up_that_hangs_ends_with_server_connect_timeout() {
    let mut rig = with_name("", &[A]);
    rig.network.is_dns_stuck = true;
    let client = rig.knock("d", "u0");
    assert!(rig.heard_after(client, seconds(15)).ends_with("db.test:5432: server_connect_timeout"));
}

#[test]
fn a_name_is_looked_up_again_by_a_reload_and_no_more_once_it_is_unused() {
    let mut rig = with_name("server_idle_timeout = 20", &[A]);
    let client = rig.client("d", "u0");
    rig.network.names.insert("db.test", vec![B]);
    rig.reload("server_idle_timeout = 20\n[databases]\n* = host=db.test");
    rig.run_for(TICK);
    assert_eq!((rig.select(client).as_str(), rig.hosts()), (ROW, vec![B]));
    rig.hang_up(client);
    rig.run_for(seconds(1000));
    assert_eq!((rig.network.lookups.get(), rig.listed("DNS_HOSTS").len()), (3, 0));
}
