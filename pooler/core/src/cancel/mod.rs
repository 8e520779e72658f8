//! Cancel keys, and the node-wide directory that leads from a key to its client.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;

use sha2::{Digest, Sha256};

use crate::entropy::Entropy;
use crate::ids::Seat;
use crate::mutant::planted;
use crate::time::Instant;

const HOP_MASK: u8 = 0b11;

/// The process id and secret that a client gets under protocol 3.0, in PgBouncer's layout.
///
/// The top bit of byte 0 is clear, as process ids are positive. Bytes 1 and 2 hold the peer id, low byte
/// first, if there is one. The low two bits of byte 7 count the hops that are left. The rest is random.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct CancelKey([u8; 8]);

impl CancelKey {
    fn generate(peer_id: u16, entropy: &mut Entropy) -> Self {
        let mut key: [u8; 8] = entropy.bytes();
        key[0] &= 0x7f;
        if peer_id != 0 {
            key[1..3].copy_from_slice(&peer_id.to_le_bytes());
        }
        key[7] |= HOP_MASK;
        Self(key)
    }

    /// `None` for a length that we never issue.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The directory compares digests, so the time that a look-up takes tells nothing about any key.
    fn digest(mut self) -> [u8; 16] {
        self.0[7] |= HOP_MASK;
        if planted!(IgnoreCancelSecret) {
            self.0[4..].fill(0);
        }
        *Sha256::digest(self.0).first_chunk().expect("SHA-256 has 32 bytes")
    }
}

impl fmt::Debug for CancelKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<key>")
    }
}

/// The connection that a cancel came in on. It stays open until the cancel has had its effect, because
/// clients wait for that before they send their next request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Requester {
    pub(crate) seat: Seat,
    /// When it is closed in any case. The cancel must not be sent after that.
    pub(crate) expires: Option<Instant>,
}

/// Every client of the node, by cancel key.
pub(crate) struct Directory {
    peer_id: u16,
    owners: BTreeMap<[u8; 16], Seat>,
}

impl Directory {
    pub(crate) fn new(peer_id: u16) -> Self {
        Self { peer_id, owners: BTreeMap::new() }
    }

    pub(crate) fn issue(&mut self, owner: Seat, entropy: &mut Entropy) -> CancelKey {
        loop {
            let key = CancelKey::generate(self.peer_id, entropy);
            if let Entry::Vacant(entry) = self.owners.entry(key.digest()) {
                entry.insert(owner);
                return key;
            }
        }
    }

    pub(crate) fn revoke(&mut self, key: CancelKey) {
        self.owners.remove(&key.digest()).expect("a client leaves once");
    }

    pub(crate) fn owner(&self, key: CancelKey) -> Option<Seat> {
        self.owners.get(&key.digest()).copied()
    }

    pub(crate) fn len(&self) -> usize {
        self.owners.len()
    }
}
