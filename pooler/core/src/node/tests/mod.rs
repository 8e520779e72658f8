//! What the node keeps for logins, with the time and the answers supplied by hand.

mod book;
mod inquiries;
mod passwords;

use std::time::Duration;

use crate::ids::{ConnId, Seat, WorkerId};
use crate::login::Answer;
use crate::time::Instant;

fn at(seconds: u64) -> Instant {
    Instant::after_origin(Duration::from_secs(seconds))
}

fn seat(index: usize) -> Seat {
    Seat { worker: WorkerId(index as u16 % 4), conn: ConnId { index: index as u32, generation: 0 } }
}
