//! `pgshoal-rust-drivers DRIVER [SCENARIO]`

mod with_sqlx;
mod with_tokio_postgres;

use std::collections::HashSet;
use std::env;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const WARM_UP: i32 = 8;

/// Defines `SCENARIOS`, and `play`, which runs one of these functions by name.
macro_rules! scenarios {
    ($($name:ident),*) => {
        pub(crate) const SCENARIOS: &[&str] = &[$(stringify!($name)),*];

        pub(crate) async fn play(scenario: &str) -> Outcome {
            match scenario {
                $(stringify!($name) => $name(&mut connect().await?).await,)*
                _ => Err(format!("no scenario {scenario}").into()),
            }
        }
    };
}
use scenarios;

fn main() -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["sqlx"] => list("sqlx", with_sqlx::SCENARIOS),
        ["sqlx", scenario] => runtime.block_on(with_sqlx::play(scenario)),
        ["tokio-postgres"] => list("tokio-postgres", with_tokio_postgres::SCENARIOS),
        ["tokio-postgres", scenario] => runtime.block_on(with_tokio_postgres::play(scenario)),
        _ => Err("expected sqlx or tokio-postgres, and perhaps a scenario".into()),
    }
}

fn list(driver: &str, scenarios: &[&str]) -> Outcome {
    let entry = format!("name = \"{driver}\"\nversion = \"");
    let (_, rest) = include_str!("../Cargo.lock").split_once(&entry).ok_or("not in Cargo.lock")?;
    println!("{driver} {}\n{}", rest.split('"').next().unwrap_or(rest), scenarios.join("\n"));
    Ok(())
}

/// Repeats `step`, which returns its backend, until it has run on every backend after the warm-up.
async fn tour(mut step: impl AsyncFnMut(i32) -> Outcome<i32>) -> Outcome {
    let count: usize = env::var("BACKENDS")?.parse()?;
    let mut backends = HashSet::new();
    let mut round = 0;
    while backends.len() < count {
        round += 1;
        let backend = step(round).await?;
        if round > WARM_UP {
            backends.insert(backend);
        }
    }
    Ok(())
}

fn copy_lines() -> String {
    (0..5000).map(|id| format!("{id}\tname {id}\n")).collect()
}
