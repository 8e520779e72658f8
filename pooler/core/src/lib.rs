//! Every decision pgshoal makes, with no socket, clock or source of randomness.
//!
//! A process has one [`Node`] and a [`Worker`] for each thread. Both take input through `handle_*` calls that
//! carry the time, give output through a `poll_*` call, and have one next deadline.
//!
//! This crate serves the `pgshoal` binary and its simulator, which depend on its exact version. Its items
//! are hidden from the documentation because they are no interface for other programs.

#![forbid(unsafe_code)]
#![doc(hidden)]

mod budget;
mod cancel;
mod census;
pub mod config;
mod console;
mod entropy;
mod fleet;
mod handover;
mod ids;
mod job;
mod login;
mod mail;
mod marks;
mod metrics;
mod mutant;
mod node;
mod pool;
mod relay;
mod sql;
mod time;
mod watch;
mod wire;
mod worker;

pub use census::{Census, NearEnd};
pub use console::Command;
pub use handover::{Claim, ClaimStep, Departure, Detached, Estate, Frame, Handover, Offer, SocketName};
pub use ids::{ConnId, WorkerId};
pub use job::Job;
pub use login::{CertificateNames, Lane, Outside, Peer, TlsFacts, TlsStart};
pub use mail::{MovingServer, NodeMail, Shutdown, WorkerMail};
pub use marks::{Mark, Marks};
pub use metrics::Exporter;
#[cfg(feature = "mutants")]
pub use mutant::Mutant;
pub use node::{Change, Node, NodeRequest, Prepared, Preparer, Ticket};
#[cfg(feature = "fuzzing")]
pub use sql::Reading;
pub use time::Instant;
pub use watch::sql as monitor_sql;
pub use worker::{ConnectError, Output, Worker, overload_error};
