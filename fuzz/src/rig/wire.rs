//! Framing, written apart from the pooler's so that it can judge that.

/// The tag of the packets that open a connection, which have none on the wire.
pub(crate) const UNTAGGED: u8 = 0;
pub(crate) const PROTOCOL_3_0: &[u8] = b"\0\x03\0\0";
pub(crate) const CANCEL_REQUEST: &[u8] = b"\x04\xd2\x16\x2e";

#[derive(Clone)]
pub(crate) struct Message {
    pub(crate) tag: u8,
    pub(crate) body: Vec<u8>,
}

pub(crate) fn message(tag: u8, body: impl AsRef<[u8]>) -> Message {
    Message { tag, body: body.as_ref().to_vec() }
}

pub(crate) fn encode(messages: &[Message]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for Message { tag, body } in messages {
        bytes.extend(Some(tag).filter(|&&tag| tag != UNTAGGED));
        bytes.extend((body.len() as u32 + 4).to_be_bytes());
        bytes.extend_from_slice(body);
    }
    bytes
}

/// The first message, if it is all there, and how many bytes it takes.
pub(crate) fn decode(bytes: &[u8], is_tagged: bool) -> Result<Option<(Message, usize)>, String> {
    let start = usize::from(is_tagged);
    let Some(&length) = bytes.get(start..).and_then(<[u8]>::first_chunk) else { return Ok(None) };
    let tag = if is_tagged { bytes[0] } else { UNTAGGED };
    let end = match i32::from_be_bytes(length) {
        length @ 4.. => start + length as usize,
        length => return Err(format!("message '{}' has length {length}", tag.escape_ascii())),
    };
    Ok(bytes.get(start + 4..end).map(|body| (message(tag, body), end)))
}

pub(crate) fn contains(bytes: &[u8], wanted: &[u8]) -> bool {
    bytes.windows(wanted.len()).any(|window| window[0] == wanted[0] && window == wanted)
}
