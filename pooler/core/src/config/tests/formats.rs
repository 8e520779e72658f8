use std::time::Duration;

use super::{assert_refused, ini, load, load_files, load_ini, reader};
use crate::config::{Config, PoolMode, Secret, ini_to_toml};

const EXAMPLE_INI: &str = include_str!("../../../../packaging/pgbouncer.ini");
const EXAMPLE_TOML: &str = include_str!("../../../../packaging/pgshoal.toml");

#[test]
fn examples_agree_and_give_no_warning() {
    let loaded = load("pgbouncer.ini", EXAMPLE_INI).unwrap();
    assert_eq!(loaded.warnings, [""; 0]);
    assert_eq!((loaded.config.databases.len(), loaded.config.users.len()), (2, 3));
    assert_eq!(load("pgshoal.toml", EXAMPLE_TOML), Ok(loaded));
}

#[test]
fn content_decides_the_format_when_the_name_does_not() {
    let expected = Ok(load("pgbouncer.ini", EXAMPLE_INI).unwrap());
    assert_eq!(load("pool.conf", EXAMPLE_INI), expected);
    assert_eq!(load("pool.conf", EXAMPLE_TOML), expected);
    assert_eq!(load("pool.conf", "listen_port = 7").unwrap().config.listen_port, 7);
    assert_refused(load("pool.conf", "[databases.a]\nhost = h"), "pool.conf:2: host: invalid TOML");
}

#[test]
fn files_read_alike_however_they_were_saved() {
    for (name, text) in [("t.ini", EXAMPLE_INI), ("t.toml", EXAMPLE_TOML)] {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let forms: [Vec<u8>; 7] = [
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            marked.into(),
            text.replace('\n', "\r").into(),
            text.replace(' ', "\t").replace('\n', " \t\n\t").into(),
            text.trim_end().into(),
            [b"# caf\xe9\n", text.as_bytes()].concat(),
        ];
        let expected = Ok(load(name, text).unwrap());
        for (index, bytes) in forms.iter().enumerate() {
            assert_eq!(load_files(&[(name, bytes)]), expected, "{name}, form {index}");
        }
    }
}

#[test]
fn other_encodings_are_refused() {
    assert_refused(load_files(&[("t.ini", b"[databases]\r\ncaf\xe9 =")]), "t.ini:2: expected UTF-8");
    assert_refused(load_files(&[("t.ini", b"[\0u\0")]), "t.ini:1: expected UTF-8");
    assert_refused(load_files(&[("t.ini", b"\xff\xfe[\0u")]), "t.ini: damaged UTF-16");
}

#[test]
fn ini_values_as_people_type_them() {
    let config = ini(
        "server_round_robin = Yes\nlog_connections = OFF ; noisy\nmax_client_conn = 500 # peak\n\
                      Pool_Mode = \"Transaction\" ; why\nadmin_users = a, b c ; the bosses\npidfile =\n\
                      unix_socket_dir = /run/a#b\nunix_socket_mode = 0770\nlisten_backlog = 0x10\n\
                      ignore_startup_parameters = Extra_Float_Digits\nserver_reset_query = RESET ALL ; SELECT 1 # 2",
    );
    let expected = Config {
        server_round_robin: true,
        log_connections: false,
        max_client_conn: 500,
        pool_mode: PoolMode::Transaction,
        admin_users: vec!["a".into(), "b".into(), "c".into()],
        unix_socket_dir: "/run/a#b".into(),
        unix_socket_mode: 0o770,
        listen_backlog: 16,
        ignore_startup_parameters: vec!["extra_float_digits".into()],
        server_reset_query: "RESET ALL ; SELECT 1 # 2".into(),
        ..ini("")
    };
    assert_eq!(config, expected);
    assert_eq!(ini("server_reset_query =").server_reset_query, "");
}

#[test]
fn times_take_fractions_and_units() {
    let ten_years = 315_360_000_000_000;
    for (text, micros) in [
        ("0", None),
        ("0s", None),
        ("1.5", Some(1_500_000)),
        ("250ms", Some(250_000)),
        ("30 s", Some(30_000_000)),
        ("2min", Some(120_000_000)),
        ("1h", Some(3_600_000_000)),
        ("0.0000000001", Some(1)),
        ("1e300d", Some(ten_years)),
    ] {
        let config = ini(&format!("query_wait_timeout = {text}"));
        assert_eq!(config.query_wait_timeout, micros.map(Duration::from_micros), "{text}");
    }
    for text in ["-1", "nan", "inf", "1,5", "3 weeks", "s"] {
        assert_refused(load_ini(&format!("server_lifetime = {text}")), "server_lifetime: expected seconds");
    }
}

#[test]
fn the_later_of_two_lines_replaces_the_earlier() {
    let twice =
        ini("auth_type = hba\nauth_type = trust\n[databases]\na = host=h pool_size=3\na = port=1 port=2");
    assert_eq!(twice, ini("auth_type = trust\n[databases]\na = port=2"));
}

#[test]
fn connection_strings_quote_as_in_pgbouncer() {
    let config = ini("[databases]\n'a b' = dbname = 'it''s ; x\\'  user=o'n#e password= YQ== ; note\nbare =");
    let entry = &config.databases["a b"];
    assert_eq!((entry.dbname.as_deref(), entry.user.as_deref()), (Some("it's ; x\\"), Some("o'n#e")));
    assert_eq!(entry.password, Some(Secret::Plain("YQ==".into())));
    assert_eq!(config.databases["bare"], Default::default());
}

#[test]
fn toml_entries_have_three_forms() {
    let text = "auth_file = 'userlist.txt'\nunix_socket_mode = 0o770\n[pgbouncer]\nmax_client_conn = 1_000\n\
                [databases]\na = 'port=1'\nb = { port = 2 }\n[databases.c]\nport = 3";
    let same =
        "unix_socket_mode = 0770\nmax_client_conn = 1000\n[databases]\na = port=1\nb = port=2\nc = port=3";
    assert_eq!(load("t.toml", text).unwrap().config, ini(same));
}

#[test]
fn an_included_file_shares_the_section_and_names_its_own_lines() {
    let main = ("t.ini", &b"[databases]\n%include  more.ini \nu = pool_size=2"[..]);
    let config = load_files(&[main, ("more.ini", b"a = port=1\n[users]")]).unwrap().config;
    assert_eq!((config.databases["a"].port[0], config.user_settings["u"].pool_size), (1, Some(2)));
    assert_refused(load_files(&[main, ("more.ini", b"\n\na = port=x")]), "more.ini:3: database \"a\": port");
    assert_refused(load_files(&[main]), "t.ini:2: %include: cannot read \"more.ini\"");
}

#[test]
fn includes_come_to_an_end() {
    assert_refused(load("t.ini", "%include t.ini"), "nested more than 10 deep");
    let level = |next: &str| format!("%include {next}\n").repeat(200);
    let (top, middle) = (level("b"), level("c"));
    let files = [("a.ini", top.as_bytes()), ("b", middle.as_bytes()), ("c", b"")];
    assert_refused(load_files(&files), "more than 10000 files");
}

#[test]
fn an_ini_becomes_the_toml_that_a_person_would_write() {
    let main = b"[databases]\n* = host=a,b reserve_pool=2 password='it''s' user=u\n%include more";
    let more = b"[pgbouncer]\nlisten_addr = *, ::1\nunix_socket_mode = 0770\nlog_stats = 1\nlog_stats = 0\n\
                 query_timeout = 1500ms\nauth_file = absent";
    let expected = r#"[pgshoal]
listen_addr = ["*", "::1"]
unix_socket_mode = 0o770
log_stats = false
query_timeout = 1.5
auth_file = "absent"

[databases."*"]
host = "a,b"
reserve_pool_size = 2
password = "it's"
user = "u"
"#;
    assert_eq!(ini_to_toml("t.ini", &mut reader(&[("t.ini", main), ("more", more)])).unwrap(), expected);
    assert_refused(ini_to_toml("t", &mut reader(&[("t", b"user = { env = 'A' }")])), "TOML already");
    assert_refused(
        ini_to_toml("t.ini", &mut reader(&[("t.ini", b"[pgbouncer]\nport = 1")])),
        "t.ini:2: unknown key",
    );
}
