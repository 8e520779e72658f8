//! What logins ask of the machine and its network. All of it blocks, and runs on the threads of `jobs`.

#[cfg(feature = "ldap")]
mod ldap;
mod pam;
mod password;

use std::cell::Cell;
use std::net::{IpAddr, ToSocketAddrs};
use std::time::Duration;

use nix::unistd::{Uid, User};
pub(crate) use password::read_password_file;
use pgshoal_core::Outside;
use pgshoal_core::config::{AuthType, Config, Hba, LdapOptions, Method, PasswordSource};

const NO_LDAP: &str = "this pgshoal was built without the cargo feature \"ldap\"";

pub(crate) struct Machine {
    #[cfg(feature = "ldap")]
    directories: ldap::Directories,
    pam: pam::Pam,
    passwords: password::Passwords,
}

/// The machine as one job sees it.
pub(crate) struct Visit<'a> {
    machine: &'a Machine,
    delay: Cell<Duration>,
}

impl Machine {
    pub(crate) fn new(config: &Config) -> Result<Self, String> {
        let machine = Self {
            #[cfg(feature = "ldap")]
            directories: ldap::Directories::default(),
            pam: pam::Pam::new(&config.auth_pam_dir)?,
            passwords: password::Passwords::default(),
        };
        machine.require(config).map(|()| machine)
    }

    /// Refuses a configuration with a method that this build or machine lacks.
    pub(crate) fn require(&self, config: &Config) -> Result<(), String> {
        match config.auth_type {
            AuthType::Ldap => require_ldap(),
            AuthType::Pam => self.pam.require(),
            _ => Ok(()),
        }
        .map_err(|problem| format!("auth_type: {problem}"))?;
        self.require_methods(&config.hba)
    }

    /// Refuses rules with a method that this build or machine lacks.
    pub(crate) fn require_methods(&self, hba: &Hba) -> Result<(), String> {
        hba.rules().try_for_each(|rule| {
            match rule.method {
                Method::Ldap(_) => require_ldap(),
                Method::Pam { .. } => self.pam.require(),
                _ => Ok(()),
            }
            .map_err(|problem| format!("{}: {problem}", rule.at))
        })
    }

    pub(crate) fn visit(&self) -> Visit<'_> {
        Visit { machine: self, delay: Cell::default() }
    }

    /// For the exit, after which nothing would hold them to their time limit.
    pub(crate) fn end_commands(&self) {
        self.passwords.end_commands();
    }
}

fn require_ldap() -> Result<(), String> {
    if cfg!(feature = "ldap") { Ok(()) } else { Err(format!("the method ldap is not available: {NO_LDAP}")) }
}

/// Whether a panic on this thread fails one login, and not the process.
pub(crate) fn contains_panics() -> bool {
    #[cfg(feature = "ldap")]
    return ldap::IS_ASKING.get();
    #[cfg(not(feature = "ldap"))]
    false
}

impl Visit<'_> {
    /// How long the job's answer must be held back.
    pub(crate) fn delay(&self) -> Duration {
        self.delay.get()
    }
}

impl Outside for Visit<'_> {
    fn resolve(&self, host: &str) -> Result<Vec<IpAddr>, String> {
        let found = (host, 0).to_socket_addrs().map_err(|error| error.to_string())?;
        Ok(found.map(|address| address.ip()).collect())
    }

    #[cfg(feature = "ldap")]
    fn check_ldap(&self, options: &LdapOptions, user: &str, password: &[u8]) -> Result<bool, String> {
        self.machine.directories.check(options, user, password)
    }

    #[cfg(not(feature = "ldap"))]
    fn check_ldap(&self, _: &LdapOptions, _: &str, _: &[u8]) -> Result<bool, String> {
        Err(NO_LDAP.into())
    }

    fn check_pam(
        &self,
        service: &str,
        user: &str,
        password: &[u8],
        client: Option<IpAddr>,
    ) -> Result<bool, String> {
        let delay = self.machine.pam.refusal(service, user, password, client)?;
        self.delay.set(delay.unwrap_or_default());
        Ok(delay.is_none())
    }

    fn user_name(&self, uid: u32) -> Result<String, String> {
        match User::from_uid(Uid::from_raw(uid)) {
            // Two names that are not UTF-8 could otherwise become one.
            Ok(Some(user)) if !user.name.contains(char::REPLACEMENT_CHARACTER) => Ok(user.name),
            Ok(Some(_)) => Err(format!("the name of uid {uid} is not UTF-8")),
            Ok(None) => Err(format!("no user has the uid {uid}")),
            Err(error) => Err(format!("cannot look up the uid {uid}: {error}")),
        }
    }

    fn fetch_password(&self, source: &PasswordSource) -> Result<String, String> {
        self.machine.passwords.fetch(source)
    }
}
