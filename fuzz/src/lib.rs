//! One module for each fuzz target: `run` judges an input, and `seeds` makes the inputs to start from.
//!
//! The four targets that speak the protocol read their input as a `script`, and play it on a `rig`.

pub mod auth_file;
pub mod client_login;
pub mod client_messages;
pub mod config;
mod dialogue;
pub mod node;
mod rig;
mod script;
mod secrets;
pub mod server_messages;
