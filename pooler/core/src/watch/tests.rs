use std::time::Duration;

use super::Standing::{self, *};
use super::exam::Identity;
use super::{Change, Exam, Finding, Progress, Reading, Watch, sql};
use crate::config::{Address, TargetSessionAttrs as Target, WatchRules};
use crate::time::Instant;
use crate::wire::ErrorResponse;

const INTERVAL: Duration = Duration::from_millis(500);
const RULES: WatchRules<'static> = WatchRules {
    interval: INTERVAL,
    timeout: Duration::from_secs(5),
    user: None,
    max_lag: None,
    lag_query: None,
};
const DOWN: Standing = Unreachable { is_lost: false };

fn address(host: usize) -> Address {
    Address::Tcp { host: format!("h{host}"), port: 1 }
}

fn primary(host: usize, timeline: u32, position: u64) -> Reading {
    Reading {
        address: address(host),
        asked: Instant::ORIGIN,
        identity: Identity { system: Some(7), started: Some(host.to_string()), timeline: Some(1) },
        is_standby: false,
        is_read_only: false,
        timeline: Some(timeline),
        position: Some(position),
        received: None,
        replay_age: None,
        stated_lag: None,
    }
}

fn standby(host: usize, position: u64) -> Reading {
    Reading { is_standby: true, timeline: None, received: Some(position), ..primary(host, 0, position) }
}

struct Scene {
    watch: Watch,
    now: Instant,
    rules: WatchRules<'static>,
}

impl Scene {
    fn new(hosts: usize) -> Self {
        let mut watch = Watch::default();
        watch.list(&(0..hosts).map(address).collect::<Vec<_>>());
        watch.review(Instant::ORIGIN, &RULES);
        Self { watch, now: Instant::ORIGIN, rules: RULES }
    }

    fn with_max_lag(hosts: usize, seconds: u64) -> Self {
        Self {
            rules: WatchRules { max_lag: Some(Duration::from_secs(seconds)), ..RULES },
            ..Self::new(hosts)
        }
    }

    fn hear(&mut self, host: usize, finding: Finding) -> Option<Change> {
        let change = self.watch.hear(self.now, host, finding, &self.rules);
        self.watch.review(self.now, &self.rules);
        change
    }

    fn read(&mut self, host: usize, reading: Reading) -> Option<Change> {
        self.hear(host, Finding::Answered(Box::new(Reading { asked: self.now, ..reading })))
    }

    fn lose(&mut self, host: usize) {
        self.hear(host, Finding::Unreachable("refused".into()));
    }

    /// An interval passes, and the first hosts answer.
    fn round<const N: usize>(&mut self, readings: [Reading; N]) {
        self.now = self.now + INTERVAL;
        readings.into_iter().enumerate().for_each(|(host, reading)| _ = self.read(host, reading));
    }

    fn lag(&self, host: usize) -> Option<f64> {
        self.watch.row(self.now, host).lag.map(|lag| lag.as_secs_f64())
    }
}

#[test]
fn each_target_takes_what_libpq_would() {
    let mut scene = Scene::new(2);
    scene.round([primary(0, 1, 1), standby(1, 1)]);
    let expected = [
        (Target::Any, [Fit, Fit]),
        (Target::ReadWrite, [Fit, Standby]),
        (Target::ReadOnly, [Primary, Fit]),
        (Target::Primary, [Fit, Standby]),
        (Target::Standby, [Primary, Fit]),
        (Target::PreferStandby, [Spare, Fit]),
    ];
    expected.iter().for_each(|(target, standings)| assert_eq!(scene.watch.choose(*target), standings));

    scene.read(0, Reading { is_read_only: true, ..primary(0, 1, 1) });
    scene.lose(1);
    let standings = expected.map(|(target, _)| scene.watch.choose(target)[0]);
    assert_eq!(standings, [Fit, ReadOnly, Fit, Fit, Primary, Fit]);
}

#[test]
fn the_first_to_answer_waits_a_second_for_the_others() {
    let mut scene = Scene::new(2);
    scene.round([primary(0, 1, 1)]);
    assert_eq!(scene.watch.choose(Target::Primary), [Pending, Pending]);
    scene.round([primary(0, 1, 1)]);
    assert_eq!(scene.watch.choose(Target::Primary), [Fit, Pending]);
}

#[test]
fn a_later_timeline_wins_even_when_its_host_is_gone_until_it_is_forgotten() {
    let mut scene = Scene::new(2);
    scene.round([primary(0, 1, 9), primary(1, 2, 5)]);
    assert_eq!(scene.watch.choose(Target::Any), [Superseded(1), Fit]);
    scene.lose(1);
    scene.watch.suspend();
    scene.round([primary(0, 1, 9)]);
    scene.lose(1);
    assert_eq!(
        scene.watch.explain_all(Target::Primary),
        "No host fits target_session_attrs=primary: h0:1 is a primary on timeline 1, and h1:1 has been on timeline 2; \
         h1:1 is unreachable: refused."
    );
    scene.watch.forget_absent();
    assert_eq!(scene.watch.choose(Target::Primary), [Fit, DOWN]);
}

#[test]
fn a_standby_on_a_later_timeline_shows_up_an_old_primary() {
    let (mut scene, mut follower) = (Scene::new(2), standby(1, 5));
    follower.identity.timeline = Some(2);
    scene.round([primary(0, 1, 9), follower]);
    assert_eq!(scene.watch.choose(Target::Primary), [Superseded(1), Standby]);
}

#[test]
fn a_promotion_that_is_seen_comes_before_the_memory_of_a_dead_host() {
    let mut scene = Scene::new(2);
    scene.round([standby(0, 5), primary(1, 3, 5)]);
    scene.lose(1);
    scene.round([primary(0, 2, 6)]);
    assert_eq!(scene.watch.choose(Target::Primary), [Fit, DOWN]);
}

#[test]
fn primaries_that_cannot_be_ranked_hold_writes() {
    let mut stranger = primary(1, 2, 1);
    stranger.identity.system = Some(8);
    for (first, second) in [
        (primary(0, 2, 1), primary(1, 2, 1)),
        (primary(0, 1, 1), stranger),
        (Reading { timeline: None, ..primary(0, 1, 1) }, primary(1, 2, 1)),
    ] {
        let mut scene = Scene::new(2);
        scene.round([first.clone(), second]);
        assert_eq!(scene.watch.choose(Target::ReadWrite), [Rival(1), Rival(0)]);
        assert_eq!(scene.watch.choose(Target::Any), [Fit, Fit]);
        scene.read(0, Reading { is_read_only: true, ..first });
        assert_eq!(scene.watch.choose(Target::ReadWrite), [ReadOnly, Fit]);
    }
}

#[test]
fn one_server_under_two_names_is_no_rival_of_itself() {
    let mut scene = Scene::new(2);
    scene.round([primary(0, 1, 1), Reading { address: address(1), ..primary(0, 1, 1) }]);
    assert_eq!(scene.watch.choose(Target::Primary), [Fit, Fit]);
}

#[test]
fn a_name_that_goes_back_to_the_old_primary_is_not_followed() {
    let mut scene = Scene::new(1);
    scene.read(0, primary(1, 1, 1));
    assert_eq!(scene.read(0, primary(2, 2, 1)), Some(Change::Replaced { was_unreachable: false }));
    scene.read(0, primary(1, 1, 1));
    assert_eq!(scene.watch.choose(Target::Primary), [Superseded(0)]);
    scene.read(0, primary(2, 2, 1));
    assert_eq!(scene.read(0, Reading { address: address(3), ..primary(2, 2, 1) }), Some(Change::Moved));
    assert_eq!(scene.watch.choose(Target::Primary), [Fit]);
}

#[test]
fn a_refusal_ends_the_wait_only_if_no_monitor_has_got_in() {
    let refusal = |host| Finding::Refused(ErrorResponse::new("53300", "full"), Some(address(host)));
    let mut scene = Scene::new(1);
    scene.hear(0, refusal(0));
    assert!(scene.watch.refusal(|_| true).is_some());
    scene.read(0, primary(0, 1, 1));
    scene.hear(0, refusal(0));
    assert_eq!((scene.watch.choose(Target::Primary), scene.watch.refusal(|_| true)), (vec![Fit], None));
    scene.hear(0, refusal(1));
    assert_eq!((scene.watch.choose(Target::Primary), scene.watch.refusal(|_| true)), (vec![Refusing], None));
}

#[test]
fn an_idle_primary_is_no_lag_and_a_write_that_a_standby_lacks_is() {
    let mut scene = Scene::with_max_lag(2, 2);
    let idle = Reading { replay_age: Some(Duration::from_secs(3600)), ..standby(1, 10) };
    (0..100).for_each(|_| scene.round([primary(0, 1, 10), idle.clone()]));
    assert_eq!((scene.lag(1), scene.watch.choose(Target::Standby)[1]), (Some(0.0), Fit));
    // It is cut off, and has replayed all that it has received.
    (0..5).for_each(|_| scene.round([primary(0, 1, 11), idle.clone()]));
    assert_eq!((scene.lag(1), scene.watch.choose(Target::Standby)[1]), (Some(2.0), Fit));
    scene.round([primary(0, 1, 11), idle]);
    assert_eq!(scene.watch.choose(Target::PreferStandby), [Fit, Behind]);

    (0..4).for_each(|_| scene.round([primary(0, 1, 11), standby(1, 11)]));
    assert_eq!((scene.lag(1), scene.watch.choose(Target::Standby)[1]), (Some(0.0), Behind));
    scene.round([primary(0, 1, 11), standby(1, 11)]);
    assert_eq!(scene.watch.choose(Target::PreferStandby), [Spare, Fit]);
}

#[test]
fn a_record_that_the_primary_has_half_flushed_is_no_lag() {
    for (end, received, lag) in
        [(8192, 8192, 0.0), (8192, 8100, 4.5), (8200, 8200, 4.5), (81_920, 81_920, 4.5)]
    {
        let (mut scene, waiting) = (Scene::new(2), Reading { received: Some(received), ..standby(1, 8100) });
        scene.round([primary(0, 1, 8100), standby(1, 8100)]);
        (0..10).for_each(|_| scene.round([primary(0, 1, end), waiting.clone()]));
        assert_eq!(scene.lag(1), Some(lag), "{end} {received}");
    }
}

#[test]
fn without_a_primary_lag_is_unknown_and_a_standby_lasts_for_max_replica_lag() {
    let mut scene = Scene::with_max_lag(2, 3);
    scene.round([standby(0, 10), standby(1, 10)]);
    assert_eq!((scene.lag(0), scene.watch.choose(Target::Standby)), (None, vec![Behind, Behind]));
    scene.round([standby(0, 10), primary(1, 2, 10)]);
    scene.lose(1);
    (0..6).for_each(|_| scene.round([standby(0, 10)]));
    assert_eq!((scene.lag(0), scene.watch.choose(Target::Standby)[0]), (None, Fit));
    scene.round([standby(0, 10)]);
    assert_eq!(scene.watch.explain(0, Behind), "has an unknown lag: no primary is in sight");
    assert_eq!(scene.watch.choose(Target::Standby)[0], Behind);
}

#[test]
fn a_standby_that_was_behind_from_the_start_goes_by_its_last_commit() {
    let mut scene = Scene::new(3);
    let old = Reading { replay_age: Some(Duration::from_secs(600)), ..standby(1, 5) };
    scene.round([primary(0, 1, 10), old, standby(2, 5)]);
    assert_eq!((scene.lag(1), scene.lag(2)), (Some(600.0), None));
    assert_eq!(scene.watch.choose(Target::Standby), [Primary, Fit, Fit]);
}

#[test]
fn a_standby_that_has_gone_past_the_fork_stays_unknown_when_the_primary_overtakes_it() {
    let mut scene = Scene::new(2);
    (0..2).for_each(|_| scene.round([primary(0, 2, 10), standby(1, 20)]));
    assert_eq!(scene.lag(1), None);
    scene.round([primary(0, 2, 30), standby(1, 20)]);
    assert_eq!(scene.lag(1), None);
    (0..2).for_each(|_| scene.round([primary(0, 2, 30), standby(1, 30)]));
    assert_eq!(scene.lag(1), Some(0.0));
}

fn row(columns: &[&str]) -> Vec<u8> {
    let column = |text: &&str| match *text {
        "NULL" => u32::MAX.to_be_bytes().to_vec(),
        text => [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat(),
    };
    [0, columns.len() as u8].into_iter().chain(columns.iter().flat_map(column)).collect()
}

#[test]
fn a_server_without_wal_functions_is_asked_only_for_its_role() {
    let (mut exam, error) = (Exam::new(address(0)), ErrorResponse::new("0A000", "not supported"));
    assert_eq!(exam.begin(Instant::ORIGIN), sql::IDENTITY);
    assert!(matches!(exam.advance(Err(&error), &RULES), Progress::Ask(next) if next == sql::STATE));
    assert!(matches!(exam.advance(Err(&error), &RULES), Progress::Ask(next) if next == sql::ROLE));
    let Progress::Done(reading) = exam.advance(Ok(&row(&["t", "f"])), &RULES) else { panic!() };
    assert_eq!((reading.is_standby, reading.position), (true, None));
    assert_eq!(exam.begin(Instant::ORIGIN), sql::ROLE);
    assert!(matches!(exam.advance(Ok(&row(&["yes"])[..7]), &RULES), Progress::Failed(_)));
}

#[test]
fn only_a_number_from_replica_lag_query_is_a_lag() {
    let rules = WatchRules { lag_query: Some("SELECT x"), ..RULES };
    let answers = [("1.5", Some(1.5)), ("-2", Some(0.0)), ("NULL", None), ("NaN", None), ("00:00:01", None)];
    for (answer, lag) in answers {
        let mut exam = Exam::new(address(0));
        exam.advance(Ok(&[]), &rules);
        let Progress::Ask(sql) = exam.advance(Ok(&row(&["t", "f"])), &rules) else { panic!() };
        assert_eq!(sql, "SET LOCAL statement_timeout = 2500; SELECT x");
        let Progress::Done(reading) = exam.advance(Ok(&row(&[answer])), &rules) else { panic!() };
        let mut scene = Scene { rules, ..Scene::new(1) };
        scene.read(0, *reading);
        assert_eq!(scene.lag(0), lag, "{answer}");
    }
}
