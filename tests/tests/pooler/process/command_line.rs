//! Flags, overrides, the daemon and its user.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::PathBuf;
use std::process::Command;

use nix::unistd::{Group, User, geteuid};
use pgshoal_tests::{Login, Pooler, Postgres, Signal, Site, wait_until};
use rustix::process::{Pid, getsid, kill_process};

use super::{READY, admin, knock, pgshoal, read, run, setting, wait_for_text, write_ini};

const DAEMON: &str = "pidfile = FOLDER/pid\nlogfile = FOLDER/log\n";

/// Known by its pidfile, and killed if it is still there when this is dropped.
struct Daemon(PathBuf);

impl Daemon {
    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(read(&self.0).trim().parse().ok()?)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.pid().map(|pid| kill_process(pid, Signal::KILL));
    }
}

#[test]
fn help_and_version_succeed_and_a_wrong_use_fails_with_status_1() {
    for flag in ["-V", "--version"] {
        assert_eq!(
            run(&mut pgshoal([flag])),
            (0, format!("pgshoal {}\n", env!("CARGO_PKG_VERSION")), "".into())
        );
    }
    for flag in ["-h", "--help"] {
        let (status, help, _) = run(&mut pgshoal([flag]));
        let flags = ["-d, --daemon", "-q, --quiet", "-u, --user", "-v, --verbose"];
        assert!(status == 0 && flags.iter().all(|flag| help.contains(flag)), "{help}");
    }
    let wrong: [(&[&str], _); 5] = [
        (&[], "expected a configuration file"),
        (&["-v"], "expected a configuration file"),
        (&["-x"], "'-x'"),
        (&["--set", "pool_mode"], "key=value"),
        (&["-q", "absent.ini"], "absent.ini"),
    ];
    for (arguments, words) in wrong {
        let (status, stdout, stderr) = run(&mut pgshoal(arguments));
        assert!(status == 1 && stdout.is_empty() && stderr.contains(words), "{arguments:?}: {stderr}");
    }
}

#[test]
fn variables_override_the_file_and_flags_override_both_even_after_a_reload() {
    let site = Site::reserve();
    let ini =
        write_ini(&site, "max_client_conn = 1\ndefault_pool_size = 1\nmin_pool_size = 1\nverbose = 0\n");
    let mut command = pgshoal(["-v", "--verbose", "--set", "max_client_conn=3"]);
    command.arg(ini).envs([("PGSHOAL_MAX_CLIENT_CONN", "2"), ("PGSHOAL_DEFAULT_POOL_SIZE", "2")]);
    let pooler = Pooler::from_command(site, &mut command);
    let mut admin = admin(pooler.site());
    for _ in 0..2 {
        let keys = ["min_pool_size", "default_pool_size", "max_client_conn", "verbose"];
        assert_eq!(keys.map(|key| setting(&mut admin, key)), ["1", "2", "3", "2"]);
        admin.run("reload");
    }
}

#[test]
fn variables_alone_are_a_configuration() {
    let (postgres, site) = (Postgres::start(), Site::reserve());
    let mut command = pgshoal([""; 0]);
    command.envs([
        ("PGSHOAL_LISTEN_ADDR", "127.0.0.1"),
        ("PGSHOAL_LISTEN_PORT", &site.port().to_string()),
        ("PGSHOAL_UNIX_SOCKET_DIR", ""),
        ("PGSHOAL_DATABASES__SHOP", &format!("host=127.0.0.1 port={} dbname=postgres", postgres.port())),
        ("PGSHOAL_USERS__POSTGRES__PASSWORD", "secret"),
    ]);
    let pooler = Pooler::from_command(site, &mut command);
    let login = |password| Login::new("postgres", "shop").password(password).try_connect(&pooler.address());
    assert_eq!(login("secret").unwrap().value("select 1"), "1");
    assert!(login("wrong").is_err());
}

#[test]
fn an_ini_printed_as_toml_starts_the_same_pooler() {
    let site = Site::reserve();
    let (status, toml, _) = run(pgshoal(["--print-toml"]).arg(write_ini(&site, "max_client_conn = 7\n")));
    assert_eq!(status, 0);
    let pooler = Pooler::from_config(site, "pgshoal.toml", &toml);
    assert_eq!(setting(&mut admin(pooler.site()), "max_client_conn"), "7");
}

#[test]
fn the_starter_of_a_daemon_exits_when_the_daemon_is_ready() {
    let site = Site::reserve();
    write_ini(&site, &format!("{DAEMON}logfile = log\npkt_buf = 1\n"));
    let daemon = Daemon(site.dir().join("pid"));
    let (status, _, stderr) = run(pgshoal(["-d", "pgbouncer.ini"]).current_dir(site.dir()));
    assert!(status == 0 && stderr.contains("pkt_buf") && !stderr.contains(READY), "{stderr}");
    let pid = daemon.pid().unwrap();
    assert_eq!(getsid(Some(pid)).unwrap(), pid);
    admin(&site).run("reload");
    knock(&site, "stranger");
    wait_for_text(&site.dir().join("log"), "stranger");

    kill_process(pid, Signal::INT).unwrap();
    wait_until("the daemon exits", || !daemon.0.exists());
}

#[test]
fn the_starter_of_a_daemon_fails_with_the_reason_that_the_daemon_did() {
    let site = Site::reserve();
    let daemon = Daemon(site.dir().join("pid"));
    let _rival = TcpListener::bind(("127.0.0.1", site.port())).unwrap();
    let cases = [
        ("", "needs pidfile"),
        (DAEMON, "in use"),
        ("pidfile = FOLDER/pid\nlogfile = FOLDER\n", "open logfile"),
    ];
    for (lines, reason) in cases {
        for flags in ["-d", "-dq"] {
            let (status, _, stderr) = run(pgshoal([flags]).arg(write_ini(&site, lines)));
            assert_eq!((status, stderr.matches(reason).count()), (1, 1), "{stderr}");
            assert!(!daemon.0.exists());
        }
    }
}

#[test]
fn root_becomes_the_user_who_then_owns_all_that_is_made() {
    let site = Site::reserve();
    let ini = write_ini(&site, &format!("{DAEMON}user = nobody-by-this-name\n"));
    let (status, _, stderr) = run(&mut pgshoal([&ini]));
    assert!(status == 1 && stderr.contains("no user \"nobody-by-this-name\""), "{stderr}");
    if !geteuid().is_root() {
        let (status, _, stderr) = run(pgshoal(["--user=root"]).arg(&ini));
        return assert!(status == 1 && stderr.contains("takes root"), "{stderr}");
    }
    let nobody = User::from_name("nobody").unwrap().unwrap();
    let (uid, gid) = (nobody.uid.as_raw(), nobody.gid.as_raw());
    chown(site.dir(), Some(uid), None).unwrap();
    let pooler = Pooler::from_command(site, pgshoal(["-u", "nobody"]).arg(ini));
    for path in
        [pooler.site().dir().join("pid"), pooler.site().dir().join("log"), pooler.site().socket_path()]
    {
        let metadata = fs::metadata(path).unwrap();
        assert_eq!((metadata.uid(), metadata.gid()), (uid, gid));
    }
    let status = fs::read_to_string(format!("/proc/{}/status", pooler.pid())).unwrap();
    let numbers = |text: &str| {
        let mut numbers: Vec<u32> = text.split_whitespace().map(|number| number.parse().unwrap()).collect();
        numbers.sort_unstable();
        numbers
    };
    let field = |name| numbers(status.lines().find_map(|line| line.strip_prefix(name)).unwrap());
    assert_eq!((field("Uid:"), field("Gid:")), (vec![uid; 4], vec![gid; 4]));
    assert_eq!(field("Groups:"), numbers(&run(Command::new("id").args(["-G", "nobody"])).1));
    admin(pooler.site()).run("reload");
}

#[test]
fn the_unix_socket_gets_its_group_and_mode() {
    let gid = match geteuid().is_root() {
        true => User::from_name("nobody").unwrap().unwrap().gid,
        false => nix::unistd::getgroups().unwrap().pop().unwrap_or_else(nix::unistd::getegid),
    };
    let group = Group::from_gid(gid).unwrap().map_or(gid.to_string(), |group| group.name);
    let pooler = super::start(&format!("unix_socket_group = {group}\nunix_socket_mode = 0770\n"));
    let socket = fs::metadata(pooler.site().socket_path()).unwrap();
    assert_eq!((socket.gid(), socket.mode() & 0o777), (gid.as_raw(), 0o770));
}
