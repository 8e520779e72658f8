//! The throughput of four nodes on one total of servers, when most clients are on one of them.

use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use pgshoal_tests::{Client, Site, wait_until};

use super::{Case, RATE_TITLE};
use crate::contender::{Contender, Kind, PGBOUNCER, PGSHOAL, Running, Terms};
use crate::grid::Grid;
use crate::machine::Placement;
use crate::report::{Report, Target};
use crate::roles::{BENCH, Outcome};
use crate::stage::Stage;

const SERVERS: u32 = 40;
const NODES: u32 = 4;
/// It waits and does not compute, so that connections limit the throughput and cores do not.
const TRANSACTION: &str = "--script=SELECT pg_sleep(0.01)";
const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);
const CASE: &str = "80% on one node";

struct SkewRun {
    transactions_per_second: f64,
    /// The highest count in `pg_stat_activity`, with the warm-up.
    most_servers: u32,
}

pub(super) fn measure(stage: &Stage, placement: &Placement, report: &mut Report) {
    let clients = spread(stage.options.skew_clients);
    report.heading(&format!("A fleet under skewed load: clients {clients:?}, {SERVERS} servers"));
    let contenders = stage.contenders(&[Kind::Pgbouncer]);
    let grid = Grid::take(stage.options.runs(), &[Case(CASE, ())], &contenders, |_, contender| {
        run(stage, placement, contender, &clients)
    });
    let rate = grid.figure(RATE_TITLE, 0, |run| run.transactions_per_second);
    let servers = grid.figure("Most connections", 0, |run| run.most_servers.into());
    report.table_and_chart(&rate, "skew");
    report.table(&servers);
    assert!(servers.samples(CASE, PGSHOAL).highest() <= SERVERS.into(), "the fleet passed its limit");
    report.judge(
        "Skewed fleet: throughput over PgBouncer's",
        rate.against(CASE, PGBOUNCER),
        Target::AtLeast(2.0),
    );
}

/// The clients of each node: 80% on the first, and the rest as evenly as they go.
fn spread(clients: u32) -> Vec<u32> {
    let (rest, others) = (clients / 5, NODES - 1);
    [clients - rest].into_iter().chain((0..others).rev().map(|node| (rest + node) / others)).collect()
}

fn run(stage: &Stage, placement: &Placement, contender: &Contender, clients: &[u32]) -> SkewRun {
    let mut observer = stage.connect();
    wait_until("the servers of the run before have gone", || count_servers(&mut observer) == 0);
    let fleet = start_fleet(stage, placement, contender, clients[0]);
    thread::scope(|scope| {
        let load = |(node, clients): (&Running, &u32)| {
            let mut load = stage.start_load(node.address, &["pgbench", &clients.to_string(), TRANSACTION]);
            scope.spawn(move || Outcome::parse(&[(); 3].map(|()| load.line())[2]).per_second())
        };
        let (loads, mut most_servers) = (fleet.iter().zip(clients).map(load).collect::<Vec<_>>(), 0);
        while !loads.iter().all(ScopedJoinHandle::is_finished) {
            most_servers = most_servers.max(count_servers(&mut observer));
            thread::sleep(SAMPLE_INTERVAL);
        }
        assert!(most_servers >= NODES, "the samples missed the poolers' connections");
        let rates = loads.into_iter().map(|load| load.join().expect("pgbench's rate"));
        SkewRun { transactions_per_second: rates.sum(), most_servers }
    })
}

/// pgshoals share the servers, and PgBouncers divide them.
fn start_fleet(stage: &Stage, placement: &Placement, contender: &Contender, clients: u32) -> Vec<Running> {
    let terms = |pool_size| Terms::new(stage.postgres, pool_size, clients);
    if contender.kind == Kind::Pgbouncer {
        return (0..NODES).map(|_| contender.start(stage, placement, terms(SERVERS / NODES))).collect();
    }
    let (sites, host): (Vec<_>, _) =
        ((1..=NODES).map(|id| (id, Site::reserve())).collect(), stage.load_host.way_back);
    let peers: String =
        sites.iter().map(|(id, site)| format!("{id} = host={host} port={}\n", site.port())).collect();
    let join = |(id, site)| {
        let lines = format!(
            "limit_scope = fleet\npeer_id = {id}\npeer_secret = only for a benchmark\n[peers]\n{peers}"
        );
        contender.clone().with_line(&lines).start_at(site, stage, placement, terms(SERVERS))
    };
    let fleet: Vec<_> = sites.into_iter().map(join).collect();
    fleet.iter().for_each(|node| node.processes[0].wait_for_log("every peer has answered"));
    fleet
}

fn count_servers(observer: &mut Client) -> u32 {
    let sql = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE usename = '{BENCH}' AND pid <> pg_backend_pid()"
    );
    observer.value(&sql).parse().expect("a count")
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
