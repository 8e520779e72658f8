//! What PgBouncer 1.26.1 was seen to do with its settings.

use std::time::Duration;

use super::{ini, load_ini};
use crate::config::{Config, Database, SettingRow, UserSettings};

/// `key|default|changeable` of its `SHOW CONFIG`.
const ROWS: &str = include_str!("pgbouncer_1_26.txt");

fn row(config: &Config, key: &str) -> SettingRow {
    config.settings().find(|row| row.key == key).expect(key)
}

#[test]
fn every_key_is_shown_with_its_default() {
    let config = Config::default();
    assert!(config.settings().is_sorted_by_key(|row| row.key));
    let differs = |line: &&str| {
        let SettingRow { key, default, changeable, .. } = row(&config, line.split('|').next().unwrap());
        *line
            != format!(
                "{key}|{}|{}",
                default.as_deref().unwrap_or("NULL"),
                if changeable { "yes" } else { "no" }
            )
    };
    let different: Vec<_> = ROWS.lines().filter(differs).filter_map(|line| line.split('|').next()).collect();
    assert_eq!(different, ["auth_query"], "ours qualifies every name");
}

#[test]
fn every_key_takes_its_default() {
    let defaults = ROWS.lines().filter(|line| !line.contains("|NULL|") && !line.starts_with("auth_query"));
    let lines: Vec<_> = defaults.map(|line| line.rsplit_once('|').unwrap().0.replace('|', " = ")).collect();
    assert_eq!(ini(&lines.join("\n")), ini(""));
}

#[test]
fn values_are_shown_in_its_spelling() {
    let config = ini("admin_users = adm,  b c\npkt_buf = 8192\nserver_lifetime = 1500ms\nlog_stats = off");
    for (key, value) in [
        ("admin_users", Some("adm,  b c")),
        ("pkt_buf", Some("8192")),
        ("sbuf_loopcnt", Some("5")),
        ("server_lifetime", Some("1.5")),
        ("log_stats", Some("0")),
        ("unix_socket_mode", Some("511")),
        ("verbose", Some("0")),
        ("conffile", Some("t.ini")),
        ("auth_file", Some("userlist.txt")),
        ("auth_hba_file", Some("")),
        ("auth_user", None),
    ] {
        assert_eq!(row(&config, key).value.as_deref(), value, "{key}");
    }
}

#[test]
fn a_negative_number_leaves_a_value_unset() {
    let config = ini(
        "max_db_connections = -1\n[databases]\na = pool_size=-1 min_pool_size=-1 reserve_pool=-5 \
         max_db_connections=-1 max_db_client_connections=-1 server_lifetime=-1 query_wait_timeout=-1\n[users]\n\
         u = pool_size=-1 reserve_pool_size=-1 max_user_connections=-1 max_user_client_connections=-1 \
         query_timeout=-1 query_wait_timeout=-1 transaction_timeout=-1",
    );
    assert_eq!(config.max_db_connections, 0);
    assert_eq!(config.databases["a"], Database::default());
    assert_eq!(config.user_settings["u"], UserSettings::default());
}

#[test]
fn a_leading_zero_is_octal_only_in_global_whole_numbers() {
    let config =
        ini("default_pool_size = 010\nstats_period = 010\nquery_timeout = 010\nserver_lifetime = 0x1d\n\
         [databases]\na = port=05432 pool_size=010\n[users]\nu = pool_size=09");
    let seconds = |count| Some(Duration::from_secs(count));
    assert_eq!((config.default_pool_size, config.stats_period), (8, seconds(8)));
    assert_eq!((config.query_timeout, Some(config.server_lifetime)), (seconds(10), seconds(29)));
    assert_eq!((config.databases["a"].port[0], config.databases["a"].pool_size), (5432, Some(10)));
    assert_eq!(config.user_settings["u"].pool_size, Some(9));
}

#[test]
fn of_the_two_names_for_the_reserve_the_later_counts() {
    let text = "[databases]\na = reserve_pool=3 reserve_pool_size=4\nb = reserve_pool_size=4 reserve_pool=3";
    let loaded = load_ini(text).unwrap();
    let sizes: Vec<_> = loaded.config.databases.values().map(|entry| entry.reserve_pool_size).collect();
    assert_eq!((sizes, loaded.warnings), (vec![Some(4), Some(3)], vec![]));
}

#[test]
fn words_and_addresses_that_others_act_on_arrive_checked() {
    let config = ini("syslog_facility = LOCAL1\nlogin_notify_message = Ask in #dba ; thanks");
    assert_eq!((&*config.syslog_facility, &*config.login_notify_message), ("local1", "Ask in #dba ; thanks"));
    for address in ["127.0.0.1:9127", "[::]:9127", "localhost:0", ""] {
        assert_eq!(ini(&format!("metrics_addr = {address}")).metrics_addr, address);
    }
}
