//! The rig, in terms of an ini, of queries and of what clients hear.

use std::time::Duration;

use pgshoal_core::config::Config;

use crate::rig::wire::{message, messages, query};
use crate::rig::{Rig, Server, SocketId};

pub(crate) const ROW: &str = "TDCZ";
pub(crate) const TICK: Duration = Duration::from_millis(1);

pub(crate) const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// `lines` begin in `[pgbouncer]`. Without a `[databases]` of theirs, every name leads to one server.
pub(crate) fn config(lines: &str, users: usize) -> Config {
    let fallback = if lines.contains("[databases]") { "" } else { "[databases]\n* = host=192.0.2.1\n" };
    let ini = format!(
        "{fallback}[pgbouncer]\nauth_type = trust\nauth_file = users\nstats_users = u0\npool_mode = transaction\n\
         server_tls_sslmode = disable\nmax_client_conn = 100000\nquery_wait_notify = 0\n{lines}"
    );
    let users: String = (0..users).map(|number| format!("\"u{number}\" \"\"\n")).collect();
    let mut read = |path: &str| Ok(if path == "users" { users.clone() } else { ini.clone() }.into_bytes());
    Config::load("pgbouncer.ini", &mut read).unwrap().config
}

/// The tags of the messages. An error or a notice is its code, message and detail instead.
pub(crate) fn in_words(bytes: &[u8]) -> String {
    let describe = |(tag, body): (u8, &[u8])| match tag {
        b'E' | b'N' => {
            let fields = str::from_utf8(body).unwrap().split('\0');
            fields.filter_map(|field| field.strip_prefix(['C', 'M', 'D'])).collect::<Vec<_>>().join(": ")
        }
        _ => char::from(tag).into(),
    };
    messages(bytes).map(describe).collect()
}

impl Rig {
    /// With the users `u0` to `u2`.
    pub(crate) fn start(lines: &str) -> Self {
        Self::with_users(3, lines)
    }

    pub(crate) fn with_users(users: usize, lines: &str) -> Self {
        Self::new(config(lines, users), 2)
    }

    pub(crate) fn reload(&mut self, lines: &str) {
        self.reload_to(config(lines, 3));
    }

    pub(crate) fn reload_to(&mut self, config: Config) {
        let prepared = self.node.preparer().prepare(config);
        self.drive_node(|node, now| node.reconfigure(now, prepared));
        self.settle();
    }

    pub(crate) fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        self.settle();
        while let Some(deadline) = self.next_deadline().filter(|&deadline| deadline <= end) {
            self.advance(deadline - self.now);
            self.settle();
        }
        self.now = end;
    }

    /// Clients take turns at the workers.
    pub(crate) fn knock(&mut self, database: &str, user: &str) -> SocketId {
        let clients = self.sockets.len() - self.network.dialled.len();
        let client = self.connect(clients % 2, database, user, "");
        self.settle();
        client
    }

    /// It waits out another pool's tenure if it must.
    #[track_caller]
    pub(crate) fn client(&mut self, database: &str, user: &str) -> SocketId {
        let client = self.knock(database, user);
        let heard = self.await_news(client);
        assert!(heard.ends_with('Z'), "{heard}");
        client
    }

    /// A client that is idle in a transaction.
    #[track_caller]
    pub(crate) fn holder(&mut self, database: &str, user: &str) -> SocketId {
        let client = self.client(database, user);
        self.write(client, &query("BEGIN"));
        assert_eq!(self.await_news(client), "CZ");
        client
    }

    pub(crate) fn holders(&mut self, count: usize) -> Vec<SocketId> {
        (0..count).map(|_| self.holder("d", "u0")).collect()
    }

    pub(crate) fn commit(&mut self, holders: &[SocketId]) {
        holders.iter().for_each(|&holder| assert_eq!(self.ask(holder, "COMMIT"), "CZ"));
    }

    /// Returns what the client hears with no time passing.
    pub(crate) fn ask(&mut self, client: SocketId, sql: &str) -> String {
        self.write(client, &query(sql));
        self.settle();
        self.heard(client)
    }

    /// The same within a second.
    pub(crate) fn select(&mut self, client: SocketId) -> String {
        self.write(client, &query("SELECT"));
        self.await_news(client)
    }

    pub(crate) fn await_news(&mut self, client: SocketId) -> String {
        self.settle();
        let news = (0..1000).find_map(|_| {
            let heard = self.heard(client);
            self.run_for(if heard.is_empty() { TICK } else { Duration::ZERO });
            Some(heard).filter(|heard| !heard.is_empty())
        });
        news.unwrap_or_default()
    }

    pub(crate) fn heard(&mut self, client: SocketId) -> String {
        in_words(&self.take(client))
    }

    /// Checks that the client hears nothing for all but the last millisecond of `span`.
    #[track_caller]
    pub(crate) fn heard_after(&mut self, client: SocketId, span: Duration) -> String {
        self.run_for(span - TICK);
        assert_eq!(self.heard(client), "");
        self.run_for(TICK);
        self.heard(client)
    }

    pub(crate) fn server_ids(&self) -> Vec<SocketId> {
        self.open_servers().map(|(id, _)| id).collect()
    }

    /// Of the open servers, oldest first.
    pub(crate) fn hosts(&self) -> Vec<&str> {
        self.open_servers().map(|(_, server)| server.host.as_str()).collect()
    }

    pub(crate) fn server(&mut self, id: SocketId) -> &mut Server {
        self.sockets[id].server.as_mut().unwrap()
    }

    pub(crate) fn set_stuck(&mut self, is_stuck: bool) {
        self.server_ids().into_iter().for_each(|id| self.server(id).is_stuck = is_stuck);
        self.settle();
    }

    /// The first column of a view of the console, without the console's own row.
    pub(crate) fn listed(&mut self, view: &str) -> Vec<String> {
        let console = self.client("pgbouncer", "u0");
        self.write(console, &query(&format!("SHOW {view}")));
        let mut reply = Vec::new();
        while !reply.ends_with(&message(b'Z', b"I")) {
            self.run_for(TICK);
            reply.extend(self.take(console));
        }
        self.hang_up(console);
        let first = |row: &[u8]| String::from_utf8_lossy(&row[6..][..row[5].into()]).into_owned();
        let names = messages(&reply).filter(|&(tag, _)| tag == b'D').map(|(_, row)| first(row));
        names.filter(|name| name != "pgbouncer").collect()
    }
}
