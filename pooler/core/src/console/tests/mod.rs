//! The harness: a session driven as a worker drives it, with a node that is only data.

mod commands;
mod properties;
mod protocol;
mod tables;

use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::census::{NearEnd, SocketState};
use crate::ids::WorkerId;
use crate::login::Progress;
use crate::time::Instant;
use crate::wire::{Message, Reader};

struct Desk {
    session: Session,
    census: Census,
    sockets: Vec<SocketRow>,
    rank: Option<Rank>,
    /// What the node says to the next command, if not that it is done.
    verdict: Option<Reply>,
    commands: Vec<Command>,
    has_ended: bool,
    unread: Vec<u8>,
    out: Vec<u8>,
}

impl Desk {
    fn new() -> Self {
        Self::of(Config::default())
    }

    fn of(config: Config) -> Self {
        let census = Census {
            lingering: Vec::new(),
            config: Arc::new(config),
            is_paused: false,
            is_shutting_down: false,
            databases: vec![],
            users: vec![],
            pools: vec![],
            workers: vec![],
            limits: vec![],
            peers: Vec::new(),
            shares: Vec::new(),
            watches: Vec::new(),
            observations: Vec::new(),
            hosts: vec![],
            totals: Default::default(),
            errors: Default::default(),
            cancels: Default::default(),
            reloads: Default::default(),
            prepared_bytes: 0,
        };
        Self {
            session: Session::default(),
            census,
            sockets: vec![],
            rank: Some(Rank::Admin),
            verdict: None,
            commands: vec![],
            has_ended: false,
            unread: vec![],
            out: vec![],
        }
    }

    fn feed(&mut self, bytes: &[u8]) {
        self.unread.extend(bytes);
        let config = self.census.config.clone();
        let context = Context { config: &config, rank: self.rank };
        while !self.has_ended {
            match self.session.handle_bytes(&self.unread, context, &mut self.out) {
                Ok(Progress { consumed: 0, .. }) => return,
                Ok(Progress { consumed, outcome }) => {
                    self.unread.drain(..consumed);
                    for reply in outcome.map(|request| self.serve(request)).unwrap_or_default() {
                        self.session.handle_reply(reply, context, &mut self.out);
                    }
                }
                Err(error) => {
                    error.encode_fatal(&mut self.out);
                    self.has_ended = true;
                }
            }
        }
    }

    fn serve(&mut self, request: Request) -> Vec<Reply> {
        let done = Reply::Done { warnings: vec![] };
        match request {
            Request::Census => vec![Reply::Census(Box::new(self.census.clone()))],
            Request::Listing(_) => {
                self.sockets.chunks(2).map(|page| Reply::Page(page.into())).chain([done]).collect()
            }
            Request::Command(command) => {
                self.commands.push(command);
                vec![self.verdict.take().unwrap_or(done)]
            }
            Request::Terminate => {
                self.has_ended = true;
                vec![]
            }
        }
    }

    /// The answers to what `write` sends, a line for each message.
    fn say(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Vec<String> {
        let mut bytes = vec![];
        write(&mut bytes);
        self.feed(&bytes);
        messages(&std::mem::take(&mut self.out)).into_iter().map(line).collect()
    }

    /// Without the ReadyForQuery.
    fn query(&mut self, text: &str) -> Vec<String> {
        let mut lines = self.say(|out| encode::query(out, text));
        assert_eq!(lines.pop().as_deref(), Some("Z"));
        lines
    }

    fn rows(&mut self, view: &str) -> Vec<String> {
        let lines = self.query(&format!("SHOW {view}"));
        assert_eq!(lines.last().unwrap(), "C SHOW");
        lines.iter().filter_map(|line| line.strip_prefix("D ")).map(str::to_owned).collect()
    }
}

fn messages(mut bytes: &[u8]) -> Vec<Message<'_>> {
    let mut found = vec![];
    while !bytes.is_empty() {
        let message = Message::parse(bytes, u32::MAX).unwrap().expect("whole messages");
        bytes = &bytes[message.wire_len()..];
        found.push(message);
    }
    found
}

/// NULL is `~`.
fn line(Message { tag, body }: Message<'_>) -> String {
    let (mut items, mut reader) = (vec![], Reader::new(body.get(2..).unwrap_or_default()));
    match tag {
        b'T' => {
            while let Ok(name) = reader.c_string() {
                let format = if reader.bytes(18).unwrap()[17] == 1 { "(binary)" } else { "" };
                items.push(format!("{}{format}", name.escape_ascii()));
            }
        }
        b'D' => {
            while let Ok(length) = reader.u32() {
                let value = if length == u32::MAX { b"~" } else { reader.bytes(length as usize).unwrap() };
                items.push(value.escape_ascii().to_string());
            }
        }
        b'E' | b'N' => items.push(ErrorResponse::parse(body).to_string()),
        b'C' => items.push(String::from_utf8_lossy(&body[..body.len() - 1]).into()),
        _ => return char::from(tag).into(),
    }
    format!("{} {}", char::from(tag), items.join("|"))
}

fn parse(out: &mut Vec<u8>, name: &str, text: &str) {
    encode::parse(out, name.as_bytes(), &[text.as_bytes(), encode::NO_TYPES]);
}

fn bind(out: &mut Vec<u8>, portal: &str, statement: &str, formats: &[u16]) {
    encode::message(out, b'B', |out| {
        out.extend(format!("{portal}\0{statement}\0\0\0\0\0").bytes());
        out.extend([formats.len() as u16].iter().chain(formats).flat_map(|code| code.to_be_bytes()));
    });
}

fn execute(out: &mut Vec<u8>, portal: &str, row_limit: u32) {
    encode::message(out, b'E', |out| out.extend(portal.bytes().chain([0]).chain(row_limit.to_be_bytes())));
}

fn describe_portal(out: &mut Vec<u8>, portal: &str) {
    encode::message(out, b'D', |out| out.extend(format!("P{portal}\0").bytes()));
}

fn at(seconds: u64) -> Instant {
    Instant::after_origin(Duration::from_secs(seconds))
}

fn client(id: u64) -> SocketRow {
    SocketRow {
        id,
        worker: WorkerId(1),
        pins: Default::default(),
        state: SocketState::ClientIdle,
        user: "alice".into(),
        database: "shop".into(),
        replication: None,
        remote: Some(("10.0.0.7".into(), 5000)),
        near_end: NearEnd::Tcp(([10, 0, 0, 1], 6432).into()),
        connected: at(0),
        last_request: at(0),
        wait: Duration::ZERO,
        close_needed: false,
        link: None,
        backend_pid: None,
        tls: None,
        application_name: "web".into(),
        prepared_statements: 0,
        held_bytes: 0,
        checkout: None,
    }
}
