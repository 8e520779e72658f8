//! Access decided by `auth_hba_file` and `auth_ident_file`.

use std::process::Command;

use pgshoal_tests::{Address, Certificate, Login, Pooler, Postgres, Psql, pgshoal_binary};

use crate::support::{Rig, assert_fatal, refusal_to_start};

const PASSWORD: &str = "sesame";

fn login(user: &str) -> Login {
    Login::new(user, "postgres").password(PASSWORD)
}

/// The server trusts everyone, so that only the pooler refuses.
fn server_with(users: &[&str]) -> Postgres {
    let postgres = Postgres::start();
    let mut superuser = postgres.connect();
    for user in users {
        superuser.run(&format!("create role \"{user}\" login"));
    }
    postgres
}

/// Who the session is, or the code and message of the refusal.
fn outcome(login: &Login, address: &Address) -> String {
    match login.try_connect(address) {
        Ok(mut client) => client.value("select session_user"),
        Err(error) => format!("{} {}", error.code, error.message),
    }
}

#[test]
fn the_clients_address_chooses_the_method() {
    let hba = "host all all 127.0.0.2/32 trust
               host all all 127.0.0.3/32 password
               host all all 127.0.0.4/32 md5
               host all all 127.0.0.0 255.255.255.0 scram-sha-256";
    let rig = Rig::on(server_with(&["alice"]), |pooler| pooler.hba(hba).user("alice", PASSWORD));
    for (source, request) in [("127.0.0.2", 0), ("127.0.0.3", 3), ("127.0.0.4", 5), ("127.0.0.5", 10)] {
        let address = rig.pooler.site().address_from(source);
        let (mut client, reply) = login("alice").attempt(&address);
        assert_eq!((reply.0[0].body[3], client.value("select session_user")), (request, "alice".into()));
        let intruder = if request == 0 { login("stranger") } else { login("alice").password("wrong") };
        assert_fatal(&intruder.attempt(&address).1, if request == 0 { "28000" } else { "28P01" });
    }
}

#[test]
fn refusals_are_worded_as_postgres_words_them_and_the_log_names_the_line() {
    let hba = "host all postgres 127.0.0.1/32 trust\nhost postgres alice 127.0.0.2/32 reject\n\
               host sameuser all 127.0.0.2/32 trust\nlocal all alice reject";
    let postgres = server_with(&["alice"]);
    let mut rig = Rig::on(postgres, |pooler| pooler.hba(hba).user("alice", ""));
    rig.postgres.site().write("data/pg_hba.conf", hba);
    rig.postgres.restart();
    let [direct, pooled] = [rig.postgres.site(), rig.pooler.site()].map(|site| {
        let sources = ["127.0.0.2", "127.0.0.3"].map(|source| site.address_from(source));
        let addresses = sources.into_iter().chain([Address::Unix(site.socket_path())]);
        addresses
            .flat_map(|to| ["alice", "postgres"].map(|user| outcome(&login(user), &to)))
            .collect::<Vec<_>>()
    });
    assert!(direct[0].contains("rejects") && direct[1] == "postgres" && direct[2].contains("no pg_hba.conf"));
    assert_eq!(pooled, direct);
    rig.pooler.wait_for_log("auth_hba_file:2");
}

#[test]
fn only_a_replication_line_admits_physical_replication() {
    let hba = "host replication all 127.0.0.2/32 trust\nhost all all 127.0.0.3/32 trust";
    let rig = Rig::start(|pooler| pooler.hba(hba));
    for (replication, expected) in
        [("true", [true, false]), ("database", [false, true]), ("no", [false, true])]
    {
        let login = login("postgres").parameter("replication", replication);
        let admitted = ["127.0.0.2", "127.0.0.3"].map(|source| {
            let result = login.try_connect(&rig.pooler.site().address_from(source));
            result
                .inspect_err(|error| assert!(error.message.starts_with("no pg_hba.conf"), "{error:?}"))
                .is_ok()
        });
        assert_eq!(admitted, expected, "replication={replication}");
    }
}

#[test]
fn peer_admits_the_system_user_or_whom_the_map_names_as_postgres_does() {
    let me = String::from_utf8(Command::new("id").arg("-un").output().unwrap().stdout).unwrap();
    let me = me.trim_end();
    let (derived, unmapped) = (format!("app_{me}"), format!("{me}_"));
    let users = [&unmapped, "listed", &derived, "theirs"];
    let hba = "local template1 all peer\nlocal all all peer map=staff";
    let ident = format!("staff {me} listed\nstaff /^(.*)$ app_\\1\nstaff not-{me} theirs\nother {me} theirs");

    let mut postgres = server_with(&users);
    // It is there already if the tests run as `postgres`.
    postgres.connect().query(&format!("create role \"{me}\" login"));
    postgres.site().write("data/pg_hba.conf", &format!("{hba}\nhost all all all trust"));
    postgres.site().write("data/pg_ident.conf", &ident);
    postgres.restart();
    let pooler = Pooler::builder(&postgres).hba(hba).file("auth_ident_file", &ident).user(me, "");
    let pooler = users.iter().fold(pooler, |pooler, user| pooler.user(user, "")).start();

    let everyone = [&[me][..], &users].concat();
    for (database, expected) in [("template1", vec![me]), ("postgres", vec!["listed", &derived])] {
        let [direct, pooled] = [postgres.site(), pooler.site()].map(|site| {
            let address = Address::Unix(site.socket_path());
            everyone.iter().map(|user| outcome(&Login::new(user, database), &address)).collect::<Vec<_>>()
        });
        assert_eq!(
            direct.iter().filter(|outcome| !outcome.starts_with("28000")).collect::<Vec<_>>(),
            expected
        );
        assert_eq!(pooled, direct);
    }
}

#[test]
fn tls_lines_and_certificates_decide_as_in_postgres() {
    let hba = "hostnossl all postgres all trust
               hostssl all alice all cert
               hostssl all bob all cert map=names
               hostssl all carol all cert map=subjects clientname=DN
               hostssl all dave all trust clientcert=verify-ca
               hostssl all erin all trust clientcert=verify-full";
    let ident = r#"names alice bob
                   subjects "/^CN=([^,]+),O=Shop Ltd$" \1"#;
    let users = ["postgres", "alice", "bob", "carol", "dave", "erin"];
    let authority = Certificate::authority("ours");
    let own = authority.issue_for_localhost();
    let mut postgres = Postgres::builder().tls(&own).client_authority(&authority).start();
    postgres
        .connect()
        .run(&users[1..].iter().map(|user| format!("create role {user} login;")).collect::<String>());
    postgres.site().write("data/pg_hba.conf", &format!("local all all trust\n{hba}"));
    postgres.site().write("data/pg_ident.conf", ident);
    postgres.restart();
    let socket = format!("host={} port={}", postgres.site().dir().display(), postgres.port());
    let pooler = Pooler::builder(&postgres).entry("databases", "*", &socket).client_tls("allow", &own);
    let pooler = pooler.set("client_tls_ca_file", authority.cert_file().display());
    let pooler = pooler.hba(hba).file("auth_ident_file", ident);
    let pooler = users.iter().fold(pooler, |pooler, user| pooler.user(user, "")).start();

    let subject = |subject| Some(Certificate::builder(subject).issued_by(&authority));
    for (sslmode, certificate, expected) in [
        ("disable", None, "postgres"),
        ("require", None, ""),
        ("require", subject("/CN=alice"), "alice bob dave"),
        ("require", subject("/O=Shop Ltd/CN=carol"), "carol dave"),
        ("require", subject("/O=Other/CN=carol"), "dave"),
        ("require", subject("/CN=erin"), "dave erin"),
        ("require", Some(Certificate::authority("theirs").issue_for_user("alice")), ""),
    ] {
        for (who, port) in [("PostgreSQL", postgres.port()), ("pgshoal", pooler.port())] {
            let admitted = users.iter().filter_map(|user| {
                let psql = Psql::new(&postgres, port, user, "postgres").with("sslmode", sslmode);
                certificate.iter().fold(psql, Psql::with_certificate).run("select session_user").ok()
            });
            assert_eq!(admitted.collect::<Vec<_>>().join(" "), expected, "{who}");
        }
    }
}

#[test]
fn a_passthrough_line_asks_the_server_and_only_over_tls() {
    let postgres = Postgres::builder().hba("host all alice all scram-sha-256").start();
    postgres.connect().run(&format!("create role alice login password '{PASSWORD}'"));
    let own = Certificate::authority("ours").issue_for_localhost();
    let pooler =
        Pooler::builder(&postgres).client_tls("allow", &own).hba("host all alice all passthrough").start();
    let run = |password| {
        let psql = Psql::new(&postgres, pooler.port(), "alice", "postgres").with("sslmode", "require");
        psql.with("password", password).run("select session_user")
    };
    assert_eq!(run(PASSWORD), Ok("alice".into()));
    assert!(run("wrong").unwrap_err().contains("password authentication failed"));
    assert_eq!(login("alice").attempt(&pooler.address()).1.tags(), "E", "no password is asked for in clear");
}

#[test]
fn a_line_that_cannot_be_honoured_stops_the_start() {
    let postgres = Postgres::start();
    for (line, ident, expected) in [
        ("host all +admins all reject", "", "auth_hba_file:2: user: +group is not supported"),
        ("host all all db.internal reject", "", "auth_hba_file:2: address: "),
        ("local all all peer map=staff", "", "auth_hba_file:2: map: auth_ident_file has no map \"staff\""),
        ("local all all peer map=staff", "staff root", "auth_ident_file:1: the line ends before"),
        ("local all all ldap ldapbindpasswd=my sesame", "", "auth_hba_file:2: option 2: expected name=value"),
        ("hostssl all all all cert", "", "auth_hba_file:2: a client certificate needs TLS"),
        ("include_dir conf.d", "", "auth_hba_file:2: include_dir is not supported"),
    ] {
        let pooler = Pooler::builder(&postgres).hba(&format!("local all all trust\n{line}"));
        let pooler = pooler.file("auth_ident_file", ident);
        let log = refusal_to_start(Command::new(pgshoal_binary()).arg(pooler.write()));
        assert!(log.contains(expected) && !log.contains(PASSWORD), "{log}");
    }
}
