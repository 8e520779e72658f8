//! What an operator does to a node: signals, commands and reloads.

use pgshoal_core::config::Config;
use pgshoal_core::{Command, NodeRequest, Shutdown};

use super::Rig;
use super::setup::{DATABASES, Setup, pick};

/// For a client of the console.
#[rustfmt::skip]
pub(super) const CONSOLE_COMMANDS: [&str; 16] = [
    "PAUSE", "PAUSE app", "RESUME", "RESUME app", "KILL app", "RECONNECT", "WAIT_CLOSE", "RELOAD",
    "KILL_CLIENT 3", "CANCEL_CLIENT 3", "SHOW STATS", "SHOW POOLS", "SHOW SOCKETS", "SHOW CHECKOUTS",
    "DISABLE shared", "SET default_pool_size = 2",
];

impl Rig {
    /// `who` is a database or the id of a client.
    pub(super) fn command(&mut self, who: u8, which: u8) {
        let name = pick(&DATABASES, who).to_owned();
        let target = (usize::from(who) % (2 * DATABASES.len()) < DATABASES.len()).then(|| name.clone());
        self.signal(match which % 9 {
            0 => Command::Pause(target),
            1 => Command::Resume(target),
            2 => Command::Kill(target),
            3 => Command::Reconnect(target),
            4 => Command::WaitClose(target),
            5 => Command::Disable(name),
            6 => Command::Enable(name),
            7 => Command::KillClient(who.into()),
            _ => Command::CancelClient(who.into()),
        });
    }

    pub(super) fn shut_down(&mut self, mode: u8) {
        self.signal(Command::Shutdown(Some(pick(
            &[Shutdown::WaitForClients, Shutdown::WaitForServers],
            mode,
        ))));
    }

    /// Changes the file, and reloads. How clients log in stays as it is.
    pub(super) fn reload(&mut self, what: u8, value: u8) {
        let (old, setup) = (self.node.config(), self.setup);
        let mut config = match what % 8 {
            0 => Setup { limits: value, ..setup }.config(),
            1 => Setup { timeouts: value, ..setup }.config(),
            2 => Setup { pool_mode: value, ..setup }.config(),
            _ => Config::clone(old),
        };
        let (count, name) = (|position: u8| u32::from(value >> (2 * position) & 3), pick(&DATABASES, value));
        let timeout =
            |position| (count(position) > 0).then(|| std::time::Duration::from_millis(50 << count(position)));
        match (what % 8, config.databases.get_mut(name)) {
            (3, _) => {
                (config.min_pool_size, config.reserve_pool_size) = (count(0), count(1));
                (config.max_server_connections, config.server_fast_close) = (count(2), count(3) > 1);
            }
            (4, _) => {
                (config.query_timeout, config.transaction_timeout) = (timeout(0), timeout(1));
                (config.idle_transaction_timeout, config.client_idle_timeout) = (timeout(2), timeout(3));
            }
            (5, Some(entry)) => {
                entry.host =
                    Some(pick(&["127.0.0.1", "127.0.0.2", "127.0.0.1,127.0.0.2", "/run"], value >> 2).into());
                entry.connect_query = (count(2) == 1).then(|| "SET".into());
            }
            (6, Some(entry)) => entry.user = Some(pick(&["md5", "owner"], value >> 2).into()),
            (7, Some(_)) => drop(config.databases.remove(name)),
            _ => {}
        }
        self.file = (what < 248).then_some(config);
        self.signal(Command::Reload);
    }

    /// A minimum would keep servers and timers for ever, and a pause would keep a client that has said goodbye.
    pub(super) fn restore(&mut self) {
        self.file = Some(self.setup.config());
        self.signal(Command::Reload);
        let names = DATABASES.map(|name| Some(name.to_owned()));
        names.into_iter().chain([None]).for_each(|name| self.signal(Command::Resume(name)));
    }

    fn signal(&mut self, command: Command) {
        self.node.command(self.now, command);
        self.post_from_node();
    }

    pub(super) fn answer_node(&mut self) {
        while let Some(request) = self.node.poll_request() {
            match (request, self.file.clone()) {
                (NodeRequest::Reconfigure(ticket, _), Some(config)) => {
                    self.node.reconfigure(self.now, self.node.preparer().prepare(config));
                    self.node.finish_change(ticket, Ok(Vec::new()));
                }
                (NodeRequest::Reconfigure(ticket, _), None) => {
                    self.node.finish_change(ticket, Err("broken".into()))
                }
                _ => {}
            }
        }
    }
}
