//! Carrying out what happens to the hosts of a cluster.

use std::time::Duration;

use super::{Act, Cue, World};
use crate::network::{Network, Side, WireId};
use crate::postgres::cluster::{Health, Host};
use crate::postgres::{Event, SessionId};
use crate::scenario::{Turn, hosts};

/// Between two looks at who is waiting.
const INSPECTION: Duration = Duration::from_millis(40);

impl World {
    pub(super) fn take_turn(&mut self, net: &mut Network, now: Duration, host: usize, turn: Turn) {
        self.judge.host_turns(now, host, turn);
        let wires: Vec<_> = net.ids().filter(|&wire| net.host(wire) == Some(host)).collect();
        let latest = self.database.model.cluster().hosts().iter().map(|host| host.timeline).max();
        let change = |it: &mut Host| match turn {
            Turn::Stop => it.health = Health::Closed,
            Turn::Crash => it.health = Health::Down,
            Turn::LosePower(_) | Turn::Freeze(_) | Turn::Isolate(_) => it.health = Health::Silent,
            Turn::Boot { as_standby } => (it.health, it.is_standby) = (Health::Closed, as_standby),
            Turn::Return => it.health = Health::Up,
            Turn::Promote => (it.is_standby, it.timeline) = (false, latest.unwrap_or_default() + 1),
            Turn::ReadOnly(is_so) => it.is_read_only = is_so,
            Turn::Stall(is_so) => it.is_stalled = is_so,
            Turn::Commit | Turn::TakeName => {}
        };
        match turn {
            Turn::Stop => self.terminate_backends_of(net, now, host),
            Turn::Crash => self.kill_host(net, now, host, (&wires, now)),
            Turn::LosePower(until) => self.kill_host(net, now, host, (&wires, until)),
            Turn::Freeze(until) => self.database.frozen_until[host] = until,
            Turn::Return => wires.iter().for_each(|&wire| net.wake(wire, Side::Far)),
            Turn::Commit => self.database.model.cluster().commit(now, host),
            Turn::TakeName => self.weather.services.addresses = hosts::answer_for(host),
            _ => {}
        }
        if let Turn::LosePower(until) | Turn::Isolate(until) = turn {
            net.conditions.host_silent_until[host] = until;
        }
        if let Turn::LosePower(until) | Turn::Isolate(until) | Turn::Freeze(until) = turn {
            wires.iter().for_each(|&wire| net.hold(wire, until));
        }
        self.database.model.change_host(now, host, change);
        let hosts = self.database.model.cluster().hosts();
        net.conditions.host_refuses[host] = hosts[host].health == Health::Down;
        self.judge.sees_hosts(now, hosts, (turn == Turn::TakeName).then_some(host));
    }

    fn terminate_backends_of(&mut self, net: &mut Network, now: Duration, host: usize) {
        let sessions: Vec<SessionId> = self.database.model.sessions().map(|session| session.id).collect();
        for session in sessions {
            if self.database.model.cluster().seat_of(session) == Some(host) {
                self.database.model.terminate(now, session);
                self.database.drain(net, now);
            }
        }
    }

    /// Connections that it had not begun to serve go too.
    fn kill_host(
        &mut self,
        net: &mut Network,
        now: Duration,
        host: usize,
        (wires, noticed_at): (&[WireId], Duration),
    ) {
        self.database.crash_host(net, now, noticed_at, Some(host));
        for &wire in wires {
            if net.is_established(wire, Side::Far) && !net.is_closed(wire, Side::Far) {
                net.cut(now, wire, noticed_at);
                net.close(now, wire, Side::Far);
            }
        }
    }

    /// A commit with writes is WAL that the standbys may lack.
    pub(super) fn log_commit(&mut self, now: Duration, event: &Event) {
        let cluster = self.database.model.cluster();
        if let Event::Committed { session, writes } = event
            && let Some(host) = cluster.seat_of(*session).filter(|_| !writes.is_empty())
        {
            cluster.commit(now, host);
            self.judge.sees_hosts(now, cluster.hosts(), None);
        }
    }

    pub(super) fn inspect_hosts(&mut self, net: &Network, now: Duration) {
        self.judge.judge_service(net, now);
        self.judge.judge_silent_hosts(net, now);
        if self.act == Act::Working {
            self.cue(now + INSPECTION, Cue::Inspect);
        }
    }
}
