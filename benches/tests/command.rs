//! The benchmark runs and writes its files. What it measures is not judged here.

use std::fs;
use std::process::Command;

use pgshoal_tests::{Site, pgshoal_binary};

#[test]
fn a_short_run_writes_a_report_and_its_chart() {
    let out = Site::reserve();
    let mut bench = Command::new(env!("CARGO_BIN_EXE_pgshoal-bench"));
    bench.args(["--short", "--runs=1", "--no-pin", "--only=state,memory", "--idle-clients=50"]);
    let output = bench.arg("--pgshoal").arg(pgshoal_binary()).arg("--out").arg(out.dir()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let read = |name| fs::read_to_string(out.dir().join(name)).unwrap();
    let report = read("report.md");
    assert_eq!(report.as_bytes(), output.stdout);
    for line in ["| CPU per transaction, µs | follow", "](memory.svg)", "not judged with these options"] {
        assert!(report.contains(line), "no {line:?} in:\n{report}");
    }
    assert!(read("memory.svg").contains("pgshoal"));
}
