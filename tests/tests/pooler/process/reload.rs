//! Reloads and signals, as far as the shell has a part in them.

use std::fs;
use std::process::Command;

use pgshoal_tests::{Certificate, Client, Login, Pooler, Postgres, Signal, wait_for, wait_until};

use super::{admin, knock, serves, setting, start, tls_lines, write_ini};
use crate::support::{BACKEND_PID, Rig, enqueue, sockets};

fn admits(pooler: &Pooler, user: &str) -> bool {
    Login::new(user, "pgbouncer").try_connect(&pooler.address()).is_ok()
}

#[test]
fn a_reload_changes_everything_or_nothing_and_says_why() {
    let (old, new) = (Certificate::authority("old"), Certificate::authority("new"));
    let pooler = start(&tls_lines(&old));
    let (site, mut admin) = (pooler.site(), admin(pooler.site()));
    site.write("more-users", "\"admin\" \"\"\n\"bob\" \"\"\n");
    site.write("junk", "\"junk\n");
    let good = "max_client_conn = 7\nauth_file = FOLDER/more-users\nstats_users = bob\nlog_format = json\n\
                logfile = FOLDER/new.log\n"
        .to_owned()
        + &tls_lines(&new);
    let faults = [
        ("pool_mode = sometimes", "pool_mode"),
        ("auth_file = FOLDER/junk", "junk:1"),
        ("auth_type = hba\nauth_hba_file = FOLDER/junk", "junk:1"),
        ("client_tls_key_file = FOLDER/junk", "client_tls_key_file"),
        ("server_tls_ciphers = NONE\nserver_tls_protocols = tlsv1.2", "server_tls_"),
        ("logfile = FOLDER/absent/log", "cannot open logfile"),
    ];
    for (fault, reason) in faults {
        write_ini(site, &format!("{good}{fault}\n"));
        let error = admin.query("reload").error().expect(fault);
        assert!(error.code == "F0000" && error.message.contains(reason), "{error:?}");
        assert_eq!(setting(&mut admin, "max_client_conn"), "100");
        assert!(!admits(&pooler, "bob") && serves(&pooler, &old.cert_pem()));
        assert!(!site.dir().join("new.log").exists() && !pooler.log().contains("{\"time\""));
    }
    write_ini(site, &good);
    admin.run("reload");
    assert_eq!(setting(&mut admin, "max_client_conn"), "7");
    assert!(admits(&pooler, "bob") && serves(&pooler, &new.cert_pem()));
    super::wait_for_text(&site.dir().join("new.log"), "{\"time\"");
}

#[test]
fn the_watched_files_are_those_of_the_new_configuration() {
    let [first, second] = ["first", "second"].map(Certificate::authority);
    let mut pooler = start("stats_users = bob, eve\n");
    pooler.site().write("other-users", "\"admin\" \"\"\n");
    let lines = "stats_users = bob, eve\nauth_file = FOLDER/other-users\n".to_owned() + &tls_lines(&first);
    write_ini(pooler.site(), &lines);
    pooler.signal(Signal::HUP);
    wait_until("TLS is on", || serves(&pooler, &first.cert_pem()));
    admin(pooler.site()).run("set max_client_conn = 7");

    pooler.site().write("users.txt", "\"admin\" \"\"\n\"eve\" \"\"\n");
    pooler.site().write("other-users", "\"admin\" \"\"\n\"bob\" \"\"\n");
    fs::copy(second.cert_file(), first.cert_file()).unwrap();
    fs::copy(second.key_file(), first.key_file()).unwrap();
    wait_until("both load", || admits(&pooler, "bob") && serves(&pooler, &second.cert_pem()));
    assert!(!admits(&pooler, "eve"));
    assert_eq!(setting(&mut admin(pooler.site()), "max_client_conn"), "7");
}

#[test]
fn a_set_reads_only_the_files_that_it_concerns() {
    let certificate = Certificate::authority("served");
    let pooler = start(&tls_lines(&certificate));
    let mut admin = admin(pooler.site());
    fs::write(certificate.key_file(), "half written").unwrap();
    admin.run("set max_client_conn = 7");
    let error = admin.query("set client_tls_protocols = 'tlsv1.3'").error().unwrap();
    assert!(error.message.contains("client_tls_key_file"), "{error:?}");
    assert_eq!(setting(&mut admin, "client_tls_protocols"), "secure");
}

#[test]
fn a_reload_does_not_wait_on_a_pipe() {
    let pooler = start("");
    let fifo = pooler.site().dir().join("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let mut admin = admin(pooler.site());
    let tls =
        "client_tls_sslmode = allow\nclient_tls_cert_file = FOLDER/fifo\nclient_tls_key_file = FOLDER/fifo";
    for lines in ["auth_file = FOLDER/fifo", "%include FOLDER/fifo", "logfile = FOLDER/fifo", tls] {
        write_ini(pooler.site(), lines);
        let error = admin.query("reload").error().expect(lines);
        assert!(error.message.contains("fifo"), "{error:?}");
    }
    knock(pooler.site(), "stranger");
}

#[test]
fn servers_are_recycled_for_new_content_of_a_tls_file_and_not_for_a_new_date() {
    let authority = Certificate::authority("root");
    let postgres = Postgres::builder().tls(&authority.issue_for_localhost()).start();
    let rig = Rig::on(postgres, |pooler| {
        let pooler = pooler.set("server_tls_sslmode", "verify-ca").set("admin_users", "postgres");
        pooler.file("server_tls_ca_file", &authority.cert_pem())
    });
    let (mut client, mut admin) = (rig.connect(), rig.connect_as("postgres", "pgbouncer"));
    let backend = client.value(BACKEND_PID);
    rig.pooler.site().write("server_tls_ca_file", &authority.cert_pem());
    admin.run("reload");
    assert_eq!(client.value(BACKEND_PID), backend);
    rig.pooler.site().write("server_tls_ca_file", &authority.cert_pem().repeat(2));
    admin.run("reload");
    wait_until("the server is replaced", || client.value(BACKEND_PID) != backend);
}

#[test]
fn tcp_options_reach_clients_and_servers_and_follow_a_set() {
    let rig = Rig::start(|pooler| {
        pooler.set("tcp_keepidle", 30_000).set("server_lifetime", 0).set("admin_users", "postgres")
    });
    let thousands_of_seconds = || {
        let mut client = rig.connect_in_transaction();
        let outgoing = client.value("select inet_client_port()").parse().unwrap();
        let legs = [(rig.pooler.port(), own_port(&client)), (outgoing, rig.postgres.port())];
        let timer =
            |(local, remote)| wait_for("a keepalive timer", || sockets::keepalive_seconds(local, remote));
        let timers = legs.map(|leg| timer(leg).div_ceil(1000));
        client.run("commit");
        timers
    };
    assert_eq!(thousands_of_seconds(), [30, 30]);
    rig.connect_as("postgres", "pgbouncer").run("set tcp_keepidle = 20000");
    wait_until("new sockets have the new value", || thousands_of_seconds() == [20, 20]);
}

fn own_port(client: &Client) -> u16 {
    client.socket().local_addr().unwrap().as_socket().unwrap().port()
}

#[test]
fn a_silent_client_is_accepted_only_without_tcp_defer_accept() {
    let pooler = start("workers = 1\n");
    let mut admin = admin(pooler.site());
    let mut is_accepted = |command| {
        admin.run(command);
        let silent = Client::open(&pooler.address());
        // One listener accepts in order.
        knock(pooler.site(), "later");
        admin.run("show sockets").rows().iter().any(|row| row[6] == own_port(&silent).to_string())
    };
    assert!(!is_accepted("show version"));
    assert!(is_accepted("set tcp_defer_accept = 0"));
    assert!(!is_accepted("reload"));
}

#[test]
fn sigusr1_pauses_and_sigusr2_resumes() {
    let mut rig = Rig::pool_of_one();
    let mut client = rig.connect();
    client.run("select 1");
    rig.pooler.signal(Signal::USR1);
    rig.wait_for_backends("true", 0);
    enqueue(&mut client, "select 1");
    assert_eq!(rig.backends("true"), 0);
    rig.pooler.signal(Signal::USR2);
    assert_eq!(client.read_reply().value(), "1");
}
