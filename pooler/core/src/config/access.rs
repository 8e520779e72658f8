//! Who may come in, and how servers are asked about it: the files, and the settings that must fit together.

use std::fmt;

use super::auth_file::parse_auth_file;
use super::error::{ConfigError, Location};
use super::route::{Address, Purpose, Route};
use super::secret::{AuthType, Secret, Users};
use super::settings::{Config, Database, PoolMode};
use super::text::{ReadFile, read_file};
use super::tls::SslMode;
use super::{Hba, Idents, LdapOptions, Method, parse_hba, parse_idents};

/// Connections of one database that run `auth_query`.
const LOOKUP_POOL_SIZE: u32 = 2;

/// The content of the files that load by themselves.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Access {
    pub users: Users,
    pub hba: Hba,
    pub idents: Idents,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum PasswordOrigin {
    File(String),
    Command(String),
}

impl PasswordOrigin {
    pub(crate) fn setting(&self) -> &'static str {
        match self {
            Self::File(_) => "password_file",
            Self::Command(_) => "password_command",
        }
    }
}

/// A command may hold a secret.
impl fmt::Debug for PasswordOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.setting())
    }
}

/// Where the password of one server login comes from.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct PasswordSource {
    pub origin: PasswordOrigin,
    pub address: Address,
    pub user: String,
    pub dbname: String,
}

/// The key at fault, and what is wrong.
pub(super) type Problem = (&'static str, String);

impl Config {
    pub fn read_access(&self, read: ReadFile<'_>) -> Result<Access, ConfigError> {
        self.read_access_from(&Location::file("configuration"), read)
    }

    /// `at` is where `auth_file` is set.
    pub(super) fn read_access_from(&self, at: &Location, read: ReadFile<'_>) -> Result<Access, ConfigError> {
        let mut access = Access::default();
        if !self.auth_file.is_empty() {
            access.users =
                parse_auth_file(&self.auth_file, &read_file(read, at, "auth_file", &self.auth_file)?)?;
        }
        let passwords =
            self.user_settings.iter().filter_map(|(name, user)| Some((name, user.password.clone()?)));
        access.users.extend(passwords.map(|(name, password)| (name.clone(), password)));
        if self.auth_type == AuthType::Hba {
            if !self.auth_ident_file.is_empty() {
                access.idents = parse_idents(&self.auth_ident_file, read)?;
            }
            access.hba = parse_hba(&self.auth_hba_file, read, &access.idents)?;
        }
        for rule in access.hba.rules() {
            let outcome = match rule.method {
                _ if rule.client_cert.is_some() => self.check_client_ca("a client certificate"),
                Method::Passthrough => self.check_client_tls("passthrough"),
                _ => Ok(()),
            };
            outcome.map_err(|problem| Location::file(&rule.at).error(problem))?;
        }
        Ok(access)
    }

    pub fn with_access(self, Access { users, hba, idents }: Access) -> Self {
        Self { users, hba, idents, ..self }
    }

    pub(crate) fn ldap_options(&self) -> Result<LdapOptions, String> {
        LdapOptions::parse(self.auth_ldap_options.text())
    }

    fn check_client_tls(&self, what: &str) -> Result<(), String> {
        match self.client_tls_sslmode {
            SslMode::Disable => Err(format!("{what} needs TLS, but client_tls_sslmode is disable")),
            _ => Ok(()),
        }
    }

    fn check_client_ca(&self, what: &str) -> Result<(), String> {
        self.check_client_tls(what)?;
        match self.client_tls_ca_file.is_empty() {
            true => Err(format!("{what} needs client_tls_ca_file")),
            false => Ok(()),
        }
    }

    pub(super) fn check_authentication(&self) -> Result<(), Problem> {
        match self.auth_type {
            AuthType::Hba if self.auth_hba_file.is_empty() => Err("hba needs auth_hba_file".into()),
            AuthType::Cert => self.check_client_ca("cert"),
            AuthType::Passthrough => self.check_client_tls("passthrough"),
            _ => Ok(()),
        }
        .map_err(|problem| ("auth_type", problem))?;
        if self.auth_type == AuthType::Ldap {
            self.ldap_options().map_err(|problem| ("auth_ldap_options", problem))?;
        }
        for (name, entry) in self.databases.iter().filter(|(_, entry)| self.auth_user_of(entry).is_some()) {
            if self.auth_dbname_of(entry).is_some_and(|dbname| self.entry(dbname).is_none()) {
                return Err(("auth_dbname", format!("that of database {name:?} is not in [databases]")));
            }
        }
        Ok(())
    }

    /// Whether there is any way for a client to log in without being in `auth_file`.
    pub(super) fn needs_auth_file(&self) -> bool {
        !matches!(
            self.auth_type,
            AuthType::Any | AuthType::Hba | AuthType::Ldap | AuthType::Pam | AuthType::Passthrough
        ) && self.databases.values().all(|entry| self.auth_user_of(entry).is_none())
    }

    /// There is no such database, and the users of another are looked up.
    pub(crate) fn looks_up_users_elsewhere(&self, database: &str) -> bool {
        self.entry(database).is_none()
            && self.databases.values().any(|entry| self.auth_user_of(entry).is_some())
    }

    fn auth_user_of<'a>(&'a self, entry: &'a Database) -> Option<&'a str> {
        own_or_global(Some(&entry.auth_user), &self.auth_user)
    }

    fn auth_dbname_of<'a>(&'a self, entry: &'a Database) -> Option<&'a str> {
        own_or_global(Some(&entry.auth_dbname), &self.auth_dbname)
    }

    /// The pool and the query that look up the users of a database.
    pub(crate) fn lookup_for(&self, database: &str) -> Option<(Route, String)> {
        let entry = self.entry(database);
        let user = own_or_global(entry.map(|entry| &entry.auth_user), &self.auth_user)?;
        let sql = own_or_global(entry.map(|entry| &entry.auth_query), &self.auth_query)?;
        let dbname = own_or_global(entry.map(|entry| &entry.auth_dbname), &self.auth_dbname);
        Some((self.own_route(dbname.unwrap_or(database), user, Purpose::Lookups)?, sql.into()))
    }

    /// The pool whose one connection shows that the server takes a user's password.
    pub(crate) fn proof_route(&self, database: &str, user: &str) -> Option<Route> {
        self.own_route(database, user, Purpose::Proof)
    }

    /// Nothing that a client asked for reaches such a connection.
    pub(crate) fn own_route(&self, database: &str, user: &str, purpose: Purpose) -> Option<Route> {
        let mut route = self.route_as(database, user)?;
        let name = match purpose {
            Purpose::Hub => "pgshoal listener",
            Purpose::Monitor => "pgshoal monitor",
            _ => "pgshoal authentication",
        };
        route.startup_parameters = vec![("application_name".into(), name.into())];
        route.variant.purpose = purpose;
        let is_lookup = purpose == Purpose::Lookups;
        Some(Route {
            is_forced: false,
            target: route.target.filter(|_| purpose != Purpose::Proof),
            connect_query: route.connect_query.filter(|_| is_lookup),
            pool_mode: PoolMode::Transaction,
            pool_size: if is_lookup { LOOKUP_POOL_SIZE } else { 1 },
            min_pool_size: 0,
            reserve_pool_size: 0,
            query_wait_timeout: None,
            ..route
        })
    }

    /// What the configuration knows of the password of `user` on the server. An empty one counts as none.
    pub fn secret_of(&self, database: &str, user: &str) -> Option<&Secret> {
        // As in PgBouncer, the entry's password belongs to the entry's user and to no client's.
        let entry = self.entry(database).filter(|entry| entry.user.as_deref() == Some(user));
        entry
            .and_then(|entry| entry.password.as_ref())
            .or(self.users.get(user))
            .filter(|secret| !secret.is_empty())
    }

    pub(crate) fn password_source(&self, route: &Route, address: &Address) -> Option<PasswordSource> {
        let entry = self.entry(&route.database).filter(|_| route.variant.purpose != Purpose::Proof)?;
        let origin = (entry.password_file.clone().map(PasswordOrigin::File))
            .or_else(|| {
                entry.password_command.as_ref().map(|command| PasswordOrigin::Command(command.text().into()))
            })
            .filter(|_| entry.user.as_ref().is_none_or(|user| *user == route.user))?;
        Some(PasswordSource {
            origin,
            address: address.clone(),
            user: route.user.clone(),
            dbname: route.dbname.clone(),
        })
    }
}

fn own_or_global<'a>(own: Option<&'a Option<String>>, global: &'a str) -> Option<&'a str> {
    own.and_then(Option::as_deref).into_iter().chain([global]).find(|text| !text.is_empty())
}
