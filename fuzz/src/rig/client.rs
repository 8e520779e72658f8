//! A client that can log in, and that notices if it gets in when it should not.

use pgshoal_core::config::AuthType;

use super::password::{PASSWORD, client_first_bare, md5_answer, scram_proof};
use super::setup::{DATABASES, USERS, pick};
use super::wire::{Message, PROTOCOL_3_0, UNTAGGED, contains, decode, message};

const SETTINGS: [&str; 4] =
    ["", "application_name\0a\0", "TimeZone\0Asia/Tokyo\0", "options\0-c search_path=a -c role=r\0"];
const STATEMENTS: [&str; 8] = ["SELECT", "BEGIN", "COMMIT", "COPY", "FAIL", "SET", "LISTEN", "DISCARD ALL"];
/// The batch `s` is a Query of one of these.
const STATEFUL: [&str; STATEMENTS.len()] = [
    "SET a.b = 1",
    "LISTEN channel",
    "UNLISTEN *",
    "SELECT pg_advisory_lock(1)",
    "SELECT pg_advisory_unlock(1)",
    "SELECT set_config(a, b, false)",
    "CREATE TEMP TABLE t (); LISTEN other",
    "LOAD 'library'",
];
/// The tags of the messages that are sent together. Other letters concern a name, `a` or `b` by the statement's
/// place in its list: `p` prepares it, `l` prepares a literal under it, `b` binds, `t` describes, `k` closes and `a`
/// deallocates it. `u` describes the unnamed statement, and `r` is a RESET.
#[rustfmt::skip]
const BATCHES: [&str; 32] = [
    "Q", "PBES", "PBDEH", "S", "dc", "dcS", "X", "QQ", "QX", "d", "f", "F", "CS", "PBE", "PBESdcS", "H",
    "pS", "lS", "pbES", "bES", "bE", "tS", "kS", "kpSbES", "p", "a", "PuS", "BES", "r", "rQ", "bESdcS", "s",
];

pub(crate) const LAST_STOCK_REQUEST: u8 = (STATEMENTS.len() * BATCHES.len() - 1) as u8;

/// The argument of `Act::Stock` that makes a client send this.
pub(crate) fn request(batch: &str, statement: &str) -> u8 {
    let index = |list: &[&str], item| list.iter().position(|&known| known == item).expect("it is in stock");
    let statements = if batch == "s" { &STATEFUL } else { &STATEMENTS };
    (index(&BATCHES, batch) * STATEMENTS.len() + index(statements, statement)) as u8
}

pub(crate) fn is_goodbye(request: u8) -> bool {
    Client::stock(request).iter().any(|message| message.tag == b'X')
}

/// The argument of `Op::Join`, from positions in the lists of users, databases and settings.
pub(crate) const fn identity(user: u8, database: u8, settings: u8) -> u8 {
    user << 4 | database << 2 | settings
}

pub(super) struct Client {
    auth_type: AuthType,
    /// It has the uid of the process.
    pub(super) is_owner: bool,
    /// All that it has said before its greeting.
    said: Vec<u8>,
    /// The body of the Authentication message that it has yet to answer.
    challenge: Option<Vec<u8>>,
    first_bare: Vec<u8>,
    /// What shows that it knows the password.
    credential: Option<String>,
    is_greeted: bool,
    pub(super) cancel_key: Option<Vec<u8>>,
}

impl Client {
    pub(super) fn new(auth_type: AuthType, is_owner: bool) -> Self {
        let (said, first_bare) = Default::default();
        Self {
            auth_type,
            is_owner,
            said,
            challenge: None,
            first_bare,
            credential: None,
            is_greeted: false,
            cancel_key: None,
        }
    }

    pub(super) fn startup(identity: u8) -> Message {
        let (user, database) = (pick(&USERS, identity >> 4), pick(&DATABASES, identity >> 2));
        let fields = format!("user\0{user}\0database\0{database}\0{}\0", pick(&SETTINGS, identity));
        message(UNTAGGED, [PROTOCOL_3_0, fields.as_bytes()].concat())
    }

    pub(super) fn console_startup() -> Message {
        message(UNTAGGED, [PROTOCOL_3_0, b"user\0pgbouncer\0database\0pgbouncer\0\0"].concat())
    }

    pub(super) fn stock(choice: u8) -> Vec<Message> {
        let statement = pick(&STATEMENTS, choice);
        let name = pick(&["a", "b"], choice);
        let body = |letter| match letter {
            b'Q' => format!("{statement}\0"),
            b'P' => format!("\0{statement}\0\0\0"),
            b'B' | b'F' => "\0".repeat(8),
            b'E' => "\0".repeat(5),
            b'D' | b'C' => "P\0".into(),
            b'd' | b'f' => "row\0".into(),
            b'p' => format!("{name}\0{statement}\0\0\0"),
            b'l' => format!("{name}\0SELECT 'now'\0\0\0"),
            b'b' => format!("\0{name}\0\0\0\0\0\0\0"),
            b't' | b'k' => format!("S{name}\0"),
            b'u' => "S\0".into(),
            b'a' => format!("DEALLOCATE {name}\0"),
            b'r' => "RESET ALL\0".into(),
            b's' => format!("{}\0", pick(&STATEFUL, choice)),
            _ => String::new(),
        };
        let tag = |letter| match letter {
            b'p' | b'l' => b'P',
            b'b' => b'B',
            b't' | b'u' => b'D',
            b'k' => b'C',
            b'a' | b'r' | b's' => b'Q',
            tag => tag,
        };
        let letters = pick(&BATCHES, choice / STATEMENTS.len() as u8).bytes();
        letters.map(|letter| message(tag(letter), body(letter))).collect()
    }

    pub(super) fn note_said(&mut self, bytes: &[u8]) {
        if !self.is_greeted {
            self.said.extend_from_slice(bytes);
            if self.first_bare.is_empty() && bytes.starts_with(b"p") {
                self.first_bare = client_first_bare(bytes).to_vec();
            }
        }
    }

    pub(super) fn answer(&mut self) -> Option<Vec<Message>> {
        let challenge = self.challenge.take()?;
        let user = self.user();
        let password = if user == "empty" { "" } else { PASSWORD };
        let body = match (challenge[3], &challenge[4..]) {
            (3, _) => self.credential.insert(format!("{password}\0")).clone(),
            (5, salt) => self.credential.insert(md5_answer(&user, salt) + "\0").clone(),
            (10, _) => "SCRAM-SHA-256\0\0\0\0\x0cn,,n=,r=abcd".into(),
            (11, []) => "n,,n=,r=abcd".into(),
            (11, server_first) => {
                let nonce = server_first.split(|&byte| byte == b',').next()?;
                let start = format!("c=biws,{}", String::from_utf8_lossy(nonce));
                let transcript = [&self.first_bare, server_first, start.as_bytes()].join(&b',');
                format!("{start},p={}", self.credential.insert(scram_proof(password, &transcript)))
            }
            _ => return None,
        };
        Some(vec![message(b'p', body)])
    }

    /// Once the relay has lost track of a COPY, it passes on whatever a server says.
    pub(super) fn hear(&mut self, Message { tag, body }: Message, has_server_strayed: bool) {
        if self.is_greeted && has_server_strayed && !b"EK".contains(&tag) {
            return;
        }
        let expected: &[u8] = if self.is_greeted { b"123ACDEGHIKNSTVZcdnst" } else { b"ERv" };
        assert!(expected.contains(&tag), "a client was sent '{}'", tag.escape_ascii());
        match (tag, &body[..]) {
            (b'R', [0, 0, 0, 0]) => {
                assert!(self.deserves_greeting(), "{:?} got in without the password", self.user());
                (self.is_greeted, self.challenge) = (true, None);
            }
            (b'R', _) => self.challenge = Some(body),
            (b'K', _) => drop(self.cancel_key.get_or_insert(body)),
            (b'E', _) => assert!(!contains(&body, PASSWORD.as_bytes()), "an error quotes the password"),
            _ => {}
        }
    }

    fn deserves_greeting(&self) -> bool {
        let is_among = |count: usize| USERS[..count].contains(&&*self.user());
        match self.auth_type {
            _ if self.is_owner => true,
            AuthType::Any => true,
            AuthType::Trust => is_among(5),
            _ => {
                is_among(3) && self.credential.as_ref().is_some_and(|it| contains(&self.said, it.as_bytes()))
            }
        }
    }

    /// The last `user` in its StartupMessage.
    fn user(&self) -> String {
        let mut rest = &self.said[..];
        while let Ok(Some((packet, length))) = decode(rest, false) {
            if let [0, 3, _, _, fields @ ..] = &packet.body[..] {
                let fields: Vec<_> = fields.split(|&byte| byte == 0).collect();
                let user = fields.chunks_exact(2).rfind(|pair| pair[0] == b"user");
                return user.map(|pair| String::from_utf8_lossy(pair[1]).into()).unwrap_or_default();
            }
            rest = &rest[length..];
        }
        String::new()
    }
}
