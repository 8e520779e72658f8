//! The server's side of an exchange, which we play towards clients.

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Attributes, BOUND_HEADER, Binding, Key, KeySet, hmac, malformed_scram, mask};
use crate::config::ScramVerifier;
use crate::login::unsupported;
use crate::wire::{ErrorResponse, sqlstate};

/// Has answered the client's first message and awaits its final one.
pub(in crate::login) struct Challenger {
    /// The GS2 header and the channel's data, which the final message must give under the protection of the proof.
    binding: Vec<u8>,
    nonce: String,
    transcript: Vec<u8>,
}

/// A well-formed final message, which has not been checked yet.
pub(in crate::login) struct Proof {
    masked_key: Key,
    transcript: Vec<u8>,
}

impl Challenger {
    /// Reads client-first-message, and returns server-first-message.
    pub(in crate::login) fn start(
        client_first: &[u8],
        binding: Binding<'_>,
        salt: &[u8],
        iterations: u32,
        own_nonce: &str,
    ) -> Result<(Self, String), ErrorResponse> {
        let (binding, bare) = match (binding, client_first) {
            (Binding::Bound(data), _) => {
                let bare = client_first.strip_prefix(BOUND_HEADER);
                (
                    [BOUND_HEADER, data].concat(),
                    bare.ok_or_else(|| malformed_scram("expected tls-server-end-point"))?,
                )
            }
            // The client could bind and believes that we cannot, so somebody has taken our offer out.
            (Binding::Possible, [b'y', ..]) => {
                return Err(ErrorResponse::new(
                    sqlstate::INVALID_AUTHORIZATION,
                    "SCRAM channel binding negotiation error",
                ));
            }
            (_, [flag @ (b'n' | b'y'), b',', b',', bare @ ..]) => (vec![*flag, b',', b','], bare),
            (_, [b'n' | b'y', b',', b'a', ..]) => {
                return Err(unsupported("SCRAM authorization identities are not supported"));
            }
            (_, [b'p', b'=', ..]) => {
                return Err(malformed_scram("channel binding was not offered or not selected"));
            }
            _ => return Err(malformed_scram("expected a channel-binding flag")),
        };
        if bare.starts_with(b"m=") {
            return Err(unsupported("client requires an unsupported SCRAM extension"));
        }
        let mut attributes = Attributes::new(bare);
        // Only the name in the startup packet counts.
        attributes.value('n')?;
        let nonce = format!("{}{own_nonce}", attributes.nonce()?);
        attributes.skip_extensions()?;

        let server_first = format!("r={nonce},s={},i={iterations}", BASE64_STANDARD.encode(salt));
        let transcript = [bare, server_first.as_bytes()].join(&b',');
        Ok((Self { binding, nonce, transcript }, server_first))
    }

    /// Reads client-final-message.
    pub(in crate::login) fn finish(self, client_final: &[u8]) -> Result<Proof, ErrorResponse> {
        let last_comma = client_final.iter().rposition(|&byte| byte == b',');
        let last_comma = last_comma.ok_or_else(|| malformed_scram("the final message is incomplete"))?;
        let without_proof = &client_final[..last_comma];

        let mut attributes = Attributes::new(without_proof);
        if attributes.base64::<Vec<u8>>('c')? != self.binding {
            return Err(match self.binding.starts_with(BOUND_HEADER) {
                true => {
                    ErrorResponse::new(sqlstate::INVALID_AUTHORIZATION, "SCRAM channel binding check failed")
                }
                false => malformed_scram("the channel-binding flag has changed"),
            });
        }
        if attributes.nonce()? != self.nonce {
            return Err(malformed_scram("the nonce does not match"));
        }
        attributes.skip_extensions()?;
        let masked_key = Attributes::new(&client_final[last_comma + 1..]).base64('p')?;
        Ok(Proof { masked_key, transcript: [&self.transcript, without_proof].join(&b',') })
    }
}

impl Proof {
    /// If the proof is right: the keys that it reveals, and server-final-message.
    pub(in crate::login) fn verify(&self, verifier: &ScramVerifier) -> Option<(KeySet, String)> {
        let client_key = mask(&self.masked_key, verifier, &self.transcript);
        bool::from(Sha256::digest(client_key)[..].ct_eq(&verifier.stored_key)).then(|| {
            let signature = BASE64_STANDARD.encode(hmac(&verifier.server_key, &self.transcript));
            (KeySet { client_key, verifier: verifier.clone() }, format!("v={signature}"))
        })
    }
}
