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
mod client;
mod credentials;
mod md5;
mod options;
#[allow(dead_code)]
mod proxy;
mod scram;
mod server;
mod settings;
mod startup;
#[cfg(test)]
mod tests;

use std::fmt;

pub(crate) use authenticator::Authenticator;
pub(crate) use client::{ClientLogin, ClientOutcome, Identity};
pub(crate) use scram::ScramKeys;
pub(crate) use server::{ServerLogin, ServerWelcome};
pub(crate) use settings::take_variant;
pub(crate) use startup::encode_cancel_request;

use crate::wire::{ErrorResponse, sqlstate};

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
