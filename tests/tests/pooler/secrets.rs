//! No secret reaches the log, the console or a client, whatever comes of a login.

use std::process::Command;

use pgshoal_tests::request::{message, sasl_initial_response};
use pgshoal_tests::{
    Certificate, Client, Login, Pooler, PoolerBuilder, Postgres, Psql, Signal, Site, pgshoal_binary,
};
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::password::{md5, scram_sha_256};

use crate::support::refusal_to_start;

/// It is part of every password, command and bind password here.
const MARK: &str = "hunter";
const PASSWORD: &str = "hunter-right";

/// Fails if `text` shows a secret as text, in hex, or as Rust prints bytes.
#[track_caller]
fn assert_hidden(text: &str, secrets: &[String]) {
    for secret in secrets.iter().map(String::as_str).chain([MARK]) {
        let start = &secret.as_bytes()[..secret.len().min(12)];
        let hex: String = start.iter().map(|byte| format!("{byte:02x}")).collect();
        for form in
            [String::from_utf8_lossy(start).as_ref(), &hex, format!("{start:?}").trim_matches(['[', ']'])]
        {
            let line = text.lines().find(|line| line.contains(form));
            assert_eq!(line, None, "it shows {secret}");
        }
    }
}

fn key_lines(certificate: &Certificate) -> Vec<String> {
    certificate.key_pem().lines().filter(|line| line.len() == 64).map(String::from).collect()
}

/// A database for each client method, and for each source of a server's password, with good and bad ones.
fn every_method(pooler: PoolerBuilder, ldap_port: u16) -> (PoolerBuilder, Vec<&'static str>) {
    let ldap = format!("ldap ldapserver=127.0.0.1 ldapport={ldap_port}");
    let methods = [
        ("password", "password".to_owned()),
        ("md5", "md5".into()),
        ("scram", "scram-sha-256".into()),
        ("passthrough", "passthrough".into()),
        ("cert", "cert".into()),
        ("ldap", format!("{ldap} ldapbasedn=dc=shop ldapbinddn=cn=reader ldapbindpasswd=hunter-bind")),
        ("pam", "pam pamservice=permit".into()),
        ("pam_denied", "pam pamservice=deny".into()),
    ];
    let site = pooler.site();
    let sources = [
        ("entry", "password=hunter-entry".to_owned()),
        ("file", format!("password_file={}", site.write("right", PASSWORD).display())),
        ("stale_file", format!("password_file={}", site.write("stale", "hunter-stale").display())),
        ("command", format!("password_command='echo {PASSWORD}'")),
        ("failing_command", "password_command='echo hunter-output; exit 3'".into()),
    ];
    for verdict in ["permit", "deny"] {
        site.write(verdict, &format!("auth required pam_{verdict}.so\naccount required pam_{verdict}.so\n"));
    }
    let rules: String =
        methods.iter().map(|(name, method)| format!("host {name} all all {method}\n")).collect();
    let dir = site.dir().to_owned();
    let mut pooler = pooler
        .hba(
            &(rules
                + "host all all all password
"),
        )
        .set("auth_pam_dir", dir.display());
    for (name, _) in &methods {
        pooler = pooler.database(name, "dbname=postgres");
    }
    for (name, source) in &sources {
        pooler = pooler.database(name, &format!("dbname=postgres user=plain {source}"));
    }
    (pooler, methods.iter().chain(&sources).map(|(name, _)| *name).collect())
}

/// Sends a real proof, in a whole message and in broken ones. Returns the proofs, and the replies.
fn send_proofs(pooler: &Pooler) -> (Vec<String>, String) {
    let attempts = [("p=", "p="), ("c=biws", "c=eSws"), (",r=", ",r=x"), (",p=", ",p=!"), (",p=", ",q=")];
    let outcomes = attempts.map(|(from, to)| {
        let mut scram = ScramSha256::new(PASSWORD.as_bytes(), ChannelBinding::unsupported());
        let mut client = Client::open(&pooler.address());
        client.send(&Login::new("verifier", "scram").startup_packet());
        client.read();
        client.send(&sasl_initial_response(SCRAM_SHA_256, scram.message()));
        scram.update(&client.read().unwrap().body[4..]).unwrap();
        let last = String::from_utf8_lossy(scram.message());
        client.send(&message(b'p', last.replace(from, to).as_bytes()));
        let reply = client.read_reply();
        assert_eq!(reply.error().is_none(), from == to, "{reply:?}");
        (last.rsplit_once(",p=").unwrap().1.to_owned(), format!("{:?}\n", reply.error()))
    });
    outcomes.into_iter().unzip()
}

/// All that the console shows, and its answers to secrets that are set, mistyped, or broken in a file.
fn read_console(pooler: &Pooler) -> String {
    let mut console = Login::new("pgbouncer", "pgbouncer").connect(&pooler.unix_address());
    let help = console.run("SHOW HELP").0[0].field('D');
    let views =
        help.lines().filter_map(|line| line.trim().strip_prefix("SHOW ")).flat_map(|line| line.split('|'));
    let mut replies = vec![console.run("SET auth_ldap_options = 'ldapbindpasswd=hunter-set'")];
    replies.extend(views.map(|view| console.run(&format!("SHOW {view}"))));
    assert!(replies.len() > 20, "{help}");
    pooler.site().write("users.txt", "\"alice\" \"hunter-unclosed");
    for mistake in [
        "SET auth_ldap_options = hunter two",
        "SET auth_mock_secret = hunter",
        "SET verbose = hunter",
        "RELOAD",
    ] {
        replies.push(console.query(mistake));
        assert!(replies.last().unwrap().error().is_some(), "{mistake}");
    }
    format!("{replies:#?}")
}

#[test]
fn no_login_shows_a_secret_even_at_the_highest_verbosity() {
    let authority = Certificate::authority("authority");
    let (host, user) = (authority.issue_for_localhost(), authority.issue_for_user("plain"));
    let postgres =
        Postgres::builder().tls(&host).hba("host all postgres all trust").hba("host all all all md5").start();
    let (hash, verifier) = (md5(PASSWORD.as_bytes(), "hash"), scram_sha_256(PASSWORD.as_bytes()));
    for (role, secret) in
        [("plain", &verifier), ("hash", &hash), ("verifier", &verifier), ("found", &verifier)]
    {
        postgres.connect().run(&format!("create role {role} login password '{secret}'"));
    }
    // Nothing listens there.
    let ldap = Site::reserve();
    let (pooler, databases) = every_method(Pooler::builder(&postgres), ldap.port());
    let mut pooler = pooler
        .user("plain", PASSWORD)
        .user("hash", &hash)
        .user("verifier", &verifier)
        .client_tls("allow", &host)
        .set("client_tls_ca_file", authority.cert_file().display())
        .set("auth_user", "postgres")
        .set("auth_mock_secret", "hunter-mock")
        .set("verbose", 3)
        .start();

    let (mut secrets, mut heard) = send_proofs(&pooler);
    let mut served = Vec::new();
    for (index, database) in databases.into_iter().enumerate() {
        let names =
            if index < 4 { &["plain", "hash", "verifier", "found", "nobody"][..] } else { &["plain"] };
        for (name, password) in names.iter().flat_map(|name| [(name, PASSWORD), (name, "hunter-typo")]) {
            let psql = Psql::new(&postgres, pooler.port(), name, database).with_certificate(&user);
            match psql.with("sslmode", "require").with("password", password).run("select 1") {
                Ok(_) => served.push(database),
                Err(error) => heard += &error,
            }
        }
    }
    served.dedup();
    assert_eq!(
        served,
        ["password", "md5", "scram", "passthrough", "cert", "pam", "file", "command"],
        "{heard}"
    );

    heard += &read_console(&pooler);

    pooler.signal(Signal::QUIT);
    pooler.wait_for_exit();
    let log = pooler.log();
    for trace in ["DEBUG", "LDAP", "PAM authentication failed", "password_command", "server login failed"] {
        assert!(log.contains(trace), "{trace}: {log}");
    }
    secrets.extend(verifier.rsplit(['$', ':']).take(2).chain([&hash[3..]]).map(String::from));
    secrets.extend(key_lines(&host));
    assert_hidden(&log, &secrets);
    assert_hidden(&heard, &secrets);
}

#[test]
fn no_complaint_about_a_file_shows_a_secret_in_it() {
    let site = Site::reserve();
    let certificate = Certificate::builder("/CN=localhost").self_signed();
    let (key, cert) = (certificate.key_pem(), certificate.cert_file().display().to_string());
    let tls = "auth_type = any\nclient_tls_sslmode = require";
    let hba = "auth_type = hba\nauth_hba_file = FILE";
    let ldap = "ldapserver=127.0.0.1 ldapbasedn=dc=shop ldapbinddn=cn=reader ldapbindpasswd=";
    let cases = [
        ("auth_file = FILE".to_owned(), "\"alice\" \"hunter".to_owned()),
        ("auth_file = FILE".into(), "\"alice\" \"SCRAM-SHA-256$4096:hunter\"".into()),
        ("auth_file = FILE".into(), "alice:AEShunter".into()),
        (hba.into(), format!("host all all all ldap {ldap}two hunters")),
        (hba.into(), format!("host all all all ldap {ldap}\"hunter")),
        (hba.into(), format!("host all all all md5 {ldap}hunter")),
        (format!("auth_type = ldap\nauth_ldap_options = {ldap}two hunters"), String::new()),
        ("auth_type = any\n[databases]\nshop = user=a password=two hunters".into(), String::new()),
        ("auth_type = any\n[databases]\nshop = user=a password_command=echo hunter".into(), String::new()),
        (
            format!("{tls}\nclient_tls_cert_file = {cert}\nclient_tls_key_file = FILE"),
            key.replace("\n-----END", "!\n-----END"),
        ),
        (format!("{tls}\nclient_tls_cert_file = {cert}\nclient_tls_key_file = FILE"), key.replace('\n', " ")),
        (format!("{tls}\nclient_tls_cert_file = FILE\nclient_tls_key_file = FILE"), key.clone()),
    ];
    for (settings, content) in cases {
        let settings = settings.replace("FILE", &site.write("file", &content).display().to_string());
        let place = format!("listen_port = {}\nunix_socket_dir = {}", site.port(), site.dir().display());
        let ini = site.write("pgbouncer.ini", &format!("[pgbouncer]\nverbose = 3\n{place}\n{settings}\n"));
        let complaint = refusal_to_start(Command::new(pgshoal_binary()).arg(ini));
        println!("{complaint}");
        assert_hidden(&complaint, &key_lines(&certificate));
    }
}
