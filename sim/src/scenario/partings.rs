//! A further port, `client_lifetime`, and shutdowns that send clients away.

use std::time::Duration;

use pgshoal_core::Shutdown;

use super::Climate;
use crate::rng::Rng;

pub(crate) const FURTHER_PORT: u16 = 6433;

/// Lines for the end of an ini, whose last section is the global one.
pub(super) fn generate_lines(rng: &mut Rng, climate: Climate, duration: Duration) -> String {
    let mut lines = String::new();
    let mut set =
        |key: &str, share: f64| lines += &format!("{key} = {:.3}\n", duration.as_secs_f64() * share);
    if rng.chance(0.08) {
        set("client_lifetime", *rng.pick(&[0.05, 0.15, 0.4]));
    }
    if rng.chance(0.06) {
        set("shutdown_delay", *rng.pick(&[0.0, 0.0, 0.05]));
        set("shutdown_timeout", *rng.pick(&[0.01, 0.05, 0.2]));
    }
    // Waits beside a session's idle server could not be judged.
    if climate != Climate::Orderly && rng.chance(0.08) {
        let mode = rng.pick(&["session", "session", "transaction", "statement"]);
        lines += &format!("[ports]\n{FURTHER_PORT} = pool_mode={mode}\n");
    }
    lines
}

pub(super) fn pick_signal(rng: &mut Rng) -> Shutdown {
    *rng.pick(&[Shutdown::WaitForClients, Shutdown::WaitForClients, Shutdown::WaitForServers])
}
