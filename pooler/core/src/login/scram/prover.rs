//! The client's side of an exchange, which we play towards servers.

use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use super::{Attributes, BOUND_HEADER, Binding, Key, KeySet, hmac, malformed_scram, mask};
use crate::login::violation;
use crate::wire::{ErrorResponse, sqlstate};

/// Bounds the work that a server can demand. PostgreSQL's default is 4,096.
pub(crate) const MAX_SCRAM_ITERATIONS: u32 = 1_000_000;

/// Has sent the first message and awaits the server's.
pub(in crate::login) struct Prover {
    nonce: String,
    first_bare: String,
    /// The GS2 header and the channel's data.
    binding: Vec<u8>,
}

/// The server's first message, which keys of this salt and iteration count can answer.
pub(in crate::login) struct ServerChallenge {
    pub(in crate::login) salt: Vec<u8>,
    pub(in crate::login) iterations: u32,
    without_proof: String,
    transcript: Vec<u8>,
}

/// What a server that knows the verifier will answer to our proof.
pub(in crate::login) struct ExpectedSignature(Key);

impl Prover {
    /// Returns client-first-message. `name` is not escaped; PostgreSQL ignores it.
    pub(in crate::login) fn start(name: &str, nonce: String, binding: Binding<'_>) -> (Self, Vec<u8>) {
        let (header, data): (&[u8], &[u8]) = match binding {
            Binding::Bound(data) => (BOUND_HEADER, data),
            Binding::Possible => (b"y,,", b""),
            Binding::Impossible => (b"n,,", b""),
        };
        let first_bare = format!("n={name},r={nonce}");
        let client_first = [header, first_bare.as_bytes()].concat();
        (Self { nonce, first_bare, binding: [header, data].concat() }, client_first)
    }

    /// Reads server-first-message.
    pub(in crate::login) fn read(self, server_first: &[u8]) -> Result<ServerChallenge, ErrorResponse> {
        let mut attributes = Attributes::new(server_first);
        let nonce = attributes.nonce()?;
        if nonce.strip_prefix(&self.nonce).is_none_or(str::is_empty) {
            return Err(malformed_scram("the server's nonce does not extend ours"));
        }
        let salt: Vec<u8> = attributes.base64('s')?;
        let iterations = parse_iterations(attributes.value('i')?)?;
        attributes.skip_extensions()?;

        let without_proof = format!("c={},r={nonce}", BASE64_STANDARD.encode(&self.binding));
        let transcript = [self.first_bare.as_bytes(), server_first, without_proof.as_bytes()].join(&b',');
        Ok(ServerChallenge { salt, iterations, without_proof, transcript })
    }
}

impl ServerChallenge {
    /// Returns client-final-message.
    pub(in crate::login) fn answer(
        self,
        KeySet { client_key, verifier }: &KeySet,
    ) -> (ExpectedSignature, String) {
        let proof = BASE64_STANDARD.encode(mask(client_key, verifier, &self.transcript));
        (
            ExpectedSignature(hmac(&verifier.server_key, &self.transcript)),
            format!("{},p={proof}", self.without_proof),
        )
    }
}

fn parse_iterations(digits: &[u8]) -> Result<u32, ErrorResponse> {
    let count = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
    count.filter(|count| (1..=MAX_SCRAM_ITERATIONS).contains(count)).ok_or_else(|| {
        violation(format_args!(
            "the server's SCRAM iteration count is not between 1 and {MAX_SCRAM_ITERATIONS}"
        ))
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
