//! A client says anything from its first byte on, under each `auth_type`.

use crate::dialogue;
use crate::rig::{Setup, Side};
use crate::script::Act::{Answer, Flood, Garble, Message, Raw};
use crate::script::{Language, Op, Step};

const LANGUAGE: Language = Language(&[
    Op::Client(Answer),
    Op::Client(Garble),
    Op::Client(Message),
    Op::Client(Raw),
    Op::Client(Flood),
]);

pub fn run(input: &[u8]) {
    let Some((setup, steps)) = LANGUAGE.decode(input) else { return };
    dialogue::play(
        setup,
        Side::Client,
        &[&[Step::of(Op::Accept)], &steps[..], &[Step::of(Op::Serve)]].concat(),
    );
}

pub fn seeds() -> Vec<Vec<u8>> {
    let packet = |body| Step::client(Message, 0, body);
    let answer = Step::client(Answer, 0, b"");
    let scram = packet(b"\0\x03\0\0user\0scram\0database\0app\0\0");
    let mut scripts = vec![
        vec![packet(b"\x04\xd2\x16\x30"), packet(b"\x04\xd2\x16\x2f"), scram],
        vec![packet(b"\x04\xd2\x16\x2e12345678")],
        vec![Step::client(Raw, 0, b"\x16\x03\x01")],
        vec![packet(
            b"\0\x03\0\x02user\0md5\0database\0app\0_pq_.x\0y\0replication\0off\0DateStyle\0SQL\0\0",
        )],
        vec![packet(b"\0\x03\0\0user\0md5\0database\0shared\0options\0-c a=b\\ c --d-e=f -crole=r\0\0")],
        vec![scram, Step::client(Message, b'p', b"SCRAM-SHA-256\0\xff\xff\xff\xff"), answer, answer],
        vec![scram, Step::client(Message, b'p', b"SCRAM-SHA-256\0\0\0\0\x0ey,,n=u,r=a,x=y"), answer],
        vec![scram, Step::client(Garble, 3, b"x")],
        vec![scram, answer, Step::client(Garble, 50, b"x")],
    ];
    let startups = ["scram", "md5", "plain", "other", "empty", "unlisted"]
        .map(|user| format!("\0\x03\0\0user\0{user}\0database\0app\0application_name\0é\0\0"));
    scripts.extend(startups.iter().map(|startup| vec![packet(startup.as_bytes()), answer, answer]));
    let setups = (0..5).map(|client_auth| Setup { client_auth, ..Setup::default() });
    setups.flat_map(|setup| scripts.iter().map(move |script| LANGUAGE.encode(setup, script))).collect()
}
