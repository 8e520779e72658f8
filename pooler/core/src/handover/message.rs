//! The frames of a link. Their layout is a promise, as is that of every record in them: a change needs a new version.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::records::{Answer, Bytes, Elder, Estate, Parcel, Subject, Time, Watch};
use super::{Frame, MAX_FRAME_BYTES, SocketName};
use crate::wire::{ErrorResponse, encode};

/// In place of a protocol version, in the first packet of a link.
pub(crate) const REQUEST: u32 = 1234 << 16 | 0x7052;
/// The one that we write. Those that we read end with it.
pub(super) const VERSION: u16 = 1;
pub(super) const VERSIONS_READ: RangeInclusive<u16> = 1..=VERSION;

pub(super) const VERSION_TAG: u8 = b'V';
const MESSAGE_TAG: u8 = b'H';

/// The new process's first words. A later version may add to them.
#[derive(Debug)]
pub(crate) struct Request {
    pub(super) versions: RangeInclusive<u16>,
    pub(crate) pid: u32,
}

impl Request {
    pub(crate) fn parse(body: &[u8]) -> Option<Self> {
        let &[a, b, c, d, ref pid @ ..] = body.first_chunk::<8>()?;
        Some(Self {
            versions: u16::from_be_bytes([a, b])..=u16::from_be_bytes([c, d]),
            pid: u32::from_be_bytes(*pid),
        })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut packet = Vec::new();
        encode::length_prefixed(&mut packet, |out| {
            out.extend(REQUEST.to_be_bytes());
            out.extend(
                [self.versions.start(), self.versions.end()].into_iter().flat_map(|end| end.to_be_bytes()),
            );
            out.extend(self.pid.to_be_bytes());
        });
        packet
    }

    /// The frame that names our version, or why there is none.
    pub(crate) fn agree(&self) -> Result<Frame, String> {
        if !self.versions.contains(&VERSION) {
            let (lowest, highest) = (self.versions.start(), self.versions.end());
            return Err(format!(
                "the running process writes version {VERSION} of the hand-over format, and the new one reads {lowest} to {highest}"
            ));
        }
        let mut bytes = Vec::new();
        encode::message(&mut bytes, VERSION_TAG, |out| out.extend(VERSION.to_be_bytes()));
        Ok(Frame { bytes, sockets: Vec::new() })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    /// With its socket.
    Listener(String),
    Offer {
        pid: u32,
        clock_origin: Time,
        fleet_id: Option<u16>,
    },
    /// From the new process, which can no longer fail to start.
    Ready,
    /// The new process is in charge from here on.
    Estate(Box<Estate>),
    /// With its sockets, the client's first.
    Parcel(Box<Parcel>),
    /// The server of this permit is gone.
    Closed(u64),
    /// A client that was counted has left.
    Left {
        database: String,
        user: String,
    },
    /// The part of what the old process was holding that is with still older ones.
    Elders(Vec<Elder>),
    /// This worker has sent a page of idle clients, and waits for the echo.
    Page(u16),
    PageTaken(u16),
    /// In either direction. It must not be acted on after it `expires`.
    Cancel {
        id: u32,
        key: Bytes,
        expires: Option<Time>,
    },
    Cancelled {
        id: u32,
        is_found: bool,
    },
    /// A login in the old process has a question for a server.
    Inquire {
        id: u32,
        database: String,
        asker: String,
        user: String,
        subject: Subject,
    },
    Answer {
        id: u32,
        answer: Answer,
    },
    /// From the new process. `None` means all databases.
    Kill(Option<String>),
    /// From the new process: the old one must not take charge again when this link closes.
    Dismiss,
    /// From the new process: its `shutdown_timeout` has passed.
    CutOff,
    /// Of one database. They come between the estate and the first parcel.
    Watch(String, Box<Watch>),
    /// From the new process: the hosts of these permits no longer fit. With `true` a server is closed at once, and
    /// with `false` at the end of its transaction.
    Dropped(Vec<(u64, bool)>),
    /// From the new process: a command waits until every worker of every older one has acted on what came before.
    Confirm,
    /// One for each, in their order.
    Confirmed,
    /// A client of the old process is about to be pinned. These three name a pool by its index in the estate.
    AskPlace(u32),
    /// From the new process, in the order of that pool's questions. A refusal is the limit.
    Place {
        pool: u32,
        refusal: Option<u32>,
    },
    /// So many places have been given up, other than by the moving of their clients.
    Unpinned {
        pool: u32,
        places: u32,
    },
}

impl Frame {
    /// The error is the sockets of a message that is too long.
    pub(crate) fn of(message: &Message, sockets: Vec<SocketName>) -> Result<Self, Vec<SocketName>> {
        let header = vec![MESSAGE_TAG, 0, 0, 0, 0];
        match postcard::to_extend(message, header) {
            Ok(mut bytes) if bytes.len() <= MAX_FRAME_BYTES => {
                let length = bytes.len() as u32 - 1;
                bytes[1..Self::HEADER_BYTES].copy_from_slice(&length.to_be_bytes());
                Ok(Self { bytes, sockets })
            }
            _ => Err(sockets),
        }
    }

    pub(crate) fn refusal(error: &ErrorResponse) -> Self {
        let mut bytes = Vec::new();
        error.encode_fatal(&mut bytes);
        Self { bytes, sockets: Vec::new() }
    }

    pub(super) fn body(&self, tag: u8) -> Option<&[u8]> {
        let (header, body) = self.bytes.split_first_chunk()?;
        (header[0] == tag && Self::length(*header) == Some(self.bytes.len())).then_some(body)
    }

    pub(crate) fn message(&self) -> Option<Message> {
        let (message, rest) = postcard::take_from_bytes(self.body(MESSAGE_TAG)?).ok()?;
        rest.is_empty().then_some(message)
    }
}
