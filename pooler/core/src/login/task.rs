//! What a login cannot find out at once, and the answers that it waits for.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use super::account::{Admitted, Check};
use super::authenticator::Appearance;
use super::scram::KeySet;
use crate::config::{LdapOptions, PasswordSource, Route, Secret};
use crate::wire::{ErrorResponse, sqlstate};

/// The services of the machine. Each call may block. An error says why the service could not be asked.
pub trait Outside {
    fn check_ldap(&self, options: &LdapOptions, user: &str, password: &[u8]) -> Result<bool, String>;
    fn check_pam(
        &self,
        service: &str,
        user: &str,
        password: &[u8],
        client: Option<IpAddr>,
    ) -> Result<bool, String>;
    fn user_name(&self, uid: u32) -> Result<String, String>;
    fn fetch_password(&self, source: &PasswordSource) -> Result<String, String>;
    /// In the order in which they are to be tried.
    fn resolve(&self, host: &str) -> Result<Vec<IpAddr>, String>;
}

/// Work of one kind, which never waits behind that of another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    ClientKeys,
    ServerKeys,
    Ldap,
    Pam,
    UserNames,
    Passwords,
    Names,
}

impl Lane {
    pub const ALL: [Self; 7] = [
        Self::ClientKeys,
        Self::ServerKeys,
        Self::Ldap,
        Self::Pam,
        Self::UserNames,
        Self::Passwords,
        Self::Names,
    ];
}

/// Work that would stall a worker.
pub(crate) enum Task {
    Check(Box<Check>),
    DeriveKeys { password: String, salt: Vec<u8>, iterations: u32 },
    Ldap { options: Arc<LdapOptions>, user: String, password: Vec<u8> },
    Pam { service: String, user: String, password: Vec<u8>, client: Option<IpAddr> },
    UserName(u32),
    FetchPassword(Box<PasswordSource>),
    Resolve(String),
}

impl Task {
    pub(crate) fn lane(&self) -> Lane {
        match self {
            Self::Check(_) => Lane::ClientKeys,
            Self::DeriveKeys { .. } => Lane::ServerKeys,
            Self::Ldap { .. } => Lane::Ldap,
            Self::Pam { .. } => Lane::Pam,
            Self::UserName(_) => Lane::UserNames,
            Self::FetchPassword(_) => Lane::Passwords,
            Self::Resolve(_) => Lane::Names,
        }
    }

    pub(crate) fn run(self, outside: &dyn Outside) -> Answer {
        let (service, answer) = match self {
            Self::Check(check) => return Answer::Checked(check.run()),
            Self::DeriveKeys { password, salt, iterations } => {
                return Answer::Keys(Box::new(KeySet::derive(password.as_bytes(), &salt, iterations)));
            }
            Self::Ldap { options, user, password } => {
                ("LDAP", outside.check_ldap(&options, &user, &password).map(Answer::Verified))
            }
            Self::Pam { service, user, password, client } => {
                ("PAM", outside.check_pam(&service, &user, &password, client).map(Answer::Verified))
            }
            Self::UserName(uid) => ("peer", outside.user_name(uid).map(Answer::UserName)),
            Self::Resolve(host) => ("DNS", outside.resolve(&host).map(Answer::Addresses)),
            Self::FetchPassword(source) => {
                (source.origin.setting(), outside.fetch_password(&source).map(Answer::Password))
            }
        };
        answer.unwrap_or_else(|reason| Answer::Unavailable(format!("{service}: {reason}")))
    }
}

/// A question for a server, which the logins of all workers share.
#[derive(Debug, Clone)]
pub(crate) struct Inquiry {
    pub(crate) route: Route,
    pub(crate) user: String,
    pub(crate) subject: Subject,
}

#[derive(Debug, Clone)]
pub(crate) enum Subject {
    /// What this `auth_query` says of the user.
    Lookup(String),
    /// Whether the server lets the user in with this password.
    Proof(Secret),
}

#[derive(Clone)]
pub(crate) enum Answer {
    Checked(Option<Admitted>),
    Keys(Box<KeySet>),
    Verified(bool),
    UserName(String),
    Password(String),
    Addresses(Vec<IpAddr>),
    /// A user without a password has an empty one. `usual` is what the users that were found look like.
    Found {
        secret: Option<Secret>,
        usual: Appearance,
        has_database: bool,
    },
    /// An error that the client may hear.
    Refused(ErrorResponse),
    /// The cause is for the log alone: the client has proved nothing yet.
    Unavailable(String),
}

impl Answer {
    pub(crate) fn no_database() -> Self {
        Self::Found { secret: None, usual: Appearance::DEFAULT, has_database: false }
    }
    pub(crate) fn overloaded() -> Self {
        let message = "no more connections allowed (too many logins are being checked)";
        Self::Refused(ErrorResponse::new(sqlstate::TOO_MANY_CONNECTIONS, message))
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<answer>")
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lane().fmt(f)
    }
}
