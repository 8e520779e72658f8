//! The rows of `SHOW CONFIG`, in PgBouncer's spelling.

use std::collections::BTreeMap;

use super::document::Assignment;
use super::inert::{INERT_GLOBAL, InertKey};
use super::settings::{Config, GLOBAL};
use super::table::Setting;

/// PgBouncer shows NULL for these until they are set.
const NULL_IF_EMPTY: [&str; 8] = [
    "auth_dbname",
    "auth_file",
    "auth_ident_file",
    "auth_ldap_options",
    "auth_user",
    "client_tls13_ciphers",
    "server_tls13_ciphers",
    "user",
];

/// PgBouncer shows these as they were written.
const LISTS: [&str; 4] = ["admin_users", "ignore_startup_parameters", "listen_addr", "stats_users"];

/// `None` is NULL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SettingRow {
    pub key: &'static str,
    pub value: Option<String>,
    pub default: Option<String>,
    pub changeable: bool,
}

/// Where and how a configuration was written. Two that differ only in this are equal.
#[derive(Debug, Clone, Default)]
pub struct Spelling {
    pub(super) conffile: Option<String>,
    written: BTreeMap<&'static str, String>,
}

impl PartialEq for Spelling {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Spelling {}

impl Spelling {
    pub(super) fn note(&mut self, Assignment { key, value, .. }: &Assignment) {
        let mut kept = INERT_GLOBAL.iter().map(|inert| inert.key).chain(LISTS);
        let Some(key) = kept.find(|kept| kept == key) else { return };
        match value.text().map(str::to_owned).or_else(|| value.word().filter(|word| !word.contains('\0'))) {
            Some(text) => self.written.insert(key, text),
            None => self.written.remove(key),
        };
    }

    pub(super) fn restore(&mut self, key: &'static str, old: &Self) {
        self.written.remove(key);
        self.written.extend(old.written.get(key).map(|text| (key, text.clone())));
    }
}

impl Config {
    /// The file that it was read from.
    pub fn conffile(&self) -> Option<&str> {
        self.spelling.conffile.as_deref()
    }

    /// Every global setting of PgBouncer's and of ours, by key.
    pub fn settings(&self) -> impl Iterator<Item = SettingRow> {
        let defaults = Self::default();
        let effective = GLOBAL.settings.iter().map(|setting| self.row(setting, &defaults));
        let mut rows: Vec<_> =
            effective.chain(INERT_GLOBAL.iter().filter_map(|inert| self.inert_row(inert))).collect();
        rows.sort_by_key(|row| row.key);
        rows.into_iter()
    }

    fn row(&self, setting: &Setting<Self>, defaults: &Self) -> SettingRow {
        let Setting { key, changeable, show, .. } = *setting;
        let value = match key {
            "unix_socket_mode" => self.unix_socket_mode.to_string(),
            _ => self.spelling.written.get(key).cloned().unwrap_or_else(|| show(self)),
        };
        let or_null = |text: String| (!text.is_empty() || !NULL_IF_EMPTY.contains(&key)).then_some(text);
        let default = or_null(show(defaults)).filter(|_| key != "verbose");
        SettingRow { key, value: or_null(value), default, changeable }
    }

    fn inert_row(&self, &InertKey { key, row, .. }: &InertKey) -> Option<SettingRow> {
        let (default, changeable) = row?;
        let (value, default) = match key {
            "conffile" => (self.conffile(), None),
            _ => (Some(self.spelling.written.get(key).map_or(default, String::as_str)), Some(default)),
        };
        Some(SettingRow { key, value: value.map(Into::into), default: default.map(Into::into), changeable })
    }
}
