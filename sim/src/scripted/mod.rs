//! Scripted runs of the cores. Each bug that a sweep has found stays here as a short test, since a seed means
//! the same only until the next commit.

mod cancels;
mod caps;
mod clients;
mod interleavings;
mod logins;
mod pair;
mod sharing;
mod state;
mod statements;
