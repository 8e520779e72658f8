//! Who may come in and how: the one truth from which the pooler's files, the database's roles and the
//! directory are made, and by which logins are judged.

mod files;
mod generation;

use pgshoal_core::config::SslMode;

use crate::postgres::Encryption;
use crate::tls::{Certificate, PEOPLE};

/// The user that an entry of `[databases]` may force on its clients.
pub(crate) const OWNER: &str = "owner";
/// The one that a reload may force in its place.
pub(crate) const DEPUTY: &str = "deputy";
/// The `auth_user`.
pub(crate) const LOOKOUT: &str = "lookout";
/// The pooler does not know her, but the database would let her in without a password.
pub(crate) const STRANGER: &str = "mallory";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    Any,
    Trust,
    Password,
    Md5,
    Scram,
    Cert,
    Peer,
    Ldap,
    Pam,
    Passthrough,
    Reject,
}

impl Method {
    /// Whether the user must be in `auth_file`, or be found by `auth_query`.
    pub(crate) fn needs_account(self) -> bool {
        !matches!(self, Self::Any | Self::Ldap | Self::Pam | Self::Passthrough | Self::Reject)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// A Unix socket, and which of [`PEOPLE`] runs the client.
    Local(u8),
    Office,
    Abroad,
}

/// How a client comes, apart from its name and password.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Approach {
    pub(crate) place: Place,
    /// `None` without TLS.
    pub(crate) certificate: Option<Certificate>,
}

/// Where the pooler finds a user's secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keeping {
    AuthFile(Form),
    LookedUp(Form),
    Nowhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Plain,
    Md5,
    Scram,
}

#[derive(Clone, Debug)]
pub(crate) struct Role {
    pub(crate) name: String,
    pub(crate) keeping: Keeping,
    /// What the database asks of it: `None` if nothing.
    on_server: Option<Form>,
    /// How often its password has changed.
    pub(crate) generation: u32,
    pub(crate) is_expired: bool,
    pub(crate) is_dropped: bool,
    /// The first lines of the HBA file reject it.
    pub(crate) is_barred: bool,
}

pub(crate) fn password_of(user: &str, generation: u32) -> String {
    format!("{user}-secret-{generation}")
}

impl Role {
    fn new(name: &str, keeping: Keeping, on_server: Option<Form>) -> Self {
        let [is_expired, is_dropped, is_barred] = [false; 3];
        Self { name: name.into(), keeping, on_server, generation: 0, is_expired, is_dropped, is_barred }
    }

    pub(crate) fn password(&self) -> String {
        password_of(&self.name, self.generation)
    }

    fn valid_password(&self) -> Option<String> {
        (!self.is_expired && !self.is_dropped).then(|| self.password())
    }

    /// Whether a client of this name that has this password satisfies what [`Entrance::method`] has left to ask.
    pub(crate) fn lets_in(&self, method: Method, password: &str) -> bool {
        match method {
            Method::Any => true,
            Method::Reject => false,
            Method::Trust | Method::Cert | Method::Peer => !self.is_dropped,
            _ => self.valid_password().is_some_and(|valid| valid == password),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Entrance {
    /// For Unix sockets, for the office, and from abroad with and without TLS. They differ only under HBA.
    methods: [Method; 4],
    pub(crate) has_hba: bool,
    /// The rule for TLS from abroad has `clientcert=verify-full`.
    checks_names: bool,
    client_tls: SslMode,
    server_tls: SslMode,
    pub(crate) encryption: Encryption,
    pub(crate) has_balancer: bool,
    /// The password of [`OWNER`] comes from `password_command`.
    pub(crate) fetches: bool,
    pub(crate) roles: Vec<Role>,
}

impl Entrance {
    pub(crate) fn role(&self, name: &str) -> Option<&Role> {
        self.roles.iter().find(|role| role.name == name)
    }

    pub(crate) fn offers_tls(&self) -> bool {
        self.client_tls != SslMode::Disable
    }

    pub(crate) fn looks_up(&self) -> bool {
        self.roles.iter().any(|role| matches!(role.keeping, Keeping::LookedUp(_)))
    }

    /// Some logins need a server before they are let in.
    pub(crate) fn asks_server(&self) -> bool {
        self.looks_up() || self.passes_through()
    }

    pub(crate) fn passes_through(&self) -> bool {
        self.methods.contains(&Method::Passthrough)
    }

    /// `Reject` if the approach itself falls short: by its place, its encryption, its certificate or its uid.
    pub(crate) fn method(&self, user: &str, Approach { place, certificate }: Approach) -> Method {
        let (is_tls, name) = (certificate.is_some(), certificate.and_then(Certificate::name));
        let is_secure_enough = match self.client_tls {
            SslMode::Disable | SslMode::Allow | SslMode::Prefer => true,
            SslMode::Require => is_tls,
            SslMode::VerifyCa | SslMode::VerifyFull => name.is_some(),
        };
        let [local, office, encrypted, clear] = self.methods;
        let method = match place {
            Place::Local(person) if local == Method::Peer && PEOPLE[usize::from(person)] != user => {
                Method::Reject
            }
            Place::Local(_) => local,
            _ if !is_secure_enough => Method::Reject,
            Place::Office => office,
            Place::Abroad if !is_tls => clear,
            Place::Abroad if self.checks_names && name != Some(user) => Method::Reject,
            Place::Abroad => encrypted,
        };
        match method {
            Method::Cert if name != Some(user) => Method::Reject,
            Method::Passthrough if !is_tls => Method::Reject,
            _ => method,
        }
    }
}
