//! Logging clients in, and logging in to servers.
//!
//! [`ClientLogin`] and [`ServerLogin`] share one contract. `input` is everything received and not yet
//! consumed. They consume whole packets only, as many as they can, and stop at an outcome; the caller keeps
//! the rest and presents it again with more bytes. What must be sent is appended to `out`. Each message is
//! accepted in one state only, and after an outcome or an error none is.
//!
//! See "Start-up" and "SASL Authentication" in the protocol chapter of the PostgreSQL manual.

mod account;
mod authenticator;
mod channel;
mod client;
mod credentials;
mod md5;
mod options;
mod proxy;
mod scram;
mod server;
mod settings;
mod startup;
mod task;
#[cfg(test)]
mod tests;

use std::fmt;

pub(crate) use authenticator::{Appearance, Authenticator};
pub use channel::{CertificateNames, Peer, TlsFacts, TlsStart};
pub(crate) use client::{ClientLogin, ClientOutcome, Identity};
pub(crate) use credentials::{Credentials, Learned};
pub(crate) use scram::{KeySet, MAX_SCRAM_ITERATIONS};
pub(crate) use server::{ServerLogin, ServerOutcome, ServerWelcome};
pub(crate) use settings::take_variant;
pub(crate) use startup::{encode_cancel_request, encode_ssl_request};
pub(crate) use task::{Answer, Inquiry, Subject, Task};
pub use task::{Lane, Outside};

use crate::wire::{ErrorResponse, encode, sqlstate};

#[derive(Debug)]
pub(crate) struct Progress<T> {
    pub(crate) consumed: usize,
    pub(crate) outcome: Option<T>,
}

/// The first field of an Authentication message.
mod request {
    pub(super) const OK: u32 = 0;
    pub(super) const PLAIN: u32 = 3;
    pub(super) const MD5: u32 = 5;
    pub(super) const SASL: u32 = 10;
    pub(super) const SASL_CONTINUE: u32 = 11;
    pub(super) const SASL_FINAL: u32 = 12;
}

/// Feeds `input` to `step` until it has an outcome or consumes nothing.
fn drive<T>(
    input: &[u8],
    mut step: impl FnMut(&[u8]) -> Result<Progress<T>, ErrorResponse>,
) -> Result<Progress<T>, ErrorResponse> {
    let mut consumed = 0;
    loop {
        let progress = step(&input[consumed..])?;
        consumed += progress.consumed;
        if progress.consumed == 0 || progress.outcome.is_some() {
            return Ok(Progress { consumed, outcome: progress.outcome });
        }
    }
}

impl<T> Progress<T> {
    const INCOMPLETE: Self = Self { consumed: 0, outcome: None };
}

fn violation(message: impl fmt::Display) -> ErrorResponse {
    ErrorResponse::new(sqlstate::PROTOCOL_VIOLATION, message)
}

fn unsupported(message: impl fmt::Display) -> ErrorResponse {
    ErrorResponse::new(sqlstate::FEATURE_NOT_SUPPORTED, message)
}

fn encode_request(out: &mut Vec<u8>, code: u32, data: &[u8]) {
    encode::message(out, b'R', |out| {
        out.extend(code.to_be_bytes());
        out.extend_from_slice(data);
    });
}
