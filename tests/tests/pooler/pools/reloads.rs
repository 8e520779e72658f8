use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use pgshoal_tests::request::{parse, run_statement, sync};
use pgshoal_tests::{Login, Postgres};

use super::{edit, start};
use crate::support::{BACKEND_PID, INSERT, Rig, enqueue, expect_fatal};

#[test]
fn a_new_password_keeps_the_servers_and_is_used_for_the_next() {
    let postgres = Postgres::builder().hba("host all app all scram-sha-256").start();
    let mut rig = Rig::on(postgres, |pooler| {
        pooler.set("admin_users", "postgres").database("postgres", "user=app password=before pool_size=2")
    });
    rig.observer.run("create role app login password 'before'");
    let mut client = rig.connect();
    let backend = client.value(BACKEND_PID);
    edit(&rig, "before", "before");
    rig.observer.run("alter role app password 'after'");
    edit(&rig, "before", "after");
    assert_eq!(client.value(&format!("begin; {BACKEND_PID}")), backend);
    assert_ne!(rig.connect().value(BACKEND_PID), backend);
}

#[test]
fn a_client_follows_a_new_target_and_user_with_its_settings_and_statements() {
    let mut rig = start(|pooler| pooler.database("app", "dbname=postgres user=postgres"));
    rig.observer.run("create database next");
    let mut client =
        Login::new("alice", "app").parameter("timezone", "Europe/Rome").connect(&rig.pooler.address());
    let place = "select concat_ws(' ', user, current_database(), current_setting('timezone'))";
    client.send(&[parse("place", place), sync()].concat());
    client.read_reply();
    client.run("begin");
    edit(&rig, "dbname=postgres user=postgres", "dbname=next user=bob");
    assert_eq!(client.value(&format!("{place}; commit")), "postgres postgres Europe/Rome");
    client.send(&[run_statement("place", &[]), sync()].concat());
    assert_eq!(client.read_reply().value(), "bob next Europe/Rome");
    assert_eq!(rig.connect_as("alice", "app").parameters()["is_superuser"], "off");
    rig.wait_for_backends("usename = 'postgres'", 0);
}

#[test]
fn a_limit_is_raised_for_a_waiter_and_lowered_without_ending_a_transaction() {
    let mut rig = start(|pooler| pooler.set("default_pool_size", 5).set("max_db_connections", 1));
    let (mut first, mut second) = (rig.connect_in_transaction(), rig.connect());
    enqueue(&mut second, "begin");
    edit(&rig, "max_db_connections = 1", "max_db_connections = 2");
    assert_eq!(second.read_reply().status(), Some('T'));
    edit(&rig, "max_db_connections = 2", "max_db_connections = 1");
    [&mut first, &mut second].into_iter().for_each(|client| _ = client.run(&format!("{INSERT}; commit")));
    rig.wait_for_backends("true", 1);
    assert_eq!(rig.items(), 2);
}

#[test]
fn a_removed_database_lets_its_transactions_end() {
    let mut rig = start(|pooler| pooler.without("databases", "*").database("app", "dbname=postgres"));
    let [mut busy, mut idle] = [(); 2].map(|()| rig.connect_as("alice", "app"));
    busy.run("begin");
    edit(&rig, "app = ", "other = ");
    expect_fatal(&mut idle, "57P01");
    assert_eq!(Login::new("alice", "app").try_connect(&rig.pooler.address()).unwrap_err().code, "3D000");
    busy.run(&format!("{INSERT}; commit"));
    expect_fatal(&mut busy, "57P01");
    rig.wait_for_backends("true", 0);
    assert_eq!(rig.items(), 1);
}

#[test]
fn no_login_or_query_fails_while_the_target_keeps_changing() {
    let rig = start(|pooler| pooler.database("postgres", "pool_size=2 timezone=Etc/GMT0"));
    let is_done = AtomicBool::new(false);
    let work = || {
        while !is_done.load(Ordering::Relaxed) {
            let mut client = rig.connect();
            ["begin", "select 1", "commit"].into_iter().for_each(|sql| _ = client.run(sql));
        }
    };
    thread::scope(|scope| {
        (0..3).for_each(|_| _ = scope.spawn(work));
        let changes = scope.spawn(|| {
            for (old, new) in [("Etc/GMT0", "Asia/Tokyo"), ("Asia/Tokyo", "Etc/GMT0")].repeat(5) {
                edit(&rig, old, new);
                assert_eq!(rig.connect().value("show timezone"), new);
            }
        });
        let outcome = changes.join();
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}
