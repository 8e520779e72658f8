//! The batch that takes a server to a client's settings.

use super::{greeting, message, messages, play, tags};
use crate::relay::{Greeting, ServerSettings, Settings};
use crate::wire::Reader;

fn startup(pairs: &[(&str, &str)]) -> Settings {
    let pairs: Vec<_> = pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    Settings::from_startup(&pairs)
}

fn wanted(pairs: &[(&str, &str)]) -> Settings {
    greeting().settings_for(&startup(pairs))
}

/// A server that has been taken to these settings, and has reported those that it reports.
fn server_with(pairs: &[(&str, &str)]) -> ServerSettings {
    let mut server = ServerSettings::new(greeting());
    for (name, value) in pairs.iter().filter(|(name, _)| ["timezone", "intervalstyle"].contains(name)) {
        server.report(format!("{name}\0{value}\0").as_bytes()).unwrap();
    }
    server.replayed(&wanted(pairs));
    server
}

/// Each call of `set_config`, as `name=value` or, for a reset, `name`.
fn replay(server: &ServerSettings, wanted: &Settings) -> Vec<String> {
    let mut batch = Vec::new();
    server.encode_replay(wanted, &mut batch);
    let all = messages(&batch);
    assert_eq!(all[1].body, b"pgshoal_own\0SELECT pg_catalog.set_config($1, $2, false)\0\0\0");
    let binds = all.iter().filter(|message| message.tag == b'B');
    let calls: Vec<_> = binds.map(|bind| parameters(bind.body).join("=")).collect();
    assert_eq!(tags(&batch), format!("CP{}CS", "BE".repeat(calls.len())));
    calls
}

fn parameters(bind: &[u8]) -> Vec<String> {
    let mut rest = bind.strip_prefix(b"\0pgshoal_own\0\0\0\0\x02").expect("two text parameters");
    let mut values = Vec::new();
    for _ in 0..2 {
        let length = Reader::new(rest).u32().unwrap();
        rest = &rest[4..];
        if length != u32::MAX {
            values.push(String::from_utf8(rest.split_off(..length as usize).unwrap().into()).unwrap());
        }
    }
    assert_eq!(rest, [0, 0]);
    values
}

#[test]
fn only_what_differs_is_set() {
    let server = server_with(&[("timezone", "CET"), ("work_mem", "1MB")]);
    assert!(server.matches(&wanted(&[("work_mem", "1MB"), ("timezone", "CET")])));
    assert_eq!(replay(&server, &wanted(&[("timezone", "CET"), ("work_mem", "1mb")])), ["work_mem=1mb"]);
}

#[test]
fn a_promotion_changes_the_greeting_and_no_setting() {
    let mut server = ServerSettings::new(Greeting::new(vec![("in_hot_standby".into(), "on".into())]).into());
    assert!(server.greeting().is_of_standby());
    server.report(b"in_hot_standby\0off\0").unwrap();
    assert!(!server.greeting().is_of_standby() && server.matches(&Settings::default()));
}

#[test]
fn what_the_last_client_set_is_undone() {
    let server = server_with(&[("intervalstyle", "iso_8601"), ("timezone", "CET"), ("work_mem", "1MB")]);
    assert_eq!(replay(&server, &wanted(&[])), ["intervalstyle", "work_mem", "timezone=UTC"]);
}

#[test]
fn values_travel_as_they_are_and_empty_is_not_unset() {
    let path = "\"$user\", a'); DROP TABLE t; --\\";
    let calls = replay(&server_with(&[]), &wanted(&[("search_path", path), ("my.flag", "")]));
    assert_eq!(calls, ["my.flag=".into(), format!("search_path={path}")]);
}

#[test]
fn the_order_is_login_role_resets_encoding_settings_identity() {
    let server = server_with(&[("role", "old"), ("work_mem", "1MB")]);
    let pairs = [("a.b", "1"), ("client_encoding", "LATIN1"), ("role", "r"), ("session_authorization", "s")];
    assert_eq!(
        replay(&server, &wanted(&pairs)),
        ["role", "work_mem", "client_encoding=LATIN1", "a.b=1", "session_authorization=s", "role=r"]
    );
}

#[test]
fn a_role_is_left_and_taken_again_around_any_change() {
    let calls = replay(&server_with(&[("role", "r")]), &wanted(&[("role", "r"), ("work_mem", "1MB")]));
    assert_eq!(calls, ["role", "work_mem=1MB", "role=r"]);
}

#[test]
fn half_a_datestyle_does_not_inherit_the_other_half() {
    let calls = replay(&server_with(&[]), &wanted(&[("datestyle", "German")]));
    assert_eq!(calls, ["datestyle", "datestyle=German"]);
}

#[test]
fn the_servers_spelling_is_kept_and_told_to_the_client() {
    let (mut server, asked) = (server_with(&[]), wanted(&[("datestyle", "iso")]));
    server.replayed(&asked);
    assert!(server.matches(&wanted(&[])));
    let mut corrections = Vec::new();
    server.encode_corrections(&asked, &mut corrections);
    assert_eq!(corrections, message(b'S', b"DateStyle\0ISO, MDY\0"));
}

#[test]
fn a_reported_change_follows_the_client_unless_it_is_read_only() {
    let mut talk = play(">Q");
    talk.server_sends(&message(b'S', b"is_superuser\0off\0")).0.unwrap();
    let talk = talk.play("<CSZ free");
    assert_eq!(replay(&server_with(&[]), &talk.relay.settings), ["timezone=Asia/Tokyo"]);
}

#[test]
fn unreported_settings_are_set_again_after_a_statement_that_may_have_changed_them() {
    let pairs = [("timezone", "CET"), ("work_mem", "1MB")];
    for command in ["SET\0", "RESET\0", "DISCARD ALL\0"] {
        let mut talk = play(">Q");
        talk.server.settings = server_with(&pairs);
        talk.server_sends(&message(b'C', command.as_bytes())).0.unwrap();
        assert!(!talk.server.settings.matches(&wanted(&pairs)), "after {command:?}");
        assert_eq!(replay(&talk.server.settings, &wanted(&pairs)), ["work_mem=1MB"]);
    }
}

#[test]
fn an_application_name_is_made_printable_and_needs_no_check() {
    let named = [("application_name", "caf\u{e9}\n"), ("timezone", "UTC")];
    assert_eq!(replay(&server_with(&[]), &wanted(&named)), ["application_name=caf???"]);
    assert!(!startup(&named).need_checking(&greeting()));
    assert!(startup(&[("timezone", "utc")]).need_checking(&greeting()));
}
