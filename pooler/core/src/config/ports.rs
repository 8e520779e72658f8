//! `[ports]`: further ports to listen on, and what each means for the clients that come through it.

use super::kind::{Kind, Optional};
use super::route::Route;
use super::settings::{Config, POOL_MODE, PoolMode, TARGET_SESSION_ATTRS, TargetSessionAttrs};
use super::table::{Setting, Table, section};

/// Each takes a socket for every worker and address.
const PORTS_MAX: usize = 32;

section! {
    /// An entry of `[ports]`, whose name is the port's number.
    pub struct PortEntry {}
    const PORT_ENTRY = {
        /// Overrides the user's, the database's and the global `pool_mode`.
        pool_mode: Option<PoolMode> = None, Optional(POOL_MODE);
        /// Overrides the database's `target_session_attrs`. With it, the hosts of every database are watched.
        target_session_attrs: Option<TargetSessionAttrs> = None, Optional(TARGET_SESSION_ATTRS);
    } + &[];
}

impl Config {
    /// `listen_port` comes first.
    pub fn listen_ports(&self) -> impl Iterator<Item = u16> + Clone {
        [self.listen_port].into_iter().chain(self.ports.keys().copied())
    }

    pub(super) fn add_port(&mut self, name: &str, entry: PortEntry) -> Result<(), String> {
        let port = name
            .parse()
            .ok()
            .filter(|&port| port > 0)
            .ok_or("expected a port from 1 to 65535 as the name")?;
        if port == self.listen_port {
            return Err("this is listen_port; expected another".into());
        }
        self.ports.insert(port, entry);
        if self.ports.len() > PORTS_MAX { Err(format!("expected at most {PORTS_MAX} ports")) } else { Ok(()) }
    }

    /// A running process opens and closes no listener. Returns warnings.
    pub(super) fn keep_ports_of(&mut self, running: &Self) -> Vec<String> {
        let added = self.ports.extract_if(.., |port, _| !running.ports.contains_key(port));
        let mut warnings: Vec<_> =
            added.map(|(port, _)| format!("port {port} is not opened until a restart")).collect();
        for (&port, entry) in &running.ports {
            self.ports.entry(port).or_insert_with(|| {
                warnings.push(format!("port {port} stays open, with its old settings, until a restart"));
                entry.clone()
            });
        }
        warnings
    }

    /// Of a client of that pool. Clients in different modes share its servers.
    pub(crate) fn pool_mode_on(&self, port: Option<u16>, route: &Route) -> PoolMode {
        let own = port.and_then(|port| self.ports.get(&port)?.pool_mode);
        own.filter(|_| !route.is_private()).unwrap_or(route.pool_mode)
    }

    /// For a client's [`Variant`](super::Variant). A port that asks for what the database has needs no pool of its own.
    pub(crate) fn target_on(&self, port: Option<u16>, database: &str) -> Option<TargetSessionAttrs> {
        let own = self.ports.get(&port?)?.target_session_attrs;
        own.filter(|_| self.entry(database).is_some_and(|entry| entry.target_session_attrs != own))
    }

    /// Whether a pool still has the hosts that a client of this port is to get.
    pub(crate) fn leads_to(&self, port: Option<u16>, route: &Route) -> bool {
        let own = port.and_then(|port| self.ports.get(&port)?.target_session_attrs);
        route.target == own.or_else(|| self.entry(&route.database)?.target_session_attrs)
    }

    /// Whether some client of that pool may hold a server for less than its session.
    pub(crate) fn may_lend_servers(&self, route: &Route) -> bool {
        self.listen_ports().any(|port| self.pool_mode_on(Some(port), route) != PoolMode::Session)
    }
}
