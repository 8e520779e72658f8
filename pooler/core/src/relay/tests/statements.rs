//! What goes to a server for a client's prepared statements, and what the client hears of it.

use super::{Talk, message, messages, piped, server, tags};
use crate::config::{Config, PoolMode};
use crate::relay::{Relay, ReplyStop, RequestStop};
use crate::wire::{ErrorResponse, HEADER_BYTES};

/// A client whose input is held back and presented again, as a worker does it.
struct Client {
    talk: Talk,
    held: Vec<u8>,
    last_error: Option<ErrorResponse>,
}

/// `Pa` prepares `a` with a text of its own, `Ba` binds it, and so on. `Q:text` has `_` for spaces.
fn request(word: &str) -> Vec<u8> {
    let (tag, name) = (word.as_bytes()[0], &word[1..]);
    let body = match tag {
        b'P' => format!("{name}\0select {name}\0\0\0"),
        b'B' => format!("\0{name}\0\0\0\0\0\0\0"),
        b'D' | b'C' => format!("S{name}\0"),
        b'E' => "\0".repeat(5),
        b'Q' => format!("{}\0", name[1..].replace('_', " ")),
        _ => String::new(),
    };
    message(tag, body.as_bytes())
}

/// `T` and `U` are two different row descriptions. `E` is the error for our provocation, `d` the tag DEALLOCATE.
fn reply(tag: u8) -> Vec<u8> {
    let column = |oid: u8| [&b"\0\x01c\0"[..], &[0; 9], &[oid], &[0; 8]].concat();
    match tag {
        b'Z' => message(b'Z', b"I"),
        b't' => message(b't', b"\0\x01\0\0\0\x17"),
        b'T' => message(b'T', &column(23)),
        b'U' => message(b'T', &column(20)),
        b'E' => message(b'E', b"SERROR\0C26000\0Mno pgshoal_refused\0\0"),
        b'C' => message(b'C', b"SELECT 1\0"),
        b'd' => message(b'C', b"DEALLOCATE\0"),
        _ => message(tag, b""),
    }
}

impl Client {
    fn new(config: Config) -> Self {
        Self { talk: Talk::under(PoolMode::Transaction, &config), held: Vec::new(), last_error: None }
    }

    /// One that has prepared `a`, and is now at a server that has not.
    fn moved() -> Self {
        let mut client = Self::new(Config::default());
        assert_eq!(client.sends("Pa S"), "PDS");
        assert_eq!(client.hears("1tTZ"), ("1Z".into(), String::new()));
        client.changes_server();
        client
    }

    fn changes_server(&mut self) {
        self.talk.server = server(self.talk.server.statements.allowance.clone());
        self.talk.relay.begin_checkout(&mut self.talk.server);
    }

    fn send_bytes(&mut self, bytes: &[u8]) -> Vec<u8> {
        let (Talk { relay, server }, held) = (&mut self.talk, &mut self.held);
        held.extend(bytes);
        let (rest, output) = piped(held, |pipe| {
            let stop = relay.send_requests(pipe, server, false, &mut Default::default());
            assert!(matches!(stop, Ok(RequestStop::NeedsInput | RequestStop::NeedsReplies)), "{stop:?}");
            pipe.rest().to_vec()
        });
        *held = rest;
        output
    }

    /// Returns the tags of what the server gets.
    fn sends(&mut self, words: &str) -> String {
        tags(&self.send_bytes(&words.split_whitespace().flat_map(request).collect::<Vec<_>>()))
    }

    /// Returns the tags of what the client gets, and of what the server gets next.
    fn hears(&mut self, replies: &str) -> (String, String) {
        let (stop, heard) = self.talk.server_sends(&replies.bytes().flat_map(reply).collect::<Vec<_>>());
        if stop.unwrap() == ReplyStop::Released {
            self.talk.relay.finish_checkout();
            self.talk.relay.begin_checkout(&mut self.talk.server);
        }
        let error = messages(&heard).into_iter().find(|message| message.tag == b'E');
        self.last_error = error.map(|error| ErrorResponse::parse(error.body));
        (tags(&heard), self.sends(""))
    }

    #[track_caller]
    fn expect(&mut self, replies: &str, heard: &str, sent: &str) {
        assert_eq!(self.hears(replies), (heard.into(), sent.into()));
    }

    fn has_heard(&self, code: &str) -> bool {
        self.last_error.as_ref().is_some_and(|error| error.has_code(code))
    }

    fn relay(&mut self) -> &mut Relay {
        &mut self.talk.relay
    }
}

#[test]
fn a_statement_is_parsed_once_on_each_server_with_the_types_it_first_had() {
    let mut client = Client::moved();
    let fetch = client.send_bytes(&["Ba", "E", "S"].map(request).concat());
    assert_eq!(tags(&fetch), "PDH");
    assert!(messages(&fetch)[0].body.ends_with(b"\0select a\0\0\x01\0\0\0\x17"));
    client.expect("1tT", "", "BES");
    client.expect("2CZ", "2CZ", "");
    let bind = client.send_bytes(&request("Ba"));
    assert_eq!(&bind[HEADER_BYTES..], b"\0pgshoal_0000000000000001\0\0\0\0\0\0\0");
}

#[test]
fn a_result_that_has_changed_is_refused_before_anything_runs() {
    let mut client = Client::moved();
    assert_eq!(client.sends("Ba E S"), "PDH");
    client.expect("1tU", "", "DES");
    client.expect("EZ", "EZ", "");
    assert!(client.has_heard("0A000"));
    assert_eq!(client.sends("Ca Pa S"), "CCPDS");
    client.expect("331tUZ", "31Z", "");
    assert_eq!(client.sends("Ba E S"), "BES");
}

#[test]
fn a_skipped_parse_or_close_changes_nothing() {
    let mut client = Client::new(Config::default());
    assert_eq!(client.sends("E Pa S Pa S"), "EPDS");
    client.expect("E", "E", "PDS");
    client.expect("Z1tTZ", "Z1Z", "");
    assert_eq!(client.sends("E Ca S Ba S"), "ECS");
    client.expect("E", "E", "BS");
}

#[test]
fn a_full_server_closes_the_statement_that_was_used_least_lately() {
    let mut client = Client::new(Config { max_prepared_statements: 2, ..Config::default() });
    assert_eq!(client.sends("Pa Pb Ba Pc S"), "PDPDBH");
    client.expect("1tT1tT2", "112", "CPDS");
    client.expect("31tTZ", "1Z", "");
    assert_eq!(client.sends("Bb Bc Ba"), "BBCPDH");
}

#[test]
fn a_close_of_ours_that_was_skipped_is_sent_again() {
    let mut client = Client::new(Config { max_prepared_statements: 1, ..Config::default() });
    client.sends("Pa S");
    client.hears("1tTZ");
    assert_eq!(client.sends("E Pb S"), "ECPDS");
    client.expect("EZ", "EZ", "");
    assert_eq!(client.sends("Pb S"), "CPDS");
}

#[test]
fn deallocate_finds_a_stand_in_and_the_requests_behind_it_wait() {
    let mut client = Client::moved();
    assert_eq!(client.sends("Q:deallocate_a Pa S"), "CPSQ");
    client.expect("31Z", "", "");
    client.expect("dZ", "CZ", "PDS");
}

#[test]
fn the_unnamed_statement_is_parsed_again_only_on_another_server() {
    let mut client = Client::new(Config::default());
    assert_eq!(client.sends("P S"), "PS");
    client.expect("1Z", "1Z", "");
    assert_eq!(client.sends("B E S"), "BES");
    client.expect("2CZ", "2CZ", "");
    client.changes_server();
    assert_eq!(client.sends("B E S"), "PBES");
    client.expect("12CZ", "2CZ", "");
    assert_eq!(client.sends("Q:select B S"), "Q");
    client.expect("TCZ", "TCZ", "CBS");
}

#[test]
fn pipelined_unnamed_statements_wait_for_nothing() {
    let mut client = Client::new(Config::default());
    assert_eq!(client.sends(&"P B E S ".repeat(3)), "PBES".repeat(3));
}

#[test]
fn a_cancel_during_a_fetch_stops_the_request_that_waits() {
    let mut client = Client::moved();
    assert!(!client.relay().cancel_held_request());
    client.sends("Ba E S");
    assert!(client.relay().cancel_held_request());
    client.expect("1tT", "", "DES");
    client.expect("EZ", "EZ", "");
    assert!(client.has_heard("57014"));
}

#[test]
fn a_client_past_its_bytes_gets_an_error_and_all_bytes_are_given_back() {
    let mut client = Client::new(Config { max_client_prepared_bytes: 400, ..Config::default() });
    let allowance = client.talk.server.statements.allowance.clone();
    assert_eq!(client.sends("Pa Pb S"), "PDH");
    client.expect("1tT", "1", "DS");
    client.expect("EZ", "EZ", "");
    assert!(client.has_heard("54000"));
    assert_ne!(allowance.used_bytes(), 0);
    drop(client);
    assert_eq!(allowance.used_bytes(), 0);
}
