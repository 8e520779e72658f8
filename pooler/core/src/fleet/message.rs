//! What nodes say to each other. `docs/fleet-protocol.md` has the layout, which is a promise: a change needs a new version.

use std::sync::Arc;

use super::PeerId;
use super::codec::{Decode, Encode};
use super::plan::Plan;
use crate::budget::Scope;
use crate::wire::{Reader, WireError};

pub(super) const VERSION: u8 = 1;

/// Each side's first words. The dialler names its highest version, and the other side the one that both have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Hello {
    pub(super) version: u8,
    pub(super) id: PeerId,
    /// New at each start of a process.
    pub(super) incarnation: u64,
    pub(super) nonce: [u8; 16],
}

/// The sender's own plan and then those that it is still leaving. Empty if they are as it last said on this link.
pub(super) type Plans = Vec<Arc<Plan>>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Message {
    /// The dialler shows that it has the secret, before it may send anything long.
    Proof,
    /// It states all that the borrower holds of this lender. What it does not list, it has handed back.
    Request { is_leaving: bool, plans: Plans, asks: Vec<Ask> },
    /// With a number for each of the request's asks. `timeout_millis` is the lender's `peer_loss_timeout`.
    Answer { standing: Standing, timeout_millis: u64, plans: Plans, grants: Vec<u32> },
    /// The lender would answer differently now.
    Nudge,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Ask {
    pub(super) scope: Arc<Scope>,
    /// The borrower uses no more than this until it has the answer.
    pub(super) held: u32,
    pub(super) wanted: u32,
    /// For a borrower with no share of its own: how long a client of it has been without any server.
    pub(super) hunger_millis: Option<u32>,
}

/// What the lender takes the borrower for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Member,
    Unlisted,
    /// Another process has its id.
    Duplicate,
}

impl Encode for Hello {
    fn encode(&self, out: &mut Vec<u8>) {
        ((self.version, self.id), (self.incarnation, self.nonce)).encode(out);
    }
}

/// A later version may add to it.
impl Decode for Hello {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        let ((version, id), (incarnation, nonce)) = Decode::decode(reader)?;
        Ok(Self { version, id, incarnation, nonce })
    }
}

impl Encode for Ask {
    fn encode(&self, out: &mut Vec<u8>) {
        self.scope.encode(out);
        ((self.held, self.wanted), self.hunger_millis).encode(out);
    }
}

impl Decode for Ask {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        let (scope, ((held, wanted), hunger_millis)) = Decode::decode(reader)?;
        Ok(Self { scope, held, wanted, hunger_millis })
    }
}

impl Encode for Message {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Proof => out.push(b'P'),
            Self::Nudge => out.push(b'N'),
            Self::Request { is_leaving, plans, asks } => {
                out.extend([b'R', (*is_leaving).into()]);
                plans.encode(out);
                asks.encode(out);
            }
            Self::Answer { standing, timeout_millis, plans, grants } => {
                out.extend([b'A', *standing as u8]);
                timeout_millis.encode(out);
                plans.encode(out);
                grants.encode(out);
            }
        }
    }
}

impl Decode for Message {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        Ok(match reader.u8()? {
            b'P' => Self::Proof,
            b'N' => Self::Nudge,
            b'R' => {
                let is_leaving = *[false, true].get(usize::from(reader.u8()?)).ok_or(WireError::Format)?;
                let (plans, asks) = Decode::decode(reader)?;
                Self::Request { is_leaving, plans, asks }
            }
            b'A' => {
                let standings = [Standing::Member, Standing::Unlisted, Standing::Duplicate];
                let standing = *standings.get(usize::from(reader.u8()?)).ok_or(WireError::Format)?;
                let (timeout_millis, (plans, grants)) = Decode::decode(reader)?;
                Self::Answer { standing, timeout_millis, plans, grants }
            }
            other => return Err(WireError::Unexpected(other)),
        })
    }
}
