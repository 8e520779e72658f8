//! The present state of the roles, as the pooler's files, the database and the directory hold it.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use super::{Entrance, Form, Keeping, Method, Place, Role, STRANGER};
use crate::postgres::{Auth, Password, User};
use crate::{scram, wire};

pub(super) const LDAP_OPTIONS: &str = "ldapserver=directory ldapprefix=\"uid=\"";
pub(super) const BALANCERS: &str = "10.9.0.0/16";
const OFFICE: &str = "10.1.0.0/16";

impl Place {
    pub(crate) const BALANCER: Ipv4Addr = Ipv4Addr::new(10, 9, 0, 1);

    pub(crate) fn address(self) -> Ipv4Addr {
        if self == Self::Office { Ipv4Addr::new(10, 1, 0, 7) } else { Ipv4Addr::new(192, 0, 2, 7) }
    }
}

impl Method {
    /// As in an HBA file.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Any => "any",
            Self::Trust => "trust",
            Self::Password => "password",
            Self::Md5 => "md5",
            Self::Scram => "scram-sha-256",
            Self::Cert => "cert",
            Self::Peer => "peer",
            Self::Ldap => "ldap",
            Self::Pam => "pam",
            Self::Passthrough => "passthrough",
            Self::Reject => "reject",
        }
    }
}

impl Role {
    fn secret(&self, form: Form) -> Option<String> {
        self.valid_password().map(|password| match form {
            Form::Plain => password,
            Form::Md5 => wire::md5_secret(&self.name, &password),
            Form::Scram => scram::verifier(&password),
        })
    }

    fn on_database(&self) -> Option<User> {
        let password = self.valid_password().unwrap_or_else(|| "nobody knows it".into());
        let auth = match self.on_server {
            None if self.is_dropped => return None,
            None => Auth::Trust,
            Some(Form::Plain) => Auth::Plain(password),
            Some(Form::Md5) => Auth::Md5(password),
            Some(Form::Scram) => Auth::Scram(password),
        };
        let password = match self.keeping {
            Keeping::LookedUp(form) if !self.is_dropped => {
                self.secret(form).map_or(Password::Null, Password::Stored)
            }
            _ => Password::Hidden,
        };
        Some(User { password, ..User::new(&self.name, auth) })
    }
}

impl Entrance {
    /// The content of `auth_file` or of `auth_hba_file`.
    pub(crate) fn file(&self, name: &str) -> String {
        if name == "hba" { self.hba_file() } else { self.auth_file() }
    }

    fn auth_file(&self) -> String {
        let line = |role: &Role| match role.keeping {
            Keeping::AuthFile(form) if !role.is_dropped => {
                format!("\"{}\" \"{}\"\n", role.name, role.secret(form).unwrap_or_default())
            }
            _ => String::new(),
        };
        self.roles.iter().map(line).collect()
    }

    fn hba_file(&self) -> String {
        let barred = self.roles.iter().filter(|role| role.is_barred);
        let bars = barred.map(|Role { name, .. }| {
            format!("local all,replication {name} reject\nhost all,replication {name} all reject\n")
        });
        let certificates = if self.checks_names { " clientcert=verify-full" } else { "" };
        let ways = [
            ("local", "", ""),
            ("host", OFFICE, ""),
            ("hostssl", "all", certificates),
            ("hostnossl", "all", ""),
        ];
        let rules = ways.into_iter().zip(self.methods).map(|((kind, address, options), method)| {
            let ldap = if method == Method::Ldap { LDAP_OPTIONS } else { "" };
            format!("{kind} all,replication all {address} {} {ldap}{options}\n", method.name())
        });
        bars.chain(rules).collect()
    }

    pub(crate) fn database_users(&self) -> Vec<User> {
        self.roles.iter().filter_map(Role::on_database).chain([User::new(STRANGER, Auth::Trust)]).collect()
    }

    pub(crate) fn directory(&self) -> BTreeMap<String, String> {
        self.roles.iter().filter_map(|role| Some((role.name.clone(), role.valid_password()?))).collect()
    }

    /// What the settings do not show, for the story of a run.
    pub(crate) fn describe(&self) -> impl Iterator<Item = String> {
        let role = |Role { name, keeping, on_server, .. }: &Role| match on_server {
            Some(form) => format!("{name}: {keeping:?}, {form:?} on the server"),
            None => format!("{name}: {keeping:?}, trusted by the server"),
        };
        let hba = self.has_hba.then(|| self.hba_file().trim_end().replace('\n', "; "));
        self.roles.iter().map(role).chain([format!("TLS on the server: {:?}", self.encryption)]).chain(hba)
    }
}
