//! The header by which a load balancer names the real client.
//!
//! See "The PROXY protocol, Versions 1 & 2" in HAProxy's documentation.

use std::net::{IpAddr, SocketAddr};

use super::violation;
use crate::wire::ErrorResponse;

const V1_SIGNATURE: &[u8] = b"PROXY ";
const V1_BYTES_MAX: usize = 107;
const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const V2_FIXED_BYTES: usize = 16;
/// For the addresses and the TLVs together. The TLVs are skipped.
const V2_BODY_BYTES_MAX: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct ProxyHeader {
    pub(super) length: usize,
    /// `None` if the balancer speaks for itself, or for a client without an IP address.
    pub(super) client: Option<SocketAddr>,
}

/// `None` while the header is incomplete.
pub(super) fn parse(input: &[u8]) -> Result<Option<ProxyHeader>, ErrorResponse> {
    let may_be = |signature: &[u8]| input.iter().zip(signature).all(|(byte, expected)| byte == expected);
    let parsed = if may_be(V1_SIGNATURE) {
        parse_v1(input)
    } else if may_be(V2_SIGNATURE) {
        parse_v2(input)
    } else {
        return Err(violation("expected a PROXY header, since this address is in proxy_protocol_networks"));
    };
    parsed.map_err(|problem| violation(format_args!("invalid PROXY header: {problem}")))
}

/// As the length of a startup packet, these four bytes would be far too much.
pub(super) fn looks_like_header(input: &[u8]) -> bool {
    input.starts_with(&V1_SIGNATURE[..4]) || input.starts_with(&V2_SIGNATURE[..4])
}

fn parse_v1(input: &[u8]) -> Result<Option<ProxyHeader>, String> {
    let window = &input[..input.len().min(V1_BYTES_MAX)];
    let Some(end) = memchr::memchr(b'\n', window) else {
        return match window.len() {
            V1_BYTES_MAX => Err(format!("the line has more than {V1_BYTES_MAX} bytes")),
            _ => Ok(None),
        };
    };
    let line = window[V1_SIGNATURE.len()..end].strip_suffix(b"\r").ok_or("expected CR before LF")?;
    let client = match line.starts_with(b"UNKNOWN") {
        true => None,
        false => Some(v1_client(line).ok_or("expected TCP4 or TCP6, two addresses and two ports")?),
    };
    Ok(Some(ProxyHeader { length: end + 1, client }))
}

fn v1_client(line: &[u8]) -> Option<SocketAddr> {
    let words: Vec<&str> = str::from_utf8(line).ok()?.split(' ').collect();
    let [family @ ("TCP4" | "TCP6"), source, target, source_port, target_port] = words[..] else {
        return None;
    };
    let address = |text: &str| text.parse::<IpAddr>().ok().filter(|ip| ip.is_ipv4() == (family == "TCP4"));
    // No sign and no leading zero.
    let port = |text: &str| text.parse::<u16>().ok().filter(|port| port.to_string() == text);
    address(target).zip(port(target_port))?;
    Some(SocketAddr::new(address(source)?.to_canonical(), port(source_port)?))
}

fn parse_v2(input: &[u8]) -> Result<Option<ProxyHeader>, String> {
    const LOCAL: u8 = 0x20;
    const PROXY: u8 = 0x21;
    let Some((&[.., command, family, high, low], rest)) = input.split_first_chunk::<V2_FIXED_BYTES>() else {
        return Ok(None);
    };
    let body_bytes = usize::from(u16::from_be_bytes([high, low]));
    if body_bytes > V2_BODY_BYTES_MAX {
        return Err(format!("its addresses and TLVs have more than {V2_BODY_BYTES_MAX} bytes"));
    }
    let read_client: fn(&[u8]) -> Option<Option<SocketAddr>> = match (command, family) {
        (LOCAL, _) | (PROXY, 0x00 | 0x31 | 0x32) => |_| Some(None),
        (PROXY, 0x11 | 0x12) => |body| v2_client::<4>(body).map(Some),
        (PROXY, 0x21 | 0x22) => |body| v2_client::<16>(body).map(Some),
        (PROXY, _) => return Err("unknown address family or transport".into()),
        _ => return Err("unknown version or command".into()),
    };
    let Some(body) = rest.get(..body_bytes) else { return Ok(None) };
    let client = read_client(body).ok_or("too short for its addresses")?;
    Ok(Some(ProxyHeader { length: V2_FIXED_BYTES + body_bytes, client }))
}

/// The two addresses come first, then the two ports.
fn v2_client<const BYTES: usize>(body: &[u8]) -> Option<SocketAddr>
where
    IpAddr: From<[u8; BYTES]>,
{
    let (source, rest) = body.split_first_chunk::<BYTES>()?;
    let &[high, low, _, _] = rest.get(BYTES..)?.first_chunk()?;
    Some(SocketAddr::new(IpAddr::from(*source).to_canonical(), u16::from_be_bytes([high, low])))
}
