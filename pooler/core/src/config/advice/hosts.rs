//! Trouble with hosts that are watched.

use super::first_of;
use crate::config::document::List;
use crate::config::{Config, Database, FALLBACK_DATABASE, Secret, TargetSessionAttrs};

type Check = fn(&Config, &str, &Database) -> Option<String>;

impl Config {
    pub(super) fn advice_on_hosts(&self) -> impl Iterator<Item = String> {
        let checks: [Check; 6] = [
            idle_keys,
            unwatched_main_port,
            unknowable_lag,
            unusable_monitor_user,
            impatient_clients,
            unbounded_monitors,
        ];
        checks.into_iter().filter_map(|check| {
            first_of(self.databases.iter().filter_map(|(name, entry)| {
                Some(format!("{}{}", List::Databases.subject(name), check(self, name, entry)?))
            }))
        })
    }
}

fn idle_keys(config: &Config, _: &str, entry: &Database) -> Option<String> {
    let keys = [
        ("monitor_user", entry.monitor_user.is_some()),
        ("max_replica_lag", entry.max_replica_lag.is_some()),
        ("replica_lag_query", entry.replica_lag_query.is_some()),
    ];
    let (key, _) = keys.into_iter().find(|&(_, is_set)| is_set && !config.is_watched(entry))?;
    Some(format!("{key} has no effect without target_session_attrs"))
}

fn unwatched_main_port(config: &Config, _: &str, entry: &Database) -> Option<String> {
    let has_no_target = config.is_watched(entry) && entry.target_session_attrs.is_none();
    (has_no_target && config.addresses_of(entry).len() > 1).then(|| {
        "only a port has target_session_attrs, so clients of listen_port get any host, whatever its role; set it here too"
            .into()
    })
}

fn unknowable_lag(config: &Config, _: &str, entry: &Database) -> Option<String> {
    let rules = config.watch_rules_of(Some(entry));
    let reads =
        !matches!(entry.target_session_attrs?, TargetSessionAttrs::Primary | TargetSessionAttrs::ReadWrite);
    (reads && rules.max_lag.is_some() && rules.lag_query.is_none() && config.addresses_of(entry).len() == 1).then(|| {
        "a standby's lag is unknown without its primary, so max_replica_lag will refuse it; add the primary to host, \
         or set replica_lag_query"
            .into()
    })
}

fn unusable_monitor_user(config: &Config, name: &str, entry: &Database) -> Option<String> {
    let user = config.watch_rules_of(Some(entry)).user.filter(|_| config.is_watched(entry))?;
    let is_fetched = entry.password_file.is_some() || entry.password_command.is_some();
    (matches!(config.secret_of(name, user), Some(Secret::Scram(_))) && !is_fetched).then(|| {
        format!("monitor_user {user:?} has only a SCRAM verifier, which cannot log in to a server; give it its password")
    })
}

fn impatient_clients(config: &Config, _: &str, entry: &Database) -> Option<String> {
    let patience = entry.query_wait_timeout.unwrap_or(config.query_wait_timeout)?;
    (config.is_watched(entry) && patience <= config.monitor_interval + config.monitor_timeout).then(|| {
        "query_wait_timeout ends before monitor_timeout has found a host silent, so clients will not sit out a failover"
            .into()
    })
}

fn unbounded_monitors(config: &Config, name: &str, entry: &Database) -> Option<String> {
    let is_limited =
        entry.max_server_connections.max(config.max_server_connections).max(config.max_user_connections) > 0;
    (name == FALLBACK_DATABASE && config.is_watched(entry) && is_limited).then(|| {
        "each name in use has a monitor on each host, and enough of them will fill max_server_connections or \
         max_user_connections"
            .into()
    })
}
