mod copy;
mod queries;
mod settings;
mod statements;
mod without_server;

use std::ops::Range;
use std::sync::Arc;

use super::{
    Allowance, Greeting, Pipe, Relay, Remains, ReplyStop, RequestStop, ServerSession, ServerSettings,
    ServerStatements, Sink,
};
use crate::config::{Config, PoolMode};
use crate::marks::Marks;
use crate::wire::{Message, WireError, encode};

/// A relay, and the server that it talks to.
struct Talk {
    relay: Relay,
    server: ServerSession,
}

struct Recorder<'a> {
    input: &'a [u8],
    output: &'a mut Vec<u8>,
}

impl Sink for Recorder<'_> {
    fn forward(&mut self, range: Range<usize>) {
        self.output.extend_from_slice(&self.input[range]);
    }

    fn inject(&mut self, encode: impl FnOnce(&mut Vec<u8>)) {
        encode(self.output);
    }
}

/// Returns what `act` returned, and the bytes that it passed on.
fn piped<T>(input: &[u8], act: impl FnOnce(&mut Pipe<'_, Recorder<'_>>) -> T) -> (T, Vec<u8>) {
    let mut output = Vec::new();
    let mut pipe = Pipe::new(input, Recorder { input, output: &mut output });
    let result = act(&mut pipe);
    pipe.finish();
    (result, output)
}

fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    encode::message(&mut out, tag, |out| out.extend_from_slice(body));
    out
}

fn messages(mut bytes: &[u8]) -> Vec<Message<'_>> {
    let mut all = Vec::new();
    while !bytes.is_empty() {
        let message = Message::parse(bytes, u32::MAX).unwrap().expect("whole messages");
        bytes = &bytes[message.wire_len()..];
        all.push(message);
    }
    all
}

fn requests(tags: &str) -> Vec<u8> {
    tags.bytes().flat_map(|tag| message(tag, if b"SHXc".contains(&tag) { b"" } else { b"body\0" })).collect()
}

/// ReadyForQuery is `Z` when idle, `z` in a transaction and `!` in a failed one.
fn replies(tags: &str) -> Vec<u8> {
    let reply = |tag| match tag {
        b'Z' => message(b'Z', b"I"),
        b'z' => message(b'Z', b"T"),
        b'!' => message(b'Z', b"E"),
        b'S' => message(b'S', b"TimeZone\0Asia/Tokyo\0"),
        _ => message(tag, b"body\0"),
    };
    tags.bytes().flat_map(reply).collect()
}

fn tags(bytes: &[u8]) -> String {
    let letter = |message: &Message<'_>| match (message.tag, message.body) {
        (b'Z', b"T") => 'z',
        (b'Z', b"E") => '!',
        (tag, _) => char::from(tag),
    };
    messages(bytes).iter().map(letter).collect()
}

fn greeting() -> Arc<Greeting> {
    let defaults = [
        ("application_name", ""),
        ("client_encoding", "UTF8"),
        ("DateStyle", "ISO, MDY"),
        ("IntervalStyle", "postgres"),
        ("is_superuser", "on"),
        ("session_authorization", "login"),
        ("TimeZone", "UTC"),
    ];
    Arc::new(Greeting::new(defaults.map(|(name, value)| (name.into(), value.into())).into()))
}

fn server(allowance: Arc<Allowance>) -> ServerSession {
    ServerSession::new(ServerSettings::new(greeting()), ServerStatements::new(allowance, 0))
}

/// Plays a script in transaction mode. See [`Talk::play`].
#[track_caller]
fn play(script: &str) -> Talk {
    Talk::new(PoolMode::Transaction).play(script)
}

impl Talk {
    /// Statements do not follow the client, so that the bodies of its messages do not matter.
    fn new(mode: PoolMode) -> Self {
        Self::under(mode, &Config { max_prepared_statements: 0, ..Config::default() })
    }

    fn under(mode: PoolMode, config: &Config) -> Self {
        let server = server(Allowance::new(config));
        Self {
            relay: Relay::new(
                mode,
                crate::config::SessionState::Off,
                server.settings.applied().clone(),
                config,
            ),
            server,
        }
    }

    fn client_sends(&mut self, input: &[u8], yielding: bool) -> (Result<RequestStop, WireError>, Vec<u8>) {
        piped(input, |pipe| self.relay.send_requests(pipe, &mut self.server, yielding, &mut Marks::default()))
    }

    fn server_sends(&mut self, input: &[u8]) -> (Result<ReplyStop, WireError>, Vec<u8>) {
        piped(input, |pipe| self.relay.send_replies(pipe, &mut self.server, &mut Marks::default()))
    }

    /// `>` starts the tags of the client's messages and `<` the server's. All must be passed on, but for those
    /// in brackets. Those after `+` must be injected. The server must be released where a word says `free`, or
    /// `unfit` if nobody else may have it, and nowhere else.
    #[track_caller]
    fn play(mut self, script: &str) -> Self {
        let mut released = false;
        for word in script.split_whitespace() {
            if let "free" | "unfit" = word {
                assert!(std::mem::take(&mut released), "still held at {word:?}");
                let Remains::Quiet { in_transaction: false, tainted, .. } = self.relay.finish_checkout()
                else {
                    panic!("released in the middle of something");
                };
                assert_eq!(tainted, word == "unfit");
                continue;
            }
            let (direction, rest) = word.split_at(1);
            let (sent, injected) = rest.split_once('+').unwrap_or((rest, ""));
            let mut output = Vec::new();
            for tag in sent.replace(['[', ']'], "").split_inclusive(|_| true) {
                assert!(!released, "released before {tag:?} in {word:?}");
                if direction == ">" {
                    let (stop, bytes) = self.client_sends(&requests(tag), false);
                    assert_eq!(stop, Ok(RequestStop::NeedsInput), "at {tag:?} in {word:?}");
                    output.extend(bytes);
                } else {
                    let (stop, bytes) = self.server_sends(&replies(tag));
                    released = stop.expect(word) == ReplyStop::Released;
                    output.extend(bytes);
                }
            }
            let kept: String = sent.split(['[', ']']).step_by(2).collect();
            assert_eq!(tags(&output), kept + injected, "in {word:?}");
        }
        assert!(!released, "released at the end");
        self
    }

    /// The batches that the server may still run, if the client leaves now.
    #[track_caller]
    fn abandon(mut self) -> super::Backlog {
        match self.relay.finish_checkout() {
            Remains::Busy(backlog) => backlog,
            quiet => panic!("the server is left {quiet:?}"),
        }
    }
}
