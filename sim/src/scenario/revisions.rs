//! What the operator changes in the configuration before a reload.

use std::time::Duration;

use pgshoal_core::config::{Config, Database, PoolMode, Secret, SessionState};

use super::pools::CONNECT_QUERY;
use super::{Climate, FURTHER_PORT, Scenario, hosts};
use crate::entrance::{DEPUTY, OWNER, password_of};
use crate::rng::Rng;

macro_rules! change {
    ($section:ident . $key:ident = $value:expr) => {{
        $section.$key = $value;
        format!("{} = {:?}", stringify!($key), $section.$key)
    }};
}

impl Scenario {
    /// Returns the changes in words. A user's own configuration is reloaded as it is.
    pub(crate) fn revise(&self, rng: &mut Rng, config: &mut Config) -> String {
        let count = if self.ini.is_some() { *rng.pick(&[0, 1, 1, 1, 2, 3]) } else { 0 };
        let change = |_| match rng.below(10) {
            0..4 => self.revise_limit(rng, config),
            4..6 if self.climate != Climate::Orderly => self.revise_rule(rng, config),
            _ => self.revise_database(rng, config),
        };
        let changes = (0..count).map(change).collect::<Vec<_>>().join("; ");
        self.failover.iter().for_each(|failover| failover.make_room(config));
        changes
    }

    /// Puts back the databases that are missing. Returns whether there were any.
    pub(crate) fn restore_databases(&self, config: &mut Config) -> bool {
        let before = config.databases.len();
        for (name, entry) in &self.config.databases {
            config.databases.entry(name.clone()).or_insert_with(|| entry.clone());
        }
        config.databases.len() > before
    }

    fn revise_limit(&self, rng: &mut Rng, config: &mut Config) -> String {
        let limit = *rng.pick(&[0, 0, 1, 2, 3]);
        match rng.below(9) {
            0 => change!(config.max_db_connections = limit),
            1 => change!(config.max_user_connections = limit),
            2 => change!(config.max_server_connections = limit),
            3 => change!(config.min_pool_size = limit),
            4 => change!(config.reserve_pool_size = limit),
            5 => change!(config.max_pinned_connections = Some(limit)),
            _ => change!(config.default_pool_size = *rng.pick(&[1, 1, 2, 3, 6])),
        }
    }

    fn revise_rule(&self, rng: &mut Rng, config: &mut Config) -> String {
        use PoolMode::*;
        let (short, long) = (self.slack() * 6, Duration::from_millis(60));
        let (timeout, clients) = (*rng.pick(&[None, Some(short), Some(long)]), *rng.pick(&[0, 0, 3, 6]));
        if let Some(port) = config.ports.get_mut(&FURTHER_PORT).filter(|_| rng.chance(0.3)) {
            return change!(port.pool_mode = *rng.pick(&[None, Some(Transaction), Some(Session)]));
        }
        match rng.below(16) {
            0 => change!(config.query_timeout = timeout),
            1 => change!(config.transaction_timeout = timeout),
            2 => change!(config.idle_transaction_timeout = timeout.map(|timeout| timeout / 4)),
            3 => change!(config.client_idle_timeout = timeout),
            4 => change!(config.query_wait_timeout = timeout.filter(|_| !self.entrance.asks_server())),
            5 => change!(config.query_wait_notify = Some(self.slack())),
            6 => change!(config.server_idle_timeout = timeout),
            7 => change!(config.server_lifetime = *rng.pick(&[long, Duration::from_secs(3600)])),
            8 => change!(config.max_client_conn = *rng.pick(&[100, 100, 4])),
            9 => change!(config.max_db_client_connections = clients),
            10 => change!(config.max_user_client_connections = clients),
            11 => change!(config.client_lifetime = timeout.map(|timeout| timeout * 2)),
            // A client that is not followed would leave its state to those that are.
            12 => change!(
                config.session_state = match config.session_state {
                    SessionState::Follow => SessionState::Strict,
                    SessionState::Strict => SessionState::Follow,
                    SessionState::Observe => SessionState::Off,
                    SessionState::Off => SessionState::Observe,
                }
            ),
            _ => change!(config.pool_mode = *rng.pick(&[Transaction, Transaction, Session, Statement])),
        }
    }

    fn revise_database(&self, rng: &mut Rng, config: &mut Config) -> String {
        if self.restore_databases(config) {
            return "all databases are back".into();
        }
        let name = rng.pick(&self.databases);
        let entry = config.databases.get_mut(name).expect("none is missing");
        let change = match rng.below(10) {
            0 => {
                config.databases.remove(name);
                "removed".into()
            }
            1 | 2 => {
                let users = [Some(OWNER), Some(DEPUTY), None, None];
                self.force(entry, *rng.pick(&users[..if self.entrance.is_open_to_all() { 2 } else { 4 }]))
            }
            3 => change!(entry.connect_query = entry.connect_query.take().xor(Some(CONNECT_QUERY.into()))),
            4 => change!(entry.pool_size = *rng.pick(&[None, Some(1), Some(4)])),
            5 => change!(entry.max_server_connections = *rng.pick(&[0, 2, 3])),
            _ => match &self.failover {
                Some(failover) => failover.revise_entry(rng, entry),
                None => change!(entry.host = Some(hosts::pick_list(rng, self.climate).into())),
            },
        };
        format!("{name}: {change}")
    }

    fn force(&self, entry: &mut Database, user: Option<&str>) -> String {
        let is_fetched = user == Some(OWNER) && self.entrance.fetches;
        entry.password = user.filter(|_| !is_fetched).map(|user| Secret::Plain(password_of(user, 0)));
        entry.password_command = is_fetched.then(|| "token".to_owned().into());
        change!(entry.user = user.map(str::to_owned))
    }
}
