//! What each pool setting does, on two workers and to the millisecond.

mod cluster;
mod failover;
mod handover;
mod hosts;
mod partings;
mod ports;
mod reloads;
#[path = "../rig/mod.rs"]
mod rig;
mod scale;
mod sizes;
mod stage;
mod standbys;
mod timeouts;
mod upkeep;
