//! One direction of a relay: which of the bytes just read go on, and what is put between them.

use std::ops::Range;

use super::ledger::Fate;
use crate::wire::{HEADER_BYTES, Header};

/// Where a [`Pipe`] puts its results, in order.
pub(crate) trait Sink {
    /// A run of the input goes on unchanged.
    fn forward(&mut self, range: Range<usize>);
    fn inject(&mut self, encode: impl FnOnce(&mut Vec<u8>));
}

/// The part of the current message that has not been read yet. Bodies are never collected.
#[derive(Debug, Default)]
pub(super) struct Stream {
    remaining: usize,
    fate: Fate,
}

impl Stream {
    /// The receiver has part of a message.
    #[inline]
    pub(super) fn is_half_sent(&self) -> bool {
        self.remaining > 0 && self.fate == Fate::Forward
    }

    #[inline]
    pub(super) fn is_between_messages(&self) -> bool {
        self.remaining == 0
    }

    /// The tags of the messages that begin in `input`, as far as it makes sense.
    pub(super) fn tags<'a>(&self, input: &'a [u8]) -> impl Iterator<Item = u8> + 'a {
        let mut position = self.remaining;
        std::iter::from_fn(move || {
            let header = Header::parse(input.get(position..)?).ok()??;
            position += HEADER_BYTES + header.body_len as usize;
            Some(header.tag)
        })
    }
}

pub(crate) struct Pipe<'a, S> {
    input: &'a [u8],
    position: usize,
    /// Everything from here to `position` is to be forwarded, and the sink has not heard of it yet.
    run_start: usize,
    sink: S,
}

impl<'a, S: Sink> Pipe<'a, S> {
    pub(crate) fn new(input: &'a [u8], sink: S) -> Self {
        Self { input, position: 0, run_start: 0, sink }
    }

    /// Passes on what there is of the current message, and returns the input that follows it.
    #[inline]
    pub(super) fn advance(&mut self, stream: &mut Stream) -> &'a [u8] {
        let taken = stream.remaining.min(self.input.len() - self.position);
        stream.remaining -= taken;
        if stream.fate == Fate::Drop && taken > 0 {
            self.flush();
            self.run_start += taken;
        }
        self.position += taken;
        self.rest()
    }

    /// Decides the fate of the message at the current position.
    #[inline]
    pub(super) fn take(&mut self, stream: &mut Stream, header: Header, fate: Fate) -> &'a [u8] {
        *stream = Stream { remaining: HEADER_BYTES + header.body_len as usize, fate };
        self.advance(stream)
    }

    /// Forwards the whole messages that come next, as long as they have this tag and are no longer than this.
    #[inline]
    pub(super) fn forward_all(&mut self, tag: u8, max_message_bytes: u32) -> &'a [u8] {
        let mut rest = self.rest();
        while let Ok(Some(header)) = Header::parse(rest)
            && let length = HEADER_BYTES + header.body_len as usize
            && header.tag == tag
            && length <= rest.len().min(max_message_bytes as usize)
        {
            rest = &rest[length..];
        }
        self.position = self.input.len() - rest.len();
        rest
    }

    /// Forwards the message at the current position with `new` in place of a range of its body.
    #[inline]
    pub(super) fn take_spliced(
        &mut self,
        stream: &mut Stream,
        header: Header,
        old: Range<usize>,
        new: &[u8],
    ) -> &'a [u8] {
        let body = &self.rest()[HEADER_BYTES..];
        let length = 4 + header.body_len as usize - old.len() + new.len();
        self.inject(|out| {
            out.push(header.tag);
            out.extend_from_slice(&(length as u32).to_be_bytes());
            out.extend_from_slice(&body[..old.start]);
            out.extend_from_slice(new);
        });
        self.position += HEADER_BYTES + old.end;
        self.run_start = self.position;
        *stream = Stream { remaining: header.body_len as usize - old.end, fate: Fate::Forward };
        self.advance(stream)
    }

    #[inline]
    pub(super) fn rest(&self) -> &'a [u8] {
        &self.input[self.position..]
    }

    #[inline]
    pub(super) fn inject(&mut self, encode: impl FnOnce(&mut Vec<u8>)) {
        self.flush();
        self.sink.inject(encode);
    }

    #[inline]
    fn flush(&mut self) {
        if self.run_start < self.position {
            self.sink.forward(self.run_start..self.position);
        }
        self.run_start = self.position;
    }

    /// Returns how much of the input was consumed. The rest must be presented again.
    #[inline]
    pub(crate) fn finish(mut self) -> usize {
        self.flush();
        self.position
    }
}
