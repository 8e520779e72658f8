//! Clients that log in with SCRAM and leave, again and again.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use pgshoal_tests::{Address, request};

use super::{Outcome, WARM_UP, announce_end, announce_start, login};

/// Of the password `bench`. A pooler derives no key from a verifier, so the single iteration spares only the clients.
pub(crate) const VERIFIER: &str = "SCRAM-SHA-256$1:MDEyMzQ1Njc4OWFiY2RlZg==$\
    UvlNqpZ56RXtc2iwhCyxAU+BObxIUN3hBFFQ3kWLmxY=:YmyHKP6l1tn+R9iUy+mfiOWjWGaeAbxPsLy89oJQDRo=";
const CLIENTS: usize = 16;

pub(super) fn run(target: SocketAddr, length: Duration) -> Outcome {
    let (logins, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    let come_and_go = || {
        while !is_over.load(Relaxed) {
            let (mut client, reply) = login().attempt(&Address::Tcp(target));
            let requests = reply.0.iter().filter(|message| message.tag == b'R').count();
            assert!(reply.status().is_some() && requests == 4, "this was no SCRAM login: {reply:?}");
            client.send(&request::terminate());
            // The side that closes first keeps its port in TIME_WAIT, and the clients would run out.
            client.read_to_end();
            logins.fetch_add(1, Relaxed);
        }
    };
    thread::scope(|scope| {
        (0..CLIENTS).for_each(|_| drop(scope.spawn(come_and_go)));
        thread::sleep(WARM_UP);
        announce_start();
        let (began, before) = (Instant::now(), logins.load(Relaxed));
        thread::sleep(length);
        let (seconds, after) = (began.elapsed().as_secs_f64(), logins.load(Relaxed));
        announce_end();
        is_over.store(true, Relaxed);
        Outcome { transactions: (after - before) as f64, seconds, ..Outcome::default() }
    })
}
