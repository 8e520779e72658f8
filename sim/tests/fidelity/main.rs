//! Plays the same bytes to the model and to real PostgreSQL, and requires the same replies and writes.
//!
//! Each conversation is sent at once, half-closed and read to its end, so nothing depends on timing.

mod conversation;
mod dialogues;
mod state;

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use conversation::Conversation;
use pgshoal_sim::postgres::{Auth, Event, Options, Output, Postgres as Model, SETUP_SQL, Tag, User};
use pgshoal_sim::rng::Rng;
use pgshoal_sim::wire::{self, Message, Splitter};
use pgshoal_tests::{DEADLINE, Postgres};

const CONVERSATIONS: u32 = 600;

/// Reported only by versions after 15.
const NEWLY_REPORTED: &[&str] = &["scram_iterations", "search_path"];

const TELLING_ROUTINES: &[&str] =
    &["FetchPreparedStatement", "StorePreparedStatement", "RevalidateCachedQuery"];

/// The starts of lines that the conversations must provoke, or else they prove too little.
#[rustfmt::skip]
const EXPECTED: &[&str] = &[
    "1", "2", "3", "A", "D", "G", "H", "I", "T", "V", "c", "d", "n", "s", "t", "Z I", "Z T", "Z E",
    "C COPY", "C DEALLOCATE\\x00", "C DISCARD ALL", "N NOTICE 00000", "N WARNING 25001", "N WARNING 25P01", "cut short",
    "E FATAL 08P01", "E FATAL 22023", "E ERROR 08006", "E ERROR 08P01", "E ERROR 22023", "E ERROR 23503",
    "E ERROR 23514", "E ERROR 25001", "E ERROR 25006", "E ERROR 25P01", "E ERROR 25P02", "E ERROR 26000",
    "E ERROR 34000", "E ERROR 42601", "E ERROR 42704", "E ERROR 42809", "E ERROR 42883", "E ERROR 42P03",
    "E ERROR 42P05", "E ERROR 55000", "E ERROR 55P02", "E ERROR 57014", "E ERROR P0001", "wrote",
];

#[test]
fn generated_conversations_get_the_same_replies_and_writes() {
    compare(CONVERSATIONS, EXPECTED, Conversation::generate);
}

#[rustfmt::skip]
const EXPECTED_OF_STATE: &[&str] = &[
    "A", "C SAVEPOINT", "C RELEASE", "C LOAD", "C DO", "C DROP TABLE", "C CLOSE CURSOR", "C DEALLOCATE\\x00",
    "S is_superuser = off", "S session_authorization = sim_g", "N WARNING 01000", "E ERROR 3B001", "E ERROR 42501",
    "E ERROR 42P01", "E ERROR 42P03", "E ERROR 42P05", "E ERROR 42P07", "E ERROR 34000", "E ERROR 26000", "wrote",
];

#[test]
fn session_state_and_its_probes_get_the_same_replies() {
    compare(CONVERSATIONS / 2, EXPECTED_OF_STATE, |seed, _| state::generate(seed));
}

fn compare(conversations: u32, provoked: &[&str], generate: fn(u32, bool) -> Vec<u8>) {
    let real = start_real();
    let mut admin = real.connect();
    let is_18 = is_18(&real);
    let mut seen = BTreeSet::new();
    for seed in 0..conversations {
        let input = generate(seed, is_18);
        let mut expected = transcript(&play_real(&real, &input));
        let rows = admin.run("DELETE FROM writes RETURNING tag").rows();
        expected.extend(write_lines(rows.iter().map(|row| Tag::find(&row[0]).unwrap()).collect()));
        assert_model_agrees(seed, is_18, &input, &expected);
        seen.extend(expected);
    }
    let missing: Vec<_> =
        provoked.iter().filter(|start| !seen.iter().any(|line| line.starts_with(**start))).collect();
    assert!(missing.is_empty(), "no conversation provoked {missing:?}");
}

#[test]
fn logins_get_the_same_replies() {
    let real = start_real();
    let login = |version, parameters: &[(&str, &str)], password: Option<&str>| {
        let mut input = Vec::new();
        wire::startup(&mut input, version, parameters);
        password.inspect(|password| wire::password(&mut input, password));
        wire::query(&mut input, "SELECT current_user");
        input
    };
    let (alice, bob, database) = (("user", "alice"), ("user", "bob"), ("database", "postgres"));
    let version = wire::PROTOCOL_3_0;
    let inputs = [
        login(version, &[bob, database], Some("secret")),
        login(version, &[bob, database], Some("wrong")),
        login(version, &[bob, database], None),
        login(version, &[alice], None),
        login(version, &[database], None),
        login(version, &[("user", "nobody"), database], None),
        login(version, &[alice, database, ("_pq_.unknown", "1")], None),
        login(wire::PROTOCOL_3_2, &[alice, database], None),
        login(wire::PROTOCOL_3_2 + 1, &[alice, database, ("_pq_.unknown", "1")], None),
        login(version, &[alice, database, ("ignore_system_indexes", "on")], None),
        login(version, &[alice, database, ("replication", "database")], None),
        login(version, &[alice, ("replication", "true")], None),
        login(version, &[alice, database, ("replication", "no")], None),
        login(version, &[alice, database, ("replication", "maybe")], None),
        login(4 << 16, &[alice, database], None),
        b"\0\0\0\x03".to_vec(),
    ];
    let is_18 = is_18(&real);
    for (seed, input) in (0..).zip(inputs) {
        assert_model_agrees(seed, is_18, &input, &transcript(&play_real(&real, &input)));
    }
}

fn start_real() -> Postgres {
    let real = Postgres::builder().hba("host all bob all password\nhost replication alice all trust").start();
    real.connect().run(&format!(
        "{SETUP_SQL} CREATE USER alice SUPERUSER; CREATE USER bob SUPERUSER PASSWORD 'secret'"
    ));
    real
}

fn is_18(real: &Postgres) -> bool {
    real.connect().value("SHOW server_version_num").parse::<u32>().unwrap() >= 180_000
}

fn users() -> Vec<User> {
    vec![User::new("alice", Auth::Trust), User::new("bob", Auth::Plain("secret".to_owned()))]
}

fn play_real(real: &Postgres, input: &[u8]) -> Vec<u8> {
    let mut socket = TcpStream::connect(("127.0.0.1", real.port())).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    socket.write_all(input).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    let mut output = Vec::new();
    socket.read_to_end(&mut output).unwrap();
    output
}

/// The model gets its input in pieces, while its login delay lasts.
fn play_model(seed: u32, speaks_3_2: bool, mut input: &[u8]) -> Vec<String> {
    let delay = Duration::from_micros(1)..Duration::from_millis(1);
    let mut model = Model::new(Options {
        seed: seed.into(),
        users: users(),
        speaks_3_2,
        login_delay: delay.clone(),
        exit_delay: delay.clone(),
        running_time: delay,
        ..Options::default()
    });
    let mut rng = Rng::new(seed.into());
    let session = model.accept(Duration::ZERO);
    while let Some(piece) =
        input.split_off(..input.len().min(rng.range(1..40) as usize)).filter(|piece| !piece.is_empty())
    {
        model.handle_bytes(Duration::ZERO, session, piece);
    }
    model.handle_eof(Duration::ZERO, session);
    let (mut output, mut committed) = (Vec::new(), Vec::new());
    loop {
        match model.poll_output() {
            Some(Output::Send(_, bytes)) => output.extend(bytes),
            Some(Output::Close(_)) => break,
            None => model.handle_timeout(model.next_deadline().expect("the model neither closes nor waits")),
        }
    }
    while let Some(event) = model.poll_event() {
        if let Event::Committed { writes, .. } = event {
            committed.extend(writes);
        }
    }
    transcript(&output).into_iter().chain(write_lines(committed)).collect()
}

fn assert_model_agrees(seed: u32, speaks_3_2: bool, input: &[u8], real: &[String]) {
    let model = play_model(seed, speaks_3_2, input);
    let Some(at) = (0..real.len().max(model.len())).find(|at| real.get(*at) != model.get(*at)) else {
        return;
    };
    let around = |lines: &[String]| {
        let lines = lines.iter().take(at + 4).skip(at.saturating_sub(15));
        lines.map(|line| format!("  {line:.100}\n")).collect::<String>()
    };
    let input = input.escape_ascii().to_string().replace("\\x00", ".");
    panic!(
        "seed {seed} differs at reply {at}\nsent: {input}\nreal:\n{}model:\n{}",
        around(real),
        around(&model)
    );
}

fn write_lines(mut writes: Vec<Tag>) -> impl Iterator<Item = String> {
    writes.sort();
    writes.into_iter().map(|tag| format!("wrote {tag}"))
}

/// One line for each message.
fn transcript(output: &[u8]) -> Vec<String> {
    let mut splitter = Splitter::default();
    splitter.push(output);
    let mut lines = Vec::new();
    while let Some(message) = splitter.next_message().unwrap() {
        lines.extend(describe(message).map(|content| format!("{} {content}", char::from(message.kind))));
    }
    if !splitter.pending().is_empty() {
        lines.push(format!("cut short after {} bytes", splitter.pending().len()));
    }
    // Versions report a group of settings in different orders.
    lines.chunk_by_mut(|left, right| left.starts_with('S') && right.starts_with('S')).for_each(<[_]>::sort);
    lines
}

/// All of a message but process ids, keys, version numbers and the wording of errors.
fn describe(message: Message<'_>) -> Option<String> {
    Some(match message.kind {
        b'K' => message.body.len().to_string(),
        b'A' => format!("{:?}", message.notification().unwrap()),
        b'E' | b'N' => {
            let tag = Tag::find(message.field(b'M').unwrap());
            let routine = message.field(b'R').filter(|routine| TELLING_ROUTINES.contains(routine));
            format!("{} {} {tag:?} {routine:?}", message.field(b'S').unwrap(), message.sqlstate().unwrap())
        }
        b'S' => match message.parameter_status().unwrap() {
            (name, _) if NEWLY_REPORTED.contains(&name) => return None,
            (name @ "server_version", _) => name.to_owned(),
            (name, value) => format!("{name} = {value}"),
        },
        _ => message.body.escape_ascii().to_string(),
    })
}
