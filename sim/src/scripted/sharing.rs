//! Sharing a pool between workers.

use std::time::Duration;

use pgshoal_core::Mark;

use super::pair::{MS, Pair};
use crate::network::WireId;
use crate::postgres::Options;
use crate::postgres::Statement::Echo;
use crate::scenario::micros;

/// `spread` gives each worker's number of clients, all of which keep the pool busy.
fn saturated(spread: &[usize], pool_size: u32, running_micros: u64) -> (Pair, Vec<WireId>) {
    let postgres =
        Options { running_time: micros(0..2 * running_micros), max_connections: 300, ..Options::default() };
    let mut pair =
        Pair::with_postgres(spread.len() as u16, &format!("default_pool_size = {pool_size}"), postgres);
    let workers = spread.iter().enumerate().flat_map(|(worker, &clients)| vec![worker as u16; clients]);
    let clients: Vec<_> = workers.map(|worker| pair.log_in(worker)).collect();
    clients.iter().for_each(|&client| pair.keep_busy(client, &Echo));
    (pair, clients)
}

/// Transactions and moves while `play` runs.
fn measure(pair: &mut Pair, clients: &[WireId], play: impl FnOnce(&mut Pair)) -> (u64, u64) {
    let count = |pair: &mut Pair| {
        (
            clients.iter().map(|&client| u64::from(pair.turns(client))).sum::<u64>(),
            pair.marks(Mark::ServerMoved),
        )
    };
    pair.run_for(100 * MS);
    let before = count(pair);
    play(pair);
    let after = count(pair);
    (after.0 - before.0, after.1 - before.1)
}

#[test]
fn under_even_load_at_most_one_transaction_in_100_moves_a_server() {
    for (spread, running_micros) in [
        ([64; 4], 800),
        ([58, 71, 60, 67], 800),
        ([16; 4], 800),
        ([64; 4], 200),
        ([6; 4], 300),
        ([8; 4], 300),
        ([40, 90, 60, 66], 800),
        ([64; 4], 2000),
    ] {
        let (mut pair, clients) = saturated(&spread, 20, running_micros);
        let (transactions, moves) =
            measure(&mut pair, &clients, |pair| pair.run_for(Duration::from_micros(1000 * running_micros)));
        println!("{spread:?} at {running_micros} us: {moves} moves in {transactions} transactions");
        assert!(
            transactions > 10_000 && moves * 100 <= transactions,
            "{moves} moves in {transactions} for {spread:?}"
        );
    }
}

/// Prints the table of the performance page.
#[test]
fn the_mail_of_a_transaction_stays_bounded_as_workers_are_added() {
    for (clients_each, servers_each) in [(4, 4), (12, 4), (12, 1)] {
        for workers in [2, 4, 16, 64] {
            let pool_size = servers_each * workers as u32;
            let (mut pair, clients) = saturated(&vec![clients_each; workers], pool_size, 2000);
            while pair.logins().len() < pool_size as usize {
                assert!(pair.now < 3000 * MS, "the pool does not fill");
                pair.run_for(20 * MS);
            }
            let mut letters = 0;
            let (transactions, moves) = measure(&mut pair, &clients, |pair| {
                let before = pair.shell.letters_posted;
                pair.run_for(10_000 * MS / pool_size);
                letters = pair.shell.letters_posted - before;
            });
            let [letters, moves] = [letters, moves].map(|count| count as f64 / transactions as f64);
            let load =
                format!("{workers} workers with {clients_each} clients and {servers_each} servers each");
            println!("{load}: {letters:.3} letters and {moves:.4} moves per transaction");
            assert!(transactions > 2000 && letters < 3.0 && moves < 0.2, "{load}");
        }
    }
}

#[test]
fn a_pool_of_one_serves_all_workers_in_turn_from_one_backend() {
    let (mut pair, clients) = saturated(&[17, 9, 5, 1], 1, 100);
    pair.run_for(500 * MS);
    let turns: Vec<_> = clients.iter().map(|&client| pair.turns(client)).collect();
    let (least, most) = (turns.iter().min().unwrap(), turns.iter().max().unwrap());
    assert!(*least > 20 && least * 4 >= *most, "{turns:?}");
    assert_eq!(pair.logins().len(), 1);
}

#[test]
fn a_stalled_worker_does_not_drain_the_pool() {
    let (mut pair, clients) = saturated(&[32, 32], 10, 500);
    let (before, _) = measure(&mut pair, &clients[..32], |pair| pair.run_for(100 * MS));
    pair.weather.stalled_until[1] = Duration::MAX;
    let (during, _) = measure(&mut pair, &clients[..32], |pair| pair.run_for(100 * MS));
    assert!(during * 2 > before, "{during} transactions during the stall, {before} before it");
}

#[test]
fn a_login_right_behind_the_first_opens_no_second_server() {
    let mut pair = Pair::new(2, "default_pool_size = 5");
    for worker in [0, 1, 0, 1] {
        let client = pair.log_in(worker);
        assert_eq!(pair.ask(client, &[Echo]), "TDCZ");
    }
    assert_eq!(pair.logins().len(), 1);
}
