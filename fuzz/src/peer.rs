//! The input is what the other node of a fleet says: on the link that it dials and on the one that it is dialled on,
//! as bare bytes and as messages with a good seal.
//!
//! Nothing panics or spins, no log line is broken, and without the seal nothing is answered or lent.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use pgshoal_core::ConnId;
use pgshoal_core::config::{Address, AuthType, Config, Database, LimitScope, PeerEntry, Secret};
use sha2::Sha256;

use crate::lobby::{Lobby, startup};
use crate::rig::wire::{PROTOCOL_3_0, UNTAGGED, contains, encode, message};
use crate::secrets::{CANARY, spells_canary};

const LINK_REQUEST: &[u8] = b"\x04\xd2ps";
const PEER_PORT: u16 = 7002;
/// With its length.
const HELLO_BYTES: usize = 31;
const CLIENTS: usize = 6;
const MAX_STEPS: usize = 64;

/// A step is one of these, with `DIALLED` if it is on the node's own link, a length of one byte, and so many bytes.
const OPEN: u8 = 0;
const GREET: u8 = 1;
const SEALED: u8 = 2;
const FRAMED: u8 = 3;
const RAW: u8 = 4;
const HANG_UP: u8 = 5;
const WAIT: u8 = 6;
const DIALLED: u8 = 8;

struct Link {
    id: ConnId,
    key: Option<Vec<u8>>,
    sent: u64,
}

pub fn run(input: &[u8]) {
    if !spells_canary(input) {
        play(input, &secret());
        let Outcome { has_loans, was_answered } = play(input, "the secret of another fleet");
        assert!(!has_loans && !was_answered, "a stranger is believed");
    }
}

struct Outcome {
    has_loans: bool,
    was_answered: bool,
}

fn play(mut input: &[u8], secret: &str) -> Outcome {
    let mut lobby = lobby();
    let (mut links, mut was_answered) = ([None::<Link>, None], false);
    for _ in 0..MAX_STEPS {
        let [kind, length, rest @ ..] = input else { break };
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min((*length).into()));
        let is_dialler = kind & DIALLED == 0;
        match (kind % DIALLED, &mut links[usize::from(is_dialler)]) {
            (OPEN, link) => *link = open(&mut lobby, is_dialler),
            (GREET, Some(link)) => link.greet(&mut lobby, is_dialler, bytes, secret),
            (SEALED, Some(link)) => link.send(&mut lobby, is_dialler, bytes),
            (FRAMED, Some(link)) => lobby.say(link.id, &framed(bytes)),
            (RAW, Some(link)) => bytes.chunks(7).for_each(|piece| lobby.say(link.id, piece)),
            (HANG_UP, Some(link)) => lobby.hang_up(link.id),
            (WAIT, _) => lobby.wait(Duration::from_millis(100) * bytes.len().min(25) as u32),
            _ => {}
        }
        lobby.wait(Duration::from_millis(5));
        if let Some(Link { id, key: Some(_), .. }) = links[1] {
            was_answered |= !lobby.hear(id).is_empty();
        }
    }
    Outcome { has_loans: has_loans(&mut lobby), was_answered }
}

fn secret() -> String {
    format!("{CANARY} of the fleet")
}

/// Its clients want more servers than its share, and no connect to one ever ends.
fn lobby() -> Lobby {
    let peer = PeerEntry { host: Some("127.0.0.1".into()), port: PEER_PORT, pool_size: None };
    let mut lobby = Lobby::new(Config {
        limit_scope: LimitScope::Fleet,
        peer_id: 1,
        peer_secret: secret().into(),
        peer_loss_timeout: Some(Duration::from_secs(2)),
        peers: [(2, peer)].into(),
        default_pool_size: 8,
        server_connect_timeout: None,
        auth_type: AuthType::Trust,
        users: [("u".into(), Secret::Plain(CANARY.into()))].into(),
        admin_users: vec!["u".into()],
        databases: [("u".into(), Database::default())].into(),
        ..Config::default()
    });
    for _ in 0..CLIENTS {
        let client = lobby.accept(IpAddr::V4(Ipv4Addr::LOCALHOST));
        lobby.say(client, &encode(&[startup()]));
    }
    lobby.wait(Duration::from_millis(5));
    lobby
}

/// As `SHOW BUDGET` tells it.
fn has_loans(lobby: &mut Lobby) -> bool {
    let admin = lobby.accept(IpAddr::V4(Ipv4Addr::LOCALHOST));
    let fields = [PROTOCOL_3_0, b"user\0u\0database\0pgbouncer\0\0"].concat();
    lobby.say(admin, &encode(&[message(UNTAGGED, fields), message(b'Q', b"SHOW BUDGET\0")]));
    lobby.wait(Duration::from_millis(100));
    let heard = lobby.hear(admin);
    assert!(contains(&heard, b"SHOW\0") && !contains(&heard, CANARY.as_bytes()), "{}", heard.escape_ascii());
    let (null, zero) = (vec![0xff; 4], counted(b"0"));
    !contains(&heard, &[counted(b"peer"), counted(b"2"), null.clone(), null, zero.clone(), zero].concat())
}

fn is_peer(address: &Address) -> bool {
    matches!(address, Address::Tcp { port: PEER_PORT, .. })
}

fn open(lobby: &mut Lobby, is_dialler: bool) -> Option<Link> {
    let id = if is_dialler {
        lobby.accept(IpAddr::V4(Ipv4Addr::LOCALHOST))
    } else {
        let last = lobby.dialled.iter().rposition(|(_, address)| is_peer(address))?;
        let (id, address) = lobby.dialled.remove(last);
        lobby.connect(id, address);
        id
    };
    Some(Link { id, key: None, sent: 0 })
}

impl Link {
    fn greet(&mut self, lobby: &mut Lobby, is_dialler: bool, ours: &[u8], secret: &str) {
        let mut heard = lobby.hear(self.id);
        if is_dialler {
            lobby.say(self.id, &framed(&[LINK_REQUEST, ours].concat()));
            heard = lobby.hear(self.id);
        } else {
            lobby.say(self.id, &framed(ours));
        }
        let head = if is_dialler { 4 } else { 8 };
        let is_hello = heard.len() == head + HELLO_BYTES - 4 && heard[0] == 0;
        let Some(theirs) = heard.get(head..).filter(|_| is_hello) else { return };
        let hellos = if is_dialler { [ours, theirs] } else { [theirs, ours] };
        self.key =
            Some(hmac(secret.as_bytes(), &[b"pgshoal link".to_vec(), hellos.map(counted).concat()].concat()));
    }

    fn send(&mut self, lobby: &mut Lobby, is_dialler: bool, message: &[u8]) {
        let Some(key) = &self.key else { return };
        self.sent += 1;
        let content = [&self.sent.to_be_bytes(), message].concat();
        let tag = hmac(key, &[&[u8::from(is_dialler)], &content[..]].concat());
        lobby.say(self.id, &framed(&[content, tag].concat()));
    }
}

fn hmac(key: &[u8], text: &[u8]) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes any key");
    mac.chain_update(text).finalize().into_bytes().to_vec()
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn framed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32 + 4).to_be_bytes(), bytes].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let step = |kind: u8, bytes: &[u8]| [&[kind, bytes.len() as u8], bytes].concat();
    let numbers =
        |numbers: &[u32]| numbers.iter().flat_map(|number| number.to_be_bytes()).collect::<Vec<_>>();
    let hello = |id: u8, incarnation: u8| [&[1, 0, id][..], &[incarnation; 8], &[9; 16]].concat();
    let plan = |size, databases: &[u8]| {
        [&numbers(&[1, 2, 0x1_0002, size, 0, 0, 0, 0]), databases, &numbers(&[0, 0])].concat()
    };
    let (same, other) =
        (plan(8, &[0; 4]), plan(20, &[&b"\0\0\0\x01\0\x01u"[..], &numbers(&[2, 1, 3])].concat()));
    let ask = |scope: &[u8], held, wanted, hunger: &[u8]| [scope, &numbers(&[held, wanted]), hunger].concat();
    let asks =
        [ask(b"p\0\x01u\0\x01u", 0, 3, b"\0"), ask(b"d\0\x01u", u32::MAX, u32::MAX, b"\x01\0\0\x10\0")];
    let request = |plan: &[u8]| step(SEALED, &[b"R\0", plan, &numbers(&[2]), &asks.concat()].concat());
    let answer = |plan: &[u8], grants: &[u32]| {
        let head = [&b"A\0"[..], &numbers(&[0, 2000]), plan].concat();
        step(SEALED | DIALLED, &[head, numbers(&[grants.len() as u32]), numbers(grants)].concat())
    };
    let dial = |id, incarnation| {
        [step(OPEN, b""), step(GREET, &hello(id, incarnation)), step(SEALED, b"P")].concat()
    };
    let pick_up = |id| [step(OPEN | DIALLED, b""), step(GREET | DIALLED, &hello(id, 7))].concat();
    let (wait, nudge) = (|tenths| step(WAIT, &vec![0; tenths]), step(SEALED | DIALLED, b"N"));
    let farewell = step(SEALED, b"R\x01\0\0\0\0\0\0\0\0");
    let mut seeds = vec![
        [step(OPEN, b""), step(RAW, &framed(&[LINK_REQUEST, &hello(2, 7)].concat())), step(FRAMED, &[1; 41])]
            .concat(),
        [
            step(OPEN | DIALLED, b""),
            step(RAW | DIALLED, b"E\0\0\0\x05\0"),
            wait(3),
            pick_up(1),
            wait(3),
            pick_up(3),
        ]
        .concat(),
    ];
    for plan in [&same[..], &other] {
        let up = [dial(2, 7), request(plan), pick_up(2), answer(plan, &[3]), wait(1)].concat();
        seeds.extend([
            [up.clone(), answer(&[0; 4], &[u32::MAX]), nudge.clone(), answer(&[0; 4], &[0]), wait(25)]
                .concat(),
            [up.clone(), request(&[0; 4]), wait(2), request(&other), wait(2), farewell.clone()].concat(),
            [up.clone(), dial(2, 8), request(plan), dial(2, 7), request(plan), step(HANG_UP | DIALLED, b"")]
                .concat(),
            up.clone(),
            [up, dial(1, 8), request(plan), dial(3, 9), request(plan), step(HANG_UP, b""), wait(25)].concat(),
        ]);
    }
    seeds
}
