//! What each text asks of the node, and who may ask it.

use super::*;
use crate::mail::Shutdown;

fn set(key: &str, value: &str) -> Command {
    Command::Set { key: key.into(), value: value.to_owned().into() }
}

fn every_command() -> Vec<(&'static str, Command, &'static str)> {
    let name = |name: &str| Some(name.to_owned());
    vec![
        ("pause", Command::Pause(None), "PAUSE"),
        (" PaUsE\tShop ;\n", Command::Pause(name("Shop")), "PAUSE"),
        ("PAUSE \"a \"\"b\"\"; é\"", Command::Pause(name("a \"b\"; é")), "PAUSE"),
        // A script's empty variable must not mean every database.
        ("KILL \"\"", Command::Kill(name("")), "KILL"),
        ("/* why */ KILL -- all", Command::Kill(None), "KILL"),
        ("RESUME 1st", Command::Resume(name("1st")), "RESUME"),
        ("DISABLE a_b", Command::Disable("a_b".into()), "DISABLE"),
        ("ENABLE a_b", Command::Enable("a_b".into()), "ENABLE"),
        ("RECONNECT", Command::Reconnect(None), "RECONNECT"),
        ("WAIT_CLOSE a", Command::WaitClose(name("a")), "WAIT_CLOSE"),
        ("KILL_CLIENT 12", Command::KillClient(12), "KILL_CLIENT"),
        ("CANCEL_CLIENT \"7\"", Command::CancelClient(7), "CANCEL_CLIENT"),
        ("RECLAIM 3", Command::Reclaim(3), "RECLAIM"),
        ("RELOAD;", Command::Reload, "RELOAD"),
        ("SHUTDOWN", Command::Shutdown(None), "SHUTDOWN"),
        ("SHUTDOWN wait_for_clients", Command::Shutdown(Some(Shutdown::WaitForClients)), "SHUTDOWN"),
        ("SHUTDOWN WAIT_FOR_SERVERS", Command::Shutdown(Some(Shutdown::WaitForServers)), "SHUTDOWN"),
        ("SET verbose=0", set("verbose", "0"), "SET verbose=0"),
        ("set Pool_Mode TO session;", set("pool_mode", "session"), "SET pool_mode=session"),
        ("SET logfile = ''", set("logfile", ""), "SET logfile="),
    ]
}

#[test]
fn each_command_reaches_the_node_and_gets_its_tag() {
    for (text, command, tag) in every_command() {
        let mut desk = Desk::new();
        assert_eq!((desk.query(text), desk.commands), (vec![format!("C {tag}")], vec![command]), "{text}");
    }
}

#[test]
fn a_command_prints_as_it_is_typed_but_for_the_value_that_it_sets() {
    assert_eq!(set("auth_ldap_options", "secret").to_string(), "SET auth_ldap_options");
    assert_eq!(Command::Pause(Some("shop".into())).to_string(), "PAUSE shop");
    for (_, command, _) in every_command().into_iter().filter(|(.., tag)| !tag.starts_with("SET")) {
        let mut desk = Desk::new();
        desk.query(&command.to_string());
        assert_eq!(desk.commands, [command]);
    }
}

#[test]
fn a_value_may_be_quoted_or_bare() {
    for (text, value) in
        [("'it''s; -- a'", "it's; -- a"), ("\"a b\"", "a b"), ("1.5;", "1.5"), ("a,b", "a,b")]
    {
        let mut desk = Desk::new();
        desk.query(&format!("SET k = {text}"));
        assert_eq!(desk.commands, [set("k", value)]);
    }
}

#[test]
fn a_malformed_command_does_nothing() {
    let mut desk = Desk::new();
    for text in [
        "SUSPEND",
        "SHOW FDS",
        "SHOW",
        "SELECT 1",
        "KILL my-db",
        "KILL 'db'",
        "KILL \"db",
        "KILL é",
        "KILL /* db",
        "PAUSE a b",
        "PAUSE; RESUME",
        "; PAUSE",
        "SHUTDOWN WAIT_FOR_CLIENT",
        "RELOAD now",
        "SET verbose",
    ] {
        assert_eq!(desk.query(text), [format!("E invalid command '{text}', use SHOW HELP; (08P01)")]);
    }
    assert_eq!(desk.query("DISABLE"), ["E a database is required (08P01)"]);
    assert_eq!(desk.query("RECLAIM 65537"), ["E a peer_id is required (08P01)"]);
    assert_eq!(desk.query("KILL_CLIENT 12x"), ["E invalid client pointer supplied (08P01)"]);
    assert_eq!(desk.commands, []);
}

#[test]
fn only_an_admin_changes_anything() {
    let mut desk = Desk { rank: Some(Rank::Stats), ..Desk::new() };
    for text in every_command().into_iter().map(|(text, ..)| text).chain(["DISABLE", "KILL_CLIENT"]) {
        assert_eq!(desk.query(text), ["E admin access needed (08P01)"], "{text}");
    }
    for (view, _) in views::TABLES {
        desk.rows(view);
    }
    for text in ["SET extra_float_digits = 3", "SET application_name = 'a driver'"] {
        assert_eq!(desk.query(text), ["N SET ignored (00000)", "C SET"]);
    }
    assert_eq!(desk.commands, []);
}

#[test]
fn the_rank_at_execution_counts() {
    let mut desk = Desk::new();
    desk.say(|out| {
        parse(out, "s", "KILL");
        bind(out, "", "s", &[]);
    });
    desk.rank = Some(Rank::Stats);
    assert_eq!(desk.say(|out| execute(out, "", 0)), ["E admin access needed (08P01)"]);
    desk.say(encode::sync);
    desk.rank = None;
    assert_eq!(desk.query("SHOW CONFIG").last().unwrap(), "E not allowed (08P01)");
    assert_eq!(desk.commands, []);
}

#[test]
fn ranks_come_from_the_lists_the_owner_and_auth_type_any() {
    let (admin_users, stats_users) = (vec!["ann".into()], vec!["sam".into(), "ann".into()]);
    let config = Config { admin_users, stats_users, ..Config::default() };
    let open = Config { auth_type: AuthType::Any, ..config.clone() };
    for (config, user, is_owner, rank) in [
        (&config, "ann", false, Some(Rank::Admin)),
        (&config, "sam", true, Some(Rank::Stats)),
        (&config, "Ann", false, None),
        (&config, "joe", true, None),
        (&config, "pgbouncer", false, None),
        (&config, "pgbouncer", true, Some(Rank::Admin)),
        (&open, "ann", false, Some(Rank::Admin)),
        (&open, "pgbouncer", false, Some(Rank::Stats)),
    ] {
        assert_eq!(rank_of(config, user, is_owner), rank, "{user}");
    }
}

#[test]
fn the_nodes_warnings_and_errors_reach_the_client() {
    let mut desk = Desk::new();
    desk.verdict = Some(Reply::Done { warnings: vec!["a restart is needed".into()] });
    assert_eq!(desk.query("RELOAD"), ["N a restart is needed (01000)", "C RELOAD"]);
    desk.verdict = Some(Reply::Failed(ErrorResponse::new("F0000", "RELOAD failed")));
    assert_eq!(desk.query("RELOAD"), ["E RELOAD failed (F0000)"]);
}

#[test]
fn no_answer_repeats_a_secret() {
    let mut desk = Desk::of(Config { auth_ldap_options: "hunter2".to_owned().into(), ..Config::default() });
    for text in [
        "SET auth_ldap_options = 'hunter2'",
        "SET auth_ldap_options = hunter2 hunter2",
        "SET \"auth_ldap_options\" 'hunter2",
        "SHOW CONFIG",
    ] {
        let answer = desk.query(text).concat();
        assert!(answer.contains("auth_ldap_options") && !answer.contains("hunter2"), "{answer}");
    }
}
