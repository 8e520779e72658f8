//! However a conversation is split into reads, the same bytes are passed on and the server is released at the
//! same point.

mod rig;

use pgshoal_core::config::Config;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use rig::{Rig, wire};

/// Turns in one transaction or batch: the tags of the client's messages, and of the server's answer. `z` is
/// ReadyForQuery inside a transaction.
const CHECKOUTS: &[&[(&str, &str)]] = &[
    &[("Q", "TDDCZ")],
    &[("Q", "NEZ")],
    &[("Q", "NCSZ")],
    &[("F", "VZ")],
    &[("QFPBES", "CZVZ12DCZ")],
    &[("PBDESPBES", "12TDNDCZ1EZ")],
    &[("PDH", "1tT"), ("BEH", "2Ds"), ("ECS", "DC3Z")],
    &[("PBH", "E"), ("EQ", ""), ("S", "Z")],
    &[("Q", "Cz"), ("PBES", "12NDCz"), ("Q", "CZ")],
    &[("Q", "HddcCZ")],
    &[("Q", "G"), ("ddc", "CG"), ("df", "EZ")],
    &[("Q", "Cz"), ("Q", "G"), ("d", "Ez"), ("ddc", ""), ("Q", "CZ")],
    &[("PBES", "12G"), ("ddcS", "CZ3Z")],
    &[("PBES", "12G"), ("dcS", "EZZ3Z")],
    &[("PBES", "12G"), ("d", "E"), ("dcS", "Z3Z")],
];

/// With statements that follow their client. Each prepares the same name, and closes it.
const PREPARED: &[&[(&str, &str)]] =
    &[&[("PH", "1tn"), ("BEBEH", "2DC2C"), ("DCS", "tn3Z")], &[("PBECS", "1tn2DC3Z")]];

/// Around the length of a header, and past the length from which a worker forwards without copying.
const LENGTHS: &[usize] = &[1, 1, 2, 3, 4, 5, 6, 11, 40, 300, 4500, 9000, 20_000];

/// What each side received in one turn.
#[derive(Debug, PartialEq)]
struct Turn {
    to_server: Vec<u8>,
    to_client: Vec<u8>,
    released: bool,
}

fn encode(tags: &str, from_client: bool, lengths: &mut impl Iterator<Item = usize>) -> Vec<u8> {
    let encoded = tags.bytes().map(|tag| match (tag, from_client) {
        (b'S' | b'H' | b'c', true) | (b'1' | b'2' | b'3' | b's' | b'n', false) => wire::message(tag, b""),
        (b'Z', false) => wire::message(b'Z', b"I"),
        (b'z', false) => wire::message(b'Z', b"T"),
        (b'S', false) => wire::message(b'S', b"TimeZone\0UTC\0"),
        // A body that looks like messages shows up a relay that has lost its place.
        _ => {
            let longest = if from_client && b"DECf".contains(&tag) { 9000 } else { usize::MAX };
            let length = lengths.next().unwrap().min(longest);
            let names: &[u8] = match (tag, from_client) {
                (b'P', true) => b"a\0",
                (b'B', true) => b"\0a\0",
                (b'D' | b'C', true) => b"Sa\0",
                _ => b"",
            };
            wire::message(tag, &[names, &b"Z\0\0\0\x05I".repeat(length / 6 + 1)[..length]].concat())
        }
    });
    encoded.collect::<Vec<_>>().concat()
}

/// Plays the checkouts on a pool of one server. A rival asks for it during each, and gets it at its release.
fn play(checkouts: &[&[(&str, &str)]], bodies: &[usize], reads: &[usize]) -> Vec<Turn> {
    let max_prepared_statements = if PREPARED.contains(&checkouts[0]) { 200 } else { 0 };
    let mut rig = Rig::new(Config { max_prepared_statements, ..rig::config(1) }, 1);
    let (client, rival, rivals_query) = (rig.log_in(0), rig.log_in(0), wire::query("rival"));
    let (server, _) = rig.open_servers().next().unwrap();
    let (mut bodies, mut reads) = (bodies.iter().copied().cycle(), reads.iter().copied().cycle());
    let mut write = |rig: &mut Rig, socket, mut bytes: &[u8]| {
        while !bytes.is_empty() {
            rig.write(socket, bytes.split_off(..reads.next().unwrap().min(bytes.len())).unwrap());
        }
    };
    let mut turns = Vec::new();
    for (index, (requests, replies)) in checkouts.iter().flat_map(|checkout| checkout.iter().enumerate()) {
        write(&mut rig, client, &encode(requests, true, &mut bodies));
        if index == 0 {
            rig.write(rival, &rivals_query);
        }
        let to_server = rig.take(server);
        write(&mut rig, server, &encode(replies, false, &mut bodies));
        let after_release = rig.take(server);
        let released = !after_release.is_empty();
        if released {
            assert_eq!(after_release, rivals_query);
            let reply = wire::message(b'Z', b"I");
            rig.write(server, &reply);
            assert_eq!(rig.take(rival), reply);
        }
        turns.push(Turn { to_server, to_client: rig.take(client), released });
    }
    turns
}

#[test]
fn any_split_gives_the_same_bytes_and_the_same_releases() {
    let lengths = || vec(select(LENGTHS), 1..8);
    let checkouts = prop_oneof![3 => vec(select(CHECKOUTS), 1..5), 1 => vec(select(PREPARED), 1..2)];
    let cases = (checkouts, lengths(), lengths());
    let outcome = rig::runner(200).run(&cases, |(checkouts, bodies, reads)| {
        let whole = play(&checkouts, &bodies, &[usize::MAX]);
        let last_turns = checkouts.iter().flat_map(|turns| (1..=turns.len()).map(|turn| turn == turns.len()));
        prop_assert!(whole.iter().map(|turn| turn.released).eq(last_turns));
        prop_assert!(play(&checkouts, &bodies, &reads) == whole);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn one_byte_at_a_time_gives_the_same_as_all_at_once() {
    assert_eq!(play(CHECKOUTS, &[7], &[1]), play(CHECKOUTS, &[7], &[usize::MAX]));
}

#[test]
fn a_request_that_is_split_while_it_queues_arrives_whole() {
    let request = encode("PBDES", true, &mut [3, 5000, 1, 9].into_iter());
    for cut in (0..40).chain(request.len() - 40..request.len()) {
        let mut rig = Rig::new(Config { max_prepared_statements: 0, ..rig::config(1) }, 1);
        let (holder, client) = (rig.log_in(0), rig.log_in(0));
        let (server, _) = rig.open_servers().next().unwrap();
        rig.write(holder, &wire::query("SELECT 1"));
        rig.write(client, &request[..cut]);
        rig.run_server(server);
        rig.write(client, &request[cut..]);
        assert!(rig.take(server) == request, "cut at {cut}");
    }
}
