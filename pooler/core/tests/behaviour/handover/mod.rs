//! One process taking over from another.

mod connections;
mod faults;
mod hosts;
mod interleavings;
mod line;
mod listeners;
mod pins;
mod refusals;
mod samples;
