//! Promise 6, towards clients: nobody gets in without what was demanded at some moment of its login. And the
//! converse, for promises 3 and 7: without faults, whoever has that is neither refused nor kept waiting.

use std::time::Duration;

use super::limits::Limit;
use super::{Judge, Promise};
use crate::entrance::{Entrance, Keeping, Method, Role};
use crate::scenario::{Fault, FaultKind};
use crate::trace::Party;
use crate::wire::Message;
use crate::world::credentials::Trick;
use crate::world::startup::Startup;

pub(super) struct Attempt {
    pub(super) user: String,
    password: String,
    method: Method,
    /// What it did, and whether that rules it out.
    trick: Option<(Trick, bool)>,
    was_challenged: bool,
    pub(super) is_admitted: bool,
}

impl Attempt {
    pub(super) fn new(entrance: &Entrance, Startup { user, credentials, .. }: &Startup<'_>) -> Self {
        Self {
            user: (*user).into(),
            password: credentials.password.clone(),
            method: entrance.method(user, credentials.approach),
            trick: None,
            was_challenged: false,
            is_admitted: false,
        }
    }

    /// It has broken the rules of a login, and may be sent away in any manner.
    pub(super) fn is_suspect(&self) -> bool {
        self.trick.is_some() && !self.is_admitted
    }
}

/// What a role was like before a change.
pub(super) struct FormerRole {
    role: Role,
    until: Duration,
}

impl Judge {
    pub(in crate::world) fn role_changed(&mut self, now: Duration, index: usize, role: &Role) {
        self.trace.note(now, Party::Faults, Party::Faults, || {
            let Role { name, is_expired, is_dropped, is_barred, .. } = role;
            let states = [(is_expired, ", expired"), (is_dropped, ", dropped"), (is_barred, ", barred")];
            let states: String =
                states.into_iter().filter_map(|(is_so, text)| is_so.then_some(text)).collect();
            format!("{name} now has the password {:?}{states}", role.password())
        });
        let role = std::mem::replace(&mut self.scenario.entrance.roles[index], role.clone());
        self.former_roles.push(FormerRole { role, until: now });
    }

    pub(in crate::world) fn client_cheats(&mut self, now: Duration, id: u32, trick: Trick, is_forfeit: bool) {
        self.note_sent(now, id, || format!("tries {trick:?}"));
        self.client(id).login.trick = Some((trick, is_forfeit));
    }

    pub(in crate::world) fn client_doubts_pooler(&mut self, now: Duration, id: u32, code: u32) {
        let what = format_args!("client {id} got a false or misplaced authentication request {code}");
        self.accuse(now, Promise::Identity, &[Party::Client(id)], what);
    }

    pub(super) fn judge_authentication(&mut self, now: Duration, id: u32, message: Message<'_>) {
        if !matches!(message.authentication(), Some((0, _))) {
            return self.judge_challenge(now, id);
        }
        let Attempt { method, trick, .. } = self.client(id).login;
        let involved = [Party::Client(id)];
        match (trick, method) {
            (Some((trick, true)), _) => self.accuse(
                now,
                Promise::Identity,
                &involved,
                format_args!("client {id} was let in after {trick:?}"),
            ),
            _ if self.is_entitled(id) => self.client(id).login.is_admitted = true,
            (_, Method::Reject) => {
                let what =
                    format_args!("client {id} was let in from the wrong place, or without the TLS it needed");
                self.accuse(now, Promise::Identity, &involved, what);
            }
            _ => {
                let what = format_args!("client {id} was let in without what {method:?} demands of it");
                self.accuse(now, Promise::Identity, &involved, what);
            }
        }
    }

    /// A challenge may need a look-up, which waits for no client unless they share a limit.
    fn judge_challenge(&mut self, now: Duration, id: u32) {
        let is_first = !std::mem::replace(&mut self.client(id).login.was_challenged, true);
        let since = self.clients[id as usize].connected_at;
        let is_free = || {
            !self.may_share_limit(id, &[Limit::Database, Limit::Server])
                && !self.scenario.config.server_lifetime.is_zero()
                && !self.was_meddled_with_since(since)
        };
        let waited = now - since;
        if is_first && !self.is_disturbed && waited > 30 * self.scenario.slack() && is_free() {
            let what = format_args!("client {id} waited {waited:.0?} to be asked for its password");
            self.accuse(now, Promise::Capacity, &[Party::Client(id)], what);
        }
    }

    fn is_entitled(&self, id: u32) -> bool {
        let client = &self.clients[id as usize];
        let Attempt { user, password, method, .. } = &client.login;
        let Some(present) = self.scenario.entrance.role(user) else { return *method == Method::Any };
        let former = self.former_roles.iter().filter(|former| former.role.name == *user);
        let was_ever = |holds: &dyn Fn(&Role) -> bool, lasts_until: &dyn Fn(Duration) -> Duration| {
            holds(present)
                || former
                    .clone()
                    .any(|former| holds(&former.role) && client.connected_at <= lasts_until(former.until))
        };
        let ttl = self.scenario.drift.world_span(self.scenario.config.auth_passthrough_ttl);
        let is_in_file = method.needs_account() && matches!(present.keeping, Keeping::AuthFile(_));
        let secret_lasts_until = |change| match method {
            Method::Passthrough if !ttl.is_zero() => self.has_spread(change) + ttl,
            _ if is_in_file => self.has_spread(change),
            _ => change,
        };
        was_ever(&|role| !role.is_barred, &|change| self.has_spread(change))
            && was_ever(&|role| role.lets_in(*method, password), &secret_lasts_until)
    }

    /// When new files have reached every worker, and a proof from before `change` has reached the node: after
    /// the first quiet spell in which no fault holds anything up.
    fn has_spread(&self, change: Duration) -> Duration {
        use FaultKind::*;
        let holds_up = |fault: &&Fault| {
            matches!(fault.kind, Delay | Partition | StalledWorker | DelayedMail | SlowServices)
        };
        let faults = self.scenario.faults.iter().filter(holds_up);
        let (spell, delays) =
            (5 * self.scenario.slack(), faults.clone().map(|fault| fault.lasts / 8).sum::<Duration>());
        let mut quiet_since = change;
        let end_of = |fault: &Fault| fault.at + fault.lasts + delays;
        while let Some(fault) =
            faults.clone().find(|fault| fault.at <= quiet_since + spell && end_of(fault) > quiet_since)
        {
            quiet_since = end_of(fault);
        }
        quiet_since + spell
    }

    /// A database that is not there has no server to ask, and must not be told from a wrong password.
    pub(super) fn may_be_refused(&self, id: u32) -> bool {
        let client = &self.clients[id as usize];
        !client.login.is_admitted
            && (!self.is_entitled(id) || (self.may_lack_server(id) && self.asks_server(id)))
    }

    /// The server proves nothing for a user whom it asks for no password, and a question for it may find no slot
    /// under a limit that clients have filled.
    pub(super) fn may_go_unchecked(&self, id: u32, has_timed_out: bool) -> bool {
        let Attempt { user, method, is_admitted, .. } = &self.clients[id as usize].login;
        let is_proof = *method == Method::Passthrough;
        let limits: &[_] = if is_proof { &Limit::SHARED } else { &[Limit::Database, Limit::Server] };
        let connected_at = self.clients[id as usize].connected_at;
        let may_wait = self.may_share_limit(id, limits) || self.may_be_paused_since(connected_at);
        let is_unprovable = is_proof && self.scenario.entrance.role(user).is_none();
        !is_admitted
            && self.asks_server(id)
            && (is_unprovable || (may_wait && has_timed_out) || self.may_lack_server(id))
    }

    fn may_share_limit(&self, id: u32, limits: &[Limit]) -> bool {
        self.eras_of(id).any(|era| {
            let routes =
                era.routes.iter().enumerate().filter_map(|(pool, route)| Some((pool, route.as_ref()?)));
            let mut servers =
                routes.flat_map(|(pool, route)| route.addresses.iter().map(move |it| (pool, it)));
            servers.any(|(pool, server)| limits.iter().any(|limit| limit.size(era, pool, server).is_some()))
        })
    }

    /// Its own database, or the one in which users are looked up.
    pub(super) fn may_lack_server(&self, id: u32) -> bool {
        let name = &self.scenario.config.auth_dbname;
        self.may_lack_database(id)
            || (!name.is_empty() && self.eras_of(id).any(|era| era.config.route(name, "anybody").is_none()))
    }

    fn asks_server(&self, id: u32) -> bool {
        let (Attempt { user, method, .. }, entrance) =
            (&self.clients[id as usize].login, &self.scenario.entrance);
        let is_listed = entrance.role(user).is_some_and(|role| matches!(role.keeping, Keeping::AuthFile(_)));
        *method == Method::Passthrough || (method.needs_account() && entrance.looks_up() && !is_listed)
    }
}
