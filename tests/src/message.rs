//! What a server sends.

use std::fmt;

const BODY_BYTES_SHOWN: usize = 200;

#[derive(Clone, PartialEq, Eq)]
pub struct Message {
    pub tag: u8,
    pub body: Vec<u8>,
}

/// The main fields of an ErrorResponse or NoticeResponse.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: String,
    pub code: String,
    pub message: String,
}

impl Message {
    /// `None` unless this is an ErrorResponse.
    pub fn error(&self) -> Option<Diagnostic> {
        (self.tag == b'E').then(|| self.diagnostic())
    }

    pub fn diagnostic(&self) -> Diagnostic {
        Diagnostic { severity: self.field('S'), code: self.field('C'), message: self.field('M') }
    }

    /// A field of an ErrorResponse or NoticeResponse, empty if it is missing.
    pub fn field(&self, kind: char) -> String {
        self.strings().iter().find_map(|field| field.strip_prefix(kind)).unwrap_or_default().to_owned()
    }

    /// The body as zero-terminated strings, as in ParameterStatus and CommandComplete.
    pub fn strings(&self) -> Vec<String> {
        let body = self.body.strip_suffix(&[0]).unwrap_or(&self.body);
        body.split(|&byte| byte == 0).map(|text| String::from_utf8_lossy(text).into_owned()).collect()
    }

    /// The columns of a DataRow, with NULL as `NULL`.
    pub fn columns(&self) -> Vec<String> {
        let mut rest = &self.body[2..];
        let mut columns = Vec::new();
        while let Some((length, after)) = rest.split_first_chunk() {
            let (value, after) = match usize::try_from(i32::from_be_bytes(*length)) {
                Ok(length) => after.split_at(length),
                Err(_) => (&b"NULL"[..], after),
            };
            columns.push(String::from_utf8_lossy(value).into_owned());
            rest = after;
        }
        columns
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown =
            if f.alternate() { &self.body } else { &self.body[..self.body.len().min(BODY_BYTES_SHOWN)] };
        write!(f, "{}({})", self.tag.escape_ascii(), shown.escape_ascii().to_string().replace("\\x00", "·"))
    }
}

/// A run of messages, usually up to a ReadyForQuery.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reply(pub Vec<Message>);

impl Reply {
    /// The type bytes in order, such as `TDCZ`.
    pub fn tags(&self) -> String {
        self.0.iter().map(|message| char::from(message.tag)).collect()
    }

    pub fn tagged(&self, tag: u8) -> impl Iterator<Item = &Message> {
        self.0.iter().filter(move |message| message.tag == tag)
    }

    pub fn rows(&self) -> Vec<Vec<String>> {
        self.tagged(b'D').map(Message::columns).collect()
    }

    /// The only column of the only row.
    #[track_caller]
    pub fn value(&self) -> String {
        match self.rows().concat().as_slice() {
            [value] if self.error().is_none() => value.clone(),
            _ => panic!("expected one value: {self:?}"),
        }
    }

    /// The first ErrorResponse.
    pub fn error(&self) -> Option<Diagnostic> {
        self.0.iter().find_map(Message::error)
    }

    /// The SQLSTATE of the first ErrorResponse, which must be there.
    #[track_caller]
    pub fn error_code(&self) -> String {
        let Some(error) = self.error() else { panic!("expected an error: {self:?}") };
        error.code
    }

    /// The transaction status of the last ReadyForQuery: `I`, `T` or `E`.
    pub fn status(&self) -> Option<char> {
        self.tagged(b'Z').last().map(|message| char::from(message.body[0]))
    }
}
