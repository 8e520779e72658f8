//! Pools that share a limit.

use std::time::Duration;

use super::pair::{MS, Pair};
use crate::postgres::Statement::Echo;
use crate::postgres::{Auth, Options, User};
use crate::scenario::{load_ini, micros};

const USERS: [&str; 3] = ["alice", "bob", "carol"];

fn shared_by_three(workers: u16, hosts: &str, settings: &str, running_micros: u64) -> Pair {
    let ini = format!(
        "[databases]\npostgres = host={hosts}\n[pgbouncer]\nauth_type = trust\nauth_file = users\n\
         pool_mode = transaction\nserver_tls_sslmode = disable\n{settings}"
    );
    let config = load_ini(&ini, |_| USERS.map(|user| format!("\"{user}\" \"\"\n")).concat());
    let users = USERS.map(|user| User::new(user, Auth::Trust)).into();
    let running_time = micros(0..2 * running_micros);
    Pair::with_config(workers, &config, Options { users, running_time, ..Options::default() })
}

#[test]
fn equally_busy_users_take_turns_at_a_cap_and_each_slot_stays_for_100_ms() {
    const TURNS: u32 = 20;
    for (setting, cap, workers, clients_each, running_micros) in [
        ("max_db_connections", 2, 1, 1, 2000),
        ("max_db_connections", 2, 4, 4, 2000),
        ("max_db_connections", 1, 2, 3, 2000),
        ("max_db_connections", 4, 3, 6, 8000),
        ("max_server_connections", 2, 2, 4, 2000),
        ("max_server_connections", 2, 3, 2, 30_000),
    ] {
        let mut pair = shared_by_three(workers, "10.0.0.1", &format!("{setting} = {cap}"), running_micros);
        let clients = USERS.map(|user| {
            (0..clients_each).map(|index| pair.log_in_as(index % workers, user)).collect::<Vec<_>>()
        });
        clients.iter().flatten().for_each(|&client| pair.keep_busy(client, &Echo));
        let logins_before = pair.logins().len();
        pair.run_for(100 * MS * TURNS);
        let served = clients.map(|own| own.into_iter().map(|client| pair.turns(client)).sum::<u32>());
        let (least, most) = (*served.iter().min().unwrap(), *served.iter().max().unwrap());
        let changes = (pair.logins().len() - logins_before) as u32;
        let case = format!("{served:?} with {changes} changes under {setting} = {cap} on {workers} workers");
        println!("{case}");
        assert!(least > 0 && least * 3 >= most, "{case}");
        assert!(changes <= cap * (TURNS + 1), "{case}");
    }
}

#[test]
fn room_at_a_dead_host_does_not_keep_a_pool_from_its_turn_at_a_full_one() {
    for hosts in ["10.0.0.0,10.0.0.1", "10.0.0.1,10.0.0.0", "10.0.0.0,10.0.0.1 load_balance_hosts=disable"] {
        let mut pair = shared_by_three(2, hosts, "max_server_connections = 1", 0);
        let clients = USERS.map(|user| pair.log_in_as(0, user));
        for client in clients {
            pair.query(client, &[Echo]);
            pair.run_for(Duration::from_millis(150));
            assert_eq!(pair.heard(client), "TDCZ", "{hosts}");
        }
    }
}
