//! What each operation of a script does.

use std::time::Duration;

use pgshoal_core::ConnectError;

use super::client::Client;
use super::operator::CONSOLE_COMMANDS;
use super::server::Server;
use super::setup::{OWNER_UID, pick};
use super::socket::{Peer, Presence, Side, Socket, State};
use super::wire::{CANCEL_REQUEST, Message, UNTAGGED, encode, message};
use super::{Rig, lane};
use crate::script::{Act, Op, Step};

const WAITS_IN_MILLIS: [u64; 8] = [1, 6, 60, 260, 510, 1100, 5100, 61_000];
/// Each one takes as long as a hundred other steps.
const MAX_FLOODS: usize = 6;

impl Rig {
    pub(crate) fn play(&mut self, step: Step<'_>) {
        let Step { op, who, arg, .. } = step;
        let mail_lane = || lane(usize::from(who) % super::PARTIES, usize::from(arg) % super::PARTIES);
        match op {
            Op::Accept => self.accept(who, &[], false),
            Op::Join => self.accept(who, &[Client::startup(arg)], false),
            Op::Cancel => self.cancel(who, arg),
            Op::Client(act) => self.act(act, step, Side::Client),
            Op::Server(act) => self.act(act, step, Side::Server),
            Op::Connected | Op::ConnectFailed => {
                if let Some(index) = self.find(who, |socket| matches!(socket.state, State::Connecting(_))) {
                    let error = || ConnectError { reason: "refused".into(), is_local: arg % 2 == 1 };
                    self.end_connect(index, (op == Op::ConnectFailed).then(error));
                }
            }
            Op::LogIn | Op::Serve => self.let_peers_talk(op == Op::Serve),
            Op::HoldMail => self.is_lane_held[mail_lane()] ^= true,
            Op::PassLetter => drop(self.deliver(mail_lane())),
            Op::Wait => self.wait(Duration::from_millis(pick(&WAITS_IN_MILLIS, arg)), who % 2 == 1),
            Op::ShutDown => self.shut_down(arg),
            Op::Command => self.command(who, arg),
            Op::Reload => self.reload(who, arg),
            Op::JoinConsole => self.accept(who, &[Client::console_startup()], true),
            Op::Console => {
                let is_console = |socket: &Socket| matches!(&socket.peer, Peer::Client(it) if it.is_owner);
                if let Some(index) = self.find(who, is_console) {
                    let sql = format!("{}\0", pick(&CONSOLE_COMMANDS, arg));
                    self.sockets[index].say(&encode(&[message(b'Q', sql)]));
                }
            }
        }
        self.settle();
    }

    fn find(&self, who: u8, wanted: impl Fn(&Socket) -> bool) -> Option<usize> {
        let found: Vec<_> =
            (0..self.sockets.len()).rev().filter(|&index| wanted(&self.sockets[index])).collect();
        (!found.is_empty()).then(|| pick(&found, who))
    }

    fn accept(&mut self, worker: u8, opening: &[Message], is_owner: bool) {
        let worker = usize::from(worker) % self.workers.len();
        let id = self.workers[worker]
            .handle_accept(self.now, pgshoal_core::Peer::Unix { uid: is_owner.then_some(OWNER_UID) });
        let mut socket = Socket::new(
            Peer::Client(Client::new(self.setup.auth_type(), is_owner)),
            State::Open,
            (worker, id),
        );
        socket.say(&encode(opening));
        self.seats[worker].insert(id, self.sockets.len());
        self.sockets.push(socket);
        self.carry_out(worker, &[]);
    }

    /// The key is real, but its client may have left.
    fn cancel(&mut self, client: u8, worker: u8) {
        let key = |socket: &Socket| match &socket.peer {
            Peer::Client(client) => client.cancel_key.clone(),
            Peer::Server(_) => None,
        };
        let key =
            self.find(client, |socket| key(socket).is_some()).and_then(|index| key(&self.sockets[index]));
        self.accept(
            worker,
            &[message(UNTAGGED, [CANCEL_REQUEST, &key.unwrap_or(vec![0; 8])].concat())],
            false,
        );
    }

    fn act(&mut self, act: Act, Step { who, arg, text, .. }: Step<'_>, side: Side) {
        let Some(index) = self.find(who, |socket| socket.state == State::Open && socket.side() == side)
        else {
            return;
        };
        let socket = &mut self.sockets[index];
        let is_client = socket.is_client();
        self.has_server_strayed |= !is_client && matches!(act, Act::Stock | Act::Message | Act::Raw);
        let speech = match act {
            Act::Answer => encode(&socket.answer().unwrap_or_default()),
            Act::Garble => encode(&garble(socket.answer().unwrap_or_default(), who, arg, text)),
            Act::Stock => encode(&if is_client { Client::stock(arg) } else { Server::stock(arg) }),
            Act::Flood if self.floods == MAX_FLOODS => return,
            Act::Flood => {
                self.floods += 1;
                flood(is_client, arg)
            }
            Act::Message => encode(&[message(arg, text)]),
            Act::Raw => text.to_vec(),
            Act::Throttle => return socket.allowance = if arg == 0 { usize::MAX } else { arg.into() },
            Act::StopReading | Act::ReadAgain => return socket.is_peer_reading = act == Act::ReadAgain,
            Act::Eof => return socket.hang_up(Presence::SentEof),
            Act::Reset => {
                socket.fails_on_read = arg % 2 == 1;
                return socket.hang_up(Presence::Gone);
            }
        };
        if act == Act::Flood || !demands_many_iterations(&speech) {
            socket.say(&speech);
        }
    }

    fn end_connect(&mut self, index: usize, error: Option<ConnectError>) {
        let socket = &mut self.sockets[index];
        let state = if error.is_some() { State::Dropped } else { State::Open };
        let (State::Connecting(address), Some((worker, id))) =
            (std::mem::replace(&mut socket.state, state), socket.seat)
        else {
            unreachable!("the socket is connecting");
        };
        match error {
            Some(error) => self.workers[worker].handle_connect_failed(self.now, id, error),
            None => self.workers[worker].handle_connected(self.now, id, address),
        }
        self.carry_out(worker, &[]);
    }

    /// Everyone does what the protocol wants. Unless `serving`, servers stop once they have logged in.
    pub(super) fn let_peers_talk(&mut self, serving: bool) {
        self.repeat("conversations", |rig| {
            rig.settle();
            (0..rig.sockets.len()).filter(|&index| rig.let_peer_talk(index, serving)).count() > 0
        });
    }

    fn let_peer_talk(&mut self, index: usize, serving: bool) -> bool {
        let socket = &mut self.sockets[index];
        if matches!(socket.state, State::Connecting(_)) {
            self.end_connect(index, None);
            return true;
        }
        let is_waiting =
            |socket: &Socket| matches!(&socket.peer, Peer::Server(it) if !serving && !it.is_logging_in());
        if !socket.can_speak() || is_waiting(socket) {
            return false;
        }
        let mut has_answered = false;
        while !is_waiting(socket)
            && let Some(answer) = socket.answer()
        {
            socket.say(&encode(&answer));
            has_answered = true;
        }
        let is_over = socket.is_finished || matches!(&socket.peer, Peer::Server(it) if it.is_due_to_close());
        if serving && is_over {
            socket.hang_up(Presence::SentEof);
        }
        has_answered || (serving && is_over)
    }

    /// A process that `oversleeps` finds all its timers due at once.
    fn wait(&mut self, span: Duration, oversleeps: bool) {
        let end = self.now + span;
        self.repeat("timers", |rig| {
            let due = rig.next_deadline().filter(|&deadline| deadline < end && !oversleeps);
            rig.wake_at(due.unwrap_or(end));
            due.is_some()
        });
    }
}

/// Writes `text` over the body of one message from `position` on. No text cuts the body off there.
fn garble(mut messages: Vec<Message>, which: u8, position: u8, text: &[u8]) -> Vec<Message> {
    let which = usize::from(which) % messages.len().max(1);
    if let Some(Message { body, .. }) = messages.get_mut(which) {
        let start = usize::from(position) % (body.len() + 1);
        let end = if text.is_empty() { body.len() } else { body.len().min(start + text.len()) };
        body.splice(start..end, text.iter().copied());
    }
    messages
}

fn flood(is_client: bool, choice: u8) -> Vec<u8> {
    let (tags, bytes) = (if is_client { b"QdPp" } else { b"DdNC" }, pick(&[5000, 40_000], choice >> 2));
    match choice {
        // More requests than may be owed a reply.
        u8::MAX if is_client => encode(&[message(b'S', "")]).repeat(17_000),
        _ => encode(&[message(pick(tags, choice), vec![0; bytes])]),
    }
}

/// A server may ask for up to a million, which is slow by design.
fn demands_many_iterations(speech: &[u8]) -> bool {
    speech.split(|&byte| byte == b',').filter_map(|attribute| attribute.strip_prefix(b"i=")).any(|count| {
        let count = str::from_utf8(count).ok().and_then(|count| count.parse::<u32>().ok());
        count.is_some_and(|count| (20..=1_000_000).contains(&count))
    })
}
