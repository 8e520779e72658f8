//! The server's side of the relay.

use super::ledger::Fate;
use super::{MAX_COLLECTED_BYTES, Pipe, Relay, ServerSettings, Sink};
use crate::config::PoolMode;
use crate::mutant::planted;
use crate::wire::{HEADER_BYTES, Header, WireError};

/// Why the relay consumed no more of a server's input.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ReplyStop {
    NeedsInput,
    /// The checkout is over. What follows is not for this client.
    Released,
    /// A statement left a transaction open in statement mode. Its ReadyForQuery was held back.
    ForbiddenTransaction,
}

impl Relay {
    /// Relays replies to the client.
    #[inline]
    pub(crate) fn send_replies(
        &mut self,
        to_client: &mut Pipe<'_, impl Sink>,
        server: &mut ServerSettings,
    ) -> Result<ReplyStop, WireError> {
        let mut input = to_client.advance(&mut self.replies);
        while let Some(header) = Header::parse(input)? {
            let fate = match header.tag {
                b'N' => Fate::Forward,
                b'A' if self.listening || self.mode == PoolMode::Session => Fate::Forward,
                b'A' if planted!(LeakNotifications) => Fate::Forward,
                // An earlier client listened where we could not see it, such as in a function.
                b'A' => {
                    self.ledger.taint();
                    Fate::Drop
                }
                b'Z' | b'S' | b'C' => {
                    let length = header.at_most(MAX_COLLECTED_BYTES)?.body_len as usize;
                    let Some(body) = input[HEADER_BYTES..].get(..length) else { break };
                    self.inspect(header.tag, body, server)?
                }
                tag => self.ledger.reply(tag)?,
            };
            let is_ready = header.tag == b'Z';
            if is_ready && self.mode == PoolMode::Statement && self.ledger.in_transaction() {
                to_client.take(&mut self.replies, header, Fate::Drop);
                return Ok(ReplyStop::ForbiddenTransaction);
            }
            self.ends_in_error = header.tag == b'E';
            input = to_client.take(&mut self.replies, header, fate);
            if is_ready && !self.ledger.in_transaction() && planted!(ReleaseAtFirstReady) {
                self.ledger = Default::default();
            }
            if is_ready && self.can_release() {
                break;
            }
        }
        Ok(if self.can_release() { ReplyStop::Released } else { ReplyStop::NeedsInput })
    }

    #[inline]
    fn inspect(&mut self, tag: u8, body: &[u8], server: &mut ServerSettings) -> Result<Fate, WireError> {
        match (tag, body) {
            (b'Z', &[status]) => self.ledger.ready(status),
            (b'Z', _) => Err(WireError::Format),
            (b'S', _) => {
                server.report(body)?;
                self.settings = server.applied().clone();
                Ok(Fate::Forward)
            }
            (_, command) => {
                match command {
                    b"SET\0" | b"RESET\0" | b"DISCARD ALL\0" => server.doubt_unreported(),
                    b"LISTEN\0" => self.listening = true,
                    _ => {}
                }
                self.ledger.reply(tag)
            }
        }
    }
}
