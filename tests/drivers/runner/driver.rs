//! A driver's program, and the run of its scenarios.

use std::env;
use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;

use pgshoal_tests::Process;

use crate::stage::{Route, Stage};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/drivers");

pub(crate) fn installed(path: &str) -> PathBuf {
    let folder = env::var_os("DRIVERS").expect("DRIVERS is not set: run `make test-drivers`");
    Path::new(&folder).join(path)
}

pub(crate) struct Driver {
    program: OsString,
    arguments: Vec<String>,
    variables: Vec<(&'static str, OsString)>,
    statement_names: &'static str,
}

impl Driver {
    /// `statement_names` is what the driver calls its statements, with `{}` for its counter.
    pub(crate) fn new(program: impl Into<OsString>, statement_names: &'static str) -> Self {
        Self { program: program.into(), arguments: Vec::new(), variables: Vec::new(), statement_names }
    }

    pub(crate) fn argument(mut self, argument: impl Into<String>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    pub(crate) fn variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    /// Runs every scenario, or only `$SCENARIO`, and prints a line for each.
    pub(crate) fn check(self) {
        let mut stage = Stage::start(Route::from_environment());
        let (title, mut scenarios) = self.list(&stage);
        if let Some(only) = env::var("SCENARIO").ok().filter(|name| !name.is_empty()) {
            assert!(scenarios.contains(&only), "SCENARIO={only} is not one of {title}'s: {scenarios:?}");
            scenarios = vec![only];
        }
        scenarios.retain(|scenario| scenario != "console" || Route::from_environment() != Route::Direct);
        let setting = stage.describe();
        scenarios.retain(|scenario| {
            let passed = catch_unwind(AssertUnwindSafe(|| self.play(&mut stage, scenario))).is_ok();
            println!("{:<6} {title:<30} {scenario:<22} {setting}", if passed { "ok" } else { "FAILED" });
            !passed
        });
        assert!(scenarios.is_empty(), "{title} failed in {scenarios:?}");
    }

    /// The driver's name with its version, and its scenarios.
    fn list(&self, stage: &Stage) -> (String, Vec<String>) {
        let output = self.command(stage).output();
        let output = output.unwrap_or_else(|error| panic!("start {}: {error}", self.program.display()));
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8_lossy(&output.stdout);
        let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
        assert!(output.status.success() && lines.len() > 1, "{:?} lists no scenarios", self.arguments);
        (lines.remove(0), lines)
    }

    fn play(&self, stage: &mut Stage, scenario: &str) {
        let mut command = self.command(stage);
        let log = stage.postgres().site().dir().join(format!("{scenario}.log"));
        let server_log = stage.play(self.statement_names, |variables| {
            let mut process = Process::spawn(command.arg(scenario).envs(variables), &log);
            assert!(process.wait_for_exit().success(), "{:?} failed in {scenario}", self.arguments);
        });
        // Several drivers silently prepare a lost or stale statement again, which only a migration may cause.
        let lost =
            server_log.lines().find(|line| line.contains("ERROR:") && line.contains("prepared statement"));
        assert!(lost.is_none() || scenario == "migration", "{lost:?}");
    }

    fn command(&self, stage: &Stage) -> Command {
        let mut command = Command::new(&self.program);
        // The caller's own connection settings would replace the driver's defaults.
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
            command.env_remove(name);
        }
        command.current_dir(SOURCES).args(&self.arguments).envs(self.variables.iter().cloned());
        command.env("PG_BIN", stage.postgres().bin("")).env("PYTHONDONTWRITEBYTECODE", "1");
        command
    }
}
