//! The hosts that monitors watch.

use super::Rows;
use crate::census::{Census, WatchedHost};
use crate::console::table::Column;
use crate::console::table::Type::{Int4, Int8, Text};

pub(super) const HOSTS: &[Column<(String, WatchedHost)>] = &[
    Column("database", Text, |(database, _), _| database.as_str().into()),
    Column("host", Text, |(_, host), _| host.host.as_str().into()),
    Column("address", Text, |(_, host), _| host.address.as_deref().into()),
    Column("role", Text, |(_, host), _| host.role.label().into()),
    Column("health", Text, |(_, host), _| host.health.label().into()),
    Column("timeline", Int8, |(_, host), _| host.timeline.into()),
    Column("lag_ms", Int8, |(_, host), _| host.lag.map(|lag| lag.as_millis() as u64).into()),
    Column("silent_ms", Int8, |(_, host), _| host.silence.map(|silence| silence.as_millis() as u64).into()),
    Column("servers", Int4, |(_, host), _| host.servers.into()),
    Column("used_for", Text, |(_, host), _| {
        let targets: Vec<_> = host.used_for.iter().map(|target| target.name()).collect();
        (!targets.is_empty()).then(|| targets.join(",")).into()
    }),
    Column("problem", Text, |(_, host), _| host.problem.as_deref().into()),
];

pub(super) fn rows(census: &Census) -> Rows {
    let hosts = census
        .watches
        .iter()
        .flat_map(|watch| watch.hosts.iter().map(|host| (watch.database.clone(), host.clone())));
    super::rows(HOSTS, &hosts.collect::<Vec<_>>(), &census.config)
}
