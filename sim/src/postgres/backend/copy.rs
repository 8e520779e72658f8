//! COPY FROM STDIN, during which the backend reads messages by other rules than in its main loop.

use super::MAX_SMALL_MESSAGE_BYTES;
use super::execute::cancelled;
use super::transaction::Transaction;
use crate::postgres::error::{Error, Result};
use crate::postgres::session::{Context, Step};
use crate::wire::{MAX_MESSAGE_BYTES, Splitter};

#[derive(Default)]
pub(super) struct CopyIn {
    /// CopyData boundaries are not row boundaries.
    partial_row: Vec<u8>,
    rows: u32,
}

pub(super) enum Read {
    More(Step),
    Done(u32),
    /// An error in the middle of a message, after which the connection cannot go on.
    OutOfStep(Error),
}

/// Sends CopyInResponse or CopyOutResponse, for one column of text.
pub(super) fn announce(kind: u8, context: &mut Context<'_>) {
    context.outbox.message(kind, |body| body.u8(0).u16(1).u16(0));
}

impl CopyIn {
    pub(super) fn start(
        into_view: bool,
        transaction: &Transaction,
        context: &mut Context<'_>,
    ) -> Result<Self> {
        transaction.check_writable()?;
        announce(b'G', context);
        context.outbox.flush();
        if into_view {
            return Err(Error::new("42809", "cannot copy to view \"writes_view\""));
        }
        Ok(Self::default())
    }

    /// A backend that waits for data notices a cancel only when some arrives.
    pub(super) fn read(
        &mut self,
        inbox: &mut Splitter,
        is_cancelled: bool,
        transaction: &mut Transaction,
        context: &Context<'_>,
    ) -> Result<Read> {
        let limit = match inbox.pending().first() {
            Some(b'd') => MAX_MESSAGE_BYTES,
            Some(b'c' | b'f' | b'H' | b'S') | None => MAX_SMALL_MESSAGE_BYTES,
            Some(kind) => {
                let text = format!("unexpected message type 0x{kind:02X} during COPY from stdin");
                return Ok(Read::OutOfStep(Error::protocol(text)));
            }
        };
        let message = match inbox.next_message_within(limit) {
            Ok(Some(message)) => message,
            Ok(None) if !context.input_ended => return Ok(Read::More(Step::AwaitInput)),
            Ok(None) | Err(_) => {
                let text = "unexpected EOF on client connection with an open transaction";
                return Ok(Read::OutOfStep(Error::new("08006", text)));
            }
        };
        match message.kind {
            b'H' | b'S' => {}
            b'f' => return Err(Error::new("57014", "COPY from stdin failed")),
            _ if is_cancelled => return Err(cancelled()),
            b'd' => {
                for piece in message.body.split_inclusive(|byte| *byte == b'\n') {
                    self.partial_row.extend_from_slice(piece);
                    if self.partial_row.pop_if(|byte| *byte == b'\n').is_some() {
                        self.write_row(transaction)?;
                    }
                }
            }
            _ => {
                if !self.partial_row.is_empty() {
                    self.write_row(transaction)?;
                }
                return Ok(Read::Done(self.rows));
            }
        }
        Ok(Read::More(Step::Continue))
    }

    fn write_row(&mut self, transaction: &mut Transaction) -> Result<()> {
        transaction.write(&String::from_utf8_lossy(&self.partial_row))?;
        self.partial_row.clear();
        self.rows += 1;
        Ok(())
    }
}
