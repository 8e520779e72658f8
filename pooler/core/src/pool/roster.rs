//! The broker's record of one pool: which worker holds which permit, who is waiting, and how connects fare.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Demand, MAX_PARALLEL_CONNECTS};
use crate::config::Route;
use crate::ids::{Permit, WorkerId};
use crate::mutant::planted;
use crate::time::Instant;

/// How much later than another worker's waiter one's own may have come, and still be served first.
pub(super) const MARGIN: Duration = Duration::from_millis(8);
/// The same while a server is already on its way there, which will usually close the gap.
const MARGIN_IN_TRANSIT: Duration = Duration::from_micros(9750);
/// A worker that takes longer than this to adopt a server is sent no more until it has.
const TRANSIT_PATIENCE: Duration = Duration::from_micros(1500);
/// A move must even out the clients per server by this factor, or noise would move servers to and fro.
const WORTHWHILE: f64 = 1.1;
/// How far a count of clients varies under steady load, as they pass between their turns.
const IN_PASSING: f64 = 2.0;
/// Where servers are too few to even it out, workers take turns once they differ by this factor.
const UNFAIR: f64 = 2.0;
/// How long a new connection is put off for a worker that has not said whether it has an idle one.
const ANSWER_PATIENCE: Duration = Duration::from_millis(100);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Opening {
        since: Instant,
    },
    Ready,
    Moving,
    Closing,
    /// In another process.
    Elsewhere,
}

/// One worker's part in the pool.
#[derive(Debug, Default)]
pub(super) struct Share {
    pub(super) demand: Option<Demand>,
    /// Only in a fleet: the most clients that it has had with a server or waiting, lately.
    pub(super) peak: u32,
    horizon: Option<Instant>,
    /// Horizons that the worker has not answered, and when it was last heard or first asked.
    unanswered: Option<(u32, Instant)>,
    ready: u32,
    opening: u32,
    incoming: u32,
    /// When the first of the incoming servers left.
    incoming_since: Option<Instant>,
    /// When it last gained a server.
    gained_at: Option<Instant>,
}

impl Share {
    fn count(&mut self, stage: Stage) -> Option<&mut u32> {
        match stage {
            Stage::Opening { .. } => Some(&mut self.opening),
            Stage::Ready => Some(&mut self.ready),
            Stage::Moving => Some(&mut self.incoming),
            Stage::Closing | Stage::Elsewhere => None,
        }
    }

    /// Its longest waiter, unless servers enough are on their way or the worker is not taking them.
    fn claim(&self, now: Instant, worker: WorkerId) -> Option<Claim> {
        let oldest = self.demand.filter(|demand| demand.count > self.incoming)?.oldest;
        let margin = match self.incoming_since {
            None => MARGIN,
            Some(since) => (now - since <= TRANSIT_PATIENCE).then_some(MARGIN_IN_TRANSIT)?,
        };
        Some(Claim { worker, oldest, horizon: oldest + margin, load: self.load() })
    }

    fn load(&self) -> Load {
        let clients = self.ready + self.demand.map_or(0, |demand| demand.count);
        Load { clients: clients.into(), servers: (self.ready + self.incoming).into() }
    }

    pub(super) fn tell(&mut self, now: Instant, horizon: Option<Instant>) {
        self.horizon = horizon;
        if horizon.is_some() {
            self.unanswered.get_or_insert((0, now)).0 += 1;
        }
    }

    pub(super) fn answered(&mut self, now: Instant) {
        let (count, _) = self.unanswered.expect("a worker answers only what it was told");
        self.unanswered = (count > 1).then_some((count - 1, now));
    }

    /// It has or is getting a server, and would serve someone whom `horizon` forbids.
    pub(super) fn must_hear(&self, horizon: Instant) -> bool {
        self.ready + self.opening + self.incoming > 0 && self.horizon.is_none_or(|told| horizon < told)
    }
}

#[derive(Debug, Clone, Copy)]
struct Load {
    clients: f64,
    servers: f64,
}

impl Load {
    /// Clients per server, half way to having `change` servers more.
    fn pressure(self, change: f64) -> f64 {
        self.clients / (self.servers + change / 2.0).max(0.0)
    }
}

#[derive(Debug, Clone, Copy)]
struct Claim {
    worker: WorkerId,
    oldest: Instant,
    horizon: Instant,
    load: Load,
}

/// The claims that matter, whichever worker is asked to give.
#[derive(Debug, Default)]
pub(super) struct Claims {
    /// Two, so that each worker finds one that is not its own.
    earliest: [Option<Claim>; 2],
    most_crowded: Option<Claim>,
}

impl Claims {
    /// The horizon for `share`, and the worker that imposes it.
    ///
    /// Waits alone would make a poor guide. They follow a move only slowly, so the whole pool would end up
    /// circling the workers. Servers therefore go where the clients are, and waits are only a bound.
    pub(super) fn against(&self, worker: WorkerId, share: &Share) -> Option<(Instant, WorkerId)> {
        let own = share.load();
        let by_wait = self.earliest.iter().flatten().find(|claim| claim.worker != worker);
        let by_wait = by_wait.filter(|_| !planted!(IgnoreOtherWorkers) || share.demand.is_none());
        let by_load = self.most_crowded.filter(|claim| claim.worker != worker).and_then(|claim| {
            let settled = Load { clients: claim.load.clients - IN_PASSING, ..claim.load };
            if settled.pressure(1.0) > own.pressure(-1.0) * WORTHWHILE && own.servers > 1.0 {
                return Some((claim.oldest, claim.worker));
            }
            // A turn serves, once each, those who were waiting when it began.
            let turn_began = share.gained_at.map_or(claim.oldest, |gained| gained.max(claim.oldest));
            (claim.load.pressure(0.0) > own.pressure(0.0) * UNFAIR).then_some((turn_began, claim.worker))
        });
        by_wait.map(|claim| (claim.horizon, claim.worker)).into_iter().chain(by_load).min()
    }
}

/// What stands between a pool and its next connection, shared limits aside.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Need {
    Nothing,
    NotBefore(Instant),
    Server { worker: WorkerId, oldest: Instant },
}

#[derive(Debug, Default)]
pub(super) struct Roster {
    /// 0 means no limit. The second is with the reserve.
    pool_size: u32,
    largest_size: u32,
    reserve_after: Duration,
    pub(super) is_paused: bool,
    closing: u32,
    permits: BTreeMap<Permit, (WorkerId, Stage)>,
    /// Those that count against their host alone.
    pub(super) waived: BTreeSet<Permit>,
    pub(super) shares: BTreeMap<WorkerId, Share>,
    /// While connects fail: the last pause, and when it ends.
    backoff: Option<(Duration, Instant)>,
}

impl Roster {
    pub(super) fn resize(&mut self, route: &Route, reserve_after: Option<Duration>) {
        (self.pool_size, self.largest_size) = (route.pool_size, route.largest_size());
        self.reserve_after = reserve_after.unwrap_or_default();
    }

    pub(super) fn share(&mut self, worker: WorkerId) -> &mut Share {
        self.shares.entry(worker).or_default()
    }

    /// Records where a permit is now, or with `None` that it is gone. Returns where it was.
    pub(super) fn place(
        &mut self,
        now: Instant,
        permit: Permit,
        at: Option<(WorkerId, Stage)>,
    ) -> Option<Stage> {
        let before = match at {
            Some(at) => self.permits.insert(permit, at),
            None => self.permits.remove(&permit).inspect(|_| _ = self.waived.remove(&permit)),
        };
        for (place, change) in [(before, -1), (at, 1)] {
            let Some((worker, stage)) = place else { continue };
            self.closing = self.closing.wrapping_add_signed(if stage == Stage::Closing { change } else { 0 });
            let share = self.share(worker);
            if let Some(count) = share.count(stage) {
                *count = count.checked_add_signed(change).expect("a permit is counted where it is");
            }
            share.incoming_since = share.incoming_since.or(Some(now)).filter(|_| share.incoming > 0);
        }
        if let Some((worker, Stage::Ready | Stage::Moving)) = at {
            self.share(worker).gained_at = Some(now);
        }
        before.map(|(_, stage)| stage)
    }

    pub(super) fn permits(&self) -> usize {
        self.permits.len()
    }

    /// Those that are not being closed.
    pub(super) fn live(&self) -> u32 {
        let waived = self.waived.iter().filter(|permit| self.permits[permit].1 != Stage::Closing).count();
        (self.permits.len() - waived) as u32 - self.closing
    }

    fn fills(&self, size: u32) -> bool {
        size > 0 && self.permits.len() - self.waived.len() >= size as usize
    }

    /// Only its reserve is left, if that.
    pub(super) fn is_full(&self) -> bool {
        self.fills(self.pool_size)
    }

    pub(super) fn is_oversized(&self) -> bool {
        self.largest_size > 0 && self.live() > self.largest_size
    }

    /// The worker that has the fewest servers.
    pub(super) fn poorest(&self) -> Option<WorkerId> {
        self.shares.iter().min_by_key(|(_, share)| share.ready + share.incoming).map(|(&worker, _)| worker)
    }

    /// Those that are logged in and not closing.
    pub(super) fn servers(&self) -> impl Iterator<Item = Permit> + '_ {
        self.permits
            .iter()
            .filter(|(_, (_, stage))| matches!(stage, Stage::Ready | Stage::Moving))
            .map(|(&permit, _)| permit)
    }

    pub(super) fn has_server(&self) -> bool {
        self.shares.values().any(|share| share.ready + share.incoming > 0)
    }

    pub(super) fn has_server_elsewhere(&self) -> bool {
        self.permits.values().any(|&(_, stage)| stage == Stage::Elsewhere)
    }

    /// The worker with the longest waiter for whom no server is on its way.
    pub(super) fn neediest(&self) -> Option<WorkerId> {
        let waits = self.shares.iter().filter_map(|(&worker, share)| {
            Some((share.demand.filter(|demand| demand.count > share.incoming)?.oldest, worker))
        });
        waits.min().map(|(_, worker)| worker)
    }

    pub(super) fn peak(&self) -> u32 {
        self.shares.values().map(|share| share.peak).sum()
    }

    pub(super) fn waiters(&self) -> u32 {
        self.shares.values().filter_map(|share| share.demand).map(|demand| demand.count).sum()
    }

    pub(super) fn opening(&self) -> u32 {
        self.shares.values().map(|share| share.opening).sum()
    }

    pub(super) fn claims(&self, now: Instant) -> Claims {
        let mut claims = Claims::default();
        for claim in self.shares.iter().filter_map(|(&worker, share)| share.claim(now, worker)) {
            let [first, second] = claims.earliest;
            if first.is_none_or(|first| claim.horizon < first.horizon) {
                claims.earliest = [Some(claim), first];
            } else if second.is_none_or(|second| claim.horizon < second.horizon) {
                claims.earliest[1] = Some(claim);
            }
            // Those without a server tie, and the longest waiter among them wins.
            let crowding = |claim: &Claim| (claim.load.pressure(0.0), Reverse(claim.oldest));
            if claims.most_crowded.is_none_or(|most| crowding(&claim) > crowding(&most)) {
                claims.most_crowded = Some(claim);
            }
        }
        claims
    }

    pub(super) fn need(&self, now: Instant) -> Need {
        let parallel = if self.backoff.is_some() || self.is_full() { 1 } else { MAX_PARALLEL_CONNECTS };
        let is_paused = self.is_paused && !planted!(OpenWhilePaused);
        if is_paused || self.fills(self.largest_size) || self.opening() >= parallel {
            return Need::Nothing;
        }
        let unserved = self.shares.iter().filter_map(|(&worker, share)| {
            Some((
                share.demand.filter(|demand| demand.count > share.incoming + share.opening)?.oldest,
                worker,
            ))
        });
        let Some((oldest, worker)) = unserved.min() else { return Need::Nothing };
        // An idle server on another worker is cheaper than a new backend.
        let answers_due = (self.shares.iter())
            .filter(|&(&other, share)| other != worker && share.ready > 0 && share.demand.is_none())
            .filter_map(|(_, share)| Some(share.unanswered?.1 + ANSWER_PATIENCE));
        let reserve_opens =
            (self.is_full() && !planted!(UseReserveAtOnce)).then(|| oldest + self.reserve_after);
        match answers_due.chain(self.backoff.map(|(_, until)| until)).chain(reserve_opens).max() {
            Some(until) if until > now => Need::NotBefore(until),
            _ => Need::Server { worker, oldest },
        }
    }

    pub(super) fn end_backoff(&mut self) {
        self.backoff = None;
    }

    /// `jitter` is in `0.0..1.0`.
    pub(super) fn connect_failed(&mut self, now: Instant, login_retry: Duration, jitter: f64) {
        let pause = match self.backoff {
            // Attempts that were made together count once.
            Some((_, until)) if until > now => return,
            Some((pause, _)) => pause * 2,
            None => FIRST_RETRY,
        };
        let pause = pause.min(LONGEST_RETRY).min(login_retry).max(Duration::from_millis(1));
        self.backoff = Some((pause, now + pause.mul_f64(1.0 - jitter / 4.0)));
    }
}
