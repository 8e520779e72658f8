//! The hosts that monitors watch.

use std::collections::BTreeMap;

use super::page::{Page, Seconds};
use crate::census::{Census, HostHealth, WatchedHost};

const DATABASES_MAX: usize = 250;

/// Returns how many databases were left out.
pub(super) fn write(page: &mut Page, census: &Census) -> usize {
    if census.watches.is_empty() {
        return 0;
    }
    let mut watches: Vec<_> = census.watches.iter().collect();
    // Clients choose the names under `*`.
    watches.sort_by_key(|watch| !census.config.databases.contains_key(&watch.database));
    watches.truncate(DATABASES_MAX);
    let mut fit = page.gauge("pgshoal_fit_hosts", "Hosts that fit a target_session_attrs that is in use.");
    for watch in &watches {
        for target in &watch.targets {
            let count = watch.hosts.iter().filter(|host| host.used_for.contains(target)).count();
            fit.sample(&[("database", &watch.database), ("target", target.name())], count);
        }
    }
    // A list may name a host twice.
    let hosts: BTreeMap<_, _> = (watches.iter())
        .flat_map(|watch| {
            watch.hosts.iter().map(|host| ([("database", &*watch.database), ("host", &*host.host)], host))
        })
        .collect();
    let mut info = page.gauge("pgshoal_host_info", "Always 1.");
    for (&[database, name], host) in &hosts {
        let (role, health) = (("role", host.role.label()), ("health", host.health.label()));
        info.sample(&[database, name, role, health, ("state", host.state)], 1);
    }
    let mut each = |name, help, value: fn(&WatchedHost) -> Option<String>| {
        let mut family = page.gauge(name, help);
        hosts
            .iter()
            .for_each(|(labels, host)| family.sample(labels, value(host).as_deref().unwrap_or("NaN")));
    };
    each("pgshoal_host_up", "1 if a watched host answers its monitor.", |host| {
        Some(u8::from(host.health == HostHealth::Up).to_string())
    });
    each("pgshoal_host_timeline", "Its timeline, or NaN if that is unknown.", |host| {
        Some(host.timeline?.to_string())
    });
    each("pgshoal_host_lag_seconds", "How far it is behind, or NaN if that is unknown.", |host| {
        Some(Seconds(host.lag?).to_string())
    });
    each("pgshoal_host_servers", "Connections to it, without its monitor.", |host| {
        Some(host.servers.to_string())
    });
    census.watches.len() - watches.len()
}
