//! The set-up that the manual recommends, as it is printed there.

use pgshoal_tests::{Certificate, Pooler, Postgres, Psql, Site};

const MANUAL: &str = include_str!("../../../docs/security.md");
const PASSWORD: &str = "open sesame";

/// The first block of this language under the heading.
fn printed(language: &str) -> &'static str {
    let (_, section) = MANUAL.split_once("## Recommended set-up").unwrap();
    section.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

#[test]
fn the_recommended_set_up_works_as_printed() {
    let authority = Certificate::authority("authority");
    let host = authority.issue_for_localhost();
    let postgres = Postgres::builder().tls(&host).hba("host all postgres all trust");
    let postgres = postgres.hba("hostssl all all all scram-sha-256").hba("host all all all reject").start();
    let mut admin = postgres.connect();
    admin.run(printed("sql"));
    admin.run("create database shop");
    let roles = [
        ("alice", "login"),
        ("expired", "login valid until '2001-01-01'"),
        ("barred", "nologin"),
        ("boss", "login superuser"),
    ];
    for (role, options) in roles {
        admin.run(&format!("create role {role} {options} password '{PASSWORD}'"));
    }

    let site = Site::reserve();
    site.write("users.txt", printed("text"));
    site.write("pooler.crt", &host.cert_pem());
    site.write("pooler.key", &host.key_pem());
    site.write("servers-ca.crt", &authority.cert_pem());
    let dir = site.dir().display();
    let ini = printed("ini")
        .replace("/etc/pgshoal", &dir.to_string())
        .replace("host=db.internal", &format!("host=localhost port={}", postgres.port()))
        .replace("listen_addr = *", &format!("listen_addr = 127.0.0.1\nlisten_port = {}", site.port()));
    let pooler = Pooler::from_config(site, "pgbouncer.ini", &ini);
    assert!(!pooler.log().contains("WARN"), "{}", pooler.log());

    let psql = |user| Psql::new(&postgres, pooler.port(), user, "shop").with("password", PASSWORD);
    let secure = |user| {
        let psql = psql(user).with("sslmode", "verify-full").with("channel_binding", "require");
        psql.with("sslrootcert", authority.cert_file().display())
    };
    assert_eq!(secure("alice").run("select session_user, current_database()").as_deref(), Ok("alice|shop"));
    let refusals = [
        (secure("alice").with("password", "wrong"), "password authentication failed"),
        (secure("expired"), "password authentication failed"),
        (secure("barred"), "password authentication failed"),
        (secure("boss"), "password authentication failed"),
        (secure("alice").with("dbname", "logins"), "permission denied"),
        (psql("alice").with("sslmode", "disable"), "SSL required"),
    ];
    for (psql, words) in refusals {
        let error = psql.run("select * from pgshoal.secret_of('alice')").unwrap_err();
        assert!(error.contains(words), "{psql:?}: {error}");
    }
}
