//! From the configuration of a running process to its next one.

use super::document::{Assignment, List, Value};
use super::error::{ConfigError, Location};
use super::inert::INERT_GLOBAL;
use super::load::Loaded;
use super::settings::{Config, GLOBAL};
use super::text::ReadFile;

impl Config {
    /// What `loaded` comes to in the process that runs `self`, which cannot change every setting.
    pub fn succeed(&self, loaded: Loaded) -> Loaded {
        let Loaded { mut config, mut warnings } = loaded;
        config.process = self.process;
        for setting in GLOBAL.settings.iter().filter(|setting| !setting.changeable) {
            config.spelling.restore(setting.key, &self.spelling);
            if (setting.restore)(&mut config, self) {
                warnings.push(format!("{} keeps its old value until a restart", setting.key));
            }
        }
        warnings.extend(config.keep_ports_of(self));
        // Its peers know a member by its id, and a file for a single node may lack all that a member needs.
        if self.is_fleet() && (config.peer_id != self.peer_id || config.check_peers().is_err()) {
            warnings.push(
                "peer_id, peer_secret, peer_loss_timeout and [peers] keep their old values until a restart"
                    .into(),
            );
            (config.peer_id, config.peer_loss_timeout) = (self.peer_id, self.peer_loss_timeout);
            (config.peer_secret, config.peers) = (self.peer_secret.clone(), self.peers.clone());
        }
        // An entry without a host was checked against the `unix_socket_dir` that does not apply yet.
        warnings
            .extend(config.check_databases(&Location::file("until a restart")).err().map(|e| e.to_string()));
        Loaded { config, warnings }
    }

    /// For the console's `SET`. The files of users and rules are read again only for a key that bears on them.
    pub fn with_setting(&self, key: &str, value: &str, read: ReadFile<'_>) -> Result<Loaded, ConfigError> {
        let at = Location::file("SET");
        let assignment = Assignment::new(&at, key, Value::Text(value.to_owned()));
        let key = assignment.key.as_str();
        let inert_row = INERT_GLOBAL.iter().find(|inert| inert.key == key).and_then(|inert| inert.row);
        if GLOBAL.setting(key).is_some_and(|setting| !setting.changeable)
            || matches!(inert_row, Some((_, false)))
            || (key == "peer_id" && self.is_fleet())
        {
            return Err(at.error(format_args!("{key}: cannot be changed without a restart")));
        }
        let mut config = self.clone();
        let mut warnings = Vec::from_iter(GLOBAL.assign(&mut config, "", &assignment)?);
        config.spelling.note(&assignment);
        warnings.extend(config.check_globals(|_| &at)?);
        config.check_databases(&at)?;
        if key.starts_with("auth_") || key.starts_with("client_tls_") {
            let access = config.read_access_from(&at, read)?;
            config = config.with_access(access);
        }
        Ok(Loaded { config, warnings })
    }

    fn check_databases(&self, at: &Location) -> Result<(), ConfigError> {
        self.databases.iter().try_for_each(|(name, database)| {
            let explain = |problem| at.error(format_args!("{}{problem}", List::Databases.subject(name)));
            self.check_database(name, database).map_err(explain)
        })
    }
}
