//! Proof that the checkers find bugs: each known one is planted in the cores, and must be caught.

use std::sync::Mutex;
use std::thread;

use pgshoal_core::Mutant;

use crate::fleet::{DEFAULT_DURATION, Shape};
use crate::scenario::Settings;
use crate::sweep;

const MAX_SEEDS: u64 = 2000;

pub(crate) fn named(name: &str) -> Result<Mutant, String> {
    let mutant = Mutant::ALL.iter().find(|mutant| format!("{mutant:?}") == name);
    mutant.copied().ok_or_else(|| format!("there is no such bug; try one of {:?}", Mutant::ALL))
}

/// The first seed on which the mutant's own promise is found broken, and how.
fn catch(mutant: Mutant, settings: &Settings) -> Option<(u64, String)> {
    mutant.plant();
    let fleet = Settings { fleet: Some(Shape::default()), duration: DEFAULT_DURATION, ..settings.clone() };
    let single = Settings { has_failover: mutant.needs_failover(), ..settings.clone() };
    let settings = if mutant.needs_fleet() { &fleet } else { &single };
    (0..MAX_SEEDS).find_map(|seed| {
        let violation = sweep::run_seed(seed, settings).violation?;
        (violation.promise as u8 == mutant.promise()).then_some((seed, violation.what))
    })
}

/// Prints the table, of all bugs if none is chosen. Returns whether every one was caught.
pub(crate) fn hunt(chosen: &[Mutant], settings: &Settings, threads: usize) -> bool {
    let mutants = if chosen.is_empty() { Mutant::ALL } else { chosen };
    let (waiting, results) = (Mutex::new(mutants.iter().enumerate()), Mutex::new(Vec::new()));
    let next = || waiting.lock().expect("a run's panics are caught").next();
    let work = || {
        while let Some((index, &mutant)) = next() {
            let result = (index, mutant, catch(mutant, settings));
            results.lock().expect("a run's panics are caught").push(result);
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let mut results = results.into_inner().expect("a run's panics are caught");
    results.sort_by_key(|&(index, ..)| index);
    println!("{:<34} {:>7} {:>5}  finding", "planted bug", "promise", "seed");
    for (_, mutant, caught) in &results {
        let (name, promise) = (format!("{mutant:?}"), mutant.promise());
        let name = if mutant.needs_fleet() { format!("{name} --fleet") } else { name };
        let name = if mutant.needs_failover() { format!("{name} --failover") } else { name };
        match caught {
            Some((seed, what)) => println!("{name:<34} {promise:>7} {seed:>5}  {what}"),
            None => println!("{name:<34} {promise:>7} {:>5}  MISSED in {MAX_SEEDS} seeds", "-"),
        }
    }
    let missed = results.iter().filter(|(.., caught)| caught.is_none()).count();
    println!("{} passed, {missed} failed", results.len() - missed);
    missed == 0
}
