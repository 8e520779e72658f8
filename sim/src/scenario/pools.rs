//! The pool settings of a run: generated, or a user's own.

use std::fmt::Write;

use pgshoal_core::config::{AuthType, Config, Secret};

use super::{Climate, Tier, hosts};
use crate::entrance::{Entrance, password_of};
use crate::rng::Rng;

pub(super) const CONNECT_QUERY: &str = "SELECT 1";

/// Appends `count` times the value that turns a setting off to those that turn it on.
fn seldom<'a>(count: usize, values: &[&'a str]) -> Vec<&'a str> {
    [&vec!["0"; count], values].concat()
}

pub(super) fn generate_ini(
    rng: &mut Rng,
    tier: Tier,
    climate: Climate,
    applications: usize,
    entrance: &Entrance,
) -> String {
    let is_orderly = climate == Climate::Orderly;
    let mut ini = String::from("[databases]\n");
    for database in &["shop", "mail"][..*rng.pick(&[1, 1, 2])] {
        let is_forced = entrance.is_open_to_all() || rng.chance(0.1);
        let forced = if is_forced { entrance.owner_options() } else { String::new() };
        write!(ini, "{database} = host={} {forced}", hosts::pick_list(rng, climate))
            .expect("a string takes any write");
        ini.extend(rng.chance(0.1).then(|| format!(" connect_query='{CONNECT_QUERY}'")));
        ini.extend(rng.chance(0.1).then_some(" load_balance_hosts=disable"));
        ini.push('\n');
    }
    ini.push_str("[pgbouncer]\n");
    entrance.write_settings(rng, &mut ini);
    // The first value is the one for orderly runs, if `is_hasty` says that the others would cut waits short.
    let mut set = |key: &str, is_hasty: bool, values: &[&str]| {
        let value = if is_hasty && is_orderly { &values[0] } else { rng.pick(values) };
        writeln!(ini, "{key} = {value}").expect("a string takes any write");
    };
    // The shortest timeouts must leave time for a connect, or nobody could ever be served.
    let (least_idle, least_wait) = if tier == Tier::Cores { ("0.004", "0.012") } else { ("0.02", "0.06") };
    // A look-up or a proof may wait 100 ms for the slot of a server that has just been opened, and so may
    // the login behind it.
    let least_login = if entrance.asks_server() { "0.25" } else { "0.05" };
    // Under a cap of one, each new attempt's look-up or proof takes the slot that the last attempt waited for.
    let [short, shortest] = if entrance.asks_server() { ["0.2"; 2] } else { ["0.06", least_wait] };
    let crowd = (applications - 1).to_string();
    set("pool_mode", true, &[&["transaction"; 8][..], &["session", "statement"]].concat());
    set("default_pool_size", false, &["1", "1", "1", "2", "2", "2", "3", "3", "6"]);
    set("min_pool_size", false, &seldom(12, &["1", "2"]));
    set("reserve_pool_size", false, &seldom(6, &["1", "2"]));
    set("reserve_pool_timeout", false, &["0.04", least_wait]);
    set("max_db_connections", false, &seldom(4, &["1", "2", "3"]));
    set("max_user_connections", false, &seldom(5, &["1", "2", "3"]));
    set("max_server_connections", false, &seldom(14, &["1", "2", "3"]));
    set("max_client_conn", true, &["100", "100", "100", "100", "100", "100", &crowd]);
    set("max_db_client_connections", true, &seldom(20, &["3", &crowd]));
    set("max_user_client_connections", true, &seldom(20, &["3", &crowd]));
    set("server_round_robin", false, &["0", "1"]);
    set("server_reset_query_always", true, &seldom(15, &["1"]));
    set("server_check_query", false, &["<empty>", "SELECT 1", ""]);
    set("server_check_delay", false, &[&["30"; 10][..], &["0.005", "0.001", "0"]].concat());
    set("server_fast_close", false, &["0", "1"]);
    set("server_lifetime", true, &[&["3600"; 14][..], &["0.1", "0.1", "0.1", "0.03", "0.03", "0"]].concat());
    set("server_idle_timeout", false, &["600", "600", "600", "0.05", "0.05", least_idle]);
    set("server_connect_timeout", true, &["1", "0.4", "0.2"]);
    set("server_close_timeout", false, &["0.2", "0.06"]);
    set("server_login_retry", false, &["0.01", "0.05", "0.2"]);
    set("query_wait_timeout", true, &["120", "120", "120", "120", "0.2", "0.2", short, shortest]);
    set("query_timeout", true, &seldom(20, &["0.06", least_wait]));
    set("transaction_timeout", true, &seldom(20, &["0.06", least_wait]));
    set("idle_transaction_timeout", true, &seldom(12, &[least_idle, least_idle, "0.002"]));
    set("client_idle_timeout", true, &seldom(20, &["0.06", least_wait]));
    set("client_login_timeout", true, &["60", "60", "0.3", least_login]);
    set("cancel_wait_timeout", true, &["10", "10", "0.1", "0.02"]);
    set("dns_max_ttl", false, &["0.1", "0.03", "0"]);
    set("dns_nxdomain_ttl", false, &["0.02"]);
    set("max_prepared_statements", false, &["200", "200", "200", "200", "3", "2", "1", "1", "0"]);
    set("max_server_prepared_bytes", false, &["1000000", "1000000", "1000000", "1500", "400"]);
    set("max_client_prepared_bytes", false, &[&["1000000"; 7][..], &["1500"]].concat());
    set("prepare_wait_timeout", false, &["0.1", "0.003", "0.001", "0"]);
    set("session_state", false, &[&["follow"; 7][..], &["strict", "observe", "off"]].concat());
    set("server_reset_on_handover", false, &seldom(15, &["1"]));
    set("peer_id", false, &["0", "513"]);
    ini.extend(rng.chance(0.5).then(|| format!("max_pinned_connections = {}\n", rng.pick(&[1, 1, 2, 0]))));
    ini
}

/// Gives a user's own configuration passwords that we know, lets the model tell its pools and its servers apart,
/// and leaves out what needs files, certificates, services or SQL that the model lacks.
pub(super) fn adopt(own: &Config, rng: &mut Rng, users: &[String]) -> (Entrance, Config) {
    let (defaults, secret) = (Config::default(), |user: &str| Secret::Plain(password_of(user, 0)));
    let is_kept = matches!(own.auth_type, AuthType::Trust | AuthType::Plain);
    let mut config = Config {
        users: users.iter().map(|user| (user.clone(), secret(user))).collect(),
        auth_type: if is_kept { own.auth_type } else { AuthType::Md5 },
        auth_user: defaults.auth_user,
        proxy_protocol_networks: defaults.proxy_protocol_networks,
        client_tls_sslmode: defaults.client_tls_sslmode,
        server_tls_sslmode: defaults.server_tls_sslmode,
        server_tls_negotiation: defaults.server_tls_negotiation,
        server_channel_binding: defaults.server_channel_binding,
        ignore_startup_parameters: Vec::new(),
        admin_users: Vec::new(),
        stats_users: Vec::new(),
        application_name_add_host: false,
        disable_pqexec: false,
        max_packet_size: defaults.max_packet_size,
        ..own.clone()
    };
    if !config.server_check_query.is_empty() {
        config.server_check_query = defaults.server_check_query;
    }
    config.user_settings.values_mut().for_each(|settings| settings.password = None);
    config.ports.values_mut().for_each(|port| port.target_session_attrs = None);
    let (mut logins, mut known_hosts) = (users.to_vec(), Vec::new());
    for entry in config.databases.values_mut() {
        entry.host = Some(hosts::stand_ins(entry.host.as_deref().unwrap_or_default(), &mut known_hosts));
        entry.connect_query = entry.connect_query.take().map(|_| CONNECT_QUERY.into());
        entry.password = entry.user.as_deref().map(secret);
        logins.extend(entry.user.clone());
        (entry.auth_user, entry.password_file, entry.password_command) = (None, None, None);
        (entry.dbname, entry.client_encoding, entry.datestyle) = (None, None, None);
        (entry.timezone, entry.application_name, entry.target_session_attrs) = (None, None, None);
    }
    (Entrance::by_password(rng, config.auth_type, &logins), config)
}
