//! TLS with libpq on one side and PostgreSQL on the other.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::{fs, thread};

use pgshoal_tests::request::*;
use pgshoal_tests::{Certificate, Client, Login, Pooler, PoolerBuilder, Postgres, Psql, Site, wait_until};

use crate::back_pressure::send_until_stalled;
use crate::support::{BACKEND_PID, INSERT, Rig, assert_fatal, superuser};

const SERVER_LEG: &str = "select concat_ws(' ', ssl, version, cipher, client_dn) from pg_stat_ssl \
                          where pid = pg_backend_pid()";
const IS_ENCRYPTED: &str = "select ssl from pg_stat_ssl where pid = pg_backend_pid()";
const MEGABYTE: usize = 1 << 20;

fn verifying(rig: &Rig, user: &str, root: &Certificate) -> Psql {
    let psql = Psql::new(&rig.postgres, rig.pooler.port(), user, "postgres");
    psql.with("sslmode", "verify-full").with("sslrootcert", root.cert_file().display())
}

fn verify_server(pooler: PoolerBuilder, root: &Certificate) -> PoolerBuilder {
    pooler.set("server_tls_sslmode", "verify-full").set("server_tls_ca_file", root.cert_file().display())
}

#[track_caller]
fn assert_says(text: &str, expected: &str) {
    assert!(text.contains(expected), "{text:?} lacks {expected:?}");
}

/// What `openssl s_client` says of a handshake.
fn handshake(pooler: &Pooler, arguments: &str) -> String {
    let mut command = Command::new("openssl");
    command.args(["s_client", "-connect", &format!("127.0.0.1:{}", pooler.port())]);
    let output = command.args(arguments.split_whitespace()).output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

#[test]
fn homemade_certificates_serve_on_both_legs_with_channel_binding() {
    let pss = "-sha384 -sigopt rsa_padding_mode:pss";
    let own =
        Certificate::builder("/CN=127.0.0.1").key("-algorithm RSA").authority().signing(pss).self_signed();
    let root = Certificate::builder("/CN=root").self_signed();
    let (ours, app) = (
        Certificate::builder("/CN=localhost").signing("-sha512").issued_by(&root),
        root.issue_for_user("app"),
    );
    let postgres = Postgres::builder().tls(&own).client_authority(&root);
    let mut rig =
        Rig::on(postgres.hba("hostssl all app all scram-sha-256 clientcert=verify-full").start(), |p| p);
    rig.observer.run("create role app login password 'secret'");
    let mut ways = vec![
        ("TLSv1.2", "ECDHE-RSA-AES128-GCM-SHA256", "postgres"),
        ("TLSv1.3", "TLS_AES_128_GCM_SHA256", "postgres"),
    ];
    if rig.observer.value("select current_setting('server_version_num')::int >= 170000") == "t" {
        ways.push(("TLSv1.3", "TLS_AES_128_GCM_SHA256", "direct"));
    }
    for (version, cipher, negotiation) in ways {
        rig.reconfigure(|pooler| {
            verify_server(pooler.client_tls("verify-full", &ours), &own)
                .set("client_tls_ca_file", root.cert_file().display())
                .set("client_tls_protocols", version)
                .set("server_tls_cert_file", app.cert_file().display())
                .set("server_tls_key_file", app.key_file().display())
                .set("server_tls_protocols", version)
                .set("server_tls_ciphers", "AES128")
                .set("server_tls13_ciphers", "TLS_AES_128_GCM_SHA256")
                .set("server_tls_negotiation", negotiation)
                .set("server_channel_binding", "require")
                .set("auth_type", "scram-sha-256")
                .user("app", "secret")
        });
        let mut psql =
            verifying(&rig, "app", &root).with("password", "secret").with("channel_binding", "require");
        if negotiation == "direct" {
            psql = psql.with("sslnegotiation", "direct");
        }
        assert_says(&psql.run("select").unwrap_err(), "certificate");
        let psql = psql.with_certificate(&app);
        assert_eq!(psql.run(SERVER_LEG).unwrap(), format!("t {version} {cipher} /CN=app"));
        assert_says(&psql.run("\\conninfo").unwrap(), version);
    }
}

#[test]
fn a_server_is_held_to_the_sslmode() {
    let (root, other) = (Certificate::authority("root"), Certificate::authority("other"));
    let postgres =
        Postgres::builder().tls(&root.issue_for_user("elsewhere")).set("ssl_min_protocol_version", "TLSv1.3");
    let postgres = postgres.hba("hostssl all plain all reject").hba("hostnossl all secure all reject");
    let mut rig = Rig::on(postgres.start(), |pooler| pooler);
    rig.observer.run("create role plain login; create role secure login");
    for (mode, protocols, authority, user, expected) in [
        ("disable", "secure", &root, "postgres", Ok("f")),
        ("allow", "secure", &root, "postgres", Ok("f")),
        ("allow", "secure", &root, "secure", Ok("t")),
        ("prefer", "secure", &other, "postgres", Ok("t")),
        ("prefer", "secure", &root, "plain", Ok("f")),
        ("prefer", "tlsv1.2", &root, "postgres", Ok("f")),
        ("require", "tlsv1.2", &root, "postgres", Err("TLS handshake failed")),
        ("require", "secure", &root, "plain", Err("pg_hba.conf rejects")),
        ("verify-ca", "secure", &root, "postgres", Ok("t")),
        ("verify-ca", "secure", &other, "postgres", Err("not in the CA file")),
        ("verify-full", "secure", &root, "postgres", Err("not for the host")),
    ] {
        rig.reconfigure(|pooler| {
            let pooler = verify_server(pooler, authority).set("server_tls_sslmode", mode);
            pooler.set("server_tls_protocols", protocols).user(user, "")
        });
        match (Login::new(user, "postgres").try_connect(&rig.pooler.address()), expected) {
            (Ok(mut client), Ok(is_encrypted)) => {
                assert_eq!(client.value(IS_ENCRYPTED), is_encrypted, "{mode} {user}")
            }
            (Err(error), Err(reason)) => assert_says(&error.message, reason),
            (outcome, _) => panic!("{mode} {protocols} {user}: {outcome:?}"),
        }
    }
}

#[test]
fn handshakes_keep_to_the_rules_and_take_up_a_new_certificate() {
    let (old, new) = (Certificate::authority("old"), Certificate::authority("new"));
    let mount = Site::reserve();
    let point_at = |certificate: &Certificate| {
        symlink(certificate.cert_file().parent().unwrap(), mount.dir().join("next")).unwrap();
        fs::rename(mount.dir().join("next"), mount.dir().join("current")).unwrap();
    };
    point_at(&old);
    let rig = Rig::start(|pooler| {
        (pooler.set("client_tls_sslmode", "allow").set("client_tls_ecdhcurve", "secp384r1"))
            .set("client_tls_cert_file", mount.dir().join("current/cert.pem").display())
            .set("client_tls_key_file", mount.dir().join("current/key.pem").display())
    });
    let said = handshake(&rig.pooler, "-alpn postgresql");
    assert_says(&said, "ALPN protocol: postgresql");
    assert_says(&said, "secp384r1");
    assert_says(&handshake(&rig.pooler, "-alpn h2"), "no application protocol");
    handshake(&rig.pooler, "");
    rig.pooler.wait_for_log("direct TLS needs the ALPN protocol");
    let said = handshake(&rig.pooler, "-starttls postgres -tls1_2");
    assert_says(&said, "Session-ID: \n");
    assert!(!said.contains("session ticket"), "{said}");

    let mut eager = Client::open(&rig.pooler.address());
    eager.send(&[ssl_request(), superuser().startup_packet()].concat());
    assert_says(&assert_fatal(&eager.read_to_end(), "08P01"), "unencrypted");
    let mut late = Client::open(&rig.pooler.address());
    late.send(&ssl_request());
    late.read_bytes(&mut [0]);
    late.send(&superuser().startup_packet());
    rig.pooler.wait_for_log("TLS handshake failed: received corrupt message");

    let front =
        in_front_of(&rig, |pooler| pooler.set("server_tls_sslmode", "require").set("pool_mode", "session"));
    let mut client = front.connect();
    client.run("begin");
    point_at(&new);
    wait_until("the new certificate is served", || {
        handshake(&rig.pooler, "-alpn postgresql").contains("= new")
    });
    client.run("commit");
}

/// A second pgshoal, which gives our own client TLS towards the first.
fn in_front_of(rig: &Rig, configure: impl FnOnce(PoolerBuilder) -> PoolerBuilder) -> Pooler {
    let target = format!("host=127.0.0.1 port={}", rig.pooler.port());
    configure(Pooler::builder(&rig.postgres).entry("databases", "*", &target)).start()
}

#[test]
fn traffic_over_tls_is_held_back_cancelled_and_moved_like_any_other() {
    let root = Certificate::authority("root");
    let certificate = root.issue_for_localhost();
    let mut rig = Rig::on(Postgres::builder().tls(&certificate).start(), |pooler| {
        verify_server(pooler.client_tls("require", &certificate), &root).set("verbose", 1)
    });
    let front =
        in_front_of(&rig, |pooler| verify_server(pooler, &root).set("server_tls_negotiation", "direct"));
    let mut client = front.connect();
    let backend = client.value(BACKEND_PID);
    let peaks = |rig: &Rig| rig.pooler.peak_resident_bytes() + front.peak_resident_bytes();
    let before = peaks(&rig);

    client.send(&query("select g, repeat(chr(65 + g % 26), 1 << 20) from generate_series(0, 79) g"));
    rig.wait_for_backends("wait_event = 'ClientWrite'", 1);
    let rows = client.read_reply().rows();
    let expected = |index: u8| [index.to_string(), char::from(65 + index % 26).to_string().repeat(MEGABYTE)];
    assert!(rows.into_iter().eq((0..80).map(expected)));

    rig.observer.run("create table notes (note text)");
    rig.observer.run("begin; lock notes");
    client.send(&query("copy notes from stdin"));
    let row = copy_data(&format!("{}\n", "x".repeat(MEGABYTE)));
    let sent = send_until_stalled(&client, &row);
    rig.observer.run("commit");
    client.send(&[&row[sent % row.len()..], &copy_done()].concat());
    assert_eq!(client.read_reply().tags(), "GCZ");
    let whole_rows =
        rig.observer.value(&format!("select count(*) from notes where length(note) = {MEGABYTE}"));
    assert_eq!(whole_rows, (sent / row.len() + 1).to_string());
    assert!(peaks(&rig).saturating_sub(before) < 16 * MEGABYTE as u64);

    let handshakes = |rig: &Rig| rig.pooler.log().matches("TLS established").count();
    rig.block(&mut client);
    let earlier = handshakes(&rig);
    client.cancel();
    assert_eq!(client.read_reply().error_code(), "57014");
    wait_until("the cancel's own handshake is logged", || handshakes(&rig) > earlier);
    rig.open_gate();

    wait_until("the server moves", || {
        let psql = verifying(&rig, "postgres", &root);
        thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(|| assert_eq!(psql.run(BACKEND_PID).unwrap(), backend))));
        });
        rig.pooler.log().matches("server moved between workers").count() >= 5
    });

    client.run(&format!("begin; {INSERT}"));
    client.send(&query("copy notes from stdin"));
    client.read_through(b'G');
    drop(client);
    assert_eq!(verifying(&rig, "postgres", &root).run("select count(*) from items").unwrap(), "0");
    assert!(!rig.pooler.log().contains("TLS failed") && !rig.postgres.process().log().contains("SSL error"));
}
