//! A node and the model PostgreSQL, joined by wires, with clients that a test moves by hand.

use std::collections::BTreeMap;
use std::time::Duration;

use pgshoal_core::Mark;
use pgshoal_core::config::Config;

use crate::cores::{Shell, deliver, next_event};
use crate::database::{Database, Sight};
use crate::network::{Backlog, Conditions, Network, Read, Side, WireId};
use crate::pooler::{Drift, Weather};
use crate::postgres::{Event, Options, SessionId, Statement, Tag};
use crate::rng::Rng;
use crate::scenario::{load_ini, micros};
use crate::wire::{self, Splitter};

pub(super) const MS: Duration = Duration::from_millis(1);
pub(super) const HOUR: Statement = Statement::Sleep(Duration::from_secs(3600));

pub(super) struct Pair {
    pub(super) net: Network,
    pub(super) shell: Shell,
    pub(super) database: Database,
    pub(super) weather: Weather,
    pub(super) now: Duration,
    pub(super) events: Vec<Event>,
    clients: BTreeMap<WireId, Client>,
    requests: u32,
}

#[derive(Default)]
struct Client {
    backlog: Backlog,
    replies: Splitter,
    heard: String,
    key: Vec<u8>,
    last_number: Option<u32>,
    is_deaf: bool,
    /// Sent again at each ReadyForQuery.
    refrain: Option<Vec<u8>>,
    readies: u32,
}

impl Pair {
    /// `settings` are lines of a pgbouncer.ini, over transaction mode with a pool of 1.
    pub(super) fn new(workers: u16, settings: &str) -> Self {
        Self::with_postgres(workers, settings, Options::default())
    }

    pub(super) fn with_postgres(workers: u16, settings: &str, postgres: Options) -> Self {
        let config = load_ini(
            &format!(
                "[databases]\npostgres = host=127.0.0.1 user=postgres\n[pgbouncer]\nauth_type = any\n\
             max_client_conn = 1000\npool_mode = transaction\ndefault_pool_size = 1\n\
             server_tls_sslmode = disable\n{settings}"
            ),
            |_| String::new(),
        );
        Self::with_config(workers, &config, postgres)
    }

    pub(super) fn with_config(workers: u16, config: &Config, postgres: Options) -> Self {
        Self {
            net: Network::new(Conditions::new(micros(20..21), 16 * 1024, 0.0), Rng::new(1)),
            shell: Shell::new(config, workers, Drift::NONE, Rng::new(2)),
            database: Database::new(postgres),
            weather: Weather::calm(workers),
            now: Duration::ZERO,
            events: Vec::new(),
            clients: BTreeMap::new(),
            requests: 0,
        }
    }

    fn dial(&mut self, worker: u16) -> WireId {
        let wire = self.net.dial_pooler(self.now, worker, Rng::new(self.clients.len() as u64));
        self.clients.insert(wire, Client::default());
        wire
    }

    fn client(&mut self, wire: WireId) -> &mut Client {
        self.clients.get_mut(&wire).expect("a client of this pair")
    }

    pub(super) fn log_in(&mut self, worker: u16) -> WireId {
        self.log_in_with(worker, &[])
    }

    pub(super) fn log_in_with(&mut self, worker: u16, parameters: &[(&str, &str)]) -> WireId {
        let client = self.dial(worker);
        self.send(client, |out| {
            wire::startup(out, wire::PROTOCOL_3_0, &[&[("user", "postgres")], parameters].concat())
        });
        self.run_for(MS);
        assert!(self.heard(client).ends_with("KZ"));
        client
    }

    /// It leaves time for a server of another pool to lose its slot.
    pub(super) fn log_in_as(&mut self, worker: u16, user: &str) -> WireId {
        let client = self.dial(worker);
        self.send(client, |out| {
            wire::startup(out, wire::PROTOCOL_3_0, &[("user", user), ("database", "postgres")])
        });
        self.run_for(150 * MS);
        assert!(self.heard(client).ends_with("KZ"));
        client
    }

    pub(super) fn send(&mut self, client: WireId, encode: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = Vec::new();
        encode(&mut bytes);
        let backlog = &mut self.clients.get_mut(&client).expect("a client of this pair").backlog;
        backlog.write(&mut self.net, self.now, (client, Side::Far), &bytes);
    }

    pub(super) fn sql(&mut self, client: WireId, statement: &Statement) -> String {
        self.requests += 1;
        statement.to_sql(Tag { client: client.0, request: self.requests })
    }

    /// Sends each statement as a Query of its own, without waiting.
    pub(super) fn query(&mut self, client: WireId, statements: &[Statement]) {
        let texts: Vec<_> = statements.iter().map(|statement| self.sql(client, statement)).collect();
        self.send(client, |out| texts.iter().for_each(|sql| wire::query(out, sql)));
    }

    /// Parse, Bind and Execute, with no Sync.
    pub(super) fn execute(&mut self, client: WireId, statement: &Statement) {
        let sql = self.sql(client, statement);
        self.send(client, |out| {
            wire::parse(out, "", &sql);
            wire::bind(out, "", "", &[]);
            wire::execute(out, "", 0);
        });
    }

    /// Runs the statements, and returns what the client heard within a few milliseconds.
    pub(super) fn ask(&mut self, client: WireId, statements: &[Statement]) -> String {
        self.query(client, statements);
        self.run_for(5 * MS);
        self.heard(client)
    }

    /// From now on the client sends `statement` again whenever it is answered.
    pub(super) fn keep_busy(&mut self, client: WireId, statement: &Statement) {
        let (sql, mut bytes) = (self.sql(client, statement), Vec::new());
        wire::query(&mut bytes, &sql);
        self.send(client, |out| out.extend(&bytes));
        let client = self.client(client);
        (client.refrain, client.readies) = (Some(bytes), 0);
    }

    pub(super) fn turns(&mut self, client: WireId) -> u32 {
        self.client(client).readies
    }

    pub(super) fn key(&mut self, client: WireId) -> Vec<u8> {
        self.client(client).key.clone()
    }

    /// From the second column of its last row.
    pub(super) fn last_number(&mut self, client: WireId) -> Option<u32> {
        self.client(client).last_number
    }

    /// Returns the cancel's own connection.
    pub(super) fn cancel(&mut self, worker: u16, key: &[u8]) -> WireId {
        let requester = self.dial(worker);
        self.send(requester, |out| wire::cancel(out, key));
        requester
    }

    pub(super) fn stop_reading(&mut self, client: WireId) {
        self.client(client).is_deaf = true;
    }

    pub(super) fn close(&mut self, client: WireId) {
        self.net.close(self.now, client, Side::Far);
    }

    /// The kinds of the messages since the last call, with each error's code, and `.` for the end.
    pub(super) fn heard(&mut self, client: WireId) -> String {
        std::mem::take(&mut self.client(client).heard)
    }

    pub(super) fn marks(&self, mark: Mark) -> u64 {
        self.shell.census().marks.count(mark)
    }

    pub(super) fn logins(&self) -> Vec<SessionId> {
        let login =
            |event: &Event| if let Event::LoggedIn { session, .. } = event { Some(*session) } else { None };
        self.events.iter().filter_map(login).collect()
    }

    pub(super) fn committed_writes(&self) -> usize {
        self.events
            .iter()
            .map(|event| if let Event::Committed { writes, .. } = event { writes.len() } else { 0 })
            .sum()
    }

    /// The clients whose statements a cancel has hit, with `None` for the pooler's own.
    pub(super) fn cancelled(&self) -> Vec<Option<WireId>> {
        let hit = |event: &Event| match event {
            Event::CancelHit { tag, .. } => Some(tag.map(|tag| WireId(tag.client))),
            _ => None,
        };
        self.events.iter().filter_map(hit).collect()
    }

    pub(super) fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        loop {
            deliver(&mut self.net, self.now);
            self.react();
            let deadlines = [self.shell.next_deadline(&self.weather), self.database.model.next_deadline()];
            match next_event(&self.net, self.now, deadlines).filter(|&next| next <= end) {
                Some(next) => self.now = next,
                None => return self.now = end,
            }
        }
    }

    /// Lets everybody act on what has arrived, and moves no packet.
    pub(super) fn react(&mut self) {
        loop {
            self.database.handle_timeout(&mut self.net, self.now);
            while let Some(wire) = self.net.poll_woken(Side::Far) {
                match self.clients.get_mut(&wire) {
                    Some(client) => client.serve(&mut self.net, self.now, wire),
                    None => self.database.serve(&mut self.net, self.now, wire),
                }
            }
            let event = |sight| if let Sight::Model(event) = sight { Some(event) } else { None };
            self.events.extend(self.database.sights.drain(..).filter_map(event));
            self.shell.step(&mut self.net, self.now, &mut self.weather);
            if !self.net.has_woken() {
                return;
            }
        }
    }
}

impl Client {
    fn serve(&mut self, net: &mut Network, now: Duration, wire: WireId) {
        self.backlog.flush(net, now, (wire, Side::Far));
        let mut buffer = [0; 1024];
        while !self.is_deaf {
            match net.read(wire, Side::Far, &mut buffer) {
                Read::Empty => return,
                Read::Bytes(length) => self.replies.push(&buffer[..length]),
                Read::Eof | Read::Reset => {
                    self.heard.push('.');
                    return net.close(now, wire, Side::Far);
                }
            }
            while let Some(message) = self.replies.next_message().expect("the pooler frames its messages") {
                self.heard.push(message.kind.into());
                self.heard.extend(
                    message.sqlstate().filter(|_| message.kind == b'E').map(|code| format!("({code})")),
                );
                self.readies += u32::from(message.kind == b'Z');
                match (message.kind, &self.refrain) {
                    (b'K', _) => self.key = message.body.to_vec(),
                    (b'D', _) => self.last_number = message.column(1).and_then(|text| text.parse().ok()),
                    (b'Z', Some(refrain)) => drop(self.backlog.write(net, now, (wire, Side::Far), refrain)),
                    _ => {}
                }
            }
        }
    }
}
