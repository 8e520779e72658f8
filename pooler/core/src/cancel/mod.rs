//! Cancel keys, and the node-wide directory that leads from a key to its client.

mod forwarding;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;

pub(crate) use forwarding::{Forward, Forwarding};
use sha2::{Digest, Sha256};

use crate::entropy::Entropy;
use crate::handover::records::KeyDigest;
use crate::ids::{ConnId, Seat, WorkerId};
use crate::mutant::planted;
use crate::time::Instant;

const HOP_MASK: u8 = 0b11;
const SHORT_BYTES: usize = 8;
/// A process id and a secret of 32 bytes, as PostgreSQL 18 gives.
const LONG_BYTES: usize = 36;
const LONG_LAYOUT: u8 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyLength {
    Short,
    /// Only for a client that speaks protocol 3.2.
    Long,
}

/// The process id and secret that a client gets.
///
/// A short key has PgBouncer's layout. The top bit of byte 0 is clear, as process ids are positive. Bytes 1
/// and 2 hold the peer id, low byte first, if there is one. The low two bits of byte 7 count the hops that are
/// left. A long key begins in the same way, and has the number of its layout in byte 8. The rest is random.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct CancelKey {
    bytes: [u8; LONG_BYTES],
    length: KeyLength,
}

/// What a client keeps of its key: enough to revoke it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyId([u8; 8]);

impl CancelKey {
    fn generate(length: KeyLength, peer_id: u16, entropy: &mut Entropy) -> Self {
        let mut bytes: [u8; LONG_BYTES] = entropy.bytes();
        bytes[0] &= 0x7f;
        if peer_id != 0 {
            bytes[1..3].copy_from_slice(&peer_id.to_le_bytes());
        }
        bytes[7] |= HOP_MASK;
        match length {
            KeyLength::Short => bytes[SHORT_BYTES..].fill(0),
            KeyLength::Long => bytes[SHORT_BYTES] = LONG_LAYOUT,
        }
        Self { bytes, length }
    }

    /// `None` for a length or a layout that we never issue.
    pub(crate) fn parse(given: &[u8]) -> Option<Self> {
        let length = match given.len() {
            SHORT_BYTES => KeyLength::Short,
            LONG_BYTES if given[SHORT_BYTES] == LONG_LAYOUT => KeyLength::Long,
            _ => return None,
        };
        let mut bytes = [0; LONG_BYTES];
        bytes[..given.len()].copy_from_slice(given);
        Some(Self { bytes, length })
    }

    pub(crate) fn length(&self) -> KeyLength {
        self.length
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        match self.length {
            KeyLength::Short => &self.bytes[..SHORT_BYTES],
            KeyLength::Long => &self.bytes,
        }
    }

    /// The peer that it names, and the key to pass on. `None` if it has no hop left.
    pub(crate) fn hop(mut self) -> Option<(u16, Self)> {
        let left = (self.bytes[7] & HOP_MASK).checked_sub(u8::from(!planted!(ForwardWithoutCounting)))?;
        self.bytes[7] = self.bytes[7] & !HOP_MASK | left;
        Some((u16::from_le_bytes([self.bytes[1], self.bytes[2]]), self))
    }

    pub(crate) fn id(self) -> KeyId {
        self.digest().0
    }

    /// The directory compares digests, so the time that a look-up takes tells nothing about any key.
    fn digest(mut self) -> (KeyId, [u8; 8]) {
        self.bytes[7] |= HOP_MASK;
        if planted!(IgnoreCancelSecret) {
            self.bytes[4..].fill(0);
        }
        let digest = Sha256::digest(self.as_bytes());
        let (id, check) = digest.first_chunk().zip(digest.last_chunk()).expect("SHA-256 has 32 bytes");
        (KeyId(*id), *check)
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
    /// `None` for `CANCEL_CLIENT`.
    pub(crate) seat: Option<Seat>,
    /// When it is closed in any case. The cancel must not be sent after that.
    pub(crate) expires: Option<Instant>,
}

/// Every client of the node, by cancel key.
pub(crate) struct Directory {
    pub(crate) peer_id: u16,
    /// With more of the digest than the id holds.
    owners: BTreeMap<KeyId, ([u8; 8], Seat)>,
}

impl Directory {
    pub(crate) fn new(peer_id: u16) -> Self {
        Self { peer_id, owners: BTreeMap::new() }
    }

    pub(crate) fn issue(&mut self, owner: Seat, length: KeyLength, entropy: &mut Entropy) -> CancelKey {
        loop {
            let key = CancelKey::generate(length, self.peer_id, entropy);
            let (id, check) = key.digest();
            if let Entry::Vacant(entry) = self.owners.entry(id) {
                entry.insert((check, owner));
                return key;
            }
        }
    }

    pub(crate) fn revoke(&mut self, key: KeyId) {
        self.owners.remove(&key).expect("a client leaves once");
    }

    /// Revokes the key of a client that goes to another process.
    pub(crate) fn take_digest(&mut self, key: KeyId) -> KeyDigest {
        [key.0, self.owners.remove(&key).expect("a client leaves once").0]
    }

    pub(crate) fn has(&self, [id, _]: KeyDigest) -> bool {
        self.owners.contains_key(&KeyId(id))
    }

    /// For a client from another process. Its owner means nothing until [`Self::seat`].
    pub(crate) fn enter_digest(&mut self, [id, check]: KeyDigest) -> KeyId {
        let nowhere = Seat { worker: WorkerId::OLDER, conn: ConnId { index: 0, generation: 0 } };
        self.owners.insert(KeyId(id), (check, nowhere));
        KeyId(id)
    }

    pub(crate) fn seat(&mut self, key: KeyId, owner: Seat) {
        self.owners.get_mut(&key).expect("a client arrives before it leaves").1 = owner;
    }

    pub(crate) fn owner(&self, key: CancelKey) -> Option<Seat> {
        let (id, given) = key.digest();
        self.owners.get(&id).filter(|(check, _)| *check == given).map(|&(_, owner)| owner)
    }

    pub(crate) fn len(&self) -> usize {
        self.owners.len()
    }
}
