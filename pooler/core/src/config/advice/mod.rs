//! What is valid in a configuration and will hurt all the same.

mod demand;
mod fleet;
mod hosts;

use std::net::IpAddr;

use super::document::List;
use super::secret::AuthType;
use super::settings::{Config, PoolMode};
use super::tls::SslMode;
use demand::{Capped, Demand};

/// Descriptors that the process needs besides its connections, and each worker besides its listeners.
const FIXED_DESCRIPTORS: u64 = 16;
const WORKER_DESCRIPTORS: u64 = 4;
/// The listener of `metrics_addr` and its connections.
const METRICS_DESCRIPTORS: u64 = 66;

/// What the machine gives the process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Facts {
    /// `None` for no limit.
    pub descriptors: Option<u64>,
    pub workers: u16,
}

impl Config {
    /// One line for each kind of trouble, however many entries have it.
    pub fn advice(&self, facts: Facts) -> Vec<String> {
        let demand = Demand::of(self);
        let caps = [&demand.databases, &demand.users, &demand.servers];
        let mut advice = Vec::from_iter(self.exposure());
        advice.extend(self.descriptor_shortage(&demand, facts));
        advice.extend(caps.iter().filter_map(|caps| first_of(caps.iter().filter_map(overcommitment))));
        advice.extend(caps.iter().filter_map(|caps| first_of(caps.iter().filter_map(unreachable_minimum))));
        advice.extend(self.minimum_above_size());
        advice.extend(self.limits_below_members());
        advice.extend(self.shared_peer_addresses());
        advice.extend(self.leaking_sessions());
        advice.extend(self.advice_on_hosts());
        if self.databases.is_empty() {
            advice.push("there is no entry in [databases], so clients can reach only the console".into());
        }
        advice
    }

    fn exposure(&self) -> Option<String> {
        let address = self.listen_addr.iter().find(|address| !is_loopback(address))?;
        let anyone = format!("anyone who can reach listen_addr {address}");
        match self.auth_type {
            _ if self.client_tls_sslmode >= SslMode::VerifyCa => None,
            AuthType::Trust => Some(format!("auth_type = trust lets {anyone} log in without a password")),
            AuthType::Any => Some(format!("auth_type = any lets {anyone} log in without a password")),
            AuthType::Hba => first_of(self.hba.open_to_the_world().map(|rule| {
                format!("{}: trust lets clients from public addresses log in without a password", rule.at)
            })),
            AuthType::Plain | AuthType::Ldap | AuthType::Pam
                if self.client_tls_sslmode < SslMode::Require =>
            {
                Some(format!(
                    "this auth_type has clients send their passwords to listen_addr {address} as plain text; set \
                     client_tls_sslmode = require"
                ))
            }
            _ => None,
        }
    }

    fn descriptor_shortage(&self, demand: &Demand, Facts { descriptors, workers }: Facts) -> Option<String> {
        let (limit, clients, servers) = (descriptors?, u64::from(self.max_client_conn), demand.total);
        let addresses: u64 = self.listen_addr.iter().map(|address| if address == "*" { 2 } else { 1 }).sum();
        let addresses = addresses * self.listen_ports().count() as u64;
        let own = FIXED_DESCRIPTORS + u64::from(workers) * (WORKER_DESCRIPTORS + 2 * addresses);
        let metrics = if self.metrics_addr.is_empty() { 0 } else { METRICS_DESCRIPTORS };
        let links = 2 * u64::from(self.sharers() - 1);
        let needed = self.limit_that_leaves(clients + servers + own + metrics + links);
        (needed > limit).then(|| {
            format!(
                "the limit of {limit} descriptors is too low for max_client_conn = {clients} and {servers} servers; \
                 raise it to at least {needed} (ulimit -n, or LimitNOFILE under systemd)"
            )
        })
    }

    /// How many of the highest descriptors no client may take, so that servers and cancels always find one.
    pub fn reserved_descriptors(&self, limit: u64) -> u64 {
        self.descriptors_of_pools().max(limit / 64).min(limit / 4)
    }

    /// The inverse of [`Self::reserved_descriptors`].
    fn limit_that_leaves(&self, room: u64) -> u64 {
        (room + self.descriptors_of_pools()).max(room + (room - 1) / 63).min(room + (room - 1) / 3)
    }

    /// Each server may have a cancel on its way.
    fn descriptors_of_pools(&self) -> u64 {
        let sizes = self.databases.values().map(|entry| entry.pool_size.unwrap_or(self.default_pool_size));
        2 * sizes.map(u64::from).sum::<u64>()
    }

    fn minimum_above_size(&self) -> Option<String> {
        first_of(self.databases.iter().filter_map(|(name, entry)| {
            let user = entry.user.as_ref().and_then(|user| self.user_settings.get(user));
            let size =
                user.and_then(|user| user.pool_size).or(entry.pool_size).unwrap_or(self.default_pool_size);
            let minimum = entry.min_pool_size.unwrap_or(self.min_pool_size);
            (1..minimum).contains(&size).then(|| {
                let subject = List::Databases.subject(name);
                format!("{subject}min_pool_size = {minimum} cannot be reached in a pool of {size}")
            })
        }))
    }

    fn leaking_sessions(&self) -> Option<String> {
        let databases = self.databases.values().map(|entry| entry.pool_mode.unwrap_or(self.pool_mode));
        let users = self.user_settings.values().filter_map(|user| user.pool_mode);
        let mut modes = databases.chain(users).chain(self.ports.values().filter_map(|port| port.pool_mode));
        (self.server_reset_query.is_empty() && modes.any(|mode| mode == PoolMode::Session)).then(|| {
            "server_reset_query is empty, so in session mode a client gets the temporary tables, locks and role \
             that the one before it left"
                .into()
        })
    }
}

fn overcommitment(Capped { subject, key, cap, largest, .. }: &Capped) -> Option<String> {
    (largest > cap).then(|| {
        format!(
            "{subject}its pools can add up to {largest} servers, more than {key} = {cap}; under load, clients \
             will wait in pools that are not full"
        )
    })
}

fn unreachable_minimum(Capped { subject, key, cap, minimum, .. }: &Capped) -> Option<String> {
    (minimum > cap)
        .then(|| format!("{subject}min_pool_size asks for {minimum} servers, more than {key} = {cap}"))
}

fn first_of(mut lines: impl Iterator<Item = String>) -> Option<String> {
    let first = lines.next()?;
    Some(match lines.count() {
        0 => first,
        more => format!("{first} (and {more} more like it)"),
    })
}

fn is_loopback(address: &str) -> bool {
    address.eq_ignore_ascii_case("localhost")
        || address.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}
