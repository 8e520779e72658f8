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

#[cfg(test)]
mod tests {
    use super::*;

    const V4: &[u8] = b"\x0a\0\0\x01\x0a\0\0\x02\x01\x02\x19\x20";

    fn v2(command: u8, family: u8, body: &[u8]) -> Vec<u8> {
        [V2_SIGNATURE, &[command, family], &(body.len() as u16).to_be_bytes(), body].concat()
    }

    fn v6(source: &str) -> Vec<u8> {
        [&source.parse::<std::net::Ipv6Addr>().unwrap().octets()[..], &[9; 16], b"\x01\x02\x19\x20"].concat()
    }

    #[test]
    fn a_header_is_incomplete_until_its_last_byte_and_takes_no_more() {
        let widest = "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff";
        let most_tlvs = [V4, &[0; V2_BODY_BYTES_MAX - V4.len()]].concat();
        for (header, client) in [
            (b"PROXY TCP4 10.0.0.1 10.0.0.2 258 6432\r\n".to_vec(), Some("10.0.0.1:258")),
            (b"PROXY TCP6 2001:DB8::1 ::1 0 65535\r\n".to_vec(), Some("[2001:db8::1]:0")),
            (b"PROXY TCP6 ::ffff:10.0.0.1 ::1 258 1\r\n".to_vec(), Some("10.0.0.1:258")),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (format!("PROXY UNKNOWN {widest} {widest} 65535 65535\r\n").into_bytes(), None),
            (v2(0x21, 0x11, V4), Some("10.0.0.1:258")),
            (v2(0x21, 0x11, &most_tlvs), Some("10.0.0.1:258")),
            (v2(0x21, 0x21, &v6("2001:db8::1")), Some("[2001:db8::1]:258")),
            (v2(0x21, 0x21, &v6("::ffff:10.0.0.1")), Some("10.0.0.1:258")),
            (v2(0x21, 0x31, &[b'/'; 216]), None),
            (v2(0x21, 0x00, b""), None),
            (v2(0x20, 0x11, V4), None),
        ] {
            for end in 0..header.len() {
                assert_eq!(parse(&header[..end]), Ok(None));
                assert_eq!(looks_like_header(&header[..end]), end >= 4);
            }
            let expected =
                ProxyHeader { length: header.len(), client: client.map(|text| text.parse().unwrap()) };
            assert_eq!(parse(&[&header[..], b"\r\nmore"].concat()), Ok(Some(expected)));
        }
    }

    #[test]
    fn anything_else_is_refused_without_waiting_for_more() {
        for (input, expected) in [
            (b"\0".to_vec(), "expected a PROXY header"),
            (b"\r\n\r\n\0\r\nQUIZ".to_vec(), "expected a PROXY header"),
            (b"PROXY\n".to_vec(), "expected a PROXY header"),
            (b"PROXY \n".to_vec(), "expected CR"),
            (b"PROXY TCP4 10.0.0.1 10.0.0.2 1 2\n".to_vec(), "expected CR"),
            (b"PROXY TCP4 10.0.0.1 10.0.0.2 1 2 \r\n".to_vec(), "expected TCP4"),
            (b"PROXY TCP4 10.0.0.1 10.0.0.2 01 2\r\n".to_vec(), "expected TCP4"),
            (b"PROXY TCP4 10.0.0.1 10.0.0.2 1 65536\r\n".to_vec(), "expected TCP4"),
            (b"PROXY TCP4 010.0.0.1 10.0.0.2 1 2\r\n".to_vec(), "expected TCP4"),
            (b"PROXY TCP4 10.0.0.1 ::1 1 2\r\n".to_vec(), "expected TCP4"),
            (b"PROXY TCP6 10.0.0.1 ::1 1 2\r\n".to_vec(), "expected TCP4"),
            (format!("{:107}", "PROXY UNKNOWN").into_bytes(), "more than 107 bytes"),
            (v2(0x11, 0x11, V4), "unknown version or command"),
            (v2(0x22, 0x11, V4), "unknown version or command"),
            (v2(0x21, 0x41, V4), "unknown address family"),
            (v2(0x21, 0x13, V4), "unknown address family"),
            (v2(0x21, 0x11, &V4[..11]), "too short"),
            (v2(0x21, 0x21, V4), "too short"),
            (v2(0x21, 0x11, &[0; V2_BODY_BYTES_MAX + 1])[..V2_FIXED_BYTES].to_vec(), "more than 4096 bytes"),
        ] {
            let error = parse(&input).unwrap_err().to_string();
            assert!(error.contains(expected), "{}: {error}", input.escape_ascii());
        }
    }
}
