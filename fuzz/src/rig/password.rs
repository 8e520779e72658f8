//! The arithmetic of md5 and SCRAM logins, which no fuzzer could guess.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use md5::Md5;
use sha2::{Digest, Sha256};

pub(crate) const PASSWORD: &str = crate::secrets::CANARY;
/// Every verifier has this salt and one iteration, so that deriving keys takes no time.
pub(crate) const SALT_AND_ITERATIONS: &str = "s=c2FsdA==,i=1";
const SALT: &[u8] = b"salt";

type Key = [u8; 32];

pub(crate) fn md5_secret(user: &str) -> String {
    md5_hex(&[PASSWORD.as_bytes(), user.as_bytes()].concat())
}

pub(crate) fn md5_answer(user: &str, salt: &[u8]) -> String {
    format!("md5{}", md5_hex(&[md5_secret(user).as_bytes(), salt].concat()))
}

fn md5_hex(bytes: &[u8]) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(bytes).into()))
}

pub(crate) fn scram_verifier(password: &str) -> String {
    let (stored_key, server_key) = (Sha256::digest(key(password, "Client Key")), key(password, "Server Key"));
    let [salt, stored_key, server_key] =
        [SALT, &stored_key, &server_key].map(|part| BASE64_STANDARD.encode(part));
    format!("SCRAM-SHA-256$1:{salt}${stored_key}:{server_key}")
}

pub(crate) fn scram_proof(password: &str, transcript: &[u8]) -> String {
    let client_key = key(password, "Client Key");
    let signature = hmac(&Sha256::digest(client_key), transcript);
    BASE64_STANDARD.encode::<Key>(std::array::from_fn(|index| client_key[index] ^ signature[index]))
}

pub(crate) fn scram_signature(transcript: &[u8]) -> String {
    BASE64_STANDARD.encode(hmac(&key(PASSWORD, "Server Key"), transcript))
}

/// What follows the GS2 header in a message that holds client-first-message.
pub(crate) fn client_first_bare(message: &[u8]) -> &[u8] {
    message.splitn(3, |&byte| byte == b',').nth(2).unwrap_or_default()
}

fn key(password: &str, name: &str) -> Key {
    hmac(&pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(password.as_bytes(), SALT, 1), name.as_bytes())
}

fn hmac(key: &[u8], message: &[u8]) -> Key {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(message).finalize().into_bytes().into()
}
