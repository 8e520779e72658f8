//! What happens to a cluster. Each episode ends with one primary and all its standbys up.

use std::time::Duration;

use super::Failover;
use crate::rng::Rng;

/// Longer than the second in which service must resume.
const WHILE: Duration = Duration::from_millis(1400);

/// Something that happens to one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    /// A fast shutdown begins: backends are terminated, and logins refused.
    Stop,
    Crash,
    /// These three are silent until then, and are followed by `Return` or `Boot`.
    LosePower(Duration),
    Freeze(Duration),
    Isolate(Duration),
    /// It listens, and refuses logins.
    Boot {
        as_standby: bool,
    },
    Return,
    Promote,
    ReadOnly(bool),
    Stall(bool),
    /// Somebody commits without the pooler.
    Commit,
    TakeName,
}

struct Plot<'a> {
    rng: &'a mut Rng,
    failover: &'a Failover,
    now: Duration,
    primary: usize,
    turns: Vec<(Duration, usize, Turn)>,
}

/// Also returns when clients may stop.
pub(super) fn generate(
    rng: &mut Rng,
    failover: &Failover,
    count: u128,
) -> (Vec<(Duration, usize, Turn)>, Duration) {
    let mut plot =
        Plot { rng, failover, now: Duration::ZERO, primary: failover.first_primary, turns: Vec::new() };
    plot.now = plot.rng.duration(&(Duration::ZERO..failover.interval * 12));
    for _ in 0..count {
        let standby =
            (plot.primary + 1 + plot.rng.below(failover.hosts as u64 - 1) as usize) % failover.hosts;
        match plot.rng.below(12) {
            0..3 => plot.switch_over(standby),
            3..7 => plot.fail_over(standby),
            7 => plot.fence(standby),
            8 => plot.interrupt(plot.primary),
            9 => plot.interrupt(standby),
            _ => plot.lag(standby),
        }
        plot.wait();
    }
    plot.turns.sort_by_key(|&(at, ..)| at);
    (plot.turns, plot.now + failover.interval * 4)
}

impl Plot<'_> {
    fn turn(&mut self, host: usize, turn: Turn) {
        self.turns.push((self.now, host, turn));
    }

    /// Often too short for a monitor to look.
    fn blink(&mut self) {
        let longest = self.failover.interval / *self.rng.pick(&[1, 1, 10, 100]);
        self.now += self.rng.duration(&(Duration::ZERO..longest));
    }

    /// Too short to be noticed, or longer than one of the times that are promised.
    fn span(&mut self) -> Duration {
        let Failover { interval, timeout, .. } = *self.failover;
        let longest = *self.rng.pick(&[interval, timeout * 2, interval * 8 + WHILE, timeout * 4 + WHILE]);
        self.rng.duration(&(longest * 3 / 4..longest))
    }

    fn wait(&mut self) {
        let span = self.span();
        self.now += span;
    }

    fn promote(&mut self, standby: usize) {
        self.turn(standby, Turn::Promote);
        self.turns.extend(self.failover.is_named.then_some((self.now, standby, Turn::TakeName)));
        self.primary = standby;
    }

    fn boot(&mut self, host: usize, as_standby: bool) {
        self.turn(host, Turn::Boot { as_standby });
        self.blink();
        self.turn(host, Turn::Return);
    }

    fn stop(&mut self, host: usize) {
        self.turn(host, Turn::Stop);
        self.blink();
        self.turn(host, Turn::Crash);
    }

    /// In either order: with the old primary back first, a monitor may not have missed it.
    fn switch_over(&mut self, standby: usize) {
        let (old, is_back_first) = (self.primary, self.rng.chance(0.4));
        self.stop(old);
        if is_back_first {
            self.boot(old, true);
        }
        self.blink();
        self.promote(standby);
        if !is_back_first {
            self.wait();
            self.boot(old, true);
        }
    }

    /// Returns when the host is heard of again, and whether it is still running then.
    fn lose(&mut self, host: usize, least: Duration) -> (Duration, bool) {
        let until = self.now + least + self.span();
        let turn =
            *self.rng.pick(&[Turn::Crash, Turn::LosePower(until), Turn::Freeze(until), Turn::Isolate(until)]);
        self.turn(host, turn);
        (until, matches!(turn, Turn::Freeze(_) | Turn::Isolate(_)))
    }

    /// The old primary may come back as one, until somebody notices.
    fn fail_over(&mut self, standby: usize) {
        let (old, Failover { interval, timeout, .. }) = (self.primary, self.failover);
        let decision = *self.rng.pick(&[*interval / 5, *interval * 2, *timeout * 3 / 2]);
        let (until, is_running) = self.lose(old, decision);
        self.now += decision;
        self.promote(standby);
        self.now = until;
        if is_running {
            self.turn(old, Turn::Return);
        } else if self.rng.chance(0.5) {
            self.boot(old, false);
        } else {
            return self.boot(old, true);
        }
        // Behind a name, nothing would tell it from its successor.
        if !self.failover.is_named {
            self.wait();
        }
        self.turn(old, Turn::Crash);
        self.boot(old, true);
    }

    fn fence(&mut self, standby: usize) {
        let old = self.primary;
        self.turn(old, Turn::ReadOnly(true));
        self.wait();
        if self.rng.chance(0.6) {
            self.promote(standby);
            self.wait();
            self.stop(old);
            self.boot(old, true);
        }
        self.turn(old, Turn::ReadOnly(false));
    }

    /// It comes back in the role that it had.
    fn interrupt(&mut self, host: usize) {
        let (until, is_running) = self.lose(host, Duration::ZERO);
        self.now = until;
        if is_running { self.turn(host, Turn::Return) } else { self.boot(host, host != self.primary) }
    }

    /// With no commit, a standby that has stopped replaying is not behind.
    fn lag(&mut self, standby: usize) {
        self.turn(standby, Turn::Stall(true));
        self.turns.extend(self.rng.chance(0.7).then_some((self.now, self.primary, Turn::Commit)));
        self.now += self.failover.max_lag.unwrap_or_default();
        self.wait();
        self.turn(standby, Turn::Stall(false));
        self.now += self.failover.interval * 8;
    }
}
