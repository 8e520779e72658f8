//! A deterministic simulator for pgshoal.

pub mod postgres;
pub mod rng;
pub mod wire;
