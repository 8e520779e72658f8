//! The throughput of four nodes on one total of servers, when most clients are on one of them.

use std::fmt;
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use pgshoal_tests::{Client, wait_until};

use crate::contender::{Contender, Running, Stage};
use crate::options::Options;
use crate::pgbench::{WARM_UP_SECONDS, number_after, pgbench};

pub(crate) const SERVERS: u32 = 40;
const NODES: u32 = 4;
/// It waits and does not compute, so that connections limit the throughput and cores do not.
const TRANSACTION: &str = "SELECT pg_sleep(0.01)\n";
const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) struct SkewRun {
    pub(crate) transactions_per_second: f64,
    pub(crate) on_busy_node: f64,
    /// The highest count in `pg_stat_activity`, with the warm-up.
    pub(crate) most_servers: u32,
}

impl fmt::Display for SkewRun {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { transactions_per_second: rate, most_servers, .. } = self;
        write!(f, "{rate:.0} transactions a second on at most {most_servers} connections")
    }
}

/// The clients of each node: 80% on the first, and the rest as evenly as they go.
pub(crate) fn spread(clients: u32) -> Vec<u32> {
    let (rest, others) = (clients / 5, NODES - 1);
    [clients - rest].into_iter().chain((0..others).rev().map(|node| (rest + node) / others)).collect()
}

pub(crate) fn measure(contender: &Contender, stage: &Stage, options: &Options) -> SkewRun {
    let mut observer = stage.postgres.connect();
    wait_until("the servers of the run before have gone", || count_servers(&mut observer) == 0);
    let fleet = contender.start_fleet(stage, NODES, SERVERS);
    let script = format!("--file={}", stage.postgres.site().write("skew.sql", TRANSACTION).display());
    let load = |node: &Running, clients: u32, seconds: u32| {
        let sizes = [format!("--client={clients}"), format!("--time={seconds}")];
        number_after("tps = ", &pgbench(stage, node.port(), &["--no-vacuum", &script, &sizes[0], &sizes[1]]))
    };
    let mut most_servers = 0;
    let mut run_for = |seconds: u32| -> Vec<f64> {
        thread::scope(|scope| {
            let nodes = fleet.iter().zip(spread(options.skew_clients));
            let loads: Vec<_> =
                nodes.map(|(node, clients)| scope.spawn(move || load(node, clients, seconds))).collect();
            while !loads.iter().all(ScopedJoinHandle::is_finished) {
                most_servers = most_servers.max(count_servers(&mut observer));
                thread::sleep(SAMPLE_INTERVAL);
            }
            loads.into_iter().map(|load| load.join().expect("pgbench's rate")).collect()
        })
    };
    run_for(WARM_UP_SECONDS);
    let rates = run_for(options.seconds());
    assert!(most_servers >= NODES, "the samples missed the poolers' connections");
    SkewRun { transactions_per_second: rates.iter().sum(), on_busy_node: rates[0], most_servers }
}

fn count_servers(observer: &mut Client) -> u32 {
    let sql = "SELECT count(*) FROM pg_stat_activity \
               WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
    observer.value(sql).parse().expect("a count")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_node_has_four_fifths_of_the_clients_and_no_node_has_none() {
        assert_eq!(spread(40), [32, 3, 3, 2]);
        assert_eq!(spread(15), [12, 1, 1, 1]);
        assert_eq!(spread(101), [81, 7, 7, 6]);
    }
}
