//! The operator's orders: each is answered as it should be, and holds from its answer on.

use std::time::Duration;

use pgshoal_core::config::Route;

use super::eras::Era;
use super::{Judge, Promise};
use crate::network::Network;
use crate::postgres::SessionId;
use crate::trace::Party;
use crate::world::operator::{Answer, Order};

const NEVER: Duration = Duration::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Pause,
    Kill,
    Disable,
    /// Servers that were there when it was ordered serve no new checkout.
    Recycle,
}

/// It may be in force from `ordered_at` to `over_at`, and must be from `confirmed_at` to `lifted_at`.
pub(super) struct Measure {
    kind: Kind,
    /// `None` means all.
    database: Option<usize>,
    pub(super) ordered_at: Duration,
    pub(super) confirmed_at: Duration,
    lifted_at: Duration,
    over_at: Duration,
    /// A pause that was confirmed only once its servers were gone.
    is_drained: bool,
    /// A recycling that leaves the servers of look-ups and proofs alone.
    pub(super) spares_own: bool,
    /// A monitor stays for as long as its host is listed.
    pub(super) spares_monitors: bool,
}

#[derive(Default)]
pub(super) struct Orders {
    measures: Vec<Measure>,
    /// How many there were before the last order.
    settled: usize,
    /// The end of the last task that changed anything.
    meddled_until: Option<Duration>,
    has_given_up: bool,
}

impl Judge {
    pub(super) fn measures(&self, kind: Kind, database: Option<usize>) -> impl Iterator<Item = &Measure> {
        let covers = move |measure: &&Measure| measure.database.is_none_or(|own| Some(own) == database);
        self.orders.measures.iter().filter(move |measure| measure.kind == kind).filter(covers)
    }

    /// At some moment since the client came.
    pub(super) fn may_be_under(&self, id: u32, kind: Kind) -> bool {
        let client = &self.clients[id as usize];
        self.measures(kind, client.database).any(|measure| measure.over_at >= client.connected_at)
    }

    /// Any database.
    pub(super) fn may_be_paused_since(&self, time: Duration) -> bool {
        self.orders.measures.iter().any(|measure| measure.kind == Kind::Pause && measure.over_at >= time)
    }

    pub(super) fn was_meddled_with_since(&self, time: Duration) -> bool {
        self.orders.meddled_until.is_some_and(|until| until >= time)
    }

    fn number_of(&self, database: Option<&String>) -> Option<usize> {
        self.scenario.databases.iter().position(|name| Some(name) == database)
    }

    fn take_measure(&mut self, now: Duration, kind: Kind, database: Option<usize>) {
        let [confirmed_at, lifted_at, over_at] = [NEVER; 3];
        let measure = Measure {
            kind,
            database,
            ordered_at: now,
            confirmed_at,
            lifted_at,
            over_at,
            is_drained: false,
            spares_own: false,
            spares_monitors: false,
        };
        self.orders.measures.push(measure);
    }

    /// Those that `RESUME` or `ENABLE` would end.
    fn ended_by(&mut self, order: &Order) -> impl Iterator<Item = &mut Measure> {
        let subject = match order {
            Order::Resume(name) => Some((Kind::Pause, self.number_of(name.as_ref()))),
            Order::Enable(name) => Some((Kind::Disable, self.number_of(Some(name)))),
            _ => None,
        };
        let measures = self.orders.measures.iter_mut();
        measures.filter(move |it| Some((it.kind, it.database)) == subject && it.over_at == NEVER)
    }

    pub(in crate::world) fn operator_orders(&mut self, now: Duration, order: &Order, is_signal: bool) {
        self.trace.note(now, Party::Operator, Party::Pooler, || {
            let detail = match order {
                Order::Reload(file) => format!(" ({})", file.as_ref().map_or("a broken file", |it| &it.1)),
                Order::KillClient(client, _) | Order::CancelClient(client, _) => {
                    format!(" (client {client})")
                }
                _ => String::new(),
            };
            format!("{order}{detail}{}", if is_signal { " by signal" } else { "" })
        });
        self.orders.settled = self.orders.measures.len();
        if !matches!(order, Order::Show(_) | Order::Reload(None)) {
            self.orders.meddled_until = Some(NEVER);
            self.waits.forget_waiters();
        }
        self.ended_by(order).for_each(|measure| measure.lifted_at = measure.lifted_at.min(now));
        match order {
            Order::Pause(name) => self.take_measure(now, Kind::Pause, self.number_of(name.as_ref())),
            Order::Kill(name) => {
                self.take_measure(now, Kind::Kill, self.number_of(name.as_ref()));
                self.take_measure(now, Kind::Pause, self.number_of(name.as_ref()));
                // Without a name, only the databases that have had a pool are paused.
                if name.is_none() {
                    self.lift_last_pause(now);
                }
            }
            Order::Disable(name) => self.take_measure(now, Kind::Disable, self.number_of(Some(name))),
            Order::Reconnect(name) => self.take_measure(now, Kind::Recycle, self.number_of(name.as_ref())),
            Order::Reload(Some((config, _))) => {
                self.begin_era(now, Era::new(config.clone(), &self.scenario, &self.pools))
            }
            &Order::KillClient(client, _) => self.client(client).may_be_killed = true,
            &Order::CancelClient(client, _) => self.client(client).cancels.allow_stray(),
            Order::Show(_) => self.counts.iter_mut().for_each(|counts| counts.begin_question()),
            Order::Resume(_) | Order::Enable(_) | Order::WaitClose(_) | Order::Reload(None) => {}
        }
    }

    fn begin_era(&mut self, now: Duration, era: Era) {
        for database in 0..self.scenario.databases.len() {
            let target = |era: &Era| {
                let route = era.config.route(&self.scenario.databases[database], "anybody");
                route.map(|Route { user, addresses, connect_query, .. }| (user, addresses, connect_query))
            };
            let (old, new) = (target(self.era()), target(&era));
            if old != new {
                self.take_measure(now, Kind::Recycle, Some(database));
                let measure = self.orders.measures.last_mut().expect("it has just been taken");
                measure.spares_monitors = old.is_some() && new.is_some();
                measure.spares_own = old.zip(new).is_some_and(|((_, old, _), (_, new, _))| old == new);
            }
        }
        self.eras.push(era);
    }

    fn lift_last_pause(&mut self, now: Duration) {
        let newest = self.orders.measures[self.orders.settled..].iter_mut();
        newest.filter(|it| it.kind == Kind::Pause).for_each(|it| it.lifted_at = it.lifted_at.min(now));
    }

    pub(in crate::world) fn operator_gives_up(&mut self, now: Duration) {
        self.trace.note(now, Party::Operator, Party::Pooler, || "gives up waiting".into());
        self.orders.has_given_up = true;
        self.lift_last_pause(now);
    }

    pub(in crate::world) fn operator_rests(&mut self, now: Duration) {
        self.orders.meddled_until = self.orders.meddled_until.map(|until| until.min(now));
    }

    pub(in crate::world) fn operator_hears(
        &mut self,
        net: &Network,
        now: Duration,
        order: &Order,
        is_signal: bool,
        answer: &Answer,
    ) {
        self.trace.note(now, Party::Pooler, Party::Operator, || match &answer.error {
            Some((code, text)) => format!("ERROR {code} {text}"),
            None => format!("{order} is done"),
        });
        match &answer.error {
            Some((code, text)) if is_signal || !self.may_refuse(net, order, code) => {
                self.console_fails(now, &format!("refused {order} without cause: {code} {text}"))
            }
            None if matches!(order, Order::Reload(None)) && !is_signal => {
                self.console_fails(now, "took a broken file")
            }
            _ => {}
        }
        self.ended_by(order).for_each(|measure| measure.over_at = now);
        for measure in &mut self.orders.measures[self.orders.settled..] {
            if answer.error.is_none() {
                measure.confirmed_at = now;
                measure.is_drained = matches!(order, Order::Pause(_)) && !is_signal;
            }
            if matches!(measure.kind, Kind::Kill | Kind::Recycle) {
                measure.over_at = now;
            }
        }
        if answer.error.is_none() {
            self.judge_confirmation(net, now, order, is_signal, answer);
        }
    }

    fn may_refuse(&mut self, net: &Network, order: &Order, code: &str) -> bool {
        let is_missing = |name: &String| self.era().config.route(name, "anybody").is_none();
        match order {
            Order::Pause(_) | Order::WaitClose(_) if code == "57014" => self.orders.has_given_up,
            Order::Pause(name) | Order::WaitClose(name) | Order::Kill(name) | Order::Reconnect(name) => {
                name.as_ref().is_some_and(is_missing)
            }
            Order::Resume(_) | Order::Enable(_) => {
                self.ended_by(order).all(|it| it.confirmed_at >= it.lifted_at)
            }
            Order::Disable(name) => is_missing(name),
            Order::Reload(file) => file.is_none() && code == "F0000",
            &Order::KillClient(id, _) | &Order::CancelClient(id, _) => {
                self.is_disturbed || !self.is_inside(net, id)
            }
            Order::Show(_) => false,
        }
    }

    fn judge_confirmation(
        &mut self,
        net: &Network,
        now: Duration,
        order: &Order,
        is_signal: bool,
        answer: &Answer,
    ) {
        let present = self.backends.iter().filter(|(_, it)| !self.is_excused(net, now, it.wire));
        let mut present = present.map(|(&session, it)| (session, self.pools[it.pool].database, it));
        let mut clients = 0..self.next_client();
        let survivor = match order {
            Order::Pause(_) if !is_signal => present
                .find(|&(_, database, _)| self.pause_of(database, now).is_some())
                .map(|(session, ..)| Party::Backend(session.0)),
            Order::WaitClose(name) => present
                .filter(|&(_, database, _)| self.number_of(name.as_ref()).is_none_or(|it| it == database))
                .find(|(.., backend)| self.is_condemned(backend, now))
                .map(|(session, ..)| Party::Backend(session.0)),
            Order::Kill(_) => {
                let Measure { database, ordered_at, .. } = self.orders.measures[self.orders.settled];
                let is_meant = |client: &super::Client| {
                    database.is_none_or(|it| client.database == Some(it))
                        && client.greeted_at.is_some_and(|greeted| greeted < ordered_at)
                };
                let is_left = |&id: &u32| is_meant(&self.clients[id as usize]) && self.is_inside(net, id);
                clients.find(is_left).map(Party::Client)
            }
            &Order::KillClient(id, _) => self.is_inside(net, id).then_some(Party::Client(id)),
            Order::Reload(Some(_)) => {
                return self.eras.iter_mut().rev().skip(1).take(1).for_each(|it| it.until = now);
            }
            Order::Show("STATS") => return self.judge_statistics(now, answer),
            _ => None,
        };
        if let Some(survivor) = survivor {
            let what = format_args!("{order} was confirmed while {survivor} was still there");
            self.accuse(now, Promise::Limits, &[survivor], what);
        }
    }

    fn pause_of(&self, database: usize, now: Duration) -> Option<&Measure> {
        self.measures(Kind::Pause, Some(database)).find(|it| it.confirmed_at <= now && it.lifted_at == NEVER)
    }

    pub(super) fn judge_pause(&mut self, net: &Network, now: Duration, session: SessionId) {
        let backend = &self.backends[&session];
        let Some(pause) = self.pause_of(self.pools[backend.pool].database, now) else { return };
        if backend.dialled_at > pause.confirmed_at
            || (pause.is_drained && !self.is_excused(net, now, backend.wire))
        {
            let backend = Party::Backend(session.0);
            self.accuse(now, Promise::Limits, &[backend], format_args!("{backend} logged in during a pause"));
        }
    }

    pub(super) fn judge_disabled(&mut self, now: Duration, id: u32) {
        let client = &self.clients[id as usize];
        let holds = |it: &Measure| it.confirmed_at < client.connected_at && it.lifted_at == NEVER;
        if self.measures(Kind::Disable, client.database).any(holds) {
            let what = format_args!("client {id} was let into a disabled database");
            self.accuse(now, Promise::Limits, &[Party::Client(id)], what);
        }
    }

    /// Returns whether the operator is to connect again.
    pub(in crate::world) fn operator_loses_console(
        &mut self,
        now: Duration,
        was_greeted: bool,
        error: Option<(String, String)>,
    ) -> bool {
        let may_retry = !self.is_signalled && !was_greeted && self.is_disturbed;
        if !self.is_signalled && !may_retry {
            self.console_fails(now, &format!("closed the operator's connection, after {error:?}"));
        }
        may_retry
    }

    pub(in crate::world) fn console_fails(&mut self, now: Duration, how: &str) {
        self.accuse(now, Promise::Containment, &[], format_args!("the console {how}"));
    }
}
