//! The packets without a tag that open a connection.

use std::ops::RangeInclusive;

use super::settings::{self, INVALID_PARAMETER_VALUE, PROTOCOL_OPTION_PREFIX, Settings};
use super::{unsupported, violation};
use crate::config::{ProtocolVersion, Replication};
use crate::fleet::{LINK_REQUEST, MAX_OPENING_BYTES};
use crate::handover;
use crate::wire::{ErrorResponse, MAX_NAME_BYTES, Reader, WireError, encode, sqlstate};

const PROTOCOL_3_0: u32 = 3 << 16;
const PROTOCOL_3_2: u32 = 3 << 16 | 2;
const CANCEL_REQUEST: u32 = 1234 << 16 | 5678;
const SSL_REQUEST: u32 = 1234 << 16 | 5679;
const GSSENC_REQUEST: u32 = 1234 << 16 | 5680;

/// From a length and a code alone, up to PostgreSQL's limit.
const PACKET_BYTES: RangeInclusive<usize> = 8..=10_000;
/// A process id, and a secret of 4 to 256 bytes.
pub(super) const CANCEL_KEY_BYTES: RangeInclusive<usize> = 8..=260;

pub(super) enum Packet<'a> {
    SslRequest,
    GssEncRequest,
    Cancel(&'a [u8]),
    /// From another node of a fleet.
    Link(&'a [u8]),
    /// From a process that would replace this one.
    TakeOver(handover::Request),
    Startup(Startup<'a>),
}

impl<'a> Packet<'a> {
    /// The packet at the start of `input` and its length, or `None` if it is not all there yet.
    pub(super) fn parse(input: &'a [u8]) -> Result<Option<(Self, usize)>, ErrorResponse> {
        let mut reader = Reader::new(input);
        let Ok(length) = reader.u32().map(|length| length as usize) else { return Ok(None) };
        if !PACKET_BYTES.contains(&length) {
            return Err(violation(format_args!("invalid length of startup packet: {length}")));
        }
        let (Ok(code), Ok(body)) = (reader.u32(), reader.bytes(length - 8)) else { return Ok(None) };
        let packet = match code {
            SSL_REQUEST if body.is_empty() => Self::SslRequest,
            GSSENC_REQUEST if body.is_empty() => Self::GssEncRequest,
            CANCEL_REQUEST if CANCEL_KEY_BYTES.contains(&body.len()) => Self::Cancel(body),
            LINK_REQUEST if length <= MAX_OPENING_BYTES => Self::Link(body),
            handover::REQUEST => Self::TakeOver(
                handover::Request::parse(body)
                    .ok_or_else(|| violation("invalid length of a request to take over"))?,
            ),
            SSL_REQUEST | GSSENC_REQUEST => return Err(violation("invalid length of encryption request")),
            CANCEL_REQUEST => return Err(violation("invalid length of cancel request")),
            version if version >> 16 == 3 => Self::Startup(
                Startup::parse(version, body).map_err(|_| violation("invalid startup packet layout"))?,
            ),
            version => {
                let (major, minor) = (version >> 16, version & 0xffff);
                let message =
                    format!("unsupported frontend protocol {major}.{minor}: server supports 3.0 to 3.2");
                return Err(unsupported(message));
            }
        };
        Ok(Some((packet, length)))
    }
}

/// A StartupMessage, split into its fields. Of a repeated field the last counts, as in PostgreSQL.
#[derive(Default)]
pub(super) struct Startup<'a> {
    version: u32,
    user: &'a [u8],
    database: &'a [u8],
    options: &'a [u8],
    replication: Option<&'a [u8]>,
    protocol_options: Vec<&'a [u8]>,
    settings: Vec<(&'a [u8], &'a [u8])>,
}

/// Who a client says it is, in the one spelling that pools and limits go by.
pub(super) struct Claim {
    pub(super) user: String,
    pub(super) database: String,
}

impl<'a> Startup<'a> {
    fn parse(version: u32, body: &'a [u8]) -> Result<Self, WireError> {
        let mut startup = Self { version, ..Self::default() };
        let mut reader = Reader::new(body);
        loop {
            let name = reader.c_string()?;
            if name.is_empty() {
                return reader.finish().map(|()| startup);
            }
            let value = reader.c_string()?;
            match name {
                b"user" => startup.user = value,
                b"database" => startup.database = value,
                b"options" => startup.options = value,
                b"replication" => startup.replication = Some(value),
                _ if name.starts_with(PROTOCOL_OPTION_PREFIX.as_bytes()) => {
                    startup.protocol_options.push(name)
                }
                _ => startup.settings.push((name, value)),
            }
        }
    }

    pub(super) fn claim(&self) -> Result<Claim, ErrorResponse> {
        let refuse = |message| ErrorResponse::new(sqlstate::INVALID_AUTHORIZATION, message);
        if self.user.is_empty() {
            return Err(refuse("no PostgreSQL user name specified in startup packet"));
        }
        let database = if self.database.is_empty() { self.user } else { self.database };
        Ok(Claim {
            user: name(self.user).ok_or_else(|| refuse("the user name is not valid UTF-8"))?,
            database: name(database).ok_or_else(|| refuse("the database name is not valid UTF-8"))?,
        })
    }

    pub(super) fn settings(&self) -> Result<Settings, ErrorResponse> {
        settings::merge(self.options, &self.settings)
    }

    pub(super) fn replication(&self) -> Result<Option<Replication>, ErrorResponse> {
        let Some(value) = self.replication else { return Ok(None) };
        match parse_bool(value) {
            Some(is_on) => Ok(is_on.then_some(Replication::Physical)),
            None if value == b"database" => Ok(Some(Replication::Logical)),
            None => Err(ErrorResponse::new(
                INVALID_PARAMETER_VALUE,
                format_args!("invalid value for parameter \"replication\": \"{}\"", value.escape_ascii()),
            )),
        }
    }

    /// What we will speak. Version 3.1 was never used, and adds nothing to 3.0.
    pub(super) fn version(&self) -> ProtocolVersion {
        if self.version < PROTOCOL_3_2 { ProtocolVersion::V3_0 } else { ProtocolVersion::V3_2 }
    }

    /// Appends NegotiateProtocolVersion, if the client asked for more than plain 3.2.
    pub(super) fn negotiate(&self, out: &mut Vec<u8>) {
        if self.version <= PROTOCOL_3_2 && self.protocol_options.is_empty() {
            return;
        }
        encode::message(out, b'v', |out| {
            out.extend(self.version.min(PROTOCOL_3_2).to_be_bytes());
            out.extend((self.protocol_options.len() as u32).to_be_bytes());
            self.protocol_options.iter().for_each(|name| encode::c_string(out, name));
        });
    }
}

/// Cuts between characters, as PostgreSQL did when it created the role or database.
fn name(bytes: &[u8]) -> Option<String> {
    let text = str::from_utf8(bytes).ok()?;
    (0..=text.len().min(MAX_NAME_BYTES)).rev().find_map(|end| text.get(..end)).map(str::to_owned)
}

/// PostgreSQL's spellings: any case, and any prefix that is unambiguous.
fn parse_bool(value: &[u8]) -> Option<bool> {
    match &value.to_ascii_lowercase()[..] {
        b"t" | b"tr" | b"tru" | b"true" | b"y" | b"ye" | b"yes" | b"on" | b"1" => Some(true),
        b"f" | b"fa" | b"fal" | b"fals" | b"false" | b"n" | b"no" | b"of" | b"off" | b"0" => Some(false),
        _ => None,
    }
}

pub(super) fn encode_startup<'a>(
    version: ProtocolVersion,
    fields: impl Iterator<Item = (&'a str, &'a [u8])>,
    out: &mut Vec<u8>,
) {
    let version = match version {
        ProtocolVersion::V3_0 => PROTOCOL_3_0,
        ProtocolVersion::V3_2 => PROTOCOL_3_2,
    };
    encode::length_prefixed(out, |out| {
        out.extend(version.to_be_bytes());
        for (name, value) in fields {
            encode::c_string(out, name.as_bytes());
            encode::c_string(out, value);
        }
        out.push(0);
    });
}

pub(crate) fn encode_ssl_request(out: &mut Vec<u8>) {
    encode::length_prefixed(out, |out| out.extend(SSL_REQUEST.to_be_bytes()));
}

/// `key` is the body of the server's BackendKeyData.
pub(crate) fn encode_cancel_request(key: &[u8], out: &mut Vec<u8>) {
    encode::length_prefixed(out, |out| {
        out.extend(CANCEL_REQUEST.to_be_bytes());
        out.extend_from_slice(key);
    });
}
