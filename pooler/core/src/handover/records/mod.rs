//! The data that crosses a link, as types of its own, so that the others can change freely.
//!
//! Fields and variants are known by their place alone. Any change to one is a new version of the format, and the
//! records of the earlier ones must stay readable. None prints, since many hold secrets.

mod connections;
mod estate;
mod sessions;
mod watches;

pub(crate) use connections::*;
pub(crate) use estate::*;
use serde::{Deserialize, Serialize};
pub(crate) use sessions::*;
pub(crate) use watches::*;

pub(crate) type Bytes = Vec<u8>;
/// Nanoseconds since the origin of the clock, which both processes share.
pub(crate) type Time = u64;
pub(crate) type Nanos = u64;

/// What leads a client to its pool, under any configuration.
#[derive(Serialize, Deserialize, Clone)]
pub(crate) struct PoolName {
    pub(crate) database: String,
    pub(crate) user: String,
    pub(crate) is_forced: bool,
    pub(crate) purpose: Purpose,
    pub(crate) parameters: Vec<(String, Bytes)>,
    /// As a port has overridden it.
    pub(crate) target_session_attrs: Option<String>,
}

#[derive(Serialize, Deserialize, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Clients,
    PhysicalReplication,
    LogicalReplication,
    Lookups,
    Proof,
    Hub,
    Monitor,
}

#[derive(Serialize, Deserialize, Clone, PartialEq, Eq)]
pub(crate) enum Address {
    Tcp(String, u16),
    Unix(String),
}

#[derive(Serialize, Deserialize, Default)]
pub(crate) struct Learned {
    pub(crate) proven: Option<Secret>,
    pub(crate) secret: Option<Secret>,
    /// A ClientKey, and the verifier that it fits.
    pub(crate) scram_keys: Option<([u8; 32], Verifier)>,
    pub(crate) is_by_stored_secret: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Secret {
    Plain(String),
    Md5([u8; 32]),
    Scram(Verifier),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Verifier {
    pub(crate) iterations: u32,
    pub(crate) salt: Bytes,
    pub(crate) stored_key: [u8; 32],
    pub(crate) server_key: [u8; 32],
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Subject {
    Lookup(String),
    Proof(Secret),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    /// `usual` is the iterations and the length of the salt that most users have, unless they have hashes.
    Found {
        secret: Option<Secret>,
        usual: Option<(u32, u16)>,
        has_database: bool,
    },
    Verified(bool),
    /// The body of an ErrorResponse.
    Refused(Bytes),
    Unavailable(String),
}
