//! The settings by which the hosts of a database are watched.

use std::time::Duration;

use super::route::{Address, Purpose, Route};
use super::settings::{Config, Database, HostChoice};

/// In a list that is watched. Each has a monitor.
const HOSTS_MAX: usize = 32;
/// A silent host ends neither the old connection nor the next attempt. The third is for where its name has moved.
const MONITOR_POOL_SIZE: u32 = 3;
/// Physical replication clients name this database, which no server needs to have.
const PHYSICAL_REPLICATION: &str = "replication";

#[derive(Debug, Clone, Copy)]
pub(crate) struct WatchRules<'a> {
    pub(crate) interval: Duration,
    pub(crate) timeout: Duration,
    pub(crate) user: Option<&'a str>,
    pub(crate) max_lag: Option<Duration>,
    pub(crate) lag_query: Option<&'a str>,
}

impl Config {
    pub(crate) fn watch_rules(&self, database: &str) -> WatchRules<'_> {
        self.watch_rules_of(self.entry(database))
    }

    pub(super) fn watch_rules_of<'a>(&'a self, entry: Option<&'a Database>) -> WatchRules<'a> {
        let text = |own: Option<&'a String>, global: &'a String| {
            Some(&**own.unwrap_or(global)).filter(|text| !text.is_empty())
        };
        WatchRules {
            interval: self.monitor_interval,
            timeout: self.monitor_timeout,
            user: text(entry.and_then(|entry| entry.monitor_user.as_ref()), &self.monitor_user),
            max_lag: entry.and_then(|entry| entry.max_replica_lag).unwrap_or(self.max_replica_lag),
            lag_query: text(
                entry.and_then(|entry| entry.replica_lag_query.as_ref()),
                &self.replica_lag_query,
            ),
        }
    }

    /// `None` if the database no longer has that host.
    pub(crate) fn monitor_route(&self, database: &str, user: &str, host: &Address) -> Option<Route> {
        let route = self.own_route(database, user, Purpose::Monitor)?;
        let is_placeholder = database == PHYSICAL_REPLICATION && self.entry(database)?.dbname.is_none();
        route.addresses.contains(host).then(|| Route {
            dbname: if is_placeholder { "postgres".into() } else { route.dbname.clone() },
            addresses: vec![host.clone()],
            host_choice: HostChoice::Sticky,
            target: None,
            pool_size: MONITOR_POOL_SIZE,
            // A server that is full might not let it back in.
            server_lifetime: Duration::from_secs(u32::MAX.into()),
            ..route
        })
    }

    pub(super) fn is_watched(&self, entry: &Database) -> bool {
        entry.target_session_attrs.is_some()
            || self.ports.values().any(|port| port.target_session_attrs.is_some())
    }

    pub(super) fn check_hosts(&self, entry: &Database) -> Result<(), String> {
        let (hosts, ports) =
            (entry.host.as_ref().map_or(1, |hosts| hosts.split(',').count()), entry.port.len());
        if ports != 1 && ports != hosts {
            return Err(format!("port: expected one port, or one for each host; got {ports} for {hosts}"));
        } else if !self.is_watched(entry) {
            return Ok(());
        } else if hosts > HOSTS_MAX {
            return Err(format!("host: expected at most {HOSTS_MAX} hosts with target_session_attrs"));
        }
        Ok(())
    }

    /// Monitors are never evicted, so under such a limit no client would ever be served.
    pub(super) fn check_room_beside_monitors(&self) -> Result<(), (&'static str, String)> {
        for (name, entry) in self.databases.iter().filter(|(_, entry)| self.is_watched(entry)) {
            let (nodes, monitor_user) = (self.sharers(), self.watch_rules_of(Some(entry)).user);
            let monitors = self.addresses_of(entry).len() as u32 * nodes;
            let or_global = |own: u32, global: u32| if own == 0 { global } else { own };
            let lender =
                entry.user.as_deref().filter(|&user| monitor_user.is_none_or(|monitor| monitor == user));
            let of_user = monitor_user.or(lender).map_or(0, |user| {
                let own = self.user_settings.get(user).map_or(0, |user| user.max_user_connections);
                or_global(own, self.max_user_connections)
            });
            let limits = [
                (
                    "max_db_connections",
                    or_global(entry.max_db_connections, self.max_db_connections),
                    monitors + 1,
                ),
                (
                    "max_server_connections",
                    or_global(entry.max_server_connections, self.max_server_connections),
                    nodes + 1,
                ),
                ("max_user_connections", of_user, monitors + u32::from(lender.is_some())),
            ];
            if let Some((key, _, least)) =
                limits.into_iter().find(|&(_, max, least)| (1..least).contains(&max))
            {
                return Err((
                    key,
                    format!(
                        "expected at least {least} for database {name:?}, whose monitors count against it"
                    ),
                ));
            }
        }
        Ok(())
    }
}
