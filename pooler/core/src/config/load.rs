//! From files to a checked [`Config`].

use super::access::Problem;
use super::document::{Document, Entry, List};
use super::error::{ConfigError, Location};
use super::kind::{Kind, NAME};
use super::route::Address;
use super::secret::AuthType;
use super::settings::{Config, DATABASE, Database, GLOBAL, PEER, USER};
use super::table::last_of_each;
use super::text::{ReadFile, decode};
use super::{CONSOLE_DATABASE, ini, is_valid_name, toml_file};

/// What `sockaddr_un` holds on Linux, less the terminator.
const SOCKET_PATH_BYTES_MAX: usize = 107;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Loaded {
    pub config: Config,
    /// One line each, to be logged.
    pub warnings: Vec<String>,
}

impl Config {
    /// Reads a TOML or ini file, what it includes, and its `auth_file`, all through `read`.
    pub fn load(path: &str, read: ReadFile<'_>) -> Result<Loaded, ConfigError> {
        Self::load_from(path, read, true)
    }

    /// For the simulator, which brings its own users and may run where `auth_file` is not.
    pub fn load_without_users(path: &str, read: ReadFile<'_>) -> Result<Loaded, ConfigError> {
        Self::load_from(path, read, false)
    }

    fn load_from(path: &str, read: ReadFile<'_>, with_users: bool) -> Result<Loaded, ConfigError> {
        if path.contains("://") {
            // A URL may hold a password, so it must not appear as the name of a missing file.
            return Err(Location::file("configuration").error("expected a file; a URL goes after --upstream"));
        }
        let file = Location::file(path);
        let bytes = read(path).map_err(|error| file.error(format_args!("cannot read the file: {error}")))?;
        let text = decode(&file, &bytes)?;
        let is_toml = match path.to_ascii_lowercase().rsplit_once('.') {
            Some((_, "toml")) => true,
            Some((_, "ini")) => false,
            _ => toml_file::looks_like_toml(&text),
        };
        let document =
            if is_toml { toml_file::parse(&file, &text)? } else { ini::parse(&file, &text, read)? };
        let location = |key: &str| document.globals.iter().rfind(|set| set.key == key).map(|set| &set.at);

        let mut loaded = Loaded::from_document(&document)?;
        let Loaded { config, warnings } = &mut loaded;
        config.check_listeners(location("unix_socket_dir").unwrap_or(&file))?;
        let explain =
            |(key, problem): Problem| location(key).unwrap_or(&file).error(format_args!("{key}: {problem}"));
        warnings.extend(config.check_tls().map_err(explain)?.map(|warning| explain(warning).to_string()));
        config.check_authentication().map_err(explain)?;
        if !is_toml && config.so_reuseport && location("workers").is_none() {
            config.workers = 1;
            warnings.push(location("so_reuseport").unwrap_or(&file).remark(
                "so_reuseport without workers: running one worker, since this looks like one of several \
                 processes that share a port and divide the limits; to use every core, run one process with \
                 the limits added up and without so_reuseport",
            ));
        }
        if with_users {
            *config = config
                .clone()
                .with_access(config.read_access_from(location("auth_file").unwrap_or(&file), read)?);
            if config.auth_file.is_empty() && config.needs_auth_file() {
                warnings.push(file.remark("auth_file is not set, so no client can log in"));
            }
        }
        Ok(loaded)
    }

    fn check_listeners(&self, at: &Location) -> Result<(), ConfigError> {
        match self.unix_socket_path() {
            Some(path) => check_socket_path(&path)
                .map_err(|problem| at.error(format_args!("unix_socket_dir: {problem}"))),
            None if self.listen_addr.is_empty() => {
                Err(at.error("nowhere to listen: expected listen_addr or unix_socket_dir to be set"))
            }
            None => Ok(()),
        }
    }

    /// What no single key can tell: whether the entry works with the global settings.
    fn check_database(&self, name: &str, database: &Database) -> Result<(), String> {
        if name == CONSOLE_DATABASE {
            return Err("the name is reserved for the console".into());
        }
        if self.auth_type == AuthType::Any && database.user.is_none() {
            return Err("expected user, which auth_type = any needs on every database".into());
        }
        let passwords = [
            database.password.is_some(),
            database.password_file.is_some(),
            database.password_command.is_some(),
        ];
        if passwords.into_iter().filter(|&is_set| is_set).count() > 1 {
            return Err("expected only one of password, password_file and password_command".into());
        }
        if database.host.is_none() && self.unix_socket_dir.is_empty() {
            return Err("expected host, since unix_socket_dir is empty".into());
        }
        self.addresses_of(database).iter().try_for_each(|address| match address {
            Address::Unix(path) => check_socket_path(path).map_err(|problem| format!("host: {problem}")),
            Address::Tcp { .. } => Ok(()),
        })
    }
}

impl Loaded {
    pub(super) fn from_document(document: &Document) -> Result<Self, ConfigError> {
        let mut warnings = Vec::new();
        let config = GLOBAL.build("", &document.globals, &mut warnings)?;
        let mut loaded = Self { config, warnings };
        for entry in last_of_each(&document.entries, |entry| (entry.list, &entry.name)) {
            loaded.add_entry(entry)?;
        }
        Ok(loaded)
    }

    fn add_entry(&mut self, entry: &Entry) -> Result<(), ConfigError> {
        let Entry { at, list, name, assignments } = entry;
        let subject = list.subject(name);
        let fail = |problem: String| at.error(format_args!("{subject}{problem}"));
        if !is_valid_name(name) {
            return Err(fail(format!("expected {}", NAME.expected())));
        }
        match list {
            List::Databases => {
                let database = DATABASE.build(&subject, assignments, &mut self.warnings)?;
                self.config.check_database(name, &database).map_err(fail)?;
                if database.password.is_some() && database.user.is_none() {
                    self.warnings
                        .push(at.remark(format_args!("{subject}password has no effect without user")));
                }
                self.config.databases.insert(name.clone(), database);
            }
            List::Users => {
                let settings = USER.build(&subject, assignments, &mut self.warnings)?;
                self.config.user_settings.insert(name.clone(), settings);
            }
            List::Peers => {
                // One warning for the peer says more than one for each of its keys.
                PEER.build(&subject, assignments, &mut Vec::new())?;
                self.warnings.push(at.remark(format_args!("{subject}has no effect: no cancel is forwarded")));
            }
        }
        Ok(())
    }
}

fn check_socket_path(path: &str) -> Result<(), String> {
    match path.len() {
        0..=SOCKET_PATH_BYTES_MAX => Ok(()),
        bytes => {
            Err(format!("the socket's path has {bytes} bytes; expected at most {SOCKET_PATH_BYTES_MAX}"))
        }
    }
}
