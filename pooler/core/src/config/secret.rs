//! What is stored about a user's password. None of it prints.

use std::collections::BTreeMap;
use std::fmt;

/// How clients prove who they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AuthType {
    Any,
    Trust,
    Plain,
    Md5,
    ScramSha256,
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

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
