//! What is stored about a user's password. None of it prints.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

pub(super) const PASSWORD_BYTES_MAX: usize = 65_535;

/// How clients prove who they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AuthType {
    Any,
    Trust,
    Plain,
    Md5,
    ScramSha256,
    Cert,
    Hba,
    Ldap,
    Pam,
    Passthrough,
}

/// The users of `auth_file`, by name.
pub type Users = BTreeMap<String, Secret>;

#[derive(Clone, PartialEq, Eq)]
pub enum Secret {
    /// May be empty, which matches no password.
    Plain(String),
    /// The 32 lower-case hex digits after `md5`.
    Md5([u8; 32]),
    Scram(ScramVerifier),
}

#[derive(Clone, PartialEq, Eq)]
pub struct ScramVerifier {
    pub(crate) iterations: u32,
    pub(crate) salt: Vec<u8>,
    pub(crate) stored_key: [u8; 32],
    pub(crate) server_key: [u8; 32],
}

impl Secret {
    /// Tells the three forms apart as PostgreSQL does. `None` for one that is too long, and for a damaged
    /// SCRAM secret, whose text would otherwise become the password.
    pub(crate) fn from_stored(text: &str) -> Option<Self> {
        if text.len() > PASSWORD_BYTES_MAX {
            return None;
        }
        if let Some(fields) = text.strip_prefix("SCRAM-SHA-256$") {
            return ScramVerifier::from_fields(fields).map(Self::Scram);
        }
        let digits = text.strip_prefix("md5").and_then(|hex| <[u8; 32]>::try_from(hex.as_bytes()).ok());
        let hash =
            digits.filter(|digits| digits.iter().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')));
        Some(hash.map_or_else(|| Self::Plain(text.to_owned()), Self::Md5))
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Plain(password) if password.is_empty())
    }
}

impl ScramVerifier {
    /// `iterations:salt$stored_key:server_key` (RFC 5803).
    fn from_fields(fields: &str) -> Option<Self> {
        let (derivation, keys) = fields.split_once('$')?;
        let (iterations, salt) = derivation.split_once(':')?;
        let (stored_key, server_key) = keys.split_once(':')?;
        let key = |text| STANDARD.decode(text).ok()?.try_into().ok();
        Some(Self {
            iterations: iterations.parse().ok().filter(|&count| count > 0)?,
            salt: STANDARD.decode(salt).ok().filter(|salt| !salt.is_empty())?,
            stored_key: key(stored_key)?,
            server_key: key(server_key)?,
        })
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// The text of a setting that may hold a password.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Confidential(String);

impl Confidential {
    pub fn text(&self) -> &str {
        &self.0
    }
}

impl From<String> for Confidential {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Confidential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
