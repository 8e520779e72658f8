//! What the pooler could have known of a cluster's hosts, and so which of them it must use and which it must not.

use std::time::Duration;

use pgshoal_core::config::TargetSessionAttrs as Target;

use super::Judge;
use super::eras::Era;
use crate::postgres::cluster::{Cluster, Health, Host, Openness, leader_of};
use crate::scenario::{Failover, Fault, FaultKind, Scenario, Turn};
use crate::trace::Party;

/// A monitor that was refused tries again after this long.
const REFUSAL_PAUSE: Duration = Duration::from_millis(1200);

/// How the hosts stood from one time until the next of these.
pub(super) struct Spell {
    pub(super) since: Duration,
    pub(super) hosts: Vec<Host>,
    /// Where the name leads.
    named: usize,
}

pub(super) fn first_spells(scenario: &Scenario) -> Vec<Spell> {
    let spell = |&Failover { hosts, first_primary, openness, .. }: &Failover| Spell {
        since: Duration::ZERO,
        hosts: Cluster::new(hosts, first_primary, openness).hosts().to_vec(),
        named: first_primary,
    };
    scenario.failover.iter().map(spell).collect()
}

impl Spell {
    fn is_up(&self, host: usize) -> bool {
        self.hosts[host].health == Health::Up
    }

    /// A primary that has a successor.
    pub(super) fn is_outdated(&self, host: usize) -> bool {
        !self.hosts[host].is_standby && leader_of(&self.hosts) != Some(host)
    }

    fn has_leader_up(&self) -> bool {
        leader_of(&self.hosts).is_some_and(|leader| self.is_up(leader))
    }

    /// Another primary that answers, and that only its timeline would tell from this one.
    fn has_rival(&self, host: usize, target: Target) -> bool {
        let claims = |other: &Host| !other.is_standby && (target == Target::Primary || !other.is_read_only);
        (0..self.hosts.len()).any(|other| other != host && self.is_up(other) && claims(&self.hosts[other]))
    }

    /// What a monitor that looked at `time` would hold against a host.
    pub(super) fn flaw(
        &self,
        failover: &Failover,
        time: Duration,
        index: usize,
        target: Target,
    ) -> Option<&'static str> {
        let (host, wants_primary) =
            (&self.hosts[index], matches!(target, Target::ReadWrite | Target::Primary));
        let (is_opaque, sees_all) = (failover.openness == Openness::Opaque, !failover.is_named);
        let lag = host.behind_since.map(|since| time.saturating_sub(since));
        Some(match target {
            _ if host.is_standby && wants_primary => "a standby",
            _ if host.is_standby && failover.hides_lag() => "a standby whose lag is unknown",
            _ if host.is_standby => {
                let is_behind = lag.zip(failover.max_lag).is_some_and(|(lag, max)| lag > max * 10 / 9);
                return is_behind.then_some("a standby that is behind by more than max_replica_lag");
            }
            Target::ReadWrite if host.is_read_only => "a read-only primary",
            Target::Standby => "a primary",
            Target::ReadOnly if !host.is_read_only => "a primary that takes writes",
            _ if sees_all && !is_opaque && self.is_outdated(index) && self.has_leader_up() => {
                "a primary with a successor"
            }
            _ if sees_all && is_opaque && wants_primary && self.has_rival(index, target) => {
                "one of two primaries"
            }
            _ => return None,
        })
    }

    /// Nothing can be held against it.
    pub(super) fn is_sound(&self, failover: &Failover, index: usize, target: Target) -> bool {
        let host = &self.hosts[index];
        let is_measured = || {
            let is_astray =
                leader_of(&self.hosts).is_some_and(|leader| self.hosts[leader].timeline != host.timeline);
            host.behind_since.is_none() && self.has_leader_up() && !is_astray
        };
        self.is_up(index)
            && (!failover.is_named || self.named == index)
            && self.flaw(failover, Duration::ZERO, index, target).is_none()
            && match host.is_standby {
                true => failover.max_lag.is_none() || is_measured(),
                // For want of a standby, it must do as the primary.
                false if target == Target::PreferStandby => self.is_sound(failover, index, Target::Primary),
                false => !self.is_outdated(index),
            }
    }
}

impl Judge {
    pub(in crate::world) fn host_turns(&mut self, now: Duration, host: usize, turn: Turn) {
        self.trace.note(now, Party::Faults, Party::Faults, || format!("host {}: {turn:.1?}", host + 1));
    }

    pub(in crate::world) fn sees_hosts(&mut self, now: Duration, hosts: &[Host], named: Option<usize>) {
        let last = self.spells.last().expect("there is one from the start");
        if last.hosts != hosts || named.is_some() {
            self.spells.push(Spell { since: now, hosts: hosts.to_vec(), named: named.unwrap_or(last.named) });
        }
    }

    /// Those that have lasted until `time` or longer.
    pub(super) fn spells_since(&self, time: Duration) -> &[Spell] {
        &self.spells[self.spells.partition_point(|spell| spell.since <= time).saturating_sub(1)..]
    }

    pub(super) fn has_been_sound(
        &self,
        failover: &Failover,
        since: Duration,
        host: usize,
        target: Target,
    ) -> bool {
        self.spells_since(since).iter().all(|spell| spell.is_sound(failover, host, target))
    }

    /// From a change until the pooler acts on it, if nothing hinders its monitor.
    pub(super) fn notice(&self, failover: &Failover) -> Duration {
        failover.interval * 10 / 9 + 15 * self.scenario.slack()
    }

    /// The same for a host that has gone silent.
    pub(super) fn notice_of_silence(&self, failover: &Failover) -> Duration {
        self.notice(failover) + failover.timeout * 10 / 9
    }

    /// No other fault, and no order, has hindered the pooler since then.
    pub(super) fn has_been_calm(&self, now: Duration, since: Duration) -> bool {
        use FaultKind::*;
        let faults = self.scenario.faults.iter().filter(|fault| fault.at <= now);
        let delays = faults.clone().map(|fault| fault.lasts / 8).sum::<Duration>();
        let is_over = |fault: &Fault| match fault.kind {
            // The password that the pooler has learned may be the old one until another client logs in.
            NewPassword => false,
            Delay | Partition | StalledWorker | DelayedMail | SlowConnects => {
                fault.at + fault.lasts + delays < since
            }
            _ => fault.at + fault.lasts + delays + REFUSAL_PAUSE < since,
        };
        let has_lost_process = self.replacements.last_death.is_some_and(|at| at + REFUSAL_PAUSE >= since);
        faults.clone().all(is_over)
            && !has_lost_process
            && !self.was_meddled_with_since(since)
            && !self.is_signalled
    }

    pub(super) fn target_in(&self, era: &Era, id: u32) -> Option<Target> {
        let of_port =
            era.config.ports.get(&self.scenario.port_of(id)).and_then(|port| port.target_session_attrs);
        let database = &self.scenario.databases[self.clients[id as usize].database?];
        of_port.or(era.config.databases.get(database)?.target_session_attrs)
    }

    /// Its port overrides a `target_session_attrs` that has changed since it came.
    pub(super) fn may_be_retargeted(&self, id: u32) -> bool {
        let database = self.clients[id as usize].database.map(|index| &self.scenario.databases[index]);
        let own = |era: &Era| era.config.databases.get(database?)?.target_session_attrs;
        self.era()
            .config
            .ports
            .get(&self.scenario.port_of(id))
            .is_some_and(|port| port.target_session_attrs.is_some())
            && self.eras_of(id).any(|era| own(era) != own(self.era()))
    }
}
