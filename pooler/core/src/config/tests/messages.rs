use super::{assert_refused, load, load_files, load_ini};

#[test]
fn ini_errors_name_line_key_and_expectation() {
    for (text, expected) in [
        ("listen_port = 70000", "t.ini:2: listen_port: expected a whole number from 1 to 65535"),
        ("workers = 1025", "t.ini:2: workers: expected a whole number from 0 to 1024"),
        ("peer_id = 16384", "peer_id: expected a whole number from 0 to 16383"),
        ("\nmax_client_conn =", "t.ini:3: max_client_conn: has no value; expected a whole number"),
        ("pool_mode = tx", "pool_mode: expected one of session, transaction, statement"),
        ("unix_socket_mode = 777", "unix_socket_mode: expected an octal mode"),
        ("server_close_timeout = 0", "above 0"),
        ("listen_addr = 127.0.0.1:6432", "listen_addr: expected a list"),
        ("pool_mdoe = session", "t.ini:2: unknown key \"pool_mdoe\"; did you mean \"pool_mode\"?"),
        ("syslog_facility = local8", "t.ini:2: syslog_facility: expected one of auth, authpriv"),
        ("metrics_addr = 9127", "t.ini:2: metrics_addr: expected an address and a port"),
        ("metrics_addr = ::1:9127", "metrics_addr: expected"),
        ("metrics_addr = *:9127", "metrics_addr: expected"),
        ("metrics_addr = localhost:70000", "metrics_addr: expected"),
        ("metrics_addr = http://localhost:9127", "metrics_addr: expected"),
        ("default_pool_size = -1", "default_pool_size: expected a whole number"),
        ("[databases]\na = port=-1", "port: expected a whole number"),
        ("[databases]\na = host=one,,two", "host: expected a host name"),
        ("[database]", "did you mean \"databases\"?"),
        ("[users", "t.ini:2: expected [section]"),
        ("listen_port: 1", "t.ini:2: expected name = value"),
        ("unix_socket_dir =", "t.ini:2: nowhere to listen"),
        ("[databases]\na = prot=1", "t.ini:3: database \"a\": unknown key \"prot\"; did you mean \"port\"?"),
        ("[databases]\na = user= dbname=b", "database \"a\": pair 1: expected a value"),
        ("[databases]\npgbouncer = port=1", "reserved"),
        ("auth_type = any\n[databases]\na = user=u\nb =", "t.ini:5: database \"b\": expected user"),
        ("listen_addr = *\nunix_socket_dir =\n[databases]\na =", "database \"a\": expected host"),
        ("[users]\nu = host=h", "t.ini:3: user \"u\": unknown key \"host\""),
        ("[peers]\n1 = hots=h", "did you mean \"host\"?"),
    ] {
        assert_refused(load_ini(text), expected);
    }
    assert_refused(load("t.ini", "listen_port = 1"), "t.ini:1: expected a section");
    assert_refused(load("t.ini", "[pgshoal]\nauth_file = gone"), "t.ini:2: auth_file: cannot read \"gone\"");
}

#[test]
fn names_and_socket_paths_stop_at_their_limits() {
    let database = |bytes| load_ini(&format!("[databases]\n{} =", "n".repeat(bytes)));
    assert!(database(63).is_ok());
    assert_refused(database(64), "expected a name of 1 to 63 bytes");
    for key in ["unix_socket_dir", "[databases]\na = host"] {
        let socket =
            |bytes: usize| load_ini(&format!("{key}={}", "/".repeat(bytes - "/.s.PGSQL.5432".len())));
        assert!(socket(107).is_ok());
        assert_refused(socket(108), "the socket's path has 108 bytes");
    }
}

#[test]
fn toml_errors_name_line_key_and_expectation() {
    for (text, expected) in [
        ("\npool_mode = transaction", "t.toml:2: pool_mode: invalid TOML"),
        ("workers = 1\nworkers = 2", "t.toml:2: workers: invalid TOML: duplicate key"),
        ("[pgshoal]\n\nworkers = -1", "t.toml:3: workers: expected a whole number"),
        ("admin_users = ['a', 1]", "admin_users: expected a list"),
        (
            "[databases.a]\nuser = 'u'\npassword = 0x10",
            "t.toml:3: database \"a\": password: expected a string",
        ),
        ("[databases.a]\ntimezone = \"a\\u0000b\"", "timezone: expected a string"),
        ("[databases.a]\nhost = ['a', 'b:1']", "host: expected a host name"),
        (
            "[databases]\n\"a\\nb\" = 1",
            "t.toml:2: database \"a\\nb\": expected a table or a connection string",
        ),
        ("[[databases]]\nhost = 'h'", "t.toml:1: \"databases\": expected a table"),
        ("[pgshoal]\n[user.a]", "t.toml:2: unknown section \"user\""),
    ] {
        assert_refused(load("t.toml", text), expected);
    }
}

#[test]
fn errors_never_quote_a_password() {
    for (entry, expected) in [
        ("password='hunter2", "pair 1: expected a closing quote"),
        ("password='a'hunter2'", "pair 1: expected a closing quote"),
        ("password=my hunter2", "pair 2: expected key=value"),
        ("password=my hunter=2", "unknown key after the password"),
        ("pasword=hunter2", "did you mean \"password\"?"),
        ("password=SCRAM-SHA-256$hunter2", "password: expected"),
        ("postgres://u:hunter2@h/db?sslmode=disable", "expected key=value"),
        ("host=postgres://u:hunter2@h/db", "host: expected a host name"),
    ] {
        assert_refused(load_ini(&format!("[databases]\na = {entry}")), expected);
    }
    for line in ["password = hunter2", "password = \"hunter2", "password = \"\\hunter2\"", "hunter2 = = 1"] {
        assert_refused(load("t.toml", &format!("[databases.a]\n{line}")), "t.toml:2: ");
    }
    assert_refused(load("users", "\"alice\" \"hunter2\""), "users:1: ");
    assert_refused(load_files(&[("postgres://u:hunter2@h/db", b"")]), "a URL goes after --upstream");
}

#[test]
fn settings_for_logins_must_fit_together() {
    const TLS: &str = "client_tls_cert_file = c\nclient_tls_key_file = k\nclient_tls_sslmode";
    for (text, problem) in [
        ("server_tls_sslmode = requier", "expected one of disable, allow"),
        ("client_tls_sslmode = require", "t.ini:2: client_tls_sslmode: needs client_tls_cert_file"),
        (&format!("{TLS} = verify-ca"), "needs client_tls_ca_file"),
        (&format!("auth_type = cert\n{TLS} = require"), "t.ini:2: auth_type: cert needs client_tls_ca_file"),
        ("auth_type = passthrough", "passthrough needs TLS"),
        ("auth_type = hba", "hba needs auth_hba_file"),
        ("auth_type = ldap\nauth_ldap_options = ldapbindpasswd=hunter2", "t.ini:3: auth_ldap_options: "),
        ("server_tls_negotiation = direct", "direct needs server_tls_sslmode = require"),
        ("proxy_protocol_networks = 10.0.0.0/33", "a network such as 10.0.0.0/8"),
        ("auth_user = u\nauth_dbname = b\n[databases]\na = host=h", "is not in [databases]"),
        ("[databases]\na = user=u password=hunter2 password_file=f", "only one of password"),
    ] {
        assert_refused(load_ini(text), problem);
    }
    let lenient = load_ini("client_tls_sslmode = prefer").unwrap();
    assert!(lenient.warnings[0].contains("no TLS is offered"), "{:?}", lenient.warnings);
}

#[test]
fn keys_without_effect_warn_once_each() {
    let text = "pkt_buf = 1\npkt_buf = 2\nresolv_conf = /etc/other\n[databases]\na = min_pool_size=2 password=p\n\
                [users]\nu = query_timeout=5\n[peers]\n1 = host=h port=1";
    let expected = [
        "t.ini:3: pkt_buf has no effect in pgshoal: a worker reads into one large buffer for all its connections",
        "t.ini:4: resolv_conf has no effect in pgshoal: host names go to the system's resolver",
        "t.ini:6: database \"a\": password has no effect without user",
        "t.ini: peer_id: is not set, so no cancel is forwarded to [peers]",
    ];
    assert_eq!(load_ini(text).unwrap().warnings, expected);
    let nobody = "t.ini: auth_file is not set and no user has a password, so no client can log in";
    assert_eq!(load("t.ini", "").unwrap().warnings, [nobody]);
}

#[test]
fn leaving_off_what_has_no_effect_gives_no_warning() {
    let text = "dns_zone_check_period = 0.0\nresolv_conf =\ntrack_extra_parameters = ''";
    assert_eq!(load_ini(text).unwrap().warnings, [""; 0]);
}

#[test]
fn an_ini_from_a_fleet_runs_one_worker() {
    let fleet = load_ini("so_reuseport = 1").unwrap();
    assert_eq!(fleet.config.worker_count(8), 1);
    assert!(
        matches!(&fleet.warnings[..], [only] if only.starts_with("t.ini:2: so_reuseport without workers"))
    );
    let toml = load("t.toml", "so_reuseport = true\nauth_type = 'any'");
    for chosen in [load_ini("so_reuseport = 1\nworkers = 0").unwrap(), toml.unwrap()] {
        assert_eq!((chosen.config.worker_count(8), chosen.warnings.len()), (8, 0));
    }
}
