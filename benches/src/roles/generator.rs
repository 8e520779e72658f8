//! Clients that each send one query again as soon as it is answered, at the least cost to themselves.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use pgshoal_tests::{Address, request};

use super::frames::Frames;
use super::poller::Poller;
use super::{Outcome, WARM_UP, announce_end, announce_start, login};

/// Of each row that a `COPY FROM STDIN` is sent, in a message of its own.
pub(crate) const ROW_BYTES: usize = 200;
const COPY_ROWS: usize = 10_000;

struct Clients {
    poller: Poller,
    sockets: Vec<(TcpStream, Frames)>,
    query: Vec<u8>,
    copy: Vec<u8>,
}

pub(super) fn run(target: SocketAddr, length: Duration, count: usize, sql: &str) -> Outcome {
    let row = request::copy_data(&format!("{}\n", "x".repeat(ROW_BYTES)));
    let copy = [row.repeat(COPY_ROWS), request::copy_done()].concat();
    let mut clients =
        Clients { poller: Poller::new(), sockets: Vec::new(), query: request::query(sql), copy };
    for token in 0..count {
        let client = login().connect(&Address::Tcp(target));
        let socket = TcpStream::from(client.socket().try_clone().expect("a spare descriptor"));
        clients.poller.add(&socket, token);
        clients.sockets.push((socket, Frames::default()));
    }
    for (socket, _) in &mut clients.sockets {
        socket.write_all(&clients.query).expect("send a query");
    }
    clients.run_for(WARM_UP);
    announce_start();
    let outcome = clients.run_for(length);
    announce_end();
    outcome
}

impl Clients {
    fn run_for(&mut self, length: Duration) -> Outcome {
        let (began, mut transactions, mut bytes) = (Instant::now(), 0_u64, 0);
        while began.elapsed() < length {
            let (socket, frames) = &mut self.sockets[self.poller.next()];
            let mut socket = &*socket;
            let is_open = self.poller.drain(socket, |piece| {
                bytes += piece.len();
                frames.feed(piece, |tag| match tag {
                    b'Z' => {
                        transactions += 1;
                        socket.write_all(&self.query).expect("send a query");
                    }
                    b'G' => {
                        bytes += self.copy.len();
                        socket.write_all(&self.copy).expect("send rows");
                    }
                    b'E' => panic!("an error in {:?}", String::from_utf8_lossy(piece)),
                    _ => {}
                })
            });
            assert!(is_open, "a client was disconnected");
        }
        let seconds = began.elapsed().as_secs_f64();
        Outcome { transactions: transactions as f64, seconds, bytes: bytes as f64, ..Outcome::default() }
    }
}
