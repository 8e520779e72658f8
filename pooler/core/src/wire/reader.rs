use super::WireError;

/// A bounds-checked cursor over a message body.
#[derive(Debug, Clone)]
pub(crate) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn new(body: &'a [u8]) -> Self {
        Self(body)
    }

    pub(crate) fn bytes(&mut self, count: usize) -> Result<&'a [u8], WireError> {
        self.0.split_off(..count).ok_or(WireError::Format)
    }

    pub(crate) fn u8(&mut self) -> Result<u8, WireError> {
        Ok(self.bytes(1)?[0])
    }

    pub(crate) fn u32(&mut self) -> Result<u32, WireError> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(WireError::Format)?;
        self.0 = rest;
        Ok(u32::from_be_bytes(*bytes))
    }

    /// A NUL-terminated string, without its terminator. It need not be UTF-8.
    pub(crate) fn c_string(&mut self) -> Result<&'a [u8], WireError> {
        let length = self.0.iter().position(|&byte| byte == 0).ok_or(WireError::Format)?;
        Ok(&self.bytes(length + 1)?[..length])
    }

    pub(crate) fn rest(self) -> &'a [u8] {
        self.0
    }

    /// Refuses bytes that are left over.
    pub(crate) fn finish(self) -> Result<(), WireError> {
        if self.0.is_empty() { Ok(()) } else { Err(WireError::Format) }
    }
}
