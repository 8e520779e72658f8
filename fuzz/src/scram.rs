//! A SCRAM exchange with a client, and one with a server, with or without TLS and channel binding.
//!
//! The peer knows the arithmetic, and the input edits its messages. It opens with a byte of switches.

use base64::prelude::{BASE64_STANDARD, Engine};
use pgshoal_core::ConnId;
use pgshoal_core::config::{AuthType, ChannelBinding, Config, Database, SslMode, parse_auth_file};

use crate::lobby::{CHANNEL_BINDING, Lobby, SSL_REQUEST, startup};
use crate::rig::password::{PASSWORD, SALT_AND_ITERATIONS, client_first_bare};
use crate::rig::password::{scram_proof, scram_signature, scram_verifier};
use crate::rig::wire::{Message, contains, encode, message};
use crate::secrets::spells_canary;

const EDIT_END: u8 = 0xfd;
const BOUND_HEADER: &[u8] = b"p=tls-server-end-point,,";
const MECHANISMS: [&[u8]; 2] = [b"SCRAM-SHA-256\0", b"SCRAM-SHA-256-PLUS\0"];
const SASL: u8 = 10;
const SASL_CONTINUE: u8 = 11;
const SASL_FINAL: u8 = 12;

#[derive(Clone, Copy)]
struct Switches {
    has_tls: bool,
    /// The peer chooses or offers SCRAM-SHA-256-PLUS.
    peer_binds: bool,
    peer_knows_password: bool,
    peer_sees_our_channel: bool,
    policy: ChannelBinding,
}

/// Each is where to cut a message, how much, and what to put there.
#[derive(Clone, Copy)]
struct Edits<'a>([&'a [u8]; 3]);

impl Edits<'_> {
    fn apply(self, number: usize, mut text: Vec<u8>) -> Vec<u8> {
        if let [at, length, new @ ..] = self.0[number] {
            let start = usize::from(*at).min(text.len());
            text.splice(start..(start + usize::from(*length)).min(text.len()), new.iter().copied());
        }
        text
    }

    fn are_none(self) -> bool {
        self.0.iter().all(|edit| edit.len() < 2)
    }
}

pub fn run(input: &[u8]) {
    let Some((&bits, rest)) = input.split_first().filter(|_| !spells_canary(input)) else { return };
    let switches = Switches {
        has_tls: bits & 1 == 0,
        peer_binds: bits & 2 == 0,
        peer_knows_password: bits & 4 == 0,
        peer_sees_our_channel: bits & 8 == 0,
        policy: [ChannelBinding::Prefer, ChannelBinding::Require, ChannelBinding::Disable]
            [usize::from(bits >> 4) % 3],
    };
    let mut parts = rest.splitn(3, |&byte| byte == EDIT_END);
    let edits = Edits([(); 3].map(|()| parts.next().unwrap_or_default()));
    let Switches { has_tls, peer_binds, peer_knows_password, peer_sees_our_channel, policy } = switches;

    let is_admitted = play_client(switches, edits).is_some();
    let is_good_client = peer_knows_password && (!peer_binds || (has_tls && peer_sees_our_channel));
    assert!(!edits.are_none() || is_admitted == is_good_client, "a client that makes no mistake");

    let is_trusted = play_server(switches, edits).is_some();
    let is_good_server =
        peer_knows_password && (policy != ChannelBinding::Require || (has_tls && peer_binds));
    assert!(!edits.are_none() || is_trusted == is_good_server, "a server that makes no mistake");
}

/// `Some` if the pooler took the proof.
fn play_client(switches: Switches, edits: Edits<'_>) -> Option<()> {
    let config = Config { client_tls_sslmode: SslMode::Allow, ..config(&scram_verifier(PASSWORD)) };
    let mut lobby = Lobby::new(Config { auth_type: AuthType::ScramSha256, ..config });
    let client = lobby.accept([10, 0, 0, 1].into());
    if switches.has_tls {
        lobby.say(client, SSL_REQUEST);
        assert_eq!(lobby.hear(client), b"S");
    }
    let offer = request(lobby.exchange(client, startup()), SASL).expect("SCRAM is offered");
    assert_eq!(contains(&offer, MECHANISMS[1]), switches.has_tls);

    let header = if switches.peer_binds { BOUND_HEADER } else { b"n,," };
    let first = edits.apply(0, [header, b"n=,r=abcd"].concat());
    let length = (first.len() as u32).to_be_bytes();
    let initial = [MECHANISMS[usize::from(switches.peer_binds)], &length, &first].concat();
    let challenge = request(lobby.exchange(client, message(b'p', initial)), SASL_CONTINUE)?;

    let bare = client_first_bare(&first);
    let header = &first[..first.len() - bare.len()];
    let seen = if switches.peer_sees_our_channel { CHANNEL_BINDING } else { b"another certificate" };
    let start = |channel| {
        let binding = [header, if switches.peer_binds { channel } else { b"" }].concat();
        [format!("c={},", BASE64_STANDARD.encode(binding)).as_bytes(), attribute(&challenge, 0), b","]
            .concat()
    };
    let unproven = edits.apply(1, start(seen));
    let password = if switches.peer_knows_password { PASSWORD } else { "a guess" };
    let transcript = |last: &[u8]| [bare, &challenge, without_proof(last)].join(&b',');
    let proof =
        |password, last: &[u8]| format!("p={}", scram_proof(password, &transcript(last))).into_bytes();
    let last = edits.apply(2, [&unproven[..], &proof(password, &unproven)].concat());
    let verdict = request(lobby.exchange(client, message(b'p', &last)), SASL_FINAL)?;

    assert!(last.ends_with(&proof(PASSWORD, &last)), "admitted without the password");
    assert!(last.starts_with(&start(CHANNEL_BINDING)), "admitted with another channel or nonce");
    let allowed: &[&[u8]] = match (switches.peer_binds, switches.has_tls) {
        (true, true) => &[BOUND_HEADER],
        (true, false) => &[],
        (false, true) => &[b"n,,"],
        (false, false) => &[b"n,,", b"y,,"],
    };
    assert!(allowed.contains(&header), "admitted with the header {}", header.escape_ascii());
    assert_eq!(verdict, format!("v={}", scram_signature(&transcript(&last))).as_bytes());
    Some(())
}

/// `Some` if the pooler greeted a client on the strength of this server.
fn play_server(switches: Switches, edits: Edits<'_>) -> Option<()> {
    let (mut lobby, client, server) = reach_server(switches);
    let offer = [if switches.peer_binds { MECHANISMS[1] } else { b"" }, MECHANISMS[0], b"\0"].concat();
    let offer = edits.apply(0, offer);
    let initial = response(lobby.exchange(server, authentication(SASL, &offer)))?;
    let is_offered = offer.split(|&byte| byte == 0).any(|name| name == b"SCRAM-SHA-256-PLUS");
    let can_bind = switches.has_tls && switches.policy != ChannelBinding::Disable;
    let is_bound = can_bind && is_offered;
    assert!(is_bound || switches.policy != ChannelBinding::Require, "channel binding is required");
    let header = [&b"n,,"[..], b"y,,", BOUND_HEADER][usize::from(can_bind) + usize::from(is_bound)];
    let first = &initial.strip_prefix(MECHANISMS[usize::from(is_bound)]).expect("the best mechanism")[4..];
    let bare = first.strip_prefix(header).expect("the header that fits");

    let nonce = attribute(bare, 1);
    let challenge = edits.apply(1, [nonce, b"wxyz,", SALT_AND_ITERATIONS.as_bytes()].concat());
    if is_slow(&challenge) {
        return None;
    }
    let last = response(lobby.exchange(server, authentication(SASL_CONTINUE, &challenge)))?;
    assert!(attribute(&challenge, 0).starts_with(nonce), "answered a challenge that may be a replay");
    let binding = BASE64_STANDARD.encode([header, if is_bound { CHANNEL_BINDING } else { b"" }].concat());
    assert_eq!(attribute(&last, 0), format!("c={binding}").as_bytes());

    let transcript = [bare, &challenge, without_proof(&last)].join(&b',');
    let signature = |transcript| format!("v={}", scram_signature(transcript)).into_bytes();
    let verdict = edits.apply(2, signature(if switches.peer_knows_password { &transcript } else { b"" }));
    lobby.say(
        server,
        &encode(&[authentication(SASL_FINAL, &verdict), authentication(0, b""), message(b'Z', "I")]),
    );
    lobby.hear(client).starts_with(b"R").then(|| {
        assert_eq!(attribute(&verdict, 0), signature(&transcript), "trusted without the password");
    })
}

/// With a client that waits, and a server that has had its StartupMessage.
fn reach_server(switches: Switches) -> (Lobby, ConnId, ConnId) {
    let mut lobby = Lobby::new(Config {
        server_tls_sslmode: if switches.has_tls { SslMode::Require } else { SslMode::Disable },
        server_channel_binding: switches.policy,
        ..config(PASSWORD)
    });
    let client = lobby.accept([10, 0, 0, 1].into());
    lobby.say(client, &encode(&[startup()]));
    let server = lobby.server.expect("a first login needs a server");
    if switches.has_tls {
        assert_eq!(lobby.hear(server), SSL_REQUEST);
        lobby.say(server, b"S");
    }
    assert!(contains(&lobby.hear(server), b"user\0u\0"));
    (lobby, client, server)
}

fn config(secret: &str) -> Config {
    Config {
        auth_type: AuthType::Trust,
        users: parse_auth_file("users", format!("\"u\" \"{secret}\"").as_bytes()).expect("the file is valid"),
        databases: [("u".into(), Database { host: Some("db".into()), ..Database::default() })].into(),
        ..Config::default()
    }
}

/// The pooler would spend that many iterations, up to its limit.
fn is_slow(challenge: &[u8]) -> bool {
    let digits = attribute(challenge, 2).get(2..).and_then(|digits| str::from_utf8(digits).ok());
    digits.and_then(|digits| digits.parse().ok()).is_some_and(|count| (100..=1_000_000).contains(&count))
}

fn authentication(code: u8, data: &[u8]) -> Message {
    message(b'R', [&[0, 0, 0, code], data].concat())
}

/// The data of an Authentication message with this code.
fn request(answer: Option<Message>, code: u8) -> Option<Vec<u8>> {
    let answer = answer.filter(|answer| answer.tag != b'E')?;
    assert_eq!((answer.tag, &answer.body[..4]), (b'R', &[0, 0, 0, code][..]), "a step was skipped");
    Some(answer.body[4..].to_vec())
}

fn response(answer: Option<Message>) -> Option<Vec<u8>> {
    let body = answer.filter(|answer| answer.tag == b'p')?.body;
    assert!(!contains(&body, PASSWORD.as_bytes()), "the password was sent");
    Some(body)
}

fn attribute(message: &[u8], position: usize) -> &[u8] {
    message.split(|&byte| byte == b',').nth(position).unwrap_or_default()
}

fn without_proof(last: &[u8]) -> &[u8] {
    &last[..last.iter().rposition(|&byte| byte == b',').unwrap_or(0)]
}

pub fn seeds() -> Vec<Vec<u8>> {
    let edits: [&[u8]; 7] = [
        b"",
        b"\0\x01y",
        b"\xff\0,x=y",
        b"\x02\0a=b",
        b"\xfd\xff\0x=y,",
        b"\xfd\x08\x01A",
        b"\xfd\xfd\0\xffe=other-error",
    ];
    (0..48).flat_map(|switches| edits.map(|edits| [&[switches], edits].concat())).collect()
}
