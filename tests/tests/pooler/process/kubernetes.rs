//! What a pod of `pooler/packaging/kubernetes` runs. `make test-kubernetes` checks the manifests themselves.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use pgshoal_tests::{Site, pgshoal_binary};

use super::run;

fn shipped(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../pooler/packaging/kubernetes");
    fs::read_to_string(folder.join(name)).unwrap()
}

fn in_statefulset(key: &str) -> String {
    let text = shipped("statefulset.yaml");
    let value = text.lines().find_map(|line| line.trim().strip_prefix(key)).expect(key);
    value.split('#').next().unwrap().trim().to_owned()
}

/// The container's command with `--check`, in a folder like its volume.
fn check_as_pod(ordinal: u32) -> (i32, String, String) {
    let site = Site::reserve();
    for name in ["pgshoal.toml", "start.sh"] {
        site.write(name, &shipped(name));
    }
    site.write("userlist.txt", "\"admin\" \"one password\"\n\"app\" \"another\"\n");
    site.write("peer-secret", "0123456789abcdef0123456789abcdef");
    site.write("mock-secret", "fedcba9876543210fedcba9876543210");
    symlink(fs::canonicalize(pgshoal_binary()).unwrap(), site.dir().join("pgshoal")).unwrap();
    let command = in_statefulset("command:");
    let mut words = command.trim_matches(['[', ']']).split(", ");
    run(Command::new(words.next().unwrap())
        .args(words)
        .arg("--check")
        .current_dir(site.dir())
        .env_clear()
        .env("PATH", format!("{}:{}", site.dir().display(), env::var("PATH").unwrap()))
        .env("PGSHOAL_LISTEN_ADDR", "*")
        .env("PGSHOAL_PEER_ID", ordinal.to_string()))
}

#[test]
fn each_replica_has_a_valid_configuration_and_one_more_does_not_start() {
    let [first, replicas] = ["start:", "replicas:"].map(|key| in_statefulset(key).parse::<u32>().unwrap());
    for ordinal in first..first + replicas {
        let (status, stdout, stderr) = check_as_pod(ordinal);
        assert_eq!((status, stdout.as_str()), (0, "the configuration is valid\n"), "{stderr}");
        // That limit is this machine's.
        assert!(stderr.lines().all(|line| line.contains("descriptors")), "{stderr}");
    }
    let (status, _, stderr) = check_as_pod(first + replicas);
    assert!(status == 1 && stderr.contains("is not in [peers]"), "{stderr}");
}
