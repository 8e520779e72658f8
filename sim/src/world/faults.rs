//! Starting and healing faults.

use std::time::Duration;

use super::World;
use crate::network::{Network, Side};
use crate::rng::Rng;
use crate::scenario::{Fault, FaultKind};
use crate::trace::Party;

impl World {
    pub(super) fn start_fault(&mut self, net: &mut Network, now: Duration, fault: &Fault) {
        let (rng, until) = (&mut Rng::new(fault.seed), now + fault.lasts);
        self.judge.fault_started(now, fault);
        let share = *rng.pick(&[0.2, 0.5, 1.0]);
        let is_open = |wire: &_| !net.is_closed(*wire, Side::Pooler) || !net.is_closed(*wire, Side::Far);
        let console = self.operator.as_ref().and_then(|operator| operator.wire());
        let victims: Vec<_> = net
            .ids()
            .filter(|&wire| Some(wire) != console)
            .filter(is_open)
            .filter(|_| rng.chance(share))
            .collect();
        match fault.kind {
            FaultKind::Delay => net.conditions.latency.end += fault.lasts / 8,
            FaultKind::Partition => victims.into_iter().for_each(|wire| net.hold(wire, until)),
            FaultKind::Reset => victims.into_iter().for_each(|wire| net.cut(now, wire, now)),
            FaultKind::HalfOpen => victims.into_iter().for_each(|wire| net.cut(now, wire, until)),
            FaultKind::Restart => {
                self.database.crash(net, now, now);
                self.database.model.set_starting_up(true);
            }
            FaultKind::PowerLoss => {
                self.database.crash(net, now, until);
                net.conditions.server_silent_until = until;
            }
            FaultKind::TerminateBackend => {
                let sessions: Vec<_> = self.database.model.sessions().map(|session| session.id).collect();
                for session in sessions.into_iter().filter(|_| rng.chance(share)) {
                    self.database.model.terminate(now, session);
                    self.database.drain(net, now);
                }
            }
            FaultKind::RefusedConnects => net.conditions.server_refuses = true,
            FaultKind::SlowConnects => net.conditions.server_silent_until = until,
            FaultKind::FullServer => self.database.model.set_max_connections(rng.below(3) as usize),
            FaultKind::StalledWorker => {
                let stalled_until =
                    &mut self.weather.stalled_until[rng.below(self.scenario.workers.into()) as usize];
                *stalled_until = until.max(*stalled_until);
            }
            FaultKind::DelayedMail => self.weather.mail_delay.end += fault.lasts / 8,
            FaultKind::DeclinedTls => net.conditions.server_declines_tls = true,
            FaultKind::FailingHandshakes => net.conditions.handshakes_fail = true,
            FaultKind::SlowServices => self.weather.services.delay.end += fault.lasts / 8,
            FaultKind::DownServices => {
                self.weather.services.are_down = true;
                self.send_visitor(now, fault, rng.pick(&self.scenario.users).clone(), Some("a guess".into()));
            }
            FaultKind::NewPassword
            | FaultKind::ExpiredPassword
            | FaultKind::DroppedRole
            | FaultKind::BarredUser => self.threaten_role(now, fault),
        }
    }

    pub(super) fn heal_fault(&mut self, net: &mut Network, now: Duration, fault: &Fault) {
        self.judge.trace.note(now, Party::Faults, Party::Faults, || format!("{:?} is over", fault.kind));
        match fault.kind {
            FaultKind::Delay => net.conditions.latency.end -= fault.lasts / 8,
            FaultKind::Restart => self.database.model.set_starting_up(false),
            FaultKind::RefusedConnects => net.conditions.server_refuses = false,
            FaultKind::DelayedMail => self.weather.mail_delay.end -= fault.lasts / 8,
            FaultKind::FullServer => self.database.model.set_max_connections(usize::MAX),
            FaultKind::DeclinedTls => net.conditions.server_declines_tls = false,
            FaultKind::FailingHandshakes => net.conditions.handshakes_fail = false,
            FaultKind::SlowServices => self.weather.services.delay.end -= fault.lasts / 8,
            FaultKind::DownServices => self.weather.services.are_down = false,
            FaultKind::NewPassword
            | FaultKind::ExpiredPassword
            | FaultKind::DroppedRole
            | FaultKind::BarredUser => self.restore_role(now, fault),
            // The others end by the clock.
            _ => {}
        }
    }
}
