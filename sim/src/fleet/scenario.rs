//! What a seed means for a fleet: its size and limits, where the load goes, what fails and what is changed.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use clap::ValueEnum;
use pgshoal_core::config::Config;

use crate::postgres::{Auth, Options, User};
use crate::rng::Rng;
use crate::scenario::{Settings, Tier, load_ini, micros};

pub(crate) const DEFAULT_DURATION: Duration = Duration::from_secs(3);
/// A node listens on this port plus its id.
pub(super) const PEER_PORTS: u16 = 7000;
const USERS: [&str; 2] = ["alice", "bob"];

/// A `peer_id`.
pub(super) type NodeId = u16;

/// What the command line says of a fleet. The seed picks the rest.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shape {
    pub(crate) nodes: Option<u16>,
    /// Further pools, each with a quiet client on two nodes.
    pub(crate) pools: u16,
}

#[derive(Clone, Debug)]
pub(crate) struct Scenario {
    pub(super) seed: u64,
    pub(super) tier: Tier,
    pub(super) duration: Duration,
    pub(super) nodes: u16,
    pub(super) limits: Limits,
    pub(super) loss_timeout: Option<Duration>,
    pub(super) close_timeout: Duration,
    /// The settings that no checker needs to know.
    other_settings: String,
    /// The busy ones first.
    pub(super) pools: Vec<Pool>,
    pub(super) busy_pools: usize,
    pub(super) has_drift: bool,
    pub(super) latency: Range<Duration>,
    pub(super) chop: f64,
    pub(super) postgres: Options,
    /// One transaction in twelve is long, and takes up to this.
    pub(super) longest_transaction: Duration,
    pub(super) cancel_chance: f64,
    /// When the load moves, and the seed of where to.
    pub(super) shifts: Vec<(Duration, u64)>,
    pub(super) faults: Vec<Fault>,
    /// One after the other, each with its seed.
    pub(super) changes: Vec<(Change, u64)>,
    pub(super) trial: Trial,
}

#[derive(Clone, Debug)]
pub(super) struct Pool {
    pub(super) database: String,
    pub(super) user: &'static str,
}

/// 0 is no limit, and no reserve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Limits {
    pub(super) pool: u32,
    pub(super) reserve: u32,
    pub(super) database: u32,
    pub(super) user: u32,
    pub(super) server: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub(super) at: Duration,
    pub(super) lasts: Duration,
    pub(super) kind: FaultKind,
    /// Picks its victims.
    pub(super) seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum FaultKind {
    Partition,
    OneWayPartition,
    LateMessages,
    LostMessages,
    RepeatedMessages,
    ResetLinks,
    /// The address of one node leads to another.
    WrongAddress,
    Kill,
    /// It is killed and started again at once, so that its loans are still in use.
    Restart,
    PowerLoss,
    Shutdown,
    Freeze,
    StalledWorker,
    DelayedMail,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Change {
    Limits(Limits),
    Join,
    /// The new node starts before its peers list it.
    HastyJoin,
    Leave,
}

/// What is demanded of the fleet once its faults have healed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trial {
    /// One node is busy, and then another.
    Skew,
    /// All nodes are equally busy in one pool.
    Equal,
    /// All nodes are busy in all pools.
    Crowd,
    /// The busy node is lost, and stays so.
    Loss(FaultKind),
}

pub(super) const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

impl Limits {
    fn generate(rng: &mut Rng, nodes: u16) -> Self {
        let nodes = u64::from(nodes);
        let size = |rng: &mut Rng| match rng.below(6) {
            0 => rng.range(1..nodes),
            1 | 2 => rng.range(nodes..3 * nodes),
            _ => rng.range(4 * nodes..5 * nodes + 2),
        } as u32;
        let sometimes = |rng: &mut Rng| if rng.chance(0.2) { size(rng) } else { 0 };
        let (database, user, server) = (sometimes(rng), sometimes(rng), sometimes(rng));
        Self { pool: size(rng), reserve: *rng.pick(&[0, 0, 0, 0, 0, 0, 1, 3]), database, user, server }
    }

    /// Those that are set.
    pub(super) fn sizes(self) -> impl Iterator<Item = u32> {
        [self.pool, self.database, self.user, self.server].into_iter().filter(|&size| size > 0)
    }

    pub(super) fn tightest(self) -> u32 {
        self.sizes().fold(self.pool, u32::min)
    }
}

impl Scenario {
    pub(crate) fn generate(seed: u64, settings: &Settings, shape: Shape) -> Self {
        let rng = &mut Rng::new(seed).fork();
        let nodes = shape.nodes.unwrap_or(*rng.pick(&[2, 2, 2, 3, 3, 3, 3, 3, 4, 4, 4, 5, 6, 7, 8]));
        let mut limits = Limits::generate(rng, nodes);
        // A node's heartbeats grow with the fleet, and large fleets are slow to simulate.
        let timeouts: &[u64] = if nodes > 8 { &[4000, 8000, 0] } else { &[400, 400, 600, 800, 0] };
        let loss_timeout = Some(millis(*rng.pick(timeouts))).filter(|timeout| !timeout.is_zero());
        let busy = *rng.pick::<&[usize]>(&[&[0], &[0], &[0], &[0, 1], &[0, 2], &[0, 1, 2]]);
        let pool = |number: usize| Pool { database: format!("db{}", number / 2), user: USERS[number % 2] };
        let pools: Vec<_> = busy.iter().copied().chain(4..4 + usize::from(shape.pools)).map(pool).collect();
        let duration = settings.duration;
        // Where a fault may come, the operator waits so long before starting a new node that little can go wrong.
        let is_growing = seed % 8 == 1;
        let mut changes = generate_changes(rng, nodes, limits);
        if is_growing {
            changes = [Change::Join, Change::Leave].map(|change| (change, rng.u64())).into();
        }
        if shape.pools > 0 {
            // The quiet pools would take what a trial expects to find of the limits that they share.
            (limits.database, limits.user, limits.server) = (0, 0, 0);
            changes.retain(|(change, _)| !matches!(change, Change::Limits(_)));
        }
        let (mut shifts, mut at) = (Vec::new(), Duration::ZERO);
        while at < duration {
            shifts.push((at, rng.u64()));
            at += rng.duration(&(millis(300)..millis(1500)));
        }
        let losses = [FaultKind::Kill, FaultKind::PowerLoss, FaultKind::Shutdown, FaultKind::Freeze];
        let loss = Trial::Loss(*rng.pick(&[&losses[..], &[FaultKind::Partition]].concat()));
        Self {
            seed,
            tier: settings.tier,
            duration,
            nodes,
            limits,
            loss_timeout,
            close_timeout: millis(*rng.pick(&[40, 200, 200])),
            other_settings: generate_other_settings(rng),
            busy_pools: busy.len(),
            has_drift: rng.chance(0.4),
            latency: micros(rng.pick(&[10..60, 20..400, 100..1000]).clone()),
            chop: *rng.pick(&[0.0, 0.0, 0.0, 0.1]),
            postgres: generate_postgres(rng, &pools),
            longest_transaction: millis(*rng.pick(&[150, 400, 1200])),
            cancel_chance: *rng.pick(&[0.02, 0.05, 0.2]),
            shifts,
            faults: if is_growing { Vec::new() } else { generate_faults(rng, duration) },
            changes,
            trial: *rng.pick(&[Trial::Skew, Trial::Equal, Trial::Crowd, loss, loss]),
            pools,
        }
    }

    /// What all nodes have in `[pgbouncer]`.
    pub(super) fn settings(&self, Limits { pool, reserve, database, user, server }: Limits) -> String {
        format!(
            "default_pool_size = {pool}\nreserve_pool_size = {reserve}\nmax_db_connections = {database}\n\
             max_user_connections = {user}\nmax_server_connections = {server}\npeer_loss_timeout = {}\n\
             server_close_timeout = {}\n{}",
            self.loss_timeout.unwrap_or_default().as_secs_f64(),
            self.close_timeout.as_secs_f64(),
            self.other_settings
        )
    }

    pub(super) fn config(&self, id: NodeId, limits: Limits, members: &BTreeSet<NodeId>) -> Config {
        let peer = |id: &NodeId| format!("{id} = host=127.0.0.1 port={}\n", PEER_PORTS + id);
        let ini = format!(
            "[databases]\n* = host=127.0.0.1\n[peers]\n{}[pgbouncer]\nlimit_scope = fleet\npeer_id = {id}\n\
             peer_secret = the same on every node\npool_mode = transaction\nauth_type = trust\n\
             auth_file = users\nmax_client_conn = 100000\nquery_wait_timeout = 0\nclient_login_timeout = 0\n{}",
            members.iter().map(peer).collect::<String>(),
            self.settings(limits)
        );
        load_ini(&ini, |_| USERS.map(|user| format!("\"{user}\" \"\"\n")).concat())
    }

    /// The longest that the world can take over what a node's clock measures as `time`.
    pub(super) fn at_most(&self, time: Duration) -> Duration {
        if self.has_drift { time * 10 / 9 } else { time }
    }

    /// The time between two messages to a peer when nothing changes.
    pub(super) fn beat(&self) -> Duration {
        self.at_most(self.loss_timeout.map_or(millis(1000), |timeout| timeout / 8))
    }

    /// What the wires may add to something that a node does at once.
    pub(super) fn slack(&self) -> Duration {
        millis(if self.tier == Tier::Cores { 8 } else { 15 })
    }
}

fn generate_other_settings(rng: &mut Rng) -> String {
    let choices: [(&str, &[&str]); 5] = [
        ("reserve_pool_timeout", &["0.02", "0.2"]),
        ("min_pool_size", &["0", "0", "0", "0", "1", "3"]),
        ("cancel_key_length", &["auto", "auto", "short"]),
        ("cancel_wait_timeout", &["10", "0.3"]),
        ("server_round_robin", &["0", "1"]),
    ];
    choices.map(|(key, values)| format!("{key} = {}\n", rng.pick(values))).concat()
}

fn generate_postgres(rng: &mut Rng, pools: &[Pool]) -> Options {
    Options {
        seed: rng.u64(),
        max_connections: usize::MAX,
        users: USERS.map(|user| User::new(user, Auth::Trust)).into(),
        databases: pools.iter().map(|pool| pool.database.clone()).collect(),
        speaks_3_2: rng.chance(0.5),
        login_delay: micros(0..*rng.pick(&[500, 10_000])),
        cancel_delay: micros(0..*rng.pick(&[500, 5000])),
        exit_delay: micros(0..*rng.pick(&[0, 500, 10_000, 60_000])),
        ..Options::default()
    }
}

/// Each run has a few kinds only, and several of each.
fn generate_faults(rng: &mut Rng, duration: Duration) -> Vec<Fault> {
    let kinds: Vec<_> = (0..rng.range(1..5)).map(|_| *rng.pick(FaultKind::value_variants())).collect();
    let stretch = duration.as_millis().div_ceil(DEFAULT_DURATION.as_millis()) as u64;
    let count = rng.range(2..8) * stretch;
    let fault = |_| {
        let longest = millis(*rng.pick(&[60, 400, 1500, 1500]));
        let (at, lasts) = (rng.duration(&(Duration::ZERO..duration)), rng.duration(&(longest / 4..longest)));
        Fault { at, lasts, kind: *rng.pick(&kinds), seed: rng.u64() }
    };
    (0..count).map(fault).collect()
}

fn generate_changes(rng: &mut Rng, nodes: u16, limits: Limits) -> Vec<(Change, u64)> {
    let count = *rng.pick(&[0, 1, 1, 1, 2]);
    let change = |_| {
        let resized = Change::Limits(Limits { reserve: limits.reserve, ..Limits::generate(rng, nodes) });
        let join = *rng.pick(&[Change::Join, Change::Join, Change::Join, Change::HastyJoin]);
        (*rng.pick(&[join, resized, join, Change::Leave, join, resized, Change::Leave]), rng.u64())
    };
    (0..count).map(change).collect()
}
