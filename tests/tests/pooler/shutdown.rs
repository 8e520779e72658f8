//! The three ways to stop.

use std::fs;

use pgshoal_tests::{Client, Login, Signal, wait_until};

use crate::support::{INSERT, Rig, assert_fatal, enqueue, expect_fatal, superuser};

fn rig_with_pidfile() -> Rig {
    let rig = Rig::start(|pooler| {
        let path = pooler.site().dir().join("pgshoal.pid");
        pooler.set("pidfile", path.display()).set("admin_users", "postgres")
    });
    let pidfile = fs::read_to_string(rig.pooler.site().dir().join("pgshoal.pid")).unwrap();
    assert_eq!(pidfile.trim(), rig.pooler.pid().to_string());
    assert!(rig.pooler.site().socket_path().exists());
    rig
}

#[track_caller]
fn signal_and_wait_for_the_port_to_close(rig: &mut Rig, signal: Signal) {
    rig.pooler.signal(signal);
    wait_until("the port closes", || Client::try_open(&rig.pooler.address()).is_err());
}

#[track_caller]
fn assert_clean_exit(rig: &mut Rig) {
    assert_eq!(rig.pooler.wait_for_exit().code(), Some(0));
    assert!(!rig.pooler.site().dir().join("pgshoal.pid").exists());
    let mut names = fs::read_dir(rig.pooler.site().dir()).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.find(|name| name.to_string_lossy().starts_with(".s.PGSQL")), None);
    rig.wait_for_backends("true", 0);
}

#[test]
fn with_no_clients_every_signal_stops_it() {
    for signal in [Signal::TERM, Signal::INT, Signal::QUIT] {
        let mut rig = rig_with_pidfile();
        rig.assert_serves();
        rig.pooler.signal(signal);
        assert_clean_exit(&mut rig);
    }
}

#[test]
fn sigterm_serves_its_clients_until_they_leave() {
    let mut rig = rig_with_pidfile();
    let mut clients = rig.connect_many(8);
    signal_and_wait_for_the_port_to_close(&mut rig, Signal::TERM);
    while let Some(leaving) = clients.pop() {
        leaving.terminate();
        clients.iter_mut().for_each(|client| assert_eq!(client.value("select 1"), "1"));
    }
    assert_clean_exit(&mut rig);
}

#[test]
fn sigint_lets_transactions_finish_and_closes_everyone_else() {
    let mut rig = rig_with_pidfile();
    let (mut holder, mut idle, mut queued) = (rig.connect_in_transaction(), rig.connect(), rig.connect());
    enqueue(&mut queued, INSERT);
    signal_and_wait_for_the_port_to_close(&mut rig, Signal::INT);
    expect_fatal(&mut idle, "57P01");
    expect_fatal(&mut queued, "57P01");
    holder.run(INSERT);
    holder.run("commit");
    expect_fatal(&mut holder, "57P01");
    assert_clean_exit(&mut rig);
    assert_eq!(rig.items(), 1);
}

#[test]
fn sigquit_or_a_second_signal_stops_it_at_once() {
    let cases = [(None, Signal::QUIT), (Some(Signal::TERM), Signal::TERM), (Some(Signal::INT), Signal::INT)];
    for (first, last) in cases {
        let mut rig = rig_with_pidfile();
        let mut holder = rig.connect_in_transaction();
        holder.run(INSERT);
        if let Some(first) = first {
            signal_and_wait_for_the_port_to_close(&mut rig, first);
        }
        rig.pooler.signal(last);
        assert_eq!(holder.read_to_end().status(), None);
        assert_clean_exit(&mut rig);
        assert_eq!(rig.items(), 0);
    }
}

#[test]
fn during_a_drain_the_unix_socket_takes_cancels_and_admins_and_nobody_else() {
    let mut rig = rig_with_pidfile();
    let mut client = rig.connect();
    rig.block(&mut client);
    signal_and_wait_for_the_port_to_close(&mut rig, Signal::TERM);
    let socket = rig.pooler.unix_address();
    assert_fatal(&superuser().attempt(&socket).1, "57P03");
    client.key().cancel(&socket);
    assert_eq!(client.read_reply().error_code(), "57014");
    let mut admin = Login::new("postgres", "pgbouncer").connect(&socket);
    admin.send(&pgshoal_tests::request::query("shutdown"));
    assert_clean_exit(&mut rig);
}
