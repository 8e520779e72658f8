//! From files to a checked [`Config`].

use super::access::Problem;
use super::document::{Document, Entry, List};
use super::error::{ConfigError, Location};
use super::kind::{Kind, NAME};
use super::overrides::Overrides;
use super::peers::PEER;
use super::ports::PORT_ENTRY;
use super::route::Address;
use super::secret::AuthType;
use super::settings::{Config, DATABASE, Database, GLOBAL, USER};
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
        Self::load_with(path, &Overrides::default(), read)
    }

    pub fn load_with(path: &str, overrides: &Overrides, read: ReadFile<'_>) -> Result<Loaded, ConfigError> {
        let mut document = read_document(path, overrides, read)?;
        overrides.amend(&mut document)?;
        let file = Location::file(path);
        let mut loaded = Loaded::from_document(&document, &file)?.with_users(&document, &file, read)?;
        loaded.config.spelling.conffile = Some(path.to_owned());
        Ok(loaded)
    }

    /// With no file at all.
    pub fn from_overrides(overrides: &Overrides, read: ReadFile<'_>) -> Result<Loaded, ConfigError> {
        let (mut document, at) = (Document::default(), Location::file("configuration"));
        overrides.amend(&mut document)?;
        Loaded::from_document(&document, &at)?.with_users(&document, &at, read)
    }

    /// For the simulator, which brings its own users and may run where `auth_file` is not.
    pub fn load_without_users(path: &str, read: ReadFile<'_>) -> Result<Loaded, ConfigError> {
        Loaded::from_document(&read_document(path, &Overrides::default(), read)?, &Location::file(path))
    }

    /// How many workers to start, where the process may use this many cores.
    pub fn worker_count(&self, cores: u16) -> u16 {
        if self.workers == 0 { cores.max(1) } else { self.workers }
    }

    /// What no single global key can tell. Returns warnings.
    pub(super) fn check_globals<'a>(
        &mut self,
        location: impl Fn(&str) -> &'a Location,
    ) -> Result<Vec<String>, ConfigError> {
        self.check_listeners(location("unix_socket_dir"))?;
        let explain = |(key, problem): Problem| location(key).error(format_args!("{key}: {problem}"));
        let warning = self.check_tls().map_err(explain)?;
        self.check_authentication().map_err(explain)?;
        self.check_room_beside_monitors().map_err(explain)?;
        let warnings = warning.into_iter().chain(self.check_peers().map_err(explain)?);
        Ok(warnings.map(|warning| explain(warning).to_string()).collect())
    }

    fn check_listeners(&self, at: &Location) -> Result<(), ConfigError> {
        match self.unix_socket_paths().max_by_key(String::len) {
            Some(path) => check_socket_path(&path)
                .map_err(|problem| at.error(format_args!("unix_socket_dir: {problem}"))),
            None if self.listen_addr.is_empty() => {
                Err(at.error("nowhere to listen: expected listen_addr or unix_socket_dir to be set"))
            }
            None => Ok(()),
        }
    }

    /// What no single key can tell: whether the entry works with the global settings.
    pub(super) fn check_database(&self, name: &str, database: &Database) -> Result<(), String> {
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
        self.check_hosts(database)?;
        self.addresses_of(database).iter().try_for_each(|address| match address {
            Address::Unix(path) => check_socket_path(path).map_err(|problem| format!("host: {problem}")),
            Address::Tcp { .. } => Ok(()),
        })
    }
}

impl Loaded {
    /// `whole` stands for the place of a setting that was left out.
    pub(super) fn from_document(document: &Document, whole: &Location) -> Result<Self, ConfigError> {
        let mut warnings = Vec::new();
        let mut config = GLOBAL.build("", &document.globals, &mut warnings)?;
        document.globals.iter().for_each(|assignment| config.spelling.note(assignment));
        let mut loaded = Self { config, warnings };
        for entry in last_of_each(&document.entries, |entry| (entry.list, &entry.name)) {
            loaded.add_entry(entry)?;
        }
        let location = |key: &str| document.location(key).unwrap_or(whole);
        loaded.warnings.extend(loaded.config.check_globals(location)?);
        if is_one_of_a_fleet(document, &loaded.config) {
            loaded.config.workers = 1;
            loaded.warnings.push(location("so_reuseport").remark(
                "so_reuseport without workers: running one worker, since this looks like one of several \
                 processes that share a port and divide the limits; to use every core, run one process with \
                 the limits added up and without so_reuseport, peer_id and [peers]",
            ));
        }
        Ok(loaded)
    }

    pub(super) fn with_users(
        self,
        document: &Document,
        whole: &Location,
        read: ReadFile<'_>,
    ) -> Result<Self, ConfigError> {
        let Self { config, mut warnings } = self;
        let access = config.read_access_from(document.location("auth_file").unwrap_or(whole), read)?;
        if config.auth_file.is_empty() && access.users.is_empty() && config.needs_auth_file() {
            warnings.push(
                whole.remark("auth_file is not set and no user has a password, so no client can log in"),
            );
        }
        Ok(Self { config: config.with_access(access), warnings })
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
                let peer = PEER.build(&subject, assignments, &mut self.warnings)?;
                let id = peer.check(name).map_err(fail)?;
                if let Address::Unix(path) = peer.address() {
                    check_socket_path(&path).map_err(|problem| fail(format!("host: {problem}")))?;
                }
                self.config.peers.insert(id, peer);
            }
            List::Ports => {
                let port = PORT_ENTRY.build(&subject, assignments, &mut self.warnings)?;
                self.config.add_port(name, port).map_err(fail)?;
            }
        }
        Ok(())
    }
}

fn read_document(path: &str, overrides: &Overrides, read: ReadFile<'_>) -> Result<Document, ConfigError> {
    match read_text(path, read)? {
        Text::Toml(text) => toml_file::parse(&Location::file(path), &text, overrides, read),
        Text::Ini(text) => ini::parse(&Location::file(path), &text, read),
    }
}

pub(super) enum Text {
    Ini(String),
    Toml(String),
}

pub(super) fn read_text(path: &str, read: ReadFile<'_>) -> Result<Text, ConfigError> {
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
    Ok(if is_toml { Text::Toml(text) } else { Text::Ini(text) })
}

/// Such an ini was written for one of several PgBouncer processes, each with its share of the limits.
pub(super) fn is_one_of_a_fleet(document: &Document, config: &Config) -> bool {
    document.is_ini && config.so_reuseport && !config.is_fleet() && document.location("workers").is_none()
}

fn check_socket_path(path: &str) -> Result<(), String> {
    match path.len() {
        0..=SOCKET_PATH_BYTES_MAX => Ok(()),
        bytes => {
            Err(format!("the socket's path has {bytes} bytes; expected at most {SOCKET_PATH_BYTES_MAX}"))
        }
    }
}
