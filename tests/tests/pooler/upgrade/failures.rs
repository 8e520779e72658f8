//! The old process carries on.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use pgshoal_core::Claim;
use pgshoal_core::config::Config;
use pgshoal_tests::{Certificate, Client, Signal, Site, pgshoal_binary, request, wait_until};
use rustix::process::{Pid, Resource, Rlimit, geteuid, getrlimit, prlimit};

use super::Line;
use crate::support::{INSERT, refusal_to_start, sockets, superuser};

const NOBODY: u32 = 65_534;

fn limit_descriptors(line: &mut Line, index: usize, current: Option<u64>, maximum: Option<u64>) {
    let pid = Pid::from_raw(line.process(index).pid() as i32);
    prlimit(pid, Resource::Nofile, Rlimit { current, maximum }).unwrap();
}

#[test]
fn a_successor_that_cannot_start_leaves_the_old_process_untouched() {
    let certificate = Certificate::authority("localhost");
    let mut line = Line::start(|ini| ini.client_tls("allow", &certificate));
    let mut clients = line.connect_many(30);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut assert_untouched = |line: &mut Line, refusal: String, reason: &str| {
        assert!(refusal.contains(reason), "{refusal}");
        line.wait_until_in_charge(0);
        clients[0].run("select 1");
        line.assert_serves();
        line.console().run("show version");
        assert_eq!(sockets::listeners(line.pooler.port()).len(), 2);
        assert_eq!(
            fs::metadata(line.pooler.site().socket_path()).unwrap().permissions().mode() & 0o777,
            0o777
        );
    };
    for (setting, reason) in [
        ("pool_mode=none", "pool_mode"),
        ("client_tls_key_file=/nonexistent", "/nonexistent"),
        ("pidfile=/nonexistent/pid", "cannot write pidfile"),
        (&format!("metrics_addr={}", taken.local_addr().unwrap()), "cannot listen on metrics_addr"),
    ] {
        let refusal = line.fail_to_upgrade(&[setting, "workers=4", "unix_socket_mode=0700"]);
        assert_untouched(&mut line, refusal, reason);
    }

    let mut confined = Command::new("sh");
    confined.args(["-c", r#"ulimit -n 60 && exec "$@""#, "sh"]).arg(pgshoal_binary());
    let refusal = refusal_to_start(confined.args(line.command(&[]).get_args()));
    assert_untouched(&mut line, refusal, "file descriptors, and the limit here is 60");

    let claim = Claim::new(&Config::default(), 1).request();
    let mut from_the_future = Client::open(&line.pooler.unix_address());
    from_the_future.send(&[&claim[..8], &[0xff; 4], &claim[12..]].concat());
    let refusal = from_the_future.read_to_end().error().unwrap().message;
    assert_untouched(&mut line, refusal, "version");

    let mut over_tcp = Client::open(&line.pooler.address());
    over_tcp.send(&claim);
    assert_eq!(over_tcp.read_to_end().tags(), "E");

    // It hangs after the offer, and keeps only other successors out.
    let mut hanging = Client::open(&line.pooler.unix_address());
    hanging.send(&claim);
    hanging.read().unwrap();
    let refusal = line.fail_to_upgrade(&[]);
    assert_untouched(&mut line, refusal, "cannot take over");
    hanging.socket().shutdown(std::net::Shutdown::Write).unwrap();
    hanging.read_to_end();

    limit_descriptors(&mut line, 0, Some(120), Some(120));
    let refusal = line.fail_to_upgrade(&[]);
    assert_untouched(&mut line, refusal, "more file descriptors to relay");
    clients.truncate(1);
    line.wait_for_rows("CLIENTS", |rows| rows.len() == 2);
    line.upgrade(&[]);
    line.assert_ends_well(0);
    clients[0].run("select 1");
}

#[test]
fn a_process_that_knows_no_hand_over_is_named_in_its_own_words() {
    let site = Site::reserve();
    let old = UnixListener::bind(site.socket_path()).unwrap();
    let answer = thread::spawn(move || {
        let (mut socket, _) = old.accept().unwrap();
        socket.read_exact(&mut [0; 8]).unwrap();
        socket
            .write_all(&request::message(b'E', b"SFATAL\0C0A000\0Munsupported frontend protocol\0\0"))
            .unwrap();
    });
    let mut command = Command::new(pgshoal_binary());
    command.args(["-R", "--set=listen_addr=", "--old-socket"]).arg(site.socket_path());
    let refusal = refusal_to_start(command.arg(format!("--set=unix_socket_dir={}", site.dir().display())));
    assert!(
        refusal.contains("cannot take over") && refusal.contains("unsupported frontend protocol"),
        "{refusal}"
    );
    answer.join().unwrap();
}

#[test]
fn if_the_successor_dies_half_way_the_old_process_accepts_again_with_all_that_it_still_holds() {
    let mut line = Line::start(|ini| ini);
    let (mut slow, mut moved) = (line.connect_in_transaction(), line.connect());
    slow.run(INSERT);
    line.upgrade(&["workers=1"]);
    line.wait_for_rows("LINGERING", |rows| rows.len() == 1 && rows[0]["clients"] == "1");

    // These wait in the queues of the listeners.
    line.process(1).signal(Signal::STOP);
    let tasks = format!("/proc/{}/task", line.process(1).pid());
    wait_until("it has stopped", || {
        let mut states =
            fs::read_dir(&tasks).unwrap().flatten().map(|task| fs::read_to_string(task.path().join("stat")));
        states.all(|state| state.is_ok_and(|state| state.contains(") T ")))
    });
    let addresses = [line.pooler.address(), line.pooler.unix_address()];
    let mut queued: Vec<_> = addresses.iter().cycle().take(20).map(Client::open).collect();
    queued.iter_mut().for_each(|client| client.send(&superuser().startup_packet()));
    slow.run(INSERT);
    line.process(1).signal(Signal::KILL);
    queued.iter_mut().for_each(|client| assert_eq!(client.read_reply().status(), Some('I')));
    line.wait_until_in_charge(0);
    assert_eq!(moved.read(), None);
    line.assert_serves();

    line.upgrade(&[]);
    // Now the old one dies, and what it held is free again.
    line.wait_for_rows("LINGERING", |rows| rows.len() == 1 && rows[0]["clients"] == "1");
    slow.run("commit and chain");
    line.process(0).signal(Signal::KILL);
    line.wait_for_rows("LINGERING", <[_]>::is_empty);
    queued[..4].iter_mut().for_each(|client| drop(client.run("begin")));
    assert_eq!(line.items(), 2);
}

#[test]
fn a_connection_waits_on_the_link_until_the_successor_has_a_descriptor_for_it() {
    let mut line = Line::start(|ini| ini);
    let mut slow = line.connect_in_transaction();
    line.upgrade(&[]);
    let most = getrlimit(Resource::Nofile).maximum;
    limit_descriptors(&mut line, 1, Some(3), most);
    slow.run("commit");
    line.process(1).wait_for_log("out of file descriptors, so the hand-over waits");
    limit_descriptors(&mut line, 1, most, most);
    slow.run("select 1");
    line.assert_ends_well(0);
}

/// It takes root to be another user.
#[test]
fn neither_side_deals_with_another_user() {
    if !geteuid().is_root() {
        return;
    }
    let mut line = Line::start(|ini| ini);
    let mut client = line.connect();
    // The build's folder may be closed to that user.
    let program = line.path("pgshoal");
    Command::new("cp").arg(pgshoal_binary()).arg(&program).status().unwrap();
    chown(line.pooler.site().dir(), Some(NOBODY), None).unwrap();
    let mut as_nobody = Command::new(&program);
    as_nobody.args(line.command(&[]).get_args()).uid(NOBODY).gid(NOBODY);
    let refusal = refusal_to_start(&mut as_nobody);
    assert!(refusal.contains("cannot take over") && refusal.contains("user"), "{refusal}");
    client.run("select 1");

    line.process(0).signal(Signal::QUIT);
    line.assert_ends_well(0);
    line.upgrade_by(&mut as_nobody);
    let mut client = line.connect();
    let refusal = line.fail_to_upgrade(&[]);
    assert!(refusal.contains("belongs to another user, with uid 65534"), "{refusal}");
    line.upgrade(&["user=65534"]);
    line.assert_ends_well(1);
    client.run("select 1");
}
