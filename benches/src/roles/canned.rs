//! A server that lets everyone in and answers every query with the same row, so that it outruns any pooler.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream};

use pgshoal_tests::request::{message, ssl_request};

use super::frames::Frames;
use super::poller::{LISTENER, Poller, accept};

const PARAMETERS: [&str; 7] = [
    "server_version\x0015.0",
    "server_encoding\0UTF8",
    "client_encoding\0UTF8",
    "DateStyle\0ISO, MDY",
    "TimeZone\0UTC",
    "integer_datetimes\0on",
    "standard_conforming_strings\0on",
];

pub(super) fn serve(listen: IpAddr) {
    let mut poller = Poller::new();
    let listener = poller.listen(listen);
    let column = b"\0\x01one\0\0\0\0\0\0\0\0\0\0\x17\0\x04\xff\xff\xff\xff\0\0";
    let row = b"\0\x01\0\0\0\x011";
    let reply =
        [message(b'T', column), message(b'D', row), message(b'C', b"SELECT 1\0"), message(b'Z', b"I")]
            .concat();
    let mut sessions = Vec::new();
    loop {
        match poller.next() {
            LISTENER => {
                while let Some(socket) = accept(&listener) {
                    if greet(&socket).is_ok() {
                        poller.add(&socket, sessions.len());
                        sessions.push(Some((socket, Frames::default())));
                    }
                }
            }
            token => {
                let Some((socket, frames)) = &mut sessions[token] else { continue };
                let (mut socket, mut has_left) = (&*socket, false);
                let is_open = poller.drain(socket, |bytes| {
                    frames.feed(bytes, |tag| match tag {
                        b'Q' => _ = socket.write_all(&reply),
                        b'X' => has_left = true,
                        other => panic!("the canned server has no reply to {:?}", char::from(other)),
                    })
                });
                if has_left || !is_open {
                    sessions[token] = None;
                }
            }
        }
    }
}

fn greet(mut socket: &TcpStream) -> io::Result<()> {
    loop {
        let mut packet = vec![0; 4];
        socket.read_exact(&mut packet)?;
        let length = u32::from_be_bytes([packet[0], packet[1], packet[2], packet[3]]);
        socket.take(length.saturating_sub(4).min(10_000).into()).read_to_end(&mut packet)?;
        if packet != ssl_request() {
            break;
        }
        socket.write_all(b"N")?;
    }
    let mut greeting = message(b'R', &[0; 4]);
    greeting.extend(PARAMETERS.iter().flat_map(|pair| message(b'S', format!("{pair}\0").as_bytes())));
    greeting.extend([message(b'K', &[0, 0, 0, 1, 0, 0, 0, 1]), message(b'Z', b"I")].concat());
    socket.write_all(&greeting)
}
