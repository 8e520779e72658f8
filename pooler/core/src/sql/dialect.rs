//! The two settings that change how SQL is split into tokens.

/// The longest identifier, in bytes.
pub(super) const MAX_NAME: usize = 63;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Dialect {
    encoding: Encoding,
    /// Whether a backslash escapes in a string without the E.
    pub(super) has_plain_escapes: bool,
    /// Nobody wants the hints of the text, so none is looked for.
    pub(crate) skips_hints: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Encoding {
    #[default]
    Utf8,
    /// Any other in which a byte below 128 is always ASCII.
    AsciiSafe,
    /// A byte above 127 takes the next one with it. GB18030's four-byte characters read as two pairs.
    Pairs,
    /// The same, except for half-width katakana.
    ShiftJis,
    ShiftJis2004,
}

impl Dialect {
    /// Takes the values as the server reports them.
    pub(crate) fn new(client_encoding: &[u8], standard_conforming_strings: &[u8]) -> Self {
        let encoding = match client_encoding {
            b"UTF8" | b"UNICODE" => Encoding::Utf8,
            b"SJIS" => Encoding::ShiftJis,
            b"SHIFT_JIS_2004" => Encoding::ShiftJis2004,
            b"BIG5" | b"GBK" | b"UHC" | b"GB18030" | b"JOHAB" => Encoding::Pairs,
            _ => Encoding::AsciiSafe,
        };
        Self { encoding, has_plain_escapes: standard_conforming_strings == b"off", skips_hints: false }
    }

    pub(super) fn has_pairs(self) -> bool {
        matches!(self.encoding, Encoding::Pairs | Encoding::ShiftJis | Encoding::ShiftJis2004)
    }

    /// Whether a character that begins with this byte goes on with one that may look like ASCII.
    pub(super) fn begins_pair(self, byte: u8) -> bool {
        match self.encoding {
            Encoding::Utf8 | Encoding::AsciiSafe => false,
            Encoding::Pairs => !byte.is_ascii(),
            Encoding::ShiftJis | Encoding::ShiftJis2004 => matches!(byte, 0x80..=0xa0 | 0xe0..),
        }
    }

    /// The byte that a pair stands for: any above 127, except for one that a UTF8 server makes a backslash.
    pub(super) fn pair_as_byte(self, pair: [u8; 2]) -> u8 {
        if self.encoding == Encoding::ShiftJis2004 && pair == [0x81, 0x5f] { b'\\' } else { 0x80 }
    }

    /// Puts the ASCII letters in lower case.
    pub(super) fn fold(self, name: &mut [u8]) {
        let mut at = 0;
        while let Some(byte) = name.get_mut(at) {
            byte.make_ascii_lowercase();
            at += 1 + usize::from(self.begins_pair(*byte));
        }
    }

    /// Cuts an identifier to its greatest length, between characters. PostgreSQL counts in the server's
    /// encoding, so a long name that is not ASCII comes out the same only if the client's is that too.
    pub(super) fn clip(self, name: &[u8]) -> &[u8] {
        if name.len() <= MAX_NAME {
            return name;
        }
        let mut end = 0;
        loop {
            let width = match self.encoding {
                Encoding::Utf8 => name[end].leading_ones().clamp(1, 4) as usize,
                _ => 1 + usize::from(self.begins_pair(name[end])),
            };
            if end + width > MAX_NAME {
                return &name[..end];
            }
            end += width;
        }
    }
}
