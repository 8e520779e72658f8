//! Logins to the console's database. Who may stay there is decided afterwards.

use super::*;
use crate::config::{Idents, Process, Purpose, parse_hba};

const OWNER: Peer = Peer::Unix { uid: Some(70) };

fn config(auth_type: AuthType) -> Config {
    Config {
        auth_type,
        users: [(USER.into(), plain(PASSWORD))].into(),
        databases: [("*".into(), Database::default())].into(),
        process: Process { uid: Some(70), ..Process::default() },
        ..Config::default()
    }
}

fn knock(door: &mut Door, user: &str, database: &str) -> Step<ClientOutcome> {
    door.feed(&startup(&[("user", user), ("database", database)]))
}

fn inquiry(step: Step<ClientOutcome>) -> (String, Purpose) {
    let Ok(Some(ClientOutcome::Inquire(inquiry))) = step else { panic!("expected an inquiry: {step:?}") };
    (inquiry.route.database, inquiry.route.variant.purpose)
}

#[test]
fn only_the_owner_as_pgbouncer_needs_no_password_and_only_for_the_console() {
    use AuthType::{Cert, Hba, Ldap, Md5, Pam, Passthrough, Plain, ScramSha256, Trust};
    for auth_type in [Trust, Plain, Md5, ScramSha256, Cert, Hba, Ldap, Pam, Passthrough] {
        let gets_in = |config: Config, peer, user, database| {
            let mut door = Door::of(config);
            door.login = ClientLogin::new(peer, &door.auth);
            matches!(knock(&mut door, user, database), Ok(Some(ClientOutcome::Authenticated(_))))
        };
        assert!(gets_in(config(auth_type), OWNER, "pgbouncer", "pgbouncer"), "{auth_type:?}");
        for (peer, user, database) in [
            (OWNER, "pgbouncer", "shop"),
            (OWNER, "bob", "pgbouncer"),
            (Peer::Unix { uid: Some(0) }, "pgbouncer", "pgbouncer"),
            (PEER, "pgbouncer", "pgbouncer"),
        ] {
            assert!(!gets_in(config(auth_type), peer, user, database), "{auth_type:?} {peer:?} {user}");
        }
        let unknown = Config { process: Process::default(), ..config(auth_type) };
        assert!(!gets_in(unknown, Peer::Unix { uid: None }, "pgbouncer", "pgbouncer"));
    }
}

#[test]
fn the_consoles_users_are_looked_up_only_in_auth_dbname() {
    let config = Config { auth_user: "finder".into(), ..config(AuthType::Plain) };
    let mut door = Door::of(config.clone());
    assert!(knock(&mut door, "bob", "pgbouncer").unwrap().is_none());
    assert_refused(door.feed(&password_message(b"pencil")), "28P01", "password authentication failed");

    let mut door = Door::of(Config { auth_dbname: "people".into(), ..config });
    assert_eq!(inquiry(knock(&mut door, "bob", "pgbouncer")), ("people".into(), Purpose::Lookups));
}

#[test]
fn passthrough_asks_auth_file_and_then_the_server_of_auth_dbname() {
    let attempt = |auth_dbname: &str, user, password| {
        let (auth_dbname, client_tls_sslmode) = (auth_dbname.into(), crate::config::SslMode::Require);
        let mut door = Door::of(Config { auth_dbname, client_tls_sslmode, ..config(AuthType::Passthrough) });
        door.secure(None);
        knock(&mut door, user, "pgbouncer").unwrap();
        door.feed(&password_message(password))
    };
    for auth_dbname in ["", "people"] {
        assert_eq!(identity(attempt(auth_dbname, USER, b"pencil").unwrap().unwrap()).user, USER);
        assert_refused(attempt(auth_dbname, USER, b"pen"), "28P01", "failed");
    }
    assert_refused(attempt("", "bob", b"pencil"), "28P01", "failed");
    assert_eq!(inquiry(attempt("people", "bob", b"pencil")), ("people".into(), Purpose::Proof));
}

#[test]
fn a_line_for_replication_does_not_open_the_console() {
    let lines = b"host replication all all trust\nhost pgbouncer all all reject\n";
    let hba = parse_hba("hba", &mut |_| Ok(lines.to_vec()), &Idents::default()).unwrap();
    let config = Config { hba, ..config(AuthType::Hba) };
    let replicate = |database| {
        let packet = startup(&[("user", USER), ("database", database), ("replication", "true")]);
        Door::of(config.clone()).feed(&packet)
    };
    assert_eq!(identity(replicate("shop").unwrap().unwrap()).user, USER);
    assert_refused(replicate("pgbouncer"), "28000", "rejects connection");
}
