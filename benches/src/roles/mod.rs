//! The servers and loads. Each is a process of its own, so that it can run on another host.
//!
//! A server prints its address. A load prints a line as its measured part begins, another as that ends, and
//! then its [`Outcome`].

mod canned;
mod frames;
mod generator;
mod logins;
mod pgbench;
mod poller;
mod postgres;
mod relay;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use clap::Parser;
pub(crate) use generator::ROW_BYTES;
pub(crate) use logins::VERIFIER;
use pgshoal_tests::{Login, raise_descriptor_limit};
pub(crate) use postgres::MAX_CONNECTIONS;

/// As the first argument, it makes the rest a [`Role`].
pub(crate) const FLAG: &str = "--role";
/// The name of the user and of the database, and the password where one is asked for.
pub(crate) const BENCH: &str = "bench";
pub(crate) const WARM_UP: Duration = Duration::from_millis(500);

#[derive(Parser)]
pub(crate) enum Role {
    Postgres {
        listen: IpAddr,
    },
    Canned {
        listen: IpAddr,
    },
    Relay {
        listen: IpAddr,
        server: SocketAddr,
    },
    Generator {
        target: SocketAddr,
        seconds: u64,
        clients: usize,
        sql: String,
    },
    Logins {
        target: SocketAddr,
        seconds: u64,
    },
    Pgbench {
        target: SocketAddr,
        seconds: u64,
        clients: usize,
        #[command(flatten)]
        work: pgbench::Work,
    },
    /// Makes pgbench's tables.
    Tables {
        target: SocketAddr,
        scale: u32,
    },
}

impl Role {
    pub(crate) fn play(self) {
        raise_descriptor_limit();
        match self {
            Self::Postgres { listen } => postgres::serve(listen),
            Self::Canned { listen } => canned::serve(listen),
            Self::Relay { listen, server } => relay::serve(listen, server),
            Self::Generator { target, seconds, clients, sql } => {
                generator::run(target, Duration::from_secs(seconds), clients, &sql).print()
            }
            Self::Logins { target, seconds } => logins::run(target, Duration::from_secs(seconds)).print(),
            Self::Pgbench { target, seconds, clients, work } => work.run(target, seconds, clients).print(),
            Self::Tables { target, scale } => pgbench::make_tables(target, scale),
        }
    }
}

fn announce_start() {
    println!("started");
}

fn announce_end() {
    println!("ended");
}

pub(crate) fn login() -> Login {
    Login::new(BENCH, BENCH).password(BENCH)
}

/// What a load did between its two announcements. Only the generator counts bytes, and only pgbench latencies.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Outcome {
    pub(crate) transactions: f64,
    pub(crate) seconds: f64,
    pub(crate) bytes: f64,
    pub(crate) p99_milliseconds: f64,
    pub(crate) longest_milliseconds: f64,
}

impl Outcome {
    fn print(self) {
        let Self { transactions, seconds, bytes, p99_milliseconds, longest_milliseconds } = self;
        println!("{transactions} {seconds} {bytes} {p99_milliseconds} {longest_milliseconds}");
    }

    pub(crate) fn parse(line: &str) -> Self {
        let numbers: Vec<f64> = line.split(' ').map(|word| word.parse().expect("a number")).collect();
        let [transactions, seconds, bytes, p99_milliseconds, longest_milliseconds] = numbers[..] else {
            panic!("{line:?} is no outcome")
        };
        assert!(transactions > 0.0, "the load finished no transaction");
        Self { transactions, seconds, bytes, p99_milliseconds, longest_milliseconds }
    }

    pub(crate) fn per_second(&self) -> f64 {
        self.transactions / self.seconds
    }
}
