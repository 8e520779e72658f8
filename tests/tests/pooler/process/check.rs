//! `--check`.

use std::fs;
use std::net::TcpListener;

use pgshoal_tests::Site;

use super::{pgshoal, run, write_ini};

fn check(site: &Site, lines: &str) -> (i32, String, String) {
    run(pgshoal(["--check"]).arg(write_ini(site, lines)))
}

#[test]
fn it_binds_makes_and_runs_nothing_and_advice_is_no_failure() {
    let site = Site::reserve();
    let _running = TcpListener::bind(("127.0.0.1", site.port())).unwrap();
    let lines = "logfile = FOLDER/log\npidfile = FOLDER/pid\nmax_client_conn = 2000000000\n\
                 [databases]\nshop = host=127.0.0.1 password_command='touch FOLDER/ran'\n";
    let (status, stdout, stderr) = check(&site, lines);
    assert_eq!((status, stdout.as_str()), (0, "the configuration is valid\n"), "{stderr}");
    assert!(stderr.contains("warning: ") && stderr.contains("descriptors"), "{stderr}");
    let mut names: Vec<_> =
        fs::read_dir(site.dir()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["pgbouncer.ini", "users.txt"]);
}

#[test]
fn it_finds_a_fault_in_each_thing_that_the_configuration_names() {
    let site = Site::reserve();
    site.write("junk", "junk\n");
    site.write("empty", "");
    let tls =
        "client_tls_sslmode = allow\nclient_tls_cert_file = FOLDER/junk\nclient_tls_key_file = FOLDER/junk";
    let faults = [
        ("auth_file = FOLDER/absent", "auth_file"),
        ("auth_type = hba\nauth_hba_file = FOLDER/junk", "junk:1"),
        (tls, "client_tls_cert_file"),
        ("server_tls_sslmode = verify-full\nserver_tls_ca_file = FOLDER/absent", "server_tls_ca_file"),
        ("auth_type = pam\nauth_pam_dir = FOLDER/absent", "pam"),
        ("user = nobody-by-this-name", "no user"),
        ("unix_socket_group = none-by-this-name", "no group"),
        ("unix_socket_dir = FOLDER/junk", "unix_socket_dir"),
        ("logfile = FOLDER", "logfile"),
        ("logfile = FOLDER/absent/log", "logfile"),
        ("pidfile = FOLDER/junk/pid", "pidfile"),
        ("[databases]\nshop = host=127.0.0.1 password_file=FOLDER/empty", "password_file"),
    ];
    for (lines, words) in faults {
        let (status, stdout, stderr) = check(&site, lines);
        assert!(status == 1 && stdout.is_empty() && stderr.contains(words), "{lines}: {stderr}");
    }
    let (_, _, stderr) = check(&site, &format!("{tls}\nlogfile = FOLDER\n"));
    assert!(stderr.contains("client_tls_cert_file") && stderr.contains("logfile"), "{stderr}");
}

#[test]
fn permissions_are_those_of_the_user_that_it_would_become() {
    let site = Site::reserve();
    let is_root = rustix::process::geteuid().is_root();
    let (status, _, stderr) = check(&site, if is_root { "user = nobody" } else { "user = root" });
    let expected = if is_root { (1, "Permission denied") } else { (0, "permissions were not checked") };
    assert!(status == expected.0 && stderr.contains(expected.1), "{stderr}");
}
