//! The options of the `ldap` method, on an HBA line or in `auth_ldap_options`.
//!
//! See "LDAP Authentication" in the PostgreSQL manual.

use std::net::Ipv6Addr;

use percent_encoding::percent_decode_str;

use super::error::suggestion;
use super::records::{Word, split_fields};
use super::secret::Secret;

const OPTIONS: [&str; 12] = [
    "ldapbasedn",
    "ldapbinddn",
    "ldapbindpasswd",
    "ldapport",
    "ldapprefix",
    "ldapscheme",
    "ldapsearchattribute",
    "ldapsearchfilter",
    "ldapserver",
    "ldapsuffix",
    "ldaptls",
    "ldapurl",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LdapOptions {
    /// To be tried in turn. An IPv6 address has no brackets.
    pub servers: Vec<(String, u16)>,
    pub security: LdapSecurity,
    pub mode: LdapMode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LdapSecurity {
    None,
    StartTls,
    Ldaps,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LdapMode {
    SimpleBind {
        prefix: String,
        suffix: String,
    },
    SearchBind {
        base_dn: String,
        /// Who searches, with a [`Secret::Plain`]. `None` is anonymous.
        bind: Option<(String, Secret)>,
        /// With `$username` where the name goes.
        filter: String,
        scope: LdapScope,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LdapScope {
    Base,
    One,
    Sub,
}

impl LdapOptions {
    /// Reads what would follow `ldap` on an HBA line.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut draft = Draft::default();
        for option in options(&split_fields(text)?, &[]) {
            let (name, value) = option?;
            draft.set(name, value)?;
        }
        draft.finish()
    }
}

/// The `name=value` pairs of `fields`, each named in [`OPTIONS`] or `others`. A bad one is known by its
/// number alone, since it may be the tail of a password that lacks its quotes.
pub(super) fn options<'a>(
    fields: &'a [Vec<Word>],
    others: &'static [&'static str],
) -> impl Iterator<Item = Result<(&'a str, &'a str), String>> {
    fields.iter().flatten().zip(1..).map(move |(word, number)| {
        let (name, value) = word.text.split_once('=').ok_or_else(|| {
            format!("option {number}: expected name=value, with double quotes around blanks and commas")
        })?;
        let known = || OPTIONS.iter().chain(others).copied();
        match known().any(|known| known == name) {
            true => Ok((name, value)),
            false => Err(format!("option {number} is not known{}", suggestion(name, known()))),
        }
    })
}

/// Options so far. Of two that set the same thing the later counts.
#[derive(Default)]
pub(super) struct Draft {
    servers: String,
    port: Option<u16>,
    is_ldaps: bool,
    starts_tls: bool,
    prefix: Option<String>,
    suffix: Option<String>,
    base_dn: Option<String>,
    bind_dn: Option<String>,
    bind_password: Option<String>,
    attribute: Option<String>,
    filter: Option<String>,
    scope: Option<LdapScope>,
}

impl Draft {
    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let fail = |problem: &str| format!("{name}: {problem}");
        let text = Some(value.to_owned());
        match name {
            "ldapurl" => self.set_url(value).map_err(fail)?,
            "ldapserver" => value.clone_into(&mut self.servers),
            "ldapport" => self.port = Some(port(value).map_err(fail)?),
            "ldapscheme" => self.is_ldaps = is_ldaps(value).map_err(fail)?,
            // PostgreSQL reads `ldaptls=on` as off, and sends the password in clear.
            "ldaptls" if !matches!(value, "0" | "1") => return Err(fail("expected 0 or 1")),
            "ldaptls" => self.starts_tls = value == "1",
            "ldapprefix" => self.prefix = text,
            "ldapsuffix" => self.suffix = text,
            "ldapbasedn" => self.base_dn = text,
            "ldapbinddn" => self.bind_dn = text,
            "ldapbindpasswd" => self.bind_password = text,
            "ldapsearchattribute" => self.attribute = text,
            "ldapsearchfilter" => self.filter = text,
            _ => return Err(fail("not an option of the method ldap")),
        }
        Ok(())
    }

    /// RFC 4516.
    fn set_url(&mut self, url: &str) -> Result<(), &'static str> {
        const EXPECTED: &str = "expected ldap[s]://host[:port][/basedn[?[attribute][?[scope][?[filter]]]]]";
        let (scheme, rest) = url.split_once("://").ok_or(EXPECTED)?;
        self.is_ldaps = is_ldaps(&scheme.to_ascii_lowercase()).map_err(|_| EXPECTED)?;
        let (authority, query) = rest.split_once('/').unwrap_or((rest, ""));
        self.port = None;
        if !authority.is_empty() {
            let (host, port) = server(authority).map_err(|_| EXPECTED)?;
            self.servers = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
            self.port = port;
        }
        let mut parts = query.split('?');
        let mut next = || match parts.next().filter(|part| !part.is_empty()) {
            Some(part) => {
                Ok(Some(percent_decode_str(part).decode_utf8().map_err(|_| EXPECTED)?.into_owned()))
            }
            None => Ok::<_, &str>(None),
        };
        self.base_dn = next()?.or(self.base_dn.take());
        let first_attribute = next()?.and_then(|list| list.split(',').next().map(str::to_owned));
        self.attribute = first_attribute.or(self.attribute.take());
        self.scope = Some(match next()?.map(|scope| scope.to_ascii_lowercase()).as_deref() {
            None | Some("base") => LdapScope::Base,
            Some("one" | "onelevel") => LdapScope::One,
            Some("sub" | "subtree") => LdapScope::Sub,
            Some(_) => return Err("expected the scope to be base, one or sub"),
        });
        self.filter = next()?.or(self.filter.take());
        if parts.any(|extensions| !extensions.is_empty()) { Err(EXPECTED) } else { Ok(()) }
    }

    pub(super) fn finish(self) -> Result<LdapOptions, String> {
        let (security, usual_port) = match (self.is_ldaps, self.starts_tls) {
            (false, false) => (LdapSecurity::None, 389),
            (false, true) => (LdapSecurity::StartTls, 389),
            (true, false) => (LdapSecurity::Ldaps, 636),
            (true, true) => return Err("expected ldaps or ldaptls=1, not both".into()),
        };
        let mut servers = Vec::new();
        for text in self.servers.split_whitespace() {
            let (host, port) = server(text).map_err(|problem| format!("ldapserver: {problem}"))?;
            servers.push((host.to_owned(), port.or(self.port).unwrap_or(usual_port)));
        }
        if servers.is_empty() {
            return Err(
                "expected ldapserver, or ldapurl with a host; DNS SRV records are not looked up".into()
            );
        }
        Ok(LdapOptions { servers, security, mode: self.mode()? })
    }

    fn mode(self) -> Result<LdapMode, &'static str> {
        if self.prefix.is_some() || self.suffix.is_some() {
            let searching = [self.base_dn, self.bind_dn, self.bind_password, self.attribute, self.filter];
            if searching.iter().any(Option::is_some) {
                return Err("ldapprefix and ldapsuffix cannot be mixed with the options for a search");
            }
            let (prefix, suffix) = (self.prefix.unwrap_or_default(), self.suffix.unwrap_or_default());
            return Ok(LdapMode::SimpleBind { prefix, suffix });
        }
        let base_dn = self.base_dn.ok_or("expected ldapbasedn, ldapprefix or ldapsuffix")?;
        let filter = match (self.attribute, self.filter) {
            (Some(_), Some(_)) => return Err("expected ldapsearchattribute or ldapsearchfilter, not both"),
            (None, Some(filter)) => filter,
            (attribute, None) => format!("({}=$username)", attribute.as_deref().unwrap_or("uid")),
        };
        let bind = match (self.bind_dn.filter(|dn| !dn.is_empty()), self.bind_password.unwrap_or_default()) {
            (Some(dn), password) => Some((dn, Secret::Plain(password))),
            (None, password) if password.is_empty() => None,
            (None, _) => return Err("ldapbindpasswd needs ldapbinddn"),
        };
        Ok(LdapMode::SearchBind { base_dn, bind, filter, scope: self.scope.unwrap_or(LdapScope::Sub) })
    }
}

fn is_ldaps(scheme: &str) -> Result<bool, &'static str> {
    matches!(scheme, "ldap" | "ldaps").then_some(scheme == "ldaps").ok_or("expected ldap or ldaps")
}

fn port(text: &str) -> Result<u16, &'static str> {
    text.parse().ok().filter(|&port| port != 0).ok_or("expected a port from 1 to 65535")
}

fn server(text: &str) -> Result<(&str, Option<u16>), &'static str> {
    let is_ipv6 = |host: &str| host.parse::<Ipv6Addr>().is_ok();
    let is_name =
        |host: &str| host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    let (host, port) = match text.rsplit_once(':') {
        Some((host, digits)) if !is_ipv6(text) && !text.ends_with(']') => (host, Some(port(digits)?)),
        _ => (text, None),
    };
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    match is_ipv6(host) || (is_name(host) && !host.is_empty()) {
        true => Ok((host, port)),
        false => Err("expected host or host:port, with blanks between several"),
    }
}
