//! Several hosts behind one model: their roles, their timelines and their WAL, and what they tell a monitor.
//!
//! They share their users, tables, locks and notifications. With no host, every session is on a plain primary.

use std::collections::BTreeMap;
use std::time::Duration;

use pgshoal_core::monitor_sql::{IDENTITY, ROLE, STATE};

use super::error::{Error, Result};
use super::outbox::Outbox;
use super::{SessionId, TEXT_OID};

pub(crate) const LAG_QUERY: &str = "SELECT public.lag()";
const SYSTEM_IDENTIFIER: u64 = 7_000_000_000_000_000_001;
/// Positions stay odd, and so are never at the end of a page.
const COMMIT_BYTES: u64 = 104;

/// What monitors may see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Openness {
    /// As for a member of `pg_read_all_stats`.
    #[default]
    Full,
    /// A standby does not show its timeline.
    Unprivileged,
    /// Only the role, as where storage is shared and there is no WAL to show.
    Opaque,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Up,
    /// It refuses logins with 57P03.
    Closed,
    Down,
    /// Nothing comes from it, not even a reset.
    Silent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Host {
    pub(crate) health: Health,
    pub(crate) is_standby: bool,
    /// By `default_transaction_read_only`.
    pub(crate) is_read_only: bool,
    pub(crate) timeline: u32,
    /// It replays nothing.
    pub(crate) is_stalled: bool,
    /// Since when the newest primary has had WAL that this standby lacks.
    pub(crate) behind_since: Option<Duration>,
}

#[derive(Clone)]
struct Wal {
    position: u64,
    last_commit: Duration,
    starts: u32,
    /// That of the control file, which only a restart brings up to date here.
    checkpointed_timeline: u32,
}

#[derive(Default)]
pub(crate) struct Cluster {
    hosts: Vec<Host>,
    wals: Vec<Wal>,
    openness: Openness,
    seats: BTreeMap<SessionId, usize>,
}

/// The primary on the latest timeline, in whatever health.
pub(crate) fn leader_of(hosts: &[Host]) -> Option<usize> {
    let latest = hosts.iter().map(|host| host.timeline).max()?;
    hosts.iter().position(|host| !host.is_standby && host.timeline == latest)
}

impl Cluster {
    pub(crate) fn new(count: usize, primary: usize, openness: Openness) -> Self {
        let host = |index| Host {
            health: Health::Up,
            is_standby: index != primary,
            is_read_only: false,
            timeline: 1,
            is_stalled: false,
            behind_since: None,
        };
        let wal = Wal { position: 1, last_commit: Duration::ZERO, starts: 1, checkpointed_timeline: 1 };
        Self {
            hosts: (0..count).map(host).collect(),
            wals: vec![wal; count],
            openness,
            seats: BTreeMap::new(),
        }
    }

    pub(crate) fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    pub(crate) fn seat(&mut self, session: SessionId, host: usize) {
        self.seats.extend((host < self.hosts.len()).then_some((session, host)));
    }

    pub(crate) fn seat_of(&self, session: SessionId) -> Option<usize> {
        self.seats.get(&session).copied()
    }

    pub(super) fn host_of(&self, session: SessionId) -> Option<&Host> {
        self.seat_of(session).map(|index| &self.hosts[index])
    }

    pub(super) fn change(&mut self, now: Duration, index: usize, change: impl FnOnce(&mut Host)) {
        change(&mut self.hosts[index]);
        self.replicate(now);
    }

    pub(super) fn count_start(&mut self, is_started: impl Fn(usize) -> bool) {
        for (index, wal) in self.wals.iter_mut().enumerate().filter(|&(index, _)| is_started(index)) {
            (wal.starts, wal.checkpointed_timeline) = (wal.starts + 1, self.hosts[index].timeline);
        }
    }

    pub(crate) fn commit(&mut self, now: Duration, index: usize) {
        let wal = &mut self.wals[index];
        (wal.position, wal.last_commit) = (wal.position + COMMIT_BYTES, now);
        self.replicate(now);
    }

    /// A standby that is ahead of a new primary is rewound as soon as it follows that.
    fn replicate(&mut self, now: Duration) {
        let Some(leader) = leader_of(&self.hosts) else { return };
        let (Host { health, timeline, .. }, Wal { position, last_commit, .. }) =
            (self.hosts[leader].clone(), self.wals[leader].clone());
        for (host, wal) in self.hosts.iter_mut().zip(&mut self.wals) {
            let is_running = matches!(host.health, Health::Up | Health::Closed);
            if host.is_standby && is_running && health == Health::Up && !host.is_stalled {
                (host.timeline, wal.position, wal.last_commit) = (timeline, position, last_commit);
            }
            host.behind_since =
                host.behind_since.or(Some(now)).filter(|_| host.is_standby && wal.position < position);
        }
    }

    /// `None` if it is no question of a monitor's.
    pub(super) fn answer(
        &self,
        now: Duration,
        session: SessionId,
        sql: &str,
        outbox: &mut Outbox,
    ) -> Option<Result<()>> {
        let index = self.seat_of(session)?;
        let (host, wal) = (&self.hosts[index], &self.wals[index]);
        let (flag, number) =
            (|is_so| Some(if is_so { "t" } else { "f" }.into()), |value: u64| Some(value.to_string()));
        let seconds = |span: Duration| Some(format!("{:.6}", span.as_secs_f64()));
        let mut row = vec![flag(host.is_standby), flag(host.is_read_only)];
        match sql {
            IDENTITY | STATE if self.openness == Openness::Opaque => {
                return Some(Err(Error::new("0A000", "this function is not supported")));
            }
            IDENTITY => {
                let started = 1000 * index as u64 + u64::from(wal.starts);
                row = vec![
                    number(SYSTEM_IDENTIFIER),
                    number(started),
                    number(wal.checkpointed_timeline.into()),
                ];
            }
            STATE if host.is_standby => {
                let leader = leader_of(&self.hosts).filter(|&leader| self.hosts[leader].health == Health::Up);
                let is_streaming = leader.is_some() && !host.is_stalled;
                row.extend([
                    number(host.timeline.into()).filter(|_| is_streaming && self.openness == Openness::Full),
                    number(wal.position),
                    number(wal.position).filter(|_| is_streaming),
                    seconds(now - wal.last_commit).filter(|_| wal.position > 1),
                ]);
            }
            STATE => row.extend([number(host.timeline.into()), number(wal.position), None, None]),
            ROLE => {}
            _ if sql.starts_with("SET LOCAL statement_timeout = ") && sql.ends_with(LAG_QUERY) => {
                outbox.message(b'C', |body| body.string("SET"));
                row = vec![seconds(now - host.behind_since.unwrap_or(now))];
            }
            _ => return None,
        }
        outbox.message(b'T', |body| {
            row.iter().fold(body.u16(row.len() as u16), |body, _| {
                body.string("?column?").u32(0).u16(0).u32(TEXT_OID).u16(u16::MAX).u32(u32::MAX).u16(0)
            })
        });
        outbox.message(b'D', |body| body.values(&row.iter().map(Option::as_deref).collect::<Vec<_>>()));
        outbox.message(b'C', |body| body.string("SELECT 1"));
        Some(Ok(()))
    }
}
