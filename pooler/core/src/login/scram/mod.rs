//! SCRAM-SHA-256 (RFC 5802 and RFC 7677): its keys here, and each side's messages in a file of its own.

mod challenger;
mod prover;

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

pub(super) use challenger::{Challenger, Proof};
pub(crate) use prover::MAX_SCRAM_ITERATIONS;
pub(super) use prover::{ExpectedSignature, Prover, ServerChallenge};

use super::violation;
use crate::config::ScramVerifier;
use crate::entropy::Entropy;
use crate::handover::records;
use crate::wire::ErrorResponse;

pub(super) const MECHANISM: &[u8] = b"SCRAM-SHA-256";
pub(super) const BOUND_MECHANISM: &[u8] = b"SCRAM-SHA-256-PLUS";
const BOUND_HEADER: &[u8] = b"p=tls-server-end-point,,";

/// Whether an exchange is tied to the certificate of its TLS connection.
#[derive(Clone, Copy)]
pub(super) enum Binding<'a> {
    Bound(&'a [u8]),
    /// Our side could bind it, and the other has not agreed to.
    Possible,
    Impossible,
}

type Key = [u8; 32];

/// What a client proved against a stored verifier. It logs in to servers that hold the same verifier.
#[derive(Clone)]
pub(crate) struct ScramKeys(Box<KeySet>);

impl ScramKeys {
    /// `keys` must have matched a stored verifier: no server knows the salt of one that we derived.
    pub(super) fn of_stored_verifier(keys: KeySet) -> Self {
        Self(Box::new(keys))
    }

    pub(super) fn record(&self) -> (Key, records::Verifier) {
        (self.0.client_key, self.0.verifier.clone().into())
    }

    pub(super) fn restore((client_key, verifier): (Key, records::Verifier)) -> Self {
        Self(Box::new(KeySet { client_key, verifier: verifier.into() }))
    }

    /// The keys, if they were proved against `verifier`.
    pub(super) fn for_verifier(&self, verifier: &ScramVerifier) -> Option<&KeySet> {
        self.0.matches(verifier).then_some(&self.0)
    }
}

impl fmt::Debug for ScramKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<scram keys>")
    }
}

/// A verifier, and the ClientKey that answers it.
#[derive(Clone)]
pub(crate) struct KeySet {
    client_key: Key,
    pub(super) verifier: ScramVerifier,
}

impl KeySet {
    /// Slow by design, in proportion to `iterations`.
    pub(super) fn derive(password: &[u8], salt: &[u8], iterations: u32) -> Self {
        let salted = pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(&normalize(password), salt, iterations);
        let client_key = hmac(&salted, b"Client Key");
        let stored_key = Sha256::digest(client_key).into();
        let server_key = hmac(&salted, b"Server Key");
        Self {
            client_key,
            verifier: ScramVerifier { iterations, salt: salt.to_vec(), stored_key, server_key },
        }
    }

    pub(super) fn matches(&self, other: &ScramVerifier) -> bool {
        let own = &self.verifier;
        let same_keys = own.stored_key.ct_eq(&other.stored_key) & own.server_key.ct_eq(&other.server_key);
        bool::from(same_keys) && own.salt == other.salt && own.iterations == other.iterations
    }
}

/// SASLprep. As in PostgreSQL, a password that it refuses or reduces to nothing is used as it is.
fn normalize(password: &[u8]) -> Cow<'_, [u8]> {
    match str::from_utf8(password).map(stringprep::saslprep) {
        Ok(Ok(Cow::Owned(prepared))) if !prepared.is_empty() => Cow::Owned(prepared.into_bytes()),
        _ => Cow::Borrowed(password),
    }
}

pub(super) fn nonce(entropy: &mut Entropy) -> String {
    BASE64_STANDARD.encode(entropy.bytes::<18>())
}

fn hmac(key: &Key, message: &[u8]) -> Key {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(message).finalize().into_bytes().into()
}

/// Turns a ClientKey into a ClientProof, and back.
fn mask(key: &Key, verifier: &ScramVerifier, transcript: &[u8]) -> Key {
    let signature = hmac(&verifier.stored_key, transcript);
    std::array::from_fn(|index| key[index] ^ signature[index])
}

/// The comma-separated `k=value` attributes of a message. Errors never quote it: it may hold a proof.
struct Attributes<'a>(std::slice::Split<'a, u8, fn(&u8) -> bool>);

impl<'a> Attributes<'a> {
    fn new(message: &'a [u8]) -> Self {
        Self(message.split(|&byte| byte == b','))
    }

    fn value(&mut self, name: char) -> Result<&'a [u8], ErrorResponse> {
        match self.0.next() {
            Some([found, b'=', value @ ..]) if char::from(*found) == name => Ok(value),
            _ => Err(malformed_scram(format_args!("expected attribute \"{name}\""))),
        }
    }

    fn nonce(&mut self) -> Result<&'a str, ErrorResponse> {
        str::from_utf8(self.value('r')?)
            .ok()
            .filter(|nonce| !nonce.is_empty() && nonce.bytes().all(|byte| byte.is_ascii_graphic()))
            .ok_or_else(|| malformed_scram("the nonce is empty or not printable"))
    }

    fn base64<T: TryFrom<Vec<u8>>>(&mut self, name: char) -> Result<T, ErrorResponse> {
        let bytes = BASE64_STANDARD.decode(self.value(name)?).ok().filter(|bytes| !bytes.is_empty());
        bytes
            .and_then(|bytes| T::try_from(bytes).ok())
            .ok_or_else(|| malformed_scram(format_args!("invalid attribute \"{name}\"")))
    }

    /// Optional extensions are ignored (RFC 5802, section 7), but must look like attributes.
    fn skip_extensions(mut self) -> Result<(), ErrorResponse> {
        match self.0.all(|part| matches!(part, [name, b'=', ..] if name.is_ascii_alphabetic())) {
            true => Ok(()),
            false => Err(malformed_scram("expected an attribute")),
        }
    }
}

fn malformed_scram(reason: impl fmt::Display) -> ErrorResponse {
    violation(format_args!("malformed SCRAM message: {reason}"))
}
