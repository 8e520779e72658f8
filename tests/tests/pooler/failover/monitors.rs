//! Whose login a monitor has, and where.

use pgshoal_tests::{Client, Login, Signal, wait_until};

use super::console_of;
use crate::console::{Row, show};
use crate::support::{INSERT, Rig, enqueue};

fn watched() -> Rig {
    Rig::start(|ini| ini.database("*", "target_session_attrs=primary").user("absent", "").user("app", ""))
}

#[test]
fn a_borrowed_login_that_is_refused_fails_only_its_own_clients() {
    let mut rig = watched();
    rig.observer.run("create role app login");
    // Both wait for the monitor, which has the first one's login.
    rig.postgres.freeze();
    let [mut absent, mut app] = ["absent", "app"].map(|user| {
        let mut client = Client::open(&rig.pooler.address());
        client.send(&Login::new(user, "postgres").startup_packet());
        crate::support::sockets::wait_until_received(&client);
        client
    });
    rig.postgres.thaw();
    assert_eq!(absent.read_reply().error().unwrap().message, "role \"absent\" does not exist");
    assert_eq!(app.read_reply().error(), None);
    assert_eq!(app.value("select current_user"), "app");
    rig.wait_for_backends("application_name = 'pgshoal monitor' and usename = 'app'", 1);
    let unknown = Login::new("app", "nowhere").try_connect(&rig.pooler.address());
    assert_eq!(unknown.unwrap_err().code, "3D000");

    rig.pooler.signal(Signal::INT);
    assert!(rig.pooler.wait_for_exit().success());
    rig.wait_for_backends("true", 0);
}

#[test]
fn a_physical_replication_client_is_served_although_its_database_does_not_exist() {
    let rig = watched();
    let login = Login::new("postgres", "replication").parameter("replication", "true");
    assert_eq!(login.connect(&rig.pooler.address()).run("IDENTIFY_SYSTEM").rows()[0][1], "1");
}

#[test]
fn an_entry_with_a_minimum_is_watched_with_no_client_and_one_host_is_sat_out() {
    let mut rig = Rig::start(|ini| {
        let ini = ini.database("postgres", "target_session_attrs=any user=postgres min_pool_size=1");
        ini.set("admin_users", "postgres").set("monitor_timeout", 100)
    });
    let mut console = console_of(&rig.pooler);
    let mut wait_for_health = |health: &str| {
        wait_until(health, || show(&mut console, "HOSTS").first().is_some_and(|row| row["health"] == health));
    };
    wait_for_health("up");
    let mut client = rig.connect();
    rig.postgres.stop();
    wait_for_health("unreachable");
    enqueue(&mut client, "select 1");
    rig.postgres.start_again();
    assert_eq!(client.read_reply().value(), "1");
}

#[test]
fn a_role_that_is_read_only_by_itself_is_not_taken_for_its_server() {
    let lifted =
        "dbname=postgres target_session_attrs=primary connect_query='set default_transaction_read_only=off'";
    let mut rig = Rig::start(|ini| {
        let ini = ini.database("postgres", "target_session_attrs=read-write monitor_user=timid");
        ini.database("lifted", lifted)
            .user("timid", "")
            .set("admin_users", "postgres")
            .set("monitor_timeout", 100)
    });
    rig.observer.run("create role timid login; alter role timid set default_transaction_read_only = on");
    rig.connect().run(INSERT);

    // What `connect_query` has set is kept when the pool leaves a server that was read-only.
    rig.postgres.alter_system("default_transaction_read_only", "on");
    let (mut client, mut console) = (rig.connect_as("postgres", "lifted"), console_of(&rig.pooler));
    let mut wait_for_role = |role: &str| {
        let is_it = |row: &Row| row["database"] == "lifted" && row["role"] == role;
        wait_until(role, || show(&mut console, "HOSTS").iter().any(is_it));
    };
    wait_for_role("read_only_primary");
    rig.postgres.stop();
    wait_for_role("unknown");
    rig.postgres.start_again();
    client.run(INSERT);
}
