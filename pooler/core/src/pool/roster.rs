//! The broker's record of one pool: which worker holds which permit, who is waiting, and how connects fare.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Demand, MAX_PARALLEL_CONNECTS};
use crate::ids::{Permit, WorkerId};
use crate::mutant::planted;
use crate::time::Instant;

/// How much longer than its own a worker lets another's waiter wait. Below this a move is not worth its cost.
pub(super) const MARGIN: Duration = Duration::from_millis(5);
/// The same while a server is already on its way there, which will usually close the gap.
const MARGIN_IN_TRANSIT: Duration = Duration::from_millis(9);
/// A worker that takes longer than this to adopt a server is sent no more until it has.
const TRANSIT_PATIENCE: Duration = Duration::from_millis(3);
/// How long a new connection is put off for a worker that has not said whether it has an idle one.
const ANSWER_PATIENCE: Duration = Duration::from_millis(100);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Opening { since: Instant },
    Ready,
    Moving,
    Closing,
}

/// One worker's part in the pool.
#[derive(Debug, Default)]
pub(super) struct Share {
    pub(super) demand: Option<Demand>,
    horizon: Option<Instant>,
    /// Horizons that the worker has not answered, and when it was last heard or first asked.
    unanswered: Option<(u32, Instant)>,
    ready: u32,
    opening: u32,
    incoming: u32,
    /// When the first of the incoming servers left.
    incoming_since: Option<Instant>,
}

impl Share {
    fn count(&mut self, stage: Stage) -> Option<&mut u32> {
        match stage {
            Stage::Opening { .. } => Some(&mut self.opening),
            Stage::Ready => Some(&mut self.ready),
            Stage::Moving => Some(&mut self.incoming),
            Stage::Closing => None,
        }
    }

    /// The horizon that this worker's waiters impose on the others.
    fn claim(&self, now: Instant) -> Option<Instant> {
        let demand = self.demand.filter(|demand| demand.count > self.incoming)?;
        match self.incoming_since {
            None if planted!(IgnoreOtherWorkers) => Some(demand.oldest + MARGIN * 100),
            None => Some(demand.oldest + MARGIN),
            Some(since) => (now - since <= TRANSIT_PATIENCE).then(|| demand.oldest + MARGIN_IN_TRANSIT),
        }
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

/// What stands between a pool and its next connection, shared limits aside.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Need {
    Nothing,
    NotBefore(Instant),
    Server { worker: WorkerId, oldest: Instant },
}

#[derive(Debug)]
pub(super) struct Roster {
    pool_size: u32,
    permits: BTreeMap<Permit, (WorkerId, Stage)>,
    pub(super) shares: BTreeMap<WorkerId, Share>,
    /// While connects fail: the last pause, and when it ends.
    backoff: Option<(Duration, Instant)>,
}

impl Roster {
    pub(super) fn new(pool_size: u32) -> Self {
        Self { pool_size, permits: BTreeMap::new(), shares: BTreeMap::new(), backoff: None }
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
            None => self.permits.remove(&permit),
        };
        for (place, change) in [(before, -1), (at, 1)] {
            let Some((worker, stage)) = place else { continue };
            let share = self.share(worker);
            if let Some(count) = share.count(stage) {
                *count = count.checked_add_signed(change).expect("a permit is counted where it is");
            }
            share.incoming_since = share.incoming_since.or(Some(now)).filter(|_| share.incoming > 0);
        }
        before.map(|(_, stage)| stage)
    }

    pub(super) fn permits(&self) -> usize {
        self.permits.len()
    }

    pub(super) fn has_server(&self) -> bool {
        self.shares.values().any(|share| share.ready + share.incoming > 0)
    }

    pub(super) fn opening(&self) -> u32 {
        self.shares.values().map(|share| share.opening).sum()
    }

    /// The two most pressing claims, so that each worker can be told of one that is not its own.
    pub(super) fn claims(&self, now: Instant) -> [Option<(Instant, WorkerId)>; 2] {
        let mut best = [None; 2];
        for claim in self.shares.iter().filter_map(|(&worker, share)| Some((share.claim(now)?, worker))) {
            if best[0].is_none_or(|first| claim < first) {
                best = [Some(claim), best[0]];
            } else if best[1].is_none_or(|second| claim < second) {
                best[1] = Some(claim);
            }
        }
        best
    }

    pub(super) fn need(&self, now: Instant) -> Need {
        let parallel = if self.backoff.is_some() { 1 } else { MAX_PARALLEL_CONNECTS };
        if (self.pool_size > 0 && self.permits.len() >= self.pool_size as usize) || self.opening() >= parallel
        {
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
        match answers_due.chain(self.backoff.map(|(_, until)| until)).max() {
            Some(until) if until > now => Need::NotBefore(until),
            _ => Need::Server { worker, oldest },
        }
    }

    pub(super) fn connect_succeeded(&mut self) {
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
