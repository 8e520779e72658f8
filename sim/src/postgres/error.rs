use std::borrow::Cow;

use crate::wire::Reader;

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

/// The content of an ErrorResponse or NoticeResponse, without its severity.
#[derive(Debug)]
pub(super) struct Error {
    pub(super) sqlstate: &'static str,
    pub(super) text: Cow<'static, str>,
    /// Only where drivers or poolers go by it.
    pub(super) routine: Option<&'static str>,
}

impl Error {
    pub(super) fn new(sqlstate: &'static str, text: impl Into<Cow<'static, str>>) -> Self {
        Self { sqlstate, text: text.into(), routine: None }
    }

    pub(super) fn raised_in(self, routine: &'static str) -> Self {
        Self { routine: Some(routine), ..self }
    }

    pub(super) fn protocol(text: impl Into<Cow<'static, str>>) -> Self {
        Self::new("08P01", text)
    }
}

/// Reads a body that `read` must use up exactly.
pub(super) fn decode<'a, T>(body: &'a [u8], read: impl FnOnce(&mut Reader<'a>) -> Option<T>) -> Result<T> {
    let mut reader = Reader(body);
    read(&mut reader).filter(|_| reader.0.is_empty()).ok_or_else(|| Error::protocol("invalid message format"))
}
