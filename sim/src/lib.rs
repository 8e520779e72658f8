//! A deterministic simulator for pgshoal. Its interface is the `pgshoal-sim` command; the library serves that
//! command and its tests.

#![doc(hidden)]

#[cfg(not(tokio_unstable))]
compile_error!(
    "the simulator needs `--cfg tokio_unstable` to seed tokio. .cargo/config.toml sets it unless RUSTFLAGS is \
     set: add it there, or build the pooler alone with `cargo build --release -p pgshoal`"
);

mod cli;
mod cores;
mod database;
mod entrance;
mod fleet;
#[cfg(feature = "mutants")]
mod mutants;
mod network;
mod panics;
mod pooler;
pub mod postgres;
mod report;
pub mod rng;
mod scenario;
mod scram;
#[cfg(test)]
mod scripted;
mod services;
mod succession;
mod sweep;
mod tls;
mod trace;
mod under_turmoil;
pub mod wire;
mod world;

pub use cli::main;
