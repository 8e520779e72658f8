//! Everything around the pooler: applications, an operator, the database, faults, and the judge. Both tiers run it.
//!
//! A run has four acts. Clients work while faults happen. Then the faults heal, the clients finish, and a probe
//! must be served in every pool. Then the pooler must hold nothing but idle servers. Then it must shut down.

mod checks;
mod client;
mod credentials;
mod faults;
mod login;
mod operator;
mod roles;
mod script;
mod startup;
mod turns;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use checks::Judge;
pub(crate) use checks::{Promise, Tally, Violation};
use client::{Ask, Client, Stage};
use operator::Operator;
use pgshoal_core::{Command, Marks, Shutdown};
use script::Habits;

use crate::database::{Database, Sight};
use crate::network::{Network, Read, Side, WireId};
use crate::pooler::{Census, Weather};
use crate::postgres::cluster::Cluster;
use crate::postgres::{Event, SessionState};
use crate::rng::Rng;
use crate::scenario::{Climate, Fault, Scenario, micros};
use crate::trace::Entry;
use crate::wire;

/// How often the later acts are looked at.
const TICK: Duration = Duration::from_millis(20);
/// No act may last longer, whatever progress it seems to make.
const LONGEST_ACT: Duration = Duration::from_secs(600);
/// What the pooler may spend on top of its timeouts: a dismissed client has a second to close.
const CLEAN_UP_ALLOWANCE: Duration = Duration::from_millis(2500);

#[derive(Clone, Debug)]
pub(crate) struct Outcome {
    pub(crate) violation: Option<Violation>,
    pub(crate) hash: u64,
    pub(crate) tally: Tally,
    pub(crate) marks: Marks,
    pub(crate) trace: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Act {
    Working,
    Recovering,
    Settling,
    ShuttingDown,
    Over,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cue {
    Connect(usize),
    Wake(usize),
    Cancel { application: usize, client: u32 },
    StartFault(usize),
    HealFault(usize),
    Turn(usize),
    Inspect,
    Migrate,
    MoveName(usize),
    Operate,
    Signal,
    WindDown,
    Recover,
    Tick,
}

/// It makes one connection after another.
struct Application {
    rng: Rng,
    habits: Habits,
    client: Option<Client>,
    last_key: Option<Vec<u8>>,
    /// Until it is over.
    visit: Option<Visit>,
}

/// One transaction by a client that behaves.
struct Visit {
    database: String,
    user: String,
    /// In place of the right one.
    password: Option<String>,
    /// It is tried again until it is served.
    is_probe: bool,
}

impl Visit {
    fn application(self, rng: Rng) -> Application {
        Application { rng, habits: Habits::tame(), client: None, last_key: None, visit: Some(self) }
    }
}

#[derive(Clone, Copy)]
enum Caller {
    Client(usize),
    /// `owner` is the client whose key it carries, if the key is right.
    Cancel {
        application: usize,
        owner: Option<u32>,
    },
}

pub(crate) struct World {
    scenario: Scenario,
    pub(crate) weather: Weather,
    database: Database,
    judge: Judge,
    applications: Vec<Application>,
    /// Until its work is done.
    operator: Option<Box<Operator>>,
    callers: BTreeMap<WireId, Caller>,
    cues: BinaryHeap<Reverse<(Duration, Cue)>>,
    /// A fault that is waiting for this user to be looked up.
    ambush: Option<(String, Fault)>,
    act: Act,
    act_began: Duration,
    is_winding_down: bool,
    wants_census: bool,
    buffer: Box<[u8]>,
    asks: Vec<Ask>,
}

impl World {
    pub(crate) fn new(scenario: &Scenario, record: bool) -> (Self, Network) {
        let application = |&seed: &u64| {
            let mut rng = Rng::new(seed);
            let habits = Habits::generate(&mut rng, scenario.climate == Climate::Orderly, scenario.themes);
            Application { rng, habits, client: None, last_key: None, visit: None }
        };
        let mut applications: Vec<_> = scenario.applications.iter().map(application).collect();
        let starts = applications.iter_mut().enumerate();
        let mut cues: Vec<_> =
            starts.map(|(index, it)| (it.rng.duration(&micros(0..5000)), Cue::Connect(index))).collect();
        for (index, fault) in scenario.faults.iter().enumerate() {
            cues.extend([
                (fault.at, Cue::StartFault(index)),
                (fault.at + fault.lasts, Cue::HealFault(index)),
            ]);
        }
        cues.extend(scenario.migrations.iter().map(|&time| (time, Cue::Migrate)));
        cues.extend(
            scenario.answers.iter().enumerate().skip(1).map(|(index, (at, _))| (*at, Cue::MoveName(index))),
        );
        cues.push((Duration::ZERO, Cue::Operate));
        let mut database = Database::new(scenario.postgres.clone());
        if let Some(failover) = &scenario.failover {
            *database.model.cluster() =
                Cluster::new(failover.hosts, failover.first_primary, failover.openness);
            cues.extend(failover.turns.iter().enumerate().map(|(index, &(at, ..))| (at, Cue::Turn(index))));
            cues.push((Duration::ZERO, Cue::Inspect));
        }
        // A delayed packet may arrive an eighth of its fault's length after the fault.
        let healed = scenario
            .faults
            .iter()
            .map(|fault| fault.at + fault.lasts * 9 / 8)
            .fold(scenario.duration, Duration::max);
        cues.extend([(scenario.duration, Cue::WindDown), (healed, Cue::Recover)]);
        cues.push((scenario.signal_time(), Cue::Signal));
        let mut weather = Weather::calm(scenario.workers);
        weather.services.passwords = scenario.entrance.directory();
        weather.transit = Duration::ZERO..scenario.transit;
        weather.services.addresses = scenario.answers[0].1.clone();
        weather.services.delay = micros(0..if scenario.climate == Climate::Orderly { 200 } else { 1000 });
        let world = Self {
            weather,
            database,
            judge: Judge::new(scenario, record),
            applications,
            operator: Operator::new(scenario),
            callers: BTreeMap::new(),
            cues: cues.into_iter().map(Reverse).collect(),
            ambush: None,
            act: Act::Working,
            act_began: Duration::ZERO,
            is_winding_down: false,
            wants_census: false,
            buffer: vec![0; 16 * 1024].into(),
            asks: Vec::new(),
            scenario: scenario.clone(),
        };
        (world, Network::new(scenario.network.clone(), Rng::new(scenario.postgres.seed).fork()))
    }

    pub(crate) fn is_over(&self) -> bool {
        self.act == Act::Over || self.judge.violation.is_some()
    }

    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        self.cues
            .peek()
            .map(|Reverse((time, _))| *time)
            .into_iter()
            .chain(self.database.model.next_deadline())
            .min()
    }

    pub(crate) fn step(&mut self, net: &mut Network, now: Duration) {
        self.judge.watch_waits(net, now);
        self.database.handle_timeout(net, now);
        self.show_judge(net, now);
        while let Some(&Reverse((_, cue))) = self.cues.peek().filter(|Reverse((time, _))| *time <= now) {
            self.cues.pop();
            self.take_cue(net, now, cue);
            self.show_judge(net, now);
        }
        while let Some(wire) = net.poll_woken(Side::Far) {
            match self.callers.get(&wire) {
                Some(&Caller::Client(application)) => self.serve_client(net, now, application),
                Some(&Caller::Cancel { application, owner }) => {
                    self.await_cancel(net, now, wire, application, owner)
                }
                None if net.is_to_server(wire) => {
                    self.database.serve(net, now, wire);
                    self.show_judge(net, now);
                }
                None => self.operate(net, now),
            }
        }
    }

    fn show_judge(&mut self, net: &mut Network, now: Duration) {
        let mut sights = std::mem::take(&mut self.database.sights);
        for sight in sights.drain(..) {
            if let Sight::Model(Event::LookedUp { session, user }) = &sight {
                self.spring_ambush(net, now, *session, user);
            }
            if let Sight::Model(event) = &sight {
                self.log_commit(now, event);
            }
            self.judge.database_saw(net, now, &self.database, sight);
        }
        self.database.sights = sights;
    }

    fn cue(&mut self, time: Duration, cue: Cue) {
        self.cues.push(Reverse((time, cue)));
    }

    fn take_cue(&mut self, net: &mut Network, now: Duration, cue: Cue) {
        match cue {
            Cue::Connect(application) => self.connect(net, now, application),
            Cue::Wake(application) => self.serve_client(net, now, application),
            Cue::Cancel { application, client } => self.send_cancel(net, now, application, client),
            Cue::StartFault(index) => self.start_fault(net, now, &self.scenario.faults[index].clone()),
            Cue::HealFault(index) => self.heal_fault(net, now, &self.scenario.faults[index].clone()),
            Cue::Turn(index) => {
                let (_, host, turn) = self.scenario.failover.as_ref().expect("there are hosts").turns[index];
                self.take_turn(net, now, host, turn);
            }
            Cue::Inspect => self.inspect_hosts(net, now),
            Cue::Migrate => match self.database.model.migrate() {
                Some(width) => self.judge.migrated(now, width),
                None if self.is_winding_down => {}
                None => self.cue(now + Duration::from_millis(2), Cue::Migrate),
            },
            Cue::MoveName(index) => {
                self.weather.services.addresses = self.scenario.answers[index].1.clone();
                self.judge.name_moved(now, &self.weather.services.addresses);
            }
            Cue::Operate => self.operate(net, now),
            Cue::Signal => self.scenario.signal.into_iter().for_each(|mode| self.signal(now, mode)),
            Cue::WindDown => self.is_winding_down = true,
            Cue::Recover if self.operator.is_some() => self.cue(now + TICK / 4, Cue::Recover),
            Cue::Recover => self.recover(now),
            Cue::Tick => {
                self.cue(now + TICK, Cue::Tick);
                self.wants_census = true;
            }
        }
    }

    fn signal(&mut self, now: Duration, mode: Shutdown) {
        self.weather.signals.push(Command::Shutdown(Some(mode)));
        self.judge.signalled(now, mode);
    }

    fn on_stage(
        &mut self,
        net: &mut Network,
        now: Duration,
        index: usize,
        play: impl FnOnce(&mut Stage, &mut Application, &Scenario),
    ) {
        let mut stage = Stage {
            net,
            judge: &mut self.judge,
            now,
            is_winding_down: self.is_winding_down,
            think_time: self.scenario.think_time,
            buffer: &mut self.buffer,
            asks: &mut self.asks,
        };
        let application = &mut self.applications[index];
        play(&mut stage, application, &self.scenario);
        let Some(client) = &application.client else { return };
        for ask in self.asks.drain(..) {
            self.cues.push(Reverse(match ask {
                Ask::WakeAt(time) => {
                    self.judge.clients_busy_until(time);
                    (time, Cue::Wake(index))
                }
                Ask::CancelAt(time) => (time, Cue::Cancel { application: index, client: client.id }),
            }));
        }
        if let Some(client) = application.client.take_if(|client| client.is_closed) {
            self.callers.remove(&client.wire);
            application.last_key = client.key.clone().or(application.last_key.take());
            if application
                .visit
                .take_if(|visit| !visit.is_probe || self.judge.was_served(client.id))
                .is_some()
            {
                return;
            }
            let longest = if client.was_refused() { 40_000 } else { 6000 };
            let pause = application.rng.duration(&micros(200..longest));
            self.cue(now + pause, Cue::Connect(index));
        }
    }

    fn connect(&mut self, net: &mut Network, now: Duration, index: usize) {
        if self.is_winding_down && self.applications[index].visit.is_none() {
            return;
        }
        self.on_stage(net, now, index, |stage, application, scenario| {
            let (rng, habits) = (application.rng.fork(), application.habits.clone());
            application.client =
                Some(Client::connect(stage, scenario, rng, habits, application.visit.as_ref()));
        });
        if let Some(client) = &self.applications[index].client {
            self.callers.insert(client.wire, Caller::Client(index));
        }
    }

    fn serve_client(&mut self, net: &mut Network, now: Duration, index: usize) {
        self.on_stage(net, now, index, |stage, application, _| {
            application.client.iter_mut().for_each(|client| client.serve(stage))
        });
    }

    fn send_cancel(&mut self, net: &mut Network, now: Duration, index: usize, id: u32) {
        let Application { rng, client, last_key, .. } = &mut self.applications[index];
        let client =
            client.as_mut().filter(|client| client.id == id && (last_key.is_none() || rng.chance(0.93)));
        let Some(mut key) = client.as_ref().map_or(last_key.clone(), |client| client.key.clone()) else {
            return;
        };
        let is_wrong = rng.chance(0.1);
        if is_wrong && key.len() > 8 && rng.chance(0.6) {
            // All of a long key counts, and its beginning is not a short key.
            match rng.below(3) {
                0 => key.truncate(8),
                _ => {
                    let byte = rng.range(8..key.len() as u64) as usize;
                    key[byte] ^= 1;
                }
            }
        } else if is_wrong {
            // Any bit of the secret but the two that count hops.
            let bit = rng.range(32..62) as usize;
            key[bit / 8] ^= 0x80 >> (bit % 8);
        }
        let worker = rng.below(self.scenario.workers.into()) as u16;
        let wire = net.dial_pooler(now, worker, rng.fork());
        let mut bytes = Vec::new();
        wire::cancel(&mut bytes, &key);
        if rng.chance(0.1) {
            wire::terminate(&mut bytes);
        }
        net.write(now, wire, Side::Far, &bytes);
        let hangs_up = rng.chance(0.15);
        self.judge.cancel_sent(net, now, id, &key, worker, hangs_up);
        if hangs_up {
            return net.close(now, wire, Side::Far);
        }
        let owner = self.judge.owner_of(&key);
        client
            .filter(|client| owner == Some(client.id))
            .into_iter()
            .for_each(|client| client.open_cancels += 1);
        self.callers.insert(wire, Caller::Cancel { application: index, owner });
    }

    fn await_cancel(
        &mut self,
        net: &mut Network,
        now: Duration,
        wire: WireId,
        index: usize,
        owner: Option<u32>,
    ) {
        let read = net.read(wire, Side::Far, &mut self.buffer);
        if read == Read::Empty {
            return;
        }
        self.callers.remove(&wire);
        net.close(now, wire, Side::Far);
        self.judge.cancel_closed(now, owner, matches!(read, Read::Bytes(_)));
        if let Some(client) =
            self.applications[index].client.as_mut().filter(|client| owner == Some(client.id))
        {
            client.open_cancels = client.open_cancels.saturating_sub(1);
            self.serve_client(net, now, index);
        }
    }

    fn recover(&mut self, now: Duration) {
        self.begin(now, Act::Recovering);
        self.judge.faults_healed(now);
        self.cue(now, Cue::Tick);
        if self.scenario.signal.is_some() {
            return;
        }
        let Scenario { databases, users, .. } = &self.scenario;
        let pools: Vec<_> = databases
            .iter()
            .flat_map(|database| users.iter().map(|user| (database.clone(), user.clone())))
            .collect();
        for (index, (database, user)) in pools.into_iter().enumerate() {
            self.cue(now, Cue::Connect(self.applications.len()));
            let rng = Rng::new(self.scenario.seed ^ index as u64).fork();
            self.applications.push(Visit { database, user, password: None, is_probe: true }.application(rng));
        }
    }

    fn begin(&mut self, now: Duration, act: Act) {
        (self.act, self.act_began) = (act, now);
    }

    pub(crate) fn judge_buffer(&mut self, now: Duration, bytes: usize) {
        self.judge.pooler_buffers(now, bytes);
    }

    /// If so, call `judge_census`.
    pub(crate) fn wants_census(&mut self) -> bool {
        std::mem::take(&mut self.wants_census)
    }

    pub(crate) fn judge_census(&mut self, net: &Network, now: Duration, census: &Census) {
        let config = &self.scenario.config;
        let timeouts =
            [config.server_connect_timeout, config.cancel_wait_timeout, Some(config.server_close_timeout)];
        let patience = timeouts.into_iter().flatten().sum::<Duration>() * 10 / 9
            + CLEAN_UP_ALLOWANCE
            + config.shutdown_delay * 10 / 9;
        let open_wires = || {
            net.ids()
                .filter(|&wire| !net.is_closed(wire, Side::Pooler) && net.is_established(wire, Side::Pooler))
                .count()
        };
        let servers = self.database.open_connections();
        match self.act {
            Act::Recovering
                if self.callers.is_empty() && self.applications.iter().all(|it| it.visit.is_none()) =>
            {
                self.begin(
                    now,
                    if self.scenario.signal.is_some() { Act::ShuttingDown } else { Act::Settling },
                );
            }
            Act::Recovering => {
                let is_running = |state| matches!(state, SessionState::Running(_));
                if now < self.act_began + LONGEST_ACT
                    && self.database.model.sessions().any(|session| is_running(session.state))
                {
                    self.judge.clients_busy_until(now);
                }
                self.judge.expect_progress(now);
            }
            Act::Settling
                if (census.clients, census.elders) == (0, 0)
                    && [census.permits, census.connections, open_wires()] == [servers; 3] =>
            {
                match self.judge.pool_below_minimum() {
                    Some(pool) if now > self.act_began + patience => {
                        return self.judge.misses_minimum(now, pool);
                    }
                    Some(_) => return,
                    None => self.judge.judge_leftovers(net, now),
                }
                self.begin(now, Act::ShuttingDown);
                self.signal(now, Shutdown::WaitForClients);
            }
            // A worker that has finished may leave a permit on the books of a node that is about to exit.
            Act::ShuttingDown
                if census.is_finished
                    && servers == 0
                    && (census.is_empty || self.scenario.signal.is_some()) =>
            {
                self.begin(now, Act::Over);
            }
            Act::Settling | Act::ShuttingDown if now > self.act_began + patience => {
                self.judge.leak(net, now, census, open_wires(), servers);
            }
            _ => {}
        }
    }

    pub(crate) fn finish(
        &mut self,
        net: &Network,
        now: Duration,
        panic: Option<String>,
        marks: Marks,
    ) -> Outcome {
        panic.into_iter().for_each(|message| self.judge.pooler_panicked(now, &message));
        let (violation, tally) = (self.judge.violation.take(), self.judge.tally.clone());
        Outcome { violation, hash: net.digest.value(), tally, marks, trace: self.judge.trace.take() }
    }
}
