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
    out.extend_from_slice(text.split(|&byte| byte == 0).next().unwrap_or_default());
    out.push(0);
}

pub(crate) fn authentication_ok(out: &mut Vec<u8>) {
    message(out, b'R', |out| out.extend_from_slice(&[0; 4]));
}

pub(crate) fn parameter_status(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    message(out, b'S', |out| {
        c_string(out, name.as_bytes());
        c_string(out, value);
    });
}

pub(crate) fn backend_key_data(out: &mut Vec<u8>, key: &[u8]) {
    message(out, b'K', |out| out.extend_from_slice(key));
}

pub(crate) fn ready_and_idle(out: &mut Vec<u8>) {
    message(out, b'Z', |out| out.push(b'I'));
}

pub(crate) fn query(out: &mut Vec<u8>, sql: &str) {
    message(out, b'Q', |out| c_string(out, sql.as_bytes()));
}

/// Ends the text of a Parse, and leaves its parameter types to the server.
pub(crate) const NO_TYPES: &[u8] = &[0; 3];

/// The parts, joined, are the text with its terminator and the parameter types.
pub(crate) fn parse(out: &mut Vec<u8>, name: &[u8], definition: &[&[u8]]) {
    message(out, b'P', |out| {
        c_string(out, name);
        definition.iter().for_each(|part| out.extend_from_slice(part));
    });
}

/// With text parameters.
pub(crate) fn bind(out: &mut Vec<u8>, portal: &[u8], statement: &[u8], parameters: &[Option<&[u8]>]) {
    message(out, b'B', |out| {
        c_string(out, portal);
        c_string(out, statement);
        out.extend_from_slice(&0u16.to_be_bytes());
        out.extend_from_slice(&(parameters.len() as u16).to_be_bytes());
        for parameter in parameters {
            out.extend_from_slice(&parameter.map_or(-1, |value| value.len() as i32).to_be_bytes());
            out.extend_from_slice(parameter.unwrap_or_default());
        }
        out.extend_from_slice(&0u16.to_be_bytes());
    });
}

/// With no row limit.
pub(crate) fn execute(out: &mut Vec<u8>, portal: &[u8]) {
    message(out, b'E', |out| {
        c_string(out, portal);
        out.extend_from_slice(&0u32.to_be_bytes());
    });
}

pub(crate) fn describe_statement(out: &mut Vec<u8>, name: &[u8]) {
    about(out, b'D', b'S', name);
}

pub(crate) fn close_statement(out: &mut Vec<u8>, name: &[u8]) {
    about(out, b'C', b'S', name);
}

pub(crate) fn close_portal(out: &mut Vec<u8>, name: &[u8]) {
    about(out, b'C', b'P', name);
}

fn about(out: &mut Vec<u8>, tag: u8, kind: u8, name: &[u8]) {
    message(out, tag, |out| {
        out.push(kind);
        c_string(out, name);
    });
}

pub(crate) fn flush(out: &mut Vec<u8>) {
    message(out, b'H', |_| {});
}

pub(crate) fn sync(out: &mut Vec<u8>) {
    message(out, b'S', |_| {});
}

pub(crate) fn terminate(out: &mut Vec<u8>) {
    message(out, b'X', |_| {});
}
