//! Faults that change who may log in, and the visitors who try their luck just then.

use std::time::Duration;

use super::{Cue, Visit, World};
use crate::entrance::{DEPUTY, Keeping, LOOKOUT, OWNER, Role};
use crate::network::Network;
use crate::postgres::SessionId;
use crate::rng::Rng;
use crate::scenario::{Fault, FaultKind};

impl World {
    /// A password that stands in the configuration itself cannot change.
    fn victim_of(&self, fault: &Fault) -> usize {
        let entrance = &self.scenario.entrance;
        let may_change = |role: &Role| match &*role.name {
            OWNER => entrance.fetches && fault.kind == FaultKind::NewPassword,
            name => name != LOOKOUT && name != DEPUTY,
        };
        let roles: Vec<_> =
            (0..entrance.roles.len()).filter(|&role| may_change(&entrance.roles[role])).collect();
        *Rng::new(!fault.seed).pick(&roles)
    }

    /// A change to a user who is looked up waits for the worst moment: just after `auth_query` has read the row.
    pub(super) fn threaten_role(&mut self, now: Duration, fault: &Fault) {
        let role = &self.scenario.entrance.roles[self.victim_of(fault)];
        if matches!(role.keeping, Keeping::LookedUp(_)) && self.ambush.is_none() {
            self.ambush = Some((role.name.clone(), fault.clone()));
            self.send_visitor(now, fault, role.name.clone(), None);
        } else {
            self.change_role(now, fault);
        }
    }

    pub(super) fn spring_ambush(&mut self, net: &mut Network, now: Duration, session: SessionId, user: &str) {
        if let Some((_, fault)) = self.ambush.take_if(|(victim, _)| victim == user) {
            net.hold(self.database.wire(session), fault.at + fault.lasts);
            self.change_role(now, &fault);
        }
    }

    fn change_role(&mut self, now: Duration, fault: &Fault) {
        let victim = self.victim_of(fault);
        let role = &mut self.scenario.entrance.roles[victim];
        let (user, password) = (role.name.clone(), role.password());
        match fault.kind {
            FaultKind::ExpiredPassword => role.is_expired = true,
            FaultKind::DroppedRole => role.is_dropped = true,
            FaultKind::BarredUser => role.is_barred = self.scenario.entrance.has_hba,
            _ => role.generation += 1,
        }
        self.publish_role(now, victim);
        if user != OWNER {
            for at in [now + Duration::from_micros(1), now.max(fault.at + fault.lasts * 3 / 4)] {
                self.send_visitor(at, fault, user.clone(), Some(password.clone()));
            }
        }
    }

    /// A new password stays.
    pub(super) fn restore_role(&mut self, now: Duration, fault: &Fault) {
        self.ambush.take_if(|(_, waiting)| waiting.seed == fault.seed);
        if fault.kind != FaultKind::NewPassword {
            let victim = self.victim_of(fault);
            let role = &mut self.scenario.entrance.roles[victim];
            (role.is_expired, role.is_dropped, role.is_barred) = (false, false, false);
            self.publish_role(now, victim);
        }
    }

    fn publish_role(&mut self, now: Duration, role: usize) {
        let entrance = &self.scenario.entrance;
        self.database.model.set_users(entrance.database_users());
        self.weather.services.passwords = entrance.directory();
        self.weather.access = Some(self.scenario.access());
        self.judge.role_changed(now, role, &entrance.roles[role]);
        self.refresh_file();
    }

    /// Without a `password` it brings the one that is right when it comes.
    pub(super) fn send_visitor(
        &mut self,
        at: Duration,
        fault: &Fault,
        user: String,
        password: Option<String>,
    ) {
        let database = self.scenario.databases[0].clone();
        self.cue(at, Cue::Connect(self.applications.len()));
        let rng = Rng::new(fault.seed ^ at.as_nanos() as u64);
        self.applications.push(Visit { database, user, password, is_probe: false }.application(rng));
    }
}
