//! One module for each fuzz target: `run` judges an input, and `seeds` makes the inputs to start from.
//!
//! Four targets read their input as a `script`, and play it on a `rig`. `console`, `handover`, `peer`, `proxy` and `scram` need only a `lobby`.

pub mod auth_file;
pub mod client_login;
pub mod client_messages;
pub mod config;
pub mod console;
mod dialogue;
pub mod handover;
pub mod hba;
mod lobby;
pub mod node;
pub mod peer;
pub mod proxy;
mod rig;
pub mod scram;
mod script;
mod secrets;
pub mod server_messages;
pub mod sql;
