//! A run against a primary and its standbys, whose roles change. It is an ordinary run, stretched over the time that
//! monitors need.

use std::time::Duration;

use pgshoal_core::Mark;
use pgshoal_core::config::{Config, Database, TargetSessionAttrs as Target};

use super::episodes::{self, Turn};
use super::{FURTHER_PORT, OPERATOR_UID, Scenario, Tier, hosts, load_ini};
use crate::postgres::cluster::{LAG_QUERY, Openness};
use crate::rng::Rng;

/// Those that no run without a cluster reaches.
pub(crate) const MARKS: &[Mark] = &[
    Mark::WaiterQueuedAgain,
    Mark::TransactionCutOff,
    Mark::SessionOnDroppedHost,
    Mark::OutcomeUnknown,
    Mark::GreetingMisfit,
    Mark::MonitorTimedOut,
    Mark::NameDoubted,
    Mark::PortRetargeted,
    Mark::DroppedInOlderProcess,
];

const TARGETS: [(&str, Target); 8] = [
    ("read-write", Target::ReadWrite),
    ("read-write", Target::ReadWrite),
    ("primary", Target::Primary),
    ("any", Target::Any),
    ("prefer-standby", Target::PreferStandby),
    ("prefer-standby", Target::PreferStandby),
    ("standby", Target::Standby),
    ("read-only", Target::ReadOnly),
];

#[derive(Clone, Debug)]
pub(crate) struct Failover {
    pub(crate) hosts: usize,
    pub(crate) first_primary: usize,
    pub(crate) openness: Openness,
    /// The pooler knows only a name, which follows the primary.
    pub(crate) is_named: bool,
    pub(crate) interval: Duration,
    pub(crate) timeout: Duration,
    pub(crate) max_lag: Option<Duration>,
    pub(crate) has_lag_query: bool,
    /// Each with its host, earliest first.
    pub(crate) turns: Vec<(Duration, usize, Turn)>,
}

impl Failover {
    fn generate(rng: &mut Rng, tier: Tier) -> Self {
        let (interval, timeout) = match tier {
            Tier::Turmoil => (100, 400),
            Tier::Cores => *rng.pick(&[(50, 200), (50, 200), (20, 100), (500, 5000)]),
        };
        let (hosts, interval) = (*rng.pick(&[2, 3, 3]), Duration::from_millis(interval));
        Self {
            hosts,
            first_primary: rng.below(hosts as u64) as usize,
            openness: *rng.pick(&[
                Openness::Full,
                Openness::Unprivileged,
                Openness::Unprivileged,
                Openness::Opaque,
            ]),
            is_named: rng.chance(0.12),
            interval,
            timeout: Duration::from_millis(timeout),
            max_lag: rng.chance(0.7).then(|| interval * *rng.pick(&[4, 8])),
            has_lag_query: rng.chance(0.2),
            turns: Vec::new(),
        }
    }

    /// Whether a standby's lag matters and cannot be known.
    pub(crate) fn hides_lag(&self) -> bool {
        self.max_lag.is_some() && self.openness == Openness::Opaque && !self.has_lag_query
    }

    /// One that some host fits in the end.
    fn pick_target(&self, rng: &mut Rng) -> (&'static str, Target) {
        let count = if self.is_named {
            2
        } else if self.hides_lag() {
            6
        } else {
            TARGETS.len()
        };
        *rng.pick(&TARGETS[..count])
    }

    fn pick_list(&self, rng: &mut Rng) -> String {
        let first = rng.below(self.hosts as u64) as usize;
        let list = (0..self.hosts).map(|place| format!("10.0.0.{}", 1 + (first + place) % self.hosts));
        if self.is_named { hosts::NAME.into() } else { list.collect::<Vec<_>>().join(",") }
    }

    fn amend_ini(&self, rng: &mut Rng, ini: &str) -> String {
        let amend = |line: &str| match line.split_once(" = host=") {
            Some((name, rest)) => {
                let (list, target) = (self.pick_list(rng), self.pick_target(rng).0);
                let rest = rest.split_once(' ').map_or("", |(_, rest)| rest);
                format!("{name} = host={list} target_session_attrs={target} {rest}\n")
            }
            None => match line.split_once(" = ") {
                Some((
                    key @ ("max_db_connections" | "max_user_connections" | "max_server_connections"),
                    size,
                )) => {
                    format!("{key} = {}\n", self.with_room(size.parse().expect("it is a number")))
                }
                _ => format!("{line}\n"),
            },
        };
        let mut ini: String = ini.lines().map(amend).collect();
        let seconds = |span: Duration| span.as_secs_f64();
        ini += &format!(
            "[pgbouncer]\nmonitor_interval = {}\nmonitor_timeout = {}\nmax_replica_lag = {}\n",
            seconds(self.interval),
            seconds(self.timeout),
            seconds(self.max_lag.unwrap_or_default())
        );
        ini.extend(self.has_lag_query.then(|| format!("replica_lag_query = {LAG_QUERY}\n")));
        // With these, nothing but following the hosts can end a wait in time.
        let patient = "query_wait_timeout = 120\nclient_login_timeout = 60\nserver_close_timeout = 5\n\
                       server_connect_timeout = 15\nquery_timeout = 0\ntransaction_timeout = 0\nclient_idle_timeout = 0\n";
        ini.extend(rng.chance(0.7).then_some(patient));
        ini.extend((self.is_named && rng.chance(0.6)).then_some("dns_max_ttl = 60\n"));
        if rng.chance(0.35) {
            ini += &format!("[ports]\n{FURTHER_PORT} = target_session_attrs={}\n", self.pick_target(rng).0);
        }
        ini
    }

    /// A limit of the usual size on top of the monitors of two databases.
    fn with_room(&self, size: u32) -> u32 {
        let monitors = 2 * self.hosts as u32;
        if (1..=monitors.min(3)).contains(&size) { size + monitors } else { size }
    }

    /// In place of new hosts.
    pub(super) fn revise_entry(&self, rng: &mut Rng, entry: &mut Database) -> String {
        if rng.chance(0.5) {
            format!("host = {}", entry.host.insert(self.pick_list(rng)))
        } else {
            format!("target_session_attrs = {:?}", entry.target_session_attrs.insert(self.pick_target(rng).1))
        }
    }

    pub(super) fn make_room(&self, config: &mut Config) {
        let own = config.databases.values_mut().map(|entry| &mut entry.max_server_connections);
        let limits = [
            &mut config.max_db_connections,
            &mut config.max_user_connections,
            &mut config.max_server_connections,
        ];
        own.chain(limits).for_each(|size| *size = self.with_room(*size));
    }
}

impl Scenario {
    pub(super) fn with_failover(mut self) -> Self {
        let rng = &mut Rng::new(self.seed.rotate_left(16)).fork();
        let mut failover = Failover::generate(rng, self.tier);
        let rounds = self.duration.as_millis().div_ceil(self.tier.default_duration().as_millis());
        let count = *rng.pick(&[1, 2, 2, 3]) * rounds;
        let (turns, end) = episodes::generate(rng, &failover, count);
        let stretch = end.as_secs_f64() / self.duration.as_secs_f64();
        let faults = self.faults.iter_mut().map(|fault| &mut fault.at);
        let times = faults.chain(self.tasks.iter_mut().map(|task| &mut task.at)).chain(&mut self.migrations);
        times.for_each(|time| *time = time.mul_f64(stretch));
        (self.duration, self.think_time) = (end, self.think_time.mul_f64(stretch * 0.8));
        self.answers = vec![(Duration::ZERO, hosts::answer_for(failover.first_primary))];

        let ini = failover.amend_ini(rng, self.ini.as_deref().expect("the configuration is generated"));
        self.config = load_ini(&ini, |name| self.entrance.file(name));
        self.config.process.uid = Some(OPERATOR_UID);
        failover.turns = turns;
        Self { ini: Some(ini), failover: Some(failover), ..self }
    }
}
