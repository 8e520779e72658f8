//! The input is what a client of the console says, as bytes and as the text of a query.
//!
//! Whatever comes back is framed and shows no secret, and a user in `stats_users` changes nothing.

use std::net::{IpAddr, Ipv4Addr};

use pgshoal_core::ConnId;
use pgshoal_core::config::{AuthType, Config, Database, Secret};

use crate::lobby::Lobby;
use crate::rig::wire::{Message, PROTOCOL_3_0, UNTAGGED, contains, decode, encode, message};
use crate::secrets::{CANARY, spells_canary};

pub fn run(input: &[u8]) {
    if spells_canary(input) {
        return;
    }
    for bytes in [input, &encode(&[query(input)])] {
        let mut lobby = lobby();
        let admin = log_in(&mut lobby, "admin");
        converse(&mut lobby, admin, bytes, usize::MAX);

        let [whole, split] = [usize::MAX, 1 + input.len() % 7].map(|piece| as_watcher(bytes, piece));
        assert_eq!(whole, split, "splitting changes the answers");
    }
}

fn as_watcher(bytes: &[u8], piece: usize) -> Vec<String> {
    let mut lobby = lobby();
    let (watcher, witness) = (log_in(&mut lobby, "watcher"), log_in(&mut lobby, "admin"));
    let answers = converse(&mut lobby, watcher, bytes, piece);
    assert!(answers.iter().all(|tag| tag.len() == 1 || tag == "SHOW" || tag == "SET"), "{answers:?}");
    let checks = encode(&[query(b"RESUME"), query(b"RESUME shop"), query(b"RECONNECT")]);
    assert_eq!(converse(&mut lobby, witness, &checks, usize::MAX), ["E", "Z", "E", "Z", "RECONNECT", "Z"]);
    answers
}

fn lobby() -> Lobby {
    let shop = Database {
        user: Some("u".into()),
        password: Some(Secret::Plain(CANARY.into())),
        ..Database::default()
    };
    Lobby::new(Config {
        auth_type: AuthType::Trust,
        users: ["admin", "watcher"].map(|user| (user.into(), Secret::Plain(CANARY.into()))).into(),
        admin_users: vec!["admin".into()],
        stats_users: vec!["watcher".into()],
        databases: [("shop".into(), shop)].into(),
        auth_mock_secret: CANARY.to_owned().into(),
        ..Config::default()
    })
}

fn log_in(lobby: &mut Lobby, user: &str) -> ConnId {
    let id = lobby.accept(IpAddr::V4(Ipv4Addr::LOCALHOST));
    let fields = format!("user\0{user}\0database\0pgbouncer\0\0");
    let startup = encode(&[message(UNTAGGED, [PROTOCOL_3_0, fields.as_bytes()].concat())]);
    assert!(converse(lobby, id, &startup, usize::MAX).concat().ends_with("KZ"));
    id
}

/// The type or the command tag of each answer, but for rows: `SHOW ACTIVE_SOCKETS` tells how the bytes were split.
fn converse(lobby: &mut Lobby, id: ConnId, bytes: &[u8], piece: usize) -> Vec<String> {
    bytes.chunks(piece).for_each(|piece| lobby.say(id, piece));
    lobby.rest();
    let heard = lobby.hear(id);
    assert!(!contains(&heard, CANARY.as_bytes()), "a secret is shown: {}", heard.escape_ascii());
    let (mut rest, mut tags) = (&heard[..], Vec::new());
    while !rest.is_empty() {
        let (answer, length) = decode(rest, true).expect("a good length").expect("a whole message");
        match answer.tag {
            b'D' => {}
            b'C' => tags.push(String::from_utf8_lossy(&answer.body).trim_end_matches('\0').into()),
            tag => tags.push(char::from(tag).into()),
        }
        rest = &rest[length..];
    }
    tags
}

fn query(text: &[u8]) -> Message {
    message(b'Q', [text, b"\0"].concat())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let views = [
        "CONFIG",
        "DATABASES",
        "USERS",
        "POOLS",
        "STATS",
        "TOTALS",
        "SOCKETS",
        "CHECKOUTS",
        "WORKERS",
        "HELP",
    ];
    let commands = [
        "PAUSE \"shop\"; -- why",
        "KILL",
        "/* a */ WAIT_CLOSE shop",
        "DISABLE shop",
        "KILL_CLIENT 1",
        "CANCEL_CLIENT 2",
        "SET server_check_query TO 'it''s'",
        "SET extra_float_digits=3",
        "SHUTDOWN WAIT_FOR_SERVERS",
    ];
    let extended = |text: &str| {
        encode(&[
            message(b'P', format!("s\0{text}\0\0\0")),
            message(b'D', b"Ss\0"),
            message(b'B', b"p\0s\0\0\0\0\0\0\x01\0\x01"),
            message(b'E', b"p\0\0\0\0\x01"),
            message(b'E', b"p\0\0\0\0\0"),
            message(b'C', b"Pp\0"),
            message(b'S', b""),
            query(text.as_bytes()),
        ])
    };
    let texts = views.map(|view| format!("SHOW {view}")).into_iter().chain(commands.map(String::from));
    texts.flat_map(|text| [extended(&text), text.into_bytes()]).collect()
}
