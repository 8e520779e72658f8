//! What a client sends before it is challenged.

use super::*;

const CANCEL: u32 = 80_877_102;
const SSL: u32 = 80_877_103;
const GSS: u32 = 80_877_104;

fn open_door() -> Door {
    Door::new(AuthType::Any, None)
}

fn enter(bytes: &[u8]) -> Result<Identity, ErrorResponse> {
    open_door().feed(bytes).map(|outcome| identity(outcome.unwrap()))
}

fn settings_of(fields: &[(&str, &str)]) -> Result<Vec<String>, ErrorResponse> {
    let parameters = enter(&startup(&[&[("user", USER)], fields].concat()))?.parameters;
    Ok(parameters.iter().map(|(name, value)| format!("{name}={}", String::from_utf8_lossy(value))).collect())
}

#[test]
fn each_encryption_request_is_declined_once() {
    for order in [[SSL, GSS], [GSS, SSL]] {
        let declined = || {
            let mut door = open_door();
            order.iter().for_each(|&code| assert!(door.feed(&packet(code, b"")).unwrap().is_none()));
            assert_eq!((&door.out[..], door.login.claimed()), (&b"NN"[..], None));
            door
        };
        assert!(declined().feed(&startup(&[("user", USER)])).unwrap().is_some());
        assert!(matches!(declined().feed(&packet(CANCEL, &[1; 8])), Ok(Some(ClientOutcome::Cancel(_)))));
        for code in order {
            assert_refused(declined().feed(&packet(code, b"")), "08P01", "a second");
        }
    }
}

#[test]
fn bytes_behind_an_encryption_request_end_the_connection() {
    for code in [SSL, GSS] {
        assert_refused(enter(&[packet(code, b""), vec![0]].concat()), "08P01", "unencrypted data");
        assert_refused(enter(&packet(code, b"x")), "08P01", "invalid length");
    }
}

#[test]
fn direct_tls_is_named() {
    assert_refused(enter(&[0x16]), "0A000", "TLS");
}

#[test]
fn a_cancel_key_has_8_to_260_bytes() {
    for length in [8, 36, 260] {
        let mut request = vec![];
        encode_cancel_request(&vec![7; length], &mut request);
        assert_eq!(request, packet(CANCEL, &vec![7; length]));
        let outcome = open_door().feed(&request);
        assert!(matches!(outcome, Ok(Some(ClientOutcome::Cancel(key))) if key == vec![7; length]));
    }
    for length in [0, 7, 261] {
        assert_refused(enter(&packet(CANCEL, &vec![7; length])), "08P01", "cancel request");
    }
}

#[test]
fn a_bad_length_is_refused_from_the_header() {
    for length in [0, 7, 10_001, u32::MAX] {
        assert_refused(enter(&length.to_be_bytes()), "08P01", "invalid length of startup packet");
    }
    let longest = startup(&[("user", USER), ("x", &"y".repeat(9977))]);
    assert_eq!((longest.len(), enter(&longest).is_ok()), (10_000, true));
}

#[test]
fn a_broken_layout_is_refused() {
    for body in [&b""[..], b"user", b"user\0", b"user\0a\0", b"user\0a\0\0x", b"user\0a\0\0value\0\0"] {
        assert_refused(enter(&packet(196_608, body)), "08P01", "layout");
    }
}

#[test]
fn other_major_versions_are_refused() {
    assert_refused(enter(&packet(2 << 16, b"user\0a\0\0")), "0A000", "protocol 2.0");
    assert_refused(enter(&packet(4 << 16, b"user\0a\0\0")), "0A000", "protocol 4.0");
}

#[test]
fn negotiation_comes_once_and_before_the_challenge() {
    let cases: [(u32, &[u8], &[u8]); 5] = [
        (3, b"user\0alice\0\0", b"\0\x03\0\x02\0\0\0\0"),
        (0, b"_pq_.a\0on\0user\0alice\0\0", b"\0\x03\0\0\0\0\0\x01_pq_.a\0"),
        (1, b"_pq_.a\0on\0user\0alice\0\0", b"\0\x03\0\x01\0\0\0\x01_pq_.a\0"),
        (2, b"_pq_.a\0on\0user\0alice\0\0", b"\0\x03\0\x02\0\0\0\x01_pq_.a\0"),
        (9999, b"_pq_.a\0\0user\0alice\0_pq_.b\0x\0\0", b"\0\x03\0\x02\0\0\0\x02_pq_.a\0_pq_.b\0"),
    ];
    for (minor, body, answer) in cases {
        let mut door = Door::new(AuthType::Plain, Some(plain(PASSWORD)));
        door.feed(&packet(196_608 + minor, body)).unwrap();
        assert_eq!(identity(door.feed(&password_message(b"pencil")).unwrap().unwrap()).parameters, []);
        assert_eq!(door.out, [message(b'v', answer), auth_request(3, b"")].concat());
    }
}

#[test]
fn versions_up_to_3_2_need_no_negotiation() {
    for (minor, version) in
        [(0, ProtocolVersion::V3_0), (1, ProtocolVersion::V3_0), (2, ProtocolVersion::V3_2)]
    {
        let mut door = open_door();
        let outcome = door.feed(&packet(196_608 + minor, b"user\0alice\0\0"));
        assert_eq!((identity(outcome.unwrap().unwrap()).version, door.out), (version, vec![]));
    }
}

#[test]
fn bytes_behind_the_login_are_left_to_the_caller() {
    let mut door = open_door();
    let query = message(b'Q', b"select 1\0");
    assert!(door.feed(&[startup(&[("user", USER)]), query.clone()].concat()).unwrap().is_some());
    assert_eq!(door.unread, query);
}

#[test]
fn names_have_one_spelling() {
    let names = |user: &str, database: &str| {
        let identity = enter(&startup(&[("user", user), ("database", database)])).unwrap();
        (identity.user, identity.database)
    };
    assert_eq!(names("Al", ""), ("Al".into(), "Al".into()));
    assert_eq!(names(&"u".repeat(64), &"d".repeat(500)), ("u".repeat(63), "d".repeat(63)));
    assert_eq!(names(&"é".repeat(32), ""), ("é".repeat(31), "é".repeat(31)));

    assert_refused(enter(&startup(&[("database", "shop")])), "28000", "no PostgreSQL user name");
    assert_refused(enter(&packet(196_608, b"user\0\xff\0\0")), "28000", "user name is not valid UTF-8");
    assert_refused(enter(&packet(196_608, b"user\0a\0database\0\xff\0\0")), "28000", "database name");
}

#[test]
fn options_come_in_three_forms_with_escapes() {
    let options = " -c a=1\t-cB=x=y \x0b --Search-Path=one,\\ two-2\\\\ -c empty= --last=z\\";
    let expected = ["a=1", "b=x=y", "search_path=one, two-2\\", "empty=", "last=z"];
    assert_eq!(settings_of(&[("options", options)]).unwrap(), expected);
}

#[test]
fn switches_stand_for_settings_and_may_be_run_together() {
    let expected = ["datestyle=euro", "a=1", "work_mem=64", "enable_seqscan=off", "log_min_messages=debug1"];
    assert_eq!(
        settings_of(&[("options", "-c work_mem=9 -Eec a=1 -S 64 -fs -D dir -d1 --")]).unwrap(),
        expected
    );
}

#[test]
fn a_second_datestyle_keeps_the_half_that_it_does_not_name() {
    let cases = [
        ("dmy", "ISO", "ISO, dmy"),
        ("SQL,US", "ymd", "ymd, sql"),
        ("sql,ymd", "German", "German"),
        ("dmy", "?", "?"),
    ];
    for (earlier, later, expected) in cases {
        let settings = settings_of(&[("options", &format!("--datestyle={earlier}")), ("DateStyle", later)]);
        assert_eq!(settings.unwrap(), [format!("datestyle={expected}")]);
    }
}

#[test]
fn a_variant_takes_the_connect_time_settings_in_one_order_or_for_replication_all() {
    let split = |replication| {
        let named = |name: &str| (name.to_owned(), b"1".to_vec());
        let mut settings = ["temp_buffers", "work_mem", "log_connections"].map(named).to_vec();
        let variant = take_variant(&mut settings, replication);
        [variant.parameters, settings]
            .map(|list| list.into_iter().map(|(name, _)| name + " ").collect::<String>())
    };
    assert_eq!(split(None), ["log_connections temp_buffers ", "work_mem "]);
    assert_eq!(split(Some(Replication::Physical)), ["temp_buffers work_mem log_connections ", ""]);
}

#[test]
fn a_direct_setting_beats_options_and_a_later_one_an_earlier() {
    let fields = [("TimeZone", "CET"), ("timezone", "UTC"), ("options", "-c TIMEZONE=EST -c a=1 -c a=2")];
    assert_eq!(settings_of(&fields).unwrap(), ["a=2", "timezone=UTC"]);
}

#[test]
fn values_need_not_be_utf8_but_names_must() {
    assert_eq!(
        enter(&packet(196_608, b"user\0a\0x\0\xff\0\0")).unwrap().parameters,
        [("x".into(), vec![255])]
    );
    assert_refused(enter(&packet(196_608, b"user\0a\0\xff\0x\0\0")), "08P01", "UTF-8");
}

#[test]
fn broken_options_are_refused() {
    for options in
        ["-c", "-c a", "-c =1", "-c=1", "--=1", "-- a", "--a", "a=1", "-x", "-ex", "-S", "-fx", "-tp", "-"]
    {
        assert_refused(settings_of(&[("options", options)]), "42601", "invalid startup option");
    }
}

#[test]
fn the_packets_own_fields_cannot_pose_as_settings() {
    for name in ["USER", "Database", "Options", "REPLICATION", "_PQ_.x"] {
        assert_refused(settings_of(&[(name, "x")]), "42704", "unrecognized");
        let options = format!("-c {}=x", name.to_lowercase());
        assert_refused(settings_of(&[("options", &options)]), "42704", "unrecognized");
    }
}

#[test]
fn the_number_of_settings_is_bounded() {
    let options = |count| (0..count).map(|index| format!("--s{index}=1 ")).collect::<String>();
    assert_eq!(settings_of(&[("options", &options(256))]).unwrap().len(), 256);
    assert_refused(settings_of(&[("options", &options(257))]), "08P01", "more than 256");
}

#[test]
fn replication_is_physical_logical_or_off() {
    let cases = [
        (&["true", "T", "on", "yes", "1"][..], Some(Replication::Physical)),
        (&["database"], Some(Replication::Logical)),
        (&["false", "OFF", "n", "0"], None),
    ];
    for (values, expected) in cases {
        for value in values {
            let identity = enter(&startup(&[("user", USER), ("replication", value)])).unwrap();
            assert_eq!((identity.replication, identity.parameters), (expected, vec![]));
        }
    }
    for value in ["", "o", "maybe"] {
        assert_refused(settings_of(&[("replication", value)]), "22023", "replication");
    }
}
