//! A backend's send buffer.

use super::error::Error;
use crate::wire::{self, WriteBody};

/// PostgreSQL sends its buffer when it overflows, even in the middle of a message.
pub(super) const BUFFER_BYTES: usize = 8192;

#[derive(Default)]
pub(super) struct Outbox {
    bytes: Vec<u8>,
    /// How much of `bytes` has been flushed, and so must be sent before the backend goes on.
    due: usize,
}

impl Outbox {
    pub(super) fn message(&mut self, kind: u8, write: impl WriteBody) {
        wire::message(&mut self.bytes, kind, write);
        while self.bytes.len() - self.due > BUFFER_BYTES {
            self.due += BUFFER_BYTES;
        }
    }

    pub(super) fn empty(&mut self, kind: u8) {
        self.message(kind, |body| body);
    }

    pub(super) fn refuse_encryption(&mut self) {
        self.bytes.push(b'N');
        self.flush();
    }

    pub(super) fn notice(&mut self, severity: &str, notice: &Error) {
        self.report(b'N', severity, notice);
    }

    pub(super) fn error(&mut self, error: &Error) {
        self.report(b'E', "ERROR", error);
    }

    pub(super) fn fatal(&mut self, error: &Error) {
        self.report(b'E', "FATAL", error);
    }

    fn report(&mut self, kind: u8, severity: &str, error: &Error) {
        let fields = [(b'S', severity), (b'V', severity), (b'C', error.sqlstate), (b'M', &error.text)];
        self.message(kind, |body| {
            let fields = fields.into_iter().chain(error.routine.map(|routine| (b'R', routine)));
            fields.fold(body, |body, (code, text)| body.u8(code).string(text)).u8(0)
        });
        self.flush();
    }

    pub(super) fn flush(&mut self) {
        self.due = self.bytes.len();
    }

    pub(super) fn has_due(&self) -> bool {
        self.due > 0
    }

    pub(super) fn take_due(&mut self) -> Vec<u8> {
        let due = self.bytes[..self.due].to_vec();
        self.bytes.drain(..std::mem::take(&mut self.due));
        due
    }
}
