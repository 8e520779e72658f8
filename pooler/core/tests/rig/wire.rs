//! As much of the protocol as the tests speak.

pub(crate) fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag], &(body.len() as u32 + 4).to_be_bytes()[..], body].concat()
}

pub(crate) fn query(sql: &str) -> Vec<u8> {
    message(b'Q', format!("{sql}\0").as_bytes())
}

/// `more` is further names and values, each with its terminator.
pub(crate) fn startup(database: &str, user: &str, more: &str) -> Vec<u8> {
    message(0, format!("\0\x03\0\0user\0{user}\0database\0{database}\0{more}\0").as_bytes()).split_off(1)
}

/// The database and the user that a startup packet names.
pub(crate) fn names_in(startup: &[u8]) -> (String, String) {
    let words: Vec<_> = str::from_utf8(&startup[8..]).unwrap().split('\0').collect();
    let value = |name| words.chunks(2).find(|pair| pair[0] == name).unwrap()[1].to_owned();
    (value("database"), value("user"))
}

pub(crate) fn cancel(key: &[u8]) -> Vec<u8> {
    message(0, &[b"\x04\xd2\x16\x2e", key].concat()).split_off(1)
}

pub(crate) fn cancelled_pid(packet: &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(*packet.get(4..)?.strip_prefix(b"\x04\xd2\x16\x2e")?.first_chunk()?))
}

/// Tags and bodies.
pub(crate) fn messages(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&tag, rest) = bytes.split_first()?;
        let (message, rest) = rest.split_at(u32::from_be_bytes(*rest.first_chunk().unwrap()) as usize);
        bytes = rest;
        Some((tag, &message[4..]))
    })
}

/// A server that knows BEGIN, COMMIT, ROLLBACK and FAIL, and answers anything else with one row.
/// Every setting has the value 1 there, and is a custom one.
#[derive(Default)]
pub(crate) struct Backend {
    pid: Option<u32>,
    logged_in: bool,
    /// The text of each Parse.
    pub(crate) parsed: Vec<String>,
    in_transaction: bool,
    pub(crate) queries: Vec<String>,
}

impl Backend {
    pub(crate) fn new(pid: Option<u32>) -> Self {
        Self { pid, ..Self::default() }
    }

    pub(crate) fn logged_in() -> Self {
        Self { logged_in: true, ..Self::default() }
    }

    pub(crate) fn answer(&mut self, requests: &[u8]) -> Vec<u8> {
        if !requests.is_empty() && !std::mem::replace(&mut self.logged_in, true) {
            // With no BackendKeyData, every connection that a worker opens is a server.
            let key = self.pid.map_or(Vec::new(), |pid| message(b'K', &[pid.to_be_bytes(), [7; 4]].concat()));
            return [message(b'R', &[0; 4]), message(b'S', b"TimeZone\0UTC\0"), key, self.ready()].concat();
        }
        let queries = messages(requests).filter(|&(tag, _)| tag == b'Q');
        self.queries.extend(queries.map(|(_, sql)| String::from_utf8_lossy(&sql[..sql.len() - 1]).into()));
        let row = || [message(b'D', b"\0\0"), message(b'C', b"SELECT 1\0")].concat();
        let answers = messages(requests).map(|request| match request {
            (b'Q', command @ (b"BEGIN\0" | b"COMMIT\0" | b"ROLLBACK\0")) => {
                self.in_transaction = command == b"BEGIN\0";
                [message(b'C', command), self.ready()].concat()
            }
            (b'Q', b"FAIL\0") => [message(b'E', b"SERROR\0C42601\0Mfailed\0\0"), self.ready()].concat(),
            (b'Q', sql) if sql.starts_with(b"LISTEN ") => [message(b'C', b"LISTEN\0"), self.ready()].concat(),
            (b'Q', sql) if sql == b"\0" || sql.starts_with(b"UNLISTEN \"") => {
                [message(b'I', b""), self.ready()].concat()
            }
            (b'Q', _) => [message(b'T', b"\0\0"), row(), self.ready()].concat(),
            (b'P', body) => {
                self.parsed
                    .push(String::from_utf8_lossy(body.split(|&byte| byte == 0).nth(1).unwrap()).into());
                message(b'1', b"")
            }
            (b'B', _) => message(b'2', b""),
            (b'D', b"Spgshoal_refused\0") => message(b'E', b"SERROR\0C26000\0Mno such statement\0\0"),
            (b'D', _) => message(b'T', b"\0\0"),
            (b'E', _) if self.parsed.last().is_some_and(|sql| sql == "UNLISTEN *") => {
                message(b'C', b"UNLISTEN\0")
            }
            (b'E', _) if self.parsed.last().is_some_and(|sql| sql == "DISCARD ALL") => {
                message(b'C', b"DISCARD ALL\0")
            }
            (b'E', _) if self.parsed.last().is_some_and(|sql| sql == "SECRET") => {
                [message(b'D', b"\0\x02\0\0\0\x05known\0\0\0\x06secret"), message(b'C', b"SELECT 1\0")]
                    .concat()
            }
            (b'E', _) if self.parsed.last().is_some_and(|sql| sql.contains("pg_settings")) => {
                message(b'C', b"SELECT 0\0")
            }
            (b'E', _) if self.parsed.last().is_some_and(|sql| sql.contains("current_setting")) => {
                [message(b'D', b"\0\x01\0\0\0\x011"), message(b'C', b"SELECT 1\0")].concat()
            }
            (b'E', _) => row(),
            (b'S', _) => self.ready(),
            (b'C', _) => message(b'3', b""),
            (b'H' | b'X', _) => Vec::new(),
            other => panic!("the server got {other:?}"),
        });
        answers.collect::<Vec<_>>().concat()
    }

    fn ready(&self) -> Vec<u8> {
        message(b'Z', if self.in_transaction { b"T" } else { b"I" })
    }
}
