//! The input is what the other process of a hand-over says. It is played to a new process and to an old one.
//!
//! Nothing panics or spins, and no log line is broken. The new process attaches or closes each socket exactly once, and
//! counts no client when all have left. The old one is in charge again when the link closes, unless it was dismissed.

use std::time::Duration;

use pgshoal_core::config::Config;
use pgshoal_core::{Claim, ClaimStep, Frame, Handover, NodeRequest, Offer, Peer, SocketName};

use crate::lobby::{Lobby, startup};
use crate::rig::wire::{encode, message};

const SAMPLE: &str = include_str!("../../pooler/core/tests/behaviour/handover/version-1.txt");
const INI: &str = "[pgbouncer]\nauth_type = any\nadmin_users = u0\npool_mode = transaction\nserver_tls_sslmode = disable\n\
                   limit_scope = fleet\npeer_id = 1\npeer_secret = the secret of this fleet\ndefault_pool_size = 40\n\
                   [peers]\n1 = host=192.0.2.8\n2 = host=192.0.2.9\n[databases]\nu = host=192.0.2.1 user=u0\n\
                   d = host=192.0.2.1 user=u0\ns = host=192.0.2.1 user=u0 pool_mode=session\n";
const UID: u32 = 1000;
const LINK: SocketName = SocketName(u64::MAX);
const MAX_FRAMES: usize = 64;

pub fn run(input: &[u8]) {
    take_over(input);
    give_way(input);
}

/// Each is a count of sockets, a tag, a length of two bytes, and so many bytes.
fn frames(mut input: &[u8]) -> impl Iterator<Item = Frame> {
    let mut names = (1 << 32..).map(SocketName);
    let frames = std::iter::from_fn(move || {
        let &[sockets, tag, high, low, ref rest @ ..] = input else { return None };
        let body;
        (body, input) = rest.split_at(rest.len().min(u16::from_be_bytes([high, low]).into()));
        let bytes = [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat();
        Some(Frame { bytes, sockets: names.by_ref().take(usize::from(sockets % 4)).collect() })
    });
    frames.take(MAX_FRAMES)
}

fn config() -> Config {
    let mut config = Config::load("f.ini", &mut |_| Ok(INI.into())).expect("it is valid").config;
    config.process.uid = Some(UID);
    config
}

fn requests(lobby: &mut Lobby) -> Vec<Handover> {
    let all = std::iter::from_fn(|| lobby.with_node(|node, _| node.poll_request()));
    all.filter_map(|request| if let NodeRequest::Handover(request) = request { Some(request) } else { None })
        .collect()
}

fn take_over(input: &[u8]) {
    let (mut claim, mut frames) = (Claim::new(&config(), 101), frames(input));
    let estate = loop {
        match frames.next().map(|frame| claim.hear(frame)) {
            Some(Ok(ClaimStep::Granted(estate))) => break estate,
            Some(Ok(_)) => {}
            Some(Err(_)) | None => return,
        }
    };
    let (mut lobby, mut given) = (Lobby::new(config()), Vec::new());
    lobby.with_node(|node, now| node.take_over(now, LINK, estate));
    for frame in frames {
        given.extend(&frame.sockets);
        lobby.with_node(|node, now| node.handle_frame(now, LINK, frame));
    }
    lobby.with_node(|node, now| node.handle_link_closed(now, LINK, Vec::new()));

    let attached = std::mem::take(&mut lobby.attached);
    let closed = requests(&mut lobby).into_iter().filter_map(|request| match request {
        Handover::Close(socket) => Some(socket),
        _ => None,
    });
    let mut ended: Vec<_> = attached.iter().map(|&(_, socket)| socket).chain(closed).collect();
    ended.sort();
    assert_eq!(ended, given, "a socket is lost, or used twice");

    let bind = message(b'B', b"\0s\0\0\0\0\0\0\0");
    let work = encode(&[bind, message(b'E', [0; 5]), message(b'S', b"")]);
    attached.iter().rev().for_each(|&(id, _)| lobby.say(id, &work));
    lobby.wait(Duration::from_millis(100));
    attached.iter().for_each(|&(id, _)| lobby.hang_up(id));
    lobby.wait(Duration::from_secs(1));
    assert_eq!(lobby.with_node(|node, _| node.clients()), 0);
}

fn give_way(input: &[u8]) {
    let (mut lobby, claim) = (Lobby::new(config()), Claim::new(&config(), 101));
    // A login that cannot end keeps the old process from finishing.
    let client = lobby.accept_from(Peer::Unix { uid: None });
    lobby.say(client, &encode(&[startup()])[..6]);
    let suitor = lobby.accept_from(Peer::Unix { uid: Some(UID) });
    lobby.say(suitor, &claim.request());
    let (link, offer) =
        (SocketName(0), Offer { pid: 100, clock_origin: Duration::ZERO, listeners: Vec::new() });
    lobby.with_node(|node, now| node.offer(now, link, offer));
    for frame in [claim.ready()].into_iter().chain(frames(input)) {
        lobby.with_node(|node, now| node.handle_frame(now, link, frame));
    }
    lobby.with_node(|node, now| node.handle_link_closed(now, link, Vec::new()));
    let requests = requests(&mut lobby);
    assert!(requests.iter().any(|request| matches!(request, Handover::StopAccepting { .. })));
    let endings = requests
        .iter()
        .filter(|request| matches!(request, Handover::ResumeAccepting | Handover::CloseListeners));
    assert_eq!(endings.count(), 1);
}

/// The stored sample from each side, and the old process's with each of its later frames alone.
pub fn seeds() -> Vec<Vec<u8>> {
    let said_by = |sender: &str| -> Vec<Vec<u8>> {
        let lines =
            SAMPLE.lines().map(|line| line.split(' ').collect::<Vec<_>>()).filter(|words| words[0] == sender);
        let step = |words: Vec<&str>| {
            let byte = |at| u8::from_str_radix(&words[1][at..at + 2], 16).expect("the sample is hexadecimal");
            let frame: Vec<u8> = (0..words[1].len()).step_by(2).map(byte).collect();
            let body = &frame[Frame::HEADER_BYTES..];
            [&[words.len() as u8 - 2, frame[0]][..], &(body.len() as u16).to_be_bytes(), body].concat()
        };
        lines.map(step).collect()
    };
    let old = said_by("old");
    // The version, a listener, the offer and the estate.
    let (opening, later) = old.split_at(4);
    let singles = later.iter().map(|frame| [opening.concat(), frame.clone()].concat());
    [old.concat(), said_by("new").concat()].into_iter().chain(singles).collect()
}
