//! The new process's side of a link, until it is in charge.

use std::fmt;
use std::time::Duration;

use super::message::{VERSION_TAG, VERSIONS_READ};
use super::{Frame, Message, Offer, Request, SocketName, records};
use crate::config::Config;
use crate::wire::{ErrorResponse, sqlstate};

const MAX_LISTENERS: usize = 4096;

pub struct Claim {
    pid: u32,
    fleet_id: Option<u16>,
    stage: Stage,
}

enum Stage {
    Asking,
    Listing(Vec<(String, SocketName)>),
    Offered,
}

#[derive(Debug)]
pub enum ClaimStep {
    More,
    /// Do all that can fail, and then send [`Claim::ready`]. The old process is untouched until it has that.
    Offered(Offer),
    /// For [`crate::Node::take_over`].
    Granted(Box<Estate>),
}

/// All that the old process held when it gave up its charge.
pub struct Estate(pub(crate) records::Estate);

impl fmt::Debug for Estate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<estate>")
    }
}

impl Claim {
    pub fn new(config: &Config, pid: u32) -> Self {
        Self { pid, fleet_id: config.is_fleet().then_some(config.peer_id), stage: Stage::Asking }
    }

    /// The first bytes for the old process's Unix socket.
    pub fn request(&self) -> Vec<u8> {
        Request { versions: VERSIONS_READ, pid: self.pid }.encode()
    }

    pub fn ready(&self) -> Frame {
        Frame::of(&Message::Ready, Vec::new()).expect("it is short")
    }

    /// After an error the process must end without accepting anything.
    pub fn hear(&mut self, frame: Frame) -> Result<ClaimStep, String> {
        if let Some(body) = frame.body(b'E') {
            return Err(refusal(&ErrorResponse::parse(body)));
        }
        match (&mut self.stage, frame.message(), &frame.sockets[..]) {
            (Stage::Asking, ..) => match frame.body(VERSION_TAG) {
                Some(&[high, low]) if VERSIONS_READ.contains(&u16::from_be_bytes([high, low])) => {
                    self.stage = Stage::Listing(Vec::new());
                    Ok(ClaimStep::More)
                }
                _ => Err("the running process answered with no hand-over version that this one reads".into()),
            },
            (Stage::Listing(listeners), Some(Message::Listener(label)), &[socket])
                if listeners.len() < MAX_LISTENERS =>
            {
                listeners.push((label, socket));
                Ok(ClaimStep::More)
            }
            (Stage::Listing(_), Some(Message::Listener(_)), []) => {
                Err("a listener was lost on its way: this process may be out of file descriptors".into())
            }
            (Stage::Listing(_), Some(Message::Offer { fleet_id, .. }), []) if fleet_id != self.fleet_id => {
                Err("limit_scope, and the peer_id of a fleet's node, can change only with a restart".into())
            }
            (Stage::Listing(listeners), Some(Message::Offer { pid, clock_origin, .. }), []) => {
                let (listeners, clock_origin) =
                    (std::mem::take(listeners), Duration::from_nanos(clock_origin));
                self.stage = Stage::Offered;
                Ok(ClaimStep::Offered(Offer { pid, clock_origin, listeners }))
            }
            (Stage::Offered, Some(Message::Estate(estate)), []) => {
                Ok(ClaimStep::Granted(Box::new(Estate(*estate))))
            }
            _ => Err("the running process sent something that cannot be read".into()),
        }
    }
}

fn refusal(error: &ErrorResponse) -> String {
    let reason = error.field(b'M').escape_ascii();
    match error.has_code(sqlstate::FEATURE_NOT_SUPPORTED) || error.has_code(sqlstate::PROTOCOL_VIOLATION) {
        true => format!("the running process is no pgshoal that can be taken over from ({reason})"),
        false => format!("the running process refuses: {reason}"),
    }
}
