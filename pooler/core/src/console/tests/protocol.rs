//! The extended protocol, and the bounds of a session.

use super::*;
use crate::census::{DatabaseRow, DatabaseStats, Stats, WorkerRow};
use crate::console::prepared::{PORTALS_MAX, STATEMENT_BYTES_MAX, STATEMENTS_MAX};
use crate::console::session::{MESSAGE_BYTES_MAX, TURN_BYTES};

fn run(out: &mut Vec<u8>, text: &str, formats: &[u16]) {
    parse(out, "", text);
    bind(out, "", "", formats);
    execute(out, "", 0);
}

fn tags(lines: &[String]) -> String {
    lines.iter().map(|line| &line[..1]).collect()
}

#[test]
fn a_named_statement_is_described_and_run_until_it_is_closed() {
    let mut desk = Desk::new();
    let described = desk.say(|out| {
        parse(out, "s", "SHOW STATE");
        encode::describe_statement(out, b"s");
        encode::sync(out);
    });
    assert_eq!(described, ["1", "t", "T key|value", "Z"]);
    let use_it = |out: &mut Vec<u8>| {
        bind(out, "", "s", &[0, 1]);
        describe_portal(out, "");
        execute(out, "", 0);
        encode::sync(out);
    };
    for _ in 0..2 {
        assert_eq!(
            desk.say(use_it),
            ["2", "T key|value(binary)", "D active|yes", "D paused|no", "C SHOW", "Z"]
        );
    }
    assert_eq!(desk.say(|out| encode::close_statement(out, b"s")), ["3"]);
    assert_eq!(desk.say(use_it), ["E prepared statement \"s\" does not exist (26000)", "Z"]);
}

#[test]
fn numbers_have_their_binary_forms() {
    let mut desk = Desk::new();
    desk.census.workers = vec![WorkerRow { clients: u32::MAX, transactions: 258, ..WorkerRow::default() }];
    let row = desk.say(|out| run(out, "SHOW WORKERS", &[1])).remove(2);
    let cells: Vec<_> = row.split('|').collect();
    assert_eq!(
        [cells[0], cells[1], cells[6]],
        [r"D \x00\x00\x00\x00", "~", r"\x00\x00\x00\x00\x00\x00\x01\x02"]
    );
    assert!(desk.say(|out| run(out, "SHOW WORKERS", &[]))[2].starts_with("D 0|4294967295|"));

    // From PostgreSQL's numeric_send.
    for (number, words) in [
        (0, &[0u16, 0, 0, 0][..]),
        (9999, &[1, 0, 0, 0, 9999]),
        (10_000, &[1, 1, 0, 0, 1]),
        (100_000_002, &[3, 2, 0, 0, 1, 0, 2]),
        (u64::MAX, &[5, 4, 0, 0, 1844, 6744, 737, 955, 1615]),
    ] {
        let stats =
            DatabaseStats { total: Stats { logins: number, ..Stats::default() }, ..Default::default() };
        desk.census.databases = vec![DatabaseRow { stats: Some(stats), ..DatabaseRow::default() }];
        let row = desk.say(|out| run(out, "SHOW STATS_TOTALS", &[1])).remove(2);
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_be_bytes()).collect();
        assert!(row.ends_with(&format!("|{}", bytes.escape_ascii())), "{number}: {row}");
    }
}

#[test]
fn a_row_limit_suspends_the_portal_until_its_batch_ends() {
    let mut desk = Desk { sockets: (1..=5).map(client).collect(), ..Desk::new() };
    let whole = desk.rows("CLIENTS");
    let mut lines = desk.say(|out| {
        parse(out, "", "SHOW CLIENTS");
        bind(out, "p", "", &[]);
        execute(out, "p", 3);
    });
    desk.sockets.clear();
    lines.extend(desk.say(|out| [1, 0, 0].into_iter().for_each(|limit| execute(out, "p", limit))));
    assert_eq!(tags(&lines), "12DDDsDsDCC");
    assert_eq!(lines.iter().filter_map(|line| line.strip_prefix("D ")).collect::<Vec<_>>(), whole);
    desk.say(encode::sync);
    assert_eq!(desk.say(|out| execute(out, "p", 0)), ["E portal \"p\" does not exist (34000)"]);
}

#[test]
fn a_command_has_no_rows_and_runs_once() {
    let mut desk = Desk::new();
    let lines = desk.say(|out| {
        run(out, "RELOAD", &[1]);
        describe_portal(out, "");
        execute(out, "", 0);
    });
    assert_eq!((&*tags(&lines), desk.commands), ("12CnE", vec![Command::Reload]));
}

#[test]
fn an_error_skips_to_the_sync() {
    type Mistake = fn(&mut Vec<u8>);
    let mistakes: [(Mistake, &str); 7] = [
        (|out| parse(out, "", "nonsense"), "invalid command"),
        (|out| parse(out, "s", "RELOAD"), "already exists (42P05)"),
        (|out| encode::bind(out, b"", b"s", &[None]), "no parameters"),
        (|out| bind(out, "", "s", &[2]), "unsupported format code: 2"),
        (|out| bind(out, "", "s", &[0, 0, 0]), "do not match"),
        (|out| [(); 2].iter().for_each(|()| bind(out, "p", "s", &[])), "already exists (42P03)"),
        (|out| run(out, "PAUSE", &[]), "already paused"),
    ];
    for (mistake, words) in mistakes {
        let mut desk = Desk { verdict: Some(Reply::Failed(refusal("already paused"))), ..Desk::new() };
        let lines = desk.say(|out| {
            parse(out, "s", "SHOW STATE");
            mistake(out);
            run(out, "KILL", &[]);
            encode::query(out, "KILL");
            encode::sync(out);
            encode::query(out, "");
        });
        let (error, rest) = lines[lines.len() - 4..].split_first().unwrap();
        assert!(error.contains(words) && rest == ["Z", "I", "Z"], "{lines:?}");
        assert!(!desk.commands.contains(&Command::Kill(None)));
    }
}

#[test]
fn a_drivers_ping_is_an_empty_query() {
    for text in ["", ";", "-- ping", " /* ping */ ;"] {
        assert_eq!(Desk::new().query(text), ["I"]);
    }
}

#[test]
fn statements_and_portals_are_bounded() {
    let long = format!("RELOAD{}", " ".repeat(30_000));
    for (text, room) in [("RELOAD", STATEMENTS_MAX), (&long, STATEMENT_BYTES_MAX / long.len())] {
        let mut desk = Desk::new();
        let lines = desk.say(|out| (0..=room).for_each(|name| parse(out, &name.to_string(), text)));
        assert!(lines.len() == room + 1 && lines[room].ends_with("(54000)"), "{:?}", lines.last());
        let lines = desk.say(|out| {
            encode::sync(out);
            encode::close_statement(out, b"0");
            parse(out, "x", text);
            parse(out, "", text);
        });
        assert_eq!(tags(&lines), "Z311");
    }
    let lines = Desk::new().say(|out| {
        parse(out, "", "RELOAD");
        (0..=PORTALS_MAX).for_each(|name| bind(out, &name.to_string(), "", &[]));
    });
    assert!(lines.len() == PORTALS_MAX + 2 && lines[PORTALS_MAX + 1].ends_with("(54000)"), "{lines:?}");
}

#[test]
fn a_broken_message_ends_the_session() {
    let too_long = [&b"Q"[..], &(MESSAGE_BYTES_MAX + 5).to_be_bytes()].concat();
    for bytes in [&too_long[..], b"Q\0\0\0\x08KILL", b"p\0\0\0\x04", b"D\0\0\0\x06X\0"] {
        let mut desk = Desk::new();
        assert_eq!(tags(&desk.say(|out| out.extend(bytes))), "E");
        assert!(desk.has_ended && desk.commands.is_empty());
    }
}

#[test]
fn a_call_answers_a_bounded_amount_and_nothing_while_it_waits() {
    let (config, mut session) = (Config::default(), Session::default());
    let context = Context { config: &config, rank: Some(Rank::Admin) };
    let (mut input, mut out) = (vec![], vec![]);
    (0..1000).for_each(|_| encode::query(&mut input, "SHOW CONFIG"));
    let progress = session.handle_bytes(&input, context, &mut out).unwrap();
    assert!(progress.consumed > 0 && out.len() < 2 * TURN_BYTES, "{} bytes", out.len());

    input.clear();
    (0..2).for_each(|_| encode::query(&mut input, "SHOW CLIENTS"));
    let progress = session.handle_bytes(&input, context, &mut out).unwrap();
    assert_eq!(
        (progress.consumed, progress.outcome),
        (input.len() / 2, Some(Request::Listing(Listing::Clients)))
    );
    out.clear();
    session.handle_reply(Reply::Page(vec![client(1)]), context, &mut out);
    assert_eq!(session.handle_bytes(&input, context, &mut out).unwrap().consumed, 0);
    assert_eq!(messages(&out).iter().map(|message| message.tag).collect::<Vec<_>>(), b"D");
}
