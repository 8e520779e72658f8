use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;

use super::databases::DATABASES_MAX;
use super::pools::POOLS_MAX;
use super::{Exporter, LIMITS_MAX};
use crate::census::{Census, DatabaseRow, LimitRow, PoolCounts, PoolRow, ShareRow, Stats};
use crate::config::{Config, LimitScope, PoolMode};

struct Scene {
    census: Census,
    exporter: Exporter,
}

impl Scene {
    fn new() -> Self {
        let census = Census {
            lingering: Vec::new(),
            config: Arc::new(Config::default()),
            is_paused: false,
            is_shutting_down: false,
            databases: Vec::new(),
            users: Vec::new(),
            pools: Vec::new(),
            workers: Vec::new(),
            limits: Vec::new(),
            peers: Vec::new(),
            shares: Vec::new(),
            watches: Vec::new(),
            observations: Vec::new(),
            hosts: Vec::new(),
            totals: Stats::default(),
            errors: Default::default(),
            cancels: Default::default(),
            reloads: Default::default(),
            prepared_bytes: 0,
        };
        Self { census, exporter: Exporter::default() }
    }

    fn record(&mut self, database: &str, stats: &Stats) {
        let rows = &mut self.census.databases;
        let index = rows.binary_search_by(|row| row.name.as_str().cmp(database)).unwrap_or_else(|index| {
            rows.insert(index, DatabaseRow { name: database.into(), ..DatabaseRow::default() });
            index
        });
        rows[index].stats.get_or_insert_default().total.add(stats);
        self.census.totals.add(stats);
    }

    fn log_in(&mut self, database: &str, logins: u64) {
        self.record(database, &Stats { logins, ..Stats::default() });
    }

    fn fill_labels(&mut self, count: usize) {
        (0..count).for_each(|index| self.log_in(&format!("tenant{index}"), 1));
        self.scrape();
    }

    fn forget(&mut self, database: &str) {
        self.census.databases.retain(|row| row.name != database);
    }

    fn add_entry(&mut self, database: &str) {
        Arc::make_mut(&mut self.census.config).databases.insert(database.into(), Default::default());
    }

    fn add_pool(&mut self, database: &str, user: &str, seconds: u64) {
        let oldest_wait = Duration::from_secs(seconds);
        let counts = PoolCounts { clients_waiting: 1, oldest_wait, ..PoolCounts::default() };
        let (database, user) = (database.into(), user.into());
        self.census.pools.insert(0, PoolRow { database, user, mode: PoolMode::Session, size: 5, counts });
    }

    fn scrape(&mut self) -> BTreeMap<String, f64> {
        let mut samples = BTreeMap::new();
        for line in self.exporter.render(&self.census).lines().filter(|line| !line.starts_with('#')) {
            let (series, value) = line.rsplit_once(' ').unwrap();
            assert_eq!(samples.insert(series.to_owned(), value.parse().unwrap()), None, "twice: {series}");
        }
        samples
    }
}

fn logins(database: &str) -> String {
    format!("pgshoal_logins_total{{database=\"{database}\"}}")
}

#[test]
fn a_histogram_is_cumulative_and_in_seconds() {
    let mut stats = Stats { logins: 1, ..Stats::default() };
    for micros in [100, 101, 10_000_000, 200_000_000] {
        stats.waits.observe(Duration::from_micros(micros), 1);
    }
    let mut scene = Scene::new();
    scene.record("a", &stats);
    let samples = scene.scrape();
    let bucket = |le| samples[&format!("pgshoal_wait_duration_seconds_bucket{{database=\"a\",le=\"{le}\"}}")];
    assert_eq!(["0.0001", "0.00025", "2.5", "10", "120", "+Inf"].map(bucket), [1., 2., 2., 3., 3., 4.]);
    assert_eq!(samples["pgshoal_wait_duration_seconds_sum{database=\"a\"}"], 210.000201);
    assert_eq!(samples["pgshoal_wait_duration_seconds_count{database=\"a\"}"], 4.);
}

#[test]
fn names_stay_text() {
    let mut scene = Scene::new();
    scene.log_in("é\\\"} 1\nup{a=\"", 3);
    assert_eq!(scene.scrape()[&logins(r#"é\\\"} 1\nup{a=\""#)], 3.);
}

#[test]
fn a_name_that_looks_like_the_fold_is_folded_and_the_console_is_left_out() {
    let mut scene = Scene::new();
    for (database, user) in [("*", "u"), ("a", "*"), ("pgbouncer", "pgbouncer")] {
        scene.log_in(database, 2);
        scene.add_pool(database, user, 1);
    }
    let samples = scene.scrape();
    assert_eq!(samples[&logins("*")], 2.);
    assert_eq!(samples["pgshoal_unlabelled{kind=\"pool\"}"], 2.);
    assert!(samples.keys().all(|series| !series.contains("pgbouncer")));
}

#[test]
fn a_name_under_the_wildcard_gets_a_label_only_after_a_login() {
    let mut scene = Scene::new();
    scene.log_in("guess", 0);
    assert!(!scene.scrape().contains_key(&logins("guess")));
    scene.log_in("guess", 1);
    assert_eq!(scene.scrape()[&logins("guess")], 1.);
}

#[test]
fn late_databases_are_folded_until_a_label_is_free_and_crowd_out_no_entry() {
    let mut scene = Scene::new();
    scene.fill_labels(DATABASES_MAX);
    scene.add_entry("own");
    scene.log_in("own", 3);
    scene.log_in("late", 7);
    let samples = scene.scrape();
    assert_eq!(
        (samples[&logins("own")], samples[&logins("*")], samples.get(&logins("late"))),
        (3., 7., None)
    );
    assert_eq!(samples["pgshoal_unlabelled{kind=\"database\"}"], 1.);

    scene.forget("tenant0");
    scene.log_in("late", 2);
    let samples = scene.scrape();
    assert_eq!(
        (samples[&logins("late")], samples[&logins("*")], samples.get(&logins("tenant0"))),
        (2., 7., None)
    );
}

#[test]
fn late_pools_are_folded_into_their_database() {
    let mut scene = Scene::new();
    scene.log_in("a", 1);
    (0..POOLS_MAX).for_each(|index| scene.add_pool("a", &format!("user{index}"), 1));
    scene.scrape();
    scene.add_pool("a", "late", 9);
    scene.add_pool("a", "later", 4);
    let samples = scene.scrape();
    assert_eq!(samples[r#"pgshoal_pool_clients{database="a",user="*",state="waiting"}"#], 2.);
    assert_eq!(samples[r#"pgshoal_pool_oldest_wait_seconds{database="a",user="*"}"#], 9.);
    assert_eq!(samples.keys().filter(|series| series.starts_with("pgshoal_pool_info")).count(), POOLS_MAX);
}

#[test]
fn of_too_many_limits_the_fullest_are_written() {
    let mut scene = Scene::new();
    let limit = |name, in_use, max| LimitRow { setting: "max_user_connections", name, max, in_use };
    scene.census.limits.extend((0..LIMITS_MAX).map(|index| limit(format!("user{index}"), 50, 100)));
    scene.census.limits.extend([limit("z".into(), 2, 2), limit("a".into(), 90, 1000)]);
    let samples = scene.scrape();
    let of = |name| {
        samples.get(&format!("pgshoal_limit_connections{{setting=\"max_user_connections\",name=\"{name}\"}}"))
    };
    assert_eq!((of("z"), of("a")), (Some(&2.), None));
    assert_eq!(samples["pgshoal_unlabelled{kind=\"limit\"}"], 2.);
}

#[test]
fn of_too_many_shares_the_busiest_are_written_and_each_once() {
    let mut scene = Scene::new();
    assert!(scene.scrape().keys().all(|series| !series.contains("peer")));
    Arc::make_mut(&mut scene.census.config).limit_scope = LimitScope::Fleet;
    let share = |name, demand| ShareRow {
        setting: "pool_size",
        name,
        total: 9,
        home: 3,
        lent: 0,
        borrowed: 2,
        ceiling: 5,
        in_use: 0,
        demand,
    };
    scene.census.shares.extend((0..LIMITS_MAX).map(|index| share(format!("a/{index}"), 1)));
    scene.census.shares.extend([share("z/z/z".into(), 7), share("z/z/z".into(), 7)]);
    let samples = scene.scrape();
    let of = |what| samples[&format!("pgshoal_budget_{what}{{setting=\"pool_size\",name=\"z/z/z\"}}")];
    assert_eq!(
        ["limit", "home", "lent", "borrowed", "ceiling", "in_use", "demand"].map(of),
        [9., 3., 0., 2., 5., 0., 7.]
    );
    assert_eq!(samples["pgshoal_unlabelled{kind=\"limit\"}"], 2.);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(4))]

    /// Names come, go, return and get entries, with room for two of them.
    #[test]
    fn no_counter_falls_and_together_they_count_everything_once(
        rounds in prop::collection::vec(prop::collection::vec((0..4_u8, 0..12_u8, 1..9_u64), 0..8), 8),
    ) {
        let mut scene = Scene::new();
        scene.fill_labels(DATABASES_MAX - 2);
        let mut before = scene.scrape();
        for steps in rounds {
            let total_before = scene.census.totals.logins;
            for (name, action, count) in steps {
                match action {
                    0 => scene.add_entry(&name.to_string()),
                    1..5 => scene.forget(&name.to_string()),
                    _ => scene.log_in(&name.to_string(), count),
                }
            }
            let after = scene.scrape();
            let mut sum = 0.;
            for (series, value) in after.iter().filter(|(series, _)| series.starts_with("pgshoal_logins_total")) {
                let growth = value - before.get(series).unwrap_or(&0.);
                prop_assert!(growth >= 0., "{series}");
                sum += growth;
            }
            prop_assert_eq!(sum as u64, scene.census.totals.logins - total_before);
            before = after;
        }
    }
}
