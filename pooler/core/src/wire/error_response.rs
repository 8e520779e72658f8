use std::fmt;
use std::sync::Arc;

use super::{Reader, encode};

/// The codes of our own errors, from "PostgreSQL Error Codes" in the manual.
pub(crate) mod sqlstate {
    pub(crate) const SUCCESS: &str = "00000";
    pub(crate) const CONNECTION_FAILURE: &str = "08006";
    pub(crate) const TRANSACTION_RESOLUTION_UNKNOWN: &str = "08007";
    pub(crate) const PROTOCOL_VIOLATION: &str = "08P01";
    pub(crate) const FEATURE_NOT_SUPPORTED: &str = "0A000";
    pub(crate) const IDLE_IN_TRANSACTION_TIMEOUT: &str = "25P03";
    pub(crate) const TRANSACTION_TIMEOUT: &str = "25P04";
    pub(crate) const INVALID_SQL_STATEMENT_NAME: &str = "26000";
    pub(crate) const INVALID_AUTHORIZATION: &str = "28000";
    pub(crate) const INVALID_PASSWORD: &str = "28P01";
    pub(crate) const INVALID_CATALOG_NAME: &str = "3D000";
    pub(crate) const INSUFFICIENT_PRIVILEGE: &str = "42501";
    pub(crate) const SYNTAX_ERROR: &str = "42601";
    pub(crate) const DUPLICATE_PREPARED_STATEMENT: &str = "42P05";
    pub(crate) const TOO_MANY_CONNECTIONS: &str = "53300";
    pub(crate) const CONFIGURATION_LIMIT_EXCEEDED: &str = "53400";
    pub(crate) const PROGRAM_LIMIT_EXCEEDED: &str = "54000";
    pub(crate) const OBJECT_IN_USE: &str = "55006";
    pub(crate) const QUERY_CANCELED: &str = "57014";
    pub(crate) const ADMIN_SHUTDOWN: &str = "57P01";
    pub(crate) const CANNOT_CONNECT_NOW: &str = "57P03";
    pub(crate) const IDLE_SESSION_TIMEOUT: &str = "57P05";
}

/// An error for a client: our own, or a server's with all its fields.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ErrorResponse {
    /// Every field but the severity, which depends on what we do to the connection.
    fields: Arc<[u8]>,
}

impl ErrorResponse {
    pub(crate) fn new(code: &str, message: impl fmt::Display) -> Self {
        Self::from_fields([(b'C', code.as_bytes()), (b'M', message.to_string().as_bytes())])
    }

    /// As PostgreSQL words it.
    pub(crate) fn cancelled() -> Self {
        Self::new(sqlstate::QUERY_CANCELED, "canceling statement due to user request")
    }

    /// Reads a server's error. A broken tail is left out, and a missing code or message is filled in.
    pub(crate) fn parse(body: &[u8]) -> Self {
        let required =
            [(b'C', sqlstate::PROTOCOL_VIOLATION), (b'M', "the server sent an error without a message")];
        let missing =
            required.into_iter().filter(|&(wanted, _)| fields(body).all(|(kind, _)| kind != wanted));
        let given = fields(body).filter(|(kind, _)| !matches!(kind, b'S' | b'V'));
        Self::from_fields(given.chain(missing.map(|(kind, text)| (kind, text.as_bytes()))))
    }

    fn from_fields<'a>(fields: impl IntoIterator<Item = (u8, &'a [u8])>) -> Self {
        let mut out = Vec::new();
        for (kind, text) in fields {
            out.push(kind);
            encode::c_string(&mut out, text);
        }
        Self { fields: out.into() }
    }

    pub(crate) fn with_detail(&self, detail: impl fmt::Display) -> Self {
        self.with_field(b'D', detail.to_string())
    }

    /// A field that is there already keeps its place.
    pub(crate) fn with_field(&self, changed: u8, text: impl AsRef<[u8]>) -> Self {
        let before = fields(&self.fields).take_while(|&(kind, _)| kind != changed);
        let after = fields(&self.fields).skip_while(|&(kind, _)| kind != changed).skip(1);
        Self::from_fields(before.chain([(changed, text.as_ref())]).chain(after))
    }

    pub(crate) fn has_code(&self, code: &str) -> bool {
        self.field(b'C') == code.as_bytes()
    }

    pub(crate) fn field(&self, wanted: u8) -> &[u8] {
        fields(&self.fields).find(|&(kind, _)| kind == wanted).map_or(&[], |(_, text)| text)
    }

    /// Appends it as an error that ends the connection.
    pub(crate) fn encode_fatal(&self, out: &mut Vec<u8>) {
        self.encode(out, b'E', b"SFATAL\0VFATAL\0");
    }

    /// Appends it as an error that ends one request.
    pub(crate) fn encode_error(&self, out: &mut Vec<u8>) {
        self.encode(out, b'E', b"SERROR\0VERROR\0");
    }

    pub(crate) fn encode_notice(&self, out: &mut Vec<u8>) {
        self.encode(out, b'N', b"SNOTICE\0VNOTICE\0");
    }

    fn encode(&self, out: &mut Vec<u8>, tag: u8, severity: &[u8]) {
        encode::message(out, tag, |out| {
            out.extend_from_slice(severity);
            out.extend_from_slice(&self.fields);
            out.push(0);
        });
    }
}

/// Whether the server closes the connection behind the error with this body.
pub(crate) fn is_fatal(body: &[u8]) -> bool {
    fields(body).any(|field| matches!(field, (b'S' | b'V', b"FATAL" | b"PANIC")))
}

fn fields(body: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let mut reader = Reader::new(body);
    std::iter::from_fn(move || {
        let kind = reader.u8().ok().filter(|&kind| kind != 0)?;
        Some((kind, reader.c_string().ok()?))
    })
}

/// Message and code on one line, with control characters escaped: the text may come from a client.
impl fmt::Display for ErrorResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for character in String::from_utf8_lossy(self.field(b'M')).chars() {
            match character.is_control() {
                true => write!(f, "{}", character.escape_debug())?,
                false => write!(f, "{character}")?,
            }
        }
        write!(f, " ({})", self.field(b'C').escape_ascii())
    }
}

impl fmt::Debug for ErrorResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
