//! Edge-triggered epoll over blocking sockets: the least that a loop can do for each message.

use std::io::ErrorKind;
use std::net::{IpAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

pub(super) const LISTENER: usize = usize::MAX;
/// Its end ends the process. A thread to wait for that would make every system call dearer.
const INPUT: usize = usize::MAX - 1;

pub(super) struct Poller {
    epoll: OwnedFd,
    events: Vec<Event>,
    buffer: Box<[u8]>,
}

impl Poller {
    pub(super) fn new() -> Self {
        let epoll = epoll::create(CreateFlags::CLOEXEC).expect("an epoll instance");
        let poller = Self { epoll, events: Vec::with_capacity(1024), buffer: vec![0; 64 * 1024].into() };
        poller.add(std::io::stdin(), INPUT);
        poller
    }

    /// Listens on a free port, and prints the address.
    pub(super) fn listen(&self, address: IpAddr) -> TcpListener {
        let listener = TcpListener::bind((address, 0)).expect("a free port");
        listener.set_nonblocking(true).expect("O_NONBLOCK");
        self.add(&listener, LISTENER);
        println!("{}", listener.local_addr().expect("the listener's address"));
        listener
    }

    pub(super) fn add(&self, socket: impl AsFd, token: usize) {
        let (data, flags) = (EventData::new_u64(token as u64), EventFlags::IN | EventFlags::ET);
        epoll::add(&self.epoll, socket, data, flags).expect("watch a socket");
    }

    /// The token of a socket that is ready.
    pub(super) fn next(&mut self) -> usize {
        loop {
            match self.events.pop().map(|event| event.data.u64() as usize) {
                Some(INPUT) => std::process::exit(0),
                Some(token) => return token,
                None => {}
            }
            match epoll::wait(&self.epoll, spare_capacity(&mut self.events), None) {
                Ok(_) | Err(Errno::INTR) => self.events.reverse(),
                Err(error) => panic!("epoll_wait: {error}"),
            }
        }
    }

    /// Reads until the socket is empty. False if it has ended.
    pub(super) fn drain(&mut self, socket: &TcpStream, mut take: impl FnMut(&[u8])) -> bool {
        loop {
            match recv(socket, &mut self.buffer[..], RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN) => return true,
                Ok((0, _)) | Err(_) => return false,
                Ok((length, _)) => {
                    take(&self.buffer[..length]);
                    if length < self.buffer.len() {
                        return true;
                    }
                }
            }
        }
    }
}

pub(super) fn accept(listener: &TcpListener) -> Option<TcpStream> {
    match listener.accept() {
        Ok((socket, _)) => Some(without_delay(socket)),
        Err(error) if error.kind() == ErrorKind::WouldBlock => None,
        Err(error) => panic!("accept: {error}"),
    }
}

pub(super) fn without_delay(socket: TcpStream) -> TcpStream {
    socket.set_nodelay(true).expect("TCP_NODELAY");
    socket
}
