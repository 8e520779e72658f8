//! The new process's side: counting what the old one holds, until it has come or is gone.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::Succession;
use super::places::Counted;
use crate::census::{LingeringRow, Survey};
use crate::config::Purpose;
use crate::handover::records::Elder;
use crate::handover::{Estate, Holding, Message, SocketName};
use crate::ids::{PoolId, Seat, WorkerId};
use crate::mail::ToWorker;
use crate::marks::Mark;
use crate::mutant::planted;
use crate::node::Node;
use crate::node::reload::server_security;
use crate::node::surveys::Asker;
use crate::time::Instant;
use crate::watch::Fate;

/// Earlier processes that are remembered for the console.
const MAX_FOREBEARS: usize = 256;
/// No process has so many, and counting them out must take no time.
const MAX_CLIENTS: u32 = 1 << 22;

pub(super) struct Predecessor {
    pub(super) link: SocketName,
    pid: u32,
    /// By its numbers.
    pub(super) permits: BTreeMap<u64, Holding>,
    pub(super) places: Vec<Counted>,
    /// Those of `permits` that are for hubs.
    hubs: Vec<u64>,
    /// Hubs of ours that wait to see whether one of those is theirs.
    waiting_hubs: Vec<(Seat, PoolId, Box<[u8]>)>,
    /// Pools that are kept for the listeners that their hub has come ahead of.
    pub(super) kept_pools: Vec<PoolId>,
    /// Its clients by database, and by user. Both add up to `clients`.
    tallies: [BTreeMap<String, u32>; 2],
    clients: u32,
    elders: Vec<Elder>,
    /// The databases that a `KILL` has named since it gave up its charge.
    pub(super) killed: Vec<Option<String>>,
    /// Keeps its logins' questions from being skipped.
    pub(super) interest: Arc<()>,
    /// What it has been told of servers whose hosts no longer fit.
    fates: BTreeMap<u64, Fate>,
    /// Commands that wait for its workers.
    unconfirmed: VecDeque<Asker>,
    is_dismissed: bool,
}

impl Predecessor {
    /// Returns whether it was counted.
    pub(super) fn uncount(&mut self, database: &str, user: &str) -> bool {
        let is_counted = self.tallies[0].contains_key(database) && self.tallies[1].contains_key(user);
        for (tally, name) in self.tallies.iter_mut().zip([database, user]).filter(|_| is_counted) {
            match tally.get_mut(name) {
                Some(1) => _ = tally.remove(name),
                count => count.into_iter().for_each(|count| *count -= 1),
            }
        }
        self.clients -= u32::from(is_counted);
        is_counted
    }
}

impl Succession {
    /// Those that have clients there. One that has no server has no pool here yet.
    pub(in crate::node) fn databases_of_older(&self) -> impl Iterator<Item = &str> {
        self.predecessor.iter().flat_map(|predecessor| predecessor.tallies[0].keys().map(String::as_str))
    }
}

/// A name for each client. Which database goes with which user does not matter to any limit.
fn names<'a>(tally: impl IntoIterator<Item = (&'a String, &'a u32)>) -> impl Iterator<Item = &'a str> {
    let each =
        tally.into_iter().flat_map(|(name, &count)| std::iter::repeat_n(name.as_str(), count as usize));
    each.take(MAX_CLIENTS as usize)
}

impl Node {
    /// The first call on the node of a process that has been granted an estate.
    pub fn take_over(&mut self, now: Instant, link: SocketName, estate: Box<Estate>) {
        let Estate(estate) = *estate;
        let pid = estate.process.pid;
        tracing::info!(pid, "this process has taken over from another");
        let forebears =
            estate.forebears.into_iter().filter(|forebear| forebear.pid != pid).chain([estate.process]);
        self.succession.forebears = forebears.rev().take(MAX_FOREBEARS).collect();
        self.succession.forebears.reverse();
        self.broker.set_paused(None, estate.is_paused && !planted!(ForgetPauseOfOlder));
        self.broker.set_each_paused(&estate.paused.into_iter().collect(), true);
        self.commands.killed = estate.killed.into_iter().collect();
        self.headcount.disabled = estate.disabled.into_iter().collect();
        self.allowance.follow_epoch(estate.epoch);
        self.book.restore(now, estate.statistics);
        self.surveys.begin_period(now);

        let (permits, hubs, waiting_hubs, kept_pools, tallies, elders, killed, interest) = Default::default();
        let mut predecessor = Box::new(Predecessor {
            link,
            pid,
            permits,
            places: Vec::new(),
            hubs,
            waiting_hubs,
            kept_pools,
            tallies,
            clients: 0,
            elders,
            killed,
            interest,
            fates: BTreeMap::new(),
            unconfirmed: VecDeque::new(),
            is_dismissed: false,
        });
        let [databases, users] = [&estate.clients_by_database, &estate.clients_by_user]
            .map(|tally| names(tally.iter().map(|(name, count)| (name, count))));
        for (database, user) in databases.zip(users) {
            self.headcount.count(database, user, 1);
            predecessor.clients += 1;
            for (tally, name) in predecessor.tallies.iter_mut().zip([database, user]) {
                *tally.entry(name.into()).or_default() += 1;
            }
        }
        let is_tls_stale = estate.server_security != format!("{:?}", server_security(&self.config));
        let mut repeated = Vec::new();
        // Each place has a server.
        let mut servers_left: usize = estate.pools.iter().map(|pool| pool.permits.len()).sum();
        for pool in estate.pools {
            let (worker, places) = (self.next_worker(), servers_left.min(pool.places as usize));
            servers_left -= places;
            let holdings = self.broker.inherit(now, worker, pool, is_tls_stale);
            let gauge = holdings.first().map(|(_, holding)| self.broker.pins(holding.pool).clone());
            predecessor.places.push(Counted::new(gauge.unwrap_or_default(), places));
            for (number, holding) in holdings {
                let is_hub = self.broker.route(holding.pool).variant.purpose == Purpose::Hub;
                predecessor.hubs.extend(is_hub.then_some(number));
                repeated.extend(predecessor.permits.insert(number, holding));
            }
        }
        self.broker.fit_to_limits();
        self.succession.predecessor = Some(predecessor);
        self.fleet = self.new_fleet(now);
        self.fleet.iter_mut().zip(estate.fleet).for_each(|(fleet, record)| fleet.inherit(now, record));
        self.enforce(now);
        self.look_up_names_in_use(now);
        repeated.into_iter().for_each(|holding| self.broker.write_off(now, holding));
    }

    /// Returns whether it made sense. It takes the sockets that it has a use for.
    pub(super) fn hear_predecessor(
        &mut self,
        now: Instant,
        message: Message,
        sockets: &mut Vec<SocketName>,
    ) -> bool {
        let predecessor = self.succession.predecessor.as_mut().expect("it has spoken");
        match message {
            Message::Parcel(parcel) => return self.receive_parcel(now, *parcel, sockets),
            Message::Closed(number) => {
                let Some(holding) = predecessor.permits.remove(&number) else { return false };
                self.broker.write_off(now, holding);
                self.check_drains(now);
            }
            Message::Left { database, user } if predecessor.uncount(&database, &user) => {
                self.count_out(&database, &user)
            }
            Message::Elders(elders) => predecessor.elders = elders.into_iter().take(MAX_FOREBEARS).collect(),
            Message::Confirmed => {
                let Some(asker) = predecessor.unconfirmed.pop_front() else { return false };
                self.ask_survey(now, asker);
            }
            Message::Watch(database, watch) => {
                self.broker.inherit_watch(database, *watch);
                self.mind_hosts(now);
            }
            Message::AskPlace(pool) => return self.hear_wish_for_place(pool),
            Message::Unpinned { pool, places } => {
                return predecessor
                    .places
                    .get_mut(pool as usize)
                    .map(|counted| counted.give_up(places))
                    .is_some();
            }
            Message::Page(worker) => self.tell(WorkerId::OLDER, &Message::PageTaken(worker)),
            Message::Inquire { id, database, asker, user, subject } => {
                self.hear_inquiry_of_predecessor(now, id, [database, asker, user], subject.into())
            }
            message => return self.hear_of_cancel(now, WorkerId::OLDER, message),
        }
        true
    }

    /// A client that an older process had is gone.
    pub(super) fn count_out(&mut self, database: &str, user: &str) {
        self.headcount.count(database, user, -1);
        self.note_leaving(database, user);
        self.stop_if_drained();
    }

    pub(super) fn dismiss_predecessor(&mut self) {
        let predecessor = self.succession.predecessor.as_mut();
        if predecessor.is_some_and(|predecessor| !std::mem::replace(&mut predecessor.is_dismissed, true)) {
            self.tell(WorkerId::OLDER, &Message::Dismiss);
        }
    }

    /// Drops the clients of databases that are paused, in whichever process they are.
    pub(in crate::node) fn kill(&mut self, now: Instant, database: Option<&str>) {
        if let Some(Predecessor { killed, .. }) = self.succession.predecessor.as_deref_mut() {
            let database = database.map(str::to_owned);
            killed.extend((!killed.contains(&database)).then(|| database.clone()));
            self.tell(WorkerId::OLDER, &Message::Kill(database));
        }
        if let Some(killed) = &mut self.succession.killed_since_loss {
            let database = database.map(str::to_owned);
            killed.extend((!killed.contains(&database)).then_some(database));
        }
        self.broker.kill(database);
        self.enforce(now);
    }

    /// Gives the confirmation back if there is no older process for it to wait for.
    pub(in crate::node) fn await_predecessor(&mut self, confirmation: Asker) -> Option<Asker> {
        let predecessor = self.succession.predecessor.as_mut().filter(|_| !planted!(ConfirmWithoutOlder));
        let Some(predecessor) = predecessor else { return Some(confirmation) };
        predecessor.unconfirmed.push_back(confirmation);
        self.tell(WorkerId::OLDER, &Message::Confirm);
        None
    }

    /// An older process watches no host any more.
    pub(in crate::node) fn pass_on_fates(&mut self) {
        let Some(Predecessor { permits, fates, .. }) = self.succession.predecessor.as_deref_mut() else {
            return;
        };
        let sealed =
            permits.iter().filter_map(|(&number, &holding)| Some((number, self.broker.fate(holding)?)));
        let news = sealed.filter(|&(number, fate)| fates.insert(number, fate) != Some(fate));
        let news: Vec<_> = news.map(|(number, fate)| (number, fate == Fate::Cut)).collect();
        if !news.is_empty() && !planted!(SpareServersOfOlder) {
            self.marks.hit(Mark::DroppedInOlderProcess);
            self.tell(WorkerId::OLDER, &Message::Dropped(news));
        }
    }

    /// Ends every transaction, in whichever process it is.
    pub(in crate::node) fn cut_off(&mut self) {
        self.tell(WorkerId::OLDER, &Message::CutOff);
        self.broadcast(|| ToWorker::CutOff);
    }

    /// Returns whether the older process may yet hand over the hub of this pool, and so this one has to wait.
    pub(in crate::node) fn defer_hub(&mut self, seat: Seat, of: PoolId, encoding: &[u8]) -> bool {
        let (Some(predecessor), Some(route)) =
            (&mut self.succession.predecessor, self.broker.route_if_known(of))
        else {
            return false;
        };
        let hubs = predecessor.hubs.iter().filter_map(|number| predecessor.permits.get(number));
        let is_awaited = hubs
            .map(|holding| self.broker.route(holding.pool))
            .any(|hub| hub.database == route.database && hub.user == route.user);
        predecessor.waiting_hubs.extend(is_awaited.then(|| (seat, of, encoding.into())));
        is_awaited
    }

    pub(super) fn tend_predecessor(&mut self, now: Instant) {
        if self.is_shutting_down() {
            self.dismiss_predecessor();
        }
        let predecessor = self.succession.predecessor.as_mut().expect("there is one");
        for (seat, of, encoding) in std::mem::take(&mut predecessor.waiting_hubs) {
            self.open_hub(now, seat, of, &encoding);
        }
    }

    pub(super) fn bury_predecessor(&mut self, now: Instant, predecessor: Predecessor) {
        let Predecessor { pid, permits, waiting_hubs, kept_pools, tallies, clients, unconfirmed, .. } =
            predecessor;
        match (clients, permits.len()) {
            (0, 0) => tracing::info!(pid, "the older process has handed over all that it held"),
            (clients, servers) => {
                self.marks.hit(Mark::PredecessorLost);
                tracing::warn!(
                    pid,
                    clients,
                    servers,
                    "the older process has ended with connections of its own"
                )
            }
        }
        self.broadcast(|| ToWorker::Inherited);
        permits.into_values().for_each(|holding| self.broker.write_off(now, holding));
        names(&tallies[0])
            .zip(names(&tallies[1]))
            .for_each(|(database, user)| self.count_out(database, user));
        waiting_hubs.into_iter().for_each(|(seat, of, encoding)| self.open_hub(now, seat, of, &encoding));
        kept_pools.into_iter().for_each(|pool| self.broker.leave(now, pool));
        self.check_drains(now);
        self.recall_cancels(now, WorkerId::OLDER);
        unconfirmed.into_iter().for_each(|asker| self.ask_survey(now, asker));
    }

    /// The older processes that still hold connections of their own, the oldest first.
    pub(super) fn elders(&self) -> Vec<Elder> {
        let Some(Predecessor { pid, permits, clients, elders, .. }) = self.succession.predecessor.as_deref()
        else {
            return Vec::new();
        };
        let whole = Elder { pid: *pid, clients: *clients, servers: permits.len() as u32 };
        let own = elders.iter().fold(whole, |left, elder| Elder {
            clients: left.clients.saturating_sub(elder.clients),
            servers: left.servers.saturating_sub(elder.servers),
            ..left
        });
        elders.iter().copied().chain([own]).collect()
    }

    pub(in crate::node) fn lingering_rows(&self, answers: &[Survey]) -> Vec<LingeringRow> {
        let elders = self.elders();
        let rows = self.succession.forebears.iter().map(|process| {
            let elder = elders.iter().find(|elder| elder.pid == process.pid);
            LingeringRow {
                pid: process.pid,
                version: process.version.clone(),
                since: Instant::from_nanos(process.replaced),
                is_handing_over: elder.is_some(),
                clients: elder.map_or(0, |elder| elder.clients),
                servers: elder.map_or(0, |elder| elder.servers),
                relays: answers.iter().filter_map(|survey| survey.relays.get(&process.pid)).sum(),
            }
        });
        rows.filter(|row| row.is_handing_over || row.relays > 0).collect()
    }
}
