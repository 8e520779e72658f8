//! A client that has logged in says anything, to a server that behaves.

use crate::dialogue;
use crate::rig::{LAST_STOCK_REQUEST, Setup, Side, identity, request};
use crate::script::Act::{Answer, Eof, Flood, Message, Raw, Stock};
use crate::script::{Language, Op, Step};

const LANGUAGE: Language = Language(&[
    Op::Client(Stock),
    Op::Client(Message),
    Op::Client(Raw),
    Op::Client(Flood),
    Op::Client(Eof),
    Op::Server(Answer),
    Op::LogIn,
    Op::Cancel,
    Op::Serve,
]);

pub fn run(input: &[u8]) {
    let Some((setup, steps)) = LANGUAGE.decode(input) else { return };
    let login = [Step::new(Op::Join, 0, identity(0, 0, setup.limits % 4)), Step::of(Op::Serve)];
    let setup = Setup { client_auth: 0, server_auth: 0, ..setup };
    dialogue::play(setup, Side::Client, &[&login, &steps[..], &[Step::of(Op::Serve)]].concat());
}

pub fn seeds() -> Vec<Vec<u8>> {
    let stock = |choice| Step::client(Stock, choice, b"");
    let answer = Step::server(Answer, 0, b"");
    let mut scripts: Vec<_> =
        (0..=LAST_STOCK_REQUEST).map(|choice| vec![stock(choice), answer, stock(0)]).collect();
    scripts.extend([
        vec![stock(request("Q", "COPY")), answer, Step::client(Flood, 1, b""), stock(request("dc", "COPY"))],
        vec![Step::client(Raw, 0, b"Q\0\0\0\x0aBEG"), Step::client(Raw, 0, b"IN\0X\0\0\0\x04")],
        vec![Step::client(Message, b'P', b"\0BEGIN\0\0\0"), Step::of(Op::Cancel), Step::of(Op::LogIn)],
    ]);
    let setup = |index: usize| Setup { pool_mode: index as u8, ..Setup::default() };
    let seeds = scripts.iter().enumerate().map(|(index, script)| LANGUAGE.encode(setup(index), script));
    let dialogues: [&[_]; 4] = [
        &[("lS", "SELECT"), ("Q", "SET"), ("pbES", "FAIL"), ("pS", "BEGIN"), ("bES", "SELECT")],
        &[("pS", "SELECT"), ("pS", "SELECT"), ("a", "SELECT"), ("bES", "SELECT")],
        &[("PuS", "SELECT"), ("BES", "SELECT"), ("kpSbES", "COPY"), ("dcS", "COPY")],
        &[("pbES", "DISCARD ALL"), ("rQ", "SELECT"), ("tS", "DISCARD ALL")],
    ];
    let served = |&(batch, statement): &(&str, &str)| [stock(request(batch, statement)), Step::of(Op::Serve)];
    let with_statements = [0, 0b0001_0000, 0b0101_0010].into_iter().flat_map(|switches| {
        let setup = Setup { switches, limits: 2, ..Setup::default() };
        dialogues
            .map(|dialogue| LANGUAGE.encode(setup, &dialogue.iter().flat_map(served).collect::<Vec<_>>()))
    });
    seeds.chain(with_statements).collect()
}
