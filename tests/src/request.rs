//! The bytes of what a client sends. Join several with `concat` to send them in one write.

pub const PROTOCOL_3_0: u32 = 3 << 16;

/// Any message with a type byte.
pub fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &untagged(body)].concat()
}

pub fn startup<T: AsRef<str>>(version: u32, parameters: &[(T, T)]) -> Vec<u8> {
    let mut body = version.to_be_bytes().to_vec();
    for (name, value) in parameters {
        body.extend(strings(&[name.as_ref(), value.as_ref()]));
    }
    body.push(0);
    untagged(&body)
}

pub fn ssl_request() -> Vec<u8> {
    untagged(&80_877_103_u32.to_be_bytes())
}

pub fn gssenc_request() -> Vec<u8> {
    untagged(&80_877_104_u32.to_be_bytes())
}

/// `key` is the body of BackendKeyData.
pub fn cancel_request(key: &[u8]) -> Vec<u8> {
    untagged(&[&80_877_102_u32.to_be_bytes(), key].concat())
}

pub fn password(text: &str) -> Vec<u8> {
    message(b'p', &strings(&[text]))
}

pub fn sasl_initial_response(mechanism: &str, data: &[u8]) -> Vec<u8> {
    message(b'p', &[strings(&[mechanism]), sized(data)].concat())
}

pub fn query(sql: &str) -> Vec<u8> {
    message(b'Q', &strings(&[sql]))
}

/// Leaves the parameter types to the server.
pub fn parse(statement: &str, sql: &str) -> Vec<u8> {
    parse_with_types(statement, sql, &[])
}

pub fn parse_with_types(statement: &str, sql: &str, type_oids: &[u32]) -> Vec<u8> {
    let mut body = strings(&[statement, sql]);
    body.extend((type_oids.len() as u16).to_be_bytes());
    body.extend(type_oids.iter().flat_map(|oid| oid.to_be_bytes()));
    message(b'P', &body)
}

/// Parameters and results are text.
pub fn bind(portal: &str, statement: &str, values: &[&str]) -> Vec<u8> {
    message(b'B', &[strings(&[portal, statement]), text_values(values), vec![0, 0]].concat())
}

pub fn bind_for_binary_results(portal: &str, statement: &str, values: &[&str]) -> Vec<u8> {
    message(b'B', &[strings(&[portal, statement]), text_values(values), vec![0, 1, 0, 1]].concat())
}

pub fn describe_statement(name: &str) -> Vec<u8> {
    about(b'D', b'S', name)
}

pub fn describe_portal(name: &str) -> Vec<u8> {
    about(b'D', b'P', name)
}

pub fn close_statement(name: &str) -> Vec<u8> {
    about(b'C', b'S', name)
}

pub fn close_portal(name: &str) -> Vec<u8> {
    about(b'C', b'P', name)
}

/// A `row_limit` of 0 means all rows.
pub fn execute(portal: &str, row_limit: u32) -> Vec<u8> {
    message(b'E', &[strings(&[portal]), row_limit.to_be_bytes().to_vec()].concat())
}

/// Parse, Bind and Execute of the unnamed statement, with no Sync.
pub fn extended(sql: &str) -> Vec<u8> {
    [parse("", sql), bind("", "", &[]), execute("", 0)].concat()
}

/// Bind and Execute through the unnamed portal, with no Sync.
pub fn run_statement(statement: &str, values: &[&str]) -> Vec<u8> {
    [bind("", statement, values), execute("", 0)].concat()
}

pub fn function_call(oid: u32, arguments: &[&str]) -> Vec<u8> {
    message(b'F', &[oid.to_be_bytes().to_vec(), text_values(arguments), vec![0, 0]].concat())
}

pub fn sync() -> Vec<u8> {
    message(b'S', &[])
}

pub fn flush() -> Vec<u8> {
    message(b'H', &[])
}

pub fn copy_data(data: &str) -> Vec<u8> {
    message(b'd', data.as_bytes())
}

pub fn copy_done() -> Vec<u8> {
    message(b'c', &[])
}

pub fn copy_fail(reason: &str) -> Vec<u8> {
    message(b'f', &strings(&[reason]))
}

pub fn terminate() -> Vec<u8> {
    message(b'X', &[])
}

fn about(tag: u8, kind: u8, name: &str) -> Vec<u8> {
    message(tag, &[vec![kind], strings(&[name])].concat())
}

fn untagged(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

fn sized(data: &[u8]) -> Vec<u8> {
    [&(data.len() as u32).to_be_bytes(), data].concat()
}

fn strings(texts: &[&str]) -> Vec<u8> {
    texts.iter().flat_map(|text| text.bytes().chain([0])).collect()
}

/// No format codes, then the values with their count.
fn text_values(values: &[&str]) -> Vec<u8> {
    let mut bytes = [[0, 0], (values.len() as u16).to_be_bytes()].concat();
    values.iter().for_each(|value| bytes.extend(sized(value.as_bytes())));
    bytes
}
