//! The right side of an HBA line: the method and its options.

use std::sync::Arc;

use super::line::Transport;
use crate::config::error::{Location, quoted, suggestion};
use crate::config::records::Word;
use crate::config::{Idents, LdapOptions, ldap};

const METHODS: [&str; 10] =
    ["trust", "reject", "password", "md5", "scram-sha-256", "cert", "peer", "ldap", "pam", "passthrough"];
const OPTIONS: [&str; 5] = ["map", "clientcert", "clientname", "pamservice", "pam_use_hostname"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    pub method: Method,
    /// Only with [`Method::Cert`] and [`Method::Peer`].
    pub map: Option<String>,
    /// Always [`ClientCert::VerifyFull`] with [`Method::Cert`].
    pub client_cert: Option<ClientCert>,
    /// Whether a certificate's name is its whole subject, and not its common name.
    pub by_subject: bool,
    /// `file:line`.
    pub at: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Method {
    Trust,
    Reject,
    Password,
    Md5,
    Scram,
    Cert,
    Peer,
    Ldap(Arc<LdapOptions>),
    Pam { service: Option<String> },
    Passthrough,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientCert {
    VerifyCa,
    VerifyFull,
}

impl Rule {
    pub(super) fn parse(
        at: &Location,
        transport: Transport,
        method: &str,
        options: &[Vec<Word>],
        idents: &Idents,
    ) -> Result<Self, String> {
        let method = Method::parse(transport, method, options)?;
        let client_cert = (method == Method::Cert).then_some(ClientCert::VerifyFull);
        let mut rule = Self { method, map: None, client_cert, by_subject: false, at: at.to_string() };
        for option in ldap::options(options, &OPTIONS) {
            let (name, value) = option?;
            rule.set(transport, name, value).map_err(|problem| format!("{name}: {problem}"))?;
        }
        match &rule.map {
            Some(map) if !idents.has_map(map) => {
                Err(format!("map: auth_ident_file has no map {}", quoted(map)))
            }
            _ => Ok(rule),
        }
    }

    fn set(&mut self, transport: Transport, name: &str, value: &str) -> Result<(), &'static str> {
        match (name, &mut self.method) {
            ("map", Method::Cert | Method::Peer) => self.map = Some(value.to_owned()),
            ("map", _) => return Err("only for the methods cert and peer"),
            ("clientcert" | "clientname", _) if transport != Transport::Tls => {
                return Err("only for hostssl lines");
            }
            ("clientcert", method) => {
                self.client_cert = Some(match value {
                    "verify-full" => ClientCert::VerifyFull,
                    _ if *method == Method::Cert => return Err("expected verify-full with the method cert"),
                    "verify-ca" => ClientCert::VerifyCa,
                    _ => return Err("expected verify-ca or verify-full"),
                });
            }
            ("clientname", _) if matches!(value, "CN" | "DN") => self.by_subject = value == "DN",
            ("clientname", _) => return Err("expected CN or DN"),
            ("pamservice", Method::Pam { service }) => {
                *service = Some(value.to_owned()).filter(|name| !name.is_empty());
            }
            ("pam_use_hostname", Method::Pam { .. }) if value == "0" => {}
            ("pam_use_hostname", Method::Pam { .. }) => {
                return Err("expected 0: host names are not looked up");
            }
            ("pamservice" | "pam_use_hostname", _) => return Err("only for the method pam"),
            // The method has read its own.
            (_, Method::Ldap(_)) => {}
            _ => return Err("only for the method ldap"),
        }
        Ok(())
    }
}

impl Method {
    fn parse(transport: Transport, word: &str, options: &[Vec<Word>]) -> Result<Self, String> {
        Ok(match word {
            "trust" => Self::Trust,
            "reject" => Self::Reject,
            "password" => Self::Password,
            "md5" => Self::Md5,
            "scram-sha-256" => Self::Scram,
            // On a Unix socket PostgreSQL takes the one for the other.
            "peer" | "ident" if transport == Transport::Unix => Self::Peer,
            "peer" => return Err("the method peer is only for local lines".into()),
            "cert" | "passthrough" if !matches!(transport, Transport::Tls | Transport::Tcp) => {
                return Err(format!("the method {word} needs TLS; use a hostssl line"));
            }
            "cert" => Self::Cert,
            "passthrough" => Self::Passthrough,
            "ldap" => Self::Ldap(Arc::new(ldap_options(options)?)),
            "pam" => Self::Pam { service: None },
            "ident" | "gss" | "sspi" | "radius" | "bsd" | "oauth" => {
                return Err(format!("the method {word} is not supported"));
            }
            _ => {
                let hint = suggestion(word, METHODS.into_iter());
                return Err(format!("expected a method: {}{hint}", METHODS.join(", ")));
            }
        })
    }
}

fn ldap_options(options: &[Vec<Word>]) -> Result<LdapOptions, String> {
    let mut draft = ldap::Draft::default();
    for option in ldap::options(options, &OPTIONS) {
        let (name, value) = option?;
        if !OPTIONS.contains(&name) {
            draft.set(name, value)?;
        }
    }
    draft.finish()
}
