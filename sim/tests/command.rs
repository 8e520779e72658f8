//! The `pgshoal-sim` command, as its users run it.

use std::fs;
use std::process::Command;

use serde_json::Value;

/// The exit status, and what was printed to stdout and to stderr.
fn sim(arguments: &[&str]) -> (i32, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_pgshoal-sim")).args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn json(arguments: &[&str]) -> (i32, Value) {
    let (status, stdout, _) = sim(&[arguments, &["--json"]].concat());
    (status, serde_json::from_str(&stdout).unwrap())
}

#[test]
fn a_seed_gives_the_same_hash_in_a_fresh_process_and_another_seed_another() {
    for tier in ["cores", "turmoil"] {
        let hash = |seed: u32| {
            let (status, stdout, _) = sim(&["--tier", tier, "--seed", &seed.to_string()]);
            assert_eq!(status, 0, "{stdout}");
            stdout.lines().last().unwrap().strip_prefix("trace hash ").unwrap().to_owned()
        };
        let mut hashes: Vec<_> = (0..12).map(hash).collect();
        assert_eq!(hashes, (0..12).map(hash).collect::<Vec<_>>(), "on {tier}");
        hashes.sort();
        hashes.dedup();
        assert_eq!(hashes.len(), 12, "on {tier}");
    }
}

#[test]
fn a_fleet_keeps_its_promises_and_replays_exactly() {
    for (tier, seeds) in [("cores", 0..6), ("turmoil", 0..2)] {
        let hash = |seed: u32| {
            let (status, result) = json(&["--fleet", "3", "--tier", tier, "--seed", &seed.to_string()]);
            assert_eq!(status, 0, "{result}");
            assert!(result["marks"]["LoanGranted"].as_u64().unwrap() > 0, "{result}");
            result["trace_hash"].as_str().unwrap().to_owned()
        };
        let hashes: Vec<_> = seeds.clone().map(hash).collect();
        assert_eq!(hashes, seeds.map(hash).collect::<Vec<_>>(), "on {tier}");
        assert_ne!(hashes[0], hashes[1], "on {tier}");
    }
}

#[test]
fn a_sweep_gives_the_same_figures_on_any_number_of_threads() {
    for (tier, seeds) in [("cores", "0..60"), ("turmoil", "0..6")] {
        let sweep = |threads| json(&["--tier", tier, "--seeds", seeds, "--threads", threads]);
        let ((status, one), (_, three)) = (sweep("1"), sweep("3"));
        assert_eq!((status, &one["passed"]), (0, &Value::Bool(true)), "{one}");
        assert_eq!((&one["transactions"], &one["marks"]), (&three["transactions"], &three["marks"]));
    }
}

#[test]
fn a_sweep_that_misses_a_mark_fails_when_coverage_is_required() {
    let (status, stdout, _) = sim(&["--seeds", "0..2", "--require-coverage"]);
    assert_eq!(status, 1);
    assert!(stdout.contains("too little coverage: no seed reached"), "{stdout}");
}

#[test]
fn a_longer_duration_runs_more_transactions() {
    let transactions =
        |duration| json(&["--seeds", "0..4", "--duration", duration]).1["transactions"].as_u64().unwrap();
    assert!(transactions("1") > 4 * transactions("100ms"));
}

#[test]
fn a_users_own_settings_are_the_ones_that_run() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pgbouncer.ini");
    let refusals = |max_client_conn| {
        let ini = format!(
            "[databases]\napp = host=db.example pool_size=2\nreports = host=db.example user=reader pool_mode=session\n\
             [pgbouncer]\nauth_type = scram-sha-256\nauth_file = /not/here\npool_mode = transaction\n\
             default_pool_size = 3\nmax_client_conn = {max_client_conn}\n"
        );
        fs::write(&path, ini).unwrap();
        let (status, result) = json(&["--seeds", "0..20", "--config", path.to_str().unwrap()]);
        assert_eq!(status, 0, "{result}");
        result["marks"]["ClientLimitReached"].as_u64().unwrap()
    };
    assert!(refusals(2) > 0);
    assert_eq!(refusals(500), 0);
}

#[test]
fn the_diagram_is_one_page_that_loads_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.html");
    assert_eq!(sim(&["--seed", "1", "--html", path.to_str().unwrap()]).0, 0);
    let page = fs::read_to_string(path).unwrap();
    assert!(page.contains("<svg") && page.contains("ReadyForQuery") && page.contains("--seed 1"));
    assert!(["src=", "href=", "<script", "@import"].iter().all(|link| !page.contains(link)));
}

#[test]
fn a_mistake_is_named_and_is_not_taken_for_a_broken_promise() {
    for (arguments, expected) in [
        (&["--seeds", "9..3"][..], "A below B"),
        (&["--seed", "1", "--duration", "soon"], "ms, s, m or h"),
        (&["--seed", "1", "--tier", "real"], "turmoil"),
        (&["--seed", "1", "--config", "/not/here.ini"], "/not/here.ini"),
        (&["--seed", "1", "--fleet", "1"], "2..=128"),
        (&["--seed", "1", "--pools", "9"], "--fleet"),
        (&[], "--seeds"),
    ] {
        let (status, _, stderr) = sim(arguments);
        assert!(status == 2 && stderr.contains(expected), "{arguments:?} gave {status}: {stderr}");
    }
}
