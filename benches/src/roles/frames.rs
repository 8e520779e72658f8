//! Finds the ends of messages in a stream, and keeps none of their bodies.

#[derive(Default)]
pub(super) struct Frames {
    header: [u8; 5],
    header_bytes: usize,
    body_left: usize,
}

impl Frames {
    /// Calls `on_end` with the tag of each message that `bytes` complete.
    pub(super) fn feed(&mut self, mut bytes: &[u8], mut on_end: impl FnMut(u8)) {
        while let Some((&first, rest)) = bytes.split_first() {
            if self.header_bytes < self.header.len() {
                self.header[self.header_bytes] = first;
                (self.header_bytes, bytes) = (self.header_bytes + 1, rest);
                if self.header_bytes < self.header.len() {
                    continue;
                }
                let [_, length @ ..] = self.header;
                self.body_left = u32::from_be_bytes(length) as usize - length.len();
            }
            let skipped = self.body_left.min(bytes.len());
            (self.body_left, bytes) = (self.body_left - skipped, &bytes[skipped..]);
            if self.body_left == 0 {
                self.header_bytes = 0;
                on_end(self.header[0]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use pgshoal_tests::request::{query, sync};

    use super::*;

    #[test]
    fn ends_are_found_however_the_stream_is_cut() {
        let stream = [query("SELECT 1"), sync(), query(""), sync()].concat();
        for size in 1..=stream.len() {
            let (mut frames, mut tags) = (Frames::default(), Vec::new());
            stream.chunks(size).for_each(|chunk| frames.feed(chunk, |tag| tags.push(tag)));
            assert_eq!(tags, b"QSQS", "in pieces of {size}");
        }
    }
}
