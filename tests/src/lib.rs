//! Starts real PostgreSQL servers and pgshoal processes, and talks to them.
//!
//! This is test code: whatever goes wrong, other than what a method returns, is a panic that says why.

mod certificate;
mod client;
mod daemon;
mod message;
mod pooler;
mod postgres;
mod process;
mod psql;
pub mod request;
mod site;
mod wait;

pub use certificate::{Certificate, CertificateBuilder};
pub use client::{Address, CancelKey, Client, Login};
pub use daemon::find_daemon;
pub use message::{Diagnostic, Message, Reply};
pub use pooler::{Pooler, PoolerBuilder, pgshoal_binary};
pub use postgres::{Postgres, PostgresBuilder, postgres_program};
pub use process::{Process, raise_descriptor_limit};
pub use psql::Psql;
pub use rustix::process::Signal;
pub use site::Site;
pub use wait::{DEADLINE, wait_for, wait_until};
