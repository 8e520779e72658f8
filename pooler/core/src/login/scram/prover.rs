//! The client's side of an exchange, which we play towards servers.

use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use super::{Attributes, Key, KeySet, hmac, malformed_scram, mask};
use crate::login::violation;
use crate::wire::{ErrorResponse, sqlstate};

/// Bounds the work that a server can demand. PostgreSQL's default is 4,096.
const MAX_ITERATIONS: u32 = 1_000_000;

/// No channel binding and no authorization identity.
const GS2_HEADER: &str = "n,,";

/// Has sent the first message and awaits the server's.
pub(in crate::login) struct Prover {
    nonce: String,
    first_bare: String,
}

/// What a server that knows the verifier will answer to our proof.
pub(in crate::login) struct ExpectedSignature(Key);

impl Prover {
    /// Returns client-first-message. `name` is not escaped; PostgreSQL ignores it.
    pub(in crate::login) fn start(name: &str, nonce: String) -> (Self, String) {
        let first_bare = format!("n={name},r={nonce}");
        let client_first = format!("{GS2_HEADER}{first_bare}");
        (Self { nonce, first_bare }, client_first)
    }

    /// Reads server-first-message, asks `keys` for its salt and iterations, and returns client-final-message.
    pub(in crate::login) fn prove(
        self,
        server_first: &[u8],
        keys: impl FnOnce(&[u8], u32) -> Result<KeySet, ErrorResponse>,
    ) -> Result<(ExpectedSignature, String), ErrorResponse> {
        let mut attributes = Attributes::new(server_first);
        let nonce = attributes.nonce()?;
        if nonce.strip_prefix(&self.nonce).is_none_or(str::is_empty) {
            return Err(malformed_scram("the server's nonce does not extend ours"));
        }
        let salt: Vec<u8> = attributes.base64('s')?;
        let iterations = parse_iterations(attributes.value('i')?)?;
        attributes.skip_extensions()?;

        let KeySet { client_key, verifier } = keys(&salt, iterations)?;
        let without_proof = format!("c={},r={nonce}", BASE64_STANDARD.encode(GS2_HEADER));
        let transcript = [self.first_bare.as_bytes(), server_first, without_proof.as_bytes()].join(&b',');
        let proof = BASE64_STANDARD.encode(mask(&client_key, &verifier, &transcript));
        Ok((ExpectedSignature(hmac(&verifier.server_key, &transcript)), format!("{without_proof},p={proof}")))
    }
}

fn parse_iterations(digits: &[u8]) -> Result<u32, ErrorResponse> {
    let count = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
    count.filter(|count| (1..=MAX_ITERATIONS).contains(count)).ok_or_else(|| {
        violation(format_args!("the server's SCRAM iteration count is not between 1 and {MAX_ITERATIONS}"))
    })
}

impl ExpectedSignature {
    /// Reads server-final-message.
    pub(in crate::login) fn verify(self, server_final: &[u8]) -> Result<(), ErrorResponse> {
        if let Some(reason) = server_final.strip_prefix(b"e=") {
            let message = format!("the server refused the SCRAM exchange: {}", reason.escape_ascii());
            return Err(ErrorResponse::new(sqlstate::INVALID_PASSWORD, message));
        }
        let mut attributes = Attributes::new(server_final);
        let signature: Key = attributes.base64('v')?;
        attributes.skip_extensions()?;
        if !bool::from(signature.ct_eq(&self.0)) {
            let message = "the server's SCRAM signature is wrong: it does not know the password";
            return Err(ErrorResponse::new(sqlstate::INVALID_AUTHORIZATION, message));
        }
        Ok(())
    }
}
