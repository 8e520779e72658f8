//! Passwords checked by OpenLDAP, and by servers that fail.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::{fs, thread};

use pgshoal_tests::{Certificate, Client, Login, Pooler, Postgres, Site, pgshoal_binary, request};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::directory::{Directory, ODD_USER, PASSWORD, SEARCHER_PASSWORD};
use super::{ADMITTED, CANNOT_CHECK, REFUSED, assert_not_logged, attempt, pooler_with_rules};

const SIMPLE: &str = r#"ldapprefix="uid=" ldapsuffix=",cn=people,cn=root""#;
const SEARCH: &str = r#"ldapbasedn="cn=root""#;

fn rule(database: &str, ports: &[u16], options: &str) -> String {
    let servers: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    format!("host {database} all all ldap ldapserver=\"{}\" {options}\n", servers.join(" "))
}

fn searcher(password: &str) -> String {
    format!(r#"{SEARCH} ldapbinddn="uid=searcher,cn=root" ldapbindpasswd="{password}""#)
}

/// Answers the first request of each connection with these bytes.
fn server_answering(bytes: Vec<u8>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let answered = stream.read_exact(&mut [0]).and_then(|()| stream.write_all(&bytes));
            drop(answered.and_then(|()| io::copy(&mut stream, &mut io::sink())));
        }
    });
    port
}

/// Sequences, each inside the one before.
fn nested(depth: u16) -> Vec<u8> {
    (0..depth).rev().flat_map(|inner| [[0x30, 0x82], (4 * inner).to_be_bytes()].concat()).collect()
}

#[test]
fn a_directory_decides_by_simple_bind_and_by_search() {
    let (postgres, directory) = (Postgres::start(), Directory::start(&Certificate::authority("any")));
    let port = [directory.port()];
    let rules = [
        rule("simple", &port, SIMPLE),
        rule("whole", &port, r#"ldapprefix="uid=" ldapsuffix=",cn=root""#),
        rule("anonymous", &port, SEARCH),
        rule("search", &port, &searcher(SEARCHER_PASSWORD)),
        rule("locked_out", &port, &searcher("password-that-has-expired")),
        rule(
            "filter",
            &port,
            &format!(r#"{SEARCH} ldapsearchfilter="(|(uid=$username)(description=$username))""#),
        ),
        format!("host shallow all all ldap ldapurl=\"ldap://127.0.0.1:{}/cn=root?uid?one\"\n", port[0]),
    ];
    let pooler = pooler_with_rules(&postgres, &rules.concat()).start();

    assert_eq!(attempt(&pooler, "simple", "castor", ""), REFUSED);
    for database in ["simple", "anonymous", "search", "filter"] {
        for (user, password, outcome) in [
            ("alice", PASSWORD, ADMITTED),
            (ODD_USER, PASSWORD, ADMITTED),
            ("alice", "password-that-is-wrong", REFUSED),
            ("alice", "", REFUSED),
            ("nobody", PASSWORD, REFUSED),
            ("ali*", PASSWORD, REFUSED),
            (r"\61lice", PASSWORD, REFUSED),
            ("x)(uid=alice", PASSWORD, REFUSED),
        ] {
            assert_eq!(attempt(&pooler, database, user, password), outcome, "{database} {user} {password}");
        }
    }
    for (database, user, outcome) in [
        ("whole", "alice,cn=people", REFUSED),
        ("search", "bob", ADMITTED),
        ("anonymous", "bob", REFUSED),
        ("filter", "ally", ADMITTED),
        ("filter", "twin", REFUSED),
        ("shallow", "alice", REFUSED),
        ("locked_out", "alice", CANNOT_CHECK),
    ] {
        assert_eq!(attempt(&pooler, database, user, PASSWORD), outcome, "{database} {user}");
    }
    assert_eq!(attempt(&pooler, "shallow", "searcher", SEARCHER_PASSWORD), ADMITTED);
    pooler.wait_for_log("the search found more than one entry");
    pooler.wait_for_log("the bind as ldapbinddn failed with rc=49 (invalidCredentials)");
    assert_not_logged(&pooler, &[PASSWORD, "password-"]);
    let heard = directory.process.log();
    assert!(heard.contains("BIND dn=\"uid=alice,") && !heard.contains("castor"), "{heard}");

    let options = format!("ldapserver=127.0.0.1 ldapport={} {SIMPLE}", port[0]);
    let pooler =
        pooler_with_rules(&postgres, "").set("auth_type", "ldap").set("auth_ldap_options", options).start();
    assert_eq!(attempt(&pooler, "any", "alice", PASSWORD), ADMITTED);
    assert_eq!(attempt(&pooler, "any", "alice", "wrong"), REFUSED);
}

#[test]
fn a_password_goes_over_tls_only_to_a_directory_that_is_trusted() {
    let (authority, stranger) = (Certificate::authority("ours"), Certificate::authority("theirs"));
    let certificate = Certificate::builder("/CN=directory").extension("subjectAltName = IP:127.0.0.1");
    let certificate = certificate.issued_by(&authority);
    let (postgres, directory) = (Postgres::start(), Directory::start(&certificate));
    let refuses_tls = server_answering(b"\x30\x0c\x02\x01\x01\x78\x07\x0a\x01\x02\x04\x00\x04\x00".into());
    let rules = [
        rule("starttls", &[directory.port()], &format!("ldaptls=1 {SIMPLE}")),
        rule(
            "ldaps",
            &[directory.ldaps_port()],
            &format!("ldapscheme=ldaps {}", searcher(SEARCHER_PASSWORD)),
        ),
        rule("misnamed", &[directory.port()], &format!("ldaptls=1 {SIMPLE}"))
            .replace("127.0.0.1", "localhost"),
        rule("refusing", &[refuses_tls], &format!("ldaptls=1 {SIMPLE}")),
    ];
    let site = Site::reserve();
    let settings =
        site.write("ldap.conf", &format!("# ours\ntls_cacert\t{}\n", authority.cert_file().display()));
    let start = |environment: &[(&str, &std::path::Path)]| {
        let mut command = Command::new(pgshoal_binary());
        pooler_with_rules(&postgres, &rules.concat())
            .start_with(command.env_clear().envs(environment.to_vec()))
    };
    let outcomes = |pooler: &Pooler, user, password| {
        ["starttls", "ldaps"].map(|database| attempt(pooler, database, user, password))
    };

    for untrusting in
        [start(&[]), start(&[("LDAPCONF", &settings), ("LDAPTLS_CACERT", &stranger.cert_file())])]
    {
        assert_eq!(outcomes(&untrusting, "castor", PASSWORD), [CANNOT_CHECK; 2]);
    }
    for pooler in [start(&[("LDAPTLS_CACERT", &authority.cert_file())]), start(&[("LDAPCONF", &settings)])] {
        assert_eq!(attempt(&pooler, "misnamed", "castor", PASSWORD), CANNOT_CHECK);
        assert_eq!(attempt(&pooler, "refusing", "castor", PASSWORD), CANNOT_CHECK);
        assert_eq!(outcomes(&pooler, "alice", PASSWORD), [ADMITTED; 2]);
        assert_eq!(outcomes(&pooler, "alice", "wrong"), [REFUSED; 2]);
        pooler.wait_for_log("StartTLS failed with rc=2");
        assert_not_logged(&pooler, &[PASSWORD, SEARCHER_PASSWORD]);
    }
    let heard = directory.process.log();
    let binds: Vec<_> = heard.lines().filter(|line| line.contains("mech=SIMPLE")).collect();
    assert!(!binds.is_empty() && binds.iter().all(|line| !line.ends_with(" ssf=0")), "{binds:?}");
    assert!(!heard.contains("castor"), "{heard}");
}

#[test]
fn a_failing_directory_fails_only_the_logins_that_need_it() {
    const QUEUE: usize = 1024;
    let descriptors = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors }).unwrap();
    let (postgres, directory) = (Postgres::start(), Directory::start(&Certificate::authority("any")));
    let (dead, hung) = (Site::reserve(), TcpListener::bind("127.0.0.1:0").unwrap());
    let hung_port = hung.local_addr().unwrap().port();
    let rules = [
        rule("dead", &[dead.port()], SIMPLE),
        rule("hung", &[hung_port], SIMPLE),
        rule("malformed", &[server_answering(vec![0x30, 0])], SIMPLE),
        rule("deep", &[server_answering(nested(2048))], SIMPLE),
        rule("long", &[server_answering(nested(16_000))], SIMPLE),
        rule("spare", &[dead.port(), hung_port, directory.port()], SIMPLE),
        "host other all all scram-sha-256\n".to_owned(),
    ];
    let pooler = pooler_with_rules(&postgres, &rules.concat()).user("carol", PASSWORD);
    let mut pooler = pooler.set("workers", 1).set("max_client_conn", 3 * QUEUE).start();
    assert_eq!(threads_named(&pooler, "ldap"), 0);

    let mut established = Login::new("alice", "spare").password(PASSWORD).connect(&pooler.address());
    assert_eq!(attempt(&pooler, "spare", "alice", PASSWORD), ADMITTED);
    for database in ["malformed", "deep", "long", "dead"] {
        assert_eq!(attempt(&pooler, database, "alice", PASSWORD), CANNOT_CHECK, "{database}");
    }
    pooler.wait_for_log("its answer is malformed");
    pooler.wait_for_log("its answers pass 8192 bytes");
    assert_eq!(pooler.log().matches("no answer in 5s").count(), 1, "a hung server is tried last");
    assert_eq!(threads_named(&pooler, "ldap"), 1);

    let mut waiting = Vec::new();
    while waiting.len() < QUEUE || !pooler.log().contains("too many logins are being checked") {
        assert!(waiting.len() < 2 * QUEUE, "the queue has no bound");
        let mut client = Client::open(&pooler.address());
        client.send(&Login::new("alice", "hung").startup_packet());
        client.read_through(b'R');
        client.send(&request::password(PASSWORD));
        waiting.push(client);
    }
    assert_eq!(established.value("select 1"), "1");
    assert_eq!(attempt(&pooler, "other", "carol", PASSWORD), ADMITTED);
    assert_eq!(threads_named(&pooler, "ldap"), 8);
    assert_eq!(waiting[0].read_to_end().error().unwrap().code, CANNOT_CHECK);

    // At 5 s each they would take ten minutes, but those who have left are skipped.
    drop(waiting);
    pgshoal_tests::wait_until("there is room", || attempt(&pooler, "spare", "alice", PASSWORD) == ADMITTED);
    assert_not_logged(&pooler, &[PASSWORD]);
    assert_eq!(pooler.exit_status(), None);
}

fn threads_named(pooler: &Pooler, name: &str) -> usize {
    let threads = fs::read_dir(format!("/proc/{}/task", pooler.pid())).unwrap().flatten();
    let names = threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
    names.filter(|found| found.trim_end() == name).count()
}
