//! Generated conversations of several clients must get the same replies through pgshoal, on a pool smaller than
//! their number, as from PostgreSQL itself. [`differences`] lists the exceptions.
//!
//! `DIFFERENTIAL_SEED=N` plays one seed. `DIFFERENTIAL_SOAK=TIME`, such as `90s` or `8h`, plays fresh ones.

mod conversation;
mod coverage;
mod dice;
mod differences;
mod direct;
mod generate;
mod notifications;
mod pins;
mod pooled;
mod session;
mod shrink;
mod sql;
mod stage;
mod state;

use std::env;
use std::time::{Duration, Instant, SystemTime};

use pgshoal_tests::DEADLINE;

use crate::coverage::Counts;
use crate::stage::Stage;

const STANDARD_SEEDS: usize = 50;
/// Nothing vacuums the catalogs that migrations write to.
const SEEDS_PER_CLUSTER: usize = 500;

#[test]
fn pgshoal_answers_as_postgres_does() {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    if let Some(seed) = variable("DIFFERENTIAL_SEED") {
        check([seed.parse().expect("DIFFERENTIAL_SEED is a whole number")].into_iter());
    } else if let Some(time) = variable("DIFFERENTIAL_SOAK") {
        let time = parse_time(&time).expect("DIFFERENTIAL_SOAK is a time such as 90s, 30m or 8h");
        let (start, first) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64);
        check((first..).take_while(|_| start.elapsed() < time));
    } else {
        let counts = check(0..STANDARD_SEEDS as u64);
        assert_eq!(counts.shortfalls(), [""; 0], "these cases were hardly met");
        assert!(
            counts.get(coverage::WHOLE) * 4 >= STANDARD_SEEDS * 3,
            "too many conversations were cut short"
        );
    }
}

fn check(seeds: impl Iterator<Item = u64>) -> Counts {
    let (mut stage, mut counts) = (Stage::new(), Counts::default());
    for seed in seeds {
        let conversation = generate::conversation(seed);
        let _name_on_panic = NameOnPanic(seed);
        if let Some(failure) = stage.compare(&conversation, DEADLINE / 12, &mut counts) {
            panic!("seed {seed} differs\n{}", shrink::shrink(&mut stage, conversation, failure));
        }
        counts.add("conversations", 1);
        if counts.get("conversations").is_multiple_of(SEEDS_PER_CLUSTER) {
            stage = Stage::new();
        }
    }
    println!("{counts}");
    counts
}

struct NameOnPanic(u64);

impl Drop for NameOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("To play it again: DIFFERENTIAL_SEED={} scripts/test --test differential", self.0);
        }
    }
}

fn parse_time(text: &str) -> Option<Duration> {
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let (number, unit) = units.iter().find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))?;
    Duration::try_from_secs_f64(number.parse::<f64>().ok()? * unit).ok()
}
