//! The arithmetic of SCRAM-SHA-256 (RFC 5802), for clients and the model server. Both know the password, so
//! each can work out what the other must say.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

pub(crate) const MECHANISM: &str = "SCRAM-SHA-256";
pub(crate) const BOUND_MECHANISM: &str = "SCRAM-SHA-256-PLUS";
pub(crate) const BOUND_HEADER: &str = "p=tls-server-end-point,,";
/// Few enough for a sweep. A challenge with more is a decoy's, which no proof satisfies.
const ITERATIONS: u32 = 2;

type Key = [u8; 32];

struct Keys {
    client: Key,
    server: Key,
}

impl Keys {
    fn derive(password: &str, salt: &[u8], iterations: u32) -> Self {
        let salted = pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(password.as_bytes(), salt, iterations);
        Self { client: hmac(&salted, "Client Key"), server: hmac(&salted, "Server Key") }
    }
}

fn hmac(key: &[u8], text: &str) -> Key {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(text).finalize().into_bytes().into()
}

/// A new password gets a new salt.
fn salt_of(password: &str) -> Vec<u8> {
    Sha256::digest(password)[..16].to_vec()
}

/// As in `pg_authid`.
pub(crate) fn verifier(password: &str) -> String {
    let salt = salt_of(password);
    let keys = Keys::derive(password, &salt, ITERATIONS);
    let [salt, stored, server] =
        [&salt[..], &Sha256::digest(keys.client), &keys.server].map(|part| BASE64_STANDARD.encode(part));
    format!("{MECHANISM}${ITERATIONS}:{salt}${stored}:{server}")
}

/// The server-first-message of a server that holds the [`verifier`].
pub(crate) fn challenge(password: &str, nonce: &str) -> String {
    format!("r={nonce},s={},i={ITERATIONS}", BASE64_STANDARD.encode(salt_of(password)))
}

/// The client-final-message and the server-final-message. `binding` is the GS2 header and the channel's data.
pub(crate) fn conclusion(
    password: &str,
    binding: &[u8],
    client_first_bare: &str,
    challenge: &str,
) -> Option<(String, String)> {
    let attribute = |name| challenge.split(',').find_map(|attribute| attribute.strip_prefix(name));
    let (salt, iterations) = (BASE64_STANDARD.decode(attribute("s=")?).ok()?, attribute("i=")?.parse().ok()?);
    let keys = Keys::derive(password, &salt, ITERATIONS.min(iterations));
    let without_proof = format!("c={},r={}", BASE64_STANDARD.encode(binding), attribute("r=")?);
    let transcript = [client_first_bare, challenge, &without_proof].join(",");
    let signature = hmac(&Sha256::digest(keys.client), &transcript);
    let proof: Key = std::array::from_fn(|index| keys.client[index] ^ signature[index]);
    let [proof, verdict] = [proof, hmac(&keys.server, &transcript)].map(|key| BASE64_STANDARD.encode(key));
    Some((format!("{without_proof},p={proof}"), format!("v={verdict}")))
}
