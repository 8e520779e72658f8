//! The machine's own users: PAM stacks in a private folder, and the names of Unix-socket peers.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use pgshoal_tests::{
    Client, Login, Pooler, PoolerBuilder, Postgres, Signal, pgshoal_binary, request, wait_until,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{ADMITTED, CANNOT_CHECK, REFUSED, assert_not_logged, attempt, pooler_with_rules};
use crate::support::refusal_to_start;

const PASSWORD: &str = "sésame ouvre-toi";
const NOBODY: u32 = 65_534;

/// Notes who asks, hangs for `sleeper` until the folder is deleted, and knows one password.
const CHECK: &str = r#"
cd "$(dirname "$0")" || exit
echo "$PAM_SERVICE $PAM_USER $PAM_RHOST" >>asked
while [ "$PAM_USER" = sleeper ] && [ -e "$0" ]; do sleep 0.1; done
[ "$(tr -d '\0')" = "$(cat password)" ]
"#;

const RULES: &str = "
host slow all all pam pamservice=slow
host missing all all pam pamservice=missing
host trusted all all trust
host all all all pam
local all all pam
";

/// The account of `locked` is refused. The service `slow` holds a failure back for half an hour.
fn with_stacks(pooler: PoolerBuilder) -> PoolerBuilder {
    let site = pooler.site();
    let stack = format!(
        "auth [success=1 default=ignore] pam_exec.so quiet expose_authtok /bin/sh {}
         auth requisite pam_deny.so
         auth required pam_permit.so
         account required pam_succeed_if.so quiet user != locked\n",
        site.write("check", CHECK).display()
    );
    site.write("password", PASSWORD);
    site.write("pgbouncer", &stack);
    site.write("slow", &format!("auth optional pam_faildelay.so delay=1800000000\n{stack}"));
    let folder = site.dir().to_owned();
    pooler.set("auth_pam_dir", folder.display())
}

/// The user may be unable to reach the build, so it runs a copy.
fn start_unprivileged(pooler: PoolerBuilder) -> Pooler {
    if !rustix::process::geteuid().is_root() {
        return pooler.start();
    }
    let (folder, copy) = (pooler.site().dir(), pooler.site().dir().join("pgshoal"));
    assert!(Command::new("cp").arg(pgshoal_binary()).arg(&copy).status().unwrap().success());
    fs::set_permissions(&copy, Permissions::from_mode(0o755)).unwrap();
    pooler.write();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).chain([folder.into()]) {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    pooler.start_with(Command::new(copy).uid(NOBODY).gid(NOBODY))
}

fn wait_until_asked(pooler: &Pooler, line: &str) {
    let asked = || fs::read_to_string(pooler.site().dir().join("asked")).unwrap_or_default();
    wait_until(line, || asked().lines().any(|found| found == line));
}

fn send_password(pooler: &Pooler, database: &str, user: &str, password: &str) -> Client {
    let mut client = Client::open(&pooler.address());
    client.send(&Login::new(user, database).startup_packet());
    client.read_through(b'R');
    client.send(&request::password(password));
    client
}

#[test]
fn pam_decides_on_the_password_and_the_account() {
    let postgres = Postgres::start();
    let by_rules = with_stacks(pooler_with_rules(&postgres, RULES)).start();
    let by_type = start_unprivileged(with_stacks(pooler_with_rules(&postgres, "")).set("auth_type", "pam"));
    for pooler in [&by_rules, &by_type] {
        for (user, password, outcome) in [
            ("alice", PASSWORD, ADMITTED),
            ("alice", "password-that-is-wrong", REFUSED),
            ("alice", "", REFUSED),
            ("locked", PASSWORD, REFUSED),
        ] {
            assert_eq!(attempt(pooler, "shop", user, password), outcome, "{user} {password}");
        }
        Login::new("bob", "shop").password(PASSWORD).connect(&pooler.unix_address());
        wait_until_asked(pooler, "pgbouncer alice 127.0.0.1");
        wait_until_asked(pooler, "pgbouncer bob [local]");
        assert_not_logged(pooler, &[PASSWORD, "password-that"]);
    }

    let mut pooler = by_rules;
    assert_eq!(attempt(&pooler, "missing", "alice", PASSWORD), CANNOT_CHECK);

    let held_back = [("guesser", "wrong"), ("locked", PASSWORD)].map(|(user, password)| {
        let client = send_password(&pooler, "slow", user, password);
        wait_until_asked(&pooler, &format!("slow {user} 127.0.0.1"));
        client
    });
    assert_eq!(attempt(&pooler, "slow", "alice", PASSWORD), ADMITTED);
    let mut sockets = held_back.each_ref().map(|client| PollFd::new(client.socket(), PollFlags::IN));
    assert_eq!(poll(&mut sockets, Some(&Timespec::default())), Ok(0), "the stack's delay is kept");

    let _stuck = send_password(&pooler, "shop", "sleeper", PASSWORD);
    wait_until_asked(&pooler, "pgbouncer sleeper 127.0.0.1");
    assert_eq!(attempt(&pooler, "trusted", "postgres", ""), ADMITTED);
    pooler.signal(Signal::INT);
    assert!(pooler.wait_for_exit().success());
}

#[test]
fn a_peer_is_known_by_the_name_of_its_uid_and_a_lacking_method_is_refused() {
    let postgres = Postgres::start();
    let name = String::from_utf8(Command::new("id").arg("-un").output().unwrap().stdout).unwrap();
    let name = name.trim_end();
    let pooler =
        pooler_with_rules(&postgres, "local all all peer map=staff\n").user(name, "").user("app", "");
    let pooler = pooler.file("auth_ident_file", &format!("staff {name} {name}\nstaff somebody app\n"));
    let pooler = start_unprivileged(pooler.set("auth_pam_dir", "/nonexistent"));
    let as_peer = |user| Login::new(user, "shop").try_connect(&pooler.unix_address()).map(drop);
    assert_eq!(as_peer(name), Ok(()));
    assert_eq!(as_peer("app").unwrap_err().code, REFUSED);
    pooler.site().write("auth_ident_file", &format!("staff {name} app\n"));
    wait_until("the new map is loaded", || as_peer("app").is_ok());

    let lacking = "auth_hba_file:1: the method pam is not available";
    pooler.site().write("auth_hba_file", "local all all pam\n");
    pooler.wait_for_log(lacking);
    assert_eq!(as_peer("app"), Ok(()));

    // A file that is no library hides the real one.
    let pooler = pooler_with_rules(&postgres, "local all all pam\n");
    let libraries = pooler.site().write("libpam.so.0", "");
    let mut command = Command::new(pgshoal_binary());
    command.arg(pooler.write()).env("LD_LIBRARY_PATH", Path::parent(&libraries).unwrap());
    let log = refusal_to_start(&mut command);
    assert!(log.contains(lacking) && log.contains("libpam.so.0"), "{log}");
}
