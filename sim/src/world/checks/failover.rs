//! The promises while roles change: work goes only to hosts that fit (5), and soon to one that does (3). A silent host
//! is given up (3), and only then leaves the limits (2). Those who lose nothing stay (7), and the others are told
//! the truth about their commit (4).

use std::collections::BTreeMap;
use std::time::Duration;

use pgshoal_core::config::{PoolMode, Purpose, TargetSessionAttrs as Target};

use super::hosts::Spell;
use super::limits::is_open;
use super::timeouts::Timeout;
use super::{Backend, Client, Judge, Promise};
use crate::network::Network;
use crate::postgres::cluster::{Health, Openness};
use crate::postgres::{SessionId, Statement, Tag};
use crate::scenario::{Failover, hosts};
use crate::trace::Party;
use crate::wire::Message;
use crate::world::script::{Part, Request};

const RESUMES_WITHIN: Duration = Duration::from_secs(1);
/// How long the first host to answer may wait for the others.
const FIRST_ROUND: Duration = Duration::from_secs(1);
/// In intervals, for a standby to be taken back.
const PROBATION: u32 = 5;

/// By pool and port, when a statement last began.
pub(super) type Service = BTreeMap<(usize, u16), Duration>;

#[derive(Default)]
pub(super) struct Stake {
    /// When it last asked for something with nothing under way.
    asked_between: Duration,
    /// It has done something that may tie it to one server.
    has_state: bool,
    /// It was told that no commit of its own was under way.
    was_assured: bool,
}

impl Client {
    pub(super) fn follow_stake(&mut self, now: Duration, request: &Request) {
        use Statement::*;
        if self.awaited.is_empty() && self.status == b'I' && self.spare_readies == 0 {
            self.stake.asked_between = now;
        }
        self.stake.has_state |= !request.parts.iter().filter_map(Part::statement).all(|it| {
            matches!(
                it,
                Echo | Write | Begin | Commit | Rollback | Sleep(_) | Rows { .. } | CopyOut { .. } | Notice
            ) || matches!(it, Notify { .. } | ReadSetting { .. } | SyntaxError | WriteFailingAtCommit)
        });
    }

    /// Between transactions it has nothing on any server.
    fn is_footloose(&self) -> bool {
        self.mode != PoolMode::Session
            && !self.stake.has_state
            && !self.is_babbling
            && self.greeted_at.is_some()
    }

    fn unanswered(&self) -> impl Iterator<Item = &super::Statement> {
        self.awaited
            .iter()
            .flat_map(|awaited| awaited.request.numbers())
            .map(|number| &self.statements[number as usize])
    }
}

impl Judge {
    pub(super) fn judge_fit(&mut self, now: Duration, session: SessionId, tag: Tag) {
        let (Some(failover), Some(backend)) = (&self.scenario.failover, self.backends.get(&session)) else {
            return;
        };
        let host = hosts::index_of(&backend.address).expect("it is one of the cluster");
        self.service.insert((backend.pool, self.scenario.port_of(tag.client)), now);
        let client = &self.clients[tag.client as usize];
        let mut flaws = self
            .eras_of(tag.client)
            .filter_map(|era| self.target_in(era, tag.client))
            .map(|target| self.known_flaw(failover, now, (client, backend, host), target));
        let first = flaws.next().flatten();
        if let Some(flaw) = first.filter(|_| flaws.all(|flaw| flaw.is_some()) && !client.is_babbling) {
            drop(flaws);
            let involved = [Party::Client(tag.client), Party::Backend(session.0)];
            self.accuse(
                now,
                Promise::Isolation,
                &involved,
                format_args!("{tag} ran on host {}, {flaw}", host + 1),
            );
        }
    }

    /// What the pooler must have known against the host when the client's transaction began.
    fn known_flaw(
        &self,
        failover: &Failover,
        now: Duration,
        (client, backend, host): (&Client, &Backend, usize),
        target: Target,
    ) -> Option<&'static str> {
        let lasting = |since: Duration| {
            let mut flaws = self
                .spells_since(since)
                .iter()
                .map(|spell| spell.flaw(failover, since.max(spell.since), host, target));
            flaws.try_fold("", |_, flaw| flaw)
        };
        // No fault excuses these: the server's greeting has shown the one, and no monitor can have shown otherwise.
        let is_standby =
            self.spells_since(backend.logged_in_at).iter().all(|spell| spell.hosts[host].is_standby);
        if is_standby && (matches!(target, Target::ReadWrite | Target::Primary) || failover.hides_lag()) {
            return lasting(now);
        }
        // Lag is measured from when a monitor saw the primary ahead, and until another saw the standby.
        let notice = self.notice(failover) + if is_standby { failover.interval * 2 } else { Duration::ZERO };
        let since =
            client.stake.asked_between.checked_sub(notice).filter(|&since| self.has_been_calm(now, since))?;
        // A silent host may be working off what it was sent long ago.
        let has_answered =
            self.spells_since(since).iter().all(|spell| spell.hosts[host].health == Health::Up);
        lasting(since).filter(|_| has_answered).or_else(|| {
            let since = client.custody.free_at.checked_sub(notice + failover.interval * (PROBATION + 1))?;
            let is_spare = target == Target::PreferStandby
                && self.has_been_calm(now, since)
                && self.spells_since(since).iter().all(|spell| !spell.hosts[host].is_standby)
                && (0..failover.hosts)
                    .any(|other| self.has_been_sound(failover, since, other, Target::Standby));
            is_spare.then_some("the primary, although a standby had long been fit")
        })
    }

    /// Who waits while a host fits must see its pool served.
    pub(in crate::world) fn judge_service(&mut self, net: &Network, now: Duration) {
        let Some(failover) = &self.scenario.failover else { return };
        let inside = || (0..self.next_client()).filter(|&id| self.is_inside(net, id));
        // A session or a pin may hold the pool for as long as it likes.
        let may_hold = |id| !self.clients[id as usize].is_footloose();
        let starved = |id: u32| {
            let client = &self.clients[id as usize];
            let (pool, target) = (self.pool_in(self.era(), id)?, self.target_in(self.era(), id)?);
            let served = self.service.get(&(pool, self.scenario.port_of(id))).copied().unwrap_or_default();
            let waiting_since = client.awaited.front()?.asked_at.max(served);
            let waited = (now - waiting_since > RESUMES_WITHIN).then(|| now - waiting_since)?;
            let is_due = |host: &usize| {
                let patience = self.patience(failover, now, (pool, *host), target);
                waited > patience
                    && self.has_been_calm(now, now - patience)
                    && self.has_been_sound(failover, now - patience, *host, target)
            };
            Some((Party::Client(id), waited, (0..failover.hosts).find(is_due)?))
        };
        // The server of an abandoned pipeline is severed, and counts until server_close_timeout.
        let may_be_counted = |client: &Client| {
            let span = self.scenario.config.server_close_timeout * 10 / 9 + RESUMES_WITHIN;
            !client.was_told_why
                && client.awaited.len() > 1
                && client.unanswered().any(|it| it.has_started)
                && net.facts(client.wire).shut_at.is_some_and(|shut| now < shut + span)
        };
        let is_unhindered = || !inside().any(may_hold) && !self.clients.iter().any(may_be_counted);
        if let Some((client, waited, host)) = inside().find_map(starved).filter(|_| is_unhindered()) {
            let what = format_args!(
                "{client} waited {waited:.1?} in a pool that served nobody, while host {} fitted",
                host + 1
            );
            self.accuse(now, Promise::Capacity, &[client], what);
        }
    }

    /// From when a host fits until it serves.
    fn patience(
        &self,
        failover: &Failover,
        now: Duration,
        (pool, host): (usize, usize),
        target: Target,
    ) -> Duration {
        let spell = &self.spells_since(now)[0];
        let mut patience = RESUMES_WITHIN;
        if failover.max_lag.is_some() && spell.hosts[host].is_standby {
            patience += failover.interval * PROBATION;
        }
        let spells = self.spells_since(now.saturating_sub(patience));
        let silent = || spells.iter().flat_map(|spell| (0..failover.hosts).map(move |it| (spell, it)));
        let mut silent = silent().filter(|(spell, it)| spell.hosts[*it].health == Health::Silent).peekable();
        if silent.peek().is_none() {
            return patience;
        }
        // Only a timeline can show that a silent host is of no more use.
        let shows_timelines = failover.openness != Openness::Opaque && !failover.is_named;
        let wants_primary =
            matches!(target, Target::ReadWrite | Target::Primary) && self.era().config.ports.is_empty();
        let is_superseded =
            |(spell, it): (&Spell, usize)| shows_timelines && wants_primary && spell.is_outdated(it);
        let is_alone = self.scenario.databases.len() == 1 || !self.shares_limits();
        if !(silent.all(is_superseded) && is_alone) {
            patience += self.time_to_lose(failover) + self.scenario.config.server_close_timeout * 10 / 9;
        }
        let is_watched = self.backends.values().any(|backend| {
            let own = &self.pools[backend.pool];
            (own.purpose, own.database) == (Purpose::Monitor, self.pools[pool].database)
                && backend.logged_in_at + patience < now
        });
        let patience = if is_watched { patience } else { patience + FIRST_ROUND * 10 / 9 };
        // The monitors of a new process begin their timeouts anew.
        if self.was_replaced_since(now.saturating_sub(patience)) { Duration::MAX } else { patience }
    }

    fn shares_limits(&self) -> bool {
        let config = &self.era().config;
        let own = config.databases.values().map(|entry| entry.max_server_connections);
        own.chain([config.max_user_connections, config.max_server_connections]).any(|size| size > 0)
    }

    /// With no other host to go to, a silent one gets a further timeout and another attempt.
    fn time_to_lose(&self, failover: &Failover) -> Duration {
        self.notice_of_silence(failover) + (failover.interval + failover.timeout * 2) * 10 / 9
    }

    pub(in crate::world) fn judge_silent_hosts(&mut self, net: &Network, now: Duration) {
        let Some(failover) = &self.scenario.failover else { return };
        let is_overdue = |backend: &Backend| {
            let host = hosts::index_of(&backend.address)?;
            let is_silent_for = |span: Duration| {
                let since = now.checked_sub(span).filter(|&since| self.has_been_calm(now, since))?;
                let is_silent =
                    self.spells_since(since).iter().all(|spell| spell.hosts[host].health == Health::Silent);
                (is_silent && !self.was_replaced_since(since)).then_some(since)
            };
            let target = backend
                .last_client
                .and_then(|id| self.target_in(self.era(), id))
                .filter(|_| self.eras.len() == 1);
            let has_successor = |&since: &Duration| {
                let since = since.saturating_sub(failover.interval * PROBATION);
                let fits =
                    |other| target.is_some_and(|target| self.has_been_sound(failover, since, other, target));
                !failover.is_named && (0..failover.hosts).any(fits) && self.has_been_calm(now, since)
            };
            is_silent_for(self.notice_of_silence(failover))
                .filter(has_successor)
                .or_else(|| is_silent_for(self.time_to_lose(failover)))
        };
        let mut open = self.backends.iter().filter(|(_, backend)| {
            self.pools[backend.pool].purpose == Purpose::Clients && is_open(net, backend.wire)
        });
        if let Some((session, since)) =
            open.find_map(|(session, backend)| Some((*session, is_overdue(backend)?)))
        {
            let backend = Party::Backend(session.0);
            let what =
                format_args!("{backend} is still kept, {:.1?} after its host went silent", now - since);
            self.accuse(now, Promise::Capacity, &[backend], what);
        }
    }

    /// A connection to a host that was dropped counts against that host alone.
    pub(super) fn may_be_waived(&self, now: Duration, backend: &Backend) -> bool {
        let Some(failover) = &self.scenario.failover else { return false };
        let host = hosts::index_of(&backend.address).expect("it is one of the cluster");
        let since = backend.dialled_at.saturating_sub(self.notice_of_silence(failover));
        let database = &self.scenario.databases[self.pools[backend.pool].database];
        let config = &self.era().config;
        let ports = config.ports.values().map(|port| port.target_session_attrs);
        let mut targets =
            ports.chain(config.databases.get(database).map(|entry| entry.target_session_attrs)).flatten();
        // A standby that is behind is dropped later, with no further change.
        let spells = self.spells_since(since);
        let may_have_changed = spells.len() > 1
            || spells[0].hosts.iter().any(|it| it.behind_since.is_some() || it.health != Health::Up);
        self.pools[backend.pool].purpose != Purpose::Monitor
            && (!self.has_been_calm(now, since)
                // A primary that has just gone silent is still a rival.
                || (spells[0].hosts[host].is_standby && spells.iter().any(|spell| !spell.hosts[host].is_standby))
                || (may_have_changed
                    && targets.any(|target| !self.has_been_sound(failover, since, host, target))))
    }

    /// For a FATAL error that no timeout and no order explains.
    pub(super) fn judge_loss(&mut self, now: Duration, id: u32, error: Message<'_>) {
        let client = &self.clients[id as usize];
        let (code, is_assuring) =
            (error.sqlstate().unwrap_or_default(), error.field(b'D') == Some("No commit was under way."));
        if self.scenario.failover.is_none()
            || client.is_babbling
            || !(code.starts_with("08") || code.starts_with("57P"))
            || Timeout::ALL.into_iter().any(|timeout| error.field(b'M') == Some(timeout.text()))
        {
            return;
        }
        let is_between =
            client.is_footloose() && client.status == b'I' && client.spare_readies == 0 && !self.is_signalled;
        // A server's own last words may cross a request.
        let may_have_been_sent =
            code == "08007" || error.field(b'M').is_some_and(|text| text.ends_with("administrator command"));
        let is_by_order = error
            .field(b'M')
            .is_some_and(|text| text.contains("a reload has") || text.contains("client_lifetime"));
        let (promise, what) = match client.awaited.is_empty() {
            _ if is_by_order || self.may_be_killed(id) => return,
            _ if is_assuring && client.unanswered().any(|it| it.is_committed) => {
                (Promise::Replies, "was told that no commit was under way, and one had been made")
            }
            true if is_between => (Promise::Containment, "was closed while it was idle"),
            false
                if is_between
                    && !may_have_been_sent
                    && self.has_been_calm(now, client.stake.asked_between) =>
            {
                (Promise::Containment, "was closed while it waited for a server")
            }
            _ => return self.client(id).stake.was_assured = is_assuring,
        };
        let text = error.field(b'M').unwrap_or_default();
        self.accuse(now, promise, &[Party::Client(id)], format_args!("client {id} {what}: {code} {text}"));
    }

    /// With no error, only a fault on its own wire may end an idle client.
    pub(super) fn judge_silent_loss(&mut self, now: Duration, id: u32) {
        let client = &self.clients[id as usize];
        let is_idle = client.is_footloose() && client.status == b'I' && client.awaited.is_empty();
        if self.scenario.failover.is_some()
            && is_idle
            && !(client.was_told_why || client.has_left)
            && self.has_been_calm(now, client.connected_at)
        {
            let what = format_args!("client {id} lost its connection while it was idle");
            self.accuse(now, Promise::Containment, &[Party::Client(id)], what);
        }
    }

    pub(super) fn judge_late_commit(&mut self, now: Duration, tag: Tag) {
        if self.clients.get(tag.client as usize).is_some_and(|client| client.stake.was_assured) {
            let what =
                format_args!("{tag} was committed after its client was told that no commit was under way");
            self.accuse(now, Promise::Replies, &[Party::Client(tag.client)], what);
        }
    }
}
