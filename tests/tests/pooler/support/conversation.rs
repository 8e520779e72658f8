//! Plays one conversation to PostgreSQL and to the pooler, and compares the answers byte for byte.

use pgshoal_tests::{Client, Reply};

use super::{Rig, enqueue};

pub(crate) struct Step {
    bytes: Vec<u8>,
    read_through: &'static str,
}

/// Sends `requests` in one write, then reads through a message of each type in `read_through`.
pub(crate) fn step(requests: &[Vec<u8>], read_through: &'static str) -> Step {
    Step { bytes: requests.concat(), read_through }
}

/// Checks that the pooler answers as PostgreSQL does, and commits the same rows to `items`.
///
/// The pool has one server, and a stranger asks for it after every step. A server released too early
/// gives the stranger someone else's replies or transaction; one never released starves the stranger.
/// `expected` is PostgreSQL's answer as message types, a word per step: it proves that the conversation
/// meets the case it was written for.
#[track_caller]
pub(crate) fn assert_as_postgres(setup: &str, steps: &[Step], expected: &str) {
    let mut rig = Rig::pool_of_one();
    rig.observer.run(setup);
    let direct = play(rig.postgres.connect(), &mut rig, steps, usize::MAX, None);
    let tags: Vec<String> = direct[..steps.len()].iter().map(Reply::tags).collect();
    assert_eq!(tags.join(" "), expected, "PostgreSQL's own answer: {direct:?}");

    for write_size in [usize::MAX, 1] {
        let pooled = play(rig.connect(), &mut rig, steps, write_size, Some(Vec::new()));
        assert_eq!(pooled, direct, "transaction mode, writes of up to {write_size} bytes");
    }
    rig.reconfigure(|pooler| pooler.set("pool_mode", "session"));
    assert_eq!(play(rig.connect(), &mut rig, steps, usize::MAX, None), direct, "session mode");
}

fn play(
    mut client: Client,
    rig: &mut Rig,
    steps: &[Step],
    write_size: usize,
    mut strangers: Option<Vec<Client>>,
) -> Vec<Reply> {
    rig.observer.run("truncate items");
    let mut replies = Vec::new();
    for step in steps {
        step.bytes.chunks(write_size).for_each(|piece| client.send(piece));
        replies.push(Reply(step.read_through.bytes().flat_map(|tag| client.read_through(tag).0).collect()));
        if let Some(strangers) = &mut strangers {
            let mut stranger = rig.connect();
            enqueue(&mut stranger, "select 'stranger', now() = statement_timestamp()");
            strangers.push(stranger);
        }
    }
    for mut stranger in strangers.into_iter().flatten() {
        let reply = stranger.read_reply();
        assert_eq!((reply.tags().as_str(), reply.status()), ("TDCZ", Some('I')), "{reply:?}");
        assert_eq!(reply.rows(), [["stranger", "t"]]);
    }
    // A surplus message would show here.
    replies.push(client.query("select 'the end'"));
    replies.push(rig.observer.run("select id from items order by id"));
    replies
}
