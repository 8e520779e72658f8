//! What is known of a connection apart from its messages: who is at the other end, and how it is encrypted.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use crate::config::Config;

/// Where a client connected from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Tcp(SocketAddr),
    Unix { uid: Option<u32> },
}

impl Peer {
    pub(crate) fn address(self) -> Option<IpAddr> {
        match self {
            Self::Tcp(address) => Some(address.ip().to_canonical()),
            Self::Unix { .. } => None,
        }
    }

    /// It came over the Unix socket, with the uid of the process.
    pub(crate) fn is_owner(self, config: &Config) -> bool {
        matches!(self, Self::Unix { uid: Some(uid) } if config.process.uid == Some(uid))
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix { .. } => f.write_str("unix"),
        }
    }
}

/// A direct handshake has no SSLRequest before it, and must agree on the ALPN protocol `postgresql`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TlsStart {
    /// `peeked` is the part of the handshake that has been read already.
    Accept {
        is_direct: bool,
        peeked: Vec<u8>,
    },
    Connect {
        host: String,
        is_direct: bool,
    },
}

/// The outcome of a handshake.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TlsFacts {
    /// The protocol and cipher, for the log.
    pub description: String,
    /// `tls-server-end-point` of RFC 5929, if the server's certificate has one.
    pub channel_binding: Option<Vec<u8>>,
    /// The verified certificate of a client, or why there is none.
    pub client: Result<CertificateNames, String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CertificateNames {
    pub common_name: Option<String>,
    /// In the form of RFC 2253.
    pub subject: String,
}

#[derive(Debug)]
pub(crate) struct Channel {
    pub(crate) peer: Peer,
    pub(crate) tls: Option<Box<TlsFacts>>,
}

impl Channel {
    pub(super) fn binding(&self) -> Option<&[u8]> {
        self.tls.as_ref()?.channel_binding.as_deref()
    }

    pub(super) fn certificate(&self) -> Result<&CertificateNames, &str> {
        self.tls.as_ref().ok_or("the connection has no TLS")?.client.as_ref().map_err(String::as_str)
    }
}
