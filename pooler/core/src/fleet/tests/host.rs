//! A model of a node: it opens servers up to its ceilings, and closes them only when their transactions end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::millis;
use crate::budget::Scope;
use crate::config::Config;
use crate::entropy::Entropy;
use crate::fleet::{Attempt, Fleet, LinkEvent, Usage};
use crate::ids::Seat;
use crate::time::Instant;

const CLOSING: Duration = Duration::from_millis(20);
const TURN: Duration = Duration::from_millis(300);

/// Its times are the world's, unless they are an `Instant`.
pub(super) struct Host {
    pub(super) fleet: Fleet,
    pub(super) pools: Vec<Pool>,
    pub(super) inbox: BTreeMap<(Duration, u64), Event>,
    pub(super) frozen_until: Duration,
    pub(super) started: Duration,
    /// Of its clock.
    pub(super) rate: f64,
    pub(super) balances: u64,
}

pub(super) enum Event {
    Link(Seat, LinkEvent),
    DialFailed(Attempt),
}

/// It shares none of its limits with another pool of its node.
#[derive(Default)]
pub(super) struct Pool {
    pub(super) scopes: Vec<Scope>,
    pub(super) ceiling: u32,
    /// Each begins a transaction whenever it can.
    pub(super) clients: u32,
    pub(super) longest_transaction: Duration,
    pub(super) servers: Vec<Server>,
    /// Since when, and when it was fed.
    hunger: Option<(Instant, Option<Instant>)>,
    pub(super) connects: u32,
    pub(super) transactions: u32,
}

#[derive(Default)]
pub(super) struct Server {
    /// Its last transaction.
    pub(super) began: Duration,
    busy_until: Duration,
    is_closing: bool,
    /// It comes under an exception to the limit.
    pub(super) is_excused: bool,
}

impl Host {
    pub(super) fn new(now: Duration, config: Config, pools: &[Vec<Scope>], seed: [u8; 32]) -> Self {
        let fleet = Fleet::new(Instant::ORIGIN, Arc::new(config), Entropy::from_seed(seed));
        let pool = |scopes: &Vec<Scope>| Pool {
            scopes: scopes.clone(),
            ceiling: scopes.iter().map(|scope| fleet.ceiling(scope)).min().unwrap(),
            longest_transaction: millis(20),
            ..Pool::default()
        };
        let (pools, inbox) = (pools.iter().map(pool).collect(), BTreeMap::new());
        Self { fleet, pools, inbox, frozen_until: now, started: now, rate: 1.0, balances: 0 }
    }

    pub(super) fn clock(&self, now: Duration) -> Instant {
        Instant::after_origin((now - self.started).mul_f64(self.rate))
    }

    pub(super) fn step(&mut self, now: Duration) {
        let clock = self.clock(now);
        if self.fleet.has_lapsed(clock) {
            self.balance(now);
        }
        while let Some(entry) = self.inbox.first_entry().filter(|entry| entry.key().0 <= now) {
            match entry.remove() {
                Event::Link(seat, event) => self.fleet.handle_link(clock, seat, event),
                Event::DialFailed(attempt) => self.fleet.handle_dial_failed(clock, attempt, "no route"),
            }
        }
        if self.fleet.next_deadline().is_some_and(|deadline| deadline <= clock) {
            self.balance(now);
        }
    }

    pub(super) fn balance(&mut self, now: Duration) {
        let clock = self.clock(now);
        let usage = self.pools.iter().flat_map(|pool| {
            let (open, hunger) = (pool.servers.len() as u32, pool.hunger.map(|(since, _)| since));
            pool.scopes.iter().map(move |scope| Usage { scope, open, demand: pool.clients, hunger })
        });
        let mut ceilings = self.fleet.balance(clock, &usage.collect::<Vec<_>>()).into_iter();
        for pool in &mut self.pools {
            pool.ceiling = ceilings.by_ref().take(pool.scopes.len()).min().unwrap();
        }
        self.balances += 1;
        assert!(self.fleet.next_deadline().is_none_or(|deadline| deadline > clock), "the timer spins");
    }
}

impl Pool {
    pub(super) fn work(&mut self, now: Duration, clock: Instant, entropy: &mut Entropy) {
        self.servers.retain(|server| !server.is_closing || now < server.busy_until);
        let fits = self.servers.len() as u32 <= self.ceiling;
        let mut live = self.servers.iter().filter(|server| !server.is_closing).count() as u32;
        while live < self.clients && (self.servers.len() as u32) < self.ceiling {
            self.servers.push(Server::default());
            (live, self.connects) = (live + 1, self.connects + 1);
        }
        let busy = self.servers.iter().filter(|server| !server.is_closing && now < server.busy_until);
        let mut waiting = self.clients.saturating_sub(busy.count() as u32);
        for server in self.servers.iter_mut().filter(|server| server.busy_until <= now) {
            server.is_excused &= !fits;
            if live > self.ceiling {
                (server.is_closing, server.busy_until, live) = (true, now + CLOSING, live - 1);
            } else if waiting > 0 {
                let length = self.longest_transaction.mul_f64(entropy.fraction());
                (server.began, server.busy_until) = (now, now + length);
                (waiting, self.transactions) = (waiting - 1, self.transactions + 1);
            }
        }
        self.hunger = match self.hunger {
            _ if self.clients == 0 => None,
            None | Some((_, Some(_))) if live == 0 => Some((clock, None)),
            Some((since, None)) if live > 0 => Some((since, Some(clock))),
            hunger => hunger.filter(|(_, fed)| fed.is_none_or(|fed| clock - fed < TURN)),
        };
    }
}
