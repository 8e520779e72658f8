//! Authenticating the messages of one link.
//!
//! The key comes from `peer_secret` and both hellos, so nothing from another link or an earlier process fits. A
//! tag covers the direction and a counter, so nothing fits twice or backwards. The dialler proves itself first: a
//! stranger who connects gets nothing to guess the secret against.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::codec::{Decode, Encode};
use super::message::Message;
use crate::wire::{Reader, encode};

const TAG_BYTES: usize = 32;
const COUNTER_BYTES: usize = 8;

pub(super) struct Seal {
    key: Hmac<Sha256>,
    is_dialler: bool,
    sent: u64,
    received: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Unsealed {
    #[error("its peer_secret differs from ours, or a message was tampered with")]
    Forged,
    #[error("it sent a message that cannot be read")]
    Malformed,
}

fn keyed(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes any key")
}

impl Seal {
    /// The hellos are as they were sent, the dialler's first.
    pub(super) fn new(secret: &str, hellos: [&[u8]; 2], is_dialler: bool) -> Self {
        let mut key = keyed(secret.as_bytes()).chain_update(b"pgshoal link");
        for hello in hellos {
            key.update(&(hello.len() as u32).to_be_bytes());
            key.update(hello);
        }
        Self { key: keyed(&key.finalize().into_bytes()), is_dialler, sent: 0, received: 0 }
    }

    fn tag(&self, is_from_dialler: bool, content: &[u8]) -> Hmac<Sha256> {
        self.key.clone().chain_update([u8::from(is_from_dialler)]).chain_update(content)
    }

    /// A whole frame, with its length.
    pub(super) fn seal(&mut self, message: &Message) -> Vec<u8> {
        self.sent += 1;
        let mut frame = Vec::new();
        encode::length_prefixed(&mut frame, |out| {
            let start = out.len();
            self.sent.encode(out);
            message.encode(out);
            let tag = self.tag(self.is_dialler, &out[start..]).finalize();
            out.extend_from_slice(&tag.into_bytes());
        });
        frame
    }

    /// Takes a frame without its length. `None` for one that has been seen or overtaken.
    pub(super) fn open(&mut self, frame: &[u8]) -> Result<Option<Message>, Unsealed> {
        let length = frame.len().checked_sub(TAG_BYTES).filter(|&length| length > COUNTER_BYTES);
        let (content, tag) = frame.split_at(length.ok_or(Unsealed::Malformed)?);
        self.tag(!self.is_dialler, content).verify_slice(tag).map_err(|_| Unsealed::Forged)?;
        let mut reader = Reader::new(content);
        let (counter, message) = <(u64, Message)>::decode(&mut reader).map_err(|_| Unsealed::Malformed)?;
        reader.finish().map_err(|_| Unsealed::Malformed)?;
        if counter <= self.received {
            return Ok(None);
        }
        self.received = counter;
        Ok(Some(message))
    }
}
