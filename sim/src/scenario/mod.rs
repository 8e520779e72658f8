//! What a seed means: a configuration, a cast of clients, an operator's tasks, and a list of faults.

mod episodes;
pub(crate) mod failover;
pub(crate) mod hosts;
mod partings;
mod pools;
mod replacements;
mod revisions;

use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use clap::ValueEnum;
pub(crate) use episodes::Turn;
pub(crate) use failover::Failover;
pub(crate) use partings::FURTHER_PORT;
use pgshoal_core::Shutdown;
use pgshoal_core::config::{Access, Config, SessionState, SslMode};
use pools::{adopt, generate_ini};

use crate::entrance::Entrance;
use crate::network::Conditions;
use crate::pooler::Drift;
use crate::postgres::Options;
use crate::rng::Rng;
use crate::tls::PEOPLE;

/// Of a user's own configuration, only this many databases and users get traffic.
const MAX_NAMES: usize = 4;
/// Larger pools than this are not filled.
const MAX_FILLED_POOL: u32 = 64;
/// That of the pooler's process too, and of no client.
pub(crate) const OPERATOR_UID: u32 = 70;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Tier {
    /// The cores on an event queue
    Cores,
    /// The shell and the cores under turmoil
    Turmoil,
}

impl Tier {
    /// Enough for some 200 transactions. turmoil's clock ticks in milliseconds, which makes its wires slow.
    pub(crate) fn default_duration(self) -> Duration {
        Duration::from_millis(if self == Self::Cores { 370 } else { 1000 })
    }

    pub(crate) fn name(self) -> &'static str {
        if self == Self::Cores { "cores" } else { "turmoil" }
    }
}

/// How rough a run is. The calmer, the more the checkers can demand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Climate {
    /// No faults, and clients that send one whole request at a time: waits can be judged.
    Orderly,
    /// No faults, and clients that do anything: every disconnection must have a cause.
    Unruly,
    Faulty,
}

/// Which kinds of session state the applications of a run may leave.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Themes {
    pub(crate) settings: bool,
    pub(crate) pins: bool,
    pub(crate) channels: bool,
    /// Every application pins itself often, so that a small `max_pinned_connections` is always about to be reached.
    pub(crate) rivalry: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) tier: Tier,
    /// How long clients start new work and faults happen.
    pub(crate) duration: Duration,
    /// The pool settings to use in place of generated ones.
    pub(crate) config: Option<Config>,
    /// Runs a fleet in place of one node.
    pub(crate) fleet: Option<crate::fleet::Shape>,
    /// Runs against hosts whose roles change.
    pub(crate) has_failover: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Scenario {
    pub(crate) seed: u64,
    pub(crate) tier: Tier,
    pub(crate) duration: Duration,
    pub(crate) climate: Climate,
    pub(crate) themes: Themes,
    pub(crate) config: Config,
    /// The text that `config` was read from, unless it is a user's own.
    pub(crate) ini: Option<String>,
    pub(crate) entrance: Entrance,
    pub(crate) databases: Vec<String>,
    pub(crate) users: Vec<String>,
    pub(crate) workers: u16,
    pub(crate) drift: Drift,
    /// How long a server may take from one worker to another, on top of any delay of the mail.
    pub(crate) transit: Duration,
    pub(crate) network: Conditions,
    pub(crate) postgres: Options,
    /// The seeds of the applications, each of which makes one connection after another.
    pub(crate) applications: Vec<u64>,
    /// The mean pause between an application's transactions.
    pub(crate) think_time: Duration,
    pub(crate) faults: Vec<Fault>,
    /// The operator's, earliest first.
    pub(crate) tasks: Vec<Task>,
    /// What DNS says from each time on, the first of which is the start.
    pub(crate) answers: Vec<(Duration, Vec<IpAddr>)>,
    /// When the table changes under the statements that clients have prepared.
    pub(crate) migrations: Vec<Duration>,
    /// Ends the run by a signal under load, in place of letting it calm down first.
    pub(crate) signal: Option<Shutdown>,
    pub(crate) failover: Option<Failover>,
}

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) at: Duration,
    pub(crate) lasts: Duration,
    pub(crate) kind: FaultKind,
    /// Picks its victims.
    pub(crate) seed: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Task {
    pub(crate) at: Duration,
    /// Picks what is done.
    pub(crate) seed: u64,
    /// It has a new process take over.
    pub(crate) replaces: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum FaultKind {
    Delay,
    Partition,
    Reset,
    HalfOpen,
    Restart,
    PowerLoss,
    TerminateBackend,
    RefusedConnects,
    SlowConnects,
    /// Others have taken nearly all of `max_connections`.
    FullServer,
    StalledWorker,
    DelayedMail,
    /// This and the rest are for logins.
    DeclinedTls,
    FailingHandshakes,
    SlowServices,
    DownServices,
    NewPassword,
    ExpiredPassword,
    DroppedRole,
    BarredUser,
}

pub(crate) fn micros(range: Range<u64>) -> Range<Duration> {
    Duration::from_micros(range.start)..Duration::from_micros(range.end)
}

pub(crate) fn resets_everything(config: &Config) -> bool {
    config.server_reset_query.trim_end_matches(';').eq_ignore_ascii_case("DISCARD ALL")
}

pub(crate) fn is_followed(state: SessionState) -> bool {
    matches!(state, SessionState::Follow | SessionState::Strict)
}

impl Scenario {
    pub(crate) fn generate(seed: u64, settings: &Settings) -> Self {
        let scenario = Self::generate_plain(seed, settings);
        if settings.has_failover { scenario.with_failover() } else { scenario }.with_replacements()
    }

    fn generate_plain(seed: u64, settings: &Settings) -> Self {
        let rng = &mut Rng::new(seed).fork();
        let partings = &mut Rng::new(seed.rotate_left(32)).fork();
        let climate = match rng.below(100) {
            0..14 => Climate::Orderly,
            14..28 => Climate::Unruly,
            _ => Climate::Faulty,
        };
        let crowd = settings.config.as_ref().map_or(0, |config| rng.below(2 * largest_pool(config)));
        let applications: Vec<_> = (0..rng.range(3..11) + crowd).map(|_| rng.u64()).collect();
        let spare = PEOPLE.into_iter().take(*rng.pick(&[1, 1, 2, 2, 3]));
        let named = settings.config.iter().flat_map(|config| config.user_settings.keys().map(String::as_str));
        let mut users: Vec<_> = named.chain(spare).take(MAX_NAMES).map(str::to_owned).collect();
        users.sort();
        users.dedup();
        let (entrance, mut config, ini) = match &settings.config {
            Some(own) => {
                let (entrance, config) = adopt(own, rng, &users);
                (entrance, config, None)
            }
            None => {
                let entrance = Entrance::generate(rng, &users);
                let ini = generate_ini(rng, settings.tier, climate, applications.len(), &entrance);
                let ini = ini + &partings::generate_lines(partings, climate, settings.duration);
                let config = load_ini(&ini, |name| entrance.file(name));
                (entrance, config, Some(ini))
            }
        };
        let named = config.databases.keys().map(|name| if name == "*" { "anything" } else { name });
        let databases: Vec<_> = named.take(MAX_NAMES).map(str::to_owned).collect();
        let is_faulty = climate == Climate::Faulty;
        config.process.uid = Some(OPERATOR_UID);
        let faults = if is_faulty { generate_faults(rng, settings) } else { Vec::new() };
        let tasks = generate_tasks(rng, settings, &faults);
        let has_name =
            config.databases.values().flat_map(|entry| &entry.host).any(|host| host.contains("db"));
        let moves = 0..if has_name { rng.below(3) } else { 0 };
        let moves: Vec<_> = moves.map(|_| rng.duration(&(Duration::ZERO..settings.duration))).collect();
        Self {
            failover: None,
            answers: [Duration::ZERO]
                .into_iter()
                .chain(moves)
                .map(|at| (at, hosts::pick_answer(rng, climate)))
                .collect(),
            transit: Duration::from_micros(if tasks.is_empty() || climate == Climate::Orderly {
                0
            } else {
                *rng.pick(&[0, 300, 1200])
            }),
            tasks,
            seed,
            tier: settings.tier,
            duration: settings.duration,
            climate,
            themes: Themes {
                rivalry: false,
                settings: rng.chance(0.15),
                pins: rng.chance(0.12),
                // A LISTEN keeps its server idle while it waits for the shared connection.
                channels: climate != Climate::Orderly && rng.chance(0.14),
            },
            workers: if config.workers > 0 {
                config.workers
            } else {
                *rng.pick(&[1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 6])
            },
            drift: if is_faulty && rng.chance(0.3) {
                Drift(rng.range(900..1100) as u32)
            } else {
                Drift::NONE
            },
            network: generate_network(rng, climate),
            postgres: generate_postgres(rng, climate, &databases, &entrance, &config),
            think_time: Duration::from_micros(
                *rng.pick(&[600, 1000, 2000]) * (applications.len() as u64 - crowd),
            ),
            faults,
            migrations: (0..*rng.pick(&[0, 1, 3, 8]))
                .map(|_| rng.duration(&(Duration::ZERO..settings.duration)))
                .collect(),
            signal: rng
                .chance(0.08)
                .then(|| *rng.pick(&[Shutdown::WaitForClients, Shutdown::WaitForServers]))
                .or(config
                    .shutdown_timeout
                    .filter(|_| ini.is_some())
                    .map(|_| partings::pick_signal(partings))),
            applications,
            databases,
            users,
            entrance,
            config,
            ini,
        }
    }

    /// What the files of users and rules say now.
    pub(crate) fn access(&self) -> Access {
        self.config.read_access(&mut |name| Ok(self.entrance.file(name).into())).expect("the files are valid")
    }

    /// Clients go on working through a shutdown that is to send them away.
    pub(crate) fn signal_time(&self) -> Duration {
        if self.config.shutdown_timeout.is_some() { self.duration * 3 / 4 } else { self.duration }
    }

    /// The one that a client comes through.
    pub(crate) fn port_of(&self, client: u32) -> u16 {
        let ports = self.config.listen_ports();
        ports.clone().cycle().nth(client as usize % ports.count()).expect("there is listen_port")
    }

    /// In every pool. No reload changes that.
    pub(crate) fn follows_state(&self) -> bool {
        let Config { session_state, databases, user_settings, .. } = &self.config;
        let own = databases.values().map(|it| it.session_state);
        let own = own.chain(user_settings.values().map(|it| it.session_state));
        own.flatten().chain([*session_state]).all(is_followed)
    }

    pub(crate) fn cleans_on_handover(&self) -> bool {
        self.config.server_reset_on_handover && resets_everything(&self.config)
    }

    pub(crate) fn pooler_rng(&self) -> Rng {
        Rng::new(!self.seed)
    }

    /// What the wires and the database may add to a wait, as seen from outside an orderly run.
    pub(crate) fn slack(&self) -> Duration {
        Duration::from_millis(if self.tier == Tier::Cores { 2 } else { 12 })
    }
}

/// A user's own pools are seldom tiny, so it takes more clients to fill them.
fn largest_pool(config: &Config) -> u64 {
    let own = config.databases.values().filter_map(|entry| entry.pool_size);
    own.fold(config.default_pool_size, u32::max).min(MAX_FILLED_POOL).into()
}

/// `read` gives the content of the other files.
pub(crate) fn load_ini(ini: &str, read: impl Fn(&str) -> String) -> Config {
    const PATH: &str = "pgbouncer.ini";
    let loaded =
        Config::load(PATH, &mut |path| Ok(if path == PATH { ini.into() } else { read(path).into() }));
    loaded.unwrap_or_else(|error| panic!("{error} in:\n{ini}")).config
}

fn generate_network(rng: &mut Rng, climate: Climate) -> Conditions {
    match climate {
        Climate::Orderly => Conditions::new(micros(20..60), 16 * 1024, 0.0),
        _ => {
            let latency = micros(rng.pick(&[0..1, 10..60, 10..60, 20..400]).clone());
            Conditions::new(
                latency,
                *rng.pick(&[512, 4096, 4096, 16 * 1024]),
                *rng.pick(&[0.0, 0.0, 0.0, 0.05, 0.05, 0.3]),
            )
        }
    }
}

fn generate_postgres(
    rng: &mut Rng,
    climate: Climate,
    databases: &[String],
    entrance: &Entrance,
    config: &Config,
) -> Options {
    let is_orderly = climate == Climate::Orderly;
    let mut up_to = |choices: &[u64]| micros(0..if is_orderly { choices[0] } else { *rng.pick(choices) });
    let (mut login_delay, cancel_delay) = (up_to(&[500, 3000, 10_000]), up_to(&[500, 3000, 15_000]));
    let (exit_delay, running_time) = (up_to(&[500, 0, 10_000]), up_to(&[30, 0, 0, 300]));
    // Under `allow` a connect may take two logins. Its client must wait that long, or its server for the next one.
    let is_too_short = |timeout: &Option<Duration>| timeout.is_some_and(|it| it < 2 * login_delay.end);
    if config.server_tls_sslmode == SslMode::Allow
        && [config.query_wait_timeout, config.server_idle_timeout].iter().all(is_too_short)
    {
        login_delay.end /= 3;
    }
    Options {
        users: entrance.database_users(),
        encryption: entrance.encryption,
        seed: rng.u64(),
        speaks_3_2: rng.chance(0.5),
        negotiates: rng.chance(0.9),
        max_connections: usize::MAX,
        databases: databases.to_vec(),
        login_delay,
        cancel_delay,
        exit_delay,
        running_time,
    }
}

/// Many fall into a fault that holds up mail between workers, where an order has most to race with.
fn generate_tasks(rng: &mut Rng, Settings { tier, duration, .. }: &Settings, faults: &[Fault]) -> Vec<Task> {
    let holds_mail = |fault: &&Fault| matches!(fault.kind, FaultKind::DelayedMail | FaultKind::StalledWorker);
    let spells: Vec<_> = faults.iter().filter(holds_mail).map(|it| it.at..it.at + it.lasts).collect();
    let stretch = duration.as_millis().div_ceil(tier.default_duration().as_millis());
    let count = *rng.pick(&[0, 0, 0, 2, 4, 8]) * stretch;
    let task = |_| {
        let is_aimed = !spells.is_empty() && rng.chance(0.6);
        let span = if is_aimed { rng.pick(&spells).clone() } else { Duration::ZERO..*duration };
        Task { at: rng.duration(&span).min(*duration), seed: rng.u64(), replaces: false }
    };
    let mut tasks: Vec<_> = (0..count).map(task).collect();
    tasks.sort_by_key(|task| task.at);
    tasks
}

/// Each run has a few kinds only, and several of each. Some have faults for logins on top.
fn generate_faults(rng: &mut Rng, Settings { tier, duration, config, .. }: &Settings) -> Vec<Fault> {
    let first_for_logins = FaultKind::DeclinedTls as usize;
    let (general, for_logins) = FaultKind::value_variants().split_at(first_for_logins);
    let kinds: Vec<_> = (0..rng.range(1..5)).map(|_| *rng.pick(general)).collect();
    let stretch = duration.as_millis().div_ceil(tier.default_duration().as_millis()) as usize;
    let count = rng.range(1..7) as usize * stretch;
    let extra = if config.is_none() { *rng.pick(&[0, 0, 1, 3]) * stretch } else { 0 };
    let fault = |index| {
        let (at, longest) =
            (rng.duration(&(Duration::ZERO..*duration)), *rng.pick(&[3000, 20_000, 20_000, 60_000, 300_000]));
        let kind = *rng.pick(if index < count { &kinds } else { for_logins });
        Fault { at, lasts: rng.duration(&micros(500..longest)), kind, seed: rng.u64() }
    };
    (0..count + extra).map(fault).collect()
}
