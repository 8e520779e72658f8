//! Ten times the clients, pools or users cost ten times the work and no more. Work is counted, not timed.

use crate::rig::Rig;
use crate::rig::wire::query;
use crate::stage::{ROW, TICK, seconds};

/// Tables double, so a tenfold one may have a little more slack.
const MOST_GROWTH: u64 = 12;

/// All log in, all ask at once, the console looks, and all leave. `place` gives each its database and user.
fn work(lines: &str, count: usize, place: fn(usize) -> (usize, usize)) -> [u64; 3] {
    let mut rig =
        Rig::with_users(count, &format!("client_login_timeout = 0\nquery_wait_timeout = 0\n{lines}"));
    let knock = |number| {
        let (database, user) = place(number);
        rig.advance(TICK / 100);
        rig.connect(number % 2, &format!("d{database}"), &format!("u{user}"), "")
    };
    let clients: Vec<_> = (0..count).map(knock).collect();
    let await_all = |rig: &mut Rig, ending: &str| {
        for &client in &clients {
            let heard = (0..100).map(|_| rig.await_news(client)).find(|heard| !heard.is_empty());
            assert!(heard.is_some_and(|heard| heard.ends_with(ending)));
        }
    };
    await_all(&mut rig, "KZ");
    for &client in &clients {
        rig.advance(TICK / 100);
        rig.write(client, &query("SELECT"));
    }
    await_all(&mut rig, ROW);
    assert!(!rig.listed("POOLS").is_empty() && rig.listed("CLIENTS").len() >= count);
    clients.iter().for_each(|&client| rig.hang_up(client));
    rig.run_for(seconds(1));
    [rig.letters_delivered, rig.node.limit_checks(), rig.allocated_bytes]
}

#[track_caller]
fn assert_linear(count: usize, lines: &str, place: fn(usize) -> (usize, usize)) {
    let [small, large] = [count, 10 * count].map(|count| work(lines, count, place));
    let is_linear = small.iter().zip(large).all(|(small, large)| large <= small * MOST_GROWTH);
    assert!(is_linear, "letters, checks of limits and bytes grew from {small:?} to {large:?}");
}

#[test]
fn clients_of_one_pool() {
    assert_linear(100, "default_pool_size = 10", |_| (0, 0));
}

#[test]
fn clients_of_a_pool_that_opens_a_server_for_each() {
    assert_linear(300, "default_pool_size = 2\nserver_lifetime = 0", |_| (0, 0));
}

#[test]
fn databases() {
    assert_linear(100, "", |number| (number, 0));
}

#[test]
fn databases_that_are_each_at_their_own_limit() {
    assert_linear(100, "max_db_connections = 1\nmax_server_connections = 5000", |number| {
        (number / 2, number % 2)
    });
}

#[test]
fn users_behind_one_limit() {
    assert_linear(100, "max_db_connections = 5", |number| (0, number));
}
