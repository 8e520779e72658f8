//! Files that load by themselves.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

use pgshoal_tests::{Certificate, Login, Pooler, Postgres, Signal, wait_until};

use super::{ADMITTED, REFUSED, WRONG_PASSWORD, assert_not_logged, attempt, pooler_with_rules};

const NOT_RELOADED: &str = "not reloaded, the last good version stays";

/// As Kubernetes updates a mounted secret: `users` leads through `..data` to a folder for each version.
fn mount(folder: &Path, version: &str, users: &str) {
    fs::create_dir(folder.join(version)).unwrap();
    fs::write(folder.join(version).join("users"), users).unwrap();
    symlink(version, folder.join("..next")).unwrap();
    fs::rename(folder.join("..next"), folder.join("..data")).unwrap();
}

#[test]
fn users_and_rules_load_by_themselves_and_broken_ones_do_not() {
    let postgres = Postgres::start();
    let pooler = pooler_with_rules(&postgres, "host @databases all all scram-sha-256\n");
    let folder = pooler.site().dir().to_owned();
    pooler.site().write("databases", "shop\n");
    mount(&folder, "..1", "\"alice\" \"secret-1\"\n");
    symlink("..data/users", folder.join("users")).unwrap();
    let mut pooler = pooler.set("auth_file", folder.join("users").display()).start();
    let mut established = Login::new("alice", "shop").password("secret-1").connect(&pooler.address());
    let admits =
        |pooler: &Pooler, database, password| attempt(pooler, database, "alice", password) == ADMITTED;

    mount(&folder, "..2", "\"alice\" \"secret-2\"\n");
    wait_until("the new password works", || admits(&pooler, "shop", "secret-2"));
    assert_eq!(attempt(&pooler, "shop", "alice", "secret-1"), WRONG_PASSWORD);
    pooler.wait_for_log(&format!("reloaded [{:?}]", folder.join("users")));

    mount(&folder, "..3", "\"alice\" \"secret-3");
    pooler.wait_for_log(NOT_RELOADED);
    assert!(admits(&pooler, "shop", "secret-2"));
    fs::remove_file(folder.join("..3/users")).unwrap();
    pooler.wait_for_log("No such file");
    assert!(admits(&pooler, "shop", "secret-2"));
    mount(&folder, "..4", "\"alice\" \"secret-4\"\n");
    wait_until("the mended file is loaded", || admits(&pooler, "shop", "secret-4"));

    pooler.site().write("databases", "depot\n");
    wait_until("the included file is loaded", || admits(&pooler, "depot", "secret-4"));
    assert_eq!(attempt(&pooler, "shop", "alice", "secret-4"), REFUSED);
    assert_eq!(pooler.log().matches(NOT_RELOADED).count(), 2);

    // Left alone, a broken file is reported once.
    pooler.site().write("auth_hba_file", "host all all all nonsense\n");
    wait_until("the broken rules are reported", || pooler.log().matches(NOT_RELOADED).count() == 3);
    pooler.signal(Signal::HUP);
    pooler.wait_for_log("the configuration stays as it was");
    assert!(admits(&pooler, "depot", "secret-4"));
    assert_eq!(established.value("select 1"), "1");
    assert_not_logged(&pooler, &["secret-"]);
}

#[test]
fn a_certificate_and_its_key_are_loaded_once_both_have_been_replaced() {
    let postgres = Postgres::start();
    let (served, new) = (Certificate::authority("old"), Certificate::authority("new"));
    let old_pem = served.cert_pem();
    let pooler = Pooler::builder(&postgres).client_tls("allow", &served).start();
    let serves = |pem: &str| {
        let address = format!("127.0.0.1:{}", pooler.port());
        let arguments = ["s_client", "-starttls", "postgres", "-connect", &address];
        let output = Command::new("openssl").args(arguments).stdin(Stdio::null()).output().unwrap();
        String::from_utf8_lossy(&output.stdout).contains(pem)
    };
    let mut established = pooler.connect();

    fs::write(served.cert_file(), new.cert_pem()).unwrap();
    pooler.wait_for_log(NOT_RELOADED);
    assert!(serves(&old_pem));
    fs::write(served.key_file(), new.key_pem()).unwrap();
    wait_until("the new certificate is served", || serves(&new.cert_pem()));
    assert_eq!(established.value("select 1"), "1");
}
