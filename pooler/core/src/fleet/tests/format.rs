//! Version 1 of the protocol, which nodes of different releases rely on. The samples never change.

use std::sync::Arc;
use std::time::Duration;

use super::world::event_of;
use super::{config, pool_scope};
use crate::budget::Scope;
use crate::config::{Config, Database, UserSettings};
use crate::entropy::Entropy;
use crate::fleet::codec::Decode;
use crate::fleet::message::{Ask, Hello, Message, Standing};
use crate::fleet::plan::Plan;
use crate::fleet::seal::Seal;
use crate::fleet::{Action, Fleet, LinkEvent};
use crate::ids::{ConnId, Seat, WorkerId};
use crate::time::Instant;
use crate::wire::Reader;

fn sample(name: &str) -> Vec<u8> {
    let mut lines = include_str!("version-1.txt").lines().filter_map(|line| line.split_once(' '));
    let (_, hex) = lines.find(|(found, _)| *found == name).unwrap();
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

fn plan() -> Arc<Plan> {
    let shop = Database {
        host: Some("10.0.0.1".into()),
        pool_size: Some(5),
        reserve_pool_size: Some(6),
        max_db_connections: 7,
        max_server_connections: 10,
        ..Database::default()
    };
    let app = UserSettings { pool_size: Some(8), max_user_connections: 9, ..UserSettings::default() };
    Arc::new(Plan::of(&Config {
        peer_id: 1,
        reserve_pool_size: 2,
        reserve_pool_timeout: Some(Duration::from_secs(5)),
        max_db_connections: 30,
        max_user_connections: 40,
        max_server_connections: 50,
        databases: [("shop".into(), shop), ("plain".into(), Database::default())].into(),
        user_settings: [("app".into(), app)].into(),
        ..config([1, 258], 20)
    }))
}

/// The listener's, and then the dialler's.
fn seals() -> [Seal; 2] {
    let (dialler, listener) = (sample("dialler-hello"), sample("listener-hello"));
    [false, true]
        .map(|is_dialler| Seal::new("sixteen bytes or more", [&dialler[8..], &listener[4..]], is_dialler))
}

#[test]
fn each_message_is_written_and_read_as_its_sample() {
    let ask = |scope, hunger_millis| Ask { scope: Arc::new(scope), held: 1, wanted: 2, hunger_millis };
    let asks = vec![
        ask(Scope::Database("shop".into()), None),
        ask(Scope::User("app".into()), None),
        ask(Scope::Server("10.0.0.1:5432".into()), None),
        ask(pool_scope("shop"), Some(300)),
        ask(Scope::Reserve("shop".into(), "app".into()), None),
    ];
    let answer =
        |standing, timeout_millis, plans, grants| Message::Answer { standing, timeout_millis, plans, grants };
    let mut seals = seals();
    for (name, sender, message) in [
        ("proof", 1, Message::Proof),
        ("request", 1, Message::Request { is_leaving: false, plans: vec![plan()], asks }),
        ("answer", 0, answer(Standing::Member, 30_000, vec![plan()], vec![0, 1, 2, 3, 4])),
        ("nudge", 0, Message::Nudge),
        ("unlisted", 0, answer(Standing::Unlisted, 0, vec![], vec![])),
        ("duplicate", 0, answer(Standing::Duplicate, 0, vec![], vec![])),
        ("farewell", 1, Message::Request { is_leaving: true, plans: vec![], asks: vec![] }),
    ] {
        assert_eq!(seals[1 - sender].open(&sample(name)[4..]), Ok(Some(message.clone())), "{name}");
        assert_eq!(seals[sender].seal(&message), sample(name), "{name}");
    }
}

#[test]
fn a_frame_opens_only_whole_once_and_in_its_own_direction() {
    let ([mut listener, mut dialler], frame) = (seals(), sample("request").split_off(4));
    for at in 0..frame.len() {
        let mut changed = frame.clone();
        changed[at] ^= 1;
        assert!(listener.open(&changed).is_err() && listener.open(&frame[..at]).is_err(), "byte {at}");
    }
    assert!(dialler.open(&frame).is_err());
    assert_eq!([(); 2].map(|()| listener.open(&frame).unwrap().is_some()), [true, false]);
}

#[test]
fn a_hello_is_as_its_sample_and_one_of_a_later_version_is_answered_in_this_one() {
    let (opening, reply, now) = (sample("dialler-hello"), sample("listener-hello"), Instant::ORIGIN);
    let hello = Hello { version: 1, id: 1, incarnation: 0x0102_0304_0506_0708, nonce: [0xaa; 16] };
    assert_eq!(Hello::decode(&mut Reader::new(&opening[8..])).unwrap(), hello);
    let start = |peer_id, incarnation| Fleet {
        incarnation,
        ..Fleet::new(now, Arc::new(Config { peer_id, ..config([1, 258], 20) }), Entropy::from_seed([0; 32]))
    };
    let without_nonce = |fleet: &mut Fleet, event| {
        fleet.handle_link(now, Seat { worker: WorkerId(0), conn: ConnId { index: 0, generation: 0 } }, event);
        let Some(Action::Send(_, bytes)) = fleet.poll_action() else { panic!("no hello") };
        bytes[..bytes.len() - 16].to_vec()
    };
    let mut dialler = start(1, hello.incarnation);
    dialler.balance(now, &[]);
    let Some(Action::Dial(attempt, _)) = dialler.poll_action() else { panic!("no dial") };
    assert_eq!(without_nonce(&mut dialler, LinkEvent::Dialled(attempt)), opening[..19]);
    for theirs in [opening.clone(), [&opening[..8], &[2], &opening[9..], b"more"].concat()] {
        assert_eq!(
            without_nonce(&mut start(258, 0x1112_1314_1516_1718), event_of(&theirs, true)),
            reply[..15]
        );
    }
}

#[test]
fn the_remainder_of_a_limit_goes_to_the_same_members_for_good() {
    let plan = Plan::of(&Config { peer_id: 1, ..config(1..=8, 20) });
    let shares =
        |database| [1, 2, 3, 4, 5, 6, 7, 8].map(|id| plan.shares(&pool_scope(database)).unwrap().of(id));
    assert_eq!(["shop", "blog"].map(shares), [[3, 3, 2, 3, 2, 2, 3, 2], [2, 2, 2, 2, 3, 3, 3, 3]]);
}
