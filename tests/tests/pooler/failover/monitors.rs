//! Whose login a monitor has, and where.

use pgshoal_tests::{Client, Login, Signal};

use crate::support::Rig;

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
