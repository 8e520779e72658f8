//! Listeners, socket files and the pidfile.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use pgshoal_tests::{Address, Client, Signal, Site, pgshoal_binary, wait_until};

use super::Line;
use crate::metrics::Endpoint;
use crate::support::{refusal_to_start, sockets, superuser};

fn at(last_byte: u8, port: u16) -> Address {
    Address::Tcp((Ipv4Addr::new(127, 0, 0, last_byte), port).into())
}

/// With enough clients to land on every listener.
#[track_caller]
fn assert_served(address: &Address) {
    (0..30).for_each(|_| superuser().connect(address).terminate());
}

#[track_caller]
fn wait_until_refused(address: &Address) {
    wait_until("nobody listens", || Client::try_open(address).is_err());
}

#[test]
fn every_listener_moves_and_changed_addresses_are_bound_and_closed() {
    let (endpoint, further, elsewhere) = (Endpoint::reserve(), Site::reserve(), Site::reserve());
    let mut line = Line::start(|ini| {
        endpoint
            .insert(ini)
            .entry("ports", &further.port().to_string(), "pool_mode=session")
            .set("log_connections", 0)
    });
    let (port, socket) = (line.pooler.port(), line.pooler.site().socket_path());
    let further_socket = Address::Unix(line.path(&format!(".s.PGSQL.{}", further.port())));
    let inode = fs::metadata(&socket).unwrap().ino();
    for (old, (workers, listeners)) in [(5, 5), (1, 5), (6, 6)].into_iter().enumerate() {
        line.upgrade(&[&format!("workers={workers}"), "unix_socket_mode=0700"]);
        line.assert_ends_well(old);
        line.wait_until_in_charge(old + 1);
        assert_eq!(sockets::listeners(port).len(), listeners);
        [at(1, port), further.address(), further_socket.clone()].iter().for_each(assert_served);
        endpoint.wait_for("pgshoal_lingering_processes", "", 0.);
        let file = fs::metadata(&socket).unwrap();
        assert_eq!((file.ino(), file.permissions().mode() & 0o777), (inode, 0o700));
    }

    // An address that has gone is served for as long as the old process has it open.
    let mut slow = line.connect_in_transaction();
    let metrics_addr = format!("metrics_addr=127.0.0.1:{}", elsewhere.port());
    line.upgrade(&["listen_addr=127.0.0.2", &metrics_addr]);
    [at(1, port), at(2, port)].iter().for_each(assert_served);
    slow.run("commit");
    line.assert_ends_well(3);
    wait_until_refused(&at(1, port));

    let metrics_addr = format!("metrics_addr=0.0.0.0:{}", elsewhere.port());
    line.upgrade(&["listen_addr=0.0.0.0", &metrics_addr]);
    line.assert_ends_well(4);
    wait_until("only the wildcard is left", || {
        sockets::listeners(port).iter().all(|at| at.local_ip.is_unspecified())
    });
    [at(1, port), at(2, port)].iter().for_each(assert_served);
    TcpStream::connect(("127.0.0.2", elsewhere.port())).unwrap();

    // To an abstract socket, which the next process finds by itself.
    let folder = format!("unix_socket_dir=@{}", elsewhere.dir().display());
    line.upgrade_by(line.command(&[&folder]).arg("--old-socket").arg(&socket));
    line.assert_ends_well(5);
    wait_until("the old file is removed", || !socket.exists());
    wait_until_refused(&at(2, port));
    line.upgrade(&[&folder]);
    line.assert_ends_well(6);
    superuser().connect(&Address::Unix(format!("\0{}/.s.PGSQL.{port}", elsewhere.dir().display()).into()));
    slow.run("select 1");
}

#[test]
fn with_nobody_to_take_over_from_it_starts_but_it_needs_a_socket() {
    let mut line = Line::start(|ini| ini);
    let refusal = line.fail_to_upgrade(&["unix_socket_dir="]);
    assert!(refusal.contains("unix_socket_dir is empty"), "{refusal}");
    let refusal = refusal_to_start(line.command(&[]).arg("--old-socket").arg(line.path("none")));
    assert!(refusal.contains("cannot take over from the process on"), "{refusal}");
    let refusal = refusal_to_start(Command::new(pgshoal_binary()).arg(line.path("pgbouncer.ini")));
    assert!(refusal.contains("which is running"), "{refusal}");

    // The first leaves its files behind, and the second does not.
    for (old, signal) in [Signal::KILL, Signal::INT].into_iter().enumerate() {
        line.process(old).signal(signal);
        line.process(old).wait_for_exit();
        line.upgrade(&[]);
        assert!(line.process(old + 1).log().contains("there is nothing to take over"));
        line.assert_serves();
    }
}

#[test]
fn a_daemon_returns_when_it_is_in_charge_though_a_transaction_stays_behind() {
    let mut line = Line::start(|ini| ini);
    let mut slow = line.connect_in_transaction();
    assert!(line.command(&[]).args(["-d", "-q"]).output().unwrap().status.success());
    let daemon: u32 = fs::read_to_string(line.path("pid")).unwrap().trim().parse().unwrap();
    // The next one takes over from it, so it is not left running.
    line.upgrade(&[]);
    assert!(line.process(1).log().contains(&format!("pid={daemon}")) && daemon != line.process(0).pid());
    slow.run("commit");
    line.assert_ends_well(0);
    line.wait_for_rows("LINGERING", <[_]>::is_empty);
}
