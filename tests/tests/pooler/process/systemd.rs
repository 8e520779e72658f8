//! The tests stand in for systemd.

use std::collections::BTreeSet;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::process::Command;
use std::{fs, thread};

use nix::sys::ptrace;
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use pgshoal_tests::{Address, Client, DEADLINE, Login, Process, Signal, Site, pgshoal_binary, wait_until};

use super::{READY, admin, pgshoal, read, write_ini};

struct Manager {
    socket: UnixDatagram,
    service: Process,
    site: Site,
}

impl Manager {
    fn start(variables: &[(&str, &str)]) -> Self {
        let site = Site::reserve();
        let path = site.dir().join("notify");
        let socket = UnixDatagram::bind(&path).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let mut command = pgshoal([write_ini(&site, "")]);
        command.env("NOTIFY_SOCKET", path).envs(variables.iter().copied());
        let manager = Self { socket, service: Process::spawn(&mut command, &site.dir().join("log")), site };
        assert_eq!(manager.next(), format!("READY=1\nMAINPID={}\nSTATUS=Serving", manager.service.pid()));
        manager
    }

    fn next(&self) -> String {
        self.receive().unwrap()
    }

    fn receive(&self) -> Option<String> {
        let mut buffer = [0; 4096];
        let length = self.socket.recv(&mut buffer).ok()?;
        Some(String::from_utf8(buffer[..length].to_vec()).unwrap())
    }

    fn unread(&self) -> Vec<String> {
        self.socket.set_nonblocking(true).unwrap();
        let unread = std::iter::from_fn(|| self.receive()).collect();
        self.socket.set_nonblocking(false).unwrap();
        unread
    }
}

#[test]
fn it_reports_readiness_each_reload_and_the_stop() {
    let mut manager = Manager::start(&[("WATCHDOG_USEC", "1000"), ("WATCHDOG_PID", "1")]);
    let _admin = admin(&manager.site);
    for (lines, status) in [("pool_mode = none", "Serving, and the last reload failed: "), ("", "Serving")] {
        write_ini(&manager.site, lines);
        let before = std::time::Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap());
        manager.service.signal(Signal::HUP);
        let reloading = manager.next();
        let time = reloading.strip_prefix("RELOADING=1\nMONOTONIC_USEC=").unwrap().lines().next().unwrap();
        assert!(time.parse::<u128>().unwrap() >= before.as_micros());
        let ready = manager.next();
        assert!(ready.starts_with(&format!("READY=1\nSTATUS={status}")), "{ready}");
        assert_eq!(ready.contains("pool_mode"), !lines.is_empty());
    }
    manager.service.signal(Signal::INT);
    assert!(manager.service.wait_for_exit().success());
    assert_eq!(manager.unread(), ["STOPPING=1\nSTATUS=Shutting down"]);
}

#[test]
fn the_watchdog_is_fed_only_while_every_worker_answers() {
    let manager = Manager::start(&[("WATCHDOG_USEC", "60000")]);
    (0..2).for_each(|_| assert_eq!(manager.next(), "WATCHDOG=1"));
    let threads = fs::read_dir(format!("/proc/{}/task", manager.service.pid())).unwrap();
    let mut threads = threads.map(|entry| entry.unwrap().path());
    let worker = threads.find(|thread| read(&thread.join("comm")) == "worker-1\n").unwrap();
    // Only a debugger can stop one thread. The worker runs on when the debugger's thread ends.
    let hold_the_worker = || {
        let id = Pid::from_raw(worker.file_name().unwrap().to_str().unwrap().parse().unwrap());
        let is_in_state = |state| read(&worker.join("stat")).contains(&format!(") {state} "));
        let system_call = || read(&worker.join("syscall")).split(' ').next().map(str::to_owned);
        ptrace::seize(id, ptrace::Options::empty()).unwrap();
        // Anywhere else it may have the node's lock, and then nobody is left to warn.
        wait_until("the worker is stopped where it sleeps", || {
            let Some(asleep_in) = system_call().filter(|_| is_in_state('S')) else { return false };
            ptrace::interrupt(id).unwrap();
            wait_until("the worker stops", || is_in_state('t'));
            system_call() == Some(asleep_in) || ptrace::cont(id, None).is_err()
        });
        manager.unread();
        manager.service.wait_for_log("watchdog is not fed");
        assert!(manager.unread().len() <= 1, "only the answers of one census can have been on their way");
    };
    thread::scope(|scope| drop(scope.spawn(hold_the_worker)));
    assert_eq!(manager.next(), "WATCHDOG=1");
}

/// A process that has gone into the background, and is killed with this.
struct Successor(rustix::process::Pid);

impl Drop for Successor {
    fn drop(&mut self) {
        _ = rustix::process::kill_process(self.0, Signal::KILL);
    }
}

#[test]
fn a_successor_is_the_main_process_before_the_old_one_exits_and_feeds_the_watchdog() {
    let mut manager = Manager::start(&[("WATCHDOG_USEC", "60000")]);
    let mut client = admin(&manager.site);
    let refusal = crate::support::refusal_to_start(pgshoal(["-R"]).arg(write_ini(&manager.site, "")));
    assert!(refusal.contains("must be its ExecReload"), "{refusal}");
    manager.service.wait_for_log("has left");
    // What ExecReload gets, which says nothing of the watchdog.
    let mut command = pgshoal(["-R", "-d"]);
    command.arg(write_ini(&manager.site, "")).env("NOTIFY_SOCKET", manager.site.dir().join("notify"));
    command.env("MAINPID", manager.service.pid().to_string());
    let mut reload = Process::spawn(&mut command, &manager.site.dir().join("journal"));
    let mut states = Vec::new();
    wait_until("the old process exits", || {
        let status = manager.service.exit_status();
        states.extend(manager.unread().into_iter().filter(|state| state != "WATCHDOG=1"));
        status.inspect(|status| assert!(status.success())).is_some()
    });
    let pid = states[0].strip_prefix("READY=1\nMAINPID=").and_then(|rest| rest.lines().next()).unwrap();
    let successor = Successor(rustix::process::Pid::from_raw(pid.parse().unwrap()).unwrap());
    assert_eq!(states.len(), 1, "the old process has not said that the service stops");
    assert!(reload.wait_for_exit().success());
    assert_eq!(manager.next(), "WATCHDOG=1");

    client.run("show version");
    rustix::process::kill_process(successor.0, Signal::INT).unwrap();
    while manager.next() != "STOPPING=1\nSTATUS=Shutting down" {}
    reload.wait_for_log("pgshoal has stopped");
    std::mem::forget(successor);

    let refusal = crate::support::refusal_to_start(&mut command);
    assert!(refusal.contains("cannot take over"), "a reload never starts a second process: {refusal}");
}

/// Starts pgshoal with these as descriptors 3 and 4.
fn activate(site: &Site, lines: &str, [first, second]: [OwnedFd; 2]) -> Process {
    let log = site.dir().join("log");
    let mut command = Command::new("sh");
    command.args(["-c", r#"LISTEN_PID=$$ LISTEN_FDS=2 exec "$@" 3<&0 4<&1 </dev/null >&2"#, "sh"]);
    command.arg(pgshoal_binary()).arg(write_ini(site, &format!("workers = 3\n{lines}")));
    Process::spawn_as_given(command.stdin(first).stdout(second).stderr(fs::File::create(&log).unwrap()), &log)
}

#[test]
fn sockets_from_systemd_replace_its_own_and_their_clients_are_dealt_to_every_worker() {
    let (site, sockets) = (Site::reserve(), Site::reserve());
    let tcp = TcpListener::bind(("127.0.0.1", sockets.port())).unwrap();
    let unix = UnixListener::bind(sockets.socket_path()).unwrap();
    let login = Login::new("admin", "pgbouncer");
    for _restart in 0..2 {
        let mut early = Client::open(&sockets.address());
        early.send(&login.startup_packet());
        let mut service =
            activate(&site, "", [tcp.try_clone().unwrap().into(), unix.try_clone().unwrap().into()]);
        assert_eq!(early.read_reply().status(), Some('I'));
        service.wait_for_log(READY);
        assert!(Client::try_open(&site.address()).is_err() && !site.socket_path().exists());

        let _others = [(); 2].map(|()| login.connect(&sockets.address()));
        wait_until("each worker watches one client", || loops_with_clients(&service, sockets.port()) == 3);
        login.connect(&Address::Unix(sockets.socket_path())).run("reload");
        let mut command = pgshoal(["-R", "--old-socket"]);
        command.arg(sockets.socket_path()).arg(write_ini(&site, ""));
        let log = site.dir().join(format!("after-{}", service.pid()));
        let successor = crate::upgrade::ready(Process::spawn(&mut command, &log));
        assert!(service.wait_for_exit().success() && !site.socket_path().exists());
        early.run("show version");
        login.connect(&sockets.address());
        service = successor;
        service.signal(Signal::INT);
        assert!(service.wait_for_exit().success() && sockets.socket_path().exists());
    }
}

#[test]
fn a_socket_from_systemd_is_known_by_its_port_and_a_port_without_one_is_reported() {
    let (site, tcp, unix) = (Site::reserve(), Site::reserve(), Site::reserve());
    let sockets = [
        TcpListener::bind(("127.0.0.1", tcp.port())).unwrap().into(),
        UnixListener::bind(unix.socket_path()).unwrap().into(),
    ];
    let service = activate(&site, &format!("[ports]\n{} =\n{} =\n1 =\n", tcp.port(), unix.port()), sockets);
    service.wait_for_log(READY);
    let log = service.log();
    assert!(log.contains("not listening on port 1:") && log.matches("not listening").count() == 1, "{log}");
}

/// The description of an epoll descriptor lists the inodes that it watches.
fn loops_with_clients(service: &Process, port: u16) -> usize {
    let table = fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let accepted = rows.filter(|row| row[1].ends_with(&format!(":{port:04X}")) && row[3] == "01");
    let inodes: Vec<_> = accepted.map(|row| format!(" ino:{:x} ", row[9].parse::<u64>().unwrap())).collect();
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", service.pid())).unwrap().flatten();
    let watched = descriptors.map(|entry| {
        let description = read(&entry.path());
        inodes.iter().filter(|inode| description.contains(*inode)).collect::<Vec<_>>()
    });
    watched.filter(|clients| !clients.is_empty()).collect::<BTreeSet<_>>().len()
}

#[test]
fn a_socket_that_does_not_listen_is_refused() {
    let site = Site::reserve();
    let sockets = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap().into());
    let mut service = activate(&site, "", sockets);
    assert_eq!(service.wait_for_exit().code(), Some(1));
    assert!(service.log().contains("expected ListenStream"), "{}", service.log());
}
