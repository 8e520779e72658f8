//! Which hosts fit a `target_session_attrs`, what becomes of connections to the others, and why.

use std::time::Duration;

use super::{Health, Host, KeepingUp, Lag, Reading, Watch};
use crate::census::{HostHealth, HostRole, WatchedHost};
use crate::config::TargetSessionAttrs as Target;
use crate::mutant::planted;
use crate::time::Instant;

/// Of one host, for one target. A number is another host's place in the list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Fit,
    /// It, or another that may outrank it, has not answered yet.
    Pending,
    Unreachable {
        is_lost: bool,
    },
    Closed,
    Refusing,
    Superseded(usize),
    Rival(usize),
    Standby,
    Primary,
    ReadOnly,
    Behind,
    /// It would do if no standby did.
    Spare,
}

/// Of a connection to a host that does not fit. Each includes the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fate {
    /// It is closed at its next release.
    Recycle,
    /// It starts no further transaction, even for a client that holds it.
    Drain,
    /// It is closed now, whatever it is doing.
    Cut,
}

impl Standing {
    /// In the metrics.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Fit => "used",
            Self::Pending => "pending",
            Self::Unreachable { .. } | Self::Closed | Self::Refusing => "unhealthy",
            Self::Superseded(_) => "superseded",
            Self::Rival(_) => "contested",
            Self::Standby | Self::Primary | Self::ReadOnly | Self::Spare => "wrong_role",
            Self::Behind => "behind",
        }
    }

    /// It is in good order, and only has another role than is wanted.
    pub(crate) fn is_routine(self) -> bool {
        matches!(self, Self::Standby | Self::Primary | Self::Spare)
    }

    /// A host that only stalls may come back, so nothing is broken off while there is nowhere else to go.
    pub(crate) fn fate(self, has_successor: bool) -> Option<Fate> {
        Some(match self {
            Self::Fit | Self::Pending => return None,
            Self::Superseded(_) => Fate::Cut,
            Self::Unreachable { is_lost } if is_lost || has_successor => Fate::Cut,
            Self::Closed | Self::Refusing if has_successor => Fate::Drain,
            Self::Unreachable { .. } | Self::Closed | Self::Refusing | Self::Spare => Fate::Recycle,
            Self::Rival(_) | Self::Standby | Self::Primary | Self::ReadOnly | Self::Behind => Fate::Drain,
        })
    }
}

impl Reading {
    /// It is on this timeline or a later one.
    fn least_timeline(&self) -> Option<u32> {
        self.timeline.max(self.identity.timeline)
    }

    /// Timelines can be compared only within one cluster.
    pub(super) fn outranks(&self, other: &Self) -> bool {
        let is_kin = self.identity.system.is_some() && self.identity.system == other.identity.system;
        is_kin && !other.is_standby && other.timeline.is_some() && self.least_timeline() > other.timeline
    }

    /// `None` if that cannot be told.
    pub(super) fn is_of_same_server(&self, other: &Self) -> Option<bool> {
        let (ours, theirs) = (&self.identity, &other.identity);
        Some((ours.system?, ours.started.as_ref()?) == (theirs.system?, theirs.started.as_ref()?))
    }
}

impl Watch {
    pub(crate) fn choose(&self, target: Target) -> Vec<Standing> {
        let all = |target| (0..self.hosts.len()).map(|host| self.standing(host, target)).collect::<Vec<_>>();
        if target != Target::PreferStandby {
            return all(target);
        }
        let standbys = all(Target::Standby);
        let has_standby = standbys.contains(&Standing::Fit);
        let merge = |standings| match standings {
            (Standing::Primary, Standing::Fit) if has_standby => Standing::Spare,
            (Standing::Primary, as_primary) => as_primary,
            (as_standby, _) => as_standby,
        };
        standbys.into_iter().zip(all(Target::Primary)).map(merge).collect()
    }

    fn standing(&self, index: usize, target: Target) -> Standing {
        let host = &self.hosts[index];
        let Some(reading) = host.reading().filter(|_| self.is_settled) else {
            return match host.health {
                Health::Unreachable { is_lost, .. } => Standing::Unreachable { is_lost },
                Health::Closed(_) => Standing::Closed,
                Health::Refusing { was_up: false, .. } => Standing::Refusing,
                _ => Standing::Pending,
            };
        };
        if let Some(other) = self.superseder_of(index) {
            return Standing::Superseded(other);
        }
        let rival = match target {
            Target::Primary | Target::ReadWrite if reading.is_standby => return Standing::Standby,
            _ if reading.is_standby && host.keeping_up != KeepingUp::Yes => return Standing::Behind,
            _ if reading.is_standby => None,
            Target::Standby | Target::PreferStandby => return Standing::Primary,
            Target::ReadOnly if !reading.is_read_only => return Standing::Primary,
            Target::ReadWrite if reading.is_read_only => return Standing::ReadOnly,
            Target::ReadWrite => self.rival_of(index, |other| !other.is_read_only),
            Target::Primary => self.rival_of(index, |_| true),
            Target::Any | Target::ReadOnly => None,
        };
        rival.filter(|_| !planted!(WriteToEitherPrimary)).map_or(Standing::Fit, Standing::Rival)
    }

    /// A host that is on a later timeline than this primary, or was when it was last heard.
    pub(super) fn superseder_of(&self, index: usize) -> Option<usize> {
        let host = &self.hosts[index];
        let reading = host.reading().filter(|_| !planted!(FollowOlderTimeline))?;
        self.hosts.iter().position(|other| {
            // Whoever has promoted it since then has given the other up.
            let counts = |heard: Instant| other.reading().is_some() || host.promoted < Some(heard);
            let last = other.last.iter().filter(|(_, heard)| counts(*heard)).map(|(last, _)| last);
            last.chain(&other.former).any(|known| known.outranks(reading))
        })
    }

    /// Another primary that answers, and that nothing shows to be out of date.
    pub(super) fn rival_of(&self, index: usize, claims: impl Fn(&Reading) -> bool) -> Option<usize> {
        let reading = self.hosts[index].reading()?;
        (0..self.hosts.len()).filter(|&other| other != index).find(|&other| {
            let is_rival = |theirs: &Reading| {
                !theirs.is_standby && claims(theirs) && theirs.is_of_same_server(reading) != Some(true)
            };
            self.hosts[other].reading().is_some_and(is_rival) && self.superseder_of(other).is_none()
        })
    }

    /// What follows the host's name in a sentence.
    pub(crate) fn explain(&self, index: usize, standing: Standing) -> String {
        let host = &self.hosts[index];
        match (standing, &host.health, &host.lag) {
            (Standing::Fit, ..) => "is in use".into(),
            (Standing::Unreachable { .. }, Health::Unreachable { cause, .. }, _) => {
                format!("is unreachable: {cause}")
            }
            (Standing::Closed, Health::Closed(cause), _) => format!("takes no connections: {cause}"),
            (Standing::Refusing, Health::Refusing { error, .. }, _) => {
                format!("refuses the monitor: {error}")
            }
            (Standing::Superseded(other), ..) => {
                let other = &self.hosts[other];
                let known = other.last.iter().map(|(last, _)| last).chain(&other.former);
                let later = known.filter_map(Reading::least_timeline).max().unwrap_or_default();
                let own = host.reading().and_then(|reading| reading.timeline).unwrap_or_default();
                format!("is a primary on timeline {own}, and {} has been on timeline {later}", other.listed)
            }
            (Standing::Rival(other), ..) => {
                format!(
                    "is a primary, as is {}, and no timeline tells which is the newer",
                    self.hosts[other].listed
                )
            }
            (Standing::Standby, ..) => "is a standby".into(),
            (Standing::Primary | Standing::Spare, ..) => "is a primary".into(),
            (Standing::ReadOnly, ..) => "is read-only".into(),
            (Standing::Behind, ..) if matches!(host.keeping_up, KeepingUp::AgainSince(_)) => {
                "has only just caught up".into()
            }
            (Standing::Behind, _, Lag::Known(lag)) => {
                format!("is {:.3} s behind, more than max_replica_lag", lag.as_secs_f64())
            }
            (Standing::Behind, _, Lag::Unknown { cause, .. }) => format!("has an unknown lag: {cause}"),
            (_, Health::Unexamined, _) => "has not answered yet".into(),
            _ => "waits for the other hosts to answer".into(),
        }
    }

    /// Why no host fits.
    pub(crate) fn explain_all(&self, target: Target) -> String {
        let describe = |(index, standing): (usize, Standing)| {
            format!("{} {}", self.hosts[index].listed, self.explain(index, standing))
        };
        let hosts: Vec<_> = self.choose(target).into_iter().enumerate().map(describe).collect();
        format!("No host fits target_session_attrs={}: {}.", target.name(), hosts.join("; "))
    }

    /// With nothing yet of its use.
    pub(crate) fn row(&self, now: Instant, index: usize) -> WatchedHost {
        let host @ Host { health, last, lag, .. } = &self.hosts[index];
        let (reading, is_standby) =
            (host.reading(), host.reading().is_some_and(|reading| reading.is_standby));
        let role = |reading: &Reading| match reading {
            Reading { is_standby: true, .. } => HostRole::Standby,
            Reading { is_read_only: true, .. } => HostRole::ReadOnlyPrimary,
            _ => HostRole::Primary,
        };
        WatchedHost {
            host: host.listed.to_string(),
            address: last.as_ref().map(|(last, _)| last.address.to_string()),
            role: reading.map_or(HostRole::Unknown, role),
            health: match health {
                Health::Unexamined => HostHealth::Unexamined,
                Health::Up => HostHealth::Up,
                Health::Unreachable { .. } => HostHealth::Unreachable,
                Health::Closed(_) => HostHealth::Closed,
                Health::Refusing { .. } => HostHealth::Refusing,
            },
            timeline: last.as_ref().and_then(|(last, _)| last.timeline),
            lag: match lag {
                Lag::Known(lag) => Some(*lag),
                Lag::Unknown { .. } => reading.filter(|_| !is_standby).map(|_| Duration::ZERO),
            },
            silence: last.as_ref().map(|(_, heard)| now - *heard),
            problem: match (health, lag) {
                (Health::Refusing { error, .. }, _) => Some(format!("refuses the monitor: {error}")),
                (_, Lag::Unknown { cause, .. }) if is_standby => Some(format!("has an unknown lag: {cause}")),
                _ => None,
            },
            state: Standing::Pending.label(),
            used_for: Vec::new(),
            servers: 0,
        }
    }
}
