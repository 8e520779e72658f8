//! The messages that pgshoal writes itself. Each function appends to `out`.

pub(crate) fn message(out: &mut Vec<u8>, tag: u8, body: impl FnOnce(&mut Vec<u8>)) {
    out.push(tag);
    length_prefixed(out, body);
}

/// A packet without a tag, as at the start of a connection.
pub(crate) fn length_prefixed(out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    body(out);
    let length = u32::try_from(out.len() - start).expect("our own messages are small");
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// Writes `text` up to its first NUL, so that it can never end the field early and start another.
pub(crate) fn c_string(out: &mut Vec<u8>, text: &[u8]) {
    out.extend(text.iter().take_while(|&&byte| byte != 0));
    out.push(0);
}
