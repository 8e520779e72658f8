//! A server says anything, during its login and afterwards, while a client behaves.

use crate::dialogue;
use crate::rig::{STOCK_REPLIES, Setup, Side, identity, is_goodbye, request};
use crate::script::Act::{Answer, Eof, Flood, Garble, Message, Raw, Stock};
use crate::script::{Language, Op, Step};

const LANGUAGE: Language = Language(&[
    Op::Server(Answer),
    Op::Server(Garble),
    Op::Server(Stock),
    Op::Server(Message),
    Op::Server(Raw),
    Op::Server(Flood),
    Op::Server(Eof),
    Op::Client(Stock),
    Op::Connected,
    Op::LogIn,
]);

pub fn run(input: &[u8]) {
    let Some((setup, mut steps)) = LANGUAGE.decode(input) else { return };
    // A Terminate that waits behind requests takes effect between two reads, wherever they part.
    steps.retain(|step| step.op != Op::Client(Stock) || !is_goodbye(step.arg));
    // One client needs no limits, so their byte says who it is.
    let (join, answer) = (Step::new(Op::Join, 0, setup.limits), Step::client(Answer, 0, b""));
    let login = [join, answer, answer, Step::of(Op::Connected)];
    dialogue::play(Setup { limits: 0, ..setup }, Side::Server, &[&login, &steps[..]].concat());
}

pub fn seeds() -> Vec<Vec<u8>> {
    let answer = Step::server(Answer, 0, b"");
    let (log_in, ask) = (Step::of(Op::LogIn), |batch, sql| Step::client(Stock, request(batch, sql), b""));
    let mut seeds = Vec::new();
    for server_auth in 0..4 {
        for limits in [identity(0, 0, 0), identity(1, 0, 2), identity(1, 1, 3)] {
            let setup = Setup { client_auth: 2, server_auth, limits, ..Setup::default() };
            seeds.push(LANGUAGE.encode(setup, &[answer; 10]));
            seeds.push(LANGUAGE.encode(setup, &[answer, Step::server(Garble, 40, b"x"), answer]));
        }
    }
    let mut scripts = vec![
        vec![Step::server(Raw, 0, b"Ecould not fork new process\n\0")],
        vec![Step::server(Message, b'E', b"SFATAL\0C28P01\0Mno\0Dwhy\0\0")],
        vec![log_in, ask("Q", "SET"), Step::server(Message, b'S', b"role\0r\0"), answer, ask("Q", "SET")],
        vec![log_in, ask("PBESdcS", "COPY"), answer, answer, answer, Step::server(Stock, 2, b""), answer],
        vec![log_in, ask("Q", "LISTEN"), Step::server(Flood, 0, b""), answer],
        vec![log_in, ask("Q", "SELECT"), Step::server(Raw, 0, b"D\0\0\x01\0"), Step::server(Eof, 0, b"")],
    ];
    for reply in (0..STOCK_REPLIES).map(|choice| Step::server(Stock, choice, b"")) {
        scripts.push(vec![reply, log_in]);
        scripts.push(vec![log_in, ask("PBDEH", "SELECT"), answer, reply, answer]);
    }
    seeds.extend(scripts.iter().map(|script| LANGUAGE.encode(Setup::default(), script)));
    seeds
}
