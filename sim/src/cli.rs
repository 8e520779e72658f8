//! The `pgshoal-sim` command.

use std::io::Write;
use std::num::NonZero;
use std::ops::Range;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use clap::{ArgGroup, Parser, value_parser};
use pgshoal_core::config::{Config, Loaded};

use crate::fleet;
use crate::report::{Story, Verdict};
use crate::scenario::{Scenario, Settings, Tier, resets_everything};
use crate::sweep::{self, Summary, Sweep};

/// A run keeps a record of every statement, so its length is bounded.
const MAX_DURATION: Duration = Duration::from_secs(3600);
const MAX_NODES: i64 = 128;
const MAX_POOLS: i64 = 10_000;
const MAX_SOAK: Duration = Duration::from_secs(366 * 24 * 3600);

/// Checks pgshoal's promises under simulated faults. Exits with 1 if one is broken, and 2 on a usage error.
#[derive(Parser)]
#[command(name = "pgshoal-sim", version, group = ArgGroup::new("what").required(true))]
struct Arguments {
    /// Runs the seeds from A up to but not including B, on all cores
    #[arg(long, value_name = "A..B", group = "what", value_parser = parse_seeds)]
    seeds: Option<Range<u64>>,

    /// Runs one seed, and prints its trace hash on the last line
    #[arg(long, value_name = "N", group = "what")]
    seed: Option<u64>,

    /// Runs fresh seeds for this much real time, such as 90s, 30m or 8h
    #[arg(long, value_name = "TIME", group = "what", value_parser = |text: &str| parse_time(text, MAX_SOAK))]
    soak: Option<Duration>,

    /// Plants each known bug in turn, or each of these, and requires that the right checker catches it
    #[cfg(feature = "mutants")]
    #[arg(long, value_name = "NAME", group = "what", num_args = 0.., value_parser = crate::mutants::named)]
    mutants: Option<Vec<pgshoal_core::Mutant>>,

    /// With --seed: plants this bug
    #[cfg(feature = "mutants")]
    #[arg(long, value_name = "NAME", requires = "seed", value_parser = crate::mutants::named)]
    plant: Option<pgshoal_core::Mutant>,

    #[arg(long, value_enum, default_value_t = Tier::Cores)]
    tier: Tier,

    /// Runs fleets of this many nodes, or of 2 to 8 as the seed says
    #[arg(long, value_name = "NODES", conflicts_with = "config", value_parser = value_parser!(u16).range(2..=MAX_NODES))]
    fleet: Option<Option<u16>>,

    /// With --fleet: adds this many pools, each with a quiet client on two nodes
    #[arg(long, value_name = "N", requires = "fleet", value_parser = value_parser!(u16).range(..=MAX_POOLS))]
    pools: Option<u16>,

    /// Runs against a primary and standbys whose roles change, with target_session_attrs
    #[arg(long, conflicts_with_all = ["config", "fleet"])]
    failover: bool,

    /// Simulated time in which each seed's clients work and faults happen, such as 2 or 500ms
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_time(text, MAX_DURATION))]
    duration: Option<Duration>,

    /// Uses the pool settings of this pgshoal or PgBouncer configuration. It connects to nothing
    #[arg(long, value_name = "FILE")]
    config: Option<String>,

    /// Prints the result as one line of JSON
    #[arg(long)]
    json: bool,

    /// Draws the first failure, or else the first seed, as a sequence diagram
    #[arg(long, value_name = "FILE")]
    html: Option<String>,

    /// Fails a sweep that misses a coverage mark, or whose seeds are too tame
    #[arg(long, conflicts_with = "seed")]
    require_coverage: bool,

    /// How many cores to use [default: all]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<u16>>,
}

fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let range = text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    range
        .filter(|range| !range.is_empty())
        .ok_or_else(|| "expected A..B with A below B, such as 0..1000".into())
}

fn parse_time(text: &str, max: Duration) -> Result<Duration, String> {
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let seconds = units
        .into_iter()
        .find_map(|(unit, scale)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * scale));
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let expected =
        || format!("expected seconds, or a number with ms, s, m or h, from 1ms to {}h", max.as_secs() / 3600);
    time.filter(|time| (Duration::from_millis(1)..=max).contains(time)).ok_or_else(expected)
}

pub fn main() -> ExitCode {
    match Arguments::parse().execute() {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("pgshoal-sim: {error}");
            ExitCode::from(2)
        }
    }
}

impl Arguments {
    fn execute(&self) -> Result<bool, String> {
        let config = self.config.as_deref().map(load_config).transpose()?;
        let fleet = self.fleet.map(|nodes| fleet::Shape { nodes, pools: self.pools.unwrap_or(0) });
        let usual = if fleet.is_some() { fleet::DEFAULT_DURATION } else { self.tier.default_duration() };
        let settings = Settings {
            tier: self.tier,
            duration: self.duration.unwrap_or(usual),
            config,
            fleet,
            has_failover: self.failover,
        };
        #[cfg(feature = "mutants")]
        match &self.mutants {
            Some(chosen) => return Ok(crate::mutants::hunt(chosen, &settings, self.threads())),
            None => self.plant.into_iter().for_each(pgshoal_core::Mutant::plant),
        }
        let mut verdict = match self.seed {
            Some(seed) => run_one(seed, &settings),
            None => self.run_sweep(&settings),
        };
        let story = |seed| match fleet {
            Some(shape) => {
                fleet::story(&fleet::Scenario::generate(seed, &settings, shape), self.replay(seed))
            }
            None => Story::of(&Scenario::generate(seed, &settings), self.replay(seed)),
        };
        verdict.story = verdict.summary.failures.first().map(|&(seed, _)| story(seed));
        let text = if self.json { format!("{}\n", verdict.to_json()) } else { verdict.to_string() };
        // A reader that has seen enough may have closed the pipe.
        drop(std::io::stdout().write_all(text.as_bytes()));
        if let Some(path) = &self.html {
            let page =
                verdict.story.as_ref().map_or_else(|| story(verdict.seeds.start).to_html(), Story::to_html);
            std::fs::write(path, page).map_err(|error| format!("cannot write {path}: {error}"))?;
        }
        Ok(verdict.is_pass())
    }

    fn threads(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        self.threads.map_or_else(cores, |threads| threads.get().into())
    }

    fn run_sweep(&self, settings: &Settings) -> Verdict {
        // Far more microseconds pass than seeds are run, so no two soaks share a seed.
        let fresh = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64..u64::MAX;
        let seeds = self.seeds.clone().unwrap_or_else(fresh);
        let summary =
            Sweep { seeds: seeds.clone(), settings, threads: self.threads(), time_limit: self.soak }.run();
        let shortfalls = if self.require_coverage { summary.shortfalls() } else { Vec::new() };
        Verdict { tier: self.tier, seeds, summary, story: None, hash: None, shortfalls }
    }

    fn replay(&self, seed: u64) -> String {
        let program = std::env::args().next().unwrap_or_else(|| "pgshoal-sim".into());
        let mut command = format!("{} --seed {seed} --tier {}", quote(&program), self.tier.name());
        command
            .extend(self.fleet.map(|nodes| nodes.map_or(" --fleet".into(), |it| format!(" --fleet {it}"))));
        command.extend(self.failover.then_some(" --failover"));
        command.extend(self.pools.map(|pools| format!(" --pools {pools}")));
        command.extend(self.duration.map(|duration| format!(" --duration {}", duration.as_secs_f64())));
        command.extend(self.config.as_deref().map(|path| format!(" --config {}", quote(path))));
        #[cfg(feature = "mutants")]
        command.extend(self.plant.map(|mutant| format!(" --plant {mutant:?}")));
        command
    }
}

fn run_one(seed: u64, settings: &Settings) -> Verdict {
    let (mut summary, started) = (Summary::new(settings), Instant::now());
    let outcome = sweep::run_seed(seed, settings);
    summary.add(seed, &outcome, started.elapsed());
    Verdict {
        tier: settings.tier,
        seeds: seed..seed,
        summary,
        story: None,
        hash: Some(outcome.hash),
        shortfalls: Vec::new(),
    }
}

/// The simulator brings its own users, so it does without an `auth_file` that it cannot read.
fn load_config(path: &str) -> Result<Config, String> {
    let Loaded { config, warnings } =
        Config::load_without_users(path, &mut pgshoal::read_file).map_err(|error| error.to_string())?;
    warnings.iter().for_each(|warning| eprintln!("pgshoal-sim: warning: {warning}"));
    if !resets_everything(&config) {
        eprintln!(
            "pgshoal-sim: warning: server_reset_query is not DISCARD ALL, so state may cross between sessions; that is not checked"
        );
    }
    match config.databases.is_empty() || config.max_client_conn == 0 {
        true => Err(format!("{path} has no database, or admits no client")),
        false => Ok(config),
    }
}

fn quote(word: &str) -> String {
    match word.chars().all(|character| character.is_ascii_alphanumeric() || "/._-".contains(character)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
