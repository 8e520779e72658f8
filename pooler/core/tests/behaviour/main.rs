//! What each pool setting does, on two workers and to the millisecond.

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
mod timeouts;
mod upkeep;
