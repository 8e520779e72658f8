//! Every decision pgshoal makes, with no socket, clock or source of randomness.
//!
//! This crate serves the `pgshoal` binary and its simulator, which depend on its exact version. Its items
//! are hidden from the documentation because they are no interface for other programs.

#![forbid(unsafe_code)]
#![doc(hidden)]
#![allow(dead_code)]

pub mod config;
mod entropy;
mod login;
mod wire;
