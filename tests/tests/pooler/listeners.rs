//! Sockets on both sides, and how the workers share them.

use std::collections::BTreeSet;
use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::process::Command;

use pgshoal_tests::{Address, Client, Pooler, Signal, pgshoal_binary, wait_until};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use socket2::{Domain, Socket, Type};

use crate::support::{Rig, refusal_to_start, sockets, superuser};

const SERVER_ADDRESS: &str = "select host(inet_server_addr())";

#[test]
fn unix_sockets_work_on_both_sides() {
    let postgres = pgshoal_tests::Postgres::start();
    let server = format!("host={} port={}", postgres.site().dir().display(), postgres.port());
    let mut rig = Rig::on(postgres, |pooler| {
        pooler.entry("databases", "*", &server).without("pgbouncer", "listen_addr")
    });
    assert!(sockets::listeners(rig.pooler.port()).is_empty(), "no listen_addr, no TCP");
    let mut client = superuser().connect(&rig.pooler.unix_address());
    assert_eq!(client.value(SERVER_ADDRESS), "NULL");
    rig.block(&mut client);
    client.cancel();
    assert_eq!(client.read_reply().error_code(), "57014");
}

#[test]
fn ipv6_works_on_both_sides() {
    if let Err(error) = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)) {
        // Many containers have none, and no set-up can give it to them.
        return eprintln!("not tested: this machine has no IPv6 loopback ({error})");
    }
    let postgres = pgshoal_tests::Postgres::start();
    let server = format!("host=::1 port={}", postgres.port());
    let rig = Rig::on(postgres, |pooler| {
        pooler.entry("databases", "*", &server).set("listen_addr", "127.0.0.1, ::1")
    });
    let ipv6 = Address::Tcp((Ipv6Addr::LOCALHOST, rig.pooler.port()).into());
    for address in [ipv6, rig.pooler.address()] {
        assert_eq!(superuser().connect(&address).value(SERVER_ADDRESS), "::1");
    }
}

#[test]
fn a_host_name_leads_to_whichever_of_its_addresses_listens() {
    let postgres = pgshoal_tests::Postgres::builder().set("listen_addresses", "127.0.0.1").start();
    let server = format!("host=localhost port={}", postgres.port());
    let rig =
        Rig::on(postgres, |pooler| pooler.entry("databases", "*", &server).set("listen_addr", "localhost"));
    assert_eq!(rig.connect().value(SERVER_ADDRESS), "127.0.0.1");
}

#[test]
fn each_worker_has_a_listener_and_by_default_each_core_a_worker() {
    let mut rig = Rig::start(|pooler| pooler.set("workers", 3));
    wait_until("three listeners", || sockets::listeners(rig.pooler.port()).len() == 3);
    rig.reconfigure(|pooler| pooler.without("pgbouncer", "workers"));
    let cores = std::thread::available_parallelism().unwrap().get();
    wait_until("a listener per core", || sockets::listeners(rig.pooler.port()).len() == cores);
}

#[test]
fn unix_clients_are_spread_over_the_workers() {
    let rig = Rig::pool_of_one();
    let _clients: Vec<Client> = (0..16).map(|_| superuser().connect(&rig.pooler.unix_address())).collect();
    let path = rig.pooler.site().socket_path();
    wait_until("four event loops watch clients", || {
        let table = fs::read_to_string("/proc/net/unix").unwrap();
        let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let accepted = rows.filter(|row| row.get(7).copied() == path.to_str() && row[5] == "03");
        let inodes: Vec<String> =
            accepted.map(|row| format!(" ino:{:x} ", row[6].parse::<u64>().unwrap())).collect();
        // The description of an epoll descriptor lists the inodes that it watches.
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", rig.pooler.pid())).unwrap();
        let watched = descriptors.flatten().map(|entry| {
            let description = fs::read_to_string(entry.path()).unwrap_or_default();
            inodes.iter().filter(|inode| description.contains(*inode)).collect::<Vec<_>>()
        });
        watched.filter(|clients| !clients.is_empty()).collect::<BTreeSet<_>>().len() == 4
    });
}

#[test]
fn a_second_process_shares_the_port_only_with_so_reuseport() {
    let mut rig = Rig::pool_of_one();
    let second =
        |rig: &Rig| Pooler::builder(&rig.postgres).set("listen_port", rig.pooler.port()).set("workers", 4);
    let intruder = second(&rig);
    let refusal = refusal_to_start(Command::new(pgshoal_binary()).arg(intruder.write()));
    assert!(refusal.contains(&rig.pooler.port().to_string()) && refusal.contains("in use"), "{refusal}");
    rig.assert_serves();

    rig.reconfigure(|pooler| pooler.set("so_reuseport", 1));
    let _partner = second(&rig).set("so_reuseport", 1).start();
    wait_until("both listen", || sockets::listeners(rig.pooler.port()).len() == 8);
}

#[test]
fn a_unix_socket_is_taken_over_from_a_dead_process_but_not_from_a_live_one() {
    let mut rig = Rig::start(|pooler| pooler.without("pgbouncer", "listen_addr"));
    let config = rig.pooler.site().dir().join("pgbouncer.ini");
    refusal_to_start(Command::new(pgshoal_binary()).arg(&config));
    superuser().connect(&rig.pooler.unix_address()).run("select 1");

    rig.pooler.signal(Signal::KILL);
    rig.pooler.wait_for_exit();
    let _successor =
        Pooler::from_command(pgshoal_tests::Site::reserve(), Command::new(pgshoal_binary()).arg(&config));
    superuser().connect(&rig.pooler.unix_address()).run("select 1");
}

#[test]
fn listen_backlog_bounds_the_connections_not_yet_accepted() {
    let mut rig =
        Rig::start(|pooler| pooler.set("workers", 1).set("listen_backlog", 5).set("tcp_defer_accept", 0));
    rig.pooler.signal(Signal::STOP);
    let tasks = format!("/proc/{}/task", rig.pooler.pid());
    wait_until("the pooler stops", || {
        let mut tasks = fs::read_dir(&tasks).unwrap().flatten();
        tasks.all(|task| fs::read_to_string(task.path().join("stat")).is_ok_and(|stat| stat.contains(") T ")))
    });
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, rig.pooler.port())).into();
    let _pending = [(); 20].map(|()| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None).unwrap();
        let _in_progress = socket.connect(&address);
        socket
    });
    let queued = || sockets::listeners(rig.pooler.port()).first().map_or(0, |listener| listener.unread);
    wait_until("the queue fills", || queued() >= 5);
    assert!(queued() <= 6, "Linux admits one more than the backlog");
}

/// Starts the rig's pooler again through a shell, in which `"$@"` is its command.
fn restart_with(rig: &mut Rig, script: &str) -> Pooler {
    rig.pooler.signal(Signal::KILL);
    rig.pooler.wait_for_exit();
    let mut command = Command::new("sh");
    command
        .args(["-c", script, "sh"])
        .arg(pgshoal_binary())
        .arg(rig.pooler.site().dir().join("pgbouncer.ini"));
    Pooler::from_command(pgshoal_tests::Site::reserve(), &mut command)
}

#[test]
fn the_soft_limit_on_descriptors_is_raised() {
    let mut rig = Rig::pool_of_one();
    let _limited = restart_with(&mut rig, r#"ulimit -S -n 64 && exec "$@""#);
    rig.connect_many(100).iter_mut().for_each(|client| assert_eq!(client.value("select 1"), "1"));
}

#[test]
fn clients_cannot_take_the_descriptors_that_servers_need() {
    let mut rig =
        Rig::start(|pooler| pooler.set("server_lifetime", 0).set("workers", 1).set("tcp_defer_accept", 0));
    let limited = restart_with(&mut rig, r#"ulimit -n 80 && exec "$@""#);
    assert!(limited.log().contains("too low for max_client_conn"));
    let mut established = rig.connect();
    let mut crowd: Vec<Client> = (0..100).map(|_| Client::open(&rig.pooler.address())).collect();
    let refusal = crowd[99].read().unwrap().diagnostic();
    assert_eq!((&*refusal.code, refusal.message.contains("file descriptors")), ("53300", true));
    (0..3).for_each(|_| assert_eq!(established.value("select 1"), "1"));
}

#[test]
fn a_log_that_nobody_reads_stops_neither_clients_nor_signals() {
    let mut rig = Rig::pool_of_one();
    let fifo = rig.pooler.site().dir().join("log.fifo").display().to_string();
    // The pooler holds the pipe open for reading too, and its one reader leaves after the first lines.
    let script = format!(r#"mkfifo '{fifo}'; sed '/is ready/q' <'{fifo}' & exec "$@" 2<>'{fifo}'"#);
    let mut blocked = restart_with(&mut rig, &script);
    // A pipe takes 64 KiB, and each of these logs over 200 bytes.
    (0..600).for_each(|_| assert_eq!(rig.connect().value("select 1"), "1"));
    blocked.signal(Signal::TERM);
    assert!(blocked.wait_for_exit().success());
}

#[test]
fn running_out_of_descriptors_only_delays_new_clients() {
    let rig = Rig::start(|pooler| pooler.set("workers", 1).set("tcp_defer_accept", 0));
    let mut established = rig.connect();
    let open = || fs::read_dir(format!("/proc/{}/fd", rig.pooler.pid())).unwrap().count() as u64;
    let limit = open() + 10;
    let pid = Pid::from_raw(rig.pooler.pid() as i32);
    prlimit(pid, Resource::Nofile, Rlimit { current: Some(limit), maximum: Some(limit) }).unwrap();

    let crowd: Vec<Client> = (0..30).map(|_| Client::open(&rig.pooler.address())).collect();
    let mut last = Client::open(&rig.pooler.address());
    last.send(&superuser().startup_packet());
    wait_until("the descriptors run out", || open() >= limit);
    assert_eq!(established.value("select 1"), "1");
    drop(crowd);
    assert_eq!(last.read_reply().status(), Some('I'));
    assert!(rig.pooler.log().lines().count() < 200, "it spins");
}

#[test]
fn a_successor_starts_beside_a_draining_process_and_keeps_its_socket_file() {
    let mut rig = Rig::pool_of_one();
    let mut last_client = rig.connect();
    rig.pooler.signal(Signal::TERM);
    wait_until("the port is free", || Client::try_open(&rig.pooler.address()).is_err());
    let start = || Command::new(pgshoal_binary());
    let config = rig.pooler.site().dir().join("pgbouncer.ini");
    let _successor = Pooler::from_command(pgshoal_tests::Site::reserve(), start().arg(&config));
    assert_eq!(last_client.value("select 1"), "1");
    // The offer was the draining process's alone.
    assert!(refusal_to_start(start().args(["--set", "listen_addr="]).arg(&config)).contains("in use"));

    last_client.terminate();
    assert!(rig.pooler.wait_for_exit().success());
    for address in [rig.pooler.address(), rig.pooler.unix_address()] {
        superuser().connect(&address).run("select 1");
    }
}

#[test]
fn the_reserve_of_descriptors_follows_the_pool_size() {
    let mut rig = Rig::start(|pooler| pooler.set("max_client_conn", 1000).set("admin_users", "postgres"));
    let limited = restart_with(&mut rig, r#"ulimit -n 200 && exec "$@""#);
    let mut admin = rig.connect_as("postgres", "pgbouncer");
    let open = || fs::read_dir(format!("/proc/{}/fd", limited.pid())).unwrap().count();
    let _crowd = rig.connect_many(170 - open());
    admin.run("set default_pool_size = 25");
    for address in [rig.pooler.address(), rig.pooler.unix_address()] {
        let mut client = Client::open(&address);
        // It may have been turned away already.
        let _ = client.socket().send(&superuser().startup_packet());
        let refusal = client.read().unwrap().diagnostic();
        assert_eq!((&*refusal.code, refusal.message.contains("file descriptors")), ("53300", true));
    }
    admin.run("set default_pool_size = 1");
    rig.assert_serves();
}
