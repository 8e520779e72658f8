//! One open socket: reading it, and keeping what it will not take yet.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::ReadBuf;

use crate::platform::Transport;

pub(crate) struct Socket<S> {
    pub(crate) stream: S,
    /// It has no capacity while it is empty.
    pub(crate) unwritten: Vec<u8>,
    reading: Reading,
    writing: Writing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Reading {
    On,
    Paused,
    /// The peer has gone, so what is left is finite and is read whether or not it is wanted.
    ToTheEnd,
    Over,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Writing {
    On,
    Finishing,
    Over,
    Failed,
}

pub(crate) enum Read {
    Bytes(usize),
    Eof,
    Failed,
}

impl Read {
    #[inline]
    pub(crate) fn length(&self) -> usize {
        if let Self::Bytes(length) = self { *length } else { 0 }
    }
}

impl<S: Transport> Socket<S> {
    pub(crate) fn new(stream: S, unwritten: Vec<u8>) -> Self {
        Self { stream, unwritten, reading: Reading::On, writing: Writing::On }
    }

    pub(crate) fn set_paused(&mut self, paused: bool) {
        if matches!(self.reading, Reading::On | Reading::Paused) {
            self.reading = if paused { Reading::Paused } else { Reading::On };
        }
    }

    pub(crate) fn read_to_the_end(&mut self) {
        if self.reading != Reading::Over {
            self.reading = Reading::ToTheEnd;
        }
    }

    /// A failed write shows here, behind all that the peer had sent: that may say why it left.
    #[inline]
    pub(crate) fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<Read> {
        match self.reading {
            Reading::Over if self.has_failed() => return Poll::Ready(Read::Failed),
            Reading::Over | Reading::Paused => return Poll::Pending,
            Reading::On | Reading::ToTheEnd => {}
        }
        let mut buffer = ReadBuf::new(buffer);
        Pin::new(&mut self.stream).poll_read(cx, &mut buffer).map(|result| {
            match (result, buffer.filled().len()) {
                (Ok(()), 0) if self.writing != Writing::Failed => {
                    self.reading = Reading::Over;
                    Read::Eof
                }
                (Ok(()), 0) | (Err(_), _) => Read::Failed,
                (Ok(()), length) => Read::Bytes(length),
            }
        })
    }

    #[inline]
    pub(crate) fn write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) {
        let written = match self.writing {
            Writing::On if self.unwritten.is_empty() => self.write_some(cx, bytes),
            Writing::On => 0,
            Writing::Finishing | Writing::Over | Writing::Failed => return,
        };
        self.unwritten.extend_from_slice(&bytes[written..]);
    }

    /// Writes until the socket has registered for a wake-up. After a failure everything counts as written.
    #[inline]
    fn write_some(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> usize {
        let mut written = 0;
        while written < bytes.len() {
            match Pin::new(&mut self.stream).poll_write(cx, &bytes[written..]) {
                Poll::Pending => break,
                Poll::Ready(Ok(length @ 1..)) => written += length,
                Poll::Ready(_) => {
                    self.writing = Writing::Failed;
                    self.read_to_the_end();
                    cx.waker().wake_by_ref();
                    return bytes.len();
                }
            }
        }
        written
    }

    pub(crate) fn finish(&mut self, cx: &mut Context<'_>) {
        if self.writing == Writing::On {
            self.writing = Writing::Finishing;
            self.shut_down_if_due(cx);
        }
    }

    /// Returns true if this emptied the backlog.
    #[inline]
    pub(crate) fn flush(&mut self, cx: &mut Context<'_>) -> bool {
        let was_blocked = self.is_blocked();
        if was_blocked {
            let mut unwritten = std::mem::take(&mut self.unwritten);
            let written = self.write_some(cx, &unwritten);
            if written < unwritten.len() {
                unwritten.drain(..written);
                self.unwritten = unwritten;
            }
        }
        self.shut_down_if_due(cx);
        was_blocked && !self.is_blocked()
    }

    #[inline]
    fn shut_down_if_due(&mut self, cx: &mut Context<'_>) {
        // If it fails the peer is gone, and reading will tell.
        if self.writing == Writing::Finishing
            && !self.is_blocked()
            && Pin::new(&mut self.stream).poll_shutdown(cx).is_ready()
        {
            self.writing = Writing::Over;
        }
    }

    #[inline]
    pub(crate) fn is_blocked(&self) -> bool {
        !self.unwritten.is_empty()
    }

    #[inline]
    pub(crate) fn needs_flush(&self) -> bool {
        self.is_blocked() || self.writing == Writing::Finishing
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.writing == Writing::Failed
    }
}
