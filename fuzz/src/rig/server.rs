//! Just enough of PostgreSQL to have a valid next reply, whatever it was sent.

use std::collections::{BTreeMap, VecDeque};

use super::password::{SALT_AND_ITERATIONS, client_first_bare, scram_signature};
use super::setup::pick;
use super::wire::{CANCEL_REQUEST, Message, UNTAGGED, message};

const ERROR: &[u8] = b"SERROR\0C22012\0Mdivision by zero\0\0";
const STOCK: [(u8, &[u8]); 24] = [
    (b'Z', b"I"),
    (b'Z', b"T"),
    (b'E', ERROR),
    (b'E', b"SERROR\0C57014\0Mcanceling statement\0\0"),
    (b'E', b"SFATAL\0C57P03\0Mstarting up\0\0"),
    (b'N', b"SNOTICE\0Mnote\0\0"),
    (b'A', b"\0\0\0\x01channel\0payload\0"),
    (b'S', b"TimeZone\0Europe/Oslo\0"),
    (b'S', b"session_authorization\0another\0"),
    (b'C', b"SET\0"),
    (b'K', b"87654321"),
    (b'R', b"\0\0\0\0"),
    (b'G', b"\0\0\0"),
    (b'H', b"\0\0\0"),
    (b'D', b"\0\0"),
    (b'T', b"\0\0"),
    (b't', b"\0\0"),
    (b'd', b"row"),
    (b'c', b""),
    (b'1', b""),
    (b'2', b""),
    (b'3', b""),
    (b'I', b""),
    (b's', b""),
];

pub(crate) const STOCK_REPLIES: u8 = STOCK.len() as u8;

fn unknown(name: &[u8]) -> Message {
    message(b'E', [b"SERROR\0C26000\0Mprepared statement \"", name, b"\" does not exist\0\0"].concat())
}

#[derive(Default)]
pub(super) struct Server {
    auth: u8,
    unanswered: VecDeque<Message>,
    /// The SCRAM exchange so far.
    transcript: Vec<u8>,
    statements: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The text that was bound last.
    portal: Vec<u8>,
    /// A SET changes the shape of every statement.
    has_columns: bool,
    /// What it says to every question about locks, objects and channels.
    is_holding: bool,
    in_transaction: bool,
    is_skipping: bool,
    /// The tag of the message that began the COPY which is running.
    copy: Option<u8>,
}

impl Server {
    pub(super) fn new(auth: u8) -> Self {
        Self { auth: auth % 4, ..Self::default() }
    }

    pub(super) fn stock(choice: u8) -> Vec<Message> {
        let (tag, body) = pick(&STOCK, choice);
        vec![message(tag, body)]
    }

    pub(super) fn hear(&mut self, request: Message) {
        let is_known = request.tag == UNTAGGED || b"BCDEFHPQSXcdfp".contains(&request.tag);
        assert!(is_known, "a server was sent '{}'", request.tag.escape_ascii());
        self.unanswered.push_back(request);
    }

    pub(super) fn is_logging_in(&self) -> bool {
        self.unanswered.front().is_some_and(|request| matches!(request.tag, UNTAGGED | b'p'))
    }

    /// A backend exits at Terminate, and the postmaster hangs up on a cancel.
    pub(super) fn is_due_to_close(&self) -> bool {
        let is_cancel =
            |request: &Message| request.tag == UNTAGGED && request.body.starts_with(CANCEL_REQUEST);
        self.unanswered.front().is_some_and(|request| request.tag == b'X' || is_cancel(request))
    }

    /// The replies to the oldest request.
    pub(super) fn answer(&mut self) -> Option<Vec<Message>> {
        if self.is_due_to_close() {
            return None;
        }
        let Message { tag, body } = self.unanswered.pop_front()?;
        Some(match (tag, self.copy) {
            (UNTAGGED, _) => self.challenge(),
            (b'p', _) => self.authenticate(&body),
            (b'd' | b'H', _) | (b'S', Some(_)) | (b'c' | b'f', None) => Vec::new(),
            (_, Some(origin)) => {
                self.copy = None;
                self.conclude(
                    origin,
                    if tag == b'c' { message(b'C', "COPY 1\0") } else { message(b'E', ERROR) },
                )
            }
            (b'S', _) => {
                self.is_skipping = false;
                vec![self.ready()]
            }
            _ if self.is_skipping => Vec::new(),
            (b'Q', _) => self.execute(tag, &body),
            (b'E', _) => self.execute(tag, &self.portal.clone()),
            (b'F', _) => self.conclude(tag, message(b'V', [0; 4])),
            _ => self.prepare(tag, &body),
        })
    }

    /// Parse, Bind, Describe or Close.
    fn prepare(&mut self, tag: u8, body: &[u8]) -> Vec<Message> {
        let mut strings = body.split(|&byte| byte == 0);
        let [first, second] = [(); 2].map(|()| strings.next().unwrap_or_default());
        let reply = match (tag, first) {
            (b'P', [_, ..]) if self.statements.contains_key(first) => {
                return self.conclude(tag, message(b'E', "SERROR\0C42P05\0Mit exists\0\0"));
            }
            (b'P', _) => {
                self.statements.insert(first.to_vec(), second.to_vec());
                b'1'
            }
            (b'B', _) => {
                let Some(text) = self.statements.get(second) else {
                    return self.conclude(tag, unknown(second));
                };
                self.portal.clone_from(text);
                b'2'
            }
            (b'C', _) => {
                first.strip_prefix(b"S").map(|name| self.statements.remove(name));
                b'3'
            }
            (_, [b'S', name @ ..]) if !self.statements.contains_key(name) => {
                return self.conclude(tag, unknown(name));
            }
            (_, [b'S', ..]) => {
                let column = [&b"\0\x01x\0"[..], &[0; 18]].concat();
                let rows = if self.has_columns { message(b'T', column) } else { message(b'n', "") };
                return vec![message(b't', [0; 2]), rows];
            }
            _ => b'n',
        };
        vec![message(reply, "")]
    }

    fn execute(&mut self, origin: u8, sql: &[u8]) -> Vec<Message> {
        if let Some(replies) = self.execute_stateful(origin, sql) {
            return replies;
        }
        let sql = sql[..sql.len().min(16)].split(|&byte| byte == 0).next().unwrap_or_default();
        let mut replies = Vec::new();
        match sql {
            b"FAIL" => return self.conclude(origin, message(b'E', ERROR)),
            b"COPY" => {
                self.copy = Some(origin);
                return vec![message(b'G', [0; 3])];
            }
            b"BEGIN" => self.in_transaction = true,
            b"COMMIT" | b"ROLLBACK" => self.in_transaction = false,
            b"SET" => {
                self.has_columns ^= true;
                replies.push(message(b'S', "DateStyle\0German, DMY\0"));
            }
            b"RESET ALL" => return self.conclude(origin, message(b'C', "RESET\0")),
            b"DISCARD ALL" => (self.statements, self.is_holding) = Default::default(),
            [b'D', b'E', b'A', .., b' ', name] => {
                let name = &[*name][..];
                let reply =
                    self.statements.remove(name).map_or(unknown(name), |_| message(b'C', "DEALLOCATE\0"));
                return self.conclude(origin, reply);
            }
            _ => replies.push(message(b'D', [0; 2])),
        }
        replies.extend(self.conclude(origin, message(b'C', [sql, b"\0"].concat())));
        replies
    }

    /// The commands that leave state, the pooler's probes for it, and the queries of its shared listener.
    fn execute_stateful(&mut self, origin: u8, sql: &[u8]) -> Option<Vec<Message>> {
        let begins = |start: &str| sql.starts_with(start.as_bytes());
        let (tag, columns): (_, &[&str]) = match () {
            () if sql == b"\0" => return Some(self.conclude(origin, message(b'I', ""))),
            () if begins("SET ") => ("SET", &[]),
            () if begins("LISTEN ") => ("LISTEN", &[]),
            () if begins("UNLISTEN ") => ("UNLISTEN", &[]),
            () if begins("LOAD ") => ("LOAD", &[]),
            () if begins("SELECT EXISTS") => ("SELECT 1", if self.is_holding { &["t"] } else { &["f"] }),
            () if begins("SELECT pg_catalog.current_setting") => ("SELECT 1", &["1"]),
            () if begins("SELECT pg_catalog.lower") => ("SELECT 1", &["search_path", "session"]),
            () if begins("SELECT pg_advisory") => {
                self.is_holding = begins("SELECT pg_advisory_lock");
                ("SELECT 1", &[""])
            }
            () => return None,
        };
        let values =
            columns.iter().flat_map(|value| [&[0, 0, 0, value.len() as u8], value.as_bytes()].concat());
        let row = message(b'D', [0, columns.len() as u8].into_iter().chain(values).collect::<Vec<_>>());
        let end = self.conclude(origin, message(b'C', format!("{tag}\0")));
        Some((!columns.is_empty()).then_some(row).into_iter().chain(end).collect())
    }

    fn conclude(&mut self, origin: u8, last: Message) -> Vec<Message> {
        if !b"QF".contains(&origin) {
            self.is_skipping = last.tag == b'E';
            return vec![last];
        }
        vec![last, self.ready()]
    }

    fn ready(&self) -> Message {
        message(b'Z', if self.in_transaction { "T" } else { "I" })
    }

    fn challenge(&self) -> Vec<Message> {
        match self.auth {
            0 => welcome(),
            1 => vec![authentication(3, b"")],
            2 => vec![authentication(5, b"salt")],
            _ => vec![authentication(10, b"SCRAM-SHA-256-PLUS\0SCRAM-SHA-256\0\0")],
        }
    }

    /// It takes any password.
    fn authenticate(&mut self, body: &[u8]) -> Vec<Message> {
        if body.starts_with(b"SCRAM-SHA-256\0") {
            let bare = client_first_bare(body);
            let nonce = bare.rsplit(|&byte| byte == b',').next().unwrap_or_default();
            let server_first = [nonce, b"more,", SALT_AND_ITERATIONS.as_bytes()].concat();
            self.transcript = [bare, &server_first, b"c=biws", nonce].join(&b',');
            self.transcript.extend(b"more");
            return vec![authentication(11, &server_first)];
        }
        let signature = || authentication(12, format!("v={}", scram_signature(&self.transcript)).as_bytes());
        (!self.transcript.is_empty()).then(signature).into_iter().chain(welcome()).collect()
    }
}

fn authentication(code: u8, data: &[u8]) -> Message {
    message(b'R', [&[0, 0, 0, code], data].concat())
}

fn welcome() -> Vec<Message> {
    let parameters =
        ["server_version\x0018\0", "client_encoding\0UTF8\0", "DateStyle\0ISO\0", "TimeZone\0UTC\0"];
    let mut messages = vec![authentication(0, b"")];
    messages.extend(parameters.map(|parameter| message(b'S', parameter)));
    messages.extend([message(b'K', "12345678"), message(b'Z', "I")]);
    messages
}
