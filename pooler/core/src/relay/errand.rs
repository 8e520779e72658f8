//! Reading a server that serves no client: while it runs a statement of our own, or none.

use super::{MAX_COLLECTED_BYTES, ServerSession, ServerSettings};
use crate::wire::{ErrorResponse, Message, WireError};

/// One Query or batch of our own.
#[derive(Default)]
pub(crate) struct Errand {
    error: Option<ErrorResponse>,
    completed: usize,
    rows: usize,
    last_row: Vec<u8>,
    /// For a probe: all rows, and the notifications that came meanwhile.
    kept: Option<Box<Kept>>,
}

#[derive(Default)]
struct Kept {
    rows: Vec<Vec<u8>>,
    row_bytes: usize,
    notifications: Vec<Vec<u8>>,
}

type Outcome = Result<(), ErrorResponse>;

impl Errand {
    pub(crate) fn keeping_all() -> Self {
        Self { kept: Some(Box::default()), ..Self::default() }
    }

    /// `None` if they were too long to keep.
    pub(crate) fn kept_rows(&self) -> Option<&[Vec<u8>]> {
        self.kept
            .as_ref()
            .filter(|kept| kept.row_bytes <= MAX_COLLECTED_BYTES as usize)
            .map(|kept| &*kept.rows)
    }

    /// Whole messages.
    pub(crate) fn take_notifications(&mut self) -> Vec<Vec<u8>> {
        self.kept.as_mut().map(|kept| std::mem::take(&mut kept.notifications)).unwrap_or_default()
    }

    /// Returns how much was consumed and, at ReadyForQuery, how it went. To end inside a transaction or to
    /// start a COPY is a `WireError`: the server is of no use then.
    pub(crate) fn read(
        &mut self,
        input: &[u8],
        server: &mut ServerSession,
    ) -> Result<(usize, Option<Outcome>), WireError> {
        let mut consumed = 0;
        while let Some(message) = Message::parse(&input[consumed..], MAX_COLLECTED_BYTES)? {
            consumed += message.wire_len();
            match (message.tag, message.body) {
                (b'Z', b"I") => return Ok((consumed, Some(self.error.clone().map_or(Ok(()), Err)))),
                (b'D', body) if self.kept.is_some() => {
                    let kept = self.kept.get_or_insert_default();
                    kept.row_bytes += body.len();
                    kept.rows.extend((kept.row_bytes <= MAX_COLLECTED_BYTES as usize).then(|| body.to_vec()));
                }
                (b'A', _) => self.kept.iter_mut().for_each(|kept| {
                    kept.notifications.push(input[consumed - message.wire_len()..consumed].to_vec())
                }),
                (b'D', body) => {
                    self.rows += 1;
                    body.clone_into(&mut self.last_row);
                }
                (b'E', body) => self.error = Some(ErrorResponse::parse(body)),
                (b'S', body) => _ = server.settings.report(body)?,
                (b'C', body) => {
                    self.completed += 1;
                    server.completed(body.strip_suffix(&[0]).unwrap_or(body), false);
                }
                (b'1' | b'2' | b'3' | b'T' | b'I' | b'N', _) => {}
                (tag, _) => return Err(WireError::Unexpected(tag)),
            }
        }
        Ok((consumed, None))
    }

    /// How many there were, and the body of the last.
    pub(crate) fn rows(&self) -> (usize, &[u8]) {
        (self.rows, &self.last_row)
    }

    pub(crate) fn completed_statements(&self) -> usize {
        self.completed
    }

    /// The last thing that the server complained of.
    pub(crate) fn error(&self) -> Option<&ErrorResponse> {
        self.error.as_ref()
    }
}

impl ServerSettings {
    /// Reads an idle server. Returns how much was consumed, or why the server must go.
    pub(crate) fn read_idle(&mut self, input: &[u8]) -> Result<usize, String> {
        let mut consumed = 0;
        let text = |error: WireError| error.to_string();
        while let Some(message) = Message::parse(&input[consumed..], MAX_COLLECTED_BYTES).map_err(text)? {
            consumed += message.wire_len();
            match message.tag {
                b'N' => {}
                b'A' => return Err("it is still listening for a client that has left".into()),
                b'S' => _ = self.report(message.body).map_err(text)?,
                b'E' => return Err(ErrorResponse::parse(message.body).to_string()),
                tag => return Err(text(WireError::Unexpected(tag))),
            }
        }
        Ok(consumed)
    }
}
