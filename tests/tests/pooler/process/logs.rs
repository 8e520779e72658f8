//! Where the log goes, and what happens when it cannot.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::process::Stdio;
use std::thread;

use pgshoal_tests::{Certificate, DEADLINE, Pooler, Postgres, Process, Signal, Site};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::{READY, admin, knock, pgshoal, read, serves, start, tls_lines, wait_for_text, write_ini};
use crate::support::{Rig, superuser};

const SYSLOG: &str = "syslog = 1\nsyslog_socket = FOLDER/syslog\n";

#[test]
fn quiet_leaves_the_log_to_the_file_which_any_reload_opens_again() {
    let site = Site::reserve();
    let [log, rotated, stderr] = ["log", "log.1", "stderr"].map(|name| site.dir().join(name));
    fs::write(&log, "earlier\n").unwrap();
    let mut process = Process::spawn(pgshoal(["-q"]).arg(write_ini(&site, "logfile = FOLDER/log")), &stderr);
    wait_for_text(&log, READY);
    assert!(read(&log).starts_with("earlier\n"));
    let mut admin = admin(&site);
    for (lines, stranger) in [("logfile = FOLDER/log", "after-good"), ("pool_mode = none", "after-bad")] {
        fs::rename(&log, &rotated).unwrap();
        write_ini(&site, lines);
        assert_eq!(admin.query("reload").error().is_some(), stranger == "after-bad");
        knock(&site, stranger);
        wait_for_text(&log, stranger);
        assert!(!read(&rotated).contains(stranger));
    }
    process.signal(Signal::QUIT);
    process.wait_for_exit();
    assert!(read(&log).ends_with("pgshoal has stopped\n"));
    assert_eq!(process.log(), "");
}

#[test]
fn each_line_of_a_json_log_is_an_object_whatever_a_client_is_called() {
    let pooler = start("log_format = json\npkt_buf = 1\n");
    let name = "a\"\\\n\x1b\u{2028}z";
    knock(pooler.site(), name);
    knock(pooler.site(), "last");
    pooler.wait_for_log("last");
    let log = pooler.log();
    let objects: Vec<serde_json::Value> =
        log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(objects.iter().any(|line| line["message"] == READY && line["workers"] == 2), "{log}");
    assert!(objects.iter().any(|line| line["user"] == name && line["level"] == "WARN"), "{log}");
    assert!(objects.iter().all(|line| line["time"].as_str().unwrap().ends_with('Z')));
}

#[test]
fn verbose_and_the_format_follow_a_set() {
    let certificate = Certificate::authority("served");
    let pooler = start(&format!("workers = 1\n{}", tls_lines(&certificate)));
    let mut admin = admin(pooler.site());
    let mut logs_a_handshake = |command, marker| {
        admin.run(command);
        let before = pooler.log().len();
        assert!(serves(&pooler, &certificate.cert_pem()));
        knock(pooler.site(), marker);
        pooler.wait_for_log(marker);
        pooler.log()[before..].contains("DEBUG")
    };
    assert!(logs_a_handshake("set verbose = 1", "first"));
    assert!(!logs_a_handshake("set verbose = 0", "second"));
    logs_a_handshake("set log_format = json", "third");
    assert!(pooler.log().contains(r#""user":"third""#));
}

#[test]
fn syslog_gets_facility_level_and_name_and_its_daemon_may_come_and_go() {
    let pooler = start(&format!("{SYSLOG}syslog_ident = pooler\nsyslog_facility = local3\n"));
    pooler.wait_for_log("cannot write to syslog");
    let path = pooler.site().dir().join("syslog");
    let header = format!("<156>pooler[{}]: login refused", pooler.pid());
    for stranger in ["first", "second"] {
        let daemon = UnixDatagram::bind(&path).unwrap();
        daemon.set_read_timeout(Some(DEADLINE)).unwrap();
        knock(pooler.site(), stranger);
        let mut buffer = [0; 4096];
        let mut receive =
            || daemon.recv(&mut buffer).map(|length| buffer[..length].escape_ascii().to_string());
        let line =
            std::iter::repeat_with(|| receive().unwrap()).find(|line| line.contains(stranger)).unwrap();
        assert!(line.starts_with(&header) && !line.contains("\\n"), "{line}");
        fs::remove_file(&path).unwrap();
    }
    pooler.wait_for_log("syslog takes lines again");

    let daemon = UnixListener::bind(&path).unwrap();
    knock(pooler.site(), "third");
    let mut lines = BufReader::new(daemon.accept().unwrap().0).lines().map(Result::unwrap);
    assert!(lines.find(|line| line.contains("third")).unwrap().starts_with(&header));
}

#[test]
fn a_full_disk_stalls_nobody_and_is_reported_once() {
    let mut rig = Rig::start(|pooler| pooler.set("logfile", "/dev/full").set("admin_users", "postgres"));
    serve_a_crowd(&rig.pooler.address());
    rig.connect_as("postgres", "pgbouncer").run("set logfile = ''");
    rig.pooler.wait_for_log("the former logfile is closed, and lines were dropped lines=");
    rig.pooler.signal(Signal::INT);
    assert!(rig.pooler.wait_for_exit().success());
    let log = rig.pooler.log();
    assert_eq!(log.matches("cannot write to logfile, so lines are dropped: No space").count(), 1, "{log}");
    assert!(log.lines().count() > 2 * CROWD);
}

#[test]
fn once_the_file_can_grow_again_it_is_told_how_many_lines_it_lost() {
    let site = Site::reserve();
    let log = site.dir().join("log");
    let mut command = pgshoal(["-q"]);
    let process = Process::spawn_as_given(command.arg(write_ini(&site, "logfile = FOLDER/log")), &log);
    process.wait_for_log(READY);
    let limit_files = |current| {
        let maximum = rustix::process::getrlimit(Resource::Fsize).maximum;
        prlimit(Pid::from_raw(process.pid() as i32), Resource::Fsize, Rlimit { current, maximum }).unwrap()
    };
    let full = process.log().len() + 10;
    let unlimited = limit_files(Some(full as u64)).current;
    let writes = || writes_of_thread(process.pid(), "log-logfile");
    let before = writes();
    knock(&site, "lost");
    // The start of that line, its rest, and the line end before the complaint.
    pgshoal_tests::wait_until("the writes fail", || writes() >= before + 3);
    limit_files(unlimited);
    knock(&site, "kept");
    process.wait_for_log("logfile takes lines again");
    process.wait_for_log("kept");
    let log = process.log();
    let lost = 2 - log.matches("cannot write to logfile").count();
    assert!(log[full..].starts_with('\n') && log.contains(&format!("dropped lines={lost}\n")), "{log}");
}

fn writes_of_thread(pid: u32, name: &str) -> u64 {
    let mut threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().map(|entry| entry.unwrap().path());
    let counts = read(&threads.find(|thread| read(&thread.join("comm")).trim() == name).unwrap().join("io"));
    counts.lines().find_map(|line| line.strip_prefix("syscw: ")).unwrap().parse().unwrap()
}

const CROWD: usize = 100;

fn serve_a_crowd(address: &pgshoal_tests::Address) {
    let visit = |_| assert_eq!(superuser().connect(address).value("select 1"), "1");
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| (0..CROWD / 4).for_each(visit)))));
}

#[test]
fn a_blocked_pipe_and_a_stuck_syslog_stall_neither_clients_nor_the_file() {
    let postgres = Postgres::start();
    let mut pooler =
        Pooler::builder(&postgres).set("pool_mode", "transaction").set("admin_users", "postgres");
    let [log, syslog] = ["log", "syslog"].map(|name| pooler.site().dir().join(name));
    let _stuck = UnixDatagram::bind(&syslog).unwrap();
    pooler = pooler.set("logfile", log.display()).set("syslog", 1).set("syslog_socket", syslog.display());
    // Each of these is worth a warning with the file's long name in it: 1.6 MB for each load.
    for number in 0..500 {
        pooler = pooler.database(&format!("d{number}"), "password=unused");
    }
    let ini = format!("{}{}", "/.".repeat(1500), pooler.write().display());
    let (mut unread, pipe) = io::pipe().unwrap();
    let mut process = Process::spawn_as_given(pgshoal([ini]).stdout(Stdio::null()).stderr(pipe), &log);
    process.wait_for_log(READY);
    let address = pooler.site().address();
    let mut admin = pgshoal_tests::Login::new("postgres", "pgbouncer").connect(&address);
    for round in ["round-1", "round-2"] {
        admin.run("reload");
        knock(pooler.site(), round);
        process.wait_for_log(round);
    }
    serve_a_crowd(&address);
    process.wait_for_log("stderr does not keep up");
    process.wait_for_log("syslog does not keep up");
    assert!(!process.log().contains("logfile does not keep up"));

    let copy = pooler.site().dir().join("stderr");
    let mut file = File::create(&copy).unwrap();
    let reader = thread::spawn(move || io::copy(&mut unread, &mut file).unwrap());
    process.wait_for_log("stderr takes lines again");
    process.signal(Signal::INT);
    assert!(process.wait_for_exit().success());
    reader.join().unwrap();
    let (all, got) = (process.log(), read(&copy));
    let counts = all
        .lines()
        .filter_map(|line| line.split_once("stderr takes lines again, and some were dropped lines="));
    let dropped: usize = counts.map(|(_, count)| count.parse::<usize>().unwrap()).sum();
    assert_eq!(got.lines().count() + dropped, all.lines().count());
}
