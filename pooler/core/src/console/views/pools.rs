//! `SHOW POOLS`, `SHOW DATABASES` and `SHOW USERS`: what is counted, beside what is configured.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::census::{Census, DatabaseRow, PoolRow, UserRow};
use crate::config::{CONSOLE_DATABASE, Config, Database, HostChoice, PoolMode, UserSettings};
use crate::console::OWNER;
use crate::console::table::Type::{Int4, Text};
use crate::console::table::{Cell, Column};

pub(super) const POOLS: &[Column<PoolRow>] = &[
    Column("database", Text, |pool, _| pool.database.as_str().into()),
    Column("user", Text, |pool, _| pool.user.as_str().into()),
    Column("cl_active", Int4, |pool, _| pool.counts.clients_active.into()),
    Column("cl_waiting", Int4, |pool, _| pool.counts.clients_waiting.into()),
    Column("cl_active_cancel_req", Int4, |pool, _| pool.counts.cancels_sent.into()),
    Column("cl_waiting_cancel_req", Int4, |pool, _| pool.counts.cancels_waiting.into()),
    Column("sv_active", Int4, |pool, _| pool.counts.servers_active.into()),
    Column("sv_active_cancel", Int4, |pool, _| pool.counts.couriers.into()),
    Column("sv_being_canceled", Int4, |pool, _| pool.counts.servers_being_cancelled.into()),
    Column("sv_idle", Int4, |pool, _| pool.counts.servers_idle.into()),
    Column("sv_used", Int4, |pool, _| pool.counts.servers_used.into()),
    Column("sv_tested", Int4, |pool, _| pool.counts.servers_tested.into()),
    Column("sv_login", Int4, |pool, _| pool.counts.servers_login.into()),
    Column("maxwait", Int4, |pool, _| pool.counts.oldest_wait.as_secs().into()),
    Column("maxwait_us", Int4, |pool, _| pool.counts.oldest_wait.subsec_micros().into()),
    Column("pool_mode", Text, |pool, _| mode_name(pool.mode).into()),
    Column("load_balance_hosts", Text, |pool, config| host_choice(entry(&pool.database, config))),
];

pub(super) const DATABASES: &[Column<DatabaseRow>] = &[
    Column("name", Text, |row, _| row.name.as_str().into()),
    Column("host", Text, |row, config| entry(&row.name, config).host.as_deref().into()),
    Column("port", Int4, |row, config| port_of(&row.name, config).into()),
    Column("database", Text, |row, config| {
        entry(&row.name, config).dbname.as_deref().unwrap_or(&row.name).into()
    }),
    Column("force_user", Text, |row, config| entry(&row.name, config).user.as_deref().into()),
    Column("pool_size", Int4, |row, config| {
        entry(&row.name, config).pool_size.unwrap_or(config.default_pool_size).into()
    }),
    Column("min_pool_size", Int4, |row, config| {
        entry(&row.name, config).min_pool_size.unwrap_or(config.min_pool_size).into()
    }),
    Column("reserve_pool_size", Int4, |row, config| {
        entry(&row.name, config).reserve_pool_size.unwrap_or(config.reserve_pool_size).into()
    }),
    Column("server_lifetime", Int4, |row, config| {
        entry(&row.name, config).server_lifetime.unwrap_or(config.server_lifetime).as_secs().into()
    }),
    Column("pool_mode", Text, |row, config| entry(&row.name, config).pool_mode.map(mode_name).into()),
    Column("load_balance_hosts", Text, |row, config| host_choice(entry(&row.name, config))),
    Column("max_connections", Int4, |row, config| {
        own_or(entry(&row.name, config).max_db_connections, config.max_db_connections)
    }),
    Column("current_connections", Int4, |row, _| row.servers.into()),
    Column("max_client_connections", Int4, |row, config| config.max_clients_of_database(&row.name).into()),
    Column("current_client_connections", Int4, |row, _| row.clients.into()),
    Column("paused", Int4, |row, _| row.is_paused.into()),
    Column("disabled", Int4, |row, _| row.is_disabled.into()),
];

pub(super) const USERS: &[Column<UserRow>] = &[
    Column("name", Text, |user, _| user.name.as_str().into()),
    Column("pool_size", Text, |user, config| padded(settings(user, config).pool_size)),
    Column("reserve_pool_size", Text, |user, config| padded(settings(user, config).reserve_pool_size)),
    Column("pool_mode", Text, |user, config| settings(user, config).pool_mode.map(mode_name).into()),
    Column("max_user_connections", Int4, |user, config| {
        own_or(settings(user, config).max_user_connections, config.max_user_connections)
    }),
    Column("current_connections", Int4, |user, _| user.servers.into()),
    Column("max_user_client_connections", Int4, |user, config| config.max_clients_of_user(&user.name).into()),
    Column("current_client_connections", Int4, |user, _| user.clients.into()),
];

pub(super) const PORTS: &[Column<u16>] = &[
    Column("port", Int4, |&port, _| port.into()),
    Column("pool_mode", Text, |port, config| {
        config.ports.get(port).and_then(|entry| entry.pool_mode).map(mode_name).into()
    }),
    Column("target_session_attrs", Text, |port, config| {
        config.ports.get(port).and_then(|entry| entry.target_session_attrs).map(|it| it.name()).into()
    }),
];

/// Those that the files name and those that are connected, by name.
pub(super) fn users(census: &Census) -> Vec<UserRow> {
    let config = &census.config;
    let forced = config.databases.values().filter_map(|entry| entry.user.as_ref());
    let named = config.users.keys().chain(config.user_settings.keys()).chain(forced).map(String::as_str);
    let unused = |name: &str| UserRow { name: name.into(), ..UserRow::default() };
    let mut users: BTreeMap<_, _> = named.chain([OWNER]).map(|name| (name, unused(name))).collect();
    users.extend(census.users.iter().map(|user| (&*user.name, user.clone())));
    users.into_values().collect()
}

pub(super) fn port_of(database: &str, config: &Config) -> u16 {
    if database == CONSOLE_DATABASE { config.listen_port } else { entry(database, config).port[0] }
}

fn entry<'a>(database: &str, config: &'a Config) -> &'a Database {
    /// As PgBouncer lists it.
    static CONSOLE: LazyLock<Database> = LazyLock::new(|| Database {
        user: Some(OWNER.into()),
        pool_size: Some(2),
        pool_mode: Some(PoolMode::Statement),
        ..Database::default()
    });
    /// For a database that a reload has removed, while its connections last.
    static REMOVED: LazyLock<Database> = LazyLock::new(Database::default);
    config.entry(database).unwrap_or(if database == CONSOLE_DATABASE { &CONSOLE } else { &REMOVED })
}

fn settings(user: &UserRow, config: &Config) -> UserSettings {
    config.user_settings.get(&user.name).cloned().unwrap_or_default()
}

fn own_or(own: u32, global: u32) -> Cell {
    if own == 0 { global } else { own }.into()
}

/// As PgBouncer writes it.
fn padded(size: Option<u32>) -> Cell {
    size.map(|size| format!("{size:9}")).unwrap_or_default().into()
}

fn mode_name(mode: PoolMode) -> &'static str {
    match mode {
        PoolMode::Session => "session",
        PoolMode::Transaction => "transaction",
        PoolMode::Statement => "statement",
    }
}

fn host_choice(entry: &Database) -> Cell {
    let name = if entry.load_balance_hosts == Some(HostChoice::Sticky) { "disable" } else { "round-robin" };
    entry.host.as_ref().filter(|hosts| hosts.contains(',')).map(|_| name).into()
}
