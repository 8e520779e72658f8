//! The PostgreSQL wire protocol as simulated clients and the model server speak it.
//!
//! It shares nothing with the pooler's own codec, so that one mistake cannot hide on both sides.
//! Every encoder appends one message to `out`. Values travel in text format.

use md5::{Digest, Md5};

pub const PROTOCOL_3_0: u32 = 3 << 16;
pub const PROTOCOL_3_2: u32 = PROTOCOL_3_0 + 2;
pub const CANCEL_CODE: u32 = 80_877_102;
pub const SSL_CODE: u32 = 80_877_103;
pub const GSS_CODE: u32 = 80_877_104;

/// What a Describe or Close refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Target {
    Statement = b'S',
    Portal = b'P',
}

pub fn startup(out: &mut Vec<u8>, version: u32, parameters: &[(&str, &str)]) {
    packet(out, |body| {
        body.u32(version);
        for (name, value) in parameters {
            body.string(name).string(value);
        }
        body.u8(0)
    });
}

pub fn ssl_request(out: &mut Vec<u8>) {
    packet(out, |body| body.u32(SSL_CODE));
}

/// `key` is the body of BackendKeyData: the process id, then the secret.
pub fn cancel(out: &mut Vec<u8>, key: &[u8]) {
    packet(out, |body| body.u32(CANCEL_CODE).bytes(key));
}

pub fn password(out: &mut Vec<u8>, password: &str) {
    message(out, b'p', |body| body.string(password));
}

/// As in `pg_authid`.
pub(crate) fn md5_secret(user: &str, password: &str) -> String {
    md5_text(password, user.as_bytes())
}

/// The [`password`] that answers AuthenticationMD5Password.
pub fn md5_answer(user: &str, password: &str, salt: &[u8]) -> String {
    md5_text(&md5_secret(user, password)["md5".len()..], salt)
}

fn md5_text(text: &str, salt: &[u8]) -> String {
    let digest = Md5::new().chain_update(text).chain_update(salt).finalize();
    format!("md5{:032x}", u128::from_be_bytes(digest.into()))
}

pub fn query(out: &mut Vec<u8>, sql: &str) {
    message(out, b'Q', |body| body.string(sql));
}

pub fn parse(out: &mut Vec<u8>, statement: &str, sql: &str) {
    parse_typed(out, statement, sql, &[]);
}

/// A type of 0 is left to the server.
pub fn parse_typed(out: &mut Vec<u8>, statement: &str, sql: &str, types: &[u32]) {
    message(out, b'P', |body| {
        types
            .iter()
            .fold(body.string(statement).string(sql).u16(types.len() as u16), |body, oid| body.u32(*oid))
    });
}

pub fn bind(out: &mut Vec<u8>, portal: &str, statement: &str, parameters: &[Option<&str>]) {
    message(out, b'B', |body| body.string(portal).string(statement).u16(0).values(parameters).u16(0));
}

pub fn describe(out: &mut Vec<u8>, target: Target, name: &str) {
    message(out, b'D', |body| body.u8(target as u8).string(name));
}

/// A `row_limit` of 0 asks for every row.
pub fn execute(out: &mut Vec<u8>, portal: &str, row_limit: u32) {
    message(out, b'E', |body| body.string(portal).u32(row_limit));
}

pub fn close(out: &mut Vec<u8>, target: Target, name: &str) {
    message(out, b'C', |body| body.u8(target as u8).string(name));
}

pub fn sync(out: &mut Vec<u8>) {
    empty(out, b'S');
}

pub fn flush(out: &mut Vec<u8>) {
    empty(out, b'H');
}

pub fn function_call(out: &mut Vec<u8>, function_oid: u32, arguments: &[Option<&str>]) {
    message(out, b'F', |body| body.u32(function_oid).u16(0).values(arguments).u16(0));
}

pub fn copy_data(out: &mut Vec<u8>, data: &[u8]) {
    message(out, b'd', |body| body.bytes(data));
}

pub fn copy_done(out: &mut Vec<u8>) {
    empty(out, b'c');
}

pub fn copy_fail(out: &mut Vec<u8>, reason: &str) {
    message(out, b'f', |body| body.string(reason));
}

pub fn terminate(out: &mut Vec<u8>) {
    empty(out, b'X');
}

/// Any message, valid or not.
pub fn message(out: &mut Vec<u8>, kind: u8, write: impl WriteBody) {
    out.push(kind);
    packet(out, write);
}

pub(crate) fn empty(out: &mut Vec<u8>, kind: u8) {
    message(out, kind, |body| body);
}

fn packet(out: &mut Vec<u8>, write: impl WriteBody) {
    let start = out.len();
    write(Writer(out).u32(0));
    let length = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// A closure that writes a message's body.
pub trait WriteBody: for<'a, 'b> FnOnce(&'a mut Writer<'b>) -> &'a mut Writer<'b> {}

impl<F: for<'a, 'b> FnOnce(&'a mut Writer<'b>) -> &'a mut Writer<'b>> WriteBody for F {}

pub struct Writer<'a>(&'a mut Vec<u8>);

impl Writer<'_> {
    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn u8(&mut self, value: u8) -> &mut Self {
        self.bytes(&[value])
    }

    pub fn u16(&mut self, value: u16) -> &mut Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn u32(&mut self, value: u32) -> &mut Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn string(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes()).u8(0)
    }

    pub(crate) fn value(&mut self, value: Option<&str>) -> &mut Self {
        match value {
            Some(text) => self.u32(text.len() as u32).bytes(text.as_bytes()),
            None => self.u32(NULL_LENGTH),
        }
    }

    pub(crate) fn values(&mut self, values: &[Option<&str>]) -> &mut Self {
        values.iter().fold(self.u16(values.len() as u16), |body, value| body.value(*value))
    }
}

const NULL_LENGTH: u32 = u32::MAX;

/// Reads the fields of a body. `None` means that the field is cut short or is not UTF-8.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub(crate) fn u8(&mut self) -> Option<u8> {
        Some(self.bytes(1)?[0])
    }

    pub(crate) fn u16(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes(self.bytes(2)?.try_into().ok()?))
    }

    pub(crate) fn u32(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.bytes(4)?.try_into().ok()?))
    }

    pub(crate) fn string(&mut self) -> Option<&'a str> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.0).ok()?.to_str().ok()?;
        self.bytes(text.len() + 1)?;
        Some(text)
    }

    /// The inner `None` is SQL's NULL.
    pub(crate) fn value(&mut self) -> Option<Option<&'a str>> {
        match self.u32()? {
            NULL_LENGTH => Some(None),
            length => str::from_utf8(self.bytes(length as usize)?).ok().map(Some),
        }
    }
}

/// One whole message. The accessors return `None` for another kind of message, or a malformed one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    pub kind: u8,
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    /// A field of an ErrorResponse or NoticeResponse: `S` is the severity and `M` the text.
    pub fn field(&self, code: u8) -> Option<&'a str> {
        let mut reader = self.reader(b"EN")?;
        loop {
            let (found, text) = (reader.u8()?, reader.string()?);
            if found == code {
                return Some(text);
            }
        }
    }

    pub fn sqlstate(&self) -> Option<&'a str> {
        self.field(b'C')
    }

    /// A column of a DataRow, unless it is NULL.
    pub fn column(&self, index: usize) -> Option<&'a str> {
        let mut reader = self.reader(b"D")?;
        (0..reader.u16()?).map(|_| reader.value()).nth(index)??
    }

    pub fn first_column(&self) -> Option<&'a str> {
        self.column(0)
    }

    /// The types in a RowDescription.
    pub fn column_types(&self) -> Option<Vec<u32>> {
        let mut reader = self.reader(b"T")?;
        let columns = (0..reader.u16()?).map(|_| {
            let (_name, _origin, oid) = (reader.string()?, reader.bytes(6)?, reader.u32()?);
            reader.bytes(8).map(|_| oid)
        });
        columns.collect()
    }

    pub fn column_names(&self) -> Option<Vec<String>> {
        let mut reader = self.reader(b"T")?;
        (0..reader.u16()?)
            .map(|_| Some((reader.string()?.into(), reader.bytes(18)?)).map(|(name, _)| name))
            .collect()
    }

    pub fn parameter_types(&self) -> Option<Vec<u32>> {
        let mut reader = self.reader(b"t")?;
        (0..reader.u16()?).map(|_| reader.u32()).collect()
    }

    pub fn negotiated_version(&self) -> Option<u32> {
        self.reader(b"v")?.u32()
    }

    pub fn function_result(&self) -> Option<&'a str> {
        self.reader(b"V")?.value()?
    }

    pub fn command_tag(&self) -> Option<&'a str> {
        self.reader(b"C")?.string()
    }

    /// The `I`, `T` or `E` of a ReadyForQuery.
    pub fn transaction_status(&self) -> Option<u8> {
        self.reader(b"Z")?.u8()
    }

    /// The name and value in a ParameterStatus.
    pub fn parameter_status(&self) -> Option<(&'a str, &'a str)> {
        let mut reader = self.reader(b"S")?;
        Some((reader.string()?, reader.string()?))
    }

    /// The channel and payload of a NotificationResponse.
    pub fn notification(&self) -> Option<(&'a str, &'a str)> {
        let mut reader = self.reader(b"A")?;
        reader.u32()?;
        Some((reader.string()?, reader.string()?))
    }

    /// The code of an Authentication message (0 done, 3 plain, 5 MD5, 10 to 12 SASL) and what follows it.
    pub fn authentication(&self) -> Option<(u32, &'a [u8])> {
        let mut reader = self.reader(b"R")?;
        Some((reader.u32()?, reader.0))
    }

    fn reader(&self, kinds: &[u8]) -> Option<Reader<'a>> {
        kinds.contains(&self.kind).then_some(Reader(self.body))
    }
}

/// A length that is too short to cover itself, or is over the limit. The stream cannot be read further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadLength;

/// The greatest length that PostgreSQL accepts in any message.
pub(crate) const MAX_MESSAGE_BYTES: usize = 0x3fff_fffe;

/// Cuts a stream that arrives in arbitrary pieces into messages.
#[derive(Debug, Default)]
pub struct Splitter {
    buffer: Vec<u8>,
    consumed: usize,
}

impl Splitter {
    pub fn push(&mut self, bytes: &[u8]) {
        if self.consumed * 2 >= self.buffer.len() {
            self.buffer.drain(..self.consumed);
            self.consumed = 0;
        }
        self.buffer.extend_from_slice(bytes);
    }

    /// The bytes that have not been returned yet.
    pub fn pending(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    pub fn next_message(&mut self) -> Result<Option<Message<'_>>, BadLength> {
        self.next_message_within(MAX_MESSAGE_BYTES)
    }

    pub(crate) fn next_message_within(&mut self, limit: usize) -> Result<Option<Message<'_>>, BadLength> {
        let Some(&kind) = self.pending().first() else { return Ok(None) };
        Ok(self.next_body(1, limit)?.map(|body| Message { kind, body }))
    }

    /// The body of a startup or cancel packet, which has no type byte.
    pub(crate) fn next_packet_within(&mut self, limit: usize) -> Result<Option<&[u8]>, BadLength> {
        self.next_body(0, limit)
    }

    fn next_body(&mut self, type_bytes: usize, limit: usize) -> Result<Option<&[u8]>, BadLength> {
        let mut reader = Reader(&self.buffer[self.consumed + type_bytes..]);
        let Some(length) = reader.u32().map(|length| length as usize) else { return Ok(None) };
        if !(4..=limit).contains(&length) {
            return Err(BadLength);
        }
        Ok(reader.bytes(length - 4).inspect(|_| self.consumed += type_bytes + length))
    }
}
